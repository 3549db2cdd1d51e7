"""Scoring of alarms, checked against hand-counted cases and against `replay`."""

import numpy as np
import pytest
from scipy.stats import chi2, poisson

import motewatch
from motewatch.evaluation import Alarm, Evaluation, score_alarms
from tests.report.conftest import SPECS


def score_labels(labels, *spans):
    """Score alarms on samples labelled "." (normal), "F" (fault) or "?" (neither)."""
    characters = np.array(list(labels))
    return score_alarms([Alarm(*span) for span in spans], characters == ".", characters == "F")


@pytest.mark.parametrize(
    ("spans", "delay", "was_active", "false_alarm_count", "alarm_sample_count"),
    [
        ([], None, False, 0, 0),
        ([(5, 8)], 1, False, 0, 0),
        ([(8, 11)], 4, False, 0, 3),
        ([(9, 10)], None, False, 1, 1),
        ([(4, 12)], None, True, 1, 4),
        ([(2, 4), (6, 7)], 2, False, 1, 2),
        ([(2, 5), (7, 8)], 3, True, 1, 2),
        ([(5, 6), (7, 8)], 1, False, 0, 0),
    ],
)
def test_only_an_alarm_raised_during_the_fault_detects_it(
    spans, delay, was_active, false_alarm_count, alarm_sample_count
):
    result = score_labels("....FFFF....", *spans)
    (fault,) = result.faults
    assert (fault.delay_samples, fault.was_alarm_active) == (delay, was_active)
    assert result.false_alarm_count == false_alarm_count
    assert result.alarm_time_fraction == alarm_sample_count / 8


def test_unlabelled_samples_neither_split_a_fault_nor_count_as_normal():
    result = score_labels("..?FF??FF.F", (3, 3), (8, 9))
    assert [(fault.onset, fault.delay_samples) for fault in result.faults] == [(3, 5), (10, None)]
    assert (result.normal_sample_count, result.false_alarm_count) == (3, 0)


def test_median_delay_is_over_the_detected_faults():
    result = sum(
        (score_labels("F" * 9, *spans) for spans in ([], [], [], [(2, 9)], [(5, 9)])), Evaluation()
    )
    assert (result.fault_count, result.detected_count, result.median_delay_samples) == (5, 2, 3.5)
    assert score_labels("FF").median_delay_samples is None


@pytest.mark.parametrize("count", range(8))
def test_confidence_statements_match_scipy(count):
    result = Evaluation(3000, 0, (Alarm(1, 1),) * count)
    assert result.exceeds_target(1000) == (poisson.sf(count - 1, 3) < 0.05)
    expected = 3000 / (chi2.ppf(0.95, 2 * count + 2) / 2)
    assert result.confirmed_samples_between_false_alarms == pytest.approx(expected)


@pytest.mark.parametrize("name", ["alarm", "monitor", "recorded"])
def test_evaluation_matches_replay_across_failed_reads(name):
    design = motewatch.design(SPECS[name])
    readings = np.random.default_rng(1).normal(0, 0.5, 6000)
    readings[1000:1300] += 3
    readings[4000:4300] += 3
    readings[100:110] = np.nan
    is_fault = np.arange(6000) // 100 == 40
    result = motewatch.evaluate(design, labelled=[(readings, is_fault)])
    samples = [event.sample for event in motewatch.replay(design, readings) if event.decision]
    first_start, first_end, second_start, second_end = samples
    assert [alarm.start for alarm in result.false_alarms] == [first_start]
    assert result.median_delay_samples == second_start - 3990
    assert result.alarm_sample_count == first_end - first_start + second_end - 4090
    assert (result.normal_sample_count, result.sensor_fault_count) == (5890, 1)


@pytest.mark.parametrize(
    "recordings",
    [
        {"normal": np.zeros(10)},
        {"normal": "log.csv"},
        {"normal": [np.zeros((10, 2))]},
        {"normal": [[]]},
        {"fault": [[np.nan]]},
        {"labelled": [np.zeros(10)]},
        {"labelled": [(np.zeros(10), np.zeros(9))]},
    ],
)
def test_invalid_recordings_raise_input_error(recordings):
    with pytest.raises(motewatch.InputError):
        motewatch.evaluate(motewatch.design(SPECS["alarm"]), **recordings)


def test_window_test_raises_input_error():
    with pytest.raises(motewatch.InputError, match="kind 'test'"):
        motewatch.evaluate(motewatch.design(SPECS["test"]), [np.zeros(10)])
