"""Flatten parsed JSON values into rows with dotted column names."""

import re
from collections.abc import Sequence
from typing import Any

from motewatch.common.errors import InputError
from motewatch.recordings.logs.limits import check_depth, check_shape
from motewatch.recordings.logs.metadata import parse_rate_field

type Record = dict[str, Any]

_MAX_VECTOR_LENGTH = 16  # an array in each record is channels up to this length, and else a batch
_BATCH_NAME = re.compile(r"samples|batch|buffer|readings|waveform", re.IGNORECASE)
_ROW_KEY = re.compile(r"\d+|\d{4}-\d\d-\d\d.*|-[\w-]{19}")  # an index, a time or a Firebase push id


def _join_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path and key else path or key


class RecordFlattener:
    """Finds the rows in JSON values. Numbers must have been parsed as floats."""

    def __init__(self, max_cells: int) -> None:
        self.rate_hz: float | None = None
        """The sample rate stated beside an array of rows."""
        self._max_cells = max_cells
        self._cell_count = 0
        self._row_paths: set[str] = set()

    def flatten_values(self, values: Sequence[tuple[Any, Record]]) -> list[Record]:
        """Return the rows of top-level values, each with the fields from its line prefix."""
        rows = []
        for value, fields in values:
            value_rows = self._flatten_value(value, "", 1, is_root=len(values) == 1)
            rows += self._add_fields(value_rows, fields)
        return rows

    def shorten_name(self, name: str, names: Sequence[str]) -> str | None:
        """Return `name` without the path of its row array, or None for an unnamed column."""
        for path in sorted(self._row_paths, key=len, reverse=True):
            short_name = name.removeprefix(f"{path}.")
            if short_name != name and short_name not in names and not short_name.isdecimal():
                return short_name
        return name if name and not name.isdecimal() else None

    def _add_fields(self, rows: list[Record], fields: Record) -> list[Record]:
        if fields:
            self._cell_count += len(rows) * len(fields)
            if self._cell_count > self._max_cells:
                raise InputError(f"it has more than the limit of {self._max_cells:,} cells")
            for row in rows:
                row.update(fields)
        return rows

    def _flatten_value(self, value: Any, path: str, depth: int, *, is_root: bool) -> list[Record]:
        """Return the rows of an array or object. `is_root` is set if it is the whole file."""
        check_depth(depth)
        if isinstance(value, list):
            return self._flatten_array(value, path, depth, {})
        if not isinstance(value, dict):
            return [{path: value}]
        if is_root and _is_keyed_by_row(value):
            return self._flatten_keyed_rows(value, path, depth)
        fields: Record = {}
        arrays: dict[str, Any] = {}
        self._collect_fields(value, path, depth, fields, arrays, is_root)
        if not arrays:
            return [fields]

        rates_hz = {name: parse_rate_field(name, field) for name, field in fields.items()}
        rate_hz = next(filter(None, rates_hz.values()), None)
        max_length = max(map(len, arrays.values()))
        for name, array in [] if is_root else list(arrays.items()):
            has_batch_name = _BATCH_NAME.fullmatch(name.rpartition(".")[2])
            is_batch = len(array) == max_length and (rate_hz or has_batch_name)
            if len(array) <= _MAX_VECTOR_LENGTH and not is_batch and _is_scalar_array(array):
                fields |= {f"{name}.{index}": item for index, item in enumerate(array, 1)}
                del arrays[name]
        if not arrays:
            return [fields]
        self.rate_hz = self.rate_hz or rate_hz
        rows = self._flatten_arrays(arrays, depth)
        if is_root:
            return rows  # the other fields of a whole document are metadata
        return self._add_fields(rows, {n: f for n, f in fields.items() if not rates_hz.get(n)})

    def _collect_fields(
        self, record: Record, path: str, depth: int, fields: Record, arrays: Record, is_root: bool
    ) -> None:
        """Add the scalars in `record` to `fields` and its arrays to `arrays`, by dotted name."""
        check_depth(depth)
        for key, value in record.items():
            name = _join_path(path, key)
            if isinstance(value, dict) and not (is_root and _is_keyed_by_row(value)):
                self._collect_fields(value, name, depth + 1, fields, arrays, is_root)
            elif not isinstance(value, list | dict):
                fields[name] = value
            elif value:
                arrays[name] = value

    def _flatten_arrays(self, arrays: Record, depth: int) -> list[Record]:
        """Return the rows in an object's longest arrays. Shorter ones are metadata."""
        main_path = max(arrays, key=lambda path: (_is_numeric(arrays[path]), len(arrays[path])))
        main = arrays[main_path]
        if isinstance(main, dict) or _is_scalar_array(main):
            columns = {
                path: array if isinstance(array, dict) else dict(enumerate(array))
                for path, array in arrays.items()
                if type(array) is type(main) and _is_scalar_array(array) and len(array) == len(main)
            }
            if columns:  # parallel arrays, one for each column
                self._row_paths.add(main_path.rpartition(".")[0])
                check_shape(len(main), len(columns), self._max_cells)
                return [
                    {path: column.get(key) for path, column in columns.items()}
                    | _get_key_field(key)
                    for key in columns[main_path]
                ]
        siblings = {
            path: array
            for path, array in arrays.items()
            if isinstance(array, list) and isinstance(main, list) and _have_same_shape(array, main)
        }
        if len(siblings) > 1:  # one array for each series
            return [
                row
                for path, array in siblings.items()
                for row in self._add_fields(
                    self._flatten_array(array, "", depth + 1, {}), {"series": path}
                )
            ]
        self._row_paths.add(main_path)
        if isinstance(main, dict):
            return self._flatten_keyed_rows(main, main_path, depth + 1)
        return self._flatten_array(main, main_path, depth + 1, arrays)

    def _flatten_keyed_rows(self, record: Record, path: str, depth: int) -> list[Record]:
        rows = []
        for key, value in record.items():
            value_rows = self._flatten_value(value, path, depth + 1, is_root=False)
            rows += self._add_fields(value_rows, _get_key_field(key))
        return rows

    def _flatten_array(
        self, array: list[Any], path: str, depth: int, siblings: Record
    ) -> list[Record]:
        check_depth(depth)
        rows: list[Record] = []
        names: list[str] = []
        for index, item in enumerate(array):
            if isinstance(item, list) and _is_scalar_array(item):
                if index == 0 and all(isinstance(c, str) and c[:1].isalpha() for c in item):
                    names = item  # a header row
                    continue
                if len(names) != len(item):
                    names = _find_column_names(siblings, len(item))
                rows.append(dict(zip(names, item, strict=True)))
            elif isinstance(item, list):
                item_rows = self._flatten_array(item, path, depth + 1, {})
                # Home Assistant's minimal response names the entity in its first row only.
                entity = item_rows[0].get("entity_id") if item_rows else None
                fields = {"entity_id": entity} if entity else {"group": f"group {index + 1}"}
                rows += self._add_fields(item_rows, fields)
            else:
                rows += self._flatten_value(item, path, depth + 1, is_root=False)
        return rows


