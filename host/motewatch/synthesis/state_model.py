"""The distribution of a window's inputs in each state, widened by the drift to be expected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtri

from motewatch.calibration.drift_margin import DEVIATION_COUNT, estimate_drift_margin
from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.features.spectral import CODES_PER_DB, FALL_MARGIN_DB
from motewatch.stats.cross_validation import (
    FOLD_COUNT,
    build_fold_masks,
    compute_prediction_variance_limit,
)
from motewatch.synthesis.state_features import Candidate, get_sum_gain
from motewatch.tables.state_scores import MAX_GATE, MAX_INPUT_COUNT, NO_GATE, StateScores
from motewatch_core.feature_classifier import UNKNOWN_CELL

DRIFT_HORIZON_RATIO = 10  # the drift is extrapolated to this many times a state's recordings
# The risk is a mean over drifts, but it must hold for the one drift that a user gets.
DRIFT_SAFETY_FACTOR = 1.5
DRIFT_BIN_COUNT = 8  # means of consecutive windows, whose correlation is taken for the drift's
MAX_SCORED_DRIFT = 2  # in recorded standard deviations
WINSORIZED_FRACTION = 0.01
SHRINKAGE_WINDOWS = 4  # per input; with this many, the correlations are halved
SIMULATION_COUNT = 20_000
RULE_OF_THREE = 3  # an event absent from n windows may have a probability of 3 / n
GATE_PROBABILITY = 1e-3  # that a window of the widened model is outside its state's gate
OUTLIER_FRACTION = 0.01  # the furthest windows, which may widen a gate by MAX_OUTLIER_FACTOR
MAX_OUTLIER_FACTOR = 2
WINDOWS_PER_INPUT = 5
MAX_OPTIONAL_INPUT_COUNT = 16  # no optional input is added to this many
MIN_OVERLAP_REDUCTION = 0.1
NEGLIGIBLE_OVERLAP = 1e-6


@dataclass(frozen=True, eq=False)
class StateWindows:
    """The recorded windows of one state.

    Attributes:
        vectors: A row for each window, in order of time, and a column for each input.
        groups: The group of each window, from 0. Cross-validation holds out whole groups.
        drifts: For each input, the standard deviation that future drift adds in quadrature.
        gate_drifts: The part of it that the gate admits. A magnitude that moves like a random walk
            is a change in the machine, for which `unknown` is the correct answer.
    """

    vectors: FloatArray
    groups: IntArray
    drifts: FloatArray
    gate_drifts: FloatArray

    @classmethod
    def from_recordings(
        cls,
        vectors: FloatArray,
        logs: IntArray,
        recordings: IntArray,
        candidates: Sequence[Candidate],
        window: int,
    ) -> Self:
        """Estimate the drift of each input within and between recordings, and keep the larger.

        `logs` and `recordings` identify the origin of each window; a labelled log holds many
        recordings. Under FOLD_COUNT logs are taken for one time series, and under FOLD_COUNT
        recordings are grouped into consecutive thirds.
        """
        logs, groups = (np.unique_inverse(item).inverse_indices for item in (logs, recordings))
        series = vectors
        if logs.max() + 1 >= FOLD_COUNT:
            series = vectors - _compute_group_means(vectors, logs)[logs]
        margins = []
        for values, candidate in zip(series.T, candidates, strict=True):
            feature = candidate.feature
            margin = gate_margin = estimate_drift_margin(values, DRIFT_HORIZON_RATIO)
            if feature.is_magnitude:
                gate_margin = max(
                    estimate_drift_margin(values, DRIFT_HORIZON_RATIO, allows_random_walk=False),
                    FALL_MARGIN_DB * CODES_PER_DB * get_sum_gain(feature, window),
                )
            margins.append((max(DRIFT_SAFETY_FACTOR * margin, gate_margin), gate_margin))
        # A margin adds to the recorded standard deviation, and not to the variance.
        deviations = _winsorize_columns(series).std(axis=0)
        variances = (deviations + np.transpose(margins) / DEVIATION_COUNT) ** 2 - deviations**2
        if groups.max() + 1 < FOLD_COUNT:
            groups = np.arange(len(vectors)) * FOLD_COUNT // len(vectors)
        else:
            variances = np.maximum(variances, _estimate_unseen_variances(vectors, groups))
        return cls(vectors, groups, *np.sqrt(variances))

    def select_inputs(self, columns: list[int]) -> StateWindows:
        drifts = self.drifts[columns], self.gate_drifts[columns]
        return StateWindows(self.vectors[:, columns], self.groups, *drifts)

    def get_fold_mask(self, fold: int) -> BoolArray:
        """Return whether `fold` holds out each window."""
        return build_fold_masks(int(self.groups.max()) + 1)[fold][self.groups]

    @cached_property
    def _inliers(self) -> FloatArray:
        return _winsorize_columns(self.vectors)

    @cached_property
    def mean(self) -> FloatArray:
        return np.asarray(self._inliers.mean(axis=0))

    @cached_property
    def recorded_covariance(self) -> FloatArray:
        """The sample covariance, shrunk towards its diagonal."""
        count, input_count = self.vectors.shape
        covariance = np.atleast_2d(np.cov(self._inliers, rowvar=False, ddof=0))
        shrinkage = SHRINKAGE_WINDOWS * input_count / (count + SHRINKAGE_WINDOWS * input_count)
        return np.asarray((1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal()))

    @cached_property
    def kernel_covariance(self) -> FloatArray:
        """The smoothing kernel: Silverman's rule of thumb, plus the optimism of a Gaussian fit."""
        count, input_count = self.vectors.shape
        ratio = (1.06 * count**-0.2) ** 2 + (input_count + 1) / count
        return np.asarray(ratio * self.recorded_covariance)

    def compute_unseen_covariance(self, drifts: FloatArray) -> FloatArray:
        """Return the covariance of what `drifts` and the kernel add to a recorded window."""
        bins = np.array_split(self._inliers - self.mean, min(DRIFT_BIN_COUNT, len(self.vectors)))
        means = np.array([rows.mean(axis=0) for rows in bins])
        means /= np.maximum(np.linalg.norm(means, axis=0), 1e-9)
        correlation = means.T @ means / 2  # shrunk, since it comes from few means
        np.fill_diagonal(correlation, 1)
        return np.asarray(correlation * np.outer(drifts, drifts) + self.kernel_covariance)

    def simulate_vectors(self, drifts: FloatArray, inflation: float = 1.0) -> FloatArray:
        """Return recorded windows plus Gaussian noise, a smoothed bootstrap with a fixed seed."""
        covariance = self.compute_unseen_covariance(drifts)
        rng = np.random.default_rng(0)
        rows = np.arange(SIMULATION_COUNT) * len(self.vectors) // SIMULATION_COUNT
        noise = rng.multivariate_normal(
            0 * self.mean, covariance, SIMULATION_COUNT, "ignore", method="eigh"
        )
        return np.asarray(self.mean + inflation * (self.vectors[rows] - self.mean + noise))


