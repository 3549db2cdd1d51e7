"""`motewatch collect`. It is tested here, beside the boards that it needs."""

import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from motewatch.cli import main
from tests.collector.fake_board import ALARM, CLEAR, wait_until


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_piped_output_is_unbuffered_and_signal_exits_cleanly(board, db, number):
    command = [sys.executable, "-m", "motewatch", "collect", "--port", board.port, "--db", db]
    board.emit_decisions(ALARM)
    with subprocess.Popen([*command, "--json", "--seconds=30"], stdout=subprocess.PIPE) as process:
        fields = json.loads(process.stdout.readline())
        process.send_signal(number)
        assert (process.wait(20), process.stdout.read()) == (0, b"")
    assert fields.items() >= {"node": "pico", "design": "pump", "decision": "alarm"}.items()
    wait_until(lambda: board.outbox_count == 0)


def test_the_default_store_is_the_one_that_events_reads(motewatch, board, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    board.emit_decisions(ALARM, CLEAR)
    collected = motewatch("collect", "--port", board.port, "--seconds", 1)
    assert f"storing in {tmp_path}" in collected.err
    assert collected.out.endswith("pico  pump  reading 20  clear\n")
    assert motewatch("events").out == collected.out


def test_live_table_escapes_markup_and_control_characters(create_board, db, capsys, monkeypatch):
    board = create_board("pico", ("[red]\x1b]0;x\x07",))
    board.emit_decisions(ALARM)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    later = threading.Thread(target=lambda: (time.sleep(1), board.emit_decisions(CLEAR)))
    later.start()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    assert main(["collect", "--port", board.port, "--db", str(db), "--seconds", "1.5"]) == 0
    later.join()
    out = capsys.readouterr().out
    assert out.index("ALARM") < out.index("reading 20  clear")
    assert "146 KiB" in out
    assert out.count(r"[red]\x1b]0;x\x07") >= 2
    assert "\x07" not in out


def test_unresponsive_port_is_reported(motewatch, board, db):
    board.is_hung = True
    result = motewatch("collect", "--port", board.port, "--db", db, "--seconds", 0.1)
    assert f"{board.port}: no motewatch firmware responds" in result.err


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ([], "no board found"),
        (["--port", __file__], "cannot be opened as a serial port"),
        (["--seconds", "nan"], "not a number of seconds"),
        (["--quiet-after", "0"], "at least"),
        (["--port", *map(str, range(151))], "up to 150"),
    ],
)
def test_bad_input_is_explained(motewatch, db, options, expected_text):
    result = motewatch("collect", "--db", db, *options)
    assert result.status == 2
    assert expected_text in result.err
