"""Sampling settings for a set of designs: the `samplers` of a board image."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from motewatch.boards.block_sampling import (
    build_driver_settings,
    build_quantizer_job,
    search_source_code,
)
from motewatch.common.errors import InputError
from motewatch.schema.signal import MAX_BITS, MAX_COUNT, Signal, Source
from motewatch_core.quantizer import Quantizer

MAX_TICK_US = 20_000
MAX_DENOMINATOR = 1 << 14  # of a tick's fraction of a microsecond
MAX_BLOCK_US = 64_000  # the longest delay between a sample and the decision on its block
MAX_BLOCK_LENGTH = 256
MAX_OFFSET = 1 << 28  # keeps an integer sample minus the offset within +-2**30
SILENT_TIMEOUT_S = 60  # the default, unless MIN_SILENT_PERIOD_COUNT is longer
MIN_SILENT_PERIOD_COUNT = 10
NO_CODES = 0, 0, 0  # the sampling kernel quantizes no value itself


def build_samplers(
    signals: Sequence[Signal], supports_blocks: Sequence[bool]
) -> list[dict[str, Any]]:
    """Return the settings of one sampler for each sensor and rate.

    Args:
        signals: Each design's signal, with a sensor and a rate.
        supports_blocks: For each design, whether its algorithm can process a block between two
            samples. A sampler with a design that cannot uses blocks of one sample.
    """
    groups: dict[object, dict[int, Signal]] = {}
    for index, signal in enumerate(signals):
        source = signal.source
        # Reading a pin twice is cheap, so each scale gets its own sampler, which needs no floats.
        pin_scale = source.adc_pins and (signal.scale, signal.adc_bits, signal.missing)
        key = source.adc_pins, source.device, source.file, signal.rate_hz, pin_scale
        groups.setdefault(key, {})[index] = signal
    samplers = [
        _build_sampler(group, all(supports_blocks[index] for index in group))
        for group in groups.values()
    ]
    _check_exclusive_drivers(samplers)
    _share_adc(samplers, signals)
    return samplers


def apply_sensor_choice(signal: Signal, sensor: Source | None, channels: Sequence[int]) -> Signal:
    """Return `signal` with the sensor and the channels that `flash` was given.

    Args:
        signal: A design's input.
        sensor: Replaces the design's sensor, unless it is None.
        channels: For each channel of the design, the sensor's channel that feeds it, counted
            from 1. If it is empty, the design's own choice stays where the sensor has those.
    """
    source = sensor or signal.source
    selection = tuple(number - 1 for number in channels) or signal.channels
    channel_count = source.channel_count
    if not channels and channel_count == signal.axes and max(selection or [0]) >= signal.axes:
        selection = None
    return signal.model_copy(update={"source": source, "channels": selection})


def validate_signal(signal: Signal) -> None:
    """Raise InputError unless a board can take the design's channels from its sensor."""
    sensor = build_sensor_settings(signal.source, signal.rate_hz)
    if signal.missing and "driver" in sensor and sensor["pin"] is None:
        raise InputError("a block sensor has no failed reads: design again without --missing")
    if signal.rate_hz is None:
        raise InputError("the design has no rate_hz: design it again with --rate or sensor.rate_hz")
    channels, available_count = signal.channels, signal.source.channel_count
    if channels and len(channels) != signal.axes:
        raise InputError(
            f"the design needs {signal.axes} value(s) per sample, but --channel selects"
            f" {len(channels)}"
        )
    if channels and not 0 <= min(channels) <= max(channels) < (available_count or MAX_COUNT):
        raise InputError(
            f"--channel must be from 1 to {available_count or 'the number of values in a sample'},"
            f" got {', '.join(str(channel + 1) for channel in channels)}"
        )
    if not channels and available_count and available_count != signal.axes:
        remedy = "choose with --channel N"
        if available_count < signal.axes:
            remedy = "give --pin for each, or --sensor"
        raise InputError(
            f"the design needs {signal.axes} values per sample, but {signal.source.label} gives"
            f" {available_count}: {remedy}"
        )


def _get_channels(signal: Signal) -> tuple[int, ...]:
    return signal.channels or tuple(range(signal.axes))


def _build_sampler(signals: dict[int, Signal], supports_blocks: bool) -> dict[str, Any]:
    first = next(iter(signals.values()))
    rate_hz = first.rate_hz
    assert rate_hz
    channel_groups: dict[object, dict[str, Any]] = {}
    for index, signal in signals.items():
        channels = _get_channels(signal)
        channel_group = channel_groups.setdefault(
            (signal.scale, signal.missing, channels), {"channels": channels, "designs": []}
        )
        channel_group["designs"].append(index)
    sensor = build_sensor_settings(first.source, rate_hz)
    is_scalar = len(channel_groups) == first.axes == 1
    to_codes = _get_integer_quantization(first) if is_scalar else NO_CODES
    if first.source.adc_pins and first.adc_bits:
        low, high = first.scale.list_values()[[0, -1]]
        if values := [value for value in first.missing if low <= value <= high]:
            raise InputError(
                f"missing values {values} are within sensor.range, and a pin's codes are not"
                " compared with them; read the pin in a sensor file, and give --sensor"
            )
        sensor["adc"] = {"bits": first.adc_bits, "scale": first.scale.model_dump(mode="json")}
        to_codes = 0, 1 << MAX_BITS - first.adc_bits, first.scale.top
    default_timeout_s = max(SILENT_TIMEOUT_S, MIN_SILENT_PERIOD_COUNT / rate_hz)
    silent_timeout_s = min(
        signal.silent_after_s or default_timeout_s for signal in signals.values()
    )
    sampler = {
        "sensor": sensor,
        "clock": build_clock_settings(rate_hz, to_codes),
        "block": compute_block_length(rate_hz) if supports_blocks else 1,
        "silent_after": min(math.ceil(silent_timeout_s * rate_hz), MAX_COUNT),
        "taps": list(channel_groups.values()),
    }
    if driver := sensor.get("driver"):
        sampler["silent_after_ms"] = min(math.ceil(1000 * silent_timeout_s), MAX_COUNT)
        sampler["block_taps"] = [
            _build_block_tap(signals[group["designs"][0]], group, driver["scale"])
            for group in channel_groups.values()
        ]
    return sampler


