"""An upper confidence bound on the risk of a position estimator.

With windows y from a `Mixture` q whose ratios are at most B, X_g = p_g(y) / (B q(y)) if the
decision for y misses node g, and otherwise 0, is in [0, 1]. The miss probability at g is B E[X_g].
A bound on its maximum needs no correction for the number of nodes, or of sets of missing receivers:
it can fail only if the bound for the one worst case does.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.minimax.position_sampling import Mixture
from motewatch.minimax.posterior_table import MAX_ATOMS, PosteriorTable
from motewatch.minimax.sets import ParameterSet, Region, contains_boxes
from motewatch.minimax.table import WorstCase

SIGNIFICANCE_LEVEL = 1e-3  # the probability that one bound is wrong
COARSE_TILE_COUNT = 300
MAX_SAMPLE_COUNT = 1 << 20
_SUBDIVISION_COUNT = 12  # boxes along a tile's side
_BET_SIZES = np.array([0.8, 0.4, 0.15, 0.05, 0.015])
_LOG_ODDS = math.log(len(_BET_SIZES) / SIGNIFICANCE_LEVEL)
_MAX_BATCH_SIZE = 1 << 16  # windows in memory; a multiple of CHUNK_ROW_COUNT


@dataclass(frozen=True)
class Nodes:
    """The positions that are simulated: those of a finite set, or a lattice on a region."""

    points: FloatArray
    lattice_axes: tuple[FloatArray, FloatArray] | None

    @classmethod
    def from_parameters(cls, parameters: ParameterSet, tile_count: int = COARSE_TILE_COUNT) -> Self:
        if isinstance(parameters, Region):
            points = parameters.build_lattice(tile_count)[0]
            return cls(points, (np.unique(points[:, 0]), np.unique(points[:, 1])))
        if len(points := parameters.build_grid()) > MAX_ATOMS:
            raise InputError(
                f"this estimator takes at most {MAX_ATOMS} positions, got {len(points)}:"
                " list fewer values, or give a region"
            )
        return cls(points, None)

    @property
    def spacing(self) -> float:
        """The longer side of a lattice's tiles, or 0 for a finite set."""
        return max((float(axis[1] - axis[0]) for axis in self.lattice_axes or ()), default=0.0)


def compute_risk_floor(mixture: Mixture, sample_count: int) -> float:
    """Return the upper bound that a simulation with no misses gives."""
    return float(mixture.max_ratio * _LOG_ODDS / _BET_SIZES[0] / sample_count)


def bound_miss_probabilities(
    first: FloatArray, second: FloatArray, max_ratio: float, sample_count: int
) -> FloatArray:
    """Return upper confidence bounds from the sums of p_g / q, and of its square, over the misses.

    For independent X in [0, 1] and a fixed b in (0, 1), with probability 1 - delta, for every n,

        n E[X] <= sum(X) + (ln(1 / delta) + (-ln(1 - b) - b) sum(X**2)) / b.

    This is Ville's inequality on the product of exp(-b X + (ln(1 - b) + b) X**2), each of which is
    at most 1 - b X. A simulation may therefore stop as soon as its bound is low enough.
    SIGNIFICANCE_LEVEL is divided among the values of b.
    """
    penalties = (-np.log1p(-_BET_SIZES) - _BET_SIZES) / max_ratio
    margins = (max_ratio * _LOG_ODDS + np.multiply.outer(penalties, second)).T / _BET_SIZES
    return np.asarray((first + margins.min(axis=1)) / sample_count)


