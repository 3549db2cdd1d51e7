"""The CUSUM loop of one score table. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

# The state of `run_cusum`.
_STATISTIC = const(0)
_THRESHOLD = const(1)
_BIAS = const(2)
_FIRST_CODE = const(3)
_SPAN_BITS = const(4)
_FINE_SHIFT = const(5)
_COARSE_OFFSET = const(6)
_COARSE_SHIFT = const(7)


@micropython.viper
def run_cusum(i: int, k: int, end: int, codes: ptr16, table: ptr16, state: ptr32) -> int:
    """From s = k, iterate s <- max(0, s + table[cell(codes[i])] - bias) until s >= threshold.

    Return that i, or `end`, and store s in the state (Page 1954, Biometrika 41, 100-115).
    The table has fine cells for 2**span_bits codes from `first_code`, then coarse cells for all
    codes. One test detects codes on either side of the fine cells, as a negative k shifts to -1.
    Intermediate values use k, which is in a register.
    """
    threshold = state[_THRESHOLD]
    bias = state[_BIAS]
    first_code = state[_FIRST_CODE]
    span_bits = state[_SPAN_BITS]
    fine_shift = state[_FINE_SHIFT]
    coarse_offset = state[_COARSE_OFFSET]
    coarse_shift = state[_COARSE_SHIFT]
    negative_bias = 0 - bias
    unbiased_sum = k - bias
    while i < end:
        k = codes[0 + i] - first_code
        if k >> span_bits:
            k = table[(k + coarse_offset) >> coarse_shift] + unbiased_sum
        else:
            k = table[k >> fine_shift] + unbiased_sum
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
    codes = array("H", (7, 7, 7, 0, 5, 20, 7, 7, 7))
    state = array("i", (0, 11, 10, 4, 2, 1, 36, 4))  # the scores from codes[3] are -9, 2, 5, 4
    row = run_cusum(3, 3, 9, codes, array("H", (12, 14, 1, 15)), state)
    return row == 6 and state[_STATISTIC] == 11
