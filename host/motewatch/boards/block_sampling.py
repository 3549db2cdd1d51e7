"""Settings for block sensors: a sensor's `driver`, and the integer quantization of its samples."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from motewatch.boards.accelerometers import ACCELEROMETERS, MIN_SETTLING_MS, SETTLING_PERIOD_COUNT
from motewatch.common.errors import InputError
from motewatch.schema.devices import Device
from motewatch.schema.signal import MAX_BITS, Signal, Source

MAX_POLLED_RATE_HZ = 200  # above it, an RP2 reads pins through DMA
ADC_CLOCK_HZ = 48_000_000
CONVERSION_CYCLES = 96
MAX_ADC_PERIOD_CYCLES = 1 << 16
I2S_RATES_HZ = 8000, 50_000
RATE_TOLERANCE = 0.06  # between a measured rate and a chip's nominal one
BLOCK_DURATION_S = 0.064
MAX_BLOCK_VALUES = 2048
MAX_USER_BLOCK_ROWS = 512
BUFFER_DURATION_S = 0.25
MAX_BUFFER_BYTES = 32 * 1024
FIFO_POLL_ROWS = 10
MAX_FIFO_POLL_MS = 20
MAX_SCANNED_BYTES = 1 << 20
BLOCK_FILE_NAMES = rb"\bBUFFER_ROWS\b", rb"\bread_block\b"  # mark a file as a block sensor
DIGIT_BITS = 13  # of `block_kernels.quantize_channel`
SIGN_BIAS = 1 << 15


def build_driver_settings(source: Source, rate_hz: float) -> dict[str, Any] | None:
    """Return the `driver` of a sensor that can be read in blocks at `rate_hz`, or else None.

    Raises:
        InputError: If the sensor cannot sample at `rate_hz`.
    """
    if source.adc_pins:
        return _build_adc_driver(source.adc_pins, rate_hz) if rate_hz > MAX_POLLED_RATE_HZ else None
    if source.device:
        device = Device.from_text(source.device)
        build_driver = _build_i2s_driver if device.name == "i2s" else _build_fifo_driver
        return build_driver(device, rate_hz)
    if source.file and all(search_source_code(source.file, name) for name in BLOCK_FILE_NAMES):
        return _build_driver(None, None, rate_hz, MAX_BLOCK_VALUES // MAX_USER_BLOCK_ROWS)
    return None


def list_rates_hz(source: Source) -> tuple[float, ...]:
    """Return an accelerometer's rates on its bus, in ascending order; () for other sensors."""
    device = Device.from_text(source.device) if source.device else None
    if not (device and (chip := ACCELEROMETERS.get(device.name))):
        return ()
    is_spi = "cs" in device.pins
    return tuple(rate for rate in chip.rates_hz if is_spi or rate <= chip.max_i2c_rate_hz)


def search_source_code(path: Path, pattern: bytes) -> bool:
    """Return True if a sensor's file, or a module of its driver package, matches `pattern`."""
    for module_path in path.rglob("*py") if path.is_dir() else [path]:
        with suppress(OSError), module_path.open("rb") as file:  # reported when it is copied
            if re.search(pattern, file.read(MAX_SCANNED_BYTES)):
                return True
    return False


