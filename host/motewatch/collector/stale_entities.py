"""Withdraws the entities that a Wi-Fi node announced before it was given other designs."""

import secrets
from collections.abc import Sequence

from motewatch.collector.topics import RETAINED_SUBTOPICS, Topics, build_node_announcements
from motewatch.schema.design import Design
from motewatch.transport.mqtt_client import RETAINED_WAIT_S, MqttClient
from motewatch.transport.mqtt_settings import BrokerSettings


def withdraw_stale_entities(
    broker: BrokerSettings, node_id: str, designs: Sequence[Design]
) -> None:
    """Delete a node's retained discovery and status that are not those of `designs`.

    Only the broker knows them all, and Home Assistant would go on showing their last state.
    Raises OSError if the broker is unreachable or rejects a deletion.
    """
    if not broker.discovery_prefix:
        return
    topics = Topics(broker.prefix, broker.discovery_prefix)
    current_topics = set(
        build_node_announcements(broker.prefix, broker.discovery_prefix, node_id, designs)
    )
    retained_topics: set[str] = set()
    with MqttClient(broker, f"motewatch-flash-{secrets.token_hex(2)}") as client:
        client.subscribe_to_topic(
            topics.get_config_topic(node_id), lambda message: retained_topics.add(message.topic)
        )
        client.process_traffic(RETAINED_WAIT_S)
        stale_topics = retained_topics - current_topics
        for level in _get_design_levels(stale_topics) - _get_design_levels(current_topics):
            stale_topics |= {
                f"{broker.prefix}/{node_id}/{level}/{subtopic}" for subtopic in RETAINED_SUBTOPICS
            }
        for topic in sorted(stale_topics):
            client.publish_message(topic, "", retain=True)
        client.flush()


def _get_design_levels(config_topics: set[str]) -> set[str]:
    """Return the escaped design names in topics that end with DESIGN-ENTITY/config."""
    return {topic.split("/")[-2].rpartition("-")[0] for topic in config_topics}
