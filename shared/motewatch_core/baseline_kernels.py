"""The sums that a baseline is estimated from, and the total power of several axes.

See `viper` for the rules of a kernel module, and `feature_pipeline` for the arguments of a stage.
A sum is two words: its low 24 bits, and the rest.
"""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_CARRY = const(1 << 24)
_MAX_CODE = const(65535)

# The state of a channel in `accumulate_channels`.
_LEVEL_SUM = const(0)
_CHANGE_SUM = const(2)
_CHANGE_COUNT = const(4)
_LAG_COUNTDOWN = const(5)
_LAGGED_CODE = const(6)  # plus 1, or 0 if there is none
_PREVIOUS_CODE = const(7)
_RUN_LENGTH = const(8)  # counted up to the limit
_IS_STUCK = const(9)
_LAG = const(10)
_RUN_LIMIT = const(11)  # 0 for none
_CHANNEL_LENGTH = const(12)

# The state of a feature in `accumulate_features`, after the same two sums.
_VALUE_COUNT = const(4)
_PREVIOUS_VALUE = const(5)  # plus 1, or 0 if there is none
_FEATURE_LENGTH = const(6)

# The words of a job of `sum_powers`.
_LENGTH = const(0)
_TARGET = const(1)
_INPUT_SHIFT = const(2)
_SOURCES = const(3)  # each with an attenuation, which is subtracted from its values


@micropython.viper
def accumulate_channels(state: ptr32, codes: ptr16, width: int, row: int, end: int) -> int:
    """Sum each channel's codes, and the absolute differences of every lag-th one.

    Return the first row at which a run of equal codes reaches its limit, or `end`.
    """
    index = row * width
    while row < end:
        slot = 0
        has_reached_limit = 0
        while slot < width * _CHANNEL_LENGTH:
            code = codes[index]
            total = state[slot + _LEVEL_SUM] + code
            if total >= _CARRY:
                total -= _CARRY
                state[slot + _LEVEL_SUM + 1] += 1
            state[slot + _LEVEL_SUM] = total
            if state[slot + _LAG_COUNTDOWN] == 0:
                if state[slot + _LAGGED_CODE]:
                    total = state[slot + _LAGGED_CODE] - 1 - code
                    total = state[slot + _CHANGE_SUM] + (total if total > 0 else 0 - total)
                    if total >= _CARRY:
                        total -= _CARRY
                        state[slot + _CHANGE_SUM + 1] += 1
                    state[slot + _CHANGE_SUM] = total
                    state[slot + _CHANGE_COUNT] += 1
                state[slot + _LAGGED_CODE] = code + 1
                state[slot + _LAG_COUNTDOWN] = state[slot + _LAG]
            state[slot + _LAG_COUNTDOWN] -= 1
            if code != state[slot + _PREVIOUS_CODE]:
                state[slot + _PREVIOUS_CODE] = code
                state[slot + _RUN_LENGTH] = 1
            elif state[slot + _RUN_LENGTH] < state[slot + _RUN_LIMIT]:
                state[slot + _RUN_LENGTH] += 1
                if state[slot + _RUN_LENGTH] == state[slot + _RUN_LIMIT]:
                    state[slot + _IS_STUCK] = 1
                    has_reached_limit = 1
            elif state[slot + _RUN_LIMIT]:
                state[slot + _IS_STUCK] = 1
            slot += _CHANNEL_LENGTH
            index += 1
        if has_reached_limit:
            return row
        row += 1
    return end


@micropython.viper
def accumulate_features(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Count features' values, and sum them and their absolute changes.

    `jobs` has its length, and then (feature, block shift) pairs.
    """
    job = 1
    slot = 0
    while job < jobs[0]:
        index = offsets[jobs[job]]
        count = ((phase + row_count) >> jobs[job + 1]) - (phase >> jobs[job + 1])
        state[slot + _VALUE_COUNT] += count
        end = index + count
        while index < end:
            value = values[index]
            total = state[slot + _LEVEL_SUM] + value
            state[slot + _LEVEL_SUM] = total & (_CARRY - 1)
            state[slot + _LEVEL_SUM + 1] += total >> 24
            if state[slot + _PREVIOUS_VALUE]:
                total = state[slot + _PREVIOUS_VALUE] - 1 - value
                total = state[slot + _CHANGE_SUM] + (total if total > 0 else 0 - total)
                state[slot + _CHANGE_SUM] = total & (_CARRY - 1)
                state[slot + _CHANGE_SUM + 1] += total >> 24
            state[slot + _PREVIOUS_VALUE] = value + 1
            index += 1
        slot += _FEATURE_LENGTH
        job += 2
    return job


@micropython.viper
def sum_powers(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write 1024 log2(sum(2 ** (x / 1024))) over up to 3 inputs x, with an error below 12 codes."""
    job = 1
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        count = jobs[job + _INPUT_SHIFT]
        count = ((phase + row_count) >> count) - (phase >> count)
        end = job + jobs[job + _LENGTH]
        index = 0
        while index < count:
            largest = 0
            source = job + _SOURCES
            while source < end:
                value = values[offsets[jobs[source]] + index] - jobs[source + 1]
                if value > largest:
                    largest = value
                source += 2
            total = 0  # of the powers, where the largest is 4096, or less if it is below 0
            source = job + _SOURCES
            while source < end:
                value = largest - values[offsets[jobs[source]] + index] + jobs[source + 1]
                if value < 13312:
                    fraction = value & 1023
                    fraction = fraction * (2751 - (fraction * 703 >> 10)) >> 10
                    total += (4096 - fraction) >> (value >> 10)
                source += 2
            if total >= 8192:
                total >>= 1
                largest += 1024
            total = total - 4096 if total > 4096 else 0
            value = largest + (total >> 2) + (total * (4096 - total) * 89 >> 22)
            values[target + index] = _MAX_CODE if value >> 16 else value
            index += 1
        job = end
    return job


def check_kernels() -> bool:
    values = array("H", (0, 5000, 9000, 5009, 7985, 0, 0))
    offsets, sums = array("i", (1, 3, 5)), array("i", (_CARRY - 1, 0, 0, 0, 0, 0))
    sum_powers(values, offsets, array("H", (8, 7, 2, 0, 0, 0, 1, 9)), sums, 0, 2)
    accumulate_features(values, offsets, array("H", (3, 0, 0)), sums, 0, 2)
    state = array("i", (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2))
    row = accumulate_channels(state, array("H", (0, 9, 4, 4, 7)), 1, 1, 5)
    results = values[5], values[6], sums[0], sums[1], sums[2], row, state[0], state[2]
    return results == (6024, 9601, 13999, 1, 4000, 3, 17, 5)
