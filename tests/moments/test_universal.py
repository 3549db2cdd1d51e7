import math

import numpy as np
import pytest
from scipy.special import xlogy
from scipy.stats import multinomial

from motewatch import InputError, PromiseError
from motewatch.moments import (
    FiniteSet,
    MomentClass,
    divergence,
    largest_divergence,
    universal_test,
    universal_threshold,
)
from tests.moments.cases import UNIT, build_uniform_class


@pytest.mark.parametrize("window", [5, 30, 200])
@pytest.mark.parametrize("probability", [0.1, 1e-3, 1e-9])
def test_exact_false_alarm_probability_on_three_points(window, probability):
    # Two moments fix a distribution on three points, so L is the KL divergence from it.
    distribution = np.array([0.2, 0.5, 0.3])
    normal = MomentClass.of(FiniteSet([0, 1, 2]), {"x": 1.1, "x^2": 1.7})
    counts = np.array([(i, j - i, window - j) for j in range(window + 1) for i in range(j + 1)])
    distances = xlogy(counts / window, counts / window / distribution).sum(axis=1)
    probabilities = multinomial.pmf(counts, window, distribution)
    threshold = universal_threshold(normal, window, probability)
    assert probabilities @ (distances >= threshold) <= probability


def draw_uniform_window(rng):
    return rng.random(20)


def draw_switching_window(rng):
    """Draw each reading from a member of the class that depends on the running mean."""
    readings = [rng.choice([0, 2 / 3], p=[0.25, 0.75])]
    for _ in range(19):
        points = [1, 1 / 3] if np.mean(readings) > 0.5 else [0, 2 / 3]
        readings.append(rng.choice(points, p=[0.25, 0.75]))
    return readings


@pytest.mark.parametrize(("n", "draw"), [(5, draw_uniform_window), (2, draw_switching_window)])
def test_finite_sample_threshold_holds_where_asymptotic_one_fails(n, draw):
    normal, rng = build_uniform_class(n), np.random.default_rng(n)
    result = np.array([divergence(normal, draw(rng)).value for _ in range(80)])
    assert np.mean(result >= universal_threshold(normal, 20, 0.3)) <= 0.3
    assert np.mean(result >= -math.log(0.3) / 20) > 0.3


def test_universal_test_detects_unspecified_change():
    test, rng = universal_test(build_uniform_class(3), 200, 1e-6), np.random.default_rng(0)
    assert not test.is_fault(rng.random(200))
    assert test.is_fault(rng.beta(3, 3, 200))
    with pytest.raises(InputError, match="takes 200 readings"):
        test.is_fault([0.5])


@pytest.mark.parametrize(
    ("normal", "mass"), [(MomentClass.of(UNIT, {"x": 0.2}), 0.2), (build_uniform_class(4), 1 / 9)]
)
def test_largest_divergence_is_negative_log_of_minimax_point_mass(normal, mass):
    assert largest_divergence(normal).value == pytest.approx(-math.log(mass), abs=1e-6)


def test_short_window_raises_with_minimum_length():
    normal = MomentClass.of(UNIT, {"x": 0.5})
    # 2^N >= (N + 1) / 1e-6 first holds at N = 25.
    with pytest.raises(PromiseError, match=r"\b24\b.*\b25$"):
        universal_test(normal, 24, 1e-6)
    assert universal_test(normal, 25, 1e-6).is_fault(np.ones(25))
    with pytest.raises(PromiseError, match="tighten the class"):
        universal_test(MomentClass.of(UNIT, {"x": (0, 1)}), 1000, 0.01)
