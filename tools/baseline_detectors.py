"""The detectors that motewatch is compared with, each tuned to a dataset's false-alarm target."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numba
import numpy as np
from numpy.typing import NDArray
from river.drift import ADWIN
from scipy.signal import lfilter
from sklearn.ensemble import IsolationForest

from motewatch.evaluation import Alarm, Evaluation, score_alarms
from tools.datasets import MAX_ALARM_TIME_FRACTION, Dataset
from tools.signals import FloatArray

MIN_ALARM_GAP = 100  # samples; detections that are closer than this count as one alarm
WARM_UP_COUNT = 1000  # normal samples that precede each recording, for detectors that adapt
ADWIN_CLOCK = 4  # samples between its tests; river's 32 would add to every delay
MAX_ADWIN_NATS = 690  # -log of the smallest delta that a float holds
PAGE_HINKLEY_MIN_COUNT = 30  # river's min_instances
MIN_THRESHOLD, MAX_THRESHOLD = 2**-4, 2**40
NO_LIMIT = 2**62
COVARIANCE_RIDGE = 1e-6

Indices = NDArray[np.intp]
Transform = Callable[[FloatArray], FloatArray]
DetectionFinder = Callable[[FloatArray, float, int], Indices]
"""Takes statistics, a threshold, and the number of alarms past which it may stop early."""


@dataclass(frozen=True)
class Inputs:
    """A dataset as z-scores of its normal training data, with one column for each channel."""

    dataset: Dataset
    is_differenced: bool = False  # the inputs are the absolute changes between samples

    def _extract_values(self, readings: FloatArray) -> FloatArray:
        if not self.is_differenced:
            return readings
        return np.abs(np.diff(readings, axis=0, prepend=readings[:1]))

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        values = np.concatenate([self._extract_values(item) for item in self.dataset.normal])
        return values.mean(axis=0), values.std(axis=0)

    def compute_z_scores(self, readings: FloatArray) -> FloatArray:
        return (self._extract_values(readings) - self._moments[0]) / self._moments[1]

    @cached_property
    def normal(self) -> list[FloatArray]:
        return [self.compute_z_scores(readings) for readings in self.dataset.normal]

    @cached_property
    def warm_up(self) -> FloatArray:
        """The end of the long normal recording whose mean is closest to the overall mean."""
        min_length = min(WARM_UP_COUNT, max(map(len, self.normal)))
        candidates = [values for values in self.normal if len(values) >= min_length]
        return min(candidates, key=lambda values: abs(values.mean()))[-WARM_UP_COUNT:]


@dataclass(frozen=True)
class Detector:
    """A detector without its threshold.

    Attributes:
        compute_statistics: Maps z-scores to what `find_detections` takes, one row for each sample.
        needs_warm_up: It estimates normal operation from what it has seen.
        bisection_count: The steps that refine its threshold, from a factor of 2.
    """

    compute_statistics: Transform
    find_detections: DetectionFinder
    needs_warm_up: bool = False
    bisection_count: int = 8


def merge_detections(indices: Indices) -> list[Alarm]:
    """Merge detections at most MIN_ALARM_GAP apart. An alarm ends a sample after its last one."""
    starts = indices[np.diff(indices, prepend=-np.inf) > MIN_ALARM_GAP] + 1
    ends = indices[np.diff(indices, append=np.inf) > MIN_ALARM_GAP] + 2
    return list(map(Alarm, starts.tolist(), ends.tolist(), strict=True))


def evaluate_detector(detector: Detector, inputs: Inputs) -> Evaluation:
    """Score `detector` on the test recordings, at the lowest threshold that meets the target.

    The threshold is chosen with hindsight: the normal samples of the training and test recordings
    together raise no more alarms than the target allows, and are in alarm for under 1% of the time.
    """
    warm_up = inputs.warm_up[: None if detector.needs_warm_up else 0]
    recordings = [
        (values, np.ones(len(values), bool), np.zeros(len(values), bool), "")
        for values in inputs.normal
    ] + [
        (inputs.compute_z_scores(log.values), log.labels.normal, log.labels.fault, str(log.path))
        for log in inputs.dataset.tests
    ]
    statistics = [detector.compute_statistics(np.vstack([warm_up, r[0]])) for r in recordings]
    normal_counts = [int(recording[1].sum()) for recording in recordings]
    max_count = int(sum(normal_counts[len(inputs.normal) :]) / inputs.dataset.target_arl)

    @cache
    def score_recording(index: int, threshold: float) -> Evaluation:
        # A search stops early only past `max_count` alarms, where the threshold is rejected.
        stop_count = max_count if normal_counts[index] == len(recordings[index][0]) else NO_LIMIT
        indices = detector.find_detections(statistics[index], threshold, stop_count)
        alarms = merge_detections(indices[indices >= len(warm_up)] - len(warm_up))
        return score_alarms(alarms, *recordings[index][1:])

    def meets_target(threshold: float) -> bool:
        total = Evaluation()
        for index in np.flatnonzero(normal_counts):
            total += score_recording(index, threshold)
            is_latched = total.alarm_sample_count >= MAX_ALARM_TIME_FRACTION * sum(normal_counts)
            if total.false_alarm_count > max_count or is_latched:
                return False
        return True

    threshold = find_lowest_threshold(meets_target, detector.bisection_count)
    test_indices = range(len(inputs.normal), len(recordings))
    return sum((score_recording(index, threshold) for index in test_indices), Evaluation())


def find_lowest_threshold(meets_target: Callable[[float], bool], bisection_count: int) -> float:
    """Double the threshold until it meets the target, then bisect. Low ones fail quickly."""
    high = MIN_THRESHOLD
    while high < MAX_THRESHOLD and not meets_target(high):
        high *= 2
    low = high / 2
    for _ in range(bisection_count):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if meets_target(middle) else (middle, high)
    return high


def _find_exceedances(statistics: FloatArray, threshold: float, stop_count: int) -> Indices:
    return np.flatnonzero(statistics > threshold)


@numba.njit(cache=True)
def run_cusum(scores: FloatArray, threshold: float, stop_count: int) -> Indices:
    """Return the rows where S = max(0, S + score) exceeds `threshold` in any column of `scores`.

    Every S restarts from 0 at a detection. Reference: Page, Continuous inspection schemes (1954).
    """
    is_detection, totals = np.zeros(len(scores), np.bool_), np.zeros(scores.shape[1])
    for row in range(len(scores)):
        for column in range(len(totals)):
            totals[column] = max(totals[column] + scores[row, column], 0.0)
            if totals[column] > threshold:
                is_detection[row] = True
        if is_detection[row]:
            totals[:] = 0
    return np.flatnonzero(is_detection)


@numba.njit(cache=True)
def run_page_hinkley(
    values: FloatArray, threshold: float, stop_count: int, delta: float, alpha: float
) -> Indices:
    """Return the rows where river's two-sided PageHinkley detects a drift in any column.

    This is a compiled equivalent, tested against river, which is too slow for a threshold search.
    """
    is_detection = np.zeros(len(values), np.bool_)
    for column in range(values.shape[1]):
        count, mean, rise, fall, min_rise, max_fall = 0, 0.0, 0.0, 0.0, np.inf, -np.inf
        for row in range(len(values)):
            count += 1
            mean += (values[row, column] - mean) / count
            deviation = values[row, column] - mean
            rise, fall = alpha * rise + deviation - delta, alpha * fall + deviation + delta
            min_rise, max_fall = min(min_rise, rise), max(max_fall, fall)
            statistic = max(rise - min_rise, max_fall - fall)
            if count >= PAGE_HINKLEY_MIN_COUNT and statistic > threshold:
                is_detection[row] = True
                count, mean, rise, fall, min_rise, max_fall = 0, 0.0, 0.0, 0.0, np.inf, -np.inf
    return np.flatnonzero(is_detection)


def run_adwin(values: FloatArray, threshold: float, stop_count: int) -> Indices:
    """Run river's ADWIN on each column with delta = exp(-threshold), up to `stop_count` alarms.

    Past the smallest delta, a higher threshold scales the input down, which widens ADWIN's bound.
    """
    nats, rows = min(threshold, MAX_ADWIN_NATS), []
    for column in values.T:
        detector = ADWIN(math.exp(-nats), clock=ADWIN_CLOCK)
        alarm_count, last_row = 0, WARM_UP_COUNT
        for row, value in enumerate(memoryview(column * (nats / threshold))):
            detector.update(value)
            if detector.drift_detected:
                alarm_count += row - last_row > MIN_ALARM_GAP
                last_row = max(row, last_row)
                rows.append(row)
                if alarm_count > stop_count:
                    return np.unique(rows)
    return np.unique(np.array(rows, np.intp))


def _compute_max_magnitude(values: FloatArray) -> FloatArray:
    return np.abs(values).max(axis=1)


def build_k_sigma(inputs: Inputs) -> Iterator[tuple[str, Detector]]:
    """Yield a two-sided limit on each channel and, for a recorded fault, a one-sided one."""
    yield "two-sided", Detector(_compute_max_magnitude, _find_exceedances)
    if inputs.dataset.faults:
        signs = np.sign(_compute_fault_moments(inputs)[0])
        yield "one-sided", Detector(lambda z: (z * signs).max(axis=1), _find_exceedances)


def build_ewma(inputs: Inputs) -> Iterator[tuple[str, Detector]]:
    """Yield a two-sided limit on each channel's exponentially weighted moving average."""

    def compute_statistics(weight: float, values: FloatArray) -> FloatArray:
        averages = lfilter([weight], [1, weight - 1], values, axis=0)
        return _compute_max_magnitude(averages) * math.sqrt((2 - weight) / weight)

    for weight in (0.2, 0.05, 0.01):
        yield f"weight {weight}", Detector(partial(compute_statistics, weight), _find_exceedances)