def _build_block_tap(signal: Signal, group: dict[str, Any], scale: float) -> dict[str, Any]:
    jobs = [
        build_quantizer_job(signal, axis, channel, scale)
        for axis, channel in enumerate(group["channels"])
    ]
    return group | {"jobs": jobs}


def _check_exclusive_drivers(samplers: Sequence[dict[str, Any]]) -> None:
    """Raise InputError if two samplers would each start the same block sensor or its timer."""
    sensors = [sampler["sensor"] for sampler in samplers]
    names = [
        sensor["module"] or sensor["driver"]["module"]
        for sensor in sensors
        if "driver" in sensor and sensor["pin"] is None
    ]
    if len(set(names)) < len(names):
        raise InputError(
            "designs that share a block sensor must have the same rate and sensor options, and a"
            " board reads at most one built-in accelerometer and one microphone"
        )


def _share_adc(samplers: Sequence[dict[str, Any]], signals: Sequence[Signal]) -> None:
    """Give the first pin sampler every pin for DMA, which takes the whole ADC, or else poll all."""
    pin_samplers = [sampler for sampler in samplers if sampler["sensor"]["pin"] is not None]
    if not any("driver" in sampler["sensor"] for sampler in pin_samplers):
        return
    pin_signals = [signal for signal in signals if signal.source.adc_pins]
    paths = [path for signal in signals for path in (signal.source.file, *signal.source.drivers)]
    if (
        len({signal.rate_hz for signal in pin_signals}) > 1
        or any(signal.missing for signal in pin_signals)
        or any(search_source_code(path, rb"\bADC\b") for path in filter(None, paths))
    ):
        for sampler in pin_samplers:
            sampler["sensor"].pop("driver", None)
        return
    pins = tuple(dict.fromkeys(pin for signal in pin_signals for pin in signal.source.adc_pins))
    assert pin_signals[0].rate_hz
    driver = build_driver_settings(Source(pins=pins), pin_signals[0].rate_hz)
    block_taps = []
    for sampler in pin_samplers:
        sampler["sensor"]["driver"], sampler["block_taps"] = driver, []
        for group in sampler["taps"]:
            signal = signals[group["designs"][0]]
            channels = [pins.index(signal.source.adc_pins[index]) for index in group["channels"]]
            block_taps.append(_build_block_tap(signal, group | {"channels": channels}, 1))
    pin_samplers[0]["block_taps"] = block_taps


def _get_integer_quantization(signal: Signal) -> tuple[int, int, int]:
    """Return (offset, step, max_code) for integer samples; step is 0 if they need `quantize`."""
    quantizer = Quantizer(signal.scale.model_dump(mode="json"))
    if (
        not signal.missing
        and 0 < quantizer.integer_steps[0] < MAX_OFFSET
        and abs(quantizer.integer_offsets[0]) < MAX_OFFSET
    ):
        return quantizer.integer_offsets[0], quantizer.integer_steps[0], quantizer.max_code
    return 0, 0, quantizer.max_code


def build_sensor_settings(source: Source, rate_hz: float | None) -> dict[str, Any]:
    """Return a sampler's `sensor` settings, with a `driver` if it can be read in blocks.

    Raises:
        InputError: If `source` names no sensor, or one that cannot sample at `rate_hz`.
    """
    if source.label is None:
        raise InputError("no sensor is named: give --pin N, or --sensor NAME or FILE.py")
    pins = source.adc_pins
    settings: dict[str, Any] = {
        "pin": pins[0] if pins else None,
        "module": get_module_name(source),
        "adc": None,
    }
    if len(pins) > 1:
        settings["pins"] = pins
    if rate_hz and (driver := build_driver_settings(source, rate_hz)):
        settings["driver"] = driver
    return settings


def get_module_name(source: Source) -> str | None:
    """Return the sensor file's module name, prefixed so that it shadows no built-in module."""
    if source.file is None:
        return None
    return "sensor_" + re.sub(r"\W", "_", source.file.stem, flags=re.ASCII)


def build_clock_settings(rate_hz: float, to_codes: tuple[int, int, int]) -> dict[str, Any]:
    """Return a sampler's `clock` settings: a period is `divider` ticks of at most MAX_TICK_US."""
    period_us = 1_000_000 / Fraction(rate_hz).limit_denominator(10**9)
    divider = math.ceil(period_us / MAX_TICK_US)
    tick = (period_us / divider).limit_denominator(MAX_DENOMINATOR)
    tick_us, numerator = divmod(tick.numerator, tick.denominator)
    return {
        "tick_us": (tick_us, numerator, tick.denominator),
        "divider": divider,
        "to_codes": to_codes,
    }


def compute_block_length(rate_hz: float) -> int:
    """Return the number of samples that are decided together at `rate_hz`."""
    return min(max(int(MAX_BLOCK_US * rate_hz / 1e6), 1), MAX_BLOCK_LENGTH)
