"""The statistic that a rule observes: readings quantised, clipped and summed over a window."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.common.errors import InputError
from motewatch.minimax.models import Model

MAX_WINDOW = 1024
MAX_TABLE_AXES = 3  # a table has a cell for each combination of bins
MAX_SUM = (1 << 16) - 1  # thresholds on the sum are uint16
_MAX_CONVOLVED_SUM = 1 << 13  # each parameter costs an FFT of this length
_MIN_BIN_COUNT = 128  # of one reading, while the sum has room for them
_MAX_CLIPPED_FRACTION = 1e-4  # of readings, at the most extreme parameter, that a window may clip
_CHUNK_ELEMENT_COUNT = 1 << 21
_SAMPLE_POINT_COUNT = 65  # parameters whose distributions determine the cell edges
_TIE_TOLERANCE = 1e-9  # of a code
_ROUNDING_NOISE = 1e-15  # of a difference of two probabilities

Edges = tuple[IntArray, ...]
"""For each axis, the sums at which a new cell starts."""


@dataclass(frozen=True)
class Sensor:
    """An ADC with `codes` evenly spaced values from `low` to `high`, in the readings' units."""

    low: float
    high: float
    codes: int = 4096

    def __post_init__(self) -> None:
        if not (self.low < self.high and 2 <= self.codes <= MAX_SUM + 1):
            raise InputError(f"a sensor needs low < high, and 2 to {MAX_SUM + 1} codes, got {self}")

    @property
    def step(self) -> float:
        return (self.high - self.low) / (self.codes - 1)

    def compute_lower_edges(self, codes: IntArray) -> FloatArray:
        """Return the boundary just below each code. A reading exactly between two rounds up."""
        return self.low + self.step * (codes - 0.5 - _TIE_TOLERANCE)

    def quantise_values(self, values: FloatArray | float) -> IntArray:
        """Return the nearest code to each of `values`, clipped to the range."""
        position = np.floor((np.asarray(values) - self.low) / self.step + 0.5)
        return np.asarray(position.clip(0, self.codes - 1), np.int64)


@dataclass(frozen=True)
class Statistic:
    """The sum over a window of min(d >> shift, top), for each axis.

    d is max(code - origin, 0), or |code - origin| if `folded`. Design files store these fields.
    """

    window: int
    origin: int
    shift: int
    top: int
    folded: bool = False

    def __post_init__(self) -> None:
        _check_window(self.window)
        is_in_range = (
            0 <= self.origin <= MAX_SUM and 0 <= self.shift < 16 and 0 < self.max_sum <= MAX_SUM
        )
        if not is_in_range:
            raise InputError(f"the window's sum does not fit in 16 bits: {self}")

    @classmethod
    def from_code_range(
        cls, window: int, first: int, last: int, fold: int | None, max_sum: int = MAX_SUM
    ) -> Self:
        """Return the finest statistic for codes `first` to `last` whose sum is <= `max_sum`.

        `fold` is the code at the model's centre of symmetry, or None.
        """
        _check_window(window)
        origin = first if fold is None else fold
        max_distance = max(last - origin, origin - first, 1)
        shift = 0
        while (max_distance >> shift) * window > min(max_sum, MAX_SUM):
            shift += 1
        return cls(window, origin, shift, max_distance >> shift, fold is not None)

    @property
    def max_sum(self) -> int:
        return self.window * self.top

    def compute_sums(self, codes: IntArray) -> IntArray:
        """Return the statistic of each complete window. `codes` has one row per reading."""
        distances = np.abs(codes - self.origin) if self.folded else (codes - self.origin).clip(0)
        terms = np.minimum(distances >> self.shift, self.top)
        windows = len(terms) // self.window
        shape = (windows, self.window, *terms.shape[1:])
        return np.asarray(terms[: windows * self.window].reshape(shape).sum(axis=1))

    def convert_sums(self, sums: FloatArray | IntArray, sensor: Sensor) -> FloatArray:
        """Convert `sums` to mean readings; if folded, to the equivalent above the origin."""
        codes = self.origin + (sums / self.window + 0.5) * (1 << self.shift) - 0.5
        return np.asarray(sensor.low + sensor.step * codes)


