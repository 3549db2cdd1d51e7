"""Run logs through a design with the code that the board runs. Each starts from a fresh state.

motewatch replay pump.json monday.csv tuesday.csv
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from motewatch.cli.log_options import add_log_options, read_design_logs
from motewatch.cli.output import add_json_option, format_decision, print_line
from motewatch.common import units

if TYPE_CHECKING:
    from motewatch.recordings.logs import Log
    from motewatch.schema.design import Design

MAX_COUNTED_LABELS = 6  # distinct decisions counted separately in the last line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", type=Path, metavar="DESIGN.json")
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    add_json_option(parser)
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from motewatch.design_io import load

    design = load(args.design)
    for log in read_design_logs(design, args.logs, args):
        (_print_json if args.json else _print_text)(design, log)


def _print_json(design: Design, log: Log) -> None:
    from motewatch.playback import Player

    prefix = f'{{"file": {json.dumps(str(log.path))}, "sample": '
    json_by_fields_id: dict[int, str] = {}  # decisions with the same fields share one dict
    for decision in Player(design, len(log.values)).play(log.values, log.segment_starts[1:]):
        if id(decision.fields) not in json_by_fields_id:
            json_by_fields_id[id(decision.fields)] = json.dumps(decision.fields)[1:]
        sys.stdout.write(f"{prefix}{decision.sample}, {json_by_fields_id[id(decision.fields)]}\n")


def _print_text(design: Design, log: Log) -> None:
    from motewatch.playback import Player

    valid_rows, counts = design.signal.scale.find_valid_rows(log.values), Counter[str]()
    player = Player(design, len(log.values))
    for decision in player.play(log.values, log.segment_starts[1:]):
        sample, fields = decision.sample, decision.fields
        counts[str(fields.get("decision", fields.get("event", "").replace("_", " ")))] += 1
        location = f" ({log.describe_row(valid_rows[sample - 1])})" if sample else ""
        print_line(f"{log.path}  reading {sample:,}{location}  {format_decision(fields)}")
    parts = [f"{count:,} {label}" for label, count in counts.items()]
    if design.kind in ("alarm", "monitor"):
        parts = parts if "alarm" in counts else ["no alarms", *parts]
    elif not 0 < len(counts) <= MAX_COUNTED_LABELS:
        parts = [units.format_quantity(counts.total(), "decision")]
    summary = ", ".join(parts)
    if metric_name := design.rule.build_outcomes(design.signal).metric_name:
        summary += f"; {metric_name} at the end {player.metric_value:g}"
    length = units.format_readings(len(valid_rows), log.rate_hz or design.signal.rate_hz)
    print_line(f"{log.path}: {length}; {summary}")
