"""`record` keeps the samples received so far, however it ends."""

import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.log_writer import LogWriteError, LogWriter
from motewatch.boards.recording import record_sensor
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board

FEED = np.arange(10_000, 60_000, dtype=float)


@contextmanager
def start_recording(board, path, **options):
    arguments = ["--port", board.port, "--pin", "26", "--rate", "1000", "--seconds", "50"]
    command = [sys.executable, "-B", "-m", "motewatch", "record", *arguments, "-o", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_log_is_feed_prefix(path, min_sample_count):
    values = api.read_log(path).values[:, 0]
    assert len(values) >= min_sample_count
    np.testing.assert_array_equal(values, FEED[: len(values)])


def test_write_error_keeps_complete_rows_and_the_previous_log(virtual_board, tmp_path):
    def limit_file_size():  # a short write and then an error, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    path, partial_path = tmp_path / "log.csv", tmp_path / "log.partial.csv"
    path.write_text("previous log")
    board = virtual_board(FEED, speed=10)
    with start_recording(board, path, preexec_fn=limit_file_size) as process:
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 2
    assert str(partial_path) in stderr
    assert_log_is_feed_prefix(partial_path, 2000)
    assert path.read_text() == "previous log"


def test_failed_rename_keeps_every_sample(virtual_board, tmp_path):
    path = tmp_path / "log.csv"

    def block_rename(stage, fraction):
        if stage.startswith("recording"):
            path.mkdir(exist_ok=True)

    board = virtual_board(FEED)
    with pytest.raises(LogWriteError) as raised:
        record_sensor(board.port, Source(pin=26), 1000, 0.5, path, progress=block_rename)
    assert str(raised.value.partial_path) in str(raised.value)
    assert_log_is_feed_prefix(raised.value.partial_path, 500)


@pytest.mark.parametrize(
    ("signal_number", "log_name"),
    [(signal.SIGHUP, "log.csv"), (signal.SIGKILL, "log.partial.csv")],
    ids=["SIGHUP", "SIGKILL"],
)
def test_signal_keeps_the_samples_and_the_board_resumes(
    signal_number, log_name, virtual_board, level, tmp_path
):
    def restore_hangup_default():  # the tests may run under nohup
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    board = virtual_board(FEED, speed=1, files=Bundle([api.load(level)]).build_files())
    with start_recording(board, tmp_path / "log.csv", preexec_fn=restore_hangup_default) as process:
        assert any("log.partial.csv" in line for line in process.stderr)
        deadline = time.monotonic() + 20
        while (tmp_path / "log.partial.csv").stat().st_size < 2000:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal_number)
        process.wait(30)
    assert [path.name for path in tmp_path.iterdir()] == [log_name]
    assert_log_is_feed_prefix(tmp_path / log_name, 100)
    time.sleep(6 if signal_number == signal.SIGKILL else 0)  # any input would renew the lease
    assert list(identify_board(board.port, 15).designs) == ["level"]


def test_earlier_partial_file_is_not_overwritten(tmp_path):
    for rows in ("1\n", "2\n", ""):
        with LogWriter(tmp_path / "log.csv") as writer:
            writer.append_rows(rows)
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"log.partial.csv": "1\n", "log.partial2.csv": "2\n"}
