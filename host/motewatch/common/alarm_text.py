"""The cause of an alarm, as text."""

from collections.abc import Mapping
from typing import Any

# By feature: the text after the channel's name, for an increase and for a decrease.
_CAUSES = {
    "level": ("is higher than normal", "is lower than normal"),
    "mean": ("is higher than normal on average", "is lower than normal on average"),
    "dwell": ("has stayed high for too long", "has stayed low for too long"),
    "limit": ("has stayed above its limit", "has stayed below its limit"),
    "variation": ("varies more than normal", "varies less than normal"),
    "cycle": ("has stopped cycling", "has stopped cycling"),
    "step": ("jumped up", "jumped down"),
    "slope": ("is rising faster than normal", "is falling faster than normal"),
    "operating_mode": ("is above its nearest normal state", "is below its nearest normal state"),
    "channel_residual": (
        "is higher than the other channels predict",
        "is lower than the other channels predict",
    ),
    "distance": ("deviate more than normal", "deviate less than normal"),
    "band": ("has more energy than normal at", "has less energy than normal at"),
    "impacts": ("has more impacts than normal", "has fewer impacts than normal"),
}
_MAGNITUDE_FEATURES = ("band", "cycle", "distance", "impacts")


def format_alarm_cause(fields: Mapping[str, Any]) -> str:
    """Format an event's `channel` and `feature` as a suffix: ": flow is lower than normal"."""
    channel, direction = fields.get("channel"), fields.get("direction")
    name = f"channel {channel}" if isinstance(channel, int) else channel
    feature, _, detail = str(fields.get("feature") or "").partition(" ")
    if feature not in _CAUSES or not name:  # a board may run a later release
        return (f" in {name}" if name else "") + (f", by {fields['feature']}" if feature else "")
    if direction in ("wider", "narrower") and feature not in _MAGNITUDE_FEATURES:
        feature = "variation"
    subject = "the channels together" if feature == "distance" else name
    return f": {subject} {_CAUSES[feature][direction in ('fall', 'narrower')]} {detail}".rstrip()
