"""`collect`, `events`, `nodes` and `review`, as commands.

A pty stands in for each board, and sends lines that were encoded beforehand.
Times are the processor time of the command, so the sender's own cost is left out.
"""

import math
import os
import re
import select
import subprocess
import sys
import tempfile
import threading
import tty
from binascii import crc_hqx
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from motewatch.collector.store import Store
from motewatch_core import wire
from tools.benchmarks import BenchmarkResult
from tools.fleet_store import BOOT, add_node

# It reports its peak memory on Linux, because ru_maxrss includes the parent's at the fork.
MEASURED_MAIN = """
import sys, motewatch.cli
status = motewatch.cli.main()
print(open("/proc/self/status").read(), file=sys.stderr)
sys.exit(status)
"""
MOTEWATCH = (sys.executable, "-c", MEASURED_MAIN)
WINDOW = 25  # lines that a board sends ahead of the acknowledgements

# What one would write instead: it checks, stores and prints each line, but acknowledges none.
BASELINE_COLLECT = """
import binascii, datetime, json, serial, sqlite3, sys
port, db = serial.Serial(sys.argv[1]), sqlite3.connect(sys.argv[2])
db.execute("PRAGMA journal_mode = WAL")
db.execute("CREATE TABLE events (time, node, boot, design, sequence, sample, decision)")
port.write(b"!")
while True:
    body, check = port.readline().rstrip().rsplit(b"*", 1)
    if binascii.crc_hqx(body, 0) == int(check[3:], 16):
        _, node, boot, design, _, sequence, _, sample, rest = body.decode().split(" ", 8)
        now = datetime.datetime.now(datetime.UTC).isoformat()
        row = now, node, boot, design, sequence, sample, json.loads("{" + rest + "}")["decision"]
        db.execute("INSERT INTO events VALUES (?,?,?,?,?,?,?)", row)
        db.commit()
        print(*row, flush=True)
"""
BASELINE_EVENTS = """
import json, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.row_factory = sqlite3.Row
columns = "time, node, boot, design, hash, sequence, sample, fields"
for row in db.execute(f"SELECT {columns} FROM events"):
    row = dict(row)
    fields = json.loads(row.pop("fields"))
    print(json.dumps(row | fields))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run_benchmarks() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        yield from _benchmark_collect(directory)
        yield from _benchmark_readers(directory)


def _benchmark_collect(directory: Path) -> Iterator[BenchmarkResult]:
    def measure_collect(boards: int, decision_count: int) -> Cost:
        with _start_boards(boards, decision_count) as ports:
            db = directory / f"{boards}-{decision_count}.db"
            return _measure_command(
                *MOTEWATCH, "collect", "--db", db, "--port", *ports, lines=boards * decision_count
            )

    count = 4000
    with _start_boards(1, count) as (port,):
        script = sys.executable, "-c", BASELINE_COLLECT, port, directory / "plain.db"
        baseline_s = _measure_command(*script, lines=count).seconds
    job = f"`collect`, {count:,} decisions from one board"
    against = "pyserial's readline and a commit for each"
    yield BenchmarkResult(job, measure_collect(1, count).seconds, "s", against, baseline_s)

    few, many = measure_collect(5, 2000), measure_collect(50, 2000)
    yield BenchmarkResult("`collect`, 2,000 decisions from each of 50 boards", many.seconds)
    yield from _compare_costs("`collect`, ten times the boards", few, many)


def _benchmark_readers(directory: Path) -> Iterator[BenchmarkResult]:
    small, large = (_create_store(directory / f"{count}.db", count) for count in (50, 500))
    yield BenchmarkResult(
        "`events --json`, 300,000 rows",
        min(
            _measure_command(*MOTEWATCH, "events", "--db", large, "--json") for _ in range(3)
        ).seconds,
        against="sqlite3 and json",
        baseline=_measure_command(sys.executable, "-c", BASELINE_EVENTS, large).seconds,
    )
    for command in ("events", "events --last 10", "nodes", "review"):
        costs = [
            _measure_command(*MOTEWATCH, *command.split(), "--db", db) for db in (small, large)
        ]
        yield BenchmarkResult(f"`{command}`, 500 nodes and 300,000 rows", costs[1].seconds)
        yield from _compare_costs(f"`{command}`, ten times the nodes and rows", *costs)


def _compare_costs(job: str, small: Cost, large: Cost) -> Iterator[BenchmarkResult]:
    for quantity, small_value, large_value in zip(("time", "memory"), small, large, strict=True):
        yield BenchmarkResult(
            f"{job}: {quantity}", large_value / small_value, "x", aim="at most 12x"
        )


def _measure_command(*command: str | Path, lines: int | None = None) -> Cost:
    """Run a command to its end, or until it has printed `lines` lines."""
    environment = os.environ | {"PYTHONUNBUFFERED": ""}  # which would slow the baselines most
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        assert process.stdout and process.stderr
        printed_count = 0
        while printed_count != lines and (data := os.read(process.stdout.fileno(), 1 << 16)):
            printed_count += data.count(b"\n")
        if printed_count == lines:
            process.terminate()
        peak = re.search(rb"VmHWM:\s*(\d+) kB", process.stderr.read())
        _, status, usage = os.wait4(process.pid, 0)
    if printed_count != lines and (status or lines):
        raise RuntimeError(f"{command} failed")
    return Cost(usage.ru_utime + usage.ru_stime, int(peak[1]) / 1024 if peak else math.nan)


def _create_store(path: Path, node_count: int) -> Path:
    """Write 300 alarms and their clears for each node. One node in 50 has snapshots."""
    episodes = [(start, start + 300) for start in range(1000, 301_000, 1000)]
    with Store(path, write=True) as store:
        for index in range(node_count):
            add_node(store, f"{index:016x}", episodes, has_snapshots=index % 50 == 0)
    return path


@contextmanager
def _start_boards(count: int, decisions: int) -> Iterator[list[str]]:
    with ExitStack() as stack:
        ports = []
        done = threading.Event()
        for index in range(count):
            master, slave = os.openpty()
            stack.callback(os.close, master)
            stack.callback(os.close, slave)
            tty.setraw(slave)
            ports.append(os.ttyname(slave))
            thread = threading.Thread(
                target=_simulate_board, args=(master, f"n{index}", decisions, done)
            )
            thread.start()
            stack.callback(thread.join)
            stack.callback(done.set)
        yield ports


def _simulate_board(master: int, node: str, decisions: int, done: threading.Event) -> None:
    def encode_line(text: str) -> bytes:
        body = f"mw{wire.VERSION} {node} {BOOT} {text}".encode()
        return body + b"*%03X%04X\r\n" % (len(body), crc_hqx(body, 0))

    lines = [
        encode_line(
            f'"pump" 0123abcd {number} {number / 1000:.3f} {50 * number} "decision":"normal"'
        )
        for number in range(1, decisions + 1)
    ]
    sent = stored = 0
    while not done.is_set():
        if not select.select([master], [], [], 0.2)[0]:
            continue
        for command in os.read(master, 4096).splitlines():
            if command == b"!":
                os.write(master, b"".join(lines))
                continue
            number = int(command[wire.NUMBER_OFFSET : wire.COMMAND_BYTES])
            if command[1] == wire.REQUEST_HEARTBEAT:
                counts = f'"stored":{stored},"decided":{decisions},"designs":0,"missed":0,"free":0'
                heartbeat = f'"token":{number},"uptime":99.000,{counts},"errors":0,"error":""'
                os.write(master, encode_line(heartbeat))
                continue
            stored = max(stored, number)
            sent = stored if command[1] == wire.RESEND else max(sent, stored)
            os.write(master, b"".join(lines[sent : stored + WINDOW]))
            sent = stored + WINDOW
