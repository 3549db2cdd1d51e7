"""Ranges and clipping that are robust to outliers."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import FloatArray

OUTLIER_FRACTION = 0.001  # of the samples, in each tail


def compute_quantile_range(
    samples: ArrayLike, method: Literal["linear", "nearest"] = "linear"
) -> FloatArray:
    """Return the quantiles at OUTLIER_FRACTION and 1 - OUTLIER_FRACTION, by NumPy's `method`."""
    probabilities = [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]
    return np.asarray(np.quantile(np.asarray(samples), probabilities, method=method))


def compute_trimmed_range(samples: FloatArray) -> FloatArray:
    """Return each column's minimum and maximum without the extreme OUTLIER_FRACTION of each tail.

    Unlike a quantile, this ignores at least one sample per tail, given three or more rows.
    """
    trim_count = min(math.ceil(OUTLIER_FRACTION * len(samples)), (len(samples) - 1) // 2)
    ranks = [trim_count, len(samples) - 1 - trim_count]
    return np.partition(samples, ranks, axis=0)[ranks]


def winsorize_samples(samples: FloatArray) -> FloatArray:
    """Return `samples` clipped to their `compute_quantile_range`."""
    low, high = compute_quantile_range(samples)
    return np.asarray(samples.clip(low, high))
