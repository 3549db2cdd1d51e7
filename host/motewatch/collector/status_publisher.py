"""Publishes the nodes' retained status and discovery, for the duration of one connection."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from paho.mqtt.client import MQTTMessage

from motewatch.collector.discovery import list_entities
from motewatch.collector.event_queue import EventQueue
from motewatch.collector.node_registry import Node
from motewatch.collector.topics import (
    OFFLINE,
    ONLINE,
    Message,
    Topics,
    build_state_payload,
    raises_alarms,
)
from motewatch.schema.description import DesignDescription
from motewatch.transport.mqtt_client import RETAINED_WAIT_S, MqttClient
from motewatch_core.wire import ALARM_REPLAY_DELAY_S

_RENAMING_ORIGIN = "motewatch collector"  # marks a Wi-Fi node's discovery that has been renamed


class StatusPublisher:
    """Call `publish_status` often; it sends only what has changed.

    It subscribes to each node's discovery topics, because only the broker knows which entities an
    earlier design or an earlier collector left there. A node whose port is `direct_port` publishes
    its own status to this broker.
    """

    def __init__(
        self,
        client: MqttClient,
        topics: Topics,
        direct_port: str,
        send_message: Callable[[Message], None],
    ) -> None:
        self._client, self._topics = client, topics
        self._direct_port, self._send_message = direct_port, send_message
        self._descriptions: dict[str, DesignDescription] = {}  # by design hash
        # Each of these is by node id.
        self._nodes: dict[str, Node] = {}  # as last published
        self._discovery_inputs: dict[str, tuple[object, ...]] = {}
        self._sent_payloads: dict[str, dict[str, str]] = {}
        self._broker_configs: dict[str, dict[str, str]] = {}
        self._replay_deadlines: dict[str, float] = {}
        self._forgotten_ids: set[str] = set()
        if topics.discovery_prefix:
            birth_topic = f"{topics.discovery_prefix}/status"
            client.subscribe_to_topic(birth_topic, self._handle_birth_message)
        self._has_birth_message = False
        self._updated_ids: set[str] = set()  # whose `_broker_configs` have changed

    def publish_status(self, nodes: Iterable[Node], queue: EventQueue) -> None:
        if self._has_birth_message:
            self._has_birth_message = False
            self._nodes, self._discovery_inputs, self._sent_payloads = {}, {}, {}
            self._replay_deadlines = {}
        updated_ids, self._updated_ids = self._updated_ids, set()
        changed_nodes = [
            node for node in nodes if node is not self._nodes.get(node.id) or node.id in updated_ids
        ]
        self._load_descriptions(changed_nodes, queue)
        new_nodes = [node for node in changed_nodes if node.id not in self._broker_configs]
        for node in new_nodes:
            self._subscribe_to_configs(node.id)
        if not all(node.is_monitoring or node.port == self._direct_port for node in new_nodes):
            self._client.process_traffic(RETAINED_WAIT_S)  # for `_has_moved_to_wifi`
        for node in changed_nodes:
            self._nodes[node.id] = node
            self._forgotten_ids.discard(node.id)
            if node.port == self._direct_port or self._has_moved_to_wifi(node):
                self._replay_deadlines.pop(node.id, None)
                self._publish_name(node)
            else:
                self._publish_node(node, queue)
        for node_id in self._forgotten_ids & updated_ids:
            self._send_payloads(node_id, dict.fromkeys(self._broker_configs[node_id], ""))
        monotonic_time = time.monotonic()
        for node_id, deadline in list(self._replay_deadlines.items()):
            if monotonic_time >= deadline:
                del self._replay_deadlines[node_id]
                self._replay_alarms(self._nodes[node_id], queue)

    def withdraw_node(self, node_id: str, designs: Iterable[str]) -> None:
        """Delete a node's retained topics. If it still responds, it is announced again."""
        payloads = dict.fromkeys(self._broker_configs.get(node_id, ()), "")
        for design in designs:
            payloads |= self._topics.build_deletions(node_id, design)
        payloads[self._topics.get_availability_topic(node_id)] = ""
        # A collector polls any node with a retained message here. A running node renews it.
        payloads[f"{self._topics.prefix}/{node_id}/frames"] = ""
        self._send_payloads(node_id, payloads)
        self._nodes.pop(node_id, None)
        self._discovery_inputs.pop(node_id, None)
        self._replay_deadlines.pop(node_id, None)
        self._forgotten_ids.add(node_id)
        self._subscribe_to_configs(node_id)

    def _has_moved_to_wifi(self, node: Node) -> bool:
        """Return True if a node does not respond here, and has published its own discovery."""
        own_availability = [{"topic": self._topics.get_availability_topic(node.id)}]
        for payload in () if node.is_monitoring else self._broker_configs.get(node.id, {}).values():
            with suppress(ValueError, KeyError, TypeError):
                if json.loads(payload)["availability"] == own_availability:
                    return True
        return False

    def _load_descriptions(self, nodes: list[Node], queue: EventQueue) -> None:
        states = (state for node in nodes for state in node.states or ())
        if any(state.codes and state.hash not in self._descriptions for state in states):
            self._descriptions |= queue.stores[-1].load_descriptions()

    def _publish_node(self, node: Node, queue: EventQueue) -> None:
        states = node.states or ()
        designs = [(state.design, state.hash) for state in states]
        inputs = (
            designs,
            node.name,
            node.is_monitoring,
            [state.hash in self._descriptions for state in states],
            set(self._broker_configs.get(node.id, ())),
        )
        previous_inputs = self._discovery_inputs.get(node.id)
        self._discovery_inputs[node.id] = inputs
        if states and inputs != previous_inputs:
            self._send_payloads(node.id, self._build_discovery(node))
        payloads = {
            self._topics.get_design_topic(node.id, state.design, "state"): build_state_payload(
                state
            )
            for state in states
        }
        # Last, so that Home Assistant never shows the state from before an outage as current.
        availability_topic = self._topics.get_availability_topic(node.id)
        payloads[availability_topic] = ONLINE if node.is_monitoring else OFFLINE
        self._send_payloads(node.id, payloads)
        if not previous_inputs or previous_inputs[0] != designs:
            self._replay_alarms(node, queue)
            self._replay_deadlines[node.id] = time.monotonic() + ALARM_REPLAY_DELAY_S

    def _build_discovery(self, node: Node) -> dict[str, str]:
        """Return the configurations of the running designs, and the deletions of all others."""
        running = {state.design: state for state in node.states or ()}
        payloads: dict[str, str] = {}
        is_complete = all(state.hash in self._descriptions for state in running.values())
        # An offline node may have moved to another collector, which announces other designs.
        if is_complete and node.is_monitoring:
            payloads = dict.fromkeys(self._broker_configs.get(node.id, ()), "")
        for design in node.known_designs:
            if design not in running:
                payloads |= self._topics.build_deletions(node.id, design)
        for design, state in running.items():
            description = self._descriptions.get(state.hash)
            entities = list_entities(state.hash, description, raises_alarms(state))
            payloads |= self._topics.build_configs(node.id, node.name, design, entities)
        return payloads

    def _replay_alarms(self, node: Node, queue: EventQueue) -> None:
        """Repeat the alarm logs. A node that has not responded may still have alarms in them."""
        logs = queue.get_alarm_logs()
        designs = [state.design for state in node.states or () if raises_alarms(state)]
        for design in designs if node.states else logs.list_designs(node.id):
            for message in logs.build_replay(node.id, design):
                if node.states or not message.retain:  # the design may have been withdrawn
                    self._send_message(message)

    def _publish_name(self, node: Node) -> None:
        """Put the store's name of a Wi-Fi node in the discovery that the node itself published."""
        for topic, payload in list(self._broker_configs.get(node.id, {}).items()):
            try:
                config = json.loads(payload)
                is_renamed = config["origin"]["name"] == _RENAMING_ORIGIN
                name = node.name or (f"motewatch {node.id}" if is_renamed else None)
                if not name or config["device"]["name"] == name:
                    continue
                config["device"]["name"], config["origin"]["name"] = name, _RENAMING_ORIGIN
            except ValueError, KeyError, TypeError:
                continue
            # Overwrite another collector's name only once, or the two would alternate for ever.
            if not is_renamed:
                self._sent_payloads.get(node.id, {}).pop(topic, None)
                self._broker_configs[node.id][topic] = json.dumps(config)
            self._send_payloads(node.id, {topic: json.dumps(config)})

    def _send_payloads(self, node_id: str, payloads: dict[str, str]) -> None:
        """Publish the retained payloads that have changed."""
        sent_payloads = self._sent_payloads.setdefault(node_id, {})
        changes = {key: item for key, item in payloads.items() if sent_payloads.get(key) != item}
        for topic, payload in changes.items():
            is_required = bool(payload) and not topic.endswith("/config")
            self._send_message(Message(topic, payload, True, is_required))
        sent_payloads |= changes

    def _subscribe_to_configs(self, node_id: str) -> None:
        if self._topics.discovery_prefix and node_id not in self._broker_configs:
            self._broker_configs[node_id] = {}
            on_message = partial(self._handle_config_message, node_id)
            self._client.subscribe_to_topic(self._topics.get_config_topic(node_id), on_message)

    def _handle_config_message(self, node_id: str, message: MQTTMessage) -> None:
        self._updated_ids.add(node_id)
        if message.payload:
            self._broker_configs[node_id][message.topic] = message.payload.decode(errors="replace")
        else:
            self._broker_configs[node_id].pop(message.topic, None)

    def _handle_birth_message(self, message: MQTTMessage) -> None:
        """Republish everything when Home Assistant announces that it has connected."""
        self._has_birth_message |= message.payload == ONLINE.encode() and not message.retain
