"""List the decisions and events that `collect` has stored. Times are UTC.

motewatch events --since 2d --decision alarm
motewatch events --db pump.db --csv > pump.csv
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice

from motewatch.cli.event_text import add_db_option, add_repeatable_option, format_event, parse_count
from motewatch.cli.output import add_json_option, escape_csv_cell, print_warning
from motewatch.collector.events import Event, format_time
from motewatch.collector.node_names import UnknownNodeError, resolve_node_ids
from motewatch.collector.store import Store

CSV_HEADER = "time,node,boot,sequence,design,hash,sample,decision,event,details"
LINES_PER_WRITE = 1000
_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_db_option(parser)
    for flag, metavar, text in (
        ("--node", "NODE", "only from this node, by name or id"),
        ("--design", "NAME", "only from this design"),
        ("--decision", "WORD", "only this decision or event, such as alarm or restart"),
    ):
        add_repeatable_option(parser, flag, metavar, text)
    parser.add_argument(
        "--since",
        type=_parse_time,
        metavar="TIME",
        help="like 2026-03-01, 2026-03-01T14:30+01:00 or 2h",
    )
    parser.add_argument("--until", type=_parse_time, metavar="TIME", help="only before this time")
    parser.add_argument(
        "--last", type=parse_count, metavar="N", help="only the newest N that match"
    )
    add_json_option(parser)
    parser.add_argument("--csv", action="store_true", help="print CSV, for spreadsheets")
    parser.add_argument(
        "--format", choices=("text", "json", "csv"), help="the output format, like --json or --csv"
    )


def run(args: argparse.Namespace) -> None:
    output_format = args.format or ("json" if args.json else "csv" if args.csv else "text")
    with Store(args.db) as store:
        names = store.load_node_names()
        events = store.events(
            nodes=[_resolve_node_id(store, reference) for reference in args.node],
            designs=args.design,
            decisions=args.decision,
            since=args.since,
            until=args.until,
            last=args.last,
        )
        # Verify last, so that the readable part of a corrupt store is still listed.
        with store.detect_damage(), closing(events):
            has_output = _print_lines(_format_lines(events, output_format, names))
        store.verify_integrity()
        if not has_output:
            print_warning(f"nothing in {store.path} matches")


def _resolve_node_id(store: Store, reference: str) -> str:
    try:
        return resolve_node_ids(store, [reference])[0]
    except UnknownNodeError:  # like any other filter, it matches nothing
        return reference


def _format_lines(
    events: Iterable[Event], output_format: str, names: dict[str, str]
) -> Iterable[str]:
    if output_format != "csv":
        format_line = Event.to_json if output_format == "json" else format_event
        return (format_line(event, names.get(event.node)) for event in events)
    if not names:
        return chain([CSV_HEADER], map(_format_csv_row, events))
    return chain(
        [f"{CSV_HEADER},node_name"],
        (f"{_format_csv_row(event)},{_format_csv_cell(names.get(event.node))}" for event in events),
    )


def _print_lines(lines: Iterable[str]) -> bool:
    remaining_lines, has_output = iter(lines), False
    while batch := list(islice(remaining_lines, LINES_PER_WRITE)):
        print("\n".join(batch))
        has_output = True
    sys.stdout.flush()
    return has_output


def _format_csv_row(event: Event) -> str:
    timestamp, node, boot, sequence, design, design_hash, sample, fields = event
    return (
        f"{timestamp},{_format_csv_cell(node)},{boot or ''},{sequence or ''},"
        f"{_format_csv_cell(design)},{design_hash or ''},"
        f"{'' if sample is None else sample},{_format_csv_fields(fields)}"
    )


@lru_cache(maxsize=4096)
def _format_csv_fields(fields_json: str) -> str:
    details = json.loads(fields_json)
    type_values = [details.pop(key, None) for key in ("decision", "event")]
    cells = [
        json.dumps(value) if isinstance(value, list | dict) else value for value in type_values
    ]
    return ",".join(map(_format_csv_cell, [*cells, json.dumps(details) if details else None]))


@lru_cache(maxsize=4096, typed=True)
def _format_csv_cell(value: object) -> str:
    text = "" if value is None else str(escape_csv_cell(value))
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",;]', text) else text


def _parse_time(text: str) -> str:
    from datetime import UTC, datetime

    relative = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", text)
    if relative and relative[2] in _UNIT_SECONDS:
        return format_time(time.time() - float(relative[1]) * _UNIT_SECONDS[relative[2]])
    try:
        parsed_time = datetime.fromisoformat(text)
        return format_time(parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp())
    except ValueError, OSError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time like 2026-03-01 or 2026-03-01T14:30 (UTC unless it ends like"
            " +01:00), nor a relative time like 90s, 15min, 2h, 3d or 1w"
        ) from None