def _is_scalar_array(array: list[Any] | Record) -> bool:
    items = array.values() if isinstance(array, dict) else array
    return not any(isinstance(item, list | dict) for item in items)


def _is_numeric(value: Any) -> bool:
    """Return True if `value`, or a part of its first elements, is a number or starts like one."""
    if isinstance(value, list | dict):
        return any(map(_is_numeric, value.values() if isinstance(value, dict) else value[:3]))
    return isinstance(value, float) or (isinstance(value, str) and value.lstrip("-")[:1].isdigit())


def _is_keyed_by_row(record: Record) -> bool:
    return len(record) > 2 and all(map(_ROW_KEY.fullmatch, record))


def _get_key_field(key: str | int) -> Record:
    """Return the time column of a row whose key is a timestamp or a Unix time."""
    return {"key time": key} if isinstance(key, str) and len(key) >= 10 and key[0] != "-" else {}


def _have_same_shape(array: list[Any], other: list[Any]) -> bool:
    first, other_first = array[0], other[0]
    if isinstance(first, dict) and isinstance(other_first, dict):
        return first.keys() == other_first.keys()
    if isinstance(first, list) and isinstance(other_first, list):
        return len(first) == len(other_first)
    return False


def _find_column_names(siblings: Record, width: int) -> list[str]:
    """Return the names, with units, that a sibling array gives to `width` columns, or numbers."""
    for array in siblings.values():
        if isinstance(array, list) and len(array) == width:
            names = [item.get("name") if isinstance(item, dict) else item for item in array]
            if all(isinstance(name, str) for name in names) and len(set(names)) == width:
                units = [item.get("units") if isinstance(item, dict) else None for item in array]
                return [f"{n} ({u})" if u else str(n) for n, u in zip(names, units, strict=True)]
    return [str(number) for number in range(1, width + 1)]
