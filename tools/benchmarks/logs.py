"""Reading logs, beside what a user would write for the same file."""

import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from motewatch.recordings.logs import read_log
from tools.benchmarks import BenchmarkResult, measure_cpu_seconds

ROW_COUNT = 1_000_000


def _generate_table(count: int) -> pl.DataFrame:
    random = np.random.default_rng(count)
    temp, rh = random.normal(20, 2, count).round(2), random.normal(40, 5, count).round(1)
    return pl.DataFrame({"ms": 5 * np.arange(count), "temp": temp, "rh": rh})


def _write_clean_csv(path: Path, count: int) -> None:
    _generate_table(count).write_csv(path)


def _write_sd_card_log(path: Path, count: int) -> None:
    """Four boots, each with its header, and a failed reading now and then."""
    table = _generate_table(count // 4).with_columns(pl.when(pl.col("ms") % 1000 > 0).then("temp"))
    path.write_text(4 * table.write_csv(line_terminator="\r\n") + "1500,2", newline="")


def _write_long_csv(path: Path, count: int) -> None:
    """Two series, one after the other, as Home Assistant exports them."""
    time = pl.from_epoch(200 * pl.col("ms") + 1_772_366_400_000, "ms").dt.to_string("%FT%T%.3fZ")
    table = _generate_table(count // 2).select("temp", "rh", last_changed=time)
    rows = table.unpivot(index="last_changed", variable_name="entity_id", value_name="state")
    rows.select("entity_id", "state", "last_changed").write_csv(path)


def _write_json_lines(path: Path, count: int) -> None:
    _generate_table(count).write_ndjson(path)


def _read_with_loadtxt(path: Path) -> object:
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1))


def _read_with_csv_module(path: Path) -> object:
    samples = []
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            try:
                samples.append((float(row["ms"]), float(row["temp"] or "nan")))
            except ValueError:
                continue
    return np.array(samples)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        for name, write_log, against, read_baseline in (
            ("clean CSV", _write_clean_csv, "numpy.loadtxt", _read_with_loadtxt),
            ("SD card with reboots", _write_sd_card_log, "csv.DictReader", _read_with_csv_module),
            ("two series in one CSV", _write_long_csv, "polars.read_csv", pl.read_csv),
            ("JSON lines", _write_json_lines, "polars.read_ndjson", pl.read_ndjson),
        ):
            write_log(path, ROW_COUNT)
            jobs = partial(read_log, path, ["temp"]), partial(read_baseline, path)
            # The jobs alternate, so that other load affects both equally.
            times_s = [[measure_cpu_seconds(job, 1) for job in jobs] for _ in range(5)]
            reader_s, baseline_s = np.min(times_s, axis=0)
            job = f"`read_log`, {name}, {ROW_COUNT:,} rows"
            yield BenchmarkResult(job, reader_s, "s", against, baseline_s)
