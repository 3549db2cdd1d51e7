"""Feature extractors of one input: scaling, block means, variation and prediction residuals.

See `viper` for the rules of a kernel module, and `feature_pipeline` for the arguments that these
kernels share. A feature value is an unsigned 16-bit code; a signed quantity has its zero at 32768.
"""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_ZERO = const(32768)
_MAX_CODE = const(65535)

# The words of a job. The last ones depend on the kernel.
_LENGTH = const(0)
_TARGET = const(1)
_INPUT_SHIFT = const(2)
_SOURCE = const(3)
_SHIFT = const(4)
_CENTER = const(5)  # scale_channels
_GAIN = const(6)
_FLOOR = const(5)  # compute_variations
_LOWER_GATE = const(5)  # compute_prediction_residuals
_UPPER_GATE = const(6)
_HOLD_COUNT = const(7)

# The state of a job of compute_variations, and of compute_prediction_residuals.
_TOTAL = const(0)
_PREVIOUS = const(1)
_VARIATION_STATE = const(2)
_PREDICTION = const(0)
_AGE = const(1)
_OUTLIER_COUNT = const(2)
_PREDICTION_STATE = const(3)


@micropython.viper
def scale_channels(
    values: ptr16, offsets: ptr32, jobs: ptr16, codes: ptr16, start: int, end: int, width: int
) -> int:
    """Write 32768 + (code - center) * gain >> shift for rows start to end - 1 of `codes`."""
    job = 1
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        center = jobs[job + _CENTER]
        gain = jobs[job + _GAIN]
        shift = jobs[job + _SHIFT]
        index = start * width + jobs[job + _SOURCE]
        stop = end * width
        while index < stop:
            value = ((codes[index] - center) * gain >> shift) + _ZERO
            if value >> 16:
                value = 0 if value < 0 else _MAX_CODE
            values[target] = value
            target += 1
            index += width
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def compute_means(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write the rounded mean of each block of 2**shift inputs."""
    job = 1
    slot = 0
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        shift = jobs[job + _SHIFT]
        position = phase >> jobs[job + _INPUT_SHIFT]
        index = offsets[jobs[job + _SOURCE]]
        end = index + ((phase + row_count) >> jobs[job + _INPUT_SHIFT]) - position
        length = 1 << shift
        block_end = index + length - (position & (length - 1))
        total = state[slot]
        while index < end:
            stop = block_end if block_end < end else end
            while index < stop:
                total += values[index]
                index += 1
            if index == block_end:
                values[target] = (total + (length >> 1)) >> shift
                target += 1
                total = 0
                block_end += length
        state[slot] = total
        slot += 1
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def compute_variations(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write 2048 log2 of the sum of floor + |x[i] - x[i - 1]| within each block of 2**shift inputs.

    No difference spans two blocks, so one outlier changes one value. The logarithm is a parabola
    between powers of 2, with an error below 0.01.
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
        total = state[slot + _TOTAL]
        previous = state[slot + _PREVIOUS]
        while index < end:
            if block_end - index == length:
                previous = values[index]
                total = jobs[job + _FLOOR] * (length - 1)
            stop = block_end if block_end < end else end
            while index < stop:
                value = values[index]
                previous -= value
                total += previous if previous > 0 else 0 - previous
                previous = value
                index += 1
            if index == block_end:
                exponent = 0
                value = 16
                while value > 0:
                    if total >> (exponent + value):
                        exponent += value
                    value >>= 1
                value = ((total << (28 - exponent)) >> 17) - 2048
                values[target] = (exponent << 11) + value + (value * (2048 - value) * 89 >> 19)
                target += 1
                block_end += length
        state[slot + _TOTAL] = total
        state[slot + _PREVIOUS] = previous
        slot += _VARIATION_STATE
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def compute_prediction_residuals(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write each input minus an exponentially weighted mean of the earlier ones, of gain 2**-shift.

    An input whose residual is outside the gates does not update the mean, so an outlier leaves no
    trace and a step stays visible. After `hold_count` such inputs in a row, the mean restarts. It
    also restarts if its first two inputs disagree. Its gain starts at 1/2, like a running mean's.
    """
    job = 1
    slot = 0
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        position = phase >> jobs[job + _INPUT_SHIFT]
        index = offsets[jobs[job + _SOURCE]]
        end = index + ((phase + row_count) >> jobs[job + _INPUT_SHIFT]) - position
        max_shift = jobs[job + _SHIFT]
        lower_gate = jobs[job + _LOWER_GATE]
        upper_gate = jobs[job + _UPPER_GATE]
        prediction = state[slot + _PREDICTION]  # with 8 fractional bits
        age = state[slot + _AGE]  # the inputs in the mean, counted up to 2**max_shift + 1
        outlier_count = state[slot + _OUTLIER_COUNT]
        while index < end:
            error = (values[index] << 8) - prediction
            value = (error >> 8) + _ZERO
            if value >> 16:
                value = 0 if value < 0 else _MAX_CODE
            if age and lower_gate <= value and value <= upper_gate:
                shift = max_shift
                if (age - 1) >> shift == 0:
                    age += 1
                    while age >> shift < 1:
                        shift -= 1
                prediction += error >> shift
                outlier_count = 0
            elif age > 1 and outlier_count < jobs[job + _HOLD_COUNT]:
                outlier_count += 1
            else:
                prediction += error
                age = 1
                value = _ZERO
            values[target] = value
            target += 1
            index += 1
        state[slot + _PREDICTION] = prediction
        state[slot + _AGE] = age
        state[slot + _OUTLIER_COUNT] = outlier_count
        slot += _PREDICTION_STATE
        job += jobs[job + _LENGTH]
    return job


def check_kernels() -> bool:
    values = array("H", bytes(64))
    offsets = array("i", (1, 7, 13, 19))
    codes = array("H", (0, 0, 0, 10, 0, 12, 0, 9, 0, 41))
    scale_channels(values, offsets, array("H", (8, 7, 0, 0, 1, 1, 10, 4)), codes, 1, 5, 2)
    for kernel, jobs in (
        (compute_means, (6, 5, 1, 0, 0, 1)),
        (compute_variations, (7, 6, 2, 0, 0, 2, 18)),
        (compute_prediction_residuals, (9, 8, 3, 0, 0, 1, 32760, 32776, 5)),
    ):
        kernel(values, offsets, array("H", jobs), array("i", (0, 0, 0)), 0, 4)
    return (values[4], values[8], values[13], values[22]) == (32830, 32798, 14336, 32830)
