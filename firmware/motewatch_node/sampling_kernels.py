"""The timed sampling loop. Unlike the core's kernels, it calls other functions."""

from array import array
from time import sleep_ms, sleep_us, ticks_us

from micropython import const

from motewatch_core.viper import micropython, ptr16, ptr32

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_TICKS_MASK = const(0x3FFFFFFF)  # `ticks_us` wraps here on a board, and is masked elsewhere
_MAX_SPIN_US = const(3000)  # a longer wait uses `sleep_ms`, which lets the processor idle
_MAX_SKIP_COUNT = const(1 << 15)  # keeps its product with a 14-bit numerator below 2**30

# Indices into the state array, in the order of `create_state`.
ROW_COUNT = const(0)  # codes in the block
DEADLINE_US = const(1)  # of the next tick
MISSED_COUNT = const(2)  # sample periods that were skipped
EMPTY_COUNT = const(3)  # consecutive periods in which `read` returned None
_REMAINDER = const(4)  # the deadline's fraction of a microsecond, over the denominator
_COUNTDOWN = const(5)  # ticks before the next read, plus DIVIDER: pointer loads are unsigned
_TICK_US = const(6)  # a tick lasts TICK_US + NUMERATOR / DENOMINATOR microseconds
_NUMERATOR = const(7)
_DENOMINATOR = const(8)
_DIVIDER = const(9)  # ticks per sample period
_STEP = const(10)
_MAX_CODE = const(11)
_STOP_AT_GAP = const(12)  # 1 to end the call where a block's codes would not be consecutive


def create_state(settings: "dict[str, Any]", stop_at_gap: bool) -> "array[int]":
    """Return the state array for the `clock` settings of a sampler in the image."""
    _, step, max_code = settings["to_codes"]
    divider = settings["divider"]
    variables = [0] * _COUNTDOWN + [divider]
    return array(
        "i", variables + list(settings["tick_us"]) + [divider, step, max_code, stop_at_gap]
    )


@micropython.viper
def sample_block(
    deadline_us: int,
    tick_count: int,
    offset: int,
    read: object,
    callbacks: object,
    codes: ptr16,
    state: ptr32,
) -> int:  # viper rejects the annotation None
    """Let `tick_count` ticks elapse, and call `read` on every DIVIDER-th.

    Ticks that are a whole tick late are skipped, and the current one is taken at once. So the
    schedule advances and samples are taken however slow the caller or `read` is. `state` is
    always up to date, because `read` may raise.

    `callbacks` is (quantize, handle_value, float_scale). Unless MAX_CODE is 0, a number is
    appended to `codes`: an integer as (value - offset) // STEP, clamped to 0..MAX_CODE, and any
    other number, or any number if STEP is 0, as quantize(value, 0). Every other value goes to
    `handle_value`, which ends the call by returning True. `float_scale` is (offset, step / 2,
    2 * max_code), which quantizes a float within the scale without a call, unless the step is 0.
    """
    tick_us = state[_TICK_US]
    step = state[_STEP]
    max_code = state[_MAX_CODE]
    # Locals, because viper looks up a global by name on each use.
    read_sensor: Any = read
    callback_items: Any = callbacks
    quantize, handle_value, float_scale = callback_items
    float_offset, half_step, max_half_codes = float_scale
    get_time_us: Any = ticks_us
    wait_us: Any = sleep_us
    wait_ms: Any = sleep_ms
    get_type: Any = type
    int_type = get_type(0)
    float_type = float
    zero = int_type()  # an object, to compare with a float
    max_value: Any = abs(_TICKS_MASK)  # an object: viper would truncate a larger value to 32 bits
    min_value = zero - max_value
    while tick_count > 0:
        remaining_us = (deadline_us - int(get_time_us())) & _TICKS_MASK
        if remaining_us > tick_us + 1:  # no deadline is that far ahead, so this one has passed
            late_us = _TICKS_MASK - remaining_us + 1
            if late_us >= tick_us and state[_STOP_AT_GAP] and state[ROW_COUNT]:
                break
            while late_us > tick_us - 1:
                skip_count = late_us // (tick_us + 1)
                if skip_count < 1:
                    skip_count = 1
                elif skip_count > _MAX_SKIP_COUNT:
                    skip_count = _MAX_SKIP_COUNT
                remainder = state[_REMAINDER] + skip_count * state[_NUMERATOR]
                state[_REMAINDER] = remainder % state[_DENOMINATOR]
                skipped_us = skip_count * tick_us + remainder // state[_DENOMINATOR]
                deadline_us = (deadline_us - _TICKS_MASK - 1 + skipped_us) & _TICKS_MASK
                late_us -= skipped_us
                tick_count -= skip_count
                overdue_count = skip_count - state[_COUNTDOWN] + state[_DIVIDER]
                if overdue_count > 0:
                    state[MISSED_COUNT] += overdue_count // state[_DIVIDER]
                    overdue_count %= state[_DIVIDER]
                state[_COUNTDOWN] = state[_DIVIDER] - overdue_count
        elif remaining_us > _MAX_SPIN_US:
            wait_ms((remaining_us >> 10) - 1)
            continue
        else:
            wait_us(remaining_us)
        deadline_us += tick_us - _TICKS_MASK - 1  # less one wrap, or the sum could pass 2**30
        remainder = state[_REMAINDER] + state[_NUMERATOR]
        if remainder >= state[_DENOMINATOR]:
            remainder -= state[_DENOMINATOR]
            deadline_us += 1
        deadline_us &= _TICKS_MASK
        state[DEADLINE_US] = deadline_us
        state[_REMAINDER] = remainder
        tick_count -= 1
        countdown = state[_COUNTDOWN] - 1
        if countdown >= state[_DIVIDER]:
            state[_COUNTDOWN] = countdown
            continue
        state[_COUNTDOWN] = countdown + state[_DIVIDER]
        value = read_sensor()
        value_type = get_type(value)
        code = -1
        if step and value_type is int_type and min_value < value and value < max_value:
            code = int(value) - offset
            if step > 1:  # division is a call into the runtime
                code //= step
            code = 0 if code < 0 else code if code < max_code else max_code
        elif max_code and (value_type is float_type or value_type is int_type):
            if half_step and value_type is float_type:
                half_codes = (value - float_offset) / half_step
                if zero <= half_codes and half_codes < max_half_codes:
                    code = (int(int_type(half_codes)) + 1) >> 1
            if code < 0:
                code = int(quantize(value, 0))
        if code >= 0:
            codes[state[ROW_COUNT]] = code
            state[ROW_COUNT] += 1
            state[EMPTY_COUNT] = 0
        elif handle_value(value):
            break
        if tick_count & 15 == 15:
            wait_ms(0)  # native code services USB and Ctrl-C only in such a call
    return 0


def check_kernels() -> bool:
    """Return True if `sample_block` quantizes and stores three known values."""
    state = create_state({"tick_us": (1000, 1, 3), "divider": 1, "to_codes": (0, 4, 9)}, False)
    state[ROW_COUNT] = 1
    codes = array("H", bytes(32))
    read = [999, 25, 13].pop
    for _ in range(3):
        now_us: int = ticks_us()  # type: ignore[assignment]
        sample_block(now_us & _TICKS_MASK, 1, 5, read, (None, bool, (0, 0, 0)), codes, state)
    return state[ROW_COUNT] == 4 and list(codes[:5]) == [0, 2, 5, 9, 0]
