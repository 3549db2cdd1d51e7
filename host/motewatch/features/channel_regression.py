"""The residual of each channel against the others."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from motewatch.features.graph import Feature
from motewatch.schema.features import MAX_COEFFICIENT, LinearCombination

MAX_RESIDUAL_RATIO = 0.7  # of the channel's deviation; a larger residual adds little to the level
MAX_SAMPLE_COUNT = 100_000
FOLD_COUNT = 5
WINSORIZED_DEVIATIONS = 6


@dataclass(frozen=True)
class ChannelResidual:
    """A channel's residual.

    Attributes:
        extractor: computes it; the channel itself is the first source.
        gain: the residual's change for one code of the channel.
        resolution: the residual's change for one step of each sensor, added in quadrature.
        inflation: its standard deviation on held-out data, over that on the fitted data.
    """

    extractor: LinearCombination
    gain: float
    resolution: float
    inflation: float


def fit_channel_residuals(channels: Sequence[Feature]) -> Iterator[ChannelResidual]:
    """Yield a ridge regression's residual for each channel that the others predict well.

    Row i of the inverse covariance matrix, over its diagonal item, holds the weights of channel
    i's residual. The ridge is the quantization variance, so exact copies of a channel are safe.
    """
    spreads = np.array([channel.spread for channel in channels])
    stride = math.ceil(len(channels[0].values) / MAX_SAMPLE_COUNT)
    points = np.column_stack([channel.values[::stride] - channel.center for channel in channels])
    points = (points / spreads).clip(-WINSORIZED_DEVIATIONS, WINSORIZED_DEVIATIONS)
    resolutions = np.array([channel.resolution for channel in channels]) / spreads
    ridge = np.diag(resolutions**2 / 12)

    def fit_weights(rows: np.ndarray) -> np.ndarray:
        precision = np.linalg.inv(np.cov(rows, rowvar=False) + ridge)
        return np.asarray(precision / np.diag(precision)[:, None])

    weights = fit_weights(points)
    fitted_deviations = np.hypot((points @ weights.T).std(axis=0), resolutions / math.sqrt(12))
    held_out = []
    for fold in np.array_split(np.arange(len(points)), FOLD_COUNT):
        others = np.delete(points, fold, axis=0)
        held_out.append((points[fold] - others.mean(axis=0)) @ fit_weights(others).T)
    deviations = np.maximum(np.concatenate(held_out).std(axis=0), fitted_deviations)
    for position in np.flatnonzero(deviations < MAX_RESIDUAL_RATIO).tolist():
        order = [position, *(index for index in range(len(channels)) if index != position)]
        code_weights = (weights[position] * spreads[position] / spreads)[order]
        exponent = math.floor(math.log2(MAX_COEFFICIENT / np.abs(code_weights).max()))
        # The sum has `exponent` - 7 fractional bits, and keeps one of them if it has any.
        shift = max(exponent - 8, 0)
        gain = 2.0 ** (exponent - 7 - shift)
        extractor = LinearCombination(
            sources=tuple(channels[index].index for index in order),
            centers=tuple(channels[index].center for index in order),
            weights=tuple(np.round(code_weights * 2.0**exponent).astype(int).tolist()),
            shift=shift,
        )
        resolution = gain * spreads[position] * np.linalg.norm(weights[position] * resolutions)
        inflation = deviations[position] / fitted_deviations[position]
        yield ChannelResidual(extractor, gain, float(resolution), float(inflation))
