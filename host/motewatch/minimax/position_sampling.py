"""Importance sampling of window means, so that one simulation serves every position.

Window means y are drawn from a mixture q of normal distributions. The probability of an event at
position g, where y has the density p_g, is E_q[p_g(y) / q(y); the event].
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, softmax

from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.minimax.posterior_table import CHUNK_ROW_COUNT, PosteriorTable, WindowMeans

_MIN_LOG_RATIO = -40.0  # avoids subnormal float32 squares
_MAX_SINGLE_PRECISION_NORM = 1e3  # squared, in standard deviations
_EXCESS_VARIANCE = 1.0  # of a component, summed over the receivers
_DESCENT_STEP_COUNT = 12


@dataclass(frozen=True)
class Windows:
    """Simulated windows, one per row.

    Attributes:
        window, sums, is_heard: The board's input.
        terms: Its product with `Mixture.build_matrix` of a position is ln(p_g / q).
    """

    window: int
    sums: IntArray
    is_heard: BoolArray
    terms: FloatArray

    def select_centres(self, table: PosteriorTable) -> IntArray:
        """Return the board's decision for each window."""
        return table.select_centres(self.sums, self.window, self.is_heard)

    def compute_ratios(
        self, matrix: NDArray[Any], order: IntArray
    ) -> Iterator[tuple[IntArray, NDArray[np.float32]]]:
        """Yield chunks of the row indices in `order`, with p_g / q of shape (rows, positions)."""
        for start in range(0, len(order), CHUNK_ROW_COUNT):
            rows = order[start : start + CHUNK_ROW_COUNT]
            yield rows, _exponentiate(self.terms[rows].astype(matrix.dtype) @ matrix)


@dataclass(frozen=True)
class Mixture:
    """The distribution q, with one component for each of some positions.

    Attributes:
        observation: The distribution of the window means at a position.
        points, weights: The components' positions and probabilities.
        max_ratio: An upper bound on p_g(y) / q(y), for every y and every g of `points`.
        variance: Of a component, as a multiple of the noise's.
        missing: The indices of the receivers that are not heard, or a number of receivers to
            draw at random for each window.
    """

    observation: WindowMeans
    points: FloatArray
    weights: FloatArray
    max_ratio: float
    variance: float = 1.0
    missing: tuple[int, ...] | int = ()

    @classmethod
    def from_uniform_weights(
        cls, observation: WindowMeans, points: FloatArray, missing_count: int
    ) -> Self:
        """Return the plain mixture of the p_g, whose ratios reach the number of `points`."""
        count = len(points)
        return cls(observation, points, np.full(count, 1 / count), count, 1.0, missing_count)

    @classmethod
    def from_min_ratio(
        cls, observation: WindowMeans, points: FloatArray, missing: tuple[int, ...] = ()
    ) -> Self:
        """Return a mixture with a small `max_ratio`, to which a certificate's cost is proportional.

        With K receivers heard, unit noise, and components of variance v > 1, means m_j and weights
        w_j, Jensen's inequality gives, for any distribution a on them and d_j = m_j - m_g,

            ln(p_g / q) <= KL(a || w) + E_a|d|^2 / 2v + |E_a d|^2 / (2v (v - 1)) + K ln(v) / 2.

        The best a is the posterior at the y that maximizes the ratio, which gradient descent
        approaches. Meanwhile, weight moves to the components with the largest bounds.
        """
        means = np.delete(observation.compute_mean_scores(points), missing, axis=1)
        means -= means.mean(axis=0)
        variance, norms = 1 + _EXCESS_VARIANCE / means.shape[1], (means**2).sum(axis=1)
        log_weights, peaks = np.zeros(len(points)), means
        for _ in range(_DESCENT_STEP_COUNT):
            weights = softmax(log_weights.round(2))  # rounded, so that every machine agrees
            posterior = softmax(np.log(weights) + (peaks @ means.T - norms / 2) / variance, axis=1)
            centroids = posterior @ means
            divergences = -entr(posterior).sum(axis=1) - posterior @ np.log(weights)
            spreads = posterior @ norms - 2 * (centroids * means).sum(axis=1) + norms
            offsets = ((centroids - means) ** 2).sum(axis=1) / (variance - 1)
            bounds = np.minimum(
                divergences + (spreads + offsets) / (2 * variance), -np.log(weights)
            )
            peaks = means + (peaks - centroids) / variance
            log_weights += (bounds - bounds.mean()) / 2
        max_ratio = math.exp(bounds.max()) * variance ** (means.shape[1] / 2)
        return cls(observation, points, weights, max_ratio, variance, missing)

    def build_matrix(self, points: FloatArray) -> NDArray[Any]:
        """Return a column for each of `points`, for `Windows.compute_ratios`."""
        scores = self.observation.compute_mean_scores(points)
        return _build_likelihood_matrix(scores - self._scores.mean(axis=0))

    def draw_windows(
        self,
        count: int,
        generator: np.random.RandomState,  # whose stream, unlike Generator's, NumPy never changes
    ) -> Windows:
        """Return `count` independent windows. Stored designs depend on the order of the draws."""
        observation, centroid = self.observation, self._scores.mean(axis=0)
        means = self._scores - centroid  # small numbers suit single precision
        matrix = _build_likelihood_matrix(means)
        matrix[:-1] /= self.variance
        matrix[-1] = np.log(self.weights)
        cumulative_weights = self.weights.cumsum()[:-1]
        chunks = []
        for start in range(0, count, CHUNK_ROW_COUNT):
            shape = min(CHUNK_ROW_COUNT, count - start), len(centroid)
            sources = cumulative_weights.searchsorted(generator.random_sample(shape[0]))
            scores = means[sources] + math.sqrt(self.variance) * generator.standard_normal(shape)
            is_heard = np.ones(shape, bool)
            if isinstance(self.missing, tuple):
                is_heard[:, self.missing] = False
            elif self.missing:
                is_heard = generator.random_sample(shape).argsort(axis=1) >= self.missing
            terms = np.hstack([scores * is_heard, is_heard, np.ones((shape[0], 1))])
            exponents = terms.astype(matrix.dtype) @ matrix
            maxima = exponents.max(axis=1, keepdims=True)
            exponents -= maxima
            excess = math.log(self.variance) - (1 - 1 / self.variance) * scores**2
            terms[:, -1] = (excess * is_heard).sum(axis=1) / 2 - maxima[:, 0]
            terms[:, -1] -= np.log(_exponentiate(exponents).sum(axis=1))
            sums = observation.round_to_sums((scores + centroid) * observation.deviations)
            chunks.append((sums, is_heard, terms))
        return Windows(observation.window, *map(np.concatenate, zip(*chunks, strict=True)))

    @cached_property
    def _scores(self) -> FloatArray:
        return self.observation.compute_mean_scores(self.points)


def _build_likelihood_matrix(means: FloatArray) -> NDArray[Any]:
    """Return the map from (y * is_heard, is_heard, c) to ln(p_g(y)) + |y|^2 / 2 + c."""
    is_small = (means**2).sum(axis=1).max() < _MAX_SINGLE_PRECISION_NORM
    matrix = np.vstack([means.T, -(means.T**2) / 2, np.ones(len(means))])
    return matrix.astype(np.float32 if is_small else np.float64)


def _exponentiate(exponents: NDArray[Any]) -> NDArray[np.float32]:
    """Return exp(`exponents`) in single precision, overwriting them if possible."""
    values = exponents.astype(np.float32, copy=False)
    return np.asarray(np.exp(values.clip(_MIN_LOG_RATIO, -_MIN_LOG_RATIO, out=values), out=values))
