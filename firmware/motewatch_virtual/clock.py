"""The virtual board's `time`. It advances only in sleeps, so host load misses no deadline."""

import sys
import time as real

from motewatch_virtual import speed_meter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

TICKS_MASK = 0x3FFFFFFF
STEP_US = 5000  # the minimum real time between the real sleeps that limit the speed
SUSPEND_STEP_US = 50_000  # of real time, between polls for Ctrl-C in a low-power sleep
BUSY_WAIT_READ_COUNT = 100  # clock reads without a sleep, after which time advances
MAX_OUTBOX_COUNT = 128  # above it, time stops until the collector catches up
COLLECTOR_TIMEOUT_MS = 1000  # of real time

gmtime, localtime, time = real.gmtime, real.localtime, real.time
now_us = 0
speed = 1.0
sleep_speed = 1.0  # of a node that sleeps; awake, it must wait for its peers in real time
_epoch_us = real.time_ns() // 1000
interrupt_pipe: "Any" = None  # the host writes a byte to it for Ctrl-C
on_step: "Callable[[], None] | None" = None
_read_count = _next_step_us = _virtual_origin_us = _real_origin_us = 0
_timed_out_sequence = -1  # the last acknowledged number when the collector timed out


def set_speed(factor: float) -> None:
    """Run `factor` times faster than real time; 0 means no limit."""
    global speed, _virtual_origin_us, _real_origin_us, _next_step_us
    speed = factor
    _virtual_origin_us = _next_step_us = now_us
    _real_origin_us = real.ticks_us()


def sleep_us(us: int) -> None:
    global now_us, _read_count, _next_step_us, sleep_speed
    now_us += max(us, 0)
    _read_count = 0
    if now_us >= _next_step_us:
        _next_step_us = now_us + int(STEP_US * min(speed or 1, 1))
        if speed != 1 and "motewatch_node.sleep_node" in sys.modules:
            sleep_speed = speed
            set_speed(1)
        _poll_interrupt()
        _wait_for_collector()
        if on_step:
            on_step()
        if speed:
            speed_meter.record_step(now_us, speed)
            due_us = _real_origin_us + int((now_us - _virtual_origin_us) / speed)
            if (early_us := due_us - real.ticks_us()) > STEP_US // 2:
                real.sleep_us(early_us)


def suspend_ms(duration_ms: int, is_interruptible: bool) -> None:
    """Let `duration_ms` elapse at `sleep_speed`. Discard any Ctrl-C unless `is_interruptible`."""
    global now_us, _read_count
    end_us, _read_count = now_us + 1000 * duration_ms, 0
    while now_us < end_us:
        step_us = end_us - now_us
        if sleep_speed:
            step_us = min(step_us, max(int(SUSPEND_STEP_US * sleep_speed), 1))
            real.sleep_us(int(step_us / sleep_speed))
        now_us += step_us
        if on_step:
            on_step()
        if interrupt_pipe.read(1) and is_interruptible:
            raise KeyboardInterrupt
    set_speed(speed)


def restart_ticks() -> None:
    """Reset the tick counters, as a boot does. `time_ns` continues."""
    global now_us, _epoch_us
    now_us, _epoch_us = 0, _epoch_us + now_us
    set_speed(speed)


def time_ns() -> int:
    return 1000 * (_epoch_us + now_us)


def _poll_interrupt() -> None:
    if interrupt_pipe and interrupt_pipe.read(1):
        raise KeyboardInterrupt


def _wait_for_collector() -> None:
    """Prevent an outbox overflow that only the speed of virtual time would cause."""
    global _timed_out_sequence, _read_count
    node = getattr(sys.modules.get("motewatch_node.node"), "running", None)
    protocol = getattr(node, "protocol", None)
    outbox = protocol and protocol.outbox
    if not (protocol and outbox) or outbox.number[outbox.head] == _timed_out_sequence:
        return
    if not outbox.count < len(outbox.number) - 1:  # full: the timeout has already passed
        return
    start_ticks = real.ticks_ms()
    while outbox.count > MAX_OUTBOX_COUNT:
        if real.ticks_ms() - start_ticks > COLLECTOR_TIMEOUT_MS:
            _timed_out_sequence = outbox.number[outbox.head]
            return
        if not protocol.run_step():
            _poll_interrupt()
            real.sleep_ms(1)
        _read_count = 0


def sleep_ms(ms: int) -> None:
    sleep_us(1000 * ms)


def sleep(seconds: float) -> None:
    sleep_us(int(1e6 * seconds))


def _read_time_us() -> int:
    global now_us, _read_count
    _read_count += 1
    if _read_count > BUSY_WAIT_READ_COUNT:
        now_us += 1
    return now_us


def ticks_us() -> int:
    return _read_time_us() & TICKS_MASK


def ticks_ms() -> int:
    return _read_time_us() // 1000 & TICKS_MASK


def ticks_add(ticks: int, delta: int) -> int:
    return (ticks + delta) & TICKS_MASK


def ticks_diff(later: int, earlier: int) -> int:
    half_period = TICKS_MASK // 2 + 1
    return ((later - earlier + half_period) & TICKS_MASK) - half_period


ticks_cpu = ticks_us
