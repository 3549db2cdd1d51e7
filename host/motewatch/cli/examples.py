"""Copy the example specs and sensor files into a directory. Existing files are kept."""

import argparse
import shutil
from pathlib import Path

from motewatch.cli.output import print_line

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "output_directory", nargs="?", type=Path, default=Path("examples"), metavar="DIRECTORY"
    )


def run(args: argparse.Namespace) -> None:
    for source in sorted(EXAMPLES_DIRECTORY.rglob("*.*")):
        if "__pycache__" in source.parts:
            continue
        target = args.output_directory / source.relative_to(EXAMPLES_DIRECTORY)
        if target.exists():
            print_line(f"{target} already exists")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            print_line(str(shutil.copyfile(source, target)))
