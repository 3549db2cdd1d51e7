"""The features that a recording can support, at the time scales that a board can compute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.features.channel_regression import fit_channel_residuals
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.features.operating_modes import CODES_PER_DEVIATION, fit_operating_modes
from motewatch.features.periodicity import estimate_period
from motewatch.features.spectral import (
    FrameLayout,
    add_band_features,
    add_impact_feature,
    choose_frame_layout,
)
from motewatch.features.vibration import find_vibrating_channels, is_broadband
from motewatch.schema.features import (
    HEADROOM,
    LOG_CODES_PER_OCTAVE,
    MAX_CODE,
    MAX_COEFFICIENT,
    NOISE_CODES,
    BlockMean,
    BlockVariation,
    Distance,
    ModeResiduals,
    ScaledChannel,
)

SCALE_SHIFT = 2  # each time scale is 4 times the one before
SCALE_COUNT = 6
VARIATION_SCALE_COUNT = 4  # of the inputs of variation
VARIATION_SHIFT_STEPS = (0, 1, 2, 4, 6)  # from its shortest block; odd ones on the samples only
MIN_VALUE_COUNT = 48  # of a feature in the normal recordings
# Below this rate a machine's harmonics alias, and one axis's spectrum mostly shows its mounting.
MIN_SINGLE_AXIS_SPECTRUM_RATE_HZ = 500
MAX_VALUE_RATE_HZ = 8000  # of the finest scale over all channels, which an RP2040 scores with ease
MAX_DETAILED_CHANNEL_COUNT = 8  # with more channels, only the samples' own variation is watched
MIN_DISTANCE_INPUT_COUNT = 3
DISTANCE_CODES = 64  # for one standard deviation of an input
HELD_FRACTION = 0.5  # of samples equal to the one before, above which noise is no dither
VIBRATION_LEVEL_DEVIATIONS = 4  # a smaller shift of a vibration's offset is not a fault
VIBRATION_FALL_OCTAVES = math.log2(3)  # nor is a smaller fall of one axis, watched alone


@dataclass(frozen=True)
class FeatureOptions:
    """What is known of the sensor, and the user's choices.

    Attributes:
        resolutions: for each channel, the codes in one step of the sensor; 0 for a digital input.
        level_margins: for each channel, the codes by which its level may drift in any case.
        watches_level: True or False overrides the rule that a vibration's level is not watched.
        min_block: the fewest samples in the finest time scale.
        drift_extents: for each channel, the codes that it may move by without being clamped.
    """

    resolutions: FloatArray
    rate_hz: float | None
    level_margins: FloatArray
    watches_level: bool | None = None
    min_block: int = 1
    drift_extents: FloatArray | None = None


@dataclass(frozen=True)
class Candidates:
    """The features to calibrate.

    Attributes:
        base_shift: the base-2 logarithm of the samples in the finest time scale.
        features: those that charts may watch.
        levels: the means of the channels at each scale, whose prediction residuals may be added.
        finest_levels: each channel at the finest scale.
        vibrating_channels: the channels that were taken for a vibration.
    """

    base_shift: int
    features: list[Feature] = field(default_factory=list)
    levels: list[Feature] = field(default_factory=list)
    finest_levels: list[Feature] = field(default_factory=list)
    vibrating_channels: list[int] = field(default_factory=list)


def add_candidate_features(graph: FeatureGraph, options: FeatureOptions) -> Candidates:
    """Add every candidate feature to `graph`, which has no extractor yet."""
    channels = [
        add_scaled_channel(graph, index, options) for index in range(len(options.resolutions))
    ]
    block = max((options.rate_hz or 1) * len(channels) / MAX_VALUE_RATE_HZ, options.min_block)
    base_shift = max(min(math.ceil(math.log2(block)), 10), 0)
    while base_shift and channels[0].count_blocks(base_shift + SCALE_SHIFT) < MIN_VALUE_COUNT:
        base_shift -= 1
    vibrating = [] if options.watches_level else find_vibrating_channels(channels, options.rate_hz)
    candidates = Candidates(base_shift, vibrating_channels=vibrating)
    input_count = VARIATION_SCALE_COUNT if len(channels) <= MAX_DETAILED_CHANNEL_COUNT else 1
    spectral = [
        channel.channel
        for channel in channels
        if len(channels) <= MAX_DETAILED_CHANNEL_COUNT
        and options.resolutions[channel.channel]
        and (channel.channel in vibrating or is_broadband(channel, options.rate_hz))
    ]
    if len(spectral) == 1 and (options.rate_hz or 0) < MIN_SINGLE_AXIS_SPECTRUM_RATE_HZ:
        spectral = []
    layout = choose_frame_layout(channels, options.rate_hz) if spectral else None
    vibration_features, quiet_channels = [], []
    for channel in channels:
        is_vibrating = channel.channel in vibrating
        if is_vibrating:
            margin = max(VIBRATION_LEVEL_DEVIATIONS * channel.spread, *channel.min_margins)
            channel = replace(channel, min_margins=(margin, margin))
        means = _add_means(graph, channel, base_shift)
        candidates.finest_levels.append(means[0])
        fall_margin = (
            VIBRATION_FALL_OCTAVES * LOG_CODES_PER_OCTAVE * (vibrating == [channel.channel])
        )
        inputs = [channel, *(mean for mean in means if mean.block_shift >= SCALE_SHIFT)]
        min_input_shift = 0
        if layout and channel.channel in spectral:
            candidates.features.extend(
                _add_spectral_features(graph, channel, layout, options.rate_hz)
            )
            if layout.replaces_variation:
                min_input_shift = layout.frame_shift - SCALE_SHIFT
                if layout.block_shift > layout.frame_shift:  # this sees the skipped samples too
                    candidates.features.extend(_add_variations(graph, [channel], base_shift)[:1])
        variations = _add_variations(
            graph, inputs[:input_count], base_shift, fall_margin, min_input_shift
        )
        candidates.features.extend(variations)
        if is_vibrating:
            vibration_features += variations
        if options.watches_level is False or (is_vibrating and len(vibrating) % 3 == 0):
            continue  # the offsets of an accelerometer's axes are its tilt
        candidates.features.extend(means)
        if not is_vibrating:
            quiet_channels.append(channel)
            candidates.levels.extend(means)
            candidates.features.extend(add_mode_residuals(graph, means[:1]))
    for block_shift in sorted({feature.block_shift for feature in vibration_features}):
        group = [feature for feature in vibration_features if feature.block_shift == block_shift]
        residuals = add_mode_residuals(graph, group)
        candidates.features.extend(residuals + add_distance(graph, residuals))
    if len(quiet_channels) > 1:
        candidates.features.extend(_add_channel_residuals(graph, quiet_channels, base_shift))
    return candidates


def add_scaled_channel(graph: FeatureGraph, index: int, options: FeatureOptions) -> Feature:
    """Add a channel, centered, and amplified so that its means keep some fractional bits."""
    codes = np.concatenate([segment[:, index] for segment in graph.normal_codes], dtype=np.int32)
    resolution = options.resolutions[index]
    low, center, high = np.quantile(codes, [0.001, 0.5, 0.999], method="lower")
    changes = np.abs(np.diff(codes))
    noise = max(np.median(changes), resolution, 1 / NOISE_CODES)
    drift = 0 if options.drift_extents is None else options.drift_extents[index]
    max_gain = min(NOISE_CODES / noise, MAX_CODE / max(HEADROOM * (high - low + 1), 2 * drift))
    gain = 1 << max(int(max_gain).bit_length() - 1, 0)
    # A signal that holds its value can move to the next one for good, with no warning in its noise.
    is_held = np.mean(changes == 0) > HELD_FRACTION and changes.var() <= codes.var()
    margin = gain * max(resolution * is_held, options.level_margins[index])
    extractor = ScaledChannel(channel=index, center=center, gain=gain << 4, shift=4)
    return graph.add_extractor(
        extractor,
        gain=gain,
        resolution=max(gain * (resolution or np.ptp(codes)), 1),
        min_margins=(margin, margin),
        held_resolution=gain * resolution * is_held,
        period=estimate_period([segment[:, index] for segment in graph.normal_codes]) or 0,
    )[0]


def _add_means(graph: FeatureGraph, source: Feature, base_shift: int) -> list[Feature]:
    """Add the means of `source` at each time scale, and return them from the finest up."""
    means = [] if base_shift else [source]
    label = "mean" if source.label == "level" else source.label
    shift = base_shift or SCALE_SHIFT
    while len(means) < SCALE_COUNT and source.count_blocks(shift) >= MIN_VALUE_COUNT:
        extractor = BlockMean(sources=(source.index,), shift=shift)
        resolution = max(source.resolution / 2 ** (shift / 2), 1)
        [source] = graph.add_extractor(
            extractor, label=label, resolution=resolution, min_margins=source.min_margins
        )
        means.append(source)
        shift = SCALE_SHIFT
    return means


def _add_variations(
    graph: FeatureGraph,
    inputs: Sequence[Feature],
    base_shift: int,
    fall_margin: float = 0,
    min_input_shift: int = 0,
) -> list[Feature]:
    """Add the variation of each input from `min_input_shift` up, in blocks of several lengths."""
    variations = []
    for source in (item for item in inputs if item.block_shift >= min_input_shift):
        typical_change = np.median(np.abs(np.diff(source.values)))
        # The floor keeps one step of the sensor from being a large ratio.
        floor = int(min(max(inputs[0].resolution / 2, typical_change / 16, 1), MAX_COEFFICIENT))
        # A held value may begin or cease to flicker between two steps.
        flicker = LOG_CODES_PER_OCTAVE * math.log2(1 + inputs[0].held_resolution / 2 / floor)
        first_shift = max(SCALE_SHIFT, base_shift - source.block_shift)
        for shift in (first_shift + step for step in VARIATION_SHIFT_STEPS):
            if source.block_shift and shift % SCALE_SHIFT != first_shift % SCALE_SHIFT:
                continue
            if source.count_blocks(shift) < MIN_VALUE_COUNT or shift > 12:
                break
            relative_step = inputs[0].resolution / ((floor + typical_change) * ((1 << shift) - 1))
            variations += graph.add_extractor(
                BlockVariation(sources=(source.index,), shift=shift, floor=floor),
                label="variation" if source.family == "level" else source.label,
                family=f"variation of {source.family} at 2**{source.block_shift}",
                gain=1,
                resolution=max(LOG_CODES_PER_OCTAVE * math.log2(1 + relative_step), 1),
                is_magnitude=True,
                allows_random_walk=False,
                min_margins=(max(fall_margin, flicker), flicker),
            )
    return variations


def _add_spectral_features(
    graph: FeatureGraph, channel: Feature, layout: FrameLayout, rate_hz: float | None
) -> list[Feature]:
    """Add a channel's bands, within each operating mode if it has several, and its impacts."""
    bands = add_band_features(graph, channel, layout, rate_hz)
    if residuals := add_mode_residuals(graph, bands):
        bands = [
            replace(residual, label=band.label)
            for residual, band in zip(residuals, bands, strict=True)
        ]
    if not layout.has_envelope:
        return bands
    return [*bands, add_impact_feature(graph, channel)]


