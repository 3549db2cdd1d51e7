"""An estimator's design, compared with a general solver."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import ndtr

import motewatch
from motewatch.minimax.game import Game
from tools.benchmarks import BenchmarkResult, measure_cpu_seconds

EPSILON = 1.5
POINT_COUNT, CELL_COUNT = 61, 256


def solve_full_program(game: Game) -> float:
    """Return the game's value by HiGHS, with an unknown for each cell and decision."""
    (cases, cells), decisions = game.probabilities.shape, game.is_correct.shape[1]
    # Constraining coverage instead of errors halves the nonzeros.
    covered = sparse.vstack(
        [
            sparse.kron(sparse.coo_array([row]), sparse.coo_array([is_correct]))
            for row, is_correct in zip(game.probabilities, game.is_correct * 1.0, strict=True)
        ]
    )
    row_sums = sparse.kron(sparse.eye_array(cells), np.ones((1, decisions)))
    result = linprog(
        np.eye(1, cells * decisions + 1, cells * decisions)[0],
        A_ub=sparse.hstack([-covered, -np.ones((cases, 1))]),
        b_ub=-np.ones(cases),
        A_eq=sparse.hstack([row_sums, np.zeros((cells, 1))]),
        b_eq=np.ones(cells),
    )
    return float(result.fun)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    means = np.linspace(0, 6, POINT_COUNT)
    levels = np.linspace(-5, 11, CELL_COUNT)
    edges = (levels[1:] + levels[:-1]) / 2
    probabilities = np.diff(ndtr(edges - means[:, None]), prepend=0, append=1)
    game = Game(probabilities, np.abs(means[:, None] - means) <= EPSILON + 1e-9)
    values: list[float] = []
    baseline_s = measure_cpu_seconds(lambda: values.append(solve_full_program(game)), 1)
    spec = {
        "kind": "estimator",
        "sensor": {"range": [-5, 11], "bits": CELL_COUNT.bit_length() - 1},
        "model": {"family": "normal", "sigma": 1},
        "parameter": {"values": means.tolist()},
        "goal": {"epsilon": EPSILON},
    }
    excess_risk = motewatch.design(spec).figures["risk"] / values[0] - 1
    job = f"estimator, {POINT_COUNT} values by {CELL_COUNT} codes (risk {excess_risk:+.2%})"
    design_s = measure_cpu_seconds(lambda: motewatch.design(spec))
    yield BenchmarkResult(job, design_s, "s", "HiGHS, full linear program", baseline_s)
