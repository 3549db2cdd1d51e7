"""The firmware's loop on MicroPython's unix port, and its heap on WebAssembly and an RP2040.

Times are per sample, and the minimum of many short runs. Sleeps are excluded from all loops.
"""

import json
from collections.abc import Iterator

import numpy as np

import motewatch
from motewatch.boards import firmware
from motewatch.boards.bundle import Bundle
from motewatch.schema.design import Design
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from motewatch_core import image
from tools.benchmarks import BenchmarkResult
from tools.benchmarks.library import RP2040_VERSION, build_float_job, design_default_alarm
from tools.harness.interpreters import Interpreter, load_unix_port, load_wasm_port
from tools.harness.rp2040.board import EmulatedPico
from tools.harness.stand_ins import HARDWARE, build_image_files

SAMPLE_COUNT = 4096
LOOP_SAMPLE_COUNT = 1024  # a run that is this short is seldom preempted
ALARM = {
    "kind": "alarm",
    "sensor": {"range": [0, 4095], "bits": 12, "rate_hz": 1000},
    "normal": {"moments": {"x": {"min": 740, "max": 900}, "(x - 820)^2": {"max": 160_000}}},
    "fault": {"moments": {"x": {"min": 2050}, "(x - 2250)^2": {"max": 330_000}}},
    "goal": {"false_alarms": "1/year"},
}
ESTIMATOR = {
    "kind": "estimator",
    "sensor": ALARM["sensor"],
    "model": {"family": "normal", "sigma": 1024.0},
    "parameter": {"interval": [1280.0, 2816.0]},
    "goal": {"epsilon": 384.0, "window": 16},
}
FLOAT_LOOP = "a plain float loop"

COMMON_SCRIPT = """
import gc, json, math, time
from array import array

codes = array("H", open("codes.bin", "rb").read())

def compare_times(count, **jobs):
    "Print each job's minimum time per sample. Runs alternate, so that load affects all equally."
    min_times_ns = {}
    for _ in range(100):
        for name, job in jobs.items():
            gc.collect()
            start_us = read_time_us()
            job()
            time_ns = (read_time_us() - start_us) / count * 1e3
            min_times_ns[name] = min(min_times_ns.get(name, 1e9), time_ns)
    print(json.dumps(min_times_ns))

read_time_us = time.ticks_us
"""

ONE_TABLE_FLOAT_JOB = {
    "float_setup": "    s = 0.0",
    "float_step": """
        x = read() * 0.000244
        s += log(0.31 + x * (-2.4 + 11.7 * x))
        if s < 0:
            s = 0.0
        elif s >= 24.2:
            s = 0.0
            print("alarm", sample)""",
}

LOOP_SCRIPT = """
from time import ticks_add, ticks_diff
real_select, real_time = __import__("select"), time
{hardware}
sys.modules["select"] = real_select
import motewatch_node.node
from motewatch_node.sample_clock import kernels
from motewatch_node.transport_serial import SerialTransport
firmware_globals = sys.modules["motewatch_node.node"]
firmware_globals.time = real_time  # built-in functions, as on a board
firmware_globals.kbd_intr = abs  # one store on a board, but a system call on the unix port
kernels.sleep_us = kernels.sleep_ms = abs
serial_transport = SerialTransport()  # polls the real input
COUNT, TICK = {count}, {tick}
values = [{value} for code in codes] * 4

def build_clock():
    "Return a built-in function, as ticks_us is, whose time is always the next deadline."
    return iter(range(0, 1 << 30, TICK)).__next__

def run_float_baseline():
    ticks_us, sleep_us, read, log = build_clock(), abs, iter(values).__next__, math.log
    deadline_us = 0
{float_setup}
    for sample in range(COUNT):
        sleep_us(max(ticks_diff(deadline_us, ticks_us()), 0))
        deadline_us = ticks_add(deadline_us, TICK)
{float_step}

node = start(None)
while node.protocol.run_step():
    pass
node.protocol.transport = serial_transport
sampler, detector = node.samplers[0], node.detectors[0]

def reset_sampler():
    kernels.ticks_us = build_clock()
    sampler.clock.state[kernels.DEADLINE_US] = detector.sample_count = 0
    sampler.read = iter(values).__next__

def run_firmware():
    run_iteration = node.run_iteration
    for _ in range(COUNT // sampler.block_length):
        run_iteration()
    assert detector.sample_count == COUNT
    assert not node.protocol.missed_count and not detector.sensor_fault

def reset_and_run():
    reset_sampler()
    run_firmware()

compare_times(COUNT, floats=run_float_baseline, firmware=reset_and_run)

def measure_allocation(job):
    gc.collect()
    gc.disable()
    before = gc.mem_alloc()
    job()
    after = gc.mem_alloc()
    gc.enable()
    return round((after - before) / COUNT, 1)

reset_sampler()
jobs = {{"firmware": run_firmware, "floats": run_float_baseline}}
print(json.dumps({{name: measure_allocation(job) for name, job in jobs.items()}}))
"""

