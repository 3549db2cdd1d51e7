"""Put one or more series on a common, uniform time axis."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.common.errors import InputError
from motewatch.recordings.logs.limits import check_shape
from motewatch.recordings.logs.log import Log
from motewatch.recordings.logs.sample_rate import are_rates_equal

_MAX_AGE_INTERVALS = 1.5  # after which a regular series' last sample no longer holds


def align_series(logs: Sequence[Log], hold_rate_hz: float | None) -> Log:
    """Join `logs` as the channels of one log.

    If any has irregular rows, all are held (zero-order hold) at `hold_rate_hz`, or by default at
    the highest of their rates. Regular series are sampled at the rows of the fastest.
    """
    first = logs[0]
    if any(log.is_irregular for log in logs):
        return _hold_series(logs, hold_rate_hz)
    if len(logs) == 1:
        return first
    if all(log.has_same_times(first) for log in logs[1:]):
        return _merge_channels(first, logs, [log.values for log in logs])
    if all(_has_ordered_times(log) for log in logs):
        return _join_on_time(logs)
    return _join_on_line(logs)


def _has_ordered_times(log: Log) -> bool:
    return log.times_s is not None and not (np.diff(log.times_s) < 0).any()


def _get_times(log: Log) -> tuple[FloatArray, float]:
    """Return the times and the sample interval, in seconds, of a log that has them."""
    assert log.times_s is not None and log.rate_hz
    return log.times_s, 1 / log.rate_hz


def _merge_channels(base: Log, logs: Sequence[Log], values: Sequence[FloatArray]) -> Log:
    return replace(
        base,
        names=tuple(name for log in logs for name in log.names),
        units=tuple(unit for log in logs for unit in log.units),
        values=np.hstack(values),
        series=None,
    )


def _build_join_error(logs: Sequence[Log], reason: str) -> InputError:
    names = ", ".join(repr(name) for log in logs for name in log.names)
    return InputError(f"the series {names} cannot be joined: {reason}")


def _sample_values(log: Log, query_times_s: FloatArray, lookahead_s: float = 0) -> FloatArray:
    """Return the values of the last row at or before each query time plus `lookahead_s`."""
    times_s, interval_s = _get_times(log)
    rows = (np.searchsorted(times_s, query_times_s + lookahead_s, "right") - 1).clip(0)
    values: FloatArray = log.values[rows]
    if not log.is_irregular:
        max_age_s = lookahead_s or _MAX_AGE_INTERVALS * interval_s
        values[query_times_s - times_s[rows] > max_age_s] = np.nan
    return values


def _join_on_time(logs: Sequence[Log]) -> Log:
    max_rate_hz = max(log.rate_hz or 0 for log in logs)
    is_fast = [are_rates_equal(log.rate_hz or 0, max_rate_hz) for log in logs]
    base = logs[is_fast.index(True)]
    times_s, interval_s = _get_times(base)
    # Series with equal rates take the nearest row; 0.6 leaves room for jitter at a half interval.
    tolerance_s = 0.6 * interval_s
    start_s = max(_get_times(log)[0][0] for log in logs) - tolerance_s
    end_s = min(_get_times(log)[0][-1] + _get_times(log)[1] for log in logs) - 0.4 * interval_s
    rows = np.flatnonzero((start_s <= times_s) & (times_s <= end_s))
    if not len(rows):
        raise _build_join_error(logs, "their times do not overlap")
    values = [
        log.values[rows]
        if log is base
        else _sample_values(log, times_s[rows], tolerance_s if has_base_rate else 0)
        for log, has_base_rate in zip(logs, is_fast, strict=True)
    ]
    return _merge_channels(base.select_rows(rows), logs, values)


def _join_on_line(logs: Sequence[Log]) -> Log:
    """Join interleaved series: each row of the first takes the others' rows up to its next row."""
    lines = [log.lines.to_numpy().astype(np.int64) for log in logs if log.lines is not None]
    if len({len(numbers) for numbers in lines}) == 1 and logs[0].timestamps is None:
        return _merge_channels(logs[0], logs, [log.values for log in logs])
    base_index = int(np.argmin([numbers[0] for numbers in lines]))
    base_lines = lines[base_index]
    values = []
    for log, numbers in zip(logs, lines, strict=True):
        rows = np.searchsorted(base_lines, numbers, "right") - 1
        if 2 * len(np.unique(rows)) <= max(len(numbers), len(base_lines)):
            raise _build_join_error(
                logs, "they need a time column that only advances, or alternating rows"
            )
        values.append(np.full((len(base_lines), len(log.names)), np.nan))
        values[-1][rows] = log.values
    return _merge_channels(logs[base_index], logs, values)


def _hold_series(logs: Sequence[Log], rate_hz: float | None) -> Log:
    rate_hz = rate_hz or max(log.rate_hz or 0 for log in logs)
    if len(logs) == 1:
        times_s = [logs[0].compute_elapsed_times()]
    elif all(_has_ordered_times(log) for log in logs):
        times_s = [_get_times(log)[0] for log in logs]
    else:
        raise _build_join_error(logs, "they need a time column that only advances")
    start_s = max(times[0] for times in times_s)
    regular_ends_s = [t[-1] for log, t in zip(logs, times_s, strict=True) if not log.is_irregular]
    end_s = min(regular_ends_s or [max(times[-1] for times in times_s)])
    if end_s <= start_s:
        raise _build_join_error(logs, "their times do not overlap")
    row_count = math.ceil((end_s - start_s) * rate_hz - 1e-6) + 1
    try:
        check_shape(row_count, sum(len(log.names) for log in logs))
    except InputError as error:
        raise InputError(f"held at {rate_hz:g} Hz, {error}, or give a lower --rate") from error
    # The small offset keeps a row that is on the grid from being rounded to the next grid time.
    grid_s = start_s + (np.arange(row_count) + 1e-4) / rate_hz
    rows: IntArray = np.searchsorted(times_s[0], grid_s, "right") - 1
    base = logs[0].select_rows(rows)
    values = [base.values] if len(logs) == 1 else [_sample_values(log, grid_s) for log in logs]
    return replace(
        _merge_channels(base, logs, values),
        series=base.series if len(logs) == 1 else None,
        rate_hz=rate_hz,
        is_irregular=True,
        held_duration_s=float(end_s - start_s),
        parse_times=None,
    )
