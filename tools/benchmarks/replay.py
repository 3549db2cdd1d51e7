"""Replay of a default design, through the API and as a command, against river's PageHinkley."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from river.drift import PageHinkley

import motewatch
from tools.benchmarks import BenchmarkResult, measure_cpu_seconds, run_command
from tools.benchmarks.library import design_default_alarm, generate_samples

DIVISOR = 2.5  # makes the samples floats
ROW_COUNT = 2_000_000
BASELINE_ROW_COUNT = 50_000
BASELINE_SCRIPT = """
import csv, sys
from river.drift import PageHinkley
detector = PageHinkley()
with open(sys.argv[1]) as file:
    for row in csv.DictReader(file):
        detector.update(float(row["value"]))
"""


def run_benchmarks() -> Iterator[BenchmarkResult]:
    samples = generate_samples(ROW_COUNT, DIVISOR)
    run_baseline = partial(_run_page_hinkley, samples[:BASELINE_ROW_COUNT, 0].tolist())
    for rate_hz in 1000, 100:
        design = design_default_alarm(DIVISOR, rate_hz=rate_hz)
        jobs = partial(motewatch.replay, design, samples), run_baseline
        # The jobs alternate, so that other load affects both equally.
        times_s = np.min([[measure_cpu_seconds(job, 1) for job in jobs] for _ in range(5)], axis=0)
        replay_ns, river_ns = 1e9 * times_s / (ROW_COUNT, BASELINE_ROW_COUNT)
        job = f"replay per sample, default design at {rate_hz:,} Hz"
        yield BenchmarkResult(job, replay_ns, "ns", "river's PageHinkley", river_ns, "10x")

    with TemporaryDirectory() as directory:
        motewatch.save(design, design_path := Path(directory, "design.json"))
        log_path = Path(directory, "log.csv")
        for row_count in 2000, ROW_COUNT:
            pl.DataFrame({"value": samples[:row_count, 0]}).write_csv(log_path)
            replay_s = measure_cpu_seconds(partial(run_command, "replay", design_path, log_path), 1)
            command = sys.executable, "-c", BASELINE_SCRIPT, log_path
            baseline_s = measure_cpu_seconds(partial(subprocess.check_call, command), 1)
            job = f"`replay`, {row_count:,} rows"
            yield BenchmarkResult(job, replay_s, "s", "csv and PageHinkley", baseline_s)


def _run_page_hinkley(values: list[float]) -> None:
    detector = PageHinkley()
    for value in values:
        detector.update(value)
