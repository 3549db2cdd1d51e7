"""Converts a board's uptime to Unix time."""

from typing import NamedTuple

MIN_SPAN_S = 600  # over a shorter span, serial latency exceeds the crystal's frequency error
MAX_DRIFT = 2e-4  # a larger relative rate error means that the host's clock was stepped


class ClockSyncPoint(NamedTuple):
    """A heartbeat's uptime, and the Unix time at which it arrived."""

    uptime_s: float
    unix_time: float


def convert_to_unix_time(uptime_s: float, first: ClockSyncPoint, latest: ClockSyncPoint) -> float:
    """Return `latest.unix_time + rate * (uptime_s - latest.uptime_s)`.

    `rate` is host seconds per board second between the `first` and `latest` sync points of one
    boot, or 1 if that cannot be measured. A crystal drifts by seconds per day, which matters for a
    decision that waited a week in the outbox.
    """
    span_s = latest.uptime_s - first.uptime_s
    rate = (latest.unix_time - first.unix_time) / span_s if span_s >= MIN_SPAN_S else 1.0
    if abs(rate - 1) > MAX_DRIFT:
        rate = 1.0
    return latest.unix_time + (uptime_s - latest.uptime_s) * rate
