"""The generalised moment problem (2) and its dual (51)."""

from dataclasses import dataclass

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.exchange import WorkingSet, run_exchange
from motewatch.moments.solvers import solve_linear
from motewatch.moments.spaces import PointFunction, cache_on_space

TOLERANCE = 1e-9  # relative to the largest contribution of one atom to the objective


@dataclass(frozen=True, eq=False)
class Maximum:
    """A primal-dual solution of max E g over a moment class.

    Attributes:
        value: The support function at gamma, which bounds E g over the class from above.
        law: A distribution of the class whose E g is within `gap` of `value`.
        coefficients: gamma, for 1 and then each feature, with gamma.f >= g everywhere.
        gap: The duality gap, in the units of g.
    """

    value: float
    law: Law
    coefficients: FloatArray
    gap: float


def maximise_on_working_set(
    working_set: WorkingSet, moment_class: MomentClass, g: PointFunction
) -> Maximum:
    """Maximise E g over the class by the exchange method, warm-started from `working_set`."""
    preconditioner = working_set.preconditioners[moment_class]
    # Normalise g to magnitude 1, after subtracting its value at the centre's heaviest atom.
    offset = float(g(preconditioner.centre.points)[preconditioner.centre.weights.argmax()])
    scaled_objective = cache_on_space(
        moment_class.space, lambda x: (g(x) - offset) / preconditioner.dominating_function(x)
    )
    peaks = moment_class.space.find_peaks(lambda x: np.abs(scaled_objective(x)), working_set.points)
    scale = peaks.max_height or 1.0
    working_set.add_points(peaks.points[:1])

    def solve_iteration() -> Maximum:
        points = working_set.points
        z, duals = solve_linear(
            scaled_objective(points) / scale, *working_set.build_constraints(moment_class)
        )
        distribution = Law(points, z[: len(points)] / preconditioner.dominating_function(points))
        gamma = working_set.convert_duals(moment_class, duals) * scale
        max_violation = working_set.add_violating_points(
            lambda x: (
                scaled_objective(x)
                - moment_class.design(x) @ gamma / preconditioner.dominating_function(x)
            ),
            TOLERANCE * scale / 4,
            peak_count=len(gamma),
        )
        gamma[0] += offset
        gamma = preconditioner.shift_coefficients(gamma, max_violation + 1e-14 * scale)
        value = moment_class.compute_support(gamma)
        gap = max(value - float(distribution.weights @ g(distribution.points)), 0.0)
        return Maximum(value, distribution, gamma, gap)

    return run_exchange(working_set, solve_iteration, lambda best: best.gap <= TOLERANCE * scale)
