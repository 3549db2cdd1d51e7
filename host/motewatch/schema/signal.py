"""The input of a design: its source, quantization scale, sampling rate and front end."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

import motewatch_core.quantizer
from motewatch.common.array_types import CodeArray, FloatArray, IntArray
from motewatch.common.documents import Model, RelativePath
from motewatch.common.errors import InputError
from motewatch.common.units import parse_rate_hz
from motewatch.schema.devices import MAX_PIN, Device

MAX_BITS = 16
MAX_AXES = 64
MAX_BLOCK_CODES = 1024  # keeps a block's spread, in sixteenths of a code, below 2**30
MAX_COUNT = 1 << 26  # upper limit of the reading counters on a board
MAX_FAILURE_SCORE = 1 << 29  # a threshold plus a score stays a small integer
MAX_MISSING_COUNT = 16
MAX_PIN_COUNT = 16
PinNumber = Annotated[int, Field(ge=0, le=MAX_PIN)]
RateHz = Annotated[float, BeforeValidator(lambda rate: parse_rate_hz(str(rate)))]
FrontEndName = Literal["mean", "difference", "absolute_difference", "spread"]


class Source(Model):
    """The origin of a board's readings: ADC pins, a built-in device, or a user's file."""

    pin: PinNumber | None = None
    # These two are not dumped when unset, since dumps are hashed.
    pins: tuple[PinNumber, ...] = Field(
        default=(), max_length=MAX_PIN_COUNT, exclude_if=lambda pins: not pins
    )
    device: str | None = Field(default=None, max_length=200, exclude_if=lambda text: not text)
    file: RelativePath | None = None
    drivers: tuple[RelativePath, ...] = ()

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        keys = [
            key for key in ("pin", "pins", "device", "file") if getattr(self, key) not in (None, ())
        ]
        if len(keys) > 1:
            raise ValueError(f"give one of pin, pins, device and file: got {' and '.join(keys)}")
        if len(set(self.pins)) < len(self.pins):
            raise ValueError(f"pins must be distinct, got {list(self.pins)}")
        if self.device is not None:
            Device.from_text(self.device)
        return self

    @property
    def adc_pins(self) -> tuple[int, ...]:
        """The ADC pins, in the order of their channels."""
        return self.pins if self.pin is None else (self.pin,)

    @property
    def used_pins(self) -> tuple[int, ...]:
        """The GPIO numbers that the sensor is known to use."""
        return tuple(Device.from_text(self.device).pins.values()) if self.device else self.adc_pins

    @property
    def channel_count(self) -> int | None:
        """The values in a sample, or None if only the board can tell."""
        if self.device:
            return Device.from_text(self.device).channel_count
        return len(self.adc_pins) or None

    @property
    def label(self) -> str | None:
        """The sensor's name for display, or None if there is no sensor."""
        if pins := self.adc_pins:
            return f"pin{'s' * (len(pins) > 1)} {', '.join(map(str, pins))}"
        return self.file.name if self.file else self.device


class Scale(Model):
    """A uniform quantizer: value = offsets[axis] + code * step, for codes 0 to `top`."""

    offsets: tuple[float, ...] = Field(min_length=1, max_length=MAX_AXES)
    step: float = Field(gt=0)
    top: int = Field(ge=1, lt=1 << MAX_BITS)
    # Each axis's own step, if they differ. It is not dumped when empty, since dumps are hashed.
    steps: tuple[PositiveFloat, ...] = Field(default=(), exclude_if=lambda steps: not steps)
    # If true, a channel's failed read is code 0, and the other channels of its row still count.
    allows_missing: bool = Field(default=False, exclude_if=lambda is_allowed: not is_allowed)

    @model_validator(mode="after")
    def _check_step_count(self) -> Self:
        if self.steps and len(self.steps) != len(self.offsets):
            raise ValueError(f"steps must have {len(self.offsets)} items, got {len(self.steps)}")
        return self

    def get_step(self, axis: int) -> float:
        return self.steps[axis] if self.steps else self.step

    def list_values(self, axis: int = 0) -> FloatArray:
        """Return the value of each code on `axis`."""
        return self.offsets[axis] + self.get_step(axis) * np.arange(self.top + 1.0)

    def list_rounded_values(self) -> FloatArray:
        """Return the values of axis 0, rounded to 14 significant digits for display."""
        values = self.list_values()
        return values.round(14 - math.ceil(math.log10(np.abs(values).max())))

    def find_valid_rows(self, readings: FloatArray) -> IntArray:
        """Return the indices of the rows that count as samples, and not as failed reads."""
        return np.flatnonzero(np.isfinite(readings).all(axis=1) | self.allows_missing)

    def quantize_readings(self, readings: FloatArray) -> CodeArray:
        """Convert finite readings of shape (rows, axes) to codes, with the core's formula."""
        core = motewatch_core.quantizer.Quantizer(self.model_dump(mode="json"))
        if self.allows_missing:
            readings = np.where(np.isfinite(readings), readings, -np.inf)
        codes = np.empty(readings.shape, np.uint16)
        with np.errstate(over="ignore"):
            for axis in range(len(self.offsets)):
                codes[:, axis] = core.scale_value(readings[:, axis], axis).clip(0, self.top)
        return codes


