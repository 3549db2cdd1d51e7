"""The Neyman-Pearson test on one feature of the recordings: tables, window and threshold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from motewatch.calibration.charts import shift_values
from motewatch.calibration.drift_margin import estimate_drift_margin
from motewatch.calibration.threshold import NormalReference, fit_score_table
from motewatch.calibration.window_sums import SerialDependence, bound_laplace_transform
from motewatch.common.array_types import FloatArray, IntArray
from motewatch.rules.recorded_window import FaultCertificate, RecordedTestRule
from motewatch.schema.features import MAX_CODE
from motewatch.schema.specs.window_test import MAX_WINDOW, WindowTestGoal
from motewatch.synthesis.recorded_feature import (
    DirectedTable,
    FeatureSeries,
    build_class_and_tables,
    build_upper_bound_class,
    format_step_function,
)
from motewatch.tables.certificates import ClassRecord
from motewatch.tables.scores import DirectionName, quantize_tables

# Larger parameters gain little, and make a certificate's formula lose precision.
CHERNOFF_PARAMETERS = np.geomspace(0.02, 1.5, 48)
WINDOW_GRID_COUNT = 1400  # lengths 1% apart
NEAR_BEST_FRACTION = 0.9  # of the best miss exponent, for the window that an error suggests
ROUNDING_NATS = 1e-5  # per feature value; covers the rounding in a certificate's formula
MIN_HIT_COUNT = 3  # with no fault given, fewer outliers than this cannot decide a window
MIN_DIRECTION_COUNT = 32
MAX_FALSE_ALARM_NATS = 690  # smaller probabilities underflow


@dataclass(frozen=True, eq=False)
class FaultSample:
    """The oriented values of the fault recordings that change a feature in one direction."""

    series: FeatureSeries
    direction: DirectionName
    values: IntArray
    segment_lengths: Sequence[int]

    @cached_property
    def gap(self) -> float:
        """The distance, in codes, from the normal median to the fault's."""
        normal = self.series.orient_codes(self.direction, self.series.codes)
        return max(float(np.median(self.values) - np.median(normal)), 0.0)

    @property
    def normal_margin(self) -> float:
        """The drift of normal operation that is allowed for: at most half way to the fault."""
        series = self.series
        specified = series.min_margin / series.signal.feature_scale.step
        return max(min(series.margin, self.gap / 2), specified)

    @cached_property
    def weakened_values(self) -> IntArray:
        """The values after their own drift towards normal, by at most a quarter of the gap."""
        drift = estimate_drift_margin(self.values, 1.0) if len(self.values) > 3 else math.inf
        return shift_values(self.values, -min(drift, self.gap / 4), self.series.resolution)

    @cached_property
    def dependence(self) -> SerialDependence:
        return SerialDependence(self.values, self.segment_lengths)

    def bound_transform(self, scores: FloatArray) -> FloatArray:
        """Bound E exp(-s score) for each of CHERNOFF_PARAMETERS, given the score of each code."""
        all_values = self.series.orient_codes(self.direction, np.arange(len(scores)))
        minima = np.full(MAX_CODE + 1, scores.max())
        np.minimum.at(minima, all_values, scores)
        envelope = np.minimum.accumulate(minima[::-1])[::-1]  # nondecreasing, and below the scores
        sample, stride = envelope[self.weakened_values], self.dependence.stride
        return bound_laplace_transform(sample, np.unique(envelope), stride, CHERNOFF_PARAMETERS)


def group_faults(series: FeatureSeries, recordings: Sequence[IntArray]) -> list[FaultSample]:
    """Pool the fault recordings by the direction in which their mean normal rank is highest.

    A recording of fewer than MIN_DIRECTION_COUNT values cannot add a direction of its own.
    """
    if not recordings:
        return []
    directions = list(series.changes)
    ranks = np.empty((len(recordings), len(directions)))
    for column, direction in enumerate(directions):
        normal = np.sort(series.orient_codes(direction, series.codes))
        for row, codes in enumerate(recordings):
            values = series.orient_codes(direction, codes)
            ranks[row, column] = np.mean(
                normal.searchsorted(values, "left") + normal.searchsorted(values, "right")
            )
    lengths = np.array([len(codes) for codes in recordings])
    columns = np.unique(ranks[lengths >= MIN_DIRECTION_COUNT].argmax(axis=1))
    if not len(columns):
        columns = np.array([(lengths @ ranks).argmax()])
    assignments, samples = columns[ranks[:, columns].argmax(axis=1)], []
    for column in columns:
        rows, direction = np.flatnonzero(assignments == column).tolist(), directions[column]
        values = series.orient_codes(direction, np.concatenate([recordings[row] for row in rows]))
        samples.append(FaultSample(series, direction, values, lengths[rows].tolist()))
    return samples


