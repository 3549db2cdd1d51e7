"""The loops of a classifier on features. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

# The words of an input of `add_window_values`, and its state.
_FEATURE = const(0)
_BLOCK_SHIFT = const(1)
_VALUE_COUNT = const(2)
_SUM_SHIFT = const(3)
_INPUT_LENGTH = const(4)
_TOTAL = const(0)
_ADDED_COUNT = const(1)
_SUM_LENGTH = const(2)

# The header of the table of `find_cells`, and of each state in it.
_INPUT_COUNT = const(0)
_STATE_COUNT = const(1)
_BIN_COUNT = const(2)
_BIN_SHIFT = const(3)
_HEADER_LENGTH = const(4)
_OFFSET = const(0)
_GATE = const(1)
_STATE_HEADER_LENGTH = const(2)

_ZERO = const(4096)  # of a weight, and of a stored deviation
_MAX_DEVIATION = const(4095)  # 32 products of two such numbers stay below 2**29
_NO_GATE = const(65535)
_NO_COST = const(0x3FFFFFFF)
_UNKNOWN_CELL = const(65535)


@micropython.viper
def add_window_values(
    values: ptr16, offsets: ptr32, inputs: ptr16, sums: ptr32, vector: ptr16, phase: int,
    row_count: int,
) -> int:  # fmt: skip
    """Add each feature's new values to its sum, up to its value count, and write sum >> shift.

    `inputs[0]` is the length of `inputs`. The other arguments are those of `feature_pipeline`.
    """
    record = 1
    slot = 0
    while record < inputs[0]:
        shift = inputs[record + _BLOCK_SHIFT]
        count = ((phase + row_count) >> shift) - (phase >> shift)
        added_count = sums[slot + _ADDED_COUNT]
        if count > inputs[record + _VALUE_COUNT] - added_count:
            count = inputs[record + _VALUE_COUNT] - added_count
        index = offsets[inputs[record + _FEATURE]]
        end = index + count
        total = sums[slot + _TOTAL]
        while index < end:
            total += values[index]
            index += 1
        sums[slot + _TOTAL] = total
        sums[slot + _ADDED_COUNT] = added_count + count
        vector[slot >> 1] = total >> inputs[record + _SUM_SHIFT]
        slot += _SUM_LENGTH
        record += _INPUT_LENGTH
    return slot


@micropython.viper
def find_cells(vectors: ptr16, cells: ptr16, table: ptr16, deviations: ptr16, count: int) -> int:
    """Write the cell of each of `count` vectors, or 65535 if it is outside every state's gate.

    Each state has an offset and a gate, in units of 16 and 256; a center and a gain for each input;
    and the rows of a lower triangular matrix of weights + 4096. Its distance is the sum of z**2,
    where z = weights @ ((x - center) * gain >> 8) >> 10, and its cost is distance + offset. The
    cell is (nearest * state_count + runner_up) * bin_count + the bin of their difference in cost.
    If only one gate admits the vector, that state is its own runner-up, in bin 0.
    """
    input_count = table[_INPUT_COUNT]
    index = 0
    while index < count:
        least_cost = _NO_COST
        second_cost = _NO_COST
        nearest = 0
        runner_up = 0
        word = _HEADER_LENGTH
        state = 0
        while state < table[_STATE_COUNT]:
            offset = table[word + _OFFSET] << 4
            gate = table[word + _GATE]
            word += _STATE_HEADER_LENGTH
            weight = word + 2 * input_count
            distance = 0
            row = 0
            while row < input_count:
                value = vectors[index * input_count + row]
                value = (value - table[word]) * table[word + 1] >> 8
                if value > _MAX_DEVIATION:
                    value = _MAX_DEVIATION
                if value < 0 - _MAX_DEVIATION:
                    value = 0 - _MAX_DEVIATION
                deviations[row] = value + _ZERO
                word += 2
                row += 1
                value = 512
                column = 0
                while column < row:
                    value += (deviations[column] - _ZERO) * (table[weight] - _ZERO)
                    weight += 1
                    column += 1
                value >>= 10
                if value > _MAX_DEVIATION or value < 0 - _MAX_DEVIATION:
                    value = _MAX_DEVIATION
                distance += value * value
            word = weight
            if gate == _NO_GATE or distance >> 8 < gate:
                distance += offset
                if distance < least_cost:
                    second_cost = least_cost
                    runner_up = nearest
                    least_cost = distance
                    nearest = state
                elif distance < second_cost:
                    second_cost = distance
                    runner_up = state
            state += 1
        value = (second_cost - least_cost) >> table[_BIN_SHIFT]
        if value >= table[_BIN_COUNT]:
            value = table[_BIN_COUNT] - 1
        if second_cost == _NO_COST:
            runner_up = nearest
            value = 0
        value += (nearest * table[_STATE_COUNT] + runner_up) * table[_BIN_COUNT]
        cells[index + 0] = value if least_cost < _NO_COST else _UNKNOWN_CELL
        index += 1
    return index


def check_kernels() -> bool:
    vectors, sums = array("H", (0, 90, 900)), array("i", (0, 0))
    values, inputs = array("H", (0, 100, 120, 7)), array("H", (5, 0, 1, 2, 1))
    add_window_values(values, array("i", (1,)), inputs, sums, vectors, 1, 5)
    # Two states at 100 and 130, each with a deviation of 16 and a gate at 2 deviations.
    table = array("H", (1, 2, 8, 6, 0, 4, 100, 1024, 4352, 0, 4, 130, 1024, 4352))
    cells = array("H", (9, 9, 9))
    find_cells(vectors, cells, table, values, 3)
    return (vectors[0], cells[0], cells[1], cells[2]) == (110, 12, 0, _UNKNOWN_CELL)
