"""A Wi-Fi node with a broker alone, and its messages' authentication."""

import json
import math

import pytest

import motewatch as api
from motewatch.boards.flashing import wait_for_broker
from motewatch.boards.outbox_drain import drain_outbox
from motewatch.collector.api import Collector
from motewatch.collector.store import Store
from motewatch.transport import frames
from motewatch.transport.identify import identify_board
from motewatch.transport.mqtt_settings import BrokerSettings
from motewatch.transport.mqtt_transport import BrokerError
from motewatch.transport.node_keys import NodeKey, load_node_key, save_node_key
from motewatch.transport.signed_channel import SignedChannel
from motewatch_core import wire
from tests.collector.fake_board import get_event_names, read_events, wait_for_diagnostic, wait_until
from tools import soak
from tools.mosquitto import HOST, Mosquitto, Subscriber
from tools.tcp_fault_injector import TcpFaultInjector


@pytest.fixture
def subscriber(mosquitto, stack):
    return stack.enter_context(Subscriber(mosquitto))


def get_heartbeat(board):
    return identify_board(board.port, 20).heartbeat


def get_decisions(subscriber):
    """Return the published decisions without duplicates, which QoS 1 allows."""
    objects = map(json.loads, subscriber.get_payloads("/decision"))
    return list({entry["sequence"]: entry for entry in objects if entry["decision"]}.values())


def test_node_announces_itself_and_publishes_without_collector(
    start_node, broker, subscriber, design, readings
):
    board = start_node(broker, readings, math.inf)
    expected = [entry for entry in api.replay(design, readings) if entry.decision]
    wait_until(lambda: len(get_decisions(subscriber)) == len(expected))
    assert [(entry["sample"], entry["decision"]) for entry in get_decisions(subscriber)] == [
        (entry.sample, entry.decision) for entry in expected
    ]
    assert subscriber.get_payloads(f"{board.node}/availability") == ["online"]
    configs = subscriber.get_payloads("/config")
    assert any(f"motewatch/{board.node}/availability" in config for config in configs)

    subscriber.client.publish("homeassistant/status", "online")
    wait_until(lambda: subscriber.get_payloads("/config") == 2 * configs)
    assert json.loads(subscriber.get_payloads("/state")[-1])["alarmed"] == 0
    board.set_wifi_outage(True)
    wait_until(lambda: subscriber.get_payloads("/availability")[-1] == "offline")


def test_sampling_continues_while_socket_is_stalled_and_alarm_arrives_later(
    start_node, mosquitto, subscriber, stack, readings
):
    proxy = stack.enter_context(TcpFaultInjector(mosquitto.port))
    proxy.is_stalled = True
    board = start_node(BrokerSettings(HOST, proxy.port), readings, 50, keepalive_s=1)
    wait_until(lambda: [s.sample for s in identify_board(board.port).states] == [len(readings) - 1])
    wait_until(lambda: proxy.connection_count > 1)  # it times out, and tries again
    assert not subscriber.messages
    proxy.is_stalled = False
    wait_until(lambda: [e["decision"] for e in get_decisions(subscriber)] == 2 * ["alarm", "clear"])


@pytest.mark.parametrize("has_collector", [False, True])
def test_full_outbox_is_a_loss_only_if_the_node_has_had_a_collector(
    has_collector, start_node, broker, tmp_path
):
    board = start_node(
        broker, soak.generate_signal(400, 0), math.inf, [soak.design_window_test(1000)]
    )
    if has_collector:
        with Collector(db=tmp_path / "first.db", source_broker=broker) as collector:
            read_events(collector, 1)
        board.power_cycle()
    wait_until(lambda: get_heartbeat(board).decided == 400)
    with Store(drain_outbox(board.port).store_path) as store:
        lost_counts = [event.fields["count"] for event in store.events(decisions=["lost"])]
    assert bool(lost_counts) == has_collector


