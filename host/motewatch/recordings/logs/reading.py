"""Read a file as one or more `Log`s."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path

from motewatch.common.errors import InputError, prefix_errors
from motewatch.recordings.logs.alignment import align_series
from motewatch.recordings.logs.binary_formats import BINARY_OPENERS
from motewatch.recordings.logs.channels import ChannelReader
from motewatch.recordings.logs.columns import (
    Column,
    ColumnNotFoundError,
    find_column,
    format_names,
    normalize_name,
)
from motewatch.recordings.logs.json_format import open_json
from motewatch.recordings.logs.limits import check_byte_count
from motewatch.recordings.logs.log import Log
from motewatch.recordings.logs.sample_rate import are_rates_equal
from motewatch.recordings.logs.selection import Channel, select_channels
from motewatch.recordings.logs.series import Series, detect_key_columns, filter_rows, split_series
from motewatch.recordings.logs.table import Table
from motewatch.recordings.logs.text_format import load_text, open_text
from motewatch.schema.log_options import LogOptions

_DEFAULT_OPTIONS = LogOptions()


def read_log(
    path: str | PathLike[str],
    columns: Sequence[str | int] = (),
    *,
    label: str | int | None = None,
    options: LogOptions = _DEFAULT_OPTIONS,
) -> Log:
    """Read the one recording in a file.

    Parameters
    ----------
    path
        A text, JSON, .xlsx, .parquet, .wav, .mat or .npy file.
    columns
        The channels: column names in any letter case, column numbers from 1, or series names.
        Several series are joined on time. With none, the file must have one column besides its
        time and index, or come from `motewatch record`.
    label
        The name or number of a column that labels each row.
    options
        Row conditions, and what the file leaves ambiguous.

    Returns
    -------
    Log
        The channels on a uniform time axis, oldest row first, with NaN for a failed read.

    Raises
    ------
    InputError
        If the file is unreadable, ambiguous or over a limit, or holds several series and none is
        selected. `ColumnNotFoundError` is the subclass for an unknown column.
    """
    logs = read_logs(path, columns, label=label, options=options)
    if len(logs) > 1:
        raise InputError(f"{path}: it holds {len(logs):,} recordings, and one is expected here")
    return logs[0]


def read_logs(
    path: str | PathLike[str],
    columns: Sequence[str | int] = (),
    *,
    label: str | int | None = None,
    options: LogOptions = _DEFAULT_OPTIONS,
) -> list[Log]:
    """Read every recording in a file, as `read_log` does. Only a 3-D .npy array has several."""
    with prefix_errors(path):
        recordings = _read_file(Path(path), columns, label, options, read_all=False)
        return [_join_series(series, options) for series in recordings]


def read_series(
    path: str | PathLike[str],
    columns: Sequence[str | int] = (),
    *,
    options: LogOptions = _DEFAULT_OPTIONS,
) -> list[Log]:
    """Read each series of each recording as its own log, with all value columns by default."""
    with prefix_errors(path):
        recordings = _read_file(Path(path), columns, None, options, read_all=True)
        return [_join_series([log], options) for series in recordings for log in series]


def _join_series(series: Sequence[Log], options: LogOptions) -> Log:
    """Align `series`. Check the specified rate against the log's, or supply it if it has none."""
    log = align_series(series, options.rate_hz or options.hold_rate_hz)
    if options.rate_hz is None:
        return log
    if log.rate_hz is None:
        return replace(log, rate_hz=options.rate_hz, rate_source="as specified")
    if not are_rates_equal(log.rate_hz, options.rate_hz):
        raise InputError(
            f"--rate is {options.rate_hz:.4g} Hz, but the log's rate is {log.rate_hz:.4g} Hz"
            f" ({log.rate_source}): omit --rate, or correct --time-column or --time-unit"
        )
    return log


def _read_file(
    path: Path,
    columns: Sequence[str | int],
    label: str | int | None,
    options: LogOptions,
    *,
    read_all: bool,
) -> list[list[Log]]:
    """Return the unaligned series of each recording."""
    requested = [columns] if isinstance(columns, str | int) else columns
    try:
        check_byte_count(path.stat().st_size)
        if opener := BINARY_OPENERS.get(path.suffix.lower()):
            tables = opener(path, options)
        else:
            data = load_text(path, options.encoding)
            tables = [open_json(data, options) or open_text(data, options)]
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    recordings = [_read_table(path, t, requested, label, options, read_all) for t in tables]
    if len(recordings) == 1:
        return recordings
    return [
        [replace(log, path=path.with_name(f"{path.name}[{index}]")) for log in series]
        for index, series in enumerate(recordings)
    ]


