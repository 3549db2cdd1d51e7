"""Model fitting on a site survey: readings taken at positions where the parameter is known.

Readings at one position share its obstacles and reflections, so averaging them does not remove the
error. The noise is therefore the scatter of window means about the fitted curve across positions,
and each position has the same weight however long it was recorded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from motewatch import minimax
from motewatch.common.array_types import BoolArray, FloatArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.minimax.position_table import PositionTable
from motewatch.stats.cross_validation import compute_prediction_variance_limit

MIN_POSITIONS = 9
MIN_HEARD_POSITIONS = 6  # of each receiver; MIN_POSITIONS without one fold
MAX_POSITIONS = 10_000
LINE_PARAMETER_COUNT = 2  # intercept and slope


@dataclass(frozen=True)
class Survey:
    """For each position, a row of `parameters` and its `readings`, in whole windows of rows.

    A missing reading is NaN. A receiver is missing from a window in which over half of them are.
    """

    parameters: FloatArray
    readings: Sequence[FloatArray]
    window: int

    @classmethod
    def from_rows(cls, known: FloatArray, readings: FloatArray, window: int) -> Self:
        """Group rows by their `known` values. A position with under `window` rows is dropped."""
        order = np.lexsort(known.T[::-1])
        starts = np.flatnonzero(np.diff(known[order], axis=0, prepend=np.nan).any(axis=1))
        lengths = np.diff(starts, append=len(order)) // window * window
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        if len(starts) > MAX_POSITIONS:
            raise InputError(
                f"a survey may have at most {MAX_POSITIONS:,} positions, got {len(starts):,}"
            )
        if len(starts) < MIN_POSITIONS:
            raise PromiseError(
                f"the survey has {len(starts)} positions with {window} or more readings, which is"
                f" too few to promise anything: record at least {MIN_POSITIONS}"
            )
        groups = [
            readings[order[start : start + length]]
            for start, length in zip(starts, lengths, strict=True)
        ]
        return cls(known[order[starts]], groups, window)

    def __len__(self) -> int:
        return len(self.parameters)

    def select_positions(self, mask: BoolArray) -> Self:
        readings = list(compress(self.readings, mask))
        return replace(self, parameters=self.parameters[mask], readings=readings)

    def fit_model(
        self, template: minimax.Normal | minimax.PathLoss, inflation: float = 1.0
    ) -> minimax.Model:
        """Fit a line by least squares: in the parameter, or in each receiver's log distance.

        Args:
            template: Supplies the family and the receivers' positions.
            inflation: The factor on sigma, which is the prediction limit for a new position.
        """
        if isinstance(template, minimax.Normal):
            offset, gain, sigma = self._fit_line(self.parameters[:, 0], 0)
            return minimax.Normal(sigma * inflation, gain=gain, offset=offset, whole_window=True)
        lines = [
            self._fit_line(-template.compute_log_distance(self.parameters, axis), axis)
            for axis in range(template.axes)
        ]
        powers, exponents, sigmas = zip(*lines, strict=True)
        sigmas = tuple(sigma * inflation for sigma in sigmas)
        return replace(template, power=powers, exponent=exponents, sigma=sigmas, whole_window=True)

    def compute_within_deviation(self) -> float:
        """Return the pooled standard deviation of a window's mean at one position."""
        variances = [
            means.var() for by_axis in self._window_means for means in by_axis if means.size
        ]
        return float(np.sqrt(np.mean(variances)))

    def compute_miss_rates(
        self, estimator: minimax.SetEstimatorTable | PositionTable
    ) -> FloatArray:
        """Return, for each position, the fraction of estimates that are over epsilon from it."""
        return np.array(
            list(map(estimator.compute_miss_fraction, self.readings, self.parameters, strict=True))
        )

    @cached_property
    def _window_means(self) -> list[list[FloatArray]]:
        """For each position and receiver, the means of the windows in which it is not missing."""
        position_means = []
        for rows in self.readings:
            windows = rows.T.reshape(rows.shape[1], -1, self.window)
            counts = np.isfinite(windows).sum(axis=2)
            means = np.nansum(windows, axis=2) / counts.clip(1)
            position_means.append(
                list(map(np.compress, 2 * counts >= self.window, means, strict=True))
            )
        return position_means

    def _fit_line(self, regressor: FloatArray, axis: int) -> tuple[float, float, float]:
        """Return the intercept, the slope, and a limit on a new position's standard deviation."""
        is_heard = np.array([means[axis].size > 0 for means in self._window_means])
        if is_heard.sum() < MIN_HEARD_POSITIONS:
            raise PromiseError(
                f"receiver {axis + 1} was heard at {is_heard.sum()} of {len(self)} positions, too"
                " few to fit and cross-validate it: survey more positions near it, or omit it"
            )
        window_means = [means[axis] for means in compress(self._window_means, is_heard)]
        regressor = regressor[is_heard]
        position_means = np.array([means.mean() for means in window_means])
        if not (np.ptp(regressor) > 0 and np.ptp(position_means) > 0):
            raise InputError(
                "survey: neither the positions nor their mean readings may be constant"
            )
        slope, intercept = np.polyfit(regressor, position_means, 1)
        pairs = zip(window_means, intercept + slope * regressor, strict=True)
        squares = float(sum(np.mean((means - prediction) ** 2) for means, prediction in pairs))
        variance = compute_prediction_variance_limit(squares, len(regressor), LINE_PARAMETER_COUNT)
        return float(intercept), float(slope), float(np.sqrt(variance))
