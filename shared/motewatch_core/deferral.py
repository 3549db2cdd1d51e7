"""A faster `update_sample` for a feature alarm, with the same events at the same samples.

A pass through the features and the charts costs about as much for four samples as for one. Scores
are bounded, so after each pass it is known that the next few samples cannot cause an event. They
are buffered, and processed with the first sample that can, or before any other operation.
"""

from array import array

from motewatch_core import native
from motewatch_core.detector import REPEAT_COUNT, REPEAT_LIMIT, Detector
from motewatch_core.feature_alarm import (
    BLOCK_SHIFT,
    CHART_LENGTH,
    LAST_CELL,
    SCORE_BIAS,
    TABLE,
)
from motewatch_core.library import SampleDetector
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.library import Event

_MAX_DEFERRED_COUNT = const(7)


class DeferringDetector(SampleDetector):
    """A `SampleDetector` whose algorithm is a `FeatureAlarm`."""

    algorithm: "Any"

    def __init__(self, config: "dict[str, Any]", capacity: int) -> None:
        self.pending_count = self.safe_count = 0  # of samples in `codes`, and its limit
        SampleDetector.__init__(self, config, capacity)
        quantizer = self.quantizer
        is_scalar = self.channel_count == 1 and quantizer.inline_limit
        self.step = quantizer.integer_steps[0] if is_scalar else 0
        self.offset, self.max_code = quantizer.integer_offsets[0], quantizer.max_code
        self.max_safe_count = min(capacity - 1, _MAX_DEFERRED_COUNT)
        self.count_safe_rows = native.load_kernels("deferral_kernels").count_safe_rows
        self.bounds, charts = array("H"), self.algorithm.charts
        for chart in range(0, self.algorithm.chart_count * CHART_LENGTH, CHART_LENGTH):
            start = charts[chart + TABLE]
            max_entry = max(charts[start : start + charts[chart + LAST_CELL] + 1])
            self.bounds.append(charts[chart + BLOCK_SHIFT])
            self.bounds.append(max(max_entry - SCORE_BIAS, 0))

    def update_sample(self, value: "Any") -> "Event | None":
        row = self.pending_count
        # One number, without the calls of `quantize_sample`.
        if type(value) is int and self.step:
            code = (value - self.offset) // self.step
        elif type(value) is float and self.channel_count == 1:
            code = self.quantizer.quantize(value, 0)
        else:
            code = -1
        if 0 <= code <= self.max_code:
            self.codes[row] = code
        elif not self.quantize_sample(value, row):
            return SampleDetector.update_sample(self, None)
        if row < self.safe_count:
            self.pending_count = row + 1
            return None
        self.event = self.events = None
        self.pending_count = 0
        Detector.feed(self, self.codes, row + 1)
        self._update_safe_count()
        return self.event

    def _update_safe_count(self) -> None:
        algorithm, stuck_state, count = self.algorithm, self.stuck_state, self.max_safe_count
        if self.sensor_fault or self.is_alarm_active:
            count = 0
        elif 0 < stuck_state[REPEAT_LIMIT] <= stuck_state[REPEAT_COUNT] + count:
            count = stuck_state[REPEAT_LIMIT] - stuck_state[REPEAT_COUNT] - 1
        self.safe_count = self.count_safe_rows(
            count, algorithm.pipeline.phase, self.bounds, algorithm.state
        )

    def flush_samples(self) -> None:
        row_count = self.pending_count
        self.pending_count = self.safe_count = 0
        if row_count:
            Detector.feed(self, self.codes, row_count)

    def feed(self, codes: "array[int]", row_count: int) -> None:
        self.flush_samples()
        Detector.feed(self, codes, row_count)
