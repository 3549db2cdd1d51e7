"""The virtual board's serial line and reset circuit, which the unix port lacks.

Bytes pass between two ptys: the board's port, and the interpreter's terminal. While code runs,
Ctrl-C becomes an interrupt. A reset is a new interpreter on the same flash.
"""

import os
import pty
import re
import selectors
import signal
import subprocess
import termios
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path

BUFFER_BYTES = 1 << 14  # each way
# As on USB, a full buffer blocks the board's output, and is overwritten if the host stops reading.
STALL_TIMEOUT_S = 2.0
INTERRUPT_TIMEOUT_S = 0.5
_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
_RAW_PASTE = b"\x05A\x01"
_READY_MARKER, _RESET_MARKER = b"\x1b_ready\x1b\\", b"\x1b_reset\x1b\\"
_BARE_LINE_FEED = re.compile(rb"(?<!\r)\n")
_STOP, _POWER_CYCLE = b"s", b"p"

# The shell opens the terminal as a session's leader, which makes it the controlling one.
_TERMINAL_WRAPPER = ["/bin/sh", "-c", 'exec "$@" <>"$0" >&0 2>&0']
_BOOT_CODE = """
__import__("motewatch_virtual.boot").boot.power_on({interrupts})
print({ready!r}, end="")
for _ in {scripts!r}:
    while _ in __import__("os").listdir():
        try:
            execfile(_)
            break
        except __import__("machine").DeepSleepReset:
            pass
"""