class FrontEnd(Model):
    """A feature extractor: one sum per `block` readings, shifted right by `shift` to 16 bits."""

    name: FrontEndName
    block: int = Field(ge=1, le=MAX_BLOCK_CODES)
    shift: int = Field(ge=0, le=14)

    @model_validator(mode="after")
    def _check_block(self) -> Self:
        if self.name.endswith("difference") and self.block != 2:
            raise ValueError(f"block must be 2 for {self.name}, got {self.block}")
        if self.name == "spread" and self.block.bit_count() != 1:
            raise ValueError(f"block must be a power of 2 for spread, got {self.block}")
        return self

    def compute_feature_scale(self, scale: Scale) -> Scale:
        """Return the scale of the output, in the readings' units, summed over the axes."""
        step = scale.step * (1 << self.shift)
        offset, step = {
            "mean": (sum(scale.offsets), step / self.block),
            "difference": (-32768 * step, step),
            "absolute_difference": (0.0, step / 16),
            "spread": (0.0, step / 16 / self.block),
        }[self.name]
        return Scale(offsets=(offset,), step=step, top=(1 << MAX_BITS) - 1)


class FailedReads(Model):
    """A CUSUM that tells a sensor fault from the isolated failed reads of normal operation.

    Each failed read adds `score`, and each valid one subtracts `detector.VALID_READ_SCORE`.
    `fraction` is that of the failed reads in the logs.
    """

    fraction: float = Field(ge=0, le=1)
    score: int = Field(ge=1, le=MAX_FAILURE_SCORE)
    threshold: int = Field(ge=1, le=MAX_FAILURE_SCORE)


class Signal(Model):
    """The complete description of a design's input."""

    scale: Scale
    rate_hz: RateHz | None = None
    front_end: FrontEnd | None = None
    source: Source = Source()
    # If set, codes are the top bits of an ADC pin's read_u16(). Otherwise the sensor's result,
    # even from read_u16(), is a value that `scale` quantizes.
    adc_bits: int | None = Field(default=None, ge=1, le=MAX_BITS)
    channels: tuple[int, ...] | None = None  # indices into read()'s result; None selects all
    columns: tuple[str, ...] = ()  # of the design's logs; the default columns of other logs
    unit: str | None = None  # if all axes have the same one
    units: tuple[str | None, ...] = ()  # of each axis, otherwise
    recorded: tuple[tuple[float, float], ...] | None = None  # trimmed range of each axis
    stuck_after: int = Field(default=0, ge=0, le=MAX_COUNT)  # equal readings in a row; 0 disables
    silent_after_s: float | None = Field(default=None, gt=0)
    missing: tuple[float, ...] = Field(default=(), max_length=MAX_MISSING_COUNT)  # failed reads
    failed_reads: FailedReads | None = None  # None: each failed read is a sensor fault

    @property
    def axes(self) -> int:
        """The number of values in a reading."""
        return len(self.scale.offsets)

    def get_channel_name(self, axis: int) -> str | int:
        """Return the name of an axis's column, or its number from 1 if it has none."""
        name = self.columns[axis] if axis < len(self.columns) else ""
        return axis + 1 if not name or name.removeprefix("column ").isdecimal() else name

    def describe_channel(self, axis: int) -> str:
        name = self.get_channel_name(axis)
        return name if isinstance(name, str) else f"channel {name}"

    def get_unit(self, axis: int) -> str | None:
        return self.units[axis] if axis < len(self.units) else self.unit

    @property
    def block(self) -> int:
        """The number of readings per feature value."""
        return self.front_end.block if self.front_end else 1

    @property
    def is_mean_sensitive(self) -> bool:
        """Whether the feature follows the mean of the readings."""
        return self.front_end is None or self.front_end.name == "mean"

    @property
    def is_spread_sensitive(self) -> bool:
        """Whether the feature measures the dispersion of the readings."""
        return self.front_end is not None and self.front_end.name not in ("mean", "difference")

    @property
    def feature_scale(self) -> Scale:
        """The scale of the codes that a table receives."""
        return self.front_end.compute_feature_scale(self.scale) if self.front_end else self.scale

    @model_validator(mode="after")
    def _check_block_size(self) -> Self:
        if self.block * self.axes > MAX_BLOCK_CODES:
            raise ValueError(
                f"block ({self.block}) * axes ({self.axes}) must be at most {MAX_BLOCK_CODES}"
            )
        return self


class SensorSpec(Source):
    """A spec's [sensor] table."""

    range: tuple[float, float] | None = None
    bits: int | None = Field(default=None, ge=1, le=MAX_BITS)
    rate_hz: RateHz | None = None
    unit: str | None = Field(default=None, max_length=24)
    stuck_after: int | None = Field(default=None, ge=0, le=MAX_COUNT)
    silent_after_s: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range and not 0 < self.range[1] - self.range[0] < np.inf:
            raise ValueError(f"range must be [lowest, highest], got {list(self.range)}")
        return self

    @property
    def source(self) -> Source:
        return Source(**{key: getattr(self, key) for key in Source.model_fields})

    def build_signal(self, axis_count: int = 1) -> Signal:
        """Return the signal whose 2**bits codes divide `range` evenly."""
        if self.range is None:
            raise InputError("sensor.range: give the values of the lowest and the highest code")
        bits = self.bits or MAX_BITS
        low, high = self.range
        max_code = (1 << bits) - 1
        return Signal(
            scale=Scale(offsets=(low,) * axis_count, step=(high - low) / max_code, top=max_code),
            rate_hz=self.rate_hz,
            source=self.source,
            adc_bits=bits,
            unit=self.unit,
            stuck_after=self.stuck_after or 0,
            silent_after_s=self.silent_after_s,
        )
