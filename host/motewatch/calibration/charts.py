"""The candidate charts of a feature: for shifts, for dwell times and for a limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from motewatch.calibration.drift_margin import estimate_drift_margin
from motewatch.calibration.threshold import (
    CalibratedTable,
    NormalReference,
    calibrate_cusum,
    calibrate_limit,
    find_cells,
)
from motewatch.common.array_types import CodeArray, FloatArray, IntArray
from motewatch.features.graph import Feature
from motewatch.schema.features import MAX_CODE, Chart, Direction
from motewatch_core.feature_alarm import THRESHOLD

SHIFT_SIZES = (1, 2, 4)  # in robust standard deviations
DWELL_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
DWELL_LAPSES = (0.03, 1 / 3)  # the fraction of a fault's values that still look normal
QUANTILE_COUNT = 256


@dataclass(frozen=True, eq=False)
class FeatureSide:
    """One direction of a feature, with the false-alarm budget of each chart on it.

    Attributes:
        margin: the drift, in codes, that charts allow for.
        chart_arl: each chart's target average run length, in samples.
        is_bounded: see `NormalReference`.
    """

    feature: Feature
    is_upper: bool
    margin: float
    chart_arl: float
    is_bounded: bool = False

    def orient_codes(self, codes: IntArray | CodeArray) -> IntArray:
        """Return the codes, mirrored if needed so that this side is up."""
        signed = codes.astype(np.int32, copy=False)
        return np.asarray(signed if self.is_upper else MAX_CODE - signed)

    @cached_property
    def reference(self) -> NormalReference:
        feature = self.feature
        values = self.orient_codes(feature.values)
        if feature.noise_factor > 1:
            excesses = (values - self.orient_codes(np.array(feature.center))).clip(0)
            values = values + (feature.noise_factor - 1) * excesses
        return NormalReference(
            values=shift_values(values, self.margin, feature.resolution),
            resolution=feature.resolution,
            target_arl=self.chart_arl / 2**feature.block_shift,
            # One outlier is one value at any scale, and two in a row are common only in samples.
            min_hit_count=2 if feature.block_shift > 1 else 3,
            is_bounded=self.is_bounded,
            segment_lengths=[len(segment) for segment in feature.normal_segments],
        )

    def build_chart(self, table: CalibratedTable, label: str | None = None) -> Chart:
        """Return the chart of a table. Scores are rounded down, which keeps them certified."""
        feature = self.feature
        scores = np.floor(table.scores * (THRESHOLD / table.threshold) - 1e-9).clip(-THRESHOLD - 1)
        order = slice(None, None, 1 if self.is_upper else -1)
        last_edge = table.low + ((len(table.tail_bounds) - 1) << table.cell_shift)
        directions: tuple[Direction, Direction] = (
            ("narrower", "wider") if feature.is_magnitude else ("fall", "rise")
        )
        return Chart(
            feature=feature.index,
            channel=feature.channel,
            label=label or feature.label,
            direction=directions[self.is_upper],
            low=table.low if self.is_upper else MAX_CODE + 1 - last_edge,
            cell_shift=table.cell_shift,
            scores=scores[order].astype(int).tolist(),
            tail_bounds=table.tail_bounds[order].tolist(),
            threshold_nats=table.threshold,
            center=feature.center,
            # A distance names no channel, so any other deviant feature should name the alarm.
            spread=MAX_CODE if feature.family == "distance" else round(feature.spread, 1),
        )


def estimate_feature_margin(feature: Feature, target_arl: float) -> float:
    """Return the drift of a feature, in codes, that may come within `target_arl` samples."""
    horizon_ratio = target_arl / (len(feature.values) << feature.block_shift)
    return estimate_drift_margin(
        feature.acyclic_values, horizon_ratio, allows_random_walk=feature.allows_random_walk
    )


def build_feature_sides(feature: Feature, target_arl: float, chart_arl: float) -> list[FeatureSide]:
    """Return the lower and upper sides of a feature, with margins for drift over `target_arl`."""
    margin = estimate_feature_margin(feature, target_arl)
    return [
        FeatureSide(feature, is_upper, max(margin, feature.min_margins[is_upper]), chart_arl)
        for is_upper in (False, True)
        if feature.min_margins[is_upper] < np.inf
    ]


def generate_general_charts(side: FeatureSide) -> Iterator[Chart]:
    """Yield the CUSUM charts for unknown faults that the recording supports."""
    reference = side.reference
    if reference.get_quantile(0.5) >= MAX_CODE:
        return
    quantiles = sample_quantiles(reference.sorted_values)
    deviation = (reference.get_quantile(0.84) - reference.get_quantile(0.16)) / 2
    deviation = deviation or max(side.feature.spread, reference.resolution)
    for size in SHIFT_SIZES:
        table = calibrate_cusum(
            reference, shift_values(quantiles, size * deviation, reference.resolution)
        )
        if table:
            yield side.build_chart(table)
    edges = {reference.get_quantile(probability) + 1 for probability in DWELL_QUANTILES}
    edges.add(int(quantiles.mean()) + 1)  # between the states of a signal that switches
    for edge in sorted(edge for edge in edges if edge <= MAX_CODE):
        for table in generate_dwell_tables(reference, edge):
            yield side.build_chart(table, "dwell" if side.feature.label == "level" else None)


def generate_dwell_tables(reference: NormalReference, edge: int) -> Iterator[CalibratedTable]:
    """Yield tables for faults that stay at or above `edge`, always or most of the time."""
    fraction_below = np.searchsorted(reference.sorted_values, edge) / len(reference.values)
    for lapse in DWELL_LAPSES:
        below_count = round(QUANTILE_COUNT * lapse * fraction_below)
        fault_values = np.repeat([edge - 1, edge], [below_count, QUANTILE_COUNT - below_count])
        if table := calibrate_cusum(reference, fault_values, edge):
            yield table


def build_limit_chart(side: FeatureSide, predicted: Feature | None = None) -> Chart | None:
    """Return the chart for a gross excursion. `predicted` is a prediction residual's source."""
    series = None
    if predicted:
        series = (side.orient_codes(predicted.values) * side.feature.noise_factor).astype(int)
    table = calibrate_limit(side.reference, series)
    return side.build_chart(table) if table else None


def score_codes(chart: Chart, codes: IntArray | FloatArray) -> FloatArray:
    """Return the chart's score of each feature value, as a fraction of its threshold."""
    cells = find_cells(codes.astype(int), chart.low, chart.cell_shift, len(chart.tail_bounds))
    return np.asarray(np.take(chart.scores, cells) / THRESHOLD)


def sample_quantiles(sorted_values: IntArray) -> IntArray:
    """Return QUANTILE_COUNT evenly spaced order statistics."""
    positions = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
    return np.asarray(sorted_values[(positions * len(sorted_values)).astype(int)])


def shift_values(values: IntArray, shift: float | FloatArray, resolution: float) -> IntArray:
    """Add `shift`. A fraction of a sensor step moves that fraction of the values by a step."""
    step = round(resolution)
    # The multiples of the golden ratio are evenly spread over [0, 1), with no period.
    dither = (np.arange(len(values)) * ((5**0.5 - 1) / 2)) % 1 if np.any(shift) else 0
    return np.asarray((values + step * np.floor(shift / step + dither)).clip(0, MAX_CODE), np.int32)
