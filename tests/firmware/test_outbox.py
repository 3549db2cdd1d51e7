import random

import pytest

from motewatch_core.integers import BILLION
from motewatch_node import outbox as module
from motewatch_node.outbox import ALARM_PRIORITY, EVENT_PRIORITY, Outbox


def get_sequence(outbox, slot):
    return outbox.billions[slot] * BILLION + outbox.number[slot]


def list_entries_after(outbox, slot):
    entries = []
    while slot != outbox.tail:
        slot = outbox.next_slot[slot]
        entries.append((outbox.source[slot], get_sequence(outbox, slot)))
    return entries


@pytest.mark.parametrize("seed", range(10))
def test_outbox_matches_list_model(seed, monkeypatch):
    monkeypatch.setattr(module, "CAPACITY", 7)
    rng, outbox, expected = random.Random(seed), Outbox(has_metric=False), []
    outbox.number[0] = last = sent = BILLION - 1000
    for _ in range(3000):
        operation = rng.random()
        if operation < 0.7:
            if len(expected) == 7:
                expected.remove(min(expected))  # the oldest of the lowest priority
            last += 1
            expected.append((rng.choice([0, EVENT_PRIORITY, ALARM_PRIORITY]), last))
            outbox.source[outbox.append_entry()] = expected[-1][0]
        elif operation < 0.8:
            acknowledged = last - rng.randrange(-2, 20)
            outbox.acknowledge_entries(*divmod(acknowledged, BILLION))
            expected = [
                entry for entry in expected if entry[1] > acknowledged or acknowledged > last
            ]
        elif outbox.last_sent != outbox.tail:
            outbox.last_sent = outbox.next_slot[outbox.last_sent]
            sent = get_sequence(outbox, outbox.last_sent)
        assert list_entries_after(outbox, outbox.head) == expected
        assert list_entries_after(outbox, outbox.last_sent) == [
            entry for entry in expected if entry[1] > sent
        ]
        assert (outbox.count, get_sequence(outbox, outbox.tail)) == (len(expected), last)
