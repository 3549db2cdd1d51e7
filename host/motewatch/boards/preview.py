"""Comparing live samples with the range that each design expects, before it is installed."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from motewatch.boards.bundle import Bundle
from motewatch.boards.repl import Repl
from motewatch.boards.sample_stream import Reading, SensorAbsentError, stream_samples
from motewatch.boards.sampling import build_sensor_settings
from motewatch.boards.sensor_clock import SensorClock
from motewatch.common.errors import InputError, prefix_errors
from motewatch.schema.signal import MAX_BITS, Signal

PREVIEW_DURATION_S = 0.25
MAX_PERIOD_COUNT = 200
CLOCK_DURATION_S = 1  # for a sensor with its own clock, whose rate is measured
MAX_CLOCK_PERIOD_COUNT = 8192
MAX_RATE_ERROR = 0.02
# Unlike a sensor that is absent or warming up, these do not end by themselves.
PROGRAM_ERRORS = ("NameError", "AttributeError", "TypeError", "ImportError", "read() must return")


@dataclass(frozen=True)
class SensorPreview:
    """One axis of a design: what its sensor reads now, beside what the design expects."""

    design: str
    column: str | None
    unit: str | None
    expected_range: tuple[float, float]
    is_recorded_range: bool  # False if `expected_range` is the sensor's full range
    observed_range: tuple[float, float] | None
    warning: str | None


def preview_sensors(repl: Repl, bundle: Bundle) -> Iterator[SensorPreview]:
    """Sample each sensor for PREVIEW_DURATION_S, on a board where `bundle` is staged."""
    for sampler in bundle.contents["samplers"]:
        consumers = [
            (index, channel_group["channels"])
            for channel_group in sampler["taps"]
            for index in channel_group["designs"]
        ]
        signal = bundle.signals[consumers[0][0]]
        rate_hz = signal.rate_hz
        assert rate_hz
        sensor = build_sensor_settings(signal.source, rate_hz)
        period_count = min(math.ceil(PREVIEW_DURATION_S * rate_hz), MAX_PERIOD_COUNT)
        clock = None
        if "driver" in sensor and not signal.source.adc_pins:
            period_count = min(math.ceil(CLOCK_DURATION_S * rate_hz), MAX_CLOCK_PERIOD_COUNT)
            clock = SensorClock(rate_hz)
        try:
            readings = list(stream_samples(repl, sensor, rate_hz, period_count, clock))
        except SensorAbsentError as error:
            readings = [Reading(0, error=str(error))]
        errors = [reading.error for reading in readings if reading.error]
        if errors and all((item.error or "").startswith(PROGRAM_ERRORS) for item in readings):
            raise InputError(f"the sensor's file fails at every read: {errors[0]}")
        for index, channels in consumers:
            name, signal = bundle.designs[index].name, bundle.signals[index]
            with prefix_errors(name):
                columns = _select_channels(readings, channels, signal, sampler["sensor"]["adc"])
            for axis, values in enumerate(columns):
                preview = _compare_ranges(name, signal, axis, values, errors)
                if clock and not (axis or preview.warning):
                    preview = replace(preview, warning=_compare_rates(clock))
                yield preview


def _compare_rates(clock: SensorClock) -> str | None:
    rate_hz = clock.estimate_rate_hz()
    if abs(rate_hz / clock.nominal_rate_hz - 1) <= MAX_RATE_ERROR:
        return None
    return (
        f"the sensor samples at {rate_hz:g} Hz, but the design is for {clock.nominal_rate_hz:g} Hz,"
        " so frequencies shift by that ratio: record with this sensor, and design again"
    )


def _select_channels(
    readings: list[Reading], channels: tuple[int, ...], signal: Signal, adc: dict[str, Any] | None
) -> list[list[float]]:
    blocks = [reading.rows for reading in readings if reading.rows is not None]
    blocks = [block for block in blocks if np.isfinite(block).any()]
    if adc:
        values = signal.scale.list_values()
        blocks = [values[block.astype(int) >> MAX_BITS - adc["bits"]] for block in blocks]
    rows = [row for block in blocks for row in block.tolist()]
    if signal.axes == 1 and all(len(row) == 1 for row in rows):
        channels = (0,)  # a scalar sample has only one channel
    expected_count = max(channels) + 1
    for row in rows:
        if len(row) < expected_count or (signal.channels is None and len(row) > expected_count):
            raise InputError(
                f"the design needs {expected_count} value(s) per sample;"
                f" the sensor gives {len(row)}"
            )
    return [[row[index] for row in rows if math.isfinite(row[index])] for index in channels]


def _compare_ranges(
    name: str, signal: Signal, axis: int, values: list[float], errors: list[str]
) -> SensorPreview:
    full_range = tuple(signal.scale.list_values(axis)[[0, -1]].tolist())
    low, high = signal.recorded[axis] if signal.recorded else full_range
    warning = None
    if not values:
        warning = f"the sensor gave no reading{f' ({errors[0]})' if errors else ' yet'}"
    elif not full_range[0] <= (median := statistics.median(values)) <= full_range[1]:
        warning = (
            f"the sensor reads {median:.6g}, outside the design's input range"
            f" ({full_range[0]:.6g} to {full_range[1]:.6g}): is it the same sensor,"
            " in the same units?"
        )
        if signal.source.adc_pins:
            warning += " A pin gives raw counts from 0 to 65535; to convert them, use --sensor"
    elif not low <= median <= high:
        warning = f"the sensor reads {median:.6g}, outside the recorded {low:.6g} to {high:.6g}"
    return SensorPreview(
        design=name,
        column=signal.columns[axis] if 1 < signal.axes == len(signal.columns) else None,
        unit=signal.unit,
        expected_range=(low, high),
        is_recorded_range=signal.recorded is not None,
        observed_range=(min(values), max(values)) if values else None,
        warning=warning,
    )
