"""A user's program gets replay's decisions from the library, for every kind of design."""

import json
import subprocess
import sys
from array import array
from pathlib import Path

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.library_files import build_core_files, build_design_files, link_library
from motewatch.common.version import __version__
from motewatch.playback.front_end import with_front_end
from motewatch_core import load_detector
from motewatch_core.image import ImageError
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, build_recordings_spec
from tools.benchmarks.library import measure_library_heap, measure_rp2040_library_heap

ROOT = Path(__file__).parents[2]
EXAMPLES = Path(api.__file__).with_name("examples")
MODEL_SPECS = {
    "alarm": LEVEL_ALARM,
    "test": VARIANCE_TEST,
    "monitor": EXAMPLES / "supply_monitor.toml",
    "classifier": EXAMPLES / "tank_classifier.toml",
    "estimator": EXAMPLES / "position_estimator.toml",
}
CASE_NAMES = [*MODEL_SPECS, "front_end", "integers", "floats", "channels", "states"]
# Attributes that a call overwrites before it reads them.
SCRATCH_FIELDS = {
    "codes", "counted_rows", "event", "reused_event", "feature_codes", "terms", "values",
    "row_count", "scored_count", "phase", "accumulators",
}  # fmt: skip

# A user's program: a reset in the middle, single samples before it, and a block after it.
PROGRAM = """
import json
from motewatch_core import load_detector
for name in {names}:
    with open(name + ".json") as file:
        samples = json.load(file)
    middle = len(samples) // 2 + 3
    detector, events = load_detector(name + ".bin"), []
    for index in range(middle):
        if event := detector.update_sample(samples[index]):
            if event.ends_sensor_fault and event.decision is not None:
                events.append([event.sample, {{"event": "sensor_recovered"}}])
            events.append([event.sample, event.fields])
    state = detector.save_state()
    detector = load_detector(name + ".bin")
    detector.restore_state(state)
    events += [[event.sample, event.fields] for event in detector.update_block(samples[middle:])]
    assert (detector.name, detector.failed_read_count, detector.sensor_fault) == (name, 3, 0)
    assert detector.hash and detector.channel_count and detector.rate_hz != 0
    print(json.dumps(events))
    samples = events = None
"""


def generate_samples(rng, mean, deviation, channel_count, fault_shift):
    """Return normal, faulty and normal rows, with the fault across the middle."""
    shifts = np.repeat([0, fault_shift, 0], [300, 350, 450])[:, None]
    return rng.normal(mean + shifts, deviation, (len(shifts), channel_count))


@pytest.fixture(scope="module")
def cases():
    """Each design, with samples that make it decide."""
    rng, cases = np.random.default_rng(0), {}
    for name, spec in MODEL_SPECS.items():
        design = api.design(spec)
        scale = design.signal.scale
        fractions = generate_samples(rng, 0.2, 0.02, design.signal.axes, 0.6)
        cases[name] = design, scale.offsets + fractions * scale.step * scale.top
    design, samples = cases["alarm"]
    signal = with_front_end(design.signal, "mean", 16)
    signal = signal.model_copy(
        update={"front_end": signal.front_end.model_copy(update={"shift": 4})}
    )
    cases["front_end"] = design.model_copy(update={"signal": signal}), samples
    for name, channel_count, decimals in ("integers", 1, 0), ("floats", 1, 3), ("channels", 3, 0):
        normal = rng.normal(820, 20, (6000, channel_count)).round(decimals)
        samples = generate_samples(rng, 820, 20, channel_count, 80).round(decimals)
        cases[name] = api.design(build_recordings_spec([normal])), samples
    recordings = {
        name: rng.normal(820, deviation, (6000, 2)).round()
        for name, deviation in (("quiet", 10), ("loud", 40))
    }
    spec = {
        "kind": "classifier",
        "sensor": {"rate_hz": 2000},
        "hypothesis": [{"name": name, "recordings": [rows]} for name, rows in recordings.items()],
        "goal": {"window": 50, "changes_only": True},
    }
    deviations = np.repeat([10, 40, 400, 10], [300, 350, 200, 250])[:, None]
    cases["states"] = api.design(spec), rng.normal(820, deviations, (1100, 2)).round()
    for _, samples in cases.values():
        samples[[40, 41, 900]] = np.nan
    return {
        name: (design.model_copy(update={"name": name}), samples)
        for name, (design, samples) in cases.items()
    }


