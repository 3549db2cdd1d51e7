"""The loop of `mixture.MixtureMonitor`. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

# The state of `run_mixture`. Scores are in 2**-12 nats.
_STATISTIC = const(0)
_DIVERGENCE = const(1)  # _DIVERGENCE_BIAS + 256 times the moving average of the scores
_CLEAR_LEVEL = const(2)  # 0 with no alarm; else the largest average since it began, at most 1 nat
_EXCURSION_LENGTH = const(3)  # the codes since the statistic was last 0
_UPPER_SUM = const(4)  # of their distances above the center
_LOWER_SUM = const(5)
_THRESHOLD = const(6)
_CENTER = const(7)
_MAX_DISTANCE = const(8)
_FIRST_CODE = const(9)
_SPAN_BITS = const(10)
_FINE_SHIFT = const(11)
_COARSE_OFFSET = const(12)
_COARSE_SHIFT = const(13)
_PENALTY = const(14)
_TABLE_COUNT = const(15)
_WEIGHTS = const(16)

_DIVERGENCE_BIAS = const(1 << 24)
_ONE_NAT = const(4096)
_LOG_2 = const(2839)  # rounded down
_LOG_2_TIMES_15 = const(42587)  # rounded up
_UNIT_MIXTURE = const(1 << 22)  # weights have 14 fraction bits, and ratios 8
_RETENTION = const(15360)  # 1 - gain, for a gain of 1/16
_SHARE = const(4)  # the weight that each component receives at each code
_MAX_EXCURSION_LENGTH = const(4096)  # then the sums are halved, so that they stay below 2**28


@micropython.viper
def run_mixture(k: int, value: int, end: int, codes: ptr16, table: ptr16, state: ptr32) -> int:
    """Process codes[k:end] until the statistic reaches the threshold. Return that index, or `end`.

    For a mantissa m from 128 to 255, table[m - 128] is log(m / 128) and table[m] is
    2**21 / (m + 1), both rounded down. A row of ratios for each cell follows, laid out as in
    `kernels.run_cusum`. Intermediate values use k and `value`, which are in registers.
    """
    i = k
    table_count = state[_TABLE_COUNT]
    weights_end = _WEIGHTS + table_count
    retention = _RETENTION - _SHARE * (table_count + 1)
    score_offset = state[_PENALTY] + _LOG_2_TIMES_15
    statistic = state[_STATISTIC]
    divergence = state[_DIVERGENCE] - _DIVERGENCE_BIAS
    while i < end:
        k = codes[i] - state[_FIRST_CODE]
        if k >> state[_SPAN_BITS]:
            k = (k + state[_COARSE_OFFSET]) >> state[_COARSE_SHIFT]
        else:
            k >>= state[_FINE_SHIFT]
        row = k * table_count + (256 - _WEIGHTS)
        value = _UNIT_MIXTURE
        k = _WEIGHTS
        while k < weights_end:
            value += state[0 + k] * (table[row + k] - 256)
            k += 1

        value >>= 3  # reduced to a mantissa, with the exponent 3 + k
        k = 0
        if value >> 19:
            value >>= 12
            k = 12
        if value >> 13:
            value >>= 6
            k += 6
        while value > 255:
            value >>= 1
            k += 1
        score = table[value - 128] + (k + 3) * _LOG_2 - score_offset
        reciprocal = table[0 + value]
        shift = k
        k = _WEIGHTS
        while k < weights_end:
            value = ((table[row + k] * reciprocal) >> shift) + retention
            state[0 + k] = ((value * state[0 + k]) >> 14) + _SHARE
            k += 1

        divergence += score - (divergence >> 8)
        value = state[_CLEAR_LEVEL]
        if value:
            k = divergence >> 8
            if k > value:
                value = k if k < _ONE_NAT else _ONE_NAT
                state[_CLEAR_LEVEL] = value
            score = (value >> 2) - score
        if statistic < 1:
            state[_EXCURSION_LENGTH] = 0
            state[_UPPER_SUM] = 0
            state[_LOWER_SUM] = 0
        statistic += score
        if statistic < 1:
            statistic = 0
        else:
            value = codes[i] - state[_CENTER]
            k = _UPPER_SUM
            if value < 0:
                value = 0 - value
                k = _LOWER_SUM
            if value > state[_MAX_DISTANCE]:
                value = state[_MAX_DISTANCE]
            state[0 + k] = state[0 + k] + value
            k = state[_EXCURSION_LENGTH] + 1
            if k >= _MAX_EXCURSION_LENGTH:
                k >>= 1
                state[_UPPER_SUM] = state[_UPPER_SUM] >> 1
                state[_LOWER_SUM] = state[_LOWER_SUM] >> 1
            state[_EXCURSION_LENGTH] = k
            if statistic >= state[_THRESHOLD]:
                break
        i += 1
    state[_STATISTIC] = statistic
    state[_DIVERGENCE] = divergence + _DIVERGENCE_BIAS
    return i


def check_kernels() -> bool:
    table = array("H", range(0, 258 * 60, 60))
    state = array("i", (0, _DIVERGENCE_BIAS, 0, 0, 0, 0, 30000, 4, 9, 0, 4, 3, 0, 16, 0, 1, 1000))
    row = run_mixture(1, 0, 6, array("H", (0, 1, 15, 2, 9, 9)), table, state)
    expected = [38162, 16815184, 0, 4, 14, 5]
    return row == 4 and list(state[:6]) == expected and state[_WEIGHTS] == 3502
