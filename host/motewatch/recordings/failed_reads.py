"""The tolerance for failed reads, from their rate in normal operation."""

import math
from collections.abc import Sequence

import numpy as np

from motewatch.common.array_types import BoolArray, IntArray
from motewatch.recordings.recording import MAX_SKIPPED_ROWS
from motewatch.schema.signal import MAX_FAILURE_SCORE, FailedReads
from motewatch.stats.cusum import compute_cusum
from motewatch_core.detector import VALID_READ_SCORE

FAULT_ODDS_RATIO = 10  # the odds of a failed read under a sensor fault, over the normal odds
TARGET_ARL = 1e9  # reads between false sensor faults
MIN_FRACTION = 1e-5  # bounds the scores
OBSERVED_MARGIN = 1.5  # times the largest CUSUM in the logs


def fit_failed_reads(failure_masks: Sequence[BoolArray]) -> FailedReads | None:
    """Return a Bernoulli CUSUM for an increase in the fraction p of isolated failed reads.

    With the odds ratio r, a failed read scores log(r / d) and a valid one -log(d), where
    d = 1 + (r - 1) p. For independent reads, a threshold of log(TARGET_ARL) gives at least that
    average run length. For reads that fail in runs, it is multiplied by the mean length of the run
    that a failed read belongs to.

    Args:
        failure_masks: for each log of normal operation, whether each read failed.

    Returns:
        The CUSUM, or None if there is no isolated failed read.

    Reference: M. R. Reynolds and Z. G. Stoumbos, "A CUSUM chart for monitoring a proportion when
    inspecting continuously", Journal of Quality Technology 31, 1999.
    """
    masks = [_remove_outages(mask) for mask in failure_masks if mask.any()]
    run_lengths = np.concatenate([np.zeros(0), *map(_find_run_lengths, masks)])
    if not (failed_count := run_lengths.sum()):
        return None
    valid_count = sum(np.count_nonzero(~mask) for mask in failure_masks)
    fraction = float(failed_count / (failed_count + valid_count))
    run_length = float((run_lengths**2).sum() / failed_count)
    # One standard error above the estimate, which may rest on a few runs.
    upper_fraction = fraction * (1 + math.sqrt(run_length / failed_count))
    upper_fraction = min(max(upper_fraction, MIN_FRACTION), (1 + fraction) / 2)
    valid_nats = math.log1p((FAULT_ODDS_RATIO - 1) * upper_fraction)
    score = max(int(VALID_READ_SCORE * (math.log(FAULT_ODDS_RATIO) / valid_nats - 1)), 1)
    threshold = max(
        VALID_READ_SCORE * run_length * math.log(TARGET_ARL) / valid_nats,
        OBSERVED_MARGIN * max(_compute_max_cusum(mask, score) for mask in masks),
    )
    return FailedReads(
        fraction=fraction, score=score, threshold=min(math.ceil(threshold), MAX_FAILURE_SCORE)
    )


def _find_run_lengths(mask: BoolArray) -> IntArray:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[1::2] - edges[::2]


def _remove_outages(mask: BoolArray) -> BoolArray:
    """Delete the long runs of failed reads, which must not be learned as normal."""
    run_lengths = _find_run_lengths(mask)
    is_outage = np.repeat(run_lengths > MAX_SKIPPED_ROWS, run_lengths)
    return np.delete(mask, np.flatnonzero(mask)[is_outage])


def _compute_max_cusum(mask: BoolArray, score: int) -> int:
    return int(compute_cusum(np.where(mask, score, -VALID_READ_SCORE)).max(initial=0))
