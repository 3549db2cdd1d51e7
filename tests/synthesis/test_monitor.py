import math

import numpy as np
import pytest
from scipy.signal import lfilter

import motewatch
from motewatch.playback import Player
from tests.specs import SENSOR, build_recordings_spec


@pytest.fixture(scope="module")
def uniform_monitor():
    """Pandit and Meyn's Figure 8: the first seven moments of the uniform distribution."""
    moments = {f"x^{n}": 1 / (n + 1) for n in range(1, 8)}
    goal = {"false_alarms": "1/1e6 samples"}
    spec = {"kind": "monitor", "sensor": SENSOR, "normal": {"moments": moments}, "goal": goal}
    return motewatch.design(spec)


def run_monitor(design, readings):
    player = Player(design)
    return list(player.play(readings)), player.metric_value


def test_divergence_of_coin_flips_is_within_a_tenth_of_log_10(uniform_monitor):
    decisions, estimate = run_monitor(
        uniform_monitor, np.random.default_rng(0).integers(2, size=2000)
    )
    assert [event.decision for event in decisions] == ["alarm"]
    assert 0.9 * math.log(10) < estimate <= math.log(10)


def test_normal_readings_keep_divergence_and_delay_low(uniform_monitor):
    rng = np.random.default_rng(1)
    normal_readings, flips = rng.random(30_000), rng.integers(2, size=100)
    decisions, estimate = run_monitor(uniform_monitor, normal_readings)
    assert not decisions
    assert estimate < 0.02
    initial_delay = run_monitor(uniform_monitor, flips)[0][0].sample
    assert (
        run_monitor(uniform_monitor, np.r_[normal_readings, flips])[0][0].sample
        - len(normal_readings)
        <= 3 * initial_delay
    )


def test_monitor_from_recordings_reports_divergence_and_direction():
    rng = np.random.default_rng(2)
    design = motewatch.design(build_recordings_spec([rng.normal(20, 1, 5000)], kind="monitor"))
    fault_mean = 17 - design.details["smallest_change"]["fall"]
    decisions, estimate = run_monitor(
        design, np.r_[rng.normal(20, 1, 3000), rng.normal(fault_mean, 1, 1000)]
    )
    assert [(event.decision, event.fields["direction"]) for event in decisions] == [
        ("alarm", "fall")
    ]
    assert 3000 < decisions[0].sample < 3050
    assert estimate > 1 > decisions[0].fields["divergence"] > 0


def generate_autoregression(rng, count, coefficient):
    return lfilter([(1 - coefficient**2) ** 0.5], [1, -coefficient], rng.normal(size=count))


SIGNALS = {
    "white": lambda rng, count: rng.normal(size=count),
    "autocorrelated": lambda rng, count: generate_autoregression(rng, count, 0.95),
    "heavy_tailed": lambda rng, count: rng.standard_t(3, count),
    "drifting": lambda rng, count: rng.normal(size=count) + rng.normal(0, 0.1, count).cumsum(),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_monitor_from_recordings_meets_its_target_and_detects_a_fault(name):
    rng = np.random.default_rng(3)
    training, readings = np.split(SIGNALS[name](rng, 60_000), [10_000])
    design = motewatch.design(build_recordings_spec([training], period=1e5, kind="monitor"))
    design.verify()
    is_drifting = name == "drifting"
    assert design.signal.is_mean_sensitive != is_drifting
    readings[-500:] += rng.normal(0, 3, 500) if is_drifting else 4 * training.std()
    decisions = motewatch.replay(design, readings)
    assert [(event.decision, event.fields["direction"]) for event in decisions] == [
        ("alarm", "wider" if is_drifting else "rise")
    ]
    assert 0 < decisions[0].sample - (len(readings) - 500) < 300


def test_monitor_of_digital_input_detects_more_frequent_pulses():
    rng = np.random.default_rng(4)
    design = motewatch.design(build_recordings_spec([rng.binomial(1, 0.05, 5000)], kind="monitor"))
    decisions = motewatch.replay(design, rng.binomial(1, np.repeat([0.05, 0.7], [20_000, 500])))
    assert [event.decision for event in decisions] == ["alarm"]
    assert 20_000 < decisions[0].sample < 20_200
