"""Online estimation of lambda: the recursions (62) and (63), corrected.

lambda_0 is eliminated, so q = 1 + lambda.g with g = f - c, and every iterate has mean 1 on the
class. Each step is projected onto {q >= min_q} in the metric of that step. min_q decays as 1 /
sqrt(t), and biases the estimate of L by about that many nats. With a small fixed min_q, one
early reading at which q is small has so large a gradient g / q that Sigma stalls for thousands
of steps.

The constraint is enforced on a fine grid and at each reading, which suffices for estimating L.
An alarm needs q >= 0 everywhere, so the board's monitor mixes certified tables instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.spaces import validate_readings

Gain = Callable[[int], float]
"""gamma_t for t = 1, 2, ..."""

_GRID_POINT_COUNT = 513


@dataclass(frozen=True, eq=False)
class Learning:
    """The trajectory of a recursion.

    Attributes:
        scores: log lambda.f at each reading, in nats, evaluated before the update on that reading.
        coefficients: lambda after each reading, one per row, for 1 and then each feature.
    """

    moment_class: MomentClass
    scores: FloatArray
    coefficients: FloatArray

    @property
    def estimates(self) -> FloatArray:
        """The running mean of the scores, which converges to L."""
        return np.cumsum(self.scores) / np.arange(1, len(self.scores) + 1)

    def compute_expected_scores(self, mu: Law) -> FloatArray:
        """Return E_mu log lambda.f after each reading, in nats."""
        design, tiny = self.moment_class.design(mu.points), np.finfo(float).tiny
        return np.array([mu.weights @ np.log((design @ q).clip(tiny)) for q in self.coefficients])


def learn_by_gradient(
    moment_class: MomentClass, readings: ArrayLike, gain: Gain = lambda t: 1 / t
) -> Learning:
    """Estimate L by projected stochastic gradient ascent, equation (62).

        lambda <- lambda + gamma_t h,  with h = g / q and g in an orthonormal basis

    Args:
        moment_class: A class with an exact value for each moment.
        readings: The sequence of readings, all in the class's space.
        gain: The step size gamma_t as a function of t = 1, 2, ...

    Returns:
        The score and lambda at each reading.
    """
    return _run_recursion(moment_class, readings, gain, lambda sigma, h, gamma: sigma)


def learn_by_newton(
    moment_class: MomentClass, readings: ArrayLike, gain: Gain = lambda t: 1 / (t + 1)
) -> Learning:
    """Estimate L by the projected stochastic Newton-Raphson method, equation (63).

        lambda <- lambda + gamma_t Sigma h,  with h = g / q and Sigma = inv(running mean of h h')

    Args:
        moment_class: A class with an exact value for each moment.
        readings: The sequence of readings, all in the class's space.
        gain: The step size gamma_t, strictly between 0 and 1, as a function of t = 1, 2, ...

    Returns:
        The score and lambda at each reading.
    """
    return _run_recursion(moment_class, readings, gain, update_sigma)


def update_sigma(sigma: FloatArray, h: FloatArray, gain: float) -> FloatArray:
    """Return inv((1 - gain) inv(sigma) + gain h h') by the matrix inversion lemma: (63b)."""
    if not 0 < gain < 1:
        raise InputError(f"gain must be strictly between 0 and 1, or Sigma is singular; got {gain}")
    sigma_h = sigma @ h
    correction = gain * np.outer(sigma_h, sigma_h) / (1 - gain + gain * h @ sigma_h)
    return np.asarray((sigma - correction) / (1 - gain))


def _run_recursion(
    moment_class: MomentClass,
    readings: ArrayLike,
    gain: Gain,
    update_metric: Callable[[FloatArray, FloatArray, float], FloatArray],
) -> Learning:
    """Run the projected recursion, with `update_metric` as the update of Sigma."""
    space, points = moment_class.space, validate_readings(moment_class.space, readings)
    basis = _compute_centred_basis(moment_class)
    centre = get_preconditioner(moment_class).centre.points
    grid = [
        centre,
        space.build_grid(_GRID_POINT_COUNT),
        space.sample_neighbours(centre[1::2], centre[::2]),
    ]
    constraint_rows = moment_class.design(np.concatenate(grid)) @ basis
    slopes, sigma = np.zeros(basis.shape[1]), np.eye(basis.shape[1])
    scores, trajectory = np.empty(len(points)), np.empty((len(points), len(slopes)))
    for t, g in enumerate(moment_class.design(points) @ basis):
        min_q = (t + 2) ** -0.5
        if 1 + g @ slopes < min_q / 2:  # violated between grid points
            constraint_rows = np.vstack([constraint_rows, g])
            slopes = _project_coefficients(slopes, sigma, constraint_rows, min_q)
        q = 1 + g @ slopes
        sigma = update_metric(sigma, g / q, gain(t + 1))
        slopes = _project_coefficients(
            slopes + gain(t + 1) * sigma @ g / q, sigma, constraint_rows, min_q
        )
        scores[t], trajectory[t] = np.log(q), slopes
    return Learning(moment_class, scores, trajectory @ basis.T + np.eye(len(basis))[0])


def _compute_centred_basis(moment_class: MomentClass) -> FloatArray:
    """Return the matrix that maps f to g: zero-mean, and orthonormal at the analytic centre."""
    if not moment_class.has_exact_moments:
        raise InputError("the recursions need an exact value for each moment, not bounds or a hull")
    if get_preconditioner(moment_class).relaxation_fraction > 1e-4:
        raise InputError(
            "the recursions need moments in the interior of the feasible set, and linearly "
            "independent features: use fewer moments, or orthogonal polynomials"
        )
    centre = get_preconditioner(moment_class).centre
    centring = np.vstack(
        [-moment_class.vertices[0] - moment_class.lower, np.eye(len(moment_class.features))]
    )
    weighted_design = (
        moment_class.design(centre.points) @ centring * np.sqrt(centre.weights)[:, None]
    )
    return np.asarray(centring @ np.linalg.inv(np.linalg.qr(weighted_design, mode="r")))


def _project_coefficients(
    slopes: FloatArray, sigma: FloatArray, constraint_rows: FloatArray, min_q: float
) -> FloatArray:
    """Project lambda onto {q >= min_q at every constraint row}, in the metric inv(sigma)."""
    from scipy.optimize import nnls

    violations = min_q - 1 - constraint_rows @ slopes
    if violations.max() <= 0:
        return slopes
    # Lawson and Hanson's least-distance program, solved by non-negative least squares.
    cholesky_factor = np.linalg.cholesky(sigma)
    system = np.vstack([(constraint_rows @ cholesky_factor).T, violations])
    unit_vector = np.eye(len(system))[-1]
    residual = system @ nnls(system, unit_vector)[0] - unit_vector
    return np.asarray(slopes - cholesky_factor @ residual[:-1] / residual[-1])
