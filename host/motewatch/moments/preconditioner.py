"""A preconditioner that makes a moment class well conditioned, whatever its features and units.

On finitely many points a class is a polytope {z >= 0 : A z = b}, where z holds the probability
masses, the weights of the vertices and the slack in each bound. As specified, A is ill
conditioned: for a signal 30 codes wide on 16 bits, the relevant masses range from 1 to 1e-8.
Every polytope is well conditioned at its analytic centre, so solvers receive A with its columns
scaled by the centre's multipliers and its rows orthonormalised there.

The multipliers have two more uses. They define the dominating function, a lambda.f that is
positive on the entire space and has mean at most 1; adding a small multiple of it makes a
solver's dual solution feasible. If there is no centre, they are a Farkas certificate of
infeasibility.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import MotewatchError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.spaces import PointFunction, cache_on_space

EPSILON = float(np.finfo(float).eps)
# Moments are known only to rounding, so each bound is relaxed by this fraction of its magnitude.
# That gives an interior to classes that have none, such as a constant signal or a repeated feature.
RELAXATION = 16 * EPSILON
# A class on the boundary is relaxed further, or rounding would be 1/16 of its interior.
BOUNDARY_RELAXATION = 1e-11
_BOUNDARY_RELAXATION_FRACTION = 0.02
_RELATIVE_ROUNDING_ERROR = 2 * EPSILON  # of the sum of the magnitudes of the terms of lambda.f
_MAX_ITERATIONS = 40
_MAX_NEWTON_STEPS = 120


class _UndecidedError(MotewatchError):
    """The search found neither an analytic centre nor a certificate of infeasibility."""


@dataclass(frozen=True, eq=False)
class Polytope:
    """A z = b without the mass columns. Rows: two-sided bounds, the vertex weights' sum, f."""

    slacks: FloatArray
    vertices: FloatArray
    target: FloatArray
    relaxation: FloatArray

    def build_atom_columns(self, design: FloatArray) -> FloatArray:
        """Return the columns of A for the atoms whose feature vectors are the rows of `design`."""
        return np.vstack([np.zeros((len(self.target) - design.shape[1], len(design))), design.T])


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """The scaling of a moment class at its analytic centre.

    Attributes:
        centre: The analytic centre, a distribution of the class.
        mean_vertex: The column of A for the weighted mean of the vertices at the centre.
        row_transform: The matrix that orthonormalises the rows of the scaled A.
        multipliers: The centre's Lagrange multipliers, normalised to multipliers.b = 1.
    """

    moment_class: MomentClass
    polytope: Polytope
    centre: Law
    mean_vertex: FloatArray
    row_transform: FloatArray
    multipliers: FloatArray

    @cached_property
    def dominating_function(self) -> PointFunction:
        """A positive lambda.f of mean at most 1. Its reciprocal bounds the mass at each point."""
        coefficients = self.multipliers[-self._coefficient_count :]
        return cache_on_space(
            self.moment_class.space, lambda x: self.moment_class.design(x) @ coefficients
        )

    @property
    def relaxation_fraction(self) -> float:
        """The fraction of the class's width due to `RELAXATION`: near 1 on the boundary."""
        return float(
            np.abs(self.multipliers[1 - self._coefficient_count :]) @ self.polytope.relaxation
        )

    @property
    def is_on_boundary(self) -> bool:
        """Whether the interior-point assumption (A1) fails, to double precision."""
        return self.relaxation_fraction > _BOUNDARY_RELAXATION_FRACTION

    def build_constraints(
        self, points: FloatArray, vertices: NDArray[np.intp]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the scaled A and b. z starts with mass * dominating function at `points`."""
        polytope = self.polytope
        atoms = (
            self.row_transform
            @ polytope.build_atom_columns(self.moment_class.design(points))
            / self.dominating_function(points)
        )
        other_columns = np.column_stack(
            [polytope.vertices[:, vertices], self.mean_vertex, polytope.slacks]
        )
        matrix = np.hstack(
            [atoms, self.row_transform @ other_columns / (self.multipliers @ other_columns)]
        )
        return matrix, self.row_transform @ polytope.target

    def convert_duals(self, duals: FloatArray) -> FloatArray:
        """Convert a solver's `duals` to lambda, with the signs that the bounds allow."""
        multipliers, slacks = duals @ self.row_transform, self.polytope.slacks
        sign_violation = np.max(-(multipliers @ slacks) / (self.multipliers @ slacks), initial=0.0)
        return self._clip_signs(
            (multipliers + sign_violation * self.multipliers)[-self._coefficient_count :]
        )

    def shift_coefficients(self, coefficients: FloatArray, amount: float) -> FloatArray:
        """Add `amount` times the dominating function, and a margin for rounding in lambda.f."""
        dominating_coefficients = self.multipliers[-self._coefficient_count :]
        coefficients = coefficients + amount * dominating_coefficients
        constant_term, proportional_term = (
            self._magnitudes @ np.abs(coefficients) * _RELATIVE_ROUNDING_ERROR
        )
        coefficients[0] += constant_term
        return self._clip_signs(coefficients + proportional_term * dominating_coefficients)

    def compute_rounding_error(self, coefficients: FloatArray) -> float:
        """Return a bound on the rounding error in the mean of lambda.f."""
        return float((self._magnitudes @ np.abs(coefficients)).sum() * _RELATIVE_ROUNDING_ERROR)

    @property
    def _coefficient_count(self) -> int:
        return len(self.moment_class.features) + 1

    @cached_property
    def _magnitudes(self) -> FloatArray:
        """Rows u and v with |f| <= u + v * dominating function, on the centre's support."""
        magnitudes = np.abs(self.moment_class.design(self.centre.points))
        constant_term = 1.25 * self.centre.weights @ magnitudes
        proportional_term = np.maximum(magnitudes - constant_term, 0).T / self.dominating_function(
            self.centre.points
        )
        return np.array([constant_term, proportional_term.max(axis=1)])

    def _clip_signs(self, coefficients: FloatArray) -> FloatArray:
        """Clip each coefficient whose sign would make the support function infinite."""
        lower_bound = np.where(np.isinf(self.moment_class.lower), 0, -np.inf)
        upper_bound = np.where(np.isinf(self.moment_class.upper), 0, np.inf)
        return np.append(coefficients[0], coefficients[1:].clip(lower_bound, upper_bound))


def compute_preconditioner(moment_class: MomentClass) -> Preconditioner | None:
    """Return the preconditioner of `moment_class`, or None if the class is infeasible."""
    with suppress(_UndecidedError):
        preconditioner = _search_analytic_centre(moment_class, RELAXATION)
        if preconditioner is None or not preconditioner.is_on_boundary:
            return preconditioner
    return _search_analytic_centre(moment_class, BOUNDARY_RELAXATION)


def _search_analytic_centre(
    moment_class: MomentClass, relative_relaxation: float
) -> Preconditioner | None:
    """Find the analytic centre of the relaxed class by an exchange method."""
    space, coefficient_count = moment_class.space, len(moment_class.features) + 1
    points = space.build_grid(max(17, 4 * coefficient_count + 1))
    typical_magnitude = np.abs(moment_class.design(points)).mean(axis=0)[1:]
    min_magnitude = 1e-6 * typical_magnitude + np.finfo(float).tiny ** 0.25
    for _ in range(_MAX_ITERATIONS):
        design = moment_class.design(points)
        polytope = _build_polytope(
            moment_class, relative_relaxation, typical_magnitude, min_magnitude
        )
        z, multipliers, row_transform, is_centred = _solve_analytic_centre(polytope, design)
        coefficients = multipliers[-coefficient_count:].copy()
        basis = row_transform[-coefficient_count:, -coefficient_count:]
        mean = float(multipliers @ polytope.target)
        coefficients[0] -= min(mean, 0) / 2  # shift up; the mean stays negative

        def compute_violation(
            x: FloatArray, coefficients: FloatArray = coefficients, basis: FloatArray = basis
        ) -> FloatArray:
            f = moment_class.design(x).T
            whitened = basis @ f
            return np.asarray(-(coefficients @ f) / np.sqrt(np.einsum("ij,ij->j", *[whitened] * 2)))

        # At a centre, the dominating function is at least about 1 / sqrt(point count) of the
        # whitened f on the current points. A much lower ratio marks a region of the space that
        # those points miss.
        current_violation = max(compute_violation(points).max(), -1 / np.sqrt(len(points)))
        peaks = space.find_peaks(compute_violation, points)
        violating_points = peaks.points[
            peaks.heights > (min(current_violation / 2, 0) if is_centred else 0)
        ]
        if not is_centred and not len(violating_points):  # recheck before declaring infeasibility
            peaks = space.find_peaks(partial(_evaluate_negated, moment_class, coefficients), points)
            violating_points = peaks.points[peaks.heights > 0]
        mass = z[: len(points)]
        vertex_weights = z[len(points) : len(points) + len(moment_class.vertices)]
        if is_centred and not len(violating_points):
            mean_vertex = polytope.vertices @ vertex_weights / vertex_weights.sum()
            return Preconditioner(
                moment_class,
                polytope,
                Law(points, mass),
                mean_vertex,
                row_transform,
                multipliers / mean,
            )
        if not len(violating_points):
            if mean < 0:
                return None
            break
        typical_magnitude = (mass @ np.abs(design))[1:] / mass.sum()
        points = np.unique(
            np.concatenate(
                [points, space.sample_neighbours(violating_points[:coefficient_count], points)]
            ),
            axis=0,
        )
    raise _UndecidedError(
        "the feasibility of these moments cannot be decided in double precision: "
        "use fewer, or centre the features on the signal, as in (x - 20)^2"
    )


def _evaluate_negated(
    moment_class: MomentClass, coefficients: FloatArray, points: FloatArray
) -> FloatArray:
    """Return -lambda.f at `points`."""
    return -moment_class.design(points) @ coefficients


def _build_polytope(
    moment_class: MomentClass,
    relative_relaxation: float,
    typical_magnitude: FloatArray,
    min_magnitude: FloatArray,
) -> Polytope:
    """Return the constraints of the class, with each bound relaxed by `relative_relaxation`."""
    feature_count, extent = len(moment_class.features), np.abs(moment_class.vertices).max(axis=0)
    # Each slack is measured from the bound of smaller size, which loses fewest digits.
    is_anchored_above = np.abs(moment_class.upper) < np.abs(moment_class.lower)
    direction = np.where(is_anchored_above, -1.0, 1.0)
    anchor = np.where(is_anchored_above, moment_class.upper, moment_class.lower)
    anchor = np.where(np.isinf(anchor), -1e12 * (min_magnitude + extent), anchor)  # no bound at all
    specified_magnitude = extent + np.abs(anchor)
    relaxation = relative_relaxation * np.maximum(
        typical_magnitude, np.where(specified_magnitude > 0, specified_magnitude, min_magnitude)
    )
    width = moment_class.upper - moment_class.lower + 2 * relaxation
    two_sided_rows = np.eye(feature_count)[np.isfinite(width)]
    two_sided_count = len(two_sided_rows)
    slacks = np.zeros((two_sided_count + 2 + feature_count, feature_count + two_sided_count))
    slacks[:two_sided_count] = np.hstack([two_sided_rows, np.eye(two_sided_count)])
    slacks[two_sided_count + 2 :, :feature_count] = -np.diag(direction)
    vertices = np.zeros((len(slacks), len(moment_class.vertices)))
    vertices[two_sided_count], vertices[two_sided_count + 2 :] = 1, -moment_class.vertices.T
    target = np.concatenate([width[np.isfinite(width)], [1, 1], anchor - direction * relaxation])
    return Polytope(slacks, vertices, target, relaxation)


def _solve_analytic_centre(
    polytope: Polytope, design: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, bool]:
    """Maximise a weighted sum of log z on A z = b, by infeasible-start primal-dual Newton steps.

    Newton's method is invariant to the scaling of A, so it can compute that scaling.

    Returns:
        z, the multipliers y, the matrix that whitens A, and whether z is the centre. If it is
        not, y.b < 0 with y.A >= 0 proves that the polytope is empty.
    """
    blocks = [polytope.build_atom_columns(design), polytope.vertices, polytope.slacks]
    matrix, target = np.hstack(blocks), polytope.target
    weights = np.concatenate([np.full(block.shape[1], 1 / block.shape[1]) for block in blocks])
    slacks = _compute_initial_slacks(polytope, design)
    z = np.concatenate([weights[: -len(slacks)], slacks])
    z_upper_bound = np.concatenate([np.ones(len(z) - len(slacks)), 2 * slacks])
    s, y, row_transform = weights / z, np.zeros(len(target)), np.eye(len(target))
    for _ in range(_MAX_NEWTON_STEPS):
        column_scale = np.sqrt(z / s)
        row_transform = (
            np.linalg.inv(np.linalg.qr((row_transform @ matrix * column_scale).T, mode="r")).T
            @ row_transform
        )
        whitened = row_transform @ matrix
        whitened_multipliers = whitened @ (weights / s) - row_transform @ (target - matrix @ z)
        reduced_costs = whitened_multipliers @ whitened
        if (
            whitened_multipliers @ row_transform @ target
            < 4 * np.minimum(reduced_costs, 0) @ z_upper_bound
        ):
            return z, whitened_multipliers @ row_transform, row_transform, False
        dz, ds = (weights - z * reduced_costs) / s, reduced_costs - s
        primal_step, dual_step = _compute_step_length(z, dz), _compute_step_length(s, ds)
        z = z + primal_step * dz
        s = s + dual_step * ds
        y = y + dual_step * (whitened_multipliers @ row_transform - y)
        if primal_step == dual_step == 1 and np.abs(z * s / weights - 1).max() < 0.5:
            return z, y, row_transform, True
    return z, y * (y @ target > 0), row_transform, False  # undecided: y is no certificate


def _compute_initial_slacks(polytope: Polytope, design: FloatArray) -> FloatArray:
    """Return strictly positive initial values for the slack variables."""
    feature_count = design.shape[1] - 1
    two_sided_count = polytope.slacks.shape[1] - feature_count
    slacks = np.abs(design[:, 1:]).max(axis=0) + np.abs(polytope.target[-feature_count:])
    slacks += np.abs(polytope.vertices[-feature_count:]).max(axis=1)
    half_widths = polytope.target[:two_sided_count] / 2
    slacks[polytope.slacks[:two_sided_count, :feature_count].any(axis=0)] = half_widths
    return np.concatenate([slacks, half_widths])


def _compute_step_length(values: FloatArray, change: FloatArray) -> float:
    """Return the largest step length up to 1 that keeps 5% of each of `values`."""
    return 1 / max(1.0, float((-change / values).max()) / 0.95)
