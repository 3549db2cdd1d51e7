"""The exception hierarchy, with the exit status of each class."""

from collections.abc import Iterator
from contextlib import contextmanager


class MotewatchError(Exception):
    """Base class of expected failures. The message gives the location, cause and remedy."""

    exit_status = 1


class InputError(MotewatchError, ValueError):
    """An argument, file or port is invalid or unusable."""

    exit_status = 2


class PromiseError(MotewatchError):
    """A requested guarantee is infeasible, or a design fails verification."""


class Interrupted(MotewatchError):
    """The user stopped a job that was running in another thread."""

    exit_status = 130


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix `location`, such as a path or key, to any MotewatchError raised in the block."""
    try:
        yield
    except MotewatchError as error:
        error.args = (f"{location}: {error}",)
        raise
