from array import array
from pathlib import Path

import numpy as np
import pytest

import motewatch
from motewatch.rules.mixture_monitor import COUNTS_PER_NAT
from motewatch_core import native
from motewatch_core.mixture import MixtureMonitor

SPEC = Path(motewatch.__file__).with_name("examples") / "supply_monitor.toml"
TOTAL_WEIGHT = 1 << 14


@pytest.fixture(scope="module")
def design():
    return motewatch.design(SPEC)


def test_integer_score_is_just_below_log_of_certified_mixture(design):
    """This is the guarantee: the weights are a distribution, and no score is rounded up."""
    settings = design.rule.build_step_config(design.signal)
    monitor = MixtureMonitor(settings, native.load_kernels, 1)
    ratios = np.exp(design.rule.compute_scores(design.signal))
    rng = np.random.default_rng(0)
    runs = np.repeat(rng.integers(1800, 2300, 12), 200)
    codes = np.r_[rng.normal(2048, 30, 1000), rng.integers(0, 4096, 1000), runs, runs[::-1] * 0]
    losses = []
    for code in codes.astype(int):
        weights = np.array(monitor.state[-len(ratios) :]) / TOTAL_WEIGHT
        assert weights.min() > 0
        assert weights.sum() < 1
        score = monitor.sum_scores(array("H", [code]), 0, 1) / COUNTS_PER_NAT
        losses.append(np.log(1 + weights @ (ratios[:, code] - 1)) - score)
    assert min(losses) >= 0
    assert np.mean(losses[:1000]) < 0.01


@pytest.mark.parametrize(
    ("mean", "deviation", "direction"),
    [
        (3.7, 0.03, "rise"),
        (3.4, 0.03, "rise"),
        (6.6, 0.0, "rise"),
        (2.9, 0.03, "fall"),
        (3.2, 0.03, "fall"),
        (3.3, 0.1, "wider"),
    ],
)
def test_direction_is_that_of_the_readings(design, mean, deviation, direction):
    rng, directions = np.random.default_rng(1), []
    for _ in range(20):
        readings = np.r_[rng.normal(3.3, 0.03, 300), rng.normal(mean, deviation, 200)]
        (alarm,) = motewatch.replay(design, readings)
        assert alarm.sample > 300
        directions.append(alarm.fields["direction"])
    # The few readings that reveal a larger spread can all lie on one side.
    assert directions.count(direction) >= (17 if direction == "wider" else 20)


def test_brief_fault_clears(design):
    means = np.repeat([3.3, 3.7, 3.3], [300, 12, 1000])
    decisions = motewatch.replay(design, np.random.default_rng(2).normal(means, 0.03))
    assert [event.decision for event in decisions] == ["alarm", "clear"]
