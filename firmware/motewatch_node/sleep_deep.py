"""Deep sleep: each wake is a boot that restores the node's state from RTC memory."""

import json
import time

import machine
from micropython import const

from motewatch_core import native
from motewatch_core.saved_state import decode_state, encode_state
from motewatch_node.node import create_protocol
from motewatch_node.protocol import WireProtocol
from motewatch_node.sample_clock import kernels
from motewatch_node.sleep_memory import SleepMemory
from motewatch_node.sleep_node import SleepNode

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.transport_serial import SerialTransport

_MIN_DEEP_SLEEP_MS = const(3000)  # a boot would take much of a shorter sleep
_SCHEDULE_FIELDS = (
    "deadlines_us",
    "check_in_time_ms",
    "retry_ms",
    "batch_count",
    "urgent_outcomes",
)


class DeepSleepNode(SleepNode):
    """Loads the outboxes and the network only in a wake that has an outcome or a check-in.

    Until then `protocol` is a WireProtocol without detectors, which keeps the uptime.
    The saved sections are the schedule, each detector's state, and last the delivery state.
    """

    def __init__(
        self, directory: str, transport: "SerialTransport", settings: "dict[str, Any]"
    ) -> None:
        self.directory, self.transport = directory, transport
        self.memory = SleepMemory(directory)
        is_wake = machine.reset_cause() == machine.DEEPSLEEP_RESET
        self.sections = self.memory.load_sections() if is_wake else []
        self.is_protocol_loaded = not self.sections
        super().__init__(
            WireProtocol("", transport) if self.sections else create_protocol(directory, transport),
            settings,
        )

    def load_image(self, directory: str, overrides: "dict[str, Any] | None" = None) -> None:
        """Load without the base class's garbage collections: no kernel is compiled here."""
        self._build_designs(directory, overrides)

    def start_sampling(self) -> None:
        if self.is_protocol_loaded:  # after a reset or a crash
            super().start_sampling()
            return
        schedule = json.loads(self.sections[0])
        protocol = self.protocol
        rtc_time_ms, uptime_ms, protocol.missed_count, empty_counts = schedule[:4]
        # `ticks_ms` restarts at a wake, but the real-time clock runs on.
        uptime_ms += max(time.time_ns() // 1_000_000 - rtc_time_ms, 0)
        protocol.uptime_s, protocol.uptime_ms = divmod(uptime_ms, 1000)
        protocol.ticks = time.ticks_ms()
        for index, name in enumerate(_SCHEDULE_FIELDS):
            setattr(self, name, schedule[4 + index])
        for index, sampler in enumerate(self.samplers):
            sampler.clock.state[kernels.EMPTY_COUNT] = empty_counts[index]
        for index, detector in enumerate(self.detectors):
            decode_state(detector, self.sections[1 + index])
        self.is_startup = False
        self._set_alarm_output(False)
        if self.watchdog_ms:
            self.watchdog = machine.WDT(timeout=self.watchdog_ms)

    def _load_protocol(self) -> None:
        """Replace the placeholder by the node's protocol, as it was before the sleep."""
        if self.is_protocol_loaded:
            return
        placeholder = self.protocol
        self.protocol = protocol = create_protocol(self.directory, self.transport)
        self.is_protocol_loaded = True
        for name in ("uptime_s", "uptime_ms", "ticks", "missed_count", "firmware"):
            setattr(protocol, name, getattr(placeholder, name))
        self._announce_interval()
        if self.detectors:  # otherwise the image did not load, and this is a new boot
            _import_delivery().restore_delivery_state(protocol, self.detectors, self.sections[-1])
        protocol.measure_heap()
        if placeholder.error_count:
            protocol.report_error(json.loads(placeholder.error))

    def _handle_outcome(self, detector: "Detector", outcome: int) -> None:
        self._load_protocol()
        super()._handle_outcome(detector, outcome)

    def _start_check_in(self, now_ms: int) -> None:
        self._load_protocol()
        super()._start_check_in(now_ms)

    def _enter_sleep(self, duration_ms: int) -> None:
        if duration_ms >= _MIN_DEEP_SLEEP_MS:
            wake_time_ms = self._get_uptime_ms() + duration_ms
            try:
                self._save_state()
            except (OSError, MemoryError):  # the flash or the heap is full; light sleep keeps RAM
                pass
            else:
                self._set_alarm_output(True)
                machine.deepsleep(max(wake_time_ms - self._get_uptime_ms(), 1))
        super()._enter_sleep(duration_ms)

    def _save_state(self) -> None:
        protocol = self.protocol
        if self.is_protocol_loaded:
            delivery_state = _import_delivery().encode_delivery_state(protocol)
        else:
            delivery_state = self.sections[-1]
        schedule: list[Any] = [
            time.time_ns() // 1_000_000,
            self._get_uptime_ms(),
            protocol.missed_count,
            [sampler.clock.state[kernels.EMPTY_COUNT] for sampler in self.samplers],
        ]
        schedule += [getattr(self, name) for name in _SCHEDULE_FIELDS]
        states = [encode_state(detector) for detector in self.detectors]
        self.memory.save_sections([json.dumps(schedule).encode()] + states + [delivery_state])


def _import_delivery() -> "Any":
    return native.import_module("sleep_delivery", "motewatch_node")
