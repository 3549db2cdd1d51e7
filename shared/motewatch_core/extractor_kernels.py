"""The loops of the feature extractors. `viper` lists the rules that kernels follow.

Each kernel reads `block_count` blocks of interleaved codes from codes[i], sums its feature over
the channels, and writes it shifted right and clamped to 16 bits. The second argument is only a
local that needs a register.
"""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_BLOCK_LENGTH = const(0)
_CHANNEL_COUNT = const(1)
_SHIFT = const(2)
_LOG2_BLOCK_LENGTH = const(3)


@micropython.viper
def compute_sums(
    i: int, total: int, block_count: int, codes: ptr16, output: ptr16, state: ptr32
) -> int:
    """Write the sum of each block."""
    code_count = state[_BLOCK_LENGTH] * state[_CHANNEL_COUNT]
    shift = state[_SHIFT]
    block = 0
    while block < block_count:
        stop = i + code_count
        total = 0
        while i < stop:
            total += codes[0 + i]
            i += 1
        total >>= shift
        output[block] = total if total < 65535 else 65535
        block += 1
    return i


@micropython.viper
def compute_differences(
    i: int, total: int, block_count: int, codes: ptr16, output: ptr16, state: ptr32
) -> int:
    """Write 32768 plus the second row minus the first, for blocks of two rows."""
    channel_count = state[_CHANNEL_COUNT]
    shift = state[_SHIFT]
    block = 0
    while block < block_count:
        stop = i + channel_count
        total = 32768 << shift
        while i < stop:
            total += codes[i + channel_count]
            total -= codes[0 + i]
            i += 1
        i += channel_count
        total = total >> shift if total > 0 else 0
        output[block] = total if total < 65535 else 65535
        block += 1
    return i


@micropython.viper
def compute_absolute_differences(
    i: int, difference: int, block_count: int, codes: ptr16, output: ptr16, state: ptr32
) -> int:
    """A faster `compute_absolute_deviations` for blocks of two rows."""
    channel_count = state[_CHANNEL_COUNT]
    shift = state[_SHIFT]
    block = 0
    while block < block_count:
        stop = i + channel_count
        total = 0
        while i < stop:
            difference = codes[i + channel_count] - codes[0 + i]
            total += difference if difference > 0 else 0 - difference
            i += 1
        i += channel_count
        difference = (total << 4) >> shift
        output[block] = 65535 if difference >> 16 else difference
        block += 1
    return i


@micropython.viper
def compute_absolute_deviations(
    i: int, total: int, block_count: int, codes: ptr16, output: ptr16, state: ptr32
) -> int:
    """Write 16 * sum(|code - mean of its channel in the block|). The length is a power of two."""
    channel_count = state[_CHANNEL_COUNT]
    code_count = state[_BLOCK_LENGTH] * channel_count
    start = i
    block = 0
    while block < block_count:
        stop = start + code_count
        deviation = 0
        channel = 0
        while channel < channel_count:
            i = start + channel
            total = 0
            while i < stop:
                total += codes[0 + i]
                i += channel_count
            mean = (total << 4) >> state[_LOG2_BLOCK_LENGTH]
            i = start + channel
            while i < stop:
                total = (codes[0 + i] << 4) - mean
                deviation += total if total > 0 else 0 - total
                i += channel_count
            channel += 1
        deviation >>= state[_SHIFT]
        output[block] = deviation if deviation < 65535 else 65535
        start = stop
        block += 1
    return start


def check_kernels() -> bool:
    codes = array("H", (0, 1, 5, 9, 2, 4, 4, 4, 20))  # from codes[1]: two blocks of 2 x 2 codes
    state = array("i", (2, 2, 0, 1))
    for kernel, expected in (
        (compute_sums, [17, 32, 0]),
        (compute_differences, [32773, 32784, 0]),
        (compute_absolute_differences, [176, 256, 0]),
        (compute_absolute_deviations, [176, 256, 0]),
    ):
        output = array("H", (0, 0, 0))
        if kernel(1, 0, 2, codes, output, state) != 9 or list(output) != expected:
            return False
    return True
