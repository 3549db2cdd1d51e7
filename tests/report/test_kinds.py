"""Plotted data, checked against independently computed sums and designs."""

import re
from pathlib import Path

import numpy as np
import pytest

import motewatch
from motewatch.recordings.logs import Log
from motewatch.report.kinds import create_builder
from motewatch.report.plotting import NARROW_INCHES
from tests.report.conftest import HYPOTHESES, SPECS


def summarize_readings(design, readings):
    return create_builder(design).summarize_log(Log(Path("log"), ("level",), readings[:, None]))


def look_up_scores(design, readings):
    return design.rule.compute_scores(design.signal)[0][
        design.signal.scale.quantize_readings(readings[:, None])[:, 0]
    ]


def get_curve_data(design, title):
    plot = next(
        plot for plot in create_builder(design).build_plots([]) if plot.title.startswith(title)
    )
    with plot.open_figure(NARROW_INCHES) as figure:
        return np.array(figure.axes[0].lines[0].get_data())


def test_alarm_statistic_equals_cusum_of_scores(designs, readings):
    trace = summarize_readings(designs("alarm"), readings).trace
    sums = np.cumsum(look_up_scores(designs("alarm"), readings[: trace.decision_rows[0] - 1]))
    expected = sums - np.minimum.accumulate(sums).clip(max=0)
    assert expected.max() > 5
    np.testing.assert_allclose(trace.states[: len(sums), 0], expected, atol=1e-6)


def test_window_statistic_equals_sum_of_scores(designs, readings):
    summary = summarize_readings(designs("test"), readings)
    with summary.plot.open_figure(NARROW_INCHES) as figure:
        seconds, plotted_sums = figure.axes[1].lines[0].get_data()
    np.testing.assert_allclose(
        plotted_sums, look_up_scores(designs("test"), readings).reshape(-1, 20).sum(axis=1)
    )
    assert seconds[[0, -1]].tolist() == pytest.approx([2 / 60, 5])
    decisions = summary.trace.extract_field(lambda fields: fields["decision"])
    assert (len(decisions), (decisions == "fault").sum()) == (150, 20)
    assert re.findall(r"\d+", summary.outcome_text) == ["20", "150"]


def test_downsampling_preserves_spike_and_short_alarm(designs):
    readings = np.zeros(300_000)
    readings[100_001], readings[200_001:200_011] = -3.5, 3
    with summarize_readings(designs("alarm"), readings).plot.open_figure(NARROW_INCHES) as figure:
        readings_axes, statistic_axes = figure.axes
        assert readings_axes.collections[0].get_paths()[0].vertices[:, 1].min() == -3.5
        peak = statistic_axes.collections[0].get_paths()[0].vertices[:, 1].max()
        shaded = readings_axes.patches[0].get_xy()[:, 0] * 36_000
    assert peak == designs("alarm").rule.threshold_nats
    assert 199_000 < shaded.min() <= 200_011 < shaded.max() < 201_000


def test_delay_curve_predicts_delay_at_another_arl(designs):
    arls, delays = get_curve_data(designs("alarm"), "Delay")
    other = motewatch.design(SPECS["alarm"] | {"goal": {"false_alarms": "1/year"}}).figures
    predicted = np.interp(np.log(other["samples_between_false_alarms"]), np.log(arls), delays)
    assert predicted == pytest.approx(other["delay"], rel=0.01)


def test_miss_curve_matches_verification_at_another_threshold(designs):
    design = designs("test")
    false_alarms, misses = np.log(10) * get_curve_data(design, "Misses")[:, ::-1]
    rule = design.rule.model_copy(update={"threshold": design.rule.threshold // 2})
    other = rule.certify_metrics(design.signal)
    predicted = np.interp(np.log(other["false_alarm_probability"]), false_alarms, misses)
    assert predicted == pytest.approx(np.log(other["miss_probability"]))


def test_classifier_plots_match_replayed_decisions(designs, readings):
    design = designs("classifier")
    last_idle = np.nanmax(get_curve_data(design, "Decision table")[0])
    decisions = np.array([decision.decision for decision in motewatch.replay(design, readings)])
    assert readings[decisions == "idle"].max() <= last_idle <= readings[decisions == "busy"].min()
    assert (
        f"busy {100 * np.mean(decisions == 'busy'):.3g}%"
        in summarize_readings(design, readings).outcome_text
    )


def test_constrained_hypothesis_has_its_own_metric():
    hypotheses = [HYPOTHESES[0] | {"max_error": 0.2}, HYPOTHESES[1]]
    design = motewatch.design(SPECS["classifier"] | {"hypothesis": hypotheses})
    idle, others, _ = create_builder(design).get_metrics()
    assert (idle.name, others.name) == ("“idle” missed", "Others missed")
    assert float(others.value[:-1]) < 1 < float(idle.value[:-1]) <= 20


def test_estimator_risk_curve_peaks_at_certified_risk(designs):
    design = designs("estimator")
    assert get_curve_data(design, "Least favourable")[1].max() == pytest.approx(
        design.figures["risk"], rel=0.02
    )
