"""Filter the rows of a table, and separate the series that they belong to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

import numpy as np
import polars as pl

from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.common.errors import InputError
from motewatch.recordings.logs.cells import CellType, normalize_label
from motewatch.recordings.logs.columns import Column, find_column, format_names, normalize_name
from motewatch.recordings.logs.limits import MAX_SERIES
from motewatch.recordings.logs.table import Selection
from motewatch.schema.log_options import LogOptions

type TimeGetter = Callable[[pl.DataFrame], FloatArray]
"""Returns the time of each row in seconds, or NaN."""

_SAMPLED_ROW_COUNT = 2000
_MIN_DETECTION_ROW_COUNT = 6
_MIN_CALENDAR_TIME_S = 1e9  # Unix time in 2001


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    """The values of the key columns, joined by dots. It is empty if the table has one series."""
    aliases: frozenset[str]
    """The normalized name, and the values of the series' identifier columns."""
    table_frame: pl.DataFrame
    rows: pl.Series | None = None
    """The indices of its rows in `table_frame`, or None for all."""

    @cached_property
    def frame(self) -> pl.DataFrame:
        if self.rows is None:
            return self.table_frame
        start, stop = self.rows[0], self.rows[-1] + 1
        return self.table_frame[slice(start, stop) if stop - start == len(self.rows) else self.rows]


def filter_rows(
    frame: pl.DataFrame, columns: Sequence[Column], options: LogOptions
) -> pl.DataFrame:
    """Keep the rows that, in each column of `options.where`, have one of its values."""
    values_by_column: dict[Column, list[str]] = {}
    for name, value in options.parse_conditions():
        values_by_column.setdefault(find_column(columns, name), []).append(value)
    for column, values in values_by_column.items():
        masks = [_match_cells(frame[column.key], value, column) for value in values]
        frame = frame.filter(reduce(or_, masks))
    return frame


def _match_cells(cells: pl.Series, value: str, column: Column) -> pl.Series:
    """Mark the cells that equal `value`: exactly, or else up to letter case and number format."""
    if cells.dtype == pl.String and (is_equal := cells == value).any():
        return is_equal
    distinct = cells.unique(maintain_order=True)
    texts, expected = distinct.cast(pl.String).fill_null("").to_list(), _normalize_value(value)
    indices = [index for index, text in enumerate(texts) if _normalize_value(text) == expected]
    if not indices:
        raise InputError(f"no row has {column.title}={value}; its values are {format_names(texts)}")
    return cells.is_in(distinct[indices].implode(), nulls_equal=True)


def _normalize_value(text: str) -> str:
    return normalize_name(normalize_label(text))


def detect_key_columns(
    frame: pl.DataFrame, candidates: Sequence[Column], value: Column, get_times: TimeGetter
) -> list[Column]:
    """Return the `candidates` that distinguish series, without those that others determine."""
    keys: list[Column] = []
    ranked = sorted(candidates, key=lambda c: (not c.has_identifier_name, c.cell_type.is_data))
    for column in ranked:
        if _is_series_key(frame, column, value, get_times) and not (
            keys and _is_determined(frame, column, keys)
        ):
            keys.append(column)
    return sorted(keys, key=lambda column: column.index)


def _is_determined(frame: pl.DataFrame, column: Column, keys: Sequence[Column]) -> bool:
    """Return True if the `keys` determine `column`, where it is not empty."""
    names = [key.key for key in keys]
    rows = frame.select(*names, column.key).unique()
    rows = rows.filter(pl.col(column.key).cast(pl.String) != "")
    return rows.n_unique(names) == rows.height


