"""List the stored alarms, show the signal around each, and record whether it was true or false.

motewatch review
motewatch review --event 41
motewatch review --event 41 --event 57 --verdict false

On a terminal, the first form goes on to ask about each alarm that has no verdict. --verdict without
--event applies to every listed alarm that has no verdict. `design --from` learns from the verdicts.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from motewatch.cli.event_text import (
    add_db_option,
    add_repeatable_option,
    format_event,
    open_existing_store,
    parse_count,
)
from motewatch.cli.output import add_json_option, print_json, print_warning
from motewatch.cli.snapshot_text import format_sparkline, generate_plot_lines
from motewatch.collector.alarms import Alarm, load_alarms, load_snapshot, save_verdict
from motewatch.collector.node_names import resolve_node_ids
from motewatch.collector.store import Store
from motewatch.common import units
from motewatch.common.errors import InputError

VERDICTS = {"false": False, "true": True, "none": None}
VERDICT_LABELS = {False: "false alarm", True: "true alarm", None: "not reviewed"}
SPARKLINE_WIDTH = 48
PROMPT = "Was this a real fault? [t]rue, [f]alse, [s]kip, [q]uit: "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_db_option(parser)
    parser.add_argument(
        "--event",
        action="extend",
        nargs="+",
        default=[],
        type=parse_count,
        metavar="ID",
        help="show the snapshot of this alarm, or give it the verdict; repeatable",
    )
    parser.add_argument("--verdict", choices=VERDICTS, help="`none` withdraws a verdict")
    add_repeatable_option(parser, "--node", "NODE", "only from this node, by name or id")
    parser.add_argument("--last", type=parse_count, metavar="N", help="only the newest N")
    parser.add_argument("--list", action="store_true", help="ask nothing, even on a terminal")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    if args.verdict == "none" and not args.event:
        raise InputError("--verdict none needs --event")
    with (open_existing_store if args.verdict else Store)(args.db) as store, store.detect_damage():
        nodes = resolve_node_ids(store, args.node)
        alarms = load_alarms(store, ids=args.event, nodes=nodes, last=args.last)
        if missing_ids := sorted(set(args.event) - {alarm.id for alarm in alarms}):
            raise InputError(
                f"--event {missing_ids[0]} is not the id of a matching alarm in {store.path};"
                " `motewatch review` lists the ids"
            )
        if args.verdict:
            alarms = [
                alarm._replace(is_true=VERDICTS[args.verdict])
                for alarm in alarms
                if args.event or alarm.is_true is None
            ]
            save_verdict(store, [alarm.id for alarm in alarms], VERDICTS[args.verdict])
        if not alarms:
            condition = " without a verdict" if args.verdict else ""
            print_warning(f"{store.path} has no matching alarm{condition}")
        printer = AlarmPrinter(store)
        for alarm in alarms:
            print_alarm = printer.print_object if args.json else printer.print_text
            print_alarm(alarm, is_detailed=bool(args.event) and not args.verdict)
        is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        if is_terminal and not (args.verdict or args.json or args.list):
            _ask_for_verdicts(printer, alarms, needs_plot=not args.event)


class AlarmPrinter:
    """Prints the alarms of `store`; `is_detailed` adds a plot or the snapshot's values."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._names, self._descriptions = store.load_node_names(), store.load_descriptions()

    def print_text(self, alarm: Alarm, is_detailed: bool) -> None:
        description = self._descriptions.get(alarm.event.hash or "")
        snapshot = load_snapshot(self.store, alarm, description)
        duration = "no clear is stored"
        if (sample_count := alarm.duration_samples) is not None:
            rate_hz = description.rate_hz if description else None
            duration = f"lasted {units.format_readings(sample_count, rate_hz)}"
        print(f"{alarm.id:>6}  {format_event(alarm.event, self._names.get(alarm.event.node))}")
        summary = f"{'':8}{VERDICT_LABELS[alarm.is_true]}; {duration}"
        if snapshot is None:
            print(f"{summary}; no snapshot")
        elif is_detailed:
            width = shutil.get_terminal_size().columns
            print(summary, *generate_plot_lines(snapshot, alarm, width), sep="\n")
        else:
            print(f"{summary}\n{'':8}{format_sparkline(snapshot, alarm, SPARKLINE_WIDTH)}")

    def print_object(self, alarm: Alarm, is_detailed: bool) -> None:
        event = alarm.event
        snapshot = load_snapshot(self.store, alarm, self._descriptions.get(event.hash or ""))
        details: dict[str, Any] | None = None
        if snapshot:
            details = {
                "rate_hz": snapshot.description.rate_hz,
                "channels": [channel.name for channel in snapshot.description.channels],
                "units": [channel.unit or None for channel in snapshot.description.channels],
                "segments": [
                    {"first_row": first_row, "row_count": len(values)}
                    | ({"values": values.tolist()} if is_detailed else {})
                    for first_row, values in snapshot.segments
                ],
            }
        print_json(
            {"id": alarm.id}
            | json.loads(event.to_json(self._names.get(event.node)))
            | {"verdict": alarm.is_true, "end_sample": alarm.end_sample, "snapshot": details}
        )


def _ask_for_verdicts(printer: AlarmPrinter, alarms: Sequence[Alarm], needs_plot: bool) -> None:
    for alarm in alarms:
        if alarm.is_true is not None:
            continue
        print()
        if needs_plot:
            printer.print_text(alarm, is_detailed=True)
        response = "?"
        while response not in ("t", "true", "f", "false", "s", "skip", "q", "quit"):
            try:
                response = input(f"Alarm {alarm.id}. {PROMPT}").strip().lower() or "s"
            except EOFError:
                return
        if response[0] == "q":
            return
        if response[0] != "s":
            with open_existing_store(printer.store.path) as store:
                save_verdict(store, [alarm.id], response[0] == "t")
