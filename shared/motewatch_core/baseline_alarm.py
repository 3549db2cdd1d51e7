"""A feature alarm that first learns the baseline of its own unit.

A baseline replaces the channels' centers and gains, and moves every coefficient that a learned
feature is compared with. So it costs nothing per sample once it is learned. The names of this
module and of `LearningAlarm` are stored in images and hashed.
"""

from array import array

from motewatch_core.baseline_estimator import (
    ANY_PROFILE,
    PART_COUNT,
    REJECTED_STUCK,
    SCALE_BITS,
    ZERO_OFFSET,
    BaselineEstimator,
)
from motewatch_core.baseline_store import BaselineStore
from motewatch_core.feature_alarm import FeatureAlarm
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

# Outcomes, numbered after the firmware's. The three rejections follow LEARNED, in the order of the
# estimator's results.
LEARNING = const(-8)
LEARNED = const(-9)
LEARNED_UNSAVED = const(-13)

# The words of a job of `feature_kernels.scale_channels`, with the length that precedes the jobs.
_CENTER = const(6)
_GAIN = const(7)
_JOB_LENGTH = const(7)


class LearningAlarm(FeatureAlarm):
    """Raises no alarm while `is_learning`.

    A rejected period is followed by another if there is no baseline yet, and otherwise by a return
    to the previous baseline. An accepted one is replaced only through `relearn_baseline`.
    """

    STATE_FIELDS = FeatureAlarm.STATE_FIELDS + (
        "estimator", "baseline", "has_baseline", "is_learning", "is_announced",
    )  # fmt: skip

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        baseline_settings = settings["baseline"]
        self.estimator = BaselineEstimator(baseline_settings, load_kernels)
        self.patches: list[array[int]] = baseline_settings["patches"]
        self.gain_patches: array[int] = baseline_settings["gain_patches"]
        self.baseline = array("H", self.estimator.default)
        self.applied_baseline = array("H", self.baseline)
        self.has_baseline = False
        self.store: BaselineStore | None = None
        super().__init__(settings, load_kernels, capacity)

    def attach_store(self, path: str, design_hash: str) -> None:
        """Use the baseline that is stored beside `path`, if any, and store later ones there."""
        self.store = store = BaselineStore(path, design_hash)
        if baseline := store.load_baseline(len(self.baseline)):
            self.baseline, self.has_baseline, self.is_learning = baseline, True, False

    def reset_state(self) -> None:
        """Return to the initial state, but keep an accepted baseline."""
        super().reset_state()
        self.is_learning = not self.has_baseline
        self.is_announced = False

    def relearn_baseline(self) -> None:
        """Clear any alarm at the next sample, and start a learning period."""
        self.is_learning, self.is_announced = True, False

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        if not self.is_learning:
            self.apply_baseline(self.baseline)  # `restore_state` may have changed it
            return FeatureAlarm.find_decision(self, codes, start, end)  # super() would allocate
        estimator = self.estimator
        if not self.is_announced:
            FeatureAlarm.reset_state(self)
            self.outcome = self.clear_outcome
            if not self.is_alarm_active:
                self.outcome, self.is_announced = LEARNING, True
                estimator.start_period()
                estimator.accumulate_rows(self.pipeline, codes, start, start + 1)
            self.is_alarm_active = False
            return start
        while start < end:
            self.apply_baseline(estimator.baseline)
            stop = min(end, start + estimator.rows_left)
            if (row := estimator.accumulate_rows(self.pipeline, codes, start, stop)) < stop:
                self._end_period(REJECTED_STUCK)
                return row
            if not estimator.rows_left:
                estimator.finish_stage()
                if estimator.stage > PART_COUNT:
                    self._end_period(estimator.finish_period())
                    return stop - 1
            start = stop
        return end

    def apply_baseline(self, baseline: "array[int]") -> None:
        """Write `baseline` into the pipeline's jobs and the charts, unless it is there already."""
        if baseline == self.applied_baseline:
            return
        _copy_words(baseline, self.applied_baseline)
        pipeline = self.pipeline
        channel_count = pipeline.channel_count
        for channel in range(channel_count):
            pipeline.scale_jobs[channel * _JOB_LENGTH + _CENTER] = baseline[channel]
            pipeline.scale_jobs[channel * _JOB_LENGTH + _GAIN] = baseline[channel_count + channel]
        for stage in range(len(self.patches)):  # the last has those of the charts
            words = pipeline.stages[stage][1] if stage < len(pipeline.stages) else self.charts
            patches = self.patches[stage]  # (index, the design's word, index into the baseline)
            for index in range(0, len(patches), 3):
                word = patches[index + 1] + baseline[patches[index + 2]] - ZERO_OFFSET
                words[patches[index]] = min(max(word, 0), 65535)
        patches = self.gain_patches  # (stage, index, the design's word, scale's index, profile)
        for index in range(0, len(patches), 5):
            gain = patches[index + 2] * baseline[patches[index + 3]] >> SCALE_BITS
            is_learned = baseline[-1] == patches[index + 4] or baseline[-1] == ANY_PROFILE
            pipeline.stages[patches[index]][1][patches[index + 1]] = gain if is_learned else 0

    def _end_period(self, result: int) -> None:
        self.outcome = LEARNED - result
        if not result:
            _copy_words(self.estimator.baseline, self.baseline)
            self.has_baseline = True
            try:
                if self.store:
                    self.store.save_baseline(self.baseline)
            except OSError:
                self.outcome = LEARNED_UNSAVED
        self.reset_state()


def _copy_words(source: "array[int]", target: "array[int]") -> None:
    for index in range(len(source)):
        target[index] = source[index]
