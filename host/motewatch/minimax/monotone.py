"""The optimal monotone rule: one whose decision index is monotone in the reading.

Such a rule is a list of thresholds, and the error of a case is the mass of the two tails outside
its range of correct decisions. For a trial risk, a greedy pass sets each threshold to the lowest
value that the preceding cases allow; bisection then finds the smallest feasible risk. Just below
it, the cases that bind successive thresholds form a chain, which supports the least favourable
prior.

Under a monotone likelihood ratio this rule is minimax. That is not assumed: the prior's lower
bound holds for all rules, so the duality gap shows whether the rule is optimal.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from scipy.sparse import csr_array

from motewatch.common.array_types import FloatArray
from motewatch.minimax.game import (
    DETERMINISTIC_RISK_RATIO,
    MIN_RISK,
    PROBABILITY_DENOMINATOR,
    Game,
    Solution,
)

_BISECTION_RATIO = 1 + 2e-4  # far below the cost of rounding to a table
_CENTRING_RISK_RATIO = 1.002  # allowed increase in risk from centring non-binding thresholds
_NO_CASE = -1


def solve_monotone(game: Game) -> Solution | None:
    """Return the optimal monotone rule, with a prior that bounds the risk of all rules.

    Returns None if some case's correct decisions are not consecutive, or if no monotone rule meets
    the error limits.
    """
    first = game.is_correct.argmax(axis=1)
    last = game.is_correct.shape[1] - 1 - game.is_correct[:, ::-1].argmax(axis=1)
    if (game.is_correct.sum(axis=1) != last - first + 1).any():
        return None
    means, midpoints = game.probabilities @ np.arange(game.probabilities.shape[1]), first + last
    if (means - means.mean()) @ (midpoints - midpoints.mean()) >= 0:
        return _solve_increasing(game)
    solution = _solve_increasing(replace(game, probabilities=game.probabilities[:, ::-1]))
    return solution and replace(solution, choices=solution.choices[::-1])


def _solve_increasing(game: Game) -> Solution | None:
    """Solve a game whose correct decisions increase with the cell index."""
    solver = _ThresholdSolver(game)
    if solver.place_thresholds(1.0, PROBABILITY_DENOMINATOR).violated_case != _NO_CASE:
        return None
    infeasible_risk, risk = solver.bisect_risk(MIN_RISK, 1.0, PROBABILITY_DENOMINATOR)
    weights = _compute_chain_prior(
        game, solver, solver.place_thresholds(infeasible_risk, PROBABILITY_DENOMINATOR)
    )
    subdivisions = PROBABILITY_DENOMINATOR
    if (
        solver.place_thresholds(min(1.0, risk * DETERMINISTIC_RISK_RATIO), 1).violated_case
        == _NO_CASE
    ):
        subdivisions = 1
        _, risk = solver.bisect_risk(infeasible_risk, risk * DETERMINISTIC_RISK_RATIO, subdivisions)

    # Thresholds outside the chain have slack: centre each in its feasible range.
    cell_count = game.probabilities.shape[1]
    lowest = np.array(solver.place_thresholds(risk, subdivisions).thresholds)
    reversed_solver = _ThresholdSolver(
        Game(game.probabilities[:, ::-1], game.is_correct[:, ::-1], game.limits)
    )
    highest = cell_count - np.array(
        reversed_solver.place_thresholds(risk, subdivisions).thresholds[::-1]
    )
    choices = _convert_thresholds(
        np.floor((lowest + highest) / 2 * subdivisions) / subdivisions, cell_count
    )
    if game.compute_risk(choices) > risk * _CENTRING_RISK_RATIO:
        choices = _convert_thresholds(lowest, cell_count)
    return Solution(choices, game.compute_risk(choices), weights, game.compute_lower_bound(weights))


@dataclass(frozen=True)
class _Placement:
    thresholds: list[float]  # decision a spans thresholds[a] to thresholds[a + 1], in cells
    binding_cases: list[int]  # the case that set each threshold
    violated_case: int  # the case whose lower tail alone exceeds its limit


class _ThresholdSolver:
    """The greedy feasibility test for one game."""

    def __init__(self, game: Game) -> None:
        self.game = game
        cases, self.cell_count = game.probabilities.shape
        cumulative = np.zeros((cases, self.cell_count + 1))
        np.cumsum(game.probabilities, axis=1, out=cumulative[:, 1:])
        self.cumulative = [
            row.data for row in cumulative
        ]  # memory views index much faster than arrays
        self.first = game.is_correct.argmax(axis=1).tolist()
        self.cases_by_last_decision: list[list[int]] = [[] for _ in range(game.is_correct.shape[1])]
        for case, from_end in enumerate(game.is_correct[:, ::-1].argmax(axis=1).tolist()):
            self.cases_by_last_decision[-1 - from_end].append(case)

    def bisect_risk(
        self, infeasible_risk: float, feasible_risk: float, subdivisions: int
    ) -> tuple[float, float]:
        """Narrow the bracket on the minimum risk by geometric bisection."""
        while feasible_risk > infeasible_risk * _BISECTION_RATIO:
            trial_risk = sqrt(infeasible_risk * feasible_risk)
            if self.place_thresholds(trial_risk, subdivisions).violated_case == _NO_CASE:
                feasible_risk = trial_risk
            else:
                infeasible_risk = trial_risk
        return infeasible_risk, feasible_risk

    def place_thresholds(self, risk: float, subdivisions: int) -> _Placement:
        """Return the lowest thresholds that attain `risk`, in steps of 1 / `subdivisions` cell."""
        error_limits = self.game.compute_error_limits(risk).tolist()
        thresholds, binding_cases = [0.0], [_NO_CASE]
        for cases in self.cases_by_last_decision:
            threshold, binding_case = thresholds[-1], binding_cases[-1]
            for case in cases:
                cumulative, start = self.cumulative[case], thresholds[self.first[case]]
                cell = min(int(start), self.cell_count - 1)
                lower_tail = cumulative[cell] + (start - cell) * (
                    cumulative[cell + 1] - cumulative[cell]
                )
                if lower_tail > error_limits[case] and error_limits[case] < 1:
                    return _Placement(thresholds, binding_cases, case)
                required_mass = cumulative[-1] - max(0.0, error_limits[case] - lower_tail)
                cell = bisect_left(cumulative, required_mass) - 1
                if cell >= 0 and error_limits[case] < 1:
                    fraction = (required_mass - cumulative[cell]) / (
                        cumulative[cell + 1] - cumulative[cell]
                    )
                    end = cell + ceil(fraction * subdivisions) / subdivisions
                    if end > threshold:
                        threshold, binding_case = end, case
            thresholds.append(threshold)
            binding_cases.append(binding_case)
        thresholds[-1] = self.cell_count
        return _Placement(thresholds, binding_cases, _NO_CASE)


def _compute_chain_prior(game: Game, solver: _ThresholdSolver, placement: _Placement) -> FloatArray:
    """Return weights under which adjacent cases of the chain tie at their common threshold."""
    log_weights = np.full(len(game.probabilities), -np.inf)
    case = placement.violated_case
    if case != _NO_CASE:
        log_weights[case] = 0.0
        while (previous_case := placement.binding_cases[solver.first[case]]) != _NO_CASE:
            cell = ceil(placement.thresholds[solver.first[case]]) - 1
            log_probability, previous_log_probability = np.log(
                game.probabilities[[case, previous_case], cell] + np.finfo(float).tiny
            )
            log_weights[previous_case] = (
                log_weights[case] + log_probability - previous_log_probability
            )
            case = previous_case
    weights = (
        np.exp(log_weights - log_weights.max()) if case != _NO_CASE else np.zeros(len(log_weights))
    )
    if weights[game.is_unconstrained].sum() < MIN_RISK:  # no case binds, and the bound will be 0
        weights = np.eye(1, len(log_weights), int(game.is_unconstrained.argmax()))[0]
    return np.asarray(weights / weights[game.is_unconstrained].sum())


def _convert_thresholds(thresholds: FloatArray, cell_count: int) -> csr_array:
    """Return the rule for `thresholds`. A threshold inside a cell randomises that cell."""
    cuts = np.union1d(thresholds, np.arange(cell_count + 1))
    decisions = np.searchsorted(thresholds, cuts[:-1], side="right") - 1
    coordinates = (cuts[:-1].astype(int), decisions)
    return csr_array((np.diff(cuts), coordinates), shape=(cell_count, len(thresholds) - 1))
