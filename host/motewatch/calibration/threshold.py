"""The calibration of one chart: its moment class, its score table and its threshold.

Values here are oriented so that a fault raises them. The class bounds tail probabilities,
P(z >= edge_j) <= c_j, which are the moments of the indicator functions f_j. A nondecreasing table q
is a combination lambda.f with nonnegative weights, so its mean over the class is at most lambda.c.
With lambda.c <= 1, log q is a score of Pandit and Meyn, and Lorden's bound holds for its CUSUM.

That bound assumes the class holds given the past. Real features are autocorrelated, so the
threshold is also at least the extrapolated height of the CUSUM's excursions on the recording. Each
chart's expected false-alarm rate is a tenth of its share of the target. By Markov's inequality the
sum over charts then meets the target for 90% of recordings.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import betaincinv, ndtri

from motewatch.calibration.autocorrelation import (
    WindowDeviations,
    compute_autocorrelation_threshold,
    measure_window_deviations,
)
from motewatch.calibration.tail import TailModel, extrapolate_peak_limit, find_excursion_peaks
from motewatch.common.array_types import FloatArray, IntArray
from motewatch.schema.features import MAX_CODE
from motewatch.stats.cusum import compute_cusum

CONFIDENCE_LEVEL = 0.9
CLASS_CONFIDENCE_LEVEL = 0.95
MIN_ARL = 20
MAX_EDGE_COUNT = 15
MAX_HIT_COUNT = 16
CONTAMINATION = 0.02
MAX_DELAY_FRACTION = 1 / 8  # of a recording; it says nothing of excursions that last longer


@dataclass(frozen=True, eq=False)
class NormalReference:
    """What a chart is calibrated on.

    Attributes:
        values: the feature's normal values in order of time, moved by the drift margin.
        resolution: the change in a value that one step of the sensor can cause.
        target_arl: the chart's average run length to a false alarm, in feature values.
        min_hit_count: the fewest values that may raise an alarm.
        is_bounded: slow variations are taken to stay within the recorded range plus the margin,
            as when a user's limit or fault defines the end of normal.
        segment_lengths: of the contiguous parts of `values`, if there are several.
    """

    values: IntArray
    resolution: float
    target_arl: float
    min_hit_count: int
    is_bounded: bool = False
    segment_lengths: Sequence[int] = ()

    @cached_property
    def window_deviations(self) -> WindowDeviations:
        return measure_window_deviations(self.values, self.segment_lengths or [len(self.values)])

    @cached_property
    def sorted_values(self) -> IntArray:
        return np.sort(self.values)

    @property
    def lorden_threshold(self) -> float:
        """The CUSUM threshold, in nats, whose exponential is `target_arl`."""
        return math.log(max(self.target_arl, MIN_ARL))

    @property
    def expected_alarm_count(self) -> float:
        """The false alarms allowed in a recording of this length, at CONFIDENCE_LEVEL."""
        return (1 - CONFIDENCE_LEVEL) * len(self.values) / max(self.target_arl, 1)

    def get_quantile(self, probability: float) -> int:
        return get_quantiles(self.sorted_values, [probability])[0]

    def supports_table(self, table: CalibratedTable) -> bool:
        """Return False if the recording is too short to confirm so long an excursion."""
        return table.threshold <= table.drift * MAX_DELAY_FRACTION * len(self.values)

    def compute_tail_bounds(self, edges: IntArray) -> FloatArray:
        """Return the upper Clopper-Pearson limit of P(value >= edge) for each edge."""
        below = np.searchsorted(self.sorted_values, edges)
        above = len(self.values) - below
        limits = betaincinv(above + 1, np.maximum(below, 1), CLASS_CONFIDENCE_LEVEL)
        return np.where(below > 0, limits, 1.0)


@dataclass(frozen=True, eq=False)
class CalibratedTable:
    """Nondecreasing scores in nats, for the cells between the edges low + j * 2**cell_shift."""

    low: int
    cell_shift: int
    scores: FloatArray
    tail_bounds: FloatArray
    threshold: float
    drift: float = math.inf  # the mean score of the fault that it was fitted to


def fit_score_table(
    reference: NormalReference,
    fault_values: IntArray,
    edge: int | None = None,
    contamination: float = CONTAMINATION,
) -> CalibratedTable | None:
    """Return the quickest table for a fault's values, or None if no table separates them.

    The table is the isotonic regression of the likelihood ratio between the fault and the least
    favorable distribution of the class. It maximizes the fault's mean score among monotone tables.
    Its threshold is Lorden's, which holds for independent values.

    Args:
        reference: the normal values and the target.
        fault_values: a sample of the feature under the fault.
        edge: if given, the table has two cells, divided there. Its CUSUM measures dwell time.
        contamination: the fraction of the fault's values that are taken to look normal. It bounds
            the scores from below.
    """
    low, cell_shift, edge_count = (edge, 0, 1) if edge else _choose_cells(reference, fault_values)
    edges = low + (np.arange(edge_count) << cell_shift)
    tail_bounds = reference.compute_tail_bounds(edges)
    survival = np.concatenate(([1.0], tail_bounds, [0.0]))
    normal = survival[:-1] - survival[1:] + 1e-12
    counts = np.bincount(find_cells(fault_values, low, cell_shift, edge_count), None, len(normal))
    fault = counts / len(fault_values)
    mixture = (1 - contamination) * fault + contamination * normal
    ratios = isotonic_regression(mixture / normal, weights=normal).x
    max_score = reference.lorden_threshold / (reference.min_hit_count - 0.5)
    # A chart cannot store a score below minus its threshold. Raising one needs a new normalization.
    scores = np.log(ratios).clip(-0.9 * reference.lorden_threshold, max_score)
    scores -= math.log(max(normal @ np.exp(scores), 1))
    if (drift := fault @ scores) <= 1e-6:
        return None
    return CalibratedTable(low, cell_shift, scores, tail_bounds, reference.lorden_threshold, drift)


def calibrate_cusum(
    reference: NormalReference,
    fault_values: IntArray,
    edge: int | None = None,
    contamination: float = CONTAMINATION,
) -> CalibratedTable | None:
    """Return the result of `fit_score_table`, with a threshold that holds for the recorded values.

    Unless the reference is bounded, the result is None if the recording does not support it.
    """
    if (table := fit_score_table(reference, fault_values, edge, contamination)) is None:
        return None
    if reference.is_bounded:
        return replace(table, threshold=max(table.threshold, _extrapolate_cusum(reference, table)))
    if reference.supports_table(table):
        arguments = reference.window_deviations, table.scores, table.tail_bounds, table.threshold
        threshold = max(table.threshold, compute_autocorrelation_threshold(*arguments))
        table = replace(table, threshold=threshold)
    if reference.supports_table(table):
        table = replace(table, threshold=max(table.threshold, _extrapolate_cusum(reference, table)))
    return table if reference.supports_table(table) else None


def _extrapolate_cusum(reference: NormalReference, table: CalibratedTable) -> float:
    """Return the height that the CUSUM's excursions on the normal values call for."""
    scores = table.scores
    cells = find_cells(reference.values, table.low, table.cell_shift, len(table.tail_bounds))
    sums = compute_cusum(scores.take(cells))
    # An excursion ends only when the feature is back at its median, so that they are independent.
    peaks = find_excursion_peaks(
        sums, (sums <= 0) & (reference.values <= reference.get_quantile(0.5))
    )
    model = TailModel.AUTOCORRELATED if reference.is_bounded else TailModel.EXPONENTIAL
    return extrapolate_peak_limit(peaks.round(6), reference.expected_alarm_count, scores[-1], model)


