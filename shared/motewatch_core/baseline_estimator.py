"""Estimates a unit's baseline from one learning period, in integers only.

The period is an initial stage and PART_COUNT equal parts. The initial stage gives each channel's
gain and a provisional center. Each part gives the mean of every learned feature, less that of the
nearest of the design's profiles. A feature's offset is the interquartile mean over the parts.

A baseline is an array("H"): the center of each channel, the gain of each channel, and 32768 plus
the offset of each channel and then of each learned feature. Then come a scale for each feature of a
single axis, which reduces its noise to the design's, and the profile that most parts matched.
"""

from array import array

from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.feature_pipeline import FeaturePipeline
    from motewatch_core.native import KernelLoader

PART_COUNT = const(8)
FRACTION_BITS = const(8)  # of a mean code, and of a ratio
MAX_GAIN_RATIO = const(2)  # between a unit and the design, either way
ZERO_OFFSET = const(32768)
SCALE_BITS = const(15)
ANY_PROFILE = const(65535)  # in the design's own baseline

# The results of a period.
ACCEPTED = const(0)
REJECTED_STUCK = const(1)
REJECTED_UNSTEADY = const(2)
REJECTED_FAR = const(3)

_OCTAVE = const(2048)  # codes of a learned feature for a factor of 2 in amplitude
_USUAL_GAIN = const(1200)  # a factor of 1.5, beyond which a profile is a less likely match

# The state of `baseline_kernels`.
_LEVEL_SUM = const(0)
_CHANGE_SUM = const(2)
_CHANGE_COUNT = const(4)
_LAG_COUNTDOWN = const(5)
_LAGGED_CODE = const(6)
_IS_STUCK = const(9)
_CHANNEL_LENGTH = const(12)
_VALUE_COUNT = const(4)
_FEATURE_LENGTH = const(6)