def _check_window(window: int) -> None:
    if not 1 <= window <= MAX_WINDOW:
        raise InputError(f"window must be 1 to {MAX_WINDOW} readings, got {window}")


@dataclass(frozen=True)
class Observation:
    """The distribution of the statistic, given the parameter."""

    model: Model
    sensor: Sensor
    statistic: Statistic

    def __post_init__(self) -> None:
        if self.model.axes > MAX_TABLE_AXES:
            raise InputError(
                f"a look-up table takes at most {MAX_TABLE_AXES} receivers, got {self.model.axes}"
            )

    @classmethod
    def from_single_code(cls, model: Model, sensor: Sensor) -> Self:
        """Return the observation whose statistic is one unmodified code."""
        return cls(model, sensor, Statistic(1, 0, 0, sensor.codes - 1))

    @classmethod
    def from_parameters(
        cls, model: Model, sensor: Sensor, window: int, parameters: FloatArray
    ) -> Self:
        """Choose the 16-bit statistic that covers the readings likely under `parameters`."""
        single_code = cls.from_single_code(model, sensor)
        if window == 1 and model.fold is None:
            return single_code
        cumulative = np.vstack(
            [
                single_code.compute_statistic_cdf(
                    _subsample_parameters(parameters), single_code.unit_edges, axis
                )
                for axis in range(model.axes)
            ]
        )
        first = int((cumulative.max(axis=0) < _MAX_CLIPPED_FRACTION).sum())
        last = int((cumulative.min(axis=0) < 1 - _MAX_CLIPPED_FRACTION).sum())
        fold = None if model.fold is None else int(sensor.quantise_values(model.fold))
        is_convolved = window > 1 and not model.whole_window
        max_sum = max(_MAX_CONVOLVED_SUM, _MIN_BIN_COUNT * window) if is_convolved else MAX_SUM
        return cls(model, sensor, Statistic.from_code_range(window, first, last, fold, max_sum))

    @property
    def unit_edges(self) -> IntArray:
        """The edges that give each value of the statistic a cell of its own."""
        return np.arange(1, self.statistic.max_sum + 1)

    def compute_statistic_cdf(
        self, parameters: FloatArray, edges: IntArray, axis: int
    ) -> FloatArray:
        """Return P(statistic < edge) on channel `axis`, with shape (parameters, edges).

        The distribution of a sum is the `window`-fold convolution of that of one term, by FFT.
        """
        statistic = self.statistic
        if self.model.whole_window:
            return self.compute_reading_cdf(
                parameters, statistic.convert_sums(edges.astype(float) - 0.5, self.sensor), axis
            )
        if statistic.window == 1:
            return self._compute_term_cdf(parameters, edges, axis)
        distinct, inverse_indices = np.unique(parameters, axis=0, return_inverse=True)
        terms = _difference_cdf(
            self._compute_term_cdf(distinct, np.arange(1, statistic.top + 1), axis)
        )
        length = fft.next_fast_len(statistic.max_sum + 1, real=True)
        chunk_cdfs = []
        for chunk in np.array_split(terms, 1 + len(terms) * length // _CHUNK_ELEMENT_COUNT):
            pmf = fft.irfft(_raise_spectra(fft.rfft(chunk, length), statistic.window), length)
            chunk_cdfs.append(np.cumsum(pmf, axis=1)[:, edges - 1])
        return np.asarray(np.vstack(chunk_cdfs).clip(0, 1)[inverse_indices.ravel()])

    def compute_cell_probabilities(self, parameters: FloatArray, edges: Edges) -> FloatArray:
        """Return P(cell), with shape (parameters, cells). The last axis varies fastest."""
        return compute_joint_probabilities(
            [
                self.compute_statistic_cdf(parameters, axis_edges, axis)
                for axis, axis_edges in enumerate(edges)
            ]
        )

    def choose_edges(self, parameters: FloatArray, bin_count: int) -> Edges:
        """Return edges for at most `bin_count` bins per axis, narrowest where density is high."""
        return tuple(
            self._choose_axis_edges(parameters, bin_count, axis) for axis in range(self.model.axes)
        )

    def _choose_axis_edges(self, parameters: FloatArray, bin_count: int, axis: int) -> IntArray:
        density = _difference_cdf(
            self.compute_statistic_cdf(_subsample_parameters(parameters), self.unit_edges, axis)
        ).mean(axis=0)
        support = np.flatnonzero(density > _ROUNDING_NOISE)
        if len(support) > bin_count:
            # Cells of width density^(-1/3) lose least (Panter and Dite's quantiser).
            cumulative_density = np.cumsum(np.cbrt(density[support]))
            ends = np.searchsorted(
                cumulative_density, np.arange(1, bin_count) * cumulative_density[-1] / bin_count
            )
            ends = np.unique(ends.clip(0, len(support) - 2))
        else:
            ends = np.arange(len(support) - 1)
        # An edge halves any gap, so a count stays in its cell whichever way its code was rounded.
        return np.asarray((support[ends] + support[ends + 1] + 1) // 2)

    def _compute_term_cdf(self, parameters: FloatArray, terms: IntArray, axis: int) -> FloatArray:
        origin, distances = self.statistic.origin, terms << self.statistic.shift
        cumulative = self._compute_code_cdf(parameters, origin + distances, axis)
        if self.statistic.folded:
            cumulative -= self._compute_code_cdf(parameters, origin - distances + 1, axis)
        return cumulative

    def _compute_code_cdf(self, parameters: FloatArray, codes: IntArray, axis: int) -> FloatArray:
        cumulative = self.compute_reading_cdf(
            parameters, self.sensor.compute_lower_edges(codes), axis
        )
        cumulative[:, codes <= 0] = 0
        cumulative[:, codes >= self.sensor.codes] = 1
        return cumulative

    def compute_reading_cdf(
        self, parameters: FloatArray, values: FloatArray, axis: int
    ) -> FloatArray:
        """Return the model's P(reading <= value), or raise `InputError` where it is undefined."""
        self.model.check_parameters(parameters)
        with np.errstate(all="ignore"):
            cumulative = self.model.cdf(parameters, values, axis)
        is_undefined = np.isnan(cumulative.sum(axis=1))
        if is_undefined.any():
            coordinates = ", ".join(
                f"{coordinate:g}" for coordinate in parameters[is_undefined.argmax()]
            )
            raise InputError(f"the model has no distribution at the parameter {coordinates}")
        return cumulative


def compute_joint_probabilities(cumulative: list[FloatArray]) -> FloatArray:
    """Return the probability of each cell, from the CDF of each independent axis at its edges."""
    return reduce(
        lambda probabilities, axis: (probabilities[:, :, None] * axis[:, None, :]).reshape(
            len(probabilities), -1
        ),
        map(_difference_cdf, cumulative),
    )


def _difference_cdf(cumulative: FloatArray) -> FloatArray:
    """Return the bin probabilities for CDF values at the interior edges."""
    probabilities = np.diff(cumulative, axis=1, prepend=0.0, append=1.0)
    return np.asarray(np.maximum(probabilities, 0.0, out=probabilities))


def _subsample_parameters(parameters: FloatArray) -> FloatArray:
    """Return a subset of `parameters`, evenly spaced in the order of the first component."""
    count = min(len(parameters), _SAMPLE_POINT_COUNT * parameters.shape[1] ** 2)
    ordered = parameters[np.argsort(parameters[:, 0], kind="stable")]
    return np.asarray(ordered[np.linspace(0, len(parameters) - 1, count).astype(int)])


def _raise_spectra(spectra: NDArray[np.complex128], exponent: int) -> NDArray[np.complex128]:
    """Raise to a power, skipping the many frequencies at which the result would vanish."""
    is_significant = np.abs(spectra) > _ROUNDING_NOISE ** (1.2 / exponent)
    return np.power(spectra, exponent, out=np.zeros_like(spectra), where=is_significant)
