"""Classifiers from labelled recordings, checked on recordings that were not used in the fit."""

from itertools import groupby

import numpy as np
import pytest

import motewatch
from motewatch import InputError, PromiseError, save
from motewatch import design as solve_spec
from motewatch.collector.api import collect_one
from tools.classifier import (
    MACHINE_RATE_HZ,
    MACHINES,
    count_decisions,
    design_classifier,
    measure_error_rate,
    measure_fan,
)


def generate_recordings(seed, level, spread, drift, count=12, length=320):
    rng = np.random.default_rng(seed)
    return [rng.normal(rng.normal(level, drift), spread, length) for _ in range(count)]


def build_spec(window=8, **states):
    named = [{"name": name, "recordings": item} for name, item in states.items()]
    return {"kind": "classifier", "hypothesis": named, "goal": {"window": window}}


def test_error_bound_holds_when_means_drift():
    design = motewatch.design(
        build_spec(cold=generate_recordings(0, 0, 1, 1), warm=generate_recordings(1, 4, 1, 1))
    )
    assert design.signal.front_end is None
    assert (
        measure_error_rate(design, "cold", generate_recordings(2, 0, 1, 1, 300, 16))
        <= design.figures["risk"]
        < 0.15
    )
    assert (
        measure_error_rate(design, "warm", generate_recordings(3, 4, 1, 1, 300, 16))
        <= design.figures["risk"]
    )


def test_spread_separates_states_at_new_offset():
    design = motewatch.design(
        build_spec(16, quiet=generate_recordings(0, 0, 1, 0), loud=generate_recordings(1, 9, 4, 0))
    )
    assert (
        measure_error_rate(design, "quiet", generate_recordings(2, 9, 1, 0))
        <= design.figures["risk"]
        < 0.05
    )
    assert (
        measure_error_rate(design, "loud", generate_recordings(3, 0, 4, 0))
        <= design.figures["risk"]
    )


def test_labels_become_hypotheses(tmp_path):
    rows = [
        f"{item:.3f},{label}"
        for label in (0, 1, 2, 0, 1, 2)
        for item in generate_recordings(label, 10 * label, 1, 0)[0]
    ]
    (tmp_path / "log.csv").write_text("\n".join(["level,state", *rows]))
    logs = {"labelled": tmp_path / "log.csv", "column": "level", "label": "state"}
    spec = {"kind": "classifier", "logs": logs}
    decisions = motewatch.replay(motewatch.design(spec), [0, 10, 20])
    assert [item.decision for item in decisions] == ["0", "1", "2"]
    named = [{"name": "off", "label": 0, "max_error": 0.02}, {"name": "on", "label": 2}]
    decisions = motewatch.replay(motewatch.design(spec | {"hypothesis": named}), [0, 20])
    assert [item.decision for item in decisions] == ["off", "on"]
    with pytest.raises(InputError, match="hypothesis wet: "):
        motewatch.design(spec | {"hypothesis": [*named, {"name": "wet"}]})


def test_two_unicode_forms_of_a_label_continue_one_recording(tmp_path):
    labels = ["arre\u0302t"] + ["arr\u00eat"] * 319 + ["marche"] * 320
    values = np.random.default_rng(0).normal(np.repeat([0, 9], 320))
    rows = [f"{value:.3f},{label}" for value, label in zip(values, labels, strict=True)]
    (tmp_path / "log.csv").write_text("\n".join(["level,state", *rows]), encoding="utf-8")
    logs = {"labelled": tmp_path / "log.csv", "column": "level", "label": "state"}
    design = motewatch.design({"kind": "classifier", "logs": logs, "goal": {"window": 8}})
    assert list(design.details["left_out"]["windows"].values()) == [40, 40]


def test_short_recordings_and_failed_reads_are_skipped():
    short_recordings = [np.array([1.0]), np.array([np.nan, 0.5, np.nan])]
    design = motewatch.design(
        build_spec(
            cold=generate_recordings(0, 0, 1, 0) + short_recordings,
            warm=generate_recordings(1, 4, 1, 0),
        )
    )
    assert design.details["left_out"]["windows"] == {"cold": 480, "warm": 480}


def test_too_few_windows_raise_promise_error():
    with pytest.raises(PromiseError, match="warm: 5 windows"):
        motewatch.design(
            build_spec(
                cold=generate_recordings(0, 0, 1, 0), warm=generate_recordings(1, 4, 1, 0, 1, 40)
            )
        )


