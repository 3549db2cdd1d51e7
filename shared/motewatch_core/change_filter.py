"""Reports only the decisions of another algorithm that differ from the one before.

The names of this module and of `ChangeFilter` are stored in images and hashed.
"""

from motewatch_core import native
from motewatch_core.algorithm import DecisionAlgorithm
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from array import array
    from typing import Any

    from motewatch_core.native import KernelLoader


class ChangeFilter(DecisionAlgorithm):
    """Passes on the first decision of `settings["algorithm"]`, and each change after it."""

    STATE_FIELDS = ("algorithm", "has_decided")

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        settings = settings["algorithm"]
        algorithm_class = getattr(native.import_module(settings["module"]), settings["class"])
        self.algorithm: DecisionAlgorithm = algorithm_class(settings, load_kernels, capacity)
        self.algorithm.outcome = 0  # the first store to an attribute allocates
        self.has_decided = False

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        algorithm = self.algorithm
        while start < end:
            row = algorithm.find_decision(codes, start, end)
            if row < end and not (self.has_decided and algorithm.outcome == self.outcome):
                self.outcome, self.has_decided = algorithm.outcome, True
                return row
            start = row + 1
        return end

    def restart_features(self) -> None:
        self.algorithm.restart_features()
