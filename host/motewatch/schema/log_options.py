"""Options that select rows of a log, or resolve what the file leaves ambiguous."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from motewatch.common.errors import InputError

SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


@dataclass(frozen=True)
class LogOptions:
    """How to read a log. A field that is `None` is inferred from the file."""

    decimal: str | None = None
    """The decimal mark, "." or ","."""
    separator: str | None = None
    """The field separator. A space stands for any run of white space."""
    time_column: str | int | None = None
    time_unit: str | None = None
    """The unit of a numeric time column: a key of `SECONDS_IN`."""
    missing: tuple[float, ...] = ()
    """Sentinel values that denote a failed read, such as -127 or -999."""
    encoding: str = "utf-8-sig"
    where: str | Sequence[str] | Mapping[str, object] = ()
    """Row conditions: "COLUMN=VALUE" strings, or a mapping to a value or a list of values."""
    series_column: str | int | None = None
    """The column that identifies each row's series, or "none" if the file has one series."""
    sheet: str | None = None
    """The name of a workbook's sheet."""
    rate_hz: float | None = None
    """The user-specified sample rate. Regular rows must match it; irregular rows are held at it."""
    hold_rate_hz: float | None = None
    """The rate at which irregular rows are held when `rate_hz` is None. It is not checked."""
    allows_empty_columns: bool = False
    """Whether a requested column may hold no readings at all."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', got {self.decimal!r}")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise InputError(f"separator must be one character, such as ';', got {mark!r}")
        if self.time_unit is not None and self.time_unit not in SECONDS_IN:
            units = ", ".join(SECONDS_IN)
            raise InputError(f"time_unit must be one of {units}, got {self.time_unit!r}")
        for rate_hz in (self.rate_hz, self.hold_rate_hz):
            if rate_hz is not None and not 0 < rate_hz < math.inf:
                raise InputError(f"rate must be positive and finite, got {rate_hz!r}")
        self.parse_conditions()

    def parse_conditions(self) -> list[tuple[str, str]]:
        """Return `where` as (column, value) pairs."""
        if isinstance(self.where, Mapping):
            return [
                (column, str(value))
                for column, values in self.where.items()
                for value in (values if isinstance(values, list | tuple) else [values])
            ]
        conditions = []
        for condition in [self.where] if isinstance(self.where, str) else self.where:
            column, equals_sign, value = condition.partition("=")
            if not (column.strip() and equals_sign):
                raise InputError(f"where must have the form COLUMN=VALUE, got {condition!r}")
            conditions.append((column.strip(), value.strip()))
        return conditions
