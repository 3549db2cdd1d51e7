"""The protocol's state as JSON: the boot id, undelivered entries and the alarm log."""

import json

from micropython import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.outbox import Outbox


def encode_delivery_state(protocol: "Any") -> bytes:
    """Return what `protocol` needs to continue the same boot after deep sleep."""
    state = [
        protocol.boot_id.decode(),
        protocol.error_count,
        protocol.error.decode(),
        _list_entries(protocol.outbox),
    ]
    if publisher := getattr(protocol, "publisher", None):
        log = publisher.alarm_log
        state += [
            _list_entries(publisher.queue),
            publisher.undecided,
            publisher.restart_time,
            log.last_sequence,
            sorted(log.counts.items()),
            sorted(log.active_indices),
            [entry[:5] + (entry[5].decode(),) for entry in sorted(log.last_alarms.values())],
            [entry[:5] + (entry[5].decode(),) for entry in log.recent_alarms],
        ]
    return json.dumps(state, separators=(",", ":")).encode()


def restore_delivery_state(protocol: "Any", detectors: "list[Detector]", data: bytes) -> None:
    """Give a new `protocol` its `detectors` and the result of `encode_delivery_state`."""
    state = json.loads(data)
    protocol.boot_id, protocol.error_count = state[0].encode(), state[1]
    protocol.error = state[2].encode()
    protocol.set_detectors(detectors)
    _restore_entries(protocol.outbox, state[3])
    if publisher := getattr(protocol, "publisher", None):
        log = publisher.alarm_log
        _restore_entries(publisher.queue, state[4])
        publisher.undecided, publisher.restart_time, log.last_sequence = state[5:8]
        log.counts, log.active_indices = dict(state[8]), set(state[9])
        last_alarms, log.recent_alarms = (
            [tuple(entry[:5]) + (entry[5].encode(),) for entry in entries] for entries in state[10:]
        )
        log.last_alarms = {entry[0]: entry for entry in last_alarms}


def _list_columns(outbox: "Outbox") -> "list[Any]":
    columns = [
        outbox.number,
        outbox.billions,
        outbox.sample_count,
        outbox.sample_billions,
        outbox.uptime_s,
        outbox.uptime_ms,
        outbox.source,
        outbox.outcome,
    ]
    return columns + [outbox.metric_value] if outbox.metric_value else columns


def _list_entries(outbox: "Outbox") -> "list[list[int]]":
    """Return the last acknowledged sequence number, then each entry's row."""
    columns, slot = _list_columns(outbox), outbox.head
    rows = [[outbox.number[slot], outbox.billions[slot]]]
    while slot != outbox.tail:
        slot = outbox.next_slot[slot]
        rows.append([column[slot] for column in columns])
    return rows


def _restore_entries(outbox: "Outbox", rows: "list[list[int]]") -> None:
    columns = _list_columns(outbox)
    for row_index, row in enumerate(rows):
        slot = outbox.append_entry() if row_index else outbox.head
        for column_index, value in enumerate(row):
            columns[column_index][slot] = value
