import itertools
import math

import numpy as np
import pytest
from scipy.stats import multinomial

import motewatch
from motewatch import InputError, PromiseError
from tests.specs import LEVEL_ALARM, SENSOR, VARIANCE_TEST, replace_tables

ETA = {"window": 500, "false_alarm_probability": math.exp(-10)}
REFERENCES = {
    0.0850566: VARIANCE_TEST,
    0.0226502: replace_tables(
        VARIANCE_TEST,
        sensor=SENSOR,
        normal={"moments": {"x": 0.3}},
        fault={"moments": {"x": 0.5}},
        goal=ETA,
    ),
    0.250327: replace_tables(
        VARIANCE_TEST,
        sensor=SENSOR,
        normal={"moments": {"x": 0.2, "x^2": 0.05}},
        fault={"moments": {"x": 0.35, "x^2": 0.16}},
        goal=ETA,
    ),
}


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("beta", REFERENCES)
def test_table_of_1_kib_keeps_98_percent_of_optimal_exponent(beta, bits):
    spec = REFERENCES[beta]
    design = motewatch.design(replace_tables(spec, sensor=spec["sensor"] | {"bits": bits}))
    assert design.details["beta_optimal"] == pytest.approx(beta, rel=1e-4)
    assert 0.98 * beta <= design.figures["beta"] <= beta
    assert design.figures["table_bytes"] <= 1024
    assert design.figures["false_alarm_probability"] <= spec["goal"]["false_alarm_probability"]


@pytest.mark.parametrize("window", [20, 60, 200])
def test_exact_worst_case_errors_are_within_bounds(window):
    goal = {"window": window, "false_alarm_probability": math.exp(-0.05 * window)}
    design = motewatch.design(replace_tables(VARIANCE_TEST, goal=goal))
    counts = design.rule.tables[0].compute_counts(4095)[[0, 2047, 2048, 4095]]
    assert counts[1] == counts[2]  # so the two codes beside 0 act as one atom
    splits = np.array(
        [(a, window - a - b, b) for a, b in itertools.product(range(window + 1), repeat=2)]
    )
    splits = splits[splits[:, 1] >= 0]
    is_fault = splits @ counts[[0, 1, 3]] >= design.rule.threshold
    false_alarm = multinomial.pmf(splits[is_fault], window, [0.04999, 0.90002, 0.04999]).sum()
    miss = multinomial.pmf(splits[~is_fault], window, [0.2, 0.6, 0.2]).sum()
    for exact, key in ((false_alarm, "false_alarm_probability"), (miss, "miss_probability")):
        assert design.figures[key] / 100 < exact <= design.figures[key]


def test_any_two_goal_keys_determine_the_third():
    known = motewatch.design(VARIANCE_TEST).figures
    goal = {key: known[key] for key in ("window", "false_alarm_probability", "miss_probability")}
    for unknown in goal:
        requested = {key: value for key, value in goal.items() if key != unknown}
        result = motewatch.design(replace_tables(VARIANCE_TEST, goal=requested)).figures
        assert all(result[key] <= value for key, value in requested.items())
        assert math.log(result[unknown]) == pytest.approx(math.log(goal[unknown]), rel=0.02)


@pytest.mark.parametrize(
    ("tables", "error", "error_key"),
    [
        ({"goal": {"window": 200}}, InputError, "goal: "),
        ({"goal": {"window": 5, "false_alarm_probability": 1e-9}}, PromiseError, "window"),
        ({"goal": ETA | {"miss_probability": 1e-200}}, PromiseError, "goal.miss_probability"),
        ({"fault": {"moments": {"x^2": {"min": 0.05}}}}, PromiseError, "overlap"),
        ({"normal": {"moments": {"x": 0.5, "x^2": 0.2}}}, InputError, r"normal\.moments: .*0\.25"),
        ({"normal": {"moments": {"open('f')": 1}}}, InputError, "normal.moments"),
        ({"normal": {"moments": {"x": "low"}}}, InputError, "normal.moments.x: "),
        ({"sensor": {"bits": 12}}, InputError, "sensor.range"),
    ],
)
def test_invalid_spec_error_names_its_key(tables, error, error_key):
    with pytest.raises(error, match=error_key):
        motewatch.design(replace_tables(VARIANCE_TEST, **tables))


def test_hull_gives_same_exponent_as_equivalent_bounds():
    hull = {"features": ["x", "x^2"], "hull": [[0, 0.02], [0, 0.1], [0, 0.05]]}
    result = motewatch.design(replace_tables(VARIANCE_TEST, normal=hull)).details["beta_optimal"]
    assert result == pytest.approx(0.0850566, rel=1e-4)


UNIVERSAL = replace_tables(
    LEVEL_ALARM, kind="test", fault=None, goal={"window": 50, "false_alarm_probability": 0.3}
)


def test_universal_test_meets_bound_and_reports_direction():
    design = motewatch.design(UNIVERSAL)
    rng = np.random.default_rng(0)
    readings = rng.choice([0.19, 0.6], 500_000, p=[0.94, 0.06])  # a variance just inside the class
    faults = sum(event.decision == "fault" for event in motewatch.replay(design, readings))
    assert 0 < faults <= 0.3 * 10_000
    for mean, direction in ((0.5, "rise"), (0.01, "fall")):
        (event,) = motewatch.replay(design, rng.normal(mean, 0.02, 50))
        assert event.fields == {"decision": "fault", "direction": direction}
    assert design.details["divergence_kept"]["median"] > 0.8


def test_universal_test_rejects_short_window():
    goal = {"window": 3, "false_alarm_probability": 1e-9}
    with pytest.raises(PromiseError, match="window"):
        motewatch.design(replace_tables(UNIVERSAL, goal=goal))
