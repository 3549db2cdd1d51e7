"""Features: functions of a reading, given as a formula or as a callable."""

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError

type Feature = str | Callable[..., ArrayLike]
"""Text such as "(x - 0.2)^2", or a function that takes one array per channel."""

MAX_FORMULA_LENGTH = 2000  # characters: a polynomial of degree 40, written out to full precision
MAX_FORMULA_DEPTH = 100  # nested operations, well below Python's recursion limit

_CONSTANTS = {"pi": np.float64(np.pi), "e": np.float64(np.e)}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    # Wrapped because a NumPy function treats an extra argument as its output array.
    "abs": lambda x: np.abs(x),
    "exp": lambda x: np.exp(x),
    "log": lambda x: np.log(x),
    "sqrt": lambda x: np.sqrt(x),
    "sin": lambda x: np.sin(x),
    "cos": lambda x: np.cos(x),
    "tanh": lambda x: np.tanh(x),
    "min": lambda a, b, *others: functools.reduce(np.minimum, (a, b, *others)),
    "max": lambda a, b, *others: functools.reduce(np.maximum, (a, b, *others)),
    "clip": lambda x, low, high: np.clip(x, low, high),
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_SYNTAX = (ast.Constant, ast.Name, ast.Load, ast.UnaryOp, ast.BinOp, ast.Compare, ast.Call)


def get_feature_name(feature: Feature) -> str:
    """Return the formula of `feature`, or the name of its callable."""
    if isinstance(feature, str):
        return feature
    return str(getattr(feature, "__name__", type(feature).__name__))


def evaluate_feature(feature: Feature, points: FloatArray) -> FloatArray:
    """Return the value of `feature` at each of `points`, of shape (count,) or (count, channels).

    Raises:
        InputError: The feature is malformed, or is not one finite number per point.
    """
    channels = (points,) if points.ndim == 1 else tuple(points.T)
    with np.errstate(all="ignore"):
        if isinstance(feature, str):
            result = _evaluate_formula(feature, dict(zip("xyz", channels, strict=False)))
        elif callable(feature):
            result = feature(*channels)
        else:
            raise InputError(f"a feature is text such as 'x^2' or a function, got {feature!r}")
    values = np.array(result, dtype=float)
    if values.ndim == 0:
        values = np.full(len(points), values)
    if values.shape != (len(points),):
        raise InputError(
            f"{get_feature_name(feature)} must return one number for each reading, "
            f"got shape {values.shape}"
        )
    if not np.isfinite(values).all():
        invalid_point = points[np.argmin(np.isfinite(values))]
        raise InputError(
            f"{get_feature_name(feature)} is not a finite number at {invalid_point}: "
            "narrow the range, or clip x"
        )
    return values


def _evaluate_formula(text: str, variables: Mapping[str, FloatArray]) -> Any:
    """Evaluate the formula `text` on the arrays in `variables`."""
    try:
        return _evaluate_node(parse_formula(text, tuple(variables)), {**_CONSTANTS, **variables})
    except TypeError as error:
        raise InputError(f"{text}: a function has the wrong number of arguments") from error
    except OverflowError as error:
        raise InputError(f"{text}: {error}") from error


def _evaluate_node(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """Evaluate a syntax tree that `parse_formula` has validated."""
    match node:
        case ast.Constant(int() | float() as value):
            return np.float64(value)  # so that 9^9^9 overflows instead of exhausting memory
        case ast.Name(name):
            return names[name]
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_evaluate_node(operand, names))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate_node(left, names), _evaluate_node(right, names))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*(_evaluate_node(argument, names) for argument in arguments))
    assert isinstance(node, ast.Compare)  # a chain such as 0 < x < 1 is a product of indicators
    terms = [_evaluate_node(term, names) for term in (node.left, *node.comparators)]
    comparisons = zip(node.ops, itertools.pairwise(terms), strict=True)
    return math.prod((_OPERATORS[type(op)](*pair) for op, pair in comparisons), start=1.0)


@functools.lru_cache(maxsize=1024)
def parse_formula(text: str, variables: tuple[str, ...]) -> ast.expr:
    """Return the syntax tree of the formula `text` in `variables`, or raise `InputError`."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(f"{text[:30]}... is longer than {MAX_FORMULA_LENGTH} characters")
    try:
        # Replaced in the text, since Python gives ^ a lower precedence than + and *.
        tree = ast.parse(text.strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"cannot read {text[:60]!r} as a formula: write it like 2*x or (x - 0.2)^2"
        ) from error
    _validate_node(tree, text, (*variables, *_CONSTANTS), depth=0)
    return tree


def _validate_node(node: ast.AST, text: str, names: tuple[str, ...], depth: int) -> None:
    """Raise `InputError` if the tree at `node` uses unsupported syntax, names or functions."""
    if depth > MAX_FORMULA_DEPTH:
        raise InputError(f"{text[:30]}... nests more than {MAX_FORMULA_DEPTH} operations")
    is_non_numeric = isinstance(node, ast.Constant) and type(node.value) not in (int, float)
    if is_non_numeric or not (isinstance(node, _SYNTAX) or type(node) in _OPERATORS):
        raise InputError(f"{text}: only numbers, + - * / ^, comparisons and functions are allowed")
    if isinstance(node, ast.Name) and node.id not in names:
        raise InputError(f"{text}: unknown name {node.id}; use {', '.join(names)}")
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        function_name = ast.unparse(children.pop(0)) if isinstance(node.func, ast.Name) else ""
        if function_name not in _FUNCTIONS:
            raise InputError(
                f"{text}: unknown function {function_name}; use {', '.join(_FUNCTIONS)}"
            )
    for child in children:
        _validate_node(child, text, names, depth + 1)
