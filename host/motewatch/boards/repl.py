"""A board's raw REPL, through mpremote. Its API is unstable, so nothing else imports it."""

import ast
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mpremote import transport_serial
from mpremote.transport import TransportError

from motewatch.common.errors import InputError
from motewatch.transport.serial_ports import SERIAL_ERRORS, PortError, close_port, open_port

ATTEMPT_COUNT = 4  # a board that is still booting misses the first
PROMPT_TIMEOUT_S = 1.5
RESPONSE_TIMEOUT_S = 30
READ_TIMEOUT_S = 0.5
PASTE_TIMEOUT_S = 5
KEEPALIVE_INTERVAL_S = 0.5
INTERRUPT_INTERVAL_S = 0.1
BOOT_TIMEOUT_S = 60  # for boot.py, which may join a Wi-Fi network
LEASE_MS = 60_000  # without a command, after which the board resets and starts main.py
_RAW_REPL_BANNER = b"raw REPL; CTRL-B to exit\r\n"

transport_serial.print = lambda *_: None  # it would print the bytes that it did not expect

# Drives the alarm pin low, because an RP2's outputs keep their level across a soft reset, and
# stops DMA and prints the watchdog's timeout: both survive one. Reads firmware of any release.
_RELEASE_FIRMWARE_CODE = """
import sys
node = getattr(sys.modules.get("motewatch_node.node"), "running", None)
if node and node.alarm_pin:
    node.alarm_pin.value(0)
getattr(sys.modules.get("motewatch_node.sensors"), "stop_block_sensors", int)()
if node and node.watchdog:
    watchdog = node.watchdog
    watchdog.feed()
print(node.watchdog_ms if node and node.watchdog else 0)
"""
# An ESP32 may have no software timer, whose id is -1. A soft reset stops the timer.
_START_LEASE_CODE = """
import machine, sys
_lease = machine.Timer(0 if sys.platform == "esp32" else -1)
def _renew_lease(reset=machine.reset):
    _lease.init(mode=_lease.ONE_SHOT, period={lease_ms}, callback=lambda timer: reset())
_renew_lease()
"""
_UNLOAD_FIRMWARE_CODE = """
for name in list(sys.modules):
    if getattr(sys.modules[name], "__file__", "").startswith("motewatch/"):
        del sys.modules[name]
sys.path[:] = [path for path in sys.path if not path.startswith("motewatch/")]
globals().clear()
"""


class BoardError(InputError):
    """Code that was sent to a board raised an exception there."""

    def __init__(self, traceback: str) -> None:
        lines = traceback.strip().splitlines()
        frame_index = max(
            (index for index, line in enumerate(lines) if line.startswith("  File")), default=-1
        )
        self.exception = " ".join(lines[frame_index + 1 :])
        location = (
            lines[frame_index].strip()
            if frame_index >= 0 and "<stdin>" not in lines[frame_index]
            else ""
        )
        super().__init__(f"{self.exception} ({location})" if location else self.exception)


class ResponseTimeoutError(InputError):
    """Code that was sent to a board did not finish within its timeout."""


class NoReplError(InputError):
    """No MicroPython REPL responds on a port."""


class BootTimeoutError(InputError):
    """The board's boot.py did not finish within BOOT_TIMEOUT_S."""


