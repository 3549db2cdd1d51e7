"""The replay plot of an alarm from recordings: each feature's statistic against its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from motewatch.common.array_types import FloatArray
from motewatch.report.plotting import (
    FAULT_COLOR,
    NORMAL_COLOR,
    STATISTIC_COLOR,
    Plot,
    format_axis_label,
    set_panel_title,
    truncate_label,
)
from motewatch.report.replay_summary import BIN_COUNT, ReplayTrace, RowIndices
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.features import get_label_kind
from motewatch_core.feature_alarm import THRESHOLD, FeatureAlarm

MAX_PLOTTED_CHANNELS = 4
MAX_CHANNEL_TICKS = 16
READINGS_INCHES, FEATURE_INCHES, CHANNEL_ROW_INCHES, AXIS_INCHES = 1.3, 0.85, 0.2, 0.5
HEAT_COLORS = LinearSegmentedColormap.from_list("", ["#f4f6f8", STATISTIC_COLOR, FAULT_COLOR])


class ChartGroups:
    """Reduces a rule's CUSUM charts to one statistic for each feature and one for each channel."""

    def __init__(self, rule: FeatureAlarmRule, channel_count: int) -> None:
        chart_features = [get_label_kind(chart.label) for chart in rule.charts]
        self.features = sorted(set(chart_features))
        self.group_count = len(self.features) + channel_count
        feature_groups = np.searchsorted(self.features, chart_features)
        channel_groups = len(self.features) + np.array([chart.channel for chart in rule.charts])
        is_distance = np.equal(chart_features, "distance")  # which belongs to no one channel
        self.groups = feature_groups, np.where(is_distance, feature_groups, channel_groups)

    def read_statistics(self, alarm: FeatureAlarm) -> FloatArray:
        """Return the largest sum of each feature, then of each channel, in thresholds."""
        sums = np.frombuffer(alarm.state, np.int32)[-alarm.chart_count :]
        maxima = np.zeros(self.group_count, np.int32)
        for groups in self.groups:
            np.maximum.at(maxima, groups, sums)
        return maxima / THRESHOLD


@dataclass(frozen=True)
class _BinnedStatistics:
    """The maximum in each time bin, as a fraction of the threshold."""

    edges: FloatArray
    by_feature: FloatArray
    by_channel: FloatArray


