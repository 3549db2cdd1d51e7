"""Designs choose spectral features, and detect faults that leave the total power unchanged."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import motewatch
from motewatch.features.graph import Feature
from motewatch.features.spectral import choose_bands, choose_frame_layout, format_band_label
from motewatch.features.spectrum import find_band_extractors
from motewatch.recordings.logs import Log
from motewatch.report import render
from motewatch.report.spectrum_plots import compute_spectrogram, find_watched_bands
from tools.benchmarks.spectral import design_alarm, find_alarms
from tools.scenarios import vibration
from tools.scenarios.vibration import RATE_HZ, generate_recording

ONSET = 3000


@cache
def design_machine(machine):
    rng = np.random.default_rng(11)
    return design_alarm(generate_recording(rng, machine, vibration.TRAINING_SAMPLE_COUNT))


@pytest.mark.parametrize("machine", ["colored", "tonal"])
@pytest.mark.parametrize("fault", vibration.FAULTS)
def test_fault_at_unchanged_power_is_detected(machine, fault):
    rng = np.random.default_rng(12)
    recordings = (generate_recording(rng, machine, 9000, fault, ONSET) for _ in range(9))
    delays = [[*find_alarms(design_machine(machine), x), np.inf][0] - ONSET for x in recordings]
    assert min(delays) > 0
    assert np.median(delays) <= vibration.MAX_DELAY


@pytest.mark.parametrize("machine", vibration.MACHINES)
def test_false_alarms_meet_the_target(machine):
    values = generate_recording(np.random.default_rng(13), machine, vibration.TARGET_ARL)
    samples = [event.sample for event in motewatch.replay(design_machine(machine), values)]
    assert len(samples) in (0, 2)
    assert np.diff(samples).sum() < 0.01 * len(values)


@pytest.mark.parametrize("machine", vibration.MACHINES)
def test_alarm_names_the_band_of_a_new_tone(machine):
    values = generate_recording(np.random.default_rng(14), machine, 6000)
    values[ONSET:] += 150 * np.sin(2 * np.pi * 9100 / RATE_HZ * np.arange(len(values) - ONSET))
    label = motewatch.replay(design_machine(machine), values)[0].fields["feature"]
    low, high = map(float, re.fullmatch(r"band (\S+)-(\S+) Hz", label).groups())
    assert low < 9100 < high < low + 2000


def test_isolated_outliers_raise_no_alarm():
    values = generate_recording(np.random.default_rng(15), "colored", 50_000)
    values[ONSET::5001] = 4095
    assert find_alarms(design_machine("colored"), values) == []


def test_tone_has_its_own_band_and_narrow_bands_tile_the_spectrum():
    powers = np.ones(64)
    powers[21:24] = 300, 1000, 100
    bands = choose_bands(powers)
    narrow = bands[: [band.end for band in bands].index(64) + 1]
    assert [band.first for band in narrow] == [1, *(band.end for band in narrow[:-1])]
    assert [(band.first, band.end) for band in narrow if band.watches_fall] == [(20, 24)]


@pytest.mark.parametrize(
    ("rate_hz", "channel_count", "sample_count", "expected"),
    [
        (48_000, 1, 120_000, (7, 7)),
        (48_000, 1, 480_000, (8, 8)),
        (3200, 3, 200_000, (8, 8)),
        (1000, 1, 480_000, (7, 7)),
        (96_000, 1, 1_000_000, (8, 10)),
        (100_000, 1, 1_000_000, None),
        (48_000, 1, 2000, None),
    ],
)
def test_frames_fit_the_recording_and_the_cycles(rate_hz, channel_count, sample_count, expected):
    channels = [Feature(0, [np.zeros(sample_count, np.uint16)], [])] * channel_count
    layout = choose_frame_layout(channels, rate_hz)
    assert (layout and (layout.frame_shift, layout.block_shift)) == expected


def test_band_label_without_a_rate_is_in_cycles_per_sample():
    assert format_band_label(4, 8, 32, None) == "band 0.109-0.234 per sample"


def test_slow_level_gets_no_bands():
    values = np.random.default_rng(16).normal(size=20_000).cumsum()
    assert find_band_extractors(design_alarm(values, 1000).rule.extractors) == {}


def test_one_channel_at_1_khz_fits_8_kib():
    rng = np.random.default_rng(17)
    amplitudes = np.repeat(rng.choice([1, 6, 36, 216], 35), 2000)
    design = design_alarm(amplitudes * rng.normal(size=len(amplitudes)), 1000)
    assert find_band_extractors(design.rule.extractors)
    assert design.figures["table_bytes"] <= 8192


def test_normal_spectrum_integrates_to_the_variance_and_bands_cover_it():
    design = design_machine("white")
    densities = 10 ** (np.array(design.details["spectra"][0]) / 10)
    assert densities.mean() * RATE_HZ / 2 == pytest.approx(vibration.ADC_DEVIATION**2, rel=0.05)
    bands = find_watched_bands(design.rule, design.signal, 0)
    for frequency in range(200, 23_800, 100):
        assert any(low <= frequency <= high < low + 2000 for low, high in bands)


def test_spectrogram_locates_a_tone_and_skips_failed_reads():
    values = np.sin(2 * np.pi * np.arange(650) / 8) * (np.arange(650) >= 320)
    values[70] = np.nan
    levels, row_count = compute_spectrogram(values, 64)
    assert row_count == 640
    assert np.flatnonzero(np.isnan(levels[0])).tolist() == [1]
    assert levels[:, 5:].argmax(axis=0).tolist() == [8] * 5
    assert levels[8, 5] > levels[8, 4] + 60


@pytest.mark.parametrize(("row_count", "has_spectrogram"), [(6000, True), (100, False)])
def test_report_shows_spectrum_and_spectrogram(row_count, has_spectrogram):
    values = generate_recording(np.random.default_rng(18), "tonal", 6000, "tone", ONSET)
    page = render(design_machine("tonal"), [Log(Path("log"), ("x",), values[:row_count, None])])
    assert "Normal spectrum" in page
    assert (">spectrogram<" in page) == has_spectrogram
