"""Buffer overflow in the Lindley recursion W <- max(0, W + X), section 2.1."""

import math
from dataclasses import dataclass

import numpy as np

from motewatch.common.errors import InputError, PromiseError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.exchange import MAX_ITERATIONS, WorkingSet
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.moment_problem import Maximum, maximise_on_working_set
from motewatch.moments.polynomials import well_conditioned
from motewatch.moments.solvers import SolverError, find_root
from motewatch.moments.spaces import Box

TOLERANCE = 1e-8  # relative to the exponent


@dataclass(frozen=True, eq=False)
class Overflow:
    """The bound P(backlog >= b) <= exp(-exponent b), valid at every step.

    Attributes:
        exponent: The worst-case decay rate, per unit of backlog.
        slope: The mean increment per step along the most likely path to an overflow, under `law`.
        law: A distribution of the class whose own exponent is within `gap` of `exponent`.
        gap: The duality gap, in the units of `exponent`.
    """

    exponent: float
    slope: float
    law: Law
    gap: float

    def buffer(self, probability: float) -> float:
        """Return the buffer size -log(probability) / exponent, from Kingman's bound.

        `probability` is that of an overflow at any one step. The size is in the units of X.
        """
        if not 0 < probability < 1:
            raise InputError(f"probability must be between 0 and 1, got {probability:g}")
        return -math.log(probability) / self.exponent


def overflow(moment_class: MomentClass) -> Overflow:
    """Return the worst-case overflow exponent of a queue (Proposition 2.2, for any class).

        exponent = max {theta : E exp(theta X) <= 1 for every distribution of the class}

    Args:
        moment_class: The class of the increment X: work that arrives in a step minus work
            served.

    Returns:
        The exponent, which is infinite if X is never positive, and the extremal distribution.

    Raises:
        PromiseError: The class allows E X >= 0, so the queue can be unstable.
    """
    if isinstance(moment_class.space, Box):
        raise InputError(f"a queue's increments must be single numbers, got {moment_class.space}")
    moment_class = well_conditioned(moment_class).moments
    working_set = WorkingSet(get_preconditioner(moment_class))
    max_increment = float(moment_class.space.high)
    drift = maximise_on_working_set(working_set, moment_class, lambda x: x)
    if max_increment <= 0:
        return Overflow(math.inf, 0.0, drift.law, 0.0)
    if drift.value >= 0:
        mean = 0.0 if drift.value < TOLERANCE * max_increment else drift.value
        raise PromiseError(
            f"the queue is unstable: the mean of x can be {mean:.6g}, so no buffer is large "
            "enough. Work must be served faster than it arrives: the mean must be below 0"
        )

    def maximise_mgf(theta: float) -> Maximum:
        return maximise_on_working_set(working_set, moment_class, lambda x: np.expm1(theta * x))

    # Each distribution's exponent is an upper bound. The maximiser of E exp(theta X) at that bound
    # has a lower exponent, until the iteration converges.
    distribution = maximise_on_working_set(
        working_set, moment_class, lambda x: np.where(x >= max_increment, 1.0, 0.0)
    ).law
    upper = _compute_exponent(distribution)
    for _ in range(MAX_ITERATIONS):
        candidate = maximise_mgf(upper).law
        if not (root := _compute_exponent(candidate)) < upper * (1 - TOLERANCE / 10):
            break
        distribution, upper = candidate, root
    # Decrease theta until the dual solution certifies E exp(theta X) <= 1.
    for margin in np.geomspace(TOLERANCE, 0.5, 16):
        theta = float(upper * (1 - margin))
        if maximise_mgf(theta).value <= 0:
            return Overflow(
                theta, distribution.tilt_exponentially(upper).mean(), distribution, upper - theta
            )
    raise SolverError("cannot distinguish this queue from an unstable one")


def _compute_exponent(distribution: Law) -> float:
    """Return the positive root of the distribution's log moment-generating function."""
    x, weights = distribution.points, distribution.weights
    if x.max() <= 0 or weights @ x >= 0:
        raise SolverError("lost the queue's extremal distribution to rounding error")
    upper = -2 * math.log(weights[x.argmax()]) / x.max()  # here one term of the MGF exceeds 1
    # E exp(t X) - 1 is convex and 0 at t = 0, so it is negative up to the root.
    return find_root(lambda t: float(weights @ np.expm1(t * x)) if t else -1, upper)
