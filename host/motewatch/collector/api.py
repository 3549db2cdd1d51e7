"""The collector's Python interface."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from motewatch.collector.database import StoreCorruptError, StoreError
from motewatch.collector.events import Event
from motewatch.collector.loop import TICK_S, CollectorLoop
from motewatch.collector.node_registry import Node
from motewatch.collector.store import Store
from motewatch.common.errors import MotewatchError
from motewatch.transport.serial_ports import NO_BOARD, PortMissing

if TYPE_CHECKING:
    from motewatch.transport.mqtt_settings import BrokerSettings

OFFLINE_TIMEOUT_S = 15.0
HEARTBEAT_INTERVAL_S = 5.0
MAX_BATCH_EVENTS = 4096  # per call of `news`
MAX_MESSAGES = 1000
MIN_INTEGRITY_INTERVAL_S = 10.0
INTEGRITY_CPU_FRACTION = 0.001  # of a core; a large store is checked less often


class Collector:
    """A context manager that stores the events that boards send.

    It runs in its own thread, so a slow consumer of `news` does not delay any board.

    Args:
        ports: Serial devices. If empty, every port with a board's USB vendor id.
        db: The store's path. By default, events.db in the user's data directory.
        broker: An MQTT broker to publish to.
        source_broker: An MQTT broker to collect Wi-Fi nodes from. Empty `ports` then means none.
        wait: Keep retrying if no port can be opened on entry, or `source_broker` cannot be
            reached, instead of raising InputError.
        offline_timeout_s: Seconds without a frame after which a node is reported as `quiet`.
        heartbeat_interval_s: Seconds between heartbeat requests; at most a third of the timeout.
        ignores_leases: Open a port even while it is leased. The holder of the lease sets this.
    """

    def __init__(
        self,
        ports: Sequence[str] = (),
        db: Path | str | None = None,
        *,
        broker: BrokerSettings | None = None,
        source_broker: BrokerSettings | None = None,
        wait: bool = False,
        offline_timeout_s: float = OFFLINE_TIMEOUT_S,
        heartbeat_interval_s: float = HEARTBEAT_INTERVAL_S,
        ignores_leases: bool = False,
    ) -> None:
        self._ports, self._db, self._broker, self._wait = ports, db, broker, wait
        self._source_broker = source_broker
        self._offline_timeout_s = offline_timeout_s
        self._heartbeat_interval_s = min(heartbeat_interval_s, offline_timeout_s / 3)
        self._messages: deque[str] = deque(maxlen=MAX_MESSAGES)
        self._unread_batches: deque[tuple[Store, range]] = deque()
        self._output_ready = threading.Condition()
        self._stop_requested = threading.Event()
        self._thread_error: Exception | None = None
        self._ignores_leases = ignores_leases

    def __enter__(self) -> Self:
        with ExitStack() as on_error, ExitStack() as workers:
            store = on_error.enter_context(Store(self._db, write=True))
            store.verify_integrity()
            self.path = store.path
            self._loop = CollectorLoop(
                store,
                self._ports,
                self._heartbeat_interval_s,
                self._offline_timeout_s,
                self._queue_events,
                self._log_message,
                self._source_broker,
            )
            workers.callback(self._loop.transport.close)
            if self._loop.has_serial_ports:
                self._open_ports()
            if mqtt_transport := self._loop.mqtt_transport:
                workers.callback(mqtt_transport.close)
                mqtt_transport.start(self._wait)
            if self._broker:
                from motewatch.collector.publisher import Publisher

                publisher = Publisher(self._broker, store, self, self._ports, self._log_message)
                self._loop.on_store_rotated = publisher.switch_store
                workers.enter_context(publisher)
            threading.Thread(target=self._monitor_integrity, name="integrity", daemon=True).start()
            thread = threading.Thread(target=self._run_loop, name="collector", daemon=True)
            thread.start()
            workers.callback(thread.join)
            self._workers = workers.pop_all()
            on_error.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.stop()
        finally:
            self._loop.store.close()

    def stop(self) -> None:
        """Close the ports. `news` still returns the events that were stored until then."""
        self._stop_requested.set()
        self._workers.close()

    @property
    def nodes(self) -> list[Node]:
        """The nodes that have responded, and those that the store lists for these ports."""
        return list(self._loop.registry.nodes.copy().values())

    @property
    def node_names(self) -> dict[str, str]:
        """The names that `nodes rename` has given, by node id."""
        return self._loop.registry.names

    @property
    def failure(self) -> StoreError | None:
        """The error that currently prevents storing and acknowledging, if any."""
        return self._loop.failure

    def news(self, timeout_s: float = 0.0) -> list[Event]:
        """Return the next stored events, waiting up to `timeout_s` for one or for a remark."""
        with self._output_ready:
            self._output_ready.wait_for(
                lambda: self._unread_batches or self._messages or self._thread_error, timeout_s
            )
            if not self._unread_batches:
                if self._thread_error:
                    raise self._thread_error
                return []
            store, event_ids = self._unread_batches.popleft()
            if remaining_ids := event_ids[MAX_BATCH_EVENTS:]:
                self._unread_batches.appendleft((store, remaining_ids))
        return store.read_events(event_ids[:MAX_BATCH_EVENTS])

    def remarks(self) -> list[str]:
        """Return the new diagnostic messages about ports, the store and the broker."""
        return [self._messages.popleft() for _ in range(len(self._messages))]

    def _open_ports(self) -> None:
        transport = self._loop.transport
        if self._ignores_leases:
            self._loop.list_leased_devices = tuple
        transport.release_ports(self._loop.list_leased_devices())
        errors = transport.open_ports(0.0)
        if not (transport.endpoints or errors):
            errors.append(PortMissing(NO_BOARD))
        if not (transport.endpoints or self._wait):
            raise type(errors[0])("\n".join(map(str, errors)))
        for error in errors:
            self._log_message(f"{error}; retrying")

    def _run_loop(self) -> None:
        try:
            while not self._stop_requested.is_set():
                self._loop.run_iteration()
            self._loop.shut_down()
        except Exception as error:
            with self._output_ready:
                self._thread_error = error
                self._output_ready.notify()

    def _monitor_integrity(self) -> None:
        interval_s = MIN_INTEGRITY_INTERVAL_S
        while not self._stop_requested.wait(interval_s):
            start_time = time.thread_time()
            _check_file_integrity(self._loop.store)
            cpu_time_s = time.thread_time() - start_time
            interval_s = max(MIN_INTEGRITY_INTERVAL_S, cpu_time_s / INTEGRITY_CPU_FRACTION)

    def _queue_events(self, store: Store, event_ids: range) -> None:
        with self._output_ready:
            if self._unread_batches:
                last_store, last_ids = self._unread_batches[-1]
                if last_store is store and last_ids.stop == event_ids.start:
                    self._unread_batches.pop()
                    event_ids = range(last_ids.start, event_ids.stop)
            self._unread_batches.append((store, event_ids))
            self._output_ready.notify()

    def _log_message(self, message: str) -> None:
        with self._output_ready:
            self._messages.append(message)
            self._output_ready.notify()


def _check_file_integrity(store: Store) -> None:
    """Set `store.corruption`, using a new reader: it has no cached pages and blocks no commit."""
    with suppress(StoreError):  # the loop reports other errors
        try:
            if not store.is_moved:
                with Store(store.path) as reader:
                    reader.verify_integrity()
        except StoreCorruptError as error:
            store.corruption = error


def collect_one(
    port: str,
    db: Path | str | None,
    until: Callable[[Node], bool],
    timeout_s: float = math.inf,
) -> Iterator[Event]:
    """Store the events of the board on `port` in `db`, and yield them, until a condition holds.

    `until` is called with the node several times a second. Everything that the board had decided
    when it returned True is still stored and yielded. Raises MotewatchError after `timeout_s`.
    """
    deadline = time.monotonic() + timeout_s
    matched_node: Node | None = None
    final_sequence = math.inf
    with Collector([port], db, heartbeat_interval_s=TICK_S / 2, ignores_leases=True) as collector:
        while True:
            yield from collector.news(TICK_S / 4)
            messages = collector.remarks()
            if collector.failure:
                raise collector.failure
            node = next((node for node in collector.nodes if node.states is not None), None)
            if node and node.heartbeat:
                if matched_node is None:
                    matched_node = node if until(node) else None
                # A heartbeat is older than its states, so only the next one covers them.
                elif node.heartbeat is not matched_node.heartbeat:
                    final_sequence = min(final_sequence, node.heartbeat.decided)  # 0 on a reboot
                if node.stored >= final_sequence:
                    break
            if time.monotonic() > deadline:
                problem = "had not finished" if node else "did not respond"
                raise MotewatchError(
                    "\n".join([f"the board on {port} {problem} in {timeout_s:g} s", *messages])
                )
        collector.stop()
        while events := collector.news():
            yield from events
