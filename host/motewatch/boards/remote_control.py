"""Authenticated requests to a Wi-Fi node. `motewatch_node.wifi_control` executes them."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from paho.mqtt.client import MQTTMessage

from motewatch.boards.bundle import Bundle
from motewatch.boards.network import build_announcements, check_adc_pins, compute_sensor_digests
from motewatch.boards.sleep import SleepError, SleepSettings
from motewatch.collector.stale_entities import withdraw_stale_entities
from motewatch.common.errors import InputError, MotewatchError, prefix_errors
from motewatch.common.progress import Progress, ignore_progress
from motewatch.common.version import __version__
from motewatch.transport.mqtt_client import MqttClient
from motewatch.transport.mqtt_settings import BrokerSettings
from motewatch.transport.node_keys import get_key_path, load_node_key, save_node_key
from motewatch.transport.signed_channel import SignedChannel
from motewatch_core import image

CHUNK_BYTES = 512  # with the topic and the headers, within a node's Maximum Packet Size
RETRY_INTERVAL_S = 1.0
POLL_INTERVAL_S = 0.002
RESPONSE_TIMEOUT_S = 30.0
RESTART_TIMEOUT_S = 90.0


class NodeTimeoutError(MotewatchError):
    """A node did not reply through the broker."""


class RequestRefusedError(MotewatchError):
    """A node replied that it did not execute a request."""


class ControlSession:
    """Sends one request at a time, and repeats it until the node replies."""

    def __init__(
        self, client: MqttClient, prefix: str, node_id: str, key: str, sleep_s: float = 0
    ) -> None:
        self._client, self._node_id = client, node_id
        self._sleep_s = sleep_s  # the longest time for which the node's radio is off
        self._topic = f"{prefix}/{node_id}/control"
        self._channel = SignedChannel(bytes.fromhex(key), b"control", b"replies")
        self._reply: bytes | None = None
        self._has_wrong_mac = False
        client.subscribe_to_topic(f"{prefix}/{node_id}/replies", self._handle_reply, qos=0)

    def send_request(self, line: str, data: bytes = b"", timeout_s: float | None = None) -> None:
        """Have the node execute a request at most once in each boot, and wait for its reply."""
        request_id = secrets.token_hex(4).encode()
        body = b"%s %s\n%s" % (request_id, line.encode(), data)
        timeout_s = (timeout_s or RESPONSE_TIMEOUT_S) + self._sleep_s
        deadline = time.monotonic() + timeout_s
        message = self._channel.sign_message(body)
        while time.monotonic() < deadline:
            if (reply := self._exchange_message(message)) is None:
                continue
            reply_id, _, result = reply.partition(b" ")
            if reply_id != request_id:  # not accepted; the reply has the current nonce and counter
                message = self._channel.sign_message(body)
            elif result == b"ok":
                return
            else:
                raise RequestRefusedError(f"the node refused: {result.decode(errors='replace')}")
        if self._has_wrong_mac:
            raise InputError(f"its key is not the one in {get_key_path(self._node_id)}")
        raise NodeTimeoutError(f"no reply on {self._topic} in {timeout_s:g} s")

    def _exchange_message(self, message: bytes) -> bytes | None:
        self._reply = None
        self._client.publish_message(self._topic, message, retain=False)
        deadline = time.monotonic() + RETRY_INTERVAL_S
        while self._reply is None and time.monotonic() < deadline:
            self._client.process_traffic(POLL_INTERVAL_S)
        return self._reply

    def _handle_reply(self, message: MQTTMessage) -> None:
        reply = self._channel.verify_message(bytes(message.payload))
        self._has_wrong_mac = reply is None
        self._reply = self._reply if reply is None else reply


@contextmanager
def connect_node(node_id: str, broker: BrokerSettings) -> Iterator[ControlSession]:
    """Yield a session with a node whose key this user has."""
    node_key = load_node_key(node_id)
    try:
        with (
            MqttClient(broker, f"motewatch-control-{secrets.token_hex(2)}") as client,
            prefix_errors(node_id),
        ):
            yield ControlSession(
                client, broker.prefix, node_id, node_key.key, node_key.check_in_interval_s
            )
    except OSError as error:
        raise InputError(f"{broker}: {error}") from None


def relearn_baseline(node_id: str, broker: BrokerSettings) -> None:
    """Have a node estimate its baseline again. Raises RequestRefusedError if it learns none."""
    with connect_node(node_id, broker) as session:
        session.send_request("relearn")


def _parse_release(version: str) -> list[int]:
    """Return the major and minor number of `version`. A patch release adds no setting."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def update_designs(
    node_id: str, bundle: Bundle, broker: BrokerSettings, progress: Progress = ignore_progress
) -> None:
    """Replace a Wi-Fi node's image atomically, and wait until the node runs it.

    Raises:
        InputError: The key or the broker is unusable, or the designs need code that the node lacks.
        RequestRefusedError: The node cannot load the image, or has events that a restart would
            lose. It continues with its previous designs.
        NodeTimeoutError: The node stopped replying. It runs the previous designs or the new ones.
    """
    node_key = load_node_key(node_id)
    with prefix_errors(node_id):
        # Older firmware would ignore a new setting, and decide differently under the same hash.
        if _parse_release(node_key.firmware_version or __version__) < _parse_release(__version__):
            raise InputError(
                f"its firmware ({node_key.firmware_version}) is older than this motewatch"
                f" ({__version__}), and an update over the air carries no code: flash it by cable"
            )
        sleep = None
        if node_key.sleep_mode:
            sleep = SleepSettings(node_key.sleep_mode, node_key.check_in_interval_s)
        if bundle.sleep not in (None, sleep):
            raise SleepError(
                "an update over the air cannot change --sleep or --check-in: use the cable"
            )
        bundle = replace(bundle, sleep=sleep)
        check_adc_pins(node_key.chip, bundle)
        for name, digest in compute_sensor_digests(bundle).items():
            if node_key.sensor_files.get(name) != digest:
                raise InputError(
                    f"{name} is new or has changed, and an update over the air carries no code:"
                    " flash the board by cable"
                )
    # The node reports the version in its image, and its firmware does not change.
    image_bytes = image.pack(bundle.contents | {"firmware": node_key.firmware_version})
    announcements = build_announcements(
        broker.prefix, node_key.discovery_prefix, bundle, node_id, node_key.design_names
    )
    files = {"image": image_bytes, "announcements": announcements}
    with connect_node(node_id, broker) as session:
        if sleep:
            progress("waiting for the node's next check-in", 0)
            session.send_request("write image 0")
        for name, content in files.items():
            for offset in range(0, len(content), CHUNK_BYTES):
                progress(f"sending the {name}", offset / len(content))
                chunk = content[offset : offset + CHUNK_BYTES]
                session.send_request(f"write {name} {offset}", chunk)
        progress("installing", 0)
        digests = [hashlib.sha256(content).hexdigest() for content in files.values()]
        session.send_request(f"commit {' '.join(digests)}")
        names = tuple(design.name for design in bundle.designs)
        save_node_key(node_id, node_key.model_copy(update={"design_names": names}))
        session.send_request(f"confirm {digests[0]}", timeout_s=RESTART_TIMEOUT_S)
        node_broker = replace(broker, discovery_prefix=node_key.discovery_prefix)
        with suppress(OSError):  # the update is complete, and the node deletes the main entities
            withdraw_stale_entities(node_broker, node_id, bundle.designs)
