"""The board's side of the wire protocol: sends outcomes, and keeps each until it is acknowledged.

The collector owns all timers: it requests heartbeats and retransmissions. So the protocol works
at any speed of the board's clock, and stops sending soon after the collector stops.
"""

import gc
import json
import os
import sys
import time

from motewatch_core import wire
from motewatch_core.labels import MAX_LABEL_BYTES
from motewatch_core.text_buffer import put_count, put_number, put_text
from motewatch_core.viper import const
from motewatch_node.outbox import ALARM_PRIORITY, EVENT_PRIORITY, Outbox

TYPE_CHECKING = const(False)  # a constant, so that the compiler omits the block
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, Protocol

    from motewatch_core.detector import Detector
    from motewatch_node.snapshots import SnapshotQueue

    class Transport(Protocol):
        """A byte stream whose methods neither block nor allocate; see `SerialTransport`."""

        is_stalled: bool

        def read_byte(self) -> int: ...
        def write_bytes(self, buffer: bytearray, start: int, end: int) -> int: ...


_WINDOW_BYTES = const(2048)  # sent after each command: half of the host's serial buffer
_RESERVED_BYTES = const(1024)  # of the window, which no snapshot line may start in
_CHUNK_BYTES = const(16)  # checksummed in one step
_READ_BYTES = const(4)  # read in one step; each byte needs a poll, which is slow
_MAX_READ_STEPS = const(64)  # between two lines, so that a flood of input cannot stop the output
_STEP_INTERVAL_MS = const(8)  # while there is work, however seldom `run_step` is called
_NUMERIC_FIELD_BYTES = const(260)  # of a line, apart from its header and its label or error
_CODE_BYTES = const(6)  # five digits and a comma
RESTART = const(-7)  # an outcome, numbered after the sensor events


