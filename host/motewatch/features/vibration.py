"""Tells a vibration, whose offset means little, from a signal whose level is the measurement."""

from collections.abc import Sequence

import numpy as np

from motewatch.common.array_types import IntArray
from motewatch.features.graph import Feature

MIN_VIBRATION_RATE_HZ = 50
MAX_FRAME_LENGTH = 512
MAX_FRAME_COUNT = 256
LOW_BIN_COUNT = 3
# Bounds on the power density near 0 Hz over the mean density, which is 1 for white noise.
MAX_OSCILLATING_RATIO = 0.4
MAX_AXIS_RATIO = 8
MAX_ALTERNATING_CORRELATION = -0.25
MIN_BROADBAND_RATE_HZ = 1000
BROADBAND_FRAME_LENGTH = 256
MIN_BROADBAND_FRACTION = 0.1  # of a channel's variance, that lies within such frames


def find_vibrating_channels(channels: Sequence[Feature], rate_hz: float | None) -> list[int]:
    """Return the channels of a vibration: none, unless at least one of them oscillates.

    A channel oscillates if it has much less power near 0 Hz than white noise does. If the rate is
    unknown, a duty cycle would pass for that, so consecutive samples must alternate too.
    """
    if rate_hz is not None and rate_hz < MIN_VIBRATION_RATE_HZ:
        return []
    ratios, correlations = np.transpose([_measure_spectrum(channel) for channel in channels])
    is_oscillating = ratios < MAX_OSCILLATING_RATIO
    if rate_hz is None:
        is_oscillating &= correlations < MAX_ALTERNATING_CORRELATION
    axes = np.flatnonzero(ratios < MAX_AXIS_RATIO)
    if is_oscillating.any() and len(axes) % 3 == 0:
        return [int(index) for index in axes]
    return [int(index) for index in np.flatnonzero(is_oscillating)]


def is_broadband(channel: Feature, rate_hz: float | None) -> bool:
    """Return True if a channel is sampled at kilohertz rates, and is more than a slow level."""
    if (rate_hz or 0) < MIN_BROADBAND_RATE_HZ or channel.held_resolution:
        return False
    codes = _split_frames(channel, BROADBAND_FRAME_LENGTH)
    return bool(codes.var(axis=1).mean() > MIN_BROADBAND_FRACTION * codes.var())


def _split_frames(channel: Feature, max_length: int) -> IntArray:
    length = min(max_length, len(channel.values) // 16)
    codes = channel.values[: len(channel.values) // length * length].reshape(-1, length)
    return codes[:: -(-len(codes) // MAX_FRAME_COUNT)]


def _measure_spectrum(channel: Feature) -> tuple[float, float]:
    """Return the relative power density near 0 Hz, and the lag-1 autocorrelation."""
    codes = _split_frames(channel, MAX_FRAME_LENGTH)
    frames = codes - codes.mean(axis=1, keepdims=True)
    power = (np.abs(np.fft.rfft(frames * np.hanning(codes.shape[1]))) ** 2).mean(axis=0)[1:]
    if not power.any():
        return np.inf, 1.0
    correlation = (frames[:, 1:] * frames[:, :-1]).sum() / (frames**2).sum()
    return float(power[:LOW_BIN_COUNT].mean() / power.mean()), float(correlation)
