"""Parameter sets, and their discretisation into cases and closed epsilon-balls."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import BoolArray, FloatArray
from motewatch.common.errors import InputError

MAX_POINTS = 1024
_SIGNIFICANT_DIGITS = 13  # precision of comparisons, so that 0.4 - 0.3 is within 0.1
_MIN_RELATIVE_WIDTH = 1e-6  # of a set's distance from 0, so that this precision suffices
_FINE_SUBINTERVAL_COUNT = 400  # adds about 1% to the risk, and keeps the table under 2 KiB
_COARSE_SUBINTERVAL_COUNT = 160  # where the slower general solver is needed
_MIN_STEPS_PER_BALL = 32  # unless that would exceed MAX_POINTS
_SEPARATION_FACTOR = 1 + 1e-6  # just more than one ball's diameter
_TILE_COUNT = 484
_REFINED_TILE_COUNT = 2000
_REGION_CENTRE_COUNT = 900
_BOUND_CENTRE_COUNT = 10_000
_MIN_TILES_PER_RADIUS = 2


@dataclass(frozen=True)
class Cases:
    """A discretised set: points, ball centres, and whether each ball covers each point's case."""

    points: FloatArray
    centres: FloatArray
    is_correct: BoolArray


class ParameterSet(ABC):
    """The possible parameter values. Points are rows of one or two numbers."""

    @abstractmethod
    def build_grid(self) -> FloatArray:
        """Return a grid over the set that includes its extremes."""

    @abstractmethod
    def split_into_boxes(self, boundaries: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the low and high corners of boxes that cover the set, split at `boundaries`."""

    @abstractmethod
    def build_cases(self, epsilon: float, is_fine: bool) -> Cases:
        """Return a finite problem whose solution is near-optimal on the entire set."""

    @abstractmethod
    def build_lower_bound_cases(self, epsilon: float, is_fine: bool) -> Cases | None:
        """Return cases for the least favourable prior, or None if `build_cases` suffices."""

    def contains_points(self, points: FloatArray) -> BoolArray:
        """Return whether each point is in the set."""
        sample = self.build_grid()
        return np.asarray(((sample[0] <= points) & (points <= sample[-1])).all(axis=1))

    def enumerate_balls(self, points: FloatArray, epsilon: float) -> BoolArray:
        """Return a (points, balls) coverage matrix in which some column dominates any ball."""
        return _build_scalar_cases(points, epsilon).is_correct

    def list_radii(self) -> FloatArray:
        """Return candidate values of epsilon, ascending to a radius that covers the set."""
        max_radius = float(np.linalg.norm(np.ptp(self.build_grid(), axis=0))) / 2
        radii = np.geomspace(self._min_radius * 1.01, max_radius * 1.01, 4000)
        return np.unique([float(f"{radius:.3g}") for radius in radii])

    @property
    def _min_radius(self) -> float:
        return 0.0

    def _check_radius(self, epsilon: float) -> None:
        sample = self.build_grid()
        if 0 < np.ptp(sample, axis=0).max() < _MIN_RELATIVE_WIDTH * np.abs(sample).max():
            raise InputError("the parameters differ only in their last digits: subtract an offset")
        if epsilon < self._min_radius:
            raise InputError(
                f"epsilon {epsilon:g} needs too large a table for this set: raise it to "
                f"{self._min_radius * 1.01:.3g}, shrink the set, or list its values"
            )


class Points(ParameterSet):
    """A finite set of numbers or positions [x, y]. In the plane, centres belong to the set."""

    def __init__(self, values: ArrayLike) -> None:
        try:
            points = np.asarray(values, float)
            self.points = np.unique(points.reshape(len(points), -1), axis=0)
        except ValueError, TypeError:
            self.points = np.empty((0, 0))
        if self.points.shape[1] not in (1, 2) or not np.isfinite(self.points).all():
            raise InputError("values must be a list of numbers, or of pairs of numbers")
        if len(self.points) > MAX_POINTS:
            raise InputError(
                f"{len(self.points)} values are too many to solve for: keep at most {MAX_POINTS}, "
                "or give an interval or a region"
            )

    def build_grid(self) -> FloatArray:
        return self.points

    def split_into_boxes(self, boundaries: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.points, self.points

    def contains_points(self, points: FloatArray) -> BoolArray:
        return np.asarray((points[:, None] == self.points).all(axis=2).any(axis=1))

    def build_cases(self, epsilon: float, is_fine: bool) -> Cases:
        self._check_radius(epsilon)
        if self.points.shape[1] == 1:
            return _build_scalar_cases(self.points, epsilon)
        return _drop_dominated_balls(
            self.points, self.points, self.enumerate_balls(self.points, epsilon)
        )

    def build_lower_bound_cases(self, epsilon: float, is_fine: bool) -> None:
        return None

    def enumerate_balls(self, points: FloatArray, epsilon: float) -> BoolArray:
        if self.points.shape[1] == 1:
            return super().enumerate_balls(points, epsilon)
        return contains_boxes(self.points, epsilon, points, points)

    def list_radii(self) -> FloatArray:
        distances = np.linalg.norm(self.points[:, None] - self.points, axis=2)
        if self.points.shape[1] == 1:
            return np.unique(round_to_significant_digits(distances / 2))
        unit = 10.0 ** (math.floor(math.log10(distances.max() or 1)) - 3)
        return np.unique(
            round_to_significant_digits(
                np.ceil(round_to_significant_digits(distances / unit)) * unit
            )
        )


@dataclass(frozen=True)
class Interval(ParameterSet):
    """The closed interval [low, high]."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 < self.high - self.low < math.inf:
            raise InputError(
                f"an interval must be [lowest, highest], got [{self.low}, {self.high}]"
            )

    @property
    def _min_radius(self) -> float:
        return (self.high - self.low) / MAX_POINTS * 2

    def build_grid(self, count: int = MAX_POINTS + 1) -> FloatArray:
        return np.linspace(self.low, self.high, count)[:, None]

    def split_into_boxes(self, boundaries: FloatArray) -> tuple[FloatArray, FloatArray]:
        cuts = np.unique(
            round_to_significant_digits(
                np.append(self.build_grid(65), boundaries.clip(self.low, self.high))
            )
        )[:, None]
        return cuts[:-1], cuts[1:]

    def build_cases(self, epsilon: float, is_fine: bool) -> Cases:
        """Return two cases per subinterval between ball boundaries: its one-sided limits."""
        step = self._choose_step(epsilon, is_fine)
        subinterval_count = math.ceil(round((self.high - self.low) / step, 6))
        steps_per_ball = round(2 * epsilon / step)
        # Offsets are short decimals that repeat after one diameter, so boundaries still coincide.
        diameter_counts, step_counts = np.divmod(np.arange(subinterval_count + 2), steps_per_ball)
        offsets = (step * step_counts).round(-math.floor(math.log10(step * _SEPARATION_FACTOR)))
        cuts = round_to_significant_digits(self.low + 2 * epsilon * diameter_counts + offsets)
        is_inside = cuts < round_to_significant_digits(np.append(cuts, self.high))[-1]
        cuts = np.append(cuts[is_inside], self.high)[:, None]
        ball_count = max(1, len(cuts) - steps_per_ball)
        centres = round_to_significant_digits(cuts[:ball_count] + epsilon)
        if ball_count == 1:
            centres = round_to_significant_digits(np.array([[(self.low + self.high) / 2]]))
        is_correct = contains_boxes(centres, epsilon, cuts[:-1], cuts[1:])
        return Cases(np.vstack([cuts[:-1], cuts[1:]]), centres, np.vstack([is_correct, is_correct]))

    def build_lower_bound_cases(self, epsilon: float, is_fine: bool) -> Cases:
        """Return a grid on which points one diameter apart just fail to share a ball."""
        offsets = np.arange(
            0, self.high - self.low, self._choose_step(epsilon, is_fine) * _SEPARATION_FACTOR
        )
        return _build_scalar_cases(
            np.append(self.low + offsets, self.high).clip(max=self.high)[:, None], epsilon
        )

    def _choose_step(self, epsilon: float, is_fine: bool) -> float:
        """Return a spacing of centres that divides the diameter, so that boundaries coincide."""
        self._check_radius(epsilon)
        fraction = min(1.0, 2 * epsilon / (self.high - self.low))
        steps = _COARSE_SUBINTERVAL_COUNT * fraction
        if is_fine:
            steps = min(
                max(_FINE_SUBINTERVAL_COUNT * fraction, _MIN_STEPS_PER_BALL), MAX_POINTS * fraction
            )
        return 2 * epsilon / max(math.floor(steps), 2)


@dataclass(frozen=True)
class Region(ParameterSet):
    """A closed rectangle, given by its (low, high) range on each axis."""

    x: tuple[float, float]
    y: tuple[float, float]

    def __post_init__(self) -> None:
        if not all(0 < high - low < math.inf for low, high in (self.x, self.y)):
            raise InputError(
                "a region must be [[lowest x, highest x], [lowest y, highest y]], "
                f"got {[list(self.x), list(self.y)]}"
            )

    @property
    def _min_radius(self) -> float:
        return _MIN_TILES_PER_RADIUS * float(self.build_lattice(_TILE_COUNT)[1].max())

    def build_grid(self) -> FloatArray:
        return self.build_lattice(MAX_POINTS)[0]

    def split_into_boxes(self, boundaries: FloatArray) -> tuple[FloatArray, FloatArray]:
        corners, sides = self.build_lattice(_TILE_COUNT)
        lows = corners[(corners + sides / 2 < corners[-1]).all(axis=1)]
        return round_to_significant_digits(lows), round_to_significant_digits(lows + sides)

    def build_cases(self, epsilon: float, is_fine: bool) -> Cases:
        """Return one case per tile. A ball is correct only if it contains the entire tile."""
        self._check_radius(epsilon)
        lows, highs = self.split_into_boxes(np.empty(0))
        centres = np.vstack(
            [self.build_lattice(_REGION_CENTRE_COUNT)[0], (lows[0] + highs[-1]) / 2]
        )
        centres = round_to_radius(centres, epsilon)
        return _drop_dominated_balls(
            (lows + highs) / 2, centres, contains_boxes(centres, epsilon, lows, highs)
        )

    def build_refined_cases(self, centres: FloatArray, epsilon: float) -> Cases:
        """Return cases for `centres` on smaller tiles, including the region's boundary."""
        points, sides = self.build_lattice(_REFINED_TILE_COUNT)
        corners = (
            corner.clip(points[0], points[-1])
            for corner in (points - sides / 2, points + sides / 2)
        )
        return Cases(points, centres, contains_boxes(centres, epsilon, *corners))

    def build_lower_bound_cases(self, epsilon: float, is_fine: bool) -> Cases:
        points = self.build_lattice(_TILE_COUNT // 2)[0]
        centres, sides = self.build_lattice(_REGION_CENTRE_COUNT)
        return _drop_dominated_balls(
            points, centres, contains_boxes(centres, epsilon + sides.max() / 2, points, points)
        )

    def enumerate_balls(self, points: FloatArray, epsilon: float) -> BoolArray:
        """Return enlarged balls on a fine lattice, one of which contains any epsilon-ball."""
        centres, sides = self.build_lattice(_BOUND_CENTRE_COUNT)
        is_correct = contains_boxes(
            centres, epsilon + float(np.linalg.norm(sides)) / 2, points, points
        )
        return is_correct[
            :, np.unique(np.packbits(is_correct, axis=0), axis=1, return_index=True)[1]
        ]

    def build_lattice(self, tile_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the corners of about `tile_count` near-square tiles, and one tile's sides."""
        sides = np.array([self.x[1] - self.x[0], self.y[1] - self.y[0]])
        counts = (
            np.round(sides / math.sqrt(sides.prod() / tile_count)).clip(1, tile_count).astype(int)
        )
        axes = np.linspace(*self.x, counts[0] + 1), np.linspace(*self.y, counts[1] + 1)
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2), sides / counts


def contains_boxes(
    centres: FloatArray, epsilon: float, lows: FloatArray, highs: FloatArray
) -> BoolArray:
    """Return whether each closed ball contains each box, with shape (boxes, centres)."""
    squares = sum(
        np.maximum(centre - low[:, None], high[:, None] - centre) ** 2
        for centre, low, high in zip(centres.T, lows.T, highs.T, strict=True)
    )
    tolerance = 3 * 10.0 ** (1 - _SIGNIFICANT_DIGITS) * max(np.abs(centres).max(), epsilon)
    return np.asarray(squares <= (epsilon + tolerance) ** 2)


def find_constant_estimate(parameters: ParameterSet, risk: float = 0.0) -> tuple[FloatArray, float]:
    """Return the best estimate that ignores the readings: a centre, and a rounded-up radius.

    Args:
        parameters: The set. If it lists positions, the centre is one of them.
        risk: The fraction of the set that the ball may exclude.
    """
    points = parameters.build_grid()
    centres = points
    if not isinstance(parameters, Points) or points.shape[1] == 1:
        middle = (points[:1] + points[-1:]) / 2
        centres = round_to_radius(middle, float(np.linalg.norm(middle - points[0])))
    distances = np.linalg.norm(centres[:, None] - points, axis=2)
    radii = np.quantile(distances, 1 - risk, axis=1, method="inverted_cdf")
    radius = Context(3, ROUND_CEILING).create_decimal(f"{radii.min():.{_SIGNIFICANT_DIGITS}g}")
    return centres[radii.argmin()], float(radius)


def round_to_radius(centres: FloatArray, epsilon: float) -> FloatArray:
    """Round `centres` to the third significant digit of `epsilon`, unless that is 0."""
    return centres.round(2 - math.floor(math.log10(epsilon))) + 0.0 if epsilon else centres


def round_to_significant_digits(numbers: FloatArray) -> FloatArray:
    """Round `numbers` to 13 significant digits of the largest, to remove floating-point noise."""
    size = float(np.abs(numbers).max()) or 1.0
    return numbers.round(_SIGNIFICANT_DIGITS - math.ceil(math.log10(size))) + 0.0


def _build_scalar_cases(points: FloatArray, epsilon: float) -> Cases:
    """Return one ball for each maximal run of points that a ball can contain."""
    ordered = np.sort(points, axis=0)
    is_covered = contains_boxes(ordered + epsilon, epsilon, ordered, ordered)
    lasts = len(ordered) - 1 - is_covered[::-1].argmax(axis=0)
    firsts = np.flatnonzero(np.diff(lasts, prepend=-1))
    centres = round_to_significant_digits((ordered[firsts] + ordered[lasts[firsts]]) / 2)
    is_correct = (points >= ordered[firsts].T) & (points <= ordered[lasts[firsts]].T)
    return Cases(points, centres, is_correct)


def _drop_dominated_balls(points: FloatArray, centres: FloatArray, is_correct: BoolArray) -> Cases:
    """Drop each ball whose points are a subset of another ball's."""
    overlap_counts = is_correct.T.astype(np.float32) @ is_correct.astype(np.float32)
    is_subset = overlap_counts == overlap_counts.diagonal()[:, None]
    is_kept = ~(is_subset & (~is_subset.T | np.tri(len(is_subset), k=-1, dtype=bool))).any(axis=1)
    return Cases(points, centres[is_kept], is_correct[:, is_kept])
