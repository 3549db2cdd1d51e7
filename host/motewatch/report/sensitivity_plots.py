"""Delay against fault size, from the injected faults that a design from recordings stores."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, get_args

import numpy as np
from matplotlib.axes import Axes

from motewatch.calibration.sensitivity import ChannelSensitivity, DelayCurve
from motewatch.common import units
from motewatch.report.plotting import Plot, format_axis_label, truncate_label
from motewatch.report.score_plots import DIRECTION_COLORS
from motewatch.schema.features import Direction
from motewatch.schema.signal import Signal

MAX_PLOTTED_CHANNELS = 4  # with more, one plot holds all channels
STEP_DIRECTIONS: tuple[Direction, ...] = ("rise", "fall")
VARIATION_DIRECTIONS: tuple[Direction, ...] = ("wider", "narrower")
DIRECTION_NAMES = {
    "rise": "rise",
    "fall": "fall",
    "wider": "more variation",
    "narrower": "less variation",
}
MAX_TICK_COUNT = 6
METHOD = (
    "Median delay of faults injected into the normal recording. A cross marks the largest size"
    " that was not detected."
)

Curves = Sequence[tuple[Direction, DelayCurve, float]]  # each with the unit of its plotted sizes


def decode_sensitivity(entry: Mapping[str, Any]) -> ChannelSensitivity:
    """Return the record that one item of `details["sensitivity"]` stores."""
    curves = {
        direction: DelayCurve(
            tuple(entry[direction]["sizes"]),
            tuple(delay or math.inf for delay in entry[direction]["delays"]),
            typical_delay=math.inf,
        )
        for direction in get_args(Direction)
    }
    return ChannelSensitivity(entry["standard_deviation"], curves, entry["stuck_delay"] or math.inf)


def build_sensitivity_plots(
    signal: Signal, sensitivities: Sequence[ChannelSensitivity]
) -> Iterator[Plot]:
    """Yield the plots of delay against the size of a step, and against a change of variation."""
    channel_note = " Each line is one channel." if signal.axes > 1 else ""
    if signal.axes <= MAX_PLOTTED_CHANNELS:
        for channel, item in enumerate(sensitivities):
            scope = f" in {truncate_label(signal.describe_channel(channel))}"
            yield _build_delay_plot(
                signal,
                f"Delay against step size{scope if signal.axes > 1 else ''}",
                METHOD,
                format_axis_label("step", signal.get_unit(channel)),
                [(direction, item.curves[direction], 1) for direction in STEP_DIRECTIONS],
            )
    else:
        yield _build_delay_plot(
            signal,
            "Delay against step size",
            METHOD + channel_note,
            "step (standard deviations)",
            [
                (d, item.curves[d], item.deviation)
                for item in sensitivities
                for d in STEP_DIRECTIONS
            ],
        )
    yield _build_delay_plot(
        signal,
        "Delay against change of variation",
        METHOD + channel_note,
        "factor by which variation changes",
        [(d, item.curves[d], 1) for item in sensitivities for d in VARIATION_DIRECTIONS],
    )


def _build_delay_plot(
    signal: Signal, title: str, caption: str, size_label: str, curves: Curves
) -> Plot:
    delays = [delay for _, curve, _ in curves for delay in curve.delays if delay < math.inf]
    shortest, longest = min(delays, default=1), max(delays, default=1)
    time_label, unit_samples = _select_time_unit(signal.rate_hz, math.sqrt(shortest * longest))
    low, high = shortest / unit_samples / 1.5, 2 * longest / unit_samples
    style: Any = {"markersize": 4}
    if len(curves) > 2 * MAX_PLOTTED_CHANNELS:
        style |= {"markersize": 2, "linewidth": 0.8, "alpha": 0.35}

    def draw_panels(panels: Sequence[Axes]) -> None:
        (axes,) = panels
        axes.set(xscale="log", yscale="log", xlabel=size_label, ylabel=f"delay ({time_label})")
        for direction, curve, size_unit in curves:
            sizes, times = np.divide(curve.sizes, size_unit), np.divide(curve.delays, unit_samples)
            is_detected, color = np.isfinite(times), DIRECTION_COLORS[direction]
            axes.plot(sizes[is_detected], times[is_detected], "o-", color=color, **style)
            missed = sizes[~is_detected]
            axes.plot(
                missed, [high] * len(missed), "x", color=color, clip_on=False, in_layout=False
            )
        axes.set_ylim(low, high)
        _set_log_ticks(axes.set_xticks, *axes.get_xlim())
        _set_log_ticks(axes.set_yticks, low, high)
        axes.minorticks_off()
        if not delays:
            axes.set(yticks=[], ylabel="")
            axes.text(0.5, 0.5, "not detected", ha="center", transform=axes.transAxes)

    directions = dict.fromkeys(direction for direction, _, _ in curves)
    legend = [(DIRECTION_COLORS[name], DIRECTION_NAMES[name]) for name in directions]
    return Plot(title, caption, draw_panels, legend)


def _select_time_unit(rate_hz: float | None, sample_count: float) -> tuple[str, float]:
    """Return the largest unit that is at most `sample_count` samples, and its sample count."""
    if not rate_hz:
        return "readings", 1
    for name in ("day", "hour", "minute", "second"):
        if units.SECONDS[name] * rate_hz <= sample_count:
            return f"{name}s", units.SECONDS[name] * rate_hz
    return "ms", rate_hz / 1000


def _set_log_ticks(set_ticks: Callable[..., object], low: float, high: float) -> None:
    """Set plain-number ticks, at the densest multiples of the powers of ten that fit."""
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 1.5, 2, 3, 5), (1, 2, 5), (1, 3), (1,)):
        ticks = [tick for tick in np.outer(decades, multiples).flat if low <= tick <= high]
        if len(ticks) <= MAX_TICK_COUNT:
            break
    set_ticks(ticks, map(units.format_approximately, ticks))
