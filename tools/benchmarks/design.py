"""`design --normal` as a command, and how its time and memory grow with rows and channels."""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from tools.benchmarks import BenchmarkResult, measure_cpu_seconds
from tools.signals import generate_ar1

# Linux only. A child's ru_maxrss would start from the peak of this process.
COMMAND_SCRIPT = """
import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("motewatch", run_name="__main__")
"""
SIZES = {  # rows and channels: a size, ten times that size, and the target for the first
    "rows": ((100_000, 3), (1_000_000, 3), "at most 10 s"),
    "channels": ((5000, 6), (5000, 60), ""),
}


def run_benchmarks() -> Iterator[BenchmarkResult]:
    for dimension, (size, large_size, aim) in SIZES.items():
        cost = measure_design(*size)
        yield BenchmarkResult("`design`, {:,} rows of {} channels".format(*size), cost[0], aim=aim)
        ratios = np.divide(measure_design(*large_size), cost)
        for resource, ratio in zip(("time", "memory"), ratios, strict=True):
            job = f"`design`, ten times the {dimension}: {resource}"
            yield BenchmarkResult(job, ratio, "x", aim="at most 12x")


def measure_design(row_count: int, channel_count: int) -> tuple[float, int]:
    """Return the CPU seconds and the peak resident KiB of a design from AR(1) noise at 100 Hz."""
    rng = np.random.default_rng(row_count)
    table = pl.DataFrame(
        {f"x{index}": generate_ar1(rng, row_count, 0.5).round(3) for index in range(channel_count)}
    )
    with TemporaryDirectory() as directory:
        table.write_csv(Path(directory, "normal.csv"))
        command = [sys.executable, "-c", COMMAND_SCRIPT, "design", "--normal", "normal.csv"]
        command += ["--rate", "100", "--false-alarms", "1/year"]
        command += [f"--column={name}" for name in table.columns]
        run_design = partial(
            subprocess.run, command, cwd=directory, check=True, capture_output=True, text=True
        )
        outputs: list[str] = []
        seconds = measure_cpu_seconds(lambda: outputs.append(run_design().stdout), 1)
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", outputs[0])[0])
