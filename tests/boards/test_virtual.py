"""The `simulate` command and the virtual board's speed."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.repl import connect_repl


@contextmanager
def start_simulate(micropython, *arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "motewatch", "simulate", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PATH": f"{micropython.parent}{os.pathsep}{os.environ['PATH']}"},
    ) as process:
        timer = threading.Timer(60, process.terminate)
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            process.terminate()
    assert process.returncode == 0


def run_mpremote(port, *arguments):
    command = [sys.executable, "-m", "mpremote", "connect", port, *arguments]
    return subprocess.check_output(command, timeout=30).strip()


def test_simulate_prints_its_port_first_and_accepts_mpremote(micropython, tmp_path):
    (tmp_path / "log.csv").write_text("value\n1\n2\n3\n")
    with start_simulate(micropython, "--feed", tmp_path / "log.csv") as process:
        assert run_mpremote(process.stdout.readline().strip(), "eval", "6 * 7") == b"42"


def test_simulate_reports_a_speed_below_the_requested_one(micropython):
    # Each 1 s of board time takes at least 10 ms of real time, which limits the speed to 100.
    code = "import time\nwhile True: time.sleep(1); time.real.sleep_ms(10)"
    with start_simulate(micropython, "--speed", "1000") as process:
        run_mpremote(process.stdout.readline().strip(), "exec", "--no-follow", code)
        message = next(line for line in process.stdout if "--speed 1000" in line)
    assert 1 < float(re.search(r"reaches ([\d.]+)", message)[1]) <= 100


def test_measured_speed_matches_a_reachable_speed(virtual_board, variance):
    board = virtual_board(speed=2, files=Bundle([api.load(variance)]).build_files())
    for _ in range(100):
        if board.wait_for_exit(0.2) or board.read_measured_speed():
            break
    assert 1.5 < board.read_measured_speed() < 2.5


def test_output_waits_for_a_slow_host(virtual_board):
    with connect_repl(virtual_board().port) as repl:
        lines = repl.stream_lines("for number in range(30_000): print(number)", 30)
        numbers = [int(next(lines))]
        time.sleep(0.5)  # in which the board could fill every buffer
        numbers += map(int, lines)
    assert numbers == list(range(30_000))
