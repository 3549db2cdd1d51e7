"""The record type for stored decisions and events."""

import json
import time
from functools import lru_cache
from typing import Any, NamedTuple


class Event(NamedTuple):
    """A decision, or another event on a node.

    An event of the whole node has no `design`, `hash` or `sample`. An event that the collector
    generated has no `sequence`.
    """

    time: str  # ISO 8601, in UTC
    node: str
    boot: str | None
    sequence: int | None
    design: str | None
    hash: str | None
    sample: int | None
    fields_json: str

    @property
    def fields(self) -> dict[str, Any]:
        """`decision` or `event`, and its details, in the format of `replay`."""
        fields: dict[str, Any] = json.loads(self.fields_json)
        return fields

    @property
    def decision(self) -> Any:
        """Such as "alarm", a hypothesis's name or a ball's centre; None for any other event."""
        return self.fields.get("decision")

    def to_json(self, node_name: str | None = None) -> str:
        """Format as one JSON object, which has the key `node_name` only if that is given."""
        timestamp, node, boot, sequence, design, design_hash, sample, fields = self
        origin = _format_origin(node, node_name, boot, design, design_hash)
        return (
            f'{{"time": "{timestamp}", {origin},'
            f' "sequence": {"null" if sequence is None else sequence},'
            f' "sample": {"null" if sample is None else sample}, {fields[1:]}'
        )


def create_node_event(
    unix_time: float, node: str, boot: str | None, event: str, **details: object
) -> Event:
    """Return an event that the collector generates, with `details` as its fields."""
    fields = json.dumps({"event": event} | details)
    return Event(format_time(unix_time), node, boot, None, None, None, None, fields)


def format_time(unix_time: float) -> str:
    """Format as ISO 8601 with milliseconds, so that text order is time order."""
    seconds, ms = divmod(round(unix_time * 1000), 1000)
    return f"{_format_second(seconds)}.{ms:03d}Z"


@lru_cache(maxsize=64)
def _format_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(max(seconds, 0)))


@lru_cache(maxsize=4096)
def _format_origin(
    node: str, node_name: str | None, boot: str | None, design: str | None, design_hash: str | None
) -> str:
    origin = {"node": node, "node_name": node_name} if node_name else {"node": node}
    return json.dumps(origin | {"boot": boot, "design": design, "hash": design_hash})[1:-1]
