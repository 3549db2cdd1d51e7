"""Results go to stdout; progress and warnings go to stderr."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from motewatch.common.alarm_text import format_alarm_cause
from motewatch.common.progress import Progress


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def print_json(data: Mapping[str, Any]) -> None:
    """Print one object on one line."""
    print(json.dumps(data))


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that untrusted text cannot send terminal commands."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_csv_cell(value: object) -> object:
    """Escape a CSV value so that a spreadsheet does not evaluate it as a formula."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return ("'" if is_formula else "") + escape_control_characters(value)


def print_line(text: str) -> None:
    """Print `text`, with control characters escaped."""
    print(escape_control_characters(text))


def print_warning(message: str) -> None:
    """Print `message` to stderr, with control characters escaped."""
    text = "\n".join(map(escape_control_characters, message.split("\n")))
    print("motewatch:", text, file=sys.stderr, flush=True)


def format_decision(fields: Mapping[str, Any]) -> str:
    """Format the `fields` of a decision or an event as one line."""
    remaining = {key: value for key, value in fields.items() if key not in ("channel", "feature")}
    if "decision" in remaining:
        text = str(remaining.pop("decision"))
    else:
        text = remaining.pop("event").replace("_", " ")
    if "epsilon" in remaining:
        text = f"{text} +/- {remaining.pop('epsilon')} {remaining.pop('unit', None) or ''}".rstrip()
    if notes := [v if isinstance(v, str) else f"{key} {v}" for key, v in remaining.items()]:
        text += f" ({', '.join(notes)})"
    return escape_control_characters(text + format_alarm_cause(fields))


@contextmanager
def back_up_existing(path: Path, signature: bytes | None = None) -> Iterator[None]:
    """Back up `path` to `path.N` around the block, unless it starts with `signature`."""
    prefix = b""
    if path.is_file():
        with path.open("rb") as file:
            prefix = file.read(len(signature or b" "))
    if prefix in (b"", signature):
        yield
        return
    backup_path = next(name for index in count(1) if not (name := Path(f"{path}.{index}")).exists())
    shutil.copy2(path, backup_path)
    try:
        yield
    except BaseException:
        backup_path.unlink()
        raise
    print_warning(f"the existing {path} was backed up to {backup_path}")


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a progress callback: a bar on a terminal, otherwise one line per stage."""
    if not sys.stderr.isatty():
        printed_stages: set[str] = set()

        def print_stage(stage: str, fraction: float) -> None:
            if stage not in printed_stages:
                printed_stages.add(stage)
                print(f"{escape_control_characters(stage)}...", file=sys.stderr, flush=True)

        yield print_stage
        return

    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=1.0)
        # Staying below the total keeps the elapsed-time column running between stages.
        yield lambda stage, fraction: bar.update(
            task, description=escape_control_characters(stage), completed=min(fraction, 0.999)
        )
