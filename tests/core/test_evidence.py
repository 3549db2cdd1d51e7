import numpy as np
import pytest

import motewatch
from motewatch.playback.detector_config import build_detector_config
from motewatch_core.detector import Detector
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_core.steps import compute_percent
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, replace_tables


def trace_evidence(design, samples):
    """Return the codes, and the evidence and alarm state after each sample."""
    codes = design.signal.scale.quantize_readings(samples[:, None])[:, 0]
    detector = Detector(build_detector_config(design), lambda *outcome: None, 1)
    trace = []
    for code in codes.tolist():
        detector.feed([code], 1)
        assert detector.last_row[0] == code
        algorithm = detector.algorithm
        trace.append((algorithm.get_evidence_percent(), algorithm.is_alarm_active))
    return codes, trace


def test_alarm_evidence_is_the_cusum_over_its_threshold():
    design = motewatch.design(LEVEL_ALARM)
    codes, trace = trace_evidence(design, np.random.default_rng(0).normal(0.5, 0.05, 300))
    scores = design.rule.tables[0].compute_counts(design.signal.scale.top)[codes]
    total, expected = 0, []
    for score in scores.tolist():
        total = max(total + score, 0)
        expected.append(min(100 * total // design.rule.threshold, 100))
        if expected[-1] == 100:
            break
    assert len(set(expected)) > 3
    assert [percent for percent, _ in trace[: len(expected)]] == expected


@pytest.mark.parametrize(
    ("spec", "fault_mean"),
    [(replace_tables(LEVEL_ALARM, kind="monitor", fault=None), 0.6), (VARIANCE_TEST, 0.9)],
)
def test_evidence_is_100_exactly_during_an_alarm(spec, fault_mean):
    means = np.repeat([0.2, fault_mean], 1000)
    _, trace = trace_evidence(motewatch.design(spec), np.random.default_rng(0).normal(means, 0.05))
    assert {is_active for _, is_active in trace} == {False, True}
    assert all(percent == 100 if is_active else 0 <= percent < 100 for percent, is_active in trace)


@pytest.mark.parametrize(
    ("statistic", "threshold", "expected"),
    [(-5, 10, 0), (5, 10, 50), (MAX_SMALL_INT - 1, MAX_SMALL_INT, 99), (1 << 27, 1 << 29, 25)],
)
def test_percent_is_clamped_and_scaled(statistic, threshold, expected):
    assert compute_percent(statistic, threshold) == expected
