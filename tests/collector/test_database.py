"""The store's file under rotation, corruption and concurrent creation."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from motewatch.collector import api, database
from motewatch.collector.api import Collector
from motewatch.collector.database import StoreCorruptError
from motewatch.collector.events import create_node_event
from motewatch.collector.store import Store
from tests.collector.fake_board import NORMAL, read_events, wait_until

PAGE_BYTES = 4096


def read_sequences(path):
    with Store(path) as store:
        store.verify_integrity()
        return [event.sequence for event in store.events()]


def emit_and_wait(board, count):
    board.emit_decisions(*[NORMAL] * count)
    wait_until(lambda: board.outbox_count == 0)


def zero_page(path, page_number):
    with path.open("r+b") as file:
        file.seek((page_number - 1) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


@pytest.mark.parametrize("create_empty_file", [False, True])
def test_rotation_keeps_each_event_in_exactly_one_file(board, db, create_empty_file):
    old_paths = [db.with_name("first.db"), db.with_name("second.db")]
    with Collector([board.port], db) as collector:
        for old_path in old_paths:
            emit_and_wait(board, 10)
            db.rename(old_path)
            if create_empty_file:  # logrotate's `create`
                db.touch()
        emit_and_wait(board, 10)
        assert [event.sequence for event in read_events(collector, 30)] == list(range(1, 31))
        assert collector.failure is None
    assert list(map(read_sequences, [*old_paths, db])) == [
        list(range(first, first + 10)) for first in (1, 11, 21)
    ]


def test_two_collectors_follow_a_rotation_under_load(create_board, db):
    boards, old_path = [create_board("one"), create_board("two")], db.with_name("old.db")
    with Collector([boards[0].port], db), Collector([boards[1].port], db):
        for round_index in range(20):
            for board in boards:
                board.emit_decisions(*[NORMAL] * 5)
            if round_index == 10:
                db.rename(old_path)
            emit_and_wait(boards[round_index % 2], 0)
        wait_until(lambda: not any(board.outbox_count for board in boards))
    assert sorted(read_sequences(old_path) + read_sequences(db)) == sorted([*range(1, 101)] * 2)


def test_main_file_alone_holds_every_acknowledged_event(board, db):
    with Collector([board.port], db):
        emit_and_wait(board, 10)
        copy_path = shutil.copy(db, db.with_name("copy.db"))
    assert read_sequences(copy_path) == list(range(1, 11))


@pytest.mark.skipif(not hasattr(os, "O_PATH"), reason="needs Linux")
def test_deleted_store_is_saved_to_a_recovery_file(board, db):
    with Collector([board.port], db):
        emit_and_wait(board, 2)
        db.unlink()
        emit_and_wait(board, 1)
    (recovered_path,) = db.parent.glob("events-recovered-*.db")
    assert (read_sequences(recovered_path), read_sequences(db)) == ([1, 2], [3])


def test_rotation_during_a_long_read_saves_a_complete_copy(board, db, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.2)  # the checkpoint waits for the reader
    with Collector([board.port], db), Store(db) as reader:
        emit_and_wait(board, 3)
        open_cursor = reader.events()
        next(open_cursor)
        emit_and_wait(board, 1)
        db.rename(db.with_name("old.db"))
        emit_and_wait(board, 1)
        open_cursor.close()
    (recovered_path,) = db.parent.glob("events-recovered-*.db")
    assert (read_sequences(recovered_path), read_sequences(db)) == ([1, 2, 3, 4], [5])


@pytest.mark.parametrize(
    "command", [["events"], ["events", "--last=1"], ["collect", "--wait", "--seconds=0"]]
)
def test_any_zeroed_page_is_reported(motewatch, db, command):
    events = [create_node_event(index, "n", None, "error", text="x") for index in range(100)]
    events.append(create_node_event(100, "n", None, "traceback", text="x" * 10_000))
    with Store(db, write=True) as store, store.open_transaction():
        store.append_events(events)
    contents = db.read_bytes()
    assert motewatch(*command, "--db", db).status == 0
    for page_number in range(1, len(contents) // PAGE_BYTES + 1):
        db.write_bytes(contents)
        zero_page(db, page_number)
        result = motewatch(*command, "--db", db)
        assert (result.status, "corrupt" in result.err) == (2, True), page_number


def test_corruption_while_collecting_stops_acknowledgements_until_rotation(board, db, monkeypatch):
    monkeypatch.setattr(api, "MIN_INTEGRITY_INTERVAL_S", 0.05)
    monkeypatch.setattr(api, "INTEGRITY_CPU_FRACTION", 1)
    with Collector([board.port], db) as collector:
        emit_and_wait(board, 200)
        wait_until(lambda: not collector._loop.registry.has_unsaved_changes)
        # Restart the WAL, which would otherwise supply intact copies of the pages.
        collector._loop.store.fetch_rows("PRAGMA wal_checkpoint(TRUNCATE)")
        zero_page(db, db.stat().st_size // PAGE_BYTES - 3)
        assert isinstance(wait_until(lambda: collector.failure), StoreCorruptError)
        db.rename(db.with_name("corrupt.db"))
        emit_and_wait(board, 1)
        assert collector.failure is None
    assert read_sequences(db) == [201]


def test_new_store_waits_for_another_writer_before_enabling_wal(db):
    with closing(sqlite3.connect(db, isolation_level=None, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        timer = threading.Timer(0.3, other.rollback)
        timer.start()
        try:
            with Store(db, write=True):
                pass
        finally:
            timer.join()
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
