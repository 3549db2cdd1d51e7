"""The search for a position estimator's table and least favourable prior.

Both use multiplicative weights on fresh simulated windows: each step multiplies a position's weight
by exp(its error / the prior's mean error - 1), which is exponentiated gradient ascent on the Bayes
risk. The result averages the second half of the steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import NdBSpline
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.common.progress import Progress, ignore_progress
from motewatch.minimax.position_risk import Nodes, Simulation, compute_concavities
from motewatch.minimax.position_sampling import Mixture
from motewatch.minimax.posterior_table import MAX_ATOMS, PosteriorTable, TableScales
from motewatch.minimax.sets import contains_boxes, round_to_radius
from motewatch.minimax.table import Prior

_MAX_LOG_STEP = 1.0
_MIN_LOG_WEIGHT = -8.0  # relative to the largest
_LATTICE_STEP_SIZE = 0.5  # on a lattice, a full step overshoots
# With several mixtures the errors are noisy, and decay towards the uniform prior steadies them.
_OUTAGE_STEP_SIZE = 0.3
_DECAY_PER_MIXTURE = 1 / 128
_MAX_DECAY = 0.2
_RAMP_INSET = 1 / 6  # of the ramp; an atom on the boundary has no area outside the set to cover
_USAGE_SAMPLE_COUNT = 1 << 13
_MIN_BATCH_SIZE = 128  # of one mixture

# The weights by which atoms are placed, beside the prior's.
_UNIFORM_FRACTION = 0.2
_BOUNDARY_FACTOR = 16  # for each side of the region that a position is on

_PRIOR_ATOM_COUNT = 2500
_R2_INCREMENTS = np.array([0.7548776662, 0.5698402910])  # of a low-discrepancy sequence

_REFINEMENT_STEP_COUNT = 100
_REFINEMENT_SUBDIVISION_COUNT = 4  # points along a tile's side
_BOUNDARY_SUBDIVISION_COUNT = 16
_MAX_DISPLACEMENT = 3.0  # of a centre, in spacings of those points
_MAX_DISPLACEMENT_STEP = 0.25
_SHARPNESS = 80.0  # of the smooth maximum, per unit of relative error
_MIN_RELATIVE_PROBABILITY = 2e-4  # of the risk; a rarer decision's boundary is held still


@dataclass(frozen=True)
class TrainedTable:
    """A rule and its centres.

    Attributes:
        prior: The weights of its atoms.
        risk: That prior's mean error in training.
    """

    table: PosteriorTable
    centres: FloatArray
    prior: Prior
    risk: float


@dataclass(frozen=True)
class Trainer:
    """A game in which nature selects one of `nodes`, and the receivers of one of `mixtures`.

    The mixtures differ only in their missing receivers and weights.
    """

    scales: TableScales
    nodes: Nodes
    mixtures: Sequence[Mixture]
    generator: np.random.RandomState

    def train_table(
        self,
        epsilon: float,
        candidates: FloatArray,
        max_counts: tuple[int, int],
        batch_sizes: Sequence[int],
        weights: FloatArray | None = None,
        progress: Progress = ignore_progress,
    ) -> TrainedTable:
        """Weight each atom by the largest error among the nodes that are nearest to it.

        Args:
            epsilon: The radius.
            candidates: The centres to select from.
            max_counts: The most atoms, and the most centres.
            batch_sizes: The windows to simulate at each step.
            weights: An initial prior on the nodes. Atoms are densest where it is.
            progress: Receives the fraction of the steps that are done.
        """
        points, spacing = self.nodes.points, self.nodes.spacing
        weights = np.full(len(points), 1 / len(points)) if weights is None else weights
        atoms = self._place_atoms(weights, max_counts[0])
        distances, clusters = KDTree(atoms).query(points)
        ramp_width = max(2 * float(distances.mean()), spacing)
        ball = epsilon - _RAMP_INSET * ramp_width, ramp_width
        log_weights = _normalize_log_weights(np.log(np.bincount(clusters, weights)))
        table = self.scales.build_table(atoms, candidates, *ball).replace_prior(log_weights)
        centres = candidates[self._select_used_centres(table, candidates, max_counts[1])]
        table = self.scales.build_table(atoms, centres, *ball)
        losses = self._build_losses(centres, epsilon)
        log_weights, history, risks = np.tile(log_weights, (len(self.mixtures), 1)), [], []
        for step, batch_size in enumerate(batch_sizes):
            progress("Solving", step / len(batch_sizes))
            table = table.replace_prior(logsumexp(log_weights, axis=0))
            errors = np.zeros_like(log_weights)
            np.maximum.at(errors.T, clusters, self._simulate_errors(table, losses, batch_size).T)
            log_weights, risk = self._update_weights(log_weights, errors, batch_size)
            history.append(logsumexp(log_weights, axis=0))
            risks.append(risk)
        mean_log_weights = _average_second_half(history)
        return TrainedTable(
            table.replace_prior(mean_log_weights),
            centres,
            Prior(atoms, softmax(mean_log_weights)),
            float(_average_second_half(risks)),
        )

    def train_lattice_prior(
        self,
        epsilon: float,
        candidates: FloatArray,
        max_centre_count: int,
        batch_sizes: Sequence[int],
        progress: Progress = ignore_progress,
    ) -> tuple[FloatArray, float]:
        """Return the least favourable weights on the tiles around the nodes, and their Bayes risk.

        They lie along thin curves, which a table's few atoms can follow only if they move: each
        is the centroid of a cluster of nodes under the current weights.
        """
        points, spacing = self.nodes.points, self.nodes.spacing
        log_weights, history, risks = np.zeros(len(points)), [], []
        for step, batch_size in enumerate(batch_sizes):
            progress("Finding the least favourable prior", step / len(batch_sizes))
            history.append(weights := softmax(log_weights))
            if step in {0, *(len(batch_sizes) >> shift for shift in (1, 2, 3))}:
                recent_weights = _average_second_half(history)
                atoms = points[select_spread_points(points, recent_weights, MAX_ATOMS)]
                clusters, losses = KDTree(atoms).query(points)[1], None
            masses = np.bincount(clusters, weights)
            atoms = np.transpose([np.bincount(clusters, weights * x) / masses for x in points.T])
            if losses is None:
                table = self.scales.build_table(atoms, candidates, epsilon, spacing)
                table = table.replace_prior(np.log(masses))
                centres = candidates[self._select_used_centres(table, candidates, max_centre_count)]
                losses = (
                    ((cdist(centres, points) - epsilon) / spacing + 0.5).clip(0, 1).astype("f4")
                )
            table = self.scales.build_table(atoms, centres, epsilon, spacing)
            errors = self._simulate_errors(table.replace_prior(np.log(masses)), losses, batch_size)
            log_weights, risk = self._update_weights(log_weights, errors[0], batch_size, 1.3)
            risks.append(risk)
        return _average_second_half(history), float(_average_second_half(risks))

    def estimate_risks(self, trained: TrainedTable, epsilon: float, count: int) -> FloatArray:
        """Return the largest error for each mixture, from `count` windows of each."""
        losses = self._build_losses(trained.centres, epsilon)
        errors = self._simulate_errors(trained.table, losses, count * len(self.mixtures))
        return np.asarray(errors.max(axis=1))

    def _build_losses(self, centres: FloatArray, epsilon: float) -> FloatArray:
        """Return 1 where a ball misses any of the tile around a node, of shape (centres, nodes)."""
        points, half_side = self.nodes.points, self.nodes.spacing / 2
        lows = np.maximum(points - half_side, points.min(axis=0))
        highs = np.minimum(points + half_side, points.max(axis=0))
        return (~contains_boxes(centres, epsilon, lows, highs)).T.astype(np.float32, order="C")

    def _simulate_errors(self, table: PosteriorTable, losses: FloatArray, count: int) -> FloatArray:
        """Return the mean of `losses[decision, node]`, of shape (mixtures, nodes)."""
        errors = np.zeros((len(self.mixtures), len(self.nodes.points)))
        count = max(count // len(self.mixtures), _MIN_BATCH_SIZE)
        for totals, mixture in zip(errors, self.mixtures, strict=True):
            windows = mixture.draw_windows(count, self.generator)
            decisions = windows.select_centres(table)
            for rows, ratios in windows.compute_ratios(self._matrix, np.arange(count)):
                totals += np.einsum("rg,rg->g", ratios, losses[decisions[rows]])
        return errors / count

    @cached_property
    def _matrix(self) -> NDArray[Any]:
        return self.mixtures[0].build_matrix(self.nodes.points)

    def _place_atoms(self, weights: FloatArray, count: int) -> FloatArray:
        """Return up to `count` nodes. Errors peak on the boundary, so it gets more of them."""
        points = self.nodes.points
        factors = _BOUNDARY_FACTOR ** _count_sides(points)
        densities = weights + _UNIFORM_FRACTION * factors / len(points)
        return points[select_spread_points(points, densities, count)]

    def _select_used_centres(
        self, table: PosteriorTable, centres: FloatArray, count: int
    ) -> IntArray:
        """Return the indices of up to `count` centres, densest where `table` selects them most."""
        if len(centres) <= count:
            return np.arange(len(centres))
        size = _USAGE_SAMPLE_COUNT // len(self.mixtures)
        batches = (mixture.draw_windows(size, self.generator) for mixture in self.mixtures)
        decisions = np.concatenate([windows.select_centres(table) for windows in batches])
        return select_spread_points(centres, np.bincount(decisions, minlength=len(centres)), count)

    def _update_weights(
        self, log_weights: FloatArray, errors: FloatArray, batch_size: int, range_factor: float = 1
    ) -> tuple[FloatArray, float]:
        """Return the log weights after one step, and the mean error before it."""
        mean_error = float(np.vdot(errors, softmax(log_weights)))
        gradient = ((errors - mean_error) / (mean_error + 1 / batch_size)).clip(max=_MAX_LOG_STEP)
        step_size = _LATTICE_STEP_SIZE if self.nodes.lattice_axes else 1
        if len(self.mixtures) > 1:
            decay = min(_DECAY_PER_MIXTURE * len(self.mixtures), _MAX_DECAY)
            log_weights, step_size = (1 - decay) * log_weights, _OUTAGE_STEP_SIZE
        return _normalize_log_weights(log_weights + step_size * gradient, range_factor), mean_error


def select_spread_points(
    points: FloatArray, weights: FloatArray | IntArray, count: int
) -> IntArray:
    """Return the sorted indices of up to `count` points, with a density of sqrt(`weights`).

    This is farthest-point sampling, with weighted distances. A weight of 0 excludes a point.
    """
    positions, factors = points @ [1, 1j], weights**0.25
    distances = np.full(len(points), 2 * np.ptp(points) + 1)  # more than any distance
    indices: list[np.intp] = []
    while len(indices) < count and (scores := factors * distances).any():
        indices.append(scores.argmax())
        distances = np.minimum(distances, np.abs(positions - positions[indices[-1]]))
    return np.sort(indices)


def scatter_prior(nodes: Nodes, weights: FloatArray) -> Prior:
    """Return equal atoms that fill the tile of each node in proportion to its weight.

    A prior on the nodes themselves gives a weak lower bound, because a ball can cover a row of them
    without covering their tiles.
    """
    indices = np.arange(_PRIOR_ATOM_COUNT)
    tiles = weights.cumsum()[:-1].searchsorted((indices + 0.5) / _PRIOR_ATOM_COUNT)
    offsets = (indices[:, None] * _R2_INCREMENTS % 1 - 0.5) * nodes.spacing
    points = round_to_radius(nodes.points[tiles] + offsets, nodes.spacing)
    points, counts = np.unique(points.clip(*nodes.points[[0, -1]]), axis=0, return_counts=True)
    return Prior(points, counts / _PRIOR_ATOM_COUNT)


def refine_centres(simulation: Simulation, epsilon: float) -> FloatArray:
    """Move the centres on a region so that the largest miss probability falls.

    The error jumps at the boundary of each ball, and peaks where several boundaries cross. Moving a
    centre changes what its decision means, but not how probable it is, so one simulation serves
    every step. The steps are Adam's, on a smooth maximum of a continuous upper bound on the error.
    """
    axes = simulation.nodes.lattice_axes
    assert axes is not None
    spacing = simulation.nodes.spacing / _REFINEMENT_SUBDIVISION_COUNT
    boundary = _subdivide_lattice(axes, _BOUNDARY_SUBDIVISION_COUNT)
    boundary = boundary[_count_sides(boundary) > 0]
    positions = np.vstack([_subdivide_lattice(axes, _REFINEMENT_SUBDIVISION_COUNT), boundary])
    knots = tuple(np.pad(axis, 1, "edge") for axis in axes)
    interpolation = NdBSpline.design_matrix(positions, knots, 1).astype(np.float32)
    grid = (simulation.moments[0] / simulation.sample_count).astype(np.float32)
    probabilities = interpolation @ grid.T
    concavities = compute_concavities(grid.reshape(-1, *map(len, axes)))
    for axis, coordinates, concavity in zip(axes, positions.T, concavities, strict=True):
        fractions = ((coordinates[:, None] - axis[0]) / (axis[1] - axis[0]) % 1).astype(np.float32)
        bulges = interpolation.multiply(fractions * (1 - fractions)).tocsr()
        probabilities += bulges @ concavity.reshape(grid.shape).clip(0).T  # as in the certificate

    # Positions are complex numbers, in units of `spacing` from the region's corner.
    radius = epsilon / spacing
    points, centres = (
        (x - positions[0]) @ [1, 1j] / spacing for x in (positions, simulation.centres)
    )
    distances = np.abs(points.astype("c8")[:, None] - centres.astype("c8"))
    is_missed = distances > radius
    min_probability = _MIN_RELATIVE_PROBABILITY * (probabilities * is_missed).sum(axis=1).max()
    is_near = (np.abs(distances - radius) < _MAX_DISPLACEMENT + 1) & (
        probabilities > min_probability
    )
    fixed_errors = (probabilities * (is_missed & ~is_near)).sum(axis=1)
    rows, columns = np.nonzero(is_near)
    probabilities, offsets = probabilities[is_near], (points[rows] - centres[columns]).astype("c8")

    moves, momentum, variance = (
        np.zeros_like(centres),
        np.zeros_like(centres),
        np.zeros(len(centres)),
    )
    for step in range(_REFINEMENT_STEP_COUNT):
        vectors = offsets - moves.astype("c8")[columns]
        losses = np.abs(vectors) - np.float32(radius - 1)
        errors = fixed_errors + np.bincount(rows, probabilities * losses.clip(0, 1), len(points))
        weights = softmax(_SHARPNESS * errors / (errors.max() or 1))
        active = np.flatnonzero((losses > 0) & (losses < 2))
        pulls = weights[rows[active]] * probabilities[active] * vectors[active]
        gradient = np.zeros_like(centres)
        np.add.at(gradient, columns[active], pulls)
        momentum += 0.3 * (gradient - momentum)
        variance += max(0.1, 1 / (step + 1)) * (np.abs(gradient) ** 2 - variance)
        step_size = _MAX_DISPLACEMENT_STEP * (1 - step / _REFINEMENT_STEP_COUNT)
        moves += step_size * momentum / np.sqrt(variance + np.finfo(float).tiny)
        moves /= np.maximum(np.abs(moves) / _MAX_DISPLACEMENT, 1)
    moved = simulation.centres + spacing * np.column_stack([moves.real, moves.imag])
    return round_to_radius(moved.clip(*simulation.nodes.points[[0, -1]]), epsilon)


def _subdivide_lattice(axes: tuple[FloatArray, FloatArray], count: int) -> FloatArray:
    fine_axes = (np.linspace(axis[0], axis[-1], (len(axis) - 1) * count + 1) for axis in axes)
    return np.stack(np.meshgrid(*fine_axes, indexing="ij"), axis=-1).reshape(-1, 2)


def _count_sides(points: FloatArray) -> IntArray:
    """Return the number of sides of their bounding box that each of `points` is on."""
    return np.asarray(((points == points.min(axis=0)) | (points == points.max(axis=0))).sum(axis=1))


def _average_second_half(history: Sequence[FloatArray | float]) -> FloatArray:
    return np.asarray(np.mean(np.array(history[len(history) // 2 :]), axis=0))


def _normalize_log_weights(log_weights: FloatArray, range_factor: float = 1) -> FloatArray:
    return np.asarray((log_weights - log_weights.max()).clip(range_factor * _MIN_LOG_WEIGHT))
