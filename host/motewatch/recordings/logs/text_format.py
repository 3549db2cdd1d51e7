"""Open a delimited or `name: value` text log as a table."""

import codecs
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from motewatch.common.errors import InputError, prefix_errors
from motewatch.recordings.logs import limits
from motewatch.recordings.logs.cells import CellType, classify_cell, split_line
from motewatch.recordings.logs.columns import Column, normalize_name, split_unit
from motewatch.recordings.logs.layout import PREFIX, Layout, detect_layout
from motewatch.recordings.logs.metadata import parse_setup
from motewatch.recordings.logs.rows import read_rows
from motewatch.recordings.logs.table import TEXT, ParsedRows, Selection, Table
from motewatch.schema.log_options import LogOptions

MAX_LINE_BYTES = 100_000
MAX_HEADER_CHANGES = 1000

_HEAD_LINE_COUNT = 200  # contains the header, or 20 times as many do after a long banner
_HEAD_BYTES = 1_000_000
_LATER_LINE_COUNT = 50
_NOT_TEXT = re.compile("[\0-\b\ufffd]")
_WORDS = re.compile(r"[\w.-]+")
_MAX_VECTOR_LENGTH = 1000  # characters of a line that are matched against `_LABELLED_VECTOR`
_LABEL = r"[^\W\d][\w /^()]{0,40}"
_ELEMENT = r"(?:[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|nan|None)"
_LABELLED_VECTOR = rf"({_LABEL})[:=] *[(\[]?({_ELEMENT}(?:, *{_ELEMENT})+)[)\]]? *"
_ONE_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d{3})*,\d+|\d{1,3}(?:,\d{3})+(?:\.\d+)?)")
_TEXT_LINE = re.compile(r"[^\d]*$|\W*[^\W\d]")


def load_text(path: Path, encoding: str) -> bytes:
    """Return the contents of a text file, which may be gzipped, as UTF-8 with LF line ends."""
    is_gzip = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            # A pipe or a compressed file does not state its size.
            size = limits.MAX_BYTES if is_gzip or not path.is_file() else path.stat().st_size
            data = file.read(size + 1)
        limits.check_byte_count(len(data))
        if not (codecs.lookup(encoding).name.startswith("utf-8") and data.isascii()):
            # Boards print noise while they boot, which must not make the samples unreadable.
            data = data.decode(encoding, "replace").encode(errors="replace")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"cannot be read as {encoding}: {error}") from error
    except (EOFError, zlib.error) as error:
        raise InputError(f"cannot be decompressed: {error}") from error
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if len(data) > limits.MAX_ROWS:
        limits.check_shape(data.count(b"\n"))
    data = data.rstrip(b"\0")  # a logger that preallocates its file leaves the rest zeroed
    if not data or data.isspace():
        raise InputError("the file is empty")
    start = data[:65_536].decode(errors="replace")
    if 4 * len(_NOT_TEXT.findall(start)) > len(start):
        raise InputError(
            "it is not UTF-8 text: save it as CSV, or give its --encoding, such as utf-16"
        )
    return data


