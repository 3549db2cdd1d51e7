import numpy as np
import pytest

import motewatch
from motewatch import InputError, PromiseError
from motewatch.cli import main
from tests.synthesis.test_monitor import SIGNALS

STATIONARY = ["white", "autocorrelated", "heavy_tailed"]
WINDOW_COUNT = 1000


def design_test(normal, faults=(), **goal):
    spec = {"kind": "test", "normal": {"recordings": [normal]}, "goal": goal}
    return motewatch.design(spec | ({"fault": {"recordings": faults}} if faults else {}))


def measure_fault_fraction(design, readings):
    decisions = [event.decision for event in motewatch.replay(design, readings)]
    assert len(decisions) == len(readings) // design.figures["window"]
    return decisions.count("fault") / len(decisions)


@pytest.mark.parametrize("name", STATIONARY)
def test_both_error_probabilities_hold_on_new_data(name, tmp_path):
    rng, generate = np.random.default_rng(0), SIGNALS[name]
    goal = {"false_alarm_probability": 0.02, "miss_probability": 0.02}
    design = design_test(generate(rng, 40_000), [generate(rng, 40_000) + 2], **goal)
    motewatch.save(design, tmp_path / "test.json")
    design = motewatch.load(tmp_path / "test.json")
    assert all(design.figures[key] <= probability for key, probability in goal.items())
    assert design.figures["window"] <= (1500 if name == "autocorrelated" else 30)
    count = WINDOW_COUNT * design.figures["window"]
    assert measure_fault_fraction(design, generate(rng, count)) <= 0.02
    assert measure_fault_fraction(design, generate(rng, count) + 2) >= 0.98


@pytest.mark.parametrize("name", STATIONARY)
def test_without_fault_recordings_detects_shifts_and_meets_false_alarm_probability(name):
    rng, generate = np.random.default_rng(1), SIGNALS[name]
    design = design_test(generate(rng, 20_000), window=200, false_alarm_probability=0.01)
    assert design.figures["false_alarm_probability"] <= 0.01
    assert design.figures["miss_probability"] is None
    assert measure_fault_fraction(design, generate(rng, 200 * WINDOW_COUNT)) <= 0.01
    for shift in (-4, 4):
        assert measure_fault_fraction(design, generate(rng, 10_000) + shift) >= 0.9


def test_faults_in_several_directions_are_named():
    rng = np.random.default_rng(2)
    faults = {"rise": (3, 1), "fall": (-3, 1), "wider": (0, 3)}
    recordings = [rng.normal(*fault, 2000) for fault in faults.values()]
    design = design_test(rng.normal(size=20_000), recordings, window=101, miss_probability=1e-3)
    assert design.figures["miss_probability"] <= 1e-3
    assert design.figures["false_alarm_probability"] < 1e-3
    for direction, fault in faults.items():
        decisions = motewatch.replay(design, rng.normal(*fault, 101 * 20))
        assert {event.fields["direction"] for event in decisions} == {direction}


def test_digital_input_that_stays_high_is_a_fault():
    rng = np.random.default_rng(5)
    goal = {"false_alarm_probability": 1e-3, "miss_probability": 1e-3}
    design = design_test(rng.binomial(1, 0.05, 5000), [np.ones(500)], **goal)
    assert design.figures["window"] < 20
    assert measure_fault_fraction(design, rng.binomial(1, 0.05, 50_000)) <= 1e-3
    assert measure_fault_fraction(design, np.ones(100)) == 1


def test_fault_equal_to_normal_is_infeasible():
    normal, fault = np.random.default_rng(3).normal(size=(2, 3000))
    with pytest.raises(PromiseError, match="goal"):
        design_test(normal, [fault], false_alarm_probability=0.01, miss_probability=0.01)


def test_miss_probability_needs_fault_recordings():
    with pytest.raises(InputError, match="goal"):
        design_test(np.arange(1000.0), window=10, miss_probability=0.01)


def test_command_line_designs_and_reports_a_test_from_a_labelled_log(tmp_path):
    rng, labels = np.random.default_rng(4), np.tile(np.repeat([0, 1], [1500, 300]), 3)
    log, output, page = (str(tmp_path / name) for name in ("log.csv", "test.json", "test.html"))
    rows = np.c_[rng.normal(20, 1 + 3 * labels), labels]
    np.savetxt(log, rows, ["%.3f", "%d"], ",", header="value,label", comments="")
    options = ["--labelled", log, "--label", "label", "--kind", "test", "--window", "64"]
    assert main(["design", *options, "--false-alarm-probability", "1e-4", "-o", output]) == 0
    design = motewatch.load(output)
    assert design.figures["window"] == 64
    assert design.figures["miss_probability"] < 0.1
    assert design.details["backtest"]["false_alarms"] == 0 < design.details["backtest"]["windows"]
    assert main(["report", output, log, "--column", "value", "-o", page]) == 0
