"""A baseline is learned alike everywhere, is stored, and is replaced only on request."""

import json

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.library_files import build_core_files, build_design_files
from motewatch.collector.api import Collector, collect_one
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from motewatch_core import load_detector
from tests.collector.fake_board import wait_until
from tests.specs import LEVEL_ALARM
from tools.baseline_fleet import mount_sensor

LEARNING, LEARNED = "baseline_learning", "baseline_learned"

# Single samples with a reset in the middle of the period, and then blocks.
PROGRAM = """
import json
from motewatch_core import load_detector
samples = json.load(open("samples.json"))
detector, events = load_detector("design.bin"), []
for sample in samples[:1501]:
    if event := detector.update_sample(sample):
        events.append([event.sample, event.fields])
for start, stop in (1501, 4700), (4700, len(samples)):
    state = detector.save_state()
    detector = load_detector(open("design.bin", "rb").read(), 7)
    detector.restore_state(state)
    events += [[event.sample, event.fields] for event in detector.update_block(samples[start:stop])]
print(json.dumps([events, detector.algorithm.is_learning]))
"""

# Learns three baselines on a file system in memory, and records each write to the chip. Then it
# starts a detector on every prefix of those writes, and on each with half of the next write.
POWER_CUT_SCRIPT = """
import json, vfs
import motewatch_core.image, motewatch_core.setup_code
from motewatch_core import load_detector
periods, image = json.load(open("samples.json")), open("design.bin", "rb").read()
load_detector(image).update_block([])  # imports the modules before the root is replaced
SIZE, BLOCK = 128 * 1024, 4096 if FileSystem != "VfsFat" else 512

class Chip:
    def __init__(self, data): self.data, self.writes = bytearray(data), []
    def readblocks(self, block, buffer, offset=0):
        buffer[:] = self.data[block * BLOCK + offset : block * BLOCK + offset + len(buffer)]
    def writeblocks(self, block, buffer, offset=0): self.write(block * BLOCK + offset, buffer)
    def write(self, address, buffer):
        self.data[address : address + len(buffer)] = buffer
        self.writes.append((address, bytes(buffer)))
    def ioctl(self, request, block):
        if request == 6: self.write(block * BLOCK, b"\\xff" * BLOCK)
        return {4: SIZE // BLOCK, 5: BLOCK}.get(request, 0)

def mount_chip(chip):
    vfs.umount("/")
    vfs.mount(getattr(vfs, FileSystem)(chip), "/")

def read_baseline(detector):
    return None if detector.algorithm.is_learning else list(detector.algorithm.baseline)

chip = Chip(b"\\xff" * SIZE)
getattr(vfs, FileSystem).mkfs(chip)
mount_chip(chip)
with open("/design.bin", "wb") as file: file.write(image)
before, chip.writes, detector = Chip(chip.data), [], load_detector("/design.bin")
learned, started = [None], []
for period in periods:
    detector.algorithm.relearn_baseline()
    detector.update_block(period)
    learned.append(read_baseline(detector))
for address, data in chip.writes:
    # FAT takes the write of a sector to be atomic.
    for length in (len(data) // 2, len(data))[FileSystem == "VfsFat" :]:
        before.write(address, data[:length])
        mount_chip(Chip(before.data))
        started.append(learned.index(read_baseline(load_detector("/design.bin"))))
print(json.dumps(started))
"""


def list_names(events):
    return [event.decision or event.fields["event"] for event in events]


@pytest.fixture
def image_path(thermometer, tmp_path):
    path = tmp_path / "design.bin"
    path.write_bytes(build_design_files([thermometer[0]])["design.bin"])
    return path


@pytest.mark.parametrize("name", ["pump", "thermometer"])
def test_program_on_micropython_matches_replay(machines, interpreter, name):
    machine, design = machines(name)
    rng = np.random.default_rng(5)
    rows = mount_sensor(machine.generate(rng, 6200, 5000), rng, 0.2, has_axis_gains=True)
    scale = design.signal.scale  # values in the middle of a code, whatever the float's precision
    steps = [scale.get_step(axis) for axis in range(design.signal.axes)]
    rows = scale.offsets + scale.quantize_readings(rows) * steps
    files = build_design_files([design]) | {"samples.json": json.dumps(rows.tolist())}
    events, is_learning = json.loads(interpreter.run(PROGRAM, files, build_core_files()))
    expected = api.replay(design, rows)
    assert list_names(expected)[:3] == [LEARNING, LEARNED, "alarm"]
    assert expected[2].sample > 5000
    assert (events, is_learning) == ([[item.sample, item.fields] for item in expected], False)


@pytest.mark.parametrize("file_system", ["VfsLfs2", "VfsFat"])
def test_power_cut_at_any_write_leaves_old_or_new_baseline(thermometer, unix, file_system):
    design, generate_samples = thermometer
    periods = [generate_samples(2000, offset=offset).tolist() for offset in (-9, -5, 0)]
    files = build_design_files([design]) | {"samples.json": json.dumps(periods)}
    script = f"FileSystem = {file_system!r}{POWER_CUT_SCRIPT}"
    started = json.loads(unix.run(script, files, build_core_files()))
    assert started == sorted(started)
    assert set(started) == {0, 1, 2, 3}