def _read_table(
    path: Path,
    table: Table,
    requested: Sequence[str | int],
    label: str | int | None,
    options: LogOptions,
    read_all: bool,
) -> list[Log]:
    channels, selection = select_channels(table, requested, label, options, default_to_all=read_all)
    rows = table.read_rows(selection)
    if rows.frame.is_empty():
        raise InputError(f"{selection.values[0].title} holds no readings")
    frame = filter_rows(rows.frame, table.columns, options)
    reader = ChannelReader(path, table, selection, options)

    if options.series_column is None and table.setup is None:
        implicit = selection.values[:-1] if not requested else []
        candidates = [c for c in (*selection.context, *implicit) if c.may_identify_series]
        keys = detect_key_columns(frame, candidates, selection.values[-1], reader.get_times)
    elif options.series_column in (None, "none"):
        keys = []
    else:
        keys = [find_column(table.columns, str(options.series_column))]
    channels = [channel for channel in channels if requested or channel.column not in keys]
    all_series = split_series(frame, keys, selection)
    if not read_all and any(channel.series_name is None for channel in channels):
        _check_series_selected(all_series, keys, table, options)

    logs = []
    skip_empty = read_all and (not requested or len(all_series) > 1)
    for series, columns, names in _group_channels(channels, all_series, table):
        logs += reader.read_channels(series, columns, names, skip_empty=skip_empty)
    if not logs:
        raise InputError(f"{selection.values[0].title} holds no readings")
    counts = dict(+rows.skipped_counts)
    return [replace(log, skipped_counts=counts | log.skipped_counts) for log in logs]


def _check_series_selected(
    all_series: Sequence[Series], keys: Sequence[Column], table: Table, options: LogOptions
) -> None:
    """Raise InputError unless `options.where` names the series of every key column."""
    conditioned = [find_column(table.columns, name) for name, _ in options.parse_conditions()]
    unselected = [column for column in keys if column not in conditioned]
    if len(all_series) > 1 and unselected:
        key = unselected[0].name or unselected[0].index + 1
        raise InputError(
            f"it holds {len(all_series)} series: {format_names([s.name for s in all_series])}."
            f" Select one with --where {key}=VALUE, or name each channel with --column SERIES."
            " If the rows are one series, give --series-column none"
        )


def _group_channels(
    channels: Sequence[Channel], all_series: Sequence[Series], table: Table
) -> list[tuple[Series, list[Column], list[str]]]:
    """Return the columns to read from each series, and their channel names, in requested order."""
    entries = []
    for channel in channels:
        matches = all_series
        if channel.series_name is not None:
            matches = [_find_series(all_series, channel.series_name, table)]
        column_name = channel.column.get_channel_name(table.columns)
        for series in matches:
            name = series.name or channel.series_name or ""
            if not name or not channel.is_default_column:
                name = f"{name}.{column_name}" if name else column_name
            entries.append((series, channel.column, name))
    if all(channel.series_name is None for channel in channels):
        entries.sort(key=lambda entry: all_series.index(entry[0]))
    groups = []
    for series, group in groupby(entries, key=lambda entry: entry[0]):
        _, columns, names = zip(*group, strict=True)
        groups.append((series, list(columns), list(names)))
    return groups


def _find_series(all_series: Sequence[Series], name: str, table: Table) -> Series:
    matches = [series for series in all_series if series.name == name]
    matches = matches or [s for s in all_series if normalize_name(name) in s.aliases]
    if len(matches) > 1:
        names = format_names([series.name for series in matches])
        raise InputError(f"{name!r} matches several series: {names}")
    if not matches:
        series_names = [series.name for series in all_series if series.name]
        hint = f"; the series are {format_names(series_names)}" if series_names else ""
        raise ColumnNotFoundError(name, table.columns, hint + table.error_hint)
    return matches[0]
