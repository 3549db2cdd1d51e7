"""Open JSON lines or a JSON document as a table."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import polars as pl

from motewatch.common.errors import InputError
from motewatch.recordings.logs.json_records import Record, RecordFlattener
from motewatch.recordings.logs.layout import LOGGER_PREFIX, PREFIX, PREFIX_PUNCTUATION
from motewatch.recordings.logs.limits import check_depth, check_shape
from motewatch.recordings.logs.table import BLANK, TEXT, TRUNCATED, Table, build_table
from motewatch.recordings.logs.text_format import sample_lines
from motewatch.schema.log_options import LogOptions

type _ValueParser = Callable[[str, Counter[str]], Iterator[tuple[Any, Record]]]

MAX_NESTED_BYTES = 256 * 2**20  # of JSON that polars cannot read; Python's objects take 10x as much
MAX_NESTED_CELLS = 50_000_000

_SMALL_BYTES = 200_000  # a smaller file is parsed whole, so that even its rarest key is found
_SAMPLED_LINE_COUNT = 300
_COMMENTS = r"(?:\s*(?://|#|```).*\n?)*+\s*"
_DOCUMENT_START = re.compile(_COMMENTS.encode() + rb'(?:\{\s*"|\[\s*[{\[]|\[\s*\n)')
_NO_DATA = r"\s*(?://|#|```|$)"
_RECORD_START = re.compile(r'\[?\s*\{\s*"')
_VALUE_START = re.compile(_COMMENTS + r"(?=\S)")
_DECODER = json.JSONDecoder(parse_int=float)


def open_json(data: bytes, options: LogOptions) -> Table | None:
    """Return the UTF-8 text `data` as a table, or None if it is not JSON."""
    if data.startswith(b'{\n "motewatch_design"'):
        raise InputError("it is a design file, where a log is expected")
    try:
        head, later = sample_lines(data, _SAMPLED_LINE_COUNT, _SAMPLED_LINE_COUNT)
        lines = [line.strip() for line in (*head, *later) if not re.match(_NO_DATA, line)]
        if lines and lines[0].startswith("{") and lines[0].count("{") == lines[0].count("}"):
            lines = [line.removesuffix(",") for line in lines]  # an array without its brackets
        records = [s for s in lines if _RECORD_START.search(s) and s.endswith(("}", "]"))]
        is_multiline = bool(lines) and lines[0][0] in "[{" and lines[0][-1] in "[{,"
        if records and 4 * len(records) >= len(lines) and not is_multiline and len(lines) > 1:
            flat_table = _open_flat_lines(data, records, options)
            return flat_table or _flatten_values(data, _parse_lines, options)
        is_number_array = len(lines) == 1 and lines[0][0] + lines[0][-1] == "[]"
        if _DOCUMENT_START.match(data) or is_number_array:
            return _flatten_values(data, _parse_documents, options)
    except RecursionError:
        check_depth(sys.getrecursionlimit())
    return None


def _open_flat_lines(data: bytes, sample: Sequence[str], options: LogOptions) -> Table | None:
    """Parse large JSON lines with polars; return None unless each is one object without arrays."""
    if len(data) <= _SMALL_BYTES or 100 * sum(line[0] != "{" for line in sample) > len(sample):
        return None
    records = []
    for line in sample:
        with suppress(ValueError):
            records.append(_DECODER.decode(line))
    try:
        schema = _infer_schema(records, pl.Float64(), 1)
    except TypeError:
        return None
    with suppress(pl.exceptions.PolarsError):
        frame = pl.read_ndjson(data, schema=schema)
        return build_table(unnest_structs(frame), options.decimal)

    # Some lines are messages or truncated, or a numeric field holds text.
    lines = pl.scan_lines(data, name="text").collect()["text"].str.strip_chars()
    is_record = lines.str.starts_with("{") & lines.str.ends_with("}")
    skipped_counts = Counter(map(_classify_skipped_line, lines.filter(~is_record)))
    with suppress(pl.exceptions.PolarsError):
        text = lines.filter(is_record).str.join("\n").item().encode()
        frame = pl.read_ndjson(text, schema=_infer_schema(records, pl.String(), 1))
        return build_table(unnest_structs(frame), options.decimal, None, skipped_counts)
    return None


def _infer_schema(records: Sequence[Any], number_type: pl.DataType, depth: int) -> dict[str, Any]:
    """Return the polars schema of `records`; raise TypeError if they hold arrays."""
    check_depth(depth)
    values_by_key: dict[str, list[Any]] = {}
    for record in records:
        if not isinstance(record, dict):
            raise TypeError("expected an object")
        for key, value in record.items():
            values_by_key.setdefault(key, []).extend([] if value is None else [value])
    check_shape(1, len(values_by_key))
    if not values_by_key:
        raise TypeError("expected an object with keys")
    schema: dict[str, Any] = {}
    for key, values in values_by_key.items():
        types = set(map(type, values))
        if types & {dict, list}:
            schema[key] = pl.Struct(_infer_schema(values, number_type, depth + 1))
        else:
            schema[key] = number_type if types == {float} else pl.String()
    return schema


def unnest_structs[Frame: (pl.DataFrame, pl.LazyFrame)](frame: Frame) -> Frame:
    """Replace struct columns by their fields, with dotted names."""
    for depth in count(1):
        names = [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]
        if not names:
            break
        check_depth(depth)
        frame = frame.unnest(names, separator=".")
    return frame


def _classify_skipped_line(line: str) -> str:
    return BLANK if not line.strip() else TRUNCATED if '":' in line else TEXT


def _parse_lines(text: str, skipped_counts: Counter[str]) -> Iterator[tuple[Any, Record]]:
    """Yield the value on each line, and the time and topic that precede it."""
    for line in text.removesuffix("\n").split("\n"):
        start = _RECORD_START.search(line)
        prefix = line[: start.start()] if start else ""
        try:
            if start is None or re.search('^#|"', prefix):  # a comment, or a record's tail
                raise ValueError("no record starts on this line")
            value = _DECODER.decode(line[start.start() :].rstrip(", \t"))
        except ValueError:
            skipped_counts[_classify_skipped_line(line)] += 1
            continue
        fields: Record = {}
        if time := prefix and re.match(f"{PREFIX}|{LOGGER_PREFIX}", prefix):
            fields["line time"] = time[0].strip(PREFIX_PUNCTUATION)
            prefix = prefix[time.end() :]
        if prefix.strip():
            fields["line topic"] = prefix.strip(" \t:=")
        yield value, fields


def _parse_documents(text: str, skipped_counts: Counter[str]) -> Iterator[tuple[Any, Record]]:
    """Yield each of the JSON values that follow one another in `text`."""
    offset = 0
    while start := _VALUE_START.match(text, offset):
        try:
            value, offset = _DECODER.raw_decode(text, start.end())
        except json.JSONDecodeError as error:
            raise InputError(f"it is not valid JSON: {error}") from error
        yield value, {}


def _flatten_values(data: bytes, parse_values: _ValueParser, options: LogOptions) -> Table:
    if len(data) > MAX_NESTED_BYTES:
        raise InputError(
            f"it is larger than the limit of {MAX_NESTED_BYTES >> 20} MiB for nested JSON:"
            " split it, or save it as JSON lines with one row each"
        )
    skipped_counts = Counter[str]()
    flattener = RecordFlattener(MAX_NESTED_CELLS)
    rows = flattener.flatten_values(list(parse_values(data.decode(), skipped_counts)))
    names = list(dict.fromkeys(name for row in rows for name in row))
    check_shape(len(rows), len(names), MAX_NESTED_CELLS)
    frame = pl.DataFrame([_build_series([row.get(name) for row in rows]) for name in names])
    short_names = [flattener.shorten_name(name, names) for name in names]
    table = build_table(frame, options.decimal, short_names, skipped_counts)
    columns = [replace(c, alias=name) for c, name in zip(table.columns, names, strict=True)]
    return replace(table, columns=columns, rate_hz=flattener.rate_hz)


def _build_series(values: Sequence[Any]) -> pl.Series:
    if set(map(type, values)) <= {float, type(None)}:
        return pl.Series(values, dtype=pl.Float64)
    texts = [v if v is None else str(v).encode(errors="replace").decode() for v in values]
    return pl.Series(texts, dtype=pl.String)
