"""The collector as a whole, against the firmware's own link."""

import random
import sqlite3
import time
from datetime import datetime

import pytest

from motewatch.collector.api import Collector, collect_one
from motewatch.collector.store import Store
from motewatch.collector.store_index import load_store_path
from motewatch.common.errors import MotewatchError
from motewatch.transport import port_discovery, serial_transport
from motewatch.transport.identify import identify_board
from motewatch.transport.serial_ports import Port, PortBusy, PortMissing, open_port
from tests.collector.fake_board import (
    ALARM,
    CLEAR,
    NORMAL,
    get_event_names,
    read_events,
    wait_for_diagnostic,
    wait_until,
)


def read_store(db):
    with Store(db) as store:
        return list(store.events())


def drain_board(board, db):
    return list(collect_one(board.port, db, lambda node: True, timeout_s=20))


def test_identify_reports_designs_without_acknowledging(create_board):
    board = create_board("e661", ("pump", "fan"))
    board.emit_decisions(ALARM)
    identity = identify_board(board.port)
    assert list(identity.designs) == ["pump", "fan"]
    assert (identity.heartbeat.node, identity.states[0].alarmed) == ("e661", True)
    assert board.outbox_count == 1
    board.is_hung = True
    assert identify_board(board.port, 0.1) is None


def test_queued_decisions_keep_their_original_time(board, db):
    board.emit_decisions(ALARM)
    with board.lock:
        board.protocol.uptime_s += 86_400
    board.emit_decisions(CLEAR)
    decision_time = time.time()
    times = [datetime.fromisoformat(event.time).timestamp() for event in drain_board(board, db)]
    assert times == pytest.approx([decision_time - 86_400, decision_time], abs=0.5)


def test_times_keep_their_order_on_a_clock_that_runs_fast(board, db):
    with Collector([board.port], db, heartbeat_interval_s=0.1) as collector:
        wait_until(lambda: collector.nodes)
        board.emit_decisions(ALARM)
        events = read_events(collector, 1)
        board.output_filter = lambda line: b"" if b'"decision"' in line else line
        with board.lock:
            board.emit_decisions(CLEAR)
            board.protocol.uptime_s += 3600
        wait_until(lambda: collector.nodes[0].heartbeat.token == board.protocol.token != 0)
        time.sleep(0.3)
        board.output_filter = bytes
        events += read_events(collector, 1)
    assert events[0].time <= events[1].time


def test_lost_acknowledgements_cause_no_duplicates_across_collectors(board, db):
    board.input_filter = lambda data: b"".join(c for c in data.splitlines(True) if b"#?" in c)
    with Collector([board.port], db) as collector:
        wait_until(lambda: collector.nodes)
        board.emit_decisions(ALARM, CLEAR)
        read_events(collector, 2)
    assert board.outbox_count == 2
    board.input_filter = bytes
    board.emit_decisions(NORMAL)
    assert get_event_names(drain_board(board, db)) == ["normal"]
    assert [event.sequence for event in read_store(db)] == [1, 2, 3]
    wait_until(lambda: board.outbox_count == 0)


def test_corruption_in_both_directions_loses_no_event(board, db):
    generator = random.Random(1)

    def corrupt_bytes(data):
        offset = generator.randrange(len(data))
        variants = [
            b"",
            data[:offset],
            data[:offset] + b"\xff" + data[offset + 1 :],
            data * 2,
            b"noise" + data,
        ]
        return generator.choice(variants) if generator.random() < 0.05 else data

    board.output_filter = board.input_filter = corrupt_bytes
    board.emit_decisions(*[NORMAL] * 200)
    assert [event.sample for event in drain_board(board, db)] == list(range(10, 2001, 10))


def test_outbox_overflow_is_counted_and_keeps_alarms(board, db):
    board.emit_decisions(ALARM, CLEAR, *[NORMAL] * 1000)
    events = drain_board(board, db)
    assert get_event_names(events) == ["alarm", "clear", "lost"] + ["normal"] * 255
    assert events[2].fields == {"event": "lost", "count": 745, "reason": "outbox full"}


