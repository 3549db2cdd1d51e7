"""Design a decision rule, verify its guarantee, and write it to a design file.

motewatch design --normal quiet.csv --false-alarms 1/month -o pump.json
motewatch design --normal near/*.csv --fault far/*.csv --column 4 --rate 2 \\
    --false-alarms 1/week -o beacon.json
motewatch design --normal freezer.csv --fault-above -15 --false-alarms 1/year -o freezer.json
motewatch design --labelled motes.csv --label label --column humidity \\
    --false-alarms '1/1e6 samples' -o steam.json
motewatch design pump.toml -o pump.json
motewatch design --from pump.json --reviewed events.db -o pump.json
motewatch design --from freezer.json --normal summer.csv -o freezer.json
"""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from motewatch.cli.log_options import add_log_options, get_specified_log_options
from motewatch.cli.output import (
    add_json_option,
    back_up_existing,
    print_json,
    print_line,
    print_warning,
    show_progress,
)
from motewatch.cli.summary import print_section, print_summary
from motewatch.common.errors import InputError, MotewatchError
from motewatch.common.files import check_output_directory, check_output_is_not_input

FRONT_ENDS = ("none", "mean", "spread", "difference", "absolute_difference")
SPEC_KEYS = {
    "--rate": "sensor.rate_hz",
    "--column": "logs.column",
    "--labelled": "logs.labelled",
    "--label": "logs.label",
    "--normal": "normal.recordings",
    "--fault": "fault.recordings",
    "--fault-above": "fault.above",
    "--fault-below": "fault.below",
    "--false-alarms": "goal.false_alarms",
    "--within": "goal.within",
    "--learn": "goal.learn",
    "--window": "goal.window",
    "--false-alarm-probability": "goal.false_alarm_probability",
    "--miss-probability": "goal.miss_probability",
    "--front-end": "choices.front_end",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", nargs="?", type=Path, metavar="SPEC.toml")
    parser.add_argument("-o", "--output", type=Path, metavar="DESIGN.json")
    add_json_option(parser)
    add_argument = parser.add_argument_group("from recordings, instead of a spec").add_argument
    log_argument: Any = {"nargs": "+", "action": "extend", "type": Path, "metavar": "LOG"}
    add_argument("--normal", **log_argument, help="logs of normal operation")
    add_argument(
        "--fault", **log_argument, help="logs of the fault; with none, any change raises the alarm"
    )
    add_argument("--fault-above", type=float, metavar="V", help="a signal level that is a fault")
    add_argument("--fault-below", type=float, metavar="V")
    add_argument("--labelled", **log_argument, help="logs of both, distinguished by --label")
    add_argument("--label", metavar="C", help="the column of labels, in which 0 is normal")
    add_argument("--false-alarms", metavar="RATE", help="like 1/month, 2/day or '1/1e6 samples'")
    add_argument(
        "--within", metavar="DURATION", help="the delay to meet, like 30min or '500 samples'"
    )
    add_argument(
        "--learn",
        metavar="DURATION",
        help="each node first estimates its own offset, gain and mounting from this much signal",
    )
    add_argument(
        "--rate", metavar="R", help="in hertz or like 1/min; by default, from the time column"
    )
    add_argument(
        "--front-end",
        choices=FRONT_ENDS,
        help="spread ignores the level, and none always watches it",
    )
    add_argument("--kind", choices=("alarm", "monitor", "test"), help="alarm by default")
    add_argument("--window", type=int, metavar="N", help="for a test: the readings in a window")
    for name in ("--false-alarm-probability", "--miss-probability"):
        add_argument(name, type=float, metavar="P", help="for a test: per window")
    add_log_options(parser)
    add_argument = parser.add_argument_group("from an earlier design and its alarms").add_argument
    add_argument(
        "--from",
        dest="from_design",
        type=Path,
        metavar="DESIGN.json",
        help="reuse this design's logs and options; further options add to or replace them",
    )
    add_argument(
        "--reviewed",
        nargs="+",
        action="extend",
        type=Path,
        metavar="STORE",
        help="take its alarms marked false as normal, and those marked true as faults",
    )
    add_argument(
        "--node", action="append", default=[], metavar="NODE", help="only this node's alarms"
    )


def run(args: argparse.Namespace) -> None:
    from motewatch.design_io import FIRST_BYTES, save
    from motewatch.synthesis import design

    flags = _build_spec_from_flags(args)
    if (args.reviewed and not args.from_design) or (args.node and not args.reviewed):
        raise InputError("--reviewed needs --from, and --node needs both")
    if args.from_design and not (args.reviewed or flags):
        raise InputError("--from needs --reviewed STORE, more logs or an option to change")
    if args.from_design and (args.spec or args.kind):
        raise InputError("--from takes the spec and the kind from the design: give neither")
    if args.spec and flags:
        raise InputError(
            f"give a spec or options, not both. If {args.spec} is a log, put --normal before it"
        )
    if not (args.spec or args.from_design or args.normal or args.labelled):
        raise InputError("give a spec file, or recordings with --normal or --labelled")
    if not (args.spec or args.from_design or args.false_alarms or args.kind == "test"):
        raise InputError("--false-alarms is required with recordings, as in --false-alarms 1/month")
    if bool(args.labelled) != bool(args.label):
        raise InputError("--labelled and --label must be given together")
    if args.output:
        logs = [*(args.normal or ()), *(args.fault or ()), *(args.labelled or ())]
        check_output_is_not_input(args.output, [args.spec] if args.spec else logs)
        check_output_is_not_input(args.output, args.reviewed or ())
        check_output_directory(args.output)
    changes: list[str] = []
    with show_progress() as progress, nullcontext() if args.spec else _name_options_in_errors():
        if args.from_design:
            from motewatch.cli.redesign import run_redesign

            result, changes = run_redesign(args, flags, progress)
        else:
            result = design(args.spec or {"kind": "alarm"} | flags, progress)
    if args.output:
        if origin := result.origin:
            check_output_is_not_input(args.output, origin.normal + origin.fault + origin.labelled)
        with back_up_existing(args.output, FIRST_BYTES):
            result = save(result, args.output)
    if args.json:
        descriptions = {"choices": result.choices, "measured": result.measured}
        descriptions |= {"changes": tuple(changes)} if changes else {}
        print_json({"kind": result.kind} | result.details | result.figures | descriptions)
        return
    print_summary(result, result.verify())
    print_section("Changed by the review" if args.reviewed else "Changed", changes)
    if args.output:
        table_bytes = result.figures["table_bytes"]
        print_line(f"Wrote {args.output}: {result.kind}, {table_bytes:,} bytes of tables.")
    else:
        print_warning("nothing was saved; add -o DESIGN.json")


def _build_spec_from_flags(args: argparse.Namespace) -> dict[str, Any]:
    spec: dict[str, Any] = {"kind": args.kind} if args.kind else {}
    if log_options := get_specified_log_options(args):
        spec["logs"] = log_options
    for option, dotted_key in SPEC_KEYS.items():
        if (value := getattr(args, option[2:].replace("-", "_"))) not in (None, []):
            table, key = dotted_key.split(".")
            spec.setdefault(table, {})[key] = value
    return spec


@contextmanager
def _name_options_in_errors() -> Iterator[None]:
    """Replace each spec key in an error's message by the option that sets it."""
    options = {key: option for option, key in SPEC_KEYS.items()}
    try:
        yield
    except MotewatchError as error:
        message = re.sub(r" \([\w.]+ in a spec\)", "", str(error))
        message = re.sub(r"[\w./]*\w", lambda word: options.get(word[0], word[0]), message)
        error.args = (message,)
        raise
