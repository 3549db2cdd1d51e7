"""Sample spaces: a finite set, an interval, or a box of two or three channels.

Points are arrays of shape (count,), or (count, channels) on a box. Each space implements the two
searches of the exchange method: `find_peaks` returns the local maxima of a function, and
`sample_neighbours` returns points between each peak and the nearest known point.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from motewatch.common.array_types import BoolArray, FloatArray
from motewatch.common.errors import InputError

type PointFunction = Callable[[FloatArray], FloatArray]

MAX_POINTS = 1 << 24  # every code of a 24-bit converter
MAX_PEAKS = 48  # an extremal distribution has at most n + 2 atoms for n features
_SEARCH_POINTS = {1: 4097, 2: 65, 3: 21}  # per axis, by channel count
_STENCIL_POINTS = {1: 17, 2: 5, 3: 3}  # per axis: an iteration refines by 8, 2 or 2 times
_MAX_REFINEMENTS = 80
_RESOLUTION = 1e-13  # relative to an axis: closer points are equal to double precision


@dataclass(frozen=True)
class Peaks:
    """Local maxima of a function, highest first."""

    points: FloatArray
    heights: FloatArray

    @property
    def max_height(self) -> float:
        return float(self.heights[0])


class FiniteSet:
    """A finite set of values, such as those of a sensor's codes. Searches are exhaustive."""

    channels = 1

    def __init__(self, points: ArrayLike) -> None:
        values = np.array(points, dtype=float)
        if values.ndim != 1 or not 0 < values.size <= MAX_POINTS:
            raise InputError(
                f"points must be a flat list of 1 to {MAX_POINTS:,} numbers, "
                f"got shape {values.shape}"
            )
        if not np.isfinite(values).all():
            raise InputError("points must all be finite numbers")
        self.points: FloatArray = values if (values[1:] > values[:-1]).all() else np.unique(values)
        self.points.flags.writeable = False
        self.low, self.high = float(self.points[0]), float(self.points[-1])

    def __repr__(self) -> str:
        return f"FiniteSet({len(self.points)} points from {self.low:g} to {self.high:g})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FiniteSet) and np.array_equal(self.points, other.points)

    def __hash__(self) -> int:
        return hash((self.low, self.high, len(self.points)))

    def contains_points(self, points: FloatArray) -> BoolArray:
        """Return whether each of `points` is in the set, to rounding."""
        tolerance = _RESOLUTION * max(abs(self.low), abs(self.high))
        return np.asarray(np.abs(self.find_nearest(points) - points) <= tolerance)

    def find_nearest(self, values: FloatArray) -> FloatArray:
        """Return the point of the set nearest to each of `values`."""
        edges = (self.points[1:] + self.points[:-1]) / 2
        return np.asarray(self.points[np.searchsorted(edges, values)])

    def build_grid(self, count: int) -> FloatArray:
        """Return up to `count` points, evenly spaced by index, including both ends."""
        return np.unique(self.points[np.linspace(0, len(self.points) - 1, count).astype(int)])

    def find_peaks(self, function: PointFunction, known_points: FloatArray) -> Peaks:
        """Return the highest local maxima of `function`."""
        heights = function(self.points)
        best = _select_highest(heights, _find_local_maxima(heights))
        return Peaks(self.points[best], heights[best])

    def sample_neighbours(self, centres: FloatArray, known_points: FloatArray) -> FloatArray:
        """Return points around each of `centres`, out to the nearest of `known_points`."""
        centre_indices = np.searchsorted(self.points, centres)
        known_indices = np.searchsorted(self.points, known_points)
        radii = np.abs(centre_indices[:, None] - known_indices).min(axis=1)
        neighbours = np.rint(centre_indices[:, None] + radii[:, None] * _build_stencil(1).T)
        return np.unique(self.points.take(neighbours.astype(int), mode="clip"))


