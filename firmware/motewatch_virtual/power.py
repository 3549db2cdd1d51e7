"""The virtual board's sleep modes and RTC memory, which behave as an ESP32's."""

import select
import sys

from motewatch_virtual import clock, feed

PWRON_RESET, DEEPSLEEP_RESET = 1, 4
RTC_MEMORY_BYTES = 2048

wake_count = 0  # from either sleep
_reset_cause = PWRON_RESET
_rtc_memory = b""


class DeepSleepReset(BaseException):
    """Unwinds the program, so that main.py runs again.

    A new interpreter for each wake would be too slow. The firmware's modules stay imported, and
    sensor files do not.
    """


class RTC:
    def memory(self, data: "bytes | None" = None) -> bytes:
        global _rtc_memory
        if data is not None:
            if len(data) > RTC_MEMORY_BYTES:
                raise ValueError("buffer too long")
            _rtc_memory = bytes(data)
        return _rtc_memory


def reset_cause() -> int:
    return _reset_cause


def lightsleep(duration_ms: int) -> None:
    """Sleep. As on an RP2, the watchdog keeps counting and Ctrl-C ends the sleep."""
    global wake_count
    clock.suspend_ms(duration_ms, is_interruptible=True)
    wake_count += 1


def deepsleep(duration_ms: int) -> None:
    """Sleep without a serial port or a watchdog, then boot."""
    global wake_count, _reset_cause
    clock.on_step = None
    clock.suspend_ms(duration_ms, is_interruptible=False)
    poller = select.poll()
    poller.register(sys.stdin, select.POLLIN)
    while poller.poll(0) and sys.stdin.buffer.read(1):
        pass
    clock.restart_ticks()
    feed.keep_cursors()
    for name in list(sys.modules):
        if name.startswith("sensor_"):
            del sys.modules[name]
    sys.path.clear()
    sys.path.extend(("", ".frozen", "/lib"))
    wake_count, _reset_cause = wake_count + 1, DEEPSLEEP_RESET
    raise DeepSleepReset
