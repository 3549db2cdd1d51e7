"""Raw samples from a board's sensor. `motewatch_node.recorder` defines the line format."""

import re
from binascii import a2b_base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from motewatch.boards.repl import BoardError, Repl, ResponseTimeoutError
from motewatch.boards.sampling import NO_CODES, build_clock_settings, compute_block_length
from motewatch.boards.sensor_clock import SensorClock
from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError

READ_TIMEOUT_S = 30  # for one call of the sensor's read()
LOAD_TIMEOUT_S = 15  # for importing the sensor's file
KEEPALIVE = b"~"  # renews the recorder's lease
_LINE = re.compile(rb"@(\d{1,12}) ([vbBt!-])(.*)$")
_BUS_ERROR = re.compile(r"OSError.*(ENODEV|EIO|ETIMEDOUT)")
_PIN_CODES = 0, 1, 0xFFFF


class Reading(NamedTuple):
    """The result of the periods from `period` on: rows of values, or an error, or neither.

    Neither means that the sensor had no new sample. `is_block` marks the rows of a block sensor.
    """

    period: int
    rows: FloatArray | None = None
    error: str | None = None
    is_block: bool = False


class SensorAbsentError(InputError):
    """The sensor's file is valid, but its hardware does not respond."""


def stream_samples(
    repl: Repl,
    sensor: dict[str, Any],
    rate_hz: float,
    period_count: int,
    clock: SensorClock | None = None,
) -> Iterator[Reading]:
    """Yield a sensor's readings, omitting the periods that the board missed.

    The board resets itself, and so restarts its designs, if this generator is not advanced for
    5 s, as when the process is killed.

    Args:
        repl: A board on which the firmware and the sensor's files are staged.
        sensor: The result of `build_sensor_settings`.
        rate_hz: The sample rate.
        period_count: The number of sample periods to cover.
        clock: Receives the timestamps of a block sensor.

    Raises:
        InputError: If the sensor cannot be opened, or a read times out.
    """
    is_single_pin = sensor["pin"] is not None and "pins" not in sensor
    settings = {
        "sensor": sensor,
        "block": compute_block_length(rate_hz),
        "clock": build_clock_settings(rate_hz, _PIN_CODES if is_single_pin else NO_CODES),
    }
    repl.run_code("from motewatch_node.recorder import Recorder")
    try:
        list(
            repl.stream_lines(f"recorder = Recorder({settings!r})", LOAD_TIMEOUT_S, LOAD_TIMEOUT_S)
        )
    except ResponseTimeoutError:
        raise InputError(
            f"the sensor's file is still loading after {LOAD_TIMEOUT_S} s. If it has a loop"
            " of its own, put that under `if __name__ == '__main__':`"
        ) from None
    except BoardError as error:
        raise _build_sensor_error(error, sensor) from None
    # The threshold of `stage_files` would add collections between samples.
    code = f"import gc; gc.threshold(-1); recorder.stream_samples({period_count}, watchdog)"
    for line in repl.stream_lines(code, READ_TIMEOUT_S + 1 / rate_hz, keepalive=KEEPALIVE):
        if reading := parse_line(line, sensor, clock):
            yield reading


def parse_line(line: bytes, sensor: dict[str, Any], clock: SensorClock | None) -> Reading | None:
    """Return the reading in a line; None for a timestamp, a damaged line or the sensor's output."""
    if not (match := _LINE.search(line)):
        return None
    period, kind, text = int(match[1]), match[2], match[3]
    if kind == b"-":
        return Reading(period)
    if kind == b"!":
        error = text.decode(errors="replace")
        hint = "; check the wiring and the address" if _BUS_ERROR.match(error) else ""
        return Reading(period, error=error + hint)
    with suppress(ValueError):
        if kind == b"v":
            return Reading(period, np.array([[float(cell) for cell in text.split(b",")]]))
        if kind == b"b":
            return Reading(period, np.frombuffer(a2b_base64(text), "<u2")[:, None].astype(float))
        if kind == b"B":
            row_count, width, encoded = text.split(b" ")
            dtype = "<i2" if sensor["pin"] is None else "<u2"
            counts = np.frombuffer(a2b_base64(encoded), dtype).reshape(int(row_count), int(width))
            return Reading(period, counts * np.float64(sensor["driver"]["scale"]), is_block=True)
        if clock:
            burst_period, ticks_us = map(int, text.split(b" "))
            clock.add_timestamp(burst_period, period, ticks_us)
    return None


def _build_sensor_error(error: BoardError, sensor: dict[str, Any]) -> InputError:
    if sensor["pin"] is not None:
        pins = " or ".join(map(str, sensor.get("pins", [sensor["pin"]])))
        return InputError(
            f"pin {pins} cannot be read as an ADC ({error.exception}): a Pico has 26 to"
            " 28, and an original ESP32 32 to 39"
        )
    if error.exception.startswith("OSError"):
        return SensorAbsentError(f"the sensor does not answer: {error}; check its wiring")
    if sensor["module"] is None:
        return InputError(f"this board cannot use the sensor on those pins: {error.exception}")
    if error.exception.startswith("ImportError"):
        return InputError(f"the sensor's file cannot be loaded: {error}; add drivers with --with")
    if error.exception.startswith("AttributeError") and error.exception.endswith("'read'"):
        return InputError("the sensor's file has no read() function")
    return InputError(f"the sensor's file fails on the board: {error}")
