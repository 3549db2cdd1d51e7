"""The spectral kernels agree with SciPy, and give the same values on every runtime."""

import ast
from array import array

import numpy as np
import pytest
from scipy.signal import lfilter, periodogram

from motewatch.common.jit import load_compiled_kernels
from motewatch.features.spectral import CODES_PER_DB
from motewatch.schema.features import (
    MAX_CODE,
    MAX_PREDICTOR_WEIGHT,
    PREDICTOR_ONE,
    UNIT_POWER_CODE,
    ZERO_CODE,
    BandEnergies,
    Envelope,
    ImpactRatio,
)
from motewatch_core import native
from motewatch_core.feature_pipeline import load_stage_kernel
from tools.harness.processor import ARCHITECTURES, Processor

SCRIPT = """
import micropython
from array import array
from motewatch_core import native
from motewatch_core.feature_pipeline import load_stage_kernel
kernel = load_stage_kernel("spectral_kernels", "{name}", native.load_kernels)
values, offsets = array("H", open("values.bin", "rb").read()), array("i", {offsets})
jobs, state = array("H", open("jobs.bin", "rb").read()), array("i", bytes({state_bytes}))
micropython.heap_lock()
kernel(values, offsets, jobs, state, 0, {count})
micropython.heap_unlock()
print(list(values[{count}:]))
"""


def build_bands(frame_shift, width, skip_shift=0, taper_shift=0):
    count = 1 << (frame_shift - 1)
    bands = [(max(first, 1), first + width, 0) for first in range(0, count, width)]
    return BandEnergies(
        sources=(0,),
        shift=frame_shift + skip_shift,
        frame_shift=frame_shift,
        taper_shift=taper_shift,
        bands=bands,
    )


def build_arguments(extractor, codes):
    output_length = len(codes) >> extractor.block_shift
    offsets = [0, *(len(codes) + output_length * np.arange(extractor.output_count)).tolist()]
    job = extractor.encode_job(1, 0)
    return (
        array("H", [*map(int, codes), *[0] * (extractor.output_count * output_length)]),
        array("i", offsets),
        array("H", [len(job) + 1, *job]),
        array("i", [0] * extractor.state_length),
    )


def run_extractor(extractor, codes, load_kernels=native.load_kernels, chunk_length=None):
    """Return the outputs, with a row for each block."""
    values, offsets, jobs, state = build_arguments(extractor, codes)
    kernel = load_stage_kernel(*extractor.kernel, load_kernels)
    for start in range(0, len(codes), chunk_length or len(codes)):
        moved = [start, *(offset + (start >> extractor.block_shift) for offset in offsets[1:])]
        count = min(chunk_length or len(codes), len(codes) - start)
        kernel(values, array("i", moved), jobs, state, start, count)
    return np.reshape(values[len(codes) :], (extractor.output_count, -1)).T


def measure_errors_db(extractor, codes, range_db=50):
    """Return the errors of the bands that are within `range_db` of their frame's total power."""
    length = 1 << extractor.frame_shift
    frames = codes.reshape(-1, 1 << extractor.shift)[:, -length:].astype(float)
    powers = periodogram(frames, fs=length, window=("tukey", 2**-extractor.taper_shift))[1]
    expected = np.column_stack([powers[:, a:b].sum(axis=1) for a, b, _ in extractor.bands])
    is_in_range = expected > powers.sum(axis=1, keepdims=True) * 10 ** (-range_db / 10)
    levels = (run_extractor(extractor, codes).astype(int) - UNIT_POWER_CODE) / CODES_PER_DB
    return levels[is_in_range] - 10 * np.log10(expected[is_in_range])


