"""The files and boards of release 0.1.0 keep working.

These tests use only the documented API and commands. Never edit the fixtures in v0_1_0/.
"""

import binascii
import json
import os
import re
import select
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

import motewatch
from motewatch.boards.virtual import VirtualBoard
from motewatch.cli import main
from motewatch_core import image

FIXTURES = Path(__file__).parent / "v0_1_0"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
EARLIER_HASHES = json.loads((FIXTURES / "earlier_hashes.json").read_text())
IMAGE = bytes.fromhex((FIXTURES / "image.hex").read_text())
BOARD_FILES = {
    name: source.encode()
    for name, source in json.loads((FIXTURES / "firmware.json").read_text()).items()
} | {"motewatch/current/image.bin": IMAGE}
SENSOR_FILE = "motewatch/current/sensor_pinned.py"
BOARD_DESIGNS = ("alarm_even", "front_end_spread", "test_even", "monitor", "classifier_model")
EXPECTED_EVENTS = {
    name: [{"hash": EXPECTED[name]["hash"]} | fields for fields in EXPECTED[name]["decisions"]]
    for name in BOARD_DESIGNS
}
TIMEOUT_S = 90


def generate_samples(gain, offset, axis_count):
    """Return the fixed input: 512 normal samples, 512 high and noisy ones, then 512 normal."""
    index = np.arange(1536)
    noise = index * index * 37 % 101 - 50
    samples = np.where(index // 512 == 1, 60 + noise / 4, 20 + noise / 32)
    rows = np.column_stack([np.roll(samples, 7 * axis) for axis in range(axis_count)])
    return gain * rows + offset


@pytest.fixture
def run_command(capsys):
    """Run a command that must succeed, and return the JSON objects that it prints."""

    def run_and_parse(*arguments):
        assert not main([str(argument) for argument in arguments])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run_and_parse


def group_decisions(events):
    """Return each design's decisions, without the keys that differ from run to run."""
    decisions = {name: [] for name in BOARD_DESIGNS}
    for event in events:
        if "decision" in event:
            keys = event.keys() - {"time", "node", "boot", "sequence", "design"}
            decisions[event["design"]].append({key: event[key] for key in keys})
    return decisions


def collect_decisions(port, store_path, run_command):
    """Run `collect` until it has printed the expected number of decisions; list the store."""
    remaining_count = sum(map(len, EXPECTED_EVENTS.values()))
    options = ["--port", port, "--db", store_path, "--json", "--seconds", str(TIMEOUT_S)]
    command = [sys.executable, "-m", "motewatch", "collect", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as collector:
        for line in collector.stdout:
            remaining_count -= "decision" in json.loads(line)
            if remaining_count == 0:
                break
        collector.terminate()
    return group_decisions(run_command("events", "--db", store_path, "--json"))


@contextmanager
def start_board(files):
    with ExitStack() as stack:
        try:
            board = stack.enter_context(VirtualBoard(speed=10, files=files))
        except motewatch.InputError as error:  # MicroPython cannot be installed here
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        yield board


@contextmanager
def serve_stream(stream):
    """Yield a serial port that answers each heartbeat request with the captured stream.

    Only the first line changes: it takes the request's token, and so a new length and CRC.
    """
    pty = pytest.importorskip("pty")
    board_fd, port_fd = pty.openpty()
    heartbeat, _, other_lines = stream.partition(b"\n")
    stop_requested = threading.Event()

    def answer_requests():
        while not stop_requested.is_set():
            if not select.select([board_fd], [], [], 0.05)[0]:
                continue
            if request := re.search(rb"#\? \w+ (\d{12})\*", os.read(board_fd, 4096)):
                body = heartbeat.rpartition(b"*")[0]
                body = body.replace(b'"token":81', b'"token":%d' % int(request[1]))
                trailer = b"*%03X%04X\n" % (len(body), binascii.crc_hqx(body, 0))
                os.write(board_fd, body + trailer + other_lines)

    thread = threading.Thread(target=answer_requests, daemon=True)
    thread.start()
    try:
        yield os.ttyname(port_fd)
    finally:
        stop_requested.set()
        thread.join(5)
        os.close(port_fd)
        os.close(board_fd)


@pytest.mark.parametrize("name", EXPECTED)
def test_design_keeps_its_hash_and_decisions(name, run_command):
    path, expected = FIXTURES / f"{name}.json", EXPECTED[name]
    [verified] = run_command("verify", path, "--json")
    assert verified["hash"] == expected["hash"]
    decisions = motewatch.replay(motewatch.load(path), generate_samples(**expected["input"]))
    assert [{"sample": item.sample, **item.fields} for item in decisions] == expected["decisions"]


@pytest.mark.parametrize("name", EARLIER_HASHES)
def test_earlier_fixture_keeps_its_hash(name, run_command):
    [verified] = run_command("verify", FIXTURES.parent / f"{name}.json", "--json")
    assert verified["hash"] == EARLIER_HASHES[name]


def test_image_unpacks_to_the_pinned_programs():
    programs = image.unpack(IMAGE)["programs"]
    assert [(program["name"], program["hash"]) for program in programs] == [
        (name, EXPECTED[name]["hash"]) for name in BOARD_DESIGNS
    ]


def test_current_firmware_runs_the_released_image(run_command, tmp_path):
    sensor_path, export_directory = tmp_path / "pinned.py", tmp_path / "board"
    sensor_path.write_bytes(BOARD_FILES[SENSOR_FILE])
    options = ["--format", "board", "--sensor", sensor_path, "-o", export_directory]
    run_command("export", FIXTURES / "alarm_even.json", *options)
    files = {
        path.relative_to(export_directory).as_posix(): path.read_bytes()
        for path in export_directory.rglob("*")
        if path.is_file()
    }
    with start_board(files | {"motewatch/current/image.bin": IMAGE}) as board:
        assert collect_decisions(board.port, tmp_path / "events.db", run_command) == EXPECTED_EVENTS


def test_collector_drains_the_released_firmware(run_command, tmp_path):
    # The decisions exceed the board's window of 2,048 bytes, so it must accept acknowledgements.
    with start_board(BOARD_FILES) as board:
        assert collect_decisions(board.port, tmp_path / "events.db", run_command) == EXPECTED_EVENTS


def test_collector_reads_the_captured_serial_stream(run_command, tmp_path):
    with serve_stream((FIXTURES / "serial_stream.txt").read_bytes()) as port:
        assert collect_decisions(port, tmp_path / "events.db", run_command) == EXPECTED_EVENTS


def test_store_keeps_its_events_when_a_collector_appends(run_command, tmp_path):
    store_path = tmp_path / "events.db"
    with closing(sqlite3.connect(store_path)) as store:
        store.executescript((FIXTURES / "store.sql").read_text())
    assert group_decisions(run_command("events", "--db", store_path, "--json")) == EXPECTED_EVENTS
    with serve_stream((FIXTURES / "serial_stream.txt").read_bytes()) as port:
        decisions = collect_decisions(port, store_path, run_command)
    assert decisions == {name: 2 * events for name, events in EXPECTED_EVENTS.items()}