class BaselineEstimator:
    """Accumulates a period. `motewatch.schema.baseline` describes the settings.

    Attributes:
        baseline: provisional after the initial stage, and complete after `finish_period`.
        scatter: the mean interquartile range over the parts, in the last period.
    """

    STATE_FIELDS = (
        "stage", "rows_left", "channel_sums", "feature_sums", "means", "initial_changes",
        "residuals", "part_profiles", "has_empty_part", "baseline", "scatter",
    )  # fmt: skip

    def __init__(self, settings: "dict[str, Any]", load_kernels: "KernelLoader") -> None:
        kernels = load_kernels("baseline_kernels")
        self.accumulate_channels = kernels.accumulate_channels
        self.accumulate_features = kernels.accumulate_features
        self.initial_rows: int = settings["initial_rows"]
        self.part_rows: int = settings["part_rows"]
        self.channels: list[list[int]] = settings["channels"]
        self.feature_jobs: array[int] = settings["feature_jobs"]
        self.profiles: list[array[int]] = settings["profiles"]
        self.signature_count: int = settings["signature_count"]
        self.axis_count: int = settings["axis_count"]
        self.max_scatter: int = settings["max_scatter"]
        self.baseline = array("H", settings["default"])
        self.default: array[int] = settings["default"]
        self.feature_count = len(self.feature_jobs) >> 1
        self.column_count = self.feature_count + self.axis_count  # means, then the axes' changes
        self.channel_sums = array("i")
        for lag, run_limit in settings["channel_jobs"]:
            self.channel_sums.extend(array("i", [0] * (_CHANNEL_LENGTH - 2) + [lag, run_limit]))
        self.feature_sums = array("i", bytes(4 * _FEATURE_LENGTH * self.feature_count))
        self.means = array("i", bytes(4 * (PART_COUNT + 1) * len(self.channels)))  # by stage
        self.initial_changes = array("i", bytes(4 * len(self.channels)))
        self.residuals = array("i", bytes(4 * PART_COUNT * self.column_count))  # by part
        self.part_profiles = [0] * PART_COUNT
        self.scatter = 0
        self.start_period()

    def start_period(self) -> None:
        """Discard the sums. A run of equal codes continues into the new period."""
        self.stage = 0
        self.rows_left = self.initial_rows
        self.has_empty_part = False
        sums = self.channel_sums
        for slot in range(0, len(sums), _CHANNEL_LENGTH):
            for index in range(_LAGGED_CODE + 1):
                sums[slot + index] = 0
            sums[slot + _IS_STUCK] = 0
        for index in range(len(self.feature_sums)):
            self.feature_sums[index] = 0

    def accumulate_rows(
        self, pipeline: "FeaturePipeline", codes: "array[int]", start: int, end: int
    ) -> int:
        """Add rows of the current stage. Return the row at which a channel sticks, or `end`."""
        row: int = self.accumulate_channels(
            self.channel_sums, codes, len(self.channels), start, end
        )
        if self.stage and row == end:
            phase = pipeline.phase
            pipeline.extract_features(codes, start, end)
            self.accumulate_features(
                pipeline.values, pipeline.offsets, self.feature_jobs, self.feature_sums,
                phase, end - start,
            )  # fmt: skip
        self.rows_left -= end - start
        return row

    def finish_stage(self) -> None:
        """Reduce the sums of the stage that has just ended, and start the next."""
        channel_count = len(self.channels)
        row_count = self.part_rows if self.stage else self.initial_rows
        for channel in range(channel_count):
            slot = channel * _CHANNEL_LENGTH + _LEVEL_SUM
            mean = _pop_mean(self.channel_sums, slot, row_count, FRACTION_BITS)
            self.means[self.stage * channel_count + channel] = mean
            if not self.stage:
                self.initial_changes[channel] = self._pop_change(channel)
                self._fit_channel(channel, mean)
        if self.stage:
            self._match_profile(self.stage - 1)
        self.stage += 1
        self.rows_left = self.part_rows

    def finish_period(self) -> int:
        """Complete `baseline`, and return ACCEPTED or the reason to reject it."""
        results = [self._finish_channel(channel) for channel in range(len(self.channels))]
        results.append(self._finish_features())
        return min([result for result in results if result] or [ACCEPTED])

    def _pop_change(self, channel: int) -> int:
        """Return the mean absolute difference at the channel's lag, and restart it."""
        sums, slot = self.channel_sums, channel * _CHANNEL_LENGTH
        count, sums[slot + _CHANGE_COUNT] = sums[slot + _CHANGE_COUNT], 0
        return max(_pop_mean(sums, slot + _CHANGE_SUM, count or 1, FRACTION_BITS), 1)

    def _fit_channel(self, channel: int, mean: int) -> None:
        """Set the center, gain and offset that give a channel the design's mean and scale."""
        design_mean, design_change, shift = self.channels[channel][:3]
        if not design_mean:
            return  # a digital input
        count, baseline = len(self.channels), self.baseline
        design_center, design_gain = self.default[channel], self.default[count + channel]
        gain = design_gain
        if design_change:
            gain = _divide(design_gain * design_change, self.initial_changes[channel])
            gain = min(max(gain, design_gain // MAX_GAIN_RATIO), design_gain * MAX_GAIN_RATIO)
        target = (design_mean - (design_center << FRACTION_BITS)) * design_gain
        center = min(max(_divide(mean * gain - target, gain << FRACTION_BITS), 0), 65535)
        offset = _divide((mean - (center << FRACTION_BITS)) * gain - target, 256 << shift)
        baseline[channel], baseline[count + channel] = center, gain
        baseline[2 * count + channel] = min(max(ZERO_OFFSET + offset, 0), 65535)

    def _finish_channel(self, channel: int) -> int:
        count = len(self.channels)
        _, design_change, _, min_mean, max_mean, max_range, max_ratio = self.channels[channel]
        means = [self.means[stage * count + channel] for stage in range(PART_COUNT + 1)]
        total = means[0] * self.initial_rows + sum(means[1:]) * self.part_rows
        mean = _divide(total, self.initial_rows + PART_COUNT * self.part_rows)
        self._fit_channel(channel, mean)
        if self.channel_sums[channel * _CHANNEL_LENGTH + _IS_STUCK]:
            return REJECTED_STUCK
        if design_change:
            change = self.initial_changes[channel]
            if _exceeds_ratio(change, self._pop_change(channel), max_ratio):
                return REJECTED_UNSTEADY
            if _exceeds_ratio(change, design_change, MAX_GAIN_RATIO << FRACTION_BITS):
                return REJECTED_FAR
            max_range = max_range * change // design_change
        if max_range and max(means) - min(means) > max_range:
            return REJECTED_UNSTEADY
        return ACCEPTED if min_mean <= mean <= max_mean else REJECTED_FAR

    def _match_profile(self, part: int) -> None:
        """Store a part's means, less the profile whose shape and gain are nearest to them."""
        sums, residuals, count = self.feature_sums, self.residuals, self.signature_count
        first = part * self.column_count
        for feature in range(self.feature_count):
            slot = feature * _FEATURE_LENGTH
            value_count, sums[slot + _VALUE_COUNT] = sums[slot + _VALUE_COUNT], 0
            self.has_empty_part = self.has_empty_part or not value_count
            residuals[first + feature] = _pop_mean(sums, slot + _LEVEL_SUM, value_count or 1, 0)
            change = _pop_mean(sums, slot + _CHANGE_SUM, value_count or 1, 0)
            if feature >= self.feature_count - self.axis_count:
                residuals[first + feature + self.axis_count] = change
        nearest, least_cost = self.profiles[0], 1 << 29
        for profile in self.profiles if count else ():
            gain = cost = 0
            for feature in range(count):
                gain += residuals[first + feature] - profile[feature]
            gain //= count
            for feature in range(count):
                cost += abs(residuals[first + feature] - profile[feature] - gain)
            cost = cost // count + max(abs(gain) - _USUAL_GAIN, 0) + (abs(gain) >> 6)
            if cost < least_cost:
                nearest, least_cost = profile, cost
        self.part_profiles[part] = self.profiles.index(nearest)
        for feature in range(self.feature_count):
            residuals[first + feature] -= nearest[feature]

    def _finish_features(self) -> int:
        offsets, scatter = [], 0
        parts = list(range(PART_COUNT))
        commonest = max(self.part_profiles, key=self.part_profiles.count)
        self.baseline[len(self.baseline) - 1] = commonest
        for feature in range(self.column_count):
            if feature == self.feature_count - self.axis_count:
                parts = [part for part in parts if self.part_profiles[part] == commonest]
            values = sorted([self.residuals[part * self.column_count + feature] for part in parts])
            trimmed_count = (len(values) + 1) >> 2
            middle = values[trimmed_count : len(values) - trimmed_count]
            offset = _divide(sum(middle), len(middle))
            word = (ZERO_OFFSET + offset) & 65535
            if feature >= self.feature_count:
                design_change = self.profiles[commonest][feature] or 1
                word = (design_change << SCALE_BITS) // max(offset, design_change)
            self.baseline[3 * len(self.channels) + feature] = word
            if feature < self.signature_count:
                offsets.append(offset)
                scatter += middle[-1] - middle[0]
        count = len(offsets) or 1
        self.scatter = scatter // count
        if self.has_empty_part or self.scatter > self.max_scatter:
            return REJECTED_UNSTEADY
        gain = sum(offsets) // count
        shape_error = sum([abs(offset - gain) for offset in offsets]) // count
        return REJECTED_FAR if max(abs(gain), shape_error) > _OCTAVE else ACCEPTED


def _pop_mean(sums: "array[int]", slot: int, count: int, fraction_bits: int) -> int:
    total = sums[slot] + (sums[slot + 1] << 24)
    sums[slot] = sums[slot + 1] = 0
    return _divide(total << fraction_bits, count)


def _divide(numerator: int, denominator: int) -> int:
    return (numerator + (denominator >> 1)) // denominator


def _exceeds_ratio(first: int, second: int, max_ratio: int) -> bool:
    return max(first, second) << FRACTION_BITS > min(first, second) * max_ratio
