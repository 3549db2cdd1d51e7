"""Recordings as the values of one front end, and score tables calibrated on them.

The monitor and the test from recordings share this. Unlike an alarm, each watches one feature.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from motewatch.calibration.charts import sample_quantiles, shift_values
from motewatch.calibration.drift_margin import estimate_drift_margin
from motewatch.calibration.threshold import (
    CalibratedTable,
    find_cells,
)
from motewatch.common import units
from motewatch.common.array_types import CodeArray, FloatArray, IntArray
from motewatch.common.errors import InputError
from motewatch.features.candidates import HELD_FRACTION, MIN_VALUE_COUNT
from motewatch.moments import MomentClass
from motewatch.playback.front_end import extract_feature_codes, with_front_end
from motewatch.recordings.recording import Recording
from motewatch.recordings.shared_scale import widen_scale
from motewatch.recordings.signal_inference import infer_signal
from motewatch.schema.features import MAX_CODE
from motewatch.schema.signal import MAX_BLOCK_CODES, FrontEndName, SensorSpec, Signal
from motewatch.schema.specs.change_detection import MAX_ARL, AlarmChoices
from motewatch.synthesis.alarm.inputs import MIN_NORMAL_COUNT, check_sample_count
from motewatch.tables.certificates import build_code_space
from motewatch.tables.scores import DirectionName, UnquantizedTable
from motewatch.tables.sensitivity import MEAN_SHIFTS, NoiseSample, Sensitivity

BLOCK_LENGTH = 16  # of "mean" and "spread", unless choices.block is given
BIN_COUNT = 60
MAX_SHIFT_DEVIATIONS = 10  # a design that misses a step of this size does not watch the level
# The changes that tables are fitted to: shifts in standard deviations, and scale factors.
LEVEL_CHANGES: dict[DirectionName, tuple[float, ...]] = {
    "rise": (0.5, 1.5, 4),
    "fall": (0.5, 1.5, 4),
    "wider": (1.5, 4),
    "narrower": (4,),
}
DISPERSION_CHANGES: dict[DirectionName, tuple[float, ...]] = {
    "wider": (1.5, 3, 8),
    "narrower": (2, 8),
}
FEATURE_DESCRIPTIONS = {
    "mean": "the mean of each {} readings",
    "difference": "the change within each pair of readings",
    "absolute_difference": "the size of the change within each pair of readings",
    "spread": "the spread of each {} readings",
}


@dataclass(frozen=True, eq=False)
class FeatureSeries:
    """The feature codes of the normal recordings, in contiguous segments.

    Attributes:
        horizon: The readings over which drift is allowed for.
        min_margin: The drift that is allowed for in any case, in the readings' unit.
    """

    signal: Signal
    segments: Sequence[CodeArray]
    horizon: float
    min_margin: float = 0.0

    @classmethod
    def from_recordings(
        cls, signal: Signal, recordings: Sequence[Recording], horizon: float, min_margin: float
    ) -> Self:
        segments = [codes for item in recordings for codes in extract_segments(signal, item)]
        return cls(signal, segments, horizon, min_margin if signal.is_mean_sensitive else 0.0)

    @cached_property
    def codes(self) -> IntArray:
        return np.concatenate([np.zeros(0, np.int32), *self.segments])

    @property
    def segment_lengths(self) -> list[int]:
        return [len(segment) for segment in self.segments]

    @property
    def is_sufficient(self) -> bool:
        return len(self.codes) >= MIN_VALUE_COUNT

    @property
    def changes(self) -> dict[DirectionName, tuple[float, ...]]:
        """The sizes of the simulated changes, for each direction that the feature can show."""
        return LEVEL_CHANGES if self.signal.is_mean_sensitive else DISPERSION_CHANGES

    @cached_property
    def center(self) -> int:
        return int(np.median(self.codes))

    @cached_property
    def resolution(self) -> int:
        """The change in the feature's code that one step of the sensor causes."""
        gaps = np.diff(np.unique(self.codes))
        sensor_step = self.signal.scale.step / self.signal.feature_scale.step
        return int(gaps.min()) if len(gaps) else math.ceil(sensor_step)

    @cached_property
    def margin(self) -> float:
        """The drift, in codes, that may come within `horizon` readings."""
        signal, codes = self.signal, self.codes
        drift = estimate_drift_margin(
            codes,
            min(self.horizon, MAX_ARL) / signal.block / len(codes),
            allows_random_walk=signal.is_mean_sensitive,
        )
        # Without noise to dither it, an arbitrarily small drift can move a signal by a whole step.
        is_digital = signal.feature_scale.list_values()[np.unique(codes)].tolist() == [0, 1]
        is_held = np.mean(np.diff(codes) == 0) > HELD_FRACTION and not is_digital
        return max(drift, self.min_margin / signal.feature_scale.step, self.resolution * is_held)

    @cached_property
    def noise(self) -> NoiseSample:
        """Evenly spaced quantiles of the feature, in the readings' unit."""
        values = self.signal.feature_scale.list_values()
        return NoiseSample(values[sample_quantiles(np.sort(self.codes))], self.signal)

    def orient_codes(
        self, direction: DirectionName, codes: IntArray, margin: float = 0.0
    ) -> IntArray:
        """Map codes to values that a change in `direction` raises, and add `margin`."""
        if direction not in MEAN_SHIFTS and not self.signal.is_spread_sensitive:
            codes = np.abs(codes - self.center)
        oriented = codes if direction in ("rise", "wider") else MAX_CODE - codes
        return shift_values(oriented, margin, self.resolution)

    def generate_changes(self) -> Iterator[tuple[DirectionName, IntArray]]:
        """Yield the direction and the oriented values of each simulated change, past the margin."""
        for direction, sizes in self.changes.items():
            values = self.noise.apply_change(direction, np.array(sizes, float))
            for row in values:
                codes = self.signal.feature_scale.quantize_readings(row[:, None])[:, 0]
                yield direction, self.orient_codes(direction, codes.astype(np.int32), self.margin)


