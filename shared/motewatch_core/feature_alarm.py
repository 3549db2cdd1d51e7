"""An alarm on many features: CUSUM charts side by side, with one alarm state.

A chart is a feature, a score table and a CUSUM. The names of this module and of `FeatureAlarm` are
stored in images and hashed.
"""

from array import array

from motewatch_core.algorithm import DecisionAlgorithm, compute_percent
from motewatch_core.feature_pipeline import FeaturePipeline
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

# Indices into a chart's record and into the state of `chart_kernels.run_charts`.
_FEATURE = const(0)
BLOCK_SHIFT = const(1)
_LOW = const(2)
_CELL_SHIFT = const(3)
LAST_CELL = const(4)
TABLE = const(5)
_IS_RELATIVE = const(6)
_OUTCOME = const(7)
_CENTER = const(8)
_WEIGHT = const(9)
CHART_LENGTH = const(10)
_SKIPS_RELATIVE = const(1)
_CROSSED_CHART = const(2)
_SUMS = const(3)

THRESHOLD = const(32767)
SCORE_BIAS = const(32768)
_MAX_BACKOFF = const(64)
_RELAPSE_FACTOR = const(16)  # an alarm within this many clearing times of a clear doubles that time


class FeatureAlarm(DecisionAlgorithm):
    """Alarms when any chart's CUSUM reaches its threshold.

    The sums go on during an alarm, capped at the threshold. Every `check_rows` rows the alarm is
    checked. It clears once no sum has been at the threshold for `quiet_checks` checks, and the sum
    of the chart that holds the alarm is below a quarter of it. Everything then restarts.

    A relative chart watches a prediction residual, so it would take the end of a long fault for a
    new one. Once an absolute chart confirms an alarm, it holds it and relative charts are skipped.
    """

    STATE_FIELDS: "tuple[str, ...]" = (
        "pipeline",
        "state",
        "holding_chart",
        "countdown",
        "quiet_count",
        "backoff",
    )

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.pipeline = FeaturePipeline(settings["features"], capacity, load_kernels)
        self.run_charts = load_kernels("chart_kernels").run_charts
        self.charts: array[int] = settings["charts"]
        self.chart_count: int = settings["chart_count"]
        self.clear_outcome: int = settings["clear_outcome"]
        self.check_rows: int = settings["check_rows"]
        self.quiet_checks: int = settings["quiet_checks"]
        self.state = array("i", bytes(4 * (_SUMS + self.chart_count)))
        self.state[0] = self.chart_count
        # The rows whose features are in the pipeline: the first one's phase, and those scored.
        self.phase = self.row_count = self.scored_count = 0
        self.reset_state()

    def reset_state(self) -> None:
        self._reset_sums()
        self.restart_features()
        self.holding_chart = 0
        self.countdown = 0  # rows to the next check; with no alarm, to the end of a relapse
        self.quiet_count = 0
        self.backoff = 1

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        pipeline = self.pipeline
        while start < end:
            first = self.scored_count
            if first == self.row_count:
                self.phase = pipeline.phase
                self.row_count = end - start
                pipeline.extract_features(codes, start, end)
                first = 0
            stop = self.row_count
            if self.is_alarm_active and first + self.countdown < stop:
                stop = first + self.countdown
            row: int = self.run_charts(
                first, 0, pipeline.values, pipeline.offsets, self.charts, self.state,
                self.phase, stop,
            )  # fmt: skip
            if row < stop and not self.is_alarm_active:
                self._raise_alarm(row, row - first < self.countdown)
                return start + row - first
            self.scored_count = stop
            start += stop - first
            self.countdown = self.countdown - stop + first if self.countdown > stop - first else 0
            if self.is_alarm_active:
                if row < stop:
                    self.quiet_count = -1
                if self.countdown == 0 and self._check_alarm():
                    return start - 1
        return end

    def restart_features(self) -> None:
        """Start new blocks and predictions, as is needed after a gap in the samples."""
        self.pipeline.reset_state()
        self.row_count = self.scored_count = 0

    def get_statistic(self, chart: int) -> int:
        """Return the CUSUM of the chart of that index, from 0 to THRESHOLD."""
        return self.state[_SUMS + chart]

    def get_evidence_percent(self) -> int:
        largest = 0
        for index in range(_SUMS, len(self.state)):
            largest = max(largest, self.state[index])
        return 100 if self.is_alarm_active else compute_percent(largest, THRESHOLD)

    def _raise_alarm(self, row: int, is_relapse: bool) -> None:
        self.holding_chart = self.state[_CROSSED_CHART]
        self.outcome = self._select_outcome(row)
        self._reset_sums()  # they had run past `row`
        self.state[_SUMS + self.holding_chart] = THRESHOLD
        self.backoff = min(2 * self.backoff, _MAX_BACKOFF) if is_relapse else 1
        self.scored_count = row + 1
        self.countdown = self.check_rows
        self.quiet_count = 0
        self.is_alarm_active = True

    def _select_outcome(self, row: int) -> int:
        """Return the outcome of the most deviant chart that scores `row` as the holding one does.

        One faulty channel moves the residuals of the channels that are related to it too.
        """
        charts, pipeline = self.charts, self.pipeline
        shift = charts[self.holding_chart * CHART_LENGTH + BLOCK_SHIFT]
        index = ((self.phase + row) >> shift) - (self.phase >> shift)
        outcome, max_deviation = 0, -1
        for chart in range(0, self.chart_count * CHART_LENGTH, CHART_LENGTH):
            if charts[chart + BLOCK_SHIFT] == shift:
                value = pipeline.values[pipeline.offsets[charts[chart + _FEATURE]] + index]
                cell = ((value - charts[chart + _LOW]) >> charts[chart + _CELL_SHIFT]) + 1
                cell = min(max(cell, 0), charts[chart + LAST_CELL])
                deviation = abs(value - charts[chart + _CENTER]) * charts[chart + _WEIGHT]
                if chart == self.holding_chart * CHART_LENGTH:
                    deviation += deviation >> 2  # it has a whole CUSUM's evidence
                if charts[charts[chart + TABLE] + cell] > SCORE_BIAS and deviation > max_deviation:
                    outcome, max_deviation = charts[chart + _OUTCOME], deviation
        return outcome

    def _check_alarm(self) -> bool:
        """Clear the alarm and return True if the signal is normal again."""
        state, charts = self.state, self.charts
        if not state[_SKIPS_RELATIVE]:
            for chart in range(self.chart_count):
                is_absolute = not charts[chart * CHART_LENGTH + _IS_RELATIVE]
                if is_absolute and state[_SUMS + chart] == THRESHOLD:
                    if charts[self.holding_chart * CHART_LENGTH + _IS_RELATIVE]:
                        self.holding_chart = chart
                    state[_SKIPS_RELATIVE] = 1
        self.countdown = self.check_rows
        required_count = self.quiet_checks * self.backoff
        self.quiet_count = min(self.quiet_count + 1, required_count)
        if self.quiet_count < required_count or state[_SUMS + self.holding_chart] > THRESHOLD >> 2:
            return False
        self._reset_sums()
        self.restart_features()
        self.countdown = min(required_count * self.check_rows, 1 << 25) * _RELAPSE_FACTOR
        self.outcome = self.clear_outcome
        self.is_alarm_active = False
        return True

    def _reset_sums(self) -> None:
        for index in range(_SKIPS_RELATIVE, len(self.state)):
            self.state[index] = 0
