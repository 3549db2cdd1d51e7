"""The features of a classifier from recordings, and their sums over each window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.features.candidates import (
    MAX_DETAILED_CHANNEL_COUNT,
    SCALE_SHIFT,
    FeatureOptions,
    add_scaled_channel,
)
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.features.spectral import (
    MIN_FRAME_SHIFT,
    WIDE_BAND_FRACTIONS,
    add_band_features,
    choose_frame_layout,
)
from motewatch.features.vibration import find_vibrating_channels, is_broadband
from motewatch.rules.feature_classifier import compute_sum_shift
from motewatch.schema.features import (
    LOG_CODES_PER_OCTAVE,
    MAX_COEFFICIENT,
    BandEnergies,
    BlockMean,
    BlockVariation,
)

MAX_BLOCK_SHIFT = 12
MAX_UNUSED_FRACTION = 1 / 8  # of a window, that its whole blocks may leave out
MIN_COARSE_COUNT = 4  # of block means in a window, for their variation
MIN_VIBRATION_SAMPLE_COUNT = 512
HELD_VARIATION_OCTAVES = 0.25  # a held reading that starts to flicker raises variation by 1 octave


@dataclass(frozen=True)
class Candidate:
    """A feature that a classifier may use.

    Attributes:
        role: a `primary` feature is always used, and an `optional` one if it separates states. A
            `wide` band is also used if there is room, since it reveals an unknown spectrum.
        min_deviation: the least standard deviation that its sensor can resolve, in its codes.
    """

    feature: Feature
    role: Literal["primary", "wide", "optional"]
    min_deviation: float = 1.0


def add_state_candidates(
    graph: FeatureGraph,
    options: FeatureOptions,
    window: int,
    state_segments: Sequence[Sequence[int]],
    front_end: str | None,
) -> list[Candidate]:
    """Add each channel's mean, variation and band energies to a graph with no extractor yet.

    Args:
        graph: Its normal segments are the recordings of all states.
        options: What is known of the sensor.
        window: The samples for each decision. No feature has a longer block.
        state_segments: For each state, the indices of its segments.
        front_end: "mean" selects only the means, "spread" all but them, and None all but the
            means of a vibration, which are its mounting.
    """
    channels = [add_scaled_channel(graph, k, options) for k in range(len(options.resolutions))]
    if front_end == "mean" or window == 1:
        return [_add_mean(graph, channel, window) for channel in channels]
    vibrating: set[int] = set()
    broadband: set[int] = set()
    for indices in state_segments:
        state = [
            replace(item, normal_segments=[item.normal_segments[index] for index in indices])
            for item in channels
        ]
        if len(state[0].values) >= MIN_VIBRATION_SAMPLE_COUNT:
            vibrating.update(find_vibrating_channels(state, options.rate_hz))
            broadband.update(item.channel for item in state if is_broadband(item, options.rate_hz))
    candidates = []
    for channel in channels:
        if front_end is None and channel.channel not in vibrating:
            candidates.append(_add_mean(graph, channel, window))
        candidates.append(_add_variation(graph, channel, window))
        if len(channels) <= MAX_DETAILED_CHANNEL_COUNT:
            candidates += _add_coarse_variations(graph, channel, window)
            if channel.channel in vibrating | broadband:
                candidates += _add_bands(graph, channel, channels, window, options.rate_hz)
    return candidates


def compute_window_sums(feature: Feature, segments: Sequence[CodeArray], window: int) -> FloatArray:
    """Return what `classifier_kernels.add_window_values` gives for each window of `segments`."""
    count, sums = window >> feature.block_shift, []
    for codes, values in zip(segments, feature.normal_segments, strict=True):
        starts = np.arange(len(codes) // window) * window >> feature.block_shift
        totals = np.cumulative_sum(values, dtype=np.int64, include_initial=True)
        sums.append(totals[starts + count] - totals[starts] >> compute_sum_shift(count))
    return np.concatenate(sums, dtype=float)


def get_sum_gain(feature: Feature, window: int) -> float:
    """Return the change of a window's sum for one code of the feature, from 0.5 to 1."""
    count = window >> feature.block_shift
    return count / (1 << compute_sum_shift(count))


def _add_mean(graph: FeatureGraph, channel: Feature, window: int) -> Candidate:
    min_deviation = max(channel.resolution / math.sqrt(12 * window), channel.held_resolution / 3)
    feature = replace(channel, label="mean")
    if shift := min((window & -window).bit_length() - 1, MAX_BLOCK_SHIFT):
        extractor = BlockMean(sources=(channel.index,), shift=shift)
        [feature] = graph.add_extractor(extractor, label="mean")
    return Candidate(feature, "primary", min_deviation)


def _add_variation(graph: FeatureGraph, source: Feature, window: int) -> Candidate:
    """Add the variation in the longest blocks that nearly fill a window."""
    count = window >> source.block_shift
    shifts = range(2, min(count.bit_length(), MAX_BLOCK_SHIFT + 1))
    fitting = [shift for shift in shifts if count % (1 << shift) <= MAX_UNUSED_FRACTION * count]
    floor = int(min(max(source.resolution, 1), MAX_COEFFICIENT))
    [feature] = graph.add_extractor(
        BlockVariation(sources=(source.index,), shift=max(fitting, default=1), floor=floor),
        label=f"variation of means of {1 << source.block_shift}"
        if source.block_shift
        else "variation",
        is_magnitude=True,
    )
    octaves = HELD_VARIATION_OCTAVES if source.held_resolution else 0
    role: Literal["primary", "optional"] = "optional" if source.block_shift else "primary"
    return Candidate(feature, role, octaves * LOG_CODES_PER_OCTAVE)


def _add_coarse_variations(graph: FeatureGraph, source: Feature, window: int) -> list[Candidate]:
    candidates = []
    while window >> source.block_shift + SCALE_SHIFT >= MIN_COARSE_COUNT:
        extractor = BlockMean(sources=(source.index,), shift=SCALE_SHIFT)
        [source] = graph.add_extractor(extractor, resolution=source.resolution / 2)
        candidates.append(_add_variation(graph, source, window))
    return candidates


def _add_bands(
    graph: FeatureGraph,
    channel: Feature,
    channels: Sequence[Feature],
    window: int,
    rate_hz: float | None,
) -> list[Candidate]:
    layout = choose_frame_layout(channels, rate_hz)
    if layout is None:
        return []
    excess = max(layout.block_shift - (window.bit_length() - 1), 0)
    if (frame_shift := layout.frame_shift - excess) < MIN_FRAME_SHIFT:
        return []
    layout = replace(layout, frame_shift=frame_shift, block_shift=layout.block_shift - excess)
    features = add_band_features(graph, channel, layout, rate_hz)
    extractor = graph.extractors[-1][1]
    assert isinstance(extractor, BandEnergies)
    edges = (int(fraction * 2 ** (frame_shift - 1)) for fraction in WIDE_BAND_FRACTIONS)
    wide_bands = set(pairwise([1, *edges]))
    return [
        Candidate(feature, "wide" if band[:2] in wide_bands else "optional")
        for feature, band in zip(features, extractor.bands, strict=True)
    ]