def _compute_fault_moments(inputs: Inputs) -> tuple[FloatArray, FloatArray]:
    values = np.concatenate([inputs.compute_z_scores(item) for item in inputs.dataset.faults])
    return values.mean(axis=0), values.std(axis=0)


def build_gaussian_cusum(inputs: Inputs) -> Iterator[tuple[str, Detector]]:
    """Yield CUSUMs of the log-likelihood ratios of Gaussian faults, on each channel."""

    def compute_scores(faults: Sequence[tuple[float, float]], z: FloatArray) -> FloatArray:
        return np.hstack([(z**2 - ((z - m) / s) ** 2) / 2 - np.log(s) for m, s in faults])

    variants = {f"shift of {size} sigma": [(size, 1), (-size, 1)] for size in (1, 3)}
    variants["shift of 2 sigma, or twice the noise"] = [(2, 1), (-2, 1), (0, 2)]
    if inputs.dataset.faults:
        mean, deviation = _compute_fault_moments(inputs)
        variants |= {"fitted to the fault": [(mean, deviation)], "the fault's shift": [(mean, 1)]}
    for name, faults in variants.items():
        yield name, Detector(partial(compute_scores, faults), run_cusum)


def build_page_hinkley(inputs: Inputs) -> Iterator[tuple[str, Detector]]:
    """Yield PageHinkley on each channel, with river's defaults and with larger allowances."""
    for delta, alpha in ((0.005, 0.9999), (0.5, 1.0), (1.5, 1.0)):
        find_detections = partial(run_page_hinkley, delta=delta, alpha=alpha)
        yield f"delta {delta}", Detector(np.asarray, find_detections, True, bisection_count=5)


