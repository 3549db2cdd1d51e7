"""The wire protocol's lines and commands over MQTT, beside the serial port."""

from micropython import const

from motewatch_node.wifi_services import ticks_diff, ticks_ms

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from motewatch_node.transport_serial import SerialTransport
    from motewatch_node.wifi_channel import SignedChannel
    from motewatch_node.wifi_mqtt import MqttClient

_BATCH_BYTES = const(1400)  # above the longest line
_MAX_PENDING_BYTES = const(1024)  # of commands; the collector repeats those that are dropped
_SERIAL_PRIORITY_MS = const(1000)
_MIN_HELLO_INTERVAL_MS = const(200)
_IDLE_HELLO_INTERVAL_MS = const(30_000)
_COMMAND_START = const(35)  # "#"


class WifiTransport:
    """A transport for `WireProtocol` that responds on the link that gave the last command.

    The serial port has priority, so that `flash` can query a node that is being collected.

    A "hello" is a retained message with no lines. It tells a collector that the node exists, the
    channel's nonce and counter, and that earlier messages may have been lost.
    """

    def __init__(
        self, serial: "SerialTransport", client: "MqttClient", channel: "SignedChannel"
    ) -> None:
        self.serial, self.client, self.channel = serial, client, channel
        self.batch = memoryview(bytearray(_BATCH_BYTES))
        self.commands = b""
        self.batch_length = self.command_offset = 0
        self.is_serial_selected = self.is_hello_due = True
        self.is_stalled = False
        self.hello_ticks = self.command_ticks = self.serial_ticks = ticks_ms()
        self.has_serial_priority = False

    def read_byte(self) -> int:
        """Return the next byte from either link, or -1 if there is none."""
        byte = self.serial.read_byte()
        if byte == _COMMAND_START:
            self.is_serial_selected = self.has_serial_priority = True
            self.serial_ticks, self.commands = ticks_ms(), b""
        elif byte < 0 and self.command_offset < len(self.commands):
            self.command_offset += 1
            return self.commands[self.command_offset - 1]
        return byte

    def write_bytes(self, buffer: bytearray, start: int, end: int) -> int:
        """Send or queue buffer[start:end], and return the offset after what was accepted."""
        if self.is_serial_selected:
            end = self.serial.write_bytes(buffer, start, end)
            self.is_stalled = self.serial.is_stalled
            return end
        self.is_stalled = not self.client.is_subscribed
        if start or self.is_stalled:  # the rest of a line for the other link, or no link
            return end
        length = self.batch_length
        if length + end > _BATCH_BYTES:
            return start
        self.batch[length : length + end] = memoryview(buffer)[:end]
        self.batch_length += end
        return end

    def receive_message(self, message: memoryview) -> bool:
        """Queue the commands in a collector's message. Return True if it is authentic."""
        body = self.channel.verify_message(message)
        if body is None:
            self.is_hello_due = True
            return False
        self.command_ticks = ticks_ms()
        commands = self.commands[self.command_offset :]
        if not self.has_serial_priority and len(commands) < _MAX_PENDING_BYTES:
            self.commands, self.command_offset = commands + bytes(body), 0
            self.is_serial_selected = False
        return True

    def update_timers(self) -> None:
        now = ticks_ms()
        if self.has_serial_priority and ticks_diff(now, self.serial_ticks) > _SERIAL_PRIORITY_MS:
            self.has_serial_priority = False
        if ticks_diff(now, self.command_ticks) > _IDLE_HELLO_INTERVAL_MS:
            self.command_ticks, self.is_hello_due = now, True

    def send_pending(self, is_batch_complete: bool) -> bool:
        """Publish a hello or the queued lines to a writable client. Return True if it did."""
        channel, now = self.channel, ticks_ms()
        is_hello = self.is_hello_due and not (
            0 <= ticks_diff(now, self.hello_ticks) < _MIN_HELLO_INTERVAL_MS
        )
        if is_hello:
            self.is_hello_due, self.hello_ticks = False, now
            body = self.batch[:0]
        elif self.batch_length and is_batch_complete:
            body, self.batch_length = self.batch[: self.batch_length], 0
        else:
            return False
        self.client.publish_message(
            channel.output_topic, is_hello, channel.build_header(body), body
        )
        return True
