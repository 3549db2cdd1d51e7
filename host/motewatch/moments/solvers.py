"""Solver interfaces, imported on first use: HiGHS (linear) and Clarabel (exponential cone)."""

import bisect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import MotewatchError

_HIGHS_OPTIONS = {
    "output_flag": False,
    "presolve": "off",  # the programs are small and dense
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
_CLARABEL_OPTIONS = {
    "tol_gap_abs": 1e-12,
    "tol_gap_rel": 1e-12,
    "tol_feas": 1e-10,
    "reduced_tol_gap_abs": 1e-7,
    "reduced_tol_gap_rel": 1e-7,
    "reduced_tol_feas": 1e-7,
}
# Exponential cones can stall an interior-point method, so these settings are tried in order.
_CLARABEL_RETRY_OPTIONS: tuple[dict[str, Any], ...] = (
    {"equilibrate_enable": False, "min_switch_step_length": 0.01},
    {"max_step_fraction": 0.8},
    {"max_step_fraction": 0.9, "min_switch_step_length": 1e-3, "min_terminate_step_length": 1e-6},
    {"max_step_fraction": 0.5, "equilibrate_enable": False},
)
_ZERO_MASS_TOLERANCE = 1e-10  # an interior-point method leaves about this outside the support
_BISECTION_POINT_COUNT = 1 << 62


class SolverError(MotewatchError):
    """A numerical solver returned no usable solution."""

    def __init__(self, failure: str) -> None:
        super().__init__(
            f"the solver {failure}: use fewer moments, centre them on the signal, as in "
            "(x - 20)^2, or narrow the range"
        )


def find_root(function: Callable[[float], float], upper: float) -> float:
    """Return where an increasing `function` reaches 0 in [0, upper], or `upper` if it does not.

    This is a bisection, because importing `scipy.optimize` takes longer than computing a bound.
    """
    step = upper / _BISECTION_POINT_COUNT
    indices = range(_BISECTION_POINT_COUNT)
    return step * bisect.bisect_left(indices, True, key=lambda index: function(step * index) >= 0)


def solve_linear(
    objective: FloatArray, matrix: FloatArray, target: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Maximise objective.z subject to A z = b, z >= 0, with `objective` padded by zeros.

    Returns z and the duals of the equalities. HiGHS is called directly because the exchange
    method solves many small programs, for which `scipy.optimize.linprog` adds more overhead than
    the solve takes.
    """
    import highspy

    row_count, column_count = matrix.shape
    costs = np.concatenate([-objective, np.zeros(column_count - len(objective))])
    starts = np.arange(0, matrix.size, row_count, dtype=np.int32)
    indices = np.tile(np.arange(row_count, dtype=np.int32), column_count)
    bounds = np.zeros(column_count), np.full(column_count, np.inf)
    for method in ("simplex", "ipm"):
        highs = highspy.Highs()
        for option, value in (_HIGHS_OPTIONS | {"solver": method}).items():
            highs.setOptionValue(option, value)
        highs.addRows(row_count, target, target, 0, starts[:0], indices[:0], costs[:0])
        highs.addCols(column_count, costs, *bounds, matrix.size, starts, indices, matrix.T.ravel())
        highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            solution = highs.getSolution()
            return np.maximum(solution.col_value, 0), -np.array(solution.row_dual)
    raise SolverError("failed on a linear program")


def reduce_support(rows: FloatArray, sizes: FloatArray) -> FloatArray:
    """Return non-negative column factors that preserve the sum of each of `rows`.

    By Caratheodory's theorem, at most len(rows) factors need be positive. Columns with larger
    `sizes` are preferred, and negligible ones get 0.
    """
    sizes = sizes / sizes.max()
    is_kept = sizes > _ZERO_MASS_TOLERANCE
    basis = np.linalg.qr((rows[:, is_kept] / sizes[is_kept]).T)[0].T
    try:
        reduced_sizes = solve_linear(sizes[is_kept], basis, basis @ sizes[is_kept])[0]
    except SolverError:  # the unreduced distribution is equally valid
        reduced_sizes = sizes[is_kept]
    factors = np.zeros(len(sizes))
    factors[is_kept] = (
        np.where(reduced_sizes > 100 * _ZERO_MASS_TOLERANCE, reduced_sizes, 0) / sizes[is_kept]
    )
    return factors


def solve_logarithmic(
    weights: FloatArray, matrix: FloatArray, target: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Maximise weights.log(z) subject to A z = b, z >= 0, with `weights` padded by zeros.

    Returns z and the duals of the equalities. The problem is built in Clarabel's standard form,
    because importing cvxpy takes longer than computing L for a million samples.
    """
    import clarabel
    from scipy import sparse

    log_term_count, (row_count, column_count) = len(weights), matrix.shape
    # The unknowns are z, then t with each (t_i, 1, z_i) in the exponential cone: t_i <= log z_i.
    size, log_indices = column_count + log_term_count, np.arange(log_term_count)
    system = np.zeros((row_count + column_count + 2 * log_term_count, size))
    system[:row_count, :column_count] = matrix
    system[row_count + 3 * log_indices, column_count + log_indices] = -1
    system[row_count + 3 * log_indices + 2, log_indices] = -1
    system[row_count + 3 * log_term_count :, log_term_count:column_count] = -np.eye(
        column_count - log_term_count
    )
    right_hand_side = np.concatenate(
        [target, np.tile([0, 1, 0], log_term_count), np.zeros(column_count - log_term_count)]
    )
    cones = [clarabel.ZeroConeT(row_count), *[clarabel.ExponentialConeT()] * log_term_count]
    cones.append(clarabel.NonnegativeConeT(column_count - log_term_count))
    costs = sparse.csc_array((size, size)), np.append(np.zeros(column_count), -weights)
    for retry_options in _CLARABEL_RETRY_OPTIONS:
        settings = clarabel.DefaultSettings()
        for name, value in (_CLARABEL_OPTIONS | retry_options | {"verbose": False}).items():
            setattr(settings, name, value)
        solution = clarabel.DefaultSolver(
            *costs, sparse.csc_array(system), right_hand_side, cones, settings
        ).solve()
        if solution.status in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
            z = np.maximum(solution.x[:column_count], np.finfo(float).tiny)
            return z, np.array(solution.z[:row_count])
    raise SolverError("did not converge")


def solve_conic(objective: Any, constraints: list[Any]) -> float:
    """Return the minimum of a cvxpy `objective`. Values and duals are set on its arguments."""
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(objective), constraints)
    for retry_options in _CLARABEL_RETRY_OPTIONS:
        try:
            # An inaccurate solution is usable: the caller repairs it and measures the gap.
            with warnings.catch_warnings(action="ignore"):
                problem.solve(cp.CLARABEL, warm_start=False, **_CLARABEL_OPTIONS, **retry_options)
        except cp.SolverError:
            continue
        if problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return float(problem.solution.opt_val)
    raise SolverError("did not converge")