def fit_window_test(
    series: FeatureSeries, faults: Sequence[FaultSample], goal: WindowTestGoal
) -> RecordedTestRule | None:
    """Return the test that best meets `goal`, or None if no table separates a fault from normal.

    With K tables and the variance inflation d of a window, the threshold is

        d log(K / false_alarm_probability).

    A missing window is the shortest that meets both probabilities, or else the one that comes
    nearest. A missing false-alarm probability is the smallest that meets the miss probability.
    """
    signal, dependence = series.signal, SerialDependence(series.codes, series.segment_lengths)
    tables = list(_calibrate_tables(series, faults, goal, dependence.stride))
    if len(tables) < max(len(faults), 1):
        return None
    windows = np.array([(goal.window or 0) // signal.block])
    if not goal.window:
        grid = np.geomspace(1, MAX_WINDOW // signal.block, WINDOW_GRID_COUNT)
        windows = np.unique(grid.round().astype(int))
    normal, unquantized = build_class_and_tables(series, tables)
    inflations = dependence.estimate_inflations(windows)
    thresholds = inflations * (goal.false_alarm_nats + math.log(len(tables)))
    table_bytes = goal.max_table_bytes // (1 if faults else 2)
    quantized = quantize_tables(normal, unquantized, thresholds[-1], table_bytes, int(windows[-1]))
    rule = RecordedTestRule(
        **vars(quantized), type="recorded", window=windows[0], variance_inflation=inflations[0]
    )
    if not faults:
        return rule

    # Arrays are indexed by fault, then by Chernoff parameter, then by window.
    scores, s = rule.compute_scores(signal), CHERNOFF_PARAMETERS[:, None]
    bounds = np.array([fault.bound_transform(scores[index]) for index, fault in enumerate(faults)])
    totals = (-np.log(bounds) - ROUNDING_NATS)[..., None] * windows
    divisors = np.array([[fault.dependence.estimate_inflations(windows)] for fault in faults])
    if goal.false_alarm_probability:
        counts = np.floor(thresholds / rule.nats_per_count) + 1
    else:
        limits = ((totals - divisors * goal.miss_nats) / s).max(axis=1).min(axis=0)
        limits = np.minimum(limits, inflations * MAX_FALSE_ALARM_NATS)
        counts = np.floor(limits / rule.nats_per_count).clip(1)
    miss_nats = (totals - s * counts * rule.nats_per_count) / divisors
    worst_nats = miss_nats.max(axis=1).min(axis=0)
    is_feasible = worst_nats >= goal.miss_nats
    is_near_best = worst_nats >= NEAR_BEST_FRACTION * worst_nats.max()
    chosen = int(np.argmax(is_feasible if is_feasible.any() else is_near_best))
    points, certificates = signal.feature_scale.list_values(), []
    for index, best in enumerate(miss_nats[..., chosen].argmax(axis=1)):
        formula = format_step_function(points, np.exp(-s[best] * scores[index]))
        fault_class = build_upper_bound_class(signal, [formula], [bounds[index, best]])
        certificates.append(
            FaultCertificate(
                fault=ClassRecord.from_moment_class(fault_class),
                s=s[best, 0],
                coefficients=(0, 1),
                table=index,
                variance_inflation=divisors[index, 0, chosen],
            )
        )
    return rule.model_copy(
        update={
            "window": int(windows[chosen]),
            "threshold": int(counts[chosen]),
            "variance_inflation": float(inflations[chosen]),
            "faults": tuple(certificates),
        }
    )


def _calibrate_tables(
    series: FeatureSeries, faults: Sequence[FaultSample], goal: WindowTestGoal, stride: int
) -> Iterator[DirectedTable]:
    """Yield the log likelihood ratio of each fault or, with none, of each simulated change.

    The tail bounds come from one in `stride` order statistics, which is the effective sample size.
    Only the tables are used: a window's threshold is not that of a CUSUM.
    """
    changes = [(item.direction, item.weakened_values, item.normal_margin) for item in faults]
    changes = changes or [(*change, series.margin) for change in series.generate_changes()]
    hit_count = 1 if faults else min(MIN_HIT_COUNT, (goal.window or 1) // series.signal.block)
    window_count = len(series.changes) / goal.design_false_alarm_probability
    for direction, changed_values, margin in changes:
        values = np.sort(series.orient_codes(direction, series.codes, margin))[::-stride]
        reference = NormalReference(values, series.resolution, window_count, hit_count)
        if table := fit_score_table(reference, changed_values):
            yield DirectedTable(direction, table)
