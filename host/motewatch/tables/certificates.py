"""Bounds on a mean over a whole moment class, checked at every code with no solver.

Each bound is weak duality: if lambda.f >= g at every code, no distribution of the class has a mean
of g above the class's support function at lambda. Here f is 1 followed by the class's features.
Every sum is moved in the conservative direction by a bound on its rounding error.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field

from motewatch.common.array_types import FloatArray
from motewatch.common.documents import Model
from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.features import Feature, get_feature_name
from motewatch.moments.spaces import FiniteSet
from motewatch.schema.signal import Signal

ROUNDING_ERROR = 4 * float(np.finfo(float).eps)  # per term of a sum, relative to its magnitude
ROUNDING_SAFETY_FACTOR = 4  # synthesis allows this many times the error that verification does
Coefficients = Sequence[float] | FloatArray


def build_code_space(signal: Signal) -> FiniteSet:
    """Return the values that a table can receive, in the order of their codes."""
    scale = signal.feature_scale
    space = FiniteSet(scale.list_values())
    if len(space.points) <= scale.top:
        raise InputError(
            f"sensor.range is too narrow for its distance from 0: a step of {scale.step:g} is lost"
            f" in rounding at {scale.offsets[0]:g}; subtract an offset from the readings"
        )
    return space


def get_code_space(moments: MomentClass) -> FiniteSet:
    """Return the space of a class that was built on the result of `build_code_space`."""
    assert isinstance(moments.space, FiniteSet)
    return moments.space


def build_code_feature(space: FiniteSet, values: FloatArray | Sequence[float]) -> Feature:
    """Return the function of a reading that takes `values[code]` at each code."""
    return partial(np.interp, xp=space.points, fp=np.asarray(values))


class TabulatedFeature(Model):
    """A feature that was specified as a Python function, stored as its value at every code."""

    name: str
    values: tuple[float, ...]


class ClassRecord(Model):
    """A moment class on the codes, as a design file stores it. None is an open side."""

    features: tuple[str | TabulatedFeature, ...] = Field(min_length=1)
    vertices: tuple[tuple[float, ...], ...]
    lower: tuple[float | None, ...]
    upper: tuple[float | None, ...]

    @classmethod
    def from_moment_class(cls, moments: MomentClass) -> Self:
        columns = evaluate_features(moments).T[1:]
        return cls(
            features=tuple(
                feature
                if isinstance(feature, str)
                else TabulatedFeature(name=get_feature_name(feature), values=column)
                for feature, column in zip(moments.features, columns, strict=True)
            ),
            vertices=moments.vertices.tolist(),
            lower=tuple(bound if math.isfinite(bound) else None for bound in moments.lower),
            upper=tuple(bound if math.isfinite(bound) else None for bound in moments.upper),
        )

    def to_moment_class(self, space: FiniteSet) -> MomentClass:
        features: list[Feature] = []
        for feature in self.features:
            if isinstance(feature, str):
                features.append(feature)
            elif len(feature.values) == len(space.points):
                features.append(build_code_feature(space, feature.values))
            else:
                raise InputError(
                    f"feature {feature.name} needs one value per code ({len(space.points)}), got"
                    f" {len(feature.values)}"
                )
        if any(len(vertex) != len(features) for vertex in self.vertices):
            raise InputError(f"each of vertices needs one moment per feature ({len(features)})")
        return MomentClass.hull(space, features, self.vertices, self.lower, self.upper)


def evaluate_features(moments: MomentClass) -> FloatArray:
    """Return f at every code, with shape (codes, 1 + features)."""
    return moments.design(get_code_space(moments).points)


def compute_lower_bounds(
    moments: MomentClass, coefficients: Coefficients, safety_factor: float = 1
) -> FloatArray:
    """Return lambda.f at each code, less `safety_factor` times its rounding error bound."""
    features, weights = evaluate_features(moments), _convert_coefficients(moments, coefficients)
    magnitudes: FloatArray = np.abs(features) @ np.abs(weights)
    error = safety_factor * ROUNDING_ERROR * len(weights) * magnitudes
    return np.asarray(features @ weights - error)


def compute_max_mean(
    moments: MomentClass, coefficients: Coefficients, safety_factor: float = 1
) -> float:
    """Return sup E lambda.f over the class, plus `safety_factor` times its rounding error bound."""
    weights = _convert_coefficients(moments, coefficients)
    box_sides = np.nan_to_num(np.abs([moments.lower, moments.upper]), posinf=0).max(axis=0)
    magnitudes = np.append(1, np.abs(moments.vertices).max(axis=0) + box_sides)
    error = safety_factor * ROUNDING_ERROR * len(weights) * float(magnitudes @ abs(weights))
    return moments.compute_support(weights) + error


def repair_certificate(moments: MomentClass, coefficients: Coefficients) -> tuple[float, ...]:
    """Shift and scale a solver's lambda until lambda.f > 0 and E lambda.f < 1 despite rounding."""
    weights = [float(coefficient) for coefficient in coefficients]
    minimum = float(compute_lower_bounds(moments, weights, ROUNDING_SAFETY_FACTOR).min())
    weights[0] += 2 * max(-minimum, 0.0) + 1e-12
    max_mean = compute_max_mean(moments, weights, ROUNDING_SAFETY_FACTOR)
    return tuple(weight / max_mean for weight in weights)


def compute_min_mean_score(
    fault: MomentClass, scores: FloatArray, coefficients: Coefficients
) -> float:
    """Bound E score over a class from below, by min(score + gamma.f) - sup E gamma.f.

    Args:
        fault: The class.
        scores: The score at each code, in nats.
        coefficients: gamma. Any value gives a valid bound; gamma.f close to -score a tight one.

    Returns:
        The bound, in nats per feature value.
    """
    slack = float((scores + compute_lower_bounds(fault, coefficients)).min())
    return slack - compute_max_mean(fault, coefficients)


def compute_chernoff_exponent(
    fault: MomentClass, scores: FloatArray, s: float, coefficients: Coefficients
) -> float:
    """Bound -log E exp(-s score) from below, by min(log gamma.f + s score) - log sup E gamma.f.

    Args:
        fault: The class over which the bound holds.
        scores: The score at each code, in nats.
        s: The Chernoff parameter, at least 0.
        coefficients: gamma. The bound is tight if gamma.f is proportional to exp(-s score).

    Returns:
        The bound in nats per feature value, or -inf if gamma.f is not positive.
    """
    values = compute_lower_bounds(fault, coefficients)
    max_mean = compute_max_mean(fault, coefficients)
    if not (values.min() > 0 and 0 < max_mean < math.inf):
        return -math.inf
    return float((np.log(values) + s * scores).min()) - math.log(max_mean)


def _convert_coefficients(moments: MomentClass, coefficients: Coefficients) -> FloatArray:
    if len(coefficients) != (expected_count := len(moments.features) + 1):
        raise InputError(
            f"coefficients needs {expected_count} items, a constant and one per feature; got"
            f" {len(coefficients)}"
        )
    return np.array(coefficients, dtype=float)
