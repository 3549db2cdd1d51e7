"""The firmware's loop on real MicroPython, with fake hardware."""

import json

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.transport import frames
from tests.specs import LEVEL_ALARM
from tools.benchmarks.board import ALARM, measure_live_heap
from tools.harness.stand_ins import HARDWARE, build_image_files

SENSOR = """
count = 0
def read():
    global count
    count += 1
    return (2300 if count & 1024 else 800) + count % 7
"""


@pytest.fixture(scope="module")
def alarm():
    return api.design(ALARM).model_copy(update={"name": "alarm"})


def copy_with_rate(design, rate_hz):
    return design.model_copy(
        update={"signal": design.signal.model_copy(update={"rate_hz": rate_hz})}
    )


def test_ticks_and_counters_wrap_with_heap_locked(interpreter, alarm):
    start = (1 << 30) - 1500
    script = f"""{HARDWARE}{SENSOR}
hardware.us, hardware.ms = (1 << 30) - 700_000, (1 << 30) - 2200
node = start(read, capacity=4000)
detector = node.detectors[0]
detector.sample_billions, detector.sample_count = divmod({start}, 1_000_000_000)
micropython.heap_lock()
while count < 3500:
    node.run_iteration()
micropython.heap_unlock()
transport = node.protocol.transport
print(node.protocol.missed_count, transport.output[: transport.length].decode())
"""
    missed, text = interpreter.run(script, build_image_files([alarm])).split(" ", 1)
    entries = [
        entry
        for entry in frames.FrameReader().feed(text.encode())
        if isinstance(entry, frames.Entry)
    ]
    counts = np.arange(1, 3501)
    expected = api.replay(alarm, np.where(counts & 1024, 2300, 800) + counts % 7)
    assert len(expected) == 3
    assert [(entry.sample - start, json.loads(entry.fields)) for entry in entries] == [
        (entry.sample, entry.fields) for entry in expected
    ]
    assert all(0 <= entry.uptime_s - (entry.sample - start - 1) / 1000 < 0.065 for entry in entries)
    assert missed == "0"


@pytest.mark.parametrize(
    ("rate_hz", "periods"), [(44_100, 22_050), (40, 400), (7, 350), (1 / 1100, 1)]
)
def test_sample_rate_does_not_drift(wasm, alarm, rate_hz, periods):
    script = f"""{HARDWARE}
times = []
node = start(lambda: times.append(1000 * hardware.ms + hardware.remainder_us) or 800)
while len(times) <= {periods}:
    node.run_iteration()
print(times[{periods}] - times[0], node.protocol.missed_count)
"""
    elapsed_us, missed = map(
        int, wasm.run(script, build_image_files([copy_with_rate(alarm, rate_hz)])).split()
    )
    assert abs(elapsed_us - 1e6 * periods / rate_hz) <= 1
    assert missed == 0


