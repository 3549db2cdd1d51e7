"""Lists serial ports, and opens them without resetting the board."""

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import serial
from serial.tools.list_ports import comports

from motewatch.common.errors import InputError

# On POSIX, pyserial lets termios.error escape from tcsetattr, tcflush and tcdrain when a device
# disappears. It is not a subclass of OSError.
if sys.platform == "win32":
    SERIAL_ERRORS: tuple[type[Exception], ...] = (OSError,)
else:
    import fcntl
    import termios

    SERIAL_ERRORS = (OSError, termios.error)

BAUD_RATE = 115_200
PORT_VARIABLE = "MOTEWATCH_PORT"
NO_BOARD = (
    "no board found: plug one in with a cable that carries data, or name its port with --port."
    " `motewatch simulate` starts a virtual board"
)
_BOARD_VENDORS = {
    0x2E8A: "Raspberry Pi",
    0x303A: "Espressif",
    0xF055: "MicroPython",
    0x239A: "Adafruit",
    0x2341: "Arduino",
    0x2886: "Seeed",
    0x1B4F: "SparkFun",
    0x10C4: "Silicon Labs bridge",
    0x1A86: "WCH bridge",
    0x0403: "FTDI bridge",
}
_CP210X_VENDOR_ID = 0x10C4


class PortError(InputError):
    """A port cannot be opened."""


class PortMissing(PortError):
    """The device does not exist or has disconnected."""


class PortBusy(PortError):
    """Another process has the port open."""


class PortForbidden(PortError):
    """This user may not open the port."""


@dataclass(frozen=True)
class Port:
    """A USB serial port. `maker` is set where its vendor makes boards, or the bridges on them."""

    device: str
    description: str
    usb_id: str
    serial_number: str | None
    maker: str | None


def list_ports() -> list[Port]:
    """Return every USB serial port, without opening any."""
    return [
        Port(
            device=info.device,
            description=info.product or info.description,
            usb_id=f"{info.vid:04x}:{info.pid:04x}",
            serial_number=info.serial_number,
            maker=_BOARD_VENDORS.get(info.vid),
        )
        for info in sorted(comports())
        if info.vid is not None
    ]


def get_named_ports(devices: Sequence[str]) -> list[str]:
    """Return `devices` without duplicates or, if it is empty, the port in MOTEWATCH_PORT."""
    default_device = os.environ.get(PORT_VARIABLE)
    return list(dict.fromkeys(devices or ([default_device] if default_device else [])))


def list_board_ports() -> list[str]:
    """Return the ports with a board's vendor id. Others, such as modems, must be named."""
    return [port.device for port in list_ports() if port.maker]


def get_default_port() -> str:
    """Return the port that MOTEWATCH_PORT names, or that of the one board attached."""
    devices = get_named_ports(()) or list_board_ports()
    if not devices:
        raise PortMissing(NO_BOARD)
    if len(devices) > 1:
        raise InputError(f"several boards are attached; choose with --port: {', '.join(devices)}")
    return devices[0]


def resolve_device(device: str) -> str:
    """Return the canonical name of `device`, so that two names of one port compare equal."""
    if sys.platform == "win32":
        # COM names are not paths. realpath() would open the device, which can reset the board.
        return device.removeprefix("\\\\.\\").upper()
    return os.path.realpath(device)


def open_port(
    device: str, timeout_s: float | None = 0, write_timeout_s: float | None = None
) -> serial.Serial:
    """Open `device` exclusively, or raise a PortError that names the remedy.

    `timeout_s` and `write_timeout_s` limit each read and write; None blocks indefinitely.
    """
    port = serial.Serial(
        baudrate=BAUD_RATE, timeout=timeout_s, write_timeout=write_timeout_s, exclusive=True
    )
    port.port = device
    # RTS without DTR resets an ESP32, and USB CDC is silent without DTR, so both end up raised.
    # The Windows driver of the CP210x raises them at different times unless it is told the order.
    needs_ordered_lines = os.name == "nt" and any(
        info.device == resolve_device(device) and info.vid == _CP210X_VENDOR_ID
        for info in comports()
    )
    port.dtr = port.rts = not needs_ordered_lines
    try:
        port.open()
    except (*SERIAL_ERRORS, ValueError) as error:
        raise _translate_error(device, error) from None
    if needs_ordered_lines:
        port.dtr = True
        port.rts = True
    return port


def close_port(port: serial.Serial) -> None:
    """Close a port, dropping RTS before DTR so that an ESP32 keeps running."""
    with suppress(*SERIAL_ERRORS):  # a pty or an unplugged board has no control lines
        port.rts = False
        port.dtr = False
    if sys.platform != "win32":
        # A child process that has forked and not yet called exec shares the lock.
        with suppress(*SERIAL_ERRORS):
            fcntl.flock(port.fileno(), fcntl.LOCK_UN)
    with suppress(*SERIAL_ERRORS):
        port.close()


def _translate_error(device: str, error: Exception) -> PortError:
    # termios.error has no errno attribute; like OSError, it has the number as its first argument.
    error_number = error.args[0] if error.args and isinstance(error.args[0], int) else None
    # Windows gives no errno, and denies access only to a port that is in use.
    if error_number in (errno.EBUSY, errno.EAGAIN) or (
        error_number is None and "PermissionError" in str(error)
    ):
        return PortBusy(
            f"{device} is in use: close the program that has it, such as `motewatch collect`,"
            " Thonny or a serial monitor"
        )
    if error_number in (errno.EACCES, errno.EPERM):
        return PortForbidden(
            f"no permission to open {device}: join the group that owns it (on Debian and Ubuntu,"
            " `sudo usermod -aG dialout $USER`), then log in again"
        )
    is_missing = error_number in (errno.ENOENT, errno.ENODEV, errno.ENXIO)
    if is_missing or "FileNotFoundError" in str(error):
        return PortMissing(
            f"{device} does not exist: check the cable, and see `motewatch ports` for the name"
        )
    if error_number == errno.EIO:
        return PortMissing(f"{device} disconnected while it was being opened: check the cable")
    return PortError(f"{device} cannot be opened as a serial port: {error}")
