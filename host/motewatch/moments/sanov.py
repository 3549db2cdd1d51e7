"""The worst-case divergence L(mu) of Theorem 1.4.

The direct program needs one exponential cone per sample. Here the samples are grouped: within a
group pi is proportional to mu / r, where r is the previous iteration's lambda.f, and only the
group's total mass is a variable. By Jensen's inequality that overestimates L by about half the
variance of lambda.f / r within the groups, which vanishes as the iteration converges.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.exchange import WorkingSet, run_exchange
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.features import Feature
from motewatch.moments.polynomials import well_conditioned
from motewatch.moments.solvers import SolverError, reduce_support, solve_logarithmic
from motewatch.moments.spaces import convert_points, validate_readings

TOLERANCE = 1e-7  # nats
_MAX_RELATIVE_GAP = 1e-2
_GROUP_COUNT = 48  # initial count, and about the most that one iteration adds


@dataclass(frozen=True, eq=False)
class Divergence:
    """A primal-dual solution for L(mu), which lies in [value, value + gap].

    Attributes:
        value: The lower bound E_mu log q, in nats.
        coefficients: lambda*, for 1 and then each feature.
        law: pi*, the distribution of the class nearest to mu: mu / q, plus atoms where q is 0.
        gap: The duality gap, with D(mu || law) <= value + gap.
        q: lambda*.f as a function of the points. Use it above about 12 power moments, where
            evaluating `coefficients` suffers from cancellation.
    """

    value: float
    coefficients: FloatArray
    law: Law
    gap: float
    q: Callable[[ArrayLike], FloatArray] = field(repr=False)


def divergence(moment_class: MomentClass, mu: Law | Feature | ArrayLike) -> Divergence:
    """Return the divergence from a distribution to a moment class (Theorem 1.4).

        L(mu) = min over pi in the class of D(mu || pi) = max over R(f, c) of E_mu log lambda.f

    Args:
        moment_class: The class.
        mu: An array of samples, a `Law`, or a density as a formula or a callable.

    Returns:
        L in nats, with the optimal lambda and pi.

    Raises:
        InputError: `mu` has mass outside the class's space, or L is infinite.
    """
    space = moment_class.space
    if isinstance(mu, str) or callable(mu):
        mu = Law.from_density(space, mu)
    distribution = mu if isinstance(mu, Law) else Law(convert_points(space, mu))
    distribution = distribution.merge_duplicates()
    validate_readings(space, distribution.points)
    basis_change = well_conditioned(moment_class)
    preconditioner = get_preconditioner(basis_change.moments)
    working_set = WorkingSet(preconditioner)
    groups = _SampleGroups(basis_change.moments, distribution)
    best = run_exchange(
        working_set,
        lambda: groups.solve_iteration(working_set),
        lambda solution: solution.gap <= TOLERANCE,
    )
    if (
        preconditioner.is_on_boundary
        and preconditioner.polytope.relaxation @ np.abs(best.coefficients[1:]) > 10 * TOLERANCE
    ):
        raise InputError(
            "the divergence is infinite, or too large to resolve: the moments are on the boundary "
            "of the feasible set, as a constant signal's are, and exclude some of the readings. "
            "Widen the moment bounds"
        )
    if best.gap > _MAX_RELATIVE_GAP * max(best.value, 1):
        raise SolverError(f"left a gap of {best.gap:.3g} above a divergence of {best.value:.3g}")
    return Divergence(
        best.value, best.coefficients @ basis_change.matrix, best.law, best.gap, best.q
    )


class _SampleGroups:
    """A partition of the atoms of mu, with the reference r that shapes pi within each group."""

    def __init__(self, moment_class: MomentClass, mu: Law) -> None:
        self.moment_class, self.mu = moment_class, mu
        self.design = moment_class.design(mu.points)
        self.dominating_values = get_preconditioner(moment_class).dominating_function(mu.points)
        self.reference = self.dominating_values
        self.labels = _compute_initial_labels(mu)

    def solve_iteration(self, working_set: WorkingSet) -> Divergence:
        """Solve for the group masses, and update r from the dual solution."""
        moment_class = self.moment_class
        preconditioner = get_preconditioner(self.moment_class)
        points = working_set.points
        totals, shape = self._sum_by_group(self.mu.weights), self.mu.weights / self.reference
        norms = self._sum_by_group(shape * self.dominating_values)
        means = np.array([self._sum_by_group(shape * column) for column in self.design.T]) / norms
        matrix, target = working_set.build_constraints(moment_class)
        columns = preconditioner.row_transform @ preconditioner.polytope.build_atom_columns(means.T)
        z, duals = solve_logarithmic(totals, np.hstack([columns, matrix]), target)
        masses, atoms = z[: len(totals)], z[len(totals) : len(totals) + len(points)]
        upper = float(totals @ np.log(norms / masses) + self.mu.weights @ np.log(self.reference))

        q = working_set.convert_duals(moment_class, duals)
        max_violation = working_set.add_violating_points(
            lambda x: -(moment_class.design(x) @ q) / preconditioner.dominating_function(x),
            TOLERANCE / 4,
            peak_count=len(q),
        )
        q = preconditioner.shift_coefficients(q, max_violation + TOLERANCE / 100)
        q /= moment_class.compute_support(q) + preconditioner.compute_rounding_error(q)
        at_samples = np.maximum(self.design @ q, np.finfo(float).tiny)
        value = float(self.mu.weights @ np.log(at_samples))

        if atoms.max() > TOLERANCE:
            atoms *= reduce_support(matrix[-len(q) :, : len(points)] * atoms, atoms)
        weights = [shape * (masses / norms)[self.labels]]
        weights.append(
            np.where(atoms > TOLERANCE / 100, atoms, 0) / preconditioner.dominating_function(points)
        )
        distribution = Law(np.concatenate([self.mu.points, points]), np.concatenate(weights))
        working_set.needs_iteration = self._refine_groups(at_samples, totals)
        if value < 0:  # q = 1 gives the better bound 0
            value, q = 0.0, np.eye(len(q))[0]
        return Divergence(
            value, q, distribution, max(upper - value, 0.0), lambda x: moment_class.design(x) @ q
        )

    def _refine_groups(self, q: FloatArray, totals: FloatArray) -> bool:
        """Set r = q, and split the groups of largest Jensen gap. Return whether a gap remains."""
        change = np.log(q / self.reference)
        mean_change = self._sum_by_group(self.mu.weights * change) / totals
        excess = change - mean_change[self.labels]
        jensen_gaps = totals * np.log1p(
            self._sum_by_group(self.mu.weights * np.expm1(excess)) / totals
        )
        should_split = jensen_gaps > max(
            TOLERANCE / 4, np.sort(jensen_gaps)[-_GROUP_COUNT:][0] / 2, jensen_gaps.max() / 100
        )
        self.labels = _renumber_labels(2 * self.labels + (should_split[self.labels] & (excess > 0)))
        # At the optimum q is at least mu / pi, so an atom never needs a smaller reference.
        self.reference = np.maximum(q, self.mu.weights * self.dominating_values)
        return bool(jensen_gaps.sum() > TOLERANCE / 4)

    def _sum_by_group(self, values: FloatArray) -> FloatArray:
        """Return the sum of `values` in each group."""
        return np.asarray(np.bincount(self.labels, values), dtype=float)


def _compute_initial_labels(mu: Law) -> NDArray[np.intp]:
    """Return one group per atom if there are few, or else bins by quantile and by position."""
    count = len(mu.weights)
    if count <= 4 * _GROUP_COUNT:
        return np.arange(count)
    channels = mu.points.reshape(count, -1).T
    fractions = np.linspace(0, 1, round(_GROUP_COUNT ** (1 / len(channels)) / 2) + 2)[1:-1]
    labels = np.zeros(count, dtype=np.intp)
    for values in channels:
        by_position = values.min() + fractions * np.ptp(values)
        edges = np.union1d(np.quantile(values[:: count // 1000 + 1], fractions), by_position)
        labels = labels * (len(edges) + 1) + np.searchsorted(edges, values)
    return _renumber_labels(labels)


def _renumber_labels(labels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Renumber `labels` consecutively from 0."""
    return np.asarray(np.cumsum(np.bincount(labels) > 0) - 1)[labels]
