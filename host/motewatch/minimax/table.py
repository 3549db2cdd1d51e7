"""A decision rule as a lookup table, and its worst-case error over a parameter set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.minimax.game import MIN_RISK
from motewatch.minimax.models import Model
from motewatch.minimax.observation import Edges, Observation, compute_joint_probabilities

_CHUNK_BOX_COUNT = 256
_MIN_RELATIVE_WEIGHT = 1e-7
_MAX_SPLITS_PER_ITERATION = 128
_MAX_ITERATIONS = {1: 40, 2: 14}  # by dimension; stopping early gives a valid but looser bound
_TOLERANCE = {1: 1e-5, 2: 5e-3}  # relative
_MAX_CDF_VARIATION = 0.5  # within one box; above it, interpolation is unreliable

LossFunction = Callable[[FloatArray, FloatArray], BoolArray]
"""Given the low and high corners of boxes, which decisions are incorrect somewhere in each."""


@dataclass(frozen=True)
class WorstCase:
    """An upper bound on the error probability, and a parameter that nearly attains it."""

    error: float
    parameter: tuple[float, ...]


@dataclass(frozen=True)
class Prior:
    """A discrete prior, with mass `weights[i]` at the parameter `points[i]`."""

    points: FloatArray
    weights: FloatArray

    @classmethod
    def from_weights(cls, points: FloatArray, weights: FloatArray) -> Prior:
        """Return the normalised prior, sorted and without points of negligible weight."""
        kept_indices = np.flatnonzero(weights > _MIN_RELATIVE_WEIGHT * weights.max())
        kept_indices = kept_indices[np.argsort(points[kept_indices, 0], kind="stable")]
        return cls(points[kept_indices], weights[kept_indices] / weights[kept_indices].sum())


@dataclass(frozen=True)
class Table:
    """A decision rule. `choices[x, a]` is the probability of decision a in cell x."""

    observation: Observation
    edges: Edges
    choices: csr_array

    @property
    def randomised(self) -> bool:
        return bool(self.choices.nnz > self.choices.shape[0])

    def replace_model(self, model: Model) -> Table:
        """Return the same rule, evaluated under another model."""
        return replace(self, observation=replace(self.observation, model=model))

    def find_cells(self, sums: IntArray) -> IntArray:
        """Return the cell index of each row of `sums`."""
        bin_indices = [
            np.searchsorted(*pair, "right") for pair in zip(self.edges, sums.T, strict=True)
        ]
        return np.asarray(
            np.ravel_multi_index(bin_indices, [len(edges) + 1 for edges in self.edges])
        )

    def classify_windows(self, readings: FloatArray) -> FloatArray:
        """Return the decision probabilities, with one row per complete window of `readings`."""
        codes = self.observation.sensor.quantise_values(np.reshape(readings, (len(readings), -1)))
        sums = self.observation.statistic.compute_sums(codes)
        return np.asarray(self.choices[self.find_cells(sums)].toarray())

    def compute_decision_probabilities(self, parameters: FloatArray) -> FloatArray:
        """Return P(decision), with shape (parameters, decisions)."""
        return np.asarray(
            self.observation.compute_cell_probabilities(parameters, self.edges) @ self.choices
        )

    def compute_finest_probabilities(self, parameters: FloatArray) -> FloatArray:
        """Return P(cell) for lower bounds: per sum on one axis, per table cell on several."""
        edges = (self.observation.unit_edges,) if len(self.edges) == 1 else self.edges
        return self.observation.compute_cell_probabilities(parameters, edges)

    def merge_cells(self) -> Table:
        """Return the same rule with equal adjacent cells merged, if it has one axis."""
        if len(self.edges) > 1:
            return self
        change_indices = np.flatnonzero(abs(self.choices[1:] - self.choices[:-1]).sum(axis=1))
        return Table(
            self.observation,
            (self.edges[0][change_indices],),
            self.choices[np.r_[0, change_indices + 1]],
        )

    def find_worst_case(
        self, lows: FloatArray, highs: FloatArray, compute_loss: LossFunction
    ) -> WorstCase:
        """Return the maximum error probability over a union of boxes, by branch and bound.

        Within a box, a decision counts as incorrect if it is incorrect anywhere, which includes the
        one-sided limits at each ball's boundary. Decision probabilities are assumed smooth in the
        parameter, and are bounded from three points per side and their second difference.

        Args:
            lows, highs: The corners of the boxes, of shape (boxes, parameter components).
            compute_loss: Maps corners to the 0-1 loss, of shape (boxes, decisions).
        """
        dimensions = lows.shape[1]
        bounds, midpoint_errors = self._bound_errors(lows, highs, compute_loss)
        for _ in range(_MAX_ITERATIONS[dimensions]):
            cutoff = midpoint_errors.max() * (1 + _TOLERANCE[dimensions]) + MIN_RISK
            split_indices = np.argsort(-bounds, kind="stable")[:_MAX_SPLITS_PER_ITERATION]
            split_indices = split_indices[bounds[split_indices] > cutoff]
            if not len(split_indices):
                break
            parts = _bisect_boxes(lows[split_indices], highs[split_indices])
            lows, highs, bounds, midpoint_errors = (
                np.concatenate([np.delete(old, split_indices, axis=0), new])
                for old, new in zip(
                    (lows, highs, bounds, midpoint_errors),
                    (*parts, *self._bound_errors(*parts, compute_loss)),
                    strict=True,
                )
            )
        midpoint = (lows + highs)[midpoint_errors.argmax()] / 2
        return WorstCase(float(bounds.max().clip(MIN_RISK, 1)), tuple(midpoint.tolist()))

    def _bound_errors(
        self, lows: FloatArray, highs: FloatArray, compute_loss: LossFunction
    ) -> tuple[FloatArray, FloatArray]:
        """Return an upper bound on the error in each box, and the error at its midpoint."""
        parts = [
            self._bound_chunk_errors(
                lows[i : i + _CHUNK_BOX_COUNT], highs[i : i + _CHUNK_BOX_COUNT], compute_loss
            )
            for i in range(0, len(lows), _CHUNK_BOX_COUNT)
        ]
        bounds, midpoint_errors = map(np.concatenate, zip(*parts, strict=True))
        return bounds, midpoint_errors

    def _bound_chunk_errors(
        self, lows: FloatArray, highs: FloatArray, compute_loss: LossFunction
    ) -> tuple[FloatArray, FloatArray]:
        box_count, dimensions = lows.shape
        midpoints = (lows + highs) / 2
        stencil = np.array(list(product(range(3), repeat=dimensions)))
        points = np.stack([lows, midpoints, highs], axis=1)[:, stencil, np.arange(dimensions)]
        points, inverse_indices = np.unique(
            points.reshape(-1, dimensions), axis=0, return_inverse=True
        )
        inverse_indices = inverse_indices.reshape(box_count, -1)
        cumulative = [
            self.observation.compute_statistic_cdf(points, edges, k)
            for k, edges in enumerate(self.edges)
        ]
        probabilities = (compute_joint_probabilities(cumulative) @ self.choices)[inverse_indices]

        errors = np.einsum("bpa,ba->bp", probabilities, compute_loss(lows, highs))
        bounds = errors.max(axis=1)
        grid = errors.reshape(box_count, *[3] * dimensions)
        for axis in range(1, dimensions + 1):
            # A parabola through three points exceeds their maximum by at most concavity / 8.
            concavity = -np.diff(grid, 2, axis=axis).reshape(box_count, -1).min(axis=1)
            bounds += concavity.clip(0) / 2
        variation = np.ptp(np.hstack(cumulative)[inverse_indices], axis=1).max(axis=1, initial=0)
        bounds += np.where(variation > _MAX_CDF_VARIATION, variation, 0)
        return bounds, (
            probabilities[:, len(stencil) // 2] * compute_loss(midpoints, midpoints)
        ).sum(axis=1)


def _bisect_boxes(lows: FloatArray, highs: FloatArray) -> tuple[FloatArray, FloatArray]:
    midpoints = (lows + highs) / 2
    uppers = list(product([False, True], repeat=lows.shape[1]))
    return (
        np.vstack([np.where(upper, midpoints, lows) for upper in uppers]),
        np.vstack([np.where(upper, highs, midpoints) for upper in uppers]),
    )
