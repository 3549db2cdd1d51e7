"""The monitor: Pandit and Meyn's lambda, estimated online as a mixture of tables, in integers.

Table k holds ratios q_k whose mean is at most 1 on the normal class. A code scores log q, where

    q = w_0 + sum w_k q_k,    w_0 = 1 - sum w_k,

and then moves the weights towards the posterior: w_k <- w_k (1 - gain - leak + gain q_k / q) +
share. The share keeps the delay independent of how long the input has been normal.

Lorden's bound on false alarms needs only E[exp(score) | past] <= 1, and no rounding breaks that:

- The weights depend on earlier codes alone, so any values will do if none is negative.
- w_0 is not stored but is the remainder, so they add up to exactly 1. It stays positive because
  each product and the reciprocal of q are rounded down, and leak = (table count + 1) * share.
- The ratios and the logarithm are rounded down, and the threshold up. The penalty is at least 0.

The names of this module and of `MixtureMonitor` are stored in images and hashed.
"""

from array import array

from motewatch_core.algorithm import DecisionAlgorithm, compute_percent
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

# The state of `mixture_kernels.run_mixture` starts with these.
_STATISTIC = const(0)
_DIVERGENCE = const(1)
_CLEAR_LEVEL = const(2)
_EXCURSION_LENGTH = const(3)
_UPPER_SUM = const(4)
_LOWER_SUM = const(5)
_THRESHOLD = const(6)

_DIVERGENCE_BIAS = const(1 << 24)
_TOTAL_WEIGHT = const(1 << 14)
_INITIAL_SUM = const(1 << 29)  # so large that the kernel never clamps a sum at 0

# The outcomes.
_RISE = const(0)
_FALL = const(1)
_WIDER = const(2)
_NARROWER = const(3)
_CLEAR = const(4)


class MixtureMonitor(DecisionAlgorithm):
    """Alarm when the CUSUM of the mixture's scores reaches a threshold; then clear.

    `metric_value` is 1000 times the moving average of the scores, which estimates the divergence
    L. The alarm clears by a CUSUM of min(peak L, 1) / 4 - score.
    """

    STATE_FIELDS = ("state",)

    def __init__(
        self, settings: "dict[str, Any]", load_kernels: "KernelLoader", capacity: int
    ) -> None:
        self.kernel = load_kernels("mixture_kernels").run_mixture
        self.table: array[int] = settings["table"]
        self.min_distance: int = settings["min_distance"]
        self.max_distance: int = settings["max_distance"]
        count: int = settings["table_count"]
        state = [0, _DIVERGENCE_BIAS, 0, 0, 0, 0, settings["threshold"], settings["center"]]
        state += [settings["distance_limit"]] + settings["layout"] + [settings["penalty"], count]
        self.state = array("i", state + [_TOTAL_WEIGHT // (count + 1)] * count)

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        state = self.state
        index: int = self.kernel(start, 0, end, codes, self.table, state)
        divergence = (state[_DIVERGENCE] - _DIVERGENCE_BIAS) >> 8
        if index < end:
            state[_STATISTIC] = 0
            self.is_alarm_active = not self.is_alarm_active
            if self.is_alarm_active:
                self.outcome = self._find_direction()
                state[_CLEAR_LEVEL] = 1
            else:
                self.outcome = _CLEAR
                state[_CLEAR_LEVEL] = divergence = 0
                state[_DIVERGENCE] = _DIVERGENCE_BIAS
        self.metric_value = divergence * 1000 >> 12 if divergence > 0 else 0
        return index

    def get_statistic(self) -> int:
        """Return the CUSUM, in 2**-12 nats: that towards clearing, during an alarm."""
        return self.state[_STATISTIC]

    def sum_scores(self, codes: "array[int]", start: int, end: int) -> int:
        """Return the sum of up to 4096 scores, in 2**-12 nats. Disables `find_decision`."""
        state = self.state
        state[_STATISTIC], state[_THRESHOLD] = _INITIAL_SUM, MAX_SMALL_INT
        self.kernel(start, 0, end, codes, self.table, state)
        return state[_STATISTIC] - _INITIAL_SUM

    def get_evidence_percent(self) -> int:
        if self.is_alarm_active:
            return 100
        return compute_percent(self.state[_STATISTIC], self.state[_THRESHOLD])

    def _find_direction(self) -> int:
        """Name the change in the codes that raised the alarm.

        By the triangle inequality, a shift changes their mean distance from the center by at most
        its own size. A larger change is one of scale.
        """
        state = self.state
        upper, lower, length = state[_UPPER_SUM], state[_LOWER_SUM], state[_EXCURSION_LENGTH]
        shift = abs(upper - lower)
        if upper + lower - shift > length * self.max_distance:
            return _WIDER
        if upper + lower + shift < length * self.min_distance:
            return _NARROWER
        return _RISE if upper > lower else _FALL
