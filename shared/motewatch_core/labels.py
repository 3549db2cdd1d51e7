"""Outcomes as text: the members of a JSON object, written into the caller's buffer."""

from motewatch_core.text_buffer import put_number, put_slice, put_text
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from array import array
    from typing import Any

# Decisions are numbered from 0 upwards, and sensor events from -1 downwards.
RECOVERED = -1
RAISED = -2
NOT_A_NUMBER = -3
SILENT = -4
STUCK = -5
OUT_OF_RANGE = -6  # stuck at code 0 or the maximum code, to which samples are clamped
_REASONS = (b"out of range", b"stuck", b"silent", b"not a number", b"raised an exception")

MAX_LABEL_BYTES = 200


class OutcomeLabels:
    """The label of each outcome of a design: the prefix, some parts of `text`, and the suffix.

    Each outcome has `part_count` indices in `parts`. Without `parts`, outcome k has part k alone.
    """

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.prefix: bytes = settings["prefix"].encode()
        self.suffix: bytes = settings["suffix"].encode()
        self.text: bytes = settings["text"].encode()
        self.starts: array[int] = settings["starts"]
        self.parts: array[int] | None = settings.get("parts")
        self.part_count: int = settings.get("part_count", 1)
        self.metric_key: bytes = settings["gauge"].encode()  # such as ',"divergence":', or empty
        self.urgent_count: int = settings["urgent"]

    def is_urgent(self, outcome: int) -> bool:
        """Return True if a full outbox should drop routine decisions before this outcome."""
        return outcome < self.urgent_count

    def put_label(self, buffer: bytearray, offset: int, outcome: int, metric_value: int) -> int:
        """Write a label, such as `"decision":"alarm"`, and return the offset after it."""
        if outcome == RECOVERED:
            return put_text(buffer, offset, b'"event":"sensor_recovered"')
        starts = self.starts
        if outcome < OUT_OF_RANGE:  # the algorithm's own events, from -8, are the last parts
            return put_slice(buffer, offset, self.text, starts[outcome + 6], starts[outcome + 7])
        if outcome < 0:
            offset = put_text(buffer, offset, b'"event":"sensor_fault","reason":"')
            return put_text(buffer, put_text(buffer, offset, _REASONS[outcome + 1]), b'"')
        offset = put_text(buffer, offset, self.prefix)
        for index in range(outcome * self.part_count, (outcome + 1) * self.part_count):
            part = self.parts[index] if self.parts else index
            offset = put_slice(buffer, offset, self.text, starts[part], starts[part + 1])
        offset = put_text(buffer, offset, self.suffix)
        if self.metric_key:
            offset = put_number(buffer, put_text(buffer, offset, self.metric_key), metric_value)
            offset = put_text(buffer, offset, b"e-3")
        return offset
