"""From an alarm to a better design, on virtual boards."""

import json
from pathlib import Path

import numpy as np
import pytest

import motewatch as api
from motewatch.collector.api import collect_one
from motewatch.collector.store import Store
from tests.specs import LEVEL_ALARM

NORMAL, NEW_NORMAL, FAULT = 20.0, 23.0, 40.0


def generate_signal(seed, *stages):
    """Return noise around each (level, row count) in turn."""
    levels = np.concatenate([np.full(row_count, level) for level, row_count in stages])
    return levels + np.random.default_rng(seed).normal(0, 0.2, len(levels))


def write_log(path, values):
    rows = (f"{index / 10},{value:.4f}" for index, value in enumerate(values))
    Path(path).write_text("\n".join(["time_s,temperature (°C)", *rows]))


@pytest.fixture
def project(tmp_path, monkeypatch, motewatch):
    """The working directory, with normal.csv and its design pump.json."""
    monkeypatch.chdir(tmp_path)
    write_log("normal.csv", generate_signal(0, (NORMAL, 20_000)))
    Path("sensor.py").write_text("def read(): return 0")
    options = "--normal", "normal.csv", "--false-alarms", "1/month"
    assert motewatch("design", *options, "-o", "pump.json").status == 0
    return tmp_path


def test_reviewed_state_stops_alarming_and_fault_still_does(motewatch, virtual_board, project):
    def run_design(path, seed):
        """Flash a new board, and return the stage of the signal in which each alarm began."""
        stages = [(level, 3000) for level in (NORMAL, NEW_NORMAL, NORMAL, FAULT, NORMAL)]
        board = virtual_board(generate_signal(seed, *stages))
        flashed = motewatch("flash", path, "--sensor", "sensor.py", "--port", board.port)
        assert flashed.status == 0, flashed.err

        def is_finished(node):
            return node.sample == 15_000 and node.heartbeat.pages == 0

        events = list(collect_one(board.port, "events.db", is_finished, 60))
        return [event.sample // 3000 for event in events if event.decision == "alarm"]

    assert run_design("pump.json", seed=1) == [1, 3]
    first, second = motewatch("review", "--db", "events.db", "--json").objects
    motewatch("review", "--db", "events.db", "--event", first["id"], "--verdict", "false")
    motewatch("review", "--db", "events.db", "--event", second["id"], "--verdict", "true")
    Path("next").mkdir()
    result = motewatch(
        "design", "--from", "pump.json", "--reviewed", "events.db", "-o", "next/pump.json"
    )
    assert result.status == 0, result.err
    assert run_design("next/pump.json", seed=2) == [3]
    design = api.load("next/pump.json")
    assert (design.signal.columns, design.signal.unit) == (("temperature",), "°C")

    # A further round keeps what the first one learned, or refuses to forget it.
    arguments = "design", "--from", "next/pump.json", "-o", "next/pump.json", "--reviewed"
    assert motewatch(*arguments, "events.db").status == 0
    assert api.load("next/pump.json").rule == design.rule
    Store("other.db", write=True).close()
    assert motewatch(*arguments, "other.db").status == 2


def test_missing_log_is_named_and_its_path_may_be_corrected(motewatch, project):
    Store("events.db", write=True).close()
    Path("normal.csv").rename("moved.csv")
    arguments = "design", "--from", "pump.json", "--reviewed", "events.db", "-o", "new.json"
    result = motewatch(*arguments)
    assert (result.status, "normal.csv" in result.err) == (2, True)
    data = json.loads(Path("pump.json").read_text())
    data["origin"]["normal"] = ["moved.csv"]
    Path("pump.json").write_text(json.dumps(data))
    result = motewatch(*arguments)
    assert (result.status, "motewatch review" in result.err) == (2, True)
    assert not Path("new.json").exists()


def test_design_without_logs_is_refused(motewatch, tmp_path):
    api.save(api.design(LEVEL_ALARM), tmp_path / "level.json")
    result = motewatch("design", "--from", tmp_path / "level.json", "--reviewed", "events.db")
    assert (result.status, "does not list its logs" in result.err) == (2, True)


def test_logs_are_added_without_a_store(motewatch, project):
    write_log("summer.csv", 1000 * generate_signal(1, (NORMAL, 3000)))
    write_log("winter.csv", 1000 * generate_signal(2, (NORMAL, 3000)))
    motewatch("design", "--normal", "winter.csv", "--false-alarms", "1/month", "-o", "year.json")
    assert motewatch("design", "--from", "year.json").status == 2
    options = "--normal", "summer.csv", "--false-alarms", "1/hour", "-o", "year.json"
    result = motewatch("design", "--from", "year.json", *options)
    assert result.status == 0, result.err
    assert [path.name for path in api.load("year.json").origin.normal] == [
        "winter.csv",
        "summer.csv",
    ]
    assert "The smallest detected" in result.out
    assert "e+0" not in result.out
