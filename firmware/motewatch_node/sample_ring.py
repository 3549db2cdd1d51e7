"""A ring buffer of samples that DMA or an interrupt handler writes."""

import gc
from array import array

from motewatch_core import native

copy_channel = native.load_kernels("block_kernels", "motewatch_node").copy_channel


class SampleRing:
    """Holds `row_count` rows of `width` 16-bit values.

    Args:
        columns: for each channel of the output, its index in a row.
        shifts: the (left, right) of `block_kernels.copy_channel`.
    """

    def __init__(
        self, row_count: int, width: int, columns: "list[int]", shifts: "tuple[int, int]"
    ) -> None:
        gc.collect()
        self.values = array("H", range(row_count * width))  # `bytes` would be a second buffer
        self.row_count, self.width, self.columns = row_count, width, columns
        self.job = array("i", (width, len(columns), shifts[0], shifts[1]))
        self.read_row = 0

    def read_rows(self, samples: "array[int]", write_row: int) -> int:
        """Move the rows before `write_row` to `samples`, as many as fit; return their number."""
        columns = self.columns
        channel_count = len(columns)
        row_count = min((write_row - self.read_row) % self.row_count, len(samples) // channel_count)
        row = 0
        while row < row_count:
            count = min(row_count - row, self.row_count - self.read_row)
            index, offset = self.read_row * self.width, row * channel_count
            end = offset + count * channel_count
            for column in columns:
                copy_channel(index + column, offset, 0, self.values, samples, end, self.job)
                offset += 1
            row += count
            self.read_row = (self.read_row + count) % self.row_count
        return row_count
