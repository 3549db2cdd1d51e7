"""Streams a block sensor to the host, without gaps if the link is fast enough, or else in bursts.

`recorder` describes the lines. Rows wait in a queue. When that is full, reading pauses until the
queue is empty, so that each burst is as long as the memory allows.
"""

import gc
import sys
from binascii import b2a_base64

from micropython import const
from uctypes import addressof, bytearray_at

from motewatch_node.block_stream import BlockStream
from motewatch_node.sensors import stop_block_sensors

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_QUEUE_BYTES = const(128 * 1024)
_LINE_BYTES = const(1536)  # of samples in one line
_UART_LINE_BYTES = const(192)  # a write blocks, and this many take 25 ms at 115200 baud


class BlockRecorder:
    """Sends the rows of one block sensor. `settings` is a sampler's `sensor`."""

    def __init__(self, settings: "dict[str, Any]", has_uart_fifo: bool) -> None:
        self.stream = BlockStream(settings)
        self.line_bytes = _UART_LINE_BYTES if has_uart_fifo else _LINE_BYTES
        try:  # so that a missing chip is reported now
            self.stream.start_sensor()
        finally:
            stop_block_sensors()

    def send_rows(self, period_count: int, poll_host: "Callable[[], Any]") -> None:
        """Cover `period_count` sample periods, calling `poll_host` often."""
        stream = self.stream
        try:
            gc.collect()
            stream.open_sensor()
            queue = self._allocate_queue(period_count)
            stream.record_failure()  # the trial start is not followed by a gap
            period = 0
            while period < period_count:
                stream.start_sensor()
                period += stream.pop_missed_count()
                period += self._send_burst(queue, period, period_count - period, poll_host)
        finally:
            stop_block_sensors()

    def _allocate_queue(self, period_count: int) -> memoryview:
        width, block_length = self.stream.channel_count, self.stream.block_length
        gc.collect()
        row_count = min(min(gc.mem_free() // 2, _MAX_QUEUE_BYTES) // (2 * width), period_count)
        while True:
            try:
                return memoryview(bytearray(2 * width * (row_count + block_length)))
            except MemoryError:  # the free memory is in pieces
                if not row_count:
                    raise
                row_count = row_count * 3 // 4

    def _send_burst(
        self, queue: memoryview, period: int, max_count: int, poll_host: "Callable[[], Any]"
    ) -> int:
        """Read and send consecutive rows until a gap or `max_count`; return their number."""
        stream = self.stream
        row_bytes = 2 * stream.channel_count
        capacity, line_rows = len(queue) // row_bytes, max(self.line_bytes // row_bytes, 1)
        block = memoryview(bytearray_at(addressof(stream.samples), 2 * len(stream.samples)))
        read_count = sent_count = 0
        is_reading = max_count > 0
        while is_reading or sent_count < read_count:
            poll_host()
            if is_reading and (sent_count == read_count or stream.get_remaining_us() <= 0):
                stream.wait_for_block()
                row_count = min(stream.read_block(), max_count - read_count)
                if row_count > 0:
                    start, size = read_count % capacity * row_bytes, row_count * row_bytes
                    split = min(size, len(queue) - start)
                    # Assigning to a slice of `queue` itself would also move all that follows it.
                    queue[start : start + split][:] = block[:split]
                    queue[: size - split][:] = block[split:size]
                    read_count += row_count
                    if not stream.is_behind and read_count < max_count:
                        print("@%d t%d %d" % (period + read_count, period, stream.read_ticks))
                has_space = read_count - sent_count + stream.block_length <= capacity
                is_reading = row_count >= 0 and has_space and read_count < max_count
            else:
                start = sent_count % capacity
                row_count = min(read_count - sent_count, capacity - start, line_rows)
                data = queue[start * row_bytes : (start + row_count) * row_bytes]
                sys.stdout.write(
                    "@%d B%d %d " % (period + sent_count, row_count, stream.channel_count)
                )
                sys.stdout.write(b2a_base64(data))  # type: ignore[arg-type]
                sent_count += row_count
        return read_count
