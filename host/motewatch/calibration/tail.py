"""Extrapolation of a statistic's largest excursions beyond the end of a recording."""

from enum import Enum, auto

import numpy as np

from motewatch.common.array_types import BoolArray, FloatArray

MIN_TAIL_COUNT = 8
MAX_TAIL_COUNT = 256
SPACING_Z = 1.645  # a one-sided test at 5%
SIGNIFICANT_Z = 2.326  # at 1%
MIN_SHAPE_COUNT = 64
MAX_SHAPE_COUNT = 1024


class TailModel(Enum):
    """What is known of the peaks' distribution beforehand."""

    UNKNOWN = auto()
    EXPONENTIAL = auto()  # a CUSUM's, by Lundberg's inequality; a heavier tail must be significant
    # A CUSUM's, whose autocorrelation is not otherwise allowed for. A mean excess above 1 nat shows
    # it, and then only the very top of the tail is exponential, so the largest limit is used.
    AUTOCORRELATED = auto()


def find_excursion_peaks(heights: FloatArray, is_separator: BoolArray) -> FloatArray:
    """Return the positive maxima of `heights` between the indices where `is_separator` is set."""
    is_start = ~is_separator
    is_start[1:] &= is_separator[:-1]
    [starts] = is_start.nonzero()
    peaks = np.maximum.reduceat(heights, starts) if len(starts) else heights[:0]
    return peaks[peaks > 0]


def extrapolate_peak_limit(
    peaks: FloatArray, expected_count: float, resolution: float, model: TailModel
) -> float:
    """Return the height that `expected_count` excursions exceed in a recording of the same length.

    Peaks over threshold. If the k largest peaks exceed the next one, u, by b on average, then

        limit = u + b * ((k / expected_count) ** shape - 1) / shape.

    With shape = 1 / k this is the prediction limit for an exponential tail: it holds on average
    over the error in b, so few peaks give a wide one. k doubles from 8 until the top spacings are
    significantly larger than the next ones (Lepski's method). If the tail is heavier than
    exponential, the shape is at least its moment estimate for a generalized Pareto distribution.

    Args:
        peaks: the heights of independent excursions above 0, in any order.
        expected_count: usually far below 1.
        resolution: the spacing of the grid that the heights lie on; ties are spread over it.
        model: what theory says of the tail.

    References:
        Weissman (1978), "Estimation of parameters and large quantiles based on the k largest
        observations". Hosking and Wallis (1987), "Parameter and quantile estimation for the
        generalized Pareto distribution".
    """
    min_count = max(MIN_TAIL_COUNT, int(4 * expected_count))
    max_count = max(min_count, min(MAX_TAIL_COUNT, len(peaks) // 2))
    heights = np.zeros(max_count + 1)
    ordered = _spread_ties(np.sort(peaks)[-MAX_SHAPE_COUNT - max_count :], resolution)
    heights[: len(ordered)] = ordered[: max_count + 1]
    counts = min_count << np.arange((max_count // min_count).bit_length())
    excesses = np.cumsum(heights)[counts - 1] / counts - heights[counts]
    following = 2 * excesses[1:] - excesses[:-1]  # the mean of the next k spacings
    is_heavier = excesses[:-1] > np.exp(SPACING_Z * np.sqrt(2 / counts[:-1])) * following
    chosen = int(np.argmax(np.append(is_heavier, True)))
    error = SIGNIFICANT_Z / np.sqrt(counts[chosen])
    shape = _estimate_shape(heights[: counts[chosen]] - heights[counts[chosen]])
    if model is TailModel.UNKNOWN:
        # More peaks give a precise shape, which holds unless the top ones contradict it.
        upper = ordered[: min(len(peaks) // 4, MAX_SHAPE_COUNT)]
        if len(upper) >= MIN_SHAPE_COUNT:
            shape = min(_estimate_shape(upper - upper[-1]), shape + error)
    elif shape < error:
        shape = 0
    shapes = np.maximum(1 / counts, shape)
    limits = heights[counts] + excesses * ((counts / expected_count) ** shapes - 1) / shapes
    limit = limits[chosen]
    if model is TailModel.AUTOCORRELATED and np.any(
        excesses > np.exp(SIGNIFICANT_Z / np.sqrt(counts))
    ):
        limit = max(limit, limits[counts < MIN_SHAPE_COUNT].max(initial=0))
    return float(max(limit, heights[int(expected_count)]))


def _estimate_shape(excesses: FloatArray) -> float:
    """Return the moment estimate of a generalized Pareto shape, which is 0 for an exponential."""
    mean = excesses.sum() / len(excesses)
    variance = (excesses - mean) @ (excesses - mean) / len(excesses)
    return float(1 - mean**2 / variance) / 2 if variance else -np.inf


def _spread_ties(ascending: FloatArray, resolution: float) -> FloatArray:
    """Return the values in descending order, with equal ones evenly spread over `resolution`."""
    starts, stops = ascending.searchsorted(ascending), ascending.searchsorted(ascending, "right")
    fractions = (np.arange(len(ascending)) - starts) / (stops - starts)
    return np.sort(ascending + resolution * fractions)[::-1]