@dataclass(frozen=True)
class Interval:
    """The closed interval [low, high]. Searches refine the maxima of a fine grid."""

    low: float
    high: float
    channels = 1

    def __post_init__(self) -> None:
        if not (math.isfinite(self.high - self.low) and self.low < self.high):
            raise InputError(f"a range must have finite low < high, got {self.low}, {self.high}")

    def __repr__(self) -> str:
        return f"Interval({self.low:g}, {self.high:g})"

    def contains_points(self, points: FloatArray) -> BoolArray:
        """Return whether each of `points` is in the interval."""
        return (points >= self.low) & (points <= self.high)

    def build_grid(self, count: int) -> FloatArray:
        """Return `count` evenly spaced points, including both endpoints."""
        return np.linspace(self.low, self.high, count)

    def find_peaks(self, function: PointFunction, known_points: FloatArray) -> Peaks:
        """Return the highest local maxima of `function`. `known_points` must be sorted."""
        # The known points cluster where the signal is, however narrow: search between them too.
        fractions = np.linspace(0, 1, 4, endpoint=False)
        intermediate_points = known_points[:-1, None] + np.diff(known_points)[:, None] * fractions
        grid = np.union1d(self.build_grid(_SEARCH_POINTS[1]), intermediate_points)
        grid = grid[np.append(np.diff(grid) > _RESOLUTION * (self.high - self.low), True)]
        heights = function(grid)
        best = _select_highest(heights, _find_local_maxima(heights))
        steps = np.diff(grid, prepend=self.low, append=self.high)
        radii = np.maximum(steps[best], steps[best + 1])
        peaks = _refine_peaks(lambda p: function(p[:, 0]), grid[best, None], radii[:, None], self)
        return Peaks(peaks.points[:, 0], peaks.heights)

    def sample_neighbours(self, centres: FloatArray, known_points: FloatArray) -> FloatArray:
        """Return points around each of `centres`, out to the nearest of `known_points`."""
        return _sample_neighbours(centres[:, None], known_points[:, None], self)[:, 0]


class Box:
    """A product of two or three intervals, for channels x, y and z: `Box((0, 1), (-1, 1))`."""

    def __init__(self, *sides: Interval | tuple[float, float]) -> None:
        if len(sides) not in (2, 3):
            raise InputError(f"a box has two or three sides, got {len(sides)}")
        self.sides = tuple(s if isinstance(s, Interval) else Interval(*s) for s in sides)
        self.channels = len(sides)
        self.low = np.array([side.low for side in self.sides], dtype=float)
        self.high = np.array([side.high for side in self.sides], dtype=float)

    def __repr__(self) -> str:
        return f"Box({', '.join(f'({side.low:g}, {side.high:g})' for side in self.sides)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and self.sides == other.sides

    def __hash__(self) -> int:
        return hash(self.sides)

    def contains_points(self, points: FloatArray) -> BoolArray:
        """Return whether each row of `points` is in the box."""
        return np.asarray(((points >= self.low) & (points <= self.high)).all(axis=1))

    def build_grid(self, count: int) -> FloatArray:
        """Return a grid of at least `count` points, including the corners and the centre."""
        return self._build_product_grid(math.ceil(count ** (1 / self.channels)) | 1)

    def find_peaks(self, function: PointFunction, known_points: FloatArray) -> Peaks:
        """Return local maxima of `function`, searched from a grid and from `known_points`."""
        points_per_axis = _SEARCH_POINTS[self.channels]
        grid = self._build_product_grid(points_per_axis)
        heights = function(grid)
        grid_peaks = _select_highest(
            heights, _find_local_maxima(heights.reshape((points_per_axis,) * self.channels))
        )
        known_peaks = known_points[
            _select_highest(function(known_points), np.arange(len(known_points)))
        ]
        starts = np.vstack([grid[grid_peaks], known_peaks])
        radii = np.tile((self.high - self.low) / (points_per_axis - 1), (len(starts), 1))
        return _refine_peaks(function, starts, radii, self)

    def sample_neighbours(self, centres: FloatArray, known_points: FloatArray) -> FloatArray:
        """Return points around each of `centres`, towards the nearest of `known_points`."""
        return _sample_neighbours(centres, known_points, self)

    def _build_product_grid(self, points_per_axis: int) -> FloatArray:
        axes = np.meshgrid(*(s.build_grid(points_per_axis) for s in self.sides), indexing="ij")
        return np.stack(axes, axis=-1).reshape(-1, self.channels)


type Space = FiniteSet | Interval | Box


def convert_points(space: Space, points: ArrayLike) -> FloatArray:
    """Return `points` as an array of the shape that `space` uses, or raise `InputError`."""
    values = np.asarray(points, dtype=float)
    values = np.atleast_1d(values) if space.channels == 1 else np.atleast_2d(values)
    if values.shape[1:] != (() if space.channels == 1 else (space.channels,)):
        expected_shape = "(count,)" if space.channels == 1 else f"(count, {space.channels})"
        raise InputError(f"points of {space} must have shape {expected_shape}, got {values.shape}")
    return values