@dataclass(frozen=True, eq=False)
class DirectedTable:
    """A table on the values that `FeatureSeries.orient_codes` gives for `direction`."""

    direction: DirectionName
    table: CalibratedTable


def extract_segments(signal: Signal, recording: Recording) -> list[CodeArray]:
    """Return the feature codes of each contiguous segment of `recording` that fills a block."""
    return [
        extract_feature_codes(
            signal, signal.scale.quantize_readings(segment.readings), len(recording)
        )
        for segment in recording.split_segments()
        if len(segment) >= signal.block
    ]


def list_candidate_signals(
    normal: list[Recording], faults: list[Recording], sensor: SensorSpec, choices: AlarmChoices
) -> list[Signal]:
    """Return the signal with each front end that `choices` allows, in order of preference."""
    logs = list(dict.fromkeys(recording.log for recording in normal + faults))
    signal = infer_signal(logs, sensor)
    check_sample_count("normal", normal, MIN_NORMAL_COUNT, signal.rate_hz)
    names: list[FrontEndName | None]
    if choices.front_end:
        names = [None if choices.front_end == "none" else choices.front_end]
    elif signal.axes > 1:  # the axes of one vibration, whose offsets are its tilt
        names = ["spread", "absolute_difference"]
    elif choices.block:
        names = ["mean", "spread"] if choices.block.bit_count() == 1 else ["mean"]
    else:
        names = [None, "absolute_difference", "spread"]
    candidates = []
    for name in names:
        block = 1 if name is None else 2 if "difference" in name else choices.block or BLOCK_LENGTH
        if block * signal.axes > MAX_BLOCK_CODES or (name == "spread" and block.bit_count() > 1):
            raise InputError(
                f"choices.block ({block}) * columns ({signal.axes}) must be at most"
                f" {MAX_BLOCK_CODES}, and the block of spread must be a power of 2"
            )
        candidates.append(widen_scale(with_front_end(signal, name, block)))
    return candidates


