"""The report page, rendered in a browser."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from motewatch import save
from motewatch.recordings.logs import Log
from motewatch.report.kinds import create_builder

MARKUP_NAME = "<img src=x onerror=alert(1)>&amp;{{7*7}}$\\frac$'温度"
MIN_FONT_SIZE_SCRIPT = """Math.min(...[...document.querySelectorAll("svg text")]
    .filter(text => text.getBoundingClientRect().width)
    .map(text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(
        text.getScreenCTM().a, text.getScreenCTM().b)))"""
CLIPPED_TEXT_SCRIPT = """[...document.querySelectorAll("svg text")].filter(text => {
    const a = text.getBoundingClientRect(), b = text.ownerSVGElement.getBoundingClientRect();
    return a.left < b.left - 2 || a.right > b.right + 2 || a.top < b.top - 2
        || a.bottom > b.bottom + 2;
}).map(text => text.textContent)"""


@pytest.fixture
def write_report(motewatch, tmp_path):
    """Runs `report` on a design and on logs given by name, and returns the page's path."""

    def run_report(design, logs=None, name="pump", column="level"):
        save(design, tmp_path / f"{name}.json")
        for file, values in (logs or {}).items():
            np.savetxt(tmp_path / file, values, "%.3f", header=column, encoding="utf-8")
        paths = [tmp_path / file for file in logs or ()]
        page = tmp_path / "page.html"
        result = motewatch("report", tmp_path / f"{name}.json", *paths, "-o", page)
        assert (result.status, result.err) == (0, "")
        return page

    return run_report


def test_page_starts_with_guarantee_or_verdict_and_fits_narrow_viewport(
    any_design, readings, write_report, open_page
):
    page = open_page(write_report(any_design, {"monday.csv": readings}), width=360)
    expected_id = "verdict" if "sensitivity" in any_design.details else "promise"
    assert page.locator("section").first.get_attribute("id") == expected_id
    assert page.locator("#proved li").all_inner_texts() == list(any_design.verify().proved)
    if any_design.measured:
        assert page.locator("#measured li").all_inner_texts() == list(any_design.measured)
    assert page.locator("#recordings svg:visible").count() == 1
    assert page.locator("#rule svg:visible").count() >= 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate(MIN_FONT_SIZE_SCRIPT) >= 10
    assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    assert len(ids) == len(set(ids))


def test_desktop_and_print_use_wide_plot(designs, readings, write_report, open_page):
    page = open_page(write_report(designs("alarm"), {"monday.csv": readings}))
    assert page.locator("#recordings svg:visible").bounding_box()["width"] > 800
    page.set_viewport_size({"width": 600, "height": 800})
    page.emulate_media(media="print")
    assert page.locator(".wide svg").is_visible() and not page.locator(".narrow svg").is_visible()


@pytest.mark.parametrize(("name", "basis"), [("alarm", "proved"), ("recorded", "measured")])
def test_delay_is_labelled_proved_or_measured(designs, write_report, open_page, name, basis):
    delay = open_page(write_report(designs(name))).locator(".metrics > div", has_text="Delay")
    assert delay.locator(".basis").text_content() == basis


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file names")
def test_user_text_is_escaped(designs, readings, write_report, open_page):
    design = designs("alarm")
    signal = design.signal.model_copy(update={"unit": "</text><script>$x^$"})
    design = design.model_copy(update={"signal": signal}).with_checksum()
    page = open_page(
        write_report(
            design, {f"{MARKUP_NAME}.csv": readings}, MARKUP_NAME, MARKUP_NAME.replace(" ", "/")
        )
    )
    assert page.locator("script, img").count() == 0
    assert page.locator("h1").inner_text() == MARKUP_NAME
    assert page.title().startswith(MARKUP_NAME)
    assert page.locator("article h3").inner_text().endswith(f"{MARKUP_NAME}.csv")
    assert page.locator(".legend li").first.inner_text() == MARKUP_NAME.replace(" ", "/")
    assert page.locator("svg text", has_text="reading (</text><script>$x^$)").count()
    assert page.evaluate(CLIPPED_TEXT_SCRIPT) == []


def test_listed_alarms_match_replay(
    designs, readings, write_report, open_page, motewatch, tmp_path
):
    readings[2000:2100] += 3
    readings[500:503] = np.nan
    page = open_page(write_report(designs("alarm"), {"monday.csv": readings}))
    decisions = motewatch(
        "replay", tmp_path / "pump.json", tmp_path / "monday.csv", "--json"
    ).objects
    # Line numbers include the header and the three missing readings.
    lines = [
        f"line {decision['sample'] + 4}"
        for decision in decisions
        if decision.get("decision") == "alarm"
    ]
    assert len(lines) == 2
    assert page.locator("article tr:has-text('alarm') th").all_inner_texts() == lines
    assert page.locator("article tr:has-text('sensor fault') th").inner_text() == "line 502"
    assert "missing readings: 3" in page.locator(".warning").inner_text()


def test_page_size_is_bounded_for_long_log(designs, readings, write_report):
    short_size = write_report(designs("alarm"), {"log.csv": readings}).stat().st_size
    long_size = write_report(designs("alarm"), {"log.csv": np.tile(readings, 100)}).stat().st_size
    assert long_size < 1.5 * short_size < 400_000


def test_single_row_log_renders(designs, write_report):
    page = write_report(designs("recorded"), {"a": [0]}).read_text()
    assert "The log has 1 reading" in " ".join(page.split())


def test_plots_of_single_row_log_render_for_every_kind(any_design):
    builder, log = create_builder(any_design), Log(Path("a"), ("level",), np.zeros((1, 1)))
    for plot in (builder.summarize_log(log).plot, next(builder.build_plots([log]))):
        assert plot.render_svg(4, "salt").startswith("<svg")


def test_report_rejects_input_as_output_and_edited_design(designs, motewatch, tmp_path):
    path = tmp_path / "pump.json"
    save(designs("alarm"), path)
    assert motewatch("report", path, "-o", path).status == 2
    data = json.loads(path.read_text())
    data["rule"]["threshold"] //= 2
    path.write_text(json.dumps(data))
    assert motewatch("report", path).status == 1
    assert list(tmp_path.iterdir()) == [path]
