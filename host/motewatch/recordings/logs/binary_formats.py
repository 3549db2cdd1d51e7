"""Open .npy, .wav, .mat, .parquet and .xlsx files as tables."""

import csv
import io
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from motewatch.common.errors import InputError
from motewatch.recordings.logs import limits
from motewatch.recordings.logs.columns import format_names
from motewatch.recordings.logs.json_format import unnest_structs
from motewatch.recordings.logs.metadata import parse_rate_field
from motewatch.recordings.logs.recorded_binary import open_recorded_array
from motewatch.recordings.logs.table import Table, build_table
from motewatch.recordings.logs.text_format import open_text
from motewatch.schema.log_options import LogOptions

MAX_RECORDINGS = 10_000
MAX_SHEET_CELLS = 20_000_000

_MAT_HEADER_BYTES, _MAT_MATRIX, _MAT_COMPRESSED = 128, 14, 15
_MAX_MAT_VARIABLES = 100_000


@contextmanager
def _translate_errors(format_name: str) -> Iterator[None]:
    """Raise InputError for the many exception types that parsers raise for damaged files."""
    try:
        yield
    except InputError, FileNotFoundError, PermissionError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(f"it is not a readable {format_name} ({error})") from error


def _build_array_table(array: NDArray[Any]) -> Table:
    """Return the table of a 1-D or structured array, or one of rows by columns."""
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise InputError(f"the array's shape is {array.shape}; expected rows by columns")
    if array.ndim == 2 and array.shape[1] > limits.MAX_COLUMNS:
        raise InputError(f"the array's shape is {array.shape}; save it with one row a reading")
    names = array.dtype.names
    fields = [array[name] for name in names] if names else list(np.atleast_2d(array.T))
    if not fields or any(cells.dtype.kind not in "biuf" or cells.ndim > 1 for cells in fields):
        raise InputError(f"the array holds {array.dtype}, not real numbers")
    limits.check_shape(len(array), len(fields))
    frame = pl.DataFrame({str(i): np.array(cells, float) for i, cells in enumerate(fields)})
    return build_table(frame, None, names or [None] * len(fields))


def _open_npy(path: Path, options: LogOptions) -> list[Table]:
    with _translate_errors(".npy array of numbers"):
        array = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    if array.ndim != 3:
        return [open_recorded_array(path, array) or _build_array_table(array)]
    if not 0 < len(array) <= MAX_RECORDINGS:
        raise InputError(
            f"the array's shape is {array.shape}; expected 1 to {MAX_RECORDINGS:,} recordings,"
            " by rows, by channels"
        )
    limits.check_shape(array.shape[0] * array.shape[1], array.shape[2])
    return [_build_array_table(recording) for recording in array]


def _open_wav(path: Path, options: LogOptions) -> list[Table]:
    from scipy.io import wavfile

    with _translate_errors("WAV file"), warnings.catch_warnings(action="ignore"):
        rate_hz, samples = wavfile.read(path)
    if table := open_recorded_array(path, samples):
        return [table]
    return [replace(_build_array_table(samples), rate_hz=float(rate_hz) or None)]


def _open_parquet(path: Path, options: LogOptions) -> list[Table]:
    with _translate_errors("Parquet file"):
        rows = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        rows = unnest_structs(rows).select(~(pl.selectors.nested() | pl.selectors.binary()))
        limits.check_shape(rows.select(pl.len()).collect().item(), len(rows.collect_schema()))
        frame = rows.collect()
    return [build_table(frame, options.decimal)]


def _open_mat(path: Path, options: LogOptions) -> list[Table]:
    from scipy.io import loadmat

    with _translate_errors("MATLAB file of version 4 to 7"):
        _check_mat_limits(path.read_bytes())
        variables = dict(_flatten_structs(loadmat(path, simplify_cells=True), ""))
    columns: dict[str, NDArray[Any]] = {}
    rate_hz = None
    for name, array in variables.items():
        if array.size == 1:
            rate_hz = rate_hz or parse_rate_field(name, float(array.item()))
        elif array.ndim == 1:
            columns[name] = array
        elif array.ndim == 2:
            channels = array if array.shape[0] < array.shape[1] else array.T
            limits.check_shape(*channels.T.shape)
            columns |= {f"{name}.{number}": cells for number, cells in enumerate(channels, 1)}
    lengths = {len(cells) for cells in columns.values()}
    limits.check_shape(max(lengths, default=0), len(columns))
    series = {
        name: pl.Series(cells.astype(float)).extend_constant(None, max(lengths) - len(cells))
        for name, cells in columns.items()
    }
    table = build_table(pl.DataFrame(series), None)
    return [replace(table, rate_hz=rate_hz, is_sparse=len(lengths) > 1)]