def build_feature_plot(
    trace: ReplayTrace, features: Sequence[str], starts: RowIndices, ends: RowIndices
) -> Plot:
    """Plot the readings and the statistics, shading the alarms from `starts` to `ends`."""
    signal = trace.design.signal
    names = [signal.describe_channel(axis) for axis in range(signal.axes)]
    alarm_features = trace.extract_field(lambda f: get_label_kind(f.get("feature", "")))[::2]
    channel_indices = {signal.get_channel_name(axis): axis for axis in range(signal.axes)}
    alarm_channels = trace.extract_field(lambda f: channel_indices.get(f.get("channel", 0), 0))[::2]
    statistics = _bin_statistics(trace, features, starts, alarm_features, alarm_channels)
    alarm_counts = np.bincount(alarm_channels.astype(int), minlength=signal.axes)
    ranking = np.lexsort((-statistics.by_channel.max(axis=1), -alarm_counts))
    channels = sorted(ranking[:MAX_PLOTTED_CHANNELS])
    heights = [READINGS_INCHES] * len(channels) + [FEATURE_INCHES] * len(features)
    if signal.axes > 1:
        heights.append(CHANNEL_ROW_INCHES * (min(signal.axes, MAX_CHANNEL_TICKS) + 2))

    def draw_panels(panels: Sequence[Axes]) -> None:
        rows = np.arange(1, trace.row_count + 1)
        for axes, channel in zip(panels, channels, strict=False):
            trace.draw_band(axes, rows, trace.log.values[:, channel], color=NORMAL_COLOR)
            has_name = trace.log.has_column_names and trace.log.names
            name = trace.log.names[channel] if has_name else names[channel]
            unit = trace.log.units[channel] or signal.get_unit(channel)
            set_panel_title(axes, format_axis_label(name, unit))
            trace.shade_spans(axes, starts, ends)
        feature_panels = panels[len(channels) :]
        for axes, name, values in zip(
            feature_panels, features, statistics.by_feature, strict=False
        ):
            _draw_statistic(axes, statistics.edges, values)
            set_panel_title(axes, name.replace("_", " "))
            # One marker for each time bin bounds the size of the page.
            raised = starts[alarm_features == name]
            raised = raised[np.unique(raised * BIN_COUNT // trace.row_count, return_index=True)[1]]
            marker: Any = {"color": FAULT_COLOR, "clip_on": False, "in_layout": False}
            axes.plot(trace.to_axis_units(raised), np.ones(len(raised)), "o", **marker)
        if signal.axes > 1:
            _draw_heat_map(panels[-1], statistics, names)
        trace.label_time_axis(panels[-1])

    caption = (
        "Under the readings, each feature's largest CUSUM statistic, over its time scales and"
        " channels, as a percentage of its threshold (dashed). A dot marks the feature that an"
        " alarm named."
    )
    if signal.axes > len(channels):
        caption += f" The readings are those of the {len(channels)} channels closest to an alarm."
    if trace.stride > 1:
        caption += f" Every alarm is shown, and the statistics every {trace.stride:,} readings."
    legend = [(NORMAL_COLOR, "readings"), (STATISTIC_COLOR, "statistic"), (FAULT_COLOR, "in alarm")]
    title = "Readings, and each feature against its threshold"
    return Plot(title, caption, draw_panels, legend, heights, sum(heights) + AXIS_INCHES)


def _bin_statistics(
    trace: ReplayTrace,
    features: Sequence[str],
    starts: RowIndices,
    alarm_features: Sequence[str] | np.ndarray,
    alarm_channels: RowIndices,
) -> _BinnedStatistics:
    states = trace.states.copy()
    # An alarm may be raised and cleared between two snapshots.
    snapshots = np.searchsorted(trace.state_rows, starts)
    states[snapshots, [features.index(name) for name in alarm_features]] = 1
    states[snapshots, len(features) + alarm_channels.astype(int)] = 1
    bin_starts = np.unique(np.arange(BIN_COUNT) * len(states) // BIN_COUNT)
    maxima = np.maximum.reduceat(states, bin_starts).T
    edge_rows = np.append(0, trace.state_rows)[np.append(bin_starts, len(states))]
    return _BinnedStatistics(trace.to_axis_units(edge_rows), *np.split(maxima, [len(features)]))


def _draw_statistic(axes: Axes, edges: FloatArray, values: FloatArray) -> None:
    values = values.round(2)
    changes = np.flatnonzero(np.diff(values, prepend=-1))  # a constant run needs no vertices
    edges = np.append(edges[changes], edges[-1])
    axes.stairs(values[changes], edges, fill=True, color=STATISTIC_COLOR, alpha=0.8)
    axes.axhline(1, color=FAULT_COLOR, linewidth=1, linestyle="--")
    axes.set_ylim(0, 1.08)
    axes.set_yticks([0, 1], ["0", "100%"])


def _draw_heat_map(axes: Axes, statistics: _BinnedStatistics, names: Sequence[str]) -> None:
    extent = (0, statistics.edges[-1], len(names) - 0.5, -0.5)
    axes.imshow(
        statistics.by_channel,
        HEAT_COLORS,
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="none",
        extent=extent,
    )
    ticks = range(0, len(names), -(-len(names) // MAX_CHANNEL_TICKS))
    axes.set_yticks(ticks, [truncate_label(names[tick], 10) for tick in ticks])
    set_panel_title(axes, "by channel; red is the threshold")
    axes.grid(visible=False)
