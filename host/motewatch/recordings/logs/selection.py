"""Resolve the user's column names, and choose the columns of a table to read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from motewatch.common.errors import InputError
from motewatch.recordings.logs.cells import CellType
from motewatch.recordings.logs.columns import (
    Column,
    ColumnNotFoundError,
    find_column,
    format_columns,
)
from motewatch.recordings.logs.table import Selection, Table
from motewatch.schema.log_options import LogOptions

_MAX_CONTEXT_COLUMNS = 64


@dataclass(frozen=True)
class Channel:
    """A value column, and the name of the series to take it from if one was requested."""

    column: Column
    series_name: str | None = None
    is_default_column: bool = False
    """Whether a series name alone refers to this column."""


def select_channels(
    table: Table,
    requested: Sequence[str | int],
    label: str | int | None,
    options: LogOptions,
    *,
    default_to_all: bool,
) -> tuple[list[Channel], Selection]:
    """Return the `requested` channels, and the columns that must be read for them.

    With none requested, the channels are the table's only value column or, if `default_to_all` is
    set, all of them.
    """
    columns, error_hint = table.columns, table.error_hint
    label_column = None if label is None else find_column(columns, label, error_hint)
    times = _select_time_columns(columns, options)
    names = [name for name, _ in options.parse_conditions()]
    if options.series_column not in (None, "none"):
        names.append(str(options.series_column))
    condition_columns = [find_column(columns, name, error_hint) for name in names]
    excluded = [*(times if len(columns) > 1 else []), label_column, *condition_columns]
    candidates = _select_value_candidates(table, excluded)

    channels = [_resolve_channel(table, name, candidates) for name in requested]
    if not requested:
        if not candidates:
            raise InputError(
                f"no column looks like readings; name one with --column: {format_columns(columns)}"
            )
        if len(candidates) > 1 and not default_to_all and table.setup is None:
            raise InputError(f"choose with --column among {format_columns(candidates)}{error_hint}")
        channels = [Channel(column) for column in candidates]
    for channel in channels:
        column = channel.column
        if column.cell_type not in (CellType.NUMBER, CellType.EMPTY, CellType.TEXT):
            raise InputError(f"{column.title} holds {column.cell_type.value}, not readings")
        if channels.count(channel) > 1 or column == label_column:
            raise InputError(f"{column.title} is requested twice")

    default_column = _select_default_column(candidates)
    channels = [replace(c, is_default_column=c.column == default_column) for c in channels]
    values = list(dict.fromkeys(channel.column for channel in channels))
    other = [c for c in columns if c.may_identify_series or c.has_empty_cells or c.holds_units]
    other.sort(key=lambda column: not column.may_identify_series)
    context = [*condition_columns, *other[:_MAX_CONTEXT_COLUMNS]]
    context = [c for c in dict.fromkeys(context) if c not in (*values, *times, label_column)]
    return channels, Selection(values, times, label_column, context)


def _resolve_channel(table: Table, name: str | int, candidates: Sequence[Column]) -> Channel:
    """Interpret `name` as a column, or else as SERIES.COLUMN or SERIES."""
    try:
        return Channel(find_column(table.columns, name, table.error_hint))
    except ColumnNotFoundError:
        if not any(column.may_identify_series for column in table.columns):
            raise
        for column in candidates:
            suffix = "." + column.get_channel_name(table.columns)
            if len(candidates) > 1 and str(name).lower().endswith(suffix.lower()):
                return Channel(column, str(name)[: -len(suffix)])
        default_column = _select_default_column(candidates)
        if default_column is None:
            raise
        return Channel(default_column, str(name))


def _select_default_column(candidates: Sequence[Column]) -> Column | None:
    """Return the column that a series name alone refers to."""
    if len(candidates) > 1:
        candidates = [c for c in candidates if c.has_value_name]
    return candidates[0] if len(candidates) == 1 else None


def _select_value_candidates(table: Table, excluded: Sequence[Column | None]) -> list[Column]:
    """Return the columns that may hold samples."""
    columns = [column for column in table.columns if column not in excluded]
    if table.setup is not None:
        return [c for c in columns if c.index and c.cell_type is not CellType.TEXT]
    numeric = [column for column in columns if column.cell_type is CellType.NUMBER]
    if len(table.columns) == 1 and not table.columns[0].name:
        return numeric
    numeric = [column for column in numeric if not column.is_time and not column.is_index]
    # In a long-format table, most of the sampled values may belong to series of text.
    numeric = numeric or [column for column in columns if column.has_value_name]
    return [column for column in numeric if not column.has_identifier_name] or numeric


def _select_time_columns(columns: Sequence[Column], options: LogOptions) -> list[Column]:
    """Return the time column, or the date and time-of-day columns, or no column."""
    if options.time_column is not None:
        return [find_column(columns, options.time_column)]
    counters = [c for c in columns if c.cell_type is CellType.NUMBER and c.is_time]
    if sum(column.is_clock_field for column in columns) > 1:  # each wraps around
        counters = [column for column in counters if not column.is_clock_field]
    # A duration, such as `cycle time (s)`, has the name of a time but does not advance.
    counters.sort(key=lambda column: (not column.is_advancing, not column.time_unit))
    # A board's own counter has less jitter than the time at which a terminal received the line.
    if counters and counters[0].is_advancing and counters[0].time_unit:
        return counters[:1]
    if timestamps := [column for column in columns if column.cell_type is CellType.TIMESTAMP]:
        # An export may also hold constant timestamps, such as the bounds of its query.
        max_distinct_count = max(column.distinct_count for column in timestamps)
        return [next(c for c in timestamps if 2 * c.distinct_count > max_distinct_count)]
    first_by_type = {column.cell_type: column for column in reversed(columns)}
    if parts := [first_by_type[t] for t in (CellType.DATE, CellType.CLOCK) if t in first_by_type]:
        return parts
    if options.time_unit and not counters and len(columns) > 1 and columns[0].is_counter:
        return [columns[0]]
    return counters[:1]
