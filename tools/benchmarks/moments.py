"""Moment problems, compared with a general solver on a dense grid."""

import math
import tomllib
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog, minimize_scalar

import motewatch
from motewatch.common.array_types import FloatArray
from motewatch.moments import Interval, MomentClass, rate
from tools.benchmarks import BenchmarkResult, measure_cpu_seconds

TEST_SPEC = """kind = "test"
sensor = {{ bits = {bits}, range = [-1.0, 1.0] }}
normal.moments = {{ x = 0.0, "x^2" = {{ max = 0.1 }} }}
fault.moments = {{ x = 0.0, "x^2" = {{ min = 0.4 }} }}
goal = {{ window = 200, false_alarm_probability = 4.539993e-5 }}
"""
ETA = 0.05
UNIFORM = {f"x^{k}": 1 / (k + 1) for k in range(1, 5)}
GRID_POINT_COUNT = 4097  # enough for the dense linear programs to agree to five digits


def _solve_dense_test(count: int) -> float:
    x = np.linspace(-1, 1, count)
    mu, normal, fault = distributions = [cp.Variable(count, nonneg=True) for _ in range(3)]
    moment_constraints = [
        x @ normal == 0,
        x**2 @ normal <= 0.1,
        x @ fault == 0,
        x**2 @ fault >= 0.4,
    ]
    divergence_constraint = cp.sum(cp.rel_entr(mu, normal)) <= ETA
    constraints = [
        divergence_constraint,
        *moment_constraints,
        *(cp.sum(distribution) == 1 for distribution in distributions),
    ]
    return _solve_problem(cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(mu, fault))), constraints))


def _solve_problem(problem: cp.Problem) -> float:
    with warnings.catch_warnings(action="ignore"):  # `_compare_solvers` checks the accuracy
        return float(problem.solve(cp.CLARABEL))


def _solve_dense_log_mgf(x: FloatArray, moments: dict[str, float], theta: float) -> float:
    powers = np.vander(x, len(moments) + 1, increasing=True).T
    return math.log(-linprog(-np.exp(theta * x), A_eq=powers, b_eq=[1, *moments.values()]).fun)


def _solve_dense_rate() -> float:
    curve = partial(_solve_dense_log_mgf, np.linspace(0, 1, GRID_POINT_COUNT), UNIFORM)
    return float(-minimize_scalar(lambda theta: curve(theta) - 0.7 * theta, bounds=(0, 10)).fun)


def _compare_solvers(
    job: str,
    solve: Callable[[], float],
    against: str,
    solve_baseline: Callable[[], float],
) -> BenchmarkResult:
    """Time both solvers, and exit if their values differ by more than 0.5%."""
    baseline_values = []
    baseline = measure_cpu_seconds(lambda: baseline_values.append(solve_baseline()), 1)
    if not math.isclose(solve(), baseline_values[0], rel_tol=5e-3):
        raise SystemExit(f"{job}: {solve()} here, and {baseline_values[0]} by {against}")
    return BenchmarkResult(job, measure_cpu_seconds(solve), against=against, baseline=baseline)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    for bits, point_count in (10, 1025), (16, 16_385):
        spec = tomllib.loads(TEST_SPEC.format(bits=bits))
        yield _compare_solvers(
            f"robust test, {bits}-bit sensor, with its certificate",
            partial(_design_test, spec),
            f"cvxpy, {point_count:,} points",
            partial(_solve_dense_test, point_count),
        )
    yield _compare_solvers(
        "tail bound, 4 moments",
        lambda: rate(MomentClass.of(Interval(0, 1), UNIFORM), "x", 0.7).rate,
        f"a search over HiGHS programs, {GRID_POINT_COUNT:,} points",
        _solve_dense_rate,
    )


def _design_test(spec: dict[str, object]) -> float:
    return float(motewatch.design(spec).details["beta_optimal"])
