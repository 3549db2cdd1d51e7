"""Write this directory's fixtures. It needs motewatch 0.2.0 (commit 1f429d1), and no later one.

It records where the fixtures came from. Do not run it again: copy it for the next release.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
from signals import SAMPLE_COUNT, generate_samples

import motewatch
from motewatch.boards.bundle import Bundle
from motewatch.boards.library_files import build_design_files
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector.api import Collector
from motewatch.schema.signal import Source
from motewatch_core import load_detector

DIRECTORY = Path(__file__).resolve().parent
EXAMPLES = Path(motewatch.__file__).parent / "examples"
BOARD_DESIGNS = ("alarm_one_channel", "monitor_recorded")
SAVE_POINTS = (201, 1539, 1801)  # within the learning period, the onset and the fault
INPUTS = {
    "alarm_three_channels": {"channel_count": 3},
    "alarm_spectrum": {"is_tone": True},
    "classifier_features": {"channel_count": 2},
    "estimator_position": {
        "channel_count": 6,
        "gain": 0.5,
        "offset": -80,
        "fault_shift": [30, 0, -20, 0, -10, -20],
    },
}


def build_specs():
    """Return the specs, and write the logs that they name to the working directory."""
    rng = np.random.default_rng(0)

    def generate_recording(mean, amplitude, row_count, channel_count=1):
        codes = rng.integers(-64, 65, (row_count, channel_count))
        return mean + codes * amplitude / 64

    def build_spec(kind, normal, rate_hz=100, **goal):
        goal = goal or {"false_alarms": "1/1e6 samples"}
        tables = {"sensor": {"rate_hz": rate_hz}, "normal": {"recordings": [normal]}, "goal": goal}
        return {"kind": kind} | tables

    normal = generate_recording(20, 2, 6000)
    np.savetxt("normal.csv", normal, fmt="%g", header="current", comments="")
    position = tomllib.loads((EXAMPLES / "room_estimator.toml").read_text())
    position["parameter"]["values"] = [[1, 1], [6, 1], [11, 1], [1, 7], [6, 7], [11, 7]]
    position["goal"] = {"risk": 0.1, "window": 64, "curve": []}
    return {
        "alarm_one_channel": build_spec("alarm", "normal.csv"),
        "alarm_three_channels": build_spec("alarm", generate_recording(20, 2, 6000, 3)),
        "alarm_spectrum": build_spec("alarm", generate_recording(20, 2, 20_000), 2000),
        "alarm_learn": build_spec("alarm", normal, false_alarms="1/1e6 samples", learn="5s"),
        "monitor_recorded": build_spec("monitor", normal),
        "test_recorded": build_spec("test", normal, window=128, false_alarm_probability=1e-6)
        | {"fault": {"recordings": [generate_recording(60, 8, 2000)]}},
        "classifier_features": {
            "kind": "classifier",
            "sensor": {"rate_hz": 100},
            "hypothesis": [
                {"name": "idle", "recordings": [generate_recording(20, 2, 6000, 2)]},
                {"name": "loaded", "recordings": [generate_recording(60, 8, 6000, 2)]},
            ],
            "goal": {"window": 100},
        },
        "estimator_position": position,
    }


def run_command(*arguments):
    command = [sys.executable, "-m", "motewatch", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines() if "--json" in arguments]


def write_json_lines(name, mapping):
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())
    (DIRECTORY / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_designs():
    """Write each design, its hash and decisions, its library file and its saved states."""
    expected, library = {}, {}
    for name, spec in build_specs().items():
        design = motewatch.save(motewatch.design(spec), f"{name}.json")
        (DIRECTORY / f"{name}.json").write_bytes(Path(f"{name}.json").read_bytes())
        samples = generate_samples(**INPUTS.get(name, {}))
        [library_file] = build_design_files([design]).values()
        Path(f"{name}.bin").write_bytes(library_file)
        detector, states, start = load_detector(f"{name}.bin"), {}, 0
        for stop in SAVE_POINTS:
            detector.update_block(samples[start:stop].tolist())
            states[stop], start = detector.save_state().hex(), stop
        expected[name] = {
            "hash": detector.hash,
            "input": INPUTS.get(name, {}),
            "decisions": [
                {"sample": item.sample, **item.fields} for item in motewatch.replay(design, samples)
            ],
        }
        files = {path.name: path.read_bytes().hex() for path in Path().glob(f"{name}.bin*")}
        library[name] = {"files": files, "states": states}
    write_json_lines("expected.json", expected)
    write_json_lines("library.json", library)


def write_store():
    """Collect from a virtual board, name it, review its alarms, and record what is listed."""
    designs = [motewatch.load(f"{name}.json") for name in BOARD_DESIGNS]
    bundle = Bundle(designs, Source(pin=26))
    (DIRECTORY / "image.hex").write_text(bundle.own_files["image.bin"].hex("\n", -48) + "\n")
    with (
        VirtualBoard(generate_samples(), 10, bundle.build_files()) as board,
        Collector([board.port], "events.db", heartbeat_interval_s=0.2) as collector,
    ):
        while not any(
            node.states and node.sample >= SAMPLE_COUNT and not node.heartbeat.pages
            for node in collector.nodes
        ):
            collector.news(0.2)
    options = ["--db", "events.db"]
    run_command("nodes", *options, "rename", board.node, "Cellar pump")
    first_id, second_id = (alarm["id"] for alarm in run_command("review", *options, "--json"))
    run_command("review", *options, "--event", first_id, "--verdict", "true")
    run_command("review", *options, "--event", second_id, "--verdict", "false")
    listings = {
        "events": run_command("events", *options, "--json"),
        "nodes": run_command("nodes", *options, "--json"),
        "review": run_command("review", *options, "--event", first_id, second_id, "--json"),
    }
    write_json_lines("store_listings.json", listings)
    with closing(sqlite3.connect("events.db")) as store:
        pragmas = [
            f"PRAGMA {name} = {store.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version", "journal_mode")
        ]
        (DIRECTORY / "store.sql").write_text("\n".join([*pragmas, *store.iterdump(), ""]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_designs()
        write_store()
