"""The command line.

Each command is a module with `add_arguments(parser)` and `run(args)`; its docstring is its help.
Only the requested command is imported, and it defers slow imports to `run`.
"""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from motewatch.cli.output import print_warning
from motewatch.common.errors import InputError, Interrupted, MotewatchError
from motewatch.common.version import __version__

COMMANDS = {
    "demo": "design and run an alarm on a virtual board",
    "examples": "copy example specs and sensor files into a directory",
    "ports": "list the serial ports that may have a board",
    "record": "save a sensor's raw readings to a log",
    "inspect": "show what a log holds, and its drift and dependence",
    "design": "design a decision rule from logs or a spec",
    "verify": "verify a design's guarantee at every sensor code",
    "replay": "run logs through a design, as the board would",
    "evaluate": "score a design's false alarms and delays on logs",
    "report": "write an HTML report on a design, or on a store",
    "export": "write a design's table as CSV, or its files for a board",
    "flash": "put designs and the firmware on boards",
    "relearn": "have nodes estimate their baselines again",
    "collect": "store and show the decisions that boards send",
    "events": "list stored decisions",
    "nodes": "list, rename or forget the nodes of a store",
    "review": "show stored alarms, and mark them true or false",
    "simulate": "start a virtual board",
    "bound": "worst-case divergence, tail probability or buffer size",
    "completion": "print a script that completes commands in your shell",
}
BROKEN_PIPE_STATUS = 141
GC_THRESHOLD = 100_000  # net allocations between garbage collections; the default is 2,000


def build_parser(loaded_commands: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """Return the parser. Only `loaded_commands` are imported and given their arguments."""
    parser = argparse.ArgumentParser(
        prog="motewatch",
        description="Sensor alarms with a false-alarm rate that holds, for MicroPython boards.",
        epilog="Exit status: 0 done, 1 a guarantee is infeasible or unverified, 2 bad input.",
        suggest_on_error=True,
    )
    parser.add_argument("--version", action="version", version=f"motewatch {__version__}")
    parser.set_defaults(run=lambda args: parser.print_help())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if name in loaded_commands:
            module = import_module(f"motewatch.cli.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape unencodable characters
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv is None:
        argv = sys.argv[1:]
        # Scanning the imported libraries for garbage, also at exit, is a third of a short command.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    args = build_parser(argv[:1]).parse_args(argv)
    try:
        status: int = args.run(args) or 0
        sys.stdout.flush()
    except MotewatchError as error:
        print_warning(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return Interrupted.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes stdout again
        return BROKEN_PIPE_STATUS
    except OSError as error:
        print_warning(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return InputError.exit_status
    return status