def test_reboot_reports_restart_and_lost_count(board, db):
    with Collector([board.port], db, heartbeat_interval_s=0.1) as collector:
        board.emit_decisions(ALARM)
        read_events(collector, 1)
        board.output_filter = lambda line: b"" if b'"decision"' in line else line
        board.emit_decisions(NORMAL, NORMAL)
        wait_until(lambda: collector.nodes[0].heartbeat.decided == 3)
        board.reboot()
        board.output_filter = bytes
        board.emit_decisions(NORMAL)
        events = read_events(collector, 3)
    assert get_event_names(events) == ["lost", "restart", "normal"]
    assert (events[0].fields["count"], events[2].sequence) == (2, 1)


def test_events_in_another_store_are_not_reported_lost(board, db, tmp_path):
    for path in (db, tmp_path / "other.db", db):
        board.emit_decisions(ALARM, CLEAR)
        drain_board(board, path)
        wait_until(lambda: board.outbox_count == 0)
    assert get_event_names(read_store(db)) == [
        "alarm",
        "clear",
        "stored_elsewhere",
        "alarm",
        "clear",
    ]
    assert [event.sequence for event in read_store(tmp_path / "other.db")] == [3, 4]


def test_errors_missed_readings_and_tracebacks_are_reported_once(board, db):
    traceback = 'Traceback (most recent call last):\n  File "s.py", line 2\nOSError: 5'
    with Collector([board.port], db, heartbeat_interval_s=0.1) as collector:
        wait_until(lambda: collector.nodes)
        with board.lock:
            board.protocol.missed_count = 7
            board.protocol.report_error("OSError: 5")
        events = read_events(collector, 2)
        board.write_console(
            f"ets Jun  8 2016\n>>> {traceback}\n".replace("\n", "\r\n").encode() * 3
        )
        events += read_events(collector, 1)
    assert [event.fields for event in events] == [
        {"event": "error", "text": "OSError: 5", "count": 1},
        {"event": "missed_readings", "count": 7},
        {"event": "traceback", "text": traceback},
    ]
    assert drain_board(board, db) == []


def test_offline_node_is_reported_across_collector_restarts(board, db):
    with Collector([board.port], db, offline_timeout_s=1) as collector:
        wait_until(lambda: collector.nodes)
        board.is_hung = True
        assert get_event_names(read_events(collector, 1)) == ["quiet"]
        board.is_hung = False
        assert get_event_names(read_events(collector, 1)) == ["back"]
    board.unplug()
    with Collector([board.port], db, offline_timeout_s=0.3, wait=True) as collector:
        assert get_event_names(read_events(collector, 1)) == ["quiet"]
        assert not collector.nodes[0].is_monitoring
    with Collector([board.port], db, offline_timeout_s=0.1, wait=True) as collector:
        wait_for_diagnostic(collector, "pico is still quiet")
        assert collector.news() == []


def test_full_disk_suspends_acknowledgements(board, db):
    with Collector([board.port], db) as collector:
        wait_until(lambda: collector.nodes)
        connection = collector._loop.store.connection
        connection.execute("PRAGMA max_page_count = 1")  # limits the file to its current size
        board.emit_decisions(*[NORMAL] * 250)
        assert "full" in wait_for_diagnostic(collector, "NOT BEING STORED")
        wait_until(lambda: board.outbox_count == 250 - len(read_store(db)) > 0)
        assert collector.failure
        connection.execute("PRAGMA max_page_count = 100000")
        assert [event.sequence for event in read_events(collector, 250)] == list(range(1, 251))
        wait_until(lambda: not collector.failure)


def test_collector_acknowledges_events_when_consumer_does_not_poll(board, db):
    with Collector([board.port], db) as collector:
        for _ in range(4):
            board.emit_decisions(*[NORMAL] * 200)
            wait_until(lambda: board.outbox_count == 0)
        assert [event.sequence for event in read_events(collector, 800)] == list(range(1, 801))


