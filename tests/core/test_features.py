"""Each feature kernel against its formula, and all of them on MicroPython against replay."""

import json

import numpy as np
import pytest

import motewatch
from motewatch.boards.library_files import build_core_files, build_design_files
from motewatch.features.graph import FeatureGraph
from motewatch.playback import Player
from motewatch.schema.features import (
    MAX_CODE,
    MAX_COEFFICIENT,
    ZERO_CODE,
    BlockMean,
    BlockVariation,
    Distance,
    LinearCombination,
    ModeResiduals,
    PredictionResidual,
    ScaledChannel,
)
from tests.specs import build_recordings_spec
from tools.signals import generate_ar1

RANDOM_CODES = np.random.default_rng(0).integers(MAX_CODE + 1, size=(4096, 2))
FULL_SCALE_CODES = np.tile([[0, MAX_CODE], [MAX_CODE, 0]], (2048, 1))
for_each_input = pytest.mark.parametrize("codes", [RANDOM_CODES, FULL_SCALE_CODES])


def compute_outputs(extractor, codes):
    """Return an extractor's outputs, where feature i is column i of `codes`."""
    graph = FeatureGraph([np.ascontiguousarray(codes, np.uint16)], [])
    for channel in range(codes.shape[1]):
        graph.add_extractor(ScaledChannel(channel=channel, center=ZERO_CODE, gain=1, shift=0))
    return np.squeeze([feature.values for feature in graph.evaluate_extractor(extractor)])


@for_each_input
def test_scaled_channel_is_amplified_and_clamped(codes):
    outputs = compute_outputs(ScaledChannel(channel=1, center=30_000, gain=24, shift=4), codes)
    expected = (ZERO_CODE + np.floor((codes[:, 1] - 30_000) * 1.5)).clip(0, MAX_CODE)
    assert np.array_equal(outputs, expected)


@for_each_input
@pytest.mark.parametrize("shift", [2, 12])
def test_block_mean_and_variation_match_their_formulas(codes, shift):
    blocks = codes[:, 0].reshape(-1, 1 << shift)
    means = compute_outputs(BlockMean(sources=(0,), shift=shift), codes)
    assert np.abs(means - blocks.mean(axis=1)).max() <= 0.5
    variations = compute_outputs(BlockVariation(sources=(0,), shift=shift, floor=3), codes)
    expected = np.log2((3 + np.abs(np.diff(blocks))).sum(axis=1))
    assert np.abs(variations / 2048 - expected).max() < 0.01


def test_prediction_residual_follows_an_exponentially_weighted_mean():
    codes = RANDOM_CODES[:, :1] // 8
    residuals = compute_outputs(PredictionResidual(sources=(0,), smoothing_shift=3), codes)
    prediction, expected = float(codes[0, 0]), []
    for code in codes[:, 0]:
        expected.append(code - prediction)
        prediction += (code - prediction) / 8
    assert np.abs(residuals - ZERO_CODE - expected)[100:].max() <= 1.1


def test_prediction_ignores_outliers_and_accepts_a_step_after_the_hold():
    codes = np.array([900, 100, 100, 100, 900, 100, 500, 500, 500, 500, 500, 500])[:, None]
    gates = ZERO_CODE - 50, ZERO_CODE + 50
    extractor = PredictionResidual(sources=(0,), smoothing_shift=1, gates=gates, hold_count=3)
    residuals = compute_outputs(extractor, codes) - ZERO_CODE
    assert residuals.tolist() == [0, 0, 0, 0, 800, 0, 400, 400, 400, 0, 0, 0]


