"""Describe the columns of a log, and find one by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median

from motewatch.common.errors import InputError
from motewatch.recordings.logs.cells import UNIT, CellType, classify_cell, get_unit_suffix

HEAD_ROW_COUNT = 64  # enough to distinguish a counter from a sensor
_MAX_LISTED_COUNT = 24  # names in a message, before "and N more"
_MAX_NUMERIC_KEY_COUNT = 16  # distinct values in the head of a numeric series key

_LOGGER_DETAILS = re.compile(r"\s*\([^()]*: [^()]*\)$")  # (LGR S/N: 1, SEN S/N: 1)
_NAME_AND_UNIT_PATTERNS = (
    re.compile(r"(.*?)\s*[(\[]\s*([^()\[\]]*?)\s*[)\]]"),
    re.compile(rf"(.+?)(?:,\s*| in | / )({UNIT})"),
    re.compile(r"(.+?)[\s/]*([°º][CF]|%(?:RH)?)"),
    re.compile(rf"(.+?) (?!.$|min$)({UNIT})"),  # not "phase A" or "temp min"
)
_UNIT_SUFFIX = re.compile(rf"_{UNIT}$", re.IGNORECASE)
_TIME_WORDS = re.compile(
    r"t|ts|time|timestamp|datetime|date|elapsed|uptime|ticks?|epoch|unix|unixtime|zeit|temps|tiempo"
)
_TIME_UNITS = {
    "ns": "ns|nanos|nanoseconds?",
    "us": "us|μs|usec|micros|microseconds?",
    "ms": "ms|msec|millis|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_INDEX_NAME = re.compile(
    r"|i|n|no|nr|(.* )?id|idx|index|row|seq|record|sample|reading|count(er)?|unnamed 0"
)
_SERIES_NOUN = (
    r"(?:entity|field|measurement|device|dev|topic|sensor|node|mote|channel|metric|variable|host"
    r"|parameter|tag|mac|ip|station|location|room|series|feed|probe|serial|address|machine|logger)"
)
_SERIES_NAME = re.compile(rf"(?:.* )?{_SERIES_NOUN}(?: ?(?:id|name|key|eui))?|id|name|key|table")
_IDENTIFIER_NAME = re.compile(rf"(?:.* )?{_SERIES_NOUN} ?(?:id|no|number)|node|mote|device|table")
_VALUE_NAME = re.compile(r"value|state|val|v|payload")
_UNIT_NAME = re.compile(r"(?:.* )?units?(?: of measure(?:ment)?)?|uom")


def normalize_name(name: str) -> str:
    """Return `name` with uniform letter case, spacing and character width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def split_unit(header: str) -> tuple[str, str | None]:
    """Split a header such as `Temperature (°C)` or `Temperature, °C` into name and unit."""
    name = _LOGGER_DETAILS.sub("", header.replace("\uff08", "(").replace("\uff09", ")"))
    for pattern in _NAME_AND_UNIT_PATTERNS:
        if match := pattern.fullmatch(name):
            return match[1], match[2] or None
    return name, None


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", normalize_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)))


def is_time_name(name: str) -> bool:
    """Return True if `name` contains a word for time."""
    return any(map(_TIME_WORDS.fullmatch, _split_words(name)))


def _find_time_unit(words: Sequence[str]) -> str | None:
    for word in reversed(words):
        for unit, spellings in _TIME_UNITS.items():
            if re.fullmatch(f"(?:time)?(?:{spellings})", word):
                return unit
    return None


