import numpy as np
import pytest

import motewatch as api
from motewatch.synthesis.redesign import ReviewedAlarm, count_repeated_rows, redesign

GOAL = {"false_alarms": "1/1e6 samples"}


def generate_steps(seed, *stages):
    levels = np.concatenate([np.full(row_count, level) for level, row_count in stages])
    return (levels + np.random.default_rng(seed).normal(0, 0.2, len(levels)))[:, None]


def create_alarm(label, is_true, level, row_count=1000):
    readings = generate_steps(int(label), (20, 500), (level, row_count))
    return ReviewedAlarm(label, label, is_true, [(-503, readings)], end_row=None)


def list_alarm_stages(design, *levels):
    readings = generate_steps(99, *((level, 1000) for level in levels))
    return [
        item.sample // 1000 for item in api.replay(design, readings) if item.decision == "alarm"
    ]


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    """A log whose last 200 rows are labelled as a fault, at 14."""
    path = tmp_path_factory.mktemp("logs") / "tank.csv"
    rows = np.hstack([generate_steps(0, (20, 5000), (14, 200)), np.arange(5200)[:, None] >= 5000])
    np.savetxt(path, rows, ["%.4f", "%d"], ",", header="depth (m),state", comments="")
    return path


@pytest.fixture(scope="module")
def design(log_path):
    logs = {"labelled": log_path, "label": "state", "column": "depth"}
    return api.design({"kind": "alarm", "logs": logs, "sensor": {"pin": 26}, "goal": GOAL})


def test_labelled_design_keeps_its_columns_sensor_and_faults(design):
    overrides = {"goal": {"false_alarms": "1/1e7 samples"}}
    new = redesign(design, [create_alarm("1", False, 23)], overrides).design
    assert (new.signal.columns, new.signal.unit, new.signal.source.pin) == (("depth",), "m", 26)
    assert new.figures["samples_between_false_alarms"] >= 1e7
    assert list_alarm_stages(design, 20, 23, 20, 14) == [1, 3]
    assert list_alarm_stages(new, 20, 23, 20, 14) == [3]


def test_contradictory_verdicts_raise_promise_error(design):
    with pytest.raises(api.PromiseError, match=r"alarm\(s\) 2"):
        redesign(design, [create_alarm("1", False, 23), create_alarm("2", True, 23)], {})


def test_true_alarm_of_a_limit_is_checked_and_not_added(log_path):
    spec = {"logs": {"column": "depth", "where": "state=0"}, "normal": {"recordings": log_path}}
    design = api.design({"kind": "alarm", "fault": {"above": 25}, "goal": GOAL} | spec)
    result = redesign(design, [create_alarm("1", True, 26)], {})
    assert (result.design.rule, result.undetected_true_alarms) == (design.rule, [])


def test_short_snapshot_is_not_extended_beyond_its_alarm(design):
    segments = create_alarm("1", False, 23, row_count=23).segments
    counts = [
        count_repeated_rows(design, ReviewedAlarm("1", "1", False, segments, end_row))
        for end_row in (20, 50, None)
    ]
    slowest_block = max(map(design.rule.get_block_length, design.rule.charts))
    assert counts == [0, 30, 8 * slowest_block - 20]
