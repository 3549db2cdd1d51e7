"""Default designs on the emulated RP2040, with the flash-cache model: the load at each rate.

Each job takes minutes. `python -m tools.benchmarks.sensors JOB SECONDS` runs one, for less time.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

import motewatch
from motewatch.boards.bundle import Bundle
from motewatch.common.array_types import IntArray
from motewatch.playback.player import Decision
from motewatch.schema.signal import Source
from tools.benchmarks import BenchmarkResult
from tools.harness.rp2040.build import MICROPYTHON_VERSIONS
from tools.harness.rp2040.monitoring import MonitoringResult, run_monitor

DURATION_S = 10
TRAINING_ROW_COUNT = 120_000
ADC = Source(pin=26)
ADXL345 = Source(device="adxl345:sck=2,mosi=3,miso=4,cs=5")
COUNTS_PER_G = 256


@dataclass(frozen=True)
class Job:
    """A sensor at a rate. A vibration has tones and a resonance; another signal is white noise."""

    source: Source
    rate_hz: float
    is_vibration: bool


JOBS = {
    "adc-1k": Job(ADC, 1000, is_vibration=False),
    "adc-100k": Job(ADC, 100_000, is_vibration=False),
    "adc-48k": Job(ADC, 48_000, is_vibration=True),
    "fifo-3k2": Job(ADXL345, 3200, is_vibration=True),
}


def generate_counts(job: Job, row_count: int, seed: int, has_fault: bool = False) -> IntArray:
    """Return the sensor's counts. A fault triples the amplitude from 40% to 60% of the rows."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, job.source.channel_count or 1))
    if job.is_vibration:
        phases = np.arange(row_count)[:, None] * 0.19 + rng.uniform(0, 6, values.shape[1])
        values = lfilter([0.5], [1, -0.9, 0.6], values, axis=0) + np.sin(phases)
        values += 0.5 * np.sin(3 * phases)
    if has_fault:
        values[2 * row_count // 5 : 3 * row_count // 5] *= 3
    return np.rint(30 * values + (2048 if job.source.adc_pins else [0, 0, COUNTS_PER_G])).astype(
        int
    )


def run_job(
    job: Job,
    duration_s: float,
    version: str = MICROPYTHON_VERSIONS[-1],
    training_row_count: int = TRAINING_ROW_COUNT,
) -> tuple[MonitoringResult, list[Decision]]:
    """Return the board's result, and the decisions of a replay of the same samples."""

    def convert_counts(counts: IntArray) -> np.ndarray:
        return counts << 4 | counts >> 8 if job.source.adc_pins else counts / COUNTS_PER_G

    design = motewatch.design(
        {
            "kind": "alarm",
            "sensor": {"rate_hz": job.rate_hz},
            "normal": {"recordings": [convert_counts(generate_counts(job, training_row_count, 0))]},
            "goal": {"false_alarms": "1/month"},
        }
    )
    counts = generate_counts(job, round(duration_s * job.rate_hz), 1, has_fault=True)
    feed = {"accelerations": counts}
    if pins := job.source.adc_pins:
        feed = {"adc_codes": dict(zip(pins, counts.T, strict=True))}
    result = run_monitor(Bundle([design], job.source), len(counts), version=version, **feed)
    return result, motewatch.replay(design, convert_counts(counts))


def run_benchmarks() -> Iterator[BenchmarkResult]:
    for name, job in JOBS.items():
        result, expected = run_job(job, DURATION_S)
        assert result.decisions == expected != [], (result.decisions, expected)
        yield BenchmarkResult(f"{name}: missed samples", result.missed_count, "samples", aim="0")
        yield BenchmarkResult(f"{name}: processor load", 100 * result.load, "%")


if __name__ == "__main__":
    result, expected = run_job(JOBS[sys.argv[1]], float(sys.argv[2]), *sys.argv[3:4])
    print(
        f"load {result.load:.1%}, {result.missed_count} missed,"
        f" {len(result.decisions)} decisions, equal to replay: {result.decisions == expected}"
    )
