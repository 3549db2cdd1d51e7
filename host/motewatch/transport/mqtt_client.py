"""One blocking connection to an MQTT broker. The caller reconnects and republishes after an error.

It uses MQTT 5, because an MQTT 3.1.1 broker also acknowledges the messages that it rejects.
"""

import socket
import time
from collections.abc import Callable
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from motewatch.transport.mqtt_settings import BrokerSettings

MAX_IN_FLIGHT = 20  # messages, unless the broker's Receive Maximum is lower
KEEPALIVE_S = 30
RESPONSE_TIMEOUT_S = 30.0
RETAINED_WAIT_S = 0.5  # MQTT does not mark the end of a subscription's retained messages
_CONNECT_ID = 0  # stands for the CONNECT packet; message ids start at 1
_AUTHORIZATION_CODES = (0x86, 0x87)  # "bad user name or password", "not authorized"

type RejectionHandler = Callable[[str], None]


def create_paho_client(
    settings: BrokerSettings, client_id: str, protocol: MQTTProtocolVersion
) -> Client:
    """Return an unconnected client with the login and the TLS context of `settings`."""

    def disable_nagle_algorithm(client: Client, data: Any, tcp_socket: Any) -> None:
        tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol)
    client.on_socket_open = disable_nagle_algorithm
    if settings.username:
        client.username_pw_set(settings.username, settings.password)
    if settings.tls:
        client.tls_set_context(settings.tls)
    return client


class MqttClient:
    """Connects on entry. Raises ConnectionError whenever a message may not have been accepted.

    `will` is the topic and payload that the broker retains if the connection breaks.
    """

    def __init__(
        self, settings: BrokerSettings, client_id: str, will: tuple[str, str] | None = None
    ) -> None:
        self._settings = settings
        self._unacknowledged: dict[int, tuple[str, RejectionHandler | None]] = {
            _CONNECT_ID: ("the connection", None)
        }
        self._max_in_flight = MAX_IN_FLIGHT
        self._error_message = ""
        self._client = client = create_paho_client(settings, client_id, MQTTProtocolVersion.MQTTv5)
        client.on_connect, client.on_publish = self._handle_connack, self._handle_acknowledgement
        if will:
            client.will_set(*will, qos=1, retain=True)

    def __enter__(self) -> Self:
        self._client.connect(self._settings.host, self._settings.port, KEEPALIVE_S)
        try:
            self.flush()
        except Exception as error:
            self.__exit__(error)
            raise
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if not error:
            self._client.disconnect()
        elif tcp_socket := self._client.socket():
            tcp_socket.close()  # without DISCONNECT, so that the broker publishes the will

    def subscribe_to_topic(
        self, topic: str, on_message: Callable[[MQTTMessage], None], qos: int = 1
    ) -> None:
        self._client.message_callback_add(topic, lambda client, data, message: on_message(message))
        self._client.subscribe(topic, qos)

    def publish_message(
        self,
        topic: str,
        payload: str | bytes,
        retain: bool,
        on_rejection: RejectionHandler | None = None,
    ) -> None:
        """Send a message at QoS 1. With `on_rejection`, a rejection calls it and is no error."""
        self.flush(self._max_in_flight - 1)
        message_id = self._client.publish(topic, payload, qos=1, retain=retain).mid
        self._unacknowledged[message_id] = topic, on_rejection

    def flush(self, max_unacknowledged: int = 0) -> None:
        """Wait until at most `max_unacknowledged` messages are in flight."""
        deadline = time.monotonic() + RESPONSE_TIMEOUT_S
        while len(self._unacknowledged) > max_unacknowledged:
            if time.monotonic() > deadline:
                raise ConnectionError(f"no response from the broker in {RESPONSE_TIMEOUT_S:g} s")
            self._poll_socket(1.0)

    def process_traffic(self, duration_s: float) -> None:
        """Receive messages and send keepalives for `duration_s` seconds."""
        deadline = time.monotonic() + duration_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            self._poll_socket(remaining_s)

    def _poll_socket(self, timeout_s: float) -> None:
        error_code = self._client.loop(timeout_s)
        if self._error_message or error_code:
            message = self._error_message or error_string(error_code).rstrip(".").lower()
            raise ConnectionError(message)

    def _handle_connack(
        self, client: Client, data: Any, flags: Any, reason: ReasonCode, properties: Any
    ) -> None:
        receive_maximum = getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT)
        self._max_in_flight = min(MAX_IN_FLIGHT, receive_maximum)
        self._handle_acknowledgement(client, data, _CONNECT_ID, reason, properties)

    def _handle_acknowledgement(
        self, client: Client, data: Any, message_id: int, reason: ReasonCode, properties: Any
    ) -> None:
        subject, on_rejection = self._unacknowledged.pop(message_id, ("", None))
        if not reason.is_failure:
            return
        message = f"the broker rejected {subject} ({reason})"
        if on_rejection:
            on_rejection(message)
            return
        if reason.value in _AUTHORIZATION_CODES:
            message += f": {self._settings.login_remedy}"
        self._error_message = self._error_message or message
