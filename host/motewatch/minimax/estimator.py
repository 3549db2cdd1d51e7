"""Minimax set estimation, Theorem 4.1: the epsilon-ball least likely to miss the parameter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from motewatch.common.array_types import BoolArray, FloatArray
from motewatch.common.errors import InputError
from motewatch.common.progress import Progress, ignore_progress
from motewatch.minimax.game import MIN_RISK, Game, Solution, build_deterministic_rule
from motewatch.minimax.models import Model
from motewatch.minimax.monotone import solve_monotone
from motewatch.minimax.observation import Edges, Observation, Sensor
from motewatch.minimax.rounding import (
    BIN_COUNTS,
    MONOTONE_RISK_RATIO,
    approximate_risk,
    round_solution,
    solve_unordered,
)
from motewatch.minimax.sets import (
    Cases,
    ParameterSet,
    Points,
    Region,
    contains_boxes,
    round_to_radius,
)
from motewatch.minimax.table import Prior, Table, WorstCase

_PLANE_PRECISION = 1.02  # ratio to the smallest epsilon, where each solve takes seconds
_CURVE_POINT_COUNTS = {True: 10, False: 4}  # keyed by whether parameter and reading are scalar
_CURVE_MIN_RISK = 1e-3
_SCAN_RADIUS_COUNT = 24
_CURVE_RISK_RATIO = 1.1


@dataclass(frozen=True)
class SetEstimatorTable:
    """A table whose decision k is the closed ball of radius `epsilon` around `centres[k]`."""

    table: Table
    centres: FloatArray
    epsilon: float

    def find_worst_case(self, parameters: ParameterSet) -> WorstCase:
        """Return the maximum miss probability over `parameters`, and where it occurs."""
        boxes = parameters.split_into_boxes(
            np.append(self.centres - self.epsilon, self.centres + self.epsilon)
        )
        return self.table.find_worst_case(
            *boxes, lambda *box: ~contains_boxes(self.centres, self.epsilon, *box)
        )

    def compute_miss_mask(self, points: FloatArray) -> BoolArray:
        """Return whether each ball excludes each point, with shape (points, balls)."""
        return ~contains_boxes(self.centres, self.epsilon, points, points)

    def compute_miss_fraction(self, readings: FloatArray, parameter: FloatArray) -> float:
        """Return the fraction of the windows of `readings` whose estimate excludes `parameter`."""
        probabilities = self.table.classify_windows(readings).mean(axis=0)
        return float(probabilities @ self.compute_miss_mask(parameter[None])[0])

    def compute_miss_probabilities(self, points: FloatArray) -> FloatArray:
        """Return the miss probability at each of the parameter values `points`."""
        return np.asarray(
            (
                self.table.compute_decision_probabilities(points) * self.compute_miss_mask(points)
            ).sum(axis=1)
        )

    def compute_lower_bound(self, parameters: ParameterSet, prior: Prior) -> float:
        """Return the Bayes risk of `prior`: a lower bound for every rule on the same statistic."""
        is_correct = parameters.enumerate_balls(prior.points, self.epsilon)
        return Game(
            self.table.compute_finest_probabilities(prior.points), is_correct
        ).compute_lower_bound(prior.weights)

    def drop_unused_centres(self) -> SetEstimatorTable:
        """Return the same rule without unused centres or redundant cell edges."""
        used_indices = np.unique(self.table.choices.indices)
        table = replace(self.table, choices=self.table.choices[:, used_indices]).merge_cells()
        return SetEstimatorTable(table, self.centres[used_indices], self.epsilon)


@dataclass(frozen=True)
class Estimator:
    """A set estimator, with its certificate.

    Attributes:
        balls: The decision table.
        risk: The maximum miss probability, nearly attained at `worst_parameter`.
        risk_lower_bound: The Bayes risk of `prior`, which bounds the risk of every rule.
        prior: The least favourable prior.
        risk_ml: The risk of a ball of the same radius around the maximum-likelihood estimate.
    """

    balls: SetEstimatorTable
    risk: float
    worst_parameter: tuple[float, ...]
    risk_lower_bound: float
    prior: Prior
    risk_ml: float

    @property
    def epsilon(self) -> float:
        return self.balls.epsilon


@dataclass(frozen=True)
class RiskCurve:
    """The paper's Figure 1: the minimax and the maximum-likelihood risk at each epsilon."""

    epsilons: tuple[float, ...]
    risks: tuple[float, ...]
    risks_ml: tuple[float, ...]


