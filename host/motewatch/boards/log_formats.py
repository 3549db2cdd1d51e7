"""The formats that `record` writes: CSV, WAV and .npy. Each file is whole after every append."""

import json
import struct
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from motewatch.boards.log_writer import LogWriter
from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.recordings.logs import limits
from motewatch.recordings.logs.metadata import SETUP_PREFIX
from motewatch.recordings.logs.recorded_binary import (
    BINARY_SUFFIXES,
    MAX_EMPTY_ROW_COUNT,
    MAX_SEGMENT_COUNT,
    get_value_names,
)

NPY_HEADER_BYTES = 128
WAV_PCM, WAV_FLOAT = 1, 3
PIN_BIAS = 32768


class LogFormat(Protocol):
    def append_rows(self, period: int, rows: FloatArray) -> None:
        """Write consecutive rows, the first of which was sampled in `period`."""

    def append_gap(self, periods: range, is_pause: bool) -> None:
        """Note periods with no sample. A pause is between two bursts of a block sensor."""


def open_log_format(
    path: Path, writer: LogWriter, metadata: dict[str, Any], width: int, scale: float | None
) -> LogFormat:
    """Return the format that the suffix of `path` names; any other suffix is CSV.

    Args:
        path: The log's path.
        writer: Its open file.
        metadata: The rate, unit and sensor.
        width: The values in a row.
        scale: The unit per count, if the samples are 16-bit counts.
    """
    if path.suffix.lower() in BINARY_SUFFIXES:
        return BinaryLog(writer, metadata, width, scale, is_wav=path.suffix.lower() == ".wav")
    return CsvLog(writer, metadata, width)


class CsvLog:
    """A row for each period, with its time. A long pause is a jump in that time."""

    def __init__(self, writer: LogWriter, metadata: dict[str, Any], width: int) -> None:
        self._writer, self._rate_hz, self._width = writer, metadata["rate_hz"], width
        names = ",".join(get_value_names(width))
        self._header = f"{SETUP_PREFIX}{json.dumps(metadata)}\ntime_s,{names}\n"

    def append_rows(self, period: int, rows: FloatArray) -> None:
        times_s = np.arange(period, period + len(rows)) / self._rate_hz
        cells = np.column_stack([times_s, np.where(np.isfinite(rows), rows, np.nan)])
        template = ("%.12g" + ",%.15g" * self._width + "\n") * len(rows)
        text = (template % tuple(cells.ravel().tolist())).replace("nan", "")
        self._writer.append_rows(self._header + text)
        self._header = ""

    def append_gap(self, periods: range, is_pause: bool) -> None:
        if not (is_pause and len(periods) > MAX_EMPTY_ROW_COUNT):
            self.append_rows(periods.start, np.full((len(periods), self._width), np.nan))


class BinaryLog:
    """The valid rows, followed by the metadata with the row and period of each segment's start."""

    def __init__(
        self,
        writer: LogWriter,
        metadata: dict[str, Any],
        width: int,
        scale: float | None,
        *,
        is_wav: bool,
    ) -> None:
        self._writer, self._width, self._is_wav = writer, width, is_wav
        self._rate_hz = metadata["rate_hz"]
        is_pin = "pin" in metadata or "pins" in metadata
        self._scale, self._offset = 1.0, 0
        if scale is None or (scale != 1 and not is_wav):
            self._dtype: np.dtype[Any] = np.dtype("<f4" if is_wav else "<f8")
        else:
            self._dtype = np.dtype("<u2" if is_pin and not is_wav else "<i2")
            self._scale, self._offset = scale, PIN_BIAS * (is_pin and is_wav)
        setup = metadata | {"scale": self._scale, "offset": self._offset, "segments": []}
        self._setup_text = SETUP_PREFIX + json.dumps(setup).removesuffix("]}")
        self._row_count = self._segment_count = 0
        self._has_gap = True

    def append_rows(self, period: int, rows: FloatArray) -> None:
        row_count = self._row_count + len(rows)
        if self._has_gap:
            self._setup_text += f"{',' * bool(self._segment_count)}[{self._row_count},{period}]"
            self._segment_count += 1
            self._has_gap = False
        data_bytes = row_count * self._width * self._dtype.itemsize
        if self._segment_count > MAX_SEGMENT_COUNT:
            raise InputError(f"the log has the limit of {MAX_SEGMENT_COUNT:,} segments")
        trailer = f"{self._setup_text}]}}\n".encode()
        limits.check_byte_count(NPY_HEADER_BYTES + data_bytes + len(trailer))
        if self._is_wav:
            trailer += b"\n" * (len(trailer) % 2)
            trailer = b"mwch" + struct.pack("<I", len(trailer)) + trailer
            header = self._build_wav_header(data_bytes, len(trailer))
        else:
            header = self._build_npy_header(row_count)
        values = (rows - self._offset) / self._scale
        if self._dtype.kind != "f":
            values = values.round().clip(np.iinfo(self._dtype).min, np.iinfo(self._dtype).max)
        with np.errstate(over="ignore"):
            self._writer.append_data(values.astype(self._dtype).tobytes(), header, trailer)
        self._row_count = row_count

    def append_gap(self, periods: range, is_pause: bool) -> None:
        self._has_gap = True

    def _build_wav_header(self, data_bytes: int, trailer_bytes: int) -> bytes:
        rate_hz, row_bytes = max(round(self._rate_hz), 1), self._width * self._dtype.itemsize
        return struct.pack(
            "<4sI4s4sIHHIIHH4sI",
            *(b"RIFF", 36 + data_bytes + trailer_bytes, b"WAVE"),
            *(b"fmt ", 16, WAV_FLOAT if self._dtype.kind == "f" else WAV_PCM, self._width),
            *(rate_hz, rate_hz * row_bytes, row_bytes, 8 * self._dtype.itemsize),
            *(b"data", data_bytes),
        )

    def _build_npy_header(self, row_count: int) -> bytes:
        """Return a header of constant length, which numpy's own writer does not guarantee."""
        shape = row_count, self._width
        text = repr({"descr": self._dtype.str, "fortran_order": False, "shape": shape})
        prefix = np.lib.format.magic(1, 0) + struct.pack("<H", NPY_HEADER_BYTES - 10)
        return (prefix + text.encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n"
