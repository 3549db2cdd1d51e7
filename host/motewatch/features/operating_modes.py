"""Operating modes: well-separated clusters of normal feature values."""

import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.cluster.vq import kmeans2

from motewatch.common.array_types import FloatArray
from motewatch.features.graph import Feature
from motewatch.schema.features import MAX_COEFFICIENT, ModeResiduals

MAX_MODE_COUNT = 8
MAX_SAMPLE_COUNT = 2048
MAX_NOISE_COUNT = 100_000
MIN_MODE_FRACTION = 0.02  # a rarer cluster is a transition between modes
MIN_MODE_SIZE = 16
MAX_TRANSITION_FRACTION = 0.1
MIN_SEPARATION = 3  # the distance between two modes, over the sum of their standard deviations
CODES_PER_DEVIATION = 256
MAD_TO_DEVIATION = 1.4826


def fit_operating_modes(features: Sequence[Feature]) -> ModeResiduals | None:
    """Return the most modes that k-means separates in the features, or None if there is one.

    The features share a block length.
    """
    points = np.column_stack([feature.values for feature in features]).astype(float)
    resolutions = np.array([feature.resolution for feature in features])
    # Modes last, so consecutive values differ by the noise within a mode. It is the unit here.
    units = np.maximum(_estimate_deviation(np.diff(points[:MAX_NOISE_COUNT], axis=0)), resolutions)
    rng = np.random.default_rng(0)
    points = points[rng.choice(len(points), min(len(points), MAX_SAMPLE_COUNT), False)] / units
    modes: list[FloatArray] = []
    for cluster_count in range(2, min(MAX_MODE_COUNT, len(np.unique(points, axis=0))) + 1):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster
            _, labels = kmeans2(points, cluster_count, minit="++", rng=rng)
        min_size = max(MIN_MODE_FRACTION * len(points), MIN_MODE_SIZE)
        clusters = [points[labels == label] for label in range(cluster_count)]
        clusters = [cluster for cluster in clusters if len(cluster) >= min_size]
        if (
            len(clusters) > max(len(modes), 1)
            and sum(map(len, clusters)) >= (1 - MAX_TRANSITION_FRACTION) * len(points)
            and all(
                _are_separated(*pair, (resolutions / units).max())
                for pair in combinations(clusters, 2)
            )
        ):
            modes = clusters
    if not modes:
        return None
    parameters = []
    for cluster in (units * cluster for cluster in modes):
        deviations = np.hypot(_estimate_deviation(cluster), resolutions / 2)
        gains = (256 * CODES_PER_DEVIATION / deviations).clip(1, MAX_COEFFICIENT)
        pairs = np.column_stack([np.median(cluster, axis=0), gains]).astype(int)
        parameters.append(tuple(map(tuple, pairs.tolist())))
    return ModeResiduals(
        sources=tuple(feature.index for feature in features), modes=tuple(parameters)
    )


def _are_separated(first: FloatArray, second: FloatArray, resolution: float) -> bool:
    difference = np.median(second, axis=0) - np.median(first, axis=0)
    distance = float(np.linalg.norm(difference))
    widths = (_estimate_deviation(cluster @ difference) for cluster in (first, second))
    return bool(distance**2 > MIN_SEPARATION * (sum(widths) + resolution * distance))


def _estimate_deviation(points: FloatArray) -> FloatArray:
    """Return the standard deviation of each column, from the median absolute deviation."""
    deviations = np.abs(points - np.median(points, axis=0))
    return np.asarray(MAD_TO_DEVIATION * np.median(deviations, axis=0))
