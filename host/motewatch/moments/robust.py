"""Minimax log scores between two classes: fixed-window tests (Proposition 2.4) and CUSUM."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.exchange import WorkingSet, run_exchange
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.solvers import SolverError, reduce_support, solve_conic

TOLERANCE = 3e-7  # nats per reading
MIN_Q = 1e-8  # lower bound on q, so that the score log q is bounded below
_NEGLIGIBLE = 1e-8  # a smaller exponent or multiplier is solver noise


@dataclass(frozen=True, eq=False)
class RobustTest:
    """The test that declares a fault when the mean of log lambda.f over N readings exceeds `eta`.

    Attributes:
        coefficients: lambda, for 1 and then each feature of the normal class.
        eta: The false-alarm exponent: P(false alarm) <= exp(-N eta). Nats per reading.
        beta: The miss exponent: P(miss) <= exp(-N beta). Nats per reading.
        gap: The duality gap of the maximised exponent (beta, if a ratio was specified).
        normal_law, fault_law: The least favourable distributions, pi_0 and pi_1.
        mu: The most likely empirical distribution given an error, with D(mu || pi_0) = eta and
            D(mu || pi_1) = beta.
    """

    coefficients: FloatArray
    eta: float
    beta: float
    gap: float
    normal_law: Law
    fault_law: Law
    mu: Law


@dataclass(frozen=True, eq=False)
class Growth:
    """The CUSUM score log lambda.f with the largest worst-case drift under the fault.

    Attributes:
        coefficients: lambda in R(f, c), for 1 and then each feature of the normal class.
        growth: A lower bound on the mean score over the fault class, in nats per reading.
        gap: The duality gap of `growth`.
        normal_law, fault_law: The least favourable distributions.
    """

    coefficients: FloatArray
    growth: float
    gap: float
    normal_law: Law
    fault_law: Law


def robust_test(normal: MomentClass, fault: MomentClass, eta: float) -> RobustTest:
    """Return the test that maximises the miss exponent for a given eta (Proposition 2.4).

        beta = min D(mu || pi_1) over pi_0 in normal, pi_1 in fault and D(mu || pi_0) <= eta

    Args:
        normal, fault: The two hypotheses, on the same space.
        eta: The false-alarm exponent, in nats per reading; positive.

    Raises:
        PromiseError: The classes overlap, or `eta` exceeds the divergence between them.
    """
    return _solve_test(normal, fault, start=(_require_positive("eta", eta), 0), direction=(0, 1))


def robust_test_for_beta(normal: MomentClass, fault: MomentClass, beta: float) -> RobustTest:
    """Return the test that maximises the false-alarm exponent for a given miss exponent.

    This is `robust_test` with the roles of eta and beta exchanged. `beta` is positive, in nats
    per reading.
    """
    return _solve_test(normal, fault, start=(0, _require_positive("beta", beta)), direction=(1, 0))


def robust_test_for_ratio(normal: MomentClass, fault: MomentClass, ratio: float) -> RobustTest:
    """Return the test that maximises both exponents subject to beta = ratio * eta.

    With ratio = log P(miss) / log P(false alarm), it needs the shortest window for those two
    probabilities. See `robust_test` for the equation and the errors.
    """
    return _solve_test(
        normal, fault, start=(0, 0), direction=(1 / _require_positive("ratio", ratio), 1)
    )


def best_growth(normal: MomentClass, fault: MomentClass) -> Growth:
    """Return the score that maximises the worst-case drift of a CUSUM under the fault.

        growth = max over lambda in R(f, c) of min over pi_1 in fault of E log lambda.f
               = min D(pi_1 || pi_0) over pi_0 in normal and pi_1 in fault   (by Theorem 1.4)

    Args:
        normal, fault: The classes before and after the change, on the same space.

    Raises:
        PromiseError: The classes overlap, to within about 1e-6 nats.
    """
    working_set = WorkingSet(get_preconditioner(normal), get_preconditioner(fault))
    best = run_exchange(
        working_set,
        lambda: _solve_drift_iteration(working_set, normal, fault),
        lambda g: g.gap <= TOLERANCE,
    )
    if best.growth + best.gap < 4 * TOLERANCE:
        common_moments = ", ".join(f"{best.fault_law.mean(f):.4g}" for f in normal.features[:4])
        raise PromiseError(
            "the normal and fault classes overlap, or are within 1e-6 nats of each other: a fault "
            f"can have the moments {common_moments}, which the normal class allows. "
            "Move the fault further away, or tighten a class"
        )
    _require_resolved(best.growth, best.gap)
    return best


def _solve_test(
    normal: MomentClass,
    fault: MomentClass,
    start: tuple[float, float],
    direction: tuple[float, float],
) -> RobustTest:
    """Return the furthest attainable (eta, beta) on the ray from `start` along `direction`."""
    working_set = WorkingSet(get_preconditioner(normal), get_preconditioner(fault))
    best = run_exchange(
        working_set,
        lambda: _solve_test_iteration(working_set, normal, fault, start, direction),
        lambda t: t.gap <= TOLERANCE,
    )
    exponent = best.beta if direction[1] else best.eta
    if exponent <= _NEGLIGIBLE:
        # Each exponent is bounded by the divergence from one class to the other.
        name, requested, classes = ("false-alarm", start[0], (normal, fault))
        if start[1]:
            name, requested, classes = ("miss", start[1], (fault, normal))
        max_exponent = best_growth(*classes).growth
        if requested > 0.9 * max_exponent:
            raise PromiseError(
                f"these classes allow a {name} exponent below {max_exponent:.4g} per reading, got "
                f"{requested:.4g}: use a window more than {requested / max_exponent:.3g} times "
                f"as long, or allow a larger {name} probability"
            )
    _require_resolved(exponent, best.gap)
    return best


def _solve_test_iteration(
    working_set: WorkingSet,
    normal: MomentClass,
    fault: MomentClass,
    start: tuple[float, float],
    direction: tuple[float, float],
) -> RobustTest:
    """Run one exchange iteration of the robust test.

    The dual constraint is q_0^a q_1^(1 - a) >= exp(log_bound), with each q in its R(f, c).
    Chernoff's bound then certifies every pair with a eta + (1 - a) beta = log_bound.
    """
    import cvxpy as cp

    points = working_set.points
    variables = [_DistributionVariable(working_set, item) for item in (normal, fault)]
    normal_scaling, fault_scaling = get_preconditioner(normal), get_preconditioner(fault)
    scale = np.minimum(variables[0].dominating_values, variables[1].dominating_values)
    mu, distance = cp.Variable(len(points)), cp.Variable()
    divergence_constraints = [
        variable.build_divergence(mu, scale) <= origin + step * distance
        for variable, origin, step in zip(variables, start, direction, strict=True)
    ]
    memberships = [variable.membership for variable in variables]
    upper = solve_conic(distance, [*divergence_constraints, *memberships, mu @ (1 / scale) == 1])
    multipliers = np.maximum(
        [constraint.dual_value for constraint in divergence_constraints], _NEGLIGIBLE
    ).ravel()
    a, b = multipliers / multipliers.sum()
    q = [
        variable.convert_duals() / max(variable.compute_dual_mean(), _NEGLIGIBLE**2)
        for variable in variables
    ]
    log_bound = float(a * (start[0] + upper * direction[0]) + b * (start[1] + upper * direction[1]))

    def compute_violation(x: FloatArray) -> FloatArray:
        """Return the multiple of each dominating function that restores feasibility at x."""
        c0, c1 = normal_scaling.dominating_function(x), fault_scaling.dominating_function(x)
        q0, q1 = normal.design(x) @ q[0], fault.design(x) @ q[1]
        with np.errstate(all="ignore"):
            by_normal = a * (np.exp((log_bound - b * np.log(q1)) / a) - q0) / c0
            by_fault = b * (np.exp((log_bound - a * np.log(q0)) / b) - q1) / c1
        # Shifting one q suffices where the other is positive. Elsewhere, shift both.
        required_shift = np.fmin(by_normal, by_fault)
        violated = np.flatnonzero(~(required_shift < 1e-6))
        joint_shift = np.exp(
            log_bound - a * np.log(c0[violated] / a) - b * np.log(c1[violated] / b)
        )
        joint_shift -= np.minimum(a * q0[violated] / c0[violated], b * q1[violated] / c1[violated])
        required_shift[violated] = np.fmin(required_shift[violated], joint_shift)
        return np.asarray(np.maximum(required_shift, np.maximum(-a * q0 / c0, -b * q1 / c1)))

    ray_slope = float(a * direction[0] + b * direction[1])
    max_violation = working_set.add_violating_points(
        compute_violation, TOLERANCE * ray_slope / 8, peak_count=max(map(len, q))
    )
    coefficients, normal_log_mean = _normalise_coefficients(
        normal, normal_scaling.shift_coefficients(q[0], max_violation / a)
    )
    fault_log_mean = math.log(
        fault.compute_support(fault_scaling.shift_coefficients(q[1], max_violation / b))
    )
    lower = upper - float(a * normal_log_mean + b * fault_log_mean) / ray_slope
    eta, beta = (
        float(origin + lower * step) for origin, step in zip(start, direction, strict=True)
    )
    distributions = _extract_distributions(points, variables, mu.value / scale)
    return RobustTest(coefficients, eta, beta, max(upper - lower, 0.0), *distributions)


def _solve_drift_iteration(
    working_set: WorkingSet, normal: MomentClass, fault: MomentClass
) -> Growth:
    """Run one exchange iteration of `best_growth`.

    The dual constraint is log q + gamma.f >= -1, with gamma on the fault's features.
    """
    points = working_set.points
    variables = [_DistributionVariable(working_set, item) for item in (normal, fault)]
    normal_scaling, fault_scaling = get_preconditioner(normal), get_preconditioner(fault)
    objective = variables[0].build_divergence(variables[1].mass, variables[1].dominating_values)
    upper = solve_conic(objective, [variable.membership for variable in variables])
    q, gamma = (variable.convert_duals() for variable in variables)

    def compute_violation(x: FloatArray) -> FloatArray:
        c0, c1 = normal_scaling.dominating_function(x), fault_scaling.dominating_function(x)
        value, required_log_q = normal.design(x) @ q, -1 - fault.design(x) @ gamma
        with np.errstate(all="ignore"):
            required_shift = np.fmin(
                (np.exp(required_log_q) - value) / c0, (required_log_q - np.log(value)) / c1
            )
            # Shift q just above 0, so that gamma has only a finite logarithm to offset.
            min_shift = TOLERANCE / 16
            joint_shift = np.maximum(
                min_shift - value / c0, (required_log_q - np.log(min_shift * c0)) / c1
            )
        return np.maximum(np.fmin(required_shift, joint_shift), -value / c0)

    max_violation = working_set.add_violating_points(
        compute_violation, TOLERANCE / 8, peak_count=max(len(q), len(gamma))
    )
    coefficients, normal_log_mean = _normalise_coefficients(
        normal, normal_scaling.shift_coefficients(q, max_violation)
    )
    fault_mean = fault.compute_support(fault_scaling.shift_coefficients(gamma, max_violation))
    growth = -1 - fault_mean - normal_log_mean
    distributions = _extract_distributions(
        points, variables, variables[1].mass.value / variables[1].dominating_values
    )
    return Growth(coefficients, growth, max(upper - growth, 0.0), *distributions[:2])


class _DistributionVariable:
    """A cvxpy variable for a distribution of one class, on the working set."""

    def __init__(self, working_set: WorkingSet, moment_class: MomentClass) -> None:
        import cvxpy as cp

        matrix, self._target = working_set.build_constraints(moment_class)
        z = cp.Variable(matrix.shape[1], nonneg=True)
        self._working_set, self._moment_class = working_set, moment_class
        self.atoms = matrix[-1 - len(moment_class.features) :, : len(working_set.points)]
        self.dominating_values = get_preconditioner(moment_class).dominating_function(
            working_set.points
        )
        self.mass = z[: len(working_set.points)]
        self.membership = matrix @ z == self._target

    def build_divergence(self, mu: Any, scale: FloatArray) -> Any:
        """Return D(mu / scale || this distribution), scaled to keep the cones near 1."""
        import cvxpy as cp

        return cp.rel_entr(mu, self.mass) @ (1 / scale) + mu @ (
            np.log(self.dominating_values / scale) / scale
        )

    def convert_duals(self) -> FloatArray:
        """Return the lambda of the membership constraint's dual solution."""
        return self._working_set.convert_duals(self._moment_class, self.membership.dual_value)

    def compute_dual_mean(self) -> float:
        """Return the maximum mean of that lambda.f over the working set's vertices."""
        return float(self.membership.dual_value @ self._target)


