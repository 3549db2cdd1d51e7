"""Discrete probability distributions, with finitely many atoms."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.moments.features import Feature, evaluate_feature
from motewatch.moments.solvers import find_root
from motewatch.moments.spaces import MAX_PEAKS, Box, FiniteSet, Space

type Tail = Literal["above", "below"]

_QUADRATURE_PANEL_COUNTS = {1: 16384, 2: 128, 3: 20}  # per axis, by channel count
_ZERO_MASS_TOLERANCE = 1e-6  # of the mass and of the variance: smaller atoms are solver noise
_MERGE_DISTANCE = 0.02  # standard deviations
_MAX_ATOMS_SHOWN = 12


def get_tail_sign(tail: Tail) -> int:
    """Return 1 for the tail "above" and -1 for "below"."""
    if tail not in ("above", "below"):
        raise InputError(f"tail must be 'above' or 'below', got {tail!r}")
    return 1 if tail == "above" else -1


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Law:
    """A discrete distribution with mass `weights[i]` at `points[i]`.

    `points` has shape (count,) or (count, channels). Weights are normalised to sum to 1 and are
    equal by default. Atoms of weight 0 are dropped.
    """

    points: FloatArray
    weights: FloatArray

    def __init__(self, points: ArrayLike, weights: ArrayLike | None = None) -> None:
        atoms = np.atleast_1d(np.asarray(points, dtype=float))
        mass = np.ones(len(atoms)) if weights is None else np.asarray(weights, dtype=float)
        if not len(atoms) or mass.shape != (len(atoms),):
            raise InputError(
                "a distribution needs at least one point and one weight per point, "
                f"got {len(atoms)} points and {mass.size} weights"
            )
        if not np.isfinite(atoms).all():
            raise InputError("the points of a distribution must be finite numbers")
        if not ((mass >= 0).all() and 0 < mass.sum() < np.inf):
            raise InputError(
                "the weights of a distribution must be finite, not negative, and not all 0"
            )
        object.__setattr__(self, "points", atoms[mass > 0])
        object.__setattr__(self, "weights", mass[mass > 0] / mass.sum())

    @classmethod
    def from_density(cls, space: Space, density: Feature = "1") -> Self:
        """Discretise `density` on `space` by composite two-point Gauss-Legendre quadrature.

        The density need not integrate to 1. On a `FiniteSet` it gives the weight of each point.
        """
        if isinstance(space, FiniteSet):
            return cls(space.points, evaluate_feature(density, space.points))
        panel_count = _QUADRATURE_PANEL_COUNTS[space.channels]
        gauss_nodes = 0.5 + np.array([-0.5, 0.5]) / math.sqrt(3)  # two nodes of equal weight
        fractions = (np.arange(panel_count)[:, None] + gauss_nodes).ravel() / panel_count
        if isinstance(space, Box):
            grid = np.meshgrid(*[fractions] * space.channels, indexing="ij")
            fractions = np.stack(grid, axis=-1).reshape(-1, space.channels)
        points = space.low + fractions * (space.high - space.low)
        return cls(points, evaluate_feature(density, points))

    def merge_duplicates(self) -> Self:
        """Return the same distribution with sorted, distinct points."""
        axis = 0 if self.points.ndim > 1 else None
        points, index = np.unique(self.points, axis=axis, return_inverse=True)
        return type(self)(points, np.bincount(index.ravel(), self.weights))

    def tidied(self) -> Self:
        """Return the distribution for display: negligible atoms dropped, adjacent atoms merged.

        A solver represents an atom between two working-set points by mass on both. Merging them
        changes the moments slightly, so results hold the distribution as it was solved.
        """
        rows = self.points.reshape(len(self.points), -1)
        offsets = rows - self.weights @ rows
        scaled = offsets / np.sqrt(self.weights @ offsets**2).clip(np.finfo(float).tiny)
        is_kept = self.weights * (1 + np.square(scaled).sum(axis=1)) > _ZERO_MASS_TOLERANCE
        if not 1 < is_kept.sum() <= 4 * MAX_PEAKS:  # one atom, or a density
            return type(self)(self.points[is_kept], self.weights[is_kept])
        is_adjacent = np.abs(scaled[is_kept, None] - scaled[is_kept]).max(axis=2) < _MERGE_DISTANCE
        weights = self.weights[is_kept]
        labels = np.unique((is_adjacent * weights).argmax(axis=1), return_inverse=True)[1]
        mass = np.bincount(labels, weights)
        centres = np.array([np.bincount(labels, weights * axis) for axis in rows[is_kept].T]) / mass
        return type(self)(centres.T.reshape(-1, *self.points.shape[1:]), mass).merge_duplicates()

    def __str__(self) -> str:
        distribution = self.tidied()
        if len(distribution.weights) > _MAX_ATOMS_SHOWN:
            low, high = self.points.min(axis=0), self.points.max(axis=0)
            return f"{len(self.weights):,} atoms from {_format_point(low)} to {_format_point(high)}"
        atoms = zip(distribution.weights, distribution.points, strict=True)
        return ", ".join(f"{weight:.4g} at {_format_point(point)}" for weight, point in atoms)

    def __repr__(self) -> str:
        return f"Law({self})"

    def mean(self, h: Feature = "x") -> float:
        """Return E h(X)."""
        return float(self.weights @ evaluate_feature(h, self.points))

    def log_mgf(self, theta: float, h: Feature = "x") -> float:
        """Return the log moment-generating function log E exp(theta h(X)), equation (4)."""
        return float(
            np.logaddexp.reduce(np.log(self.weights) + theta * evaluate_feature(h, self.points))
        )

    def tilt_exponentially(self, theta: float, h: Feature = "x") -> Self:
        """Return the exponentially tilted distribution, with weights scaled by exp(theta h)."""
        log_weights = np.log(self.weights) + theta * evaluate_feature(h, self.points)
        return type(self)(self.points, np.exp(log_weights - log_weights.max()))

    def compute_rate(self, r: float, h: Feature = "x", tail: Tail = "above") -> float:
        """Return the one-sided Cramer rate function, equation (5).

            I(r) = sup over theta >= 0 of theta r - log E exp(theta h(X))

        Args:
            r: Threshold on the sample mean of h, in the units of h.
            h: The averaged function.
            tail: "below" takes the supremum over theta <= 0.

        Returns:
            Nats per reading: 0 if E h is in the tail, and infinite if no atom is.
        """
        excess = type(self)(
            get_tail_sign(tail) * (evaluate_feature(h, self.points) - r), self.weights
        )
        if excess.mean() >= 0:
            return 0.0
        if excess.points.max() <= 0:
            mass = excess.weights[excess.points == 0].sum()
            return -math.log(mass) if mass else math.inf
        theta_upper_bound = 1 / excess.points.max()
        while excess.tilt_exponentially(theta_upper_bound).mean() < 0:
            theta_upper_bound *= 4
        theta = find_root(lambda t: excess.tilt_exponentially(t).mean(), theta_upper_bound)
        return max(-excess.log_mgf(theta), 0.0)

    def draw_samples(self, count: int, rng: np.random.Generator | int | None = None) -> FloatArray:
        """Return `count` independent readings. `rng` is a generator or a seed."""
        return np.random.default_rng(rng).choice(self.points, size=count, p=self.weights)


def _format_point(point: FloatArray) -> str:
    """Format a scalar or a tuple of coordinates."""
    return f"{point:.6g}" if point.ndim == 0 else f"({', '.join(map(_format_point, point))})"
