"""Classify the text cells of a log, and parse those that hold numbers."""

import csv
import math
import re
from enum import Enum
from functools import lru_cache

import polars as pl

from motewatch.common.errors import InputError

# These patterns are used by both `re` and polars, so they keep to the syntax that the two share.
# They also match text after `normalize_digits`, so they name no particular digit.
PADDING = " \t\"'\u00a0\0"  # an SD card leaves NULs where a write was lost
UNIT = (
    r"(?:[kM]?Wh|m?Ah|k?VA|Nm|rad/s|°/s|dps|m[\d³]/h|MW|MPa"
    r"|[uµμ]g/m[\d³]|mmHg|inHg|km/h|mph|k?Ω|[uµμm]S/cm|dBA|[uµμ][VAT]|[lL]/min"
    r"|(?:[°º*\ufffd]|deg)(?:\s?[CF])?|[CFK]|%(?:\s?R?H)?"
    r"|[hk]?Pa|m?bar|psi|[mk]?[VAWg]|lux|lx"
    r"|m/s(?:\^?\d|²)?|[cm]?m|pp[mb]|dBm?|k?Hz|rpm|[muµn]?s|sec|min|h)"
)
MISSING = (
    r"(?i:[-+]?(?:nan|inf|infinity)|n/?a|null|none|ovf|unavailable|unknown|-+|\?|#[a-z/0]+[!?]?)"
)
NUMBER = r"[-+\u2212]?(?:\d+(?:[.,'\u2019\u00a0\u202f]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?"
CLOCK = r"\d+:(?:\d\d?:\d\d?|\d\d)(?:[.,]\d+)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|(?:[a-z]{{3}},? )?(?:\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} +\d\d?(?:,? \d{{4}})?))"
)
_ZONE = r"(?:\s?[ap]\.?m\.?)?(?: ?(?:z|utc|gmt|[a-z]{1,2}[sd]?t))?(?: ?[-+]\d\d:?(?:\d\d)?)?"
TIMESTAMP = rf"(?i:{_DATE}(?:[t_]|,? +){CLOCK}{_ZONE}(?: \d{{4}})?)"

_GROUPING = r"['\u2019\u00a0\u202f ]"
_SPACED = r"[-+]?\d{1,3}(?: \d{3})+[.,]\d+"
_ACCOUNTING_NEGATIVE = r"\(\d{1,6}(?:[.,]\d+)+\)|\d[\d.,]*-"  # so that `parse_numbers` rejects it
_QUANTITY = re.compile(rf"(?:{NUMBER}|{_SPACED}|{_ACCOUNTING_NEGATIVE})\s*({UNIT})?")


class CellType(Enum):
    EMPTY = "empty"
    NUMBER = "numbers"
    DATE = "dates"
    CLOCK = "times of day"
    TIMESTAMP = "dates and times"
    TEXT = "text"

    @property
    def is_data(self) -> bool:
        return self not in (CellType.EMPTY, CellType.TEXT)


_PATTERNS = (
    (CellType.EMPTY, re.compile(f"{MISSING}?")),
    (CellType.TEXT, re.compile(r"(?!\d+(?:\.\d{3}){3}$)\d+(?:\.\d+){3}")),  # an IP address
    (CellType.DATE, re.compile(_DATE, re.I)),
    (CellType.NUMBER, _QUANTITY),
    (CellType.CLOCK, re.compile(CLOCK + _ZONE, re.I)),
    (CellType.TIMESTAMP, re.compile(TIMESTAMP)),
)
_LABEL_SPELLINGS = {"false": "0", "true": "1", "na": "", "n/a": "", "null": ""}
_MAX_LENGTH = 64  # of a cell, in characters; a longer one is text
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line."""
    if separator == " ":
        line = line.strip().replace("\t", " ")
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == " " else separator)
    return [cell.strip(PADDING) for cell in cells]


def normalize_digits(text: str) -> str:
    """Replace every digit by 0. The many lines of a log have few such shapes."""
    return text.translate(_DIGITS_TO_ZERO)


def classify_cell(cell: str) -> CellType:
    return _classify_shape(normalize_digits(cell)) if len(cell) <= _MAX_LENGTH else CellType.TEXT


@lru_cache(maxsize=4096)
def _classify_shape(shape: str) -> CellType:
    return next((kind for kind, pattern in _PATTERNS if pattern.fullmatch(shape)), CellType.TEXT)


def get_unit_suffix(cell: str) -> str | None:
    """Return the unit in a cell such as `21.5 °C`."""
    match = _QUANTITY.fullmatch(cell)
    return match[1] if match else None


def extract_units(cells: pl.Series) -> pl.Series | None:
    """Return the unit after each number in `cells`, or None if there is none."""
    if not cells.str.contains(r"\D$|[m^s]\d$").any():
        return None
    units = cells.str.extract(rf"\d\s*({UNIT})$")
    return units if units.null_count() < len(units) else None


def normalize_label(cell: str) -> str:
    """Return the canonical spelling of a label: `1.0` and `true` are `1`, and `n/a` is empty."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return _LABEL_SPELLINGS.get(cell.lower(), cell)
    return f"{number + 0.0:.15g}" if math.isfinite(number) else ""


