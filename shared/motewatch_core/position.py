"""The decision algorithm of a position estimator: the ball with the most posterior weight."""

from array import array

from motewatch_core.algorithm import DecisionAlgorithm
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

MEAN_BITS = const(8)  # fractional bits of a window's mean code
LEVELS_PER_DEVIATION = const(16)

# As in `position_kernels`.
_MISSING_LEVEL = const(0xFFFF)
_ROWS_LEFT = const(0)
_SUMS = const(2)
_ATOM_HEADER_LENGTH = const(3)


class PositionEstimator(DecisionAlgorithm):
    """After each window, decides on a centre, and reports its radius as the metric.

    Code 0 is a missing reading. A group is a receiver and its partner, and `radii[m]` is the
    radius with m groups missing. The last radius belongs to the outcome after the last centre,
    which stands for the entire parameter set.
    """

    STATE_FIELDS = ("state",)

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.kernels = load_kernels("position_kernels")
        self.window: int = settings["window"]
        self.min_count: int = settings["min_count"]
        self.receivers: list[list[int]] = settings["receivers"]
        self.radii: list[int] = settings["radii"]
        self.weights: array[int] = settings["weights"]
        receiver_count = len(self.receivers)
        self.partners = bytes(settings.get("partners", range(receiver_count)))
        self.state = array("i", [self.window, receiver_count] + [0, 0] * receiver_count)
        self.levels = array("H", bytes(2 * receiver_count))
        # Each table's atoms, centres, kernel state and first outcome.
        self.tables: list[tuple[array[int], array[int], array[int], int]] = []
        self.centre_count = max_atom_count = 0
        for table in [settings] + settings.get("wider_tables", []):
            atoms, centres = table["atoms"], table["centres"]
            atom_count = len(atoms) // (_ATOM_HEADER_LENGTH + receiver_count)
            counts = [receiver_count, atom_count, len(self.weights), len(centres) // 2]
            kernel_state = array("i", counts + [table["squared_radius"], table["ramp_shift"], 0, 0])
            self.tables.append((atoms, centres, kernel_state, self.centre_count))
            self.centre_count += len(centres) // 2
            max_atom_count = max(max_atom_count, atom_count)
        self.posterior = array("i", bytes(4 * max_atom_count))

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        kernels, posterior = self.kernels, self.posterior
        row: int = kernels.add_rows(start, 0, end, codes, self.state)
        if row == end:
            return end
        self._finish_window()
        missing_count = self._drop_missing_groups()
        if missing_count < len(self.radii) - 1:
            atoms, centres, state, first = self.tables[min(missing_count, len(self.tables) - 1)]
            kernels.weigh_atoms(0, 0, self.levels, atoms, self.weights, posterior, state)
            self.outcome = first + kernels.select_centre(0, 0, atoms, centres, posterior, state)
            self.metric_value = self.radii[missing_count]
        else:
            self.outcome = self.centre_count
            self.metric_value = self.radii[-1]
        return row

    def _drop_missing_groups(self) -> int:
        """Ignore the partner of each missing receiver. Return the number of missing groups."""
        levels, missing_count = self.levels, 0
        for receiver in range(len(levels)):
            partner = self.partners[receiver]
            if receiver <= partner and max(levels[receiver], levels[partner]) == _MISSING_LEVEL:
                levels[receiver] = levels[partner] = _MISSING_LEVEL
                missing_count += 1
        return missing_count

    def _finish_window(self) -> None:
        """Convert the sums to `levels`, and reset them."""
        state = self.state
        state[_ROWS_LEFT] = self.window
        for receiver in range(len(self.receivers)):
            index = _SUMS + 2 * receiver
            total, count = state[index], state[index + 1]
            state[index] = state[index + 1] = 0
            if count < self.min_count:
                self.levels[receiver] = _MISSING_LEVEL
                continue
            origin, deviation, max_level = self.receivers[receiver]
            # In two parts, because total << MEAN_BITS can exceed a small integer.
            mean = (total // count << MEAN_BITS) + (total % count << MEAN_BITS) // count
            level = (mean - origin) * LEVELS_PER_DEVIATION // deviation
            self.levels[receiver] = 0 if level < 0 else level if level < max_level else max_level
