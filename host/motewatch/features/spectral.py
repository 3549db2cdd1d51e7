"""Spectral features of one channel: the frame length, the bands, and an envelope for impacts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.features.spectrum import compute_densities, sample_frames
from motewatch.schema.features import (
    LOG_CODES_PER_OCTAVE,
    MAX_CODE,
    MAX_PREDICTOR_WEIGHT,
    PREDICTOR_ONE,
    UNIT_POWER_CODE,
    BandEnergies,
    Envelope,
    ImpactRatio,
)

MIN_FRAME_SHIFT = 5
MAX_FRAME_SHIFT = 8
MAX_FRAME_DURATION_S = 0.13
MIN_FRAME_COUNT = 96  # in the recordings, for any spectral feature
PREFERRED_FRAME_COUNT = 512  # with fewer, one frame gives little evidence, so shorter ones are used
MIN_REPLACING_RATE_HZ = 2000

# Cycles of an RP2040 for each input, from `python -m tools.benchmark spectral`.
CYCLE_BUDGET_HZ = 0.65 * 125e6  # for features and charts; sampling and reporting take the rest
TIME_DOMAIN_CYCLES = 400
ENVELOPE_CYCLES = 200
MIN_SPARE_CYCLES = 430  # above 97 kHz, the sampler needs what is left
FRAME_CYCLES = 900  # with the charts on its bands

FLAT_TAPER_SHIFT = 2
MAX_LEAKAGE = 1.5  # the factor by which a flat-topped window may raise any bin
NARROW_BAND_COUNT = 16
MIN_BAND_BINS = 2
TONE_PROMINENCE_DB = 10
MAX_TONE_COUNT = 4
WIDE_BAND_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 1)  # their upper edges, over the Nyquist frequency
CODES_PER_DB = LOG_CODES_PER_OCTAVE / (20 * math.log10(2))
RISE_MARGIN_DB = 0.5  # a machine's spectrum moves this much with no fault, however steady a record
FALL_MARGIN_DB = 1.0

ENVELOPE_SHIFT = 3
IMPACT_SHIFT = 3
IMPACT_PAIR_COUNT = 32  # blocks: impacts up to 2,048 samples apart are repeated ones
IMPACT_HOLD_COUNT = 8
LEAST_ENVELOPE_SUM = 16  # one code for each value in two blocks
ERROR_CODES = 64  # at most, for the root mean square of the prediction error
PREDICTOR_REGULARIZATION = 1e-4  # limits the depth of the predictor's notches to about 40 dB


@dataclass(frozen=True)
class FrameLayout:
    """One frame of 2**frame_shift samples is analyzed in each block of 2**block_shift.

    Attributes:
        has_envelope: the cycles suffice to watch for impacts too.
        replaces_variation: the bands are quick enough to stand in for the variation at their
            frequencies, which would raise the same alarms without naming a band.
    """

    frame_shift: int
    block_shift: int
    has_envelope: bool
    replaces_variation: bool


@dataclass(frozen=True)
class Band:
    """Bins `first` to `end` - 1. A fall is evidence only in a wide band or at a tone."""

    first: int
    end: int
    watches_fall: bool


def choose_frame_layout(channels: Sequence[Feature], rate_hz: float | None) -> FrameLayout | None:
    """Return the longest frame that the recordings support, within an RP2040's cycles.

    If every frame of every channel costs too much, the envelope is dropped and frames are skipped,
    which keeps the bandwidth and lengthens the delay. Returns None if the recordings are too short,
    or the rate is too high.
    """
    spare_cycles = CYCLE_BUDGET_HZ / ((rate_hz or 1) * len(channels)) - TIME_DOMAIN_CYCLES
    if spare_cycles < MIN_SPARE_CYCLES:
        return None
    skip_shift = max(math.ceil(math.log2(FRAME_CYCLES / spare_cycles)), 0)
    frame_shift = MAX_FRAME_SHIFT
    while frame_shift > MIN_FRAME_SHIFT and (
        channels[0].count_blocks(frame_shift + skip_shift) < PREFERRED_FRAME_COUNT
        or 2**frame_shift > MAX_FRAME_DURATION_S * (rate_hz or math.inf)
    ):
        frame_shift -= 1
    if channels[0].count_blocks(frame_shift + skip_shift) < MIN_FRAME_COUNT:
        return None
    has_envelope = spare_cycles >= FRAME_CYCLES + ENVELOPE_CYCLES
    replaces_variation = (rate_hz or 0) >= MIN_REPLACING_RATE_HZ
    return FrameLayout(frame_shift, frame_shift + skip_shift, has_envelope, replaces_variation)


def add_band_features(
    graph: FeatureGraph, channel: Feature, layout: FrameLayout, rate_hz: float | None
) -> list[Feature]:
    """Add the log energies of the bands that `choose_bands` gives for a channel."""
    length = 1 << layout.frame_shift
    frames = sample_frames(channel.normal_segments, length)
    powers = compute_densities(frames).mean(axis=0)
    bands = choose_bands(powers)
    # Hann's window discards half of a frame's information, and is needed only against leakage.
    flat_powers = compute_densities(frames, FLAT_TAPER_SHIFT).mean(axis=0)
    is_flat = np.all(flat_powers[2:] < MAX_LEAKAGE * powers[2:])
    # Less power than the sensor's quantization noise is not resolved.
    bin_power = channel.resolution**2 / 12 / (length // 2)
    extractor = BandEnergies(
        sources=(channel.index,),
        shift=layout.block_shift,
        frame_shift=layout.frame_shift,
        taper_shift=FLAT_TAPER_SHIFT if is_flat else 0,
        bands=tuple(
            (band.first, band.end, encode_power(bin_power * (band.end - band.first)))
            for band in bands
        ),
    )
    features = graph.add_extractor(
        extractor, gain=1, resolution=1, is_magnitude=True, allows_random_walk=False
    )
    for band, feature in zip(bands, features, strict=True):
        label = format_band_label(band.first, band.end, length, rate_hz)
        fall_margin = FALL_MARGIN_DB * CODES_PER_DB if band.watches_fall else math.inf
        margins = (fall_margin, RISE_MARGIN_DB * CODES_PER_DB)
        graph.features[feature.index] = replace(
            feature, label=label, family=label, min_margins=margins
        )
    return graph.features[-len(bands) :]


def choose_bands(powers: FloatArray) -> list[Band]:
    """Return narrow bands that tile a spectrum, with one round each tone, and then wide bands.

    A tone has a band to itself so that it does not mask a new one beside it. The wide bands are
    octaves; they average more bins, so they see a smaller change of the spectrum's slope. The last
    is the whole spectrum.

    Args:
        powers: the normal power in each bin from 0 Hz, without the Nyquist frequency's.
    """
    from scipy.ndimage import percentile_filter  # slow to import
    from scipy.signal import find_peaks

    count = len(powers)
    levels = 10 * np.log10(powers + 1e-9)
    floor = percentile_filter(levels, 25, size=15, mode="mirror")
    peaks, found = find_peaks(levels, height=floor + TONE_PROMINENCE_DB, distance=3)
    tones = []
    for peak in peaks[np.argsort(-found["peak_heights"])][:MAX_TONE_COUNT].tolist():
        first = peak - 1 - int(peak > 1 and powers[peak - 1] > powers[peak + 1])
        tones.append((first, first + 4))  # the Hann window's main lobe
    edges = [1]
    tone_starts = set()
    width = max(count // NARROW_BAND_COUNT, MIN_BAND_BINS)
    for first, end in [*sorted(tones), (count, count)]:
        gap = first - edges[-1]
        if gap >= MIN_BAND_BINS:
            spaced = np.linspace(edges[-1], first, max(round(gap / width), 1) + 1)
            edges += spaced[1:].round().astype(int).tolist()
        if min(end, count) > edges[-1]:
            if first < count:
                tone_starts.add(edges[-1])
            edges.append(min(end, count))
    bands = {pair: pair[0] in tone_starts for pair in pairwise(edges)}
    wide_edges = [1, *(int(count * fraction) for fraction in WIDE_BAND_FRACTIONS)]
    bands |= {(a, b): True for a, b in pairwise(wide_edges) if b - a >= MIN_BAND_BINS}
    bands[1, count] = True
    return [Band(*pair, watches_fall) for pair, watches_fall in bands.items()]


def add_impact_feature(graph: FeatureGraph, channel: Feature) -> Feature:
    """Add the ratio of repeated impacts in the envelope of a least-squares prediction error."""
    changes = np.diff(sample_frames(channel.normal_segments, 1 << MIN_FRAME_SHIFT))
    windows = np.lib.stride_tricks.sliding_window_view(changes, 4, axis=1).reshape(-1, 4)[:, ::-1]
    moments = windows.T @ windows / len(windows)
    ridge = PREDICTOR_REGULARIZATION * moments[0, 0] + channel.resolution**2 / 12
    weights = np.linalg.solve(moments[1:, 1:] + ridge * np.eye(3), moments[0, 1:])
    weights = (PREDICTOR_ONE * weights).round().clip(-MAX_PREDICTOR_WEIGHT, MAX_PREDICTOR_WEIGHT)
    step = PREDICTOR_ONE * channel.resolution
    deviation = max(float((windows @ np.append(-PREDICTOR_ONE, weights)).std()), step)
    error_shift = int(deviation / ERROR_CODES).bit_length()
    extractor = Envelope.model_validate(
        {
            "sources": [channel.index],
            "shift": ENVELOPE_SHIFT,
            "weights": weights.astype(int).tolist(),
            "error_shift": error_shift,
        }
    )
    [envelope] = graph.add_extractor(extractor)
    ratio = ImpactRatio(
        sources=(envelope.index,),
        shift=IMPACT_SHIFT,
        pair_count=IMPACT_PAIR_COUNT,
        hold_count=IMPACT_HOLD_COUNT,
        # An error of one sensor step in two blocks keeps a flicker from being a large ratio.
        least_sum=int(2 * (step / 2**error_shift) ** 2) + LEAST_ENVELOPE_SUM,
    )
    return graph.add_extractor(
        ratio,
        label="impacts",
        family="impacts",
        gain=1,
        resolution=1,
        is_magnitude=True,
        allows_random_walk=False,
        min_margins=(math.inf, 0),
    )[0]


def encode_power(power: float) -> int:
    """Return the output of `BandEnergies` for a mean square, in squared codes of its input."""
    return min(max(round(UNIT_POWER_CODE + CODES_PER_DB * 10 * math.log10(power)), 0), MAX_CODE)


def compute_band_edges(first: int, end: int, length: int, rate_hz: float) -> tuple[float, float]:
    """Return the frequencies that bins `first` to `end` - 1 of a frame of `length` cover."""
    return (first - 0.5) * rate_hz / length, (end - 0.5) * rate_hz / length


def format_band_label(first: int, end: int, length: int, rate_hz: float | None) -> str:
    """Return the `feature` of a band's alarms, such as "band 2060-3560 Hz"."""
    low, high = (
        np.format_float_positional(edge, 3, fractional=False, trim="-")
        for edge in compute_band_edges(first, end, length, rate_hz or 1)
    )
    return f"band {low}-{high} {'Hz' if rate_hz else 'per sample'}"
