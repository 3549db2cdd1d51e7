"""The wire protocol of a Wi-Fi node. Only a node with a network.json imports the wifi_ modules."""

import json
import os
from binascii import unhexlify

from micropython import const

from motewatch_core import wire
from motewatch_node.outbox import CAPACITY
from motewatch_node.protocol import WireProtocol
from motewatch_node.wifi_channel import SignedChannel
from motewatch_node.wifi_connection import BrokerConnection
from motewatch_node.wifi_control import ControlServer, complete_interrupted_update
from motewatch_node.wifi_mqtt import MqttClient, encode_field
from motewatch_node.wifi_publisher import StatusPublisher
from motewatch_node.wifi_services import ticks_diff, ticks_ms
from motewatch_node.wifi_transport import WifiTransport

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.transport_serial import SerialTransport

_POLL_INTERVAL_MS = const(2)  # of an idle network
_MAX_DETAIL_CHARACTERS = const(80)
_COLLECTOR_MARKER = "has_collector"


class WifiProtocol(WireProtocol):
    """Runs the network between the protocol's steps. Set `node`, then call `start_network`."""

    max_status_bytes = 160

    def __init__(self, node_id: str, serial: "SerialTransport", directory: str) -> None:
        complete_interrupted_update(directory)
        with open(directory + "/network.json") as file:
            self.settings = settings = json.load(file)
        self.directory = directory
        self.node: Any = None
        self.base_topic = base_topic = ("%s/%s/" % (settings["prefix"], node_id)).encode()
        self.birth_topic = settings["birth_topic"] and encode_field(
            settings["birth_topic"].encode()
        )
        key = unhexlify(settings["key"])
        self.publisher = StatusPublisher(self)
        self.client = client = MqttClient(
            settings["keepalive_s"], self._handle_message, self.publisher.handle_puback
        )
        self.link = WifiTransport(
            serial, client, SignedChannel(key, base_topic, b"commands", b"frames")
        )
        self.control = ControlServer(self, SignedChannel(key, base_topic, b"control", b"replies"))
        self.connection = BrokerConnection(
            settings, client, self._start_session, self.report_network_failure
        )
        self.has_collector = self.has_marker = _COLLECTOR_MARKER in os.listdir(directory)
        self.poll_ticks = ticks_ms()
        self.is_network_busy = False
        self.failure_count = 0
        self.set_network_status("starting", "")
        super().__init__(node_id, self.link)

    def start_network(self) -> None:
        """Power the radio on, and connect in the following steps."""
        self.connection.start_radio()

    def stop_network(self) -> None:
        """Power the radio off. Undelivered entries are sent after the next `start_network`."""
        self.connection.stop_radio()

    def has_undelivered_entries(self) -> bool:
        """Return True if the broker, or a collector that the node has had, lacks an entry."""
        queue, outbox = self.publisher.queue, self.outbox
        return bool((queue and queue.count) or (self.has_collector and outbox and outbox.count))

    def set_network_status(self, step: str, detail: str) -> None:
        """Set the heartbeat's `network`: "starting", "online", or the step that failed last."""
        if step == "online":
            self.failure_count = 0
        # Printable ASCII that JSON does not escape, so that the length is bounded.
        detail = "".join(
            character if " " <= character <= "~" and character not in '"\\' else " "
            for character in detail[:_MAX_DETAIL_CHARACTERS]
        )
        self.network_status = '"%s",%d,"%s"' % (step, self.failure_count, detail)
        self._update_status_fields()

    def report_network_failure(self, step: str, detail: str) -> None:
        self.failure_count += 1
        self.set_network_status(step, detail)

    def set_detectors(self, detectors: "list[Detector]") -> None:
        self.publisher.set_detectors(detectors)
        super().set_detectors(detectors)

    def enqueue_outcome(self, detector: "Detector", outcome: int) -> None:
        outbox = self.outbox
        assert outbox
        if outbox.count == CAPACITY and not self.has_collector:
            # Nothing is lost to a collector that does not exist: its history will start later.
            slot = outbox.next_slot[outbox.head]
            outbox.acknowledge_entries(outbox.billions[slot], outbox.number[slot])
        super().enqueue_outcome(detector, outcome)
        self.publisher.enqueue_outcome(detector, outcome)

    def put_state_members(self, buffer: bytearray, detector: "Detector") -> int:
        """Write the members of a heartbeat's state line to `buffer`, and return their length."""
        line, self.line = self.line, buffer  # the line may be half sent
        try:
            end = self._put_state(0, detector)
            for channel in range(len(detector.last_row)):
                end = self._put_code(end, detector, channel)
        finally:
            self.line = line
        return end

    def run_step(self) -> bool:
        is_busy = super().run_step()
        now = ticks_ms()
        if (
            self.is_network_busy
            or (self.link.batch_length and not is_busy)
            or not 0 <= ticks_diff(now, self.poll_ticks) < _POLL_INTERVAL_MS
        ):
            self.poll_ticks = now
            self.is_network_busy = self._run_network_step(not is_busy)
        return is_busy or self.is_network_busy

    def _run_network_step(self, is_batch_complete: bool) -> bool:
        self.link.update_timers()
        if self.control.digests:
            self.control.continue_commit()
        try:
            has_queued = self.client.is_writable and (
                self.control.send_pending()
                or self.link.send_pending(is_batch_complete)
                or self.publisher.send_pending()
            )
        except (MemoryError, OSError):  # a new session repeats all; a crash would reset detectors
            self.client.close()
            has_queued = False
        return self.connection.run_step() or has_queued

    def _start_session(self) -> None:
        topics = [self.link.channel.input_topic, self.control.channel.input_topic]
        self.client.start_session(
            "motewatch-" + self.node_id,
            self.settings["login"],
            self.publisher.availability_topic,
            topics + [self.birth_topic] if self.birth_topic else topics,
        )
        self.link.is_hello_due, self.link.batch_length = True, 0
        self.publisher.start_session()

    def _handle_message(self, topic: bytes, payload: memoryview) -> None:
        if topic == self.link.channel.input_topic:
            if self.link.receive_message(payload) and not self.has_marker:
                self.has_marker = True
                self._register_collector()
                open(self.directory + "/" + _COLLECTOR_MARKER, "w").close()
        elif topic == self.control.channel.input_topic:
            self.control.receive_message(payload)
        else:
            self.publisher.handle_birth_message(bytes(payload))

    def _refresh_free_bytes(self) -> None:
        """Messages always allocate, so measure the heap only if that loses no sample."""
        if self.heap_walk_us < self.max_pause_us:
            self.measure_heap()

    def _execute_command(self) -> None:
        super()._execute_command()
        if not self.has_collector and self.command[1] == wire.RESEND:  # on the serial port
            self._register_collector()

    def _register_collector(self) -> None:
        self.has_collector = True
        self._update_status_fields()

    def _update_status_fields(self) -> None:
        text = ',"network":[%s,%d]' % (self.network_status, self.has_collector)
        self.status_fields = text.encode()
