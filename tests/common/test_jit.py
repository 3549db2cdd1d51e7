from pathlib import Path

import numpy as np
import pytest

import motewatch
from motewatch.common import jit
from tests.specs import build_recordings_spec

EXAMPLES = Path(motewatch.__file__).parent / "examples"


def replay_with_and_without_jit(monkeypatch, design, readings):
    results = []
    for min_iterations in (np.inf, 0):
        monkeypatch.setattr(jit, "MIN_JIT_ITERATIONS", min_iterations)
        jit.load_compiled_kernels.cache_clear()
        results.append(motewatch.replay(design, readings))
    assert jit.load_compiled_kernels.cache_info().currsize
    jit.load_compiled_kernels.cache_clear()
    return results


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("front_end", ["mean", "difference", "absolute_difference", "spread"])
def test_compiled_front_ends_match_interpreted_ones(monkeypatch, front_end, axes):
    rng = np.random.default_rng(0)
    recordings = [rng.normal(0, 1, (3000, axes))], [rng.normal(3, 6, (1000, axes))]
    design = motewatch.design(
        build_recordings_spec(*recordings, 1e3, choices={"front_end": front_end})
    )
    faulty = np.repeat(rng.random(40) < 0.5, 200)[:, None]
    readings = rng.normal(3 * faulty, 1 + 5 * faulty, (len(faulty), axes))
    readings[1000:1500] = 0.5
    interpreted, jit_compiled = replay_with_and_without_jit(monkeypatch, design, readings)
    assert interpreted == jit_compiled
    assert {"alarm", "clear", None} == {event.decision for event in interpreted}


def test_compiled_graded_table_matches_interpreted_one(monkeypatch):
    design = motewatch.design(EXAMPLES / "motor_test.toml")
    interpreted, jit_compiled = replay_with_and_without_jit(
        monkeypatch, design, np.random.default_rng(0).normal(1.7, 0.7, 20_000)
    )
    assert interpreted == jit_compiled
    assert {"normal", "fault"} == {event.decision for event in interpreted}


def test_compiled_kernel_rejects_a_non_contiguous_buffer():
    values, offsets = np.zeros(8, np.uint16), np.zeros(1, np.int32)
    scale_channels = jit.load_compiled_kernels("feature_kernels").scale_channels
    with pytest.raises(ValueError, match="contiguous"):
        scale_channels(values, offsets, values, values[::2], 0, 4, 1)
