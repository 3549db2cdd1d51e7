"""Power moments in exact rational arithmetic.

The Legendre polynomial of degree 20 has coefficients near 1e14, so its mean cannot be computed
from x, ..., x^20 in double precision. For features written as polynomials, the change of basis
is done with fractions and is exact.
"""

import ast
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.polynomial import Legendre
from numpy.polynomial.polynomial import polyadd, polymul, polypow, polysub

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import MotewatchError
from motewatch.moments.classes import MAX_FEATURES, MomentClass
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.features import parse_formula
from motewatch.moments.spaces import Box

_NEGLIGIBLE_RELAXATION_FRACTION = 1e-9  # below the solvers' tolerances
_MAX_DENOMINATOR = 10**6


@dataclass(frozen=True, eq=False)
class BasisChange:
    """The same class with the features `matrix @ f`."""

    moments: MomentClass
    matrix: FloatArray


def well_conditioned(moment_class: MomentClass) -> BasisChange:
    """Rewrite a class of ill-conditioned power moments in the Legendre basis.

    Args:
        moment_class: Any class. Only one that fixes the means of polynomial formulas of degree 1
            to n, on one channel, can be rewritten.

    Returns:
        The equivalent class and the change of basis; the original class and the identity if
        rewriting is impossible or would not improve the conditioning.
    """
    unchanged = BasisChange(moment_class, np.eye(len(moment_class.features) + 1))
    powers = _compute_power_basis(moment_class)
    if (
        powers is None
        or get_preconditioner(moment_class).relaxation_fraction < _NEGLIGIBLE_RELAXATION_FRACTION
    ):
        return unchanged
    low, high = float(moment_class.space.low), float(moment_class.space.high)
    t = np.array([-Fraction(low) - Fraction(high), Fraction(2)]) / (Fraction(high) - Fraction(low))
    basis = [np.array([Fraction(1)]), t]
    for k in range(1, len(moment_class.features)):  # Bonnet's recursion
        basis.append(polysub((2 * k + 1) * polymul(t, basis[k]), k * basis[k - 1]) / (k + 1))
    rows = np.array([polynomial @ powers[: len(polynomial)] for polynomial in basis])
    means = (rows @ _get_exact_moments(moment_class)).astype(float)
    features = [Legendre.basis(k, (low, high)) for k in range(1, len(basis))]
    legendre_class = MomentClass.hull(moment_class.space, features, means[1:])
    try:
        is_improved = (
            get_preconditioner(legendre_class).relaxation_fraction
            < get_preconditioner(moment_class).relaxation_fraction
        )
    except MotewatchError:  # feasible only within the rounding of the specified moments
        return unchanged
    return BasisChange(legendre_class, rows.astype(float)) if is_improved else unchanged


def compute_power_moments(moment_class: MomentClass) -> list[Fraction] | None:
    """Return E 1, E x, ..., E x^n if the class fixes exactly those, and None otherwise."""
    powers = _compute_power_basis(moment_class)
    return None if powers is None else list(powers @ _get_exact_moments(moment_class))


def _compute_power_basis(moment_class: MomentClass) -> Any:
    """Return the exact matrix that maps f to (1, x, ..., x^n), or None if there is none."""
    space, size = moment_class.space, len(moment_class.features) + 1
    if isinstance(space, Box) or space.low == space.high or not moment_class.has_exact_moments:
        return None
    polynomials = [
        _expand_polynomial(parse_formula(f, ("x",))) if isinstance(f, str) else None
        for f in moment_class.features
    ]
    by_degree = {len(p) - 1: (index, p) for index, p in enumerate(polynomials, 1) if p is not None}
    if by_degree.keys() != set(range(1, size)):
        return None
    identity = np.eye(size, dtype=int).astype(object) * Fraction(1)
    rows = identity.copy()
    for degree, (index, polynomial) in sorted(by_degree.items()):
        rows[degree] = (identity[index] - polynomial[:-1] @ rows[:degree]) / polynomial[-1]
    return rows


def _get_exact_moments(moment_class: MomentClass) -> Any:
    """Return 1 and the specified moments, as fractions."""
    means = moment_class.moment_ranges[0]
    return np.array([_convert_to_fraction(mean) for mean in (1.0, *means)])


def _convert_to_fraction(value: float) -> Fraction:
    """Return the simple fraction that rounds to `value`, if any: 0.3333333333333333 is 1/3."""
    simple = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return simple if float(simple) == value else Fraction(value)


def _expand_polynomial(node: ast.expr) -> Any:
    """Return the coefficients of a polynomial in x, lowest first, or None for other formulas."""
    match node:
        case ast.Constant(value=int() | float() as value) if math.isfinite(value):
            return np.array([_convert_to_fraction(value)])
        case ast.Name(id="x"):
            return np.array([Fraction(0), Fraction(1)])
        case ast.UnaryOp(op=ast.USub()) if (
            operand := _expand_polynomial(node.operand)
        ) is not None:
            return -operand
        case ast.BinOp():
            left, right = _expand_polynomial(node.left), _expand_polynomial(node.right)
            if left is not None and right is not None:
                return _combine_polynomials(node.op, left, right)
    return None


def _combine_polynomials(operator: ast.operator, left: Any, right: Any) -> Any:
    """Apply `operator` to two polynomials. Return None if the result is unsupported."""
    degree, scalar = len(left) - 1, right[0] if len(right) == 1 else None
    match operator:
        case ast.Add():
            return polyadd(left, right)
        case ast.Sub():
            return polysub(left, right)
        case ast.Mult() if degree + len(right) - 1 <= MAX_FEATURES:
            return polymul(left, right)
        case ast.Div() if scalar:
            return left / scalar
        case ast.Pow() if (
            scalar and scalar.denominator == 1 and 0 < scalar * degree <= MAX_FEATURES
        ):
            return polypow(left, int(scalar), maxpower=None)
    return None
