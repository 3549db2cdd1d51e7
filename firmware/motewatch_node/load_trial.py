"""Runs staged designs without output, so that `flash` can count the samples that they miss."""

import time

from motewatch_node.node import Node
from motewatch_node.protocol import WireProtocol
from motewatch_node.sensors import stop_block_sensors
from motewatch_node.transport_serial import SerialTransport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class TrialTransport(SerialTransport):
    """Receives one command and discards all output, for the processing cost of a collector."""

    def __init__(self, command: bytes) -> None:
        super().__init__()
        self.pending_bytes = list(reversed(command))

    def read_byte(self) -> int:
        super().read_byte()
        return self.pending_bytes.pop() if self.pending_bytes else -1

    def write_bytes(self, buffer: bytearray, start: int, end: int) -> int:
        return end


def run_load_trial(
    directory: str,
    samplers: "list[dict[str, Any]]",
    command: bytes,
    duration_ms: int,
    watchdog: "Any",
) -> "tuple[int, int]":
    """Run the image in `directory` with these `samplers`, and without its alarm pin.

    Returns the number of missed samples, and the elapsed milliseconds.
    """
    node = Node(WireProtocol("trial", TrialTransport(command)))
    node.load_image(directory, {"samplers": samplers, "alarm_pin": None, "watchdog_ms": 0})
    node.watchdog = watchdog
    node.start_sampling()
    start_ticks, elapsed_ms = time.ticks_ms(), 0
    try:
        while node.samplers and elapsed_ms < duration_ms:
            node.run_iteration()
            elapsed_ms = time.ticks_diff(time.ticks_ms(), start_ticks)
    finally:
        stop_block_sensors()  # which counts a growing backlog as missed
    backlog_count = sum(sampler.clock.pop_missed_count() for sampler in node.samplers)
    return node.protocol.missed_count + backlog_count, elapsed_ms