def build_class_and_tables(
    series: FeatureSeries, tables: Sequence[DirectedTable]
) -> tuple[MomentClass, list[UnquantizedTable]]:
    """Return the class {E q_k <= c_k for each k}, and the tables log q_k at every code.

    q_k is a nondecreasing step function of its oriented value, so c_k is its mean under the least
    favorable distribution within the table's tail bounds.
    """
    space = build_code_space(series.signal)
    all_codes = np.arange(len(space.points))
    features, bounds, unquantized = [], [], []
    for index, item in enumerate(tables):
        table = item.table
        values = series.orient_codes(item.direction, all_codes)
        cells = find_cells(values, table.low, table.cell_shift, len(table.tail_bounds))
        ratios = np.exp(table.scores)
        features.append(format_step_function(space.points, ratios[cells]))
        bounds.append(float(ratios[0] + np.diff(ratios) @ table.tail_bounds))
        coefficients = np.eye(len(tables) + 1)[index + 1]
        scores, weights = table.scores[cells], np.ones(len(cells))
        unquantized.append(UnquantizedTable(coefficients, scores, weights, item.direction))
    return build_upper_bound_class(series.signal, features, bounds), unquantized


def build_upper_bound_class(
    signal: Signal, features: Sequence[str], bounds: Sequence[float]
) -> MomentClass:
    """Return the class in which the mean of each formula is at most its bound."""
    count = len(features)
    origin = np.zeros((1, count))
    return MomentClass.hull(build_code_space(signal), features, origin, [None] * count, bounds)


def format_step_function(points: FloatArray, values: FloatArray) -> str:
    """Return a formula in x that takes `values` at `points`, which are ascending."""
    steps = np.flatnonzero(np.diff(values))
    edges, jumps = (points[steps] + points[steps + 1]) / 2, np.diff(values)[steps]
    terms = (f"{jump:+.15g}*(x>{edge:.15g})" for edge, jump in zip(edges, jumps, strict=True))
    return f"{values[0]:.15g}+0*x{''.join(terms)}"


def is_level_watched(sensitivity: Sensitivity) -> bool:
    """Return True if a step of MAX_SHIFT_DEVIATIONS is detected in either direction."""
    sizes = [sensitivity.min_sizes.get(direction) for direction in MEAN_SHIFTS]
    return any(size is not None and size <= MAX_SHIFT_DEVIATIONS for size in sizes)


def describe_feature(signal: Signal, margin: float) -> list[str]:
    """Format the front end, and `margin`, which is in feature codes."""
    feature = "each reading"
    if signal.front_end:
        feature = FEATURE_DESCRIPTIONS[signal.front_end.name].format(signal.block)
        feature += f", summed over {signal.axes} axes" * (signal.axes > 1)
    drift = units.format_approximately(margin * signal.feature_scale.step)
    allowance = f"{drift} {signal.unit or ''}".strip()
    sentences = [f"It watches {feature}, and allows for a drift of {allowance} in it."]
    if not signal.is_mean_sensitive:
        sentences.append(
            'It does not detect a rise or fall of the level. kind = "alarm" watches the level and'
            " its sudden steps too."
        )
    return sentences


def build_feature_details(series: FeatureSeries, faults: Sequence[IntArray] = ()) -> dict[str, Any]:
    """Return the keys of `--json` that describe the front end and its recorded values."""
    signal, scale = series.signal, series.signal.feature_scale
    codes = {"normal": series.codes} | ({"fault": np.concatenate(faults)} if faults else {})
    ends = np.array([np.quantile(item, [0.001, 0.999], method="lower") for item in codes.values()])
    span = ends.max() - ends.min() + series.resolution
    width = series.resolution * math.ceil(span / series.resolution / BIN_COUNT)
    edges = ends.min() - series.resolution / 2 + width * np.arange(math.ceil(span / width) + 1)
    histograms = {"edges": (scale.offsets[0] + scale.step * edges).tolist()} | {
        role: (np.histogram(values, edges)[0] / len(values)).round(5).tolist()
        for role, values in codes.items()
    }
    front_end = signal.front_end.name if signal.front_end else "none"
    return {"front_end": front_end, "block": signal.block, "histograms": histograms}
