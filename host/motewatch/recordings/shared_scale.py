"""One quantizer step for all channels, with few codes, for rules that tabulate every code."""

import math

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.schema.signal import MAX_BITS, Scale, Signal

HEADROOM = 2  # the scale extends this many times the recorded range past each end of it
NOISE_ROWS = 10_000
CODES_PER_NOISE = 32  # codes per median difference of consecutive readings
MAX_STEP_FACTOR = 16  # times the finest step that spans the range
MAX_CODE = (1 << MAX_BITS) - 1
MIN_CODES = 256


def infer_shared_scale(readings: FloatArray, low: FloatArray, high: FloatArray) -> Scale:
    """Return a scale that covers `low` to `high` with HEADROOM, aligned to the readings' grid."""
    width = (1 + 2 * HEADROOM) * float((high - low).max())
    inliers = readings[((low <= readings) & (readings <= high)).all(axis=1)]
    if np.array_equal(readings, readings.round()):
        step = float(max(math.ceil(width / MAX_CODE), 1))  # an integer: the board needs no floats
        anchors = np.zeros(len(low))
    else:
        min_step = width / MAX_CODE or max(float(np.abs(high).max()), 1.0) / MAX_CODE
        noise = float(np.median(np.abs(np.diff(readings[:NOISE_ROWS], axis=0, prepend=0))))
        noise_step = min(noise / CODES_PER_NOISE, MAX_STEP_FACTOR * min_step)
        step = max(_estimate_grid_step(inliers[:, 0]), min_step, noise_step)
        anchors = inliers[0] if len(inliers) else low
    max_code = min(max(math.ceil(width / step), MIN_CODES - 1), MAX_CODE)
    offsets = anchors + step * np.round(((low + high) / 2 - anchors) / step - max_code / 2)
    return Scale(offsets=tuple(offsets.tolist()), step=step, top=max_code)


def widen_scale(signal: Signal) -> Signal:
    """Extend the scale to 16 bits if the feature ignores the mean, so that the mean may move."""
    if signal.is_mean_sensitive or signal.adc_bits:
        return signal
    scale = signal.scale
    offsets = tuple(offset - (MAX_CODE - scale.top) // 2 * scale.step for offset in scale.offsets)
    wide_scale = Scale(offsets=offsets, step=scale.step, top=MAX_CODE)
    return signal.model_copy(update={"scale": wide_scale})


def _estimate_grid_step(values: FloatArray) -> float:
    """Return the spacing of a grid that holds `values` within a quarter of a step, or 0."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return 0.0
    gaps = np.diff(distinct)
    grid_indices = np.concatenate([[0], np.round(gaps / gaps.min()).cumsum()])
    step = float((distinct[-1] - distinct[0]) / grid_indices[-1])
    return step if np.abs(distinct - distinct[0] - step * grid_indices).max() < step / 4 else 0.0
