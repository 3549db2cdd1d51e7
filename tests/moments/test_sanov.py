import math

import cvxpy as cp
import numpy as np
import pytest

from motewatch import InputError
from motewatch.moments import Box, FiniteSet, Interval, Law, MomentClass, divergence
from tests.moments.cases import (
    UNIT,
    assert_member,
    build_correlation_case,
    build_random_case,
    build_uniform_class,
    compute_relative_entropy,
    kl,
)

HALF_UNIFORM_DIVERGENCES = {
    1: 0.386294,
    2: 0.500401,
    3: 0.525523,
    5: 0.571096,
    7: 0.603481,
    20: 0.658167,
}


@pytest.mark.parametrize(("n", "ratio"), [(1, 1), (2, 3), (3, 3), (5, 6), (7, 10), (20, 66)])
def test_figure_5(n, ratio):
    result = divergence(build_uniform_class(n), [0, 1])
    assert result.value == pytest.approx(math.log(ratio), abs=1e-6)
    assert result.value - 1e-9 <= math.log(ratio) <= result.value + result.gap + 1e-8


@pytest.mark.parametrize("n", HALF_UNIFORM_DIVERGENCES)
def test_figure_6(n):
    assert divergence(build_uniform_class(n), "x < 0.5").value == pytest.approx(
        HALF_UNIFORM_DIVERGENCES[n], abs=1e-6
    )


def test_optimal_pair_of_theorem_1_4():
    moments, mu = build_uniform_class(4), Law([0.1, 0.2, 0.9], [5, 3, 2])
    result = divergence(moments, mu)
    assert_member(result.law, moments)
    assert compute_relative_entropy(mu, result.law) == pytest.approx(result.value, abs=1e-6)
    q = np.polynomial.Polynomial(result.coefficients)
    assert q.integ()(1) == pytest.approx(1)
    assert q(np.linspace(0, 1, 100_001)).min() >= 0
    assert result.law.weights[:3] * q(mu.points) == pytest.approx(mu.weights, abs=1e-4)


def test_grouped_samples_match_direct_program():
    x, q = np.random.default_rng(3).beta(2, 3, 1000), cp.Variable(5)
    moments = build_uniform_class(4)
    constraints = [moments.design(UNIT.build_grid(2001)) @ q >= 0, q @ (1 / np.arange(1, 6)) == 1]
    direct = cp.Problem(cp.Maximize(cp.sum(cp.log(moments.design(x) @ q))), constraints)
    assert divergence(moments, x).value == pytest.approx(direct.solve(cp.CLARABEL) / 1000, abs=1e-6)


def test_singleton_class_gives_kl_divergence():
    coin = MomentClass.of(FiniteSet([0, 1]), {"x": 0.1})
    assert divergence(coin, [0, 0, 0, 1]).value == pytest.approx(kl(0.25, 0.1), abs=1e-7)


@pytest.mark.parametrize("channels", [2, 3])
def test_box_detects_correlation_between_channels(channels):
    x = np.random.default_rng(channels).uniform(-1, 1, (2000, channels))
    x[:, 1] = x[:, 0]
    result = divergence(MomentClass.of(Box(*[(-1, 1)] * channels), {"x*y": 0}), x)
    assert result.value == pytest.approx(np.log1p(x[:, 0] ** 2).mean(), abs=1e-6)


def test_narrow_signal_is_found_in_three_channels():
    case = build_correlation_case(3, channels=3)
    assert case.width < 0.002
    result = divergence(case.normal, case.fault_law)
    assert result.q(case.grid).min() >= 0
    assert case.normal_law.mean(lambda *x: result.q(np.stack(x, axis=1))) == pytest.approx(1)
    assert result.value > 0.1 and result.gap < 1e-6


def test_constant_signal_gives_zero_or_raises_input_error():
    constant = MomentClass.of(UNIT, {"x": 0.5, "x^2": 0.25})
    assert divergence(constant, [0.5, 0.5]).value == pytest.approx(0, abs=1e-6)
    with pytest.raises(InputError, match=r"infinite.*constant signal"):
        divergence(constant, [0.5, 0.6])


@pytest.mark.parametrize(
    ("mu", "cause"),
    [
        ([0.5, 1.5], r"1\.5 is not in Interval"),
        ([], "at least one point"),
        ([math.nan], "finite"),
        ([[0.1, 0.2]], "must have shape"),
        ("x - 0.5", "not negative"),
    ],
)
def test_invalid_readings_raise_input_error(mu, cause):
    with pytest.raises(InputError, match=cause):
        divergence(MomentClass.of(Interval(0, 1), {"x": 0.5}), mu)


@pytest.mark.parametrize("seed", range(24))
def test_random_classes_at_any_scale(seed):
    case = build_random_case(seed)
    assert divergence(case.normal, case.normal_law).value < 1e-6
    result = divergence(case.normal, case.fault_law)
    assert result.q(case.grid).min() >= 0
    assert case.normal_law.mean(result.q) <= 1 + 1e-6
    upper = compute_relative_entropy(case.fault_law.merge_duplicates(), result.law)
    assert case.fault_law.mean(lambda x: np.log(result.q(x))) == pytest.approx(upper, abs=1e-4)
