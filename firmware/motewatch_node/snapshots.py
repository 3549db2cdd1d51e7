"""Records the codes before and during each alarm, and queues them in pages for the collector.

Pages have their own memory and their own acknowledgements, and are sent only while no decision is
waiting, so they never displace one. Nothing allocates after construction.
"""

import gc
from array import array

from motewatch_core import native, wire
from motewatch_core.integers import BILLION
from motewatch_core.text_buffer import put_count, put_number, put_slice, put_text
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.outbox import Outbox

snapshot_kernels = native.load_kernels("snapshot_kernels", "motewatch_node")

_PAGE_CODES = const(64)  # at least one row of the widest design
_PAGE_BYTES = const(140)  # with its entries in the other columns
_TEXT_STEP_BYTES = const(24)
_HEAP_DIVISOR = const(8)  # the queue takes at most this fraction of the free heap
_FLUSH_DELAY_S = const(2)  # before a page that is not full is sent


class SnapshotQueue:
    """A circular queue of pages, and the source of the lines that the collector requests.

    Pages are numbered from 1. One is in flight at a time, and stays until it is acknowledged.

    Args:
        settings: the image's `snapshots`; see docs/image-format.md.
    """

    def __init__(self, settings: "dict[str, Any]") -> None:
        gc.collect()
        capacity = min(settings["pages"], gc.mem_free() // _HEAP_DIVISOR // _PAGE_BYTES)
        while True:
            try:
                self.codes = array("H", bytes(2 * _PAGE_CODES * capacity))
                break
            except MemoryError:  # the free heap is fragmented
                if capacity <= 1:
                    raise
                capacity //= 2
        self.capacity = capacity
        self.source = bytearray(capacity)  # the detector's index
        self.length = bytearray(capacity)  # in codes
        self.number = array("i", bytes(4 * capacity))  # the alarm's sequence number
        self.billions = bytearray(capacity)
        self.first_row = array("i", self.number)  # 0 is the first row after the alarm
        self.count = self.head = self.field_index = 0
        self.head_number = 1
        self.is_head_sent = self.is_page_requested = False
        self.flush_time_s = 0  # of the head page; 0 until it is first found incomplete
        self.descriptions = [
            [part.encode() for part in parts] for parts in settings["descriptions"]
        ]
        self.description_request = -1
        self.limits: list[list[int] | None] = settings["recorders"]
        self.recorders: dict[Detector, SnapshotRecorder] = {}

    def attach_detectors(self, detectors: "list[Detector]", samplers: "list[Any]") -> None:
        """Record the input of `detectors`. After a crash, this keeps the queued pages."""
        self.recorders = {
            detectors[index]: SnapshotRecorder(self, index, detectors[index], limits)
            for index, limits in enumerate(self.limits)
            if limits
        }
        for sampler in samplers:
            for buffer in sampler.buffers:
                buffer.recorders = list(filter(None, map(self.recorders.get, buffer.detectors)))

    def execute_command(self, kind: int, number: int) -> None:
        """Handle wire.REQUEST_PAGE or wire.REQUEST_DESCRIPTION."""
        if kind == wire.REQUEST_DESCRIPTION:
            index = number // wire.MAX_DESCRIPTION_PARTS
            parts = self.descriptions[index] if index < len(self.descriptions) else ()
            if number % wire.MAX_DESCRIPTION_PARTS < len(parts):
                self.description_request = number
            return
        if kind != wire.REQUEST_PAGE:
            return
        self.is_page_requested = True
        if self.is_head_sent and number == self.head_number:
            self.head = (self.head + 1) % self.capacity
            self.head_number = number % (BILLION - 1) + 1
            self.count -= 1
            self.is_head_sent = False
            self.flush_time_s = 0

    def find_due_source(self, uptime_s: int) -> int:
        """Return the index of the detector that `put_field` has a line for, or -1 if none."""
        self.field_index = 0  # an exception may have abandoned a line
        if self.description_request >= 0:
            return self.description_request // wire.MAX_DESCRIPTION_PARTS
        if not (self.count and self.is_page_requested):
            return -1
        if self.count == 1 and not self.is_head_sent:  # it may still be filling
            self.flush_time_s = self.flush_time_s or uptime_s + _FLUSH_DELAY_S
            if uptime_s < self.flush_time_s:
                return -1
        return self.source[self.head]

    def put_field(self, line: bytearray, offset: int) -> int:
        """Write the next part of the due line, and return the offset after it.

        Each part is short enough to write between two samples. `field_index` is 0 after the last.
        """
        index, slot = self.field_index, self.head
        self.field_index += 1
        if (request := self.description_request) >= 0:
            text = self.descriptions[request // wire.MAX_DESCRIPTION_PARTS][
                request % wire.MAX_DESCRIPTION_PARTS
            ]
            stop = min((index + 1) * _TEXT_STEP_BYTES, len(text))
            if stop == len(text):
                self.description_request, self.field_index = -1, 0
            return put_slice(line, offset, text, index * _TEXT_STEP_BYTES, stop)
        if index == 0:
            self.is_page_requested, self.is_head_sent = False, True
            return put_number(line, put_text(line, offset, b'"page":'), self.head_number)
        if index == 1:
            offset = put_text(line, offset, b',"alarm":')
            return put_count(line, offset, self.billions[slot], self.number[slot])
        if index == 2:
            row = self.first_row[slot]
            offset = put_text(line, offset, b',"row":-' if row < 0 else b',"row":')
            return put_number(line, offset, abs(row))
        self.field_index = 0
        start, offset = slot * _PAGE_CODES, put_text(line, offset, b',"codes":"')
        offset = snapshot_kernels.put_hex(
            start, offset, start + self.length[slot], self.codes, line
        )
        return put_text(line, offset, b'"')


class SnapshotRecorder:
    """Keeps one detector's latest rows in a ring buffer, and queues them around each alarm.

    A snapshot takes at most half of the pages that are free when it starts, which leaves room for
    later alarms. If it reaches that limit, it skips rows until the collector empties the queue.
    """

    def __init__(
        self, queue: SnapshotQueue, index: int, detector: "Detector", limits: "list[int]"
    ) -> None:
        self.queue, self.index, self.detector = queue, index, detector
        self.history_rows, self.max_rows = limits
        self.width = detector.channel_count
        self.page_length = _PAGE_CODES // self.width * self.width
        self.history = array("H", bytes(2 * self.width * self.history_rows))
        self.history_offset = self.history_length = 0  # in codes
        self.block = self.history  # the codes that the detector is processing
        self.block_offset = self.block_sample_count = 0  # where the rows not yet recorded start
        self.active_outcome = -1
        self.number = self.billions = 0  # the alarm's sequence number
        self.row = self.end_row = 0  # the snapshot continues while row < end_row
        self.remaining_length = 0  # the codes that it may still queue
        self.max_count = 0  # of the queue, up to which it may open a page; 0 while it skips rows
        self.slot = -1  # of its open page

    def start_block(self, codes: "array[int]") -> None:
        """Call before the detector processes `codes`; call `record_rows` after it."""
        self.block, self.block_offset = codes, 0
        self.block_sample_count = self.detector.sample_count

    def record_rows(self) -> None:
        """Record the rows that the detector has counted since the last call."""
        sample_count = self.detector.sample_count
        start = self.block_offset
        stop = start + (sample_count - self.block_sample_count) % BILLION * self.width
        self.block_offset, self.block_sample_count = stop, sample_count
        if self.row < self.end_row:
            self._queue_codes(self.block, start, stop)
        history = self.history
        size = len(history)
        if self.history_length < size:
            self.history_length = min(self.history_length + stop - start, size)
        while start < stop:
            end = start + size - self.history_offset
            end = end if end < stop else stop
            offset = snapshot_kernels.copy_codes(
                start, self.history_offset, end, self.block, history
            )
            self.history_offset = offset % size
            start = end

    def handle_decision(self, outcome: int, outbox: "Outbox") -> None:
        """Start a snapshot if the newest entry of `outbox` is an alarm, or end one at a clear."""
        self.record_rows()
        if not self.detector.algorithm.is_alarm_active:
            self.active_outcome = -1
            self.end_row = min(self.end_row, self.row + self.history_rows // 4)
            return
        if outcome == self.active_outcome:  # a window test repeats its decision
            return
        queue = self.queue
        self.active_outcome = outcome
        self.number, self.billions = outbox.number[outbox.tail], outbox.billions[outbox.tail]
        page_count = (queue.capacity - queue.count + 1) // 2
        self.max_count, self.slot = queue.count + page_count, -1
        self.remaining_length = self.max_rows * self.width
        length = min(self.history_length, (page_count + 2) // 3 * self.page_length)
        self.row, self.end_row = -length // self.width, BILLION
        size, stop = len(self.history), self.history_offset
        self._queue_codes(self.history, min(size + stop - length, size), size)
        self._queue_codes(self.history, max(stop - length, 0), stop)

    def _queue_codes(self, codes: "array[int]", start: int, stop: int) -> None:
        queue, width = self.queue, self.width
        stop = min(stop, start + min(self.end_row - self.row, self.max_rows) * width)
        while start < stop:
            slot = self.slot
            # A page that was sent, or whose slot was reused, takes no more rows.
            if (
                slot < 0
                or queue.length[slot] == self.page_length
                or (slot == queue.head and queue.is_head_sent)
                or (slot - queue.head) % queue.capacity >= queue.count
                or queue.source[slot] != self.index
            ) and (slot := self._open_page()) < 0:
                self.row += (stop - start) // width
                return
            length = queue.length[slot]
            count = min(stop - start, self.page_length - length, self.remaining_length)
            snapshot_kernels.copy_codes(
                start, slot * _PAGE_CODES + length, start + count, codes, queue.codes
            )
            queue.length[slot] = length + count
            start += count
            self.row += count // width
            self.remaining_length -= count
            if not self.remaining_length:
                self.end_row = self.row
                return

    def _open_page(self) -> int:
        """Append an empty page to the queue and return its slot, or -1 if rows must be skipped."""
        queue = self.queue
        if not queue.count:
            self.max_count = (queue.capacity + 1) // 2
        if queue.count >= self.max_count:
            self.max_count, self.slot = 0, -1
            return -1
        self.slot = slot = (queue.head + queue.count) % queue.capacity
        queue.count += 1
        queue.source[slot], queue.length[slot] = self.index, 0
        queue.number[slot], queue.billions[slot] = self.number, self.billions
        queue.first_row[slot] = self.row
        return slot
