"""The calibration routine alone, against simulation of the CUSUM that it calibrates."""

import numpy as np
import pytest

from motewatch.calibration.threshold import (
    NormalReference,
    calibrate_cusum,
    calibrate_limit,
    find_cells,
)
from tools.signals import generate_ar1, generate_bursts, generate_student_t

TRAINING_COUNT = 4000
TARGET_ARL = 20_000
PERIOD_COUNT = 5
CODES_PER_UNIT = 100
GENERATORS = {
    "white": lambda rng, count: rng.normal(size=count),
    "autoregressive": lambda rng, count: generate_ar1(rng, count, 0.9),
    "heavy-tailed": generate_student_t,
    "bursts": lambda rng, count: generate_bursts(rng, count, 20),
}


def convert_to_codes(values):
    return (32768 + CODES_PER_UNIT * values).clip(0, 65535).astype(np.int32)


def compute_sums(table, codes):
    scores = table.scores[find_cells(codes, table.low, table.cell_shift, len(table.tail_bounds))]
    totals = np.cumsum(np.append(0, scores))
    return totals - np.minimum.accumulate(totals)


def count_alarms(table, codes):
    sums = compute_sums(table, codes)
    return len(np.unique(np.cumsum(sums == 0)[sums >= table.threshold]))


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("shift", [2, None], ids=["cusum", "limit"])
def test_target_is_met_for_nine_recordings_in_ten_by_a_chart_that_detects(name, shift):
    rng, is_met, delays = np.random.default_rng(0), [], []
    checked = convert_to_codes(GENERATORS[name](rng, PERIOD_COUNT * TARGET_ARL))
    for _ in range(30):
        codes = convert_to_codes(GENERATORS[name](rng, TRAINING_COUNT))
        reference = NormalReference(codes, 1, TARGET_ARL, 3)
        if shift:
            table = calibrate_cusum(reference, codes + shift * CODES_PER_UNIT)
        else:
            table = calibrate_limit(reference)
        if table is None:  # a dropped chart detects nothing
            delays.append(np.inf)
            continue
        is_met.append(count_alarms(table, checked) <= PERIOD_COUNT)
        faulty = checked[:1000] + (shift or 40) * CODES_PER_UNIT
        delays.append(np.append(compute_sums(table, faulty) >= table.threshold, True).argmax())
    assert np.mean(is_met) >= 0.9
    assert np.median(delays) <= (150 if shift else 6)


def test_independent_values_get_about_lordens_threshold_and_autocorrelated_ones_more():
    rng, ratios = np.random.default_rng(1), []
    for coefficient in (0, 0.8):  # integrated autocorrelation times of 1 and 9
        codes = convert_to_codes(generate_ar1(rng, 50_000, coefficient))
        reference = NormalReference(codes, 1, 1e6, 3)
        table = calibrate_cusum(reference, codes + CODES_PER_UNIT)
        ratios.append(table.threshold / reference.lorden_threshold)
    assert 1 <= ratios[0] < 1.3
    assert 5 < ratios[1] < 12


def test_table_of_a_gaussian_shift_keeps_most_of_the_divergence():
    codes = convert_to_codes(np.random.default_rng(2).normal(size=100_000))
    table = calibrate_cusum(NormalReference(codes, 1, 1e6, 3), codes + CODES_PER_UNIT)
    cells = find_cells(codes + CODES_PER_UNIT, table.low, table.cell_shift, len(table.tail_bounds))
    assert 0.85 * 0.5 < table.scores[cells].mean() <= 0.5


def test_autocorrelation_of_one_state_raises_the_threshold_as_if_it_were_the_only_one():
    rng = np.random.default_rng(3)
    correlated = generate_ar1(rng, 20_000, 0.8)
    mixed = np.where(np.arange(20_000) % 5000 < 1000, correlated, rng.normal(size=20_000))
    whole, part = (
        NormalReference(convert_to_codes(values), 1, 1e6, 3).window_deviations.deviations[3]
        for values in (correlated, mixed)
    )
    assert part == pytest.approx(whole, rel=0.12)
