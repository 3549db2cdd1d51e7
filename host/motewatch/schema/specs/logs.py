"""The recordings that a spec names (paths, glob patterns or arrays), and its [logs] table."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from motewatch.common.documents import Model, get_base_directory
from motewatch.schema.log_options import LogOptions

MAX_RECORDINGS = 10_000
LOG_SUFFIXES = (".csv", ".tsv", ".npy", ".log")


def _wrap_scalar(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else [value]


def _expand_pattern(base_directory: Path, pattern: Path) -> list[Path]:
    """Return the file named `pattern` if it exists, or else its glob matches."""
    if (path := base_directory / pattern).exists():
        return [path]
    root = Path(pattern.anchor) if pattern.anchor else base_directory
    return sorted(root.glob(str(pattern.relative_to(pattern.anchor)))) or [path]


def _expand_sources(value: object, info: ValidationInfo) -> tuple[Path | np.ndarray, ...]:
    sources: list[Path | np.ndarray] = []
    for source in _wrap_scalar(value):
        if isinstance(source, str | Path):
            sources += _expand_pattern(get_base_directory(info), Path(source).expanduser())
        elif (readings := np.asarray(source)).ndim in (1, 2) and readings.dtype.kind in "iuf":
            sources.append(readings)
        else:
            raise ValueError(
                "each recording must be the path of a log or, in Python, a numeric array of 1 or 2"
                f" dimensions; got {type(source).__name__}"
            )
    if len(sources) > MAX_RECORDINGS:
        raise ValueError(f"give at most {MAX_RECORDINGS:,} recordings, got {len(sources):,}")
    return tuple(sources)


Sources = Annotated[tuple[Any, ...], BeforeValidator(_expand_sources)]
Columns = Annotated[tuple[str | int, ...], BeforeValidator(_wrap_scalar)]


class LogsSpec(Model, LogOptions):  # type: ignore[misc]  # mypy cannot see that Model is frozen
    """A spec's [logs] table: the columns to read, and the fields of `LogOptions`."""

    column: Columns = ()
    labelled: Sources = ()
    label: str | int | None = None
    missing: Annotated[tuple[float, ...], BeforeValidator(_wrap_scalar)] = ()
