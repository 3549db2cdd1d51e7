"""The options of every command that reads a log."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from motewatch.cli.output import print_warning

if TYPE_CHECKING:
    from motewatch.recordings.logs import Log, LogOptions
    from motewatch.schema.design import Design

_SINGLE_VALUED_KEYS = (
    "decimal",
    "separator",
    "time_column",
    "time_unit",
    "encoding",
    "series_column",
    "sheet",
)
_MARKS = {"point": ".", "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


def _parse_mark(word: str) -> str:
    return _MARKS.get(word.lower(), word)


def add_log_options(parser: ArgumentParser) -> None:
    """Add `--column`, which fills the list `args.column`, and what `build_log_options` reads."""
    add = parser.add_argument_group("reading logs").add_argument
    add(
        "--column",
        action="append",
        default=[],
        metavar="C",
        help="a column's name or number from 1, or a series' name; repeat it for several channels",
    )
    add("--where", action="append", metavar="COLUMN=VALUE", help="select rows; may be repeated")
    add("--series-column", metavar="C", help="the column that names each row's series, or none")
    add("--sheet", metavar="NAME", help="the sheet of an .xlsx workbook")
    add("--time-column", metavar="C", help="the time column")
    add("--time-unit", metavar="UNIT", help="its unit: ns, us, ms, s, min, h or d")
    add("--decimal", type=_parse_mark, metavar="MARK", help="the decimal mark: point or comma")
    add(
        "--separator",
        type=_parse_mark,
        metavar="MARK",
        help="between fields: a character, tab or space",
    )
    add(
        "--missing",
        type=float,
        action="append",
        default=[],
        metavar="V",
        help="a value that denotes a failed read, such as -127",
    )
    add("--encoding", metavar="NAME", help="if not UTF-8: utf-16, cp1252, ...")


def get_specified_log_options(args: Namespace) -> dict[str, Any]:
    """Return the options that were specified, under their keys in a spec's [logs]."""
    specified = {key: getattr(args, key) for key in _SINGLE_VALUED_KEYS}
    specified |= {"missing": tuple(args.missing), "where": tuple(args.where or ())}
    return {key: value for key, value in specified.items() if value not in (None, ())}


def build_log_options(args: Namespace) -> LogOptions:
    from motewatch.recordings.logs import LogOptions

    return LogOptions(**get_specified_log_options(args))


def read_design_logs(
    design: Design, paths: Iterable[Path], args: Namespace, label: str | None = None
) -> Iterator[Log]:
    """Yield each recording of `paths` as the input of `design`, and warn of any mismatch."""
    from motewatch.recordings.compatibility import describe_mismatches, read_logs_for_signal

    options = build_log_options(args)
    for path in paths:
        for log in read_logs_for_signal(design.signal, path, args.column, options, label):
            for warning in describe_mismatches(design.signal, log):
                print_warning(f"{log.path}: {warning}")
            yield log
