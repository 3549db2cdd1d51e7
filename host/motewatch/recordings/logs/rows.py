"""Parse the lines of a text log as rows, and classify the lines that are not rows."""

import re
from collections import Counter
from collections.abc import Sequence
from math import nan

import polars as pl

from motewatch.recordings.logs.cells import (
    MISSING,
    PADDING,
    CellType,
    extract_units,
    normalize_digits,
    parse_numbers,
    split_line,
)
from motewatch.recordings.logs.columns import HEAD_ROW_COUNT, Column
from motewatch.recordings.logs.layout import BRACKETS, PREFIX_PUNCTUATION, Layout
from motewatch.recordings.logs.table import (
    BLANK,
    TEXT,
    TOO_MANY_FIELDS,
    TRUNCATED,
    ParsedRows,
    Selection,
)

_FIELD_MARK = "\x1f"  # replaces the separators that are outside quotes
_SMALL_BYTES = 50_000  # below this, one pass is faster than two
_LAST_ROWS = 200  # that the last row is compared with, to detect truncation


def read_rows(
    data: bytes, layout: Layout, selection: Selection, decimal: str | None
) -> tuple[ParsedRows, pl.DataFrame]:
    """Return the selected columns of UTF-8 text, and the `line` and `text` of skipped lines.

    Polars' CSV reader parses the well-formed rows, several times faster than `_validate_rows`,
    which classifies the remaining lines.
    """
    anchor = _select_anchor(layout, selection)
    requested = list(dict.fromkeys([anchor, *selection.columns]))
    simple_rows = None
    if len(data) > _SMALL_BYTES:
        simple_rows = _read_simple_rows(data, layout, selection, requested, decimal)
    if simple_rows is None:
        lines = _scan_lines(data).slice(layout.start)
    else:
        ambiguous_lines = simple_rows["line"].filter(simple_rows["is_ambiguous"])
        lines = _select_lines(data, ambiguous_lines)

    has_quotes = b'"' in data and not layout.is_bracketed
    cells = _extract_cells(lines, layout, requested, has_quotes).collect(engine="streaming")
    table = _validate_rows(cells, layout, selection, requested, decimal)
    if anchor.cell_type in (CellType.TIMESTAMP, CellType.DATE, CellType.CLOCK):
        table = _skip_summary_rows(table, anchor)
    if _is_last_row_truncated(table, data, layout, selection.values):
        table[-1, "reason"] = TRUNCATED
    skipped = table.filter(pl.col("reason").is_not_null())
    skipped_counts = Counter([*skipped["reason"], *layout.skip_reasons])

    kept = {c.key: _get_number_key(c) if selection.is_numeric(c) else c.key for c in requested}
    unit_keys = [c.unit_key for c in selection.values if c.unit_key in table.columns]
    frame = table.filter(pl.col("reason").is_null()).select("line", *unit_keys, **kept)
    if simple_rows is not None:
        frame = _merge_rows(simple_rows, frame)
    if _is_first_row_truncated(frame, data, layout, anchor):
        frame = frame[1:]
        skipped_counts[TRUNCATED] += 1
    return ParsedRows(frame, skipped_counts), skipped.select("line", "text")


def _select_anchor(layout: Layout, selection: Selection) -> Column:
    """Return the column whose data distinguishes a row from a message with a number in it."""
    columns = [c for c in layout.columns[layout.prefix_width :] if c.cell_type.is_data]
    anchor = columns[0] if columns else selection.values[0]
    timestamps = [c for c in selection.times if c.cell_type is CellType.TIMESTAMP]
    return timestamps[0] if timestamps and anchor.has_value_name else anchor


def _scan_lines(data: bytes, first_line: int = 1) -> pl.LazyFrame:
    return pl.scan_lines(data, name="text", row_index_name="line", row_index_offset=first_line)


