"""The search for a stuck sensor. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

# The state of `find_stuck_row`.
_REPEAT_COUNT = const(0)
_REPEAT_LIMIT = const(1)
_CHANNEL_COUNT = const(2)


@micropython.viper
def find_stuck_row(
    row: int, i: int, end: int, codes: ptr16, previous_row: ptr16, state: ptr32
) -> int:
    """Return the first row from `row` that completes `repeat_limit` repeats, or `end`.

    `previous_row` precedes codes[0]. The search goes backwards from the earliest row that could
    complete a run, so a working sensor costs one comparison per `repeat_limit` rows.
    """
    repeat_count = state[_REPEAT_COUNT]
    repeat_limit = state[_REPEAT_LIMIT]
    channel_count = state[_CHANNEL_COUNT]
    while row < end:
        stop = row + repeat_limit - repeat_count
        if stop > end:
            stop = end
        i = stop * channel_count
        run_length = 0
        channels_left = channel_count
        while row + run_length < stop:
            i -= 1
            previous_code = codes[i - channel_count] if i >= channel_count else previous_row[0 + i]
            if codes[0 + i] != previous_code:
                repeat_count = 0
                break
            channels_left -= 1
            if channels_left == 0:
                run_length += 1
                channels_left = channel_count
        repeat_count += run_length
        if repeat_count >= repeat_limit:
            return stop - 1
        row = stop
    state[_REPEAT_COUNT] = repeat_count
    return end


def check_kernels() -> bool:
    codes = array("H", (7, 7, 7, 0, 5, 20, 7, 7, 7))
    return (
        find_stuck_row(3, 0, 9, codes, codes, array("i", (0, 2, 1))) == 8
        and find_stuck_row(0, 0, 4, codes, codes, array("i", (0, 1, 2))) == 0
    )
