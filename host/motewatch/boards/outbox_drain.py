"""Storing a board's unacknowledged events, before a restart empties its outbox."""

import time
from dataclasses import dataclass
from pathlib import Path

from motewatch.boards.repl import Repl
from motewatch.collector import store
from motewatch.collector.api import collect_one
from motewatch.collector.sequence_tracker import SequenceTracker
from motewatch.collector.store_index import load_store_path
from motewatch.common.errors import InputError
from motewatch.transport.clock_sync import ClockSyncPoint
from motewatch.transport.frames import DescriptionPart, Entry, Heartbeat, Page, parse_line
from motewatch.transport.identify import identify_board
from motewatch.transport.session import ReceivedFrame
from motewatch.transport.snapshot_transfer import SnapshotTransfer

IDENTIFY_TIMEOUT_S = 3
DRAIN_TIMEOUT_S = 30

# Prints the undelivered frames of the interrupted firmware. Release 0.1.0 has `link`.
_DUMP_OUTBOX_CODE = """
import sys
node = getattr(sys.modules.get("motewatch_node.node"), "running", None)
if hasattr(node, "link"):
    link = node.link
    class Console:
        stalled = False
        def write(self, line, start, end):
            sys.stdout.write(line[start:end].decode())
            return end
    link.console, link._listen = Console(), lambda: False
    link.credit, link.owed, link.pieces = 1 << 29, len(link.heads), link._work()
    if link.outbox:
        link.outbox.sent = link.outbox.head
    while link.service():
        if node.watchdog:
            node.watchdog.feed()
elif node:
    from motewatch_node.outbox_dump import dump_outbox
    dump_outbox(node)
"""


class UnknownStoreError(InputError):
    """A board has pending events, and the store that holds its earlier ones is unknown."""


@dataclass(frozen=True)
class DrainResult:
    """The number of events that were stored, and the store that received them."""

    event_count: int
    store_path: Path


def drain_outbox(port: str, store_path: Path | None = None) -> DrainResult | None:
    """Move a board's pending events to the store that holds its history.

    Args:
        port: The board's serial port.
        store_path: The store to use. By default, the one that last collected this node, or the
            default store if none has.

    Returns:
        None if no event is pending, or the board does not run the firmware.

    Raises:
        UnknownStoreError: If `store_path` is None and an unknown collector, such as another
            user's, has acknowledged events from this boot. The board is left untouched.
    """
    identity = identify_board(port, IDENTIFY_TIMEOUT_S)
    if identity is None or identity.heartbeat.decided == identity.heartbeat.stored:
        return None
    heartbeat = identity.heartbeat
    store_path = store_path or load_store_path(heartbeat.node)
    if store_path is None:
        store_path = store.get_default_path()
        has_collector = not heartbeat.network or heartbeat.network.has_collector
        if heartbeat.stored and has_collector and not _contains_node(store_path, heartbeat.node):
            raise UnknownStoreError(
                f"{port}: node {heartbeat.node} has {heartbeat.decided - heartbeat.stored:,}"
                f" pending event(s), and its earlier events are not in {store_path}. Give --db"
                " with the store that `collect` uses, or run that `collect` again first"
            )
    events = collect_one(port, store_path, lambda node: True, DRAIN_TIMEOUT_S)
    return DrainResult(sum(1 for _ in events), store_path)


def drain_interrupted_board(repl: Repl, store_path: Path | None = None) -> DrainResult | None:
    """Store the events and snapshots that an interrupted board still holds.

    A running board can decide again after any `drain_outbox`. This is the last drain, for the
    `on_interrupt` of `connect_repl`. It returns None if no event was pending.
    """
    unix_time = time.time()  # of the heartbeat, which is printed first
    frames = [parse_line(line) for line in repl.run_code(_DUMP_OUTBOX_CODE).encode().splitlines()]
    heartbeat = next((frame for frame in frames if isinstance(frame, Heartbeat)), None)
    if heartbeat is None:
        return None
    store_path = store_path or load_store_path(heartbeat.node)
    if heartbeat.decided == heartbeat.stored and not (heartbeat.pages and store_path):
        return None
    transfer = SnapshotTransfer()
    sync_point = ClockSyncPoint(heartbeat.uptime_s, unix_time)
    received_frames = [
        ReceivedFrame(storable, unix_time, sync_point)
        for frame in frames
        if isinstance(frame, Entry | Heartbeat | Page | DescriptionPart)
        and (storable := transfer.receive_frame(frame))
    ]
    with store.Store(store_path, write=True) as event_store, event_store.open_transaction():
        tracker = SequenceTracker(event_store)
        tracker.process_frames(received_frames)
        event_ids = event_store.append_events(tracker.events)
    return DrainResult(len(event_ids), event_store.path) if event_ids else None


def _contains_node(store_path: Path, node_id: str) -> bool:
    """Return True if the store exists and has an event from `node_id`."""
    if not store_path.exists():
        return False
    with store.Store(store_path) as event_store:
        return bool(list(event_store.events(nodes=[node_id], last=1)))
