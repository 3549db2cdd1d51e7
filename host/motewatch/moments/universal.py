"""The universal (Hoeffding) test of Proposition 2.3, with a finite-sample threshold.

docs/pandit-meyn.md has the proof of the threshold.
"""

import bisect
import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from motewatch.common.errors import InputError, PromiseError
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law
from motewatch.moments.feasibility import get_preconditioner
from motewatch.moments.sanov import Divergence, divergence
from motewatch.moments.spaces import convert_points

_START_COUNT = 4  # peaks of the dominating function from which the search starts
_MAX_WINDOW = 1 << 48


@dataclass(frozen=True, eq=False)
class UniversalTest:
    """The test that declares a fault when L of a window's readings reaches `threshold`.

    Attributes:
        window: The number of readings per decision.
        threshold: In nats per reading.
        max_divergence: The largest L of any window, from `largest_divergence`.
    """

    normal: MomentClass
    window: int
    threshold: float
    max_divergence: float

    def is_fault(self, readings: ArrayLike) -> bool:
        """Return whether L of exactly `window` readings reaches the threshold."""
        points = convert_points(self.normal.space, readings)
        if len(points) != self.window:
            raise InputError(f"the test takes {self.window} readings, got {len(points)}")
        return divergence(self.normal, points).value >= self.threshold


def universal_threshold(normal: MomentClass, window: int, false_alarm_probability: float) -> float:
    """Return the threshold on L, in nats per reading, for a class with n features.

        threshold = (log(1 / p) + log binomial(N + n, n)) / N

    Args:
        normal: The class of each normal reading, given those before it.
        window: N, a positive integer.
        false_alarm_probability: p, per window, strictly between 0 and 1.
    """
    if not (window >= 1 and window == int(window)):
        raise InputError(f"window must be a positive integer, got {window}")
    if not 0 < false_alarm_probability < 1:
        raise InputError(
            f"false_alarm_probability must be between 0 and 1, got {false_alarm_probability:g}"
        )
    n = len(normal.features)
    return (math.log(math.comb(int(window) + n, n)) - math.log(false_alarm_probability)) / window


def universal_test(
    normal: MomentClass, window: int, false_alarm_probability: float
) -> UniversalTest:
    """Return the test of Proposition 2.3, which needs no fault class.

    The arguments and the equation are those of `universal_threshold`.

    Raises:
        PromiseError: No window of this length can reach the threshold. The message names the
            shortest length that can.
    """
    threshold = universal_threshold(normal, window, false_alarm_probability)
    max_divergence = largest_divergence(normal).value
    if max_divergence < threshold:
        min_window = 1 + bisect.bisect(
            range(1, _MAX_WINDOW),
            False,
            key=lambda n: universal_threshold(normal, n, false_alarm_probability) <= max_divergence,
        )
        remedy = f"use at least {min_window:,}" if max_divergence > 1e-6 else "tighten the class"
        raise PromiseError(
            f"a window of {window} readings can never fire: it needs a divergence of "
            f"{threshold:.4g}, and no readings are further than {max_divergence:.4g} from the "
            f"normal class; {remedy}"
        )
    return UniversalTest(normal, window, threshold, max_divergence)


def largest_divergence(moment_class: MomentClass) -> Divergence:
    """Return the maximum of L over all mu, in nats (Theorem 1.4 (iii)).

    L is convex, so its maximum is at a point mass. This is a local search, started from the
    points at which the class allows the least mass.
    """
    space, preconditioner = moment_class.space, get_preconditioner(moment_class)
    centre_points, candidates = preconditioner.centre.points, []
    starts = space.find_peaks(preconditioner.dominating_function, centre_points).points
    for start in starts[:_START_COUNT]:
        best = divergence(moment_class, Law([start]))
        while (peaks := space.find_peaks(best.q, centre_points)).max_height > 1.001 * math.exp(
            best.value + best.gap
        ):
            best = divergence(moment_class, Law(peaks.points[:1]))
        candidates.append(best)
    return max(candidates, key=lambda candidate: candidate.value)