def convert_samples(samples):
    """Return the samples as a program has them: ints where whole, and None for a failed read."""
    rows = [[int(x) if x.is_integer() else x for x in row] for row in samples.tolist()]
    return [None if np.isnan(row).any() else row[0] if len(row) == 1 else row for row in rows]


def build_program_files(cases):
    files = build_design_files([design for design, _ in cases.values()])
    for name, (_, samples) in cases.items():
        files[f"{name}.json"] = json.dumps(convert_samples(samples)).encode()
    return files


def check_program_output(output, cases):
    for line, (name, case) in zip(output.splitlines(), cases.items(), strict=True):
        decisions = api.replay(*case)
        assert any(decision.decision is not None for decision in decisions), name
        expected = [[decision.sample, decision.fields] for decision in decisions]
        assert json.loads(line, parse_float=round_float) == json.loads(
            json.dumps(expected), parse_float=round_float
        ), name


def round_float(text):
    return float(f"{float(text):.9g}")  # MicroPython's parser may differ in the last digits


def load_design(design, **options):
    (image,) = build_design_files([design]).values()
    return load_detector(image, **options)


def list_events(events):
    return [(event.sample, event.fields) for event in events]


def test_program_on_micropython_matches_replay(interpreter, cases):
    program = PROGRAM.format(names=list(cases))
    output = interpreter.run(program, build_program_files(cases), build_core_files())
    check_program_output(output, cases)


def test_program_on_cpython_matches_replay_with_exported_files(motewatch, cases, tmp_path):
    exported = {name: case for name, case in cases.items() if name != "front_end"}
    for name, (design, _) in exported.items():
        api.save(design, tmp_path / f"{name}.json")
    paths, directory = sorted(tmp_path.glob("*.json")), tmp_path / "library"
    assert motewatch("export", *paths, "--format", "library", "-o", directory).status == 0
    for name, (_, samples) in exported.items():
        (directory / f"{name}.json").write_text(json.dumps(convert_samples(samples)))
    command = [sys.executable, "-S", "-E", "-c", PROGRAM.format(names=list(exported))]
    check_program_output(subprocess.check_output(command, cwd=directory, text=True), exported)


def test_program_on_rp2040_matches_replay(emulated_pico, cases):
    selected = {name: cases[name] for name in ("integers", "channels", "states")}
    native_files = {name: code for name, code in build_core_files().items() if "_plain" not in name}
    del native_files["motewatch_core/bytecode_copy.py"]
    board = emulated_pico("1.26.1")
    board.write_files(native_files | build_program_files(selected))
    check_program_output(board.run_script(PROGRAM.format(names=list(selected))), selected)


def test_mip_package_runs_without_generated_files(interpreter, cases):
    package = json.loads((ROOT / "package.json").read_text())
    files = {target: (ROOT / source).read_bytes() for target, source in package["urls"]}
    modules = {f"motewatch_core/{path.name}" for path in ROOT.glob("shared/motewatch_core/*.py")}
    assert files.keys() == modules - {"motewatch_core/wire.py"}
    assert package["version"] == __version__
    selected = {name: cases[name] for name in ("integers", "classifier")}
    program = PROGRAM.format(names=list(selected))
    check_program_output(interpreter.run(program, build_program_files(selected), files), selected)


def test_integer_samples_allocate_nothing(interpreter, cases):
    selected = {name: cases[name] for name in ("integers", "channels", "states")}
    script = """
import json, micropython, sys
from motewatch_core import load_detector
for name in ("integers", "channels", "states"):
    detector, samples = load_detector(name + ".bin"), json.load(open(name + ".json"))
    event_count = event = sample = None
    event_count, normal_samples = 0, samples[100:200]
    micropython.heap_lock()
    for sample in samples:
        event_count += detector.update_sample(sample) is not None
    micropython.heap_unlock()
    detector.reset_state()
    detector.update_block(normal_samples)  # a classifier's first decision is a new event
    micropython.heap_lock()
    event = detector.update_block(normal_samples)
    micropython.heap_unlock()
    print(event_count)
assert "motewatch_core.steps" not in sys.modules and "motewatch_core.saved_state" not in sys.modules
"""
    output = interpreter.run(script, build_program_files(selected), build_core_files())
    expected_counts = [len(api.replay(*case)) for case in selected.values()]
    assert list(map(int, output.split())) == expected_counts