def test_two_collectors_share_a_store_and_each_shows_its_own(create_board, db):
    one, two = create_board("one"), create_board("two")
    with Collector([one.port], db) as first, Collector([two.port], db) as second:
        for _ in range(20):
            one.emit_decisions(NORMAL)
            two.emit_decisions(NORMAL)
        assert {event.node for event in read_events(first, 20)} == {"one"}
        assert {event.node for event in read_events(second, 20)} == {"two"}
    assert sqlite3.connect(db).execute("SELECT count(*) FROM events").fetchone() == (40,)


def create_usb_port(board, usb_id="1a86:7523", maker="WCH bridge"):
    return Port(board.port, "", usb_id, None, maker)


@pytest.fixture
def fast_discovery(monkeypatch):
    monkeypatch.setattr(port_discovery, "SCAN_INTERVAL_S", 0.1)
    monkeypatch.setattr(serial_transport, "MISSING_RETRY_S", 0.1)


def test_renamed_port_is_found_and_other_board_is_ignored(
    fast_discovery, create_board, usb_ports, db, tmp_path
):
    named_board, other_board = create_board("ours"), create_board("twin")
    other_board.emit_decisions(ALARM)
    usb_ports[:] = [create_usb_port(named_board)]
    with Collector([named_board.port], db) as collector:
        wait_for_diagnostic(collector, "collecting from ours")
        named_board.unplug()
        usb_ports[:] = [create_usb_port(other_board)]
        named_board.emit_decisions(ALARM)
        wait_until(lambda: other_board.protocol.token)
        named_board.plug_in_port(tmp_path / "renamed")
        usb_ports.append(create_usb_port(named_board))
        assert [(event.node, event.decision) for event in read_events(collector, 1)] == [
            ("ours", "alarm")
        ]
        open_port(other_board.port).close()
    assert other_board.outbox_count == 1


def test_auto_detection_opens_boards_and_releases_other_devices(
    fast_discovery, create_board, usb_ports, db
):
    printer, modem, late = create_board("printer"), create_board("modem"), create_board("late")
    printer.is_hung = True
    usb_ports[:] = [create_usb_port(printer), create_usb_port(modem, "12d1:1001", None)]
    with Collector((), db, offline_timeout_s=1) as collector:
        wait_for_diagnostic(collector, "is ignored")
        open_port(printer.port).close()
        usb_ports.append(create_usb_port(late))
        late.emit_decisions(ALARM)
        assert read_events(collector, 1)[0].node == "late"
    assert modem.protocol.token == 0


def test_ports_that_cannot_be_opened_are_explained(board, db, tmp_path):
    nowhere = str(tmp_path / "nowhere")
    with pytest.raises(PortMissing, match="no board found"), Collector((), db):
        pass
    with Collector([board.port, nowhere], db) as collector:
        assert "retrying" in wait_for_diagnostic(collector, "nowhere does not exist")
        with pytest.raises(PortBusy), Collector([board.port], db):
            pass


def test_collect_one_times_out_on_unresponsive_board(board, db):
    board.is_hung = True
    with pytest.raises(MotewatchError, match="did not respond"):
        list(collect_one(board.port, db, lambda node: True, timeout_s=0.2))


def test_stop_stores_announced_entries_so_reflash_reports_no_loss(board, db):
    def delay_entries(line):
        if b'"decision"' in line:
            time.sleep(0.4)
        return line

    board.output_filter = delay_entries
    board.emit_decisions(NORMAL)
    with Collector([board.port], db) as collector:
        wait_until(lambda: collector.nodes)  # the heartbeat has announced the entry
    board.output_filter = bytes
    board.reboot()
    drain_board(board, db)
    assert get_event_names(read_store(db)) == ["normal", "restart"]


def test_collector_registers_its_store_for_each_node(board, db):
    drain_board(board, db)
    assert load_store_path(board.node) == db