def generate_full_scale_frames(length):
    """Return square waves of several periods and phases, impulses, a constant and random signs."""
    time = np.arange(length)
    frames = [
        (time + phase) % period < period / 2
        for period in (2, 3, 4, 8, 13, length // 2, length)
        for phase in (0, 1)
    ]
    frames += [time == length // 2, time != length // 2, time >= 0, time < 0]
    frames += [abs(time - length // 2) < length // 8, np.random.default_rng(0).random(length) < 0.5]
    return MAX_CODE * np.concatenate(frames)


@pytest.mark.parametrize(("frame_shift", "width"), [(5, 2), (7, 2), (8, 4), (8, 64), (10, 16)])
@pytest.mark.parametrize("amplitude", [30, 1000, 20_000])
@pytest.mark.parametrize("taper_shift", [0, 2])
def test_band_energies_are_within_half_a_decibel_of_scipy(
    frame_shift, width, amplitude, taper_shift
):
    rng = np.random.default_rng(frame_shift)
    time = np.arange(2048)
    tones = np.sin(0.31 * time) + 10 ** (-49 / 20) * np.sin(2.3 * time)
    sloped_noise = lfilter([1], np.poly([0.6] * 4), rng.normal(size=len(time)))
    signal = np.append(tones, sloped_noise / abs(sloped_noise).max())
    errors = measure_errors_db(
        build_bands(frame_shift, width, 0, taper_shift), (40_000 + amplitude * signal).round()
    )
    assert len(errors) >= 8
    assert abs(errors).max() < 0.5


@pytest.mark.parametrize("frame_shift", [4, 8])
@pytest.mark.parametrize("taper_shift", [0, 2])
def test_full_scale_frames_do_not_overflow_32_bits(frame_shift, taper_shift):
    extractor = build_bands(frame_shift, 1 << (frame_shift - 3), 0, taper_shift)
    codes = generate_full_scale_frames(1 << frame_shift)
    assert abs(measure_errors_db(extractor, codes)).max() < 0.5
    emulated = run_extractor(extractor, codes, Processor("armv6m").load_kernels)
    assert np.array_equal(emulated, run_extractor(extractor, codes))


def test_skipped_inputs_are_ignored():
    codes = np.random.default_rng(1).integers(20_000, 30_000, 1024)
    assert abs(measure_errors_db(build_bands(5, 4, skip_shift=2), codes)).max() < 0.05


def test_offset_does_not_change_band_energies():
    codes = np.random.default_rng(2).integers(0, 9, 256)
    extractor = build_bands(6, 2)
    assert np.array_equal(run_extractor(extractor, codes), run_extractor(extractor, codes + 60_000))


def test_constant_input_gives_the_floor():
    extractor = BandEnergies(sources=(0,), shift=5, frame_shift=5, bands=[(1, 4, 77), (4, 16, 0)])
    assert run_extractor(extractor, np.full(32, ZERO_CODE)).tolist() == [[77, 0]]


def test_envelope_is_the_sum_of_squared_prediction_errors():
    codes = np.random.default_rng(3).integers(30_000, 31_000, 160)
    extractor = Envelope(sources=(0,), shift=4, weights=(900, -500, 100), error_shift=12)
    taps = np.append(1, -np.array(extractor.weights) / PREDICTOR_ONE)
    errors = (lfilter(taps, [1], np.diff(codes, prepend=0)) / 4) ** 2
    errors[:4] = 0
    expected = errors.reshape(-1, 16).sum(axis=1) / 64
    assert run_extractor(extractor, codes)[:, 0] == pytest.approx(expected, rel=0.01)


IMPACT_RATIO = ImpactRatio(sources=(0,), shift=3, pair_count=6, hold_count=2, least_sum=1)


@pytest.mark.parametrize(
    ("impact_blocks", "expected_blocks"),
    [([3], []), ([3, 4], []), ([3, 5], [5, 6]), ([3, 9], [9, 10]), ([3, 10], [])],
)
def test_impact_ratio_rises_only_for_two_separate_impacts(impact_blocks, expected_blocks):
    envelope = np.full(128, 100)
    envelope[8 * np.array(impact_blocks) + 2] = 1300
    ratios = run_extractor(IMPACT_RATIO, envelope)[:, 0]
    assert np.flatnonzero(ratios > 1024 * 200 // 1401).tolist() == expected_blocks
    assert set(ratios[expected_blocks]) <= {1024 * 1400 // 1401}


EXTRACTORS = [
    build_bands(6, 4),
    build_bands(4, 2, skip_shift=1, taper_shift=2),
    IMPACT_RATIO,
    Envelope(
        sources=(0,),
        shift=7,
        weights=(MAX_PREDICTOR_WEIGHT, -MAX_PREDICTOR_WEIGHT, MAX_PREDICTOR_WEIGHT),
        error_shift=18,
    ),
]
for_each_extractor = pytest.mark.parametrize("extractor", EXTRACTORS, ids=lambda item: item.name)
EXTREME_CODES = np.concatenate([np.arange(1024) % 2 * MAX_CODE, generate_full_scale_frames(64)])


@for_each_extractor
@pytest.mark.parametrize("chunk_length", [1, 3, 100])
def test_chunk_length_does_not_change_outputs(extractor, chunk_length):
    actual = run_extractor(extractor, EXTREME_CODES, chunk_length=chunk_length)
    assert np.array_equal(actual, run_extractor(extractor, EXTREME_CODES))


@for_each_extractor
@pytest.mark.parametrize("target", ["numba", *ARCHITECTURES])
def test_compiled_kernels_equal_python(extractor, target):
    load_kernels = load_compiled_kernels if target == "numba" else Processor(target).load_kernels
    actual = run_extractor(extractor, EXTREME_CODES, load_kernels)
    assert np.array_equal(actual, run_extractor(extractor, EXTREME_CODES))


@for_each_extractor
def test_micropython_equals_python_without_allocation(interpreter, extractor):
    values, offsets, jobs, state = build_arguments(extractor, EXTREME_CODES)
    script = SCRIPT.format(
        name=extractor.kernel[1],
        offsets=list(offsets),
        state_bytes=4 * len(state),
        count=len(EXTREME_CODES),
    )
    expected = run_extractor(extractor, EXTREME_CODES).T.ravel().tolist()
    files = {"values.bin": values.tobytes(), "jobs.bin": jobs.tobytes()}
    assert ast.literal_eval(interpreter.run(script, files)) == expected


@pytest.mark.parametrize("band", [(0, 4, 0), (4, 4, 0), (4, 17, 0)])
def test_band_outside_the_frame_is_rejected(band):
    with pytest.raises(ValueError, match="first < end"):
        BandEnergies(sources=(0,), shift=5, frame_shift=5, bands=[band])
