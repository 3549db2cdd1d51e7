"""Tabulation of a model given as Python code, so that a design file can store it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.common.errors import InputError
from motewatch.minimax.models import Model
from motewatch.minimax.observation import Observation, Sensor

MAX_KNOTS = 640  # along each of the two directions
_MAX_QUANTILE = 8.0  # beyond it, a probability rounds to 1 in double precision
_DECIMALS = 5
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 3e-4, 1e-8  # on the smaller tail probability
_SAMPLE_POINT_COUNT = 49


@dataclass(frozen=True)
class Tabulated(Model):
    """The normal quantile of P(reading <= value), with a row per parameter and a column per value.

    Quantiles are interpolated linearly, which is exact for a normal mean and accurate in the tails.
    """

    parameters: tuple[float, ...]
    values: tuple[float, ...]
    quantiles: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        expected_lengths = [len(self.values)] * len(self.parameters)
        if (
            not (self.parameters and self.values)
            or list(map(len, self.quantiles)) != expected_lengths
        ):
            raise InputError("quantiles need a row for each parameter and a column for each value")
        if (np.diff(self.parameters) <= 0).any() or (np.diff(self.values) <= 0).any():
            raise InputError("parameters and values must rise")
        if (np.diff(self._quantiles) < 0).any():
            raise InputError("P(reading <= value) must not fall as the value rises")

    @classmethod
    def from_model(cls, model: Model, sensor: Sensor, parameters: FloatArray) -> Tabulated:
        """Tabulate `model` on a subset of `parameters` and sensor codes that reproduces it."""
        if (model.axes, model.dimensions, model.fold) != (1, 1, None):
            raise InputError("a model in Python can be saved only for one number and one reading")
        parameters, values = (
            np.unique(parameters),
            sensor.compute_lower_edges(np.arange(1, sensor.codes)),
        )
        observation = Observation.from_single_code(model, sensor)

        def compute_quantiles(rows: FloatArray, columns: FloatArray) -> FloatArray:
            cumulative = observation.compute_reading_cdf(rows[:, None], columns, 0)
            if (np.diff(cumulative) < -_ABSOLUTE_TOLERANCE).any() or (
                np.abs(cumulative - 0.5) > 0.5 + _ABSOLUTE_TOLERANCE
            ).any():
                raise InputError("the model must give P(reading <= value), which rises from 0 to 1")
            monotone_cdf = np.maximum.accumulate(cumulative.clip(0, 1), axis=1)
            return np.asarray(ndtri(monotone_cdf).clip(-_MAX_QUANTILE, _MAX_QUANTILE))

        sample_points = parameters[
            np.linspace(0, len(parameters) - 1, _SAMPLE_POINT_COUNT).astype(int)
        ]
        values = values[
            _select_knots(values, compute_quantiles(np.unique(sample_points), values).T)
        ]
        rows = compute_quantiles(parameters, values)
        knot_indices = _select_knots(parameters, rows)
        return cls(
            tuple(parameters[knot_indices].tolist()),
            tuple(values.tolist()),
            tuple(map(tuple, rows[knot_indices].round(_DECIMALS).tolist())),
            whole_window=model.whole_window,
        )

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        rows = _build_interpolator(np.array(self.parameters), self._quantiles)(parameters[:, 0])
        cumulative = ndtr(_build_interpolator(np.array(self.values), rows.T)(values).T)
        is_in_range = np.isclose(
            parameters, parameters.clip(self.parameters[0], self.parameters[-1])
        )
        return np.where(is_in_range, cumulative, np.nan)

    @cached_property
    def _quantiles(self) -> FloatArray:
        return np.array(self.quantiles)


def _build_interpolator(knots: FloatArray, rows: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Return the piecewise-linear interpolant of `rows` at `knots`, constant outside them."""

    def interpolate_rows(points: FloatArray) -> FloatArray:
        positions = np.interp(points, knots, np.arange(len(knots)))
        low = positions.astype(int)
        high = np.minimum(low + 1, len(knots) - 1)
        return np.asarray(rows[low] + (positions - low)[:, None] * (rows[high] - rows[low]))

    return interpolate_rows


def _select_knots(points: FloatArray, rows: FloatArray) -> IntArray:
    """Return the knots' indices, bisecting segments until interpolation meets the tolerance."""
    tails = ndtr(-np.abs(rows))
    # Error per unit of quantile, relative to the tolerance. The + 1 resolves the far tails too.
    weights = (
        np.exp(-(rows**2) / 2)
        / np.sqrt(2 * np.pi)
        / (_RELATIVE_TOLERANCE * tails + _ABSOLUTE_TOLERANCE)
        + 1
    )
    knots = np.unique([0, len(points) - 1])
    while 1 < len(knots) < MAX_KNOTS:
        errors = (
            np.abs(_build_interpolator(points[knots], rows[knots])(points) - rows) * weights
        ).max(axis=1)
        max_errors = np.maximum.reduceat(errors, knots[:-1])
        split_indices = np.argsort(-max_errors)[
            : min((max_errors > 1).sum(), MAX_KNOTS - len(knots))
        ]
        if not len(split_indices):
            break
        knots = np.union1d(knots, (knots[split_indices] + knots[split_indices + 1]) // 2)
    return knots
