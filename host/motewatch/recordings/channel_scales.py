"""A 16-bit quantizer for each channel, with the sensor's own resolution."""

import math
from collections.abc import Sequence

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.schema.features import HEADROOM, MAX_CODE, NOISE_CODES, ZERO_CODE
from motewatch.schema.signal import Scale

MAX_SAMPLE_COUNT = 200_000
TRIMMED_FRACTION = 0.001
COMMON_STEPS = (1.0, 0.5, 0.25, 0.125, 0.1, 0.0625, 0.01, 0.001)
ZERO_SIGNAL_STEP = 1 / 256  # a signal that is always 0 need not be an integer one
DRIFT_BLOCK_COUNT = 8
DRIFT_DEVIATIONS = 8  # of the block means, per square root of the horizon; 3 sigma for a walk
MAX_DRIFT_NOISES = 16_000  # further drift would leave under 2 codes for the noise


def estimate_resolution(values: FloatArray) -> float:
    """Return the sensor's step, as a low quantile of the gaps between distinct values.

    The result is 0 for a digital input, which is 0 or one other value, and has no step that noise
    or drift could add.
    """
    distinct = np.unique(values[:: math.ceil(len(values) / MAX_SAMPLE_COUNT)])
    if np.count_nonzero(distinct) <= 1 and distinct[0] == 0:
        return 0.0
    if len(distinct) == 1:
        # A constant shows no step, so take the largest common one that it is a multiple of.
        value = float(distinct[0])
        steps = (step for step in COMMON_STEPS if abs(math.remainder(value, step)) < step / 1000)
        return next(steps, abs(value) / 1000) if abs(value) > 0.01 else abs(value) / 10
    return float(np.quantile(np.diff(distinct), 0.25, method="lower"))


def estimate_drift_extent(values: FloatArray, horizon: float) -> float:
    """Return how far a random walk like `values` goes in `horizon` samples."""
    means = [block.mean() for block in np.array_split(values, DRIFT_BLOCK_COUNT)]
    extent = DRIFT_DEVIATIONS * float(np.std(means)) * math.sqrt(horizon / len(values))
    return min(extent, MAX_DRIFT_NOISES * _estimate_noise(values))


def _estimate_noise(values: FloatArray) -> float:
    change = float(np.median(np.abs(np.diff(values[:MAX_SAMPLE_COUNT]))))
    return max(change, estimate_resolution(values)) or float(np.abs(values).max())


def infer_channel_scales(readings: FloatArray, limits: Sequence[float], horizon: float) -> Scale:
    """Return a scale that is centered on each column of `readings`.

    It covers `limits`, and the drift of `horizon` samples. A fault beyond it is clamped, and so
    cannot coarsen it.
    """
    quantizers = (_fit_quantizer(values, limits, horizon) for values in readings.T)
    offsets, steps = zip(*quantizers, strict=True)
    return Scale(
        offsets=offsets, step=steps[0], steps=steps if len(set(steps)) > 1 else (), top=MAX_CODE
    )


def _fit_quantizer(
    values: FloatArray, limits: Sequence[float], horizon: float
) -> tuple[float, float]:
    probabilities = [TRIMMED_FRACTION, 0.5, 1 - TRIMMED_FRACTION]
    low, center, high = np.quantile(values, probabilities, method="lower").tolist()
    covered_values = np.array([center + estimate_drift_extent(values, horizon), *limits])
    span = max(HEADROOM * (high - low), 2.1 * float(np.abs(covered_values - center).max()))
    min_step = span / MAX_CODE
    if not values.any():
        distances = np.abs(covered_values[covered_values != 0])
        step = max(min_step, min(ZERO_SIGNAL_STEP, distances.min(initial=np.inf) / NOISE_CODES))
    elif np.array_equal(values, values.round()):
        step = float(max(math.ceil(min_step), 1))  # an integer, so that a board needs no floats
    else:
        step = max(min_step, _estimate_noise(values) / NOISE_CODES)
    return center - ZERO_CODE * step, step
