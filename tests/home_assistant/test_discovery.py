"""How the real Home Assistant names, replaces and expires a node's entities."""

import json
import time
from datetime import datetime

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.collector import topics
from motewatch.collector.store import Store
from motewatch.collector.topics import build_node_announcements
from motewatch.schema.signal import Source
from motewatch.transport.mqtt_client import MqttClient
from motewatch.transport.mqtt_settings import BrokerSettings
from tests.collector.fake_board import wait_until
from tests.home_assistant.controlled_sensor import FAULT_LEVEL, attach_sensor
from tests.home_assistant.routes import format_id

PAIR_SENSOR_SOURCE = """
import random

random.seed(1)
count = 0

def draw_normal(mean, sigma):
    return mean + sigma * (sum(random.random() for _ in range(12)) - 6)

def read():
    global count
    count += 1
    return draw_normal(20, 0.1), draw_normal(1040 if count > 150 else 1000, 5)
"""


def test_name_is_shown_and_leaves_entity_ids_unchanged(home_assistant, node, motewatch):
    def load_nodes():
        with Store(node.db) as store:
            return store.load_nodes()

    alarm_id = format_id(node, "binary_sensor", "pump_alarm")
    with node.start_collector():
        wait_until(load_nodes)
        assert motewatch("nodes", "--db", node.db, "rename", node.board.node, "{{7*7}}").status == 0
        home_assistant.wait_until(
            lambda: (
                home_assistant.states[alarm_id].attributes["friendly_name"] == "{{7*7}} pump alarm"
            )
        )
        assert home_assistant.states[alarm_id].state == "off"


def test_replaced_design_leaves_no_entity(home_assistant, start_node, level_design):
    signal = level_design.signal.model_copy(update={"source": Source(pin=26)})
    pump, fan = (
        level_design.model_copy(update={"name": name, "signal": signal}) for name in ("pump", "fan")
    )
    route = start_node(pump)
    home_assistant.wait_until(
        lambda: format_id(route, "sensor", "pump_value") in home_assistant.states
    )
    route.replace_designs(Bundle([fan]))

    def list_entities(design):
        return {
            entity_id.replace(design, "DESIGN")
            for entity_id, entity in home_assistant.states.items()
            if f"{route.board.node}_{design}" in entity_id and entity.state is not None
        }

    home_assistant.wait_until(lambda: len(list_entities("fan")) == 8 and not list_entities("pump"))


def test_alarm_before_discovery_completes_appears(
    home_assistant, start_node, level_design, tmp_path
):
    (tmp_path / "level.py").write_text(f"def read():\n    return {FAULT_LEVEL}\n")
    route = start_node(attach_sensor(level_design, "pump", tmp_path / "level.py"))
    event_id = format_id(route, "event", "pump_alarm_event")
    home_assistant.wait_until(lambda: home_assistant.get_events(event_id))
    assert [event["sequence"] for event in home_assistant.get_events(event_id)] == [1]


def test_channels_have_their_own_units_and_an_alarm_names_one(home_assistant, start_node, tmp_path):
    rows = np.random.default_rng(0).normal((20, 1000), (0.1, 5), (5000, 2))
    np.savetxt(
        tmp_path / "normal.csv", rows, "%.3f", ",", header="air (°C),inlet (hPa)", comments=""
    )
    design = api.design(
        {
            "kind": "alarm",
            "sensor": {"rate_hz": 50},
            "normal": {"recordings": str(tmp_path / "normal.csv")},
            "logs": {"column": ["air", "inlet"]},
            "goal": {"false_alarms": "1/day"},
        }
    )
    (tmp_path / "pair.py").write_text(PAIR_SENSOR_SOURCE)
    route = start_node(attach_sensor(design, "duct", tmp_path / "pair.py"))
    event_id = format_id(route, "event", "duct_alarm_event")
    home_assistant.wait_until(lambda: home_assistant.get_events(event_id))
    assert home_assistant.get_events(event_id)[0]["channel"] == "inlet"
    home_assistant.wait_for_state(format_id(route, "sensor", "duct_evidence"), "100")
    for name, expected, tolerance, unit in [("air", 20, 0.6, "°C"), ("inlet", 1040, 30, "hPa")]:
        entity = home_assistant.states[format_id(route, "sensor", f"duct_value_{name}")]
        assert float(entity.state) == pytest.approx(expected, abs=tolerance)
        assert entity.attributes["unit_of_measurement"] == unit


@pytest.fixture
def announce_node(broker, level_design):
    """Announces the design "pump" as a Wi-Fi node does, and returns a publisher for its topics."""
    design = level_design.model_copy(update={"name": "pump"})
    with MqttClient(BrokerSettings.from_url(broker.url, {}), "stand-in") as client:

        def announce(node_id, **options):
            def publish(subtopic, payload, retain=False):
                client.publish_message(f"motewatch/{node_id}/{subtopic}", payload, retain)
                client.flush()

            prefixes = "motewatch", "homeassistant"
            for item in build_node_announcements(*prefixes, node_id, [design], **options).items():
                client.publish_message(*item, retain=True)
            publish("availability", "online", retain=True)
            return publish

        yield announce


def test_sleeping_node_expires_only_after_missed_check_ins(
    home_assistant, announce_node, monkeypatch
):
    monkeypatch.setattr(topics, "EXPIRY_MARGIN_S", 1)
    publish = announce_node("sleeper", node_name="Freezer", check_in_interval_s=1)
    alarm_id = "binary_sensor.motewatch_sleeper_pump_alarm"
    state = json.dumps({"hash": "0", "alarmed": 0, "sensor_fault": 0})
    publish("pump/state", state, retain=True)
    attributes = home_assistant.wait_for_state(alarm_id, "off")
    assert attributes["friendly_name"] == "Freezer pump alarm"
    change_count = len(home_assistant.changes)
    for _ in range(4):
        time.sleep(1)
        last_check_in_time = time.monotonic()
        publish("pump/state", state, retain=True)
    assert alarm_id not in {change.entity_id for change in home_assistant.changes[change_count:]}
    home_assistant.wait_for_state(alarm_id, "unavailable")
    assert time.monotonic() - last_check_in_time >= 3


def test_alarm_of_a_node_without_a_clock_is_dated_by_its_age(home_assistant, announce_node):
    publish = announce_node("clockless")
    publish("pump/alarm_count", "1", retain=True)
    entity_id = "{}.motewatch_clockless_pump_{}".format
    home_assistant.wait_for_state(entity_id("sensor", "alarm_count"), "1")
    expected_time = time.time() - 3600
    for age_s in (3600, 7200):  # the second is a repetition, which must change nothing
        alarm = json.dumps({"time": None, "age_s": age_s, "boot": "0badcafe", "sequence": 1})
        publish("pump/last_alarm", alarm)
        publish("pump/alarm", alarm)
    publish("pump/alarm_count", "2")
    home_assistant.wait_for_state(entity_id("sensor", "alarm_count"), "2")
    (event,) = home_assistant.get_events(entity_id("event", "alarm_event"))
    for text in (event["time"], home_assistant.states[entity_id("sensor", "last_alarm")].state):
        assert datetime.fromisoformat(text).timestamp() == pytest.approx(expected_time, abs=30)
