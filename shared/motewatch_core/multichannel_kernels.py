"""Feature extractors of several inputs: combinations, residuals from operating modes, distances.

See `viper` for the rules of a kernel module, and `feature_pipeline` for the arguments.
"""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_ZERO = const(32768)
_MAX_CODE = const(65535)
_MAX_DEVIATION = const(4095)  # 64 squares of it stay below 2**30

# The words of a job. The input features follow them, and then the kernel's coefficients.
_LENGTH = const(0)
_TARGET = const(1)
_INPUT_SHIFT = const(2)
_SOURCE_COUNT = const(3)
_SHIFT = const(4)  # combine_inputs and compute_distances
_MODE_COUNT = const(4)  # compute_mode_residuals
_SOURCES = const(5)


@micropython.viper
def combine_inputs(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write 32768 + sum((x - center) * weight >> 7) >> shift, over up to 64 inputs x.

    Each input has a center and a weight + 32768, where |weight| < 2**14.
    """
    job = 1
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        count = jobs[job + _INPUT_SHIFT]
        count = ((phase + row_count) >> count) - (phase >> count)
        sources_end = job + _SOURCES + jobs[job + _SOURCE_COUNT]
        index = 0
        while index < count:
            total = 0
            source = job + _SOURCES
            coefficient = sources_end
            while source < sources_end:
                value = values[offsets[jobs[source]] + index] - jobs[coefficient]
                total += value * (jobs[coefficient + 1] - _ZERO) >> 7
                source += 1
                coefficient += 2
            total = (total >> jobs[job + _SHIFT]) + _ZERO
            if total >> 16:
                total = 0 if total < 0 else _MAX_CODE
            values[target + index] = total
            index += 1
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def compute_mode_residuals(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write 32768 + (x - center) * gain >> 8 for each input x, in the nearest mode.

    Each mode has a center and a gain below 2**14 for each input. The nearest mode has the least
    sum of absolute residuals. The outputs are consecutive features.
    """
    job = 1
    while job < jobs[0]:
        count = jobs[job + _INPUT_SHIFT]
        count = ((phase + row_count) >> count) - (phase >> count)
        sources_end = job + _SOURCES + jobs[job + _SOURCE_COUNT]
        mode_count = jobs[job + _MODE_COUNT]
        index = 0
        while index < count:
            coefficient = sources_end
            nearest = coefficient
            least_distance = 1 << 29
            mode = 0
            while mode <= mode_count:  # the extra pass leaves the nearest mode's residuals
                if mode == mode_count:
                    coefficient = nearest
                first = coefficient
                distance = 0
                source = job + _SOURCES
                target = jobs[job + _TARGET]
                while source < sources_end:
                    value = values[offsets[jobs[source]] + index] - jobs[coefficient]
                    value = value * jobs[coefficient + 1] >> 8
                    distance += value if value > 0 else 0 - value
                    value += _ZERO
                    if value >> 16:
                        value = 0 if value < 0 else _MAX_CODE
                    values[offsets[target] + index] = value
                    source += 1
                    target += 1
                    coefficient += 2
                if distance < least_distance:
                    least_distance = distance
                    nearest = first
                mode += 1
            index += 1
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def compute_distances(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write sum(((x - center) * gain >> 8) ** 2) >> shift, over up to 64 inputs x."""
    job = 1
    while job < jobs[0]:
        target = offsets[jobs[job + _TARGET]]
        count = jobs[job + _INPUT_SHIFT]
        count = ((phase + row_count) >> count) - (phase >> count)
        sources_end = job + _SOURCES + jobs[job + _SOURCE_COUNT]
        index = 0
        while index < count:
            total = 0
            source = job + _SOURCES
            coefficient = sources_end
            while source < sources_end:
                value = values[offsets[jobs[source]] + index] - jobs[coefficient]
                value = value * jobs[coefficient + 1] >> 8
                if value > _MAX_DEVIATION or value < 0 - _MAX_DEVIATION:
                    value = _MAX_DEVIATION
                total += value * value
                source += 1
                coefficient += 2
            total >>= jobs[job + _SHIFT]
            values[target + index] = _MAX_CODE if total >> 16 else total
            index += 1
        job += jobs[job + _LENGTH]
    return job


def check_kernels() -> bool:
    values = array("H", (0, 10, 90, 0, 7, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
    offsets = array("i", (1, 4, 7, 11))
    jobs = array("H", (12, 11, 2, 0, 2, 1, 0, 1, 10, 33024, 1, 32256))
    combine_inputs(values, offsets, jobs, offsets, 0, 2)
    jobs = array("H", (11, 10, 3, 0, 1, 2, 0, 12, 512, 80, 256))
    compute_mode_residuals(values, offsets, jobs, offsets, 0, 2)
    is_correct = (values[7], values[8], values[11], values[12]) == (32756, 32840, 32764, 32778)
    jobs = array("H", (12, 11, 2, 0, 2, 1, 0, 1, 10, 256, 1, 512))
    compute_distances(values, offsets, jobs, offsets, 0, 2)
    return is_correct and (values[7], values[8]) == (72, 3232)
