"""Features of a vibration that do not depend on the orientation of its sensor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.features.candidates import (
    Candidates,
    FeatureOptions,
    add_distance,
    add_mode_residuals,
)
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.features.operating_modes import CODES_PER_DEVIATION, fit_operating_modes
from motewatch.features.spectral import add_band_features, choose_frame_layout
from motewatch.schema.features import LOG_CODES_PER_OCTAVE, MAX_COEFFICIENT, ModeResiduals, PowerSum

AXIS_COUNT = 3
# On another mount, power moves between the axes in ways that the recorded unit cannot show.
AXIS_MARGINS = (LOG_CODES_PER_OCTAVE / 6,) * 2  # 1 dB
TOTAL_PREFIX = "total "  # of a family


def group_axes(vibrating_channels: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the channels of each sensor that has two or three vibrating axes."""
    count = len(vibrating_channels)
    if count != 2 and count % AXIS_COUNT:
        return []
    return list(batched(vibrating_channels, AXIS_COUNT, strict=False))


def replace_axis_features(
    graph: FeatureGraph,
    candidates: Candidates,
    options: FeatureOptions,
    axes: Sequence[int],
    steps: FloatArray,
) -> None:
    """Replace the features of `axes` by those that a node can learn in any orientation.

    The total power over the axes is the trace of a covariance matrix, which a rotation leaves
    unchanged. So the offset that a node learns in one operating mode holds in every other. That of
    one axis does not, so a node watches its variation only in the mode that it learned. `steps`
    has the size of each channel's codes.
    """
    octaves = np.log2([graph.features[axis].gain / steps[axis] for axis in axes])
    attenuations = (LOG_CODES_PER_OCTAVE * (octaves - octaves.min())).round().astype(int).tolist()
    variations = defaultdict(list)
    kept = []
    for feature in candidates.features:
        if feature.channel not in axes or feature.family in ("level", "impacts"):
            kept.append(feature)
        elif feature.label == "variation":
            variations[feature.block_shift, feature.family].append(feature)
    totals = defaultdict(list)
    single_axes: dict[int, list[Feature]] = defaultdict(list)
    for (block_shift, _), features in variations.items():
        if len(features) == len(axes):
            totals[block_shift].append(_add_total(graph, features, attenuations))
        single_axes[block_shift] += [replace(item, min_margins=AXIS_MARGINS) for item in features]
    for block_shift, features in totals.items():
        residuals, axis_features = add_mode_residuals(graph, features), single_axes[block_shift]
        if residuals:
            axis_features = _add_axis_residuals(graph, features, axis_features)
        else:
            axis_features = _add_standardized_axes(graph, axis_features)
        kept += features + residuals + axis_features + add_distance(graph, axis_features)
    if bands := [
        _add_total(graph, item, attenuations) for item in _add_bands(graph, options, axes)
    ]:
        residuals = add_mode_residuals(graph, bands) or bands
        kept += [replace(a, label=b.label) for a, b in zip(residuals, bands, strict=True)]
    candidates.features[:] = kept


def _add_axis_residuals(
    graph: FeatureGraph, totals: list[Feature], axis_features: list[Feature]
) -> list[Feature]:
    """Add the axes' residuals in the mode that the totals select, by their much larger gains."""
    count, extractor = len(totals), fit_operating_modes(totals + axis_features)
    if extractor is None:
        return []
    modes = np.array(extractor.modes)
    modes[:, :count, 1] *= MAX_COEFFICIENT // modes[:, :count, 1].max()
    extractor = ModeResiduals(sources=extractor.sources, modes=modes.tolist())
    return add_mode_residuals(graph, totals + axis_features, extractor)[count:]


def _add_standardized_axes(graph: FeatureGraph, features: list[Feature]) -> list[Feature]:
    """Add the axes' residuals in a single mode, whose gains a node can then change."""
    gains = [256 * CODES_PER_DEVIATION / item.spread for item in features]
    mode = tuple(
        (item.center, int(np.clip(gain, 1, MAX_COEFFICIENT)))
        for item, gain in zip(features, gains, strict=True)
    )
    extractor = ModeResiduals(sources=tuple(item.index for item in features), modes=(mode,))
    residuals = add_mode_residuals(graph, features, extractor)
    return [replace(residual, label="variation") for residual in residuals]


def _add_total(
    graph: FeatureGraph, features: Sequence[Feature], attenuations: list[int]
) -> Feature:
    extractor = PowerSum(
        sources=tuple(item.index for item in features), attenuations=tuple(attenuations)
    )
    return graph.add_extractor(extractor, family=TOTAL_PREFIX + features[0].family)[0]


def _add_bands(
    graph: FeatureGraph, options: FeatureOptions, axes: Sequence[int]
) -> list[tuple[Feature, ...]]:
    """Add the same bands to each axis, chosen on their mean spectrum, and return them by band."""
    channels = graph.features[: len(graph.channels)]
    layout = choose_frame_layout(channels, options.rate_hz)
    if layout is None:
        return []
    segments = [segment for axis in axes for segment in channels[axis].normal_segments]
    pooled = replace(channels[axes[0]], normal_segments=segments)
    bands = [add_band_features(graph, pooled, layout, options.rate_hz)]
    extractor = graph.extractors[-1][1]
    for axis in axes[1:]:
        bands.append(graph.add_extractor(extractor.model_copy(update={"sources": (axis,)})))
    return list(zip(*bands, strict=True))
