"""One period with the radio on: connect, deliver, listen for requests, disconnect."""

from time import sleep_ms

from micropython import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_POLL_INTERVAL_MS = const(5)
_LISTEN_MS = const(1200)  # without progress; the host repeats a control request every second
_COLLECTOR_TIMEOUT_MS = const(3000)  # without progress; a collector retries within 2 s
_CONNECT_TIMEOUT_MS = const(15_000)
_STARTUP_CONNECT_TIMEOUT_MS = const(60_000)  # `flash` needs two failed joins for its diagnosis
_MAX_DURATION_MS = const(120_000)
_DISCONNECT_TIMEOUT_MS = const(500)


class CheckIn:
    """Call `run_step` until it returns False, then `close`. Without Wi-Fi it uses the serial port.

    `is_delivered` is True once the broker, and any collector, has every entry.
    """

    def __init__(self, node: "Any", now_ms: int) -> None:
        self.protocol = protocol = node.protocol
        self.has_radio = hasattr(protocol, "start_network")
        self.start_time_ms = self.progress_time_ms = now_ms
        self.listen_ms, self.connect_timeout_ms = _LISTEN_MS, _CONNECT_TIMEOUT_MS
        self.initial_token = protocol.token
        # The delivery of later entries is not progress, or frequent decisions would never end it.
        self.last_number = protocol.outbox and protocol.outbox.number[protocol.outbox.tail]
        self.progress: Any = None
        self.is_delivered = False
        if self.has_radio:
            protocol.node = node
            protocol.set_network_status("starting", "")
            protocol.start_network()

    def extend_for_host(self, listen_ms: int) -> None:
        """Wait longer, so that `flash` can interrupt or query the board."""
        self.listen_ms, self.connect_timeout_ms = listen_ms, _STARTUP_CONNECT_TIMEOUT_MS

    def run_step(self, now_ms: int) -> bool:
        """Do one short step. Return False if the node may sleep."""
        protocol, outbox = self.protocol, self.protocol.outbox
        is_busy = protocol.run_step()
        if not is_busy:
            sleep_ms(_POLL_INTERVAL_MS)
        has_new_token = protocol.token != self.initial_token  # a collector requested a heartbeat
        progress = [
            has_new_token,
            outbox and min(outbox.number[outbox.head], self.last_number or 0),
            protocol.snapshots and protocol.snapshots.count,
        ]
        is_published = has_collector = True
        if self.has_radio:
            queue = protocol.publisher.queue
            progress += [protocol.client.is_subscribed, protocol.control.request_id]
            has_collector = protocol.has_collector
            is_published = protocol.client.is_writable and not (
                protocol.publisher.in_flight or (queue and queue.count)
            )
        if progress != self.progress:
            self.progress, self.progress_time_ms = progress, now_ms
        is_collected = not has_collector or (has_new_token and not (outbox and outbox.count))
        self.is_delivered = is_published and is_collected
        if not is_published:
            timeout_ms = self.connect_timeout_ms
        elif is_collected and not is_busy:
            timeout_ms = 0
        else:
            timeout_ms = _COLLECTOR_TIMEOUT_MS
        return (
            now_ms - self.progress_time_ms < max(timeout_ms, self.listen_ms)
            and now_ms - self.start_time_ms < _MAX_DURATION_MS
        )

    def close(self) -> None:
        """Send DISCONNECT, so that the broker discards the will, and power the radio down."""
        if not self.has_radio:
            return
        client = self.protocol.client
        if client.is_writable:
            client.send_disconnect()
            try:
                # The broker then closes the socket, which confirms that the packet has left.
                for _ in range(_DISCONNECT_TIMEOUT_MS // _POLL_INTERVAL_MS):
                    client.poll_socket()
                    sleep_ms(_POLL_INTERVAL_MS)
            except OSError:
                pass
        self.protocol.stop_network()
        wlan = self.protocol.connection.wlan
        if hasattr(wlan, "deinit"):  # an inactive CYW43 still draws milliamperes
            wlan.deinit()
