"""Banks of score tables for a normal class with no specified fault.

The divergence L(mu) of a distribution mu from the class is the supremum of E_mu log lambda.f over
all certificates lambda (Pandit and Meyn). A bank holds the maximizers for a few simulated changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.common.progress import Progress
from motewatch.moments import Law, MomentClass, divergence, get_preconditioner, maximise
from motewatch.rules.scored import ScoredRule
from motewatch.schema.design import Summary
from motewatch.schema.signal import Signal
from motewatch.synthesis.known_fault import compute_code_weights
from motewatch.tables.certificates import evaluate_features, get_code_space
from motewatch.tables.scores import DirectionName, UnquantizedTable
from motewatch.tables.sensitivity import (
    MAX_DELAY,
    NoiseSample,
    describe_sensitivity,
    estimate_sensitivity,
)

MAX_BANK_SIZE = 8
MEAN_SHIFTS = (0.375, 0.75, 1.5, 3, 6, 12)  # in standard deviations
SCALE_FACTORS = (1.5, 3, 6, 1 / 3)
TARGET_EFFICIENCY = 0.9  # the fraction of L that the bank should retain for every change
MIN_DIVERGENCE = 2e-3  # nats per reading; a change with a smaller L counts as normal
SHRINKAGE = 0.01  # the weight of the constant 1 in lambda.f, which bounds the score from below
MIXTURE_SIZE = 9
MIXTURE_HALF_WIDTH = 6  # in standard deviations
GAUSSIAN_QUANTILES = np.array([NormalDist().inv_cdf((k + 0.5) / 128) for k in range(128)])


@dataclass(frozen=True)
class ChangeScenario:
    """A simulated change, as equally likely codes, with its divergence and its optimal table."""

    codes: IntArray
    divergence: float
    table: UnquantizedTable

    def compute_efficiency(self, scores: FloatArray) -> float:
        """Return the mean of `scores` under this change, as a fraction of the optimum."""
        return float(scores[self.codes].mean()) / self.divergence


@dataclass(frozen=True)
class Bank:
    """The selected tables, all scenarios, and Gaussian noise of the class's largest variance."""

    tables: list[UnquantizedTable]
    scenarios: list[ChangeScenario]
    noise_values: FloatArray


def design_parallel_bank(normal: MomentClass, progress: Progress) -> Bank:
    """Select tables for mean shifts and scale changes, by backward elimination.

    Each iteration drops the table whose removal leaves the largest sum of log efficiencies. It
    stops at MAX_BANK_SIZE tables or fewer, before any efficiency falls below TARGET_EFFICIENCY.

    Args:
        normal: The normal class, on the codes.
        progress: The progress callback.
    """
    centre, deviation = _compute_centre_and_deviation(normal)
    noise = centre + deviation * GAUSSIAN_QUANTILES
    changes: list[tuple[DirectionName, FloatArray]] = []
    for shift in MEAN_SHIFTS:
        changes += [("rise", noise + shift * deviation), ("fall", noise - shift * deviation)]
    for factor in SCALE_FACTORS:
        values = centre + factor * deviation * GAUSSIAN_QUANTILES
        changes.append(("wider" if factor > 1 else "narrower", values))
    scenarios = _fit_scenarios(normal, changes, progress)
    tables = [scenario.table for scenario in scenarios]
    for table in tables:  # a table for a rise must not fire on a fall
        sign = {"rise": -1, "fall": 1}.get(table.direction or "", 0)
        is_opposite = sign * (get_code_space(normal).points - centre) > 0
        table.scores[is_opposite] = np.minimum(table.scores[is_opposite], 0)
    efficiencies = np.array(
        [[scenario.compute_efficiency(table.scores) for scenario in scenarios] for table in tables]
    )
    selected = list(range(len(tables)))
    while len(selected) > 1:
        subsets = [[index for index in selected if index != dropped] for dropped in selected]
        best = max(
            subsets, key=lambda subset: np.log(efficiencies[subset].max(axis=0).clip(1e-3)).sum()
        )
        min_efficiency = efficiencies[best].max(axis=0).min()
        if len(selected) <= MAX_BANK_SIZE and min_efficiency < TARGET_EFFICIENCY:
            break
        selected = best
    return Bank([tables[index] for index in selected], scenarios, noise)


