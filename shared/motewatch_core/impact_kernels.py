"""Feature extractors for impacts: an envelope, and the ratio of its repeated peaks.

See `viper` for the rules of a kernel module, and `feature_pipeline` for the arguments of a stage.
"""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_MAX_CODE = const(65535)
_WEIGHT_BIAS = const(4096)
_MAX_ERROR = const(2048)

# The words of a job.
_LENGTH = const(0)
_TARGET = const(1)
_INPUT_SHIFT = const(2)
_SOURCE = const(3)
_SHIFT = const(4)
_WEIGHTS = const(5)  # compute_envelopes: three, each + _WEIGHT_BIAS
_ERROR_SHIFT = const(8)
_PAIR_COUNT = const(5)  # compute_impact_ratios
_HOLD_COUNT = const(6)
_LEAST_SUM = const(7)

# The state of a job of compute_envelopes, and of compute_impact_ratios.
_TOTAL = const(0)
_AGE = const(1)
_PREVIOUS = const(2)
_CHANGES = const(3)
_ENVELOPE_STATE = const(6)
_MAXIMUM = const(1)
_PREVIOUS_TOTAL = const(3)
_PREVIOUS_RATIO = const(4)
_EARLIER_RATIO = const(5)
_EARLIER_AGE = const(6)
_HELD_RATIO = const(7)
_HELD_AGE = const(8)
_IMPACT_STATE = const(9)


@micropython.viper
def compute_envelopes(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write the sum, over each block, of the squared error in predicting x[i] - x[i - 1].

    The prediction weighs the three differences before it. The first four inputs add nothing.
    """
    job = 1
    slot = 0
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        position = phase >> jobs[job + _INPUT_SHIFT]
        index = offsets[jobs[job + _SOURCE]]
        end = index + ((phase + row_count) >> jobs[job + _INPUT_SHIFT]) - position
        length = 1 << jobs[job + _SHIFT]
        block_end = index + length - (position & (length - 1))
        first_weight = jobs[job + _WEIGHTS] - _WEIGHT_BIAS
        second_weight = jobs[job + _WEIGHTS + 1] - _WEIGHT_BIAS
        third_weight = jobs[job + _WEIGHTS + 2] - _WEIGHT_BIAS
        error_shift = jobs[job + _ERROR_SHIFT]
        total = state[slot + _TOTAL]
        age = state[slot + _AGE]
        previous = state[slot + _PREVIOUS]
        first = state[slot + _CHANGES] - _MAX_CODE
        second = state[slot + _CHANGES + 1] - _MAX_CODE
        third = state[slot + _CHANGES + 2] - _MAX_CODE
        while index < end:
            stop = block_end if block_end < end else end
            if age < 4:
                stop = index + 1
            while index < stop:
                error = first * first_weight + second * second_weight + third * third_weight
                third = second
                second = first
                first = values[index] - previous
                previous += first
                error = (error - (first << 10)) >> error_shift
                if (error + _MAX_ERROR) >> 12:
                    error = _MAX_ERROR
                total += error * error
                index += 1
            if age < 4:
                age += 1
                total = 0
            if index == block_end:
                total >>= 6
                values[target] = _MAX_CODE if total >> 16 else total
                target += 1
                total = 0
                block_end += length
        state[slot + _TOTAL] = total
        state[slot + _AGE] = age
        state[slot + _PREVIOUS] = previous
        state[slot + _CHANGES] = first + _MAX_CODE
        state[slot + _CHANGES + 1] = second + _MAX_CODE
        state[slot + _CHANGES + 2] = third + _MAX_CODE
        slot += _ENVELOPE_STATE
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def compute_impact_ratios(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write the lesser of two crest ratios of an envelope, held for `hold_count` blocks.

    A block's ratio is 1024 times its largest sum of two consecutive inputs, over the rest of that
    block and the one before. The second ratio is the largest of 2 to `pair_count` blocks earlier.
    """
    job = 1
    slot = 0
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        position = phase >> jobs[job + _INPUT_SHIFT]
        index = offsets[jobs[job + _SOURCE]]
        end = index + ((phase + row_count) >> jobs[job + _INPUT_SHIFT]) - position
        mask = (1 << jobs[job + _SHIFT]) - 1
        total = state[slot + _TOTAL]
        peak = state[slot + _MAXIMUM]
        previous = state[slot + _PREVIOUS]
        while index < end:
            value = values[index]
            total += value
            if previous + value > peak:
                peak = previous + value
            previous = value
            index += 1
            position += 1
            if position & mask:
                continue
            rest = total + state[slot + _PREVIOUS_TOTAL] - peak + jobs[job + _LEAST_SUM]
            if state[slot + _PREVIOUS_TOTAL] == 0:
                rest += total
            state[slot + _PREVIOUS_TOTAL] = total
            ratio = 0
            value = 15
            peak <<= 10
            while value >= 0:  # long division
                if peak >> value >= rest:
                    peak -= rest << value
                    ratio += 1 << value
                value -= 1
            total = 0
            peak = 0
            value = state[slot + _EARLIER_RATIO]
            state[slot + _EARLIER_AGE] += 1
            is_expired = state[slot + _EARLIER_AGE] >= jobs[job + _PAIR_COUNT]
            if is_expired or state[slot + _PREVIOUS_RATIO] >= value:
                state[slot + _EARLIER_RATIO] = state[slot + _PREVIOUS_RATIO]
                state[slot + _EARLIER_AGE] = 1
            state[slot + _PREVIOUS_RATIO] = ratio
            if ratio < value:
                value = ratio
            state[slot + _HELD_AGE] += 1
            is_expired = state[slot + _HELD_AGE] >= jobs[job + _HOLD_COUNT]
            if is_expired or value >= state[slot + _HELD_RATIO]:
                state[slot + _HELD_RATIO] = value
                state[slot + _HELD_AGE] = 0
            values[target] = state[slot + _HELD_RATIO]
            target += 1
        state[slot + _TOTAL] = total
        state[slot + _MAXIMUM] = peak
        state[slot + _PREVIOUS] = previous
        slot += _IMPACT_STATE
        job += jobs[job + _LENGTH]
    return job


def check_kernels() -> bool:
    values = array("H", (index * index * 37 % 101 for index in range(28)))
    offsets = array("i", (1, 19, 21, 23))
    jobs = array("H", (10, 9, 2, 0, 0, 4, 3500, 4000, 4500, 10))
    compute_envelopes(values, offsets, jobs, array("i", bytes(24)), 0, 16)
    jobs = array("H", (9, 8, 3, 0, 0, 2, 8, 2, 1))
    compute_impact_ratios(values, offsets, jobs, array("i", bytes(36)), 0, 16)
    return (values[21], values[26]) == (186, 486)
