"""The report on an alarm from recordings."""

from pathlib import Path

import numpy as np
import pytest

import motewatch
from motewatch.recordings.logs import Log
from motewatch.report import render
from motewatch.report.kinds import create_builder
from motewatch.report.plotting import WIDE_INCHES
from tests.report.test_page import CLIPPED_TEXT_SCRIPT, MARKUP_NAME, MIN_FONT_SIZE_SCRIPT

CHANNEL_COUNT, FAULTY_CHANNEL = 6, 4
NAMES = (*(f"cell {index}" for index in range(CHANNEL_COUNT - 1)), MARKUP_NAME)


@pytest.fixture(scope="module")
def design():
    normal = np.random.default_rng(0).normal(size=(600, CHANNEL_COUNT))
    spec = {"kind": "alarm", "sensor": {"rate_hz": 1}, "goal": {"false_alarms": "1/day"}}
    result = motewatch.design(spec | {"normal": {"recordings": [normal]}})
    signal = result.signal.model_copy(update={"columns": NAMES})
    return result.model_copy(update={"signal": signal}).with_checksum()


@pytest.fixture
def log():
    values = np.random.default_rng(1).normal(size=(500, CHANNEL_COUNT))
    values[300:400, FAULTY_CHANNEL] += 8
    return Log(Path("log"), NAMES, values)


def test_statistics_reach_threshold_at_the_alarm_of_the_faulty_channel(design, log):
    (alarm, _) = motewatch.replay(design, log.values)
    builder = create_builder(design)
    summary, features = builder.summarize_log(log), builder.chart_groups.features
    assert 0.05 < summary.trace.states[: alarm.sample - 1].max() < 1
    assert summary.trace.states[alarm.sample - 1].max() == 1
    with summary.plot.open_figure(WIDE_INCHES) as figure:
        panels = {axes.get_title("left"): axes for axes in figure.axes}
        heat_map = figure.axes[-1].images[0].get_array()
    assert NAMES[FAULTY_CHANNEL] in panels and len(panels) == 4 + len(features) + 1
    marker = panels[alarm.fields["feature"].replace("_", " ")].lines[-1]
    assert marker.get_xydata().tolist() == [[pytest.approx(alarm.sample / 60), 1]]
    assert heat_map[:, alarm.sample - 1].argmax() == FAULTY_CHANNEL


def test_alarm_between_snapshots_is_plotted(design, log, monkeypatch):
    monkeypatch.setattr("motewatch.report.replay_summary.MAX_STATE_SNAPSHOTS", 1)
    summary = create_builder(design).summarize_log(log)
    assert summary.trace.states.max() < 1
    with summary.plot.open_figure(WIDE_INCHES) as figure:
        assert figure.axes[-1].images[0].get_array()[FAULTY_CHANNEL, 0] == 1


def test_delay_curve_holds_the_stored_sensitivity(designs):
    design = designs("recorded")
    rise = design.details["sensitivity"][0]["rise"]
    expected = [[size, delay] for size, delay in zip(*rise.values(), strict=True) if delay]
    with next(create_builder(design).build_plots([])).open_figure(WIDE_INCHES) as figure:
        assert figure.axes[0].lines[0].get_xydata().tolist() == expected


def test_page_lists_every_channel_as_text_and_fits_a_phone(design, log, open_page, tmp_path):
    (path := tmp_path / "page.html").write_text(render(design, [log]), "utf-8")
    page = open_page(path, width=360)
    assert page.locator("section").first.get_attribute("id") == "verdict"
    assert page.locator(".columns").first.locator("th[scope=row]").all_inner_texts() == list(NAMES)
    assert f"(rise): {NAMES[FAULTY_CHANNEL]} is higher" in page.locator("article td").inner_text()
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate(MIN_FONT_SIZE_SCRIPT) >= 10
    assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []
