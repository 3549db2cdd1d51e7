"""Keeps a session with each Wi-Fi node under one topic prefix of a broker."""

import math
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from motewatch.common.errors import InputError
from motewatch.transport.endpoint import Chunk, Endpoint, Inbox
from motewatch.transport.mqtt_client import create_paho_client
from motewatch.transport.mqtt_settings import BrokerSettings
from motewatch.transport.node_keys import MissingKeyError, get_key_path, load_node_key
from motewatch.transport.session import Session
from motewatch.transport.signed_channel import SignedChannel
from motewatch_core import wire

KEEPALIVE_S = 10
MIN_RECONNECT_S, MAX_RECONNECT_S = 1, 4
CONNECT_TIMEOUT_S = 15.0
RETRY_S = 1.0  # TCP loses no message, and a node reports each reconnection
CHECK_IN_TIMEOUT_S = 10.0  # of silence, after which a node that sleeps is taken to be asleep
ACKNOWLEDGE_BYTES = 1024  # half of a node's window
MAX_MESSAGE_BYTES = 4096  # a node sends under 1,500
MAX_REPORTED_NODES = 1000  # that have no key, or a wrong one


class BrokerError(InputError):
    """The broker cannot be reached, or refuses the login or the subscription."""


@dataclass(eq=False)
class NodeLink:
    """The state of one node's pair of topics."""

    command_topic: str
    channel: SignedChannel
    endpoint: Endpoint
    is_online: bool = True
    received_bytes: int = 0  # in all; only the client's thread writes it
    acknowledged_bytes: int = 0  # `received_bytes` at the last command
    last_command_time: float = -math.inf
    deferred_command: bytes = b""
    last_message_time: float = -math.inf

    @property
    def has_check_ins(self) -> bool:
        heartbeat = self.endpoint.session.heartbeat
        return bool(heartbeat and heartbeat.check_in_interval_s)

    @property
    def is_asleep(self) -> bool:
        return self.has_check_ins and time.monotonic() - self.last_message_time > CHECK_IN_TIMEOUT_S


class MqttTransport:
    """Puts the authentic lines of every node with a key in `inbox`, from the client's thread.

    All messages use QoS 0: the wire protocol, not the broker, guarantees delivery. The client uses
    MQTT 3.1.1, because paho spends most of its time on the properties of an MQTT 5 message.
    """

    def __init__(
        self,
        broker: BrokerSettings,
        inbox: Inbox,
        heartbeat_interval_s: float,
        log_message: Callable[[str], None],
    ) -> None:
        self._broker, self._inbox, self._log_message = broker, inbox, log_message
        self._heartbeat_interval_s = heartbeat_interval_s
        self._links: dict[str, NodeLink] = {}  # by node id
        self._reported_nodes: set[str] = set()
        self._stop_requested, self._has_result = threading.Event(), threading.Event()
        self._error: str | None = None  # the last that was reported
        self._rejection: str | None = None  # on the current connection
        self._is_started = self._is_subscribed = False
        self._client = client = create_paho_client(
            broker, f"motewatch-ingest-{secrets.token_hex(3)}", MQTTProtocolVersion.MQTTv311
        )
        client.on_connect, client.on_subscribe = self._handle_connack, self._handle_suback
        client.on_message, client.on_pre_connect = self._handle_message, self._clear_rejection
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect
        client.reconnect_delay_set(MIN_RECONNECT_S, MAX_RECONNECT_S)

    @property
    def endpoints(self) -> list[Endpoint]:
        """Those of the nodes that are connected to the broker, as far as is known."""
        links = list(self._links.values()) if self._is_subscribed else []
        return [link.endpoint for link in links if link.is_online and not link.is_asleep]

    def start(self, wait: bool) -> None:
        """Connect. Raises BrokerError if the first attempt fails, unless `wait` is set."""
        self._is_started = wait
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE_S)
        self._client.loop_start()
        if not wait:
            self._has_result.wait(CONNECT_TIMEOUT_S)
            if not self._is_subscribed:
                raise BrokerError(f"{self._broker}: {self._error or 'no response'}")
            self._is_started = True

    def accept_node(self, endpoint: Endpoint, monotonic_time: float) -> bool:
        endpoint.node_id = endpoint.session.node_id
        self._log_message(f"{self._broker}: collecting from {endpoint.node_id}")
        return True

    def handle_disconnection(self, endpoint: Endpoint, monotonic_time: float) -> None:
        """Keep the session: the node reconnects in the same boot."""

    def close(self) -> None:
        self._stop_requested.set()
        for link in list(self._links.values()):
            link.endpoint.is_closed = True
            if link.deferred_command:
                self._publish_command(link, link.deferred_command)
        self._client.disconnect()
        self._client.loop_stop()

    def _clear_rejection(self, client: Client, data: Any) -> None:
        self._rejection = None

    def _handle_connect_failure(self, client: Client, data: Any) -> None:
        self._report_failure(str(sys.exception()))  # paho calls this in its except clause

    def _handle_disconnect(self, *details: object) -> None:
        self._report_failure(self._rejection or "the connection was lost")

    def _report_failure(self, error: str) -> None:
        if self._is_started and error != self._error and not self._stop_requested.is_set():
            self._log_message(f"{self._broker}: {error}; retrying")
        self._is_subscribed, self._error = False, error
        self._has_result.set()

    def _handle_connack(
        self, client: Client, data: Any, flags: Any, reason: ReasonCode, properties: Any
    ) -> None:
        if reason.is_failure:
            self._reject_session("login", reason)
        else:
            prefix = self._broker.prefix
            client.subscribe([(f"{prefix}/+/frames", 0), (f"{prefix}/+/availability", 0)])

    def _handle_suback(
        self, client: Client, data: Any, message_id: int, reasons: list[ReasonCode], properties: Any
    ) -> None:
        if reasons[0].is_failure:
            self._reject_session("subscription", reasons[0])
            client.socket().shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]  # paho retries
            return
        self._is_subscribed, self._error = True, None
        self._log_message(f"{self._broker}: listening for Wi-Fi nodes")
        self._has_result.set()

    def _reject_session(self, step: str, reason: ReasonCode) -> None:
        self._rejection = f"the broker rejected the {step} ({reason}): {self._broker.login_remedy}"

    def _handle_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        _, node_id, name = message.topic.rsplit("/", 2)
        payload, link = bytes(message.payload), self._links.get(node_id)
        if name == "availability":
            if link and payload == b"offline":
                link.is_online = False
                self._inbox.put_chunk(Chunk(link.endpoint, time.time(), b""))
            return
        if not 0 < len(payload) <= MAX_MESSAGE_BYTES:
            return
        body = link.channel.verify_message(payload) if link else None
        if link is None or body is None:  # a new node, or one that was flashed with a new key
            link = self._load_link(node_id, payload)
            body = link.channel.verify_message(payload) if link else None
        if link and body is not None:
            link.is_online, link.last_message_time = True, time.monotonic()
            link.received_bytes += len(body)
            self._inbox.put_chunk(Chunk(link.endpoint, time.time(), body, is_reconnection=not body))

    def _load_link(self, node_id: str, payload: bytes) -> NodeLink | None:
        """Return the node's link if its key file verifies `payload`; otherwise warn once."""
        try:
            key = bytes.fromhex(load_node_key(node_id).key)
            channel = SignedChannel(key, b"commands", b"frames")
            if channel.verify_message(payload) is None:
                raise MissingKeyError(
                    f"a message for node {node_id} does not match its key in"
                    f" {get_key_path(node_id)}, and is ignored"
                )
        except MissingKeyError as error:
            if len(self._reported_nodes) < MAX_REPORTED_NODES and (
                node_id[:64] not in self._reported_nodes
            ):
                self._reported_nodes.add(node_id[:64])
                self._log_message(f"{self._broker}: {error}")
            return None
        if link := self._links.get(node_id):
            link.channel = channel
            return link
        session = Session(
            lambda command: self._send_command(self._links[node_id], command),
            self._heartbeat_interval_s,
            min_retry_s=RETRY_S,
            required_node_id=node_id,
        )
        topic = f"{self._broker.prefix}/{node_id}/commands"
        link = self._links[node_id] = NodeLink(
            topic, channel, Endpoint(self._broker.address, session)
        )
        if self._stop_requested.is_set():  # `close` may have missed this link
            link.endpoint.is_closed = True
        return link

    def _send_command(self, link: NodeLink, command: bytes) -> None:
        """Publish `command`, unless it is an acknowledgement that the next one can cover.

        The session repeats its last acknowledgement after RETRY_S, so none is deferred for longer.
        """
        if (
            command[1] == wire.ACKNOWLEDGE
            and not link.has_check_ins  # its radio stays on until the acknowledgement
            and link.received_bytes - link.acknowledged_bytes < ACKNOWLEDGE_BYTES
            and time.monotonic() - link.last_command_time < RETRY_S
        ):
            link.deferred_command = command
            return
        is_superseded = command[1] in (wire.ACKNOWLEDGE, wire.RESEND)
        self._publish_command(link, command if is_superseded else link.deferred_command + command)

    def _publish_command(self, link: NodeLink, body: bytes) -> None:
        link.deferred_command = b""
        link.acknowledged_bytes, link.last_command_time = link.received_bytes, time.monotonic()
        self._client.publish(link.command_topic, link.channel.sign_message(body))
