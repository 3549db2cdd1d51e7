"""A log as the sensor: each opened sensor starts at the first row, and reads one row per call."""

import sys
from array import array

from motewatch_virtual import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CHUNK_ROWS = 128

_file: "Any" = None
_column_count = _open_count = 0
_speed = 1.0
_cursors: "list[LogCursor]" = []
_kept_cursors: "list[LogCursor]" = []


def attach_log(file: "Any", column_count: int) -> None:
    """Use a file of doubles in row-major order. Time runs at speed 1 while no sensor is open."""
    global _file, _column_count, _speed
    _file, _column_count, _speed = file, column_count, clock.speed
    clock.set_speed(1)


def is_block_sensor(settings: "dict[str, Any]") -> bool:
    """Return False: the log is polled, in place of any sensor."""
    return False


def stop_block_sensors() -> None:
    pass


def open_sensor(settings: "dict[str, Any]") -> "Callable[[], Any]":
    if _kept_cursors:
        return _kept_cursors.pop(0).read
    _update_open_count(1)
    cursor = LogCursor(settings)
    if "motewatch_node.sleep_deep" in sys.modules:
        _cursors.append(cursor)
    return cursor.read


def keep_cursors() -> None:
    """Make the sensors that open after a deep sleep continue at their next rows."""
    _kept_cursors[:] = _cursors


def _update_open_count(change: int) -> None:
    global _open_count
    _open_count += change
    clock.set_speed(_speed if _open_count else 1)


class LogCursor:
    def __init__(self, settings: "dict[str, Any]") -> None:
        self.values = array("d", bytes(8 * CHUNK_ROWS * _column_count))
        self.file_offset = self.index = self.end = 0
        self.is_pin = settings["pin"] is not None
        self.adc = settings["adc"]

    def read(self) -> "Any":
        if self.index == self.end:
            self._read_chunk()
        start = self.index
        self.index += _column_count
        if _column_count == 1:
            return self._convert_value(self.values[start])
        return tuple(self._convert_value(value) for value in self.values[start : self.index])

    def _convert_value(self, value: float) -> float:
        if value - value != 0:  # NaN or infinite
            return value
        if self.adc:  # the value that `read_u16` gives for this input
            scale = self.adc["scale"]
            code = min(max((value - scale["offsets"][0]) / scale["step"] + 0.5, 0), scale["top"])
            return int(code) << 16 - int(self.adc["bits"])
        integer = int(value)
        fits = 0 <= integer <= 0xFFFF if self.is_pin else abs(integer) < 1 << 30
        return integer if integer == value and fits else value

    def _read_chunk(self) -> None:
        _file.seek(self.file_offset)
        byte_count = _file.readinto(self.values)
        if not byte_count:
            from motewatch_node.node import SensorExhausted

            _update_open_count(-1)
            raise SensorExhausted
        self.file_offset += byte_count
        self.index, self.end = 0, byte_count // 8
