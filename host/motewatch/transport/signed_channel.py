"""The host's side of authenticated messages. `motewatch_node.wifi_channel` defines the format."""

import hmac

MAC_DIGITS = 32
COUNTER_OFFSET = 50
HEADER_BYTES = 63


class SignedChannel:
    """Signs for the topic level `output_name`, and verifies what arrives on `input_name`.

    One thread may verify while another signs.
    """

    def __init__(self, key: bytes, output_name: bytes, input_name: bytes) -> None:
        self.key = key
        self._output_name, self._input_name = output_name, input_name
        self.nonce_field = b""  # empty until the node's first message
        self._accepted_counter = self._sent_counter = 0

    def verify_message(self, message: bytes) -> bytes | None:
        """Return the body of a message from the node, or None if its MAC is wrong."""
        expected_mac = self._compute_mac(self._input_name, message[MAC_DIGITS:])
        if not hmac.compare_digest(expected_mac, message[:MAC_DIGITS]):
            return None
        self.nonce_field = message[MAC_DIGITS:COUNTER_OFFSET]
        self._accepted_counter = int(message[COUNTER_OFFSET:HEADER_BYTES])
        return message[HEADER_BYTES:]

    def sign_message(self, body: bytes) -> bytes:
        """Return a message that the node accepts once, in the boot of its latest message."""
        self._sent_counter = max(self._sent_counter, self._accepted_counter) + 1
        signed_text = b"%s%012d\n%s" % (self.nonce_field, self._sent_counter, body)
        return self._compute_mac(self._output_name, signed_text) + signed_text

    def _compute_mac(self, name: bytes, signed_text: bytes) -> bytes:
        return hmac.digest(self.key, name + signed_text, "sha256").hex()[:MAC_DIGITS].encode()
