"""MQTT topic names and payloads, including Home Assistant discovery."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from motewatch.collector.discovery import Entity, list_entities
from motewatch.collector.node_registry import MAX_MISSED_CHECK_INS
from motewatch.common.version import __version__
from motewatch.schema.description import ALARM_KINDS, DesignDescription
from motewatch.transport.frames import State

if TYPE_CHECKING:  # it loads NumPy, which a collector does not need
    from motewatch.schema.design import Design

ONLINE, OFFLINE = "online", "offline"
RETAINED_SUBTOPICS = ("state", "decision", "last_alarm", "alarm_count")
EXPIRY_MARGIN_S = 15  # for a sleeping node to join the network


class Message(NamedTuple):
    """An MQTT message. The broker's rejection of one that is not `is_required` is no error."""

    topic: str
    payload: str
    retain: bool
    is_required: bool = True


@lru_cache(maxsize=1024)
def escape_topic_level(name: str) -> str:
    """Return `name` as a unique topic level, in the characters that Home Assistant allows."""
    escaped = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    if escaped and escaped == name:
        return name
    return f"{escaped}-{compute_short_hash(name)}"


def compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Topics:
    """The topics of one publisher: the collector `client_id`, or without it a Wi-Fi node.

    An empty `discovery_prefix` disables discovery. `check_in_interval_s` is that of a node that
    sleeps, and is 0 for a publisher that stays connected.
    """

    prefix: str
    discovery_prefix: str
    client_id: str | None = None
    check_in_interval_s: float = 0

    def get_availability_topic(self, publisher_id: str) -> str:
        """Return the availability topic of a node or a collector."""
        return f"{self.prefix}/{publisher_id}/availability"

    def get_event_topic(self, node_id: str) -> str:
        return f"{self.prefix}/{node_id}/event"

    def get_design_topic(self, node_id: str, design: str, subtopic: str) -> str:
        return f"{self.prefix}/{node_id}/{escape_topic_level(design)}/{subtopic}"

    def get_config_topic(self, node_id: str, component: str = "+", object_id: str = "+") -> str:
        """Return an entity's discovery topic; by default, the filter for all those of a node."""
        return f"{self.discovery_prefix}/{component}/motewatch_{node_id}/{object_id}/config"

    def build_configs(
        self, node_id: str, node_name: str | None, design: str, entities: Iterable[Entity]
    ) -> dict[str, str]:
        """Return the discovery payload of each entity of `design`, by topic."""
        configs = {}
        for entity in entities if self.discovery_prefix else ():
            object_id = f"{escape_topic_level(design)}-{entity.key}"
            state_topic = self.get_design_topic(node_id, design, entity.subtopic)
            config = {
                "name": f"{design} {entity.name}",
                "unique_id": f"motewatch_{node_id}_{object_id}",
                # Home Assistant slugifies this. It would otherwise use the node's name.
                "default_entity_id": (
                    f"{entity.component}.motewatch {node_id} {design} {entity.name}"
                ),
                "state_topic": state_topic,
                "qos": 1,
                "device": {
                    "identifiers": [f"motewatch_{node_id}"],
                    "name": node_name or f"motewatch {node_id}",
                    "serial_number": node_id,
                },
                "origin": {"name": "motewatch", "sw_version": __version__},
            } | entity.options
            # The empty payload that deletes a topic can arrive before its entity is withdrawn.
            if template := config.get("value_template"):
                config["value_template"] = (
                    f"{{% if value_json is defined %}}{template}{{% else %}}None{{% endif %}}"
                )
            if entity.has_attributes:
                config["json_attributes_topic"] = state_topic
                config["json_attributes_template"] = "{{ value or '{}' }}"
            if not entity.is_history:
                config |= self._build_availability_options(node_id, entity)
            topic = self.get_config_topic(node_id, entity.component, object_id)
            configs[topic] = json.dumps(config, separators=(",", ":"))
        return configs

    def build_deletions(self, node_id: str, design: str) -> dict[str, str]:
        """Return the empty payloads that delete the retained topics which any design may have."""
        configs = self.build_configs(node_id, None, design, list_entities("", None, True))
        topics = [self.get_design_topic(node_id, design, name) for name in RETAINED_SUBTOPICS]
        return dict.fromkeys([*configs, *topics], "")

    def _build_availability_options(self, node_id: str, entity: Entity) -> dict[str, Any]:
        publisher_ids = [self.client_id, node_id] if self.client_id else [node_id]
        topics = map(self.get_availability_topic, publisher_ids)
        options: dict[str, Any] = {
            "availability": [{"topic": topic} for topic in topics],
            "availability_mode": "all",
        }
        # A node that dies asleep leaves no will. Only `state` is published at every check-in.
        if self.check_in_interval_s and entity.subtopic == "state":
            timeout_s = MAX_MISSED_CHECK_INS * self.check_in_interval_s + EXPIRY_MARGIN_S
            options["expire_after"] = math.ceil(timeout_s)
        return options


def build_state_payload(state: State) -> str:
    payload = {"hash": state.hash, "alarmed": state.alarmed, "sensor_fault": state.sensor_fault}
    codes = state.codes if state.codes and state.sample else None
    details = {"gauge": state.gauge, "evidence": state.evidence, "codes": codes}
    return json.dumps(payload | {key: item for key, item in details.items() if item is not None})


def raises_alarms(state: State) -> bool:
    """Return True unless the design is known to raise none; 0.1.0's firmware does not tell."""
    return state.evidence is not None or not state.codes


def build_node_announcements(
    prefix: str,
    discovery_prefix: str,
    node_id: str,
    designs: Sequence[Design],
    removed_names: Iterable[str] = (),
    node_name: str | None = None,
    check_in_interval_s: float = 0,
) -> dict[str, str]:
    """Return the retained payloads with which a Wi-Fi node announces itself, by topic.

    Args:
        prefix, discovery_prefix: As in `BrokerSettings`.
        node_id, node_name: The node's id, and the name of its device in Home Assistant.
        designs: The designs that it runs.
        removed_names: Designs that it ran before, whose topics get an empty payload.
        check_in_interval_s: The longest time between its connections; 0 if it stays connected.
    """
    from motewatch.playback.detector_config import build_detector_config

    topics = Topics(prefix, discovery_prefix, check_in_interval_s=check_in_interval_s)
    payloads: dict[str, str] = {}
    for name in sorted(set(removed_names) - {design.name for design in designs}):
        payloads |= topics.build_deletions(node_id, name)
    for design in designs:
        design_hash = build_detector_config(design)["hash"]
        description = DesignDescription.from_design(design)
        entities = list_entities(design_hash, description, design.kind in ALARM_KINDS)
        payloads |= topics.build_configs(node_id, node_name, design.name, entities)
    return payloads
