"""The stored alarms, with their verdicts and snapshots."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motewatch.collector.events import Event, format_time
from motewatch.collector.store import EVENT_COLUMNS, ORDERED_NODE_COLUMN, Store, build_conditions
from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.schema.description import DesignDescription

MIN_DETAIL_ROWS = 64


class Alarm(NamedTuple):
    """An `alarm` decision.

    Attributes:
        id: The event's id in the store.
        is_true: The verdict; None until it is reviewed.
        end_sample: The sample count at the design's next decision in that boot, if there is one.
    """

    id: int
    event: Event
    is_true: bool | None
    end_sample: int | None

    @property
    def duration_samples(self) -> int | None:
        if self.end_sample is None or self.event.sample is None:
            return None
        return max(self.end_sample - self.event.sample, 0)


class Segment(NamedTuple):
    """Consecutive readings, one row each. Row 0 of a snapshot is the first after its alarm."""

    first_row: int
    values: FloatArray

    @property
    def end_row(self) -> int:
        return self.first_row + len(self.values)


@dataclass(frozen=True)
class Snapshot:
    """The signal around an alarm, in the design's units. It has at least one segment."""

    description: DesignDescription
    segments: tuple[Segment, ...]

    @property
    def row_count(self) -> int:
        return sum(len(segment.values) for segment in self.segments)

    @property
    def rows(self) -> range:
        """From the first row to the last, including any that were skipped."""
        return range(self.segments[0].first_row, self.segments[-1].end_row)

    @property
    def detail_rows(self) -> range:
        """The rows before the alarm, and twice as many after it."""
        start = self.rows.start
        return range(start, min(self.rows.stop, start + max(-3 * start, MIN_DETAIL_ROWS)))

    @property
    def plotted_ranges(self) -> list[range]:
        """All rows, preceded by `detail_rows` if that would be hard to see among them."""
        is_long = len(self.rows) > 2 * len(self.detail_rows)
        return [self.detail_rows, self.rows] if is_long else [self.rows]

    def slice_rows(self, start: int, stop: int) -> list[Segment]:
        """Return the nonempty parts of the segments within rows `start` to `stop`, exclusive."""
        return [
            Segment(max(start, first_row), values[max(start - first_row, 0) : stop - first_row])
            for first_row, values in self.segments
            if max(start, first_row) < min(stop, first_row + len(values))
        ]

    def compute_envelope(self, rows: range, bin_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the minima and maxima of `rows`, by bin and channel; NaN in an empty bin."""
        shape = bin_count, len(self.description.channels)
        minima, maxima = np.full(shape, np.nan), np.full(shape, np.nan)
        for segment in self.slice_rows(rows.start, rows.stop):
            offsets = np.arange(segment.first_row, segment.end_row) - rows.start
            bins, starts = np.unique(offsets * bin_count // len(rows), return_index=True)
            minima[bins] = np.fmin(minima[bins], np.minimum.reduceat(segment.values, starts))
            maxima[bins] = np.fmax(maxima[bins], np.maximum.reduceat(segment.values, starts))
        return minima, maxima

    def order_channels(self, alarm: Alarm) -> list[int]:
        """Return the channels' indices, starting with the one that raised `alarm`."""
        channel = str(alarm.event.fields.get("channel"))
        names = [name for name, *_ in self.description.channels]
        return sorted(
            range(len(names)),
            key=lambda index: (names[index] != channel, str(index + 1) != channel),
        )


def load_alarms(
    store: Store,
    *,
    ids: Sequence[int] = (),
    nodes: Sequence[str] = (),
    hashes: Sequence[str] = (),
    is_reviewed: bool | None = None,
    last: int | None = None,
) -> list[Alarm]:
    """Return the matching alarms in storage order.

    Args:
        ids, nodes, hashes: The values to accept; empty accepts all.
        is_reviewed: If given, accept only alarms with a verdict, or only those without.
        last: Return only this many of the newest matches.
    """
    conditions, parameters = build_conditions(
        {"id": ids, ORDERED_NODE_COLUMN: nodes, "hash": hashes}
    )
    conditions.append("decision = 'alarm'")
    if is_reviewed is not None:
        conditions.append(f"id {'' if is_reviewed else 'NOT'} IN (SELECT event_id FROM verdicts)")
    rows = store.fetch_rows(
        f"""
        SELECT id, (SELECT is_true FROM verdicts WHERE event_id = alarm.id), (
            SELECT sample FROM events
            WHERE node = alarm.node AND boot = alarm.boot AND sequence > alarm.sequence
                AND design = alarm.design AND decision IS NOT NULL
            ORDER BY sequence LIMIT 1
        ), {EVENT_COLUMNS}
        FROM events AS alarm WHERE {" AND ".join(conditions)} ORDER BY id DESC LIMIT ?
        """,
        [*parameters, -1 if last is None else last],
    )
    return [
        Alarm(event_id, Event(*event), None if is_true is None else bool(is_true), end_sample)
        for event_id, is_true, end_sample, *event in reversed(rows)
    ]


def save_verdict(store: Store, ids: Sequence[int], is_true: bool | None) -> None:
    """Record the verdict on the alarms with these ids; None withdraws it."""
    with store.open_transaction():
        if is_true is None:
            query = "DELETE FROM verdicts WHERE event_id = ?"
            store.connection.executemany(query, ([event_id] for event_id in ids))
        else:
            timestamp = format_time(time.time())
            store.connection.executemany(
                "REPLACE INTO verdicts (event_id, is_true, time) VALUES (?, ?, ?)",
                ([event_id, is_true, timestamp] for event_id in ids),
            )


def load_snapshot(
    store: Store, alarm: Alarm, description: DesignDescription | None
) -> Snapshot | None:
    """Return what has been stored of an alarm's snapshot, or None if nothing has.

    `description` is that of the alarm's design, without which the codes have no meaning.
    """
    if description is None:
        return None
    event, row_bytes = alarm.event, 2 * len(description.channels)
    runs: list[tuple[int, bytearray]] = []
    for first_row, codes in store.fetch_rows(
        "SELECT first_row, codes FROM snapshots WHERE node = ? AND boot = ? AND sequence = ?"
        " ORDER BY first_row",
        [event.node, event.boot, event.sequence],
    ):
        if not codes or len(codes) % row_bytes:
            raise InputError(
                f"{store.path}: the snapshot of alarm {alarm.id} has a page of {len(codes)} bytes,"
                f" and its rows have {row_bytes}"
            )
        if runs and first_row == runs[-1][0] + len(runs[-1][1]) // row_bytes:
            runs[-1][1].extend(codes)
        else:
            runs.append((first_row, bytearray(codes)))
    _, _, offsets, steps = zip(*description.channels, strict=True)
    segments = tuple(
        Segment(first_row, np.frombuffer(codes, ">u2").reshape(-1, len(steps)) * steps + offsets)
        for first_row, codes in runs
    )
    return Snapshot(description, segments) if segments else None