def estimate(
    model: Model,
    parameters: ParameterSet,
    sensor: Sensor,
    *,
    epsilon: float | None = None,
    risk: float | None = None,
    window: int = 1,
    progress: Progress = ignore_progress,
) -> Estimator:
    """Return the minimax set estimator of Theorem 4.1.

        minimise  sup over theta of P_theta(|estimate - theta| > epsilon)

    Args:
        model: The distribution of a reading, given theta.
        parameters: The set of possible theta.
        epsilon: The radius, in the units of theta. Specify exactly one of this and `risk`.
        risk: A miss probability. The result has the smallest epsilon that attains it.
        sensor: The converter that quantises each reading.
        window: The number of readings per decision, from 1 to 1,024.
        progress: A callback that receives the stage and its completed fraction.

    Returns:
        The table, its risk, and the least favourable prior.
    """
    return EstimationProblem.from_model(model, parameters, sensor, window).solve_estimator(
        epsilon, risk, progress
    )


def risk_curve(
    model: Model,
    parameters: ParameterSet,
    sensor: Sensor,
    epsilons: Iterable[float] | None = None,
    *,
    window: int = 1,
    progress: Progress = ignore_progress,
) -> RiskCurve:
    """Return the minimax and the maximum-likelihood risk as functions of epsilon (Figure 1).

    The risks are those of the finite games, so they approximate the risks that `estimate`
    certifies. The other arguments are those of `estimate`.

    Args:
        epsilons: Radii, in the parameter's units. The default spans the range in which the
            maximum-likelihood risk is above 0.001.
    """
    return EstimationProblem.from_model(model, parameters, sensor, window).compute_risk_curve(
        epsilons, None, progress
    )


