import json
import time

import pytest

from motewatch.collector.alarm_logs import MAX_INITIAL_AGE_S
from motewatch.collector.event_queue import EventQueue
from motewatch.collector.events import Event, create_node_event, format_time
from motewatch.collector.store import Store
from motewatch.collector.topics import Topics
from motewatch_core.wire import ALARM_LOG_LENGTH

BROKER = "broker:1883/motewatch"


@pytest.fixture
def store(db):
    with Store(db, write=True) as opened:
        yield opened


def append_decisions(store, *decisions, design="pump", age_s=0):
    """Append decisions, each with its id as its sequence number. "restart" is the node's event."""
    unix_time = time.time() - age_s
    events = [
        create_node_event(unix_time, "pico", "boot", "restart")
        if decision == "restart"
        else Event(
            format_time(unix_time), "pico", "boot", sequence, design, "0123abcd", 0,
            json.dumps({"decision": decision}),
        )
        for sequence, decision in enumerate(decisions, store.get_last_event_id() + 1)
    ]  # fmt: skip
    with store.open_transaction():
        store.append_events(events)


def create_queue(store):
    return EventQueue(store, BROKER, Topics("motewatch", "homeassistant", "collector"))


def publish_batch(queue, error=None):
    messages = []

    def publish_events(events, logs):
        for event in events:
            messages.extend(logs.process_event(event))
        if error:
            raise error

    queue.publish_batch(publish_events)
    return messages


def select_values(messages, subtopic):
    suffix = f"pump/{subtopic}"
    return [json.loads(message.payload) for message in messages if message.topic.endswith(suffix)]


def summarize_replay(store):
    """Return the count and the alarms' sequence numbers, as a new collector repeats them."""
    messages = create_queue(store).get_alarm_logs().build_replay("pico", "pump")
    (count,) = select_values(messages, "alarm_count")
    return count, [alarm["sequence"] for alarm in select_values(messages, "alarm")]


def test_consecutive_fault_windows_are_one_alarm(store):
    append_decisions(store, "normal", "fault", "fault", "normal", "fault", "restart", "fault")
    messages = publish_batch(create_queue(store))
    assert [alarm["sequence"] for alarm in select_values(messages, "alarm")] == [2, 5, 7]
    assert select_values(messages, "alarm_count") == [1, 2, 3]


def test_restart_replaces_only_a_retained_alarm(store):
    append_decisions(store, "alarm")
    append_decisions(store, "alarm", "clear", design="fan")
    append_decisions(store, 3.5, design="range")
    publish_batch(create_queue(store))
    append_decisions(store, "restart", "restart")
    (reset,) = [message for message in publish_batch(create_queue(store)) if message.retain]
    assert reset.topic == "motewatch/pico/pump/decision"
    assert json.loads(reset.payload)["decision"] is None


def test_replay_has_the_latest_alarms_and_the_count_survives_deleted_events(store):
    append_decisions(store, *["alarm"] * 40)
    publish_batch(create_queue(store))
    with store.open_transaction():
        store.connection.execute("DELETE FROM events")
    assert summarize_replay(store) == (40, list(range(41 - ALARM_LOG_LENGTH, 41)))


def test_failed_batch_is_not_counted_twice(store):
    queue = create_queue(store)
    append_decisions(store, "alarm", "clear")
    with pytest.raises(ConnectionError):
        publish_batch(queue, ConnectionError())
    assert select_values(publish_batch(queue), "alarm_count") == [1]
    assert summarize_replay(store) == (1, [1])


def test_collectors_on_one_store_share_the_count(store):
    for queue in [create_queue(store), create_queue(store)] * 2:
        append_decisions(store, "alarm")
        publish_batch(queue)
    assert summarize_replay(store) == (4, [1, 2, 3, 4])


def test_old_alarms_fire_no_event_when_a_broker_is_first_used(store):
    append_decisions(store, "alarm", "clear", age_s=MAX_INITIAL_AGE_S + 60)
    append_decisions(store, "alarm", age_s=MAX_INITIAL_AGE_S - 60)
    messages = publish_batch(create_queue(store))
    assert [alarm["sequence"] for alarm in select_values(messages, "alarm")] == [3]
    assert summarize_replay(store) == (2, [3])


def test_alarm_that_an_earlier_release_published_is_counted_and_reset(store):
    append_decisions(store, "alarm", "clear", "alarm", age_s=2 * MAX_INITIAL_AGE_S)
    with store.open_transaction():
        store.save_published_id(BROKER, 3)
    append_decisions(store, "restart")
    (reset,) = select_values(publish_batch(create_queue(store)), "decision")
    assert reset["decision"] is None
    assert summarize_replay(store) == (2, [])
