"""The game as a linear program: for error limits, and for rules with few randomised cells."""

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array, hstack

from motewatch.common.array_types import BoolArray, FloatArray
from motewatch.common.errors import MotewatchError
from motewatch.minimax.game import MIN_RISK, PROBABILITY_DENOMINATOR, Game, Solution

_INFEASIBLE = 2  # scipy's status
_NEGLIGIBLE_TERM = 1e-5  # of the risk; dropping such terms makes the program sparse
_MIN_ERROR_SCALE = 1e-8  # errors are scaled to about 1, but no further than the solver can take


class LinearProgramError(MotewatchError):
    """HiGHS neither solved a program nor showed that it is infeasible."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"the linear program solver failed: {reason}. This does not show that max_error is "
            "infeasible; try a slightly different max_error or window"
        )


def solve_simplex(
    game: Game, allowed_decisions: BoolArray, expected_risk: float
) -> Solution | None:
    """Return the optimal rule, or None if the game's limits are infeasible.

    The solution is a vertex, so it has no more randomised cells than binding cases.

    Args:
        game: The game.
        allowed_decisions: The decisions that the rule may use, of shape (cells, decisions).
        expected_risk: An estimate of the optimum, which scales the constraints.

    Raises:
        LinearProgramError: The solver failed for another reason than infeasibility.
    """
    result = _minimise_max_error(
        game,
        allowed_decisions,
        game.compute_error_limits(0.0),
        np.where(game.is_unconstrained, max(expected_risk, _MIN_ERROR_SCALE), 0.0),
    )
    if result is None:
        return None
    decision_probabilities, weights = result
    if weights[game.is_unconstrained].sum() <= 0:  # the risk is 0, and any prior certifies it
        weights = game.is_unconstrained.astype(float)
    weights = weights / weights[game.is_unconstrained].sum()
    cumulative_counts = np.round(
        np.cumsum(decision_probabilities, axis=1)
        / decision_probabilities.sum(axis=1, keepdims=True)
        * PROBABILITY_DENOMINATOR
    )
    choices = csr_array(np.diff(cumulative_counts, axis=1, prepend=0) / PROBABILITY_DENOMINATOR)
    risk = float(game.compute_errors(choices)[game.is_unconstrained].max())
    return Solution(choices, risk, weights, game.compute_lower_bound(weights))


def compute_min_relaxation_factor(game: Game) -> float:
    """Return the smallest common factor on the error limits that makes them feasible."""
    limits = game.compute_error_limits(0.0)[~game.is_unconstrained]
    constrained_game = Game(
        game.probabilities[~game.is_unconstrained], game.is_correct[~game.is_unconstrained]
    )
    allowed_decisions = np.ones((game.probabilities.shape[1], game.is_correct.shape[1]), bool)
    result = _minimise_max_error(constrained_game, allowed_decisions, 0 * limits, limits)
    if result is None:  # a large enough factor is always feasible
        raise LinearProgramError("it found no feasible factor on the limits")
    return float((constrained_game.compute_errors(csr_array(result[0])) / limits).max())


def _minimise_max_error(
    game: Game, allowed_decisions: BoolArray, offsets: FloatArray, slopes: FloatArray
) -> tuple[FloatArray, FloatArray] | None:
    """Minimise t subject to errors <= offsets + t slopes. Return the rule and the multipliers."""
    is_undecided = allowed_decisions.sum(axis=1) > 1
    decision_probabilities = (allowed_decisions & ~is_undecided[:, None]).astype(float)
    cell, decision = np.nonzero(allowed_decisions & is_undecided[:, None])
    error_scales = np.maximum(offsets + slopes, _MIN_ERROR_SCALE)
    errors = game.probabilities[:, cell] * game.loss_matrix[:, decision] / error_scales[:, None]
    errors[errors < (_NEGLIGIBLE_TERM if game.is_unconstrained.all() else MIN_RISK)] = 0
    _, row_indices = np.unique(cell, return_inverse=True)
    sums = (np.ones(len(cell)), (row_indices, np.arange(len(cell))))
    result = linprog(
        np.eye(1, len(cell) + 1, len(cell))[0],
        A_ub=hstack([csr_array(errors), csr_array(-(slopes / error_scales)[:, None])]),
        b_ub=(offsets - game.compute_errors(csr_array(decision_probabilities))) / error_scales,
        A_eq=csr_array(sums, shape=(is_undecided.sum(), len(cell) + 1)),
        b_eq=np.ones(is_undecided.sum()),
        options={"presolve": False},  # it takes longer than the solve on these dense rows
    )
    if result.status == _INFEASIBLE:
        return None
    if result.x is None:
        raise LinearProgramError(result.message.rstrip("."))
    decision_probabilities[cell, decision] = result.x[:-1].clip(0)
    return decision_probabilities, (-result.ineqlin.marginals / error_scales).clip(0)
