"""The interface of a decision algorithm."""

from motewatch_core.viper import const

TYPE_CHECKING = const(False)  # a constant, so that the compiler omits the block
if TYPE_CHECKING:
    from array import array
    from typing import Any


class DecisionAlgorithm:
    """The interface between a detector and a kind of design.

    A subclass is built as `Class(settings, load_kernels, capacity)`, and does not allocate after
    that. `capacity` is the largest `end` that it will be given.
    """

    STATE_FIELDS: "tuple[str, ...]" = ()  # the other attributes that change; see `saved_state`

    # A method that returns to the initial state. Without one, a reset builds a new algorithm, so
    # the settings stay in memory.
    reset_state: "Any" = None

    outcome = 0  # the latest decision, as an index into the design's labels
    metric_value = 0  # in thousandths, for designs that report a running metric
    is_alarm_active = False
    is_learning = False  # True while `baseline_alarm` estimates a baseline
    supports_blocks = True  # False if processing a block would delay a board's next sample

    def find_decision(self, codes: "array[int]", start: int, end: int) -> int:
        """Process codes[start:end] up to the first that causes a decision.

        Return its index, with `outcome` set, or `end` if there is none. With no feature extractor
        the indices count rows, each of one code per channel.
        """
        raise NotImplementedError

    def restart_features(self) -> None:
        """Discard what must not span a gap in the samples, such as a prediction."""

    def get_evidence_percent(self) -> int:
        """Return the statistic as a percentage of the alarm threshold, or -1 if there is none.

        The result is 100 during an alarm, and from 0 to 99 otherwise.
        """
        return -1


def compute_percent(statistic: int, threshold: int) -> int:
    """Return 100 * statistic / threshold, clamped to 0..99, using only small integers."""
    if statistic <= 0 or statistic >= threshold:
        return 0 if statistic <= 0 else 99
    if threshold >> 23:
        statistic >>= 7
        threshold >>= 7
    return min(100 * statistic // threshold, 99)