def test_error_bound_from_2019_holds_in_2020(shared):
    def read_logs(year, state):
        paths = sorted((shared / "data/ble" / year / state).iterdir())
        return [motewatch.read_log(path, [4]).values for path in paths]

    design = motewatch.design(
        build_spec(10, near=read_logs("2019", "near"), far=read_logs("2019", "far"))
    )
    assert design.figures["risk"] < 0.45
    for state in ("near", "far"):
        assert (
            measure_error_rate(design, state, read_logs("2020", state))
            <= design.figures["errors"][state]
        )


@pytest.mark.parametrize("drifting", ["mean", "spread"])
def test_risk_holds_with_one_drifting_recording_of_each_state(drifting):
    length, valid_count, error_rates = 3200, 0, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        walks = rng.normal(0, length**-0.5, (2, 3 * length)).cumsum(axis=1)
        noise = rng.normal(size=walks.shape)
        if drifting == "mean":
            low, high = [[0], [3]] + 0.4 * walks + noise
        else:
            low, high = np.exp([[0], [1.2]] + 0.15 * walks) * noise
        design = motewatch.design(build_spec(16, low=[low[:length]], high=[high[:length]]))
        error_rates.append(
            max(
                measure_error_rate(design, "low", [low[length:]]),
                measure_error_rate(design, "high", [high[length:]]),
            )
        )
        valid_count += error_rates[-1] <= design.figures["risk"] < 0.5
    assert valid_count >= 18
    assert np.median(error_rates) < 0.1


def test_window_unlike_every_state_is_unknown():
    rng = np.random.default_rng(0)
    design = motewatch.design(
        build_spec(32, idle=[rng.normal(0, 1, 6400)], running=[rng.normal(20, 4, 6400)])
    )
    for mean, deviation in [(200, 4), (20, 40), (0, 0.1)]:
        assert count_decisions(design, rng.normal(mean, deviation, 640)) == {"unknown": 20}
    assert count_decisions(design, rng.normal(20, 4, 640)) == {"running": 20}


def test_states_that_differ_on_different_channels_and_units():
    rng = np.random.default_rng(0)
    means = {"off": (20, 0.001), "hot": (60, 0.001), "loaded": (20, 0.002)}

    def generate_rows(mean, count=2000):
        return rng.normal(mean, (1, 0.00002), (count, 2))

    design = motewatch.design(build_spec(5, **{k: [generate_rows(v)] for k, v in means.items()}))
    for name, mean in means.items():
        assert measure_error_rate(design, name, [generate_rows(mean)]) <= design.figures["risk"]
    assert design.figures["risk"] < 0.03
    assert count_decisions(design, generate_rows((60, 0.002), 50)) == {"unknown": 10}


def test_easy_state_is_not_sacrificed_to_hard_ones():
    rng = np.random.default_rng(0)
    means = {"low": 0, "near": 1, "far": 7}
    design = motewatch.design(
        build_spec(1, **{k: [rng.normal(v, 1, 3000)] for k, v in means.items()})
    )
    assert design.figures["risk"] > 0.3
    assert design.figures["errors"]["far"] < design.figures["risk"] / 5


def test_bands_separate_tones_of_equal_variation():
    rng, rate_hz = np.random.default_rng(0), 8000

    def generate_tone(frequency_hz, count=60_000):
        phases = 2 * np.pi * frequency_hz / rate_hz * np.arange(count)
        return 0.5 / np.sin(np.pi * frequency_hz / rate_hz) * np.sin(phases) + rng.normal(
            0, 1, count
        )

    spec = build_spec(1500, slow=[generate_tone(2100)], fast=[generate_tone(2900)])
    design = motewatch.design(spec | {"sensor": {"rate_hz": rate_hz}})
    assert any(item.label.startswith("band") for item in design.rule.inputs)
    assert count_decisions(design, generate_tone(2100, 15_000)) == {"slow": 10}
    assert count_decisions(design, generate_tone(2900, 15_000)) == {"fast": 10}
    assert count_decisions(design, generate_tone(700, 15_000)) == {"unknown": 10}


