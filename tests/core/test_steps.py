import math
from array import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import motewatch
from motewatch.playback import Player
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, replace_tables

SHORT_ARL = {"false_alarms": "1/1000 samples"}


@pytest.fixture(scope="module")
def designs():
    short = {"window": 7, "false_alarm_probability": 0.2}
    return {
        "test": motewatch.design(replace_tables(VARIANCE_TEST, goal=short)),
        "alarm": motewatch.design(replace_tables(LEVEL_ALARM, goal=SHORT_ARL)),
        "bank": motewatch.design(replace_tables(LEVEL_ALARM, goal=SHORT_ARL, fault=None)),
        "monitor": motewatch.design(
            replace_tables(LEVEL_ALARM, kind="monitor", goal=SHORT_ARL, fault=None)
        ),
    }


def generate_mean_shifts(seed, count=3000):
    rng = np.random.default_rng(seed)
    means = np.repeat(rng.choice([0.2, 0.2, 0.6, 0.0], count // 100), 100)
    return (means + rng.normal(0, 0.1, count)).clip(0, 1)


def compute_scores(design, samples):
    codes = design.signal.scale.quantize_readings(samples[:, None])[:, 0]
    return design.rule.tables[0].compute_counts(design.signal.scale.top)[codes]


def test_window_test_compares_window_sums_with_threshold(designs):
    design = designs["test"]
    samples = np.random.default_rng(0).uniform(-1, 1, 7000)
    sums = compute_scores(design, samples).reshape(-1, 7).sum(axis=1)
    expected = np.where(sums >= design.rule.threshold, "fault", "normal")
    decisions = motewatch.replay(design, samples)
    assert [decision.decision for decision in decisions] == expected.tolist()
    assert [decision.sample for decision in decisions] == list(range(7, 7001, 7))
    assert len(set(expected)) == 2


def test_alarm_is_cusum_and_clear_is_cusum_of_negated_scores(designs):
    design, samples = designs["alarm"], generate_mean_shifts(1)
    expected, total, sign = [], 0, 1
    for sample, score in enumerate(compute_scores(design, samples), 1):
        total = max(total + sign * score, 0)
        if total >= design.rule.threshold:
            expected.append((sample, "alarm" if sign > 0 else "clear"))
            total, sign = 0, -sign
    assert len(expected) >= 6
    assert [
        (decision.sample, decision.decision) for decision in motewatch.replay(design, samples)
    ] == expected


@pytest.mark.parametrize("kind", ["test", "alarm", "bank", "monitor"])
@given(split_indices=st.lists(st.integers(0, 600), max_size=12), seed=st.integers(0, 20))
def test_decisions_do_not_depend_on_chunking(designs, kind, split_indices, seed):
    design, samples = designs[kind], generate_mean_shifts(seed, 600)
    player = Player(design)
    chunked_decisions = [
        decision
        for chunk in np.split(samples, sorted(split_indices))
        for decision in player.play(chunk)
    ]
    assert chunked_decisions == motewatch.replay(design, samples)


@pytest.mark.parametrize("kind", ["alarm", "bank", "monitor"])
def test_fault_episode_gives_one_alarm_and_one_clear(designs, kind):
    rng = np.random.default_rng(2)
    means = np.repeat([0.2, 0.6, 0.2], 2000)
    decisions = motewatch.replay(designs[kind], means + rng.normal(0, 0.05, len(means)))
    assert [decision.decision for decision in decisions] == ["alarm", "clear"]
    assert 2000 < decisions[0].sample < 2050
    assert 4000 < decisions[1].sample < 4200


def test_sum_over_longest_window_is_small_integer():
    goal = {"window": 1_000_000, "false_alarm_probability": math.exp(-600)}
    design = motewatch.design(replace_tables(VARIANCE_TEST, goal=goal))
    player = Player(design)
    assert [decision.decision for decision in player.play(np.ones(1_000_000))] == ["fault"]
    assert design.rule.threshold < player.detector.algorithm.max_sum < 2**30


def test_graded_kernel_scores_match_certified_table():
    normal, fault = {"x": 0.2, "x^2": 0.05}, {"x": 0.35, "x^2": 0.16}
    spec = replace_tables(
        VARIANCE_TEST,
        sensor=LEVEL_ALARM["sensor"] | {"range": [-3, 3]},
        normal={"moments": normal},
        fault={"moments": fault},
        goal={"window": 500, "false_alarm_probability": 1e-4},
    )
    design = motewatch.design(spec)
    (table,) = design.rule.tables
    assert len(set(table.layout.shifts)) > 2
    accumulator, codes = Player(design).detector.algorithm.accumulators[0], array("H", range(4096))
    assert [
        accumulator.sum_scores(codes, code, code + 1) for code in codes
    ] == table.compute_counts(4095).tolist()