def sample_lines(data: bytes, head_count: int, later_count: int) -> tuple[list[str], list[str]]:
    """Return the first `head_count` lines, and `later_count` lines spread over the rest."""

    def get_line(start: int) -> bytes:
        end = data.find(b"\n", start)
        return data[start : len(data) if end < 0 else end]

    head: list[bytes] = []
    offset = 0
    while offset < min(len(data), _HEAD_BYTES) and len(head) < head_count:
        head.append(get_line(offset))
        offset += len(head[-1]) + 1
    positions = range(offset, len(data), max((len(data) - offset) // later_count, 1))
    later = map(get_line, sorted({data.find(b"\n", position) + 1 for position in positions} - {0}))
    return [line.decode() for line in head], [line.decode() for line in later]


def open_text(data: bytes, options: LogOptions) -> Table:
    """Detect the layout of the text `data`, and return it as a table."""
    setup = parse_setup(data[:MAX_LINE_BYTES].partition(b"\n")[0].decode(errors="replace"))
    if options.separator is None and options.decimal != ",":
        data = _convert_labelled_vectors(data)
    layout = _detect_text_layout(data, options)
    return Table(
        layout.columns,
        partial(_read_text_rows, data, layout, options),
        line_noun="line",
        rate_hz=None if setup is None else float(setup["rate_hz"]),
        setup=setup,
        is_sparse=layout.is_sparse,
        error_hint=layout.error_hint,
    )


def _convert_labelled_vectors(data: bytes) -> bytes:
    """If most lines are like `accel: (1, 2, 3)`, rewrite them as comma-separated rows.

    Several labels become a first column, which names the series. A single label is dropped.
    """
    head, later = sample_lines(data, _HEAD_LINE_COUNT, _LATER_LINE_COUNT)
    lines = [re.sub(PREFIX, "", line[:_MAX_VECTOR_LENGTH]) for line in (*head, *later) if line]
    labels = [
        match[1]
        for line in lines
        if (match := re.fullmatch(_LABELLED_VECTOR, line)) and not _ONE_NUMBER.fullmatch(match[2])
    ]
    if 2 * len(labels) <= len(lines):
        return data
    pattern, replacement = _LABELLED_VECTOR, "$1,$2"
    if len(set(labels)) == 1:  # a rare line with another label must not become a row
        pattern, replacement = pattern.replace(_LABEL, pl.escape_regex(labels[0])), "$2"
    text: str = pl.Series([data.decode()]).str.replace_all(rf"(?m)\b{pattern}$", replacement).item()
    return text.encode()


def _detect_text_layout(data: bytes, options: LogOptions) -> Layout:
    head, later = sample_lines(data, _HEAD_LINE_COUNT, _LATER_LINE_COUNT)
    # In a long file, `later` holds rows, and a head that ends with one is not all banner.
    row_punctuation = {_WORDS.sub("", line) for line in later if len(data) > 2 * _HEAD_BYTES}
    has_rows = _WORDS.sub("", head[-1]) in row_punctuation - {"", " "}
    if not has_rows and 2 * sum(bool(_TEXT_LINE.match(line)) for line in head) > len(head):
        head, later = sample_lines(data, 20 * _HEAD_LINE_COUNT, _LATER_LINE_COUNT)
    for index, line in enumerate([*head, *later]):
        if len(line) > MAX_LINE_BYTES:
            name = f"line {index + 1}" if index < len(head) else "a line"
            raise InputError(
                f"{name} is longer than {MAX_LINE_BYTES:,} bytes; save one reading a line"
            )
    return detect_layout(head, later, options)


def _read_text_rows(
    data: bytes, layout: Layout, options: LogOptions, selection: Selection
) -> ParsedRows:
    rows, skipped_lines = read_rows(data, layout, selection, options.decimal)
    header_lines = _find_changed_headers(skipped_lines, layout)
    if not header_lines:
        return rows

    line_offsets = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    boundaries = [(1, 0), *((line, int(line_offsets[line - 2])) for line in header_lines)]
    section_options = replace(options, separator=layout.separator)
    frames, skipped_counts = [], Counter[str]()
    for (first_line, start), (_, end) in pairwise([*boundaries, (0, len(data))]):
        with prefix_errors(f"below the header on line {first_line}"):
            section = _read_remapped_section(data[start:end], section_options, selection)
        frames.append(section.frame.with_columns(pl.col("line") + (first_line - 1)))
        skipped_counts += section.skipped_counts
    return ParsedRows(pl.concat(frames, how="diagonal_relaxed"), skipped_counts)


def _get_header_key(name: str) -> str:
    return normalize_name(split_unit(name)[0])


def _find_changed_headers(skipped_lines: pl.DataFrame, layout: Layout) -> list[int]:
    """Return the numbers of the lines that repeat the header with other columns, order or units."""
    first_names = [column.name for column in layout.columns if column.name]
    if layout.separator is None or not first_names:
        return []
    first_keys = set(map(_get_header_key, first_names))
    pattern = "(?i)" + "|".join(pl.escape_regex(key) for key in sorted(first_keys)[:64])
    candidates = skipped_lines.filter(pl.col("text").str.contains(pattern))
    names_by_text = {}
    for text in candidates["text"].unique(maintain_order=True).head(100_000):
        names = [name for name in split_line(text.lstrip("#% \ufeff"), layout.separator) if name]
        shared_count = len(first_keys.intersection(map(_get_header_key, names)))
        is_header = 2 * shared_count >= max(len(names), len(first_keys)) and (
            shared_count > 1 or len(names) == shared_count or layout.separator != " "
        )
        if is_header and all(classify_cell(name) is CellType.TEXT for name in names):
            names_by_text[text] = names
    header_lines, current_names = [], first_names
    for line, text in candidates.filter(pl.col("text").is_in(list(names_by_text))).iter_rows():
        if names_by_text[text] != current_names:
            header_lines.append(line)
            current_names = names_by_text[text]
    if len(header_lines) > MAX_HEADER_CHANGES:
        raise InputError(
            f"its header changes {len(header_lines):,} times, and the limit is"
            f" {MAX_HEADER_CHANGES:,}: split it"
        )
    return header_lines


def _read_remapped_section(data: bytes, options: LogOptions, selection: Selection) -> ParsedRows:
    """Read a section under its own header, and key its columns as `selection` does."""
    if not re.search(rb"\n.*\d", data):
        empty = pl.DataFrame(schema={"line": pl.UInt32})
        return ParsedRows(empty, Counter({TEXT: len(data.splitlines())}))
    layout = _detect_text_layout(data, options)
    mapping: dict[Column, Column] = {}
    for column in selection.columns:
        matches = [c for c in layout.columns if c.title == column.title] or [
            c for c in layout.columns if _get_header_key(c.title) == _get_header_key(column.title)
        ]
        if matches:
            mapping[column] = matches[0]
    if not any(column.name for column in layout.columns):
        raise InputError(f"the names do not match the rows{layout.error_hint}")

    def map_columns(columns: Sequence[Column]) -> list[Column]:
        return [mapping[column] for column in columns if column in mapping]

    section_selection = Selection(
        map_columns(selection.values) or [c for c in layout.columns if c.cell_type.is_data][-1:],
        map_columns(selection.times),
        selection.label and mapping.get(selection.label),
        map_columns(selection.context),
    )
    rows, _ = read_rows(data, layout, section_selection, options.decimal)
    cells = {}
    for column in selection.columns:
        if (source := mapping.get(column)) is None:
            dtype = pl.Float64 if selection.is_numeric(column) else pl.String
            cells[column.key] = pl.lit(None, dtype)
            continue
        cells[column.key] = pl.col(source.key)
        if source.unit_key in rows.frame.columns:
            cells[column.unit_key] = pl.col(source.unit_key)
        elif source.unit and column in selection.values:
            cells[column.unit_key] = pl.lit(source.unit)
    return ParsedRows(rows.frame.select("line", **cells), rows.skipped_counts)
