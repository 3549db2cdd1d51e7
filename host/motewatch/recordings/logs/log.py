"""The result of reading a log."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.common.errors import InputError, prefix_errors
from motewatch.recordings.logs.cells import normalize_label
from motewatch.recordings.logs.sample_rate import RATE_ESTIMATE_ROW_COUNT
from motewatch.recordings.logs.unit_conversion import convert_values

_NORMAL_LABELS = ("0", "normal", "ok", "good", "no", "off")
_MIN_PAUSE_INTERVALS = 10  # a longer interval between rows starts a segment


@dataclass(frozen=True, eq=False)
class Labels:
    """The label of each row. Numbers are normalized: `1.0` and `true` are `1`."""

    names: tuple[str, ...]
    codes: NDArray[np.int32]
    """For each row an index into `names`, or -1 if it has no label."""

    @classmethod
    def from_cells(cls, cells: pl.Series) -> Self:
        """Encode a label column, ignoring letter case and Unicode normalization form."""
        names_by_key: dict[str, str] = {}
        names_by_cell = {}
        cells = cells.cast(pl.String).fill_null("")
        for cell in cells.unique(maintain_order=True):
            name = normalize_label(unicodedata.normalize("NFC", cell))
            names_by_cell[cell] = names_by_key.setdefault(name.casefold(), name) if name else name
        names = tuple(names_by_key.values())
        codes_by_name = {name: code for code, name in enumerate(names)}
        mapping = {cell: codes_by_name.get(name, -1) for cell, name in names_by_cell.items()}
        return cls(names, cells.replace_strict(mapping, return_dtype=pl.Int32).to_numpy())

    @property
    def normal(self) -> BoolArray:
        """The rows labelled 0, false, normal, ok, good, no or off."""
        codes = [code for code, name in enumerate(self.names) if name.casefold() in _NORMAL_LABELS]
        if not codes and not all(name.lstrip("-").isdecimal() for name in self.names):
            raise InputError(
                f"none of the labels {', '.join(map(repr, self.names[:10]))} means normal: "
                f"label normal rows with one of {', '.join(_NORMAL_LABELS)} or false"
            )
        return np.isin(self.codes, codes)

    @property
    def fault(self) -> BoolArray:
        """The rows with any other label. A row with no label is neither normal nor a fault."""
        return (self.codes >= 0) & ~self.normal


@dataclass(frozen=True, eq=False)
class Log:
    """The selected channels of one recording, oldest row first."""

    path: Path
    names: tuple[str, ...]
    """The name of each channel, without its unit. `read_log` accepts it as a column."""
    values: FloatArray
    """Rows by channels, with NaN for a failed read."""
    rate_hz: float | None = None
    rate_source: str = "the log has no time column"
    """Where `rate_hz` comes from or, if that is `None`, the cause and the remedy."""
    units: tuple[str | None, ...] = ()
    """The unit of each channel."""
    skipped_counts: dict[str, int] = field(default_factory=dict)
    """The number of skipped lines, by reason."""
    setup: dict[str, Any] | None = None
    """The sensor metadata that `motewatch record` wrote."""
    labels: Labels | None = None
    series: str | None = None
    """The series' name, if the channels are from one of several series in the file."""
    has_column_names: bool = True
    """False if `names` were generated from column numbers."""
    is_irregular: bool = False
    """Whether the file's rows are irregular or on-change. `values` holds them at `rate_hz`."""
    missing: tuple[float, ...] = ()
    """The sentinel values that were read as failed reads."""
    held_duration_s: float | None = field(default=None, repr=False)
    lines: pl.Series | None = field(default=None, repr=False)
    """The source line, or row, of each row."""
    timestamps: pl.Series | None = field(default=None, repr=False)
    """The unparsed time cell of each row."""
    parse_times: Callable[[pl.Series], FloatArray] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.units:
            object.__setattr__(self, "units", (None,) * self.values.shape[1])

    @property
    def unit(self) -> str | None:
        """The unit of all channels, or `None` if they differ."""
        return self.units[0] if len(set(self.units)) == 1 else None

    @cached_property
    def times_s(self) -> FloatArray | None:
        """The time column in seconds from an arbitrary origin. It is parsed on first use."""
        if self.timestamps is None or self.parse_times is None:
            return None
        times_s = self.parse_times(self.timestamps)
        if np.isfinite(times_s).all():
            return times_s
        rows = np.flatnonzero(np.isfinite(times_s))
        return np.asarray(np.interp(np.arange(len(times_s)), rows, times_s[rows]))

    @cached_property
    def segment_starts(self) -> IntArray:
        """The first row of each contiguous segment. A reboot or a pause starts a segment."""
        if self.times_s is None or self.rate_hz is None:
            return np.zeros(1, np.intp)
        intervals = np.diff(self.times_s)
        interval_s = 1 / self.rate_hz
        # Where rows share a timestamp, the clock's increment exceeds the sample interval.
        head = intervals[:RATE_ESTIMATE_ROW_COUNT]
        tick_s = np.median(head[head > 0]) if (head > 0).any() else 0
        max_interval_s = max(_MIN_PAUSE_INTERVALS * interval_s, 1.5 * tick_s)
        is_break = (intervals < -interval_s) | (intervals > max_interval_s)
        return np.append(0, np.flatnonzero(is_break) + 1)

    @property
    def segments(self) -> list[FloatArray]:
        """Views of `values`, one for each contiguous segment."""
        return np.split(self.values, self.segment_starts[1:])

    @property
    def duration_s(self) -> float | None:
        """The time from the first row to the last, including pauses."""
        if self.held_duration_s is not None or self.rate_hz is None:
            return self.held_duration_s
        return float(self.compute_elapsed_times()[-1])

    @property
    def left_out(self) -> str | None:
        """A description of the skipped lines and missing values, if there are any."""
        counts = [f"{count:,} {reason}" for reason, count in self.skipped_counts.items()]
        notes = [f"lines set aside: {', '.join(counts)}"] if counts else []
        if len(missing := np.flatnonzero(np.isnan(self.values).any(axis=1))):
            first_row = self.describe_row(missing[0])
            notes.append(f"missing readings: {len(missing):,}, from {first_row}")
        return "; ".join(notes) or None

    def compute_elapsed_times(self) -> FloatArray:
        """Return the seconds since the first row. A clock reset counts as one sample interval."""
        interval_s = 1 / (self.rate_hz or np.nan)
        if self.times_s is None:
            return np.arange(len(self.values), dtype=np.float64) * np.float64(interval_s)
        intervals = np.diff(self.times_s, prepend=self.times_s[0])
        return np.cumsum(np.where(intervals < -interval_s, interval_s, intervals))

    def has_same_times(self, other: Log) -> bool:
        """Return True if both logs have equal time columns."""
        return (
            self.timestamps is not None
            and other.timestamps is not None
            and self.timestamps.equals(other.timestamps)
        )

    def select_rows(self, rows: IntArray) -> Self:
        """Return a log of the rows with these indices."""
        return replace(
            self,
            values=self.values[rows],
            labels=self.labels and replace(self.labels, codes=self.labels.codes[rows]),
            lines=None if self.lines is None else self.lines.gather(rows),
            timestamps=None if self.timestamps is None else self.timestamps.gather(rows),
        )

    def convert_units(self, units: Sequence[str | None]) -> Self:
        """Return the log in `units`, one per channel. A channel with either unit unknown is kept.

        Raises InputError if a channel's unit cannot be converted.
        """
        values = self.values.copy()
        for index, (source, target) in enumerate(zip(self.units, units, strict=True)):
            if source and target:
                with prefix_errors(f"{self.path}: {self.names[index]}"):
                    values[:, index] = convert_values(values[:, index], source, target)
        converted = [old and (new or old) for old, new in zip(self.units, units, strict=True)]
        return replace(self, values=values, units=tuple(converted))

    def describe_row(self, row: int) -> str:
        """Describe the row with this index by its time or its position in the file."""
        row = int(row)
        line = f"row {row + 1}" if self.lines is None else f"{self.lines.name} {self.lines[row]}"
        if self.timestamps is None or (time := self.timestamps[row]) in (None, ""):
            return line
        # A counter restarts at each reboot, so it does not identify a row alone.
        is_counter = isinstance(time, float)
        return f"{self.timestamps.name} {round(time, 6):.15g} ({line})" if is_counter else str(time)
