"""The Bayes rule of Theorem 4.1 for many receivers, in the integers that a board uses.

A table with a cell for each combination of readings grows exponentially with the receivers. This
rule instead reduces the readings to the posterior weights of the prior's atoms, and selects the
ball with the most weight. It stores one mean per atom and receiver, and a missing receiver is a
term that it omits.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.common.errors import InputError
from motewatch.minimax.models import PathLoss
from motewatch.minimax.observation import Sensor
from motewatch_core.position import LEVELS_PER_DEVIATION, MEAN_BITS
from motewatch_core.position_kernels import COST_SHIFT, FULL_COVERAGE

MAX_ATOMS = 512
CHUNK_ROW_COUNT = 512  # keeps arrays of windows by positions in the processor's cache
MAX_LEVEL = 4095  # keeps a cost below 2**29 with 16 receivers
MAX_COORDINATE = 16383  # keeps a squared distance below 2**29
COSTS_PER_NAT = 2 * LEVELS_PER_DEVIATION**2
_MAX_WEIGHT = 4095  # MAX_ATOMS * _MAX_WEIGHT * FULL_COVERAGE < 2**24, so float32 sums are exact
_RANGE_DEVIATIONS = 4.0  # the levels extend this far past the extreme means
_MAX_BIAS = 0.05  # of a window's mean, in its standard deviations
_RADIUS_SLACK = 1.5  # coordinate units; exceeds the rounding error of a distance

_unrounded_weights = _MAX_WEIGHT * np.exp(-np.arange(256) * (1 << COST_SHIFT) / COSTS_PER_NAT)
POSTERIOR_WEIGHTS = np.rint(_unrounded_weights[_unrounded_weights > 0.5]).astype(np.int64)
"""An atom's weight, indexed by (its cost - the smallest cost) >> COST_SHIFT."""
_PADDED_WEIGHTS = np.append(POSTERIOR_WEIGHTS, 0).astype(np.float32)


@dataclass(frozen=True)
class WindowMeans:
    """The distribution of each receiver's mean over a window: independent and normal.

    Code 0 of `sensor` is a missing reading, so readings saturate at code 1.
    """

    model: PathLoss
    sensor: Sensor
    window: int

    @property
    def min_count(self) -> int:
        """The number of readings in a window below which a receiver counts as missing."""
        return math.ceil(self.window / 2) if self.model.whole_window else self.window

    @cached_property
    def deviations(self) -> FloatArray:
        """The standard deviation of each receiver's window mean, in codes."""
        deviations = np.broadcast_to(self.model.sigma, self.model.axes) / self.sensor.step
        if self.model.whole_window or self.window == 1:
            return np.asarray(deviations)
        return np.asarray(np.sqrt((deviations**2 + 1 / 12) / self.window))  # with rounding noise

    def compute_mean_codes(self, positions: FloatArray) -> FloatArray:
        """Return the expected codes, of shape (positions, receivers)."""
        means = [self.model.compute_mean(positions, axis) for axis in range(self.model.axes)]
        return np.asarray((np.transpose(means) - self.sensor.low) / self.sensor.step)

    def compute_mean_scores(self, positions: FloatArray) -> FloatArray:
        """Return `compute_mean_codes` in standard deviations of the noise."""
        return self.compute_mean_codes(positions) / self.deviations

    def check_quantization(self, positions: FloatArray) -> None:
        """Raise InputError if rounding or clipping each reading biases a window's mean.

        The simulations round and clip only the mean, so their risk would not cover that bias.
        """
        if self.model.whole_window or self.window == 1:
            return
        sigmas = np.broadcast_to(self.model.sigma, self.model.axes) / self.sensor.step
        max_biases = _MAX_BIAS * self.deviations
        # The first term of the Fourier series of the mean rounding error.
        if (np.exp(-2 * (np.pi * sigmas) ** 2) / np.pi > max_biases).any():
            raise InputError(
                f"model.sigma is too small for goal.window to average out the sensor's step"
                f" ({self.sensor.step:g}): raise sensor.bits, or set goal.window to 1"
            )
        means = self.compute_mean_codes(positions)
        distances = np.minimum(abs(means - 1), abs(means - (self.sensor.codes - 1)))
        biases = _compute_mean_excess(distances, sigmas)
        if (biases - _compute_mean_excess(distances, self.deviations) > max_biases).any():
            margins = _RANGE_DEVIATIONS * sigmas
            codes = np.array([(means - margins).min(), (means + margins).max()])
            low, high = self.sensor.low + self.sensor.step * codes
            raise InputError(
                "readings saturate at sensor.range, which biases the mean of a window: widen it to"
                f" include [{low:.4g}, {high:.4g}], or set goal.window to 1"
            )

    def round_to_sums(self, mean_codes: FloatArray) -> IntArray:
        """Return the window sums that have the nearest means to `mean_codes`."""
        return np.asarray(np.rint(mean_codes.clip(1, self.sensor.codes - 1) * self.window), int)

    def sum_windows(self, readings: FloatArray) -> tuple[IntArray, IntArray]:
        """Return the sums and counts of the codes in each window. NaN is a missing reading."""
        codes = self.sensor.quantise_values(np.nan_to_num(readings, nan=self.sensor.low))
        windows = codes.reshape(-1, self.window, self.model.axes)
        return windows.sum(axis=1), np.count_nonzero(windows, axis=1)


