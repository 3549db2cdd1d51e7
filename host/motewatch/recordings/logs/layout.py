"""Detect the layout of a text log from a sample of its lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from motewatch.common.errors import InputError
from motewatch.recordings.logs.cells import (
    CLOCK,
    TIMESTAMP,
    CellType,
    classify_cell,
    find_decimal_marks,
    normalize_digits,
    split_line,
)
from motewatch.recordings.logs.columns import HEAD_ROW_COUNT, Column, infer_column, split_unit
from motewatch.recordings.logs.header import count_used_columns, read_header
from motewatch.recordings.logs.limits import MAX_COLUMNS
from motewatch.recordings.logs.metadata import SETUP_PREFIX
from motewatch.recordings.logs.pairs import LINE_PROTOCOL, count_pair_digits, detect_pair_columns
from motewatch.recordings.logs.table import BLANK, TEXT
from motewatch.schema.log_options import LogOptions

# The time that a serial monitor puts before each line: `10:00:00.120 -> `, `[10:00:00] `.
PREFIX = rf"^\[?(?:[-/.\d]{{8,10}}[ T])?{CLOCK}(?:\] ?| -?> ?|: )"
# The time that a logging library puts there. It cannot be told from a table's first column.
LOGGER_PREFIX = rf"^(?:{TIMESTAMP}|{CLOCK})[\s,;]"
PREFIX_PUNCTUATION = "[]->:,; \t"
BRACKETS = "()[] "

_SEPARATORS = "\t;|, "  # in order of preference: a semicolon is seldom there by chance
_NO_ROWS = "no rows of numbers found; a log has one reading a line"


@dataclass(frozen=True)
class Layout:
    columns: tuple[Column, ...]
    separator: str | None
    """`None` where lines hold `name: value` pairs."""
    start: int = 0
    """The number of lines above the first row."""
    skip_reasons: tuple[str, ...] = ()
    """One for each of those lines that holds neither names, units nor the set-up."""
    min_field_count: int = 1
    time_prefix: str = ""
    """The pattern of the time before each line, if there is one. It is column 0."""
    is_bracketed: bool = False
    decimal: str | None = None
    error_hint: str = ""
    """Text to append to the error for an unknown column."""
    patterns: tuple[str, ...] = ()
    """For pairs, the regular expression of each column, whose groups make up its cell."""
    is_sparse: bool = False
    """Whether the pairs of one sample are on several lines."""

    @property
    def prefix_width(self) -> int:
        """The number of columns before the first field or pair."""
        return 1 if self.time_prefix else 0


def detect_layout(head: Sequence[str], later: Sequence[str], options: LogOptions) -> Layout:
    """Find the layout of a log from its first lines and some that are spread over the rest."""
    lines = [line.strip("\0\ufeff") for line in (*head, *later)]
    time_prefix = _detect_time_prefix(lines)
    lines = [re.sub(time_prefix, "", line) for line in lines] if time_prefix else lines
    is_bracketed = 4 * _count_matches(r" *[(\[].*[)\]] *$", lines) > len(lines)
    if is_bracketed:
        lines = [line.strip(BRACKETS) for line in lines]

    shapes = Counter(map(normalize_digits, lines))
    order = _SEPARATORS.replace(",", "") + "," if options.decimal == "," else _SEPARATORS
    scores = {mark: _score_separator(shapes, mark, options) for mark in options.separator or order}
    separator = max(scores, key=lambda mark: scores[mark][0])
    digits, width = scores[separator]
    if 2 * _count_matches(LINE_PROTOCOL, lines) > len(lines):
        digits = 0  # its timestamps would outweigh its pairs
    if not options.separator and count_pair_digits(shapes) >= max(0.6 * digits, 1):
        patterns, is_sparse = detect_pair_columns(lines, time_prefix)
        layout = Layout((*patterns,), None, patterns=(*patterns.values(),), is_sparse=is_sparse)
    elif digits:
        layout = _detect_table_layout(lines, len(head), separator, width, options)
    else:
        raise InputError(_NO_ROWS)
    columns = layout.columns
    if time_prefix:
        shifted = (replace(column, index=column.index + 1) for column in columns)
        columns = (Column(0, None, CellType.CLOCK), *shifted)
    return replace(layout, columns=columns, time_prefix=time_prefix, is_bracketed=is_bracketed)


def _detect_time_prefix(lines: Sequence[str]) -> str:
    """Return PREFIX if most lines have it, or LOGGER_PREFIX if their numbers are all in pairs."""
    line_count = sum(map(bool, lines))
    if 2 * _count_matches(PREFIX, lines) > line_count:
        return PREFIX
    shapes = Counter(map(normalize_digits, lines))
    pair_line_count = sum(
        count
        for shape, count in shapes.items()
        if (match := re.match(LOGGER_PREFIX, shape))
        and re.search(r"[^\W\d][=:]-?0", text := shape[match.end() :])
        and not re.search(r"(?:^|[\s,;|])[-+]?0", text)
    )
    return LOGGER_PREFIX if 2 * pair_line_count > line_count else ""


def _count_matches(pattern: str, lines: Sequence[str]) -> int:
    return sum(map(bool, map(re.compile(pattern).match, lines)))


def _score_separator(shapes: Counter[str], separator: str, options: LogOptions) -> tuple[int, int]:
    """Return the most digits that `separator` puts in data cells at one width, and that width."""
    digits: Counter[int] = Counter()
    for shape, count in shapes.items():
        if shape.startswith("#"):
            continue
        cells = split_line(shape, separator)
        if len(cells) == 1 and "," in shape and '"' not in shape and options.decimal != ",":
            continue  # probably two numbers; see `_check_decimal_commas`
        if len(cells) == 1 and separator != " " and not options.separator:
            continue
        digits[len(cells)] += count * sum(c.count("0") for c in cells if classify_cell(c).is_data)
    width = max(digits, key=lambda fields: digits[fields], default=0)
    return digits[width], width


def _detect_table_layout(
    lines: Sequence[str], head_line_count: int, separator: str, width: int, options: LogOptions
) -> Layout:
    if width > MAX_COLUMNS:
        raise InputError(f"rows have {width:,} fields, and the limit is {MAX_COLUMNS:,}")
    table = [[] if line.startswith("#") else split_line(line, separator) for line in lines]
    rows = [r for r in table if len(r) == width and any(classify_cell(c).is_data for c in r)]
    columns = [infer_column(i, cells) for i, cells in enumerate(zip(*rows, strict=True))]
    is_title = len(rows) == 1 and not columns[0].cell_type.is_data  # with a number in it
    if is_title and any(table[table.index(rows[0]) + 1 :]):
        raise InputError(_NO_ROWS)
    if not any(column.cell_type.is_data for column in columns):
        raise InputError("no column holds numbers; if fields are split wrongly, give --separator")

    start = _find_first_row(table[:head_line_count], columns)
    header = read_header(lines[:start], columns, separator)
    used_count = count_used_columns(columns)
    columns = [
        replace(c, name=name or None, unit=unit or split_unit(name)[1])
        for c, name, unit in zip(columns, header.names, header.units, strict=False)
    ] + [
        Column(i, name, CellType.EMPTY, has_empty_cells=True)
        for i, name in enumerate(header.names)
        if i >= width
    ]
    while len(columns) > used_count and not columns[-1].name:
        columns.pop()

    error_hint = header.error_hint
    if separator == "," and options.decimal is None and options.separator is None:
        error_hint += _check_decimal_commas(table[start:], columns, lines[:start])
    numeric_columns = [column for column in columns if column.cell_type is CellType.NUMBER]
    numbers = [row[column.index] for row in rows[:HEAD_ROW_COUNT] for column in numeric_columns]
    marks = list(find_decimal_marks(pl.Series(numbers, dtype=pl.String)))
    if not marks and separator == ";" and any("," in line for line in lines[start:]):
        marks = [","]  # the convention where semicolons separate fields
    skipped_lines = [line for i, line in enumerate(lines[:start]) if i not in header.lines]
    return Layout(
        tuple(columns),
        separator,
        start,
        tuple(TEXT if s.strip() else BLANK for s in skipped_lines if SETUP_PREFIX not in s),
        min_field_count=1 + max(column.index for column in columns if column.cell_type.is_data),
        decimal=marks[0] if len(marks) == 1 else None,
        error_hint=error_hint,
    )


def _find_first_row(table: Sequence[list[str]], columns: Sequence[Column]) -> int:
    """Return the index of the first row, below any title, export details, names and units."""
    data = [column for column in columns if column.cell_type.is_data]
    has_timestamp = any(column.cell_type is CellType.TIMESTAMP for column in data)

    def classify_row(row: list[str]) -> list[CellType]:
        return [classify_cell(row[c.index]) for c in data] if len(row) > data[-1].index else []

    def is_row(row: list[str]) -> bool:
        if len(row) > 1 and row == ["", *map(str, range(len(row) - 1))]:
            return False  # the header that pandas writes for unnamed columns
        cell_types = classify_row(row)
        if not cell_types or not any(cell.strip("-") for cell in row):  # a dash stands for no unit
            return False
        if len(row) == len(columns) and CellType.TIMESTAMP in cell_types[1:] and has_timestamp:
            return True  # a series of states, such as `on`, in a column of numbers
        return cell_types[0] is data[0].cell_type or (
            cell_types[0] is CellType.EMPTY and CellType.TEXT not in cell_types
        )

    start = next((index for index, row in enumerate(table) if is_row(row)), len(table))
    names, first = map(classify_row, [[], [], *table[:start]][-2:])
    if set(names) == {CellType.TEXT} and any(cell_type.is_data for cell_type in first):
        return start - 1  # below the names, a first row with one bad cell
    if data[0].index:
        # Where rows start with text, a detail such as `Interval,5` looks like one of them.
        for index, row in enumerate(table[start : start + 10], start):
            if set(classify_row(row)) == {CellType.TEXT} and row not in table[:start]:
                return _find_first_row(table[index + 1 :], columns) + index + 1
    return start


def _check_decimal_commas(
    table: Sequence[list[str]], columns: Sequence[Column], above: Sequence[str]
) -> str:
    """`21,5` is one number or two. Raise InputError if one is plausible; else return a hint."""
    rows = [row for row in table if row and all(re.fullmatch(r"[-+]?\d+", cell) for cell in row)]
    if len(columns) != 2 or columns[1].name or columns[0].is_counter or 2 * len(rows) < len(table):
        return ""
    pair = next((row for row in rows if len(row) == 2), None)
    if pair is None or any(row[-1][0] in "+-" for row in rows if len(row) == 2):
        return ""
    advice = f"if {','.join(pair)} is one number, give --decimal comma"
    if any(above) or any(len(row) == 1 for row in rows[:-1]):
        raise InputError(f"the commas are ambiguous: {advice}; if it is two, --decimal point")
    return f" ({advice})"
