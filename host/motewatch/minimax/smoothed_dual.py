"""Large general games, solved by Newton's method on the entropy-smoothed dual.

The Bayes risk of a prior is a sum over cells of a minimum over decisions. Replacing each minimum
by a softmin makes it smooth. The softmin's weights are a randomised rule, so every iterate gives
an upper and a lower bound. The temperature decreases until they meet. The only unknowns are the
prior's few hundred weights, whereas the linear program has one per cell and decision.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from motewatch.common.array_types import FloatArray
from motewatch.common.progress import Progress, ignore_progress
from motewatch.minimax.game import MIN_RISK, Game, Solution

_MAX_STEPS = 100  # typically 20; the bounds are valid at every step
_INITIAL_TEMPERATURE = 0.05  # in units of posterior probability
_COOLING_FACTOR = 0.4
_BARRIER_FRACTION = 0.5  # log-barrier gap, relative to the smoothing gap
_COOLING_THRESHOLD = 0.3  # cool when the predicted gain is below this fraction of the gap
_CURVATURE_TERMS = 8000
_FLOAT32_CUTOFF = (
    1e-15  # products of smaller numbers are subnormal in single precision, and very slow
)
_MAX_SCALED_LOSS = 9.0  # in temperatures above a cell's minimum; worse decisions are dropped
_MAX_RELATIVE_DECREASE = 1.5  # of any weight; a longer Newton step is scaled down
_MIN_WEIGHT_RATIO = 0.1  # of a weight after a step to the weight before it


@dataclass(frozen=True)
class _Iterate:
    weights: FloatArray
    choices: csr_array
    bayes_risk: float
    smoothed_risk: float


def solve_smoothed_dual(
    game: Game, tolerance: float, progress: Progress = ignore_progress
) -> Solution:
    """Return a randomised rule and a prior for a game without error limits.

        maximise over priors w:  -sum_x T_x log sum_a exp(-sum_i w_i P[i, x] loss[i, a] / T_x)

    The temperature T_x is proportional to the mean probability of cell x.

    Args:
        game: The game.
        tolerance: The relative duality gap at which to stop.
        progress: A callback that receives the stage and its completed fraction.
    """
    case_count = len(game.probabilities)
    mass = game.probabilities.mean(axis=0) + MIN_RISK**2
    temperature = _INITIAL_TEMPERATURE
    iterate = _evaluate_dual(game, np.full(case_count, 1 / case_count), temperature * mass)
    best = Solution(iterate.choices, np.inf, iterate.weights, 0.0)
    slack = np.full(
        case_count, game.compute_risk(iterate.choices)
    )  # the multipliers of weights >= 0
    for _ in range(_MAX_STEPS):
        cell_errors = game.probabilities_by_cell * (
            iterate.choices.toarray() @ game.loss_by_decision
        )
        errors = cell_errors.sum(axis=0)
        best = _update_bounds(best, iterate, float(errors.max()))
        if best.is_within(1 + tolerance):
            break
        progress("Solving", float(np.log1p(-best.lower_bound / best.risk) / np.log(tolerance / 2)))

        gap = temperature * best.risk
        barrier = _BARRIER_FRACTION * gap / case_count
        gradient = errors + barrier / iterate.weights
        curvature = _estimate_curvature(game, iterate.choices, cell_errors, temperature * mass)
        step = _compute_newton_step(curvature + np.diag(slack / iterate.weights), gradient)
        slack = np.maximum((barrier - slack * step) / iterate.weights, _MIN_WEIGHT_RATIO * slack)
        gain = float(gradient @ step)
        step /= max(1.0, (-step / iterate.weights).max() / _MAX_RELATIVE_DECREASE)
        mean_error = errors @ iterate.weights
        primal_gap, smoothing_gap = errors.max() - mean_error, mean_error - iterate.bayes_risk
        if (
            gain < _COOLING_THRESHOLD * gap
            and _COOLING_THRESHOLD * (primal_gap - smoothing_gap) < gap
        ):
            temperature *= _COOLING_FACTOR
            iterate = _evaluate_dual(game, iterate.weights, temperature * mass)
        else:
            iterate = _search_line(game, iterate, step, temperature * mass, barrier)
    return best


def _update_bounds(best: Solution, iterate: _Iterate, risk: float) -> Solution:
    """Return the best upper and lower bounds among `best` and `iterate`."""
    choices, risk = (iterate.choices, risk) if risk < best.risk else (best.choices, best.risk)
    if iterate.bayes_risk > best.lower_bound:
        return Solution(choices, risk, iterate.weights, iterate.bayes_risk)
    return Solution(choices, risk, best.weights, best.lower_bound)


def _evaluate_dual(game: Game, weights: FloatArray, temperatures: FloatArray) -> _Iterate:
    losses = game.probabilities.T @ (weights[:, None] * game.loss_matrix)
    min_losses = losses.min(axis=1)
    cell, decision = np.nonzero(losses <= (min_losses + _MAX_SCALED_LOSS * temperatures)[:, None])
    odds = np.exp(
        -np.minimum(
            (losses[cell, decision] - min_losses[cell]) / temperatures[cell], _MAX_SCALED_LOSS
        )
    )
    totals = np.bincount(cell, odds)
    starts = np.searchsorted(cell, np.arange(len(losses) + 1))
    choices = csr_array((odds / totals[cell], decision, starts), shape=losses.shape)
    bayes_risk = float(min_losses.sum())
    return _Iterate(weights, choices, bayes_risk, bayes_risk - float(temperatures @ np.log(totals)))


def _estimate_curvature(
    game: Game, choices: csr_array, cell_errors: FloatArray, temperatures: FloatArray
) -> FloatArray:
    """Return the negated Hessian: the covariance of the cases' errors, summed over cells.

    It determines only the search direction, so a systematic importance sample of terms suffices.
    """
    terms = choices.tocoo()
    cell, decision = terms.coords
    sizes = np.sqrt(terms.data * (1 - terms.data) * temperatures[cell]) + MIN_RISK**2
    sampling_probabilities = np.minimum(1.0, sizes * (_CURVATURE_TERMS / sizes.sum()))
    sampled_indices = np.flatnonzero(
        np.diff(np.floor(np.cumsum(sampling_probabilities) + 0.5), prepend=0)
    )
    cell, decision = cell[sampled_indices], decision[sampled_indices]
    deviations = (
        game.probabilities_by_cell[cell] * game.loss_by_decision[decision] - cell_errors[cell]
    )
    deviations *= np.sqrt(
        terms.data[sampled_indices] / sampling_probabilities[sampled_indices] / temperatures[cell]
    )[:, None]
    deviations_float32 = np.where(np.abs(deviations) > _FLOAT32_CUTOFF, deviations, 0).astype(
        np.float32
    )
    return (deviations_float32.T @ deviations_float32).astype(float)


def _compute_newton_step(curvature: FloatArray, gradient: FloatArray) -> FloatArray:
    """Return the Newton step subject to the weights summing to 1."""
    ascent, constraint_direction = np.linalg.solve(
        curvature, np.stack([gradient, np.ones(len(gradient))], 1)
    ).T
    return np.asarray(ascent - constraint_direction * ascent.sum() / constraint_direction.sum())


def _apply_step(weights: FloatArray, step: FloatArray) -> FloatArray:
    moved = np.maximum(weights + step, _MIN_WEIGHT_RATIO * weights)
    return np.asarray(moved / moved.sum())


def _search_line(
    game: Game, start: _Iterate, step: FloatArray, temperatures: FloatArray, barrier: float
) -> _Iterate:
    """Backtrack along `step` until the barrier objective increases."""
    for length in (1.0, 0.4, 0.15, 0.05, 0.01):
        iterate = _evaluate_dual(game, _apply_step(start.weights, length * step), temperatures)
        if (
            iterate.smoothed_risk + barrier * np.log(iterate.weights / start.weights).sum()
            > start.smoothed_risk
        ):
            break
    return iterate
