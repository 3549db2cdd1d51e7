"""A classifier on features: the window's vector selects a cell, and a table decides by the cell.

The names of this module and of `FeatureClassifier` are stored in images and hashed.
"""

from array import array

from motewatch_core.algorithm import DecisionAlgorithm
from motewatch_core.feature_pipeline import FeaturePipeline
from motewatch_core.lookup import Lookup
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

UNKNOWN_CELL = const(65535)


class FeatureClassifier(DecisionAlgorithm):
    """After each window, decides on a state, or on `unknown` if no state's gate admits it."""

    STATE_FIELDS = ("pipeline", "lookup", "sums", "feature_codes", "rows_left")

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.pipeline = FeaturePipeline(settings["features"], capacity, load_kernels)
        self.lookup = Lookup(settings["lookup"], load_kernels, 1)
        self.lookup.outcome = 0  # the first store to an attribute allocates
        kernels = load_kernels("classifier_kernels")
        self.add_window_values, self.find_cells = kernels.add_window_values, kernels.find_cells
        self.window: int = settings["window"]
        self.inputs: array[int] = settings["inputs"]
        self.table: array[int] = settings["states"]
        self.unknown_outcome: int = settings["unknown_outcome"]
        input_count = self.table[0]
        self.sums = array("i", bytes(8 * input_count))
        self.feature_codes = array("H", bytes(2 * input_count))
        self.terms = array("H", bytes(2 * input_count))
        self.codes = array("H", (0,))  # the cell
        self.rows_left = self.window

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        pipeline, vector = self.pipeline, self.feature_codes
        phase, row_count = pipeline.phase, min(end - start, self.rows_left)
        pipeline.extract_features(codes, start, start + row_count)
        self.add_window_values(
            pipeline.values, pipeline.offsets, self.inputs, self.sums, vector, phase, row_count
        )
        self.rows_left -= row_count
        if self.rows_left:
            return end
        self._start_window()
        self.find_cells(vector, self.codes, self.table, self.terms, 1)
        if self.codes[0] == UNKNOWN_CELL:
            self.outcome = self.unknown_outcome
        else:
            self.lookup.find_decision(self.codes, 0, 1)
            self.outcome = self.lookup.outcome
        return start + row_count - 1

    def restart_features(self) -> None:
        """Discard the unfinished window."""
        self.pipeline.reset_state()
        self._start_window()

    def _start_window(self) -> None:
        self.rows_left = self.window
        for index in range(len(self.sums)):
            self.sums[index] = 0
