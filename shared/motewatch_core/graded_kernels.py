"""The CUSUM loop for cells of varying width. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_STATISTIC = const(0)
_THRESHOLD = const(1)
_BIAS = const(2)
_FIRST_CODE = const(3)
_SPAN_BITS = const(4)
_SEGMENT_BITS = const(5)
_SEGMENTS = const(6)  # for each segment: 16 * its first cell + log2 of its cell width


@micropython.viper
def run_cusum(i: int, k: int, end: int, codes: ptr16, table: ptr16, state: ptr32) -> int:
    """As `kernels.run_cusum`, for 2**span_bits codes in segments of 2**segment_bits.

    A code outside the span takes the cell at the nearer end.
    """
    threshold = state[_THRESHOLD]
    bias = state[_BIAS]
    first_code = state[_FIRST_CODE]
    span_bits = state[_SPAN_BITS]
    segment_bits = state[_SEGMENT_BITS]
    mask = (1 << segment_bits) - 1
    negative_bias = 0 - bias
    unbiased_sum = k - bias
    while i < end:
        k = codes[0 + i] - first_code
        if k >> span_bits:
            k = 0 if k < 0 else (1 << span_bits) - 1
        segment = state[(k >> segment_bits) + _SEGMENTS]
        k &= mask
        k >>= segment & 15
        k = table[k + (segment >> 4)] + unbiased_sum
        if k >> 30:  # k < 0, in fewer instructions
            unbiased_sum = negative_bias
        else:
            unbiased_sum = k - bias
            if k >= threshold:
                break
        i += 1
    state[_STATISTIC] = unbiased_sum + bias
    return i


def check_kernels() -> bool:
    codes = array("H", (7, 7, 7, 0, 6, 20, 7, 7, 7))
    state = array("i", (0, 9, 10, 4, 3, 2, 1, 34))  # the scores from codes[3] are -9, 2, 5, 2
    return run_cusum(3, 3, 9, codes, array("H", (1, 12, 15)), state) == 6 and state[_STATISTIC] == 9