class SerialRelay(threading.Thread):
    """Runs `command`, MicroPython, in `directory`, and restarts it whenever it exits."""

    def __init__(self, command: list[str], directory: Path) -> None:
        super().__init__(daemon=True)
        self._command, self._directory = command, directory
        self._host_pty, self._port_pty = pty.openpty()  # held open between clients
        tty.setraw(self._port_pty)
        os.set_blocking(self._host_pty, False)
        self.port = os.ttyname(self._port_pty)
        self._request_reader, self._request_writer = os.pipe()
        self._interrupt_reader, self._interrupt_writer = os.pipe()
        os.set_blocking(self._interrupt_reader, False)
        self._rebooted = threading.Event()
        self._to_host = bytearray()
        self._output_tail = b""

    def close(self) -> None:
        os.write(self._request_writer, _STOP)
        self.join()
        pipes = (
            self._request_reader,
            self._request_writer,
            self._interrupt_reader,
            self._interrupt_writer,
        )
        for descriptor in (self._host_pty, self._port_pty, *pipes):
            os.close(descriptor)

    def power_cycle(self) -> None:
        self._rebooted.clear()
        os.write(self._request_writer, _POWER_CYCLE)
        self._rebooted.wait()

    def run(self) -> None:
        scripts, is_raw_repl = ["boot.py", "main.py"], False
        while True:
            process, terminal = self._spawn_interpreter(scripts)
            request = self._relay_bytes(process, terminal, is_raw_repl)
            if request:
                process.kill()
            status = process.wait()
            os.close(terminal)
            if request == _STOP:
                return
            # A soft reset from the raw REPL returns to it, and skips main.py.
            is_raw_repl = not request and self._output_tail.endswith(b"OK\r\n")
            interrupted = status == -signal.SIGINT  # arrived with no handler installed
            scripts = ["boot.py"] if is_raw_repl else [] if interrupted else ["boot.py", "main.py"]
            if request:
                self._rebooted.set()
            else:
                self._to_host += b"MPY: soft reboot\r\n"

    def _spawn_interpreter(self, scripts: list[str]) -> tuple[subprocess.Popen[bytes], int]:
        terminal, secondary_pty = pty.openpty()
        tty.setraw(secondary_pty)
        mode = termios.tcgetattr(secondary_pty)
        mode[tty.LFLAG] |= termios.ISIG  # which the REPL clears while it waits for a line
        disabled_character = bytes([os.fpathconf(secondary_pty, "PC_VDISABLE")])
        for key in (termios.VINTR, termios.VQUIT, termios.VSUSP):
            mode[tty.CC][key] = disabled_character
        termios.tcsetattr(secondary_pty, termios.TCSANOW, mode)
        os.set_blocking(terminal, False)
        boot_code = _BOOT_CODE.format(
            interrupts=self._interrupt_reader, ready=_READY_MARKER.decode(), scripts=scripts
        )
        process = subprocess.Popen(
            [*_TERMINAL_WRAPPER, os.ttyname(secondary_pty), *self._command, "-i", "-c", boot_code],
            stdin=subprocess.DEVNULL,
            cwd=self._directory,
            env={"MICROPYPATH": "."},  # and no HOME, where the REPL would keep its history
            start_new_session=True,
            pass_fds=[secondary_pty, self._interrupt_reader],
        )
        os.close(secondary_pty)
        return process, terminal

    def _relay_bytes(
        self, process: subprocess.Popen[bytes], terminal: int, is_raw_repl: bool
    ) -> bytes | None:
        """Relay until a request arrives, and return it; return None if the interpreter exits."""
        to_board = bytearray(b"\x01" if is_raw_repl else b"")
        expected_marker: bytes | None = _RAW_PROMPT if is_raw_repl else _READY_MARKER
        startup_output = self._output_tail = b""
        # The terminal's mode does not show when pasted code runs. But the REPL sends one Ctrl-D
        # when it has the code, and another when that has run.
        pending_eot_count = 0
        stall_deadline = 0.0
        while True:
            if _write_pending(self._host_pty, self._to_host):
                stall_deadline = time.monotonic() + STALL_TIMEOUT_S
            is_stalled = len(self._to_host) >= BUFFER_BYTES and time.monotonic() < stall_deadline
            _write_pending(terminal, to_board)
            accepts_input = _READY_MARKER in startup_output and len(to_board) < BUFFER_BYTES
            readers = [self._request_reader, *([self._host_pty] if accepts_input else [])]
            readable = _wait_for_io(
                readers if is_stalled else [*readers, terminal],
                [*([self._host_pty] if self._to_host else []), *([terminal] if to_board else [])],
                STALL_TIMEOUT_S if is_stalled else None,
            )
            output = bytearray()
            if self._request_reader in readable:
                return os.read(self._request_reader, 1)
            if self._host_pty in readable:
                data = _read_available(self._host_pty)
                if _RAW_PASTE in data:
                    pending_eot_count = 2
                elif b"\x03" in data and (pending_eot_count == 1 or _is_code_running(terminal)):
                    if not self._request_interrupt(terminal, output) and (
                        pending_eot_count == 1 or _is_code_running(terminal)
                    ):
                        process.send_signal(signal.SIGINT)
                    data, pending_eot_count = data.rpartition(b"\x03")[2], 0
                to_board += data
            if not output and terminal not in readable:
                continue
            if not (data := bytes(output) or _read_available(terminal)):
                return None
            if expected_marker:
                startup_output += data
                if expected_marker not in startup_output:
                    continue
                data = startup_output[startup_output.index(expected_marker) :].removeprefix(
                    _READY_MARKER
                )
                expected_marker = None
            is_reset_requested = _RESET_MARKER in self._output_tail + data
            translated = _BARE_LINE_FEED.sub(b"\r\n", data)
            is_split_crlf = self._output_tail.endswith(b"\r") and data.startswith(b"\n")
            self._to_host += translated[1:] if is_split_crlf else translated
            if time.monotonic() >= stall_deadline:
                del self._to_host[:-BUFFER_BYTES]
            self._output_tail = (self._output_tail + data)[-len(_RESET_MARKER) :]
            pending_eot_count -= data.count(b"\x04")
            if is_reset_requested:
                return _POWER_CYCLE

    def _request_interrupt(self, terminal: int, output: bytearray) -> bool:
        """Have the board's clock raise KeyboardInterrupt, and return True if it did.

        A signal is the last resort: the unix port leaves its handler by longjmp, and can hang.
        The board may be blocked in a write, so its output meanwhile is appended to `output`.
        """
        os.write(self._interrupt_writer, b"!")
        deadline = time.monotonic() + INTERRUPT_TIMEOUT_S
        while self._interrupt_reader in _wait_for_io([self._interrupt_reader], [], 0):
            if time.monotonic() > deadline:
                return not _read_available(self._interrupt_reader)
            output += _read_available(terminal)
            time.sleep(0.002)
        return True


def _is_code_running(terminal: int) -> bool:
    return bool(termios.tcgetattr(terminal)[tty.LFLAG] & termios.ISIG)


def _wait_for_io(
    readers: list[int], writers: list[int], timeout_s: float | None = None
) -> set[int]:
    """Wait until any descriptor is ready, and return the readable ones."""
    # Only select takes a pty on macOS, and only poll takes a descriptor above 1023.
    fits_select = max(readers) < 1024
    with selectors.SelectSelector() if fits_select else selectors.DefaultSelector() as selector:
        for descriptor in {*readers, *writers}:
            is_reader, is_writer = descriptor in readers, descriptor in writers
            selector.register(
                descriptor, is_reader * selectors.EVENT_READ | is_writer * selectors.EVENT_WRITE
            )
        return {
            key.fd for key, events in selector.select(timeout_s) if events & selectors.EVENT_READ
        }


def _write_pending(descriptor: int, pending: bytearray) -> int:
    """Move bytes from `pending` to `descriptor` without blocking, and return their number."""
    byte_count = 0
    if pending:
        with suppress(OSError):
            byte_count = os.write(descriptor, pending)
    del pending[:byte_count]
    return byte_count


def _read_available(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, BUFFER_BYTES)
    except OSError:
        return b""