def calibrate_limit(
    reference: NormalReference, predicted_series: IntArray | None = None
) -> CalibratedTable | None:
    """Return a two-cell table that alarms after a few consecutive values beyond a limit.

    The limit is extrapolated from the peaks of the minimum over that many values, and is at least
    the Gaussian quantile of that minimum. The count grows until Lorden's bound holds, so a signal
    with many isolated outliers needs more. Returns None if the limit is beyond the codes.

    Args:
        reference: the normal values and the target.
        predicted_series: the source of a prediction residual. The prediction is frozen beyond the
            limit, so the later values of a run are measured from the first one's prediction.
    """
    values = reference.values
    series = values if predicted_series is None else predicted_series
    threshold = reference.lorden_threshold
    minima = series
    segment_ids = np.repeat(np.arange(len(reference.segment_lengths)), reference.segment_lengths)
    for hit_count in range(2, min(MAX_HIT_COUNT, len(values) // 4) + 1):
        following = series[hit_count - 1 :]
        if len(reference.segment_lengths) > 1:  # a run that a segment's end cuts might have gone on
            is_cut = segment_ids[hit_count - 1 :] != segment_ids[: 1 - hit_count]
            following = np.where(is_cut, minima[:-1], following)
        minima = np.minimum(minima[:-1], following)
        if hit_count < reference.min_hit_count:
            continue
        edge = _extrapolate_limit(reference, minima + (values - series)[: len(minima)])
        if edge > MAX_CODE:
            return None
        tail_bounds = reference.compute_tail_bounds(np.array([edge]))
        score = threshold / (hit_count - 0.5)
        if tail_bounds[0] * math.exp(score) + math.exp(-threshold) <= 1:
            return CalibratedTable(edge, 0, np.array([-threshold, score]), tail_bounds, threshold)
    return None


def get_quantiles(ascending: IntArray, probabilities: Sequence[float]) -> list[int]:
    """Return the order statistic at or below each probability."""
    return [int(ascending[int(item * (len(ascending) - 1))]) for item in probabilities]


def find_cells(values: IntArray, low: int, cell_shift: int, edge_count: int) -> IntArray:
    """Return the index of each value's cell: the number of edges at or below it."""
    cells = (values - (low - (1 << cell_shift))) >> cell_shift
    return np.asarray(np.minimum(np.maximum(cells, 0, out=cells), edge_count, out=cells))


def _extrapolate_limit(reference: NormalReference, minima: IntArray) -> int:
    lower, median, upper = get_quantiles(np.sort(minima), [0.01, 0.5, 0.99])
    heights = (minima - median).astype(float)
    peaks = find_excursion_peaks(heights, heights <= 0)
    expected_count = reference.expected_alarm_count
    # The peaks of a Gaussian process have exponential squares. A heavier tail shows in the shape of
    # the squares, which then overstates it, so the peaks themselves give the lesser limit.
    resolution, model = reference.resolution, TailModel.UNKNOWN
    square_resolution = resolution * (2 * peaks.max(initial=0) + resolution)
    limit = median + min(
        extrapolate_peak_limit(peaks, expected_count, resolution, model),
        math.sqrt(extrapolate_peak_limit(peaks**2, expected_count, square_resolution, model)),
    )
    # Coarse quantization hides a tail in ties, which this second limit allows for.
    winsorized = minima.clip(lower, upper)
    deviation = math.sqrt(winsorized.var() + reference.resolution**2 / 12)
    gaussian_limit = winsorized.mean() - ndtri(expected_count / len(minima)) * deviation
    return math.floor(float(max(limit, gaussian_limit))) + 1


def _choose_cells(reference: NormalReference, fault_values: IntArray) -> tuple[int, int, int]:
    """Return the lowest edge, the cell shift and the edge count, over where the score changes."""
    fault_low, quartile, fault_high = get_quantiles(np.sort(fault_values), [0.02, 0.25, 0.8])
    fault_low -= fault_low == quartile  # on a coarse sensor, so common a value needs its own cell
    low = min(max(fault_low, reference.get_quantile(0.05)), reference.get_quantile(0.98)) + 1
    low = int(min(low, MAX_CODE))
    width = max(int(fault_high) - low, 0)
    cell_shift = (width // MAX_EDGE_COUNT).bit_length()
    return low, cell_shift, (min(width, MAX_CODE - low) >> cell_shift) + 1
