"""The interface between the file formats and the rest of the reader."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from motewatch.common.errors import InputError
from motewatch.recordings.logs.cells import CellType, extract_units, parse_numbers
from motewatch.recordings.logs.columns import HEAD_ROW_COUNT, Column, infer_column, split_unit
from motewatch.recordings.logs.limits import check_shape

BLANK, TEXT, TRUNCATED, TOO_MANY_FIELDS = "blank", "text", "cut short", "too many fields"
"""The reasons to skip a line, as keys of `Log.skipped_counts`."""


@dataclass(frozen=True)
class Selection:
    """The columns to read."""

    values: Sequence[Column]
    times: Sequence[Column]
    label: Column | None
    context: Sequence[Column] = ()
    """Other columns that may identify a series, a unit or an event row. They are not parsed."""

    @property
    def columns(self) -> list[Column]:
        label = [self.label] if self.label else []
        return list(dict.fromkeys([*self.values, *self.times, *label, *self.context]))

    def is_numeric(self, column: Column) -> bool:
        """Return True if `column` is parsed as floats."""
        is_unparsed = column == self.label or column in self.context
        return column in self.values or (column.cell_type is CellType.NUMBER and not is_unparsed)


@dataclass(frozen=True)
class ParsedRows:
    frame: pl.DataFrame
    """`line`, each selected column under its `key`, and its cells' units, if any, under
    `unit_key`."""
    skipped_counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Table:
    """One recording of an opened file."""

    columns: Sequence[Column]
    read_rows: Callable[[Selection], ParsedRows]
    line_noun: str = "row"
    """What `ParsedRows.frame["line"]` counts: "line" or "row"."""
    rate_hz: float | None = None
    """The sample rate in the file's metadata."""
    setup: dict[str, Any] | None = None
    """The metadata that `motewatch record` wrote."""
    is_sparse: bool = False
    """Whether null means that a row does not have the column. A failed read is then NaN."""
    error_hint: str = ""
    """Text to append to the error for an unknown column."""


def build_table(
    frame: pl.DataFrame,
    decimal: str | None,
    names: Sequence[str | None] | None = None,
    skipped_counts: Counter[str] | None = None,
) -> Table:
    """Wrap a typed data frame. `names` replaces its column names; None is an unnamed column."""
    check_shape(*frame.shape)
    if frame.is_empty():
        raise InputError("it has no rows of numbers")
    frame = frame.with_columns(
        pl.selectors.by_dtype(pl.Time, pl.Categorical, pl.Enum, pl.Null).cast(pl.String),
        pl.selectors.duration().dt.total_nanoseconds().truediv(1e9),
    )
    columns = [
        _describe_series(index, name, frame[:, index])
        for index, name in enumerate(names or frame.columns)
    ]

    def read_rows(selection: Selection) -> ParsedRows:
        lines = pl.int_range(1, frame.height + 1, dtype=pl.UInt32, eager=True)
        result = {"line": lines}
        for column in selection.columns:
            cells = frame[:, column.index]
            if selection.is_numeric(column) and cells.dtype == pl.String:
                cells = cells.str.strip_chars()
                if (units := extract_units(cells)) is not None:
                    result[column.unit_key] = units
                cells = parse_numbers(cells, lines, decimal, None)
            elif selection.is_numeric(column):
                cells = cells.cast(pl.Float64)
            result[column.key] = cells
        return ParsedRows(pl.DataFrame(result), Counter(skipped_counts))

    return Table(columns, read_rows)


def _describe_series(index: int, name: str | None, cells: pl.Series) -> Column:
    strided_cells = cells[HEAD_ROW_COUNT :: len(cells) // 200 + 1]
    sample = pl.concat([cells.head(HEAD_ROW_COUNT), strided_cells])
    if cells.dtype.is_numeric():
        head = sample.cast(pl.Float64).drop_nulls().drop_nans().head(HEAD_ROW_COUNT)
        unit = split_unit(name or "")[1]
        return Column(
            index, name, CellType.NUMBER, unit, tuple(head), has_empty_cells=cells.has_nulls()
        )
    if cells.dtype.is_temporal():
        return Column(index, name, CellType.TIMESTAMP, distinct_count=sample.n_unique())
    return infer_column(
        index, sample.cast(pl.String).fill_null("").str.strip_chars().to_list(), name
    )
