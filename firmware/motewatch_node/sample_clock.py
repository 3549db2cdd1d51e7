"""Drift-free sample deadlines, from 100 kHz to one sample a day."""

from time import ticks_us

from micropython import const

from motewatch_core import native

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from array import array
    from collections.abc import Callable
    from typing import Any

_TICKS_MASK = const(0x3FFFFFFF)

kernels = native.load_kernels("sampling_kernels", "motewatch_node")


class SensorExhausted(BaseException):
    """The sensor will give no further sample, as at the end of a virtual board's log."""


class SampleClock:
    """Calls a function once per sample period, and counts the periods that it skips.

    A long period is divided into ticks, so that no wait approaches the wrap of `ticks_us` or
    delays the protocol. A missed sample is not taken later: back-to-back samples would be more
    correlated than those that the design was made from.

    `sampling_kernels.sample_block` describes `codes`, `callbacks` and `state`.
    """

    def __init__(
        self,
        settings: "dict[str, Any]",
        codes: "array[int]",
        callbacks: "tuple[Callable[[float, int], int], Callable[[Any], bool], Any]",
        stop_at_gap: bool = False,
    ) -> None:
        self.tick_us: int = settings["tick_us"][0]
        self.offset: int = settings["to_codes"][0]
        self.state: array[int] = kernels.create_state(settings, stop_at_gap)
        self.codes = codes
        self.callbacks = callbacks

    def reset_deadline(self) -> None:
        """Make the next tick due now."""
        now_us: int = ticks_us()  # type: ignore[assignment]
        self.state[kernels.DEADLINE_US] = now_us & _TICKS_MASK

    def get_remaining_us(self) -> int:
        """Return the time until the next tick, which is negative once that has passed."""
        now_us: int = ticks_us()  # type: ignore[assignment]
        remaining_us: int = (self.state[kernels.DEADLINE_US] - now_us) & _TICKS_MASK
        return remaining_us if remaining_us <= self.tick_us + 1 else remaining_us - _TICKS_MASK - 1

    def run_ticks(self, read: "Callable[[], Any]", tick_count: int) -> None:
        """Let `tick_count` ticks elapse, which adds at most that many codes."""
        state = self.state
        deadline_us = state[kernels.DEADLINE_US]
        kernels.sample_block(
            deadline_us, tick_count, self.offset, read, self.callbacks, self.codes, state
        )

    def pop_missed_count(self) -> int:
        """Return the number of sample periods skipped since the previous call."""
        missed_count: int = self.state[kernels.MISSED_COUNT]
        if missed_count:
            self.state[kernels.MISSED_COUNT] = 0
        return missed_count
