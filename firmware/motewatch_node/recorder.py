"""Streams raw samples to the host, for `record` and for the preview of `flash`.

Each line is "@", the index of its first sample period, a space, and one of:

    v21.5,40    a sample
    b3q0A3g==   consecutive samples of a pin: little-endian uint16 values in base 64
    B2 3 AAE... the same for a block sensor, after the number of rows and of values in a row
    t0 51234    a block sensor's burst from period 0 had reached this period at that `ticks_us`
    -           no new sample
    !text       a failed read

so the host sees a missed period, or a lost line, as a gap.
"""

import sys
import time
from array import array
from binascii import b2a_base64

import machine

from motewatch_core.quantizer import INVALID_CODE
from motewatch_node.errors import SENSOR_ERRORS, format_exception
from motewatch_node.sample_clock import SampleClock, SensorExhausted, kernels
from motewatch_node.sampler import NUMBER_TYPES
from motewatch_node.sensors import is_block_sensor, open_sensor
from motewatch_node.transport_serial import SerialTransport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LEASE_S = 5
KEEPALIVE_BYTE = ord("~")  # in no command, so that a collector cannot renew the lease
KEEPALIVE_POLL_MS = 10
# The line for this many samples is at most 93 bytes, and fits an ESP32's 128-byte UART FIFO.
MAX_UART_BLOCK_LENGTH = 30


class HostLease:
    """Resets the board, which starts main.py, after LEASE_S without a KEEPALIVE_BYTE."""

    def __init__(self, transport: SerialTransport) -> None:
        self.transport = transport
        self.renewal_ticks, self.renewal_time = time.ticks_ms(), time.time()

    def poll_keepalive(self) -> bool:
        """Return True if the host renewed the lease since the previous call."""
        is_renewed = False
        while (byte := self.transport.read_byte()) >= 0:
            is_renewed = is_renewed or byte == KEEPALIVE_BYTE
        if is_renewed:
            self.renewal_ticks, self.renewal_time = time.ticks_ms(), time.time()
        # Both clocks must agree: a sensor file may set the RTC, and virtual ticks may run fast.
        elif (
            not 0 <= time.ticks_diff(time.ticks_ms(), self.renewal_ticks) < 1000 * LEASE_S
            and abs(time.time() - self.renewal_time) >= LEASE_S
        ):
            machine.reset()  # a soft reset from the raw REPL would skip main.py
        return is_renewed


class Recorder:
    """Samples one sensor. `settings` has the `sensor`, `block` and `clock` of a sampler."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.transport = SerialTransport()
        self.block_recorder: Any = None
        try:
            if is_block_sensor(settings["sensor"]):
                from motewatch_node.block_recorder import BlockRecorder

                self.block_recorder = BlockRecorder(
                    settings["sensor"], self.transport.has_uart_fifo
                )
                return
            self.read = open_sensor(settings["sensor"])
        except SystemExit:
            raise OSError("it called sys.exit()")  # noqa: B904 (MicroPython has no chaining)
        self.block_length: int = settings["block"]
        if self.transport.has_uart_fifo:
            self.block_length = min(self.block_length, MAX_UART_BLOCK_LENGTH)
        codes = array("H", bytes(2 * self.block_length))
        callbacks = (lambda value, channel: INVALID_CODE), self._send_value, (0, 0, 0)
        self.clock = SampleClock(settings["clock"], codes, callbacks, stop_at_gap=True)
        self.period = 0  # the index of the first that has not been sent

    def stream_samples(self, period_count: int, watchdog: "Any") -> None:
        """Send `period_count` periods, feeding `watchdog` unless that is None."""
        lease = HostLease(self.transport)

        def poll_host() -> bool:
            if watchdog:
                watchdog.feed()
            return lease.poll_keepalive()

        if self.block_recorder:
            self.block_recorder.send_rows(period_count, poll_host)
        else:
            self._poll_sensor(period_count, poll_host)
        # A host that died within the last LEASE_S would leave the board in the REPL.
        poll_host()
        while not poll_host():
            time.sleep_ms(KEEPALIVE_POLL_MS)

    def _poll_sensor(self, period_count: int, poll_host: "Callable[[], bool]") -> None:
        clock = self.clock
        clock.reset_deadline()
        try:
            while self.period < period_count:
                poll_host()
                try:
                    clock.run_ticks(self.read, min(self.block_length, period_count - self.period))
                except SENSOR_ERRORS as error:
                    self._send_line("!" + format_exception(error).replace("\n", " "))
                self._send_codes()
        except SensorExhausted:
            self._send_codes()

    def _send_value(self, value: "Any") -> bool:
        values = (value,) if isinstance(value, NUMBER_TYPES) else value
        if value is None:
            self._send_line("-")
        elif all(isinstance(number, NUMBER_TYPES) for number in values):
            self._send_line("v" + ",".join([repr(number - 0) for number in values]))  # True is 1
        else:
            self._send_line("!read() must return numbers, and returned %r" % (value,))
        return False

    def _send_line(self, text: str) -> None:
        self._send_codes()
        sys.stdout.write("@%d %s\n" % (self.period, text))
        self.period += 1

    def _send_codes(self) -> None:
        """Send the buffered codes. With `stop_at_gap`, any missed periods precede them all."""
        clock = self.clock
        self.period += clock.pop_missed_count()
        if row_count := clock.state[kernels.ROW_COUNT]:
            encoded_codes = b2a_base64(bytes(clock.codes[:row_count])).decode()
            sys.stdout.write("@%d b%s" % (self.period, encoded_codes))
            self.period += row_count
            clock.state[kernels.ROW_COUNT] = 0