def test_limit_below_the_evidence_removes_the_gate():
    spec = build_spec(
        1, off=generate_recordings(0, 0, 1, 0, 3), on=generate_recordings(1, 12, 1, 0, 3)
    )
    spec["hypothesis"][0]["max_error"] = 0.002
    design = motewatch.design(spec)
    assert design.figures["errors"]["off"] <= 0.002
    assert [item.decision for item in motewatch.replay(design, [0, 12, -50])] == [
        "off",
        "on",
        "off",
    ]


def test_changes_only_reports_the_first_decision_and_each_change():
    rng = np.random.default_rng(0)
    recorded = build_spec(4, low=[rng.normal(0, 1, 800)], high=[rng.normal(20, 1, 800)])
    modelled = {
        "kind": "classifier",
        "sensor": {"range": [-50, 100]},
        "model": {"family": "normal", "sigma": 1},
        "hypothesis": [{"name": "low", "values": [0]}, {"name": "high", "values": [20]}],
    }
    readings = rng.normal(np.repeat([0, 20, 90, 0], 40), 1)
    for spec in (recorded, modelled):
        every, changes = (
            motewatch.replay(
                motewatch.design(spec | {"goal": {"window": 4, "changes_only": is_set}}), readings
            )
            for is_set in (False, True)
        )
        assert changes == [next(run) for _, run in groupby(every, lambda item: item.decision)]
        assert 3 <= len(changes) < len(every) == 40


def test_saved_design_verifies_exports_and_rejects_an_edit(tmp_path):
    spec = build_spec(a=generate_recordings(0, 0, 1, 0), b=generate_recordings(1, 1, 1, 0))
    motewatch.save(motewatch.design(spec), path := tmp_path / "design.json")
    design = motewatch.load(path)
    assert (
        0.9 * design.figures["risk"] < design.figures["risk_lower_bound"] <= design.figures["risk"]
    )
    _, *rows = design.rule.export_rows(design.signal)
    assert {row[2] for row in rows} == {"a", "b"}
    rule = design.rule.model_copy(update={"unknown_probabilities": (0.5, 0.5)})
    with pytest.raises(PromiseError, match=r"figures\.risk"):
        design.model_copy(update={"rule": rule}).with_checksum().verify()


@pytest.mark.parametrize("window", [None, 200])
def test_fan_speeds_are_recognized_and_a_weight_is_not_the_other_speed(shared, window):
    _, totals = measure_fan(window)
    assert totals["correct"] >= 0.95 * totals["unseen"]
    assert totals["other"] <= 0.05 * totals["weighted"]


@pytest.mark.parametrize(
    ("name", "is_one_reading_enough"),
    [
        ("Means 10 deviations apart", True),
        ("Means 1 deviation apart", False),
        ("Deviations 1 and 1.5", False),
        ("Tones of 47 and 59 Hz", False),
    ],
)
def test_default_window_separates_the_states(name, is_one_reading_enough):
    rng, machines = np.random.default_rng(0), dict(zip("ab", MACHINES[name], strict=True))
    recordings = {state: [generate(rng)] for state, generate in machines.items()}
    design = design_classifier(recordings, rate_hz=MACHINE_RATE_HZ)
    assert (design.figures["window"] == 1) == is_one_reading_enough
    for state, generate in machines.items():
        assert measure_error_rate(design, state, [generate(rng)]) <= min(
            design.figures["risk"], 0.05
        )


def test_unknown_goes_from_a_flashed_board_to_the_store(motewatch, virtual_board, tmp_path):
    rng = np.random.default_rng(0)
    spec = build_spec(10, low=[rng.normal(0, 1, 1000)], high=[rng.normal(20, 1, 1000)])
    spec["goal"]["changes_only"] = True
    save(solve_spec(spec | {"sensor": {"rate_hz": 20}}), path := tmp_path / "states.json")
    (tmp_path / "sensor.py").write_text("def read():\n    return None\n")
    board = virtual_board(rng.normal(np.repeat([0, 90, 20], 50), 1)[:, None])
    flashed = motewatch("flash", path, "--port", board.port, "--sensor", tmp_path / "sensor.py")
    assert flashed.status == 0
    list(collect_one(board.port, tmp_path / "events.db", lambda node: node.sample >= 150, 60))
    events = motewatch("events", "--db", tmp_path / "events.db", "--json").objects
    assert [item["decision"] for item in events if "decision" in item] == ["low", "unknown", "high"]
