"""Generated stores, for the tests and the benchmark of the commands that read a fleet's history."""

import json
from collections.abc import Sequence

import numpy as np

from motewatch.collector.events import Event, create_node_event, format_time
from motewatch.collector.store import BootRecord, DesignStatus, NodeRecord, Store
from motewatch.schema.description import Channel, DesignDescription
from motewatch.transport.frames import Page, State

START_TIME = 1_772_323_200.0  # 2026-03-01T00:00:00Z
BOOT, HASH, RATE_HZ = "0badcafe", "0123abcd", 10
DAY_SAMPLES = 86_400 * RATE_HZ
CHANNELS = Channel("current", "A", -1.0, 0.001), Channel("pressure", "bar", 0.0, 0.01)
DESCRIPTION = DesignDescription("alarm", RATE_HZ, 30 * DAY_SAMPLES, 65_535, CHANNELS)


def add_node(
    store: Store,
    node_id: str,
    episodes: Sequence[tuple[int, int | None]],
    has_snapshots: bool = True,
) -> None:
    """Add a node with an alarm for each (start, end) sample count; an end of None stays active."""
    design, day_count, decisions = "pump", 30, []
    for start, end in episodes:
        decisions.append((start, {"decision": "alarm", "channel": "pressure", "feature": "level"}))
        decisions += [(end, {"decision": "clear"})] if end else []
    is_active = bool(episodes) and episodes[-1][1] is None
    status = DesignStatus(design, HASH, is_active, False)
    end_time = START_TIME + 86_400 * day_count
    with store.open_transaction():
        store.append_events(
            [
                Event(
                    format_time(START_TIME + sample / RATE_HZ), node_id, BOOT, number, design, HASH,
                    sample, json.dumps(fields),
                )
                for number, (sample, fields) in enumerate(decisions, 1)
            ]
        )  # fmt: skip
        store.save_boots([BootRecord(node_id, BOOT, 0, START_TIME, len(decisions), len(decisions))])
        store.save_nodes(
            [NodeRecord(node_id, "COM3", end_time, False, (design,), None, "0.2.0", 0, (status,))]
        )
        store.save_sample_counts(
            [State(node_id, BOOT, design, HASH, day_count * DAY_SAMPLES, is_active, False, None)]
        )
        store.save_description(HASH, DESCRIPTION)
        for index, (start, end) in enumerate(episodes if has_snapshots else ()):
            add_snapshot(store, node_id, 2 * index + 1, min((end or start + 8000) - start, 8000))


def add_snapshot(store: Store, node_id: str, sequence: int, alarm_row_count: int) -> None:
    """Add rows from -512 to 128 after the clear, in which the pressure is 5 bar and not 3."""
    rows = np.arange(-512, alarm_row_count + 128)
    codes = np.random.default_rng(sequence).normal([3000, 300], [40, 10], (len(rows), 2))
    codes[(rows >= -20) & (rows < alarm_row_count - 20), 1] += 200
    for start in range(0, len(rows), 32):
        data = codes[start : start + 32].astype(">u2").tobytes()
        store.save_page(Page(node_id, BOOT, 0, sequence, int(rows[start]), data))


def add_node_event(store: Store, node_id: str, day: float, name: str, **details: object) -> None:
    event = create_node_event(START_TIME + 86_400 * day, node_id, BOOT, name, **details)
    with store.open_transaction():
        store.append_events([event])
