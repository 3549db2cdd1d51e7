"""The peers, the tables of the comparison, and the criteria of the scenarios."""

import math

import numpy as np
import pytest

pytest.importorskip("river")
pytest.importorskip("sklearn")

from river.drift import PageHinkley
from scipy.stats import norm

from motewatch.evaluation import Alarm, Evaluation, Fault
from tools import baseline_detectors, compare
from tools.datasets import FAULT, NORMAL, Dataset, label_recording
from tools.scenarios.trades import TRADE_SCENARIOS
from tools.scenarios.trials import meets_criteria


@pytest.fixture(scope="module")
def gaussian():
    """Unit Gaussian noise, where the target allows 20 false alarms; the fault adds 3."""
    noise = np.random.default_rng(0).normal
    tests = [label_recording(noise(size=40_000), NORMAL)]
    tests += [label_recording(noise(3, 1, 500), FAULT) for _ in range(8)]
    return baseline_detectors.Inputs(Dataset("gaussian", 2000, [noise(size=(4000, 1))], [], tests))


@pytest.mark.parametrize("peer", baseline_detectors.PEERS)
def test_peer_spends_its_false_alarms_and_detects_a_shift(gaussian, peer):
    *_, (_, detector) = baseline_detectors.PEERS[peer](gaussian)
    result = baseline_detectors.evaluate_detector(detector, gaussian)
    assert 5 <= result.false_alarm_count <= 20 and result.alarm_time_fraction < 0.01
    assert result.detected_count == 8 and result.median_delay_samples <= 32


def test_threshold_search_finds_gaussian_quantile():
    threshold = baseline_detectors.find_lowest_threshold(lambda k: norm.sf(k) <= 1e-6, 8)
    assert norm.isf(1e-6) <= threshold <= 1.003 * norm.isf(1e-6)


@pytest.mark.parametrize(("delta", "alpha"), [(0.005, 0.9999), (0.5, 1.0)])
def test_compiled_page_hinkley_equals_river(delta, alpha):
    values = np.random.default_rng(0).normal(np.repeat([0, 2, -1, 0], 1000))
    detector, expected = PageHinkley(delta=delta, threshold=6, alpha=alpha), []
    for row, value in enumerate(values.tolist()):
        detector.update(value)
        expected += [row] * detector.drift_detected
    assert len(expected) >= 3
    rows = baseline_detectors.run_page_hinkley(values[:, None], 6.0, 0, delta, alpha)
    assert rows.tolist() == expected


def test_detections_close_together_count_once():
    alarms = baseline_detectors.merge_detections(np.array([9, 19, 59, 499]))
    assert [(alarm.start, alarm.end) for alarm in alarms] == [(10, 61), (500, 501)]


def test_loss_names_the_best_quiet_peer():
    results = {
        ("motewatch", "defaults"): compare.Result(Evaluation(), True, [9, 9]),
        ("noisy", "a"): compare.Result(Evaluation(), False, [1, 1]),
        ("fast", "a"): compare.Result(Evaluation(), True, [2, math.inf]),
        ("fast", "b"): compare.Result(Evaluation(), True, [4, 4]),
    }
    *_, loss, _ = compare.format_tables([], [compare.Comparison("pump", 10, results)])
    assert loss == "| pump | 9 | 4: fast, b |"


@pytest.mark.parametrize(
    ("false_alarm_count", "alarm_fraction", "delays", "expected"),
    [
        (2, 0.009, [100, 100, 900], True),
        (3, 0, [1], False),
        (0, 0.011, [1], False),
        (0, 0, [1, 1, None], False),
        (0, 0, [1, 101, 101], False),
    ],
)
def test_scenario_criteria(false_alarm_count, alarm_fraction, delays, expected):
    scenario = TRADE_SCENARIOS["water_meter"]
    count = 2 * scenario.target_arl
    faults = tuple(Fault(0, 2000, d and Alarm(d, 2000), False, "leak") for d in delays)
    false_alarms = (Alarm(1, 2),) * false_alarm_count
    result = Evaluation(count, int(alarm_fraction * count), false_alarms, faults)
    assert meets_criteria(scenario, result) == expected