class WireProtocol:
    """Pass `enqueue_outcome` to each detector, call `set_detectors`, then call `run_step` often.

    `node_id` is alphanumeric. The caller adds to `missed_count`, and sets `max_pause_us` to the
    longest pause that loses no sample. Only `set_detectors` and `report_error` allocate.
    """

    status_fields = b""  # further members of the node's heartbeat line, each after a comma
    max_status_bytes = 0

    def __init__(self, node_id: str, transport: "Transport") -> None:
        self.transport = transport
        self.node_id = node_id
        self.boot_id = "".join("%02x" % byte for byte in os.urandom(4)).encode()
        self.missed_count = self.reported_missed_count = self.error_count = self.token = 0
        self.max_pause_us = 1_000_000
        self.free_bytes = self.heap_walk_us = 0
        self.is_heap_changing = self.is_heartbeat_requested = False
        self.error = b'""'
        self.uptime_s = self.uptime_ms = 0  # the second is the fraction, below 1000
        self.ticks = time.ticks_ms()
        self.busy_ticks: Any = None  # when `run_step` last left work unfinished
        self.command = bytearray(wire.COMMAND_BYTES + wire.TRAILER_BYTES - 1)
        self.command_length = self.command_crc = 0
        self.credit = _WINDOW_BYTES
        self.outbox: Outbox | None = None
        self.snapshots: SnapshotQueue | None = None
        self.set_firmware_version("")
        self.set_detectors([])

    def set_firmware_version(self, version: str) -> None:
        """Set the heartbeat's `firmware`, from the version of motewatch that built the image."""
        runtime = "MicroPython %d.%d.%d" % sys.implementation.version[:3]
        self.firmware = (',"firmware":"%s (%s)"' % (version[:20] or "?", runtime)).encode()

    def set_detectors(self, detectors: "list[Detector]") -> None:
        """Report on `detectors`. Any later call must give the same designs, and is a restart."""
        self.detectors = detectors
        header = "mw%d %s %s " % (wire.VERSION, self.node_id, self.boot_id.decode())
        self.headers = [
            ("%s%s %s " % (header, json.dumps(detector.name), detector.hash)).encode()
            for detector in detectors
        ] + [header.encode()]
        text_bytes = MAX_LABEL_BYTES + self.max_status_bytes
        for detector in detectors:
            text_bytes = max(text_bytes, _CODE_BYTES * len(detector.last_row))
        self.line = bytearray(max(map(len, self.headers)) + _NUMERIC_FIELD_BYTES + text_bytes)
        self.pending_line_count = len(self.headers)  # of a heartbeat
        self.steps = self._generate_steps()
        outbox = self.outbox
        if not outbox:
            if detectors:
                self.outbox = Outbox(any(detector.labels.metric_key for detector in detectors))
        # In a crash loop, an unacknowledged restart stands for the later ones.
        elif not (outbox.count and outbox.outcome[outbox.tail] == RESTART):
            for detector in detectors:
                self.enqueue_outcome(detector, RESTART)

    def enqueue_outcome(self, detector: "Detector", outcome: int) -> None:
        """Append a decision or an event to the outbox."""
        assert self.outbox
        self.append_outcome(self.outbox, detector, outcome)

    def append_outcome(self, outbox: Outbox, detector: "Detector", outcome: int) -> None:
        self._update_uptime()
        slot = outbox.append_entry()
        if outcome < 0:
            priority = EVENT_PRIORITY
        else:
            priority = ALARM_PRIORITY if detector.labels.is_urgent(outcome) else 0
        outbox.source[slot] = self.detectors.index(detector) | priority
        outbox.outcome[slot] = outcome
        outbox.sample_count[slot] = detector.sample_count
        outbox.sample_billions[slot] = detector.sample_billions
        outbox.uptime_s[slot] = self.uptime_s
        outbox.uptime_ms[slot] = self.uptime_ms >> 2
        if outbox.metric_value:
            outbox.metric_value[slot] = detector.algorithm.metric_value

    def report_error(self, message: str) -> None:
        """Send a heartbeat with `message`, which later heartbeats repeat until the next error."""
        message = message[:MAX_LABEL_BYTES]
        while len(json.dumps(message).encode()) > MAX_LABEL_BYTES:
            message = message[:-8]
        self.error = json.dumps(message).encode()
        self.error_count += 1
        self.is_heap_changing = True
        self.pending_line_count = len(self.headers)
        self.steps = self._generate_steps()  # the error may have terminated the generator

    def relearn_baselines(self) -> bool:
        """Start a learning period in each design that has a baseline. Return False if none has."""
        has_baseline = False
        for detector in self.detectors:
            if hasattr(detector.algorithm, "relearn_baseline"):
                detector.algorithm.relearn_baseline()
                has_baseline = True
        return has_baseline

    def measure_heap(self) -> None:
        """Update the heartbeat's `free`. This walks the whole heap, which takes milliseconds."""
        start_ticks = time.ticks_us()
        self.free_bytes = gc.mem_free()
        self.heap_walk_us = time.ticks_diff(time.ticks_us(), start_ticks)

    def run_step(self) -> bool:
        """Do one short step of work. Return True if more work is ready."""
        self._update_uptime()
        # An overloaded sampler leaves no idle time, and must not starve the protocol.
        waited_ms = 0 if self.busy_ticks is None else time.ticks_diff(self.ticks, self.busy_ticks)
        while (is_busy := next(self.steps)) and waited_ms >= _STEP_INTERVAL_MS:
            waited_ms -= _STEP_INTERVAL_MS
        self.busy_ticks = time.ticks_ms() if is_busy else None
        return is_busy

    def _generate_steps(self) -> "Iterator[bool]":
        """Read commands and send lines, yielding often enough to sample a fast sensor between.

        This is a single generator, because starting another would allocate.
        """
        line = self.line
        header_index = -1  # of the header that is in line[:body_offset], with CRC `header_crc`
        body_offset = header_crc = 0
        while True:
            read_count = 0
            while read_count < _MAX_READ_STEPS and self._read_commands():
                read_count += 1
                yield True
            # A heartbeat in progress is completed first. If each request restarted it, a loaded
            # board would never reach the designs' lines.
            if self.is_heartbeat_requested and not self.pending_line_count:
                self.pending_line_count = len(self.headers)
            outbox, snapshots = self.outbox, self.snapshots
            is_snapshot_line = False
            if self.credit > 0 and self.pending_line_count:  # the node's line, then each design's
                index = self.pending_line_count - 1
            elif self.credit > 0 and outbox and outbox.last_sent != outbox.tail:
                index = outbox.source[outbox.next_slot[outbox.last_sent]] % EVENT_PRIORITY
            elif (
                snapshots
                and self.credit > _RESERVED_BYTES
                and (index := snapshots.find_due_source(self.uptime_s)) >= 0
            ):
                is_snapshot_line = True
            else:
                yield read_count == _MAX_READ_STEPS  # input may be left
                continue
            if index != header_index:
                header_index = index
                body_offset = put_text(line, 0, self.headers[index])
                offset = header_crc = 0
                while offset < body_offset:
                    yield True
                    end = min(offset + _CHUNK_BYTES, body_offset)
                    header_crc = wire.update_crc(line, offset, end, header_crc)
                    offset = end
                continue  # the next line may have changed meanwhile

            if is_snapshot_line and snapshots:
                end = snapshots.put_field(line, body_offset)
                while snapshots.field_index:
                    yield True
                    end = snapshots.put_field(line, end)
            elif not self.pending_line_count:
                assert outbox
                end = self._put_entry(body_offset, outbox, self.detectors[index])
            elif index < len(self.detectors):
                self.pending_line_count = index
                detector = self.detectors[index]
                end = self._put_state(body_offset, detector)
                for channel in range(len(detector.last_row)):
                    yield True
                    end = self._put_code(end, detector, channel)
            else:
                self.pending_line_count, self.is_heartbeat_requested = index, False
                self._refresh_free_bytes()
                yield True
                end = self._put_field(body_offset, b'"token":', self.token)
                end = self._put_time(end, b',"uptime":', self.uptime_s, self.uptime_ms)
                yield True
                if outbox:
                    end = self._put_sequence(end, b',"stored":', outbox, outbox.head)
                    end = self._put_sequence(end, b',"decided":', outbox, outbox.tail)
                    yield True
                end = self._put_field(end, b',"designs":', index)
                self.reported_missed_count = self.missed_count
                end = self._put_field(end, b',"missed":', self.missed_count)
                yield True
                end = put_text(line, end, self.firmware)
                yield True
                if snapshots:
                    end = self._put_field(end, b',"pages":', snapshots.count)
                yield True
                end = self._put_field(end, b',"free":', self.free_bytes)
                end = self._put_field(end, b',"errors":', self.error_count)
                end = put_text(line, put_text(line, end, b',"error":'), self.error)
                if self.status_fields:
                    yield True
                    end = put_text(line, end, self.status_fields)

            offset, crc = body_offset, header_crc
            while offset < end:
                yield True
                crc = wire.update_crc(line, offset, min(offset + _CHUNK_BYTES, end), crc)
                offset += _CHUNK_BYTES
            end = wire.append_frame_trailer(line, end, crc)
            self.credit -= end
            offset = 0
            while offset < end:
                start = offset
                offset = self.transport.write_bytes(line, start, end)
                if self.transport.is_stalled:
                    self.credit = 0
                yield offset > start or self._read_commands()

    def _refresh_free_bytes(self) -> None:
        """Measure the heap, unless that would lose samples and there is no sign of allocation.

        Code that allocates causes garbage collections, which take longer than the measurement.
        So that many missed samples are the sign, and measuring goes on until the result repeats.
        """
        missed_count = self.missed_count - self.reported_missed_count
        if self.is_heap_changing or missed_count >= self.heap_walk_us // self.max_pause_us:
            free_bytes = self.free_bytes
            self.measure_heap()
            self.is_heap_changing = self.free_bytes != free_bytes

    def _update_uptime(self) -> None:
        now = time.ticks_ms()
        uptime_ms = self.uptime_ms + time.ticks_diff(now, self.ticks)
        self.ticks = now
        if uptime_ms >= 1000:
            self.uptime_s += uptime_ms // 1000
            uptime_ms %= 1000
        self.uptime_ms = uptime_ms

    def _read_commands(self) -> bool:
        """Read a few bytes, and execute any complete command. Return True if a byte came."""
        command = self.command
        count = 0
        while (byte := self.transport.read_byte()) >= 0:
            count += 1
            if byte == 35:  # "#"
                self.command_length = 0
            if self.command_length < len(command):
                command[self.command_length] = byte
                self.command_length += 1
                if self.command_length == wire.COMMAND_BYTES:  # a step before it is executed
                    self.command_crc = wire.update_crc(command, 0, wire.COMMAND_BYTES, 0)
                elif self.command_length == len(command):
                    self._execute_command()
            if count == _READ_BYTES:
                break
        return count > 0

    def _execute_command(self) -> None:
        command = self.command
        end = wire.COMMAND_BYTES
        if wire.parse_number(command, end + 4, end + 8, 16) != self.command_crc:
            return
        self.credit = _WINDOW_BYTES
        number = wire.parse_number(command, end - 9, end, 10)
        if command[1] == wire.REQUEST_HEARTBEAT:
            self.token, self.is_heartbeat_requested = number, True
        elif self.outbox:
            for index in range(len(self.boot_id)):
                if command[wire.BOOT_OFFSET + index] != self.boot_id[index]:
                    return
            if command[1] == wire.RELEARN:
                self.relearn_baselines()
                return
            if command[1] != wire.ACKNOWLEDGE and command[1] != wire.RESEND:
                if self.snapshots:
                    self.snapshots.execute_command(command[1], number)
                return
            billions = wire.parse_number(command, wire.NUMBER_OFFSET, end - 9, 10)
            self.outbox.acknowledge_entries(billions, number)
            if command[1] == wire.RESEND:
                self.outbox.last_sent = self.outbox.head

    def _put_entry(self, offset: int, outbox: Outbox, detector: "Detector") -> int:
        line = self.line
        previous = outbox.last_sent
        outbox.last_sent = slot = outbox.next_slot[previous]
        offset = self._put_sequence(offset, b"", outbox, slot)
        if (
            outbox.number[previous] + 1 != outbox.number[slot]
            or outbox.billions[previous] != outbox.billions[slot]
        ):
            offset = self._put_sequence(offset, b"<", outbox, previous)
        offset = self._put_time(offset, b" ", outbox.uptime_s[slot], outbox.uptime_ms[slot] << 2)
        line[offset] = 32  # " "
        offset = put_count(
            line, offset + 1, outbox.sample_billions[slot], outbox.sample_count[slot]
        )
        line[offset] = 32
        if outbox.outcome[slot] == RESTART:
            return put_text(line, offset + 1, b'"event":"restart"')
        metric_value = outbox.metric_value[slot] if outbox.metric_value else 0
        return detector.labels.put_label(line, offset + 1, outbox.outcome[slot], metric_value)

    def _put_state(self, offset: int, detector: "Detector") -> int:
        algorithm = detector.algorithm
        offset = put_text(self.line, offset, b'"sample":')
        offset = put_count(self.line, offset, detector.sample_billions, detector.sample_count)
        offset = self._put_field(offset, b',"alarmed":', 1 if algorithm.is_alarm_active else 0)
        offset = self._put_field(offset, b',"sensor_fault":', 1 if detector.sensor_fault else 0)
        if algorithm.is_learning:
            offset = self._put_field(offset, b',"learning":', 1)
        if detector.failed_read_count:
            offset = self._put_field(offset, b',"failed_reads":', detector.failed_read_count)
        if detector.labels.metric_key:
            offset = self._put_field(offset, b',"gauge":', algorithm.metric_value)
        if (percent := algorithm.get_evidence_percent()) >= 0:
            offset = self._put_field(offset, b',"evidence":', percent)
        return offset

    def _put_code(self, offset: int, detector: "Detector", channel: int) -> int:
        """Write one element of a state's `codes`, with the array's delimiters where they belong."""
        codes = detector.last_row
        offset = self._put_field(offset, b"," if channel else b',"codes":[', codes[channel])
        return put_text(self.line, offset, b"]") if channel == len(codes) - 1 else offset

    def _put_field(self, offset: int, key: bytes, number: int) -> int:
        return put_number(self.line, put_text(self.line, offset, key), number)

    def _put_sequence(self, offset: int, key: bytes, outbox: Outbox, slot: int) -> int:
        offset = put_text(self.line, offset, key)
        return put_count(self.line, offset, outbox.billions[slot], outbox.number[slot])

    def _put_time(self, offset: int, key: bytes, seconds: int, milliseconds: int) -> int:
        offset = self._put_field(offset, key, seconds)
        self.line[offset] = 46  # "."
        return put_number(self.line, offset + 1, milliseconds, 3)
