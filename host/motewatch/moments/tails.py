"""Worst-case expectations and Chernoff bounds: Theorems 1.5, 3.2, 3.3 and 3.5."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law, Tail, get_tail_sign
from motewatch.moments.exchange import MAX_ITERATIONS, WorkingSet
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.features import Feature, evaluate_feature
from motewatch.moments.moment_problem import Maximum, maximise_on_working_set
from motewatch.moments.polynomials import well_conditioned
from motewatch.moments.solvers import find_root, reduce_support, solve_linear
from motewatch.moments.spaces import PointFunction, cache_on_space

TOLERANCE = 1e-8  # nats per reading
_BOUNDARY_TOLERANCE = 1e-12  # relative to the range of h


@dataclass(frozen=True, eq=False)
class LogMgf:
    """The maximum `value` of log E exp(theta h) over a class, and a `law` within `gap` of it."""

    value: float
    law: Law
    gap: float


@dataclass(frozen=True, eq=False)
class Rate:
    """The bound P(the mean of h over N readings reaches r) <= exp(-N rate).

    Attributes:
        rate: The worst-case rate, in nats per reading.
        r: The threshold, in the units of h.
        theta: The saddle point: negative for the lower tail, and infinite if `r` is at or beyond
            the extreme value of h.
        log_test: Theorem 3.2's lambda in R(f, c), with log lambda.f >= rate + theta (h - r)
            everywhere. If the mean of h reaches `r`, the mean of log lambda.f reaches `rate`.
        law: The extremal distribution, with at most n + 2 atoms (Theorem 3.5).
        gap: The rate of `law` minus `rate`.
    """

    rate: float
    r: float
    theta: float
    log_test: FloatArray
    law: Law
    gap: float

    @property
    def coefficients(self) -> FloatArray:
        """gamma with exp(theta h) <= gamma.f everywhere, for a finite theta."""
        return np.asarray(self.log_test * np.exp(self.theta * self.r - self.rate))

    def probability(self, readings: int) -> float:
        """Return the bound exp(-readings * rate) of equation (3)."""
        if readings < 1:
            raise InputError(f"readings must be at least 1, got {readings}")
        return math.exp(-readings * self.rate)


def maximise(moment_class: MomentClass, g: Feature) -> Maximum:
    """Return the maximum expectation of `g` over a moment class (Theorem 3.3).

        max E g = min {gamma.c : gamma.f >= g everywhere}

    Args:
        moment_class: The class.
        g: The objective, as a formula or a callable.

    Returns:
        An upper bound in the units of g, with the dual gamma and an extremal distribution.
    """
    return maximise_on_working_set(
        WorkingSet(get_preconditioner(moment_class)),
        moment_class,
        cache_on_space(moment_class.space, partial(evaluate_feature, g)),
    )


def log_mgf(moment_class: MomentClass, h: Feature, theta: float) -> LogMgf:
    """Return the worst-case log moment-generating function, the logarithm of equation (7).

        max over the class of log E exp(theta h(X))

    Args:
        moment_class: The class of X.
        h: A formula or a callable.
        theta: A finite number, in the reciprocal units of h.

    Returns:
        An upper bound, with an extremal distribution.
    """
    if not math.isfinite(theta):
        raise InputError(f"theta must be a finite number, got {theta}")
    moment_class = well_conditioned(moment_class).moments
    scaled = cache_on_space(moment_class.space, lambda x: theta * evaluate_feature(h, x))
    working_set = WorkingSet(get_preconditioner(moment_class))
    max_value = moment_class.space.find_peaks(scaled, working_set.points).max_height
    best = _maximise_shifted_mgf(working_set, moment_class, scaled, 1.0, max_value)
    value = max_value + math.log(best.value)
    return LogMgf(value, best.law, max(value - best.law.log_mgf(theta, h), 0.0))


def rate(moment_class: MomentClass, h: Feature, r: float, tail: Tail = "above") -> Rate:
    """Return the worst-case Cramer rate function (Theorem 1.5).

        rate = sup over theta >= 0 of theta r - log_mgf(theta)

    Args:
        moment_class: The class of each reading.
        h: The averaged function, as a formula or a callable.
        r: Threshold on the sample mean of h, in the units of h.
        tail: "below" takes the supremum over theta <= 0.

    Returns:
        A lower bound in nats per reading. It is 0 if the class allows E h in the tail, and
        infinite if no value of h is in the tail.
    """
    if not math.isfinite(r):
        raise InputError(f"the threshold r must be a finite number, got {r}")
    sign = get_tail_sign(tail)
    excess = cache_on_space(moment_class.space, lambda x: sign * (evaluate_feature(h, x) - r))
    working_set = WorkingSet(get_preconditioner(moment_class))
    constant_test = np.eye(len(moment_class.features) + 1)[0]
    max_mean_distribution = maximise_on_working_set(working_set, moment_class, excess).law
    if max_mean_distribution.weights @ excess(max_mean_distribution.points) >= 0:
        return Rate(0.0, r, 0.0, constant_test, max_mean_distribution, 0.0)
    peaks = moment_class.space.find_peaks(excess, working_set.points)
    # The search can end just below the maximum, which must not give an infinite rate.
    tolerance = _BOUNDARY_TOLERANCE * max(np.ptp(excess(working_set.points)), abs(r))
    if peaks.max_height < -tolerance:
        return Rate(math.inf, r, sign * math.inf, constant_test, max_mean_distribution, 0.0)
    working_set.add_points(peaks.points[peaks.heights >= peaks.max_height - tolerance])
    if peaks.max_height <= 0:  # every reading must be at the maximum of h
        best = maximise_on_working_set(
            working_set, moment_class, lambda x: np.where(excess(x) >= -tolerance, 1.0, 0.0)
        )
        gap = -math.log1p(-best.gap / best.value) if best.gap < best.value else math.inf
        test = best.coefficients / best.value
        return Rate(-math.log(best.value), r, sign * math.inf, test, best.law, gap)
    value, theta, test, distribution, gap = _find_saddle_point(
        working_set, moment_class, excess, peaks.max_height, max_mean_distribution
    )
    return Rate(value, r, sign * theta, test, distribution, gap)


def _maximise_shifted_mgf(
    working_set: WorkingSet,
    moment_class: MomentClass,
    h: PointFunction,
    theta: float,
    max_value: float,
) -> Maximum:
    """Maximise E exp(theta (h - max_value)), which cannot overflow if h <= max_value."""
    g = cache_on_space(moment_class.space, lambda x: np.exp(theta * (h(x) - max_value)))
    return maximise_on_working_set(working_set, moment_class, g)


def _find_saddle_point(
    working_set: WorkingSet,
    moment_class: MomentClass,
    excess: PointFunction,
    max_value: float,
    initial_distribution: Law,
) -> tuple[float, float, FloatArray, Law, float]:
    """Minimise the convex function max over the class of log E exp(theta excess) over theta.

    Kelley's cutting-plane method: the distributions found so far give a lower model of the
    function, and the next theta minimises that model.

    Returns:
        The rate, theta, the log test's lambda, the extremal distribution and the gap.
    """
    distributions, theta = [initial_distribution], 0.0
    best = (0.0, 0.0, np.eye(len(moment_class.features) + 1)[0])
    for _ in range(MAX_ITERATIONS):
        # Until a distribution reaches the tail the model is unbounded below, so limit theta.
        limit = 4 * theta + 8 / max_value
        theta, upper = _minimise_model(distributions, excess, limit)
        if theta < limit and upper - best[0] <= TOLERANCE:
            break
        maximum = _maximise_shifted_mgf(working_set, moment_class, excess, theta, max_value)
        value = -theta * max_value - math.log(maximum.value)
        distributions.append(maximum.law)
        if value > best[0]:
            best = (value, theta, maximum.coefficients / maximum.value)
        if theta < limit and upper - value <= TOLERANCE + 2 * maximum.gap / maximum.value:
            break
    distribution = _build_extremal_distribution(moment_class, distributions, excess, theta)
    upper = _minimise_model([distribution], excess, 2 * limit)[1]
    return *best, distribution, max(upper - best[0], 0.0)


def _minimise_model(
    distributions: list[Law], excess: PointFunction, limit: float
) -> tuple[float, float]:
    """Minimise the maximum over `distributions` of log E exp(theta excess), for theta <= `limit`.

    Returns theta and the negated minimum.
    """
    x = excess(np.concatenate([distribution.points for distribution in distributions]))
    log_weights = np.log(np.concatenate([distribution.weights for distribution in distributions]))
    edges = np.cumsum([0, *(len(distribution.weights) for distribution in distributions)])

    def compute_height_and_slope(theta: float) -> tuple[float, float]:
        terms = log_weights + theta * x
        heights = np.logaddexp.reduceat(terms, edges[:-1])
        index = heights.argmax()
        atoms = slice(edges[index], edges[index + 1])
        return float(heights[index]), float(x[atoms] @ np.exp(terms[atoms] - heights[index]))

    theta = find_root(lambda theta: compute_height_and_slope(theta)[1], limit)
    return theta, -compute_height_and_slope(theta)[0]


def _build_extremal_distribution(
    moment_class: MomentClass, distributions: list[Law], excess: PointFunction, theta: float
) -> Law:
    """Return the best mixture of `distributions` with slope 0 at theta, on n + 2 atoms (3.5)."""
    points = np.concatenate([distribution.points for distribution in distributions])
    source_indices = np.concatenate(
        [np.full(len(distribution.weights), i) for i, distribution in enumerate(distributions)]
    )
    weights = np.concatenate([distribution.weights for distribution in distributions])
    x = excess(points)
    log_weights = np.log(weights) + theta * x
    terms = np.exp(log_weights - log_weights.max())
    heights, slopes = np.bincount(source_indices, terms), np.bincount(source_indices, terms * x)
    # A residual slope is penalised by the decrease that it would cause over a length theta.
    slope_row = np.append(slopes * theta, [1, -1])
    matrix = np.array([slope_row, np.append(np.ones(len(distributions)), [0, 0])])
    mixture_weights = solve_linear(np.append(heights, [-1, -1]), matrix, np.array([0.0, 1.0]))[0]
    mixture = Law(points, weights * mixture_weights[source_indices]).merge_duplicates()
    if len(mixture.weights) <= len(moment_class.features) + 2:
        return mixture
    # A basic solution with the same moments and the same slope has few atoms.
    x, tilt = excess(mixture.points), np.log(mixture.weights) + theta * excess(mixture.points)
    terms = np.exp(tilt - tilt.max())
    rows = np.vstack([moment_class.design(mixture.points).T * mixture.weights, terms * x])
    sizes = mixture.weights * get_preconditioner(moment_class).dominating_function(mixture.points)
    return Law(mixture.points, mixture.weights * reduce_support(rows, sizes))
