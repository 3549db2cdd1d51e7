import numpy as np
import pytest

from motewatch.features.periodicity import estimate_period, remove_cycle
from tools.signals import generate_ar1


@pytest.mark.parametrize(("period", "count"), [(24, 200), (1440, 7000), (86_400, 600_000)])
def test_period_is_found_under_noise_and_drift(period, count):
    times = np.arange(count)
    noise = np.random.default_rng(0).normal(0, 0.3, count)
    values = np.sin(2 * np.pi * times / period) + times / count + noise
    assert estimate_period([values[:50], values]) == pytest.approx(period, rel=0.01)


def test_random_signals_rarely_have_a_period():
    rng = np.random.default_rng(1)
    signals = [np.cumsum(rng.random(4000) < 1 / 300) % 2 for _ in range(100)]
    signals += [generate_ar1(rng, 4000, 0.995) for _ in range(100)]
    assert sum(estimate_period([values]) is not None for values in signals) <= 4


@pytest.mark.parametrize("values", [np.zeros(1), np.full(500, 7), np.arange(500)])
def test_constant_or_ramp_has_no_period(values):
    assert estimate_period([values]) is None


def test_cycle_is_removed_at_the_phase_of_each_segment():
    cycle = 10 + np.sin(2 * np.pi * np.arange(500) / 100)
    np.testing.assert_allclose(remove_cycle([cycle, cycle[37:]], 100), 10, atol=0.11)
