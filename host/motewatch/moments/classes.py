"""Moment classes, equation (1): the distributions whose moments lie in a given polytope."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.moments.distributions import Law
from motewatch.moments.features import Feature, evaluate_feature, get_feature_name
from motewatch.moments.spaces import PointFunction, Space, cache_on_space, convert_points

type Bound = float | tuple[float | None, float | None]
FeatureKey = TypeVar("FeatureKey", bound=Feature)  # accepts a dict whose keys are all str

MAX_FEATURES = 64
MAX_VERTICES = 1_000_000
MAX_MAGNITUDE = 1e120  # of a feature or a moment, so that its square cannot overflow


@dataclass(frozen=True, eq=False, repr=False)
class MomentClass:
    """The distributions on `space` whose moment vector (E f_1, ..., E f_n) lies in

        C = conv(vertices) + [lower, upper].

    Equalities and bounds are a box added to the single vertex 0. Construct a class with `of`,
    `hull` or `matching`. Feasibility is checked on first use, or by `check_feasibility`.
    """

    space: Space
    features: tuple[Feature, ...]
    vertices: FloatArray
    lower: FloatArray
    upper: FloatArray
    solver_cache: dict[str, Any] = field(default_factory=dict, init=False)
    """Values that the solver layer derives from this class, and that share its lifetime."""

    @classmethod
    def of(cls, space: Space, moments: Mapping[FeatureKey, Bound]) -> Self:
        """Build a class from a constraint on the mean of each feature.

        Args:
            space: The set of possible readings.
            moments: For each feature, its exact mean, or (min, max) with None for no bound.

        Raises:
            InputError: A feature or a bound is malformed.
        """
        bound_pairs = [b if isinstance(b, tuple | list) else (b, b) for b in moments.values()]
        for feature, bound_pair in zip(moments, bound_pairs, strict=True):
            if len(bound_pair) != 2 or None is bound_pair[0] is bound_pair[1]:
                raise InputError(
                    f"{get_feature_name(feature)}: a moment must be a number or a pair "
                    f"(min, max) with at least one bound, got {bound_pair}"
                )
        lower = [bound_pair[0] for bound_pair in bound_pairs]
        upper = [bound_pair[1] for bound_pair in bound_pairs]
        return cls.hull(space, list(moments), np.zeros((1, len(bound_pairs))), lower, upper)

    @classmethod
    def hull(
        cls,
        space: Space,
        features: Sequence[Feature],
        vertices: ArrayLike,
        lower: ArrayLike | Sequence[float | None] | None = None,
        upper: ArrayLike | Sequence[float | None] | None = None,
    ) -> Self:
        """Build the class whose moment vector lies in conv(vertices) + [lower, upper].

        Args:
            space: The set of possible readings.
            features: The n features.
            vertices: Moment vectors, of shape (vertex count, n).
            lower, upper: Offsets from the hull, in the features' units: one number, or one per
                feature with None for no bound. The default is 0.

        Raises:
            InputError: An argument is malformed, or exceeds this module's limits.
        """
        feature_count = len(features)
        if not 0 < feature_count <= MAX_FEATURES:
            raise InputError(f"a class takes 1 to {MAX_FEATURES} moments, got {feature_count}")
        rows = np.array(vertices, dtype=float, ndmin=2)
        if rows.shape[1:] != (feature_count,) or not 0 < len(rows) <= MAX_VERTICES:
            raise InputError(
                f"vertices must be 1 to {MAX_VERTICES:,} rows of {feature_count} moments, "
                f"got shape {rows.shape}"
            )
        if not np.isfinite(rows).all():
            raise InputError("vertices must all be finite numbers")
        lows = _broadcast_bounds(lower, -np.inf, feature_count)
        highs = _broadcast_bounds(upper, np.inf, feature_count)
        for feature, column, low, high in zip(features, rows.T, lows, highs, strict=True):
            if not (low < np.inf and high > -np.inf):
                raise InputError(
                    f"{get_feature_name(feature)}: a moment must be a finite number, "
                    f"got [{low}, {high}]"
                )
            if low > high:
                raise InputError(f"{get_feature_name(feature)}: min {low:g} is above max {high:g}")
            values = evaluate_feature(feature, space.build_grid(9))  # also validates the feature
            magnitudes = np.abs([*values, low, high, np.abs(column).max()])
            if magnitudes[np.isfinite(magnitudes)].max() > MAX_MAGNITUDE:
                raise InputError(
                    f"{get_feature_name(feature)} or its mean exceeds {MAX_MAGNITUDE:g}: rescale it"
                )
        for array in (rows, lows, highs):
            array.flags.writeable = False
        return cls(space, tuple(features), rows, lows, highs)

    @classmethod
    def matching(cls, space: Space, features: Sequence[Feature], distribution: Law) -> Self:
        """Build the class of distributions with the same means of `features` as `distribution`."""
        return cls.of(space, {feature: distribution.mean(feature) for feature in features})

    def design(self, points: ArrayLike) -> FloatArray:
        """Return the design matrix: one row f = (1, f_1, ..., f_n) for each of `points`."""
        points = convert_points(self.space, points)
        # Only an evaluation on the entire finite set is cached.
        is_entire_space = points is getattr(self.space, "points", None)
        return self._cached_design(points) if is_entire_space else self._build_design_matrix(points)

    def compute_support(self, coefficients: ArrayLike) -> float:
        """Return the support function of C: the maximum of lambda.(1, c) over c in C.

        Args:
            coefficients: lambda, for the constant 1 and then each feature.

        Returns:
            An upper bound on E lambda.f over the class. It is infinite if C is unbounded in the
            direction of lambda.
        """
        weights = np.asarray(coefficients, dtype=float)
        if weights.shape != (len(self.features) + 1,):
            raise InputError(f"expected {len(self.features) + 1} coefficients, got {weights.size}")
        slopes = weights[1:]
        corner = np.where(slopes > 0, self.upper, np.where(slopes < 0, self.lower, 0.0))
        return float(weights[0] + (self.vertices @ slopes).max() + corner @ slopes)

    @property
    def moment_ranges(self) -> tuple[FloatArray, FloatArray]:
        """The minimum and the maximum of each moment over C."""
        return self.vertices.min(axis=0) + self.lower, self.vertices.max(axis=0) + self.upper

    @property
    def has_exact_moments(self) -> bool:
        """Whether C is a single point."""
        return len(self.vertices) == 1 and bool((self.lower == self.upper).all())

    def __repr__(self) -> str:
        lows, highs = self.moment_ranges
        moments = ", ".join(
            f"{get_feature_name(f)} = {low:g}"
            if low == high
            else f"{get_feature_name(f)} in [{low:g}, {high:g}]"
            for f, low, high in zip(self.features, lows, highs, strict=True)
        )
        hull = f", hull of {len(self.vertices)}" if len(self.vertices) > 1 else ""
        return f"MomentClass({self.space}, {moments}{hull})"

    def _build_design_matrix(self, points: FloatArray) -> FloatArray:
        return np.array(
            [np.ones(len(points)), *(evaluate_feature(f, points) for f in self.features)]
        ).T

    @cached_property
    def _cached_design(self) -> PointFunction:
        return cache_on_space(self.space, self._build_design_matrix)


def _broadcast_bounds(
    bounds: ArrayLike | Sequence[float | None] | None, unbounded_value: float, feature_count: int
) -> FloatArray:
    """Return `bounds` as one float per feature, with `unbounded_value` in place of None."""
    if bounds is None:
        return np.zeros(feature_count)
    values = np.array(bounds, dtype=object, ndmin=1)
    if values.shape not in ((1,), (feature_count,)):
        raise InputError(
            f"lower and upper must have 1 or {feature_count} values, got {values.size}"
        )
    if not all(value is None or isinstance(value, Real) for value in values):
        raise InputError(f"a moment must be a number, got {bounds}")
    return np.resize(
        [unbounded_value if value is None else float(value) for value in values], feature_count
    )