class EstimationProblem:
    """A model, statistic and parameter set, with solutions cached by epsilon."""

    def __init__(self, observation: Observation, parameters: ParameterSet) -> None:
        self.observation, self.parameters = observation, parameters
        self._is_scalar = observation.model.dimensions == observation.model.axes == 1
        self._precision = 1.0 if self._is_scalar else _PLANE_PRECISION
        self._get_edges = cache(self._choose_edges)
        self._get_best_table = cache(self._find_best_table)
        self._get_ml_worst_case = cache(
            lambda epsilon: self.build_ml_table(epsilon).find_worst_case(parameters)
        )

    @classmethod
    def from_model(
        cls, model: Model, parameters: ParameterSet, sensor: Sensor, window: int
    ) -> Self:
        """Build the problem, with a statistic for `window` readings that suits `parameters`."""
        return cls(
            Observation.from_parameters(model, sensor, window, parameters.build_grid()), parameters
        )

    def refit_table(self, estimator: Estimator) -> SetEstimatorTable:
        """Return this problem's table for the radius of `estimator`, without computing its risk."""
        return self._build_table(estimator.epsilon, ignore_progress)[0]

    def solve_estimator(
        self, epsilon: float | None, risk: float | None, progress: Progress = ignore_progress
    ) -> Estimator:
        """Return the estimator for `epsilon`, or for the smallest epsilon that attains `risk`."""
        if epsilon is None and risk is not None:
            epsilon = self.find_min_epsilon(risk, progress)
        elif epsilon is None or risk is not None:
            raise InputError(f"give either epsilon or risk, got epsilon={epsilon} and risk={risk}")
        if not 0 <= epsilon < np.inf:
            raise InputError(f"epsilon must be 0 or more, got {epsilon}")
        balls, worst, prior = self._get_best_table(epsilon, progress)
        if self.parameters.build_lower_bound_cases(epsilon, True):
            cases, _, solution = self._solve_game(
                self.parameters.build_lower_bound_cases, epsilon, progress
            )
            prior = Prior.from_weights(cases.points, solution.weights)
        bound = balls.compute_lower_bound(self.parameters, prior)
        risk_ml = self._get_ml_worst_case(epsilon).error
        return Estimator(balls, worst.error, worst.parameter, bound, prior, risk_ml)

    def compute_risk_curve(
        self,
        epsilons: Iterable[float] | None,
        estimator: Estimator | None = None,
        progress: Progress = ignore_progress,
    ) -> RiskCurve:
        """Return the result of `risk_curve`, with the certified point of `estimator` if given."""
        risks = {estimator.epsilon: (estimator.risk, estimator.risk_ml)} if estimator else {}
        curve_radii = sorted(
            set(self._choose_curve_radii() if epsilons is None else epsilons) - set(risks)
        )
        for index, epsilon in enumerate(curve_radii):
            progress("Risk against epsilon", index / len(curve_radii))
            risks[float(epsilon)] = self._approximate_risks(epsilon)
        order = sorted(risks)
        # A rule for one radius is valid for any larger one.
        risk_pairs = np.reshape([risks[epsilon] for epsilon in order], (-1, 2))
        minimax_risks, ml_risks = np.minimum.accumulate(risk_pairs).T.tolist()
        return RiskCurve(tuple(order), tuple(minimax_risks), tuple(ml_risks))

    def _choose_curve_radii(self) -> FloatArray:
        """Return evenly spaced, rounded radii up to a maximum-likelihood risk of 0.001."""
        radii = self.parameters.list_radii()
        count = _CURVE_POINT_COUNTS[self._is_scalar]
        scan_radii = np.linspace(0, 1, _SCAN_RADIUS_COUNT) ** 2 * radii[-1]
        ml_risks = self._compute_sampled_ml_risks(scan_radii)
        max_radius = scan_radii[min((ml_risks > _CURVE_MIN_RISK).sum(), len(scan_radii) - 1)]
        curve_radii = np.array(
            [float(f"{radius:.2g}") for radius in np.linspace(0, max_radius, count + 1)]
        )
        if isinstance(self.parameters, Points):
            return np.asarray(radii[np.searchsorted(radii, curve_radii).clip(max=len(radii) - 1)])
        return np.asarray(curve_radii[curve_radii >= radii[0]])

    def _compute_sampled_ml_risks(self, epsilons: Iterable[float]) -> FloatArray:
        miss_masks = (
            self.build_ml_table(epsilon).compute_miss_mask(self.parameters.build_grid())
            for epsilon in epsilons
        )
        return np.array(
            [
                (self._ml_decision_probabilities * is_missed).sum(axis=1).max()
                for is_missed in miss_masks
            ]
        )

    @cached_property
    def _ml_decision_probabilities(self) -> FloatArray:
        return self._ml_table.table.compute_decision_probabilities(self.parameters.build_grid())

    def _approximate_risks(self, epsilon: float) -> tuple[float, float]:
        """Return the finite game's minimax and maximum-likelihood risks, without a table."""
        cases = self.parameters.build_cases(epsilon, self._is_scalar)
        game = Game(
            self.observation.compute_cell_probabilities(cases.points, self._get_edges(False)),
            cases.is_correct,
        )
        solution = solve_monotone(game) if self._is_scalar else None
        risk = (
            solution.risk
            if solution and solution.is_within(_CURVE_RISK_RATIO)
            else approximate_risk(game)
        )
        risk_ml = float(self._compute_sampled_ml_risks([epsilon])[0])
        return max(min(risk, risk_ml), MIN_RISK), max(risk_ml, MIN_RISK)

    def find_min_epsilon(self, risk: float, progress: Progress = ignore_progress) -> float:
        """Return the smallest epsilon, to three digits, at which a table attains `risk`."""
        radii = self.parameters.list_radii()
        radii = radii[radii <= self.find_min_epsilon_ml(risk)]
        return search_radii(
            radii,
            lambda epsilon: self._get_best_table(epsilon, progress)[1].error,
            risk,
            self._precision,
        )

    def find_min_epsilon_ml(self, risk: float) -> float:
        """Return the smallest epsilon at which maximum likelihood attains `risk`."""
        if not 10 * MIN_RISK <= risk < 1:
            raise InputError(f"risk must be from {10 * MIN_RISK:g} to below 1, got {risk}")
        radii = self.parameters.list_radii()
        radii = np.union1d(radii, 2 * radii[2 * radii > radii[-1]])  # its centres reach the edge
        return search_radii(
            radii, lambda epsilon: self._get_ml_worst_case(epsilon).error, risk, self._precision
        )

    def build_ml_table(self, epsilon: float) -> SetEstimatorTable:
        """Return the table that centres a ball on each cell's maximum-likelihood parameter."""
        centres = self._ml_table.centres
        if not isinstance(self.parameters, Points):
            centres = round_to_radius(centres, epsilon)
        return SetEstimatorTable(self._ml_table.table, centres, epsilon)

    @cached_property
    def _ml_table(self) -> SetEstimatorTable:
        points, edges = self.parameters.build_grid(), self._get_edges(self._is_scalar)
        choices = build_deterministic_rule(
            self.observation.compute_cell_probabilities(points, edges).argmax(axis=0), len(points)
        )
        return SetEstimatorTable(
            Table(self.observation, edges, choices), points, 0.0
        ).drop_unused_centres()

    def _choose_edges(self, is_fine: bool) -> Edges:
        bin_count = BIN_COUNTS[0] if is_fine else BIN_COUNTS[self.observation.model.axes]
        return self.observation.choose_edges(self.parameters.build_grid(), bin_count)

    def _build_table(self, epsilon: float, progress: Progress) -> tuple[SetEstimatorTable, Prior]:
        cases, edges, solution = self._solve_game(self.parameters.build_cases, epsilon, progress)
        balls = SetEstimatorTable(
            Table(self.observation, edges, solution.choices), cases.centres, epsilon
        )
        if isinstance(self.parameters, Region):
            balls = _refine_region_table(
                balls.drop_unused_centres(), self.parameters, solution, progress
            )
        return balls.drop_unused_centres(), Prior.from_weights(cases.points, solution.weights)

    def _find_best_table(
        self, epsilon: float, progress: Progress
    ) -> tuple[SetEstimatorTable, WorstCase, Prior]:
        balls, prior = self._build_table(epsilon, progress)
        progress("Finding the worst case", 0.0)
        worst_case = balls.find_worst_case(self.parameters)
        if self._get_ml_worst_case(epsilon).error < worst_case.error:
            balls, worst_case = self.build_ml_table(epsilon), self._get_ml_worst_case(epsilon)
        return balls, worst_case, prior

    def _solve_game(
        self, build_cases: Callable[[float, bool], Cases | None], epsilon: float, progress: Progress
    ) -> tuple[Cases, Edges, Solution]:
        """Solve on the fine grid if a monotone rule is near-optimal, or else on the coarse one."""
        results, is_approximate = [], isinstance(self.parameters, Region)
        for is_fine in (True, False) if self._is_scalar else (False,):
            cases, edges = build_cases(epsilon, is_fine), self._get_edges(is_fine)
            assert cases is not None
            game = Game(
                self.observation.compute_cell_probabilities(cases.points, edges), cases.is_correct
            )
            solution = (
                solve_monotone(game) if is_fine else solve_unordered(game, progress, is_approximate)
            )
            assert solution is not None  # scalar cases are ordered, and have no error limits
            results.append((cases, edges, solution))
            if solution.is_within(MONOTONE_RISK_RATIO):
                break
        return (
            results[-1]
            if results[-1][2].risk < results[0][2].risk * MONOTONE_RISK_RATIO
            else results[0]
        )


