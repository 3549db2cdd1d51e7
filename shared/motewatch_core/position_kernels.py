"""The loops of the position estimator. `viper` lists the rules that kernels follow."""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

MISSING_LEVEL = const(0xFFFF)
COST_SHIFT = const(5)  # converts a cost to an index into the weights
FULL_COVERAGE = const(8)

# The state of `add_rows`.
_ROWS_LEFT = const(0)
_CHANNEL_COUNT = const(1)
_SUMS = const(2)  # for each channel, the sum and the count of its codes other than 0

# The settings of `weigh_atoms` and `select_centre`, then the results of `weigh_atoms`.
_RECEIVER_COUNT = const(0)
_ATOM_COUNT = const(1)
_WEIGHT_COUNT = const(2)
_CENTRE_COUNT = const(3)
_SQUARED_RADIUS = const(4)
_RAMP_SHIFT = const(5)
_ACTIVE_COUNT = const(6)
_MODE_OFFSET = const(7)

# A row of `atoms` starts with x and y.
_PRIOR_COST = const(2)
_LEVELS = const(3)


@micropython.viper
def add_rows(i: int, code: int, end: int, codes: ptr16, state: ptr32) -> int:
    """Add rows from i to the window's sums. Return the row that completes the window, or `end`."""
    while i < end:
        offset = i * state[_CHANNEL_COUNT]
        stop = offset + state[_CHANNEL_COUNT]
        sum_index = _SUMS
        while offset < stop:
            code = codes[offset]
            if code > 0:
                state[sum_index] = state[sum_index] + code
                state[sum_index + 1] = state[sum_index + 1] + 1
            offset += 1
            sum_index += 2
        state[_ROWS_LEFT] = state[_ROWS_LEFT] - 1
        if state[_ROWS_LEFT] < 1:
            return i
        i += 1
    return end


@micropython.viper
def weigh_atoms(
    i: int, cost: int, levels: ptr16, atoms: ptr16, weights: ptr16, posterior: ptr32, state: ptr32
) -> int:
    """Fill `posterior` with (weight << 16 | offset in `atoms`) for each atom that has a weight.

    An atom's cost is its prior cost plus its squared distance from `levels`. Its weight is the
    entry of `weights` for the amount by which that exceeds the smallest cost.
    """
    receiver_count = state[_RECEIVER_COUNT]
    min_cost = 0x3FFFFFFF
    atom = 0
    offset = 0
    while atom < state[_ATOM_COUNT]:
        cost = atoms[offset + _PRIOR_COST]
        i = 0
        while i < receiver_count:
            level = levels[0 + i]
            if level < MISSING_LEVEL:
                level -= atoms[offset + _LEVELS + i]
                cost += level * level
            i += 1
        posterior[atom] = cost
        if cost < min_cost:
            min_cost = cost
            state[_MODE_OFFSET] = offset
        atom += 1
        offset += _LEVELS + receiver_count
    active_count = 0
    atom = 0
    while atom < state[_ATOM_COUNT]:
        i = (posterior[atom] - min_cost) >> COST_SHIFT
        if i < state[_WEIGHT_COUNT]:
            posterior[active_count] = weights[0 + i] << 16 | atom * (_LEVELS + receiver_count)
            active_count += 1
        atom += 1
    state[_ACTIVE_COUNT] = active_count
    return active_count


@micropython.viper
def select_centre(
    i: int, coverage: int, atoms: ptr16, centres: ptr16, posterior: ptr32, state: ptr32
) -> int:
    """Return the centre whose ball holds the most weight; of several, the nearest to the mode."""
    squared_radius = state[_SQUARED_RADIUS]
    ramp_shift = state[_RAMP_SHIFT]
    active_count = state[_ACTIVE_COUNT]
    best_centre = 0
    best_mass = -1
    best_distance = 0
    centre = 0
    while centre < state[_CENTRE_COUNT]:
        x = centres[2 * centre]
        y = centres[2 * centre + 1]
        mass = 0
        i = 0
        while i < active_count:
            entry = posterior[0 + i]
            offset = entry & 0xFFFF
            dx = atoms[offset] - x
            dy = atoms[offset + 1] - y
            coverage = (squared_radius - dx * dx - dy * dy) >> ramp_shift
            if coverage > 0:
                mass += (entry >> 16) * (coverage if coverage < FULL_COVERAGE else FULL_COVERAGE)
            i += 1
        offset = state[_MODE_OFFSET]
        dx = atoms[offset] - x
        dy = atoms[offset + 1] - y
        distance = dx * dx + dy * dy
        if mass > best_mass or (mass == best_mass and distance < best_distance):
            best_centre = centre
            best_mass = mass
            best_distance = distance
        centre += 1
    return best_centre


def check_kernels() -> bool:
    sums = array("i", (2, 2, 0, 0, 0, 0))
    row = add_rows(1, 0, 4, array("H", (9, 9, 5, 0, 7, 3, 9, 9)), sums)
    # The costs are 400, 36 and 4, so the last two atoms have the weights 5 and 9.
    atoms = array("H", (0, 0, 0, 7, 30, 10, 0, 0, 7, 4, 20, 0, 3, 7, 11))
    posterior = array("i", (0, 0, 0, 0))
    state = array("i", (2, 3, 2, 3, 100, 2, 0, 0))
    weigh_atoms(0, 0, array("H", (MISSING_LEVEL, 10)), atoms, array("H", (9, 5)), posterior, state)
    centre = select_centre(0, 0, atoms, array("H", (0, 0, 15, 0, 21, 0)), posterior, state)
    results = (row, centre, posterior[0], posterior[1])
    return results == (2, 1, 5 << 16 | 5, 9 << 16 | 10) and list(sums) == [0, 2, 12, 2, 3, 1]
