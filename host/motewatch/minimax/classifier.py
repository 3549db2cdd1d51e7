"""Minimax classification between composite hypotheses: Theorems 2.1 and 3.1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.common.progress import Progress, ignore_progress
from motewatch.minimax.game import Game, Solution, build_deterministic_rule
from motewatch.minimax.models import Model
from motewatch.minimax.monotone import solve_monotone
from motewatch.minimax.observation import Edges, Observation, Sensor
from motewatch.minimax.rounding import BIN_COUNTS, MONOTONE_RISK_RATIO, solve_unordered
from motewatch.minimax.sets import MAX_POINTS, Interval, ParameterSet, Points
from motewatch.minimax.table import Prior, Table, WorstCase

MAX_HYPOTHESES = 32
MIN_ERROR_LIMIT = 1e-10
MAX_LIMITED_TERMS = 8_000_000  # cases * cells * hypotheses, in a program with error limits
_INITIAL_POINT_COUNT = 9  # per interval; each iteration adds the worst-case parameter
_MAX_ITERATIONS = 8
_CONVERGENCE_RATIO = 1.002  # risk on the entire sets, over the risk on the current points
_LIMIT_SAFETY_FACTOR = 1 - 1e-6  # keeps a limit that is met exactly from failing by rounding


@dataclass(frozen=True)
class Hypothesis:
    """A named parameter set. `max_error` limits the error probability at each of its points."""

    name: str
    parameters: ParameterSet
    max_error: float | None = None

    def __post_init__(self) -> None:
        if self.max_error is not None and not MIN_ERROR_LIMIT <= self.max_error < 1:
            raise InputError(
                f"{self.name}: max_error must be from {MIN_ERROR_LIMIT:g} to below 1, "
                f"got {self.max_error}"
            )


@dataclass(frozen=True)
class Classifier:
    """A table whose decision k is hypothesis k, with its certificate.

    Attributes:
        risk: The maximum of `errors` over the hypotheses without a limit.
        risk_lower_bound: A lower bound on the risk of every rule that meets the limits.
        risk_ml: The maximum error of the maximum-likelihood rule, over all hypotheses.
        errors: The worst-case error probability of each hypothesis, by name.
        multipliers, priors: The theorems' lambda and pi for each hypothesis, by name.
    """

    table: Table
    risk: float
    risk_lower_bound: float
    risk_ml: float
    errors: dict[str, WorstCase]
    multipliers: dict[str, float]
    priors: dict[str, Prior]


def classify(
    model: Model,
    hypotheses: Sequence[Hypothesis],
    sensor: Sensor,
    *,
    window: int = 1,
    progress: Progress = ignore_progress,
) -> Classifier:
    """Return the classifier of Theorem 3.1 or, if some hypotheses have limits, of Theorem 2.1.

        minimise    max over k without a limit, and theta in set k, of P_theta(decision != k)
        subject to  P_theta(decision != k) <= max_error_k for every other k and theta in set k

    Args:
        model: The distribution of a reading, given theta.
        hypotheses: 2 to 32 uniquely named sets, at least one of them without `max_error`.
        sensor: The converter that quantises each reading.
        window: The number of readings per decision, from 1 to 1,024.
        progress: A callback that receives the stage and its completed fraction.

    Returns:
        The table, its errors, and the least favourable priors.

    Raises:
        PromiseError: The limits are infeasible. The message names the nearest feasible ones.
    """
    check_hypotheses(hypotheses)
    sample = np.vstack([hypothesis.parameters.build_grid() for hypothesis in hypotheses])
    return solve_classifier(
        Observation.from_parameters(model, sensor, window, sample), hypotheses, progress
    )


def check_hypotheses(hypotheses: Sequence[Hypothesis]) -> None:
    """Raise `InputError` unless `hypotheses` form a valid problem within the size limits."""
    if not 2 <= len(hypotheses) <= MAX_HYPOTHESES:
        raise InputError(f"give 2 to {MAX_HYPOTHESES} hypotheses, got {len(hypotheses)}")
    names = [hypothesis.name for hypothesis in hypotheses]
    if len(set(names)) < len(names):
        raise InputError(f"each hypothesis needs a name of its own, got {', '.join(names)}")
    if all(hypothesis.max_error is not None for hypothesis in hypotheses):
        raise InputError("leave one hypothesis without a max_error: its error is minimised")
    points = [_select_initial_points(hypothesis.parameters) for hypothesis in hypotheses]
    if len({array.shape[1] for array in points}) > 1:
        raise InputError("the hypotheses' parameters must be all numbers, or all pairs")
    if (point_count := sum(map(len, points))) > MAX_POINTS:
        raise InputError(
            f"the hypotheses have over {MAX_POINTS} values in all ({point_count}): list fewer"
        )


def solve_classifier(
    observation: Observation, hypotheses: Sequence[Hypothesis], progress: Progress = ignore_progress
) -> Classifier:
    """Return the result of `classify` for a given statistic."""
    samples = [hypothesis.parameters.build_grid() for hypothesis in hypotheses]
    axes = observation.model.axes
    bin_counts = (BIN_COUNTS[0], BIN_COUNTS[1]) if axes == 1 else (BIN_COUNTS[axes],)
    cells = [observation.choose_edges(np.vstack(samples), count) for count in bin_counts]
    table, errors, weighted_priors = _run_exchange(observation, hypotheses, cells, progress)

    likelihoods = [
        observation.compute_cell_probabilities(sample, cells[0]).max(axis=0) for sample in samples
    ]
    choices = build_deterministic_rule(np.argmax(likelihoods, axis=0), len(hypotheses))
    ml_table = Table(observation, cells[0], choices).merge_cells()
    errors_ml = compute_worst_case_errors(ml_table, hypotheses)
    if compute_risk(errors_ml, hypotheses) < compute_risk(errors, hypotheses):
        table, errors = ml_table, errors_ml
    multipliers = {name: float(prior.weights.sum()) for name, prior in weighted_priors.items()}
    priors = {
        name: Prior.from_weights(prior.points, prior.weights)
        for name, prior in weighted_priors.items()
    }
    return Classifier(
        table=table,
        risk=compute_risk(errors, hypotheses),
        risk_lower_bound=compute_lower_bound(table, hypotheses, multipliers, priors),
        risk_ml=max(worst.error for worst in errors_ml.values()),
        errors=errors,
        multipliers=multipliers,
        priors=priors,
    )


def compute_worst_case_errors(
    table: Table, hypotheses: Sequence[Hypothesis]
) -> dict[str, WorstCase]:
    """Return the table's worst-case error probability on each hypothesis, by name."""

    def find_worst_case(k: int) -> WorstCase:
        is_incorrect = np.arange(len(hypotheses)) != k
        boxes = hypotheses[k].parameters.split_into_boxes(np.empty(0))
        return table.find_worst_case(*boxes, lambda lows, _: np.tile(is_incorrect, (len(lows), 1)))

    return {hypothesis.name: find_worst_case(k) for k, hypothesis in enumerate(hypotheses)}


