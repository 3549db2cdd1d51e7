"""Plots of a snapshot for a terminal."""

import math
import statistics
from collections.abc import Iterator

import numpy as np

from motewatch.cli.output import escape_control_characters
from motewatch.collector.alarms import Alarm, Snapshot
from motewatch.common import units

PLOT_HEIGHT = 8  # in lines, of two half blocks each
MAX_PLOTTED_CHANNELS = 4
LABEL_WIDTH = 10
_BARS = "▁▂▃▄▅▆▇█"
_HALF_BLOCKS = " ▄▀█"  # indexed by lower + 2 * upper


def format_sparkline(snapshot: Snapshot, alarm: Alarm, width: int) -> str:
    """Return one line of each bin's most extreme value near the alarm, with `|` at the alarm."""
    rows = snapshot.detail_rows
    width = min(width, len(rows))
    channel = snapshot.order_channels(alarm)[0]
    minima, maxima = (bounds[:, channel] for bounds in snapshot.compute_envelope(rows, width))
    center = statistics.median((minima + maxima)[~np.isnan(minima)].tolist()) / 2
    values = np.where(maxima - center >= center - minima, maxima, minima)
    low, high = np.nanmin(minima), np.nanmax(maxima)
    levels = np.round((values - low) / (high - low or 1) * (len(_BARS) - 1))
    bars = [" " if math.isnan(level) else _BARS[int(level)] for level in levels.tolist()]
    bars.insert(_find_alarm_column(rows, width), "|")
    return "".join(bars)


def generate_plot_lines(snapshot: Snapshot, alarm: Alarm, width: int) -> Iterator[str]:
    """Yield a plot of each of the first channels, within `width` columns."""
    channels = snapshot.order_channels(alarm)
    rate_hz = snapshot.description.rate_hz
    for rows in snapshot.plotted_ranges:
        bin_count = min(max(width - LABEL_WIDTH - 2, 20), len(rows))
        minima, maxima = snapshot.compute_envelope(rows, bin_count)
        for index in channels[:MAX_PLOTTED_CHANNELS]:
            yield escape_control_characters(snapshot.description.channels[index].label)
            yield from _draw_envelope(minima[:, index], maxima[:, index])
        yield " " * (LABEL_WIDTH + 2 + _find_alarm_column(rows, bin_count)) + "^ alarm"
        before, after = (
            units.format_readings(max(count, 0), rate_hz) for count in (-rows[0], rows.stop)
        )
        yield f"{'':{LABEL_WIDTH}}  from {before} before it to {after} after it"
    if hidden_count := len(channels[MAX_PLOTTED_CHANNELS:]):
        yield f"{hidden_count} more channel(s) are in the output of --json"


def _draw_envelope(minima: np.ndarray, maxima: np.ndarray) -> Iterator[str]:
    low, high = np.nanmin(minima), np.nanmax(maxima)
    scale = (2 * PLOT_HEIGHT - 1) / (high - low or 1)
    levels = np.arange(2 * PLOT_HEIGHT)[:, None]
    is_filled = (np.round((minima - low) * scale) <= levels) & (
        levels <= np.round((maxima - low) * scale)
    )
    labels = {0: f"{low:.5g}", PLOT_HEIGHT - 1: f"{high:.5g}"}
    for line in reversed(range(PLOT_HEIGHT)):
        cells = is_filled[2 * line] + 2 * is_filled[2 * line + 1]
        text = "".join(_HALF_BLOCKS[cell] for cell in cells)
        yield f"{labels.get(line, ''):>{LABEL_WIDTH}} |{text}".rstrip()


def _find_alarm_column(rows: range, bin_count: int) -> int:
    return min(max(-rows.start * bin_count // len(rows), 0), bin_count)
