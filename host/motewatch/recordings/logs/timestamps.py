"""Convert a time column to seconds."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import polars as pl

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.recordings.logs.columns import Column, normalize_name
from motewatch.schema.log_options import SECONDS_IN

_DAY_S = SECONDS_IN["d"]
_UNIX_EPOCH_DAY = date(1970, 1, 1).toordinal()
_UNIX_SECONDS = (1.2e9, 2.5e9)  # 2008 to 2049, above the values of MicroPython's tick counters
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d+))?(Z|[-+][\d:]+)?")
_TIMESTAMP_PARTS = (
    r"^(?<date>.*?)(?:[Tt_]?(?<hour>\d+):(?<minute>\d\d?)(?::(?<second>\d\d?))?"
    r"(?:[.,](?<fraction>\d+))?\s?(?<meridiem>[aApP]\.?[mM]\.?)? ?[A-Za-z]*"
    r" ?(?:(?<zone_sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)? ?(?<year>\d{4})?)?$"
)
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class AmbiguousTimeError(InputError):
    """A time column cannot be converted to seconds without a further option."""


def parse_seconds(cells: pl.Series, column: Column, unit: str | None) -> FloatArray:
    """Return the time of each cell in seconds (Unix time if it has a date), or NaN.

    `unit` is the user-specified unit. Raises AmbiguousTimeError if a unit or date order is needed.
    """
    if cells.dtype == pl.String:
        cells = _parse_iso_timestamps(cells)
    if cells.dtype == pl.String:
        return _parse_text_timestamps(cells, unit)
    if cells.dtype.is_temporal():
        return (cells.dt.epoch("us") / 1e6).to_numpy()
    counts = cells.to_numpy()
    unit = unit or column.time_unit or _detect_unix_unit(counts, column)
    if unit is None:
        raise AmbiguousTimeError("does not state its unit: give --time-unit")
    seconds: FloatArray = counts * SECONDS_IN[unit]
    seconds[np.isinf(seconds)] = np.nan
    return seconds


def _detect_unix_unit(counts: FloatArray, column: Column) -> str | None:
    """Return the unit in which `counts` are Unix times, unless they may be a board's uptime."""
    counts = counts[np.isfinite(counts)]
    if len(counts) < 2:
        return None
    low, high = np.quantile(counts, [0.05, 0.95])
    for unit in ("ms", "us", "ns", "s"):
        if _UNIX_SECONDS[0] < low * SECONDS_IN[unit] and high * SECONDS_IN[unit] < _UNIX_SECONDS[1]:
            # Arduino's micros() covers the same range as Unix seconds, in larger increments.
            is_named_unix = re.search("unix|epoch|stamp", normalize_name(column.name or ""))
            if (
                unit != "s"
                or is_named_unix
                or np.any(counts % 1)
                or (step := np.median(np.diff(counts))) < 1000
                or step % 900 == 0
            ):
                return unit
    return None


def _parse_iso_timestamps(cells: pl.Series) -> pl.Series:
    """Return `cells` as datetimes if all have one ISO 8601 format, and otherwise unchanged."""
    if not (match := _ISO_TIMESTAMP.fullmatch(str(cells.first()))):
        return cells
    # Fields of fixed width are parsed four times as fast as a format that polars infers.
    separator, digits, zone = match.groups("")
    is_fixed_width = len(digits) in (3, 6, 9) and zone in ("", "Z")
    fraction = f".%{len(digits)}f" if is_fixed_width else "%.f" if digits else ""
    form = f"%Y-%m-%d{separator}%H:%M:%S{fraction}{zone if zone in ('', 'Z') else '%#z'}"
    parsed = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
    return parsed if parsed.null_count() == cells.null_count() else cells


def _parse_text_timestamps(cells: pl.Series, unit: str | None) -> FloatArray:
    parts = cells.str.extract_groups(_TIMESTAMP_PARTS).struct.unnest()
    hours, minutes, seconds, zone_hours, zone_minutes = (
        parts[name].cast(pl.Float64, strict=False).to_numpy()
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    fraction = ("0." + parts["fraction"].fill_null("0")).cast(pl.Float64, strict=False).to_numpy()
    has_meridiem = parts["meridiem"].is_not_null().any()
    if has_meridiem:
        hours = hours % 12 + 12 * parts["meridiem"].str.contains("[pP]").fill_null(False).to_numpy()
    time_s: FloatArray = 3600 * hours + 60 * minutes + np.nan_to_num(seconds) + fraction
    has_time = np.isfinite(time_s)

    dates = (parts["date"] + " " + parts["year"].fill_null("")).fill_null("")
    if 2 * dates.str.contains(r"\d").sum() > len(dates):
        zone_sign = np.where((parts["zone_sign"] == "-").fill_null(False), -1, 1)
        zone_s = zone_sign * (3600 * np.nan_to_num(zone_hours) + 60 * np.nan_to_num(zone_minutes))
        return np.asarray(_DAY_S * _parse_dates(dates) + np.nan_to_num(time_s) - zone_s)
    if has_time.any() and np.isnan(seconds).all() and not has_meridiem:
        if unit == "s" or fraction.any():
            return np.asarray(60 * hours + minutes + fraction)
        if unit != "min":
            raise AmbiguousTimeError(
                "may be hours:minutes or minutes:seconds: give --time-unit min or --time-unit s"
            )
    time_s[has_time] = np.unwrap(time_s[has_time], period=_DAY_S)  # across midnight
    return time_s


def _parse_dates(dates: pl.Series) -> FloatArray:
    """Return Unix days, in the field order that makes the dates valid and closest together."""
    distinct_dates = dates.unique(maintain_order=True)
    candidates = [
        np.array([_parse_date(text, order) for text in distinct_dates])
        for order in ("dmy", "mdy", "ymd")
    ]
    valid_count = max(np.isfinite(days).sum() for days in candidates)
    candidates = [days for days in candidates if np.isfinite(days).sum() == valid_count]
    days = min(candidates, key=lambda days: float(np.nansum(np.abs(np.diff(days)))))
    if 2 * len(distinct_dates) > len(dates) and _are_day_and_month_ambiguous(candidates, days):
        raise AmbiguousTimeError("has dates whose day and month may be swapped: give --rate")
    return dates.replace_strict(distinct_dates, pl.Series(days)).to_numpy()


def _are_day_and_month_ambiguous(candidates: Sequence[FloatArray], days: FloatArray) -> bool:
    """Return True for up to 12 dates that may be consecutive days or consecutive months."""
    steps = np.diff(days)
    return len(days) <= 12 and any(
        not np.array_equal(np.diff(other), steps, equal_nan=True) for other in candidates
    )


def _parse_date(text: str, order: str) -> float:
    """Return the Unix day of a date whose ambiguous numeric fields are in `order`, or NaN."""
    numbers = re.findall(r"\d+", text)
    months = [index for index, name in enumerate(_MONTH_NAMES, 1) if name in text.lower()]
    if months:
        numbers, order = [str(months[0]), *numbers, "2000"][:3], "mdy"
    elif numbers and len(numbers[0]) == 4:
        order = "ymd"
    try:
        fields = dict(zip(order, map(int, numbers), strict=True))
        year = fields["y"] + (2000 if fields["y"] < 100 else 0)
        return date(year, fields["m"], fields["d"]).toordinal() - _UNIX_EPOCH_DAY
    except ValueError, OverflowError:
        return np.nan
