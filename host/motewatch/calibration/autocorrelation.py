"""The CUSUM threshold that a feature's autocorrelation calls for, under a Gaussian copula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainccinv, ndtr, ndtri

from motewatch.common.array_types import FloatArray, IntArray

MIN_WINDOW_COUNT = 8  # in a recording, for the variance of their sums
WINDOW_RATIO = 2**0.5
MAX_SUM_COUNT = 4096
SLOPE_WINDOW_COUNT = 4
RUN_WINDOW_COUNT = 64  # consecutive windows, for a local variance
RUN_SIGNIFICANCE = 0.1
SHIFT_GRID = np.geomspace(0.05, 6, 48)


@dataclass(frozen=True, eq=False)
class WindowDeviations:
    """The standard deviation of the sum of each of `lengths` consecutive normal scores."""

    lengths: FloatArray
    deviations: FloatArray


def measure_window_deviations(codes: IntArray, segment_lengths: Sequence[int]) -> WindowDeviations:
    """Return the deviations of window sums of the Gaussian values of the ranks of `codes`.

    Joined segments hide any correlation that outlasts one, so beyond half of a typical segment the
    deviations keep growing as the power of the length that they grew by up to there. A machine's
    states may differ in their noise, so each deviation is at least that of the most variable part.
    """
    offsets = codes - codes.min()
    counts = np.bincount(offsets)
    present = np.flatnonzero(counts)
    table = np.zeros(len(counts))
    table[present] = ndtri((np.cumsum(counts[present]) - counts[present] / 2) / len(codes))
    scores = table[offsets]
    totals = np.append(0, np.cumsum(scores - scores.mean())) / (scores.std() or 1)
    exponents = np.arange(math.log(max(len(codes) / MIN_WINDOW_COUNT, 2), WINDOW_RATIO))
    lengths = np.unique((WINDOW_RATIO**exponents).round().astype(int))
    stride = len(codes) // MAX_SUM_COUNT + 1
    variances = [
        np.mean((totals[length::stride] - totals[:-length:stride]) ** 2) / (1 - length / len(codes))
        for length in lengths
    ]
    deviations = np.sqrt(variances)
    typical_length = np.square(segment_lengths).sum() / len(codes)
    last = max(int(np.searchsorted(lengths, typical_length / 2, "right")) - 1, 0)
    if last < len(lengths) - 1:
        first = max(last - SLOPE_WINDOW_COUNT, 0)
        ratios = deviations[last] / (deviations[first] or 1), lengths[last] / lengths[first]
        power = min(math.log(max(ratios[0], 1), ratios[1]), 1) if last else 1
        extrapolated = deviations[last] * (lengths[last:] / lengths[last]) ** power
        deviations[last:] = np.maximum(deviations[last:], extrapolated)
    local_variances = [_bound_local_variance(totals, length) for length in lengths]
    return WindowDeviations(lengths.astype(float), np.maximum(deviations, np.sqrt(local_variances)))


def _bound_local_variance(totals: FloatArray, length: int) -> float:
    """Return a lower confidence limit of the window sums' variance in their most variable run."""
    sums = np.diff(totals[::length])
    run_count = len(sums) // RUN_WINDOW_COUNT
    if run_count < 2:
        return 0.0
    runs = sums[: run_count * RUN_WINDOW_COUNT].reshape(run_count, -1)
    squares = (runs - runs.mean(axis=1, keepdims=True)) ** 2
    if not (variance := squares.mean()):
        return 0.0
    shape = RUN_WINDOW_COUNT * variance**2 / (squares.var() or variance**2)  # of a run's mean
    chance_ratio = gammainccinv(shape, RUN_SIGNIFICANCE / run_count) / shape
    return float(squares.mean(axis=1).max() / max(chance_ratio, 1))


def compute_autocorrelation_threshold(
    windows: WindowDeviations, scores: FloatArray, tail_bounds: FloatArray, lorden_threshold: float
) -> float:
    """Return the largest sum of scores that any window reaches with probability exp(-h).

    The table is treated as the log likelihood ratio d z - d**2 / 2 of a Gaussian z, where d / 2 is
    the shift at which its mean score is 0. A window of m values whose sum has standard deviation s
    then reaches

        min(sqrt(2 h) d s - m d**2 / 2, m max(scores)).

    For independent values s = sqrt(m), and the maximum over m is h, which is Lorden's threshold.
    For an autoregression it is about h times the integrated autocorrelation time. A recording shows
    that time long before it shows the rare excursions that it causes.
    """
    edges = -ndtri(tail_bounds.clip(1e-12, 1 - 1e-12))
    drifts = scores[0] + ndtr(SHIFT_GRID[:, None] - edges) @ np.diff(scores)
    size = 2 * np.interp(0, drifts, SHIFT_GRID)
    sums = (
        math.sqrt(2 * lorden_threshold) * size * windows.deviations - windows.lengths * size**2 / 2
    )
    sums = np.minimum(sums, windows.lengths * scores[-1])
    # A sum that still grows in the longest window may take any fraction of the recording.
    return float(sums.max()) * (MIN_WINDOW_COUNT if sums.argmax() == len(sums) - 1 else 1)
