from array import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import motewatch
from motewatch.playback import Player
from motewatch.playback.detector_config import _encode_labels, build_detector_config
from motewatch.playback.front_end import extract_feature_values, with_front_end
from motewatch.schema.design import Outcomes
from motewatch.schema.signal import Scale, Signal
from motewatch_core import image
from motewatch_core.detector import Detector
from motewatch_core.labels import OutcomeLabels
from motewatch_core.library import decode_label
from motewatch_core.quantizer import INVALID_CODE, Quantizer
from tests.specs import LEVEL_ALARM, SENSOR, build_recordings_spec, replace_tables

FORMULAS = {
    "mean": lambda blocks: blocks.mean(axis=1),
    "difference": lambda blocks: blocks[:, 1] - blocks[:, 0],
    "absolute_difference": lambda blocks: np.abs(blocks[:, 1] - blocks[:, 0]),
    "spread": lambda blocks: np.abs(blocks - blocks.mean(axis=1, keepdims=True)).mean(axis=1),
}


@pytest.mark.parametrize("axes", [1, 3])
@pytest.mark.parametrize("top", [255, 65535])
@pytest.mark.parametrize(
    ("name", "block"),
    [("mean", 5), ("difference", 2), ("absolute_difference", 2), ("spread", 4), ("spread", 64)],
)
def test_extractor_matches_formula_summed_over_channels(name, block, top, axes):
    scale = Scale(offsets=(-3.0,) * axes, step=0.5, top=top)
    signal = with_front_end(Signal(scale=scale), name, block)
    codes = np.random.default_rng(0).integers(top // 3, 2 * top // 3, (50 * block + 1, axes))
    blocks = (codes[:-1] * 0.5 - 3).reshape(50, block, axes)
    (features,) = extract_feature_values(signal, [codes.astype(np.uint16)])
    tolerance = signal.feature_scale.step + axes * scale.step / 16
    assert np.abs(features - FORMULAS[name](blocks).sum(axis=1)).max() <= tolerance


@pytest.fixture(scope="module")
def vibration_alarm():
    rng = np.random.default_rng(0)
    normal, fault = rng.normal(0, 1, (4000, 2)), rng.normal(0, 3, (1000, 2))
    choices = {"front_end": "spread", "block": 8}
    return motewatch.design(build_recordings_spec([normal], [fault], 1e6, choices=choices))


@given(split_indices=st.lists(st.integers(0, 7000), max_size=12))
def test_decisions_do_not_depend_on_splits_within_blocks(vibration_alarm, split_indices):
    samples = (
        np.random.default_rng(1).normal(size=(7000, 2)) * np.repeat([1, 3] * 3 + [1], 1000)[:, None]
    )
    player = Player(vibration_alarm)
    chunked_decisions = [
        decision
        for chunk in np.split(samples, sorted(split_indices))
        for decision in player.play(chunk)
    ]
    assert chunked_decisions == motewatch.replay(vibration_alarm, samples)
    assert len(chunked_decisions) >= 4
    assert all(decision.sample % 8 == 0 for decision in chunked_decisions)


@pytest.fixture(scope="module")
def mean_alarm():
    return motewatch.design(replace_tables(LEVEL_ALARM, sensor=SENSOR | {"stuck_after": 50}))


def replay_events(design, samples):
    return [
        (decision.sample, *decision.fields.values())
        for decision in motewatch.replay(design, samples)
    ]


def test_failed_read_is_event_and_not_counted_as_sample(mean_alarm):
    samples = np.r_[0.2, 0.21, np.nan, np.inf, 0.2, 0.21]
    assert replay_events(mean_alarm, samples) == [
        (2, "sensor_fault", "not a number"),
        (3, "sensor_recovered"),
    ]


@given(split_index=st.integers(0, 130))
def test_stuck_sensor_and_recovery_are_each_reported_once(mean_alarm, split_index):
    samples = np.r_[np.tile([0.2, 0.21], 10), np.full(100, 0.19), np.tile([0.2, 0.21], 5)]
    player = Player(mean_alarm)
    decisions = [*player.play(samples[:split_index]), *player.play(samples[split_index:])]
    assert [(decision.sample, *decision.fields.values()) for decision in decisions] == [
        (71, "sensor_fault", "stuck"),
        (121, "sensor_recovered"),
    ]


@given(value=st.integers(-500, 1500), step=st.integers(1, 7))
def test_integer_and_float_quantization_agree(value, step):
    scale = Scale(offsets=(-100.0,), step=step, top=200)
    quantizer = Quantizer(scale.model_dump(mode="json"))
    expected = min(max(int(np.floor((value + 100) / step + 0.5)), 0), 200)
    assert quantizer.quantize(value, 0) == quantizer.quantize(float(value), 0) == expected
    assert scale.quantize_readings(np.array([[float(value)]]))[0, 0] == expected
    assert quantizer.quantize(float("nan"), 0) == INVALID_CODE


def test_samples_beyond_scale_raise_alarm_then_out_of_range(mean_alarm):
    decisions = replay_events(mean_alarm, np.random.default_rng(0).normal(5, 1, 100).clip(2))
    assert [event[1:] for event in decisions] == [("alarm",), ("sensor_fault", "out of range")]


@pytest.mark.parametrize("design_fixture", ["mean_alarm", "vibration_alarm"])
@pytest.mark.parametrize(("row_count", "available_rows"), [(17, 64), (16, 15), (-1, 16)])
def test_feed_out_of_bounds_raises_value_error(request, design_fixture, row_count, available_rows):
    detector = Detector(
        build_detector_config(request.getfixturevalue(design_fixture)), lambda *_: None, 16
    )
    with pytest.raises(ValueError, match="row_count"):
        detector.feed(array("H", range(available_rows * detector.channel_count)), row_count)
    detector.feed(array("H", range(16 * detector.channel_count)), 16)
    assert detector.sample_count == 16


def test_labels_of_many_channels_store_each_part_once():
    labels = [
        {"decision": "alarm", "direction": direction, "channel": channel, "feature": feature}
        for channel in [*(f'bearing, "feature": {index}' for index in range(60)), 61, 62, 63, 64]
        for feature in ("level", "variation", "step", "slope", "residual from other channels")
        for direction in ("rise", "fall")
    ] + [{"decision": "clear"}]
    settings = _encode_labels(Outcomes(labels))
    decoder = OutcomeLabels(settings)
    assert [decode_label(decoder, outcome, 0) for outcome in range(len(labels))] == labels
    assert len(image.pack(settings)) < 8 * len(labels)
