"""`report --db` on a store of a million events, as a command. Times are processor time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from motewatch.collector.store import Store
from tools.benchmarks import BenchmarkResult, measure_cpu_seconds, run_command
from tools.fleet_store import DAY_SAMPLES, add_node

NODE_COUNT = 50
EVENT_COUNT = 1_000_000
SNAPSHOT_COUNT = 1000  # the most that a page plots


def create_store(path: Path) -> None:
    """Write the slowest case: every event is an alarm or a clear, and each plot has a snapshot."""
    alarm_count = (EVENT_COUNT - 2 * SNAPSHOT_COUNT) // 2 // NODE_COUNT
    spacing = 29 * DAY_SAMPLES // alarm_count
    episodes = [(index * spacing + 1, index * spacing + 300) for index in range(alarm_count)]
    with Store(path, write=True) as store:
        for index in range(NODE_COUNT):
            add_node(store, f"{index:016x}", episodes, has_snapshots=False)
        add_node(store, "newest", episodes[:SNAPSHOT_COUNT])


def run_benchmarks() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as directory:
        create_store(path := Path(directory, "events.db"))
        seconds = measure_cpu_seconds(lambda: run_command("report", "--db", path), 1)
    yield BenchmarkResult("report --db, 1,000,000 events, 1,000 snapshots", seconds, aim="5 s")
