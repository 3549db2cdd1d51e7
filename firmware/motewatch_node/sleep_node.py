"""A node that sleeps between samples. Only a node with a sleep.json has the sleep_ modules."""

import json

import machine
from micropython import const

from motewatch_core import native
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_node.node import Node, create_protocol
from motewatch_node.sample_clock import SensorExhausted
from motewatch_node.sleep_pins import hold_output

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.detector import Detector
    from motewatch_node.transport_serial import SerialTransport

_MAX_SLEEP_MS = const(3_600_000)  # an RP2040's limit is 71 minutes
_WATCHDOG_MARGIN_MS = const(2000)
_MIN_RETRY_MS = const(30_000)  # after a check-in that left entries undelivered; it doubles
_MAX_BATCH_COUNT = const(96)  # entries that start a check-in, well within the outbox


def create_sleep_node(directory: str, transport: "SerialTransport") -> "SleepNode":
    """Return the node for the sleep mode in `directory`/sleep.json."""
    with open(directory + "/sleep.json") as file:
        settings = json.load(file)
    node: SleepNode
    if settings["mode"] == "deep":
        module = native.import_module("sleep_deep", "motewatch_node")
        node = module.DeepSleepNode(directory, transport, settings)
    else:
        node = SleepNode(create_protocol(directory, transport), settings)
    return node


class SleepNode(Node):
    """Light-sleeps until the next sample or check-in. Samples continue during a check-in.

    Every time is the protocol's uptime, which includes the time asleep.
    """

    def __init__(self, protocol: "Any", settings: "dict[str, Any]") -> None:
        super().__init__(protocol)
        self.settings = settings
        self.periods_us: list[int] = []  # of each sampler, as are the deadlines
        self.deadlines_us: list[int] = []
        self.check_in: Any = None  # the one in progress
        self.check_in_time_ms = 0  # when the next is due
        self.retry_ms = _MIN_RETRY_MS
        self.batch_count = 0  # entries since the last check-in
        self.urgent_outcomes: list[int] = []  # each detector's last decision if urgent, else -1
        self.is_startup = True

    def _build_designs(self, directory: str, overrides: "dict[str, Any] | None") -> "Any":
        contents = super()._build_designs(directory, overrides)
        self.periods_us = [settings["period_us"] for settings in contents["samplers"]]
        self.urgent_outcomes = [-1] * len(self.detectors)
        return contents

    def start_sampling(self) -> None:
        self._announce_interval()
        super().start_sampling()
        self._set_alarm_output(False)
        self.deadlines_us = [1000 * self._get_uptime_ms()] * len(self.samplers)
        self.check_in_time_ms, self.is_startup = 0, True

    def run_iteration(self) -> None:
        """Take the samples that are due, then run a step of a check-in, or sleep."""
        if self.watchdog:
            self.watchdog.feed()
        self._take_due_samples()
        now_ms = self._get_uptime_ms()
        if not self.check_in and (now_ms >= self.check_in_time_ms or not self.samplers):
            self._start_check_in(now_ms)
        if not self.check_in:
            wake_time_ms = min(self.check_in_time_ms, (min(self.deadlines_us) + 999) // 1000)
            if wake_time_ms > now_ms:
                self._enter_sleep(wake_time_ms - now_ms)
        # Without samplers, as after a crash or during an update, the node stays reachable.
        elif not self.check_in.run_step(now_ms) and self.samplers:
            self._end_check_in(now_ms)

    def _get_uptime_ms(self) -> int:
        protocol = self.protocol
        protocol._update_uptime()
        return 1000 * protocol.uptime_s + protocol.uptime_ms

    def _announce_interval(self) -> None:
        """Add `check_in` to the constant members of the heartbeat."""
        member = b',"check_in":%d' % self.settings["check_in_interval_s"]
        self.protocol.firmware += member
        self.protocol.max_status_bytes = type(self.protocol).max_status_bytes + len(member)

    def _take_due_samples(self) -> None:
        """Take one sample for each deadline that has passed, and count the periods skipped."""
        for index, sampler in enumerate(self.samplers):
            late_us = 1000 * self._get_uptime_ms() - self.deadlines_us[index]
            if late_us < 0:
                continue
            missed_count = late_us // self.periods_us[index]
            self.deadlines_us[index] += (missed_count + 1) * self.periods_us[index]
            protocol = self.protocol
            protocol.missed_count = min(protocol.missed_count + missed_count, MAX_SMALL_INT)
            sampler.clock.reset_deadline()
            try:
                sampler.take_samples(True)
            except SensorExhausted:
                for column in (self.samplers, self.deadlines_us, self.periods_us):
                    column.pop(index)
                return

    def _handle_outcome(self, detector: "Detector", outcome: int) -> None:
        """Also make a check-in due for an event, or when an alarm starts or ends."""
        super()._handle_outcome(detector, outcome)
        self.batch_count += 1
        is_event = outcome < 0
        if not is_event:
            index = self.detectors.index(detector)
            urgent_outcome = outcome if detector.labels.is_urgent(outcome) else -1
            is_event = urgent_outcome != self.urgent_outcomes[index]
            self.urgent_outcomes[index] = urgent_outcome
        if is_event:
            self.retry_ms = _MIN_RETRY_MS
        if is_event or self.batch_count >= _MAX_BATCH_COUNT:
            self.check_in_time_ms = 0

    def _start_check_in(self, now_ms: int) -> None:
        from motewatch_node.sleep_check_in import CheckIn  # most wakes from deep sleep need none

        self.check_in = CheckIn(self, now_ms)
        if self.is_startup:
            self.check_in.extend_for_host(self.settings["startup_ms"])

    def _end_check_in(self, now_ms: int) -> None:
        delay_ms = 1000 * self.settings["check_in_interval_s"]
        if self.check_in.is_delivered:
            self.retry_ms = _MIN_RETRY_MS
        else:
            delay_ms = min(delay_ms, self.retry_ms)
            self.retry_ms = 2 * delay_ms
        self.check_in.close()
        self.check_in, self.is_startup = None, False
        self.check_in_time_ms, self.batch_count = now_ms + delay_ms, 0

    def _set_alarm_output(self, is_held: bool) -> None:
        if self.alarm_pin:
            level = any(detector.algorithm.is_alarm_active for detector in self.detectors)
            hold_output(self.alarm_pin, level, is_held)

    def _enter_sleep(self, duration_ms: int) -> None:
        """Sleep for at most `duration_ms`: USB activity can end an RP2's sleep early."""
        # An RP2's watchdog keeps counting.
        limit_ms = self.watchdog_ms - _WATCHDOG_MARGIN_MS if self.watchdog else _MAX_SLEEP_MS
        self._set_alarm_output(True)
        try:
            machine.lightsleep(min(duration_ms, limit_ms))
        finally:
            self._set_alarm_output(False)
        # The serial input may hold a Ctrl-C.
        while self.protocol.run_step() and 1000 * self._get_uptime_ms() < min(self.deadlines_us):
            pass
