"""The quantizer's loop over a block. Unlike the other kernels, it handles objects and calls."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

OFFSET_BIAS = const(1 << 28)  # the limit of an offset, and of a value that needs no call

# The words of `state`: then, for each channel, its integer step or 0, and its offset + OFFSET_BIAS.
_CHANNEL_COUNT = const(0)
_MAX_CODE = const(1)
_SCALES = const(2)


@micropython.viper
def quantize_values(
    index: int, position: int, end: int, values: object, objects: object, codes: ptr16, state: ptr32
) -> int:
    """Write the codes of values[index:end], of interleaved channels, from codes[position].

    Return the index of the first value that is not a valid int or float, or `end`. `objects` is a
    quantizer's (offsets, half_steps, limit, quantize). A float whose count of half steps is from 0
    to `limit` is rounded here; `quantize` takes all else but small integers with an integer step.
    """
    samples: Any = values
    members: Any = objects
    offsets, half_steps, limit, quantize = members
    # Locals, because viper looks up a global by name on each use.
    get_type: Any = type
    int_type = get_type(0)
    float_type = float
    zero: Any = abs(0)  # objects: viper would truncate a large value to 32 bits
    max_value: Any = abs(OFFSET_BIAS)
    min_value = zero - max_value
    max_code = state[_MAX_CODE]
    channel = 0
    while index < end:
        value = samples[index + 0]
        value_type = get_type(value)
        step = state[_SCALES + 2 * channel]
        code = -1
        if value_type is float_type:
            half_codes = (value - offsets[channel]) / half_steps[channel]
            if half_codes >= zero and half_codes < limit:
                code = int(int_type(half_codes)) + 1 >> 1
        elif value_type is not int_type:
            break
        elif step and value < max_value and value > min_value:
            code = int(value) + OFFSET_BIAS - state[_SCALES + 1 + 2 * channel]
            if step > 1:  # division is a call into the runtime
                code //= step
            code = 0 if code < 0 else code if code < max_code else max_code
        if code < 0:
            code = int(quantize(value, channel))
            if code < 0:
                break
        codes[position + 0] = code
        position += 1
        index += 1
        channel = channel + 1 if channel + 1 < state[_CHANNEL_COUNT] else 0
    return index


def check_kernels() -> bool:
    codes = array("H", bytes(16))
    state = array("i", (2, 9, 4, OFFSET_BIAS - 5, 0, 0))
    objects = ((0, 1.0), (1, 0.25), 18, max)
    index = quantize_values(1, 1, 6, (0, 8, 3.3, 99, 7, None), objects, codes, state)
    return index == 5 and list(codes[:6]) == [0, 3, 5, 9, 7, 0]
