import math

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binom

from motewatch import InputError, PromiseError
from motewatch.moments import (
    Box,
    FiniteSet,
    Interval,
    MomentClass,
    best_growth,
    divergence,
    robust_test,
    robust_test_for_beta,
    robust_test_for_ratio,
)
from motewatch.moments.solvers import SolverError
from tests.moments.cases import (
    UNIT,
    assert_member,
    build_correlation_case,
    build_random_case,
    compute_relative_entropy,
    kl,
    solve_dense_maximum,
)

LOW_VARIANCE = MomentClass.of(Interval(-1, 1), {"x": 0, "x^2": (None, 0.1)})
HIGH_VARIANCE = MomentClass.of(Interval(-1, 1), {"x": 0, "x^2": (0.4, None)})
THRESHOLD_VARIANCE = brentq(lambda s: kl(s, 0.1) - 0.05, 0.1, 0.4)


@pytest.fixture(scope="module")
def variance_test():
    return robust_test(LOW_VARIANCE, HIGH_VARIANCE, 0.05)


def build_score(normal, result):
    return lambda *x: np.log(
        normal.design(np.stack(x, -1) if x[1:] else x[0]) @ result.coefficients
    )


def test_variance_discrimination(variance_test):
    assert variance_test.mu.mean("x^2") == pytest.approx(0.206729, abs=1e-6)
    assert variance_test.coefficients == pytest.approx([0.881412, 0, 1.185877], abs=5e-6)
    assert variance_test.beta == pytest.approx(0.0850566, abs=1e-7)
    assert (
        variance_test.beta
        <= kl(THRESHOLD_VARIANCE, 0.4)
        <= variance_test.beta + variance_test.gap + 1e-10
    )
    distributions = {
        0.1: variance_test.normal_law,
        0.4: variance_test.fault_law,
        THRESHOLD_VARIANCE: variance_test.mu,
    }
    for square, distribution in distributions.items():
        assert distribution.tidied().points == pytest.approx([-1, 0, 1], abs=1e-4)
        assert distribution.tidied().weights == pytest.approx(
            [square / 2, 1 - square, square / 2], abs=1e-5
        )


def test_equation_41_as_corrected_and_as_printed(variance_test):
    assert variance_test.coefficients[2] == pytest.approx(
        (THRESHOLD_VARIANCE - 0.1) / (0.1 * 0.9), abs=5e-6
    )
    printed = (THRESHOLD_VARIANCE - 0.1) / (THRESHOLD_VARIANCE * 0.9)
    worse = variance_test.fault_law.compute_rate(0.05, f"log(1 + {printed} * (x^2 - 0.1))", "below")
    assert (printed, worse) == pytest.approx((0.5736, 0.0652), abs=5e-5)


@pytest.mark.parametrize(
    ("normal", "fault", "beta"),
    [
        ({"x": 0.3}, {"x": 0.5}, 0.0226502),
        ({"x": 0.2, "x^2": 0.05}, {"x": 0.35, "x^2": 0.16}, 0.250327),
    ],
)
def test_reference_exponents_and_least_favourable_distributions(normal, fault, beta):
    normal, fault = MomentClass.of(UNIT, normal), MomentClass.of(UNIT, fault)
    result = robust_test(normal, fault, 0.02)
    assert result.beta == pytest.approx(beta, rel=5e-6)
    assert result.gap < 1e-6
    assert_member(result.normal_law, normal)
    assert_member(result.fault_law, fault)
    assert compute_relative_entropy(result.mu, result.normal_law) == pytest.approx(0.02, abs=1e-6)
    assert compute_relative_entropy(result.mu, result.fault_law) == pytest.approx(beta, abs=1e-6)