def design_mixture_bank(normal: MomentClass, progress: Progress) -> Bank:
    """Return the tables for constant readings at MIXTURE_SIZE Chebyshev points.

    They are extreme points of the set of certificates, so their mixtures approximate the others.
    """
    space = get_code_space(normal)
    centre, deviation = _compute_centre_and_deviation(normal)
    low = max(centre - MIXTURE_HALF_WIDTH * deviation, space.low)
    high = min(centre + MIXTURE_HALF_WIDTH * deviation, space.high)
    changes: list[tuple[DirectionName, FloatArray]] = []
    for value in low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, MIXTURE_SIZE))) / 2:
        direction: DirectionName = "rise" if value > centre else "fall"
        is_central = abs(value - centre) < deviation / 4
        changes.append(("narrower" if is_central else direction, np.array([value])))
    scenarios = _fit_scenarios(normal, changes, progress)
    tables = [scenario.table for scenario in scenarios]
    return Bank(tables, scenarios, centre + deviation * GAUSSIAN_QUANTILES)


def summarize_bank(
    bank: Bank, rule: ScoredRule, signal: Signal, max_delay: int = MAX_DELAY
) -> Summary:
    """Describe the sensitivity and efficiency of `rule`, which is `bank` after quantization."""
    scores = rule.compute_scores(signal)
    efficiencies = [
        max(0.0, *map(scenario.compute_efficiency, scores)) for scenario in bank.scenarios
    ]
    minimum, median = min(efficiencies), float(np.median(efficiencies))
    noise = NoiseSample(bank.noise_values, signal)
    sensitivity = estimate_sensitivity(scores, rule.threshold_nats, noise, max_delay)
    return Summary(
        (f"No fault was specified, so {len(scores)} tables detect any change.",),
        (
            f"On Gaussian noise with the class's largest variance: "
            f"{describe_sensitivity(sensitivity)}",
            f"Over {len(efficiencies)} such changes, the best table keeps {median:.0%} of the"
            f" divergence L in the median and {minimum:.0%} at the least.",
        ),
        sensitivity.to_details() | {"divergence_kept": {"median": median, "least": minimum}},
    )


def _compute_centre_and_deviation(normal: MomentClass) -> tuple[float, float]:
    """Return the midpoint of the class's means, and the largest RMS deviation from it."""
    points = get_code_space(normal).points
    centre = (maximise(normal, "x").value - maximise(normal, "-x").value) / 2
    variance = maximise(normal, lambda x: (x - centre) ** 2).value
    return centre, max(math.sqrt(max(variance, 0.0)), float(points[1] - points[0]) / 2)


def _fit_scenarios(
    normal: MomentClass, changes: Sequence[tuple[DirectionName, FloatArray]], progress: Progress
) -> list[ChangeScenario]:
    """Solve for the optimal table of each change that lies outside the class."""
    if get_preconditioner(normal).is_on_boundary:
        raise InputError(
            "normal.moments are on the boundary of the feasible set, as a constant signal's are,"
            " so one outlier would prove a fault. Widen their bounds"
        )
    space, code_weights, scenarios = get_code_space(normal), compute_code_weights(normal), []
    for index, (direction, values) in enumerate(changes):
        progress("Fitting tables to changes", index / len(changes))
        readings = space.find_nearest(values)
        if (solution := divergence(normal, Law(readings))).value < MIN_DIVERGENCE:
            continue
        coefficients = (1 - SHRINKAGE) * solution.coefficients
        coefficients[0] += SHRINKAGE
        scores = np.log(np.maximum(evaluate_features(normal) @ coefficients, SHRINKAGE))
        codes = np.searchsorted(space.points, readings)
        weights = np.bincount(codes, minlength=len(code_weights)) / len(codes) + code_weights
        table = UnquantizedTable(coefficients, scores, weights, direction)
        scenarios.append(ChangeScenario(codes, solution.value, table))
    if not scenarios:
        raise PromiseError(
            f"the normal class is so wide that it contains all {len(changes)} simulated changes;"
            " specify more moments, or tighter bounds"
        )
    return scenarios