def _build_driver(
    module: str | None,
    options: dict[str, Any] | None,
    rate_hz: float,
    channel_count: int,
    scale: float = 1,
) -> dict[str, Any]:
    return {
        "module": module,
        "options": options,
        "rate_hz": rate_hz,
        "block": min(math.ceil(BLOCK_DURATION_S * rate_hz) + 2, MAX_BLOCK_VALUES // channel_count),
        "scale": scale,
    }


def _compute_buffer_rows(rate_hz: float, row_bytes: int) -> int:
    return min(math.ceil(BUFFER_DURATION_S * rate_hz) + 64, MAX_BUFFER_BYTES // row_bytes)


def _build_adc_driver(pins: Sequence[int], rate_hz: float) -> dict[str, Any]:
    period_cycles = ADC_CLOCK_HZ / (rate_hz * len(pins))
    if period_cycles < CONVERSION_CYCLES:
        raise InputError(
            f"the rate ({rate_hz:g} Hz) times the number of pins ({len(pins)}) must be at most"
            f" {ADC_CLOCK_HZ // CONVERSION_CYCLES:,}, the conversions per second of the ADC"
        )
    oversampling = math.ceil(period_cycles / MAX_ADC_PERIOD_CYCLES)
    divider = round(256 * (period_cycles / oversampling - 1))
    options = {
        "pins": pins,
        "oversampling": oversampling,
        "divider": divider if divider >= 256 * CONVERSION_CYCLES else 0,  # 0 is back to back
        "rows": _compute_buffer_rows(rate_hz, 2 * len(pins) * oversampling),
    }
    return _build_driver("driver_adc", options, rate_hz, len(pins))


def _build_i2s_driver(device: Device, rate_hz: float) -> dict[str, Any]:
    min_rate_hz, max_rate_hz = I2S_RATES_HZ
    if not min_rate_hz * (1 - RATE_TOLERANCE) <= rate_hz <= max_rate_hz:
        raise InputError(
            f"i2s: the rate must be from {min_rate_hz:,} to {max_rate_hz:,} Hz, got {rate_hz:g}"
        )
    options = device.pins | {"rate_hz": round(rate_hz), "rows": _compute_buffer_rows(rate_hz, 8)}
    return _build_driver("driver_i2s", options, round(rate_hz), 1)


def _build_fifo_driver(device: Device, requested_rate_hz: float) -> dict[str, Any]:
    chip = ACCELEROMETERS[device.name]
    rates_hz = sorted(chip.rates_hz, key=lambda rate: abs(math.log(rate / requested_rate_hz)))
    rate_hz = rates_hz[0]
    if abs(requested_rate_hz / rate_hz - 1) > RATE_TOLERANCE:
        raise InputError(
            f"{device.name} cannot sample at {requested_rate_hz:g} Hz; its nearest rates are"
            f" {', '.join(f'{rate:.4g}' for rate in sorted(rates_hz[:3]))} Hz"
        )
    if "sda" in device.pins and rate_hz > chip.max_i2c_rate_hz:
        raise InputError(
            f"{device.name} at {rate_hz:g} Hz needs SPI, because I2C carries"
            f" {chip.max_i2c_rate_hz:g} Hz at most: give {device.name}:sck=N,mosi=N,miso=N,cs=N"
        )
    addresses = chip.fifo["addresses"]
    if device.address not in (None, *addresses):
        raise InputError(
            f"{device.name}: address must be {' or '.join(map(hex, addresses))},"
            f" got {device.address:#x}"
        )
    range_g = device.range_g or chip.default_range_g
    options = chip.fifo | {
        "name": device.name,
        "pins": device.pins,
        "addresses": [device.address] if device.address else addresses,
        "setup": chip.build_setup(rate_hz, range_g),
        "settle_ms": max(math.ceil(1000 * SETTLING_PERIOD_COUNT / rate_hz), MIN_SETTLING_MS),
        "poll_ms": min(max(round(1000 * FIFO_POLL_ROWS / rate_hz), 1), MAX_FIFO_POLL_MS),
        "rows": _compute_buffer_rows(rate_hz, 6),
    }
    return _build_driver("driver_fifo", options, rate_hz, 3, chip.compute_scale(range_g))


def build_quantizer_job(signal: Signal, axis: int, channel: int, scale: float) -> list[int]:
    """Return the job of `block_kernels.quantize_channel` for one axis of a design.

    The code is floor(slope * x + intercept), where x is the sample plus the bias that makes it
    unsigned. Both coefficients are rounded up, so that a tie rounds as it does in `Quantizer`.

    Args:
        signal: The design's input.
        axis: The index of the design's channel.
        channel: The index of the sensor's channel that feeds it.
        scale: The sensor's unit per count.
    """
    is_pin, max_code = bool(signal.source.adc_pins), signal.scale.top
    bias = 0 if is_pin else SIGN_BIAS
    if is_pin and signal.adc_bits:
        slope, intercept = Fraction(1, 1 << MAX_BITS - signal.adc_bits), Fraction(0)
    else:
        step = Fraction(signal.scale.get_step(axis))
        slope = Fraction(scale) / step
        intercept = Fraction(1, 2) - bias * slope - Fraction(signal.scale.offsets[axis]) / step
    one, sample_count = 1 << 3 * DIGIT_BITS, 1 << MAX_BITS
    first = min(max(math.ceil(-intercept / slope), 0), sample_count)
    fixed_slope = math.ceil(min(slope, Fraction(sample_count)) * one)
    fixed_intercept = math.ceil((intercept + first * slope) * one)
    fixed_intercept = min(max(fixed_intercept, 0), (max_code + 1) * one)
    span = min(-((fixed_intercept - (max_code + 1) * one) // fixed_slope), sample_count)
    return [
        *(channel, axis, signal.axes, bias, first, span, max_code),
        *_split_digits(fixed_slope),
        *_split_digits(fixed_intercept),
    ]


def _split_digits(number: int) -> tuple[int, int, int]:
    mask = (1 << DIGIT_BITS) - 1
    return number >> 2 * DIGIT_BITS, number >> DIGIT_BITS & mask, number & mask
