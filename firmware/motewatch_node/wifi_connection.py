"""Joins the Wi-Fi network and connects to the broker, with exponential backoff, without end."""

import errno
import gc
import os
import select
import socket
from binascii import a2b_base64

import network
from micropython import const

from motewatch_node.wifi_mqtt import RejectedError
from motewatch_node.wifi_services import (
    fetch_unix_time,
    get_unix_time,
    resolve_host,
    set_unix_time,
    ticks_diff,
    ticks_ms,
)

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from motewatch_node.wifi_mqtt import MqttClient

_JOIN_TIMEOUT_MS = const(20_000)
_CONNECT_TIMEOUT_MS = const(10_000)
_MIN_BACKOFF_MS = const(250)
_MAX_BACKOFF_MS = const(30_000)
_STABLE_MS = const(1000)  # a session that lasted this long resets the backoff
_CLOCK_INTERVAL_MS = const(3_600_000)
_CLOCK_RETRY_MS = const(60_000)
# Values of `WLAN.status()`: the CYW43 driver's, then ESP-IDF's disconnection reasons.
_NO_NETWORK_STATUSES = (-2, 201, 210, 211, 212)
_WRONG_PASSWORD_STATUSES = (-3, 15, 202, 204)


class BrokerConnection:
    """Keeps `client` connected. No call waits for the network.

    Args:
        settings: The contents of network.json.
        client: Its socket is set here.
        start_session: Called for each new socket, to log in.
        on_failure: Called with the step (ssid, password, join, address, tls, login or connection)
            and a description.
    """

    def __init__(
        self,
        settings: "dict[str, Any]",
        client: "MqttClient",
        start_session: "Callable[[], None]",
        on_failure: "Callable[[str, str], None]",
    ) -> None:
        self.settings, self.client = settings, client
        self.start_session, self.on_failure = start_session, on_failure
        self.wlan: Any = network.WLAN(network.STA_IF)
        self.tls_context: Any = None
        self.step = "join"
        self.address = ""  # the broker's, from the last resolution
        self.is_clock_set = self.is_clock_pending = False
        self.steps: Any = None
        self.clock_steps = self._synchronize_clock()
        if get_unix_time() < settings["flash_time"]:
            set_unix_time(settings["flash_time"])

    def start_radio(self) -> None:
        """Power the radio on, which blocks while a CYW43 loads its firmware."""
        self.steps = self._generate_steps()
        try:
            self.wlan.active(True)
        except OSError as error:  # sampling must start regardless; each join tries again
            self.on_failure("join", str(error))

    def stop_radio(self) -> None:
        if self.steps:
            self.steps.close()  # and with it any socket of a name resolution
        self.steps = None
        self.client.close()
        self.wlan.active(False)

    def run_step(self) -> bool:
        """Do one short step. Return True if more work is ready."""
        if not self.steps:
            return False
        if self.wlan.isconnected():
            next(self.clock_steps)
        is_busy: bool = next(self.steps)
        return is_busy

    def _generate_steps(self) -> "Iterator[bool]":
        client, backoff_ms, is_address_stale = self.client, _MIN_BACKOFF_MS, True
        while True:
            try:
                if not self.wlan.isconnected():
                    yield from self._join_network()
                yield False  # starts a clock synchronization that is due
                while self.is_clock_pending and self.wlan.isconnected():
                    yield False
                self.step = "address"
                if is_address_stale or not self.address:
                    yield from self._resolve_broker()
                is_address_stale = True
                yield from self._open_socket()
                self.start_session()
                start_ticks = ticks_ms()
                while self.wlan.isconnected():
                    yield client.poll_socket()
                    if client.is_subscribed:
                        self.step, is_address_stale = "connection", False
                        if ticks_diff(ticks_ms(), start_ticks) > _STABLE_MS:
                            backoff_ms = _MIN_BACKOFF_MS
                    elif client.has_sent:  # so the TLS handshake is complete
                        self.step = "login"
                self.on_failure("join", "the access point was lost")
            except Exception as error:  # includes MemoryError, and a malformed packet's IndexError
                step = "login" if isinstance(error, RejectedError) else self.step
                self.on_failure(step, str(error) or type(error).__name__)
            client.close()
            # The jitter spreads the nodes that reconnect after one outage.
            yield from _wait_ms(backoff_ms * (256 + os.urandom(1)[0]) >> 9)
            backoff_ms = min(2 * backoff_ms, _MAX_BACKOFF_MS)

    def _join_network(self) -> "Iterator[bool]":
        wlan = self.wlan
        self.step = "join"
        if not wlan.active():
            wlan.active(True)
        wlan.disconnect()
        try:
            wlan.config(reconnects=0)  # otherwise an ESP32 reports no reason for a failure
        except (ValueError, TypeError):  # other ports do not have this option
            pass
        wlan.connect(self.settings["ssid"], self.settings["wifi_password"] or None)
        start_ticks = ticks_ms()
        while not wlan.isconnected():
            yield False
            status, elapsed_ms = wlan.status(), ticks_diff(ticks_ms(), start_ticks)
            # An ESP32 reports the previous attempt's reason until this one has ended.
            if status < 0 or elapsed_ms > _JOIN_TIMEOUT_MS:
                if status in _NO_NETWORK_STATUSES:
                    self.step = "ssid"
                elif status in _WRONG_PASSWORD_STATUSES:
                    self.step = "password"
                raise OSError("WLAN status %d" % status)

    def _resolve_broker(self) -> "Iterator[bool]":
        try:
            dns_server = self.wlan.ifconfig()[3]
            self.address = yield from resolve_host(self.settings["host"], dns_server)
        except OSError:
            if not self.address:
                raise

    def _open_socket(self) -> "Iterator[bool]":
        client = self.client
        client.socket = tcp_socket = socket.socket()
        tcp_socket.setblocking(False)
        try:
            tcp_socket.connect(socket.getaddrinfo(self.address, self.settings["port"])[0][-1])
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise
        poller = select.poll()
        poller.register(tcp_socket, select.POLLOUT)
        start_ticks = ticks_ms()
        while not (events := poller.poll(0)):
            if ticks_diff(ticks_ms(), start_ticks) > _CONNECT_TIMEOUT_MS:
                raise OSError("no response from %s" % self.address)
            yield False
        if events[0][1] != select.POLLOUT:
            raise OSError("%s refused the connection" % self.address)
        self.step = "login"
        if self.settings["certificates"]:
            self.step = "tls"
            gc.collect()  # Mbed TLS needs a contiguous 16 KiB
            client.socket = self._get_tls_context().wrap_socket(
                tcp_socket, server_hostname=self.settings["host"], do_handshake_on_connect=False
            )

    def _get_tls_context(self) -> "Any":
        if not self.tls_context:
            tls = __import__("tls")
            context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
            context.verify_mode = tls.CERT_REQUIRED
            for certificate in self.settings["certificates"]:
                context.load_verify_locations(a2b_base64(certificate))
            self.tls_context = context
        return self.tls_context

    def _synchronize_clock(self) -> "Iterator[bool]":
        while True:
            self.is_clock_pending, delay_ms = not self.is_clock_set, _CLOCK_RETRY_MS
            try:
                unix_time = yield from fetch_unix_time(
                    self.settings["time_server"], self.wlan.ifconfig()[3]
                )
                # SNTP is not authenticated, and must not revive a long-expired certificate.
                set_unix_time(max(unix_time, self.settings["flash_time"]))
                self.is_clock_set, delay_ms = True, _CLOCK_INTERVAL_MS
            except Exception:  # the node works without the time of day
                pass
            self.is_clock_pending = False
            yield from _wait_ms(delay_ms)


def _wait_ms(duration_ms: int) -> "Iterator[bool]":
    start_ticks = ticks_ms()
    while 0 <= ticks_diff(ticks_ms(), start_ticks) < duration_ms:
        yield False
