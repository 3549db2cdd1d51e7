"""Write this directory's fixtures. It needs motewatch 0.1.0 (commit 5f0b171), and no later one.

It records where the fixtures came from. Do not run it again: copy it for the next release.
"""

import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import serial

import motewatch
from motewatch.boards import firmware
from motewatch.boards.bundle import Bundle
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector.api import collect_one
from motewatch.program import program
from motewatch.sensor import Source
from motewatch_core import image, wire

DIRECTORY = Path(__file__).parent
EXAMPLES = Path(motewatch.__file__).parent / "examples"
SAMPLE_COUNT = 1536
BOARD_DESIGNS = ("alarm_even", "front_end_spread", "test_even", "monitor", "classifier_model")
SENSOR = {"range": [0, 100], "bits": 12, "rate_hz": 100}
NORMAL = {"moments": {"x": {"min": 19, "max": 21}, "(x - 20)^2": {"max": 9}}}
FAULT = {"moments": {"x": {"min": 50}, "(x - 60)^2": {"max": 150}}}
ALARM_GOAL = {"false_alarms": "1/1e6 samples"}
TEST_GOAL = {"window": 64, "false_alarm_probability": 1e-6}
SENSOR_SOURCE = f"""index = -1


def read():
    global index
    index += 1
    if index >= {SAMPLE_COUNT}:
        return None
    noise = index * index * 37 % 101 - 50
    return 60 + noise / 4 if index // 512 == 1 else 20 + noise / 32
"""


def build_specs():
    rng = np.random.default_rng(0)

    def build_recorded_spec(choices, axis_count=1, fault_mean=60):
        normal = rng.uniform(18, 22, (6000, axis_count)).round(2)
        fault = (fault_mean + rng.uniform(-12, 12, (2000, axis_count))).round(2)
        return {
            "kind": "alarm",
            "sensor": {"rate_hz": 100},
            "normal": {"recordings": [normal]},
            "fault": {"recordings": [fault]},
            "goal": ALARM_GOAL,
            "choices": choices,
        }

    base = {"sensor": SENSOR, "normal": NORMAL}
    wide = {"sensor": SENSOR | {"range": [-2000, 2000], "bits": 16}}
    model = {"sensor": SENSOR, "model": {"family": "normal", "sigma": 10.0}}
    specs = {
        "alarm_even": base | {"kind": "alarm", "fault": FAULT, "goal": ALARM_GOAL},
        "alarm_any_change": base | {"kind": "alarm", "goal": ALARM_GOAL},
        "test_even": base | {"kind": "test", "fault": FAULT, "goal": TEST_GOAL},
        "test_any_change": base | {"kind": "test", "goal": TEST_GOAL},
        "monitor": base | {"kind": "monitor", "goal": ALARM_GOAL},
        "classifier_model": model
        | {
            "kind": "classifier",
            "hypothesis": [
                {"name": "low", "interval": [10, 30]},
                {"name": "high", "interval": [50, 70]},
            ],
            "goal": {"window": 64},
        },
        "estimator_model": model
        | {
            "kind": "estimator",
            "parameter": {"interval": [10, 70]},
            "goal": {"epsilon": 3.0, "window": 64},
        },
        "front_end_none": build_recorded_spec({"front_end": "none"}),
        "front_end_mean": build_recorded_spec({"front_end": "mean", "block": 4}),
        "front_end_spread": build_recorded_spec({"front_end": "spread", "block": 8}),
        "front_end_difference": build_recorded_spec({"front_end": "difference"}),
        "front_end_absolute_difference": build_recorded_spec({"front_end": "absolute_difference"}),
        "three_axes": build_recorded_spec({}, axis_count=3, fault_mean=20),
        "recorded_any_change": build_recorded_spec({}) | {"fault": None},
        "recorded_limit": build_recorded_spec({}) | {"fault": {"above": 40}},
        "classifier_recorded": EXAMPLES / "pump_classifier.toml",
        "estimator_survey": EXAMPLES / "ranging_estimator.toml",
        "estimator_three_axes": EXAMPLES / "position_estimator.toml",
    }
    del specs["recorded_any_change"]["fault"]
    small_goal = {"max_table_bytes": 256}
    specs["alarm_graded"] = specs["alarm_even"] | wide | {"goal": ALARM_GOAL | small_goal}
    specs["test_graded"] = specs["test_even"] | wide | {"goal": TEST_GOAL | small_goal}
    return specs


