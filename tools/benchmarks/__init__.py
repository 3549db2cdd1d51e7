"""Benchmarks. Each module has `run_benchmarks()`, which yields one result per measurement."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BenchmarkResult:
    """One measurement, with its baseline from the same run. Lower is better for both."""

    job: str
    measured: float
    unit: str = "s"
    against: str = ""  # name of the baseline
    baseline: float | None = None
    aim: str = ""  # target for the ratio or the measurement


def run_command(*args: str | Path) -> None:
    """Run a motewatch command in a new process."""
    subprocess.run([sys.executable, "-m", "motewatch", *args], check=True, capture_output=True)


def measure_cpu_seconds(job: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the least CPU time of `repeat_count` calls of `job`, its child processes included."""
    times = []
    for _ in range(repeat_count):
        start = _get_cpu_seconds()
        job()
        times.append(_get_cpu_seconds() - start)
    return min(times)


def _get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
