"""Feature extractors (front ends): one 16-bit feature code from each block of samples.

Blocks do not overlap, so an outlier is scored once.
"""

from array import array

from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from motewatch_core.native import KernelLoader

KERNEL_NAMES = {
    "mean": "compute_sums",
    "difference": "compute_differences",
    "absolute_difference": "compute_absolute_differences",
    "spread": "compute_absolute_deviations",
}


class FeatureExtractor:
    """Converts up to `capacity` rows of interleaved codes to `feature_codes`."""

    STATE_FIELDS = ("partial_row_count", "partial_block")

    def __init__(
        self,
        settings: "dict[str, Any]",
        channel_count: int,
        capacity: int,
        load_kernels: "KernelLoader",
    ) -> None:
        self.block_length: int = settings["block"]
        self.channel_count = channel_count
        self.kernel = getattr(load_kernels("extractor_kernels"), KERNEL_NAMES[settings["name"]])
        log2_length = len(bin(self.block_length)) - 3
        self.state = array("i", (self.block_length, channel_count, settings["shift"], log2_length))
        self.feature_codes = array("H", bytes(2 * (capacity // self.block_length + 1)))
        self.partial_block = array("H", bytes(2 * channel_count * self.block_length))
        self.partial_row_count = 0

    def extract_features(self, codes: "array[int]", row: int, block_count: int) -> None:
        """Fill feature_codes[:block_count] from the blocks that start at `row`."""
        self.kernel(row * self.channel_count, 0, block_count, codes, self.feature_codes, self.state)

    def process_rows(
        self,
        codes: "array[int]",
        row: int,
        stop: int,
        run_algorithm: "Callable[[array[int], int, int, int, int], None]",
    ) -> None:
        """Pass the features of rows `row` to `stop` - 1 on, and buffer an unfinished block."""
        length = self.block_length
        if self.partial_row_count:
            row = self._buffer_rows(codes, row, min(stop, row + length - self.partial_row_count))
            if self.partial_row_count < length:
                return
            self.partial_row_count = 0
            self.extract_features(self.partial_block, 0, 1)
            run_algorithm(self.feature_codes, 0, 1, row, length)
        block_count = (stop - row) // length
        self.extract_features(codes, row, block_count)
        run_algorithm(self.feature_codes, 0, block_count, row + length, length)
        if row + block_count * length < stop:
            self._buffer_rows(codes, row + block_count * length, stop)

    def _buffer_rows(self, codes: "array[int]", row: int, stop: int) -> int:
        width, partial_block = self.channel_count, self.partial_block
        offset = (self.partial_row_count - row) * width
        for i in range(row * width, stop * width):
            partial_block[offset + i] = codes[i]
        self.partial_row_count += stop - row
        return stop
