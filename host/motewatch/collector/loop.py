"""The collector's event loop: parse the received bytes, commit, and only then acknowledge."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from motewatch.collector.database import StoreError
from motewatch.collector.events import format_time
from motewatch.collector.node_registry import NodeRegistry
from motewatch.collector.port_lease import list_leased_devices
from motewatch.collector.sequence_tracker import SequenceTracker
from motewatch.collector.store import Store
from motewatch.collector.store_index import save_store_path
from motewatch.transport.endpoint import ADDRESS_SCHEME, Chunk, Endpoint, Inbox
from motewatch.transport.serial_transport import SerialTransport
from motewatch.transport.session import ReceivedFrame

if TYPE_CHECKING:
    from motewatch.transport.mqtt_settings import BrokerSettings
    from motewatch.transport.mqtt_transport import MqttTransport

TICK_S = 0.2
MAX_CLOCK_STEP_S = 1.0  # a longer gap means that the host was suspended, not that nodes timed out
MAX_RESPONSE_TIMEOUT_S = 10.0
DRAIN_TIMEOUT_S = 1.0
REPEAT_INTERVAL_S = 60  # between identical warnings or tracebacks


class CollectorLoop:
    """Calls `on_events_stored(store, event_ids)` after each commit that added events.

    With `source_broker` it also serves Wi-Fi nodes, and then detects no serial port by itself.
    """

    def __init__(
        self,
        store: Store,
        ports: Sequence[str],
        heartbeat_interval_s: float,
        offline_timeout_s: float,
        on_events_stored: Callable[[Store, range], None],
        log_message: Callable[[str], None],
        source_broker: BrokerSettings | None = None,
    ) -> None:
        self.store = store
        self.failure: StoreError | None = None  # set while the store cannot be written
        # Called with the new store, and whether it continues the event ids of the old one.
        self.on_store_rotated: Callable[[Store, bool], None] | None = None
        addresses = [*ports, source_broker.address] if source_broker else ports
        self.registry = NodeRegistry(store.load_nodes(), addresses, offline_timeout_s, time.time())
        self._inbox = Inbox()
        response_timeout_s = min(offline_timeout_s, MAX_RESPONSE_TIMEOUT_S)
        self.transport = SerialTransport(
            ports, self._inbox, heartbeat_interval_s, response_timeout_s, log_message
        )
        self.list_leased_devices: Callable[[], Collection[str]] = list_leased_devices
        self._lease_start_ids: dict[str, int] = {}  # the last event id before it, by node id
        self.has_serial_ports = bool(ports or not source_broker)
        self.mqtt_transport: MqttTransport | None = None
        if source_broker:
            from motewatch.transport import mqtt_transport

            self.mqtt_transport = mqtt_transport.MqttTransport(
                source_broker, self._inbox, heartbeat_interval_s, log_message
            )
        self._on_events_stored, self._log_message = on_events_stored, log_message
        self._known_ports = {node.port for node in self.registry.nodes.values()}
        self._last_tracebacks = WeakKeyDictionary[Endpoint, tuple[str, float]]()
        self._is_store_detached = self._is_draining = False
        self._last_warning_time = self._last_failure_time = -math.inf
        self._last_clock_reading = time.monotonic()
        self._monotonic_time = self._next_tick_time = 0.0  # since the start, less suspensions

    def run_iteration(self) -> None:
        """Wait for bytes or for the next tick, and process them."""
        chunks = self._wait_for_chunks()
        received_frames: list[ReceivedFrame] = []
        arrival_times: dict[Endpoint, float] = {}
        for endpoint, unix_time, data, _ in chunks:
            if data and not endpoint.is_closed:
                received_frames += self._receive_data(endpoint, data, unix_time)
                has_frame = endpoint.session.last_frame_time == self._monotonic_time
                if has_frame and not endpoint.is_closed:
                    arrival_times[endpoint] = unix_time
        if received_frames or self.registry.has_unsaved_changes:
            self._commit_frames(received_frames, arrival_times)
        for endpoint, unix_time in arrival_times.items():
            if endpoint.session.heartbeat:  # None if the board has restarted since
                self.registry.update_node(endpoint.session, endpoint.address, unix_time)
        for endpoint, _, data, is_reconnection in chunks:
            if is_reconnection:
                endpoint.session.handle_reconnection(self._monotonic_time)
                self._send_due_commands(endpoint)
            elif not (data or endpoint.is_closed):
                self._get_transport(endpoint).handle_disconnection(endpoint, self._monotonic_time)
                self.registry.handle_disconnection(endpoint.node_id, self._monotonic_time)
            elif not endpoint.is_closed and not endpoint.session.heartbeat:
                self._send_due_commands(endpoint)  # query a new boot without delay
        if self._monotonic_time >= self._next_tick_time:
            self._run_timers()

    def shut_down(self) -> None:
        """Store the entries that heartbeats have announced, then save the nodes.

        An announced entry that is left on a board is reported as lost if the board is reflashed.
        """
        self._is_draining = True
        deadline = time.monotonic() + DRAIN_TIMEOUT_S
        endpoints = self._list_endpoints()
        while (
            any(
                endpoint.session.has_pending_entries and not endpoint.is_closed
                for endpoint in endpoints
            )
            and not self.failure
            and time.monotonic() < deadline
        ):
            self.run_iteration()
        self.transport.report_unresponsive_ports(self._monotonic_time, (), is_shutdown=True)
        self.registry.mark_all_changed()
        self._commit_frames([], [])

    def _list_endpoints(self) -> list[Endpoint]:
        wifi_endpoints = self.mqtt_transport.endpoints if self.mqtt_transport else []
        return [*self.transport.endpoints.values(), *wifi_endpoints]

    def _get_transport(self, endpoint: Endpoint) -> SerialTransport | MqttTransport:
        is_wifi = endpoint.address.startswith(ADDRESS_SCHEME)
        return self.mqtt_transport if self.mqtt_transport and is_wifi else self.transport

    def _wait_for_chunks(self) -> list[Chunk]:
        chunks = self._inbox.take_chunks(max(self._next_tick_time - self._monotonic_time, 0))
        previous_reading, self._last_clock_reading = self._last_clock_reading, time.monotonic()
        self._monotonic_time += min(self._last_clock_reading - previous_reading, MAX_CLOCK_STEP_S)
        return chunks

    def _receive_data(
        self, endpoint: Endpoint, data: bytes, unix_time: float
    ) -> list[ReceivedFrame]:
        session = endpoint.session
        received_frames = session.receive_data(data, unix_time, self._monotonic_time)
        if received_frames and session.node_id != endpoint.node_id:
            if not self._get_transport(endpoint).accept_node(endpoint, self._monotonic_time):
                return []
            save_store_path(session.node_id, self.store.path)
        if session.traceback:
            self._report_traceback(endpoint, session.traceback, unix_time)
            session.traceback = None
        return received_frames

    def _report_traceback(self, endpoint: Endpoint, text: str, unix_time: float) -> None:
        last_text, last_time = self._last_tracebacks.get(endpoint, ("", 0.0))
        if text == last_text and self._monotonic_time - last_time < REPEAT_INTERVAL_S:
            return
        self._last_tracebacks[endpoint] = text, self._monotonic_time
        if endpoint.node_id:
            boot_id = endpoint.session.boot_id
            self.registry.add_event(unix_time, endpoint.node_id, boot_id, "traceback", text=text)
        else:
            self._log_message(f"{endpoint.address}: {text}")

    def _commit_frames(
        self, received_frames: list[ReceivedFrame], endpoints: Collection[Endpoint]
    ) -> None:
        try:
            if self._is_store_detached or self.store.is_moved:
                self._rotate_store()
            with self.store.open_transaction():
                tracker = SequenceTracker(self.store)
                tracker.process_frames(received_frames)
                self.registry.save_changes(self.store)
                events = [*self.registry.unsaved_events, *tracker.events]
                event_ids = self.store.append_events(events)
        except StoreError as error:
            self._handle_commit_failure(error, endpoints)
            return
        self.registry.mark_saved()
        for endpoint in endpoints:
            session = endpoint.session
            if record := tracker.boots.get((session.node_id, session.boot_id)):
                session.acknowledge_entries(record.stored, record.decided, self._monotonic_time)
        if event_ids:
            self._on_events_stored(self.store, event_ids)
        # An empty commit does not show that the disk is writable.
        if event_ids or self._monotonic_time - self._last_failure_time > REPEAT_INTERVAL_S:
            self._clear_failure()

    def _rotate_store(self) -> None:
        """Complete the moved file, and continue in a new store at the same path."""
        path = self.store.path
        if not self._is_store_detached:
            copy_path = self.store.detach_moved_file()
            self._is_store_detached = True
            message = f"{path} was moved or deleted; continuing in a new store at that path"
            if copy_path:
                message += f". All earlier events were saved to {copy_path}"
            self._log_message(message)
        new_store = Store(path, write=True)
        is_continuation = new_store.continue_from(self.store)
        self.store, self._is_store_detached = new_store, False
        if self.on_store_rotated:
            self.on_store_rotated(new_store, is_continuation)
        self._clear_failure()

    def _handle_commit_failure(self, error: StoreError, endpoints: Collection[Endpoint]) -> None:
        self.failure, self._last_failure_time = error, self._monotonic_time
        self.registry.trim_unsaved_events()
        for endpoint in endpoints:
            endpoint.session.handle_commit_failure(self._monotonic_time)
        if self._monotonic_time - self._last_warning_time >= REPEAT_INTERVAL_S:
            self._last_warning_time = self._monotonic_time
            self._log_message(
                f"DECISIONS ARE NOT BEING STORED: {error}\n"
                "None is acknowledged until this is fixed; each board keeps up to 256."
            )

    def _clear_failure(self) -> None:
        if self.failure:
            self.failure, self._last_warning_time = None, -math.inf
            self._log_message(f"{self.store.path} is writable again")

    def _send_due_commands(self, endpoint: Endpoint) -> None:
        endpoint.session.request_resend_if_due(self._monotonic_time)
        if not self._is_draining:
            endpoint.session.request_heartbeat_if_due(time.time(), self._monotonic_time)

    def _follow_leases(self) -> None:
        """Release the leased ports. When a lease ends, announce the events that `flash` stored."""
        node_ids = set(self.transport.release_ports(self.list_leased_devices()))
        for node_id in node_ids:
            self.registry.postpone_timeout(node_id, self._monotonic_time)
        for node_id in node_ids - self._lease_start_ids.keys():
            self._lease_start_ids[node_id] = self.store.get_last_event_id()
        for node_id in self._lease_start_ids.keys() - node_ids:
            for event_id in self.store.list_event_ids(node_id, self._lease_start_ids.pop(node_id)):
                self._on_events_stored(self.store, range(event_id, event_id + 1))

    def _run_timers(self) -> None:
        monotonic_time = self._monotonic_time
        self._next_tick_time = monotonic_time + TICK_S
        if self.store.is_moved or self.store.corruption:
            self._commit_frames([], [])  # rotates or reports, even if no board is sending
        with suppress(StoreError):  # the next commit reports it
            self._follow_leases()
            self.registry.refresh_nodes(self.store)
        for error in self.transport.open_ports(monotonic_time) if self.has_serial_ports else ():
            self._log_message(f"{error}; retrying")
        for endpoint in self._list_endpoints():
            self._send_due_commands(endpoint)
        self.transport.report_unresponsive_ports(monotonic_time, self._known_ports)
        for node in self.registry.check_timeouts(time.time(), monotonic_time):
            last_seen = format_time(node.last_seen_time)
            self._log_message(f"{node.label} is still quiet; it was last seen at {last_seen}")