@pytest.mark.parametrize("rate_hz", [1000, 4])
def test_samples_and_missed_samples_sum_to_period_count(interpreter, alarm, rate_hz):
    period_us = 1_000_000 // rate_hz
    script = f"""{HARDWARE}
count = 0
def read():
    global count
    count += 1
    if count % 50 == 10:
        hardware.sleep_us({period_us} * 7 // 2)  # skips two periods, and delays the third
    return 800
node = start(read)
while count < 200:
    node.run_iteration()
while count % 50 == 10:
    node.samplers[0].take_samples(False)
elapsed_us = 1000 * hardware.ms + hardware.remainder_us
print(count, node.protocol.missed_count, elapsed_us // {period_us} + 1)
"""
    output = interpreter.run(script, build_image_files([copy_with_rate(alarm, rate_hz)]))
    count, missed, periods = map(int, output.split())
    assert missed == 2 * ((count + 40) // 50)
    assert count + missed == periods


def test_sample_wider_than_register_is_clamped(interpreter, alarm):
    script = f"""{HARDWARE}
values = iter([(1 << 32) + 5, (1 << 64) + 5, -(1 << 32) + 5, -7, 5, True])
sampler = start(lambda: next(values)).samplers[0]
for _ in range(6):
    sampler.take_samples(False)
print(list(sampler.buffers[0].codes[:6]))
"""
    assert json.loads(interpreter.run(script, build_image_files([alarm]))) == [
        4095,
        4095,
        0,
        0,
        5,
        1,
    ]


def test_adc_is_read_and_alarm_pin_follows_decisions(unix):
    script = f"""{HARDWARE}{SENSOR}
class Pin:
    OUT = 1
    def __init__(self, name, mode=0, value=0): self.name = name
    def value(self, level): print(self.name, int(level))
class ADC:
    ATTN_11DB = 3
    def __init__(self, pin): print("adc", pin.name)
    def atten(self, level): print("atten", level)
    def read_u16(self): return read() << 4
hardware.Pin, hardware.ADC = Pin, ADC
node = start(None)
while count < 2500:
    node.run_iteration()
"""
    files = Bundle([api.design(LEVEL_ALARM)], alarm_pin="LED").own_files
    assert unix.run(script, files).splitlines() == ["adc 26", "atten 3", "LED 1", "LED 0"]


def test_heap_use_is_constant(wasm, alarm):
    early, late = measure_live_heap(wasm, alarm, 20_000)
    assert abs(late - early) < 256
    assert late <= 72 << 10  # a guard against growth; docs/benchmarks.md has the figure and goal


@pytest.mark.parametrize(("rate_hz", "clock_read_us"), [(3000, 400), (44_100, 90), (7, 45_000)])
def test_overloaded_board_keeps_sampling_and_counts_missed_samples(
    interpreter, alarm, rate_hz, clock_read_us
):
    """Reading the clock takes longer than a tick, as all bytecode does on a slow board."""
    script = f"""{HARDWARE}{SENSOR}
def read_clock_slowly():
    hardware.sleep_us({clock_read_us})
    return hardware.us
hardware.ticks_us = read_clock_slowly
node = start(read)
start_us = hardware.us
micropython.heap_lock()
for _ in range(300):
    node.run_iteration()
micropython.heap_unlock()
print(count, node.protocol.missed_count, hardware.us - start_us)
"""
    output = interpreter.run(script, build_image_files([copy_with_rate(alarm, rate_hz)]))
    count, missed_count, elapsed_us = map(int, output.split())
    assert count >= 50
    assert count + missed_count == pytest.approx(elapsed_us * rate_hz / 1e6, abs=1.5)


def test_free_heap_follows_allocation_and_costs_no_samples_without_it(unix, alarm):
    """The heap walk takes five sample periods, and a collection ten."""
    script = f"""{HARDWARE}{SENSOR}
from motewatch_node import protocol
class SlowHeap:
    free_bytes = 9000
    def mem_free(self):
        hardware.sleep_us(5000)
        return self.free_bytes
protocol.gc = heap = SlowHeap()
node = start(read, capacity=4000)
def request_heartbeat():
    node.protocol.pending_line_count = 2
    for _ in range(5):
        node.run_iteration()
request_heartbeat()
request_heartbeat()
hardware.sleep_us(10_000)
node.run_iteration()
for heap.free_bytes in (8000, 7000, 7000, 7000, 7000):
    request_heartbeat()
transport = node.protocol.transport
print(transport.output[: transport.length].decode())
"""
    received = frames.FrameReader().feed(unix.run(script, build_image_files([alarm])).encode())
    heartbeats = [frame for frame in received if isinstance(frame, frames.Heartbeat)]
    assert [heartbeat.free for heartbeat in heartbeats] == [9000, 9000, 8000, *[7000] * 4]
    assert heartbeats[1].missed == 0
    assert heartbeats[-1].missed == heartbeats[-3].missed


def test_alarm_pin_is_driven_low_when_firmware_exits(unix):
    script = f"""{HARDWARE}
class Pin:
    OUT = 1
    def __init__(self, name, mode=0, value=0): pass
    def value(self, level): print(int(level))
class ADC:
    def __init__(self, pin): pass
    def read_u16(self): return 60000
class InterruptingTransport(Transport):
    def read_byte(self):
        if hardware.ms > 1000: raise KeyboardInterrupt
        return -1
    def confirm_interrupt(self): raise KeyboardInterrupt
hardware.Pin, hardware.ADC, hardware.unique_id = Pin, ADC, lambda: b"id"
from motewatch_node import node
node.SerialTransport = InterruptingTransport
try:
    node.main(".")
except KeyboardInterrupt:
    pass
"""
    files = Bundle([api.design(LEVEL_ALARM)], alarm_pin="LED").own_files
    assert unix.run(script, files).split() == ["1", "0"]


def test_sampling_kernel_runs_as_machine_code(unix):
    script = "from motewatch_node.sample_clock import kernels; print(kernels.__name__)"
    assert unix.run(script).strip() == "motewatch_node.sampling_kernels"
