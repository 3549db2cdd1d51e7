"""What a recording says of the sum of scores over a window: dependence, and Chernoff exponents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from motewatch.calibration.autocorrelation import WindowDeviations, measure_window_deviations
from motewatch.calibration.threshold import CLASS_CONFIDENCE_LEVEL
from motewatch.common.array_types import FloatArray, IntArray

MIN_VALUE_COUNT = 16  # fewer say nothing of their autocorrelation
MIN_BATCH_COUNT = 32  # in a recording, for its effective sample size


@dataclass(frozen=True, eq=False)
class SerialDependence:
    """The autocorrelation of a series, and that of its distance from its median."""

    values: IntArray
    segment_lengths: Sequence[int]  # of its contiguous parts

    @cached_property
    def _measurements(self) -> list[WindowDeviations]:
        distances = np.abs(self.values - int(np.median(self.values)))  # these show bursts of noise
        return [
            measure_window_deviations(series, self.segment_lengths)
            for series in (self.values, distances)
        ]

    def estimate_inflations(self, lengths: IntArray) -> FloatArray:
        """Return, for each window length, the factor on the variance of a sum of its values.

        It is the largest over sums up to that length, and lies from 1 to the length. Beyond the
        sums that the recording can measure, values are taken to be fully correlated.
        """
        if len(self.values) < MIN_VALUE_COUNT:
            return lengths.astype(float)
        inflations = np.ones(len(lengths))
        for windows in self._measurements:
            ratios = np.maximum.accumulate(windows.deviations**2 / windows.lengths).clip(1)
            extrapolation = np.maximum(lengths / windows.lengths[-1], 1)
            measured = np.interp(lengths, windows.lengths, ratios)
            inflations = np.maximum(inflations, measured * extrapolation)
        return np.asarray(np.minimum(inflations, lengths))

    @cached_property
    def stride(self) -> int:
        """The values for each independent one."""
        length = max(len(self.values) // MIN_BATCH_COUNT, 1)
        return round(float(self.estimate_inflations(np.array([length]))[0]))


def bound_laplace_transform(
    scores: FloatArray, levels: FloatArray, stride: int, parameters: FloatArray
) -> FloatArray:
    """Return an upper confidence limit of E exp(-s score) for each s in `parameters`.

    It is the mean under the distribution whose probability at or below each level is the upper
    Clopper-Pearson limit.

    Args:
        scores: A sample, each item of which is one of `levels`.
        levels: The possible scores, ascending.
        stride: The items of `scores` for each independent one.
        parameters: The Chernoff parameters s, at least 0.
    """
    counts = np.searchsorted(np.sort(scores), levels, "right") / stride
    remaining = len(scores) / stride - counts
    limits = betaincinv(counts + 1, remaining.clip(1e-9), CLASS_CONFIDENCE_LEVEL)
    probabilities = np.diff(np.where(remaining > 0, limits, 1.0), prepend=0)
    return np.asarray(np.exp(-np.outer(parameters, levels)) @ probabilities)
