"""Each block sensor's driver on real MicroPython, against a register-level model."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.block_sampling import build_quantizer_job
from motewatch.boards.bundle import Bundle
from motewatch.boards.sample_stream import parse_line
from motewatch.boards.sampling import build_sensor_settings
from motewatch.boards.sensor_clock import SensorClock
from motewatch.schema.signal import Scale, Signal, Source
from motewatch.transport import frames
from tools.harness import stand_ins

MODELS_SOURCE = Path(__file__).with_name("sensor_models.py").read_text()
SPI = "sck=2,mosi=3,miso=4,cs=5"
ROW_COUNT = 600
MEAN_COUNTS = [-20, 5, 30]
# The model, the sensor, its rate, and the unit per step of its output.
CASES = {
    "mpu6050": ("Mpu6050", Source(device="mpu6050"), 1000, 1 / 4096),
    "mpu6050 slow": ("Mpu6050", Source(device="mpu6050:range=2"), 250, 1 / 16384),
    "lis3dh i2c": ("Lis3dh", Source(device="lis3dh"), 1344, 0.002),
    "lis3dh spi": ("Lis3dh", Source(device=f"lis3dh:{SPI},range=16"), 5376, 0.192),
    "adxl345 i2c": ("Adxl345", Source(device="adxl345"), 800, 1 / 256),
    "adxl345 spi": ("Adxl345", Source(device=f"adxl345:{SPI}"), 3200, 1 / 256),
    "i2s": ("Microphone", Source(device="i2s:sck=10,ws=11,sd=12"), 16_000, 1),
    "rp2350": ("Rp2350Adc", Source(pins=(28, 26, 27)), 2000, None),
    "rp2350 slow": ("Rp2350Adc", Source(pins=(28, 26, 27)), 220, None),
}
for_each_case = pytest.mark.parametrize("case", CASES)

RUN_NODE = """
node = start(None, capacity=8000)
detector = node.detectors[0]
def run_until(sample_count):
    while detector.sample_count < sample_count:
        node.run_iteration()
def run_for(duration_ms):
    end_ms = hardware.ms + duration_ms
    while hardware.ms < end_ms:
        node.run_iteration()
def print_output():
    transport = node.protocol.transport
    print(transport.output[: transport.length].decode())
"""
RUN_RECORDER = """
from motewatch_node.block_recorder import BlockRecorder
recorder = BlockRecorder({settings}, False)
def poll_host():
    hardware.sleep_us({line_us})
