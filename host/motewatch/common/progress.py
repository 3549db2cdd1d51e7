"""The callback through which long computations report progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of the current stage and its completed fraction, from 0 to 1."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report. This is the default `Progress`."""
