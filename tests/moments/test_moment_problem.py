import numpy as np
import pytest

from motewatch.moments import Box, FiniteSet, Interval, MomentClass, maximise
from tests.moments.cases import (
    assert_member,
    build_random_case,
    build_uniform_class,
    solve_dense_maximum,
)


def test_primal_and_dual_solutions_agree():
    moments, x = build_uniform_class(4), np.linspace(0, 1, 100_001)
    best = maximise(moments, "sin(7*x)")
    assert_member(best.law, moments, 1e-9)
    assert (moments.design(x) @ best.coefficients >= np.sin(7 * x)).all()
    assert best.value == pytest.approx(best.coefficients @ (1 / np.arange(1, 6)))
    assert best.value == pytest.approx(best.law.mean("sin(7*x)"), abs=1e-8)


@pytest.mark.parametrize("k", [1, 5, 1000])
def test_cantellis_inequality_for_a_signal_30_codes_wide_on_16_bits(k):
    narrow = MomentClass.of(FiniteSet(range(65536)), {"x": 30000, "x^2": 30000**2 + 25})
    # Where 5 / k is no whole number, the lower atom splits between two codes.
    exact = 1 / (1 + k * k) if k <= 5 else 25 / (5 * k * (5 * k + 1))
    assert maximise(narrow, f"x >= {30000 + 5 * k}").value == pytest.approx(exact, rel=1e-4)


def test_odd_powers_of_a_signed_variable_are_not_maximised_at_the_ends():
    # Prop. 2.1 says that they are.
    moments = MomentClass.of(Interval(-1, 1), {"x": 0})
    assert maximise(moments, "x^3").value == pytest.approx(0.25)
    assert maximise(moments, "x^4").value == pytest.approx(1)


@pytest.mark.parametrize(
    ("channels", "g", "largest"), [(2, "x*y", 0.06), (3, "x*y + y*z + x*z", 0.11)]
)
def test_cauchy_and_schwarz_on_a_box(channels, g, largest):
    squares = dict([("x^2", 0.04), ("y^2", 0.09), ("z^2", 0.01)][:channels])
    moments = MomentClass.of(Box(*[(-1, 1)] * channels), squares)
    assert maximise(moments, g).value == pytest.approx(largest, abs=1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_random_classes_match_dense_linear_program(seed):
    case = build_random_case(seed, bits=5)
    values = np.random.default_rng(seed).normal(size=len(case.grid))
    best = maximise(case.normal, lambda x: values[np.searchsorted(case.grid, x)])
    assert best.value == pytest.approx(
        solve_dense_maximum(case.normal, case.grid, values), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(24))
def test_dual_is_a_bound_at_any_scale(seed):
    case = build_random_case(seed)

    def g(x):
        return np.tanh((x - case.centre) / case.width - 1)

    best = maximise(case.normal, g)
    assert (case.normal.design(case.grid) @ best.coefficients >= g(case.grid) - 1e-9).all()
    assert case.normal_law.mean(g) <= best.value == case.normal.compute_support(best.coefficients)
    assert best.gap < 1e-5
