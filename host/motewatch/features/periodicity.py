"""The period of a signal that follows a clock, such as daylight or a shift plan."""

from collections.abc import Sequence

import numpy as np

from motewatch.common.array_types import CodeArray, FloatArray

MAX_BIN_COUNT = 8192
MIN_PERIOD_BINS = 16
MIN_CYCLE_COUNT = 4  # in one segment; a random signal repeats fewer times by chance
MAX_MISMATCH = 0.65  # where 1 is that of unrelated values; 1% of random signals reach it
PHASE_BIN_COUNT = 32


def estimate_period(segments: Sequence[CodeArray]) -> float | None:
    """Return the shortest lag, in values, at which the longest segment repeats, or None.

    The mismatch at a lag is the mean squared difference of values that far apart, over its mean at
    the shorter lags, which discounts a drift. It must also be low at the multiples of the period,
    which rejects a cycle of random length.

    Reference: de Cheveigné and Kawahara (2002), "YIN, a fundamental frequency estimator for speech
    and music".
    """
    values = max(segments, key=len)
    bin_length = len(values) // MAX_BIN_COUNT + 1
    bins = values[: len(values) // bin_length * bin_length].reshape(-1, bin_length)
    means = bins.mean(axis=1)
    # Ranks suit a cycle of varying amplitude, and values one that is mostly at rest.
    mismatches = np.minimum(
        _compute_mismatches(means.clip(*np.quantile(means, [0.01, 0.99]))),
        _compute_mismatches(np.searchsorted(np.sort(means), means).astype(float)),
    )
    max_period = len(means) // MIN_CYCLE_COUNT
    dips = np.flatnonzero(mismatches[MIN_PERIOD_BINS : max_period + 1] < MAX_MISMATCH)
    if not len(dips):
        return None
    start = MIN_PERIOD_BINS + dips[0]
    period = float(start + mismatches[start : start * 3 // 2].argmin())
    multiples = []
    for count in range(2, min(int(len(means) / period), 2 * MIN_CYCLE_COUNT)):
        low = round(count * period - period / 16)
        lag = low + mismatches[low : low + round(period / 8) + 1].argmin()
        period = lag / count
        multiples.append(mismatches[lag])
    is_regular = len(multiples) >= MIN_CYCLE_COUNT - 2 and np.mean(multiples) < MAX_MISMATCH
    return period * bin_length if is_regular else None


def remove_cycle(segments: Sequence[CodeArray], period: float) -> FloatArray:
    """Return the joined segments, each less its own mean deviation at each phase of `period`."""
    parts = [segment.astype(float) for segment in segments]
    for part in parts:
        if len(part) >= 2 * period:
            bin_count = min(int(period), PHASE_BIN_COUNT)
            phases = (np.arange(len(part)) * (bin_count / period)).astype(int) % bin_count
            means = np.bincount(phases, part) / np.bincount(phases)
            part -= (means - means.mean())[phases]
    return np.concatenate(parts)


def _compute_mismatches(values: FloatArray) -> FloatArray:
    """Return the mismatch at each lag from 0 to len(values) - 1."""
    count, centered = len(values), values - values.mean()
    length = 2 << count.bit_length()
    products = np.fft.irfft(np.abs(np.fft.rfft(centered, length)) ** 2, length)[:count]
    energies = np.cumsum(centered**2)[::-1] + np.cumsum(centered[::-1] ** 2)[::-1]
    differences = (energies - 2 * products).clip(0) / np.arange(count, 0, -1)
    running_means = np.cumsum(differences) / np.arange(1, count + 1)
    return np.asarray((differences + 1e-9) / (running_means + 1e-9))