def test_import_and_default_design_take_at_most_23_kib(wasm, cases):
    assert 8192 < measure_library_heap(wasm, cases["integers"][0]) <= 23 * 1024


def test_import_and_default_design_take_at_most_24_kib_on_rp2040(emulated_pico, cases):
    heap_bytes = measure_rp2040_library_heap(emulated_pico("1.26.1"), cases["integers"][0])
    assert 8192 < heap_bytes <= 24 * 1024


def collect_fields(node, path=""):
    """Return every number under a detector, by path, except its scratch attributes."""
    if isinstance(node, array | int | float):
        return {path: node.tolist() if isinstance(node, array) else node}
    if isinstance(node, list | tuple):
        members = dict(enumerate(node))
    else:
        is_core_object = type(node).__module__.startswith("motewatch_core")
        members = vars(node) if is_core_object else {}
        scratch_fields = SCRATCH_FIELDS - set(getattr(node, "STATE_FIELDS", ()))
        members = {name: value for name, value in members.items() if name not in scratch_fields}
    return {
        key: value
        for name, member in members.items()
        for key, value in collect_fields(member, f"{path}.{name}").items()
    }


@pytest.mark.parametrize("name", CASE_NAMES)
def test_restored_detector_equals_saved_one(cases, name):
    design, samples = cases[name]
    detector, restored = load_design(design), load_design(design)
    for index, sample in enumerate(convert_samples(samples)):
        detector.update_sample(sample)
        if index % 41 == 0:
            state = detector.save_state()
            restored.restore_state(state)
            assert collect_fields(restored) == collect_fields(detector)
            assert len(state) <= 1024


@pytest.mark.parametrize("name", CASE_NAMES)
def test_reset_detector_repeats_replay_at_any_capacity(cases, name):
    design, samples = cases[name]
    detector = load_design(design, capacity=7)
    detector.update_block(samples[:555])
    detector.reset_state()
    assert not detector.is_alarm_active
    assert list_events(detector.update_block(samples)) == list_events(api.replay(design, samples))


@pytest.mark.parametrize("name", ["integers", "floats", "channels"])
def test_deferred_samples_give_the_events_and_state_of_immediate_ones(cases, name):
    design, samples = cases[name]
    rng = np.random.default_rng(3)
    normal, span = samples[100:200], 30 * np.std(samples[100:200])
    bursts = [  # of outliers, which raise a sum as fast as its table allows
        np.concatenate([normal[: rng.integers(40, 100)], normal[:length] + np.round(sign * span)])
        for length in range(1, 9)
        for sign in (1, -1)
    ]
    stuck = np.repeat(normal[:1], design.signal.stuck_after + 9, axis=0)
    deferring, immediate = load_design(design), load_design(design, capacity=1)
    deferred_count = event_count = 0
    for index, value in enumerate(convert_samples(np.concatenate([*bursts, samples, stuck]))):
        event, expected = deferring.update_sample(value), immediate.update_sample(value)
        assert repr(event) == repr(expected)
        deferred_count += deferring.pending_count > 0
        event_count += event is not None
        if index % 97 == 0:
            assert deferring.get_evidence_percent() == immediate.get_evidence_percent()
        if index % 211 == 0:
            deferring.report_gap()
            immediate.report_gap()
    assert deferring.save_state() == immediate.save_state()
    assert deferred_count > 300
    assert event_count >= 6


@pytest.mark.parametrize("typecode", "hd")
def test_interleaved_array_matches_replay(cases, typecode):
    design, samples = cases["channels"]
    samples = samples if typecode == "d" else samples[np.isfinite(samples[:, 0])].astype(int)
    events = load_design(design).update_block(array(typecode, samples.ravel().tolist()))
    assert list_events(events) == list_events(api.replay(design, samples))


