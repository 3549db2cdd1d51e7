"""Atomic writes and path checks for output files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from motewatch.common.errors import InputError


@contextmanager
def open_atomically(path: Path) -> Iterator[TextIO]:
    """Open a temporary text file that atomically replaces `path` if the block succeeds.

    Raises:
        InputError: `path` cannot be written.
    """
    target = path.resolve()
    # A device or a pipe, such as /dev/stdout, is written to and never replaced.
    is_special_file = path.exists() and not path.is_file()
    temporary_path = (
        path if is_special_file else target.with_name(f".{target.name}.{os.getpid()}.tmp")
    )
    try:
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            yield file
        if not is_special_file:
            temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if not is_special_file and temporary_path.is_file():
            temporary_path.unlink()


def check_output_is_not_input(output: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` is the same file as one of `inputs`."""
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(
            f"{output} is also an input, and would be lost; choose another output path"
        )


def check_output_directory(output: Path) -> None:
    """Raise InputError if the directory of `output` does not exist, before any long job."""
    if not output.parent.is_dir():
        raise InputError(f"{output}: cannot be written: there is no directory {output.parent}")


def make_relative_path(path: Path, base_directory: Path) -> str:
    """Return `path` relative to `base_directory`, with forward slashes."""
    with suppress(ValueError):  # Windows has no path from one drive to another
        path = Path(os.path.relpath(path, base_directory))
    return path.as_posix()