@dataclass(frozen=True)
class PosteriorTable:
    """The integers of `motewatch_core.position.PositionEstimator`, and its decisions in NumPy.

    Attributes:
        receivers: Rows of (origin, deviation, max_level). A window's mean code, with MEAN_BITS
            fractional bits, has the level (mean - origin) * LEVELS_PER_DEVIATION // deviation.
        atoms: Rows of (x, y, prior cost, and the expected level at each receiver).
        centres: Rows of (x, y), in the atoms' coordinates.
        squared_radius, ramp_shift: A ball covers an atom at squared distance d by
            (squared_radius - d) >> ramp_shift, clipped to 0..FULL_COVERAGE.
    """

    receivers: IntArray
    atoms: IntArray
    centres: IntArray
    squared_radius: int
    ramp_shift: int

    def replace_prior(self, log_weights: FloatArray) -> Self:
        """Return the rule for the prior with these unnormalized natural log weights."""
        atoms = self.atoms.copy()
        atoms[:, 2] = np.rint((log_weights.max() - log_weights) * COSTS_PER_NAT)
        table = replace(self, atoms=atoms)
        vars(table)["_geometry"] = self._geometry  # independent of the prior, and slow to compute
        return table

    def select_centres(
        self, sums: IntArray, counts: IntArray | int, is_heard: BoolArray
    ) -> IntArray:
        """Return the board's decision for each row of window `sums` and reading `counts`."""
        origins, deviations, max_levels = self.receivers.T
        means = (sums << MEAN_BITS) // np.maximum(counts, 1)
        levels = ((means - origins) * LEVELS_PER_DEVIATION // deviations).clip(0, max_levels)
        terms = np.hstack([levels * is_heard, is_heard, np.ones((len(sums), 1))])
        chunks = np.split(terms, range(CHUNK_ROW_COUNT, len(terms), CHUNK_ROW_COUNT))
        return np.concatenate(list(map(self._select_chunk_centres, chunks)))

    def _select_chunk_centres(self, terms: FloatArray) -> IntArray:
        costs = terms.astype(self._cost_matrix.dtype) @ self._cost_matrix
        rows, modes = np.arange(len(terms)), costs.argmin(axis=1)
        costs -= costs[rows, modes, None]
        costs *= 0.5**COST_SHIFT
        squared_distances, coverage = self._geometry
        masses = _PADDED_WEIGHTS.take(costs.astype(np.intp), mode="clip") @ coverage
        decisions = masses.argmax(axis=1)
        is_best = masses == masses[rows, decisions, None]
        is_best[rows, decisions] = False
        tied_rows = np.flatnonzero(is_best.any(axis=1))
        is_best[rows, decisions] = True
        decisions[tied_rows] = np.where(
            is_best[tied_rows], squared_distances[modes[tied_rows]], np.iinfo(np.int32).max
        ).argmin(axis=1)
        return np.asarray(decisions)

    @cached_property
    def _cost_matrix(self) -> NDArray[Any]:
        """Maps (levels, is_heard, 1) to the costs, less the sum of squared levels that all share.

        Every partial sum is an integer that the matrix's type holds exactly.
        """
        levels, prior_costs = self.atoms[:, 3:].T, self.atoms[:, 2]
        max_levels = np.maximum(self.receivers[:, 2], levels.max(axis=1))
        is_small = 3 * (max_levels**2).sum() + prior_costs.max() < 1 << 24
        matrix = np.vstack([-2 * levels, levels**2, prior_costs])
        return matrix.astype(np.float32 if is_small else np.float64)

    @cached_property
    def _geometry(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The squared distance and the coverage, of shape (atoms, centres)."""
        squared_distances = cdist(self.atoms[:, :2], self.centres, "sqeuclidean").astype(np.int32)
        coverage = (self.squared_radius - squared_distances) >> self.ramp_shift
        return squared_distances, coverage.clip(0, FULL_COVERAGE).astype("f4")


@dataclass(frozen=True)
class TableScales:
    """The integer levels and coordinates that all tables of a design share.

    Attributes:
        observation: The distribution of the window means.
        receivers: As in `PosteriorTable`.
        corner, unit: A position has the coordinates (position - corner) / unit.
    """

    observation: WindowMeans
    receivers: IntArray
    corner: FloatArray
    unit: float

    @classmethod
    def from_positions(cls, observation: WindowMeans, positions: FloatArray) -> Self:
        """Return the scales that span `positions` and the readings at them."""
        means, deviations = observation.compute_mean_codes(positions), observation.deviations
        max_code = observation.sensor.codes - 1
        lows = (means.min(axis=0) - _RANGE_DEVIATIONS * deviations).clip(1, max_code)
        highs = (means.max(axis=0) + _RANGE_DEVIATIONS * deviations).clip(1, max_code)
        deviations = np.maximum(deviations, (highs - lows) * LEVELS_PER_DEVIATION / MAX_LEVEL)
        origins, divisors = np.ceil(np.array([lows, deviations.clip(max=max_code)]) * 2**MEAN_BITS)
        max_levels = ((highs * 2**MEAN_BITS - origins) * LEVELS_PER_DEVIATION // divisors).clip(0)
        receivers = np.column_stack([origins, divisors, max_levels]).astype(np.int64)
        unit = (float(np.ptp(positions, axis=0).max()) or 1.0) / MAX_COORDINATE
        return cls(observation, receivers, positions.min(axis=0), unit)

    def build_table(
        self, positions: FloatArray, centres: FloatArray, radius: float, ramp_width: float
    ) -> PosteriorTable:
        """Return the rule of a uniform prior.

        Args:
            positions: Those of the atoms.
            centres: The possible estimates.
            radius: The radius of a ball, in the units of `positions`.
            ramp_width: The width of the band around `radius` in which coverage falls to 0, so
                that an atom stands for the area around it.
        """
        radius, ramp_width = radius / self.unit, ramp_width / self.unit
        outer_radius = min(radius + ramp_width / 2 + _RADIUS_SLACK, 1.5 * MAX_COORDINATE)
        ramp_step = 2 * min(radius, outer_radius) * ramp_width / FULL_COVERAGE
        prior_costs = np.zeros(len(positions), np.int64)
        columns = self._round_coordinates(positions), prior_costs, self._compute_levels(positions)
        return PosteriorTable(
            receivers=self.receivers,
            atoms=np.column_stack(columns),
            centres=self._round_coordinates(centres),
            squared_radius=math.ceil(outer_radius**2) + FULL_COVERAGE,
            ramp_shift=round(math.log2(max(ramp_step, 1))),
        )

    def replace_levels(self, table: PosteriorTable) -> PosteriorTable:
        """Return a table for the same set of positions with the levels of this model."""
        levels = self._compute_levels(self.locate_atoms(table))
        atoms = np.column_stack([table.atoms[:, :3], levels])
        return replace(table, receivers=self.receivers, atoms=atoms)

    def locate_atoms(self, table: PosteriorTable) -> FloatArray:
        """Return the position of each atom, to within `unit`."""
        return self.corner + table.atoms[:, :2] * self.unit

    def _round_coordinates(self, positions: FloatArray) -> IntArray:
        coordinates = np.rint((positions - self.corner) / self.unit)
        return np.asarray(coordinates.clip(0, MAX_COORDINATE), np.int64)

    def _compute_levels(self, positions: FloatArray) -> IntArray:
        origins, deviations, max_levels = self.receivers.T
        means = self.observation.compute_mean_codes(positions) * 2**MEAN_BITS
        levels = (means - origins) * LEVELS_PER_DEVIATION // deviations
        return np.asarray(levels.clip(0, max_levels), np.int64)


def _compute_mean_excess(distances: FloatArray, deviations: FloatArray) -> FloatArray:
    """Return E[max(x - distance, 0)] for normal x with a mean of 0."""
    scores = distances / deviations
    densities = np.exp(-(scores**2) / 2) / math.sqrt(math.tau)
    return np.asarray(deviations * densities - distances * ndtr(-scores))
