"""design, verify, replay and export, as a user calls them."""

import csv
import json
import math
import subprocess
import sys

import numpy as np
import pytest

from motewatch import design, save
from tests.specs import LEVEL_ALARM


@pytest.fixture
def log_directory(tmp_path, monkeypatch):
    """A working directory with logs whose mean is 20 and rises to 24, at 10 Hz."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def write_log(name, means):
        rows = zip(np.arange(len(means)) / 10, rng.normal(means, 1), means > 20, strict=True)
        lines = [f"{time:.1f},{value:.2f},{int(label)}" for time, value, label in rows]
        (tmp_path / name).write_text("\n".join(["time_s,temp,label", *lines]) + "\n")

    write_log("quiet.csv", np.full(3000, 20))
    write_log("hot.csv", np.full(500, 24))
    write_log("day.csv", np.repeat([20, 24, 20], [1000, 200, 1000]))
    return tmp_path


FLAGS = ("--column", "temp", "--false-alarms", "1/day", "-o", "d.json", "--json")


@pytest.mark.parametrize(
    "source",
    [
        ("--normal", "quiet.csv", "--fault", "hot.csv"),
        ("--normal", "quiet.csv", "--fault-above", "24"),
        ("--normal", "q*.csv"),
        ("--normal", "quiet.csv", "--kind", "monitor"),
        ("--labelled", "day.csv", "--label", "label"),
    ],
)
def test_design_from_logs_detects_fault_in_replay(motewatch, log_directory, source):
    (metrics,) = motewatch("design", *source, *FLAGS).objects
    assert metrics["samples_between_false_alarms"] >= 864_000
    assert metrics["delay"] < 20
    assert motewatch("verify", "d.json").status == 0
    alarm, clear = motewatch("replay", "d.json", "quiet.csv", "day.csv", "--json").objects
    assert (alarm["file"], alarm["decision"], clear["decision"]) == ("day.csv", "alarm", "clear")
    assert 1000 < alarm["sample"] < 1030 < 1200 < clear["sample"]
    assert "day.csv: 2,200 readings (3.67 minutes); 1 alarm, 1 clear" in (
        text := motewatch("replay", "d.json", "day.csv", "quiet.csv").out
    )
    assert "quiet.csv: 3,000 readings (5 minutes); no alarms" in text


def test_spec_with_relative_paths_matches_flags(motewatch, log_directory):
    by_flags = motewatch("design", "--normal", "quiet.csv", "--fault", "hot.csv", *FLAGS).objects
    (log_directory / "specs").mkdir()
    (log_directory / "specs" / "s.toml").write_text(
        'kind = "alarm"\nlogs.column = "temp"\ngoal.false_alarms = "1/day"\n'
        'normal.recordings = ["../qui*.csv"]\nfault.recordings = "../hot.csv"\n'
    )
    assert motewatch("design", "specs/s.toml", "--json").objects == by_flags


@pytest.mark.parametrize(
    ("arguments", "status", "expected_text"),
    [
        ((), 2, "--normal"),
        (("--normal", "quiet.csv"), 2, "--false-alarms 1/month"),
        (("--normal", "none.csv", *FLAGS), 2, "none.csv"),
        (("--normal", "quiet.csv", "--fault", "quiet.csv", *FLAGS), 2, "both normal and fault"),
        (("--labelled", "day.csv", *FLAGS), 2, "--label"),
        (("--labelled", "quiet.csv", "--label", "label", *FLAGS), 1, "0 fault readings"),
        (("--normal", "quiet.csv", *FLAGS, "-o", "quiet.csv"), 2, "quiet.csv"),
        (("--normal", "quiet.csv", *FLAGS, "-o", "no/d.json"), 2, "no directory no"),
        (("--normal", "quiet.csv", *FLAGS, "--rate", "fast"), 2, "--rate: 'fast'"),
        (("s.toml", "--normal", "quiet.csv"), 2, "s.toml"),
        (("quiet.csv", "-o", "d.json"), 2, "--normal quiet.csv"),
    ],
)
def test_invalid_arguments_are_named_and_files_are_unchanged(
    motewatch, log_directory, arguments, status, expected_text
):
    before = {path: path.read_bytes() for path in log_directory.iterdir()}
    result = motewatch("design", *arguments)
    assert (result.status, result.out) == (status, "")
    assert expected_text in result.err
    assert {path: path.read_bytes() for path in log_directory.iterdir()} == before


def test_replay_warns_on_range_and_rate_mismatch(motewatch, log_directory):
    motewatch("design", "--normal", "quiet.csv", *FLAGS)
    (log_directory / "raw.csv").write_text(
        "time_s,adc\n" + "".join(f"{t},{30000 + t}\n" for t in range(99))
    )
    result = motewatch("replay", "d.json", "raw.csv", "--column", "adc")
    assert "outside the design's range" in result.err
    assert "recorded at 1 Hz" in result.err


def test_swapped_design_and_log_are_named(motewatch, log_directory):
    save(design(LEVEL_ALARM), "d.json")
    (log_directory / "day.csv").rename("day.txt")
    assert "put the design (.json) first" in motewatch("replay", "day.txt", "d.json").err
    assert "it is a design file" in motewatch("replay", "d.json", "d.json").err


def test_reference_specs_give_expected_metrics(motewatch, shared, log_directory):
    specs = shared / "specs"
    (alarm,) = motewatch("design", specs / "level_alarm.toml", "--json").objects
    assert alarm["samples_between_false_alarms"] >= 365 * 86400 * 1000
    (test,) = motewatch("design", specs / "variance_test.toml", "-o", "d.json", "--json").objects
    assert test["coefficients"] == pytest.approx([0.881412, 0, 1.185877], abs=1e-5)
    assert test["miss_probability"] == pytest.approx(math.exp(-200 * test["beta"]))

    assert motewatch("export", "d.json", "--format", "csv", "-o", "t.csv").status == 0
    with (log_directory / "t.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["code"]) for row in rows] == list(range(4096))
    for row in rows:
        ideal = math.log(0.881412 + 1.185877 * float(row["value"]) ** 2)
        assert ideal - 0.005 < float(row["score"]) <= ideal + 1e-5


def test_every_example_designs_and_verifies_with_no_solver(motewatch, log_directory):
    assert motewatch("examples").status == 0
    specs = sorted((log_directory / "examples").rglob("*.toml"))
    kinds = {
        motewatch("design", spec, "-o", f"{spec.stem}.json", "--json").objects[0]["kind"]
        for spec in specs
    }
    assert kinds == {"test", "alarm", "monitor", "classifier", "estimator"}
    script = (
        "import sys; from motewatch.cli import main\n"
        "assert not any(main(['verify', path]) for path in sys.argv[1:])\n"
        "assert not {'cvxpy', 'clarabel', 'highspy'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, *(f"{spec.stem}.json" for spec in specs)], check=True
    )


def test_edited_design_fails_verification(motewatch, log_directory):
    motewatch("design", "--normal", "quiet.csv", *FLAGS)
    data = json.loads((log_directory / "d.json").read_text())
    data["rule"]["charts"][0]["threshold_nats"] /= 2
    (log_directory / "d.json").write_text(json.dumps(data))
    for command in (("verify", "d.json"), ("replay", "d.json", "day.csv")):
        result = motewatch(*command)
        assert (result.status, result.out) == (1, "")
        assert "samples_between_false_alarms" in result.err


@pytest.mark.parametrize("command", ["--help", "ports", "events -h", "design -h", "inspect -h"])
def test_light_commands_import_no_numerical_libraries(command):
    script = (
        "import sys; from motewatch.cli import main\n"
        "try: main(sys.argv[1:])\n"
        "finally: assert not {'numpy', 'cvxpy', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *command.split()], check=True)


def test_output_backs_up_existing_log_but_not_existing_design(motewatch, log_directory):
    log = (log_directory / "day.csv").read_bytes()
    for _ in range(2):
        motewatch("design", "--normal", "quiet.csv", *FLAGS, "-o", "day.csv")
    assert [(path.name, path.read_bytes()) for path in log_directory.glob("day.csv.*")] == [
        ("day.csv.1", log)
    ]
    for _ in range(2):
        assert motewatch("export", "day.csv", "--format", "csv", "-o", "t.csv").status == 0
    assert not list(log_directory.glob("t.csv.*"))


def test_missing_rate_error_names_only_the_option(motewatch, tmp_path):
    (tmp_path / "bare.csv").write_text("1.5\n2.5\n" * 500)
    result = motewatch("design", "--normal", tmp_path / "bare.csv", "--false-alarms", "1/day")
    assert "Give --rate, or count" in result.err
