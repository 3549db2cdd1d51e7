"""`replay`, `evaluate` and `report` on logs that differ from those of their design."""

import numpy as np
import pytest

from motewatch import design, save

HEADER = "flow (L/min),temp (°C)"
ONSET = 300
COMMANDS = [("replay",), ("evaluate", "--normal"), ("report",)]


def generate_readings(count, seed=0):
    return np.random.default_rng(seed).normal([30, 20], [1, 0.2], (count, 2)).round(2)


def write_log(path, readings, header=HEADER):
    np.savetxt(path, readings, "%.10g", ",", header=header, comments="", encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def pump(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pump")
    spec = {
        "kind": "alarm",
        "sensor": {"rate_hz": 1},
        "normal": {"recordings": [write_log(directory / "normal.csv", generate_readings(2000))]},
        "logs": {"column": ["flow", "temp"], "missing": [85]},
        "goal": {"false_alarms": "1/month"},
    }
    save(design(spec), directory / "pump.json")
    return directory / "pump.json"


@pytest.fixture
def readings():
    """The temperature rises by 10 standard deviations after ONSET rows."""
    values = generate_readings(400, seed=1)
    values[ONSET:, 1] += 2
    return values


@pytest.fixture
def replay_log(motewatch, pump):
    def list_events(path, *options):
        result = motewatch("replay", pump, path, "--json", *options)
        assert result.status == 0, result.err
        return [{key: event[key] for key in event if key != "file"} for event in result.objects]

    return list_events


@pytest.fixture
def expected(replay_log, readings, tmp_path):
    (event,) = replay_log(write_log(tmp_path / "reference.csv", readings))
    assert (event["channel"], event["direction"]) == ("temp", "rise")
    assert ONSET < event["sample"] <= ONSET + 10
    return [event]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("header", ["flow,humidity", "level,humidity"])
def test_log_without_the_designs_columns_is_refused(
    motewatch, pump, readings, tmp_path, command, header
):
    result = motewatch(
        command[0], pump, *command[1:], write_log(tmp_path / "a.csv", readings, header)
    )
    assert result.status == 2
    assert all(f"'{name}'" in result.err for name in ("flow", "temp", *header.split(",")))


@pytest.mark.parametrize("command", COMMANDS)
def test_inconvertible_unit_is_refused(motewatch, pump, readings, tmp_path, command):
    log = write_log(tmp_path / "a.csv", readings, "flow (L/min),temp (mV)")
    result = motewatch(command[0], pump, *command[1:], log)
    assert result.status == 2 and "mV" in result.err and "°C" in result.err


def test_columns_are_matched_by_name_and_converted(replay_log, readings, expected, tmp_path):
    rows = np.column_stack([readings[:, 1] * 1.8 + 32, readings[:, 0]])
    assert replay_log(write_log(tmp_path / "a.csv", rows, "Temp [°F],Flow")) == expected


def test_column_option_selects_renamed_columns(replay_log, readings, expected, tmp_path):
    log = write_log(tmp_path / "a.csv", readings[:, ::-1], "b,a")
    assert replay_log(log, "--column", "a", "--column", "b") == expected


def test_columns_in_another_order_raise_a_warning(motewatch, pump, readings, tmp_path):
    log = write_log(tmp_path / "a.csv", readings)
    assert "order" in motewatch("replay", pump, log, "--column", "temp", "--column", "flow").err


def test_log_without_header_needs_the_same_column_count(
    motewatch, pump, replay_log, readings, expected, tmp_path
):
    assert replay_log(write_log(tmp_path / "a.csv", readings, "")) == expected
    for columns in ([0], [0, 1, 1]):
        log = write_log(tmp_path / "b.csv", readings[:, columns], "")
        assert motewatch("replay", pump, log).status == 2


def test_where_selects_one_series(motewatch, pump, replay_log, readings, expected, tmp_path):
    log = tmp_path / "a.csv"
    rows = (f"{t},a,{x},{y}\n{t},b,{x - 9},{y + 9}\n" for t, (x, y) in enumerate(readings))
    log.write_text("time_s,device,flow,temp\n" + "".join(rows))
    assert replay_log(log, "--where", "device=a") == expected
    assert motewatch("replay", pump, log).status == 2


def test_three_dimensional_array_is_a_set_of_recordings(
    motewatch, pump, replay_log, readings, expected, tmp_path
):
    np.save(path := tmp_path / "set.npy", [readings, generate_readings(400, seed=2), readings])
    assert replay_log(path) == 2 * expected
    (result,) = motewatch("evaluate", pump, "--fault", path, "--json").objects
    assert (result["fault_count"], result["detected_count"]) == (3, 2)
    assert motewatch("report", pump, path, "-o", tmp_path / "page.html").status == 0
    assert (tmp_path / "page.html").read_text("utf-8").count("<article>") == 3


@pytest.mark.parametrize(("header", "label"), [(f"{HEADER},leak", "leak"), ("", 3)])
def test_evaluate_scores_labelled_log(motewatch, pump, readings, expected, tmp_path, header, label):
    rows = np.column_stack([readings, np.arange(400) >= ONSET])
    arguments = ("evaluate", pump, "--labelled", write_log(tmp_path / "a.csv", rows, header))
    (result,) = motewatch(*arguments, "--label", label, "--json").objects
    assert (
        result.items()
        >= {
            "false_alarm_count": 0,
            "alarm_time_fraction": 0,
            "normal_sample_count": ONSET,
            "fault_count": 1,
            "detected_count": 1,
            "median_delay_samples": expected[0]["sample"] - ONSET,
        }.items()
    )
    assert "1 of 1 detected" in motewatch(*arguments, "--label", label).out
    assert motewatch(*arguments).status == 2


def test_evaluate_counts_alarm_in_normal_log(motewatch, pump, readings, expected, tmp_path):
    log = write_log(tmp_path / "a.csv", readings)
    (result,) = motewatch("evaluate", pump, "--normal", log, "--json").objects
    assert (result["false_alarm_count"], result["exceeds_target"]) == (1, True)
    assert result["alarm_time_fraction"] == 1 - expected[0]["sample"] / 400
    assert result["false_alarms"][0].items() >= expected[0].items()
    assert motewatch("evaluate", pump).status == 2


def test_replay_text_names_channel_cause_and_line(motewatch, pump, readings, expected, tmp_path):
    text = motewatch("replay", pump, write_log(tmp_path / "a.csv", readings)).out
    assert f"(line {expected[0]['sample'] + 1})  alarm (rise): temp is higher than normal" in text


def test_unit_in_capitals_is_the_same_unit(replay_log, readings, expected, tmp_path):
    assert replay_log(write_log(tmp_path / "a.csv", readings, HEADER.upper())) == expected


def test_evaluate_refuses_empty_label_column(motewatch, pump, tmp_path):
    (log := tmp_path / "a.csv").write_text("flow,temp,leak\n30.1,20.2,\n30.4,20.1,\n")
    result = motewatch("evaluate", pump, "--labelled", log, "--label", "leak")
    assert result.status == 2 and "labels" in result.err


def test_missing_value_of_the_design_is_a_failed_read(motewatch, pump, readings, tmp_path):
    readings[100:110, 1] = 85
    log = write_log(tmp_path / "a.csv", readings[:ONSET])
    (result,) = motewatch("evaluate", pump, "--normal", log, "--json").objects
    assert (result["false_alarm_count"], result["normal_sample_count"]) == (0, ONSET - 10)


def test_step_across_a_pause_raises_no_alarm(motewatch, tmp_path):
    rng = np.random.default_rng(0)
    drift = np.cumsum(rng.normal(size=6000)) + rng.normal(size=6000)
    spec = {"kind": "alarm", "sensor": {"rate_hz": 1}, "goal": {"false_alarms": "1/month"}}
    save(design(spec | {"normal": {"recordings": [drift]}}), path := tmp_path / "drift.json")
    is_later = np.arange(600) >= 300
    for pause_s, has_alarm in ((0, True), (3600, False)):
        rows = np.column_stack([np.arange(600) + pause_s * is_later, drift[:600] + 50 * is_later])
        log = write_log(tmp_path / "a.csv", rows, "time_s,load")
        assert bool(motewatch("replay", path, log, "--json").objects) == has_alarm
        (result,) = motewatch("evaluate", path, "--normal", log, "--json").objects
        assert result["false_alarm_count"] == has_alarm
        assert motewatch("report", path, log).status == 0
        assert ("No alarms" in path.with_suffix(".html").read_text("utf-8")) != has_alarm
