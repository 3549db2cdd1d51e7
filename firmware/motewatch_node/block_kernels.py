"""The per-sample loops of block sensors. See `motewatch_core.viper` for the rules."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

# The words of a job of `quantize_channel`; `motewatch.boards.block_sampling` computes them.
_SOURCE = const(0)  # the channel's index in a row of samples
_TARGET = const(1)  # and in a row of codes
_TARGET_WIDTH = const(2)
_BIAS = const(3)  # makes a signed sample unsigned
_FIRST = const(4)  # biased samples from FIRST to FIRST + SPAN - 1 are within the scale
_SPAN = const(5)
_MAX_CODE = const(6)
_SLOPE = const(7)  # three digits, most significant first; each has 13 more fractional bits
_INTERCEPT = const(10)  # likewise


@micropython.viper
def copy_channel(
    index: int, offset: int, value: int, source: ptr16, target: ptr16, end: int, job: ptr32
) -> int:
    """Copy one channel from source[index] on to target[offset:end].

    `job` is (source stride, target stride, left, right). Each value becomes the low 16 bits of
    value << left | value >> right, which can swap its bytes, or scale it as `ADC.read_u16` does.
    """
    source_stride = job[0]
    target_stride = job[1]
    left = job[2]
    right = job[3]
    while offset < end:
        value = source[index + 0]
        target[offset + 0] = (value << left | value >> right) & 0xFFFF
        index += source_stride
        offset += target_stride
    return offset


@micropython.viper
def quantize_channel(
    value: int, index: int, offset: int, samples: ptr16, codes: ptr16, row_count: int,
    width: int, job: ptr32,
) -> int:  # fmt: skip
    """Write floor(slope * (sample - first) + intercept), clamped, for one channel of `samples`.

    39 fractional bits make this equal to the quantizer's floating-point formula. The first three
    arguments are only there to get registers.
    """
    index = job[_SOURCE]
    offset = job[_TARGET]
    target_width = job[_TARGET_WIDTH]
    end = row_count * width
    bias = job[_BIAS]
    first = job[_FIRST]
    span = job[_SPAN]
    slope = job[_SLOPE]
    middle_slope = job[_SLOPE + 1]
    low_slope = job[_SLOPE + 2]
    intercept = job[_INTERCEPT]
    middle_intercept = job[_INTERCEPT + 1]
    low_intercept = job[_INTERCEPT + 2]
    has_low_digits = middle_slope | low_slope
    while index < end:
        value = ((samples[index + 0] + bias) & 0xFFFF) - first
        if value < 0:
            value = 0
        elif value >= span:
            value = job[_MAX_CODE]
        elif has_low_digits:
            carry = (value * low_slope + low_intercept) >> 13
            carry = (value * middle_slope + middle_intercept + carry) >> 13
            value = (value * slope + intercept + carry) >> 13
        else:
            value = (value * slope + intercept) >> 13
        codes[offset + 0] = value
        index += width
        offset += target_width
    return offset


def check_kernels() -> bool:
    """Return True if each kernel gives a known answer."""
    samples, codes = array("H", bytes(64)), array("H", bytes(64))
    source = array("H", (0, 0x0100, 0, 0x1400, 0, 0x0003, 0, 0xFF7F, 0, 0, 0, 0, 0, 0, 0, 0))
    copy_channel(1, 1, 0, source, samples, 8, array("i", (2, 2, 8, 8)))
    job = array("i", (1, 1, 1, 0, 2, 900, 299, 2730, 5461, 2731, 4096, 0, 0))  # slope 1/3
    quantize_channel(0, 0, 0, samples, codes, 4, 2, job)
    return list(codes[:6]) == [0, 0, 6, 255, 299, 0]
