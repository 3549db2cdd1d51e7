"""Convert the rows of one series to a `Log`: event rows, units, missing values and timing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError, prefix_errors
from motewatch.recordings.logs.columns import Column
from motewatch.recordings.logs.log import Labels, Log
from motewatch.recordings.logs.sample_rate import (
    RATE_ESTIMATE_ROW_COUNT,
    are_rates_equal,
    estimate_sample_rate,
)
from motewatch.recordings.logs.series import Series, find_event_rows
from motewatch.recordings.logs.table import Selection, Table
from motewatch.recordings.logs.timestamps import AmbiguousTimeError, parse_seconds
from motewatch.recordings.logs.unit_conversion import convert_values, is_base_unit
from motewatch.schema.log_options import LogOptions

EVENT = "event"
_NO_TIME_COLUMN = "no time column; if one counts time, give --time-column and --time-unit"


@dataclass(frozen=True)
class ChannelReader:
    """Reads the series of one table."""

    path: Path
    table: Table
    selection: Selection
    options: LogOptions

    def get_times(self, frame: pl.DataFrame) -> FloatArray:
        """Return the time of each row in seconds (or in the counter's unknown unit), or NaN."""
        timestamps = self._get_timestamps(frame)
        if timestamps is None:
            return np.full(frame.height, np.nan)
        try:
            return parse_seconds(timestamps, self.selection.times[-1], self.options.time_unit)
        except AmbiguousTimeError:
            return timestamps.cast(pl.Float64, strict=False).to_numpy()

    def read_channels(
        self, series: Series, columns: Sequence[Column], names: Sequence[str], *, skip_empty: bool
    ) -> list[Log]:
        """Return one log for `columns`, or one for each if they are on different rows."""
        groups = [list(zip(columns, names, strict=True))]
        if len(columns) > 1 and (self.table.is_sparse or _are_disjoint(series.frame, columns)):
            groups = [[pair] for pair in groups[0]]
        logs = [self._build_log(series, group, skip_empty) for group in groups]
        return [log for log in logs if log is not None]

    def _build_log(
        self, series: Series, channels: Sequence[tuple[Column, str]], skip_empty: bool
    ) -> Log | None:
        frame, columns = series.frame, [column for column, _ in channels]
        if self.table.is_sparse:
            frame = frame.drop_nulls(columns[0].key)
        others = [c for c in (*self.selection.context, *self.selection.values) if c not in columns]
        is_event = find_event_rows(frame, columns, others, self.get_times)
        if is_event.any():
            frame = frame.filter(~is_event)

        parsed = []
        for column, name in channels:
            with prefix_errors(name):
                values, unit = self._read_values(frame, column)
            if self.options.allows_empty_columns or not np.isnan(values).all():
                parsed.append((name, unit, values))
            elif not skip_empty:
                raise InputError(f"{name} holds no readings")
        if not parsed:
            return None
        names, units, arrays = zip(*parsed, strict=True)
        label = self.selection.label
        log = Log(
            path=self.path,
            names=names,
            values=np.column_stack(arrays),
            rate_source=_NO_TIME_COLUMN,
            units=units,
            skipped_counts={EVENT: int(is_event.sum())} if is_event.any() else {},
            setup=self.table.setup,
            missing=self.options.missing,
            labels=None if label is None else Labels.from_cells(frame[label.key]),
            series=series.name or None,
            has_column_names=bool(series.name) or all(column.name for column in columns),
            lines=frame["line"].alias(self.table.line_noun),
            timestamps=self._get_timestamps(frame),
        )
        return self._apply_metadata_rate(self._apply_timing(log))

    def _get_timestamps(self, frame: pl.DataFrame) -> pl.Series | None:
        times = self.selection.times
        if len(times) == 2:
            return (frame[times[0].key] + " " + frame[times[1].key]).alias(times[0].title)
        return frame[times[0].key].alias(times[0].title) if times else None

    def _read_values(self, frame: pl.DataFrame, column: Column) -> tuple[FloatArray, str | None]:
        """Return the values of `column` in one unit, with NaN for failed reads, and that unit."""
        values = frame[column.key].to_numpy()
        is_failed = np.isinf(values) | np.isin(values, self.options.missing)
        values = np.where(is_failed, np.nan, values) if is_failed.any() else values
        unit = (self.table.setup or {}).get("unit") or column.unit
        unit = None if unit is None else str(unit)
        cell_units = self._get_cell_units(frame, column)
        if cell_units is None:
            return values, unit
        cell_units = cell_units.cast(pl.String).replace("", None)
        distinct = cell_units.filter(np.isfinite(values)).unique(maintain_order=True).to_list()
        specified_units = [name for name in distinct if name is not None]
        if not specified_units:
            return values, unit
        if unit is None and len(specified_units) == 1 and _do_values_agree(values, cell_units):
            return values, specified_units[0]
        if unit is None and None in distinct:
            raise InputError(
                f"it has values in {' and '.join(specified_units)}, and values with no unit:"
                " state their unit in the column's header, as in `temp (°C)`"
            )
        unit = unit or next(filter(is_base_unit, specified_units), specified_units[0])
        values = values.copy()
        for source_unit in specified_units:
            rows = (cell_units == source_unit).fill_null(False).to_numpy()
            values[rows] = convert_values(values[rows], source_unit, unit)
        return values, unit

    def _get_cell_units(self, frame: pl.DataFrame, column: Column) -> pl.Series | None:
        """Return each row's unit, from the cells of `column` or from a unit column."""
        if column.unit_key in frame.columns:
            return frame[column.unit_key]
        unit_columns = [other for other in self.selection.context if other.holds_units]
        for other in unit_columns:
            is_only_pair = len(unit_columns) == 1 and column.has_value_name
            named_columns = list(filter(other.is_qualified_by, self.table.columns))
            is_adjacent = other.index == column.index + 1 and not named_columns
            if is_adjacent or is_only_pair or named_columns == [column]:
                return frame[other.key]
        return None

    def _apply_timing(self, log: Log) -> Log:
        """Add the rate from the time column, and order the rows by time."""
        if log.timestamps is None:
            return log
        column = self.selection.times[-1]
        parse_times = partial(parse_seconds, column=column, unit=self.options.time_unit)
        try:
            times_s = parse_times(log.timestamps.head(RATE_ESTIMATE_ROW_COUNT))
        except AmbiguousTimeError as error:
            return replace(log, rate_source=f"{column.title} {error}")
        source = f"from {column.title}"
        if len(times_s) >= 10 and 0.2 < np.mean(np.diff(times_s) < 0) < 0.8:
            # Too many backward steps for reboots: the rows are not in time order.
            all_times_s = parse_times(log.timestamps)
            if len(np.unique(all_times_s)) > 0.9 * len(all_times_s):
                order = np.argsort(all_times_s, kind="stable")
                log, times_s = log.select_rows(order), all_times_s[order[: len(times_s)]]
                source += "; the rows were sorted by it"
        estimate = estimate_sample_rate(times_s, log.values[: len(times_s)])
        if estimate.rate_hz is None:
            return replace(log, rate_source=f"{column.title} does not advance")
        if estimate.is_descending:
            log = log.select_rows(np.arange(len(log.values))[::-1])
            source += "; the file has the newest row first"
        return replace(
            log,
            rate_hz=estimate.rate_hz,
            rate_source=source,
            is_irregular=estimate.is_irregular,
            parse_times=parse_times,
        )

    def _apply_metadata_rate(self, log: Log) -> Log:
        """Use the rate in the file's metadata, unless a time on every row contradicts it."""
        rate_hz = self.table.rate_hz
        if rate_hz is None:
            return log
        if log.rate_hz and log.timestamps is not None and self.table.setup is None:
            head = log.timestamps.head(RATE_ESTIMATE_ROW_COUNT)
            if 2 * head.n_unique() > len(head) and not are_rates_equal(log.rate_hz, rate_hz):
                return log
        return replace(log, rate_hz=rate_hz, rate_source="as recorded", is_irregular=False)


def _do_values_agree(values: FloatArray, units: pl.Series) -> bool:
    """Return False if few `values` have a unit, and they are far from those that have none."""
    if 2 * units.null_count() <= len(units):
        return True
    is_bare, is_valid = units.is_null().to_numpy(), np.isfinite(values)
    bare, others = values[is_valid & is_bare], values[is_valid & ~is_bare]
    if len(bare) <= len(others):
        return True
    return bool(bare.min() - np.ptp(bare) <= np.median(others) <= bare.max() + np.ptp(bare))


def _are_disjoint(frame: pl.DataFrame, columns: Sequence[Column]) -> bool:
    """Return True if two of `columns` seldom share a row, which random losses do not cause."""
    partial_keys = [column.key for column in columns if frame[column.key].has_nulls()]
    if len(partial_keys) < 2:
        return False
    is_filled = frame.select(pl.col(partial_keys).is_not_null()).to_numpy().astype(np.float32)
    shared_counts = is_filled.T @ is_filled
    counts = shared_counts.diagonal()
    return bool((2 * shared_counts < np.minimum.outer(counts, counts)).any())
