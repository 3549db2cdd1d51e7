"""The WAV and .npy files of `motewatch record`, which end with their metadata and segments."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from motewatch.common.errors import InputError
from motewatch.recordings.logs import limits
from motewatch.recordings.logs.metadata import SETUP_PREFIX, parse_setup
from motewatch.recordings.logs.table import Table, build_table

BINARY_SUFFIXES = (".wav", ".npy")
MAX_SEGMENT_COUNT = 20_000
MAX_EMPTY_ROW_COUNT = 10  # a longer gap is a jump in time, which starts a segment of a `Log`
_MAX_TRAILER_BYTES = 1 << 20


def get_value_names(width: int) -> list[str]:
    """Return the names of the value columns of a recorded log."""
    return [f"value{number}" for number in (range(1, width + 1) if width > 1 else [""])]


def open_recorded_array(path: Path, array: NDArray[Any]) -> Table | None:
    """Return the table that a CSV of the recording would give, or None for any other file."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _MAX_TRAILER_BYTES, 0))
        _, prefix, text = file.read().rpartition(SETUP_PREFIX.encode() + b"{")
    setup = parse_setup((prefix + text).decode(errors="replace")) if prefix else None
    if setup is None or array.ndim not in (1, 2) or array.dtype.kind not in "iuf" or not array.size:
        return None
    rows = array.reshape(len(array), -1)
    limits.check_shape(*rows.shape)
    try:
        starts, periods = np.array(setup.pop("segments"), np.int64).reshape(-1, 2).T
        values = rows * np.float64(setup.pop("scale")) + np.float64(setup.pop("offset"))
        starts, periods = starts[starts < len(rows)], periods[starts < len(rows)]
        skipped_counts = periods - starts
        row_periods = np.arange(len(rows)) + skipped_counts.repeat(np.diff([*starts, len(rows)]))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the metadata at the end of the file is damaged ({error})") from error
    gap_lengths = np.diff(skipped_counts).clip(0)
    gap_lengths[gap_lengths > MAX_EMPTY_ROW_COUNT] = 0
    gap_rows = starts[1:].repeat(gap_lengths)
    gap_periods = [
        period - offset
        for period, length in zip(periods[1:], gap_lengths, strict=True)
        for offset in range(length, 0, -1)
    ]
    times_s = np.insert(row_periods, gap_rows, gap_periods) / setup["rate_hz"]
    columns = np.insert(values, gap_rows, np.nan, axis=0).T
    names = get_value_names(len(columns))
    frame = pl.DataFrame({"time_s": times_s} | dict(zip(names, columns, strict=True)))
    return replace(build_table(frame, None), rate_hz=float(setup["rate_hz"]), setup=setup)
