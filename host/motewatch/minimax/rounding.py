"""Rounding of a general game's solution to a table, deterministic unless that raises the risk."""

from dataclasses import replace

import numpy as np

from motewatch.common.array_types import BoolArray
from motewatch.common.progress import Progress, ignore_progress
from motewatch.minimax.game import (
    DETERMINISTIC_RISK_RATIO,
    MIN_RISK,
    Game,
    Solution,
    build_deterministic_rule,
)
from motewatch.minimax.smoothed_dual import solve_smoothed_dual

MONOTONE_RISK_RATIO = 1.025
"""A monotone rule proved to be within this factor of the best rule of any shape is kept."""

BIN_COUNTS = {0: 4096, 1: 512, 2: 56, 3: 16}
"""Bins per axis, keyed by axis count. Key 0 is for monotone rules, whose bins are merged later."""

_SMOOTH_TOLERANCE = 0.01
_APPROXIMATE_TOLERANCE = 0.03
_SHARPNESS = (30, 100, 300)  # of the soft maximum in each pass of rounding, per unit of risk
_MAX_EXPONENT = 300.0
_MAX_ROUNDING_RATIO = 1.04
_EXTRA_SUBCELL_COUNT = 2000  # in total, beyond one per cell


def solve_unordered(
    game: Game, progress: Progress = ignore_progress, is_approximate: bool = False
) -> Solution | None:
    """Return a near-optimal rule and a lower bound, or None if the error limits are infeasible.

    `is_approximate` loosens the duality gap from 1% to 3%, for a game that is itself a coarse
    discretisation.
    """
    # Imported here because scipy.optimize is slow to import.
    from motewatch.minimax.linear_program import LinearProgramError, solve_simplex

    if not game.is_unconstrained.all():
        allowed_decisions = np.ones((game.probabilities.shape[1], game.is_correct.shape[1]), bool)
        return solve_simplex(game, allowed_decisions, float(game.compute_error_limits(0.0).max()))
    smooth = solve_smoothed_dual(
        game, _APPROXIMATE_TOLERANCE if is_approximate else _SMOOTH_TOLERANCE, progress
    )
    deterministic = round_solution(game, smooth, progress)
    if deterministic.risk <= _MAX_ROUNDING_RATIO * smooth.risk + MIN_RISK:
        return deterministic
    progress("Solving for a randomised rule", 0.0)
    allowed_decisions = _select_allowed_decisions(game, smooth, progress)
    try:
        randomised = solve_simplex(game, allowed_decisions, smooth.risk)
    except LinearProgramError:  # the deterministic rule and its bounds remain valid
        return deterministic
    if randomised and randomised.risk * DETERMINISTIC_RISK_RATIO < deterministic.risk:
        return replace(deterministic, choices=randomised.choices, risk=randomised.risk)
    return deterministic


def approximate_risk(game: Game) -> float:
    """Return the value of the game to about 3%, without rounding the rule."""
    return solve_smoothed_dual(game, _APPROXIMATE_TOLERANCE).risk


def _select_allowed_decisions(game: Game, solution: Solution, progress: Progress) -> BoolArray:
    """Return a few candidate decisions per cell, for the linear program to randomise between.

    Rounding costs most in the most probable cells, so those are split and each subcell is rounded.
    """
    max_probabilities = game.probabilities.max(axis=0)
    subcell_counts = 1 + (
        max_probabilities * _EXTRA_SUBCELL_COUNT / max_probabilities.sum()
    ).astype(int)
    cell = np.repeat(np.arange(len(subcell_counts)), subcell_counts)
    split_game = Game(game.probabilities[:, cell] / subcell_counts[cell], game.is_correct)
    rounded = round_solution(
        split_game, replace(solution, choices=solution.choices[cell]), progress
    )
    allowed_decisions = np.zeros(solution.choices.shape, bool)
    allowed_decisions[cell, rounded.choices.indices] = True
    return allowed_decisions


def round_solution(game: Game, solution: Solution, progress: Progress) -> Solution:
    """Round a randomised rule to a deterministic one by greedy coordinate descent.

    Each cell in turn takes the decision that minimises sum_i exp(scale * r_i), a soft maximum of
    the errors. Cells are visited in descending probability, so that the many improbable ones can
    offset the rounding error of the first.
    """
    probabilities, loss_by_decision = game.probabilities_by_cell, game.loss_by_decision
    cell_errors = probabilities * (solution.choices.toarray() @ loss_by_decision)
    errors = cell_errors.sum(axis=0)
    order = np.argsort(-probabilities.max(axis=1))
    decisions = np.zeros(len(probabilities), np.int64)
    best = replace(solution, risk=np.inf)
    for index, sharpness in enumerate(_SHARPNESS):
        progress("Rounding", index / len(_SHARPNESS))
        scale = sharpness / max(solution.risk, MIN_RISK)
        increments = np.expm1(np.minimum(scale * probabilities, _MAX_EXPONENT))
        for cell in order:
            errors -= cell_errors[cell]
            softmax_weights = np.exp(np.maximum(scale * (errors - errors.max()), -_MAX_EXPONENT))
            decisions[cell] = (loss_by_decision @ (softmax_weights * increments[cell])).argmin()
            cell_errors[cell] = probabilities[cell] * loss_by_decision[decisions[cell]]
            errors += cell_errors[cell]
        choices = build_deterministic_rule(decisions.copy(), len(loss_by_decision))
        if (risk := game.compute_risk(choices)) < best.risk:
            best = replace(best, choices=choices, risk=risk)
    return best
