"""The loop of classifiers and estimators. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_DECISION = const(0)
_ROWS_LEFT = const(1)
_WINDOW = const(2)
_CHANNEL_COUNT = const(3)
_ORIGIN = const(4)
_SHIFT = const(5)
_MAX_TERM = const(6)
_IS_FOLDED = const(7)
_DECISION_COUNT = const(8)
_RANDOM_OLD = const(9)
_RANDOM_NEW = const(10)
_SUMS = const(11)  # one for each channel


@micropython.viper
def look_up_window(i: int, total: int, end: int, codes: ptr16, table: ptr16, state: ptr32) -> int:
    """Add rows from i to the window's sums. Return the row that completes the window, or `end`.

    The table holds, for each channel, an edge count and that many ascending edges; then an entry
    for each cell; then the randomized decisions. An entry below `decision_count` is the decision.
    Any other is `decision_count` plus the index of a list of pairs: the largest 16-bit random
    number that selects a decision, and that decision.
    """
    channel_count = state[_CHANNEL_COUNT]
    origin = state[_ORIGIN]
    shift = state[_SHIFT]
    max_term = state[_MAX_TERM]
    stop = i + state[_ROWS_LEFT]
    if stop > end:
        stop = end
    state[_ROWS_LEFT] = state[_ROWS_LEFT] - (stop - i)
    last = stop * channel_count
    first = i * channel_count
    channel = 0
    while channel < channel_count:
        total = state[_SUMS + channel]
        i = first + channel
        while i < last:
            term = codes[0 + i] - origin
            if term < 0:
                term = 0 - term if state[_IS_FOLDED] else 0
            term >>= shift
            total += term if term < max_term else max_term
            i += channel_count
        state[_SUMS + channel] = total
        channel += 1
    if state[_ROWS_LEFT]:
        return end
    state[_ROWS_LEFT] = state[_WINDOW]

    cell = 0
    first = 0
    channel = 0
    while channel < channel_count:
        total = state[_SUMS + channel]
        state[_SUMS + channel] = 0
        bin_count = table[first] + 1
        i = first
        last = first + bin_count
        while last - i > 1:
            middle = (i + last) >> 1
            if table[middle] > total:
                last = middle
            else:
                i = middle
        cell = cell * bin_count + i - first
        first += bin_count
        channel += 1

    i = table[first + cell] - state[_DECISION_COUNT]
    if i < 0:
        state[_DECISION] = i + state[_DECISION_COUNT]
        return stop - 1
    # Marsaglia's xorshift on two 16-bit words, with shifts (5, 3, 1): its period is 2**32 - 1.
    total = (state[_RANDOM_OLD] ^ (state[_RANDOM_OLD] << 5)) & 0xFFFF
    total ^= (total >> 3) ^ state[_RANDOM_NEW] ^ (state[_RANDOM_NEW] >> 1)
    state[_RANDOM_OLD] = state[_RANDOM_NEW]
    state[_RANDOM_NEW] = total
    while table[0 + i] < total:
        i += 2
    state[_DECISION] = table[i + 1]
    return stop - 1


def check_kernels() -> bool:
    # |1 - 4| + |6 - 4| = 5 is in the middle cell, where the random number 38 selects decision 1.
    table = array("H", (2, 3, 9, 0, 9, 2, 10, 0, 65535, 1))
    state = array("i", (0, 2, 2, 1, 4, 0, 100, 1, 3, 1, 2, 0))
    row = look_up_window(1, 0, 4, array("H", (0, 1, 6, 40)), table, state)
    return (row, state[_DECISION], state[_RANDOM_NEW]) == (2, 1, 38)
