"""How far a feature's level may drift beyond what a recording shows."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.fft import dct

from motewatch.common.array_types import BoolArray, FloatArray, IntArray

COEFFICIENT_COUNT = 64
BIN_COUNT = 1024
FENCE_FACTOR = 1.5  # Tukey's, in interquartile ranges
MIN_STATE_FRACTION = 0.02
MEDIAN_LENGTH = 5
CREDIBILITY = 0.95
DEVIATION_COUNT = 3  # standard deviations of the slow component that the margin covers
CORNER_INDICES = (1, 2, 4, 8, 16, 32)
POWER_RATIOS = 2.0 ** np.arange(25)  # of the slow component to the noise, at the lowest frequency


@dataclass(frozen=True)
class _SpectrumModels:
    """A grid of spectra 1 + slow_powers[model, k], each with a variance that no recording shows."""

    slow_powers: FloatArray
    log_priors: FloatArray
    unseen_variances: FloatArray
    is_nonstationary: BoolArray


def estimate_drift_margin(
    values: IntArray | FloatArray, horizon_ratio: float, *, allows_random_walk: bool = True
) -> float:
    """Return the shift of the level that future drift adds to the drift in `values`.

    The lowest cosine coefficients of a series are nearly independent and Gaussian, with variances
    that follow its spectrum. They are fitted by white noise alone, or with one slow component:
    first-order autoregressive, 1/f, or a random walk. Each model gives the standard deviation of
    the slow component over the horizon, about the recorded mean. The margin is the posterior 95%
    quantile of 3 times its excess over the recorded one, or for a nonstationary model, of the
    part that is slower than the whole recording. It is near 0 for white noise.

    Args:
        values: a feature's values, in order of time.
        horizon_ratio: the target average run length divided by the duration of `values`.
        allows_random_walk: False for a feature that cannot drift without bound, such as a
            logarithm of variation.

    References:
        Müller and Watson (2016), "Measuring uncertainty about long-run predictions".
    """
    low, lower, upper, high = np.quantile(values, [0.01, 0.25, 0.75, 0.99], method="lower")
    fence = FENCE_FACTOR * (upper - lower)
    models = _build_models(
        min(COEFFICIENT_COUNT, len(values) // 2), max(horizon_ratio, 1.0), allows_random_walk
    )
    bulk = values.clip(lower - fence, upper + fence)  # outliers would hide its drift
    margin = _compute_margin(bulk, models)
    if np.mean(bulk != values) < MIN_STATE_FRACTION:
        return margin
    # The clipped values may be a rare state that drifts. Medians keep it, but not isolated values.
    states = values.clip(low, high)
    if len(values) >= MEDIAN_LENGTH * 4 * COEFFICIENT_COUNT:
        blocks = states[: len(values) // MEDIAN_LENGTH * MEDIAN_LENGTH].reshape(-1, MEDIAN_LENGTH)
        states = np.sort(blocks, axis=1)[:, MEDIAN_LENGTH // 2]
    return max(margin, _compute_margin(states, models))


def _compute_margin(values: IntArray | FloatArray, models: _SpectrumModels) -> float:
    edges = np.linspace(0, len(values), min(len(values), BIN_COUNT) + 1).astype(int)
    means = np.add.reduceat(values, edges[:-1], dtype=float) / np.diff(edges)
    count = models.slow_powers.shape[1]
    powers = dct(means - means[0], norm="ortho")[1 : count + 1] ** 2 / len(means)
    if not powers.any():
        return 0.0
    spectra = 1 + models.slow_powers
    noise_powers = (powers / spectra).mean(axis=1)
    log_posteriors = (
        models.log_priors - (np.log(spectra).sum(axis=1) + count * np.log(noise_powers)) / 2
    )
    recorded = (powers * models.slow_powers / spectra).sum(axis=1)
    unseen = noise_powers * models.unseen_variances
    future = noise_powers * models.slow_powers.sum(axis=1) + unseen
    margins = DEVIATION_COUNT * np.maximum(
        np.sqrt(future) - np.sqrt(recorded), np.sqrt(unseen) * models.is_nonstationary
    )
    weights = np.exp(log_posteriors - log_posteriors.max())
    return float(np.quantile(margins, CREDIBILITY, weights=weights, method="inverted_cdf"))


@lru_cache(maxsize=64)
def _build_models(count: int, horizon_ratio: float, allows_random_walk: bool) -> _SpectrumModels:
    """Return the models. Half of the prior is on white noise, and 10% each on 1/f and a walk."""
    k = np.arange(1.0, count + 1)
    # Each is the shape of the spectrum, the prior, and the variance below the lowest coefficient.
    shapes = [(0 * k, 0.5, 0.0), (1 / k, 0.1, 2 * (1 + np.log1p(horizon_ratio)))]
    if allows_random_walk:
        shapes.append((1 / k**2, 0.1, np.pi**2 * (horizon_ratio + 1 / 6)))
    nonstationary = np.arange(1, len(shapes))
    for corner in CORNER_INDICES:
        shape = (1 + corner**2) / (k**2 + corner**2)
        shapes.append((shape, 0.3 / len(CORNER_INDICES), 1 + 1 / corner**2))
    return _SpectrumModels(
        np.concatenate([np.outer(POWER_RATIOS, shape) for shape, _, _ in shapes]),
        np.repeat([np.log(prior) for _, prior, _ in shapes], len(POWER_RATIOS)),
        np.concatenate([POWER_RATIOS * variance for _, _, variance in shapes]),
        np.repeat(np.isin(np.arange(len(shapes)), nonstationary), len(POWER_RATIOS)),
    )
