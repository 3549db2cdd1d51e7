"""Parsing and formatting of rates, durations and counts."""

import math
import re
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from motewatch.common.errors import InputError

DAY_S = 86_400.0
SECONDS = {
    "year": 365.25 * DAY_S,
    "month": 365.25 * DAY_S / 12,
    "week": 7 * DAY_S,
    "day": DAY_S,
    "hour": 3600.0,
    "minute": 60.0,
    "second": 1.0,
}
_UNIT_ALIASES = {"yr": "year", "y": "year", "d": "day", "h": "hour", "hr": "hour", "min": "minute"}
_UNIT_ALIASES |= {"s": "second", "sec": "second", "reading": "sample"}
_NUMBER = r"\d+\.?\d*(?:e[+-]?\d+)?|\.\d+"
_RATIO = re.compile(rf"({_NUMBER})\s*(?:/|per)\s*({_NUMBER})?\s*([a-z]+?)s?")
_MILLISECONDS = re.compile(rf"({_NUMBER})\s*ms")
_HERTZ = re.compile(rf"({_NUMBER})\s*(k?)(?:hz)?")
MIN_RATE_HZ = 1 / DAY_S
MAX_RATE_HZ = 100_000.0


@dataclass(frozen=True)
class Period:
    """A duration or a mean interval: `length` samples if `in_samples`, otherwise seconds."""

    length: float
    in_samples: bool

    def to_samples(self, rate_hz: float | None, key: str = "goal.false_alarms") -> float:
        """Return the interval in samples. Raises InputError if that needs a missing `rate_hz`."""
        if self.in_samples:
            return self.length
        if rate_hz is None:
            raise InputError(
                f"{key} is given in units of time, but the sampling rate is not known:"
                " give sensor.rate_hz, or count in samples"
            )
        return self.length * rate_hz


def parse_period(text: str) -> Period:
    """Parse an event rate such as "1/month", "1/10 years" or "1/1e6 samples" into its interval."""
    match = _RATIO.fullmatch(text.strip().lower())
    unit = _UNIT_ALIASES.get(match[3], match[3]) if match else ""
    if match and (unit == "sample" or unit in SECONDS) and float(match[1]) > 0:
        length = float(match[2] or 1) * SECONDS.get(unit, 1.0) / float(match[1])
        if 0 < length < math.inf:
            return Period(length, unit == "sample")
    raise InputError(f"{text!r} is not a rate like 1/month, 2/day or '1/1e6 samples'")


def parse_duration(text: str) -> Period:
    """Parse a duration such as "30min", "2 s", "250ms" or "500 samples"."""
    if match := _MILLISECONDS.fullmatch(text.strip()):
        text = f"{float(match[1]) / 1000:f}s"
    try:
        return parse_period(f"1/{text}")
    except InputError:
        raise InputError(f"{text!r} is not a duration like 30min, 2s or '500 samples'") from None


def parse_rate_hz(rate: str | float) -> float:
    """Parse a sample rate such as 100, "2 kHz" or "1/min", from MIN_RATE_HZ to MAX_RATE_HZ."""
    if not isinstance(rate, str):
        hertz = float(rate)
    elif match := _HERTZ.fullmatch(rate.strip().lower()):
        hertz = float(match[1]) * (1000 if match[2] else 1)
    elif _RATIO.fullmatch(rate.strip().lower()) and not parse_period(rate).in_samples:
        hertz = 1 / parse_period(rate).length
    else:
        raise InputError(f"{rate!r} is not a sampling rate like 100, 2kHz or 1/min")
    if not MIN_RATE_HZ <= hertz <= MAX_RATE_HZ:
        raise InputError(f"the sampling rate must be from 1/day to 100 kHz, got {rate}")
    return hertz


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit, other than weeks, that gives a value of at least 1."""
    for unit, length in SECONDS.items():
        if seconds >= 0.9995 * length and unit != "week":
            amount = format_count(seconds / length)
            return f"{amount} {unit}{'' if amount == '1' else 's'}"
    return f"{format_count(1000 * seconds)} ms"


def format_count(number: float) -> str:
    """Format `number` to three significant digits, or as an integer from 100 to 1e9."""
    return f"{number:,.0f}" if 100 <= number < 1e9 else f"{number:.3g}"


def format_approximately(number: float, digits: int = 2) -> str:
    """Format `number` to `digits` significant digits, with an exponent only at extremes."""
    return f"{float(f'{number:.{digits}g}'):g}"


def format_readings(samples: float, rate_hz: float | None) -> str:
    """Format a sample count, with its duration if `rate_hz` is known."""
    text = "1 reading" if samples == 1 else f"{format_count(samples)} readings"
    return f"{text} ({format_duration(samples / rate_hz)})" if rate_hz else text


def format_span(samples: float, rate_hz: float | None) -> str:
    """Format a sample count as a duration, or as a count if `rate_hz` is unknown."""
    return format_duration(samples / rate_hz) if rate_hz else format_readings(samples, None)


def format_quantity(count: int, noun: str) -> str:
    """Format a count with its noun: "no alarms", "1 alarm", "2 alarms"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}" if count else f"no {noun}s"


def format_percent(probability: float) -> str:
    """Format a probability as a percentage with three significant digits."""
    return f"{100 * probability:.3g}%"


def format_upper_bound(probability: float) -> str:
    """Format a probability as a percentage, rounded up."""
    return format_percent(float(Context(3, ROUND_CEILING).create_decimal(f"{probability:.10g}")))


def format_lower_bound(probability: float) -> str:
    """Format a probability as a percentage, rounded down."""
    return format_percent(float(Context(3, ROUND_FLOOR).create_decimal(f"{probability:.10g}")))
