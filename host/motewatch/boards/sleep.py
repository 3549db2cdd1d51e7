"""The settings of a board that sleeps between samples."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from motewatch.common.errors import InputError

SLEEP_MODES = ("light", "deep")
MAX_RATES_HZ = {"light": 10, "deep": 0.1}
CHECK_IN_INTERVAL_S = 3600
MIN_CHECK_IN_INTERVAL_S, MAX_CHECK_IN_INTERVAL_S = 10, 86_400
STARTUP_MS = 20_000


class SleepError(InputError):
    """The designs, the board or the options do not suit the sleep mode."""


@dataclass(frozen=True)
class SleepSettings:
    """How a board sleeps.

    Attributes:
        mode: "light" keeps RAM; "deep" boots for each sample, and needs an ESP32.
        check_in_interval_s: The longest time for which the node does not report.
        startup_ms: How long it stays awake after a reset, so that `flash` can reach it.
    """

    mode: str
    check_in_interval_s: int = CHECK_IN_INTERVAL_S
    startup_ms: int = STARTUP_MS

    def __post_init__(self) -> None:
        if self.mode not in SLEEP_MODES:
            raise SleepError(f"the sleep mode must be light or deep, got {self.mode!r}")
        if not MIN_CHECK_IN_INTERVAL_S <= self.check_in_interval_s <= MAX_CHECK_IN_INTERVAL_S:
            raise SleepError(
                f"--check-in must be from {MIN_CHECK_IN_INTERVAL_S} s to 1 day,"
                f" got {self.check_in_interval_s:g} s"
            )

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()


def schedule_samplers(
    samplers: Sequence[dict[str, Any]], rates_hz: Sequence[float | None], mode: str
) -> None:
    """Make each sampler read once for each call, and give it the `period_us` between calls.

    Args:
        samplers: An image's `samplers`, which are modified.
        rates_hz: The sample rate of each design.
        mode: The sleep mode.

    Raises:
        SleepError: A rate exceeds the mode's maximum, or a sensor is read in blocks.
    """
    for sampler in samplers:
        rate_hz = rates_hz[sampler["taps"][0]["designs"][0]]
        assert rate_hz
        if rate_hz > MAX_RATES_HZ[mode]:
            raise SleepError(
                f"--sleep {mode} needs a sample rate of at most {MAX_RATES_HZ[mode]:g} Hz,"
                f" got {rate_hz:g} Hz: record and design at a lower rate"
            )
        if "driver" in sampler["sensor"]:
            raise SleepError(
                "--sleep needs a pin or a sensor file with read(): a sensor that is read in blocks"
                " stops or overflows while the board sleeps"
            )
        sampler["clock"] |= {"tick_us": (1_000_000, 0, 1), "divider": 1}
        sampler |= {"block": 1, "period_us": round(1e6 / rate_hz)}


def check_sleep_support(chip: str, mode: str) -> None:
    """Raise SleepError if deep sleep loses the state on `chip`, `sys.implementation._machine`."""
    if mode == "deep" and "RP2" in chip:
        raise SleepError(
            "--sleep deep needs an ESP32. On an RP2040 or RP2350 it draws as much as light sleep,"
            " and has no memory for the state: use --sleep light"
        )
