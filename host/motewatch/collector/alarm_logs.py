"""Each design's alarms as one broker has received them, and the messages that an event causes."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache

from motewatch.collector.events import Event, format_time
from motewatch.collector.store import Store
from motewatch.collector.topics import Message, Topics
from motewatch_core.wire import ALARM_LOG_LENGTH

# An alarm that is older than this when a broker is first used must not trigger automations.
MAX_INITIAL_AGE_S = 86_400
_SCAN_BATCH_EVENTS = 5000


@dataclass
class AlarmLog:
    """The alarms of one design on one node. Payloads are as on the topic `decision`."""

    count: int = 0
    is_active: bool = False  # the retained decision is "alarm" or "fault"
    last_payload: str | None = None
    recent_payloads: list[str] = field(default_factory=list)  # oldest first


class AlarmLogs:
    """A cache of the logs in `store`. Save it in the transaction that saves the published id."""

    def __init__(self, store: Store, broker_name: str, topics: Topics) -> None:
        self.store = store
        self._key, self._topics = f"mqtt:{broker_name}:alarms", topics
        self._logs: dict[str, dict[str, AlarmLog]] = {}  # by node id, then by design
        self._changed_ids: set[str] = set()
        self._start_time: str | None = store.load_property("", self._key)

    def initialize_logs(self, published_id: int) -> None:
        """On the first use of a broker, or the first by this release, count the earlier alarms."""
        if self._start_time:
            return
        self._start_time = format_time(time.time() - MAX_INITIAL_AGE_S)
        self._changed_ids.add("")
        for start_id in range(1, published_id + 1, _SCAN_BATCH_EVENTS):
            stop_id = min(start_id + _SCAN_BATCH_EVENTS, published_id + 1)
            for event in self.store.read_events(range(start_id, stop_id)):
                self.process_event(event)

    @contextmanager
    def roll_back_on_error(self, node_ids: Iterable[str]) -> Iterator[None]:
        """Restore these nodes' logs if the block raises, so that no alarm is counted twice."""
        previous_logs = {
            node_id: {design: copy(log) for design, log in self._load_logs(node_id).items()}
            for node_id in node_ids
        }
        try:
            yield
        except Exception:
            self._logs |= previous_logs
            raise

    def process_event(self, event: Event, node_name: str | None = None) -> list[Message]:
        """Update the logs with the next event in storage order, and return its messages."""
        is_decision, name = _parse_type(event.fields_json)
        payload = event.to_json(node_name)
        if is_decision and event.design is not None:
            topic = self._topics.get_design_topic(event.node, event.design, "decision")
            alarm_messages = self._process_decision(event, event.design, name, payload)
            return [Message(topic, payload, retain=True), *alarm_messages]
        messages = [Message(self._topics.get_event_topic(event.node), payload, retain=False)]
        if name == "restart":
            messages += self._reset_decisions(event, node_name)
        elif name == "forgotten":
            self._logs[event.node] = {}
            self._changed_ids.add(event.node)
        return messages

    def list_designs(self, node_id: str) -> list[str]:
        """Return the designs that have raised an alarm on a node."""
        return list(self._load_logs(node_id))

    def build_replay(self, node_id: str, design: str) -> list[Message]:
        """Return the messages that bring a subscriber up to date with a design's alarms."""
        log = self._load_logs(node_id).get(design) or AlarmLog()
        payloads = log.recent_payloads if self._topics.discovery_prefix else []
        return self._build_messages(node_id, design, log, payloads)

    def save_logs(self) -> None:
        for node_id in self._changed_ids:
            logs = {design: vars(log) for design, log in self._logs.get(node_id, {}).items()}
            self.store.save_property(
                node_id, self._key, (logs or None) if node_id else self._start_time
            )

    def mark_saved(self) -> None:
        self._changed_ids.clear()

    def _load_logs(self, node_id: str) -> dict[str, AlarmLog]:
        if node_id not in self._logs:
            stored = self.store.load_property(node_id, self._key) or {}
            self._logs[node_id] = {design: AlarmLog(**values) for design, values in stored.items()}
        return self._logs[node_id]

    def _process_decision(
        self, event: Event, design: str, decision: str | None, payload: str
    ) -> list[Message]:
        logs = self._load_logs(event.node)
        is_active = decision in ("alarm", "fault")
        was_active = design in logs and logs[design].is_active
        # A test repeats "fault" for each window of one alarm.
        if is_active == was_active and decision != "alarm":
            return []
        log = logs.setdefault(design, AlarmLog())
        log.is_active = is_active
        self._changed_ids.add(event.node)
        if not is_active:
            return []
        log.count += 1
        log.last_payload = payload
        new_payloads = [payload] if event.time >= (self._start_time or "") else []
        log.recent_payloads = (log.recent_payloads + new_payloads)[-ALARM_LOG_LENGTH:]
        return self._build_messages(event.node, design, log, new_payloads)

    def _reset_decisions(self, restart: Event, node_name: str | None) -> Iterator[Message]:
        """Replace each retained alarm that `restart` ended, since no `clear` will follow it."""
        for design, log in self._load_logs(restart.node).items():
            if log.is_active and restart.design in (None, design):
                log.is_active = False
                self._changed_ids.add(restart.node)
                fields_json = json.dumps({"decision": None, "event": "restart"})
                payload = restart._replace(design=design, fields_json=fields_json).to_json(
                    node_name
                )
                topic = self._topics.get_design_topic(restart.node, design, "decision")
                yield Message(topic, payload, retain=True)

    def _build_messages(
        self, node_id: str, design: str, log: AlarmLog, alarm_payloads: list[str]
    ) -> list[Message]:
        # The count and the time go first, so that an automation on the event reads current ones.
        payloads = [("alarm_count", str(log.count)), ("last_alarm", log.last_payload)]
        return [
            Message(
                self._topics.get_design_topic(node_id, design, subtopic),
                payload,
                retain=subtopic != "alarm",
                is_required=False,
            )
            for subtopic, payload in payloads + [("alarm", item) for item in alarm_payloads]
            if payload
        ]


@lru_cache(maxsize=4096)
def _parse_type(fields_json: str) -> tuple[bool, str | None]:
    """Return whether the fields are a decision's, and its name or the event's, if that is text."""
    fields = json.loads(fields_json)
    name = fields["decision"] if "decision" in fields else fields["event"]
    return "decision" in fields, name if isinstance(name, str) else None
