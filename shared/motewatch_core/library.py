"""A detector for a user's own program: samples in the user's units in, events out.

`blocks` and `saved_state` are imported on first use, to save memory in programs that need neither.
"""

import json
from array import array

from motewatch_core import native
from motewatch_core.detector import Detector
from motewatch_core.integers import BILLION
from motewatch_core.labels import MAX_LABEL_BYTES, NOT_A_NUMBER, RECOVERED
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from motewatch_core.labels import OutcomeLabels
    from motewatch_core.native import KernelLoader

_MAX_CAPACITY = const(1 << 20)
_NUMBER_TYPES = (int, float, bool)


def decode_label(labels: "OutcomeLabels", outcome: int, metric_value: int) -> "dict[str, Any]":
    """Return an outcome's fields, as a board sends them."""
    buffer = bytearray(MAX_LABEL_BYTES)
    end = labels.put_label(buffer, 0, outcome, metric_value)
    fields: dict[str, Any] = json.loads(b"{" + buffer[:end] + b"}")
    return fields


class Event:
    """A decision or a sensor event.

    Attributes:
        outcome: the index of a decision, or a negative sensor event of `labels`.
        ends_sensor_fault: whether the sensor recovered at this sample.
    """

    def __init__(self, labels: "OutcomeLabels") -> None:
        self.labels = labels
        self.outcome = self.metric_value = self.sample_billions = self.sample_count = 0
        self.ends_sensor_fault = False

    @property
    def sample(self) -> int:
        """The number of valid samples up to the event."""
        return self.sample_billions * BILLION + self.sample_count

    @property
    def fields(self) -> "dict[str, Any]":
        """A new dictionary, such as {"decision": "alarm", "direction": "rise"}."""
        return decode_label(self.labels, self.outcome, self.metric_value)

    @property
    def decision(self) -> "Any":
        """Such as "alarm", "clear", a state's name or an estimate; None for a sensor event."""
        return self.fields.get("decision")

    def __repr__(self) -> str:
        return "Event(sample=%d, fields=%r)" % (self.sample, self.fields)


class SampleDetector(Detector):
    """A detector that also quantizes samples, returns events, and saves its state.

    `load_detector` builds one. If `on_outcome` is given, it takes the place of returned events.
    """

    def __init__(
        self,
        config: "dict[str, Any]",
        capacity: int,
        on_outcome: "Callable[[Detector, int], None] | None" = None,
        load_kernels: "KernelLoader" = native.load_kernels,
    ) -> None:
        if not 1 <= capacity <= _MAX_CAPACITY:
            raise ValueError("capacity must be from 1 to %d, got %d" % (_MAX_CAPACITY, capacity))
        # Not `super`: the linker moves this method out of its class.
        Detector.__init__(self, config, on_outcome or self._record_event, capacity, load_kernels)
        self.rate_hz: float | None = config["rate_hz"]
        self.codes = array("H", bytes(2 * capacity * self.channel_count))
        self.block_reader: Any = None
        self.reused_event = Event(self.labels)
        self.event: Event | None = None  # the latest of this call
        self.events: Sequence[Event] | None = None  # those of this call, in `update_block`

    def get_evidence_percent(self) -> int:
        """Return 0 to 99 as an alarm nears, 100 during one, or -1 if the design has no alarm."""
        self.flush_samples()
        return self.algorithm.get_evidence_percent()

    def update_sample(self, value: "Any") -> "Event | None":
        """Process one sample, and return its event, or None if there is none.

        So that this allocates nothing, the next call reuses the event: keep its `fields`.

        Args:
            value: a number, or a sequence with one for each channel, in the design's units. None,
                NaN, infinity and the design's missing values are failed reads.

        Raises:
            ValueError: `value` has the wrong number of channels. The state is unchanged.
        """
        self.event = self.events = None
        if self.quantize_sample(value, 0):
            self.feed(self.codes, 1)
        else:
            self.report_sensor_fault(NOT_A_NUMBER)
        return self.event

    def update_block(self, values: "Sequence[Any]") -> "Sequence[Event]":
        """Process any number of samples, and return their events, which the caller may keep.

        Args:
            values: samples as `update_sample` takes them, or an `array` of interleaved channels.

        Raises:
            ValueError: a sample has the wrong number of channels.
        """
        self.flush_samples()
        self.event, self.events = None, ()
        if not self.block_reader:
            self.block_reader = native.import_module("blocks").BlockReader(self)
        self.block_reader.process_values(values)
        return self.events

    def save_state(self) -> bytes:
        """Return all that the detector has accumulated, for `restore_state`."""
        self.flush_samples()
        data: bytes = native.import_module("saved_state").encode_state(self)
        return data

    def restore_state(self, data: bytes) -> None:
        """Continue from the result of `save_state`, as if there had been no interruption.

        Raises:
            ValueError: `data` is damaged, or is from another design. The state is unchanged.
        """
        self.flush_samples()
        native.import_module("saved_state").decode_state(self, data)

    def quantize_sample(self, value: "Any", row: int) -> bool:
        """Put a sample's codes in a row of `codes`. Return False for a failed read."""
        if self.channel_count > 1 or not isinstance(value, _NUMBER_TYPES):
            return self._quantize_sequence(value, row)  # apart, as its frame is on the heap
        if (code := self.quantizer.quantize(value, 0)) >= 0:
            self.codes[row] = code
        return code >= 0

    def _quantize_sequence(self, value: "Any", row: int) -> bool:
        channel_count = self.channel_count
        if value is None:
            return False
        try:
            length = len(value)
        except TypeError:  # a number, perhaps of another type, such as numpy's
            if value != value:
                return False
            length, value = 1, (float(value),)
        if length != channel_count:
            raise ValueError("a sample must have %d values, got %d" % (channel_count, length))
        for channel in range(channel_count):
            if (code := self.quantizer.quantize(value[channel], channel)) < 0:
                return False
            self.codes[row * channel_count + channel] = code
        return True

    def _record_event(self, _: Detector, outcome: int) -> None:
        previous = self.event
        ends_sensor_fault = outcome == RECOVERED or (
            previous is not None
            and previous.outcome == RECOVERED
            and previous.sample_count == self.sample_count
        )
        if self.events is None:
            event = self.reused_event
        else:
            event = Event(self.labels)
            self.events = self.events or []
            self.events.append(event)  # type: ignore[attr-defined]
        event.outcome, event.metric_value = outcome, self.algorithm.metric_value
        event.sample_billions, event.sample_count = self.sample_billions, self.sample_count
        event.ends_sensor_fault = ends_sensor_fault
        self.event = event
