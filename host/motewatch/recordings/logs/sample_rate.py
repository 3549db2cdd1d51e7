"""Estimate the sample rate of a series, and classify its timing as regular or irregular."""

from dataclasses import dataclass

import numpy as np

from motewatch.common.array_types import FloatArray

RATE_ESTIMATE_ROW_COUNT = 20_000  # determines the rate to more digits than are kept
RATE_TOLERANCE = 0.2  # the relative difference above which two rates contradict each other
_MAX_JITTER_S = 0.1  # of timestamps that a serial monitor adds
_MAX_HOLD_EXPANSION = 50  # held samples per row, when no rate is specified


@dataclass(frozen=True)
class RateEstimate:
    rate_hz: float | None
    """For irregular rows, the default rate at which they are held."""
    is_descending: bool = False
    is_irregular: bool = False


def estimate_sample_rate(times_s: FloatArray, values: FloatArray) -> RateEstimate:
    """Estimate the rate of rows with times `times_s` and `values` (rows by channels).

    The rate of regular rows is the reciprocal of their mean interval, without pauses, reboots and
    lost rows. That of irregular rows resolves 90% of their intervals. It is None if the time does
    not advance.
    """
    intervals = np.diff(times_s)
    intervals = intervals[np.isfinite(intervals)]
    is_descending = bool(np.sum(intervals < 0) > 4 * np.sum(intervals > 0) + 1)
    intervals = -intervals if is_descending else intervals
    positive = intervals[intervals > 0]
    if not len(positive):
        return RateEstimate(None)
    has_repeated_times = np.mean(intervals == 0) >= 0.3  # a clock coarser than the interval
    is_irregular = not has_repeated_times and (
        _has_irregular_intervals(positive) or _is_written_on_change(positive, values)
    )
    if is_irregular:
        short_interval_s = np.quantile(positive, 0.1, method="lower")
        interval_s = float(max(short_interval_s, positive.mean() / _MAX_HOLD_EXPANSION))
    else:
        interval_s = _estimate_interval(intervals)
    # Four digits are finer than a board's clock, and round 59.9998 s to a minute.
    rate_hz = 1 / float(f"{interval_s:.4g}") if interval_s > 1 else float(f"{1 / interval_s:.4g}")
    return RateEstimate(rate_hz, is_descending, is_irregular)


def are_rates_equal(rate_hz: float, reference_hz: float) -> bool:
    """Return True if `rate_hz` is within RATE_TOLERANCE of `reference_hz`."""
    return abs(rate_hz / reference_hz - 1) <= RATE_TOLERANCE


def _has_irregular_intervals(intervals: FloatArray) -> bool:
    """Return True unless jitter, clock resolution or some lost rows explain the intervals."""
    low, median, high = np.quantile(intervals, [0.05, 0.5, 0.95], method="nearest")
    return bool(
        len(intervals) >= 5
        and np.mean(np.abs(intervals - median) <= 0.3 * median) < 0.6
        and high > max(2.01 * low, low + _MAX_JITTER_S)
    )


def _is_written_on_change(intervals: FloatArray, values: FloatArray) -> bool:
    """Return True if polls are often skipped, and no value repeats though many should."""
    median = np.median(intervals)
    if median < 0.5 or np.mean(intervals > 1.5 * median) < 0.1:
        return False
    if (values[1:] == values[:-1]).all(axis=1).any():
        return False
    counts = np.unique(values, axis=0, return_counts=True)[1]
    expected_repeat_count = np.sum(counts * (counts - 1)) / len(values)
    return bool(expected_repeat_count >= 5)


def _estimate_interval(intervals: FloatArray) -> float:
    """Return the mean interval between regular rows, excluding reboots, pauses and lost rows."""
    ticks = np.flatnonzero(intervals > 0)
    if len(ticks) > 1 and 2 * len(ticks) <= len(intervals):
        # Rows share timestamps, and the first and last timestamps have only some of their rows.
        intervals = intervals[ticks[0] + 1 : ticks[-1] + 1]
    intervals = intervals[intervals >= 0]
    median = np.median(intervals[intervals > 0])
    early_fraction = np.mean(intervals < median / 2)
    late_fraction = np.mean(intervals > 1.5 * median)
    if late_fraction < 0.25 and early_fraction <= late_fraction / 4:
        # No early rows compensate for the late ones, so the late ones follow lost rows.
        return float(intervals[intervals <= 1.5 * median].mean())
    max_interval = 5 * np.quantile(intervals[intervals > 0], 0.9, method="lower")
    return float(intervals[intervals <= max_interval].mean())
