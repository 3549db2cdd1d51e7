import math

import numpy as np
import pytest
from scipy.optimize import brentq

from motewatch import InputError, PromiseError
from motewatch.moments import Box, Interval, Law, MomentClass, canonical_law, overflow

DRIFT = 1 / 19


def solve_queue(kappa):
    return overflow(MomentClass.of(Interval(-1, kappa), {"x": -DRIFT}))


@pytest.mark.parametrize(
    ("kappa", "exponent", "slope"),
    [
        (1, 0.1053605, 0.0526316),
        (5, 0.0213608, 0.0541519),
        (15, 0.0071368, 0.0544138),
        (50, 0.0021428, 0.0545061),
    ],
)
def test_figure_3(kappa, exponent, slope):
    result = solve_queue(kappa)
    assert (result.exponent, result.slope) == pytest.approx((exponent, slope), abs=6e-8)


def test_limit_of_rare_large_bursts():
    result = solve_queue(1e6)
    assert 1e6 * result.exponent == pytest.approx(0.107177, abs=1e-6)
    assert result.slope == pytest.approx(0.107177 - DRIFT, abs=1e-6)


def test_worst_exponent_does_not_have_the_largest_slope():
    # Prop. 2.2 says that it does.
    distribution = Law([-0.06, 5], [5 + DRIFT, 0.06 - DRIFT])
    exponent = brentq(distribution.log_mgf, 0.01, 5)
    assert exponent > solve_queue(5).exponent
    assert distribution.tilt_exponentially(exponent).mean() == pytest.approx(0.145, abs=5e-4)


@pytest.mark.parametrize(("max_value", "variance"), [(5, 0.5), (5, 1e-4), (1e6, 20)])
def test_two_moments_give_canonical_law_exponent(max_value, variance):
    moments = MomentClass.of(Interval(-10, max_value), {"x": -0.5, "x^2": 0.25 + variance})
    expected = brentq(canonical_law(moments).log_mgf, 1e-3 / max_value, 50 / max_value, xtol=1e-18)
    assert overflow(moments).exponent == pytest.approx(expected, rel=1e-5)


def test_simulated_queue_stays_under_its_bound_and_near_it():
    result = overflow(MomentClass.of(Interval(-1, 3), {"x": (None, -0.3), "x^2": (None, 1.5)}))
    walk = np.cumsum(result.law.draw_samples(2_000_000, rng=4))
    backlog = walk - np.minimum.accumulate(np.minimum(walk, 0))
    for probability in (0.1, 0.01, 0.001):
        overflow_fraction = np.mean(backlog >= result.buffer(probability))
        assert probability / 4 <= overflow_fraction <= probability


def test_empty_unstable_and_multichannel_queues():
    assert overflow(MomentClass.of(Interval(-1, 0), {"x": -0.5})).exponent == math.inf
    for mean in (0, 0.1, (-0.1, 0.1)):
        with pytest.raises(PromiseError, match="unstable"):
            overflow(MomentClass.of(Interval(-1, 5), {"x": mean}))
    with pytest.raises(InputError, match="single numbers"):
        overflow(MomentClass.of(Box((-1, 1), (-1, 1)), {"x": -0.1}))
