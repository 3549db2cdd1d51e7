"""A default design through the board library: time, heap and saved state."""

import json
from collections.abc import Iterator
from itertools import groupby

import numpy as np

import motewatch
from motewatch.boards.library_files import build_core_files, build_design_files
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.design import Design
from motewatch_core import load_detector
from motewatch_core.native import BYTECODE_SUFFIX
from tools.benchmarks import BenchmarkResult
from tools.harness.interpreters import Interpreter, load_wasm_port
from tools.harness.rp2040.board import EmulatedPico

MEAN, DEVIATION = 820, 120  # of the normal samples, before they are divided
RP2040_VERSION = "1.26.1"

SPEED_SCRIPT = """
import gc, json, time
from motewatch_core import load_detector
detector, values = load_detector("design.bin", 64), json.load(open("values.json"))

def run_floats():
    read = iter(values).__next__
{float_setup}
    for sample in range(len(values)):
{float_step}

def run_samples():
    update_sample = detector.update_sample
    for value in values:
        update_sample(value)

jobs = dict(floats=run_floats, update_sample=run_samples)
jobs["update_block"] = lambda: detector.update_block(values)
times_us = {{}}
for _ in range({repeat_count}):
    for name, job in jobs.items():
        detector.reset_state()
        gc.collect()
        start_us = time.ticks_us()
        job()
        time_us = time.ticks_diff(time.ticks_us(), start_us) / len(values)
        times_us[name] = min(times_us.get(name, 1e9), time_us)
        assert not detector.is_alarm_active
print(json.dumps(times_us))
"""

HEAP_SCRIPT = """
import gc
gc.collect()
#---
before = gc.mem_alloc()
from motewatch_core import load_detector
detector = load_detector("design.bin")
gc.collect()
#---
print(gc.mem_alloc() - before)
"""


def run_benchmarks() -> Iterator[BenchmarkResult]:
    designs = {divisor: design_default_alarm(divisor, rate_hz=100) for divisor in (1.0, 2.5)}
    for design in designs[1], design_default_alarm(1, rate_hz=1000):
        job = f"import and a default design at {design.signal.rate_hz:g} Hz: heap"
        with EmulatedPico(RP2040_VERSION) as board:
            byte_counts = {
                "RP2040": measure_rp2040_library_heap(board, design),
                "WebAssembly": measure_library_heap(load_wasm_port(), design),
            }
        for name, byte_count in byte_counts.items():
            yield BenchmarkResult(f"{job}, {name}", byte_count / 1024, "KiB", aim="at most 24")
    with EmulatedPico(RP2040_VERSION, files=_select_native_files(build_core_files())) as board:
        for divisor, design in designs.items():
            samples = generate_samples(512, divisor).ravel()
            values = (samples.astype(int) if divisor == 1 else samples).tolist()
            files = _build_design_file(design) | {"values.json": json.dumps(values).encode()}
            board.write_files(files)
            script = SPEED_SCRIPT.format(repeat_count=2, **build_float_job(design, divisor))
            times_us = json.loads(board.run_script(script))
            for method in ("update_block", "update_sample"):
                job = f"{method} on the RP2040, {'integers' if divisor == 1 else 'floats'}"
                baseline = "a plain float loop", times_us["floats"]
                yield BenchmarkResult(job, times_us[method], "us a sample", *baseline)
    for channel_count in (1, 16):
        (image,) = build_design_files([design_default_alarm(1, channel_count, 100)]).values()
        detector = load_detector(image)
        detector.update_block(generate_samples(5001, 1, channel_count))
        job = f"saved state, default design of {channel_count} channel(s)"
        yield BenchmarkResult(job, len(detector.save_state()), "bytes", aim="at most 2,048")


def generate_samples(row_count: int, divisor: float, channel_count: int = 1) -> np.ndarray:
    """Return Gaussian integers, over `divisor`. The seed is `row_count`."""
    rng = np.random.default_rng(row_count)
    return rng.normal(MEAN, DEVIATION, (row_count, channel_count)).round() / divisor


def design_default_alarm(divisor: float, channel_count: int = 1, rate_hz: float = 1000) -> Design:
    """Return the alarm that the defaults give for 20,000 normal samples."""
    normal = {"recordings": [generate_samples(20_000, divisor, channel_count)]}
    spec = {"kind": "alarm", "sensor": {"rate_hz": rate_hz}, "goal": {"false_alarms": "1/year"}}
    return motewatch.design(spec | {"normal": normal})


def build_float_job(design: Design, divisor: float) -> dict[str, str]:
    """Return the source of a plain float loop with as many CUSUMs as `design`, at the same rates.

    It is unrolled and uses only locals. Its scores are linear and its only features are block
    means, so it does less than the design.
    """
    rule = design.rule
    assert isinstance(rule, FeatureAlarmRule)
    names, lines = [], [f"x = (read() - {MEAN / divisor}) * {divisor / DEVIATION}"]
    for length, charts in groupby(rule.charts, rule.get_block_length):
        indent, value = "", "x"
        if length > 1:
            names.append(f"total{length}")
            indent, value = "    ", "mean"
            lines += [f"total{length} += x", f"if sample & {length - 1} == {length - 1}:"]
            lines += [f"    mean = total{length} * {length**-0.5}", f"    total{length} = 0.0"]
        for chart in charts:
            names.append(name := f"s{len(names)}")
            lines += [
                f"{indent}{name} += {value} - 0.5"
                if chart.is_upper
                else f"{indent}{name} -= {value} + 0.5",
                f"{indent}if {name} < 0: {name} = 0.0",
                f"{indent}elif {name} > 30: print('alarm')",
            ]
    return {
        "float_setup": f"    {' = '.join(names)} = 0.0",
        "float_step": "\n".join(8 * " " + line for line in lines),
    }


def measure_library_heap(interpreter: Interpreter, design: Design) -> int:
    """Return the heap bytes that importing the exported library and loading `design` keep."""
    return int(interpreter.run(HEAP_SCRIPT, _build_files(design), {}))


def measure_rp2040_library_heap(board: EmulatedPico, design: Design) -> int:
    """As `measure_library_heap`, on a board, where the kernels' machine code is in the heap too."""
    board.write_files(_select_native_files(_build_files(design)))
    return int(board.run_script(HEAP_SCRIPT))


def _select_native_files(files: dict[str, bytes]) -> dict[str, bytes]:
    return {name: code for name, code in files.items() if BYTECODE_SUFFIX not in name}


def _build_files(design: Design) -> dict[str, bytes]:
    return build_core_files() | _build_design_file(design)


def _build_design_file(design: Design) -> dict[str, bytes]:
    return build_design_files([design.model_copy(update={"name": "design"})])
