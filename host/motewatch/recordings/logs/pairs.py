"""Find the columns of a text log whose lines hold `name: value` pairs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from polars import escape_regex

from motewatch.recordings.logs.cells import CLOCK, MISSING, UNIT, CellType
from motewatch.recordings.logs.columns import Column, infer_column

LINE_PROTOCOL = r"^\S+ \S+=\S+ (\d{10,19})$"  # InfluxDB's: tags, fields, Unix time

_VALUE = rf"(?:[-+]?(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:[eE][-+]?\d+)?|{MISSING})"
_TIMESTAMP = rf"(?:[-\d]{{10}}[ T])?{CLOCK}"
_BEFORE_NAME = rf"(?:^|[^\w\s]|(?:\d|nan|None)\s*{UNIT}?\s|[:=]\s*[\w./-]+\s|\t)\s*"
_IDENTIFIER = r"\d+[A-Fa-f][\dA-Fa-f]{5,}"
_ASSIGNMENT = r"""["']?\s*[:=]\s*["']?"""
_PAIR_VALUE = rf"(?:{_TIMESTAMP}|{_IDENTIFIER}|{_VALUE}|[^\W\d][\w./-]*\b)"
_UNIT_END = r"(?![\w:=]|\s*[:=])"
_NEXT_PAIR = r"(?:[^\W\d][\w.]*=|[xX]:)"  # in `pump: temp=3`, `temp` is not the value of `pump`
# Groups: name, value, unit, and the same value in further units, as in `Temp: 3.8°C 38.8°F`.
_PAIR = re.compile(
    rf"([^\W\d][\w.]{{0,40}}(?: [\w.]{{1,40}}){{0,7}}(?: ?[(\[][^()\[\]]{{1,12}}[)\]])?)"
    rf"{_ASSIGNMENT}(?!{_NEXT_PAIR})({_PAIR_VALUE})"
    rf"(?:\s*({UNIT}){_UNIT_END}((?:[ /]+{_VALUE} ?{UNIT}{_UNIT_END})*))?"
)
# The name of a group of pairs: `Gyro: x=1 y=2`, or `Rotation X: 1, Y: 2`.
_GROUP = re.compile(rf"\b([^\W\d]\w*)(?:(:)\s*(?={_NEXT_PAIR})| (?=[xX]\s*[:=]))")


def count_pair_digits(shapes: Counter[str]) -> int:
    """Return the number of digits in the pairs of lines, given as `normalize_digits` shapes."""
    # A name that stands on one line only is a detail above a table, such as `rate: 100`.
    line_counts: Counter[str] = Counter()
    digits: Counter[str] = Counter()
    for shape, count in shapes.items():
        if ("=" in shape or re.search(r"\D:", shape) or ": " in shape) and shape[0] != "#":
            for name, value, _, conversions in _PAIR.findall(shape):
                line_counts[name] += count
                digits[name] += count * (value + conversions).count("0")
    return sum(digits[name] for name in line_counts if line_counts[name] > 1)


def detect_pair_columns(lines: Sequence[str], time_prefix: str) -> tuple[dict[Column, str], bool]:
    """Return each column with the pattern whose groups make up its cell, and `Table.is_sparse`.

    `lines` are without the `time_prefix` that the patterns must allow for.
    """
    lines = [line for line in lines if not line.startswith("#")]
    pairs_by_line = [list(_find_pairs(line)) for line in lines]
    groups_by_name = defaultdict[str, set[str]](set)
    for pairs in pairs_by_line:
        for group, name, _ in pairs:
            groups_by_name[name.removeprefix(f"{group} ")].add(group)
    records: list[dict[str, str]] = []
    name_patterns = {}
    for pairs in pairs_by_line:
        records.append(record := {})
        for group, name, cell in pairs:
            pattern = _BEFORE_NAME + escape_regex(name)
            if group and len(groups_by_name[axis := name.removeprefix(f"{group} ")] - {""}) > 1:
                name, pattern = f"{group} {axis}", rf"\b{group}\b.*?\b{escape_regex(axis)}"
            record[name], name_patterns[name] = cell, pattern

    counts = Counter(name for record in records for name in record)
    names = [name for name, count in counts.items() if count > max(max(counts.values()) / 20, 1)]
    patterns = {}
    for index, name in enumerate(names):
        column = infer_column(index, [record[name] for record in records if name in record], name)
        unit = rf"(?:\s*({UNIT})(?:\s*$|\s*[^\w\s:=]|\s+[^\s:=]))?" if column.suffix_unit else ""
        patterns[column] = f"{name_patterns[name]}{_ASSIGNMENT}({_PAIR_VALUE}){unit}"
    numeric_names = {c.title for c in patterns if c.cell_type is CellType.NUMBER and not c.is_time}

    # Text before the first pair may name a series: `kitchen: temp=21.5`, `[kitchen] temp: 21.5`.
    first_pair = rf"\b(?:{'|'.join(map(escape_regex, names))}){_ASSIGNMENT}"
    for label in (r"[^=]*?([\w./-]+)(?:\[\d+\])?: +", r"[\s\[]*([^:=]*?)[\s\],]*"):
        labels = {match[1] for line in lines if (match := re.match(label + first_pair, line))}
        if sum(not re.fullmatch(r"[\W\d]*", text) for text in labels) > 1:
            column = Column(len(patterns), None, CellType.TEXT)
            patterns[column] = f"^(?:{time_prefix})?{label}{first_pair}"
            break
    times = [match[1] for line in lines if (match := re.match(LINE_PROTOCOL, line))]
    if 2 * len(times) > len(lines):
        patterns[infer_column(len(patterns), times, "timestamp")] = LINE_PROTOCOL
    return patterns, not any(numeric_names <= record.keys() for record in records)


def _find_pairs(line: str) -> Iterator[tuple[str, str, str]]:
    """Yield the group (or ""), the name and the value with its unit of each pair in `line`."""
    groups = list(_GROUP.finditer(line))
    if len(groups) == 1 and groups[0][2]:
        groups = []  # it labels the line
    for pair in _PAIR.finditer(line):
        names = [group[1] for group in groups if group.start() <= pair.end(1)]
        yield names[-1] if names else "", pair[1], pair[2] + (pair[3] or "")