# The WebAssembly port collects its garbage only at each "#---".
MEMORY_SCRIPT = """
{hardware}
count = before = initial_bytes = 0
def read():
    global count
    count += 1
    return (2300 if count & 1024 else 800) + count % 7
def run_until(sample_count):
    micropython.heap_lock()
    while count < sample_count:
        node.run_iteration()
    micropython.heap_unlock()
gc.collect()
#---
before = gc.mem_alloc()
node = start(read)
run_until(1000)
gc.collect()
#---
initial_bytes = gc.mem_alloc()
run_until(1000 + {sample_count})
assert node.detectors[-1].sample_count >= {sample_count} and not node.protocol.missed_count
gc.collect()
#---
print(initial_bytes - before, gc.mem_alloc() - before)
"""


def run_benchmarks() -> Iterator[BenchmarkResult]:
    one_table = motewatch.design(ALARM)
    normal_spec = {key: value for key, value in ALARM.items() if key != "fault"}
    monitor = motewatch.design(normal_spec | {"kind": "monitor"})
    default, float_default = design_default_alarm(1), design_default_alarm(2.5)
    for name, design, value, float_job, aim in (
        ("default design, integer sensor", default, "code", build_float_job(default, 1), "5x"),
        (
            "default design, float sensor",
            float_default,
            "code / 2.5",
            build_float_job(float_default, 2.5),
            "2x",
        ),
        ("one table, integer sensor", one_table, "code", ONE_TABLE_FLOAT_JOB, "5x"),
        ("monitor", monitor, "code", ONE_TABLE_FLOAT_JOB, "1x"),
    ):
        times_ns, heap_bytes = _measure_loop(design, value, float_job)
        job = f"whole loop, {name}"
        yield BenchmarkResult(job, times_ns["firmware"], "ns", FLOAT_LOOP, times_ns["floats"], aim)
        if design is default or design is monitor:
            job = f"allocation per sample, {name}"
            yield BenchmarkResult(
                job, heap_bytes["firmware"], "bytes", FLOAT_LOOP, heap_bytes["floats"], "0"
            )

    for design in design_default_alarm(1, rate_hz=100), default:
        job = f"firmware heap, default design at {design.signal.rate_hz:g} Hz"
        files = build_image_files([design])
        contents = image.unpack(files["image.bin"]) | {"snapshots": None}
        byte_counts = {
            "WebAssembly": _measure_image_heap(load_wasm_port(), files, 0)[0],
            "WebAssembly, without snapshots": _measure_image_heap(
                load_wasm_port(), {"image.bin": image.pack(contents)}, 0
            )[0],
            "RP2040": measure_rp2040_heap(design),
        }
        for name, byte_count in byte_counts.items():
            yield BenchmarkResult(f"{job}, {name}", byte_count / 1024, "KiB", aim="at most 32")


def measure_live_heap(wasm: Interpreter, alarm: Design, sample_count: int) -> tuple[int, int]:
    """Return the heap bytes in use, code included, before and after `sample_count` samples."""
    designs = [alarm, motewatch.design(ESTIMATOR).model_copy(update={"name": "estimator"})]
    return _measure_image_heap(wasm, build_image_files(designs), sample_count)


def _measure_image_heap(
    wasm: Interpreter, files: dict[str, bytes], sample_count: int
) -> tuple[int, int]:
    script = MEMORY_SCRIPT.format(hardware=HARDWARE, sample_count=sample_count)
    script = "#---\n".join(map(firmware.link_script, script.split("#---\n")))
    initial_bytes, final_bytes = map(
        int, wasm.run(script, files, firmware.compile_firmware()).split()
    )
    return initial_bytes, final_bytes


def measure_rp2040_heap(design: Design, source: Source | None = None) -> int:
    """Return the heap bytes that a running node takes from the bare REPL's."""
    with EmulatedPico(RP2040_VERSION) as board:
        bare_bytes = int(board.run_script("import gc; gc.collect(); print(gc.mem_free())"))
    files = Bundle([design], source or Source(pin=26)).build_files()
    with EmulatedPico(RP2040_VERSION, {26: range(40, 60)}, files=files) as board:
        identity = identify_board(board.port, timeout_s=60)
    assert identity and not identity.heartbeat.errors
    return bare_bytes - identity.heartbeat.free


def _measure_loop(design: Design, value: str, float_job: dict[str, str]) -> list[dict[str, float]]:
    """Return the nanoseconds, and then the bytes allocated, per sample of each loop at 1 kHz."""
    codes = np.random.default_rng(1).normal(820, 120, SAMPLE_COUNT).astype(np.uint16)
    script = LOOP_SCRIPT.format(
        hardware=HARDWARE, count=LOOP_SAMPLE_COUNT, tick=1000, value=value, **float_job
    )
    files = build_image_files([design]) | {"codes.bin": codes.tobytes()}
    script = firmware.link_script(COMMON_SCRIPT + script)
    output = load_unix_port().run(script, files, firmware.compile_firmware())
    return [json.loads(line) for line in output.splitlines()]
