"""Outcomes that the collector has not yet acknowledged, in a fixed amount of memory."""

from array import array

from motewatch_core.integers import BILLION

CAPACITY = 257  # the newest entry is always kept, so this leaves 256 for alarms
# An entry's `source` is its detector's index plus its priority, which is 0 for a routine decision.
EVENT_PRIORITY = 0x40
ALARM_PRIORITY = 0x80


class Outbox:
    """A queue of slots, linked by `next_slot`. A slot is an index into each column.

    An entry's sequence number, counted from 1, is `billions * BILLION + number`. The slot `head`
    holds no entry, only the last acknowledged number. A full outbox drops the oldest entry of the
    lowest priority. Drops are not counted here: the collector sees them as gaps in the numbers,
    and only it knows which of those entries it had already received.
    """

    def __init__(self, has_metric: bool) -> None:
        slot_count = CAPACITY + 1
        self.next_slot = array("H", range(1, slot_count + 1))  # the free slots follow `tail`
        self.number = array("i", bytes(4 * slot_count))
        self.billions = bytearray(slot_count)
        self.sample_count = array("i", self.number)
        self.sample_billions = array("H", bytes(2 * slot_count))
        self.uptime_s = array("i", self.number)
        self.uptime_ms = bytearray(slot_count)  # divided by 4
        self.source = bytearray(slot_count)
        self.outcome = array("h", bytes(2 * slot_count))
        self.metric_value = array("i", self.number) if has_metric else None
        self.count = 0
        self.head = self.tail = self.last_sent = 0
        # All entries up to these slots have at least that priority, so the search for an entry to
        # drop never visits one twice.
        self.event_cursor = self.alarm_cursor = 0

    def append_entry(self) -> int:
        """Number a new entry, and return its slot for the caller to fill."""
        number = self.number[self.tail] + 1
        billions = self.billions[self.tail]
        if self.count == CAPACITY:
            self._drop_entry()
        self.count += 1
        self.tail = slot = self.next_slot[self.tail]
        self.number[slot] = number % BILLION
        self.billions[slot] = billions + number // BILLION
        return slot

    def acknowledge_entries(self, billions: int, number: int) -> None:
        """Remove the entries up to this sequence number, unless it is stale or not yet assigned."""
        if (
            self._compare_sequence(self.head, billions, number) > 0
            or self._compare_sequence(self.tail, billions, number) < 0
        ):
            return
        while (
            self.count and self._compare_sequence(self.next_slot[self.head], billions, number) <= 0
        ):
            slot = self.head
            self.head = self.next_slot[slot]
            self._free_slot(slot, self.head)
        self.number[self.head] = number
        self.billions[self.head] = billions

    def _compare_sequence(self, slot: int, billions: int, number: int) -> int:
        """Return a value with the sign of the slot's sequence number minus the given one."""
        return self.billions[slot] - billions or self.number[slot] - number

    def _skip_entries(self, slot: int, min_priority: int) -> int:
        """Advance from `slot` while the next entry has at least `min_priority`."""
        while slot != self.tail and self.source[self.next_slot[slot]] >= min_priority:
            slot = self.next_slot[slot]
        return slot

    def _drop_entry(self) -> None:
        next_slot = self.next_slot
        previous = self.event_cursor = self._skip_entries(self.event_cursor, EVENT_PRIORITY)
        if previous == self.tail:
            previous = self.alarm_cursor = self._skip_entries(self.alarm_cursor, ALARM_PRIORITY)
        if previous == self.tail:
            previous = self.head
        slot = next_slot[previous]
        next_slot[previous] = next_slot[slot]
        if slot == self.tail:
            self.tail = previous
        self._free_slot(slot, previous)

    def _free_slot(self, slot: int, replacement: int) -> None:
        """Free an unlinked slot, and move the cursors that are on it to `replacement`."""
        if self.last_sent == slot:
            self.last_sent = replacement
        if self.event_cursor == slot:
            self.event_cursor = replacement
        if self.alarm_cursor == slot:
            self.alarm_cursor = replacement
        self.next_slot[slot] = self.next_slot[self.tail]
        self.next_slot[self.tail] = slot
        self.count -= 1
