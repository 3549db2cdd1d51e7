"""Measures of how far a series is from independent samples with a constant mean."""

from dataclasses import dataclass

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.stats.winsorize import compute_quantile_range

SEGMENT_COUNT = 10
CRITICAL_RANGE = 5.156635  # the 99th percentile of the range of 10 standard normal values
MIN_SAMPLES = 100
MAX_CORRELATED_SAMPLES = 1 << 18  # far longer than any correlation time that a design can handle


@dataclass(frozen=True)
class SeriesDiagnostics:
    """The field names are keys of `inspect --json`.

    Attributes:
        drift: The range of the means of ten equal segments, over the standard deviation in them.
        drift_by_chance: The 99th percentile of `drift` for independent normal samples.
        correlation: The autocorrelation at lag 1.
        autocorrelation_time: The number of samples that are worth one independent sample.
    """

    drift: float
    drift_by_chance: float
    correlation: float
    autocorrelation_time: float


def compute_series_diagnostics(samples: FloatArray) -> SeriesDiagnostics | None:
    """Measure the drift and autocorrelation of a series, after winsorizing it.

    The autocorrelation time is 1 + 2 * sum of the autocorrelations at lags 1, 2, ..., truncated by
    the initial positive sequence rule (C. Geyer, "Practical Markov chain Monte Carlo", 1992).

    Args:
        samples: Finite values in time order.

    Returns:
        None if there are fewer than MIN_SAMPLES or the winsorized series is constant.
    """
    if len(samples) < MIN_SAMPLES:
        return None
    stride = 1 + len(samples) // MAX_CORRELATED_SAMPLES
    low, high = compute_quantile_range(samples[::stride], "nearest")
    if low == high:
        return None
    scaled = (samples.clip(low, high) - low) / (high - low)
    segments = scaled[: len(scaled) - len(scaled) % SEGMENT_COUNT].reshape(SEGMENT_COUNT, -1)
    within_deviation = max(float(np.sqrt(segments.var(axis=1).mean())), 1e-6)
    correlations = _compute_autocorrelation(scaled[:MAX_CORRELATED_SAMPLES])
    pair_sums = correlations[: len(correlations) // 2 * 2].reshape(-1, 2).sum(axis=1)
    positive_sums = pair_sums[np.logical_and.accumulate(pair_sums > 0)]
    return SeriesDiagnostics(
        drift=float(np.ptp(segments.mean(axis=1))) / within_deviation,
        drift_by_chance=CRITICAL_RANGE / segments.shape[1] ** 0.5,
        correlation=float(correlations[1]),
        autocorrelation_time=max(float(2 * positive_sums.sum() - 1), 1.0),
    )


def _compute_autocorrelation(series: FloatArray) -> FloatArray:
    spectrum = np.fft.rfft(series - series.mean(), 2 << (len(series) - 1).bit_length())
    covariance: FloatArray = np.fft.irfft(np.abs(spectrum) ** 2)[: len(series)]
    return covariance / covariance[0] if covariance[0] else np.ones(len(series))
