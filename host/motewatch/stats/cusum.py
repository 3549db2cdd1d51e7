"""The path of a CUSUM on recorded scores."""

import numpy as np

from motewatch.common.array_types import FloatArray


def compute_cusum(scores: FloatArray) -> FloatArray:
    """Return s after each step of s <- max(s + score, 0), from s = 0."""
    sums = np.cumsum(scores)
    return np.asarray(sums - np.minimum.accumulate(np.minimum(sums, 0)))