def test_fault_after_a_restart_is_not_learned(thermometer, image_path):
    _, generate_samples = thermometer
    assert list_names(load_detector(image_path).update_block(generate_samples(2500))) == [
        LEARNING,
        LEARNED,
    ]
    detector = load_detector(image_path)
    detector.reset_state()
    assert list_names(detector.update_block(generate_samples(2500, offset=-2))) == ["alarm"]
    detector.algorithm.relearn_baseline()
    events = detector.update_block(generate_samples(4000, offset=-2))
    assert list_names(events) == ["clear", LEARNING, LEARNED]
    assert not load_detector(image_path).update_block(generate_samples(2500, offset=-2))


def test_rejected_relearning_returns_to_the_previous_baseline(thermometer, image_path):
    _, generate_samples = thermometer
    detector = load_detector(image_path)
    detector.update_block(generate_samples(2000))
    detector.algorithm.relearn_baseline()
    events = detector.update_block(generate_samples(2000, gain=5, offset=-80))
    assert list_names(events) == [LEARNING, "baseline_rejected"]
    assert not detector.update_block(generate_samples(2500))
    assert list_names(detector.update_block(generate_samples(500, offset=-2))) == ["alarm"]


def test_damaged_or_foreign_baseline_is_ignored(thermometer, machines, image_path):
    load_detector(image_path).update_block(thermometer[1](2000))
    [stored_path] = image_path.parent.glob("*.baseline*")
    data = stored_path.read_bytes()
    for damaged in (data[:-1], data + b"0", data[:20] + bytes([data[20] ^ 1]) + data[21:]):
        stored_path.write_bytes(damaged)
        assert load_detector(image_path).algorithm.is_learning
    stored_path.write_bytes(data)
    assert not load_detector(image_path).algorithm.is_learning
    image_path.write_bytes(build_design_files([machines("pump")[1]])["design.bin"])
    assert load_detector(image_path).algorithm.is_learning


def test_failed_write_is_reported_and_the_baseline_is_used(thermometer, image_path):
    image_path.with_name("design.bin.baseline1").mkdir()
    detector = load_detector(image_path)
    *_, event = detector.update_block(thermometer[1](2000))
    assert (event.fields["event"], "warning" in event.fields) == (LEARNED, True)
    assert not detector.algorithm.is_learning


def test_board_keeps_its_baseline_until_relearn(thermometer, virtual_board, motewatch, tmp_path):
    design, generate_samples = thermometer
    design = design.model_copy(update={"signal": design.signal.model_copy(update={"rate_hz": 500})})
    (tmp_path / "probe.py").write_text("def read(): return 0")
    bundle, db = Bundle([design], Source(file=tmp_path / "probe.py")), tmp_path / "events.db"
    board = virtual_board(generate_samples(200_000), speed=2, files=bundle.build_files())

    def collect_names():
        def is_watching(node):
            return node.states and node.states[0].sample > 2100

        events = collect_one(board.port, db, is_watching, 60)
        return [name for name in list_names(events) if name.startswith(("baseline", "alarm"))]

    assert collect_names() == [LEARNING, LEARNED]
    board.power_cycle()
    assert collect_names() == []
    flash(board.port, bundle)
    assert collect_names() == []
    assert not identify_board(board.port).states[0].is_learning
    with Collector([board.port], db) as collector:
        wait_until(lambda: collector.nodes)
        assert motewatch("relearn", board.node, "--db", db).status == 0
        names = []
        wait_until(lambda: names.extend(list_names(collector.news(0.1))) or LEARNED in names)
    assert names.count(LEARNING) == 1


def test_relearn_fails_if_no_design_learns(virtual_board, motewatch):
    board = virtual_board(speed=1, files=Bundle([api.design(LEVEL_ALARM)]).build_files())
    assert motewatch("relearn", "--port", board.port).status == 1


def test_integer_samples_allocate_nothing_once_the_baseline_is_learned(unix):
    readings = np.random.default_rng(0).normal(500, 8, 3000).round()
    goal = {"false_alarms": "1/1e6 samples", "learn": "400 samples"}
    design = api.design({"kind": "alarm", "normal": {"recordings": [readings]}, "goal": goal})
    script = f"""
import micropython
from motewatch_core import load_detector
detector, samples = load_detector("design.bin"), {(readings[:800] + 90).astype(int).tolist()}
for index in range(len(samples)):
    if index == 400:
        micropython.heap_lock()
    detector.update_sample(samples[index])
micropython.heap_unlock()
print(detector.algorithm.is_learning, detector.is_alarm_active)
"""
    assert unix.run(script, build_design_files([design]), build_core_files()) == "False False\n"
