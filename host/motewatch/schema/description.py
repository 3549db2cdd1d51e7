"""What a store needs to know of a design to interpret its events and snapshots.

A board carries each design's description, so a collector needs no design file. This module
imports no numerical library, because the collector loads it.
"""

import json
import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from motewatch.schema.design import Design

ALARM_KINDS = ("alarm", "monitor", "test")  # the kinds that have an alarm state
MAX_CHANNELS = 64
MAX_NAME_LENGTH = 64  # of a channel; a longer name is truncated


class Channel(NamedTuple):
    """An input of a design: value = offset + code * step. `name` is a column's name or number."""

    name: str
    unit: str
    offset: float
    step: float

    @property
    def label(self) -> str:
        name = f"channel {self.name}" if self.name.isdecimal() else self.name
        return f"{name} ({self.unit})" if self.unit else name


class DesignDescription(NamedTuple):
    """A design, as its board describes it.

    Attributes:
        target_arl: The target mean number of readings between false alarms, or 0 if none.
        decision_unit: The unit of an estimator's decisions.
        decision_dimensions: The number of values in an estimator's decision; 0 for other kinds.
        allows_missing: Code 0 means that a channel gave no value.
    """

    kind: str
    rate_hz: float
    target_arl: float
    max_code: int
    channels: tuple[Channel, ...]
    decision_unit: str | None = None
    decision_dimensions: int = 0
    allows_missing: bool = False

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """Describe a design that has a sample rate."""
        signal = design.signal
        assert signal.rate_hz
        channels = tuple(
            Channel(
                str(signal.get_channel_name(axis))[:MAX_NAME_LENGTH],
                signal.get_unit(axis) or "",
                offset,
                signal.scale.get_step(axis),
            )
            for axis, offset in enumerate(signal.scale.offsets)
        )
        certified_arl = design.figures.get("samples_between_false_alarms", 0)
        target_arl = design.details.get("target_samples_between_false_alarms", certified_arl)
        description = cls(design.kind, signal.rate_hz, target_arl, signal.scale.top, channels)
        if design.kind != "estimator":
            return description
        rule: Any = design.rule
        return description._replace(
            decision_unit=rule.parameter.unit,
            decision_dimensions=len(rule.centres[0]),
            allows_missing="allows_missing" in signal.scale.model_dump(),  # omitted if false
        )

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse the result of `to_json`, ignoring unknown keys. Raise ValueError if malformed."""
        try:
            values = json.loads(text)
            channels = tuple(
                Channel(_parse_text(name), _parse_text(unit), *map(_parse_number, (offset, step)))
                for name, unit, offset, step in values["channels"]
            )
            rate_hz, target_arl, max_code = (
                _parse_number(values[key]) for key in ("rate_hz", "target_arl", "max_code")
            )
            dimensions = int(values.get("decision_dimensions", 0))
            is_bounded = 0 < len(channels) <= MAX_CHANNELS and 0 <= dimensions <= MAX_CHANNELS
            if rate_hz > 0 and target_arl >= 0 and is_bounded:
                kind, unit = _parse_text(values["kind"]), values.get("decision_unit")
                return cls(
                    kind, rate_hz, target_arl, int(max_code), channels,
                    _parse_text(unit) if unit else None, dimensions,
                    bool(values.get("allows_missing")),
                )  # fmt: skip
        except KeyError, TypeError, OverflowError, RecursionError:
            pass
        raise ValueError("malformed design description")


def _parse_text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _parse_number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"expected a finite number, got {value}")
    return float(value)