def test_node_obeys_only_new_commands_with_its_key(start_node, broker, subscriber, readings):
    board = start_node(broker, readings, math.inf)
    key = bytes.fromhex(load_node_key(board.node).key)
    channel, topic = SignedChannel(key, b"commands", b"frames"), f"motewatch/{board.node}/commands"

    def send_and_get_heartbeat(message):
        """Send `message`, then a heartbeat request, and return the heartbeats that follow."""
        subscriber.messages.clear()
        subscriber.client.publish(topic, message)
        request = frames.build_command(wire.REQUEST_HEARTBEAT, frames.NO_BOOT, 999)
        subscriber.client.publish(topic, channel.sign_message(request))
        return wait_until(
            lambda: [
                frame
                for payload in subscriber.get_payloads("/frames")
                for frame in frames.FrameReader().feed(channel.verify_message(payload.encode()))
                if isinstance(frame, frames.Heartbeat)
            ]
        )[-1]

    def read_hello():
        channel.verify_message(wait_until(lambda: subscriber.get_payloads("/frames"))[0].encode())

    read_hello()
    wait_until(lambda: send_and_get_heartbeat(b"").decided >= 2)
    acknowledgement = frames.build_command(wire.ACKNOWLEDGE, send_and_get_heartbeat(b"").boot, 2)
    signed_earlier = channel.sign_message(acknowledgement)
    send_and_get_heartbeat(b"")  # now the node's counter has passed it
    for other_key, name in ((bytes(32), b"commands"), (key, b"control")):
        other_channel = SignedChannel(other_key, name, b"frames")
        other_channel.nonce_field, other_channel._sent_counter = channel.nonce_field, 10**6
        assert send_and_get_heartbeat(other_channel.sign_message(acknowledgement)).stored == 0
    for message in (acknowledgement, signed_earlier, bytes(5000)):
        assert send_and_get_heartbeat(message).stored == 0
    assert send_and_get_heartbeat(channel.sign_message(acknowledgement)).stored == 2

    # After a restart the counter starts again, so only the nonce rejects an old message.
    subscriber.messages.clear()
    old_nonce = channel.nonce_field
    board.power_cycle()
    read_hello()
    new_nonce = channel.nonce_field
    wait_until(lambda: send_and_get_heartbeat(b"").decided >= 2)
    acknowledgement = frames.build_command(wire.ACKNOWLEDGE, send_and_get_heartbeat(b"").boot, 2)
    channel.nonce_field = old_nonce
    message, channel.nonce_field = channel.sign_message(acknowledgement), new_nonce
    assert send_and_get_heartbeat(message).stored == 0


def test_running_collector_finds_a_key_that_is_saved_later(start_node, broker, readings, tmp_path):
    board = start_node(broker, readings, math.inf)
    node_key = load_node_key(board.node)
    save_node_key(board.node, NodeKey())
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        assert node_key.key not in wait_for_diagnostic(collector, "does not match its key")
        assert not collector.nodes
        save_node_key(board.node, node_key)
        board.power_cycle()
        assert get_event_names(read_events(collector, 1))[0] == "alarm"


def test_collector_reports_an_outage_as_quiet_and_back(start_node, broker, tmp_path):
    board = start_node(broker)
    wait_for_broker(board.port)
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        assert wait_until(lambda: collector.nodes)[0].port == broker.address
        board.set_wifi_outage(True)
        assert get_event_names(read_events(collector, 1)) == ["quiet"]
        board.set_wifi_outage(False)
        assert get_event_names(read_events(collector, 1)) == ["back"]


def test_unreachable_broker_is_an_error_unless_collector_waits(mosquitto, broker, tmp_path):
    mosquitto.stop()
    with pytest.raises(BrokerError), Collector(db=tmp_path / "events.db", source_broker=broker):
        pass
    with Collector(db=tmp_path / "events.db", source_broker=broker, wait=True) as collector:
        assert "refused" in wait_for_diagnostic(collector, "retrying")
        mosquitto.start()
        wait_for_diagnostic(collector, "listening")


def test_entries_wait_while_the_radio_is_stopped(start_node, broker, design, readings, tmp_path):
    boot_script = """
import sys
sys.path.insert(0, "motewatch/current")
from motewatch_node.wifi_protocol import WifiProtocol
def enqueue_outcome(self, detector, outcome, enqueue=WifiProtocol.enqueue_outcome):
    enqueue(self, detector, outcome)
    self.stop_network()
    if not detector.algorithm.is_alarm_active:
        self.start_network()
WifiProtocol.enqueue_outcome = enqueue_outcome
"""
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        start_node(broker, readings, 20, boot_script=boot_script)
        expected = api.replay(design, readings)
        events = read_events(collector, len(expected))
    assert [api.Decision(event.sample, event.fields) for event in events] == expected


def test_refused_login_is_an_error_that_names_the_variables(stack, tmp_path, motewatch):
    url = stack.enter_context(Mosquitto(tmp_path, "allow_anonymous false")).url
    result = motewatch("collect", "--from-mqtt", url, "--seconds", 1)
    assert result.status == 2
    assert "MOTEWATCH_MQTT_USERNAME" in result.err
