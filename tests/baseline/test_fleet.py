"""One design keeps its target, and detects faults, on units that it has never seen."""

import numpy as np
import pytest

import motewatch as api
from motewatch.common.errors import InputError
from motewatch_core.baseline_kernels import sum_powers
from tools.baseline_fleet import evaluate_fan, evaluate_units, mount_sensor


@pytest.mark.parametrize("name", ["pump", "blower", "thermometer"])
def test_twenty_units_keep_target_and_detect_their_fault(machines, name):
    machine, design = machines(name)
    result = evaluate_units(machine, design, np.random.default_rng(3), 20, 20_000)
    assert not result.unlearned_files
    assert result.learning_sample_count < 1.5 * 20 * machine.learning_rows
    assert result.false_alarm_count == 0  # the target allows 0.3 on average
    assert result.alarm_time_fraction < 0.001
    assert result.detected_count >= 19


def test_remounted_fan_is_quiet_and_added_weight_is_detected(shared):
    remounted, weighted = evaluate_fan(shared / "data" / "fan").values()
    assert (remounted.learning_sample_count, remounted.false_alarm_count) == (12_000, 0)
    assert (weighted.false_alarm_count, weighted.detected_count) == (0, 1)


def test_total_power_matches_floating_point():
    inputs = np.random.default_rng(0).integers(10_000, 26_000, (3, 2000))
    values = np.append(inputs, np.zeros(2000, int)).tolist()
    sum_powers(values, range(0, 8000, 2000), [10, 9, 3, 0, 0, 0, 1, 700, 2, 50], [], 0, 2000)
    expected = 1024 * np.log2((2 ** ((inputs - [[0], [700], [50]]) / 1024)).sum(axis=0))
    assert np.abs(values[6000:] - expected).max() < 12


def list_events(design, samples):
    return [
        (event.sample, event.fields.get("reason") or event.decision or event.fields["event"])
        for event in api.replay(design, samples)
    ]


@pytest.mark.parametrize(
    ("reason", "disturb"),
    [
        ("unsteady", lambda samples: samples + 20 * (np.arange(2000) > 1300)),
        ("unsteady", lambda samples: (samples - 18.3) * np.repeat([1, 4], 1000) + 18.3),
        ("far from the design", lambda samples: (samples - 18.3) * 5),
        ("far from the design", lambda samples: samples + 90),
    ],
    ids=["step", "noise", "gain", "offset"],
)
def test_abnormal_period_is_rejected_and_repeated(thermometer, reason, disturb):
    design, generate_samples = thermometer
    samples = generate_samples(5000)
    samples[:2000] = disturb(samples[:2000])
    events = list_events(design, samples)
    learning, learned = "baseline_learning", "baseline_learned"
    assert events == [(1, learning), (2000, reason), (2001, learning), (4000, learned)]


def test_stuck_period_is_rejected_at_once(thermometer):
    design, generate_samples = thermometer
    samples = generate_samples(6000)
    samples[500:1500] = samples[500]
    events = api.replay(design, samples)
    assert events[1].fields == {"event": "baseline_rejected", "reason": "stuck"}
    assert events[1].sample < 700
    assert events[-1].fields == {"event": "baseline_learned"}
    assert events[-1].sample > 3400


@pytest.mark.parametrize(
    ("reason", "amplitudes"), [("far from the design", [0.2, 0.2]), ("unsteady", [1, 2.5])]
)
def test_abnormal_vibration_is_rejected(machines, reason, amplitudes):
    machine, design = machines("pump")
    rng = np.random.default_rng(4)
    rows = (machine.generate(rng, 4000, 4000) - [0, 0, 1]) * np.repeat(amplitudes, 2000)[:, None]
    rows = mount_sensor(rows, rng, 0.2, has_axis_gains=False)
    assert list_events(design, rows)[1:] == [(4000, reason)]


def test_commands_learn_at_the_start_of_each_log(motewatch, thermometer, tmp_path):
    _, generate_samples = thermometer
    normal, unit, short, path = (tmp_path / name for name in ("a.csv", "b.csv", "c.csv", "d.json"))
    np.savetxt(normal, generate_samples(4000, 1, 0))
    np.savetxt(unit, generate_samples(1500))
    np.savetxt(short, generate_samples(300))
    options = "--normal", normal, "--rate", 1, "--false-alarms", "1/week", "-o", path
    assert motewatch("design", *options, "--learn", "10min").status == 0
    assert motewatch("verify", path).status == 0
    events = motewatch("replay", path, unit, unit, "--json").objects
    assert [(event["sample"], event["event"]) for event in events] == 2 * [
        (1, "baseline_learning"),
        (600, "baseline_learned"),
    ]
    [result] = motewatch("evaluate", path, "--normal", unit, short, "--json").objects
    assert (result["learning_sample_count"], result["unlearned_files"]) == (900, [str(short)])
    assert motewatch("report", path, unit, "-o", tmp_path / "report.html").status == 0


@pytest.mark.parametrize(
    ("learn", "tables"),
    [
        ("10 samples", {}),
        ("1e12 samples", {}),
        ("60s", {}),  # the rate is not known
        ("500 samples", {"fault": {"above": 9}}),
        ("500 samples", {"kind": "monitor"}),
    ],
)
def test_invalid_learning_goal_raises_input_error(learn, tables):
    normal = {"recordings": [np.random.default_rng(0).normal(size=1000)]}
    goal = {"false_alarms": "1/1e5 samples", "learn": learn}
    with pytest.raises(InputError, match=r"goal\.learn"):
        api.design({"kind": "alarm", "normal": normal, "goal": goal} | tables)


def test_digital_input_keeps_its_levels_after_learning():
    rng = np.random.default_rng(0)
    samples = 1.0 * (rng.random(23_000) < 0.2)
    goal = {"false_alarms": "1/1e6 samples", "learn": "500 samples"}
    design = api.design({"kind": "alarm", "normal": {"recordings": [samples[:3000]]}, "goal": goal})
    events = list_events(design, np.append(samples[3000:], np.ones(100)))
    assert [name for _, name in events] == ["baseline_learning", "baseline_learned", "alarm"]
    assert events[-1][0] > 20_000