def find_decimal_marks(cells: pl.Series) -> dict[str, int]:
    """Return the decimal marks that `cells` prove to be in use, each with its first index.

    `21,5` is proof, and `1,013` is not.
    """
    indices = {}
    for mark in ".,":
        has_fraction = cells.str.contains(rf"^[-+]?[^{mark}]*\{mark}\d+(?:[eE][-+]?\d+)?$")
        may_be_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}$")
        if len(matches := (has_fraction & ~may_be_grouped).arg_true()):
            indices[mark] = matches[0]
    return indices


def parse_numbers(
    cells: pl.Series, lines: pl.Series, decimal: str | None, default_mark: str | None
) -> pl.Series:
    """Read a column as floats, with null for whatever is no number.

    `decimal` is the user-specified decimal mark, and `default_mark` that of the other columns.
    """
    numbers = cells.cast(pl.Float64, strict=False)
    commas_expected = (decimal or default_mark) == ","
    if not commas_expected and not numbers.has_nulls():
        return numbers
    is_unparsed = numbers.is_null() & cells.str.contains(r"\d")
    if not commas_expected and not is_unparsed.any():
        return numbers
    if commas_expected and not cells.str.contains(r"[^-+\d,]").any():
        return cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)

    # Read as missing, these would take just the negative readings out of a log.
    if len(indices := cells.str.contains(r"^(?:\([\d.,]+\)|[\d.,]+-)$").arg_true()):
        index = indices[0]
        raise InputError(f"line {lines[index]} has {cells[index]}: save negative numbers as -1.5")
    digits = cells.str.replace(rf"\s*{UNIT}$", "").str.replace("\u2212", "-", literal=True)
    digits = digits.str.normalize("NFKC")
    is_number = digits.str.contains(rf"^(?:{NUMBER}|[-+]?\d{{1,3}}(?: \d{{3}})+(?:[.,]\d+)?)$")
    digits = digits.set(~is_number.fill_null(False), None)
    mark = _select_decimal_mark(digits, lines, decimal, default_mark)
    group = "," if mark == "." else r"\."
    grouped = digits.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:\{mark}\d*)?$")
    digits = digits.str.replace_all(group, "").zip_with(grouped.fill_null(False), digits)
    digits = digits.str.replace_all(_GROUPING, "").str.replace(",", ".", literal=True)
    return digits.cast(pl.Float64, strict=False)


def _select_decimal_mark(
    numbers: pl.Series, lines: pl.Series, specified_mark: str | None, default_mark: str | None
) -> str:
    indices = find_decimal_marks(numbers)
    examples = " but ".join(f"line {lines[i]} has {numbers[i]}" for i in indices.values())
    if specified_mark and indices and specified_mark not in indices:
        raise InputError(f"{examples}, but the decimal mark was given as '{specified_mark}'")
    if not specified_mark and len(indices) == 2:
        raise InputError(
            f"{examples}: specify the decimal mark with --decimal point or --decimal comma"
        )
    mark = specified_mark or next(iter(indices), default_mark)
    if not mark and len(commas := numbers.str.contains(",", literal=True).arg_true()):
        raise InputError(
            f"line {lines[commas[0]]} has {numbers[commas[0]]}, where the comma may mark decimals"
            " or thousands: give --decimal comma for decimals, --decimal point for thousands"
        )
    return mark or "."