def _select_lines(data: bytes, numbers: pl.Series) -> pl.LazyFrame:
    """Return the lines with these ascending `numbers`, which end with the last line."""
    if numbers[-1] - numbers[0] >= len(numbers):
        return _scan_lines(data).filter(pl.col("line").is_in(numbers.implode()))
    offset = len(data) - 1
    for _ in range(len(numbers)):  # a clean file needs only its tail scanned
        offset = data.rfind(b"\n", 0, offset)
    return _scan_lines(data[offset + 1 :], numbers[0])


def _merge_rows(simple_rows: pl.DataFrame, validated_rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the ambiguous `simple_rows` by `validated_rows`, in line order."""
    is_ambiguous = simple_rows["is_ambiguous"]
    simple_rows = simple_rows.select(
        name if name in simple_rows.columns else pl.lit(None, dtype).alias(name)
        for name, dtype in validated_rows.schema.items()
    )
    start = is_ambiguous.arg_true()[0]  # the rows above it need no copy
    rest = simple_rows[start:].filter(~is_ambiguous[start:]).merge_sorted(validated_rows, "line")
    return pl.concat([simple_rows[:start], rest])


def _get_number_key(column: Column) -> str:
    return f"number {column.index}"


def _read_simple_rows(
    data: bytes,
    layout: Layout,
    selection: Selection,
    requested: Sequence[Column],
    decimal: str | None,
) -> pl.DataFrame | None:
    """Parse every line as unquoted CSV, and set `is_ambiguous` on those that need validation."""
    width, separator = len(layout.columns), layout.separator
    optional_fields = layout.min_field_count < width  # which a quoted separator could fill unseen
    if not separator or layout.time_prefix or (optional_fields and b'"' in data):
        return None
    if separator == " " and width > 1:
        return None
    padding = "".join(c for c in PADDING if c != separator and c.encode()[-1:] in data)
    commas = (decimal or layout.decimal) == ","
    schema: dict[str, type[pl.DataType]] = {str(index): pl.String for index in range(width + 1)}
    cells = {}
    ambiguities = [
        pl.col(str(layout.min_field_count - 1)).is_null(),
        pl.col(str(width)).is_not_null(),
    ]
    for column in requested:
        cell = pl.col(column.key)
        if not selection.is_numeric(column):
            cell = cell.str.strip_chars(padding) if padding else cell
            if column in selection.times or column not in (selection.label, *selection.context):
                ambiguities.append(~cell.is_between(pl.lit("0"), pl.lit(":")))  # no leading digit
        elif commas:
            cell = pl.when(~cell.str.contains(".", literal=True)).then(cell.str.replace(",", "."))
            cell = cell.cast(pl.Float64, strict=False)
        else:
            schema[column.key] = pl.Float64
        cells[column.key] = cell
        if column == requested[0] or column not in selection.context:
            ambiguities.append(cell.is_null())
    if schema["0"] is pl.String:
        ambiguities.append(pl.col("0").str.starts_with("#"))
    rows = pl.scan_csv(
        data.translate(None, BRACKETS.strip().encode()) if layout.is_bracketed else data,
        has_header=False,
        separator=separator,
        quote_char=None,
        skip_lines=layout.start,
        schema=schema,
        ignore_errors=True,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        row_index_name="line",
        row_index_offset=layout.start + 1,
    ).select("line", **cells, is_ambiguous=pl.any_horizontal(ambiguities).fill_null(True))
    frame = rows.collect(engine="streaming")
    is_last = frame["line"] > frame.height + layout.start - _LAST_ROWS
    return frame.with_columns(pl.col("is_ambiguous") | is_last)


def _validate_rows(
    cells: pl.DataFrame,
    layout: Layout,
    selection: Selection,
    requested: Sequence[Column],
    decimal: str | None,
) -> pl.DataFrame:
    """Add the numbers in the cells, and the `reason` to skip each line that is not a row."""
    # A message may hold a number with another decimal mark, and must not be taken for proof of it.
    shaped = cells.select(
        pl.when(pl.col("shape").is_null()).then(pl.exclude("line", "text", "shape"))
    )
    numbers = {
        _get_number_key(c): parse_numbers(shaped[c.key], cells["line"], decimal, layout.decimal)
        for c in filter(selection.is_numeric, requested)
    }
    for column in selection.values:
        if layout.is_sparse:  # null is reserved for a line that lacks the pair
            key = _get_number_key(column)
            numbers[key] = numbers[key].fill_null(nan).set(cells[column.key].is_null(), None)
        if (units := extract_units(shaped[column.key])) is not None:
            numbers[column.unit_key] = units
    return cells.with_columns(**numbers).with_columns(
        reason=_build_skip_reason(layout, selection, requested[0])
    )


def _extract_cells(
    lines: pl.LazyFrame, layout: Layout, requested: Sequence[Column], has_quotes: bool
) -> pl.LazyFrame:
    """Return each requested cell as text, and the `shape` of lines that are not rows."""
    text, cells = pl.col("text"), {}
    if layout.time_prefix:
        stamp = text.str.extract_all(layout.time_prefix).list.first()  # faster than a group
        lines = lines.with_columns(stamp=stamp.str.strip_chars(PREFIX_PUNCTUATION))
        if layout.separator:
            lines = lines.with_columns(text.str.replace(layout.time_prefix, ""))
        cells["0"] = pl.col("stamp")
    if layout.is_bracketed:
        lines = lines.with_columns(text.str.strip_chars(BRACKETS))
    fields = [column for column in requested if column.index >= layout.prefix_width]
    separator = layout.separator
    blank = text.str.strip_chars_start(PADDING + (separator or "")) == ""
    shape = pl.when(blank).then(pl.lit(BLANK)).when(text.str.starts_with("#")).then(pl.lit(TEXT))

    if separator is None:
        for column in fields:
            groups = text.str.extract_groups(layout.patterns[column.index - layout.prefix_width])
            lines = lines.with_columns(groups.alias(column.key))
            value, unit = (pl.col(column.key).struct[index] for index in (0, -1))
            cells[column.key] = value + unit.fill_null("") if column.suffix_unit else value
        return lines.select("line", "text", shape=shape, **cells)

    width = len(layout.columns) - layout.prefix_width
    if separator == " " and width > 1:
        text = text.str.strip_chars().str.replace_all(r"\s{2,}|\t", " ")
    elif separator == " ":
        separator = _FIELD_MARK
    if has_quotes:
        mark = pl.escape_regex(separator)
        cell = rf'( *"(?:[^"]|"")*" *?|[^{mark}]*){mark}'
        text = (text + separator).str.replace_all(cell, "${1}" + _FIELD_MARK)
        text, separator = text.str.strip_suffix(_FIELD_MARK), _FIELD_MARK
    lines = lines.with_columns(parts=text.str.splitn(separator, width + 1))
    part = pl.col("parts").struct
    cells |= {c.key: part[c.index - layout.prefix_width].str.strip_chars(PADDING) for c in fields}
    shape = (
        shape.when(part[layout.min_field_count - 1].is_null())
        .then(pl.lit(TRUNCATED))
        .when(part[width].str.strip_chars(PADDING + separator) != "")
        .then(pl.lit(TOO_MANY_FIELDS))
    )
    return lines.select("line", "text", shape=shape, **cells)


def _build_skip_reason(layout: Layout, selection: Selection, anchor: Column) -> pl.Expr:
    shape, values = pl.col("shape"), selection.values

    def is_text(column: Column) -> pl.Expr:
        cell = pl.col(column.key)
        is_unread = ~cell.str.contains(r"\d")
        if selection.is_numeric(column):
            is_unparsed = pl.col(_get_number_key(column)).is_null()
            is_unread = pl.when(shape.is_null()).then(is_unparsed).otherwise(is_unread)
        return is_unread & ~cell.str.contains(f"^{MISSING}?$").fill_null(False)

    if layout.separator is None:
        absent = [pl.col(column.key).is_null() for column in values]
        if not layout.is_sparse:
            shape = shape.fill_null(pl.when(pl.any_horizontal(absent)).then(pl.lit(TRUNCATED)))
        text = pl.all_horizontal(absent)
    elif anchor.is_time or anchor.is_index or layout.separator == " ":
        text = is_text(anchor)
    else:
        text = pl.all_horizontal(
            is_text(anchor), *(is_text(c) | pl.col(c.key).is_null() for c in values)
        )
    return pl.when(shape.ne_missing(BLANK) & text).then(pl.lit(TEXT)).otherwise(shape)


def _skip_summary_rows(table: pl.DataFrame, time_column: Column) -> pl.DataFrame:
    """Skip the last rows if only they have no time, as the totals in a spreadsheet."""
    is_row, has_time = pl.col("reason").is_null(), pl.col(time_column.key) != ""
    is_summary = is_row & ((is_row & has_time).cum_sum(reverse=True) == 0)
    is_summary &= (is_summary.sum() == (is_row & ~has_time).sum()) & (is_summary.sum() <= 5)
    return table.with_columns(reason=pl.when(is_summary).then(pl.lit(TEXT)).otherwise("reason"))


def _is_first_row_truncated(
    frame: pl.DataFrame, data: bytes, layout: Layout, anchor: Column
) -> bool:
    """Return True if line 1 starts inside a number, as when a capture starts in mid-line.

    Its first cell is then shorter than those below it, and its value is far outside their range.
    """
    if layout.separator is None or anchor.index or frame.height < 5 or frame["line"][0] != 1:
        return False
    if frame[anchor.key].dtype != pl.Float64 or (first := frame[anchor.key][0]) is None:
        return False
    lines = data[:_SMALL_BYTES].decode(errors="replace").split("\n")[:HEAD_ROW_COUNT]
    rows = [split_line(line, layout.separator) for line in lines]
    first_shape, *shapes = (normalize_digits(row[0]) for row in rows if row)
    others = frame[anchor.key][1:HEAD_ROW_COUNT].drop_nulls().drop_nans().to_numpy()
    return bool(
        len(others)
        and first_shape not in shapes
        and any(shape.endswith(first_shape) for shape in shapes)
        and max(others.min() - first, first - others.max()) > others.max() - others.min()
    )


def _is_last_row_truncated(
    table: pl.DataFrame, data: bytes, layout: Layout, values: Sequence[Column]
) -> bool:
    """Return True if the last row ends inside a number, as after a power loss.

    Such a row has no line end, or has been filled up with empty cells by a spreadsheet. Whole rows
    can be like that too, so the reading must also be shorter than its column has been: the `2` of
    `21.5`, but not `22`.
    """
    rows = table.tail(_LAST_ROWS).filter(pl.col("reason").is_null())
    if rows.height < 2 or table["reason"][-1] is not None:
        return False
    *_, before, line = ["", *data[-4096:].decode(errors="replace").splitlines()]
    mark = layout.separator or " "
    has_line_end = data.endswith(b"\n")
    if has_line_end and split_line(line, mark).count("") <= split_line(before, mark).count(""):
        return False
    for column in values:
        *earlier, last = rows[column.key].fill_null("")
        if not last:
            continue
        if not has_line_end and line.endswith(last) and before.endswith(mark) and mark != " ":
            return True  # the rows before it end in a separator
        integers = [re.split("[.,]", cell)[0] for cell in earlier if re.match(r"[-+]?\d", cell)]
        is_prefix = any(integer.startswith(last) for integer in integers)
        is_at_end = has_line_end or line.rstrip(mark).endswith(last) or mark * 2 in line
        if is_prefix and is_at_end and len(last) < min(map(len, integers)):
            return True
    return False
