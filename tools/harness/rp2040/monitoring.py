"""Runs a design on the emulated Pico, and measures the processor's load."""

import json
import math
from dataclasses import dataclass
from typing import Any

import serial

from motewatch.boards.bundle import Bundle
from motewatch.boards.firmware import link_script
from motewatch.playback.player import Decision
from motewatch.transport import frames
from motewatch_core import wire
from tools.harness.rp2040.board import EmulatedPico

SYSTEM_CLOCK_HZ = 125e6
POLL_INTERVAL_S = 0.1
READ_BYTES = 4096
# These are emulated time, unlike a collector's timers, which would flood a slow emulator.
HEARTBEAT_INTERVAL_S = 1
START_TIMEOUT_S = 5
MAX_LAG_S = 0.1

# After the iteration that starts the sensor, any allocation is a crash, which the node reports.
# The restart after an overflow may allocate, so the lock ends there.
_LOCK_HEAP_CODE = """
from motewatch_node.node import Node
run_iteration = Node.run_iteration
def run_with_locked_heap(node):
    if not node.samplers:
        return run_iteration(node)
    Node.run_iteration = run_iteration
    run_iteration(node)
    node.protocol.transport.write_bytes(b"", 0, 0)  # a poll object allocates at its first use
    micropython.alloc_emergency_exception_buf(256)
    micropython.heap_lock()
    try:
        while True:
            run_iteration(node)
            if not node.samplers[0].clock.is_started:
                break
    finally:
        micropython.heap_unlock()
Node.run_iteration = run_with_locked_heap
main(directory)
"""


@dataclass(frozen=True)
class MonitoringResult:
    """What the board reported, and the fraction of the time that the processor was awake."""

    decisions: list[Decision]
    missed_count: int
    load: float


def run_monitor(bundle: Bundle, row_count: int, **board_options: Any) -> MonitoringResult:
    """Boot `bundle` with the flash-cache model and a locked heap, and collect `row_count` rows."""
    files = bundle.build_files()
    lock_code = link_script(_LOCK_HEAP_CODE).encode()
    files["main.py"] = files["main.py"].replace(b"main(directory)\n", lock_code)
    reader, decisions = frames.FrameReader(), []
    heartbeat, sample_count, request_time_s = None, 0, math.inf
    with (
        EmulatedPico(files=files, model_flash_cache=True, **board_options) as board,
        serial.Serial(board.port, timeout=POLL_INTERVAL_S) as port,
    ):
        first_status = final_token = None
        end_time_s = START_TIMEOUT_S
        while final_token is None or not heartbeat or heartbeat.token != final_token:
            status = board.get_status()
            if not first_status and (
                any(status.conversion_counts) or status.accelerometer_row_count
            ):
                first_status, request_time_s = status, status.time_s
                end_time_s = status.time_s + row_count / bundle.signals[0].rate_hz + MAX_LAG_S
            if status.time_s > end_time_s + START_TIMEOUT_S:
                raise TimeoutError(f"no heartbeat after sample {sample_count}")
            if final_token is None and status.time_s >= min(request_time_s, end_time_s):
                request_time_s = status.time_s + HEARTBEAT_INTERVAL_S
                token = round(1000 * status.time_s)
                final_token = token if status.time_s >= end_time_s else None
                port.write(frames.build_command(wire.REQUEST_HEARTBEAT, frames.NO_BOOT, token))
            for frame in reader.feed(port.read(READ_BYTES)):
                if isinstance(frame, frames.Heartbeat):
                    heartbeat = frame
                elif isinstance(frame, frames.State):
                    sample_count = frame.sample
                elif isinstance(frame, frames.Entry) and frame.sample <= row_count:
                    decisions.append(Decision(frame.sample, json.loads(frame.fields)))
            if heartbeat and heartbeat.errors:
                raise RuntimeError(f"the board reported an error: {heartbeat.error}")
    assert first_status, "the sensor did not start"
    cycle_count = status.cycle_count - first_status.cycle_count
    load = cycle_count / (status.time_s - first_status.time_s) / SYSTEM_CLOCK_HZ
    return MonitoringResult(decisions, heartbeat.missed, load)
