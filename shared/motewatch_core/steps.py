"""Decision algorithms that sum a table's scores: the window test and the CUSUM alarm.

The names of this module, `WindowTest` and `Alarm` are stored in images and hashed.
"""

from array import array

from motewatch_core.algorithm import DecisionAlgorithm, compute_percent
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

# The state of either `run_cusum` kernel starts with these, then the bias and the table's layout.
_STATISTIC = const(0)
_THRESHOLD = const(1)


class CusumAccumulator:
    """A score table and its cumulative sum (CUSUM): s <- max(0, s + score(code))."""

    STATE_FIELDS = ("state",)

    def __init__(self, table: "dict[str, Any]", load_kernels: "KernelLoader") -> None:
        self.kernel = load_kernels(table["kernels"]).run_cusum
        self.entries: array[int] = table["entries"]
        self.bias: int = table["bias"]
        self.threshold: int = table["threshold"]
        self.state: array[int] = array("i", [0, self.threshold, self.bias] + table["layout"])

    def get_statistic(self) -> int:
        """Return s, in the table's integer units."""
        return self.state[_STATISTIC]

    def set_statistic(self, statistic: int) -> None:
        """Set s, which must not be negative."""
        self.state[_STATISTIC] = statistic

    def find_crossing(self, codes: "array[int]", start: int, end: int) -> int:
        """Add codes[start:end] until s reaches the threshold. Return that index, or `end`."""
        state = self.state
        index: int = self.kernel(start, state[_STATISTIC], end, codes, self.entries, state)
        return index

    def sum_scores(self, codes: "array[int]", start: int, end: int) -> int:
        """Return the sum of the scores of codes[start:end]. Disables `find_crossing`."""
        initial_sum = (end - start) * self.bias  # large enough that the kernel never clamps at 0
        state = self.state
        state[_THRESHOLD] = MAX_SMALL_INT
        self.kernel(start, initial_sum, end, codes, self.entries, state)
        return state[_STATISTIC] - initial_sum


class WindowTest(DecisionAlgorithm):
    """After each window: fault (outcome k) if table k's sum reached its threshold, else normal."""

    STATE_FIELDS = ("sums", "rows_left", "max_sum")

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.accumulators = [CusumAccumulator(table, load_kernels) for table in settings["tables"]]
        self.sums = [0] * len(self.accumulators)
        self.window: int = settings["window"]
        self.rows_left = self.window
        self.max_sum = 0  # over the tables, in the last complete window

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        stop = start + self.rows_left if self.rows_left < end - start else end
        table_count = len(self.accumulators)
        for k in range(table_count):
            self.sums[k] += self.accumulators[k].sum_scores(codes, start, stop)
        self.rows_left -= stop - start
        if self.rows_left:
            return end
        self.max_sum = max_sum = max(self.sums)
        self.outcome = table_count
        for k in range(table_count):
            # A mean shift also increases the deviation from the old mean. So the tables for mean
            # shifts come first, and the first with 3/4 of the maximum sum names the fault.
            is_fault = self.sums[k] >= self.accumulators[k].threshold
            is_near_max = self.sums[k] >= max_sum - (max_sum >> 2)
            if is_fault and is_near_max and self.outcome == table_count:
                self.outcome = k
            self.sums[k] = 0
        self.is_alarm_active = self.outcome < table_count
        self.rows_left = self.window
        return stop - 1

    def get_evidence_percent(self) -> int:
        if self.is_alarm_active:
            return 100
        return compute_percent(self.max_sum, self.accumulators[0].threshold)


class Alarm(DecisionAlgorithm):
    """Alarm (outcome k) when table k's CUSUM is the first to reach its threshold; then clear.

    Each table has a clear table, whose CUSUM detects the end of the fault. The alarm clears when
    all those for its direction of change have reached their thresholds, so that one which is
    insensitive to the fault cannot clear it alone.
    """

    STATE_FIELDS = ("alarm_accumulators", "clear_accumulators")

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.alarm_accumulators = [
            CusumAccumulator(table, load_kernels) for table in settings["tables"]
        ]
        self.clear_accumulators = [
            CusumAccumulator(table, load_kernels) for table in settings["clearing"]
        ]
        self.directions: list[int] = settings["sides"]

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        index = end
        if self.is_alarm_active:
            index = self._find_clear(codes, start, end)
        else:
            k = 0
            for accumulator in self.alarm_accumulators:  # each stops at the earliest alarm so far
                crossing = accumulator.find_crossing(codes, start, index)
                if crossing < index:
                    index = crossing
                    self.outcome = k
                k += 1  # noqa: SIM113 (enumerate allocates)
        if index < end:
            self.is_alarm_active = is_active = not self.is_alarm_active
            for k in range(len(self.directions)):
                must_clear = is_active and self.directions[k] == self.directions[self.outcome]
                self.alarm_accumulators[k].set_statistic(0)
                accumulator = self.clear_accumulators[k]
                accumulator.set_statistic(0 if must_clear else accumulator.threshold)
        return index

    def get_evidence_percent(self) -> int:
        percent = 100 if self.is_alarm_active else 0
        for accumulator in self.alarm_accumulators:
            statistic = accumulator.get_statistic()
            percent = max(percent, compute_percent(statistic, accumulator.threshold))
        return percent

    def _find_clear(self, codes: "array[int]", start: int, end: int) -> int:
        last_crossing = start
        for accumulator in self.clear_accumulators:
            if accumulator.state[_STATISTIC] < accumulator.threshold:
                crossing = accumulator.find_crossing(codes, start, end)
                if crossing > last_crossing:
                    last_crossing = crossing
        if last_crossing < end:
            self.outcome = len(self.clear_accumulators)
        return last_crossing
