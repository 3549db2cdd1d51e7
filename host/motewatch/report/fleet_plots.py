"""The geometry of the fleet page's plots, as SVG path data.

The plots stretch to any width, and their labels are HTML text, so one copy serves every screen.
Matplotlib would take longer for ten of them than this page may take for a thousand.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motewatch.collector.alarms import Alarm, Snapshot
from motewatch.common import units
from motewatch.common.array_types import FloatArray
from motewatch.report.fleet_summary import Interval

TIMELINE_BINS = 240
TIMELINE_KINDS = ("quiet", "sensor_fault", "alarm", "restart", "error")  # in drawing order
PLOT_BINS = 300
PLOT_HEIGHT = 100
MAX_PLOTTED_CHANNELS = 4


@dataclass(frozen=True)
class Trace:
    """One channel of a plot. `path` is in bins, and in PLOT_HEIGHT steps down from `high`."""

    label: str
    low: float
    high: float
    path: str


@dataclass(frozen=True)
class SnapshotPlot:
    """A range of a snapshot's rows. The alarm lasts from `alarm_start` to `alarm_end`, in bins."""

    bin_count: int
    alarm_start: float
    alarm_end: float
    start_label: str
    end_label: str
    traces: list[Trace]


def draw_timeline(
    intervals: Sequence[Interval], start_time: float, end_time: float
) -> dict[str, str]:
    """Return, by kind, the path that covers every bin which one of `intervals` touches."""
    bounds = defaultdict[str, list[float]](list)
    for start, end, kind in intervals:
        bounds[kind] += start, end
    paths = {}
    for kind in filter(bounds.__contains__, TIMELINE_KINDS):
        positions = (np.reshape(bounds[kind], (-1, 2)) - start_time) / (end_time - start_time or 1)
        bins = np.sort((positions * TIMELINE_BINS).clip(0, TIMELINE_BINS - 1).astype(int))
        starts, ends = (
            np.bincount(edge, None, TIMELINE_BINS + 1) for edge in np.add(bins, [0, 1]).T
        )
        edges = np.flatnonzero(np.diff(np.cumsum(starts - ends) > 0, prepend=False))
        height = 3 if kind in ("restart", "error") else 10
        top = 10 - height if kind == "error" else 0
        paths[kind] = "".join(
            f"M{start} {top}H{end}v{height}H{start}z" for start, end in edges.reshape(-1, 2)
        )
    return paths


def draw_snapshot(snapshot: Snapshot, alarm: Alarm) -> list[SnapshotPlot]:
    """Return a plot for each of `snapshot.plotted_ranges`, with the alarm's channel first."""
    description, plots = snapshot.description, []
    channels = snapshot.order_channels(alarm)[:MAX_PLOTTED_CHANNELS]
    for rows in snapshot.plotted_ranges:
        bin_count = min(PLOT_BINS, len(rows))
        minima, maxima = snapshot.compute_envelope(rows, bin_count)
        end_row = rows.stop if alarm.duration_samples is None else alarm.duration_samples
        alarm_start, alarm_end = (
            round(float(np.clip((row - rows.start) / len(rows), 0, 1)) * bin_count, 2)
            for row in (-0.5, end_row)
        )
        start_label, end_label = (
            f"{'+' if row >= 0 else '\N{MINUS SIGN}'}"
            + units.format_duration(abs(row) / description.rate_hz)
            for row in (rows.start, rows.stop)
        )
        traces = [
            _draw_trace(description.channels[index].label, minima[:, index], maxima[:, index])
            for index in channels
        ]
        plots.append(
            SnapshotPlot(bin_count, alarm_start, alarm_end, start_label, end_label, traces)
        )
    return plots


def _draw_trace(label: str, minima: FloatArray, maxima: FloatArray) -> Trace:
    """Outline each run of nonempty bins: along its maxima, and back along its minima."""
    low, high = float(np.nanmin(minima)), float(np.nanmax(maxima))
    levels = np.nan_to_num(high - np.stack([maxima, minima])) / (high - low or 1)
    upper, lower = np.round(levels * PLOT_HEIGHT).astype(int) + (high == low) * PLOT_HEIGHT // 2
    edges = np.flatnonzero(np.diff(~np.isnan(minima), prepend=False, append=False))
    path = ""
    for start, end in edges.reshape(-1, 2).tolist():
        forward, backward = upper[start:end], lower[start:end][::-1]
        path += f"M{start}.5 {forward[0]}l0 0"
        path += "".join([f" 1 {change}" for change in np.diff(forward).tolist()])
        path += f" 0 {backward[0] - forward[-1]}"
        path += "".join([f"-1 {change}" for change in np.diff(backward).tolist()]) + "z"
    return Trace(label, low, high, path.replace(" -", "-"))
