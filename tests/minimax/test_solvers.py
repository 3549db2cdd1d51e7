"""Each solver against HiGHS on the full linear program."""

import numpy as np
import pytest
from scipy.optimize import OptimizeResult
from scipy.stats import binom, cauchy

from motewatch.minimax import Hypothesis, Normal, Points, Sensor, classify, linear_program
from motewatch.minimax.game import Game
from motewatch.minimax.monotone import solve_monotone
from motewatch.minimax.rounding import solve_unordered
from tools.benchmarks.minimax import solve_full_program


def build_band_matrix(count, radius):
    return np.abs(np.arange(count)[:, None] - np.arange(count)) <= radius


def build_binomial_probabilities(trials=12, cases=15):
    return binom.pmf(np.arange(trials + 1), trials, np.linspace(0.05, 0.95, cases)[:, None])


@pytest.mark.parametrize("is_decreasing", [False, True])
@pytest.mark.parametrize("radius", [0, 2, 4])
def test_monotone_rule_is_the_best_under_a_monotone_likelihood_ratio(radius, is_decreasing):
    game = Game(
        build_binomial_probabilities()[:, :: -1 if is_decreasing else 1],
        build_band_matrix(15, radius),
    )
    solution, optimum = solve_monotone(game), solve_full_program(game)
    assert optimum - 1e-9 <= solution.risk <= 1.025 * optimum
    assert 0.99 * optimum <= solution.lower_bound <= optimum + 1e-9


def test_duality_gap_reveals_suboptimal_monotone_rule():
    cumulative = cauchy.cdf(np.linspace(-30, 30, 120), 0, np.array([[0.5], [2], [8]]))
    game = Game(np.diff(cumulative, prepend=0, append=1), build_band_matrix(3, 0))
    solution, optimum = solve_monotone(game), solve_full_program(game)
    assert solution.lower_bound <= optimum < 0.9 * solution.risk


@pytest.mark.parametrize("seed", range(4))
def test_bounds_enclose_value_of_unordered_games(seed):
    rng = np.random.default_rng(seed)
    is_correct = rng.random((12, 9)) < 0.3
    is_correct[np.arange(12), np.arange(12) % 9] = True
    game = Game(rng.dirichlet(np.full(40, 0.3), 12), is_correct)
    solution, optimum = solve_unordered(game), solve_full_program(game)
    assert optimum - 1e-9 <= solution.risk <= 1.05 * optimum
    assert 0.98 * optimum <= solution.lower_bound <= optimum + 1e-9
    assert solution.choices.sum(axis=1) == pytest.approx(1)


@pytest.fixture
def failing_solver(monkeypatch):
    """Make HiGHS report numerical difficulties, and return the list of its calls."""
    calls = []

    def report_failure(*args, **kwargs):
        calls.append(args)
        return OptimizeResult(status=4, x=None, message="Numerical difficulties.")

    monkeypatch.setattr(linear_program, "linprog", report_failure)
    return calls


def test_solver_failure_is_not_reported_as_infeasible_limits(failing_solver):
    hypotheses = [
        Hypothesis("inner", Points([0]), max_error=0.1),
        Hypothesis("outer", Points([-3, 3])),
    ]
    with pytest.raises(linear_program.LinearProgramError):
        classify(Normal(sigma=1), hypotheses, Sensor(-8, 8, codes=256))
    assert len(failing_solver) == 1


def test_solver_failure_without_limits_returns_the_deterministic_rule(failing_solver):
    game = Game(np.array([[0.9, 0.1], [0.6, 0.4]]), np.eye(2, dtype=bool))
    solution = solve_unordered(game)
    assert failing_solver
    assert solution.risk == pytest.approx(game.compute_errors(solution.choices).max())
    assert set(solution.choices.toarray().ravel()) == {0, 1}