def _extract_distributions(
    points: FloatArray, variables: list[_DistributionVariable], mu: FloatArray
) -> list[Law]:
    """Return pi_0, pi_1 and mu, reduced to few atoms with the same moments and divergences."""
    scaled = [np.maximum(variable.mass.value, _NEGLIGIBLE**2) for variable in variables]
    masses = [
        mass / variable.dominating_values for mass, variable in zip(scaled, variables, strict=True)
    ]
    mu = np.maximum(mu, np.finfo(float).tiny)
    rows = [mu, *(mu * np.log(mu / mass) for mass in masses)]
    rows += [variable.atoms * mass for mass, variable in zip(scaled, variables, strict=True)]
    factors = reduce_support(np.vstack(rows), scaled[0] + scaled[1])
    return [Law(points, mass * factors) for mass in (*masses, mu)]


def _normalise_coefficients(normal: MomentClass, q: FloatArray) -> tuple[FloatArray, float]:
    """Return q shifted above `MIN_Q` and scaled into R(f, c), and the log of the divisor."""
    q = np.append(q[0] + 2 * MIN_Q * normal.compute_support(q), q[1:])
    total = normal.compute_support(q) + get_preconditioner(normal).compute_rounding_error(q)
    return q / total, math.log(total)


def _require_positive(name: str, value: float) -> float:
    """Return `value`, or raise `InputError` unless it is positive and finite."""
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number, got {value}")
    return value


def _require_resolved(value: float, gap: float) -> None:
    """Raise `SolverError` unless the exponent `value` exceeds its duality `gap`."""
    if not value > gap:
        raise SolverError(
            f"could only bound the exponent between {value:.3g} and {value + gap:.3g}"
        )
