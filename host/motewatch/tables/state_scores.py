"""The integer table that maps a window's feature vector to a cell; see `classifier_kernels`."""

import math
from array import array
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from motewatch.common.array_types import CodeArray, FloatArray, IntArray
from motewatch.common.documents import Model
from motewatch.common.jit import load_compiled_kernels
from motewatch.schema.features import MAX_CODE, MAX_COEFFICIENT, Code, Gain

MAX_INPUT_COUNT = 32
MAX_STATE_COUNT = 32
MAX_WEIGHT = 4095
NO_GATE = MAX_CODE
MAX_GATE = 60**2  # an input saturates at 64 deviations, which must be outside the gate
MAX_CELL_COUNT = 512  # unless the pairs of states alone exceed it
MAX_BIN_COUNT = 32
MARGIN_RANGE_SHIFT = 12  # the bins cover a log likelihood ratio of 8 nats
COST_PER_NAT = 512
DEVIATION_CODES = 64  # of a standardized input
WEIGHT_ONE = 256
OFFSET_UNIT = 16
Weight = Annotated[int, Field(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]


class StateScore(Model):
    """A state's Gaussian negative log likelihood, in integers.

    Attributes:
        centers, gains: They standardize each input to DEVIATION_CODES per standard deviation.
        weights: The rows of the lower triangular whitening matrix, in units of 1 / WEIGHT_ONE.
        offset: Half the log determinant of the covariance, in units of OFFSET_UNIT / COST_PER_NAT.
        gate: The squared Mahalanobis distance from which a vector is not of this state.
    """

    centers: tuple[Code, ...] = Field(min_length=1, max_length=MAX_INPUT_COUNT)
    gains: tuple[Gain, ...]
    weights: tuple[Weight, ...]
    offset: Code
    gate: Code

    @property
    def deviations(self) -> FloatArray:
        """The standard deviation of each input, in codes."""
        return np.asarray(256 * DEVIATION_CODES / np.array(self.gains, float))


class StateScores(Model):
    """The scores of all states. A cell is the two likeliest states and a bin of their ratio."""

    states: tuple[StateScore, ...] = Field(min_length=2, max_length=MAX_STATE_COUNT)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        count = self.input_count
        expected = count, count, count * (count + 1) // 2
        for state in self.states:
            if (lengths := (len(state.centers), len(state.gains), len(state.weights))) != expected:
                raise ValueError(
                    f"centers, gains and weights must have {expected} items, got {lengths}"
                )
        return self

    @classmethod
    def from_gaussians(
        cls, means: Sequence[FloatArray], covariances: Sequence[FloatArray], gates: Sequence[int]
    ) -> Self:
        """Quantize each state's mean and covariance, which are in codes."""
        half_log_determinants = np.linalg.slogdet(np.array(covariances)).logabsdet / 2
        offsets = (half_log_determinants - half_log_determinants.min()) * COST_PER_NAT / OFFSET_UNIT
        states = []
        for mean, covariance, offset, gate in zip(means, covariances, offsets, gates, strict=True):
            unit_gains = 256 * DEVIATION_CODES / np.sqrt(covariance.diagonal())
            gains = unit_gains.round().clip(1, MAX_COEFFICIENT)
            whitening = np.linalg.inv(np.linalg.cholesky(covariance))
            weights = WEIGHT_ONE * whitening * (256 * DEVIATION_CODES / gains)
            weights = weights[np.tril_indices(len(mean))].round().clip(-MAX_WEIGHT, MAX_WEIGHT)
            states.append(
                StateScore(
                    centers=mean.round().astype(int).tolist(),
                    gains=gains.astype(int).tolist(),
                    weights=weights.astype(int).tolist(),
                    offset=round(offset),
                    gate=gate,
                )
            )
        return cls(states=tuple(states))

    @property
    def input_count(self) -> int:
        return len(self.states[0].centers)

    @property
    def bin_count(self) -> int:
        """The bins of the likelihood ratio for each ordered pair of states; a power of 2."""
        limit = min(max(MAX_CELL_COUNT // len(self.states) ** 2, 1), MAX_BIN_COUNT)
        return 1 << limit.bit_length() - 1

    @property
    def bin_shift(self) -> int:
        return MARGIN_RANGE_SHIFT - int(math.log2(self.bin_count))

    @property
    def cell_count(self) -> int:
        return len(self.states) ** 2 * self.bin_count

    def list_cells(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Return each cell's likeliest state, runner-up, and least log likelihood ratio in nats."""
        pairs, bins = np.divmod(np.arange(self.cell_count), self.bin_count)
        nearest, runner_up = np.divmod(pairs, len(self.states))
        return nearest, runner_up, (bins << self.bin_shift) / COST_PER_NAT

    def encode_table(self) -> array[int]:
        """Return the table of `classifier_kernels.find_cells`."""
        words = [self.input_count, len(self.states), self.bin_count, self.bin_shift]
        for state in self.states:
            words += [state.offset, state.gate]
            words += [
                word for pair in zip(state.centers, state.gains, strict=True) for word in pair
            ]
            words += [weight + MAX_WEIGHT + 1 for weight in state.weights]
        return array("H", words)

    def find_cells(self, vectors: FloatArray) -> CodeArray:
        """Run the core's kernel on vectors, one in each row."""
        codes = vectors.round().clip(0, MAX_CODE).astype(np.uint16).ravel()
        cells, deviations = np.empty(len(vectors), np.uint16), np.empty(self.input_count, np.uint16)
        table = np.array(self.encode_table(), np.uint16)
        kernel = load_compiled_kernels("classifier_kernels").find_cells
        kernel(codes, cells, table, deviations, len(cells))
        return cells
