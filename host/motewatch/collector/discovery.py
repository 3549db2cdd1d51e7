"""The entities that Home Assistant creates for a design, as MQTT discovery configurations.

A collector and a Wi-Fi node publish the same payloads, and both use these templates to read them.
A template contains only numbers and a design's hash, never text from a user.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from motewatch.schema.description import Channel, DesignDescription
from motewatch_core.wire import ALARM_LOG_LENGTH

# A node and a collector may both repeat their alarm logs, so an entity remembers two of them.
SEEN_ALARM_COUNT = 2 * ALARM_LOG_LENGTH
# Units that imply a quantity, which Home Assistant can then convert to the user's unit system.
_DEVICE_CLASSES = {
    unit: device_class
    for device_class, units in {
        "temperature": ("°C", "°F"),
        "voltage": ("V", "mV"),
        "current": ("A", "mA"),
        "power": ("W", "kW"),
        "pressure": ("Pa", "hPa", "kPa", "bar", "mbar", "psi"),
    }.items()
    for unit in units
}

# `time` is null if a Wi-Fi node has reached no time server.
_ALARM_PREAMBLE = (
    "{% set alarm = value_json %}"
    "{% set time = alarm.time or (utcnow() - timedelta(seconds=alarm.age_s)).isoformat() %}"
)
# Home Assistant has no persistent session, and an event entity ignores retained messages. So the
# sender repeats its recent alarms, and the entity discards those listed in its attribute `seen`,
# which Home Assistant restores after a restart.
_ALARM_EVENT_TEMPLATE = _ALARM_PREAMBLE + (
    "{% set id = alarm.boot ~ '-' ~ alarm.sequence %}"
    "{% set seen = this.attributes.get('seen', []) %}"
    "{% if id not in seen %}"
    "{{ dict(alarm, event_type='alarm', time=time,"
    f" seen=(seen + [id])[-{SEEN_ALARM_COUNT}:]) | to_json }}}}"
    "{% endif %}"
)
# A repeated alarm keeps its time: one that is derived from `age_s` would differ by the latency.
_LAST_ALARM_TEMPLATE = _ALARM_PREAMBLE + (
    "{{ this.state if not alarm.time and this.attributes.get('boot') == alarm.boot"
    " and this.attributes.get('sequence') == alarm.sequence else time }}"
)


class Entity(NamedTuple):
    """One entity of a design.

    Attributes:
        component: Home Assistant's domain, such as "sensor".
        key: Unique within the design, and without "-".
        name: Follows the design's name.
        subtopic: The topic that it reads, below the design's.
        options: Further keys of its configuration.
        is_history: It describes past alarms, so it stays available while the node is offline.
        has_attributes: The fields of each payload become its attributes.
    """

    component: str
    key: str
    name: str
    subtopic: str
    options: dict[str, Any]
    is_history: bool = False
    has_attributes: bool = False


def list_entities(
    design_hash: str, description: DesignDescription | None, raises_alarms: bool
) -> list[Entity]:
    """Return a design's entities. Those that need units or scales require `description`."""
    entities = [
        _build_problem_entity("alarm", "alarmed"),
        _build_problem_entity("sensor_fault", "sensor_fault"),
        *_build_decision_entities(description),
    ]
    if raises_alarms:
        entities += _build_alarm_entities()
    if description:
        entities += _build_measurement_entities(design_hash, description, raises_alarms)
    return entities


def _build_problem_entity(key: str, field: str) -> Entity:
    template = f"{{{{ 'ON' if value_json.{field} else 'OFF' }}}}"
    options = {"value_template": template, "device_class": "problem"}
    return Entity("binary_sensor", key, key.replace("_", " "), "state", options)


def _build_decision_entities(description: DesignDescription | None) -> Iterator[Entity]:
    """Yield the latest decision; for an estimate of a vector, also each of its components."""
    dimension_count = description.decision_dimensions if description else 0
    numeric_options = _build_numeric_options(description.decision_unit if description else None)
    options = {"value_template": "{{ value_json.decision }}"}
    if dimension_count == 1:
        options |= numeric_options
    yield Entity("sensor", "decision", "decision", "decision", options, has_attributes=True)
    for number in range(1, dimension_count + 1) if dimension_count > 1 else ():
        template = f"{{{{ value_json.decision[{number - 1}] if value_json.decision else None }}}}"
        options = numeric_options | {"value_template": template}
        yield Entity("sensor", f"decision_{number}", f"decision {number}", "decision", options)


def _build_alarm_entities() -> Iterator[Entity]:
    options: dict[str, Any] = {"value_template": _ALARM_EVENT_TEMPLATE, "event_types": ["alarm"]}
    yield Entity("event", "alarm_event", "alarm event", "alarm", options, is_history=True)
    options = {"value_template": _LAST_ALARM_TEMPLATE, "device_class": "timestamp"}
    yield Entity(
        "sensor", "last_alarm", "last alarm", "last_alarm", options,
        is_history=True, has_attributes=True,
    )  # fmt: skip
    options = {"state_class": "total_increasing", "icon": "mdi:counter"}
    yield Entity("sensor", "alarm_count", "alarm count", "alarm_count", options, is_history=True)


def _build_measurement_entities(
    design_hash: str, description: DesignDescription, raises_alarms: bool
) -> Iterator[Entity]:
    if raises_alarms:
        options = _build_numeric_options("%") | {
            "value_template": "{{ value_json.get('evidence') }}",
            "icon": "mdi:gauge",
        }
        yield Entity("sensor", "evidence", "evidence", "state", options)
    for index, channel in enumerate(description.channels):
        name = "value" if len(description.channels) == 1 else f"value {channel.name}"
        options = _build_value_options(design_hash, index, channel, description.allows_missing)
        yield Entity("sensor", f"value_{index + 1}", name, "state", options)


def _build_value_options(
    design_hash: str, index: int, channel: Channel, allows_missing: bool
) -> dict[str, Any]:
    """Convert a code to the channel's unit, unless it is missing, stale or of another scale."""
    decimal_count = max(math.ceil(-math.log10(channel.step)), 0) if channel.step > 0 else 0
    presence_test = f" and value_json.codes[{index}] != 0" if allows_missing else ""
    template = (
        f"{{{{ ({channel.offset!r} + {channel.step!r} * value_json.codes[{index}])"
        f" | round({decimal_count + 2}) if value_json.hash == '{design_hash}'"
        " and value_json.codes is defined and value_json.get('sample') != 0"
        f"{presence_test} and not value_json.sensor_fault else None }}}}"
    )
    options = _build_numeric_options(channel.unit)
    if device_class := _DEVICE_CLASSES.get(channel.unit):
        options["device_class"] = device_class
    return options | {"value_template": template, "suggested_display_precision": decimal_count}


def _build_numeric_options(unit: str | None) -> dict[str, Any]:
    return {"state_class": "measurement"} | ({"unit_of_measurement": unit} if unit else {})
