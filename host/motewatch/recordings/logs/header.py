"""Find the names and units of the columns in the lines above the first row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from motewatch.recordings.logs.cells import UNIT, CellType, classify_cell, split_line
from motewatch.recordings.logs.columns import Column, is_time_name

_NOT_HEADER = re.compile(r"motewatch \{|sep=|```|,0[,\d]*$|[-=|+: ]*(?:---|===)[-=|+: ]*$")
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|{UNIT}|-|units?|seconds|volts?|counts|hh:mm\S*|TS|RN", re.I)


@dataclass(frozen=True)
class Header:
    names: Sequence[str]
    units: Sequence[str]
    lines: tuple[int, ...] = ()
    error_hint: str = ""


def read_header(above: Sequence[str], columns: Sequence[Column], separator: str) -> Header:
    """Select the row of names, and any row of units below it. Both are padded to `columns`."""
    rows: dict[int, list[str]] = {}
    error_hint = ""
    for index, line in enumerate(above):
        if re.match(r"#[A-Z/0]+[!?]|#N/A", line):  # a spreadsheet's error, which is no comment
            continue
        line = line.lstrip("#% ")
        if not line.strip(separator + " ") or _NOT_HEADER.match(line):
            continue
        cells = split_line(line, separator)
        if separator == " ":
            cells = _split_names(line) if len(columns) > 1 else [" ".join(cells)]
        # Some loggers separate their names otherwise than their rows.
        names = _align_names(cells, columns)
        if names is None and len(cells) == 1 and len(_split_names(line)) == len(columns):
            names = _split_names(line)
        if names is not None and index == 0 and _is_truncated_row(names, columns):
            continue
        if names is not None:
            rows[index] = names
        elif len(cells) > 1:
            error_hint = (
                f" (line {index + 1} has {len(cells)} names, but rows have {len(columns)} fields)"
            )

    blank = [""] * len(columns)
    if not rows:
        return Header(blank, blank, error_hint=error_hint)
    units = [index for index, row in rows.items() if _is_unit_row(row)]

    def rank_header_row(index: int) -> tuple[bool, bool, int]:
        filled = [name for name in rows[index] if name]
        return 2 * len(set(filled)) > len(columns), index not in units, index

    named = max(rows, key=rank_header_row) if len(units) < len(rows) else units[0]
    below = next((index for index in units if index > named), None)
    if below is None:
        return Header(rows[named], blank, (named,))
    return Header(rows[named], [unit.strip("()[]-") for unit in rows[below]], (named, below))


def count_used_columns(columns: Sequence[Column]) -> int:
    """Return the number of columns without the empty ones at the end."""
    return 1 + max(column.index for column in columns if column.cell_type is not CellType.EMPTY)


def _is_truncated_row(cells: Sequence[str], columns: Sequence[Column]) -> bool:
    """Return True if every column after the first has its own type of data in `cells`."""
    data_columns = [column for column in columns[1:] if column.cell_type.is_data]
    return bool(data_columns and cells[0]) and all(
        classify_cell(cells[column.index]) is column.cell_type for column in data_columns
    )


def _is_unit_row(row: Sequence[str]) -> bool:
    filled = [cell for cell in row if cell]
    return 2 * sum(bool(_UNIT_CELL.fullmatch(cell)) for cell in filled) > len(filled)


def _split_names(line: str) -> list[str]:
    """Split `line` at white space, keeping each name with its unit: `Time (s)`."""
    if "\t" in line:
        return [word.strip('" ') for word in line.split("\t") if word.strip()]
    return [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s(\[]+ ?[(\[].*?[)\]]|\S+', line)]


def _align_names(cells: list[str], columns: Sequence[Column]) -> list[str] | None:
    """Return one name for each column, or None if `cells` cannot be matched to `columns`."""
    used_count = count_used_columns(columns)
    if len(cells) >= used_count:
        return cells + [""] * (len(columns) - len(cells))
    if len(cells) != used_count - 1 or classify_cell(cells[0]).is_data:
        return None
    rest = [""] * (len(columns) - used_count)
    for column, after in pairwise(columns):
        if column.cell_type is CellType.DATE and after.cell_type is CellType.CLOCK:
            return [*cells[: after.index], "", *cells[after.index :], *rest]  # one name for both
    # R writes row numbers with no name over them.
    first, second = columns[:2]
    is_row_number = first.is_counter and first.head[1] - first.head[0] == 1 and len(cells) > 1
    named_first = Column(0, cells[0], first.cell_type, None, first.head)
    has_second_name = second.is_time or (second.is_counter and is_time_name(cells[0]))
    if is_row_number and (has_second_name or not (named_first.is_time or named_first.is_index)):
        return ["", *cells, *rest]
    return None
