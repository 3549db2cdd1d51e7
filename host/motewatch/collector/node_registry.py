"""Tracks each node's status, and detects when it goes offline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from motewatch.collector.events import Event, create_node_event
from motewatch.collector.store import SAVE_INTERVAL_S, DesignStatus, NodeRecord, Store
from motewatch.transport.endpoint import ADDRESS_SCHEME
from motewatch.transport.frames import Heartbeat, State
from motewatch.transport.session import Session

NODE_EXPIRY_S = 30 * 86_400  # a node unseen for longer is no longer expected
MAX_MISSED_CHECK_INS = 2  # the offline timeout of a sleeping node is longer by this many intervals
DISCONNECT_TIMEOUT_S = 3.0  # the offline timeout of a node whose port has disconnected
MAX_KNOWN_DESIGNS = 256
MAX_UNSAVED_EVENTS = 1000  # and two for each node, while the store cannot be written
_get_record_values = attrgetter(*NodeRecord.__match_args__)


@dataclass(frozen=True, slots=True)
class Node(NodeRecord):
    """A board's status. `heartbeat` is None until it has responded to this collector."""

    heartbeat: Heartbeat | None = None
    states: tuple[State, ...] | None = None
    decisions: Mapping[str, str] = field(default_factory=dict)  # latest fields, by design
    stored: int = 0  # the last sequence number that is stored or counted as lost

    @property
    def sample(self) -> int:
        """The number of readings that all its designs have processed since the boot."""
        return min((state.sample for state in self.states or ()), default=0)

    @property
    def is_monitoring(self) -> bool:
        """True if it is online and runs a design."""
        return bool(self.states) and not self.is_offline


