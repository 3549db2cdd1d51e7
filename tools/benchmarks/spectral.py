"""Spectral features: cycles on the emulated RP2040, detection, false alarms and replay.

Cycles are counted at 125 MHz with the flash-cache model, on MicroPython 1.25.0.
"""

import json
import time
from array import array
from collections.abc import Iterator

import numpy as np

import motewatch
from motewatch.boards.firmware import read_firmware_sources
from motewatch.playback.detector_config import build_detector_config
from motewatch.schema.design import Design
from motewatch.schema.features import BandEnergies
from motewatch_core import image
from tools.benchmarks import BenchmarkResult
from tools.harness.rp2040.board import EmulatedPico
from tools.scenarios import vibration
from tools.signals import FloatArray

CLOCK_HZ = 125e6
FRAME_SHIFT = 7
BLOCK_DURATION_S = 0.02
BLOCK_COUNT = 8
TRIAL_COUNT = 6
FAULTS_PER_TRIAL = 7

COMMON_SCRIPT = f"""
import gc, json, math, micropython, time
from array import array
from motewatch_core import image, native

def count_cycles(job):
    gc.collect()
    start_us = time.ticks_us()
    job()
    return time.ticks_diff(time.ticks_us(), start_us) * {CLOCK_HZ / 1e6}

def read_words(path):
    return array("H", open(path, "rb").read())
"""

# The baseline is the same algorithm, with precomputed tables and MicroPython's complex numbers.
KERNEL_SCRIPT = """
import cmath
codes, jobs = read_words("codes.bin"), read_words("jobs.bin")
count, half = len(codes), length // 2
window = [0.5 - 0.5 * math.cos(2 * math.pi * n / length) for n in range(length)]
twiddles = [cmath.exp(-2j * math.pi * k / length) for k in range(half)]

def compute_float_bands(frame, window=window, twiddles=twiddles, half=half, order=order):
    mean = sum(frame) / length
    z = [complex((frame[n] - mean) * window[n], (frame[n + 1] - mean) * window[n + 1])
         for n in order]
    span = 1
    while span < half:
        for first in range(span):
            twiddle = twiddles[first * half // span]
            for low in range(first, half, 2 * span):
                a, b = z[low], z[low + span] * twiddle
                z[low], z[low + span] = a + b, a - b
        span *= 2
    powers = [0.0] * half
    for k in range(1, half // 2 + 1):
        a, b = z[k], z[half - k]
        b = complex(b.real, -b.imag)
        even, odd = a + b, (a - b) * twiddles[k] * -1j
        powers[k], powers[half - k] = abs(even + odd) ** 2, abs(even - odd) ** 2
    return [10 * math.log10(sum(powers[a:b]) * 4 / 3 / length**2) for a, b, _ in bands]

def run_float():
    global levels
    for start in range(0, count, length):
        levels = compute_float_bands(codes[start : start + length])

kernel = native.load_kernels("spectral_kernels").compute_band_energies
frame_count = count // length
values = codes + array("H", bytes(2 * frame_count * len(bands)))
offsets = array("i", [0] + [count + frame_count * band for band in range(len(bands))])
state = array("i", bytes(4 * state_length))
cycles = count_cycles(lambda: kernel(values, offsets, jobs, state, 0, count))
print(json.dumps([cycles / count, count_cycles(run_float) / count]))
for level, offset in zip(levels, offsets[1:]):
    assert abs((values[offset + frame_count - 1] - 16384) * 3.0103 / 1024 - level) < 0.1
"""

DETECTOR_SCRIPT = """
from motewatch_core.detector import Detector
config = image.unpack(open("design.bin", "rb").read())
detector = Detector(config, lambda detector, outcome: None, row_count)
with open("codes.bin", "rb") as file:
    blocks = [array("H", file.read(2 * row_count * channel_count)) for _ in range(block_count)]

def run_detector():
    micropython.heap_lock()
    for codes in blocks:
        detector.feed(codes, row_count)
    micropython.heap_unlock()

print(count_cycles(run_detector) / block_count / row_count)
assert not detector.algorithm.is_alarm_active
"""


def design_alarm(normal: FloatArray, rate_hz: float = vibration.RATE_HZ) -> Design:
    return motewatch.design(
        {
            "kind": "alarm",
            "sensor": {"rate_hz": rate_hz},
            "normal": {"recordings": [normal]},
            "goal": {"false_alarms": f"1/{vibration.TARGET_ARL} samples"},
        }
    )


