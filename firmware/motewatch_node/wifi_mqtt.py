"""A non-blocking MQTT 5 client in two fixed buffers. It sends one packet at a time."""

import struct

from micropython import const

from motewatch_node.wifi_services import ticks_diff, ticks_ms

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_INPUT_BYTES = const(1280)  # the Maximum Packet Size: the broker discards larger messages
_OUTPUT_BYTES = const(2048)
_FILE_CHUNK_BYTES = const(512)
_CONNECT = const(0x10)
_CONNACK = const(0x20)
_PUBLISH = const(0x30)
_PUBACK = const(0x40)
_SUBSCRIBE = const(0x82)
_SUBACK = const(0x90)
_PINGREQ = const(0xC0)
_DISCONNECT = const(0xE0)
_MIN_FAILURE_CODE = const(0x80)


class RejectedError(OSError):
    """The broker refused the login or a subscription."""


def encode_field(data: bytes) -> bytes:
    """Prefix `data` with its length, as MQTT does for a topic or any other string."""
    return struct.pack(">H", len(data)) + data


class MqttClient:
    """Calls `on_message(topic_field, payload)` and `on_puback(is_accepted)`, in arrival order.

    Topics are passed through `encode_field`. Send only while `is_writable` is True.
    """

    def __init__(
        self,
        keepalive_s: int,
        on_message: "Callable[[bytes, memoryview], None]",
        on_puback: "Callable[[bool], None]",
    ) -> None:
        self.keepalive_s = keepalive_s
        self.on_message, self.on_puback = on_message, on_puback
        self.input = memoryview(bytearray(_INPUT_BYTES))
        self.output = memoryview(bytearray(_OUTPUT_BYTES))
        self.socket: Any = None
        self.packet_file: Any = None
        self.packet_id = 0
        self.close()

    def close(self) -> None:
        """Close the socket without DISCONNECT, so that the broker publishes the will."""
        for stream in (self.socket, self.packet_file):
            if stream:
                stream.close()
        self.socket = self.packet_file = None
        self.input_end = self.output_start = self.output_end = 0
        self.is_writable = self.is_subscribed = self.has_sent = False

    def start_session(
        self, client_id: str, login: "list[str]", will_topic: bytes, topics: "list[bytes]"
    ) -> None:
        """Log in on `self.socket`, with a clean session. `login` is [username[, password]]."""
        self.topics = topics
        self.receive_ticks = self.ping_ticks = ticks_ms()
        flags = 0x2E | (0, 0x80, 0xC0)[len(login)]  # clean start; a retained will at QoS 1
        self._send_packet(
            _CONNECT,
            b"\0\x04MQTT\x05" + struct.pack(">BHBBI", flags, self.keepalive_s, 5, 39, _INPUT_BYTES),
            encode_field(client_id.encode()) + b"\0" + will_topic + encode_field(b"offline"),
            b"".join(encode_field(text.encode()) for text in login),
        )

    def publish_message(self, topic: bytes, retain: bool, header: bytes, body: "Any") -> None:
        """Publish `header + body` at QoS 0."""
        self._send_packet(_PUBLISH | retain, topic, b"\0", header, body)

    def publish_acknowledged(self, topic: bytes, retain: bool, payload: "Any") -> None:
        """Publish at QoS 1. `on_puback` follows, unless the connection breaks."""
        self._send_packet(_PUBLISH | 2 | retain, topic, self._assign_packet_id(), payload)

    def send_disconnect(self) -> None:
        """End the session without the will. The broker then closes the socket."""
        self._send_packet(_DISCONNECT)

    def send_file(self, packet_file: "Any") -> None:
        """Send the rest of a file of encoded packets, and close it."""
        self.packet_file, self.is_writable = packet_file, False

    def poll_socket(self) -> bool:
        """Write and read once. Return True if any byte moved. Raise OSError on a dead link."""
        if not self.socket:
            raise OSError("a message could not be built")
        now = ticks_ms()
        if self.is_writable and ticks_diff(now, self.ping_ticks) > 300 * self.keepalive_s:
            self.ping_ticks = now
            self._send_packet(_PINGREQ)
        has_written = self._write_output()
        if self._read_input():
            self.receive_ticks = now
            return True
        if ticks_diff(now, self.receive_ticks) > 1000 * self.keepalive_s:
            raise OSError("no response from the broker in %d s" % self.keepalive_s)
        return has_written

    def _assign_packet_id(self) -> bytes:
        """Return the next packet id, followed by an empty property list."""
        self.packet_id = self.packet_id % 0xFFFF + 1
        return struct.pack(">HB", self.packet_id, 0)

    def _send_packet(self, packet_type: int, *parts: "Any") -> None:
        output, length = self.output, 0
        for part in parts:
            length += len(part)
        output[0], output[1], offset = packet_type, length & 0x7F, 2
        if length > 0x7F:
            output[1] |= 0x80
            output[2], offset = length >> 7, 3
        for part in parts:
            output[offset : offset + len(part)] = part
            offset += len(part)
        self.output_start, self.output_end, self.is_writable = 0, offset, False

    def _write_output(self) -> bool:
        start, end = self.output_start, self.output_end
        if start == end and self.packet_file:
            start, end = 0, self.packet_file.readinto(self.output, _FILE_CHUNK_BYTES)
            if not end:
                self.packet_file.close()
                self.packet_file = None
        # After a refused write, TLS requires the same bytes again.
        count = start < end and (self.socket.write(self.output, start, end - start) or 0)
        self.output_start, self.output_end = start + count, end
        self.has_sent = self.has_sent or count > 0
        self.is_writable = self.is_subscribed and start + count == end and not self.packet_file
        return count > 0

    def _read_input(self) -> bool:
        buffer, end = self.input, self.input_end
        count = self.socket.readinto(buffer[end:] if end else buffer)
        if count is None:
            return False
        if not count:
            raise OSError("the broker closed the connection")
        start, end = 0, end + count
        while end - start >= 2:
            length, body_start = buffer[start + 1], start + 2
            if length > 0x7F:
                if body_start == end:
                    break
                length, body_start = length & 0x7F | buffer[body_start] << 7, body_start + 1
            if body_start - start + length > _INPUT_BYTES:
                raise OSError("the broker sent a packet over %d bytes" % _INPUT_BYTES)
            if body_start + length > end:
                break
            self._handle_packet(buffer[start] & 0xF0, buffer[body_start : body_start + length])
            start = body_start + length
        self.input_end = end - start
        if 0 < start < end:
            buffer[: end - start] = buffer[start:end]
        return True

    def _handle_packet(self, packet_type: int, body: memoryview) -> None:
        if packet_type == _PUBLISH:
            offset = 2 + (body[0] << 8 | body[1])
            # The payload follows the properties. Senders set none, so ignore a long list.
            if body[offset] <= 0x7F:
                self.on_message(bytes(body[:offset]), body[offset + 1 + body[offset] :])
        elif packet_type == _PUBACK:
            self.on_puback(len(body) < 3 or body[2] < _MIN_FAILURE_CODE)
        elif packet_type == _CONNACK:
            if body[1]:
                raise RejectedError("the broker refused the login with code 0x%02X" % body[1])
            # Option 0x20: QoS 0, and no retained message.
            filters = b"".join(topic + b"\x20" for topic in self.topics)
            self._send_packet(_SUBSCRIBE, self._assign_packet_id(), filters)
        elif packet_type == _SUBACK:
            if body[-len(self.topics)] >= _MIN_FAILURE_CODE:  # the later topics are optional
                raise RejectedError("the broker refused the subscription")
            self.is_subscribed = True