def add_mode_residuals(
    graph: FeatureGraph, features: Sequence[Feature], extractor: ModeResiduals | None = None
) -> list[Feature]:
    extractor = extractor or fit_operating_modes(features)
    if extractor is None:
        return []
    residuals = graph.add_extractor(extractor, label="operating_mode", allows_random_walk=False)
    gains = np.array(extractor.modes)[:, :, 1].max(axis=0) / 256
    return [
        replace(
            residual,
            family=f"modes of {source.family}",
            gain=1,
            resolution=min(max(source.resolution * gain, 1), 2 * CODES_PER_DEVIATION),
            min_margins=(gain * source.min_margins[0], gain * source.min_margins[1]),
        )
        for residual, source, gain in zip(residuals, features, gains, strict=True)
    ]


def _add_channel_residuals(
    graph: FeatureGraph, channels: Sequence[Feature], base_shift: int
) -> list[Feature]:
    features = []
    innovations = {channel.channel: channel for channel in channels}
    for residual in fit_channel_residuals(channels):
        [feature] = graph.add_extractor(
            residual.extractor,
            label="channel_residual",
            family="channel residual",
            gain=residual.gain,
            resolution=max(residual.resolution, 1),
        )
        # The weights were fitted to these samples, so new ones lie further out.
        margin = 3 * (residual.inflation - 1) * feature.spread
        feature = replace(feature, min_margins=(margin, margin))
        innovations[feature.channel] = feature
        features += _add_means(graph, feature, base_shift)
        features += _add_variations(graph, [feature], base_shift)
    for distance in add_distance(graph, list(innovations.values())):
        features += _add_means(graph, distance, base_shift)
    return features


def add_distance(graph: FeatureGraph, inputs: Sequence[Feature]) -> list[Feature]:
    """Add the sum of the squared standardized inputs, which sees a small change in many of them."""
    if len(inputs) < MIN_DISTANCE_INPUT_COUNT:
        return []
    deviations = np.array([math.hypot(item.spread, item.resolution / 2) for item in inputs])
    gains = (256 * DISTANCE_CODES / deviations).clip(1, MAX_COEFFICIENT).astype(int).tolist()
    extractor = Distance(
        sources=tuple(item.index for item in inputs),
        coefficients=tuple((item.center, gain) for item, gain in zip(inputs, gains, strict=True)),
        shift=len(inputs).bit_length() + 1,
    )
    margins = np.array([max(item.min_margins) for item in inputs]) / deviations
    margin = ((1 + margins / 3) ** 2 - 1).sum() * DISTANCE_CODES**2 / 2**extractor.shift
    return graph.add_extractor(
        extractor,
        label="distance",
        family="distance",
        gain=1,
        resolution=1,
        is_magnitude=True,
        allows_random_walk=False,
        min_margins=(math.inf, margin),
    )