def _flatten_structs(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_structs(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | int | float) and not name.startswith("__"):
            array = np.asarray(value)
            if array.size and array.dtype.kind in "biuf":
                yield prefix + name, array


def _check_mat_limits(data: bytes) -> None:
    """Check the uncompressed size and the nesting of a MAT-file, neither of which scipy bounds."""
    byte_order = {b"IM": "<", b"MI": ">"}.get(data[_MAT_HEADER_BYTES - 2 : _MAT_HEADER_BYTES])
    pending = [(memoryview(data)[_MAT_HEADER_BYTES:], 0)] if byte_order else []
    byte_count = variable_count = 0
    while pending:
        elements, depth = pending.pop()
        limits.check_depth(depth)
        offset = 0
        while offset + 8 <= len(elements):
            element_type, size = struct.unpack_from(f"{byte_order}II", elements, offset)
            size = 0 if element_type >> 16 else size  # a small element is within its tag
            body = elements[offset + 8 : offset + 8 + size]
            offset += 8 + size + (0 if element_type == _MAT_COMPRESSED else -size % 8)
            variable_count += 1
            if variable_count > _MAX_MAT_VARIABLES:
                raise InputError(f"it has more than the limit of {_MAX_MAT_VARIABLES:,} elements")
            if element_type == _MAT_COMPRESSED:
                # The inner element's tag states its size, so an oversized one is not expanded.
                tag = zlib.decompressobj().decompress(body, 8)
                inner_size = 8 + struct.unpack(f"{byte_order}II", tag)[1]
                byte_count += inner_size
                limits.check_byte_count(byte_count)
                pending.append(
                    (memoryview(zlib.decompressobj().decompress(body, inner_size)), depth)
                )
            elif element_type == _MAT_MATRIX:
                pending.append((body, depth + 1))


def _open_xlsx(path: Path, options: LogOptions) -> list[Table]:
    """Convert a sheet to text, where titles, headers and rows of units are detected as in a CSV."""
    from python_calamine import CalamineWorkbook

    with _translate_errors(".xlsx workbook"):
        _check_workbook_limits(path)
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            if options.sheet not in (None, *names):
                raise InputError(
                    f"no sheet {options.sheet!r}; the sheets are {format_names(names)}"
                )
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in ([options.sheet] if options.sheet else names)
            }
    counts = {name: _count_numeric_rows(rows) for name, rows in sheets.items()}
    # A sheet with a tenth of the numeric rows of another holds notes or a summary.
    data_names = [name for name, count in counts.items() if 10 * count > max(counts.values())]
    if len(data_names) > 1:
        raise InputError(f"choose with --sheet among {format_names(data_names)}")
    if not data_names:
        raise InputError("it has no rows of numbers")
    rows = sheets[data_names[0]]
    first_column = min(next((i for i, c in enumerate(row) if c != ""), len(row)) for row in rows)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([_format_cell(cell) for cell in row[first_column:]] for row in rows)
    if len(rows[0]) > first_column + 1:
        options = replace(options, separator="\t")
    return [replace(open_text(text.getvalue().encode(), options), line_noun="row")]


def _count_numeric_rows(rows: list[list[Any]]) -> int:
    return sum(any(re.match(r"[-+]?\d", str(cell)) for cell in row) for row in rows)


def _format_cell(cell: object) -> object:
    if isinstance(cell, str):
        return " ".join(cell.split())  # a header may have line breaks
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e18 else cell
    return cell


def _check_workbook_limits(path: Path) -> None:
    """Check the uncompressed size, and each sheet's extent: the parser allocates all of it."""
    with zipfile.ZipFile(path) as archive:
        limits.check_byte_count(sum(member.file_size for member in archive.infolist()))
        cell_count = 0
        for name in archive.namelist():
            xml = pl.Series([archive.read(name).decode(errors="replace")])
            references = xml.str.extract_all(r"""[<:]c\s[^>]*?\br=["'][A-Za-z]+\d+""").explode()
            parts = references.drop_nulls().str.extract_groups(r"([A-Za-z]+)(\d+)$").struct.unnest()
            if parts.height:
                letters = max(parts["1"].str.to_uppercase().unique(), key=lambda s: (len(s), s))
                width = sum(26**i * (ord(c) - 64) for i, c in enumerate(reversed(letters)))
                height = parts.select(pl.col("2").cast(pl.Int64).max()).item()
                limits.check_shape(height, width, MAX_SHEET_CELLS - cell_count)
                cell_count += height * width


BINARY_OPENERS: dict[str, Callable[[Path, LogOptions], list[Table]]] = {
    ".npy": _open_npy,
    ".wav": _open_wav,
    ".mat": _open_mat,
    ".parquet": _open_parquet,
    ".xlsx": _open_xlsx,
    ".xlsm": _open_xlsx,
}
