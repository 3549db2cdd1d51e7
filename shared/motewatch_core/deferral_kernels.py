"""The bound that `deferral` relies on. See `viper` for the rules of a kernel module."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_THRESHOLD = const(32767)
_SUMS = const(3)  # the index of the first in the state of `chart_kernels.run_charts`


@micropython.viper
def count_safe_rows(row_count: int, phase: int, bounds: ptr16, state: ptr32) -> int:
    """Return how many of the next `row_count` rows cannot take any sum to the threshold.

    `bounds` holds each chart's block shift and largest score. `phase` is that of the next row.
    """
    chart = 0
    while chart < state[0]:
        shift = bounds[2 * chart]
        block_count = ((phase + row_count) >> shift) - (phase >> shift)
        if block_count < 1:
            break  # the charts are in order of block length
        if state[_SUMS + chart] + block_count * bounds[2 * chart + 1] < _THRESHOLD:
            chart += 1
        else:
            row_count -= 1
    return row_count


def check_kernels() -> bool:
    bounds = array("H", (0, 5000, 2, 9000))
    return count_safe_rows(7, 1, bounds, array("i", (2, 0, 0, 100, 30000))) == 2
