"""The stored events that are waiting for an MQTT broker."""

from collections.abc import Callable
from contextlib import suppress

from motewatch.collector.alarm_logs import AlarmLogs
from motewatch.collector.database import StoreError
from motewatch.collector.events import Event
from motewatch.collector.store import Store
from motewatch.collector.topics import Topics, compute_short_hash

BATCH_EVENTS = 500  # between two writes of the published id


class EventQueue:
    """The events that one broker has not acknowledged, shared by all collectors on the store.

    A lock is held from reading the published id until saving it, so only one of them publishes a
    batch. After a rotation, the old files stay open until their events are published.
    """

    def __init__(self, store: Store, broker_name: str, topics: Topics) -> None:
        self.stores = [store]  # oldest first; event ids continue from one to the next
        self.lock = store.create_lock(f"lock-broker-{compute_short_hash(broker_name)}")
        self._broker_name, self._topics = broker_name, topics
        self._unsaved_id = 0  # published, but not yet recorded in the store
        self._alarm_logs: AlarmLogs | None = None
        self._alarm_logs_id: int | None = None  # the last event that they include

    def count_pending(self) -> int:
        return self.stores[-1].get_last_event_id() - self._get_published_id()

    def get_alarm_logs(self) -> AlarmLogs:
        """Return the logs up to the published id, which another collector may have advanced."""
        published_id = self._get_published_id()
        if not self._alarm_logs or self._alarm_logs_id != published_id:
            self._alarm_logs = AlarmLogs(self.stores[-1], self._broker_name, self._topics)
            self._alarm_logs.initialize_logs(published_id)
            self._alarm_logs_id = published_id
        self._alarm_logs.store = self.stores[-1]
        return self._alarm_logs

    def publish_batch(self, publish_events: Callable[[list[Event], AlarmLogs], None]) -> bool:
        """Publish the next events, if no other collector is doing so. Return True if any were.

        `publish_events` must return only when the broker has acknowledged them.
        """
        rotated_count = len(self.stores) - 1  # read first: the collector's thread may append
        if not self._unsaved_id and self.count_pending() <= 0:
            del self.stores[:rotated_count]
            return False
        if self.stores[-1].is_moved or not self.lock.try_acquire():
            return False
        try:
            published_id = self._get_published_id()
            while len(self.stores) > 1 and self.stores[0].get_last_event_id() <= published_id:
                del self.stores[0]
            store = self.stores[0]
            last_id = store.get_last_event_id()
            # If the remaining events were deleted, skip their ids.
            event_ids = store.find_event_ids(published_id, BATCH_EVENTS) or range(
                published_id + 1, last_id + 1
            )
            events, alarm_logs = store.read_events(event_ids), self.get_alarm_logs()
            with alarm_logs.roll_back_on_error({event.node for event in events}):
                publish_events(events, alarm_logs)
            self._alarm_logs_id = self._unsaved_id = max(published_id, event_ids.stop - 1)
            store = alarm_logs.store = self.stores[-1]
            with suppress(StoreError):  # keep the lock, and retry with the next batch
                with store.open_transaction():
                    store.save_published_id(self._broker_name, self._unsaved_id)
                    alarm_logs.save_logs()
                alarm_logs.mark_saved()
                self._unsaved_id = 0
            return bool(event_ids)
        finally:
            if not self._unsaved_id:
                self.lock.release()

    def _get_published_id(self) -> int:
        return max(self._unsaved_id, self.stores[-1].get_published_id(self._broker_name))
