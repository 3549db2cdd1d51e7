"""One block sensor, and the detectors that consume its samples."""

from array import array
from time import ticks_diff, ticks_ms

from micropython import const, kbd_intr

from motewatch_core import native
from motewatch_core.labels import RAISED, SILENT
from motewatch_node.block_stream import BlockStream
from motewatch_node.errors import SENSOR_ERRORS
from motewatch_node.sampler import ChannelBuffer

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from motewatch_core.detector import Detector

_CTRL_C = const(3)
_ROW_COUNT = const(0)  # of a buffer's state

quantize_channel = native.load_kernels("block_kernels", "motewatch_node").quantize_channel


class BlockSampler:
    """Quantizes each block and feeds it to the detectors. It is used as a `Sampler` is.

    After a gap the detectors restart their features. After an exception the sensor is started
    again at each tick.
    """

    def __init__(
        self,
        settings: "dict[str, Any]",
        detectors: "list[Detector]",
        report_error: "Callable[[BaseException], None]",
    ) -> None:
        self.clock = stream = BlockStream(settings["sensor"])
        self.buffers: list[ChannelBuffer] = []
        self.jobs: list[tuple[array[int], array[int]]] = []
        self.min_channel_count = 0
        for group in settings["block_taps"]:
            consumers = [detectors[index] for index in group["designs"]]
            buffer = ChannelBuffer(consumers, group["channels"], stream.block_length)
            self.buffers.append(buffer)
            self.jobs += [(buffer.codes, array("i", job)) for job in group["jobs"]]
            self.min_channel_count = max(self.min_channel_count, max(group["channels"]) + 1)
        self.report_error = report_error
        self.silent_after_ms: int = settings["silent_after_ms"]
        self.row_ticks = ticks_ms()  # of the latest row
        self.is_user_code = not stream.driver["module"]
        if not self.is_user_code:  # allocate now, so that `flash` sees a lack of memory
            try:
                stream.open_sensor()
            except (OSError, ValueError):
                pass  # it recurs, and is reported, at the first read

    def take_samples(self, finish_block: bool) -> None:
        """Wait for the next block, and process it."""
        stream = self.clock
        stream.wait_for_block()
        try:
            row_count = self._read_block()
        except SENSOR_ERRORS as error:
            stream.record_failure()
            self._report_gap()
            self._feed_rows(0, RAISED, error)
            return
        if row_count > 0:
            self.row_ticks = ticks_ms()
            samples, width = stream.samples, stream.channel_count
            for codes, job in self.jobs:
                quantize_channel(0, 0, 0, samples, codes, row_count, width, job)
            self._feed_rows(row_count, 0, None)
        elif row_count < 0:
            self._report_gap()
        elif ticks_diff(ticks_ms(), self.row_ticks) > self.silent_after_ms:
            self.row_ticks = ticks_ms()
            stream.record_failure()  # a chip that lost power must be configured again
            self._feed_rows(0, SILENT, None)

    def flush(self) -> None:
        """Do nothing: no samples are held between blocks."""

    def _read_block(self) -> int:
        stream = self.clock
        try:
            if self.is_user_code:  # it can hang
                kbd_intr(_CTRL_C)
            if stream.is_started:
                return stream.read_block()
            stream.open_sensor()
            if stream.channel_count < self.min_channel_count:
                raise ValueError(
                    "CHANNEL_COUNT is %d, and the designs need %d"
                    % (stream.channel_count, self.min_channel_count)
                )
            stream.start_sensor()
            return 0
        finally:
            if self.is_user_code:
                kbd_intr(-1)

    def _feed_rows(self, row_count: int, sensor_fault: int, error: "BaseException | None") -> None:
        first_detector = self.buffers[0].detectors[0]
        earlier_fault = first_detector.sensor_fault
        for buffer in self.buffers:
            buffer.state[_ROW_COUNT] = row_count
            buffer.flush(sensor_fault)
        if error and first_detector.sensor_fault and not earlier_fault:
            self.report_error(error)

    def _report_gap(self) -> None:
        for buffer in self.buffers:
            for detector in buffer.detectors:
                detector.report_gap()
