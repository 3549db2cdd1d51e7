"""The live table of nodes, displayed below the scrolling events."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from motewatch.cli.event_text import format_event, format_fields
from motewatch.cli.output import escape_control_characters
from motewatch.collector.api import Collector
from motewatch.collector.events import Event
from motewatch.collector.node_registry import Node
from motewatch.collector.store import summarize_statuses

REDRAW_DELAY_S = 0.2  # after drawing, so that a burst of events is drawn in batches
ROWS_PER_S = 5  # the limit on re-rendering when only counters have changed
WIDE_COLUMNS = 100  # the terminal width from which every column is shown
HEADINGS = ("node", "port", "design", "state", "latest", "readings", "missed", "free")
_STYLES = {"ALARM": "bold red", "ok": "green", "waiting": "dim"}


class Row(NamedTuple):
    node: str
    port: str
    design: str
    state: str
    latest: str = ""
    readings: str = ""
    missed: str = ""
    free: str = ""


@contextmanager
def open_live_table(collector: Collector) -> Iterator[Callable[[list[Event], list[str]], None]]:
    console = Console(highlight=False)
    last_summary: object = None
    drawn_rows: list[Row] = []
    draw_time = 0.0

    def write_output(events: list[Event], messages: list[str]) -> None:
        nonlocal last_summary, drawn_rows, draw_time
        monotonic_time = time.monotonic()
        table = _build_rows(collector.nodes)
        summary = [row[:5] for row in table], collector.failure is None, console.size
        if summary != last_summary or (
            table != drawn_rows and monotonic_time - draw_time >= len(table) / ROWS_PER_S
        ):
            last_summary, drawn_rows, draw_time = summary, table, monotonic_time
            # Render once: the table is rewritten below every line that is printed.
            max_rows, is_wide = max(console.height - 6, 1), console.width >= WIDE_COLUMNS
            parts = _render_table(table, max_rows, is_wide, collector.failure is not None)
            live.update(Segments(list(console.render(parts))), refresh=True)
        lines = [
            escape_control_characters(line)
            for text in messages
            for line in f"motewatch: {text}".split("\n")
        ]
        names = collector.node_names
        lines += (format_event(event, names.get(event.node)) for event in events)
        if lines:
            console.print(Segments([Segment("\n".join(lines) + "\n")]), crop=False)
            time.sleep(REDRAW_DELAY_S)

    with Live(console=console, auto_refresh=False) as live:
        yield write_output
        last_summary = None
        write_output([], [])


def _build_rows(nodes: list[Node]) -> list[Row]:
    """Return a row for each design of each node, with those that need attention first."""
    rows = [row for node in nodes for row in _generate_node_rows(node)]
    return sorted(rows, key=lambda row: (row.state == "ok", row.node, row.design))


def _generate_node_rows(node: Node) -> Iterator[Row]:
    heartbeat = node.heartbeat
    if not (node.states and heartbeat):
        state = "QUIET" if node.is_offline else "waiting" if node.states is None else "NO DESIGN"
        yield Row(node.label, node.port, "", state, heartbeat.error if heartbeat else "")
        return
    for status in node.states:
        state = "quiet" if node.is_offline else summarize_statuses([status])
        fields_json = node.decisions.get(status.design)
        yield Row(
            node.label,
            node.port,
            status.design,
            state if state in ("ok", "learning") else state.upper(),
            format_fields(fields_json) if fields_json else "",
            f"{status.sample:,}",
            f"{heartbeat.missed:,}",
            f"{heartbeat.free // 1024:,} KiB",
        )


def _render_table(
    table: list[Row], max_rows: int, is_wide: bool, has_failure: bool
) -> RenderableType:
    grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    columns = [
        index for index, name in enumerate(HEADINGS) if is_wide or name not in ("port", "free")
    ]
    for index in columns:
        grid.add_column(
            heading := HEADINGS[index],
            justify="right" if index > 4 else "left",
            no_wrap=heading in ("state", "readings"),
        )
    for row in table[:max_rows]:
        cells = [
            Text(escape_control_characters(cell), no_wrap=True, overflow="ellipsis") for cell in row
        ]
        cells[3].stylize(_STYLES.get(row.state, "bold yellow"))
        grid.add_row(*(cells[index] for index in columns))
    parts: list[RenderableType] = ["", grid]
    if hidden_rows := table[max_rows:]:
        ok_count = sum(row.state == "ok" for row in hidden_rows)
        parts.append(f"and {len(hidden_rows)} more, of which {ok_count} ok")
    if has_failure:
        parts.append(Text("DECISIONS ARE NOT BEING STORED", "bold red"))
    return Group(*parts)