class NodeRegistry:
    """The nodes that have responded or are expected to. Other threads may copy `nodes`."""

    def __init__(
        self,
        records: Iterable[NodeRecord],
        ports: Sequence[str],
        offline_timeout_s: float,
        unix_time: float,
    ) -> None:
        self._offline_timeout_s = offline_timeout_s
        self._saved_nodes = {record.id: Node(*_get_record_values(record)) for record in records}
        # A node last seen on another port may belong to another collector.
        self.nodes = {
            node.id: node
            for node in self._saved_nodes.values()
            if unix_time - node.last_seen_time < NODE_EXPIRY_S
            and (node.port in ports or not (ports or node.port.startswith(ADDRESS_SCHEME)))
        }
        self._offline_deadlines = {
            node.id: self._compute_timeout(node) for node in self.nodes.values()
        }
        self.names = {node.id: node.name for node in self._saved_nodes.values() if node.name}
        self._data_version: tuple[int, int] | None = None  # with the id() of its store
        self._changed_ids: set[str] = set()
        self.unsaved_events: list[Event] = []

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self._changed_ids or self.unsaved_events)

    def update_node(self, session: Session, port: str, unix_time: float) -> None:
        """Record that the node of `session` sent a frame on `port` at `unix_time`."""
        node_id = session.node_id
        saved = self._saved_nodes.get(node_id)
        previous = self.nodes.get(node_id) or saved or Node(node_id, port, unix_time, False)
        if previous.is_offline:
            seconds = round(unix_time - previous.last_seen_time)
            self.add_event(unix_time, node_id, session.boot_id, "back", seconds=seconds)
        designs = [*previous.known_designs, *(state.design for state in session.states or ())]
        known_designs = tuple(dict.fromkeys(designs))[-MAX_KNOWN_DESIGNS:]
        heartbeat, statuses = session.heartbeat, previous.statuses
        assert heartbeat
        if session.states is not None:
            statuses = tuple(
                DesignStatus(
                    state.design, state.hash, state.alarmed, state.sensor_fault, state.is_learning
                )
                for state in session.states
            )
        self.nodes[node_id] = node = Node(
            node_id, port, unix_time, False, known_designs, previous.name, heartbeat.firmware,
            heartbeat.check_in_interval_s, statuses, heartbeat, session.states,
            dict(session.decisions), session.stored or 0,
        )  # fmt: skip
        self._offline_deadlines[node_id] = session.last_frame_time + self._compute_timeout(node)
        if (
            not saved
            or previous.is_offline
            or _get_saved_state(saved) != _get_saved_state(node)
            or abs(unix_time - saved.last_seen_time) > SAVE_INTERVAL_S
        ):
            self._changed_ids.add(node_id)

    def refresh_nodes(self, store: Store) -> None:
        """Apply what `nodes rename` and `nodes forget` have changed in the store."""
        if (version := (id(store), store.get_data_version())) == self._data_version:
            return
        self.names = names = store.load_node_names()
        stored_ids = store.load_node_ids()
        self._data_version = version
        for node_id in self._saved_nodes.keys() - stored_ids:
            self._changed_ids.discard(node_id)
            for table in (self._saved_nodes, self.nodes, self._offline_deadlines):
                table.pop(node_id, None)
        for nodes in (self._saved_nodes, self.nodes):
            for node in list(nodes.values()):
                if node.name != names.get(node.id):
                    nodes[node.id] = replace(node, name=names.get(node.id))

    def postpone_timeout(self, node_id: str, monotonic_time: float) -> None:
        """Restart the timeout of a node that is known to be unreachable, as during a flash."""
        if node_id in self._offline_deadlines:
            timeout_s = self._compute_timeout(self.nodes[node_id])
            self._offline_deadlines[node_id] = monotonic_time + timeout_s

    def handle_disconnection(self, node_id: str, monotonic_time: float) -> None:
        deadline = self._offline_deadlines.get(node_id)
        if deadline is not None and not self.nodes[node_id].check_in_interval_s:
            self._offline_deadlines[node_id] = min(deadline, monotonic_time + DISCONNECT_TIMEOUT_S)

    def add_event(
        self, unix_time: float, node_id: str, boot_id: str | None, name: str, **details: object
    ) -> None:
        self.unsaved_events.append(create_node_event(unix_time, node_id, boot_id, name, **details))

    def trim_unsaved_events(self) -> None:
        """Discard the oldest events, which bounds the memory in use while commits fail."""
        del self.unsaved_events[: -MAX_UNSAVED_EVENTS - 2 * len(self.nodes)]

    def check_timeouts(self, unix_time: float, monotonic_time: float) -> list[Node]:
        """Mark timed-out nodes offline; return those already offline when the collector started."""
        still_offline = []
        for node_id, deadline in list(self._offline_deadlines.items()):
            if monotonic_time < deadline:
                continue
            del self._offline_deadlines[node_id]
            node = self.nodes[node_id]
            if node.is_offline:
                still_offline.append(node)
                continue
            self.nodes[node_id] = replace(node, is_offline=True)
            self._changed_ids.add(node_id)
            boot_id = node.heartbeat.boot if node.heartbeat else None
            seconds = round(unix_time - node.last_seen_time)
            self.add_event(unix_time, node_id, boot_id, "quiet", seconds=seconds)
        return still_offline

    def mark_all_changed(self) -> None:
        """Have the next commit save the exact last_seen_time of every node that responded."""
        self._changed_ids.update(node.id for node in self.nodes.values() if node.heartbeat)

    def save_changes(self, store: Store) -> None:
        """Write the changed nodes in the open transaction; call `mark_saved` after its commit."""
        self.refresh_nodes(store)  # so that a forgotten node is not written back
        nodes = [self.nodes[node_id] for node_id in self._changed_ids]
        store.save_nodes(nodes)
        store.save_sample_counts(state for node in nodes for state in node.states or ())

    def mark_saved(self) -> None:
        self._saved_nodes |= {node_id: self.nodes[node_id] for node_id in self._changed_ids}
        self._changed_ids.clear()
        self.unsaved_events.clear()

    def _compute_timeout(self, node: Node) -> float:
        return self._offline_timeout_s + MAX_MISSED_CHECK_INS * node.check_in_interval_s


def _get_saved_state(node: Node) -> tuple[object, ...]:
    """Return the values whose change is saved at once."""
    boot_id = node.states[0].boot if node.states else None
    return node.port, node.firmware, node.check_in_interval_s, node.statuses, boot_id
