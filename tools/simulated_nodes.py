"""Many Wi-Fi nodes in one thread, each with its own connection, key, outbox and window.

They follow the wire protocol and the message format, and are not the firmware: a thousand
interpreters would not fit the machine that runs the collector.
"""

import hmac
import secrets
import selectors
import socket
import time
from binascii import crc_hqx

from motewatch.transport.node_keys import NodeKey, save_node_key
from motewatch.transport.signed_channel import COUNTER_OFFSET, HEADER_BYTES, MAC_DIGITS
from motewatch_core import wire
from tools.mosquitto import HOST

WINDOW_BYTES = 2048
BATCH_LINES = 12


class SimulatedNode:
    """Entry n is an estimate that differs from entry n - 1, at sample 8 n."""

    def __init__(self, node_id: str, port: int) -> None:
        self.id, node_key = node_id, NodeKey()
        save_node_key(node_id, node_key)
        self._key = bytes.fromhex(node_key.key)
        self._header = f"mw1 {node_id} {secrets.token_hex(4)} ".encode()
        self._nonce_field = f" {secrets.token_hex(8)} ".encode()
        self._counter_field = b"%012d\n" % 0
        self._topic = _encode_field(f"motewatch/{node_id}/frames")
        self._start_time = time.monotonic()
        self._input = b""
        self._credit = self._sent = self.stored = self.decided = self.max_outbox_count = 0
        self.socket = socket.create_connection((HOST, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._send_packet(0x10, b"\0\x04MQTT\x04\x02\0\0" + _encode_field(node_id))
        self._send_packet(0x82, b"\0\x01" + _encode_field(f"motewatch/{node_id}/commands") + b"\0")
        self._publish_lines([])

    def emit_decision(self) -> None:
        self.decided += 1
        self.max_outbox_count = max(self.max_outbox_count, self.decided - self.stored)
        self._send_entries()

    def read_socket(self) -> None:
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionError("the broker closed a node's connection")
        self._input += data
        while len(self._input) > 2:
            length, start = self._input[1], 2
            if length > 0x7F:
                length, start = length & 0x7F | self._input[2] << 7, 3
            if len(self._input) < start + length:
                break
            packet, self._input = self._input[: start + length], self._input[start + length :]
            if packet[0] >> 4 == 3:
                self._handle_message(packet[start + 2 + packet[start + 1] :])

    def _handle_message(self, message: bytes) -> None:
        counter_field = message[COUNTER_OFFSET:HEADER_BYTES]
        is_authentic = message[:MAC_DIGITS] == self._compute_mac(b"commands" + message[MAC_DIGITS:])
        if not is_authentic or counter_field <= self._counter_field:
            raise ValueError("the collector sent a command that a node would reject")
        self._counter_field, self._credit = counter_field, WINDOW_BYTES
        for command in message[HEADER_BYTES:].splitlines():
            number = int(command[wire.NUMBER_OFFSET : wire.COMMAND_BYTES])
            if command[1] == wire.REQUEST_HEARTBEAT:
                self._send_heartbeat(number)
            else:
                self.stored = max(self.stored, number)
                is_resend = command[1] == wire.RESEND
                self._sent = self.stored if is_resend else max(self._sent, self.stored)
        self._send_entries()

    def _send_heartbeat(self, token: int) -> None:
        self._publish_lines(
            [
                b'"token":%d,"uptime":%.3f,"stored":%d,"decided":%d,"designs":1,"missed":0,'
                b'"free":100000,"errors":0,"error":""'
                % (token, time.monotonic() - self._start_time, self.stored, self.decided),
                b'"pump" 0123abcd "sample":%d,"alarmed":0,"sensor_fault":0' % (8 * self.decided),
            ]
        )

    def _send_entries(self) -> None:
        while self._credit > 0 and self._sent < self.decided:
            numbers = range(self._sent + 1, min(self.decided, self._sent + BATCH_LINES) + 1)
            self._sent, uptime_s = numbers[-1], time.monotonic() - self._start_time
            template = b'"pump" 0123abcd %d %.3f %d "decision":%d'
            self._publish_lines([template % (n, uptime_s, 8 * n, n % 7) for n in numbers])

    def _publish_lines(self, bodies: list[bytes]) -> None:
        lines = (self._header + body for body in bodies)
        text = b"".join(b"%s*%03X%04X\n" % (line, len(line), crc_hqx(line, 0)) for line in lines)
        self._credit -= len(text)
        text = self._nonce_field + self._counter_field + text
        is_retained = not bodies
        self._send_packet(
            0x30 | is_retained, self._topic + self._compute_mac(b"frames" + text) + text
        )

    def _compute_mac(self, text: bytes) -> bytes:
        return hmac.digest(self._key, text, "sha256").hex()[:MAC_DIGITS].encode()

    def _send_packet(self, packet_type: int, body: bytes) -> None:
        length = len(body)
        length_field = (length & 0x7F | 0x80, length >> 7) if length > 0x7F else (length,)
        self.socket.sendall(bytes((packet_type, *length_field)) + body)


class SimulatedFleet:
    def __init__(self, node_count: int, port: int) -> None:
        self.nodes = [SimulatedNode(f"{index:016x}", port) for index in range(node_count)]
        self._selector = selectors.DefaultSelector()
        for node in self.nodes:
            self._selector.register(node.socket, selectors.EVENT_READ, node)

    def serve_commands(self, timeout_s: float) -> None:
        for key, _ in self._selector.select(timeout_s):
            key.data.read_socket()

    def close(self) -> None:
        self._selector.close()
        for node in self.nodes:
            node.socket.close()


def _encode_field(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()
