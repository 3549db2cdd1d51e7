"""Retained status and discovery, against a Mosquitto that each test starts on loopback."""

import json
import re
import time

import jinja2
import pytest

from motewatch.collector.api import Collector
from motewatch.collector.discovery import list_entities
from motewatch.collector.node_names import forget_node
from motewatch.collector.store import NodeRecord, Store
from motewatch.collector.topics import Topics, escape_topic_level
from motewatch.transport.mqtt_settings import BrokerSettings
from tests.collector.fake_board import ALARM, wait_until
from tests.collector.test_publisher import create_collector
from tools.mosquitto import Subscriber


def get_retained(subscriber, topic_part=""):
    """Return the latest payload of each topic, unless that deleted it."""
    latest = dict(subscriber.messages[:])
    return {topic: payload for topic, payload in latest.items() if payload and topic_part in topic}


def test_released_entities_are_published_and_repeated_after_birth_message(
    create_board, db, broker, subscriber
):
    name, level = "a/+/# {{7*7}}", escape_topic_level("a/+/# {{7*7}}")
    board = create_board("pico", (name,))
    with create_collector(board, db, broker, heartbeat_interval_s=0.1):
        board.emit_decisions(ALARM)
        wait_until(lambda: '"alarmed": true' in "".join(subscriber.get_payloads("/state")))
        wait_until(lambda: subscriber.get_payloads("/decision"))
        wait_until(lambda: "online" in subscriber.get_payloads("pico/availability"))
        latest = get_retained(subscriber)
        for component, key, expected in [
            ("binary_sensor", "alarm", "ON"),
            ("binary_sensor", "sensor_fault", "OFF"),
            ("sensor", "decision", "alarm"),
        ]:
            topic = f"homeassistant/{component}/motewatch_pico/{level}-{key}/config"
            config = json.loads(latest[topic])
            assert config["unique_id"] == f"motewatch_pico_{level}-{key}"
            assert config["name"] == f"{name} {key.replace('_', ' ')}"
            value, template = (
                latest[config["state_topic"]],
                jinja2.Template(config["value_template"]),
            )
            assert template.render(value_json=json.loads(value)) == expected
            assert [latest[item["topic"]] for item in config["availability"]] == ["online"] * 2
        topics = get_retained(subscriber, "/config")
        assert all(re.fullmatch(r"homeassistant(/[\w-]+){3}/config", topic) for topic in topics)
        assert len(subscriber.get_payloads("/config")) == len(topics)
        subscriber.client.publish("homeassistant/status", "online", qos=1)
        wait_until(lambda: len(subscriber.get_payloads("/config")) == 2 * len(topics))


def test_replaced_design_topics_are_deleted(board, db, broker, subscriber):
    with create_collector(board, db, broker):
        wait_until(lambda: subscriber.get_payloads("pump/state"))
    board.reboot(("fan",))
    with create_collector(board, db, broker):
        wait_until(lambda: subscriber.get_payloads("fan/state"))
    with Subscriber(broker, "latecomer") as late:
        late.client.publish("test/end", "end", qos=1)
        wait_until(lambda: late.get_payloads("test/end"))
    assert get_retained(late, "fan")
    assert not [topic for topic, _ in late.messages if "pump" in topic]


def test_forgotten_node_is_withdrawn(board, db, broker, subscriber):
    for topic in (
        "homeassistant/sensor/motewatch_pico/pump-value_9/config",
        "motewatch/pico/frames",
    ):
        subscriber.client.publish(topic, "{}", 1, True)
    with create_collector(board, db, broker):
        board.emit_decisions(ALARM)
        wait_until(lambda: get_retained(subscriber, "last_alarm/config"))
        wait_until(lambda: get_retained(subscriber, "pump/last_alarm"))
    board.unplug()
    with Store(db, write=True) as store:
        forget_node(store, "pico")
    with create_collector(board, db, broker, wait=True):
        not_retained = {"motewatch/pico/event", "motewatch/pico/pump/alarm"}
        wait_until(lambda: get_retained(subscriber, "pico").keys() <= not_retained)


@pytest.mark.parametrize("has_returned", [False, True])
def test_forgotten_wifi_node_keeps_its_discovery_if_it_has_returned(
    db, broker, subscriber, has_returned
):
    settings = BrokerSettings.from_url(broker.url, {})
    topic = "homeassistant/binary_sensor/motewatch_pico/pump-alarm/config"
    subscriber.client.publish(topic, "{}", 1, True).wait_for_publish()
    record = NodeRecord("pico", settings.address, time.time(), False, ("pump",))
    with Store(db, write=True) as store:
        store.save_nodes([record])
        forget_node(store, "pico")
        store.save_nodes([record] if has_returned else [])
        with Collector(db=db, broker=settings, source_broker=settings):
            wait_until(lambda: store.get_published_id(str(settings)))
    wait_until(lambda: "offline" in subscriber.get_payloads("/availability"))
    assert bool(get_retained(subscriber, topic)) == has_returned


@pytest.mark.parametrize(("collector_id", "expected"), [(None, []), ("collector-0", ["offline"])])
def test_missing_wired_node_is_not_set_offline_if_it_has_moved_to_wifi(
    db, broker, subscriber, collector_id, expected
):
    topics = Topics("motewatch", "homeassistant", collector_id)
    configs = topics.build_configs("pico", None, "pump", list_entities("", None, True))
    for topic, payload in configs.items():
        subscriber.client.publish(topic, payload, 1, True).wait_for_publish()
    with Store(db, write=True) as store:
        store.save_nodes([NodeRecord("pico", "absent", time.time(), False, ("pump",))])
    with Collector(["absent"], db, broker=BrokerSettings.from_url(broker.url, {}), wait=True):
        wait_until(lambda: "online" in subscriber.get_payloads("/availability"))  # after the node's
    assert subscriber.get_payloads("pico/availability") == expected
