"""A lower confidence bound on the risk of every position estimator."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from motewatch.common.array_types import FloatArray
from motewatch.minimax.position_risk import SIGNIFICANCE_LEVEL
from motewatch.minimax.position_sampling import Mixture
from motewatch.minimax.posterior_table import WindowMeans
from motewatch.minimax.sets import ParameterSet, Region
from motewatch.minimax.table import Prior

_SEED = 0
_FINITE_SAMPLE_COUNT = 1 << 18
_REGION_SAMPLE_COUNT = 1 << 15
_BATCH_SIZE = 1 << 13
_BLOCK_COUNT = 340
_CENTRES_PER_BLOCK_SIDE = 28

_Masses = NDArray[np.float32]


def bound_bayes_risk(
    observation: WindowMeans, parameters: ParameterSet, prior: Prior, epsilon: float
) -> float:
    """Return a lower confidence bound on the risk of every rule that sees the window means.

    The Bayes risk E[1 - max over balls of the ball's posterior probability] bounds the minimax
    risk from below (Theorem 4.1). The margin is the empirical Bernstein bound of Maurer and
    Pontil, sqrt(2 V L / n) + 7 L / (3 (n - 1)), for sample variance V and L = ln(2 / delta).
    """
    mixture = Mixture(observation, prior.points, prior.weights, 1 / prior.weights.min())
    matrix, generator = mixture.build_matrix(prior.points), np.random.RandomState(_SEED)
    count = _REGION_SAMPLE_COUNT if isinstance(parameters, Region) else _FINITE_SAMPLE_COUNT
    bound_masses = _build_mass_bound(parameters, prior.points, epsilon)
    masses = []
    for _ in range(count // _BATCH_SIZE):
        chunks = mixture.draw_windows(_BATCH_SIZE, generator).compute_ratios(
            matrix, np.arange(_BATCH_SIZE)
        )
        posterior = np.vstack([ratios for _, ratios in chunks])
        posterior *= prior.weights.astype(np.float32)
        masses.append(bound_masses(posterior))
    losses, log_odds = 1 - np.concatenate(masses, dtype=float), math.log(2 / SIGNIFICANCE_LEVEL)
    margin = math.sqrt(2 * losses.var(ddof=1) * log_odds / count) + 7 * log_odds / (3 * count - 3)
    return max(float(losses.mean()) - margin, 0.0)


def _build_mass_bound(
    parameters: ParameterSet, points: FloatArray, epsilon: float
) -> Callable[[_Masses], _Masses]:
    """Return a function from rows of weights on `points` to the most weight in any ball."""
    if isinstance(parameters, Region):
        return lambda weights: bound_disc_masses(weights, points, parameters, epsilon)
    coverage = parameters.enumerate_balls(points, epsilon).astype(np.float32)
    return lambda weights: (weights @ coverage).max(axis=1)


def bound_disc_masses(
    weights: _Masses, points: FloatArray, region: Region, epsilon: float
) -> _Masses:
    """Return, for each row of `weights` on `points`, an upper bound on the weight in any disc.

    A disc is contained in the disc about the nearest point of a fine lattice, enlarged by half of
    the lattice's diagonal. By branch and bound, a block of that lattice is searched only for the
    rows whose weight within reach of the block exceeds that of the best disc so far.
    """
    corners, sides = region.build_lattice(_BLOCK_COUNT)
    blocks = corners[(corners + sides / 2 < corners[-1]).all(axis=1)] + sides / 2
    steps = (np.arange(_CENTRES_PER_BLOCK_SIDE) + 0.5) / _CENTRES_PER_BLOCK_SIDE - 0.5
    offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) * sides
    reach, distances = float(np.linalg.norm(sides)) / 2, cdist(points, blocks)
    radius = epsilon + reach / _CENTRES_PER_BLOCK_SIDE
    is_inside, is_reached = distances <= epsilon - reach, distances <= epsilon + reach
    inside_masses = weights @ is_inside.astype(np.float32)
    reached_masses = weights @ is_reached.astype(np.float32)
    best_masses = (weights @ (distances <= epsilon).astype(np.float32)).max(axis=1)
    for index, block in enumerate(blocks):
        rows = np.flatnonzero(reached_masses[:, index] > best_masses)
        if len(rows):
            ring = np.flatnonzero(is_reached[:, index] & ~is_inside[:, index])
            coverage = (cdist(points[ring], block + offsets) <= radius).astype(np.float32)
            masses = (weights[np.ix_(rows, ring)] @ coverage).max(axis=1)
            best_masses[rows] = np.maximum(best_masses[rows], inside_masses[rows, index] + masses)
    return np.asarray(best_masses)
