import numpy as np
import pytest

import motewatch
from motewatch import InputError, PromiseError
from motewatch.playback import Player
from tests.specs import LEVEL_ALARM, SENSOR, replace_tables

LOW_ARL_GOAL = {"false_alarms": "1/300 samples"}
MAX_ALARM_TIME_FRACTION = 0.05


def list_alarms(design, readings):
    return [event for event in motewatch.replay(design, readings) if event.decision == "alarm"]


def measure_alarm_time_fraction(design, readings):
    is_in_alarm = np.zeros(len(readings), bool)
    for event in motewatch.replay(design, readings):
        is_in_alarm[event.sample :] = event.decision == "alarm"
    return is_in_alarm.mean()


@pytest.fixture(scope="module")
def level_alarm():
    return motewatch.design(LEVEL_ALARM)


@pytest.fixture(scope="module", params=["known fault", "bank", "monitor"])
def low_arl_design(request):
    changes = {"bank": {"fault": None}, "monitor": {"fault": None, "kind": "monitor"}}
    return motewatch.design(
        replace_tables(LEVEL_ALARM, goal=LOW_ARL_GOAL, **changes.get(request.param, {}))
    )


def test_certified_arl_matches_target(level_alarm):
    year = 365.25 * 86400 * 1000
    assert year <= level_alarm.figures["samples_between_false_alarms"] < 1.001 * year
    assert level_alarm.figures["growth"] >= 0.98 * level_alarm.details["growth_optimal"]
    assert level_alarm.figures["table_bytes"] <= 2 * 1024  # an alarm table and a clearing table


def test_worst_case_delay_is_close_to_its_bound(level_alarm):
    distribution, rng = level_alarm.details["laws"]["fault"], np.random.default_rng(0)
    probabilities = np.array(distribution["weights"]) / sum(distribution["weights"])
    delays = [
        list_alarms(level_alarm, rng.choice(distribution["points"], 100, p=probabilities))[0].sample
        for _ in range(200)
    ]
    assert 0.8 * level_alarm.figures["delay"] < np.mean(delays) <= level_alarm.figures["delay"]


def test_side_opposite_the_fault_raises_no_alarm(level_alarm):
    assert not list_alarms(level_alarm, np.zeros(5000))


def test_heavy_tails_meet_false_alarm_bound(low_arl_design):
    readings = (0.2 + 0.053 * np.random.default_rng(1).standard_t(2.5, 60_000)).clip(0, 1)
    assert abs(readings.mean() - 0.2) < 0.02
    assert 0.007 < np.mean((readings - 0.2) ** 2) < 0.01
    assert len(list_alarms(low_arl_design, readings)) <= len(readings) / 300
    assert measure_alarm_time_fraction(low_arl_design, readings) < MAX_ALARM_TIME_FRACTION


def test_adaptive_adversary_meets_false_alarm_bound(low_arl_design):
    """Each distribution is in the class, and is selected from past readings to raise the CUSUM."""
    distributions = [(0.19, 0.6, 0.06), (0.195, 0.95, 0.0175), (0.16, 0.4, 0.22)]
    rng, readings, run_length = np.random.default_rng(2), [], 0
    for low, high, probability in distributions:
        assert 0.18 <= low + probability * (high - low) <= 0.22
        assert (1 - probability) * (low - 0.2) ** 2 + probability * (high - 0.2) ** 2 <= 0.0102
    for draw in rng.random(60_000):
        low, high, probability = distributions[min(run_length, 2)]
        run_length = run_length + 1 if draw < 0.98 * probability else 0
        readings.append(high if run_length else low)
    raised = len(list_alarms(low_arl_design, readings))
    assert raised <= len(readings) / 300
    assert measure_alarm_time_fraction(low_arl_design, readings) < MAX_ALARM_TIME_FRACTION
    assert raised or low_arl_design.kind == "monitor"  # which must first learn what to look for


NOISE = {"x": 0.5, "(x - 0.5)^2": {"max": 0.03**2}}


@pytest.fixture(scope="module")
def bank_design():
    goal = {"false_alarms": "1/1e6 samples"}
    return motewatch.design(
        replace_tables(LEVEL_ALARM, normal={"moments": NOISE}, fault=None, goal=goal)
    )


@pytest.mark.parametrize(
    ("shift", "scale_factor", "direction"),
    [(1.5, 1, "rise"), (-1.5, 1, "fall"), (0, 3, "wider"), (15, 1, "rise"), (-15, 1, "fall")],
)
def test_bank_detects_and_names_each_change(bank_design, shift, scale_factor, direction):
    rng = np.random.default_rng(3)
    runs = [
        list_alarms(bank_design, 0.5 + 0.03 * rng.normal(shift, scale_factor, 100))[0]
        for _ in range(20)
    ]
    assert sum(event.fields["direction"] == direction for event in runs) >= 15


def test_single_outlier_does_not_trigger_bank(bank_design):
    assert (
        max(map(np.max, bank_design.rule.compute_scores(bank_design.signal)))
        < bank_design.rule.threshold_nats
    )
    assert not any(list(Player(bank_design).play([outlier])) for outlier in (-1e9, 0, 1, 1e9))


def test_smallest_change_is_near_detection_limit(bank_design):
    step, rng = bank_design.details["smallest_change"]["rise"], np.random.default_rng(4)
    assert list_alarms(bank_design, rng.normal(0.5 + 1.3 * step, 0.03, 2000))
    assert not list_alarms(bank_design, rng.normal(0.5 + 0.4 * step, 0.03, 2000))


def test_constant_signal_requires_fault_class():
    constant = replace_tables(
        LEVEL_ALARM,
        sensor=SENSOR | {"range": [0, 4095]},
        normal={"moments": {"x": 100, "(x - 100)^2": 0}},
        fault={"moments": {"x": {"min": 200}}},
    )
    design = motewatch.design(constant)
    assert not list_alarms(design, np.full(1000, 100))
    assert list_alarms(design, np.full(1000, 200))
    with pytest.raises(InputError, match=r"normal\.moments"):
        motewatch.design(replace_tables(constant, fault=None))


@pytest.mark.parametrize(
    ("tables", "error", "error_key"),
    [
        ({"goal": {"false_alarms": "monthly"}}, InputError, "goal.false_alarms"),
        ({"goal": {"false_alarms": "500/s"}}, InputError, "goal.false_alarms"),
        ({"sensor": {"range": [0, 1]}}, InputError, "sensor.rate_hz"),
        ({"fault": {"moments": {"x": {"min": 0.21}}}}, PromiseError, "overlap"),
        ({"normal": None}, InputError, "normal: "),
        ({"kind": "monitor"}, InputError, "fault"),
        ({"goals": {}}, InputError, "goals: "),
    ],
)
def test_invalid_spec_error_names_its_key(tables, error, error_key):
    with pytest.raises(error, match=error_key):
        motewatch.design(replace_tables(LEVEL_ALARM, **tables))
