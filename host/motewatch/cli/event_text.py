"""The options and the text format shared by the commands that use a store."""

import argparse
import json
import re
from functools import lru_cache
from pathlib import Path

from motewatch.cli.output import escape_control_characters, format_decision
from motewatch.collector.events import Event
from motewatch.collector.store import Store

_EVENT_TEMPLATES = {
    "lost": "LOST {count:,} decision(s) or event(s): {reason}",
    "stored_elsewhere": "{count:,} decision(s) or event(s) went to another store",
    "missed_readings": "missed {count:,} reading(s)",
    "quiet": "QUIET: no response for {seconds:,} s",
    "back": "back after {seconds:,} s",
    "error": "error: {text}",
    "traceback": "{text}",
    "renamed": "renamed to {name}",
    "forgotten": "forgotten",
}


def add_db_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        type=Path,
        metavar="FILE",
        help="the SQLite store (default: motewatch/events.db in your user's data directory)",
    )


def add_repeatable_option(
    parser: argparse.ArgumentParser, flag: str, metavar: str, help_text: str
) -> None:
    """Add an option whose values form a list of text for a query."""
    parser.add_argument(
        flag,
        action="append",
        default=[],
        type=sanitize_text,
        metavar=metavar,
        help=f"{help_text}; repeatable",
    )


def open_existing_store(path: Path | None) -> Store:
    """Open a store for writing, without creating it."""
    with Store(path):
        return Store(path, write=True)


def parse_count(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer >= 0")
    return int(text)


def sanitize_text(text: str) -> str:
    """Replace the surrogates of an undecodable argument, which SQLite does not accept."""
    return text.encode(errors="replace").decode()


def format_event(event: Event, node_name: str | None = None) -> str:
    """Format `event` as one line of text; a traceback continues on indented lines."""
    timestamp, node, _, _, design, _, sample, fields = event
    node = escape_control_characters(node_name) if node_name else node
    if design is not None:
        name = escape_control_characters(design)
        return f"{timestamp}  {node}  {name}  reading {sample:,}  {format_fields(fields)}"
    values = event.fields
    if values["event"] == "renamed":
        values["name"] = values["name"] or event.node
    text = (
        _EVENT_TEMPLATES[values["event"]].format(**values)
        if values["event"] in _EVENT_TEMPLATES
        else format_decision(values)
    )
    return f"{timestamp}  {node}  " + "\n    ".join(
        map(escape_control_characters, text.split("\n"))
    )


@lru_cache(maxsize=4096)
def format_fields(fields_json: str) -> str:
    return format_decision(json.loads(fields_json))
