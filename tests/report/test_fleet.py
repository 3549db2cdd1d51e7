from collections import Counter

import pytest
from scipy.stats import poisson

from motewatch.collector.alarms import save_verdict
from motewatch.collector.node_names import rename_node
from motewatch.collector.store import Store
from motewatch.report import fleet_page, fleet_plots
from motewatch.report.fleet_summary import AlarmRate, summarize_fleet
from tools.fleet_store import DAY_SAMPLES, DESCRIPTION, HASH, START_TIME, add_node, add_node_event

MARKUP = "<img src=x onerror=alert(1)>\"'&"


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "events.db", write=True) as store:
        add_node(store, "e6614103e7452d2f", [(DAY_SAMPLES, DAY_SAMPLES + 300)])
        add_node(store, "b", [(5 * DAY_SAMPLES, 7 * DAY_SAMPLES), (29 * DAY_SAMPLES, None)])
        add_node(store, "c", [])
        add_node_event(store, "c", 11, "quiet", seconds=86_400)
        add_node_event(store, "c", 15, "back", seconds=5 * 86_400)
        add_node_event(store, "c", 20, "lost", count=7, reason="restart")
        save_verdict(store, [1], False)
        save_verdict(store, [3], True)
        yield store


def summarize_store(store, node_ids=()):
    return summarize_fleet(store, store.load_nodes(), node_ids)


def test_rate_counts_readings_outside_alarms_on_all_nodes(store):
    summary = summarize_store(store)
    (rate,) = summary.rates
    assert rate.sample_count == (90 - 2 - 1) * DAY_SAMPLES - 300
    assert rate.verdict_counts == {False: 1, True: 1, None: 1}
    assert (summary.event_count, summary.lost_count) == (8, 7)
    assert summarize_store(store, ["b"]).rates[0].sample_count == 27 * DAY_SAMPLES


def test_rate_omits_readings_whose_events_were_deleted(store):
    with store.open_transaction():
        store.connection.execute("DELETE FROM events WHERE node = 'b' AND sequence < 3")
    (rate,) = summarize_store(store, ["b"]).rates
    assert (rate.sample_count, rate.verdict_counts.total()) == (0, 1)


def test_timeline_has_alarm_and_quiet_intervals(store):
    days = {
        node_id: [
            (round((start - START_TIME) / 86_400), round((end - START_TIME) / 86_400), kind)
            for start, end, kind in intervals
        ]
        for node_id, intervals in summarize_store(store).timelines.items()
    }
    assert days["b"] == [(5, 7, "alarm"), (29, 30, "alarm")]
    assert days["c"] == [(10, 15, "quiet"), (20, 20, "error")]
    paths = fleet_plots.draw_timeline([(10, 19.5, "alarm"), (15, 30, "alarm")], 0, 240)
    assert paths == {"alarm": "M10 0H31v10H10z"}


@pytest.mark.parametrize("expected_count", [0.01, 2, 10])
def test_assessment_changes_at_the_poisson_quantiles(expected_count):
    def assess_counts(false_count, unreviewed_count=0):
        counts = Counter({False: false_count, None: unreviewed_count, True: 50})
        sample_count = expected_count * DESCRIPTION.target_arl
        return AlarmRate("pump", HASH, DESCRIPTION, sample_count, set(), counts).assess_rate()

    low, high = map(int, poisson.ppf([0.05, 0.95], expected_count))
    assert assess_counts(low) == assess_counts(high) == "consistent"
    assert (assess_counts(high + 1), assess_counts(high, 1)) == ("exceeded", "unreviewed")
    assert not low or assess_counts(low - 1) == "met"


@pytest.mark.parametrize("width", [1100, 360])
def test_page_fits_and_shows_names_as_text(motewatch, store, open_page, tmp_path, width):
    rename_node(store, "b", MARKUP)
    rename_node(store, "c", 64 * "W")
    assert motewatch("report", "--db", store.path).status == 0
    page = open_page(tmp_path / "events.html", width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("img, script").count() == 0
    for section in ("#nodes", "#timeline", "#alarms"):
        assert MARKUP in page.inner_text(section)
    assert page.locator("#nodes .badge").all_inner_texts() == ["alarm", "ok", "ok"]
    assert page.locator("#alarms .badge").all_inner_texts() == [
        "not reviewed",
        "true alarm",
        "false alarm",
    ]
    assert "1 per 2.86 months" in page.inner_text("#rates")
    for plot in page.locator("#alarm-1 svg").all():
        frame, trace = plot.bounding_box(), plot.locator(".trace").bounding_box()
        assert frame["width"] > 280
        assert 0.95 < trace["width"] / frame["width"] < 1.05
        assert 0.85 < trace["height"] / frame["height"] < 1.05


def test_page_states_how_many_alarms_it_omits(store, monkeypatch):
    monkeypatch.setattr(fleet_page, "MAX_LISTED_ALARMS", 2)
    page = fleet_page.render_fleet(store)
    assert ("2 of 3" in page, page.count('id="alarm-')) == (True, 2)


def test_empty_store_has_a_page(tmp_path):
    with Store(tmp_path / "empty.db", write=True) as store:
        assert "no alarm" in fleet_page.render_fleet(store)


def test_store_is_never_the_output(motewatch, store):
    assert motewatch("report", "--db", store.path, "-o", store.path).status == 2
    assert motewatch("report", "pump.json", "--db", store.path).status == 2
    store.verify_integrity()
