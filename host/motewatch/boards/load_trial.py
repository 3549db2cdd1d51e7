"""Measuring on the board whether it sustains the designs' sample rates."""

import math

from motewatch.boards.block_sampling import I2S_RATES_HZ, list_rates_hz
from motewatch.boards.bundle import Bundle
from motewatch.boards.repl import Repl
from motewatch.boards.sampling import build_samplers
from motewatch.boards.staging import STAGING_DIRECTORY
from motewatch.common.errors import InputError
from motewatch.schema.signal import Signal
from motewatch.transport import frames
from motewatch_core import wire

MAX_MISSED_FRACTION = 0.01  # allows for the garbage collections that a float sensor causes
MIN_TRIAL_S = 1
MAX_TRIAL_S = 5
MIN_TRIAL_PERIOD_COUNT = 5
MAX_HALVING_COUNT = 10
BISECTION_COUNT = 3
RATE_MARGIN = 0.9


class OverloadError(InputError):
    """The board misses more than MAX_MISSED_FRACTION of the samples at the designs' rates.

    Attributes:
        missed_fraction: The fraction of samples missed in the trial.
        sustainable_rates_hz: By design name, rates that the board sustains together. Empty if no
            trial found any.
    """

    def __init__(self, missed_fraction: float, sustainable_rates_hz: dict[str, float]) -> None:
        self.missed_fraction = missed_fraction
        self.sustainable_rates_hz = sustainable_rates_hz
        rates = ", ".join(f"{name} at {rate:g} Hz" for name, rate in sustainable_rates_hz.items())
        super().__init__(
            f"the sample rate is too high for this board: it missed {missed_fraction:.1%} of the"
            f" samples in a trial (the limit is {MAX_MISSED_FRACTION:.0%})."
            + (f" It sustains {rates}." if rates else "")
            + " Record and design again at a lower rate, or use a faster sensor or board"
        )


def check_load(repl: Repl, bundle: Bundle) -> None:
    """Run the staged designs on their sensors, and raise OverloadError if the board is too slow.

    The load is not proportional to the rate, because sampling pauses while a block is decided.
    So the sustainable rates come from further trials, with all rates scaled by one factor.
    """
    missed_fraction = _measure_missed_fraction(repl, bundle, 1)
    if missed_fraction <= MAX_MISSED_FRACTION:
        return
    factor = RATE_MARGIN * _find_sustainable_factor(repl, bundle, missed_fraction)
    rates_hz = {
        design.name: _scale_rate(signal, factor, is_rounded=True)
        for design, signal in zip(bundle.designs, bundle.signals, strict=True)
        if factor
    }
    raise OverloadError(missed_fraction, rates_hz)


def _find_sustainable_factor(repl: Repl, bundle: Bundle, missed_fraction: float) -> float:
    """Return the highest rate factor that passed a trial, or 0 if none did."""

    def is_sustainable(factor: float) -> bool:
        return _measure_missed_fraction(repl, bundle, factor) <= MAX_MISSED_FRACTION

    high = max(1 - missed_fraction, 1e-4)  # the board cannot exceed the rate that it achieved
    for _ in range(MAX_HALVING_COUNT):
        if is_sustainable(low := high / 2):
            break
        high = low
    else:
        return 0
    for _ in range(BISECTION_COUNT):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_sustainable(middle) else (low, middle)
    return low


def _measure_missed_fraction(repl: Repl, bundle: Bundle, factor: float) -> float:
    """Return the fraction of samples missed in one trial at `factor` times the designs' rates."""
    signals = [
        signal.model_copy(update={"rate_hz": _scale_rate(signal, factor)})
        for signal in bundle.signals
    ]
    supports_blocks = [False] * len(signals)
    for sampler in bundle.contents["samplers"]:
        for group in sampler["taps"]:
            for index in group["designs"]:
                supports_blocks[index] = sampler["block"] > 1
    samplers = build_samplers(signals, supports_blocks)
    total_rate_hz = sum(
        signals[sampler["taps"][0]["designs"][0]].rate_hz or 0
        for sampler in samplers
        if sampler.get("block_taps") != []  # it shares the samples of another
    )
    duration_s = MIN_TRIAL_S
    if any(signal.source.file for signal in bundle.signals):  # a read() may take seconds
        duration_s = math.ceil(min(MIN_TRIAL_PERIOD_COUNT / total_rate_hz, MAX_TRIAL_S))
    command = frames.build_command(wire.REQUEST_HEARTBEAT, frames.NO_BOOT, 1)
    repl.run_code("from motewatch_node.load_trial import run_load_trial; gc.collect()")
    missed_count, elapsed_ms = repl.evaluate_expression(
        f"run_load_trial({STAGING_DIRECTORY!r}, {samplers!r}, {command!r},"
        f" {1000 * duration_s}, watchdog)"
    )
    return float(missed_count / max(total_rate_hz * elapsed_ms / 1000, missed_count, 1))


def _scale_rate(signal: Signal, factor: float, is_rounded: bool = False) -> float:
    """Return `factor` times the design's rate, or the next lower rate that its sensor has."""
    assert signal.rate_hz
    if factor == 1:
        return signal.rate_hz
    rate_hz = factor * signal.rate_hz
    if rates_hz := list_rates_hz(signal.source):
        return max((rate for rate in rates_hz if rate <= rate_hz), default=rates_hz[0])
    if signal.source.device:
        rate_hz = max(rate_hz, I2S_RATES_HZ[0])
    return _round_rate_down(rate_hz) if is_rounded else rate_hz


def _round_rate_down(rate_hz: float) -> float:
    """Round down to two significant digits."""
    exponent = math.floor(math.log10(rate_hz)) - 1
    return float(f"{math.floor(rate_hz / 10**exponent)}e{exponent}")
