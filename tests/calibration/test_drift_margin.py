import numpy as np
import pytest

from motewatch.calibration.drift_margin import estimate_drift_margin
from tools.false_alarms import generate_flicker_noise
from tools.signals import generate_ar1

COUNT = 2000
HORIZON_RATIO = 30


def generate_noisy_walk(rng, count):
    return np.cumsum(0.05 * rng.normal(size=count)) + rng.normal(size=count)


@pytest.mark.parametrize("generate", [generate_noisy_walk, generate_flicker_noise])
def test_margin_covers_future_drift_of_nonstationary_series(generate):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(60):
        series = generate(rng, COUNT * (1 + HORIZON_RATIO))
        means = series.reshape(-1, COUNT).mean(axis=1)
        margin = estimate_drift_margin(series[:COUNT], HORIZON_RATIO)
        is_covered.append(np.abs(means - means[0]).max() <= margin)
    assert np.mean(is_covered) >= 0.9


@pytest.mark.parametrize(("coefficient", "max_margin"), [(0, 0.15), (0.9, 0.6)])
def test_margin_of_stationary_series_is_small(coefficient, max_margin):
    rng = np.random.default_rng(1)
    series = [generate_ar1(rng, 5 * COUNT, coefficient) for _ in range(21)]
    assert np.median([estimate_drift_margin(x, HORIZON_RATIO) for x in series]) < max_margin


def test_constant_series_has_no_margin():
    assert estimate_drift_margin(np.full(500, 7), HORIZON_RATIO) == 0
