"""A board under a test's control: the firmware's protocol code, on CPython, behind a pty."""

import os
import select
import threading
import time
import tty
from array import array
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from motewatch_core.labels import OutcomeLabels
from motewatch_node import protocol

ALARM, CLEAR, NORMAL = range(3)

protocol.gc = SimpleNamespace(mem_free=lambda: 150_000)
protocol.time = SimpleNamespace(
    ticks_ms=lambda: int(time.monotonic() * 1000),
    ticks_us=lambda: 0,
    ticks_diff=lambda after, before: after - before,
)


class FakeDetector:
    hash, is_alarm_active, is_learning = "0123abcd", False, False
    sample_billions = sample_count = sensor_fault = metric_value = failed_read_count = 0
    last_row, evidence_percent = (0,), 0

    def get_evidence_percent(self):
        return self.evidence_percent

    def __init__(self, name):
        self.name, self.algorithm = name, self
        self.labels = OutcomeLabels(
            {"prefix": '"decision":"', "suffix": '"', "text": "alarmclearnormal", "gauge": ""}
            | {"starts": array("H", (0, 5, 10, 16)), "urgent": 2}
        )


class FakeBoard:
    """`port` is a symbolic link that exists while the board is plugged in.

    Replace `output_filter` or `input_filter` to alter the bytes in transit.
    """

    is_stalled = is_hung = False

    def __init__(self, port, node="pico", designs=("pump",)):
        self.node, self.port = node, str(port)
        self.output_filter = self.input_filter = lambda data: data
        self.lock = threading.RLock()
        self._thread = None
        self.reboot(designs)
        self.plug_in_port()

    def reboot(self, designs=("pump",)):
        with self.lock:
            self._received = bytearray()
            self.detectors = [FakeDetector(name) for name in designs]
            self.protocol = protocol.WireProtocol(self.node, self)
            self.protocol.set_detectors(self.detectors)

    def plug_in_port(self, port=None):
        self.port = str(port or self.port)
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        Path(self.port).symlink_to(os.ttyname(self._slave))
        self._plugged = True
        self._thread = threading.Thread(target=self._serve_link, daemon=True)
        self._thread.start()

    def unplug(self):
        if self._plugged:
            self._plugged = False
            self._thread.join()
            Path(self.port).unlink()
            os.close(self._master)
            os.close(self._slave)

    def emit_decisions(self, *outcomes):
        with self.lock:
            detector = self.detectors[0]
            for outcome in outcomes:
                detector.sample_count += 10
                detector.is_alarm_active = outcome == ALARM
                self.protocol.enqueue_outcome(detector, outcome)

    def write_console(self, data):
        with self.lock:
            os.write(self._master, data)

    @property
    def outbox_count(self):
        return self.protocol.outbox.count

    def read_byte(self):
        return self._received.pop(0) if self._received else -1

    def write_bytes(self, line, at, stop):
        with suppress(BlockingIOError):
            os.write(self._master, self.output_filter(bytes(line[at:stop])))
        return stop

    def _serve_link(self):
        while self._plugged:
            ready = select.select([self._master], [], [], 0.02)[0]
            with self.lock:
                if ready:
                    self._received += self.input_filter(os.read(self._master, 4096))
                while not self.is_hung and self.protocol.run_step():
                    pass


def wait_until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def read_events(collector, count, timeout_s=20):
    """Return the collector's next events, once there are at least `count`."""
    events = []

    def has_enough_events():
        events.extend(collector.news())
        return len(events) >= count

    wait_until(has_enough_events, timeout_s)
    return events


def wait_for_diagnostic(collector, expected_text):
    return wait_until(
        lambda: next((message for message in collector.remarks() if expected_text in message), None)
    )


def get_event_names(events):
    return [event.decision or event.fields["event"] for event in events]
