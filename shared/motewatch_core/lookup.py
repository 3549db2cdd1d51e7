"""The decision algorithm of classifiers and estimators: sum a window, and look up the sums."""

from array import array

from motewatch_core.algorithm import DecisionAlgorithm
from motewatch_core.viper import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

# The state of `lookup_kernels`: the decision, these settings, the seed, and the sums.
_DECISION = const(0)
_STATE_KEYS = ("window", "window", "axes", "origin", "shift", "top", "folded", "answers")


class Lookup(DecisionAlgorithm):
    """After each window, decides by the table cell that contains the window's sums.

    Randomized decisions use a generator with a fixed seed, so a replay reproduces them.
    """

    STATE_FIELDS = ("state",)

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.kernel = load_kernels("lookup_kernels").look_up_window
        self.table: array[int] = settings["table"]
        state = [0] + [int(settings[key]) for key in _STATE_KEYS] + settings["seed"]
        self.state = array("i", state + [0] * settings["axes"])

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        index: int = self.kernel(start, 0, end, codes, self.table, self.state)
        self.outcome = self.state[_DECISION]
        return index
