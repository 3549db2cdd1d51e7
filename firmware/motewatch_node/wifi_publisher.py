"""Publishes the topics that a collector publishes for a serial node, so that none is needed."""

import json

from micropython import const

from motewatch_core.integers import BILLION
from motewatch_node.outbox import EVENT_PRIORITY, Outbox
from motewatch_node.protocol import RESTART
from motewatch_node.wifi_alarm_log import AlarmLog
from motewatch_node.wifi_control import get_announcements_path
from motewatch_node.wifi_mqtt import encode_field
from motewatch_node.wifi_services import format_unix_time, get_unix_time, ticks_diff, ticks_ms

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.wifi_alarm_log import Entry

_MAX_IN_FLIGHT = const(8)  # below the Receive Maximum of common brokers
_STATE_INTERVAL_MS = const(10_000)
_AVAILABILITY = const(0)  # in `in_flight`, where an entry is its sequence number
_OTHER_MESSAGE = const(-1)


class StatusPublisher:
    """After each connect, sends the host's announcements, the states, availability, then entries.

    `queue` holds the entries until the broker acknowledges them. It is apart from the outbox, so
    that neither the broker nor a collector holds up the other. `protocol` is the WifiProtocol
    that owns this publisher.
    """

    def __init__(self, protocol: "Any") -> None:
        self.protocol = protocol
        self.availability_topic = encode_field(protocol.base_topic + b"availability")
        self.queue: Outbox | None = None
        self.detectors: list[Detector] = []
        self.alarm_log = AlarmLog()
        self.in_flight: list[int] = []
        self.stale_states: list[int] = []  # indices of detectors, as in the next two lists
        self.undecided: list[int] = []  # with no decision since the restart
        self.stale_decisions: list[int] = []  # the retained decision is from before the restart
        self.state_ticks = ticks_ms()
        self.is_announcement_due = self.is_availability_due = self.is_rejected = False

    def set_detectors(self, detectors: "list[Detector]") -> None:
        self.detectors = detectors
        if not detectors:
            return
        with open(get_announcements_path(self.protocol.directory), "rb") as file:
            self.topic_levels = [level.encode() for level in json.loads(file.readline())]
        self.queue = self.queue or Outbox(any(detector.labels.metric_key for detector in detectors))
        self.buffer = bytearray(len(self.protocol.line))
        self.state_flags = bytearray(len(detectors))
        self.alarm_log.set_detectors(detectors)
        self.undecided = list(range(len(detectors)))
        self.restart_time = self.protocol.uptime_s, self.protocol.uptime_ms
        self._schedule_announcement()

    def enqueue_outcome(self, detector: "Detector", outcome: int) -> None:
        assert self.queue
        self.protocol.append_outcome(self.queue, detector, outcome)
        index = self.detectors.index(detector)
        if outcome >= 0 and index in self.undecided:
            self.undecided.remove(index)
            self.stale_decisions = self.undecided[:]
        flags = detector.algorithm.is_alarm_active + 2 * bool(detector.sensor_fault)
        if flags != self.state_flags[index] and index not in self.stale_states:
            self.stale_states.append(index)
        self.state_flags[index] = flags

    def start_session(self) -> None:
        self.in_flight.clear()
        if self.queue:
            self.queue.last_sent = self.queue.head
        self._schedule_announcement()

    def handle_birth_message(self, payload: bytes) -> None:
        """Announce the node again when Home Assistant has started."""
        if payload == b"online":
            self._schedule_announcement()

    def handle_puback(self, is_accepted: bool) -> None:
        sequence = self.in_flight.pop(0)
        if sequence > 0 and self.queue:
            self.queue.acknowledge_entries(sequence // BILLION, sequence % BILLION)
        if not is_accepted:
            self.is_rejected = True
            self.protocol.report_network_failure("login", "the broker rejected a message")
        elif sequence == _AVAILABILITY and not self.is_rejected:
            self.protocol.set_network_status("online", "")

    def send_pending(self) -> bool:
        """Give a writable client the next message. Return True if there was one."""
        queue = self.queue
        if not 0 <= ticks_diff(ticks_ms(), self.state_ticks) < _STATE_INTERVAL_MS:
            self._schedule_states()
        if len(self.in_flight) >= _MAX_IN_FLIGHT:
            return False
        if self.is_announcement_due:
            self.is_announcement_due = False
            file = open(get_announcements_path(self.protocol.directory), "rb")  # noqa: SIM115
            self.protocol.client.send_file(file)
            file.readline()  # the topic levels
        elif self.stale_states:
            index = self.stale_states.pop()
            self._publish(self._build_topic(index, b"state"), True, self._format_state(index))
        elif self.is_availability_due:
            self.is_availability_due = False
            payload = b"online" if self.detectors else b"offline"
            self._publish(self.availability_topic, True, payload, _AVAILABILITY)
        elif self.alarm_log.has_pending_message():
            self._publish_alarm_message(*self.alarm_log.pending.pop(0))
        elif queue and queue.last_sent != queue.tail:
            queue.last_sent = queue.next_slot[queue.last_sent]
            self._publish_entry(queue, queue.last_sent)
        elif self.stale_decisions:
            index = self.stale_decisions.pop()
            members = b'"decision":null,"event":"restart"'
            payload = self.format_event(index, "null", 0, *self.restart_time, members=members)
            self._publish(self._build_topic(index, b"decision"), True, payload)
        else:
            return False
        return True

    def format_event(
        self,
        index: int,
        sequence: "int | str",
        sample: int,
        uptime_s: int,
        uptime_ms: int,
        members: bytes,
    ) -> bytes:
        """Return the JSON object of `events --json`. Until SNTP answers, `age_s` gives its time."""
        protocol, detector = self.protocol, self.detectors[index]
        age_s = protocol.uptime_s - uptime_s + (protocol.uptime_ms - uptime_ms + 500) // 1000
        timestamp = 'null,"age_s":%d' % age_s
        if protocol.connection.is_clock_set:
            timestamp = '"%s"' % format_unix_time(get_unix_time() - age_s)
        text = '{"time":%s,"node":"%s","boot":"%s","design":%s,"hash":"%s",' % (
            timestamp,
            protocol.node_id,
            protocol.boot_id.decode(),
            json.dumps(detector.name),
            detector.hash,
        )
        return (text + '"sequence":%s,"sample":%d,' % (sequence, sample)).encode() + members + b"}"

    def _schedule_announcement(self) -> None:
        self.is_announcement_due = bool(self.detectors)
        self.is_availability_due, self.is_rejected = True, False
        self.stale_decisions = self.undecided[:]
        self.alarm_log.schedule_replay()
        self._schedule_states()

    def _schedule_states(self) -> None:
        self.stale_states, self.state_ticks = list(range(len(self.detectors))), ticks_ms()

    def _publish(
        self, topic: bytes, retain: bool, payload: "Any", sequence: int = _OTHER_MESSAGE
    ) -> None:
        self.protocol.client.publish_acknowledged(topic, retain, payload)
        self.in_flight.append(sequence)

    def _build_topic(self, index: int, name: bytes) -> bytes:
        return encode_field(self.protocol.base_topic + self.topic_levels[index] + b"/" + name)

    def _format_state(self, index: int) -> bytes:
        detector = self.detectors[index]
        end = self.protocol.put_state_members(self.buffer, detector)
        return ('{"hash":"%s",' % detector.hash).encode() + self.buffer[:end] + b"}"

    def _publish_alarm_message(self, subtopic: bytes, index: int, entry: "Entry | None") -> None:
        retain = subtopic != b"alarm"
        if entry:
            payload = self.format_event(*entry)
            retain = retain and self.protocol.connection.is_clock_set  # an age would go stale
        else:
            payload = b"%d" % self.alarm_log.counts[index]
        self._publish(self._build_topic(index, subtopic), retain, payload)

    def _publish_entry(self, queue: Outbox, slot: int) -> None:
        index, outcome = queue.source[slot] % EVENT_PRIORITY, queue.outcome[slot]
        members = b'"event":"restart"'
        if outcome != RESTART:
            metric_value = queue.metric_value[slot] if queue.metric_value else 0
            end = self.detectors[index].labels.put_label(self.buffer, 0, outcome, metric_value)
            members = bytes(self.buffer[:end])
        sequence = queue.billions[slot] * BILLION + queue.number[slot]
        sample = queue.sample_billions[slot] * BILLION + queue.sample_count[slot]
        entry = index, sequence, sample, queue.uptime_s[slot], queue.uptime_ms[slot] << 2, members
        payload = self.format_event(*entry)
        if outcome >= 0 or outcome == RESTART:
            self.alarm_log.add_entry(entry)
        if outcome < 0:
            self._publish(
                encode_field(self.protocol.base_topic + b"event"), False, payload, sequence
            )
            return
        self._publish(self._build_topic(index, b"decision"), True, payload, sequence)
