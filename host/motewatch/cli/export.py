"""Write a design's table as CSV, the files that `flash` would put on a board, or a library.

motewatch export pump.json --format csv -o pump.csv
motewatch export pump.json --format board -o pump_files
motewatch export pump.json --format library -o pump_library
"""

import argparse
import csv
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from motewatch.cli.output import back_up_existing, escape_control_characters, escape_csv_cell
from motewatch.cli.sensor_options import add_sensor_options, parse_sensor_source
from motewatch.common.errors import InputError
from motewatch.common.files import check_output_is_not_input, open_atomically

if TYPE_CHECKING:
    from motewatch.boards.bundle import Bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("designs", nargs="+", type=Path, metavar="DESIGN.json")
    parser.add_argument("--format", choices=("csv", "board", "library"), required=True)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PATH")
    add_sensor_options(parser, required=False)


def run(args: argparse.Namespace) -> None:
    from motewatch.design_io import load

    designs = [load(path) for path in args.designs]
    check_output_is_not_input(args.output, args.designs)
    if args.format == "board":
        from motewatch.boards.bundle import Bundle

        _write_board_files(Bundle(designs, parse_sensor_source(args)), args.output)
    elif args.format == "library":
        from motewatch.boards.library_files import build_core_files, build_design_files

        _write_library_files(build_core_files() | build_design_files(designs), args.output)
    elif len(designs) > 1:
        raise InputError(f"--format csv takes 1 design, got {len(designs)}")
    else:
        rows = list(designs[0].rule.export_rows(designs[0].signal))
        signature = f"{rows[0][0]},".encode()  # the start of the header
        with back_up_existing(args.output, signature), open_atomically(args.output) as file:
            csv.writer(file, lineterminator="\n").writerows(
                map(escape_csv_cell, row) for row in rows
            )
    print(f"Wrote {escape_control_characters(str(args.output))}", file=sys.stderr)


def _write_board_files(bundle: Bundle, output_directory: Path) -> None:
    from motewatch.boards.firmware import compute_digest, is_generated_main

    files, main_path = bundle.build_files(), output_directory / "main.py"
    if main_path.exists() and not is_generated_main(compute_digest(main_path.read_bytes())):
        raise InputError(f"{main_path} would be overwritten; move it, or choose another directory")
    _write_files(files, output_directory)


def _write_library_files(files: dict[str, bytes], output_directory: Path) -> None:
    from motewatch.boards.library_files import HEADER
    from motewatch_core.image import MAGIC

    for name in files:
        path = output_directory / name
        if path.is_file() and not path.read_bytes().startswith((HEADER, MAGIC)):
            raise InputError(f"{path} would be overwritten; move it, or choose another directory")
    _write_files(files, output_directory)


def _write_files(files: dict[str, bytes], output_directory: Path) -> None:
    for name, content in files.items():
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).write_bytes(content)
