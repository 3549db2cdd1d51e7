"""The spectra that explain a design: of its normal recordings, and of a log over time."""

from collections.abc import Sequence

import numpy as np

from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.schema.features import BandEnergies, BaseExtractor, ScaledChannel
from motewatch.schema.signal import Scale

MAX_ANALYZED_FRAME_COUNT = 2048
DISPLAY_FRAME_FACTOR = 4  # a displayed spectrum is this many times finer than the board's
MIN_DISPLAY_FRAME_COUNT = 16
DISPLAY_RANGE_DB = 120


def sample_frames(segments: Sequence[CodeArray | FloatArray], length: int) -> FloatArray:
    """Return evenly spaced frames, none of which spans two segments."""
    frames = np.concatenate(
        [item[: len(item) // length * length].reshape(-1, length) for item in segments]
    )
    return frames[:: len(frames) // MAX_ANALYZED_FRAME_COUNT + 1].astype(float)


def compute_densities(frames: FloatArray, taper_shift: int = 0) -> FloatArray:
    """Return each frame's power density at a rate of 1, under the window of `BandEnergies`.

    The bins run from 0 up to the Nyquist frequency, which is left out.
    """
    from scipy.signal import periodogram  # slow to import

    return np.asarray(periodogram(frames, window=("tukey", 2**-taper_shift))[1][:, :-1])


def convert_to_decibels(powers: FloatArray) -> FloatArray:
    """Return 10 log10 of `powers`, limited to DISPLAY_RANGE_DB below the largest."""
    floor = np.nanmax(powers, initial=0) * 10 ** (-DISPLAY_RANGE_DB / 10) or 1e-300
    return np.asarray(10 * np.log10(np.maximum(powers, floor)))


def find_band_extractors(extractors: Sequence[BaseExtractor]) -> dict[int, BandEnergies]:
    """Return a rule's band extractors by channel. A rule's first features are its channels."""
    return {
        source.channel: extractor
        for extractor in extractors
        if isinstance(extractor, BandEnergies)
        and isinstance(source := extractors[extractor.sources[0]], ScaledChannel)
    }


def measure_normal_spectra(
    extractors: Sequence[BaseExtractor],
    segments: Sequence[CodeArray],
    scale: Scale,
    rate_hz: float | None,
) -> list[list[float]]:
    """Return each channel's mean power density, in dB of its squared unit per hertz.

    The bins are evenly spaced from 0 Hz to the Nyquist frequency, which is left out. A channel
    without bands has none.
    """
    spectra: list[list[float]] = [[] for _ in scale.offsets]
    for channel, extractor in find_band_extractors(extractors).items():
        codes = [segment[:, channel] for segment in segments]
        frames = sample_frames(codes, DISPLAY_FRAME_FACTOR << extractor.frame_shift)
        if len(frames) < MIN_DISPLAY_FRAME_COUNT:
            frames = sample_frames(codes, 1 << extractor.frame_shift)
        densities = compute_densities(frames * scale.get_step(channel)).mean(axis=0)
        spectra[channel] = convert_to_decibels(densities / (rate_hz or 1)).round(1).tolist()
    return spectra
