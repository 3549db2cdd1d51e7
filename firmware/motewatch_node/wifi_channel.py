"""Authenticated messages between a node and one kind of sender, in a pair of MQTT topics.

    MAC NONCE COUNTER\\nBODY

MAC is the first 32 hex digits of HMAC-SHA-256, with the node's key, over the last level of the
topic and everything after the MAC. NONCE is random for each boot. The node accepts a message only
with its own nonce and a counter above the last that it accepted, so none can be replayed. Its own
messages carry that nonce and counter, which is how a sender learns them.
"""

import os
from binascii import hexlify
from hashlib import sha256

from micropython import const

from motewatch_node.wifi_mqtt import encode_field

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_MAC_DIGITS = const(32)
_COUNTER_OFFSET = const(50)
_HEADER_BYTES = const(63)


class SignedChannel:
    """Verifies what arrives on `input_topic`, and signs what is sent to `output_topic`."""

    def __init__(
        self, key: bytes, base_topic: bytes, input_name: bytes, output_name: bytes
    ) -> None:
        self.input_name, self.output_name = input_name, output_name
        self.input_topic = encode_field(base_topic + input_name)
        self.output_topic = encode_field(base_topic + output_name)
        key += bytes(64 - len(key))
        self.inner_key = bytes(byte ^ 0x36 for byte in key)
        self.outer_key = bytes(byte ^ 0x5C for byte in key)
        self.nonce_field = b" " + hexlify(os.urandom(8)) + b" "
        self.counter_field = b"000000000000\n"  # of fixed width, so text order is numeric order

    def verify_message(self, message: memoryview) -> "memoryview | None":
        """Return the body of an authentic and new message, and otherwise None."""
        if (
            len(message) < _HEADER_BYTES
            or bytes(message[_MAC_DIGITS:_COUNTER_OFFSET]) != self.nonce_field
        ):
            return None
        expected_mac = self._compute_mac(self.input_name, message[_MAC_DIGITS:], b"")
        difference = 0
        for index in range(_MAC_DIGITS):  # in constant time
            difference |= expected_mac[index] ^ message[index]
        counter_field = bytes(message[_COUNTER_OFFSET:_HEADER_BYTES])
        if difference or counter_field <= self.counter_field:
            return None
        self.counter_field = counter_field
        return message[_HEADER_BYTES:]

    def build_header(self, body: "Any") -> bytes:
        """Return the line that precedes `body` in a message from the node."""
        fields = self.nonce_field + self.counter_field
        return self._compute_mac(self.output_name, fields, body) + fields

    def _compute_mac(self, name: bytes, head: "Any", tail: "Any") -> bytes:
        inner, outer = sha256(self.inner_key), sha256(self.outer_key)
        inner.update(name)
        inner.update(head)
        inner.update(tail)
        outer.update(inner.digest())
        return hexlify(outer.digest()[: _MAC_DIGITS // 2])