def measure_kernel(board: EmulatedPico, rng: np.random.Generator) -> BenchmarkResult:
    length = 1 << FRAME_SHIFT
    bands = tuple((max(first, 1), first + 4, 0) for first in range(0, length // 2, 4))
    extractor = BandEnergies(sources=(0,), shift=FRAME_SHIFT, frame_shift=FRAME_SHIFT, bands=bands)
    job = extractor.encode_job(1, 0)
    codes = vibration.generate_recording(rng, "colored", 8 * length).astype(np.uint16)
    board.write_files(
        {"codes.bin": codes.tobytes(), "jobs.bin": array("H", [len(job) + 1, *job]).tobytes()}
    )
    order = [2 * int(f"{k:0{FRAME_SHIFT - 1}b}"[::-1], 2) for k in range(length // 2)]
    settings = f"{length=}; {bands=}; {order=}; state_length={extractor.state_length}"
    cycles, baseline = json.loads(board.run_script(COMMON_SCRIPT + settings + KERNEL_SCRIPT))
    job_name = f"{len(bands)} band energies in frames of {length}, per sample"
    return BenchmarkResult(job_name, cycles, "cycles", "floating point", baseline, "20x")


def measure_load(
    board: EmulatedPico, rng: np.random.Generator, rate_hz: int, channel_count: int
) -> BenchmarkResult:
    """Return the processor time of a default design's features and charts, without sampling."""
    count = vibration.TRAINING_SAMPLE_COUNT
    normal = np.column_stack(
        [vibration.generate_recording(rng, "tonal", count) for _ in range(channel_count)]
    )
    design = design_alarm(normal, rate_hz)
    row_count = round(BLOCK_DURATION_S * rate_hz)
    board.write_files(
        {
            "design.bin": image.pack(build_detector_config(design)),
            "codes.bin": design.signal.scale.quantize_readings(
                normal[: BLOCK_COUNT * row_count]
            ).tobytes(),
        }
    )
    board.power_cycle()  # for an unfragmented heap
    settings = f"{row_count=}; {channel_count=}; block_count={BLOCK_COUNT}"
    cycles = float(board.run_script(COMMON_SCRIPT + settings + DETECTOR_SCRIPT))
    job_name = f"processor load of a default design, {channel_count} x {rate_hz:,} Hz"
    return BenchmarkResult(job_name, 100 * cycles * rate_hz / CLOCK_HZ, "%", aim="65 %")


def measure_rp2040() -> Iterator[BenchmarkResult]:
    rng = np.random.default_rng(0)
    with EmulatedPico(model_flash_cache=True, speed=10) as board:
        files = read_firmware_sources().items()
        board.write_files(
            {name: code for name, code in files if "_core/" in name and "_plain" not in name}
        )
        yield measure_kernel(board, rng)
        for rate_hz, channel_count in ((48_000, 1), (3200, 3)):
            yield measure_load(board, rng, rate_hz, channel_count)


def find_alarms(design: Design, values: FloatArray) -> list[int]:
    return [event.sample for event in motewatch.replay(design, values) if event.decision == "alarm"]


def measure_detection(machine: str) -> Iterator[BenchmarkResult]:
    """Design from new recordings, and replay the target's length of normal data and each fault."""
    rng = np.random.default_rng(list(machine.encode()))
    false_alarm_count = 0
    delays: dict[str, list[float]] = {fault: [] for fault in vibration.FAULTS}
    for _ in range(TRIAL_COUNT):
        design = design_alarm(
            vibration.generate_recording(rng, machine, vibration.TRAINING_SAMPLE_COUNT)
        )
        normal = vibration.generate_recording(rng, machine, vibration.TARGET_ARL)
        false_alarm_count += len(find_alarms(design, normal))
        for fault in [*delays] * FAULTS_PER_TRIAL:
            onset = int(rng.integers(3000, 4000))
            values = vibration.generate_recording(rng, machine, onset + 20_000, fault, onset)
            later = (sample - onset for sample in find_alarms(design, values) if sample > onset)
            delays[fault].append(next(later, np.inf))
    yield BenchmarkResult(f"{machine}: false alarms", false_alarm_count, "", aim=f"{TRIAL_COUNT}")
    for fault, fault_delays in delays.items():
        for name, fraction in (("median", 0.5), ("95th percentile", 0.95)):
            delay = float(np.quantile(fault_delays, fraction, method="higher"))
            aim = f"{vibration.MAX_DELAY:,}"
            yield BenchmarkResult(f"{machine}: {fault}, {name} delay", delay, "samples", aim=aim)


def measure_replay() -> BenchmarkResult:
    values = vibration.generate_recording(np.random.default_rng(0), "tonal", 60 * vibration.RATE_HZ)
    design = design_alarm(values[: vibration.TRAINING_SAMPLE_COUNT])
    start = time.process_time()
    motewatch.replay(design, values)
    duration = time.process_time() - start
    return BenchmarkResult("replay of a minute at 48 kHz", duration, "s", "real time", 60, "10x")


def run_benchmarks() -> Iterator[BenchmarkResult]:
    yield from measure_rp2040()
    yield measure_replay()
    for machine in vibration.MACHINES:
        yield from measure_detection(machine)