def search_radii(
    radii: FloatArray, compute_risk: Callable[[float], float], risk: float, precision: float = 1.0
) -> float:
    """Return the first of `radii` that attains `risk`, given that the last one does.

    A safeguarded secant search on the risk's normal quantile, which is near-linear in epsilon.
    It stops when the result is within a factor of `precision` of the first such radius.
    """
    low, high = -1, len(radii) - 1
    evaluations = [(0.0, 0.0)]
    guess = radii[-1] * 0.7
    while high - low > 1 and (low < 0 or radii[high] > radii[low] * precision):
        if low >= 0:
            guess = max(guess, radii[low] * precision**0.9)
        guess = min(guess, radii[high] / precision**0.9)
        trial_index = int(np.clip(np.searchsorted(radii, guess), low + 1, high - 1))
        trial_risk = compute_risk(float(radii[trial_index]))
        low, high = (low, trial_index) if trial_risk <= risk else (trial_index, high)
        evaluations.append((radii[trial_index], -ndtri(max(trial_risk, MIN_RISK) / 2)))
        (x0, z0), (x1, z1) = evaluations[-2:]
        guess = x1 + (-ndtri(risk / 2) - z1) * (x1 - x0) / (z1 - z0) if z1 != z0 else -1.0
        if len(evaluations) % 4 == 0 or not radii[max(low, 0)] <= guess <= radii[high]:
            guess = radii[(low + high) // 2]
    return float(radii[high])


def _refine_region_table(
    balls: SetEstimatorTable, region: Region, solution: Solution, progress: Progress
) -> SetEstimatorTable:
    """Round the table again on a finer lattice, to reduce its error between the coarse points."""
    table, cases = balls.table, region.build_refined_cases(balls.centres, balls.epsilon)
    game = Game(
        table.observation.compute_cell_probabilities(cases.points, table.edges), cases.is_correct
    )
    refined = round_solution(game, replace(solution, choices=table.choices), progress)
    if refined.risk < game.compute_risk(table.choices):
        return replace(balls, table=replace(table, choices=refined.choices))
    return balls
