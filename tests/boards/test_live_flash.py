"""Flashing boards that a running collector holds."""

import subprocess
import sys

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.outbox_drain import drain_interrupted_board
from motewatch.boards.repl import connect_repl
from motewatch.collector.alarms import load_alarms, load_snapshot
from motewatch.collector.api import Collector
from motewatch.collector.store import NodeRecord, Store
from motewatch.transport.identify import identify_board
from tests.collector.fake_board import wait_until
from tests.formats.test_v0_1_0 import BOARD_FILES
from tests.specs import VARIANCE_TEST

LEASE_SCRIPT = """
import sys
from motewatch.collector.port_lease import lease_port
with lease_port(sys.argv[1]):
    print("leased", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def window_test_files():
    """A board that decides five times a second."""
    return Bundle([api.design(VARIANCE_TEST)]).build_files()


def list_designs(collector):
    return sorted(state.design for node in collector.nodes for state in node.states or ())


def test_all_nodes_are_flashed_and_no_event_is_lost(
    motewatch, virtual_board, window_test_files, level, tmp_path
):
    boards, db = [virtual_board(speed=1, files=window_test_files) for _ in "ab"], tmp_path / "a.db"
    with Collector([board.port for board in boards], db, offline_timeout_s=3) as collector:
        wait_until(lambda: list_designs(collector) == ["design", "design"])
        wait_until(lambda: len(motewatch("nodes", "--db", db, "--json").objects) == 2)
        motewatch("nodes", "--db", db, "rename", boards[0].node, "Cellar")
        result = motewatch("flash", level, "--db", db, "--all")
        assert (result.status, "node Cellar" in result.out) == (0, True), result.err
        wait_until(lambda: list_designs(collector) == ["level", "level"])
        collector.stop()
        announced = [event for events in iter(collector.news, []) for event in events]
    with Store(db) as store:
        events = [event for event in store.events() if event.fields.get("event") != "renamed"]
    assert sorted(map(str, announced)) == sorted(map(str, events))
    for board in boards:
        *decisions, last = [event for event in events if event.node == board.node]
        assert [event.sequence for event in decisions] == list(range(1, len(decisions) + 1))
        assert last.fields == {"event": "restart"}


@pytest.mark.parametrize("is_released", [False, True])
def test_interrupted_board_gives_up_every_decision(
    virtual_board, window_test_files, tmp_path, is_released
):
    board = virtual_board(speed=5, files=BOARD_FILES if is_released else window_test_files)
    wait_until(lambda: identify_board(board.port).heartbeat.decided > 30)  # over one window
    counts = []

    def drain_board(repl):
        protocol = "link" if is_released else "protocol"
        counts.append(repl.evaluate_expression(f"node.{protocol}.outbox.count"))
        counts.append(drain_interrupted_board(repl, tmp_path / "a.db").event_count)

    with connect_repl(board.port, drain_board), Store(tmp_path / "a.db") as store:
        sequences = [event.sequence for event in store.events()]
    assert counts[0] == counts[1] > 30
    assert sequences == list(range(1, counts[0] + 1))


@pytest.mark.parametrize("command", ["flash", "record"])
def test_pending_snapshots_are_saved(motewatch, virtual_board, level, tmp_path, command):
    values = np.random.default_rng(0).normal(0.2, 0.05, 3000)
    values[1500:2200] += 0.5
    board = virtual_board(values, files=Bundle([api.load(level)]).build_files())
    wait_until(lambda: identify_board(board.port).states[0].sample == len(values))
    record_options = "--pin", 26, "--rate", 100, "--seconds", 0.1, "-o", tmp_path / "log.csv"
    arguments = [level] if command == "flash" else record_options
    result = motewatch(command, *arguments, "--port", board.port, "--db", tmp_path / "a.db")
    assert result.status == 0, result.err
    with Store(tmp_path / "a.db") as store:
        (alarm,) = load_alarms(store)
        (segment,) = load_snapshot(
            store, alarm, store.load_descriptions()[alarm.event.hash]
        ).segments
    assert (segment.first_row, segment.end_row) == (-1024, alarm.duration_samples + 256)
    expected = values[alarm.event.sample + segment.first_row :][: len(segment.values)]
    assert np.abs(segment.values[:, 0] - expected.clip(0, 1)).max() < 1 / 4095


def test_other_node_on_the_port_is_not_flashed(
    motewatch, virtual_board, window_test_files, level, tmp_path
):
    board, db = virtual_board(speed=1, files=window_test_files), tmp_path / "a.db"
    with Store(db, write=True) as store, store.open_transaction():
        store.save_nodes([NodeRecord("moved", board.port, 0, False, ())])
    boot_id = identify_board(board.port).heartbeat.boot
    result = motewatch("flash", level, "--db", db, "--node", "moved")
    assert (result.status, board.node in result.err) == (2, True)
    assert identify_board(board.port).heartbeat.boot == boot_id


def test_collector_resumes_after_lease_holder_is_killed(virtual_board, window_test_files, tmp_path):
    board = virtual_board(speed=1, files=window_test_files)
    with Collector([board.port], tmp_path / "a.db") as collector:
        wait_until(lambda: list_designs(collector))
        command = [sys.executable, "-c", LEASE_SCRIPT, board.port]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"leased\n"
            stored = collector.nodes[0].stored
            holder.kill()
        wait_until(lambda: collector.nodes[0].stored > stored + 2)
