"""Markov's canonical distributions (Theorem 1.1) and the generalised Bennett bound (1.2)."""

import math
from fractions import Fraction

import numpy as np
from numpy.polynomial.polynomial import polymul, polysub, polyval

from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law, Tail, get_tail_sign
from motewatch.moments.feasibility import check_feasibility
from motewatch.moments.polynomials import compute_power_moments
from motewatch.moments.spaces import Interval


def canonical_law(moment_class: MomentClass, tail: Tail = "above") -> Law:
    """Return the distribution that maximises E exp(theta X) for every theta > 0 (Theorem 1.1).

    For n fixed power moments it is the Gauss-Radau quadrature rule with a node at the upper
    endpoint if n is even, and the Gauss-Lobatto rule if n is odd.

    Args:
        moment_class: A class on an `Interval` that fixes the means of polynomials of degree 1 to
            n.
        tail: "below" returns the maximiser for every theta < 0.

    Returns:
        A distribution with ceil(n / 2) + 1 atoms.

    Raises:
        InputError: The class has another form, is infeasible, or holds only one distribution.
    """
    space, powers = moment_class.space, compute_power_moments(moment_class)
    if powers is None or not isinstance(space, Interval):
        raise InputError(
            "canonical_law requires exact values for polynomials of degree 1 to n, such as x and "
            f"x^2, on an Interval, got {moment_class}. Use rate() for the extremal distribution"
        )
    check_feasibility(moment_class)
    endpoints = [Fraction(space.low), Fraction(space.high)][:: get_tail_sign(tail)]
    alphas, betas = _compute_recurrence(powers, *endpoints)
    # Golub-Welsch: the nodes are the eigenvalues of the recurrence's Jacobi matrix.
    diagonal = np.array([float(alpha - alphas[0]) for alpha in alphas])
    off_diagonal = np.sqrt(np.array(betas, dtype=float))
    nodes = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(off_diagonal, -1))
    # Christoffel's formula keeps the relative precision of tiny weights; eigenvectors do not.
    values = [np.zeros_like(nodes), np.ones_like(nodes)]
    for diagonal_entry, previous_entry, next_entry in zip(
        diagonal, [0.0, *off_diagonal], off_diagonal, strict=False
    ):
        values.append(
            ((nodes - diagonal_entry) * values[-1] - previous_entry * values[-2]) / next_entry
        )
    points = nodes + float(alphas[0])
    points[-1 if tail == "above" else 0] = endpoints[1]
    if len(moment_class.features) % 2:
        points[[0, -1]] = space.low, space.high
    return Law(points.clip(space.low, space.high), 1 / np.square(values).sum(axis=0))


def bennett(moment_class: MomentClass, r: float, tail: Tail = "above") -> float:
    """Return the generalised Bennett rate I (Theorem 1.2).

        P(sample mean >= r) <= exp(-N I)

    I is the Cramer rate function of `canonical_law` at r. One moment gives Hoeffding's bound,
    and two give Bennett's.

    Args:
        moment_class: A class that `canonical_law` accepts.
        r: Threshold on the mean of N independent readings, in the readings' units.
        tail: "below" bounds P(sample mean <= r).

    Returns:
        The rate in nats per reading.
    """
    return canonical_law(moment_class, tail).compute_rate(r, tail=tail)


def _compute_recurrence(
    powers: list[Fraction], other_endpoint: Fraction, endpoint: Fraction
) -> tuple[list[Fraction], list[Fraction]]:
    """Return alpha and beta of p_(k+1) = (x - alpha_k) p_k - beta_k p_(k-1), as fractions.

    The p_k are the monic orthogonal polynomials of the moments `powers`. The last step is
    modified to force a root at `endpoint` and, for an odd number of moments, at
    `other_endpoint`.
    """
    n, means = len(powers) - 1, np.array(powers)
    previous, current = np.array([Fraction(0)]), np.array([Fraction(1)])
    alphas: list[Fraction] = []
    norms = [Fraction(1)]
    while 2 * len(alphas) <= n:  # Stieltjes procedure, up to the highest known moment
        square = polymul(current, current)
        norms.append(square @ means[: len(square)])
        if norms[-1] <= 0:
            raise _build_boundary_error()
        if len(square) > n:
            break
        alphas.append(square @ means[1 : len(square) + 1] / norms[-1])
        shifted = polymul(np.array([-alphas[-1], Fraction(1)]), current)
        previous, current = current, polysub(shifted, previous * norms[-1] / norms[-2])
    betas = [norms[k + 1] / norms[k] for k in range(1, len(norms) - 1)]
    if math.prod(polyval(x, current) for x in (endpoint, other_endpoint)) == 0:
        raise _build_boundary_error()
    ratio, other_ratio = (
        polyval(x, previous) / polyval(x, current) for x in (endpoint, other_endpoint)
    )
    if n % 2:  # one more beta is free: use it to force a root at the other endpoint
        betas.append((endpoint - other_endpoint) / (ratio - other_ratio))
        if betas[-1] <= 0:
            raise _build_boundary_error()
    return [*alphas, endpoint - betas[-1] * ratio], betas


def _build_boundary_error() -> InputError:
    """Return the error for moments on the boundary of the feasible set."""
    return InputError(
        "the moments are on the boundary of the feasible set (as with zero variance), so the "
        "class holds at most one distribution and has no canonical one"
    )