@dataclass(frozen=True)
class Column:
    """A column's header, and the properties of a sample of its cells."""

    index: int
    name: str | None
    """The header as it is written."""
    cell_type: CellType
    unit: str | None = None
    """The unit that the header states."""
    head: tuple[float, ...] = ()
    """The first numbers."""
    suffix_unit: str | None = None
    """The unit after the first number, as in `21.5 °C`."""
    distinct_count: int = 0
    has_empty_cells: bool = False
    has_only_unit_cells: bool = False
    alias: str | None = None
    """Another name that selects the column: its full path in a JSON document."""

    @property
    def key(self) -> str:
        """The column's name in a data frame."""
        return str(self.index)

    @property
    def unit_key(self) -> str:
        """The name in a data frame of its cells' units."""
        return f"unit {self.index}"

    @property
    def title(self) -> str:
        return self.name or f"column {self.index + 1}"

    @cached_property
    def bare_name(self) -> str:
        """The title without a unit."""
        return split_unit(self.title)[0] or self.title

    def get_channel_name(self, columns: Sequence[Column]) -> str:
        """Return `bare_name`, or the whole title if another of `columns` has that name."""
        is_shared = any(c.bare_name == self.bare_name and c.index != self.index for c in columns)
        return self.title if is_shared else self.bare_name

    @property
    def time_unit(self) -> str | None:
        """The unit of time that the column states, as in `time_s`, `Time (ms)` or `millis`."""
        unit = self.unit or self.suffix_unit or ""
        return _find_time_unit(_split_words(f"{self.name or ''} {unit}"))

    @cached_property
    def _words(self) -> str:
        return " ".join(_split_words(split_unit(self.name or "")[0]))

    @cached_property
    def _steps(self) -> list[float]:
        return [after - before for before, after in pairwise(self.head)]

    @cached_property
    def is_counter(self) -> bool:
        """Whether most increments are about equal and positive, as those of a clock or an index."""
        if len(self._steps) < 2:
            return False
        median_step = median(self._steps)
        uniform_count = sum(abs(step - median_step) < median_step / 4 for step in self._steps)
        return uniform_count >= 0.75 * len(self._steps)

    @property
    def is_advancing(self) -> bool:
        """Whether three quarters of the increments have the same sign."""
        sign_counts = Counter(step > 0 for step in self._steps if step)
        return max(sign_counts.values(), default=0) >= 0.75 * len(self._steps)

    @cached_property
    def is_time(self) -> bool:
        if self.cell_type is not CellType.NUMBER:
            return self.cell_type.is_data
        # `t` may be a temperature and `h` a humidity, so the values must also be mostly monotonic.
        rise_count, fall_count = sum(s > 0 for s in self._steps), sum(s < 0 for s in self._steps)
        is_monotonic = min(rise_count, fall_count) <= max(rise_count, fall_count) / 2
        words = self._words.split()
        if not words and not self.unit and not self.suffix_unit:
            return is_monotonic and self.index == 0 and min(self.head, default=0) > 1e9
        if words == ["t"] and self.index == 0 and is_monotonic and 0 not in self._steps:
            return True
        if words == ["t"] and min(self.head, default=0) > 1e9:
            return True
        if len(words) == 1 and len(words[0]) == 1:
            return self.is_counter and (words == ["t"] or self.time_unit is not None)
        if is_time_name(self.name or "") or (len(words) == 1 and _find_time_unit(words)):
            return is_monotonic and (rise_count + fall_count > 0 or is_time_name(self.name or ""))
        return self.is_counter and self.time_unit is not None

    @property
    def is_index(self) -> bool:
        is_index_name = _INDEX_NAME.fullmatch(self._words) and (self._words or not self.index)
        return self.is_counter and bool(is_index_name)

    @property
    def has_value_name(self) -> bool:
        """Whether it is named as the value column of a long-format table."""
        return bool(_VALUE_NAME.fullmatch(self._words))

    @property
    def has_series_name(self) -> bool:
        return bool(_SERIES_NAME.fullmatch(self._words))

    @property
    def has_identifier_name(self) -> bool:
        """Whether the name alone shows that the column identifies series.

        A numeric `sensor` or `channel` column may hold samples, unlike `sensor_id`.
        """
        if self.cell_type is CellType.NUMBER:
            return bool(_IDENTIFIER_NAME.fullmatch(self._words))
        return self.cell_type is CellType.TEXT and self.has_series_name

    @property
    def holds_units(self) -> bool:
        if self.name is None:
            return self.has_only_unit_cells
        return self.cell_type is CellType.TEXT and bool(_UNIT_NAME.fullmatch(self._words))

    def is_qualified_by(self, other: Column) -> bool:
        """Return True if it names the numeric column `other`, as `TempUnit` does `Temperature`."""
        qualifier = self._words.rpartition(" unit")[0]
        return bool(qualifier and other.head) and f" {qualifier}" in f" {other._words}"

    @property
    def is_clock_field(self) -> bool:
        return self._words in ("hour", "hr", "minute", "min", "second", "sec")

    @property
    def may_identify_series(self) -> bool:
        if self.cell_type is not CellType.NUMBER:
            return self.cell_type is CellType.TEXT and not (
                self.holds_units and self.has_only_unit_cells  # `unit` may name a machine
            )
        value_count = len(set(self.head))
        if value_count == 1:  # the head may lie within the first series
            value_count = self.distinct_count
        has_few_values = 1 < value_count <= min(_MAX_NUMERIC_KEY_COUNT, len(self.head) / 2)
        return self.has_identifier_name or (
            all(value.is_integer() for value in self.head)
            and (self.has_series_name or has_few_values)
        )


