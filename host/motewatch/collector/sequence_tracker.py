"""Exactly-once storage: discards duplicate entries by sequence number, and counts lost ones.

A boot's record is read and written in the same transaction as its entries, so a crash, a full disk
or a second collector cannot make the two inconsistent.
"""

from collections.abc import Iterable
from copy import copy

from motewatch.collector.events import Event, create_node_event, format_time
from motewatch.collector.store import BootRecord, Store
from motewatch.transport.clock_sync import ClockSyncPoint, convert_to_unix_time
from motewatch.transport.frames import Entry, Heartbeat, Page
from motewatch.transport.session import ReceivedFrame
from motewatch.transport.snapshot_transfer import Description

MISSED_REPORT_INTERVAL_S = 60  # between `missed_readings` events


class SequenceTracker:
    """Serves one transaction: call `process_frames`, then append `events` to the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.boots: dict[tuple[str, str], BootRecord] = {}  # by node id and boot id
        self.events: list[Event] = []
        self._saved_boots: dict[tuple[str, str], BootRecord | None] = {}
        self._latest_boots: dict[str, BootRecord] = {}  # by node id

    def process_frames(self, received_frames: Iterable[ReceivedFrame]) -> None:
        """Derive `events` from the frames, and save the boot records that changed."""
        for frame, unix_time, sync_point in received_frames:
            record = self.boots.get(frame[:2]) or self._load_boot(frame, sync_point)
            if not record:
                continue
            if isinstance(frame, Entry):
                self._process_entry(record, frame, unix_time, sync_point)
            elif isinstance(frame, Heartbeat):
                self._process_heartbeat(record, frame, unix_time)
            elif isinstance(frame, Page):
                self._store.save_page(frame)
            else:
                self._store.save_description(frame.hash, frame.description)
        self._store.save_boots(
            record for key, record in self.boots.items() if record != self._saved_boots[key]
        )

    def _load_boot(
        self, frame: Entry | Heartbeat | Page | Description, sync_point: ClockSyncPoint
    ) -> BootRecord | None:
        key = frame.node, frame.boot
        self._saved_boots[key] = self._store.load_boot(*key)
        record = copy(self._saved_boots[key])
        if not record:
            if not isinstance(frame, Entry | Heartbeat):  # it is requested again later
                return None
            stored = frame.previous if isinstance(frame, Entry) else frame.stored
            record = BootRecord(*key, *sync_point, stored=stored, decided=stored)
            previous = self._latest_boots.get(frame.node)
            if previous := previous or self._store.load_latest_boot(frame.node):
                self._report_restart(previous, record)
        self.boots[key] = self._latest_boots[frame.node] = record
        return record

    def _report_restart(self, previous: BootRecord, current: BootRecord) -> None:
        boot_time = max(current.first_time - current.first_uptime, previous.last_time)
        boot_time = current.last_time = min(current.first_time, boot_time)
        if (lost_count := previous.decided - previous.stored) > 0:
            self._add_event(previous, boot_time, "lost", count=lost_count, reason="restart")
        self._add_event(current, boot_time, "restart")

    def _process_entry(
        self, record: BootRecord, entry: Entry, arrival_time: float, sync_point: ClockSyncPoint
    ) -> None:
        node, boot, design, design_hash, number, previous, uptime_s, sample, fields = entry
        record.decided = max(record.decided, number)
        if not previous <= record.stored < number:
            return  # a duplicate, or an earlier entry must be retransmitted first
        first_sync_point = ClockSyncPoint(record.first_uptime, record.first_time)
        unix_time = convert_to_unix_time(uptime_s, first_sync_point, sync_point)
        # Despite any clock error, it was decided after the previous entry and before it arrived.
        unix_time = record.last_time = min(arrival_time, max(unix_time, record.last_time))
        if lost_count := number - 1 - record.stored:
            self._add_event(record, unix_time, "lost", count=lost_count, reason="outbox full")
        record.stored = number
        self.events.append(
            Event(format_time(unix_time), node, boot, number, design, design_hash, sample, fields)
        )

    def _process_heartbeat(
        self, record: BootRecord, heartbeat: Heartbeat, unix_time: float
    ) -> None:
        record.decided = max(record.decided, heartbeat.decided)
        if (count := heartbeat.stored - record.stored) > 0:
            self._add_event(record, unix_time, "stored_elsewhere", count=count)
            record.stored = heartbeat.stored
        if (count := heartbeat.errors - record.errors) > 0:
            self._add_event(record, unix_time, "error", text=heartbeat.error, count=count)
            record.errors = heartbeat.errors
        count = heartbeat.missed - record.missed
        if count > 0 and abs(unix_time - record.missed_time) >= MISSED_REPORT_INTERVAL_S:
            self._add_event(record, unix_time, "missed_readings", count=count)
            record.missed, record.missed_time = heartbeat.missed, unix_time

    def _add_event(
        self, record: BootRecord, unix_time: float, name: str, **details: object
    ) -> None:
        self.events.append(create_node_event(unix_time, record.node, record.boot, name, **details))
