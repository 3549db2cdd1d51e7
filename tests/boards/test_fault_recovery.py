"""Recovery of an unattended board from sensor faults, exceptions and hangs."""

import time

import numpy as np

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.collector.api import collect_one
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, replace_tables

FAULTY_SENSOR = """
from motewatch_node.node import SensorExhausted
def generate_samples():
    yield from [0.2, None, 0.21] * 5  # a radio's gaps are no fault
    yield from [SystemExit(), OSError(5), OSError(5)] + [0.2, 0.21]
    yield from [float("nan"), 0.2, "text", 0.21]
    yield from [None] * 120 + [0.2]
    yield from [0.22] * 30 + [0.2]
    yield SensorExhausted()
steps = generate_samples()
def read():
    step = next(steps)
    if isinstance(step, BaseException):
        raise step
    return step
"""


def build_bundle(text, directory, **sensor):
    (directory / "probe.py").write_text(text)
    spec = replace_tables(LEVEL_ALARM, sensor=LEVEL_ALARM["sensor"] | sensor)
    return Bundle([api.design(spec)], Source(file=directory / "probe.py"))


def test_each_sensor_fault_is_an_event_and_then_a_recovery(
    virtual_board, collect_decisions, tmp_path
):
    bundle = build_bundle(FAULTY_SENSOR, tmp_path, silent_after_s=0.1, stuck_after=20)
    board = virtual_board(speed=1, files=bundle.build_files())
    decisions = collect_decisions(board, 46)["design"]
    assert [(event.sample, event.fields.get("reason")) for event in decisions] == [
        *((10, "raised an exception"), (11, None)),
        *((12, "not a number"), (13, None)),
        *((13, "raised an exception"), (14, None)),
        *((14, "silent"), (15, None)),
        *((36, "stuck"), (46, None)),
    ]
    assert "TypeError" in identify_board(board.port).heartbeat.error


def test_sensor_absent_at_boot_is_reopened(virtual_board, collect_decisions, tmp_path):
    text = "import time\nif time.ticks_ms() < 50: raise OSError(19)\ndef read(): return 0.2"
    board = virtual_board(speed=1, files=build_bundle(text, tmp_path).build_files())
    events = [event.fields["event"] for event in collect_decisions(board, 1)["design"]]
    assert events == ["sensor_fault", "sensor_recovered"]


def test_a_crash_is_reported_and_the_firmware_restarts(virtual_board, tmp_path):
    text = """
from motewatch_node import node
count = 0
def read():
    global count
    count += 1
    if count == 100:
        node.running.detectors[0].algorithm = None
    return 0.9
"""
    board = virtual_board(speed=10, files=build_bundle(text, tmp_path).build_files())
    events = list(collect_one(board.port, tmp_path / "e.db", lambda node: node.sample > 200, 20))
    outcomes = [event.decision or event.fields["event"] for event in events if event.design]
    assert outcomes == ["alarm", "restart", "alarm"]
    assert "AttributeError" in identify_board(board.port).heartbeat.error


def test_the_watchdog_resets_a_board_that_hangs(virtual_board, level, tmp_path):
    (tmp_path / "probe.py").write_text(
        "import time\ndef read():\n    if time.ticks_ms() > 3000: time.sleep(9)\n    return 0.2"
    )
    bundle = Bundle([api.load(level)], Source(file=tmp_path / "probe.py"), watchdog=True)
    board = virtual_board(speed=10, files=bundle.build_files())
    first_boot_id, deadline = identify_board(board.port).heartbeat.boot, time.monotonic() + 20
    while identify_board(board.port).heartbeat.boot == first_boot_id:
        assert time.monotonic() < deadline


def test_no_sample_is_missed_while_the_port_is_unread(virtual_board, tmp_path):
    feed = np.random.default_rng(0).normal(0, 0.1, 200_000)
    board = virtual_board(feed, files=Bundle([api.design(VARIANCE_TEST)]).build_files())
    time.sleep(1.5)
    while (identity := identify_board(board.port)).states[0].sample < len(
        feed
    ):  # acknowledges nothing
        time.sleep(0.5)
    assert (identity.heartbeat.missed, identity.heartbeat.decided, identity.heartbeat.stored) == (
        0,
        1000,
        0,
    )