@dataclass(frozen=True)
class CellModel:
    """Scores, with each state's probability of `unknown`, and otherwise of each cell.

    Of K states, state k has row k of `probabilities` with drift, and row K + k without.
    """

    scores: StateScores
    unknown_probabilities: list[float]
    probabilities: FloatArray

    def compute_likelihood_errors(self) -> FloatArray:
        """Return each state's worst-case error if every window gets its likeliest state."""
        count = len(self.unknown_probabilities)
        is_decided = self.scores.list_cells()[0] == np.c_[:count]
        accuracies = (self.probabilities.reshape(2, count, -1) * is_decided).sum(axis=2).min(axis=0)
        return np.asarray(1 - accuracies * np.subtract(1, self.unknown_probabilities))


@dataclass(frozen=True)
class StateModel:
    """The windows of all states, on the selected inputs.

    Attributes:
        candidate_indices: The candidate that each input is.
        min_deviations: The least standard deviation of each input in a score.
        is_pooled: The inputs that all states score alike, so that only the gates depend on them.
        max_errors: Each state's limit, or None.
    """

    states: Sequence[StateWindows]
    candidate_indices: Sequence[int]
    min_deviations: FloatArray
    is_pooled: BoolArray
    max_errors: Sequence[float | None]

    @classmethod
    def from_candidates(
        cls,
        states: Sequence[StateWindows],
        candidates: Sequence[Candidate],
        max_errors: Sequence[float | None],
        pools_means: bool,
    ) -> Self:
        """Select the inputs. If `pools_means`, no channel's mean tells the states apart."""
        is_mean = np.array([not item.feature.is_magnitude for item in candidates])
        # What drifted in one state can drift in any.
        drifts: FloatArray = np.array([state.drifts for state in states], float).max(axis=0)
        states = [
            replace(state, drifts=drifts, gate_drifts=np.where(is_mean, drifts, state.gate_drifts))
            for state in states
        ]
        min_deviations = np.array([max(item.min_deviation, 1) for item in candidates])
        is_pooled = is_mean & pools_means
        distances = _compute_pair_distances(states, min_deviations) * ~is_pooled
        max_count = min(len(state.vectors) for state in states) // WINDOWS_PER_INPUT
        indices = _select_inputs(candidates, distances, min(max_count, MAX_OPTIONAL_INPUT_COUNT))
        states = [state.select_inputs(indices) for state in states]
        return cls(states, indices, min_deviations[indices], is_pooled[indices], max_errors)

    def exclude_fold(self, fold: int) -> StateModel:
        """Return the model of the windows that `fold` does not hold out."""
        masks = [~state.get_fold_mask(fold) for state in self.states]
        states = [
            replace(state, vectors=state.vectors[mask], groups=state.groups[mask])
            for state, mask in zip(self.states, masks, strict=True)
        ]
        return replace(self, states=states)

    def remove_drift(self) -> StateModel:
        """Return the model of the recorded windows alone."""
        zeros = np.zeros(len(self.candidate_indices))
        states = [replace(state, drifts=zeros, gate_drifts=zeros) for state in self.states]
        return replace(self, states=states)

    def fit_scores(self, gates: Sequence[int]) -> StateScores:
        return StateScores.from_gaussians(*self._fit_gaussians(), gates)

    def fit_cells(self, inflation: float = 1.0) -> CellModel:
        """Fit the scores and gates, and count the cells of simulated windows of each state.

        With n recorded windows, RULE_OF_THREE / n is added to the probability of `unknown`, and as
        much is spread over the cells in which the state is one of the two likeliest. A state whose
        `max_error` leaves no room for `unknown` gets no gate.

        Args:
            inflation: The factor on the deviation of every window from its state's mean.
        """
        means, covariances = self._fit_gaussians()
        samples = [state.simulate_vectors(state.gate_drifts, inflation) for state in self.states]
        counts = [min(len(state.vectors), SIMULATION_COUNT) for state in self.states]
        gates = list(map(_fit_gate, samples, means, covariances, self.max_errors, strict=True))
        scores = StateScores.from_gaussians(means, covariances, gates)
        unknown_probabilities = []
        for index, (vectors, count) in enumerate(zip(samples, counts, strict=True)):
            unknown = np.mean(scores.find_cells(vectors) == UNKNOWN_CELL) + RULE_OF_THREE / count
            unknown_probabilities.append(round(float(unknown), 6))
            if unknown > (self.max_errors[index] or np.inf) / 2:
                gates[index] = NO_GATE
        if NO_GATE in gates:
            scores = StateScores.from_gaussians(means, covariances, gates)
            unknown_probabilities = [0.0] * len(gates)
        nearest, runner_up, margins = scores.list_cells()
        is_possible = (nearest != runner_up) | (margins == 0)
        rows = []
        for has_drift in (True, False):
            for index, state in enumerate(self.states):
                vectors = state.simulate_vectors(has_drift * state.drifts, inflation**has_drift)
                cells = scores.find_cells(vectors)
                cells = cells[cells != UNKNOWN_CELL]
                floor = np.where(nearest == index, 1, (runner_up == index) / (2 + margins**2))
                floor *= is_possible * RULE_OF_THREE / min(counts) / floor[is_possible].sum()
                row = np.bincount(cells, minlength=len(floor)) / max(len(cells), 1) + floor
                rows.append(row / row.sum())
        return CellModel(scores, unknown_probabilities, np.array(rows))

    def _fit_gaussians(self) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return the mean and covariance of each state's score.

        The drift in a score is limited. An extrapolation far beyond the recordings belongs in the
        risk, but in a score it would discard the input that separates the recorded states. It is
        equal in all states, since unequal estimates would pass for a difference between them.
        """
        means = np.array([state.mean for state in self.states])
        deviations = np.sqrt([state.recorded_covariance.diagonal() for state in self.states])
        drifts = np.max([state.gate_drifts for state in self.states], axis=0)
        drifts = np.minimum(drifts, MAX_SCORED_DRIFT * deviations.max(axis=0))
        covariances = np.array(
            [s.recorded_covariance + s.compute_unseen_covariance(drifts) for s in self.states]
        )
        covariances += np.diag(self.min_deviations**2)
        for index in np.flatnonzero(self.is_pooled):
            low, high = means[:, index].min(), means[:, index].max()
            variance = covariances[:, index, index].max() + ((high - low) / 2) ** 2
            covariances[:, index] = covariances[:, :, index] = 0
            means[:, index], covariances[:, index, index] = (low + high) / 2, variance
        return list(means), list(covariances)


def _fit_gate(
    vectors: FloatArray, mean: FloatArray, covariance: FloatArray, max_error: float | None
) -> int:
    """Return a squared Mahalanobis distance that hardly any of a state's `vectors` reach."""
    whitened = (vectors - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    distances = (whitened**2).sum(axis=1)
    probability = min(GATE_PROBABILITY, (max_error or 1) / 4)
    bulk, tail = np.quantile(distances, [1 - OUTLIER_FRACTION, 1 - probability])
    tail = tail if max_error else min(tail, MAX_OUTLIER_FACTOR * bulk)
    return int(np.ceil(min(max(chdtri(len(mean), probability), tail), MAX_GATE)))


def _winsorize_columns(vectors: FloatArray) -> FloatArray:
    probabilities = [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION]
    return np.asarray(vectors.clip(*np.quantile(vectors, probabilities, axis=0, method="nearest")))


def _compute_group_means(vectors: FloatArray, groups: IntArray) -> FloatArray:
    sums = np.array([np.bincount(groups, values) for values in vectors.T])
    return np.asarray(sums / np.bincount(groups)).T


def _estimate_unseen_variances(vectors: FloatArray, groups: IntArray) -> FloatArray:
    """Return the variance by which new recordings' means may exceed the recorded scatter."""
    counts = np.bincount(groups)
    means = _compute_group_means(vectors, groups)
    within = ((vectors - means[groups]) ** 2).sum(axis=0) / max(len(vectors) - len(counts), 1)
    between = (means.var(axis=0, ddof=1) - within * np.mean(1 / counts)).clip(0)
    ratio = compute_prediction_variance_limit(len(counts) - 1, len(counts), 1)
    return np.asarray((ratio - 1) * between)


def _compute_pair_distances(
    states: Sequence[StateWindows], min_deviations: FloatArray
) -> FloatArray:
    """Return the Bhattacharyya distance of each pair of states (rows) on each input (columns)."""
    means = np.array([state.mean for state in states])
    variances = np.array([s.recorded_covariance.diagonal() + s.gate_drifts**2 for s in states])
    variances += min_deviations**2
    first, second = np.triu_indices(len(states), 1)
    sums, products = variances[first] + variances[second], variances[first] * variances[second]
    shifts = (means[first] - means[second]) ** 2
    return np.asarray(shifts / (4 * sums) + np.log(sums**2 / (4 * products)) / 4)


def _select_inputs(
    candidates: Sequence[Candidate], distances: FloatArray, max_count: int
) -> list[int]:
    """Return the primary inputs, those that most reduce the overlap of states, and wide bands.

    The overlap is the sum over pairs of exp(-distance), Bhattacharyya's bound on their errors.
    """
    ranking = np.argsort(-distances.max(axis=0), kind="stable").tolist()
    selected = [index for index in ranking if candidates[index].role == "primary"][:MAX_INPUT_COUNT]
    while len(selected) < max_count:
        overlaps = np.exp(-distances[:, selected].sum(axis=1))
        overlaps *= overlaps > NEGLIGIBLE_OVERLAP
        reductions = -np.expm1(-distances)
        gains = overlaps @ np.where(reductions > MIN_OVERLAP_REDUCTION, reductions, 0)
        gains[selected] = 0
        if not gains.any():
            break
        selected.append(int(gains.argmax()))
    wide = [
        index for index in ranking if candidates[index].role == "wide" and index not in selected
    ]
    return sorted(selected + wide[: max(max_count - len(selected), 0)])
