import numpy as np
import pytest

import motewatch
from motewatch import InputError, PromiseError
from tests.specs import build_recordings_spec
from tools.false_alarms import FAMILIES, run_trial
from tools.scenarios.freezer import generate_freezer
from tools.scenarios.trades import TRADE_SCENARIOS
from tools.scenarios.trials import generate_trial, meets_criteria
from tools.signals import generate_ar1


def design_alarm(normal, fault=None, period=1e6, **tables):
    return motewatch.design(build_recordings_spec([normal], fault, period, **tables))


def list_decisions(design, samples):
    return [(item.sample, item.decision) for item in motewatch.replay(design, samples)]


def generate_duty_cycle(rng, count):
    durations = (np.tile([20, 32], count // 30) * rng.uniform(0.75, 1.25, count // 30 * 2)).round()
    is_on = np.repeat(np.arange(len(durations)) % 2 == 0, durations.astype(int))[:count]
    return np.where(is_on, rng.normal(90, 3, count), rng.normal(2, 0.2, count))


@pytest.fixture(scope="module")
def white_normal():
    return np.random.default_rng(0).normal(size=6000)


@pytest.fixture(scope="module")
def white_alarm(white_normal):
    return design_alarm(white_normal)


@pytest.mark.parametrize("name", ["battery_pack", "kiln", "water_meter"])
def test_scenario_meets_its_false_alarm_and_delay_limits(name):
    scenario = TRADE_SCENARIOS[name]
    result = generate_trial(name, scenario, np.random.default_rng(0), 3).evaluate_motewatch()
    assert meets_criteria(scenario, result)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_meets_target_and_detects_a_gross_step(family):
    values = FAMILIES[family](np.random.default_rng(1), 410_000)
    result = run_trial(values, 10_000, 100_000)
    assert result.meets_target
    assert result.step_delay < 300


def test_200_samples_give_a_quiet_design_with_wider_margins(white_normal, white_alarm):
    design = design_alarm(white_normal[:200])
    samples = np.random.default_rng(1).normal(size=100_000)
    samples[-100:] += 4
    [(sample, decision)] = list_decisions(design, samples)
    assert decision == "alarm"
    assert 0 < sample - 99_900 <= 20
    smallest = [item.details["smallest_change"]["rise"] for item in (design, white_alarm)]
    assert smallest[0] > smallest[1]
    with pytest.raises(PromiseError):
        design_alarm(white_normal[:199])


def test_isolated_outliers_raise_no_alarm_and_a_gross_excursion_does(white_alarm):
    samples = np.random.default_rng(2).normal(size=50_000)
    samples[::997] = np.resize([1e4, -1e4, 30], 51)
    samples[-20:] = 30
    assert list_decisions(white_alarm, samples) == [(49_983, "alarm")]


@pytest.mark.parametrize("coefficient", [0, 0.99])
def test_alarm_clears_soon_after_a_long_fault(coefficient):
    rng = np.random.default_rng(3)
    design = design_alarm(generate_ar1(rng, 20_000, coefficient))
    samples = generate_ar1(rng, 8000, coefficient)
    samples[1000:6000] += 20
    (start, first), (end, second) = list_decisions(design, samples)
    assert (first, second) == ("alarm", "clear")
    assert 1000 < start <= 1004
    assert 6000 < end <= 6100


@pytest.mark.parametrize("shift", [0.5, 1, 2, 3])
def test_marginal_fault_does_not_chatter(white_alarm, shift):
    decisions = list_decisions(white_alarm, np.random.default_rng(4).normal(shift, 1, 50_000))
    assert 1 <= len(decisions) <= 5
    assert decisions[-1][1] == "alarm"


def test_fault_in_one_phase_of_a_duty_cycle_is_one_alarm():
    rng = np.random.default_rng(5)
    design, samples = design_alarm(generate_duty_cycle(rng, 6000)), generate_duty_cycle(rng, 3000)
    assert [item[1] for item in list_decisions(design, samples * (1 + (samples > 50) / 3))] == [
        "alarm"
    ]


def test_limit_inside_the_normal_range_detects_a_long_stay_beyond_it():
    rng = np.random.default_rng(6)
    spec = build_recordings_spec([generate_duty_cycle(rng, 6000)]) | {"fault": {"below": 3}}
    design, samples = motewatch.design(spec), generate_duty_cycle(rng, 50_000)
    samples[-500:] = rng.normal(2, 0.2, 500)
    [(sample, _)] = list_decisions(design, samples)
    assert 0 < sample - 49_500 <= design.details["delay"] < 100


@pytest.mark.parametrize("fault", [{"above": 2}, {"recordings": [np.linspace(0.5, 2, 500)]}])
def test_fault_or_limit_keeps_every_chart_of_normal_alone(white_normal, white_alarm, fault):
    def describe_charts(design):
        return {chart.model_copy(update={"feature": 0}) for chart in design.rule.charts}

    design = motewatch.design(build_recordings_spec([white_normal]) | {"fault": fault})
    assert describe_charts(design) >= describe_charts(white_alarm)
    assert design.figures["samples_between_false_alarms"] >= 1e6


def test_fault_that_looks_normal_is_an_error(white_normal):
    with pytest.raises(PromiseError):
        design_alarm(white_normal, [np.random.default_rng(7).normal(size=300)])


def test_delay_goal_is_met_or_refused_with_a_rate_that_meets_it(white_normal):
    fault = [np.random.default_rng(8).normal(1.5, 1, 2000)]

    def design_within(period, within):
        goal = {"false_alarms": f"1/{period} samples", "within": f"{within} samples"}
        return design_alarm(white_normal, fault, goal=goal)

    assert design_within(1e6, 30).details["delay"] <= 30
    with pytest.raises(PromiseError) as error:
        design_within(1e6, 8)
    offered = float(str(error.value).split()[-2].replace(",", ""))
    assert design_within(offered, 8).details["delay"] <= 8


def test_reported_sensitivity_holds_on_new_samples(white_alarm):
    rng = np.random.default_rng(9)
    curve = white_alarm.details["sensitivity"][0]["rise"]
    index = np.searchsorted(curve["sizes"], 0.9)
    trials = [rng.normal(curve["sizes"][index], 1, 2000) for _ in range(15)]
    delay = np.median([list_decisions(white_alarm, samples)[0][0] for samples in trials])
    assert curve["delays"][index] / 2 < delay < curve["delays"][index] * 2


def test_backtest_reports_an_odd_episode_and_design_still_detects(white_normal):
    normal = white_normal.copy()
    normal[3000:3034] += 8
    design = design_alarm(normal)
    assert design.details["backtest"]["false_alarms"] == 1
    assert list_decisions(design, normal) == []
    assert list_decisions(design, np.random.default_rng(10).normal(3, 1, 300))[0][0] < 100


def test_64_channels_in_different_units_share_one_budget_and_name_the_faulty_one():
    rng = np.random.default_rng(11)
    scales = np.geomspace(1e-3, 1e4, 64)
    design = design_alarm(scales * rng.normal(5, 1, (300, 64)), period=1e5)
    assert design.figures["samples_between_false_alarms"] >= 1e5
    samples = rng.normal(5, 1, (5100, 64))
    samples[5000:, 40] -= 4
    [decision] = motewatch.replay(design, scales * samples)
    assert 5000 < decision.sample <= 5020
    assert (decision.fields["channel"], decision.fields["direction"]) == (41, "fall")


def test_tilt_of_a_vibrating_accelerometer_raises_no_alarm_and_imbalance_does():
    rng = np.random.default_rng(12)

    def generate_axes(count, amplitude, gravity):
        angles = 2 * np.pi * 0.047 * np.arange(count)[:, None] + [0, 1.5, 3]
        return gravity + amplitude * np.sin(angles) + 0.01 * rng.normal(size=(count, 3))

    design = design_alarm(generate_axes(20_000, 0.1, [0, 0, 1]), sensor={"rate_hz": 1000})
    assert list_decisions(design, generate_axes(20_000, 0.1, [0.5, 0, 0.87])) == []
    assert list_decisions(design, generate_axes(2000, 0.2, [0, 0, 1]))[0][0] < 500


@pytest.mark.parametrize("key", ["feature", "clip", "stretch", "dependence"])
def test_removed_choice_is_refused_by_name(white_normal, key):
    with pytest.raises(InputError, match=key):
        design_alarm(white_normal, choices={key: 100})


def test_margin_choice_ignores_smaller_shifts(white_normal):
    design, rng = design_alarm(white_normal, choices={"margin": 2}), np.random.default_rng(13)
    assert list_decisions(design, rng.normal(1.9, 1, 20_000)) == []
    assert list_decisions(design, rng.normal(5, 1, 100))[0][0] < 20


def test_fan_with_added_weight_is_detected_from_normal_recordings_alone(shared):
    def load_axes(name):
        return np.loadtxt(shared / "data" / "fan" / f"{name}.csv", delimiter=",")

    halves = [np.array_split(load_axes(name), 2) for name in ("low", "medium")]
    spec = build_recordings_spec([first for first, _ in halves], sensor={"rate_hz": 200})
    design = motewatch.design(spec | {"goal": {"false_alarms": "1/month"}})
    assert [list_decisions(design, second) for _, second in halves] == [[], []]
    pieces = [np.array_split(load_axes(f"{name}_with_coin"), 10) for name in ("low", "medium")]
    delays = [list_decisions(design, piece)[0][0] for piece in pieces[0] + pieces[1]]
    assert np.median(delays) <= 4 * 200


def test_many_short_segments_of_a_slow_signal_keep_the_target():
    rng = np.random.default_rng(14)
    segments = [generate_ar1(rng, 20, 0.99) for _ in range(300)]
    design = motewatch.design(build_recordings_spec(segments, period=2e5))
    samples = generate_ar1(rng, 200_000, 0.99)
    samples[-100:] += 10
    assert [sample > 199_900 for sample, _ in list_decisions(design, samples)] == [True]


@pytest.mark.parametrize(
    ("normal", "fault", "faulty_value"),
    [
        (np.ones(300), {"below": 0.5}, 0),
        (np.full(300, 20), {"below": 19.6}, 19),
        (np.zeros(300), {"above": 0.3}, 0.4),
        (np.zeros(300), {}, 0.4),
        (np.random.default_rng(15).normal(20, 0.01, 300), {"above": 500}, 600),
        (
            np.random.default_rng(16).normal(20, 0.01, 300),
            {"recordings": [np.full(50, 1372)]},
            1372,
        ),
    ],
)
def test_fault_is_detected_on_constant_signals_and_far_outside_the_range(
    normal, fault, faulty_value
):
    design = motewatch.design(build_recordings_spec([normal], period=1e4) | {"fault": fault})
    [(sample, decision)] = list_decisions(design, np.append(normal, np.full(30, faulty_value)))
    assert (sample > 300, decision) == (True, "alarm")


def test_lax_target_passes_its_certificate():
    for seed in range(4):
        normal = (np.random.default_rng(seed).random(400) < 0.4).astype(float)
        assert design_alarm(normal, [np.ones(100)], 100).details["delay"] < 20


def test_running_total_is_refused_by_its_column(white_normal):
    total = np.cumsum(np.abs(white_normal))
    with pytest.raises(InputError, match=r"2 only ever rises"):
        design_alarm(np.column_stack([white_normal, total]))


def test_level_that_rises_and_settles_is_not_a_running_total():
    warm_up = np.round(60 - 40 * np.exp(-np.arange(3000) / 100), 1)
    assert list_decisions(design_alarm(warm_up, period=1e7), warm_up) == []


def test_level_that_only_falls_alarms_at_its_lower_limit():
    levels = np.round(900 - np.arange(17_000) / 20)
    spec = build_recordings_spec([levels[:3000]], period=1e7) | {"fault": {"below": 100}}
    sample, decision = list_decisions(motewatch.design(spec), levels)[0]
    assert decision == "alarm"
    assert 0 <= sample - np.argmax(levels <= 100) < 100


@pytest.mark.parametrize("seed", range(2))
def test_level_far_beyond_brief_normal_peaks_is_detected_at_once(seed):
    samples = generate_freezer(np.random.default_rng(seed), 10_080)
    design = design_alarm(samples, period=525_600)
    assert list_decisions(design, samples[:100] + 80)[0] == (3, "alarm")  # with no step to see