class Repl:
    """The raw REPL of an interrupted board, as `connect_repl` yields it."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._watchdog_ms = 0
        self._has_lease = False

    def run_code(self, code: str | bytes) -> str:
        """Run code on the board, and return what it prints."""
        self._send_code(code, b"_renew_lease()\n")
        output, error = self._transport.follow(RESPONSE_TIMEOUT_S)
        if error:
            raise BoardError(error.decode(errors="replace"))
        return str(output.decode(errors="replace"))

    def evaluate_expression(self, expression: str) -> Any:
        """Return the value of an expression, ignoring any other output."""
        return ast.literal_eval(
            self.run_code(f"print('\\n' + repr({expression}))").splitlines()[-1]
        )

    def stream_lines(
        self,
        code: str,
        idle_timeout_s: float,
        total_timeout_s: float = math.inf,
        keepalive: bytes = b"",
    ) -> Iterator[bytes]:
        """Run code, and yield the lines that it prints as they arrive.

        `keepalive` is written to the board every KEEPALIVE_INTERVAL_S. Raises
        `ResponseTimeoutError` after `idle_timeout_s` without a line, or after `total_timeout_s`.
        """
        # A stream may outlast the lease, and the recorder has its own.
        self._send_code(code, b"_lease.deinit()\n")
        port, data, last_receive_time = self._transport.serial, b"", time.monotonic()
        deadline = last_receive_time + total_timeout_s
        keepalive_time = last_receive_time
        while b"\x04" not in data:
            if keepalive and time.monotonic() > keepalive_time + KEEPALIVE_INTERVAL_S:
                port.write(keepalive)
                keepalive_time = time.monotonic()
            chunk = port.read(port.in_waiting or 1)
            if b"\n" in chunk:  # a board that has reset to its REPL echoes the keepalive
                last_receive_time = time.monotonic()
            if time.monotonic() > min(last_receive_time + idle_timeout_s, deadline):
                raise ResponseTimeoutError(
                    f"the sensor's read() has not returned for {idle_timeout_s:.0f} s"
                )
            text, end, rest = (data + chunk).partition(b"\x04")
            *lines, partial = text.split(b"\n")
            yield from (line.rstrip(b"\r") for line in lines)
            data = partial + end + rest
        while not data.endswith(b"\x04>") and (chunk := port.read(1)):
            data += chunk
        if error := data.split(b"\x04")[1]:
            raise BoardError(error.decode(errors="replace"))
        self.interrupt_program()  # for another prompt, which mpremote expects to read itself

    def interrupt_program(self) -> None:
        """Stop the running program, and return to the raw prompt."""
        # On a pty, mpremote never times out while the other end keeps writing.
        is_pty, self._transport.is_pty = self._transport.is_pty, False
        for remaining_count in reversed(range(ATTEMPT_COUNT)):
            try:
                self._transport.enter_raw_repl(soft_reset=False, timeout_overall=PROMPT_TIMEOUT_S)
                # That prompt may have been the late response to an earlier attempt.
                self._transport.use_raw_paste = True
                self._transport.exec_raw("pass", timeout=PROMPT_TIMEOUT_S)
                break
            except TransportError:
                if not remaining_count:
                    raise
            # The next attempt sends the second Ctrl-C, for a program that ignores a single one.
            self._transport.serial.write(b"\x03")
            time.sleep(INTERRUPT_INTERVAL_S)
        self._transport.is_pty = is_pty

    def _send_code(self, code: str | bytes, lease_code: bytes) -> None:
        code = code.encode() if isinstance(code, str) else code
        code = lease_code + code if self._has_lease else code
        code = b"watchdog.feed()\n" + code if self._watchdog_ms else code
        # mpremote fails if a single read of the paste's flow control times out.
        self._transport.serial.timeout = PASTE_TIMEOUT_S
        try:
            self._transport.exec_raw_no_follow(code)
        finally:
            self._transport.serial.timeout = READ_TIMEOUT_S

    def _acquire_board(self) -> None:
        """Interrupt the board's program, and start feeding its watchdog, if it has one."""
        try:
            self.interrupt_program()
        except TransportError:
            raise NoReplError(
                "no MicroPython REPL responds: install it from https://micropython.org/download"
                " or, if it is installed, unplug the board and plug it in again. A board that"
                " sleeps responds for 20 s after a reset"
            ) from None
        self._watchdog_ms = int(self.run_code(_RELEASE_FIRMWARE_CODE).split()[-1])

    def _clear_interpreter(self) -> None:
        """Free the memory and the modules of the interrupted program."""
        # Nothing could feed the watchdog during a soft reset's boot.py, which may outlast it.
        if self._watchdog_ms and self.evaluate_expression(
            "'boot.py' in __import__('os').listdir()"
        ):
            self.run_code(_UNLOAD_FIRMWARE_CODE)
        else:
            self._soft_reset()
        watchdog_ms, self._watchdog_ms = self._watchdog_ms, 0
        watchdog = f"__import__('machine').WDT(timeout={watchdog_ms})" if watchdog_ms else None
        self.run_code(f"watchdog = {watchdog}")
        self._watchdog_ms = watchdog_ms

    def _start_lease(self) -> None:
        """Have the board resume its program if this process is killed or the cable is pulled."""
        with suppress(BoardError):  # the virtual board has no timer
            self.run_code(_START_LEASE_CODE.format(lease_ms=LEASE_MS))
            self._has_lease = True

    def _soft_reset(self) -> None:
        """Soft reset from the raw REPL, which runs boot.py and skips main.py."""
        transport = self._transport
        transport.serial.write(b"\x04")
        output, deadline = b"", time.monotonic() + BOOT_TIMEOUT_S
        # The prompt's final ">" is left for mpremote to read.
        while not output.endswith(_RAW_REPL_BANNER):
            output = output[-len(_RAW_REPL_BANNER) :] + transport.serial.read(1)
            if time.monotonic() > deadline:
                raise BootTimeoutError(
                    f"the board's boot.py did not finish within {BOOT_TIMEOUT_S} s, and main.py"
                    " cannot start until it does: give its loops a timeout"
                )

    def _restart_main(self) -> None:
        """Start main.py. Only a hard reset stops a watchdog, but a soft one keeps USB up."""
        port = self._transport.serial
        if self._watchdog_ms:
            self._transport.exec_raw_no_follow("import machine; machine.reset()")
        else:
            self._transport.exit_raw_repl()
            self._transport.read_until(1, b">>> ", timeout_overall=PROMPT_TIMEOUT_S)
            port.write(b"\x04")
            self._transport.read_until(1, b"soft reboot", timeout_overall=PROMPT_TIMEOUT_S)


@contextmanager
def connect_repl(
    device: str, on_interrupt: Callable[[Repl], object] | None = None
) -> Iterator[Repl]:
    """Yield the REPL of the board on `device`; restart main.py however the block exits.

    `on_interrupt` is called while the interrupted program's objects are still in memory.
    """
    close_port(open_port(device))  # mpremote has one message for every reason why this can fail
    transport = None
    try:
        transport = transport_serial.SerialTransport(device, timeout=READ_TIMEOUT_S)
        transport.serial.write_timeout = RESPONSE_TIMEOUT_S
        repl = Repl(transport)
        repl._acquire_board()
        try:
            if on_interrupt:
                on_interrupt(repl)
            repl._clear_interpreter()
            repl._start_lease()
            yield repl
        finally:
            with suppress(TransportError, *SERIAL_ERRORS):
                repl.interrupt_program()
                repl._restart_main()
    except (TransportError, *SERIAL_ERRORS) as error:
        raise PortError(f"the board stopped responding ({error}); check the cable") from None
    finally:
        if transport:
            close_port(transport.serial)