@for_each_input
def test_multichannel_features_match_their_formulas(codes):
    weights = np.array([MAX_COEFFICIENT, -5000])
    extractor = LinearCombination(sources=(0, 1), centers=(0, 9), weights=tuple(weights), shift=9)
    expected = (ZERO_CODE + (codes - [0, 9]) @ weights / 2**16).clip(0, MAX_CODE)
    assert np.abs(compute_outputs(extractor, codes) - expected).max() <= 1.01

    modes = np.array([[[1000, 128], [2000, 64]], [[50_000, 32], [40_000, 256]]])
    residuals = (codes[:, None] - modes[:, :, 0]) * modes[:, :, 1] >> 8
    nearest = residuals[np.arange(len(codes)), np.abs(residuals).sum(axis=2).argmin(axis=1)]
    outputs = compute_outputs(ModeResiduals(sources=(0, 1), modes=modes.tolist()), codes)
    assert np.array_equal(outputs.T, (ZERO_CODE + nearest).clip(0, MAX_CODE))

    extractor = Distance(sources=(0, 1), coefficients=((0, 16), (ZERO_CODE, 64)), shift=9)
    deviations = ((codes - [0, ZERO_CODE]) * [16, 64] >> 8).clip(-4095, 4095)
    assert np.array_equal(compute_outputs(extractor, codes), (deviations**2).sum(axis=1) >> 9)


def generate_plant(rng, count):
    """Return two related channels, one that switches, and one that drifts, as integers."""
    load = 200 * generate_ar1(rng, count, 0.98)
    switched = 3000 * (np.arange(count) % 40 < 15)
    columns = [load, -2 * load, switched, np.cumsum(5 * rng.normal(size=count))]
    return (np.column_stack(columns) + 10 * rng.normal(size=(count, 4))).round()


@pytest.fixture(scope="module")
def plant():
    """A design with every extractor, and samples with a fault in each channel in turn."""
    rng = np.random.default_rng(1)
    design = motewatch.design(build_recordings_spec([generate_plant(rng, 4000)], period=1e5))
    samples = generate_plant(rng, 1600)
    for channel, start in enumerate((100, 400, 700, 1000)):
        samples[start : start + 30, channel] += 600
    return design.model_copy(update={"name": "plant"}), samples


def test_each_fault_is_named_by_its_channel_however_the_samples_are_split(plant):
    design, samples = plant
    names = {extractor.name for extractor in design.rule.extractors}
    assert names >= {"mean", "variation", "prediction", "combination", "modes", "distance"}
    decisions = motewatch.replay(design, samples)
    assert [item.decision for item in decisions] == ["alarm", "clear"] * 4
    assert [item.fields["channel"] for item in decisions[4::2]] == [3, 4]
    assert {item.fields["channel"] for item in decisions[:4:2]} <= {1, 2}  # two cannot tell
    player, splits = Player(design), np.sort(np.random.default_rng(2).integers(1600, size=200))
    assert [item for part in np.split(samples, splits) for item in player.play(part)] == decisions


PROGRAM = """
import json, micropython
from motewatch_core import load_detector
detector, samples = load_detector("plant.bin"), json.load(open("plant.json"))
counts, event, sample, index = [0] * 20, None, None, 0
micropython.heap_lock()
for sample in samples:
    event = detector.update_sample(sample)
    if event:
        counts[index], counts[index + 1] = event.sample, detector.algorithm.outcome
        index += 2
micropython.heap_unlock()
print(counts[:index], list(detector.algorithm.state))
"""


def check_board_output(output, design, samples):
    player, expected = Player(design), []
    for row in samples:
        for decision in player.play(row[None]):
            expected += [decision.sample, player.detector.algorithm.outcome]
    assert output.strip() == f"{expected} {list(player.detector.algorithm.state)}"


def build_files(design, samples):
    rows = json.dumps(samples.astype(int).tolist()).encode()
    return build_core_files() | build_design_files([design]) | {"plant.json": rows}


def test_every_feature_matches_replay_on_micropython_without_allocation(interpreter, plant):
    design, samples = plant[0], plant[1][:500]
    check_board_output(interpreter.run(PROGRAM, build_files(design, samples), {}), design, samples)


@pytest.mark.parametrize("version", ["1.25.0", "1.26.1"])
def test_every_feature_matches_replay_on_rp2040_without_allocation(emulated_pico, plant, version):
    design, samples = plant[0], plant[1][:500]
    board = emulated_pico(version)
    files = build_files(design, samples)  # without the bytecode copies, so the kernels are native
    board.write_files({name: data for name, data in files.items() if "_plain" not in name})
    check_board_output(board.run_script(PROGRAM), design, samples)
