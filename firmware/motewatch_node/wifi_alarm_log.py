"""A Wi-Fi node's recent alarms, which it repeats because Home Assistant keeps no MQTT session."""

from micropython import const

from motewatch_core.wire import ALARM_LOG_LENGTH, ALARM_REPLAY_DELAY_S
from motewatch_node.wifi_services import ticks_diff, ticks_ms

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector

    # The detector's index, sequence number, sample count, uptime in s and ms, and label.
    Entry = tuple[int, int, int, int, int, bytes]


class AlarmLog:
    """Derives the topics `alarm_count`, `last_alarm` and `alarm` from the entries as they are sent.

    `pending` holds the messages to send, each as (subtopic, detector index, entry or None).
    """

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}  # since the boot, for each detector that raises alarms
        self.last_alarms: dict[int, Entry] = {}
        self.recent_alarms: list[Entry] = []  # of all detectors, oldest first
        self.pending: list[tuple[bytes, int, Entry | None]] = []
        self.active_indices: set[int] = set()
        self.last_sequence = 0
        self.replay_ticks: Any = None  # of a replay that is yet to be repeated

    def set_detectors(self, detectors: "list[Detector]") -> None:
        """Start a count for each detector that raises alarms. A count survives a crash."""
        for index, detector in enumerate(detectors):
            if detector.algorithm.get_evidence_percent() >= 0:
                self.counts.setdefault(index, 0)

    def add_entry(self, entry: "Entry") -> None:
        """Log a decision or a restart. An entry that is retransmitted is ignored."""
        index, sequence, label = entry[0], entry[1], entry[5]
        if sequence <= self.last_sequence or index not in self.counts:
            return
        self.last_sequence = sequence
        is_fault = label.startswith(b'"decision":"fault"')
        if is_fault and index in self.active_indices:
            return  # a test repeats "fault" for each window of one alarm
        if not (is_fault or label.startswith(b'"decision":"alarm"')):
            self.active_indices.discard(index)
            return
        self.active_indices.add(index)
        self.counts[index] += 1
        self.last_alarms[index] = entry
        self.recent_alarms.append(entry)
        if len(self.recent_alarms) > ALARM_LOG_LENGTH:
            self.recent_alarms.pop(0)
        self._queue_summary(index)
        self.pending.append((b"alarm", index, entry))

    def schedule_replay(self) -> None:
        """Repeat the whole log now, and again after ALARM_REPLAY_DELAY_S."""
        self._queue_replay()
        self.replay_ticks = ticks_ms()

    def has_pending_message(self) -> bool:
        ticks = self.replay_ticks
        if ticks is not None and ticks_diff(ticks_ms(), ticks) >= 1000 * ALARM_REPLAY_DELAY_S:
            self.replay_ticks = None
            self._queue_replay()
        return bool(self.pending)

    def _queue_replay(self) -> None:
        self.pending = []
        for index in self.counts:
            self._queue_summary(index)
        self.pending += [(b"alarm", entry[0], entry) for entry in self.recent_alarms]

    def _queue_summary(self, index: int) -> None:
        self.pending.append((b"alarm_count", index, None))
        if index in self.last_alarms:  # otherwise the broker keeps that of an earlier boot
            self.pending.append((b"last_alarm", index, self.last_alarms[index]))
