"""The CUSUM of each chart of a feature alarm. See `viper` for the rules of a kernel module."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_NEGATED_THRESHOLD = const(-32767)  # of every chart; its scores are scaled to suit
_SCORE_BIAS = const(32768)

# The words of a chart. `charts` holds these records, in order of block length, and then the tables.
_FEATURE = const(0)
_BLOCK_SHIFT = const(1)
_LOW = const(2)  # the cell of a value is (value - low + 1 cell) >> cell_shift, clamped to the table
_CELL_SHIFT = const(3)
_LAST_CELL = const(4)
_TABLE = const(5)  # the index of the first cell in `charts`
_IS_RELATIVE = const(6)
_OUTCOME = const(7)
_CENTER = const(8)  # |value - center| * weight compares the deviations of different features
_WEIGHT = const(9)
_CHART_LENGTH = const(10)

# The words of `state`, which the sums follow.
_CHART_COUNT = const(0)
_SKIPS_RELATIVE = const(1)
_CROSSED_CHART = const(2)
_SUMS = const(3)


@micropython.viper
def run_charts(
    total: int, cell: int, values: ptr16, offsets: ptr32, charts: ptr16, state: ptr32,
    phase: int, end: int,
) -> int:  # fmt: skip
    """Run s <- min(max(s + score, 0), threshold) on the features of rows `total` to `end` - 1.

    Return the first row at which a sum is at the threshold, with its chart in `state`, or `end`.
    `total` and `cell` are arguments so that they get registers. `phase` is that of row 0.
    """
    start = total + phase
    first_row = end
    end += phase
    chart = 0
    slot = _SUMS
    slots_end = _SUMS + state[_CHART_COUNT]
    while slot < slots_end:
        shift = charts[chart + _BLOCK_SHIFT]
        if start >> shift == end >> shift:
            break  # no block of this length or longer has ended
        if charts[chart + _IS_RELATIVE] & state[_SKIPS_RELATIVE] == 0:
            base = offsets[charts[chart + _FEATURE]] - (phase >> shift)
            index = base + (start >> shift)
            stop = base + (end >> shift)
            cell_shift = charts[chart + _CELL_SHIFT]
            low = charts[chart + _LOW] - 1
            first_cell = 0 - charts[chart + _LAST_CELL]  # counted from the last one
            table = charts[chart + _TABLE] - first_cell
            crossing = stop
            # x & x >> 30 is min(x, 0), without a branch that noise would make unpredictable. The
            # sum and the cell are negated to suit it.
            total = 0 - state[slot]
            while index < stop:
                cell = (low - values[index]) >> cell_shift
                cell = first_cell - (cell & cell >> 30)
                total += _SCORE_BIAS - charts[table + (cell & cell >> 30)]
                total &= total >> 30
                if total <= _NEGATED_THRESHOLD:
                    total = _NEGATED_THRESHOLD
                    # With a store here, numba keeps this rare branch. It would otherwise emit a
                    # conditional move, which every next sum must wait for.
                    state[slot] = total
                    if index < crossing:
                        crossing = index
                index += 1
            state[slot] = 0 - total
            if crossing < stop:
                crossing = ((crossing - base + 1) << shift) - phase - 1
                if crossing < first_row:
                    first_row = crossing
                    state[_CROSSED_CHART] = slot - _SUMS
        slot += 1
        chart += _CHART_LENGTH
    return first_row


def check_kernels() -> bool:
    values = array("H", (0, 0, 0, 9, 3, 9, 99, 6, 0, 0))
    charts = array("H", (1, 1, 6, 1, 2, 10, 0, 0, 0, 0, 32000, 32700, 50000))
    state = array("i", (1, 0, 7, 0))
    row = run_charts(2, 0, values, array("i", (0, 3)), charts, state, 1, 10)
    return (row, state[_CROSSED_CHART], state[_SUMS]) == (6, 0, 32699)