def compute_risk(errors: Mapping[str, WorstCase], hypotheses: Sequence[Hypothesis]) -> float:
    """Return the maximum error of the unconstrained hypotheses; infinite if a limit is exceeded."""
    if any(
        errors[hypothesis.name].error > (hypothesis.max_error or 1) for hypothesis in hypotheses
    ):
        return math.inf
    return max(
        errors[hypothesis.name].error for hypothesis in hypotheses if hypothesis.max_error is None
    )


def compute_lower_bound(
    table: Table,
    hypotheses: Sequence[Hypothesis],
    multipliers: Mapping[str, float],
    priors: Mapping[str, Prior],
) -> float:
    """Return the dual objective: a lower bound on the risk of any rule on the table's statistic.

    `multipliers` and `priors` are lambda and pi, by hypothesis name. `Game.compute_lower_bound` has
    the equation.
    """
    points = [priors[hypothesis.name].points for hypothesis in hypotheses]
    weights = np.concatenate([multipliers[h.name] * priors[h.name].weights for h in hypotheses])
    hypothesis_indices = _label_points(points)
    probabilities = table.compute_finest_probabilities(np.vstack(points))
    game = Game(
        probabilities,
        _build_correctness_matrix(hypothesis_indices, len(points)),
        _get_error_limits(hypotheses)[hypothesis_indices],
    )
    unconstrained_weight = weights[game.is_unconstrained].sum()
    return (
        game.compute_lower_bound(weights / unconstrained_weight)
        if unconstrained_weight > 0
        else 0.0
    )


