"""The monitor of release 0.1.0, which its design files still run. New designs use `mixture`.

Each table is q_k = exp(score), with mean at most 1 on the normal class, and so is any mixture
q = sum w_k q_k. The update w_k <- w_k (1 - gain + gain q_k / q) keeps the weights positive, so
lambda stays in R(f, c) with no projection. This is the only algorithm that uses floats.
The names of this module and of `Monitor` are stored in images and hashed.
"""

from math import exp, log

from motewatch_core.algorithm import DecisionAlgorithm
from motewatch_core.steps import CusumAccumulator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from array import array
    from typing import Any

    from motewatch_core.native import KernelLoader

# Lower bounds that keep the detection delay independent of how long the input has been normal.
MIN_GAIN = 1 / 16
MIN_WEIGHT = 1 / 512
AVERAGING_LENGTH = 256  # samples in the estimate of the divergence L
CLEAR_FRACTION = 1 / 4  # of that estimate: scores below it count towards clearing the alarm
ROUNDING_NATS = 1e-4  # subtracted from each score; far above single precision's rounding error


class Monitor(DecisionAlgorithm):
    """Alarm (outcome k, the table of largest weight) when the mixture's CUSUM reaches a threshold.

    `metric_value` is 1000 times the estimate of L. The alarm clears by a CUSUM of
    CLEAR_FRACTION * min(L, 1) - score.
    """

    STATE_FIELDS = ("weights", "gain", "sample_count", "cusum_statistic", "divergence")
    supports_blocks = False

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.accumulators = [CusumAccumulator(table, load_kernels) for table in settings["tables"]]
        self.nats_per_count: float = settings["nats_per_count"]
        self.threshold = self.accumulators[0].threshold * self.nats_per_count
        self.clear_threshold_multiplier: float = settings["patience"]
        count = len(self.accumulators) + 1  # the last component is q = 1, for normal input
        self.weights = [1 / count] * count
        self.terms = list(self.weights)  # w_k q_k
        self.gain = 0.0
        self.sample_count = 0
        self.cusum_statistic = 0.0
        self.divergence = 0.0

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        while start < end:
            score = self._score_and_update_weights(codes, start)
            self.divergence += (score - self.divergence) / self.sample_count
            self.metric_value = int(1000 * self.divergence) if self.divergence > 0 else 0
            if self._update_cusum(score):
                break
            start += 1
        return start

    def get_evidence_percent(self) -> int:
        return 100 if self.is_alarm_active else int(100 * self.cusum_statistic / self.threshold)

    def _score_and_update_weights(self, codes: "array[int]", i: int) -> float:
        """Return log q(codes[i]). Float operations allocate on a board, so they are minimized."""
        accumulators, weights, terms = self.accumulators, self.weights, self.terms
        nats_per_count = self.nats_per_count
        count = len(accumulators)
        for k in range(count):
            score = accumulators[k].sum_scores(codes, i, i + 1)
            terms[k] = weights[k] * exp(nats_per_count * score)
        terms[count] = weights[count]
        mixture, total_weight = sum(terms), sum(weights)
        if self.sample_count < AVERAGING_LENGTH:
            self.sample_count += 1
            self.gain = max((self.sample_count + 3) ** -0.7, MIN_GAIN)
        weight_factor, term_factor = (1 - self.gain) / total_weight, self.gain / mixture
        for k in range(count + 1):
            weight = weight_factor * weights[k] + term_factor * terms[k]
            weights[k] = weight if weight > MIN_WEIGHT else MIN_WEIGHT
        return log(mixture / total_weight) - ROUNDING_NATS

    def _update_cusum(self, score: float) -> bool:
        """Return True if the alarm was raised or cleared."""
        if self.is_alarm_active:
            score = min(self.divergence, 1.0) * CLEAR_FRACTION - score
            score /= self.clear_threshold_multiplier
        self.cusum_statistic = max(self.cusum_statistic + score, 0.0)
        if self.cusum_statistic < self.threshold:
            return False
        self.cusum_statistic = 0.0
        self.is_alarm_active = not self.is_alarm_active
        self.outcome = len(self.accumulators)
        if self.is_alarm_active:
            self.outcome = max(range(len(self.accumulators)), key=lambda k: self.weights[k])
        else:
            self.sample_count = self.metric_value = 0  # restart the estimate of L
        return True
