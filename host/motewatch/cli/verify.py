"""Verify a design file's guarantee at every code of its sensor, without a solver.

The exit status is 0 if the guarantee holds, and 1 if it does not or the file has been edited.
"""

import argparse
from pathlib import Path

from motewatch.cli.output import add_json_option, print_json, print_line
from motewatch.cli.summary import print_summary
from motewatch.common.errors import prefix_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", type=Path, metavar="DESIGN.json")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from motewatch.design_io import load_unverified
    from motewatch.playback.detector_config import build_detector_config
    from motewatch.rules import verification_cache

    design = load_unverified(args.design)
    verification_cache.discard_entry(design.rule, design.signal)
    with prefix_errors(args.design):
        guarantee = design.verify()
    identity = {
        "kind": design.kind,
        "design": design.name,
        "hash": build_detector_config(design)["hash"],
    }
    if args.json:
        print_json(identity | guarantee.figures)
        return
    print_summary(design, guarantee)
    print_line("{design} ({kind}, {hash}) passed verification.".format(**identity))
