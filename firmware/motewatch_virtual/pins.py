"""The virtual board's `machine`: unconnected pins, an ADC, I2C and a watchdog and sleep modes."""

import errno
import random
import sys

from motewatch_virtual import clock
from motewatch_virtual.power import (  # noqa: F401
    DEEPSLEEP_RESET,
    PWRON_RESET,
    RTC,
    DeepSleepReset,
    deepsleep,
    lightsleep,
    reset_cause,
)

identity = b""
_levels: "dict[int | str, int]" = {}
_held_pins: "set[int | str]" = set()


def unique_id() -> bytes:
    return identity


def reset() -> None:
    """Request a power cycle from the host, with an escape sequence that terminals ignore."""
    sys.stdout.write("\x1b_reset\x1b\\")
    while True:
        clock.real.sleep_ms(100)


def soft_reset() -> None:
    reset()


class Pin:
    IN, OUT, OPEN_DRAIN, PULL_UP, PULL_DOWN = 0, 1, 2, 1, 2

    def __init__(
        self, name: "int | str", mode: int = 0, pull: "int | None" = 0, value: "int | None" = None
    ) -> None:
        if name != "LED" and not (isinstance(name, int) and 0 <= name < 49):
            raise ValueError("invalid pin")
        self.name = name
        self.value(value)

    def init(self, mode: int = 0, value: "int | None" = None, hold: bool = False) -> None:
        """As on an ESP32, `hold` latches the level until the next call."""
        _held_pins.discard(self.name)
        self.value(value)
        if hold:
            _held_pins.add(self.name)

    def value(self, level: "int | None" = None) -> int:
        if level is not None and self.name not in _held_pins:
            _levels[self.name] = int(bool(level))
        return _levels.get(self.name, 0)

    def __call__(self, level: "int | None" = None) -> int:
        return self.value(level)

    def on(self) -> None:
        self.value(1)

    def off(self) -> None:
        self.value(0)


class ADC:
    """Returns 12-bit noise around a fifth of full scale."""

    def __init__(self, pin: "Pin | int") -> None:
        pass

    def read_u16(self) -> int:
        raw = 788 + random.getrandbits(5) + random.getrandbits(5)
        return raw << 4 | raw >> 8


class I2C:
    """A bus on which no device responds."""

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def scan(self) -> "list[int]":
        return []

    def __getattr__(self, name: str) -> object:
        raise OSError(errno.ENODEV)


SoftI2C = I2C


class WDT:
    """Resets the board in any sleep that ends more than `timeout` ms after the last feed."""

    def __init__(self, timeout: int) -> None:
        self.timeout_us = 1000 * timeout
        self.feed()
        clock.on_step = self._check_timeout

    def feed(self) -> None:
        self.fed_us = clock.now_us

    def _check_timeout(self) -> None:
        if clock.now_us - self.fed_us > self.timeout_us:
            reset()
