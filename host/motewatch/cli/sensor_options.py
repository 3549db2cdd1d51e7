"""Options and signal handling for the commands that interrupt a board."""

import re
import signal
import sys
import threading
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from motewatch.common.errors import InputError

if TYPE_CHECKING:
    from motewatch.schema.signal import Source


def _parse_numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected integers such as 1 or 1,2, got {text!r}") from None


def _parse_pins(text: str) -> list[int]:
    """Parse GPIO numbers, which may have the prefix that a pinout shows: `GP26`, `GPIO34`."""
    return _parse_numbers(re.sub(r"(?i)\b(?:GPIO|GP|IO)(?=\d)", "", text))


def add_channel_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--channel",
        type=_parse_numbers,
        action="extend",
        default=[],
        metavar="N[,N...]",
        help="which of the sensor's values, counted from 1, feed the design's channels",
    )


def add_sensor_options(parser: ArgumentParser, required: bool) -> None:
    group = parser.add_argument_group("the sensor")
    exclusive_group = group.add_mutually_exclusive_group(required=required)
    exclusive_group.add_argument(
        "--pin",
        type=_parse_pins,
        action="extend",
        metavar="N[,N...]",
        help="ADC pins, by their GPIO numbers; each is one channel",
    )
    exclusive_group.add_argument(
        "--sensor",
        metavar="NAME|FILE.py",
        help="mpu6050, lis3dh, adxl345 or i2s, with pins as in lis3dh:sda=4,scl=5; or your own"
        " file, with a read() function",
    )
    group.add_argument(
        "--with",
        dest="drivers",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="DRIVER.py",
        help="files or packages that the sensor's file imports",
    )


def parse_sensor_source(args: Namespace) -> Source | None:
    from motewatch.common.documents import validate_document
    from motewatch.schema.devices import is_device_text
    from motewatch.schema.signal import Source

    is_file = args.sensor is not None and not is_device_text(args.sensor)
    if args.drivers and not is_file:
        raise InputError("--with requires --sensor FILE.py")
    if args.pin:
        keys = {"pins": args.pin} if len(args.pin) > 1 else {"pin": args.pin[0]}
    elif args.sensor is not None:
        keys = {"file" if is_file else "device": args.sensor, "drivers": args.drivers}
    else:
        return None
    return validate_document(Source, keys)


def add_store_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        type=Path,
        metavar="FILE",
        help="store for pending events (default: the one that collect last used for the board)",
    )


def install_interrupt_handlers() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that an interrupted board is restarted."""
    if threading.current_thread() is not threading.main_thread():
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _handle_hangup)


def _handle_hangup(signal_number: int, frame: object) -> None:
    """Raise KeyboardInterrupt once: both the shell and the kernel send SIGHUP."""
    signal.signal(signal_number, lambda *_: None)
    raise KeyboardInterrupt
