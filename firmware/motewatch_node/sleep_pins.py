"""Keeps an output's level while the chip sleeps."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def hold_output(pin: "Any", level: bool, is_held: bool) -> None:
    """Drive `pin` to `level`, and latch or release its pad. An RP2's outputs need no latch."""
    if sys.platform == "rp2":
        pin.value(level)
        return
    pin.init(pin.OUT, value=level, hold=is_held)
    if sys.platform == "esp32":
        # Later chips lack this function, and latch each pad in deep sleep without it.
        getattr(__import__("esp32"), "gpio_deep_sleep_hold", bool)(is_held)