@dataclass(frozen=True)
class Simulation:
    """For each decision and node, the sums of p_g / q and of its square over its windows."""

    mixture: Mixture
    nodes: Nodes
    centres: FloatArray
    moments: FloatArray  # of shape (2, centres, nodes)
    sample_count: int = 0

    @classmethod
    def from_mixture(cls, mixture: Mixture, nodes: Nodes, centres: FloatArray) -> Self:
        """Return a simulation with no windows. `mixture` must have a component at each node."""
        return cls(mixture, nodes, centres, np.zeros((2, len(centres), len(nodes.points))))

    def add_windows(
        self, table: PosteriorTable, count: int, generator: np.random.RandomState
    ) -> Self:
        """Return this simulation with `count` more windows, decided as a board does."""
        moments, matrix = self.moments.copy(), self.mixture.build_matrix(self.nodes.points)
        for start in range(0, count, _MAX_BATCH_SIZE):
            windows = self.mixture.draw_windows(min(_MAX_BATCH_SIZE, count - start), generator)
            decisions = windows.select_centres(table)
            for rows, ratios in windows.compute_ratios(matrix, decisions.argsort(kind="stable")):
                used, starts = np.unique(decisions[rows], return_index=True)
                indices = np.arange(len(rows)), np.append(starts, len(rows))
                groups = csr_array((np.ones(len(rows), np.float32), *indices))
                moments[0, used] += groups @ ratios
                moments[1, used] += groups @ np.square(ratios, out=ratios)
        return replace(self, moments=moments, sample_count=self.sample_count + count)

    def estimate_worst_case(self, epsilon: float) -> WorstCase:
        """Return the estimated risk at the nodes, with no confidence margin, and its node."""
        errors = self._sum_node_misses(epsilon)[0] / self.sample_count
        parameter = self.nodes.points[errors.argmax()]
        return WorstCase(min(float(errors.max()), 1.0), tuple(parameter.tolist()))

    def bound_risk(self, epsilon: float) -> float:
        """Return an upper confidence bound on the largest miss probability in the set."""
        if self.nodes.lattice_axes:
            sums = _sum_box_misses(self.moments, self.nodes.lattice_axes, self.centres, epsilon)
        else:
            sums = self._sum_node_misses(epsilon)
        first, second, miss_counts = sums.reshape(3, -1)
        bounds = bound_miss_probabilities(first, second, self.mixture.max_ratio, self.sample_count)
        return min(float(bounds.max(where=miss_counts > 0, initial=0)), 1.0)

    def _sum_node_misses(self, epsilon: float) -> FloatArray:
        """Return both moments over the decisions that miss each node, and their number."""
        points = self.nodes.points
        is_missed = ~contains_boxes(self.centres, epsilon, points, points)
        return np.vstack([np.einsum("mcg,gc->mg", self.moments, is_missed), is_missed.sum(axis=1)])


def compute_concavities(grid: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Return the negated second differences along x and y of a grid of (centres, x, y)."""
    return [
        np.pad(-np.diff(grid, 2, axis), [(int(k == axis),) * 2 for k in range(3)], "edge")
        if grid.shape[axis] > 2
        else np.zeros_like(grid)
        for axis in (1, 2)
    ]


def _sum_box_misses(
    moments: FloatArray, axes: tuple[FloatArray, FloatArray], centres: FloatArray, epsilon: float
) -> FloatArray:
    """Return both moments over the decisions that miss any point of a box, and their number.

    Each tile is divided into boxes. A decision's moments are interpolated bilinearly from the
    tile's corners, and a box takes the largest sum at its own corners. Where the first moment is
    concave, a parabola exceeds its chord by t (1 - t) / 2 times the second difference at the
    fraction t of a side; twice that is added.
    """
    x_count, y_count = map(len, axes)
    grid = np.concatenate([moments, np.ones_like(moments[:1])], dtype=np.float32)
    grid = grid.reshape(3, len(centres), x_count, y_count)
    concavities = compute_concavities(grid[0])
    tiles = np.lib.stride_tricks.sliding_window_view([*grid, *concavities], (2, 2), (2, 3))
    fractions = np.linspace(0, 1, _SUBDIVISION_COUNT + 1)
    farthest_squares = []  # for each axis, of shape (tiles, boxes of a tile, centres)
    for axis, coordinates in zip(axes, centres.T, strict=True):
        cuts = axis[:-1, None] + np.diff(axis)[:, None] * fractions
        squares = ((cuts[..., None] - coordinates) ** 2).astype(np.float32)
        farthest_squares.append(np.maximum(squares[:, :-1], squares[:, 1:]))
    ends = np.array([fractions[:-1], fractions[1:]])
    interpolation = np.stack([1 - ends, ends], axis=-1)  # (box corner, box, tile corner)
    corner_weights = np.einsum("pia,qjb->ijabpq", interpolation, interpolation)
    corner_weights = corner_weights.reshape(_SUBDIVISION_COUNT**2, 4, 4).astype(np.float32)
    bulges = (ends * (1 - ends)).max(axis=0)
    bulges = np.stack(np.meshgrid(bulges, bulges, indexing="ij"), axis=-1).reshape(-1, 2)
    columns = []
    for column, x_squares in enumerate(farthest_squares[0]):
        is_missed = x_squares[:, None] + farthest_squares[1][:, None] > np.float32(epsilon**2)
        losses = is_missed.reshape(y_count - 1, -1, len(centres)).astype(np.float32)
        corners = tiles[:, :, column].transpose(2, 1, 0, 3, 4).reshape(y_count - 1, -1, 20)
        sums = (losses @ corners).reshape(y_count - 1, -1, 5, 4)
        boxes = (sums[:, :, :3] @ corner_weights).max(axis=3)
        boxes[:, :, 0] += (sums[:, :, 3:].max(axis=3).clip(0) * bulges).sum(axis=2)
        boxes = boxes.reshape(y_count - 1, _SUBDIVISION_COUNT, _SUBDIVISION_COUNT, 3)
        columns.append(boxes.transpose(3, 1, 0, 2).reshape(3, _SUBDIVISION_COUNT, -1))
    return np.concatenate(columns, axis=1)
