"""Non-blocking access to the serial port, which is shared with the REPL."""

import select
import sys
import time

from micropython import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

# An ESP32's UART has a 128-byte FIFO, and a write that does not fit sleeps for up to 10 ms.
# The margin covers the 1 ms resolution of the estimated fill level.
_FIFO_BYTES = const(128 - 12)
_UART_BYTES_PER_MS = const(11)  # at 115200 baud
_STALL_MS = const(100)  # a write that takes this long was blocked by an absent host
_CONFIRM_WINDOW_MS = const(1000)
_CONFIRM_WAIT_MS = const(100)
_CONFIRM_WAIT_COUNT = const(3)  # older input can end a wait early
_CTRL_C = const(3)
_LINE_FEED = const(10)
_CARRIAGE_RETURN = const(13)


class SerialTransport:
    """A transport for `WireProtocol`, which also tells a Ctrl-C from line noise.

    A Ctrl-C counts only if a second one, or an empty line, confirms it within a second. mpremote
    sends CR, Ctrl-C, CR, Ctrl-A, and the Ctrl-A is left for the REPL to read. The CR that ends a
    command follows text, and confirms nothing.
    """

    def __init__(self) -> None:
        self.input_poll = select.poll()
        self.input_poll.register(sys.stdin, select.POLLIN)
        self.output_poll = select.poll()
        self.output_poll.register(sys.stdout, select.POLLOUT)
        self.byte = bytearray(1)
        self.has_uart_fifo = sys.platform == "esp32"  # where POLLOUT is always set
        self.queued_bytes = 0  # estimated to be in the FIFO at `write_ticks`
        self.write_ticks = time.ticks_ms()
        self.is_stalled = False  # whether the last write blocked
        self.is_line_empty = True
        self.interrupt_ticks: Any = None  # of an unconfirmed Ctrl-C

    def read_byte(self) -> int:
        """Return the next byte, or -1 if there is none. Raise on a confirmed Ctrl-C."""
        for _ in self.input_poll.ipoll(0):  # unlike poll, it allocates no list
            if sys.stdin.buffer.readinto(self.byte):
                byte = self.byte[0]
                if byte == _CTRL_C or self.interrupt_ticks is not None:
                    self._track_interrupt(byte)
                if byte != _CTRL_C:
                    self.is_line_empty = byte < 32
                return byte
        return -1

    def write_bytes(self, buffer: bytearray, start: int, end: int) -> int:
        """Write as much of buffer[start:end] as fits, and return the offset after it."""
        now = time.ticks_ms()
        if self.has_uart_fifo:
            idle_ms = time.ticks_diff(now, self.write_ticks)
            queued_bytes = 1  # stdout expands a line feed to CR LF
            if 0 <= idle_ms < _FIFO_BYTES:
                queued_bytes += max(self.queued_bytes - idle_ms * _UART_BYTES_PER_MS, 0)
            end = min(end, start + _FIFO_BYTES - queued_bytes)
            if end <= start:
                return start
            self.queued_bytes = queued_bytes + end - start
            self.write_ticks = now
        for _ in self.output_poll.ipoll(0):
            sys.stdout.write(buffer, start, end - start)  # type: ignore[call-overload]
            self.is_stalled = time.ticks_diff(time.ticks_ms(), now) >= _STALL_MS
            return end
        return start

    def confirm_interrupt(self) -> None:
        """After a KeyboardInterrupt, raise another if the host confirms it; otherwise return.

        This blocks, because the interrupted code may be a sensor read that would hang again.
        """
        self._track_interrupt(_CTRL_C)
        for _ in range(_CONFIRM_WAIT_COUNT):
            self.input_poll.poll(_CONFIRM_WAIT_MS)
            while self.interrupt_ticks is not None and self.read_byte() >= 0:
                pass

    def _track_interrupt(self, byte: int) -> None:
        now, ticks = time.ticks_ms(), self.interrupt_ticks
        is_pending = ticks is not None and 0 <= time.ticks_diff(now, ticks) < _CONFIRM_WINDOW_MS
        if is_pending and (byte == _CTRL_C or (byte == _CARRIAGE_RETURN and self.is_line_empty)):
            raise KeyboardInterrupt
        if byte == _CTRL_C:
            self.interrupt_ticks = now
        elif not (
            is_pending and (32 <= byte < 127 or byte == _LINE_FEED or byte == _CARRIAGE_RETURN)
        ):
            self.interrupt_ticks = None  # expired, or followed by more noise