def test_three_tests_of_proposition_2_5_nest(variance_test):
    rng, outcomes = np.random.default_rng(25), set()
    for _ in range(120):
        x = rng.normal(rng.choice([0, 0.3]), rng.uniform(0.3, 0.6), 40).clip(-1, 1)
        universal = divergence(LOW_VARIANCE, x).value > 0.05
        logarithmic, naive = (
            build_score(LOW_VARIANCE, variance_test)(x).mean() > 0.05,
            np.mean(x**2) > THRESHOLD_VARIANCE,
        )
        outcomes.add(universal + 2 * int(logarithmic) + 4 * int(naive))
    # None fires, the universal test alone, it and the log test, or all three.
    assert outcomes == {0, 1, 3, 7}


@pytest.mark.parametrize("window", [1, 10, 200])
def test_exact_least_favourable_errors_satisfy_both_bounds(variance_test, window):
    ends = np.arange(window + 1)
    at_zero, at_end = build_score(LOW_VARIANCE, variance_test)([0, 1])
    is_alarm = ends * at_end + (window - ends) * at_zero > window * variance_test.eta
    assert binom.pmf(ends, window, 0.1) @ is_alarm <= math.exp(-window * variance_test.eta)
    assert binom.pmf(ends, window, 0.4) @ ~is_alarm <= math.exp(-window * variance_test.beta)


def test_eta_beta_and_ratio_parameterisations_agree(variance_test):
    assert robust_test_for_beta(
        LOW_VARIANCE, HIGH_VARIANCE, variance_test.beta
    ).eta == pytest.approx(0.05, abs=1e-6)
    result = robust_test_for_ratio(LOW_VARIANCE, HIGH_VARIANCE, variance_test.beta / 0.05)
    assert (result.eta, result.beta) == pytest.approx((0.05, variance_test.beta), abs=1e-6)


def test_best_growth_equals_divergence_between_classes():
    result = best_growth(LOW_VARIANCE, HIGH_VARIANCE)
    assert result.growth == pytest.approx(kl(0.4, 0.1), abs=1e-6)
    assert np.exp(build_score(LOW_VARIANCE, result)([0, 1])) == pytest.approx(
        [0.6 / 0.9, 4], abs=1e-3
    )


def test_hull_against_bounds_matches_dense_program():
    x, vertices = np.linspace(0, 1, 41), np.array([[0.2, 0.05], [0.3, 0.1], [0.25, 0.09]])
    mu, normal, fault, vertex_weights = (cp.Variable(n, nonneg=True) for n in (41, 41, 41, 3))
    constraints = [cp.sum(variable) == 1 for variable in (mu, normal, fault, vertex_weights)]
    constraints += [
        np.array([x, x**2]) @ normal == vertex_weights @ vertices,
        np.sqrt(x) @ fault >= 0.7,
    ]
    constraints += [cp.sum(cp.rel_entr(mu, normal)) <= 0.03]
    dense = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(mu, fault))), constraints).solve(cp.CLARABEL)
    hull = MomentClass.hull(FiniteSet(x), ["x", "x^2"], vertices)
    result = robust_test(hull, MomentClass.of(hull.space, {np.sqrt: (0.7, None)}), 0.03)
    assert result.beta == pytest.approx(dense, abs=1e-6)


@pytest.mark.parametrize("channels", [2, 3])
def test_correlation_between_channels_can_be_the_fault(channels):
    box = Box(*[(-1, 1)] * channels)
    normal, fault = (MomentClass.of(box, {"x*y": mean}) for mean in (0, (0.5, None)))
    assert best_growth(normal, fault).growth == pytest.approx(kl(0.75, 0.5), abs=1e-6)


def test_signal_30_codes_wide_is_found_anywhere_on_16_bits():
    def beta(centre):
        codes, features = FiniteSet(range(65536)), [f"x - {centre}", f"(x - {centre})^2"]
        normal = MomentClass.hull(codes, features, [0, 25])
        return robust_test(normal, MomentClass.hull(codes, features, [10, 125]), 0.05).beta

    small = Interval(-100, 100)
    classes = (MomentClass.of(small, {"x": mean, "x^2": mean**2 + 25}) for mean in (0, 10))
    assert beta(30000) == pytest.approx(beta(500), abs=1e-6)
    assert beta(30000) == pytest.approx(robust_test(*classes, 0.05).beta, rel=0.02)


