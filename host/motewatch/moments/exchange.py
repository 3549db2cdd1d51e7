"""The exchange (cutting-plane) method of section 3.3.1, for semi-infinite programs.

Each iteration solves the problem on a finite working set, and adds the points at which the dual
solution is infeasible. It then repairs that solution into a valid bound, so stopping early only
widens the reported duality gap.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.preconditioner import Preconditioner
from motewatch.moments.solvers import SolverError, reduce_support
from motewatch.moments.spaces import PointFunction

MAX_ITERATIONS = 60
_MAX_STALLED_ITERATIONS = 4  # without progress: the solver's precision is then the limit
_MAX_VERTICES_PER_ITERATION = 16


class BoundedSolution(Protocol):
    """A solution with a duality gap."""

    @property
    def gap(self) -> float: ...


class WorkingSet:
    """The points, and the vertices of each class, to which the finite programs are restricted."""

    def __init__(self, *preconditioners: Preconditioner) -> None:
        self.preconditioners = {item.moment_class: item for item in preconditioners}
        classes = list(self.preconditioners)
        self.space = classes[0].space
        if any(other.space != self.space for other in classes[1:]):
            raise InputError(
                f"the classes must share one space, got {classes[0].space} and {classes[1].space}"
            )
        self.points = np.unique(
            np.concatenate([_select_initial_points(p) for p in preconditioners]), axis=0
        )
        self.needs_iteration = False
        """Whether the next iteration can improve even if no point or vertex was added."""
        self._vertices = {
            c: np.union1d(c.vertices.argmin(axis=0), c.vertices.argmax(axis=0)) for c in classes
        }

    def __len__(self) -> int:
        return len(self.points) + sum(map(len, self._vertices.values()))

    def build_constraints(self, moment_class: MomentClass) -> tuple[FloatArray, FloatArray]:
        """Return A and b of the class's constraints A z = b, z >= 0, on the working set."""
        return self.preconditioners[moment_class].build_constraints(
            self.points, self._vertices[moment_class]
        )

    def convert_duals(self, moment_class: MomentClass, duals: FloatArray) -> FloatArray:
        """Convert a solver's `duals` to lambda, and add the vertices that exceed its support."""
        coefficients = self.preconditioners[moment_class].convert_duals(duals)
        means = moment_class.vertices @ coefficients[1:]
        active_indices = self._vertices[moment_class]
        violated_indices = np.flatnonzero(means > means[active_indices].max())
        order = np.argsort(-means[violated_indices])[:_MAX_VERTICES_PER_ITERATION]
        self._vertices[moment_class] = np.union1d(active_indices, violated_indices[order])
        return coefficients

    def add_violating_points(
        self, violation: PointFunction, tolerance: float, peak_count: int
    ) -> float:
        """Return the maximum of `violation` on the space, or 0 if that is negative.

        Local maxima above `tolerance` are added to the working set, with the neighbours of the
        highest `peak_count`.
        """
        peaks = self.space.find_peaks(violation, self.points)
        violating_points = peaks.points[peaks.heights > tolerance]
        self.add_points(
            violating_points,
            self.space.sample_neighbours(violating_points[:peak_count], self.points),
        )
        return max(peaks.max_height, 0.0)

    def add_points(self, *points: FloatArray) -> None:
        """Add arrays of points to the working set."""
        self.points = np.unique(np.concatenate([self.points, *points]), axis=0)


def _select_initial_points(preconditioner: Preconditioner) -> FloatArray:
    """Return the support of the analytic centre, reduced where a search in a box enlarged it."""
    size = len(preconditioner.moment_class.features) + 1
    points = preconditioner.centre.points
    if preconditioner.moment_class.space.channels == 1 or len(points) < 2 * size**2:
        return points
    # A subset with the same second moments keeps the constraints equally well conditioned.
    matrix, _ = preconditioner.build_constraints(points, np.zeros(0, dtype=np.intp))
    atoms = matrix[-size:, : len(points)]
    scaled_weights = preconditioner.centre.weights * preconditioner.dominating_function(points)
    (i, j) = np.triu_indices(size)
    rows = np.vstack([atoms, atoms[i] * atoms[j]]) * scaled_weights
    return points[reduce_support(rows, scaled_weights) > 0]


def run_exchange[SolutionT: BoundedSolution](
    working_set: WorkingSet,
    solve_iteration: Callable[[], SolutionT],
    has_converged: Callable[[SolutionT], bool],
) -> SolutionT:
    """Repeat `solve_iteration`, which solves on `working_set` and extends it.

    Stops when `has_converged` accepts the best solution, the working set stops growing, or the
    gap stalls. Returns the solution with the smallest gap.
    """
    best, stalled_count = None, 0
    for _ in range(MAX_ITERATIONS):
        size = len(working_set)
        try:
            solution = solve_iteration()
        except SolverError:
            if best is None:
                raise
            break
        stalled_count = 0 if best is None or solution.gap < 0.9 * best.gap else stalled_count + 1
        if best is None or solution.gap < best.gap:
            best = solution
        is_unchanged = len(working_set) == size and not working_set.needs_iteration
        if has_converged(best) or is_unchanged or stalled_count == _MAX_STALLED_ITERATIONS:
            break
    assert best is not None
    return best
