"""The loop of `update_block`: quantize any number of samples, and pass them on in blocks."""

from array import array

from motewatch_core import native
from motewatch_core.labels import NOT_A_NUMBER
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_FLAT_TYPES = (array, memoryview)


class BlockReader:
    """Updates a `library.SampleDetector` from sequences of samples."""

    def __init__(self, detector: "Any") -> None:
        self.detector = detector
        quantizer = detector.quantizer
        kernels = native.load_kernels("block_kernels")
        self.quantize_values = kernels.quantize_values
        limit = quantizer.inline_limit  # 0 if each value needs `quantize`
        self.objects = quantizer.offsets, quantizer.half_steps, limit, quantizer.quantize
        self.state = array("i", (detector.channel_count, quantizer.max_code))
        for channel, step in enumerate(quantizer.integer_steps):
            offset = quantizer.integer_offsets[channel]
            is_inline = limit and max(step, abs(offset)) < kernels.OFFSET_BIAS
            self.state.append(step if is_inline else 0)
            self.state.append(offset + kernels.OFFSET_BIAS if is_inline else 0)

    def process_values(self, values: "Sequence[Any]") -> None:
        """Process the argument of `update_block`."""
        detector = self.detector
        codes, capacity, width = detector.codes, detector.capacity, detector.channel_count
        is_interleaved = width > 1 and isinstance(values, _FLAT_TYPES)
        if is_interleaved and len(values) % width:
            raise ValueError("values (%d) must be a multiple of %d channels" % (len(values), width))
        sample_count = len(values) // width if is_interleaved else len(values)
        index = 0
        while index < sample_count:
            first, stop = index, min(index + capacity, sample_count)
            is_valid = True
            try:
                while is_valid and index < stop:
                    if is_interleaved or width == 1:
                        index = self.quantize_values(
                            index * width, (index - first) * width, stop * width, values,
                            self.objects, codes, self.state,
                        ) // width  # fmt: skip
                    if index < stop:
                        if is_interleaved:
                            is_valid = False  # an array holds only numbers
                        else:
                            is_valid = detector.quantize_sample(values[index], index - first)
                        index += is_valid
            finally:  # the samples before a malformed one are processed
                detector.feed(codes, index - first)
            if not is_valid:
                detector.report_sensor_fault(NOT_A_NUMBER)
                index += 1
