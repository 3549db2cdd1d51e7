"""The lookup algorithm, against the certified table, on CPython and MicroPython."""

import json

import numpy as np
import pytest
from scipy import stats

import motewatch
from motewatch.playback import Player
from motewatch.playback.detector_config import build_detector_config
from motewatch_core import image
from tests.minimax.test_paper import ROWS, TRIALS, build_estimator_spec

SCALE_ESTIMATOR = build_estimator_spec({"interval": [0.5, 2]}, 0.4, {"family": "normal", "mean": 3})
SCALE_ESTIMATOR["goal"]["window"] = 12
POSITION_ESTIMATOR = build_estimator_spec(
    {"values": [[0, 0], [0, 5], [5, 0], [5, 5], [2, 3]]},
    0,
    {"family": "path_loss", "power": -40, "exponent": 2, "sigma": 4}
    | {"receivers": [[0, 1], [6, 0], [3, 6]]},
    {"range": [-127, 0], "bits": 7},
)
POSITION_ESTIMATOR["goal"]["window"] = 3

SCRIPT = """
import json, micropython
from array import array
from motewatch_core import image
from motewatch_core.detector import Detector

config = image.unpack(open("image", "rb").read())
codes = array("H", open("codes", "rb").read())
counts = array("H", bytes(2 * config["step"]["answers"]))

def count_outcome(detector, outcome):
    counts[outcome] += 1

def feed_with_heap_locked(detector, row_count):
    micropython.heap_lock()
    detector.feed(codes, row_count)
    micropython.heap_unlock()

detector = Detector(config, count_outcome, len(codes))
feed_with_heap_locked(detector, len(codes) // detector.channel_count)
print(json.dumps(list(counts)))
"""


@pytest.mark.parametrize(
    ("spec", "distribution"), [(SCALE_ESTIMATOR, (3, 2)), (POSITION_ESTIMATOR, (-52, 9))]
)
def test_decisions_follow_table_for_any_chunking(spec, distribution):
    design = motewatch.design(spec)
    samples = stats.norm(*distribution).rvs((3000, design.signal.axes), random_state=0)
    player = Player(design)
    chunks = np.split(samples, [1, 2, 13, 14, 500, 1777])
    decisions = [decision for chunk in chunks for decision in player.play(chunk)]
    probabilities = design.rule.to_minimax_table(design.signal).classify_windows(samples)
    decision_indices = [
        design.rule.list_decisions().index(decision.decision) for decision in decisions
    ]
    window = design.figures["window"]
    assert [decision.sample for decision in decisions] == list(range(window, 3001, window))
    assert (probabilities[np.arange(len(decisions)), decision_indices] > 0).all()


def test_randomized_decisions_have_table_probabilities():
    design = motewatch.design(TRIALS)
    expected = design.rule.to_minimax_table(design.signal).classify_windows(np.array([20.0]))[0]
    decisions = [decision.decision for decision in motewatch.replay(design, np.full(20_000, 20))]
    frequencies = [
        decisions.count(decision) / len(decisions) for decision in design.rule.list_decisions()
    ]
    assert np.count_nonzero(expected) > 1
    assert frequencies == pytest.approx(expected, abs=0.012)


def build_rssi_distribution(position):
    distances = np.linalg.norm(
        np.array(POSITION_ESTIMATOR["model"]["receivers"]) - position, axis=1
    )
    return stats.norm(-40 - 20 * np.log10(distances), 4)


@pytest.fixture(
    scope="module",
    params=[
        (ROWS["bounded mean"][0], stats.norm),
        (TRIALS, lambda probability: stats.binom(50, probability)),
        (POSITION_ESTIMATOR, build_rssi_distribution),
    ],
    ids=["bounded mean", "50 trials", "positions"],
)
def worst_case(request):
    spec, distribution = request.param
    design = motewatch.design(spec)
    worst_parameter = design.details["worst_parameter"]
    shape = (30_000 * design.figures["window"], design.signal.axes)
    return (
        design,
        worst_parameter,
        distribution(worst_parameter).rvs(shape, random_state=3).astype(float),
    )


def test_worst_case_error_rate_on_micropython_matches_risk(interpreter, worst_case):
    design, worst_parameter, samples = worst_case
    codes = design.signal.scale.quantize_readings(samples).tobytes()
    counts = json.loads(
        interpreter.run(
            SCRIPT, {"image": image.pack(build_detector_config(design)), "codes": codes}
        )
    )
    distances = np.linalg.norm(np.array(design.rule.centres) - worst_parameter, axis=1)
    error_count = int(np.dot(counts, distances > design.rule.epsilon + 1e-12))
    assert stats.binomtest(error_count, sum(counts), design.figures["risk"]).pvalue > 0.001

    labels = {json.dumps(decision): k for k, decision in enumerate(design.rule.list_decisions())}
    replayed = [
        labels[json.dumps(decision.decision)] for decision in motewatch.replay(design, samples)
    ]
    assert np.bincount(replayed, minlength=len(counts)).tolist() == counts