def _is_series_key(
    frame: pl.DataFrame, column: Column, value: Column, get_times: TimeGetter
) -> bool:
    """Distinguish a column of series names from one of states, notes or row identifiers."""
    cells = frame[column.key]
    if not cells.has_nulls() and (cells == cells.first()).all():
        return False
    if cells.dtype == pl.String:
        cells = cells.replace("", None)
    change_rows = (cells != cells.shift()).arg_true().to_numpy().astype(np.intp)
    distinct_count = cells.drop_nulls().n_unique()
    if not len(change_rows) or distinct_count > max(2, 0.75 * len(cells)):
        return False
    if column.has_identifier_name:
        return True
    if len(cells) < _MIN_DETECTION_ROW_COUNT or 2 * cells.null_count() > len(cells):
        return False

    head = frame.head(_SAMPLED_ROW_COUNT)
    groups = cells.head(_SAMPLED_ROW_COUNT).rank("dense").fill_null(0).to_numpy()
    change_fraction = len(change_rows) / len(cells)
    is_cyclic = change_fraction > 0.3 and any(
        np.mean(groups[lag:] == groups[:-lag]) >= 0.85
        for lag in range(2, min(distinct_count, len(groups) // 2) + 1)
    )
    is_line_label = column.name is None and change_fraction > 0.3
    if column.cell_type is CellType.TEXT and (is_cyclic or is_line_label):
        return True
    if column.cell_type is CellType.NUMBER and not (is_cyclic or column.has_series_name):
        is_grouped = len(change_rows) == distinct_count - 1
        is_boot_count = re.search(r"boot|reset|session", column.title, re.IGNORECASE)
        return (
            is_grouped and not is_boot_count and _do_blocks_overlap(frame, change_rows, get_times)
        )

    # Series overlap in time: it advances within each, but often not from one to the next.
    steps_s = _diff_within_groups(get_times(head), groups)
    direction = np.sign(np.sum(np.sign(steps_s)))
    if len(steps_s) and np.mean(direction * steps_s > 0) >= 0.9:
        rows = change_rows[:_SAMPLED_ROW_COUNT]
        pairs_s = get_times(frame[np.column_stack([rows - 1, rows]).ravel()]).reshape(-1, 2)
        if np.mean(direction * np.diff(pairs_s) <= 0) >= 0.4:
            return True

    # Interleaved series make the value jump whenever the name changes.
    values = head[value.key].to_numpy()
    jumps = np.abs(np.diff(values))[np.diff(groups) != 0]
    jumps, steps = jumps[np.isfinite(jumps)], np.abs(_diff_within_groups(values, groups))
    return bool(
        4 * len(jumps) >= len(values) and len(steps) and np.median(jumps) > 3 * np.median(steps)
    )


def _do_blocks_overlap(frame: pl.DataFrame, change_rows: IntArray, get_times: TimeGetter) -> bool:
    """Return True if a block of rows shares most of its calendar time with the next block.

    A counter does not show this, because it also restarts at a reboot.
    """
    first_rows, last_rows = np.r_[0, change_rows], np.r_[change_rows, frame.height] - 1
    bounds_s = get_times(frame[np.column_stack([first_rows, last_rows]).ravel()]).reshape(-1, 2)
    starts_s, ends_s = np.sort(bounds_s).T
    shared_s = np.minimum(ends_s[1:], ends_s[:-1]) - np.maximum(starts_s[1:], starts_s[:-1])
    is_overlapping = 2 * shared_s > (ends_s - starts_s)[:-1]
    return bool(starts_s.min() > _MIN_CALENDAR_TIME_S and is_overlapping.mean() >= 0.5)


def _diff_within_groups(values: FloatArray, groups: FloatArray) -> FloatArray:
    """Return the finite differences between consecutive `values` of the same group."""
    order = np.argsort(groups, kind="stable")
    differences = np.diff(values[order])[np.diff(groups[order]) == 0]
    return np.asarray(differences[np.isfinite(differences)])


def split_series(frame: pl.DataFrame, keys: Sequence[Column], selection: Selection) -> list[Series]:
    """Partition `frame` by the `keys` columns, in order of first appearance."""
    key_names = [column.key for column in keys]
    groups = _group_rows(frame, key_names)
    for name in key_names:
        if replacements := _find_rare_spellings(groups, name):
            frame = frame.with_columns(pl.col(name).replace(replacements))
            groups = _group_rows(frame, key_names)
    if groups.height > MAX_SERIES:
        raise InputError(
            f"it has {groups.height:,} series, and the limit is {MAX_SERIES:,}:"
            " select some with --where"
        )
    identifiers = [*keys, *(c for c in selection.context if c.has_identifier_name)]
    series = []
    for rows in groups["index"] if groups.height > 1 else [None]:
        texts = [_format_key(frame[0 if rows is None else rows[0], c.key]) for c in identifiers]
        name = "" if rows is None else ".".join(texts[: len(keys)])
        series.append(Series(name, frozenset(map(normalize_name, [name, *texts])), frame, rows))
    return series


def _group_rows(frame: pl.DataFrame, key_names: Sequence[str]) -> pl.DataFrame:
    """Return the distinct keys, each with the list of its rows as `index`."""
    if not key_names:
        return pl.DataFrame()
    return frame.select(key_names).with_row_index().group_by(key_names, maintain_order=True).all()


def _find_rare_spellings(groups: pl.DataFrame, key_name: str) -> dict[str, str]:
    """Map each rare spelling of a name, such as `Pump`, to the frequent one, `pump`."""
    if groups[key_name].dtype != pl.String:
        return {}
    counts = groups.drop_nulls(key_name).group_by(key_name).agg(pl.col("index").list.len().sum())
    frequent: dict[str, tuple[str, int]] = {}
    replacements = {}
    for text, count in counts.sort("index", descending=True).head(2 * MAX_SERIES).iter_rows():
        spelling, max_count = frequent.setdefault(normalize_name(text).strip("."), (text, count))
        if 10 * count < max_count:  # two frequent spellings may be two series
            replacements[text] = spelling
    return replacements


def _format_key(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else "" if value is None else str(value)


def find_event_rows(
    frame: pl.DataFrame, values: Sequence[Column], others: Sequence[Column], get_times: TimeGetter
) -> BoolArray:
    """Mark the rows that have no value because they record something else.

    Such a row fills one of the `others` columns, which rows with values leave empty. A row with a
    text there is still a failed read if it is where a sample was due: the text may be an error.
    """
    is_empty = frame.select(pl.all_horizontal(pl.col(c.key).is_null() for c in values)).to_series()
    is_event = np.zeros(frame.height, bool)
    if not is_empty.any() or is_empty.all():
        return is_event
    for column in others:
        is_filled = frame[column.key].cast(pl.String).fill_null("") != ""
        is_marked = (is_filled & is_empty).to_numpy()
        if not is_marked.any() or is_filled.filter(~is_empty).to_numpy().mean() > 0.1:
            continue
        if column.cell_type is not CellType.NUMBER:
            is_marked = is_marked & ~_is_sample_due(get_times(frame), ~is_empty.to_numpy())
        is_event |= is_marked
    return is_event


def _is_sample_due(times_s: FloatArray, has_value: BoolArray) -> BoolArray:
    """Mark the rows at a time of the sampling grid that no row with a value has."""
    sample_times_s = np.unique(times_s[has_value & np.isfinite(times_s)])
    if len(sample_times_s) < 2:
        return np.ones(len(times_s), bool)
    interval_s = np.median(np.diff(sample_times_s))
    after = np.searchsorted(sample_times_s, times_s).clip(1, len(sample_times_s) - 1)
    distance_s = np.minimum(
        np.abs(times_s - sample_times_s[after - 1]), np.abs(times_s - sample_times_s[after])
    )
    distance = distance_s / interval_s
    return np.asarray((distance > 0.5) & (np.abs(distance - np.round(distance)) < 0.1))