def write_json_lines(name, mapping):
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())
    (DIRECTORY / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_designs():
    """Write each design, and its hash and decisions on gain * sample + offset."""
    namespace = {}
    exec(SENSOR_SOURCE, namespace)
    samples = np.array([namespace["read"]() for _ in range(SAMPLE_COUNT)])
    input_transforms = {
        "classifier_recorded": (0.02, -0.4),
        "estimator_survey": (0.3, -80),
        "estimator_three_axes": (0.3, -80),
    }
    expected = {}
    for name, spec in build_specs().items():
        design = motewatch.save(motewatch.design(spec), DIRECTORY / f"{name}.json")
        gain, offset = input_transforms.get(name, (1, 0))
        axis_count = design.signal.axes
        rows = np.column_stack([np.roll(samples, 7 * axis) for axis in range(axis_count)])
        decisions = motewatch.replay(design, gain * rows + offset)
        expected[name] = {
            "hash": program(design)["hash"],
            "input": {"gain": gain, "offset": offset, "axis_count": axis_count},
            "decisions": [{"sample": item.sample, **item.fields} for item in decisions],
        }
    write_json_lines("expected.json", expected)


def write_board_files(scratch_directory):
    """Write the image and the firmware's source, and return all the files of a board."""
    sensor_path = scratch_directory / "pinned.py"
    sensor_path.write_text(SENSOR_SOURCE)
    designs = [motewatch.load(DIRECTORY / f"{name}.json") for name in BOARD_DESIGNS]
    bundle = Bundle(designs, Source(file=sensor_path))
    contents = firmware.sources() | bundle.own_files
    packed_image = contents.pop("image.bin")
    assert image.unpack(packed_image)
    (DIRECTORY / "image.hex").write_text(packed_image.hex("\n", -48) + "\n")
    files = {f"motewatch/current/{name}": content for name, content in contents.items()}
    files["main.py"] = firmware.script("main")
    write_json_lines("firmware.json", {name: text.decode() for name, text in files.items()})
    return bundle.files()


def write_serial_stream(files):
    """Capture a heartbeat, then every decision, as the board sends them."""
    from motewatch.collector.frames import NO_BOOT, command

    with VirtualBoard(speed=10, files=files) as board, serial.Serial(board.port, timeout=1) as port:
        time.sleep(4)
        port.reset_input_buffer()
        port.write(command(wire.ASK, NO_BOOT, 81))
        stream = port.read(1 << 16)
        boot, sequence = stream.split()[2].decode(), 0
        port.write(command(wire.RESEND, boot, sequence))
        while data := port.read(1 << 16):
            stream += data
            sequence = int(data.splitlines()[-1].split()[5])
            port.write(command(wire.ACKNOWLEDGE, boot, sequence))
    (DIRECTORY / "serial_stream.txt").write_bytes(stream)


def write_store(files, scratch_directory):
    path = scratch_directory / "events.db"
    with VirtualBoard(speed=10, files=files) as board:
        list(collect_one(board.port, path, lambda node: node.sample >= SAMPLE_COUNT, 60))
    with closing(sqlite3.connect(path)) as store:
        pragmas = [
            f"PRAGMA {name} = {store.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version", "journal_mode")
        ]
        (DIRECTORY / "store.sql").write_text("\n".join([*pragmas, *store.iterdump(), ""]))


if __name__ == "__main__":
    write_designs()
    with tempfile.TemporaryDirectory() as name:
        board_files = write_board_files(Path(name))
        write_serial_stream(board_files)
        write_store(board_files, Path(name))
