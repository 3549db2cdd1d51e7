"""Write a self-contained HTML report on a design, or on the nodes and alarms of a store.

motewatch report pump.json -o pump.html
motewatch report pump.json monday.csv tuesday.csv -o pump.html
motewatch report --db events.db -o fleet.html
"""

import argparse
from pathlib import Path

from motewatch.cli.log_options import add_log_options, build_log_options
from motewatch.cli.output import add_json_option, back_up_existing, print_json, print_line
from motewatch.common.errors import InputError
from motewatch.common.files import (
    check_output_directory,
    check_output_is_not_input,
    open_atomically,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", nargs="?", type=Path, metavar="DESIGN.json")
    parser.add_argument("logs", nargs="*", type=Path, metavar="LOG")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="REPORT.html", help="by default, beside the input"
    )
    parser.add_argument("--db", type=Path, metavar="FILE", help="report on this store")
    parser.add_argument(
        "--node",
        action="append",
        default=[],
        metavar="NODE",
        help="with --db, only this node, by name or id; repeatable",
    )
    add_json_option(parser)
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    if (args.design is None) == (args.db is None) or (args.node and not args.db):
        raise InputError("give either DESIGN.json, or --db STORE with any --node")
    input_path = args.db or args.design
    output = args.output or input_path.parent / f"{input_path.stem}.html"
    check_output_is_not_input(output, [input_path, *args.logs])
    check_output_directory(output)
    page = _render_store(args) if args.db else _render_design(args)
    with back_up_existing(output, page[:15].encode()), open_atomically(output) as file:
        file.write(page)
    if args.json:
        print_json({"report": str(output)})
    else:
        print_line(f"Wrote {output}.")


def _render_store(args: argparse.Namespace) -> str:
    from motewatch.cli.event_text import sanitize_text
    from motewatch.collector.node_names import resolve_node_ids
    from motewatch.collector.store import Store
    from motewatch.report.fleet_page import render_fleet

    with Store(args.db) as store, store.detect_damage():
        return render_fleet(store, resolve_node_ids(store, map(sanitize_text, args.node)))


def _render_design(args: argparse.Namespace) -> str:
    from motewatch.design_io import load
    from motewatch.recordings.compatibility import read_logs_for_signal
    from motewatch.report import render

    design = load(args.design)
    logs = [
        log
        for path in args.logs
        for log in read_logs_for_signal(design.signal, path, args.column, build_log_options(args))
    ]
    return render(design, logs)