def validate_readings(space: Space, readings: ArrayLike) -> FloatArray:
    """Return `readings` as points, or raise `InputError` if one is outside `space`."""
    points = convert_points(space, readings)
    if not (is_inside := space.contains_points(points)).all():
        raise InputError(f"the reading {points[is_inside.argmin()]} is not in {space}")
    return points


def cache_on_space(space: Space, function: PointFunction) -> PointFunction:
    """Wrap `function` so that its values on all of a `FiniteSet` are computed once."""
    if not isinstance(space, FiniteSet):
        return function
    cached_values = function(space.points)
    cached_values.flags.writeable = False
    return lambda points: cached_values if points is space.points else function(points)


def _find_local_maxima(heights: FloatArray) -> NDArray[np.intp]:
    """Return the flat indices of the local maxima. A plateau gives its first entry."""
    is_maximum = np.ones(heights.shape, dtype=bool)
    for axis in range(heights.ndim):
        heights_along, is_maximum_along = heights.swapaxes(0, axis), is_maximum.swapaxes(0, axis)
        rising = heights_along[1:] > heights_along[:-1]
        is_maximum_along[1:] &= rising
        is_maximum_along[:-1] &= ~rising
    return np.flatnonzero(is_maximum)


def _select_highest(heights: FloatArray, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the `MAX_PEAKS` of `indices` with the largest `heights`, in descending order."""
    if len(indices) > MAX_PEAKS:
        indices = indices[np.argpartition(-heights[indices], MAX_PEAKS)[:MAX_PEAKS]]
    return indices[np.argsort(-heights[indices], kind="stable")]


def _build_stencil(channels: int, points_per_axis: int | None = None) -> FloatArray:
    """Return a grid of offsets in [-1, 1] for each channel."""
    steps = np.linspace(-1, 1, points_per_axis or _STENCIL_POINTS[channels])
    # The centre comes first, so that a tie does not move a peak.
    return np.array(list(itertools.product(sorted(steps, key=abs), repeat=channels)))


def _refine_peaks(
    function: PointFunction, starts: FloatArray, radii: FloatArray, space: Interval | Box
) -> Peaks:
    """Maximise `function` locally from each of `starts`, by a shrinking pattern search."""
    points_per_axis = 33 if space.channels == 1 else 5
    stencil, active = _build_stencil(space.channels, points_per_axis), np.arange(len(starts))
    width = np.asarray(space.high) - space.low
    # In one dimension the maximum is within the radius. In a box, a ridge can lead outside it.
    is_boundary_offset = (np.abs(stencil).max(axis=1) == 1) & (space.channels > 1)
    best_heights = np.empty(len(starts))
    for _ in range(_MAX_REFINEMENTS):
        trials = (starts[active, None] + radii[active, None] * stencil).clip(space.low, space.high)
        heights = function(trials.reshape(-1, space.channels)).reshape(len(active), -1)
        best = heights.argmax(axis=1)
        starts[active] = trials[np.arange(len(active)), best]
        best_heights[active] = heights.max(axis=1)
        radii[active] *= np.where(is_boundary_offset[best], 1, 2 / (points_per_axis - 1))[:, None]
        if not len(active := active[(radii[active] >= _RESOLUTION * width).any(axis=1)]):
            break
    # Searches that converged to the same maximum count once.
    order = np.argsort(-best_heights, kind="stable")
    first = np.unique(np.round(starts[order] / width, 6), axis=0, return_index=True)[1]
    order = order[np.sort(first)]
    return Peaks(starts[order], best_heights[order])


def _sample_neighbours(
    centres: FloatArray, known_points: FloatArray, space: Interval | Box
) -> FloatArray:
    """Return points along each axis from `centres`, scaled by the distance to `known_points`."""
    width = np.asarray(space.high) - space.low
    radii = (np.abs(centres[:, None] - known_points) / width).max(axis=2).min(axis=1)
    centres, radii = centres[radii > _RESOLUTION], radii[radii > _RESOLUTION]
    stencil = _build_stencil(space.channels) * (7 / 8 if space.channels == 1 else 1 / 2)
    stencil = stencil[np.count_nonzero(stencil, axis=1) <= 1]  # along the axes
    neighbours = centres[:, None] + radii[:, None, None] * width * stencil
    return np.asarray(neighbours.reshape(-1, space.channels).clip(space.low, space.high))
