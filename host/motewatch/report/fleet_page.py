"""Rendering of the report on a store."""

import time
from collections.abc import Sequence

from motewatch.collector.alarms import load_alarms, load_snapshot
from motewatch.collector.events import format_time
from motewatch.collector.store import Store
from motewatch.common import units
from motewatch.common.version import __version__
from motewatch.report import fleet_plots
from motewatch.report.fleet_summary import AlarmRate, summarize_fleet
from motewatch.report.templates import render_template

MAX_LISTED_ALARMS = 1000  # the newest; about 3 KB of the page for each trace
STATE_ORDER = ("alarm", "sensor fault", "learning", "quiet", "no design", "unknown", "ok")


def render_fleet(store: Store, node_ids: Sequence[str] = ()) -> str:
    """Return a self-contained HTML report on the nodes `node_ids` of a store, or on all."""
    with store.open_read_transaction():  # one state of the store, while a collector writes
        nodes = [node for node in store.load_nodes() if node.id in node_ids or not node_ids]
        nodes.sort(key=lambda node: (STATE_ORDER.index(node.state), node.label.casefold()))
        summary = summarize_fleet(store, nodes, node_ids)
        descriptions = store.load_descriptions()
        alarms = []
        for alarm in reversed(load_alarms(store, nodes=node_ids, last=MAX_LISTED_ALARMS)):
            description = descriptions.get(alarm.event.hash or "")
            snapshot = load_snapshot(store, alarm, description)
            plots = fleet_plots.draw_snapshot(snapshot, alarm) if snapshot else []
            alarms.append((alarm, description, plots))
    labels = {node.id: node.label for node in nodes}
    labels |= {node_id: node_id for node_id in summary.timelines if node_id not in labels}
    timelines = [
        (label, fleet_plots.draw_timeline(intervals, summary.start_time, summary.end_time))
        for node_id, label in labels.items()
        for intervals in [summary.timelines.get(node_id, [])]
    ]
    return render_template(
        "fleet.html",
        store_name=store.path.name,
        unix_time=time.time(),
        nodes=nodes,
        labels=labels,
        summary=summary,
        timelines=timelines,
        alarms=alarms,
        alarm_count=sum(rate.verdict_counts.total() for rate in summary.rates),
        unreviewed_count=sum(rate.verdict_counts[None] for rate in summary.rates),
        plots=fleet_plots,
        version=__version__,
        format_time=lambda unix_time: format_time(unix_time)[:19].replace("T", " "),
        format_readings=units.format_readings,
        format_count=units.format_count,
        format_interval=_format_interval,
    )


def _format_interval(rate: AlarmRate, sample_count: float) -> str:
    """Format a number of readings as a duration, if the design's sample rate is known."""
    return units.format_span(sample_count, rate.description.rate_hz if rate.description else None)