def infer_column(index: int, cells: Sequence[str], name: str | None = None) -> Column:
    """Describe a column from a sample of its text `cells` that starts with the first."""
    cell_types = [classify_cell(cell) for cell in cells]
    type_counts = Counter(cell_types)
    # A sensor that mostly fails still has a column of numbers.
    data_types = [
        cell_type
        for cell_type, count in type_counts.most_common()
        if cell_type.is_data and 4 * count >= type_counts[CellType.TEXT]
    ]
    other_type = CellType.TEXT if type_counts[CellType.TEXT] else CellType.EMPTY
    cell_type = data_types[0] if data_types else other_type
    numbers = [cell for cell, t in zip(cells, cell_types, strict=True) if t is CellType.NUMBER]
    head = []
    for cell in numbers[:HEAD_ROW_COUNT] if cell_type is CellType.NUMBER else ():
        with suppress(ValueError):
            head.append(float(cell.removesuffix(get_unit_suffix(cell) or "").replace(",", ".")))
    distinct_cells = set(cells)
    return Column(
        index,
        name or None,
        cell_type,
        unit=split_unit(name or "")[1],
        head=tuple(head),
        suffix_unit=get_unit_suffix(numbers[0]) if numbers else None,
        distinct_count=len(distinct_cells),
        has_empty_cells="" in distinct_cells,
        has_only_unit_cells=cell_type is CellType.TEXT
        and all(re.fullmatch(f"{UNIT}?", cell) for cell in distinct_cells),
    )


def _join_entries(entries: Sequence[str], total_count: int) -> str:
    omitted_count = total_count - len(entries)
    return ", ".join(entries) + (f" and {omitted_count:,} more" if omitted_count else "")


def format_names(names: Sequence[str]) -> str:
    """List `names` for an error message."""
    return _join_entries([repr(name) for name in names[:_MAX_LISTED_COUNT]], len(names))


def format_columns(columns: Sequence[Column]) -> str:
    """List `columns`, by number and name, for an error message."""

    def format_column(column: Column) -> str:
        example = f"({column.head[0]:g}, ...)" if column.head else f"({column.cell_type.value})"
        return f"{column.index + 1} {repr(column.name) if column.name else example}"

    return _join_entries([format_column(c) for c in columns[:_MAX_LISTED_COUNT]], len(columns))


class ColumnNotFoundError(InputError):
    """A log has no column or series named `requested`. `available` lists its columns."""

    def __init__(self, requested: str | int, columns: Sequence[Column], hint: str = "") -> None:
        if "," in str(requested):
            hint += ". For several channels, repeat --column"
        super().__init__(
            f"no column {requested!r}; the columns are {format_columns(columns)}{hint}"
        )
        self.requested = requested
        self.available = tuple(column.get_channel_name(columns) for column in columns)


def find_column(columns: Sequence[Column], requested: str | int, error_hint: str = "") -> Column:
    """Return the column with this number from 1, name, or last part of a dotted name."""
    key = normalize_name(str(requested))
    named = [column for column in columns if column.name]
    matches = (
        [c for c in columns if key == str(c.index + 1)]
        or [c for c in named if requested in (c.name, c.alias)]
        or [c for c in named if key == normalize_name(c.title)]
        or [c for c in columns if key == normalize_name(c.bare_name)]
        or [c for c in named if normalize_name(c.bare_name).endswith(f".{key}")]
        or [c for c in named if key == normalize_name(_UNIT_SUFFIX.sub("", c.title))]
        or [c for c in columns if key == normalize_name(c.unit or c.suffix_unit or "?")]
    )
    if len(matches) > 1:
        raise InputError(
            f"several columns match {requested!r}; give one's full name or number:"
            f" {format_columns(matches)}"
        )
    if not matches:
        raise ColumnNotFoundError(requested, columns, error_hint)
    return matches[0]
