"""Reading a log for an existing design, and detecting a log that does not match it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from motewatch.common.errors import InputError
from motewatch.recordings.logs import Log, LogOptions, read_logs, read_series
from motewatch.recordings.logs.columns import ColumnNotFoundError, format_names, normalize_name
from motewatch.recordings.logs.sample_rate import are_rates_equal
from motewatch.schema.signal import Signal
from motewatch_core.quantizer import Quantizer

MAX_SAMPLED_ROWS = 10_000


def read_logs_for_signal(
    signal: Signal,
    path: Path,
    columns: Sequence[str | int],
    options: LogOptions,
    label: str | int | None = None,
) -> list[Log]:
    """Read each recording of a file as the input of a design, in the design's units.

    Args:
        signal: The design's input.
        path: The file. Only a 3-D .npy array holds several recordings.
        columns: One for each channel. They default to the columns that the design was made from.
            If either the design or the file names no columns, the file's value columns are taken
            in order.
        options: How to read the file. Irregular rows are held at the design's rate.
        label: The column that labels each row.

    Raises:
        InputError: The file lacks the design's columns, or their units cannot be converted.
    """
    options = replace(
        options, hold_rate_hz=signal.rate_hz, allows_empty_columns=signal.scale.allows_missing
    )
    if columns:
        logs = read_logs(path, columns, label=label, options=options)
    else:
        logs = _read_default_columns(signal, path, options, label)
    return [conform_log(signal, log) for log in logs]


def conform_log(signal: Signal, log: Log) -> Log:
    """Return `log` in the design's units, with NaN for each of the design's missing values."""
    if (count := log.values.shape[1]) != signal.axes:
        expected = f" ({format_names(signal.columns)})" if signal.columns else ""
        given = f" ({format_names(log.names)})" if log.names else ""
        raise InputError(
            f"{log.path}: the design takes {signal.axes} column(s){expected}, and got"
            f" {count}{given}; give --column for each"
        )
    if signal.missing:
        log = replace(log, values=np.where(np.isin(log.values, signal.missing), np.nan, log.values))
    units = tuple(map(signal.get_unit, range(signal.axes)))
    if any(old and new and old != new for old, new in zip(log.units, units, strict=True)):
        log = log.convert_units(units)
    quantizer = Quantizer(signal.scale.model_dump(mode="json") | {"missing": signal.missing})
    for low, high in quantizer.missing_ranges:
        if (is_missing := (low <= log.values) & (log.values <= high)).any():
            log = replace(log, values=np.where(is_missing, np.nan, log.values))
    return log


def _read_default_columns(
    signal: Signal, path: Path, options: LogOptions, label: str | int | None
) -> list[Log]:
    if not signal.columns:
        return _read_value_columns(signal, path, options, label)
    try:
        return read_logs(path, signal.columns, label=label, options=options)
    except ColumnNotFoundError as error:
        if error.requested not in signal.columns:
            raise
        if not (_has_column_names(signal.columns) and _has_column_names(error.available)):
            return _read_value_columns(signal, path, options, label)
        raise InputError(
            f"{error}. The design was made from {format_names(signal.columns)}. If this log names"
            " them differently, give --column for each, in that order"
        ) from error


def _read_value_columns(
    signal: Signal, path: Path, options: LogOptions, label: str | int | None
) -> list[Log]:
    """Read every value column in order, except the column of labels."""
    names: Sequence[str] = ()
    if signal.axes > 1 or signal.columns:  # else the reader lists the columns to choose among
        first, *others = read_series(path, options=options)
        if first.series is None and all(log.names == first.names for log in others):
            label_names = {normalize_name(str(label)), f"column {label}"}
            names = [name for name in first.names if normalize_name(name) not in label_names]
    return read_logs(path, names, label=label, options=options)


def _has_column_names(names: Sequence[str]) -> bool:
    """Return False for the names that are generated for a file with no header."""
    return not all(name.startswith("column ") and name[7:].isdecimal() for name in names)


def describe_mismatches(signal: Signal, log: Log) -> Iterator[str]:
    """Yield a warning for skipped rows, and for each difference in column order, rate or range."""
    if log.left_out:
        yield log.left_out
    if log.names != signal.columns and sorted(log.names) == sorted(signal.columns):
        yield f"the design takes its columns in another order: {format_names(signal.columns)}"
    if signal.rate_hz and log.rate_hz and not are_rates_equal(log.rate_hz, signal.rate_hz):
        yield f"it was recorded at {log.rate_hz:.4g} Hz, and the design at {signal.rate_hz:.4g} Hz"
    sample = log.values[:: len(log.values) // MAX_SAMPLED_ROWS + 1]
    for axis, name in enumerate(log.names):
        low, high = signal.scale.list_values(axis)[[0, -1]]
        if np.mean((sample[:, axis] < low) | (sample[:, axis] > high)) > 0.5:
            yield f"most of {name!r} is outside the design's range, {low:.4g} to {high:.4g}"