def build_adwin(inputs: Inputs) -> Iterator[tuple[str, Detector]]:
    yield f"clock {ADWIN_CLOCK}", Detector(np.asarray, run_adwin, True, bisection_count=2)


def build_hotelling(inputs: Inputs) -> Iterator[tuple[str, Detector]]:
    """Yield a limit on the squared Mahalanobis distance, and a CUSUM of it less twice its mean."""
    values = np.concatenate(inputs.normal)
    channel_count = values.shape[1]
    precision = np.linalg.inv(
        values.T @ values / len(values) + COVARIANCE_RIDGE * np.eye(channel_count)
    )

    def compute_distances(z: FloatArray) -> FloatArray:
        return np.einsum("ij,ij->i", z @ precision, z)

    yield "limit", Detector(compute_distances, _find_exceedances)
    yield "CUSUM", Detector(lambda z: compute_distances(z)[:, None] - 2 * channel_count, run_cusum)


def build_isolation_forest(inputs: Inputs, block: int = 16) -> Iterator[tuple[str, Detector]]:
    """Yield a limit on the anomaly score of the channels' means and deviations in each block."""

    def extract_features(z: FloatArray) -> FloatArray:
        blocks = z[: len(z) // block * block].reshape(-1, block, z.shape[1])
        return np.hstack([blocks.mean(axis=1), blocks.std(axis=1)])

    training = np.concatenate([extract_features(values) for values in inputs.normal])
    forest = IsolationForest(random_state=0).fit(training)

    def compute_scores(z: FloatArray) -> FloatArray:
        scores = np.zeros(len(z))
        if len(z) >= block:
            scores[block - 1 :: block] = -forest.score_samples(extract_features(z))
        return scores

    yield f"blocks of {block}", Detector(compute_scores, _find_exceedances)


PEERS = {
    "k-sigma": build_k_sigma,
    "EWMA": build_ewma,
    "Gaussian CUSUM": build_gaussian_cusum,
    "PageHinkley": build_page_hinkley,
    "ADWIN": build_adwin,
    "Hotelling's T²": build_hotelling,
    "IsolationForest": build_isolation_forest,
}