def _run_exchange(
    observation: Observation,
    hypotheses: Sequence[Hypothesis],
    cells: list[Edges],
    progress: Progress,
) -> tuple[Table, dict[str, WorstCase], dict[str, Prior]]:
    """Solve on a few points of each set, and add worst-case parameters until the risk converges."""
    points = [_select_initial_points(hypothesis.parameters) for hypothesis in hypotheses]
    requested_limits = limits = _get_error_limits(hypotheses)
    for iteration in range(_MAX_ITERATIONS):
        hypothesis_indices = _label_points(points)
        for edges in cells:
            probabilities = observation.compute_cell_probabilities(np.vstack(points), edges)
            game = Game(
                probabilities,
                _build_correctness_matrix(hypothesis_indices, len(points)),
                limits[hypothesis_indices] * _LIMIT_SAFETY_FACTOR,
            )
            solution = (
                _solve_ordered(game) if edges is not cells[-1] else _solve_general(game, progress)
            )
            if solution is not None:
                break
        else:
            raise _build_infeasibility_error(
                replace(game, limits=requested_limits[hypothesis_indices]), hypotheses
            )
        table = Table(observation, edges, solution.choices).merge_cells()
        errors = compute_worst_case_errors(table, hypotheses)
        risk = compute_risk(errors, hypotheses)
        if risk <= solution.risk * _CONVERGENCE_RATIO or (
            risk < math.inf and iteration >= _MAX_ITERATIONS // 2
        ):
            weights = [solution.weights[hypothesis_indices == k] for k in range(len(points))]
            priors = map(Prior, points, weights, strict=True)
            return table, errors, dict(zip(errors, priors, strict=True))
        worst_cases = list(errors.values())
        points = [
            np.vstack([old, new.parameter]) for old, new in zip(points, worst_cases, strict=True)
        ]
        excess = np.array([worst.error for worst in worst_cases]) / requested_limits
        limits = limits / np.where(excess > 1, np.minimum(excess, 1.01) ** 2 * 1.0001, 1)
    raise _build_infeasibility_error(
        replace(game, limits=requested_limits[hypothesis_indices]), hypotheses
    )


def _solve_ordered(game: Game) -> Solution | None:
    """Return the best monotone rule if it is certified near-optimal, and None otherwise."""
    means = game.probabilities @ np.arange(game.probabilities.shape[1])
    order = np.argsort(means @ game.is_correct / game.is_correct.sum(axis=0))
    solution = solve_monotone(replace(game, is_correct=game.is_correct[:, order]))
    if solution is None or not solution.is_within(MONOTONE_RISK_RATIO):
        return None
    return replace(solution, choices=solution.choices[:, np.argsort(order)])


def _solve_general(game: Game, progress: Progress) -> Solution | None:
    """Solve a game of any structure. Return None if its limits are infeasible."""
    term_count = game.probabilities.size * game.is_correct.shape[1]
    if not game.is_unconstrained.all() and term_count > MAX_LIMITED_TERMS:
        raise InputError(
            f"too large to solve with max_error ({term_count:,} terms, limit "
            f"{MAX_LIMITED_TERMS:,}): list fewer values or hypotheses"
        )
    return solve_unordered(game, progress)


def _build_infeasibility_error(game: Game, hypotheses: Sequence[Hypothesis]) -> PromiseError:
    """Return the error for infeasible limits, which names the nearest feasible ones."""
    # Imported here because scipy.optimize is slow to import.
    from motewatch.minimax.linear_program import compute_min_relaxation_factor

    # The extra 1% covers rounding to three digits, and to a table.
    relaxation_factor = max(compute_min_relaxation_factor(game), 1) * 1.01
    feasible_limits = ", ".join(
        f"{hypothesis.name} {min(hypothesis.max_error * relaxation_factor, 0.999):.3g}"
        for hypothesis in hypotheses
        if hypothesis.max_error is not None
    )
    return PromiseError(
        "no rule keeps every max_error. The nearest limits that can be kept are "
        f"{feasible_limits}; a longer window allows lower ones"
    )


def _select_initial_points(parameters: ParameterSet) -> FloatArray:
    if isinstance(parameters, Interval):
        return parameters.build_grid(_INITIAL_POINT_COUNT)
    if not isinstance(parameters, Points):
        raise InputError(f"a hypothesis is a list of values or an interval, got {parameters}")
    return parameters.build_grid()


def _label_points(points: list[FloatArray]) -> IntArray:
    """Return the hypothesis index of each row of the concatenated `points`."""
    return np.repeat(np.arange(len(points)), [len(array) for array in points])


def _build_correctness_matrix(hypothesis_indices: IntArray, count: int) -> BoolArray:
    return np.asarray(hypothesis_indices[:, None] == np.arange(count))


def _get_error_limits(hypotheses: Sequence[Hypothesis]) -> FloatArray:
    """Return `max_error` of each hypothesis, with NaN for None."""
    return np.array([hypothesis.max_error for hypothesis in hypotheses], float)
