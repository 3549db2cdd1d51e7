"""A recording: the valid rows of a log, or those with one label."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.recordings.logs import Log

MAX_SKIPPED_ROWS = 8  # failed reads in a row that do not end a segment


@dataclass(frozen=True, eq=False)
class Recording:
    """The `rows` of `log`, all of which have finite readings."""

    log: Log
    rows: IntArray

    @classmethod
    def from_log(cls, log: Log) -> Self:
        return cls(log, np.flatnonzero(np.isfinite(log.values).all(axis=1)))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def readings(self) -> FloatArray:
        return self.log.values[self.rows]

    def split_segments(self) -> list[Recording]:
        """Split at reboots, pauses, other labels and long runs of failed reads."""
        segment_ids = np.searchsorted(self.log.segment_starts, self.rows, "right")
        is_break = (np.diff(segment_ids) > 0) | (np.diff(self.rows) > MAX_SKIPPED_ROWS + 1)
        if self.log.labels:
            codes = self.log.labels.codes
            is_break |= np.diff(np.cumsum(np.diff(codes, prepend=codes[0]) != 0)[self.rows]) > 0
        parts = np.split(self.rows, np.flatnonzero(is_break) + 1)
        return [Recording(self.log, rows) for rows in parts if len(rows)]

    def find_lead_in(self, max_count: int) -> Recording:
        """Return the contiguous rows labelled normal that directly precede this recording."""
        rows = np.arange(max(self.rows[0] - max_count, 0), self.rows[0])
        if self.log.labels is None:
            return Recording(self.log, rows[:0])
        rows = rows[np.logical_and.accumulate(self.log.labels.normal[rows][::-1])[::-1]]
        return Recording(self.log, rows[np.isfinite(self.log.values[rows]).all(axis=1)])

    def format_location(self, index: int) -> str:
        """Identify a reading by file and time."""
        return f"{self.log.path.name} at {self.log.describe_row(self.rows[index])}"


def split_by_label(log: Log) -> tuple[list[Recording], list[Recording]]:
    """Return a labelled log's normal rows as one recording, and each fault episode as one."""
    assert log.labels is not None
    rows = Recording.from_log(log).rows
    is_normal, is_fault = log.labels.normal[rows], log.labels.fault[rows]
    episode_ids = np.cumsum(is_normal)[is_fault]
    episodes = np.split(rows[is_fault], np.flatnonzero(np.diff(episode_ids)) + 1)
    return (
        [Recording(log, rows[is_normal])] if is_normal.any() else [],
        [Recording(log, episode) for episode in episodes if len(episode)],
    )