def test_infeasible_or_invalid_requests_raise():
    overlapping = MomentClass.of(LOW_VARIANCE.space, {"x^2": (0.05, None)})
    for solve in (best_growth, lambda *classes: robust_test(*classes, 0.05)):
        with pytest.raises(PromiseError, match="overlap"):
            solve(LOW_VARIANCE, overlapping)
    with pytest.raises(PromiseError, match=f"false-alarm exponent below {kl(0.4, 0.1):.4g}"):
        robust_test(LOW_VARIANCE, HIGH_VARIANCE, 0.5)
    with pytest.raises(PromiseError, match=f"miss exponent below {kl(0.1, 0.4):.4g}"):
        robust_test_for_beta(LOW_VARIANCE, HIGH_VARIANCE, 0.5)
    with pytest.raises(InputError, match="eta must be a positive number"):
        robust_test(LOW_VARIANCE, HIGH_VARIANCE, 0)
    with pytest.raises(InputError, match="share one space"):
        robust_test(LOW_VARIANCE, MomentClass.of(UNIT, {"x": 0.5}), 0.05)


def test_solver_failure_raises_solver_error(monkeypatch):
    def raise_solver_error(*args, **options):
        raise cp.SolverError

    monkeypatch.setattr(cp.Problem, "solve", raise_solver_error)
    with pytest.raises(SolverError):
        robust_test(LOW_VARIANCE, HIGH_VARIANCE, 0.05)


def solve_growth_unless_overlapping(case):
    try:
        return best_growth(case.normal, case.fault)
    except PromiseError:
        # By Pinsker's inequality, classes that one feature tells apart have growth to match.
        both = case.normal, case.fault
        lows = np.max(
            [moment_class.vertices.min(axis=0) + moment_class.lower for moment_class in both],
            axis=0,
        )
        highs = np.min(
            [moment_class.vertices.max(axis=0) + moment_class.upper for moment_class in both],
            axis=0,
        )
        assert ((lows - highs) / np.ptp(case.normal.design(case.grid), axis=0)[1:]).max() < 1e-3
        return None


@pytest.mark.parametrize("seed", range(34))
def test_random_classes_satisfy_bounds_at_any_scale(seed):
    case = build_random_case(seed) if seed < 32 else build_correlation_case(seed, channels=2)
    if not (growth := solve_growth_unless_overlapping(case)):
        return
    test = robust_test_for_ratio(case.normal, case.fault, 0.5)
    for result in (growth, test):
        assert (case.normal.design(case.grid) @ result.coefficients > 0).all()
        assert case.normal.compute_support(result.coefficients) <= 1 + 1e-12
        assert result.gap < 1e-5
    assert case.fault_law.mean(build_score(case.normal, growth)) >= growth.growth - 1e-7
    assert (
        case.fault_law.compute_rate(test.eta, build_score(case.normal, test), "below")
        >= test.beta - 1e-6
    )
    assert (
        test.fault_law.compute_rate(test.eta, build_score(case.normal, test), "below")
        <= test.beta + 1e-4
    )


@pytest.mark.parametrize("seed", range(16))
def test_growth_certificate_matches_dense_linear_program(seed):
    case = build_random_case(seed, bits=5)
    if not (result := solve_growth_unless_overlapping(case)):
        return
    scores = build_score(case.normal, result)(case.grid)
    assert solve_dense_maximum(case.normal, case.grid, np.exp(scores)) <= 1 + 1e-6
    assert -solve_dense_maximum(case.fault, case.grid, -scores) == pytest.approx(
        result.growth, abs=1e-4
    )
