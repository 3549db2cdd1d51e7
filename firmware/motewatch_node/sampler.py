"""One sensor at one rate, and the detectors that consume its samples."""

from array import array

from micropython import const, kbd_intr

from motewatch_core.labels import NOT_A_NUMBER, RAISED, SILENT
from motewatch_core.quantizer import Quantizer
from motewatch_node.errors import SENSOR_ERRORS
from motewatch_node.sample_clock import SampleClock, kernels
from motewatch_node.sensors import open_sensor

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.snapshots import SnapshotRecorder

NUMBER_TYPES = (int, float, bool)
_CTRL_C = const(3)
_ROW_COUNT = const(0)  # as in the clock's state


class ChannelBuffer:
    """A block of codes, for the detectors that take the same channels with the same quantizer."""

    def __init__(self, detectors: "list[Detector]", channels: "list[int]", capacity: int) -> None:
        self.detectors = detectors
        self.recorders: list[SnapshotRecorder] = []
        self.channels = channels
        self.quantizer = detectors[0].quantizer
        self.codes = array("H", bytes(2 * capacity * len(channels)))
        self.state = array("i", (0,))  # a sampler's first buffer shares the clock's state instead
        self.sensor_fault = 0  # the sensor event that follows the block, if any

    def append_sample(self, value: "Any") -> bool:
        """Quantize and append a sample. Return True if it is not a number."""
        channel_count = len(self.channels)
        is_sequence = not isinstance(value, NUMBER_TYPES)
        for index in range(channel_count):
            code = self.quantizer.quantize(
                value[self.channels[index]] if is_sequence else value, index
            )
            if code < 0 or not (is_sequence or channel_count == 1):
                self.sensor_fault = NOT_A_NUMBER
                return True
            self.codes[self.state[_ROW_COUNT] * channel_count + index] = code
        self.state[_ROW_COUNT] += 1
        return False

    def flush(self, sensor_fault: int) -> None:
        """Feed the block to the detectors, followed by `sensor_fault` unless that is 0."""
        row_count = self.state[_ROW_COUNT]
        sensor_fault = sensor_fault or self.sensor_fault
        self.state[_ROW_COUNT] = self.sensor_fault = 0
        for recorder in self.recorders:
            recorder.start_block(self.codes)
        for detector in self.detectors:
            if row_count:
                detector.feed(self.codes, row_count)
            if sensor_fault:
                detector.report_sensor_fault(sensor_fault)
        for recorder in self.recorders:
            recorder.record_rows()


class Sampler:
    """Reads a sensor, and feeds its samples to detectors a block at a time.

    `report_error` receives the sensor's exceptions. A sensor that cannot be opened is at fault
    like one that cannot be read, and is opened again at each period.

    The user's sensor code can hang, so it runs with KeyboardInterrupt enabled. Nothing else does:
    an asynchronous exception could leave a detector or the outbox half updated.
    """

    def __init__(
        self,
        settings: "dict[str, Any]",
        detectors: "list[Detector]",
        report_error: "Callable[[BaseException], None]",
    ) -> None:
        self.block_length: int = settings["block"]
        self.buffers = [
            ChannelBuffer(
                [detectors[index] for index in channel_group["designs"]],
                channel_group["channels"],
                self.block_length,
            )
            for channel_group in settings["taps"]
        ]
        if adc := settings["sensor"].get("adc"):  # a code is the top bits of `read_u16`
            step = 1 << 16 - adc["bits"]
            for buffer in self.buffers:
                offsets = [step // 2] * len(buffer.channels)
                buffer.quantizer = Quantizer(
                    {"offsets": offsets, "step": step, "top": buffer.quantizer.max_code}
                )
        first = self.buffers[0]
        quantizer = first.quantizer
        half_step = 0 if quantizer.missing_ranges else quantizer.half_steps[0]
        float_scale = quantizer.offsets[0], half_step, 2 * quantizer.max_code
        callbacks = quantizer.quantize, self._handle_value, float_scale
        self.clock = SampleClock(settings["clock"], first.codes, callbacks)
        first.state = self.clock.state
        self.silent_after: int = settings["silent_after"]
        self.remaining_ticks = self.block_length  # until the block is flushed
        self.sensor_fault = 0
        self.report_error = report_error
        self.sensor: dict[str, Any] = settings["sensor"]
        self.is_user_code = self.sensor["pin"] is None
        self.read: Callable[[], Any] = self._open_sensor
        try:
            if self.is_user_code:
                kbd_intr(_CTRL_C)
            self._open_sensor()
        except SENSOR_ERRORS:
            pass
        finally:
            kbd_intr(-1)

    def take_samples(self, finish_block: bool) -> None:
        """Run one tick or, if `finish_block`, all that remain of the block."""
        # None remain if a KeyboardInterrupt preceded the flush.
        tick_count = self.remaining_ticks if finish_block or not self.remaining_ticks else 1
        self.remaining_ticks -= tick_count
        try:
            try:
                if self.is_user_code:
                    kbd_intr(_CTRL_C)
                self.clock.run_ticks(self.read, tick_count)
            finally:
                if self.is_user_code:
                    kbd_intr(-1)
        except SENSOR_ERRORS as error:
            self.sensor_fault = RAISED
            first = self.buffers[0]
            was_working = first.state[_ROW_COUNT] or not first.detectors[0].sensor_fault
            self.flush()
            if was_working and first.detectors[0].sensor_fault:  # not a tolerated failed read
                self.report_error(error)
        if not self.remaining_ticks:
            self.flush()

    def flush(self) -> None:
        """Feed the buffered samples to the detectors, and start a new block."""
        for buffer in self.buffers:
            buffer.flush(self.sensor_fault)
        self.sensor_fault = 0
        self.remaining_ticks = self.block_length

    def _open_sensor(self) -> None:
        self.read = open_sensor(self.sensor)

    def _handle_value(self, value: "Any") -> bool:
        """Buffer a value that the kernel did not quantize. Return True on a sensor fault."""
        state = self.clock.state
        is_fault = False
        if value is not None:
            state[kernels.EMPTY_COUNT] = 0
            for buffer in self.buffers:
                is_fault = buffer.append_sample(value) or is_fault
        elif state[kernels.EMPTY_COUNT] < self.silent_after:
            state[kernels.EMPTY_COUNT] += 1
        else:
            self.sensor_fault = SILENT
            is_fault = True
        if is_fault:
            self.remaining_ticks = 0
        return is_fault
