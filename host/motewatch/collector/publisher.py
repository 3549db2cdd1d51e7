"""Publishes events to MQTT. The store is the only queue, so a broker outage loses nothing."""

import platform
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from typing import Protocol, Self

from motewatch.collector.alarm_logs import AlarmLogs
from motewatch.collector.database import StoreError
from motewatch.collector.event_queue import BATCH_EVENTS, EventQueue
from motewatch.collector.events import Event
from motewatch.collector.node_registry import Node
from motewatch.collector.status_publisher import StatusPublisher
from motewatch.collector.store import Store
from motewatch.collector.topics import OFFLINE, ONLINE, Message, Topics, compute_short_hash
from motewatch.transport.mqtt_client import MqttClient
from motewatch.transport.mqtt_settings import BrokerSettings

POLL_INTERVAL_S = 0.2
MIN_RETRY_S, MAX_RETRY_S = 0.25, 10.0
SHUTDOWN_TIMEOUT_S = 5.0


class StatusSource(Protocol):
    @property
    def nodes(self) -> list[Node]: ...

    @property
    def failure(self) -> StoreError | None: ...


class Publisher:
    """A context manager that publishes events and node status from its own thread."""

    def __init__(
        self,
        broker: BrokerSettings,
        store: Store,
        status_source: StatusSource,
        ports: Sequence[str],
        log_message: Callable[[str], None],
    ) -> None:
        self._broker, self._status_source, self._log_message = broker, status_source, log_message
        # The id is stable across restarts, so the broker closes a stale connection before the new
        # one publishes "online", and Home Assistant keeps its availability topic. Concurrent
        # collectors with equal arguments must differ, or the broker disconnects them in turn.
        identity = repr((platform.node(), store.path.resolve(), sorted(ports)))
        for instance_index in count():
            self._client_id = f"collector-{compute_short_hash(identity + '+' * instance_index)}"
            self._id_lock = store.create_lock(f"lock-{self._client_id}")
            if self._id_lock.try_acquire():
                break
        self._topics = Topics(broker.prefix, broker.discovery_prefix, self._client_id)
        self._availability_topic = self._topics.get_availability_topic(self._client_id)
        self._queue = EventQueue(store, str(broker), self._topics)
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_thread, name="mqtt", daemon=True)
        self._last_error: str | None = None
        self._retry_delay_s = MIN_RETRY_S
        self._is_discovery_rejected = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_requested.set()
        self._thread.join(SHUTDOWN_TIMEOUT_S)
        with suppress(StoreError):
            if (pending_count := self._queue.count_pending()) > 0:
                message = f"{pending_count:,} event(s) will be published at the next run"
                if len(self._queue.stores) > 1:
                    message += "; for those in the moved store, run `collect` with it as --db"
                self._log_message(f"{self._broker}: {message}")

    def switch_store(self, store: Store, is_continuation: bool) -> None:
        """Follow a rotation. A `store` with its own history also has its own published id."""
        if is_continuation:
            self._queue.stores.append(store)
        else:
            self._queue = EventQueue(store, str(self._broker), self._topics)

    def _run_thread(self) -> None:
        will = self._availability_topic, OFFLINE
        with ExitStack() as locks:
            locks.callback(self._id_lock.release)
            locks.callback(lambda: self._queue.lock.release())
            while True:
                is_last_attempt = self._stop_requested.is_set()
                try:
                    with MqttClient(self._broker, self._client_id, will) as client:
                        self._publish_until_stopped(client)
                    return
                except (OSError, ValueError) as error:  # includes paho's errors and StoreError
                    if str(error) != self._last_error:
                        self._last_error = str(error)
                        self._log_message(f"{self._broker}: {error}; events wait in the store")
                if is_last_attempt:
                    return
                self._stop_requested.wait(self._retry_delay_s)
                self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RETRY_S)

    def _publish_until_stopped(self, client: MqttClient) -> None:
        send_message = partial(self._send_message, client)
        status = StatusPublisher(client, self._topics, self._broker.address, send_message)
        publish_events = partial(self._publish_events, client, status)
        self._is_discovery_rejected = False
        is_first_batch, availability = True, None
        while True:
            is_stopping = self._stop_requested.is_set()
            status.publish_status(self._status_source.nodes, self._queue)
            previous_availability = availability
            availability = OFFLINE if self._status_source.failure else ONLINE
            if availability != previous_availability:
                client.publish_message(self._availability_topic, availability, retain=True)
            client.flush()
            has_published = self._queue.publish_batch(publish_events)
            if is_first_batch:
                is_first_batch, self._last_error, self._retry_delay_s = False, None, MIN_RETRY_S
                self._log_message(f"{self._broker}: publishing")
            if has_published and self._queue.count_pending() >= BATCH_EVENTS:
                continue
            # Another collector may hold the lock: wait for it, within SHUTDOWN_TIMEOUT_S.
            if is_stopping and (has_published or self._queue.count_pending() <= 0):
                client.publish_message(self._availability_topic, OFFLINE, retain=True)
                client.flush()
                return
            client.process_traffic(POLL_INTERVAL_S)

    def _publish_events(
        self, client: MqttClient, status: StatusPublisher, events: list[Event], logs: AlarmLogs
    ) -> None:
        nodes = self._status_source.nodes
        # These Wi-Fi nodes publish to this broker themselves.
        direct_ids = {node.id for node in nodes if node.port == self._broker.address}
        names = {node.id: node.name for node in nodes}
        for event in events:
            if event.node in direct_ids and event.sequence is not None:
                continue  # the node has published it
            for message in logs.process_event(event, names.get(event.node)):
                if not (message.retain and event.node in direct_ids):
                    self._send_message(client, message)
            if event.sequence is None and (fields := event.fields).get("event") == "forgotten":
                # One that has reported again would not repeat its discovery until it reconnects.
                store = self._queue.stores[-1]
                if not (event.node in direct_ids and event.node in store.load_node_ids()):
                    status.withdraw_node(event.node, fields["designs"])
        client.flush()

    def _send_message(self, client: MqttClient, message: Message) -> None:
        # An ACL that allows only decisions, events and status must not block those.
        on_rejection = None if message.is_required else self._report_rejection
        client.publish_message(message.topic, message.payload, message.retain, on_rejection)

    def _report_rejection(self, reason: str) -> None:
        if not self._is_discovery_rejected:
            self._is_discovery_rejected = True
            self._log_message(
                f"{self._broker}: {reason}, so Home Assistant will not find the boards"
            )