def test_alarm_state_evidence_and_last_codes_are_readable(cases):
    design, samples = cases["integers"]
    detector = load_design(design)
    detector.update_block(samples[:300])
    assert not detector.is_alarm_active
    assert 0 <= detector.get_evidence_percent() < 100
    assert detector.update_block(samples[300:400])[0].decision == "alarm"
    assert detector.is_alarm_active
    assert detector.get_evidence_percent() == 100
    assert (
        list(detector.last_row)
        == design.signal.scale.quantize_readings(samples[399:400])[0].tolist()
    )


def test_damaged_or_foreign_state_is_refused_and_changes_nothing(cases):
    design, samples = cases["integers"]
    detector = load_design(design)
    detector.update_block(samples[:400])
    state = detector.save_state()
    damaged_states = [state[:length] for length in range(len(state))] + [state + b"\0"]
    damaged_states += [
        state[:i] + bytes([state[i] ^ 4]) + state[i + 1 :] for i in range(len(state))
    ]
    rate_changed = design.signal.model_copy(update={"rate_hz": 3.0})  # the same layout of state
    foreign_state = load_design(design.model_copy(update={"signal": rate_changed})).save_state()
    for data in [*damaged_states, foreign_state]:
        with pytest.raises(ValueError):
            detector.restore_state(data)
    assert detector.save_state() == state


@pytest.mark.parametrize(
    ("name", "value"), [("integers", [1, 2]), ("channels", 5), ("channels", [5])]
)
def test_wrong_channel_count_raises_value_error(cases, name, value):
    detector = load_design(cases[name][0])
    with pytest.raises(ValueError):
        detector.update_sample(value)
    with pytest.raises(ValueError):
        detector.update_block([value])
    assert detector.sample_count == detector.failed_read_count == 0


def test_damaged_image_raises_image_error(cases):
    (image,) = build_design_files([cases["alarm"][0]]).values()
    with pytest.raises(ImageError):
        load_detector(image[:-1])


@pytest.mark.parametrize("name", ["pump.bin", "motewatch_core/__init__.py"])
def test_export_replaces_only_its_own_files(motewatch, cases, tmp_path, name):
    api.save(cases["alarm"][0], tmp_path / "pump.json")
    arguments = "export", tmp_path / "pump.json", "--format", "library", "-o", tmp_path
    assert motewatch(*arguments).status == motewatch(*arguments).status == 0
    (tmp_path / name).write_text("mine")
    assert motewatch(*arguments).status == 2
    assert (tmp_path / name).read_text() == "mine"


FAKE_MACHINE = """
import json, sys
samples = iter(json.load(open("integers.json"))[50:600])
class ADC:
    def __init__(self, pin): pass
    def read_u16(self):
        for sample in samples:
            return sample
        print("pin", Pin.levels[-1] if Pin.is_relay else detector_state())
        sys.exit()
class Pin:
    OUT, levels = 1, []
    def __init__(self, number, mode=0, value=0):
        Pin.is_relay = number == 15
        Pin.levels.append(value)
    def value(self, *level):
        Pin.levels += level
        return Pin.levels[-1]
def detector_state():
    return not __import__("__main__").detector.is_alarm_active
"""


@pytest.mark.parametrize("example", ["relay.py", "asyncio_alarm.py"])
def test_example_reports_alarm(unix, cases, example):
    design, samples = cases["integers"]
    signal = design.signal.model_copy(update={"rate_hz": 1000.0})
    design = design.model_copy(update={"name": "pump", "signal": signal})
    files = build_program_files({"integers": (design, samples)}) | {"fake_machine.py": FAKE_MACHINE}
    script = 'import sys\nsys.modules["machine"] = __import__("fake_machine")\n'
    output = unix.run(script + (EXAMPLES / example).read_text(), files, build_core_files())
    assert "'alarm'" in output
    assert output.endswith("pin False\n")


def test_every_exported_module_imports_and_its_kernels_are_native(unix):
    files = build_core_files()
    names = [Path(path).stem for path in files if "_plain" not in path and "__init__" not in path]
    script = f"""
from motewatch_core import import_module, load_kernels
for name in {names}:
    print((load_kernels if name.endswith("kernels") else import_module)(name).__name__)
"""
    script = link_library().link_script(script)
    assert unix.run(script, base=files).split() == [f"motewatch_core.{name}" for name in names]
