"""Snapshots, names and check-in intervals in a running collector."""

import gc
import random
import time
from array import array

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.snapshot_settings import build_snapshot_settings
from motewatch.collector import loop, node_registry
from motewatch.collector.alarms import load_alarms, load_snapshot
from motewatch.collector.api import Collector
from motewatch.collector.node_names import forget_node, rename_node
from motewatch.collector.node_registry import MAX_UNSAVED_EVENTS, NodeRegistry
from motewatch.collector.store import NodeRecord, Store
from motewatch_node import snapshots
from tests.collector.fake_board import ALARM, read_events, wait_until
from tests.specs import LEVEL_ALARM

CODES = np.random.default_rng(0).integers(4096, size=2000)


@pytest.fixture
def alarmed_board(board, monkeypatch):
    """A board with CODES in its queue, and an alarm after the first 1,000."""
    monkeypatch.setattr(gc, "mem_free", lambda: 200_000, raising=False)
    queue = snapshots.SnapshotQueue(build_snapshot_settings([api.design(LEVEL_ALARM)]))
    (detector,) = board.detectors
    detector.channel_count = 1
    queue.attach_detectors([detector], [])
    recorder = queue.recorders[detector]
    recorder.start_block(array("H", CODES.tolist()))
    with board.lock:
        detector.sample_count = 990
        board.emit_decisions(ALARM)
        recorder.handle_decision(ALARM, board.protocol.outbox)
        detector.sample_count = 2000
        recorder.record_rows()
        board.protocol.snapshots = queue
    return board


def read_snapshot_codes(db):
    with Store(db) as store:
        descriptions = store.load_descriptions()
        for alarm in load_alarms(store):
            if snapshot := load_snapshot(store, alarm, descriptions.get(alarm.event.hash)):
                values = np.vstack([segment.values for segment in snapshot.segments])
                return np.round(4095 * values[:, 0]).tolist()
    return None


def test_snapshot_survives_lost_lines_in_both_directions(alarmed_board, db, monkeypatch):
    monkeypatch.setattr(loop, "TICK_S", 0.02)
    generator = random.Random(0)
    alarmed_board.output_filter = alarmed_board.input_filter = lambda data: (
        data if generator.random() > 0.2 else b""
    )
    with Collector([alarmed_board.port], db, heartbeat_interval_s=0.02):
        wait_until(lambda: alarmed_board.protocol.snapshots.count == 0, 60)
        wait_until(lambda: read_snapshot_codes(db))
    assert read_snapshot_codes(db) == CODES.tolist()


def test_page_of_a_failed_commit_is_not_acknowledged(alarmed_board, db, monkeypatch):
    save_page, failed_numbers = Store.save_page, set()

    def fail_once(store, page):
        save_page(store, page)
        if page.number % 10 == 1 and page.number not in failed_numbers:
            failed_numbers.add(page.number)
            raise OSError("No space left on device")

    monkeypatch.setattr(Store, "save_page", fail_once)
    with Collector([alarmed_board.port], db, heartbeat_interval_s=0.1):
        wait_until(lambda: alarmed_board.protocol.snapshots.count == 0, 60)
        wait_until(lambda: read_snapshot_codes(db))
    assert len(failed_numbers) == 4
    assert read_snapshot_codes(db) == CODES.tolist()


def test_board_without_snapshots_gets_only_released_commands(board, db):
    received = bytearray()
    board.input_filter = lambda data: received.extend(data) or data
    with Collector([board.port], db, heartbeat_interval_s=0.1) as collector:
        board.emit_decisions(ALARM)
        read_events(collector, 1)
        wait_until(lambda: received.count(b"#?") > 3)
    assert {line[:2] for line in bytes(received).splitlines()} <= {b"#?", b"#a", b"#r"}


def test_rename_and_forget_reach_a_running_collector(board, db, monkeypatch):
    monkeypatch.setattr(node_registry, "DISCONNECT_TIMEOUT_S", 0.1)
    with Collector([board.port], db) as collector, Store(db, write=True) as store:
        wait_until(store.load_nodes)
        rename_node(store, board.node, "Cellar")
        wait_until(lambda: [node.label for node in collector.nodes] == ["Cellar"])
        board.unplug()
        wait_until(lambda: collector.nodes[0].is_offline and store.load_nodes()[0].is_offline)
        assert store.load_nodes()[0].name == "Cellar"
        forget_node(store, "cellar")
        wait_until(lambda: not collector.nodes)
        collector.stop()
        assert store.load_nodes() == []


def test_names_and_descriptions_survive_rotation(alarmed_board, db):
    with Collector([alarmed_board.port], db) as collector:
        with Store(db, write=True) as store:
            descriptions = wait_until(store.load_descriptions)
            wait_until(store.load_nodes)
            rename_node(store, alarmed_board.node, "Cellar")
        db.rename(db.with_name("old.db"))
        wait_until(lambda: any("new store" in remark for remark in collector.remarks()))
    with Store(db) as store:
        assert store.load_node_names() == {alarmed_board.node: "Cellar"}
        assert store.load_descriptions() == descriptions


def test_sleeping_node_times_out_after_two_check_ins(db):
    with Store(db, write=True) as store, store.open_transaction():
        store.save_nodes([NodeRecord("a", "COM3", 0, False, (), check_in_interval_s=600)])
        registry = NodeRegistry(store.load_nodes(), [], offline_timeout_s=15, unix_time=0)
    for monotonic_time, is_offline in [(1214, False), (1216, True)]:
        registry.check_timeouts(monotonic_time, monotonic_time)
        assert registry.nodes["a"].is_offline == is_offline


def test_every_node_of_a_large_fleet_is_reported_quiet(db):
    records = [NodeRecord(f"node{index}", "absent", time.time(), False) for index in range(1500)]
    with Store(db, write=True) as store, store.open_transaction():
        store.save_nodes(records)
    with Collector(["absent"], db, wait=True, offline_timeout_s=0.1) as collector:
        events = read_events(collector, len(records), 10)
    assert [event.node for event in events] == [record.id for record in records]


def test_unsaved_events_are_bounded_and_keep_the_newest():
    registry = NodeRegistry([], [], offline_timeout_s=15, unix_time=0)
    for index in range(2 * MAX_UNSAVED_EVENTS):
        registry.add_event(0, "a", None, "back", seconds=index)
    registry.trim_unsaved_events()
    kept_indices = [event.fields["seconds"] for event in registry.unsaved_events]
    assert kept_indices == list(range(MAX_UNSAVED_EVENTS, 2 * MAX_UNSAVED_EVENTS))
