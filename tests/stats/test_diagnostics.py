import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import studentized_range

from motewatch.stats.diagnostics import compute_series_diagnostics

NOISE = np.random.default_rng(2).normal(size=200_000)


@pytest.mark.parametrize("pole", [0, 0.5, 0.9])
def test_autocorrelation_matches_closed_form_despite_outlier(pole):
    readings = lfilter([1], [1, -pole], NOISE)
    readings[77] = 1e9
    diagnostics = compute_series_diagnostics(readings)
    assert diagnostics.correlation == pytest.approx(pole, abs=0.01)
    assert diagnostics.autocorrelation_time == pytest.approx((1 + pole) / (1 - pole), rel=0.1)


def test_drift_exceeds_critical_value_only_after_step():
    steady, stepped = (
        compute_series_diagnostics(NOISE),
        compute_series_diagnostics(NOISE + (np.arange(len(NOISE)) >= 100_000) / 2),
    )
    assert steady.drift < steady.drift_by_chance
    critical_range = studentized_range.ppf(0.99, 10, np.inf)
    assert steady.drift_by_chance == pytest.approx(critical_range / 20_000**0.5)
    assert stepped.drift == pytest.approx(0.5, abs=0.04)


def test_short_or_constant_series_returns_none():
    assert compute_series_diagnostics(NOISE[:50]) is None
    assert compute_series_diagnostics(np.ones(500)) is None