recorder.send_rows({period_count}, poll_host)
"""


def generate_rows(case, row_count, seed, has_fault=False):
    """Return the model's input, and the values that a log of it holds."""
    _, source, _, step = CASES[case]
    deviations = np.random.default_rng(seed).normal(0, 6, (row_count, source.channel_count))
    deviations[row_count // 6 : 2 * row_count // 3, 0] *= 1 + 2 * has_fault
    deviations[row_count // 6 : 2 * row_count // 3] += 30 * has_fault
    counts = deviations.round().astype(int) + MEAN_COUNTS[: source.channel_count]
    if step:
        return counts * step, counts * step
    counts += 2000
    return counts[:, [1, 2, 0]], counts << 4 | counts >> 8


@cache
def design_for_counts(channel_count):
    counts = np.random.default_rng(0).normal(MEAN_COUNTS, 6, (400, 3)).round()
    spec = {"kind": "alarm", "goal": {"false_alarms": "1/1e6 samples"}}
    return api.design(spec | {"normal": {"recordings": [counts[:, :channel_count]]}})


def design_alarm(case):
    """Return the design for counts, with its scale converted to the unit of the case's sensor."""
    _, source, rate_hz, step = CASES[case]
    design = design_for_counts(source.channel_count)
    scale, (gain, bias) = design.signal.scale, (step, 0) if step else (16, 32_007)
    offsets = tuple(gain * offset + bias for offset in scale.offsets)
    scale = Scale(offsets=offsets, step=gain * scale.step, top=scale.top)
    signal = design.signal.model_copy(update={"scale": scale, "rate_hz": rate_hz})
    return design.model_copy(update={"signal": signal})


def run_script(unix, case, rows, script, files=None, model_options=""):
    if case == "rp2350 slow":  # each row is converted twice
        rows = rows.repeat(2, axis=0)
    setup = f"""{stand_ins.HARDWARE}
import json, sensor_models
model = sensor_models.{CASES[case][0]}(json.load(open("rows.json")){model_options})
sensor_models.install_models(hardware, model)
"""
    inputs = {"sensor_models.py": MODELS_SOURCE, "rows.json": json.dumps(rows.tolist())}
    return unix.run(setup + script, inputs | (files or {}))


def run_node(unix, case, rows, script):
    files = Bundle([design_alarm(case)], CASES[case][1]).own_files
    return run_script(unix, case, rows, RUN_NODE + script, files)


def parse_entries(text):
    received = frames.FrameReader().feed(text.encode())
    return [
        (entry.sample, json.loads(entry.fields))
        for entry in received
        if isinstance(entry, frames.Entry)
    ]


@for_each_case
def test_decisions_equal_replay_with_heap_locked(unix, case):
    rows, values = generate_rows(case, ROW_COUNT, 1, has_fault=True)
    script = f"""
node.run_iteration()
first_row = model.row_count if isinstance(model, sensor_models.Microphone) else 0
sensor_models.unlocked_heap.is_locked = True
micropython.heap_lock()
run_until({ROW_COUNT + 200})
micropython.heap_unlock()
print(first_row, node.protocol.missed_count, [name for name in sys.modules if "driver" in name])
print_output()
"""
    first_line, text = run_node(unix, case, rows, script).split("\n", 1)
    first_row, missed_count, *driver_names = first_line.split()
    expected = api.replay(design_alarm(case), np.roll(values, -int(first_row), axis=0))
    assert expected
    assert [entry for entry in parse_entries(text) if entry[0] <= ROW_COUNT] == [
        (decision.sample, decision.fields) for decision in expected
    ]
    assert (missed_count, len(driver_names)) == ("0", 1)


@for_each_case
def test_overflow_is_counted_and_restarts_features(unix, case):
    rate_hz = CASES[case][2]
    script = """
gap_counts = []
detector.report_gap = lambda: gap_counts.append(detector.sample_count)
node.run_iteration()
start_ms = hardware.ms
run_for(200)
hardware.stall_us(1_000_000)
run_for(300)
print(len(gap_counts), detector.sample_count, node.protocol.missed_count, hardware.ms - start_ms)
print_output()
"""
    first_line, text = run_node(unix, case, generate_rows(case, 601, 0)[0], script).split("\n", 1)
    gap_count, sample_count, missed_count, elapsed_ms = map(int, first_line.split())
    assert gap_count == 1
    assert missed_count >= rate_hz
    assert sample_count >= 0.35 * rate_hz
    assert sample_count + missed_count == pytest.approx(elapsed_ms * rate_hz / 1000, rel=0.03)
    assert parse_entries(text) == []  # slipped axes would raise an alarm


@pytest.mark.parametrize("case", ["mpu6050", "lis3dh i2c", "adxl345 spi"])
def test_chip_that_loses_power_is_a_sensor_fault_until_it_returns(unix, case):
    script = """
run_until(200)
model.is_connected = False
run_for(500)
model.restore_defaults()
model.is_connected = True
run_until(600)
print_output()
"""
    entries = parse_entries(run_node(unix, case, generate_rows(case, 600, 0)[0], script))
    assert [fields["event"] for _, fields in entries] == ["sensor_fault", "sensor_recovered"]


def test_stopping_the_sensors_halts_dma(unix):
    script = """
run_until(200)
from motewatch_node.sensors import stop_block_sensors
stop_block_sensors()
print(model.get_rate_hz(), any(channel.is_busy for channel in model.channels))
"""
    output = run_node(unix, "rp2350", generate_rows("rp2350", 600, 0)[0], script)
    assert output.split() == ["0", "False"]


def record_rows(unix, case, rows, period_count, line_us=0, clock_factor=1, prelude=""):
    _, source, rate_hz, _ = CASES[case]
    settings, clock = build_sensor_settings(source, rate_hz), SensorClock(rate_hz)
    script = RUN_RECORDER.format(settings=settings, line_us=line_us, period_count=period_count)
    output = run_script(unix, case, rows, prelude + script, model_options=f", {clock_factor}")
    readings = [parse_line(line, settings, clock) for line in output.encode().splitlines()]
    return list(filter(None, readings)), clock


@pytest.mark.parametrize("clock_factor", [1, 0.97, 1.03])
@pytest.mark.parametrize("case", ["mpu6050", "adxl345 spi"])
def test_recording_has_no_gap_and_measures_the_true_rate(unix, case, clock_factor):
    rate_hz = CASES[case][2]
    rows, values = generate_rows(case, 2 * rate_hz, 0)
    readings, clock = record_rows(unix, case, rows, len(rows), clock_factor=clock_factor)
    recorded = np.concatenate([reading.rows for reading in readings])
    assert readings[-1].period + len(readings[-1].rows) == len(recorded) == len(values)
    rotations = (np.roll(values, -offset, axis=0) for offset in range(rate_hz))
    assert any(np.array_equal(recorded, rotation) for rotation in rotations)
    assert clock.estimate_rate_hz() == pytest.approx(clock_factor * rate_hz, rel=0.003)


def test_slow_link_records_bursts_as_long_as_the_queue(unix):
    ramp = np.arange(30_000)[:, None]
    slow_link = """
from motewatch_node import block_recorder
from binascii import b2a_base64
def encode_slowly(data):
    hardware.sleep_us(25 * len(data) + len(data) // 2 * 30)
    return b2a_base64(data)
block_recorder.b2a_base64 = encode_slowly
class SmallHeap:
    collect = int
    def mem_free(): return 8000
block_recorder.gc = SmallHeap
"""
    readings, _ = record_rows(unix, "i2s", ramp, 25_000, prelude=slow_link)
    periods = np.concatenate([np.arange(len(rows)) + period for period, rows, *_ in readings])
    values = np.concatenate([reading.rows[:, 0] for reading in readings])
    starts = np.flatnonzero(np.diff(periods) > 1) + 1
    assert len(starts) >= 2
    assert all(len(burst) >= 2000 for burst in np.split(values, starts)[:-1])
    assert all((np.diff(burst) == 1).all() for burst in np.split(values, starts))
    assert np.ptp(values - periods) <= 8  # the estimated length of each gap


def test_quantizer_kernel_equals_the_floating_point_formula(unix):
    rng = np.random.default_rng(0)
    counts = np.arange(-32768, 32768)
    cases = [(1, step, -offset) for step in (1, 2, 3, 6, 1000) for offset in (0, 501, 40_000)]
    cases += [(0.002, step, rng.normal(0, 20)) for step in 0.002 * 2 ** rng.uniform(-6, 6, 12)]
    cases += [(1, 1e-9, 0.0), (1, 1e9, -3e9), (1, 1, 1e12), (1, 1, -1e12)]
    jobs, expected = [], b""
    for unit, step, offset in cases:
        scale = Scale(offsets=(offset,), step=step, top=int(rng.choice([255, 4095, 65535])))
        jobs.append(build_quantizer_job(Signal(scale=scale), 0, 0, unit))
        expected += scale.quantize_readings(unit * counts[:, None].astype(float)).tobytes()
    assert all(0 <= word < 1 << 30 for job in jobs for word in job)
    script = f"""
from array import array
from motewatch_node.block_kernels import quantize_channel
samples, codes = array("h", range(-32768, 32768)), array("H", bytes(131072))
file = open("expected.bin", "rb")
for job in {jobs}:
    quantize_channel(0, 0, 0, samples, codes, 65536, 1, array("i", job))
    print(bytes(codes) == file.read(131072))
"""
    assert unix.run(script, {"expected.bin": expected}).split() == ["True"] * len(cases)
