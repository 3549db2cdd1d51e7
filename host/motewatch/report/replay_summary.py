"""Replay of a log through a design, downsampled so that plots have a bounded size."""

import textwrap
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from motewatch.common import units
from motewatch.common.array_types import FloatArray
from motewatch.playback import Decision, Player
from motewatch.recordings.logs import Log
from motewatch.report.plotting import FAULT_COLOR, LegendEntry, format_axis_label, get_series_color
from motewatch.schema.design import Design

BIN_COUNT = 600  # along the time axis
MAX_STATE_SNAPSHOTS = 20_000  # of the detector's state, per log
MAX_LISTED_EVENTS = 8  # alarms and sensor events, per log

RowIndices = NDArray[np.intp]
StateReader = Callable[[Any], ArrayLike]  # reads values from the core's step object


@dataclass(frozen=True, eq=False)
class ReplayTrace:
    """The decisions, sensor events and sampled detector state from replaying one log."""

    design: Design
    log: Log
    decision_rows: RowIndices  # number of log rows consumed at each decision
    outcomes: RowIndices  # for each decision, an index into `fields`
    fields: list[dict[str, Any]]
    events: list[tuple[int, str]]  # (row count, description) of the first sensor events
    stride: int
    states: FloatArray  # one row of detector state for every `stride` log rows

    @property
    def row_count(self) -> int:
        return len(self.log.values)

    @property
    def rate_hz(self) -> float | None:
        return self.log.rate_hz or self.design.signal.rate_hz

    @property
    def state_rows(self) -> RowIndices:
        """The number of log rows consumed at each row of `states`."""
        return np.minimum(self.stride * np.arange(1, len(self.states) + 1), self.row_count)

    def extract_field(self, getter: Callable[[dict[str, Any]], Any]) -> NDArray[Any]:
        """Return `getter(fields)` for every decision."""
        return np.array([getter(fields) for fields in self.fields])[self.outcomes]

    def format_time(self, rows: int) -> str:
        """Format the timestamp or line number of the last of the first `rows` rows."""
        return self.log.describe_row(max(rows - 1, 0))

    @cached_property
    def _time_axis(self) -> tuple[str, float]:
        """The time axis label, and the number of rows per axis unit."""
        if not self.rate_hz:
            return "readings from the start", 1.0
        time_units = ("day", "hour", "minute")
        seconds = self.row_count / self.rate_hz
        name = next((unit for unit in time_units if seconds > 3 * units.SECONDS[unit]), "second")
        return f"{name}s from the start", self.rate_hz * units.SECONDS[name]

    def to_axis_units(self, rows: NDArray[Any]) -> FloatArray:
        """Convert row counts to time axis coordinates."""
        return np.asarray(rows / self._time_axis[1])

    def compute_envelope(
        self, rows: RowIndices, values: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the position, minimum and maximum of each bin, which preserves spikes."""
        starts = np.flatnonzero(np.diff(rows * BIN_COUNT // self.row_count, prepend=-1))
        minima, maxima = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        return self.to_axis_units(rows[starts]), minima, maxima

    def draw_band(self, axes: Axes, rows: RowIndices, values: FloatArray, **style: Any) -> None:
        """Draw a series as a line, or as a min-max envelope if it is long."""
        if len(rows) <= 2 * BIN_COUNT:
            axes.plot(self.to_axis_units(rows), values, linewidth=1.0, **style)
        else:
            axes.fill_between(*self.compute_envelope(rows, values), linewidth=0.7, **style)

    def draw_readings(self, panels: Sequence[Axes], color: str | None = None) -> None:
        """Draw the log in the top panel and label the time axis of the bottom panel."""
        top_axes, *_, bottom_axes = panels
        names, rows = self.log.names, np.arange(1, self.row_count + 1)
        for channel, values in enumerate(self.log.values.T):
            style = {"color": color or get_series_color(channel), "alpha": 0.9 / len(names) ** 0.5}
            self.draw_band(top_axes, rows, values, **style)
        name = names[0] if len(names) == 1 else "readings"
        label = format_axis_label(name, self.log.unit or self.design.signal.unit)
        top_axes.set_ylabel(textwrap.fill(label, 18, max_lines=2, placeholder="…"))
        self.label_time_axis(bottom_axes)

    def label_time_axis(self, axes: Axes) -> None:
        axes.set(xlabel=self._time_axis[0], xlim=(0, self.row_count / self._time_axis[1]))

    @property
    def legend(self) -> list[LegendEntry]:
        return [(get_series_color(channel), name) for channel, name in enumerate(self.log.names)]

    def shade_spans(self, axes: Axes, starts: RowIndices, ends: RowIndices) -> None:
        """Shade the row spans from `starts` to `ends`, each at least one bin wide."""
        if not len(starts):
            return
        changes = np.zeros(BIN_COUNT + 2, int)
        np.add.at(changes, starts * BIN_COUNT // self.row_count, 1)
        np.add.at(changes, ends * BIN_COUNT // self.row_count + 1, -1)
        edges = np.flatnonzero(np.diff(changes.cumsum() > 0, prepend=False))
        if self.row_count > BIN_COUNT:
            starts, ends = (edges.reshape(-1, 2) * self.row_count // BIN_COUNT).T
        x_values = self.to_axis_units(np.column_stack([starts, starts, ends, ends]).ravel())
        style: Any = {"transform": axes.get_xaxis_transform(), "color": FAULT_COLOR, "linewidth": 0}
        for depth, alpha in ((1, 0.14), (0.03, 1)):  # a translucent fill, and a bar at the top
            axes.fill(
                x_values, np.tile([1, 1 - depth, 1 - depth, 1], len(starts)), alpha=alpha, **style
            )


def record_trace(
    design: Design, log: Log, read_state: StateReader | None = None, feature_interval: int = 1
) -> ReplayTrace:
    """Replay `log` through `design` from the initial state.

    If `read_state` is given, it is called on the core's step object at multiples of
    `feature_interval` feature values, at most MAX_STATE_SNAPSHOTS times.
    """
    row_count, min_stride = len(log.values), feature_interval * design.signal.block
    stride = row_count
    if read_state:
        stride = min_stride * -(-row_count // (min_stride * MAX_STATE_SNAPSHOTS))
    player = Player(design, row_count)
    samples, outcomes, states = array("q"), array("q"), []
    events: list[Decision] = []
    field_indices: dict[int, int] = {}  # decisions with the same fields share one dict
    fields: list[dict[str, Any]] = []
    for start in range(0, row_count, stride):
        gap_rows = log.segment_starts[1:] - start
        gap_rows = gap_rows[(gap_rows >= 0) & (gap_rows < stride)]
        for decision in player.play(log.values[start : start + stride], gap_rows):
            if decision.decision is None:
                if len(events) <= MAX_LISTED_EVENTS:
                    events.append(decision)
                continue
            if id(decision.fields) not in field_indices:
                field_indices[id(decision.fields)] = len(fields)
                fields.append(decision.fields)
            samples.append(decision.sample)
            outcomes.append(field_indices[id(decision.fields)])
        if read_state:
            states.append(read_state(player.detector.algorithm))
    rows = np.append(0, design.signal.scale.find_valid_rows(log.values) + 1)  # sample -> row
    return ReplayTrace(
        design,
        log,
        rows[np.array(samples, np.intp)],
        np.array(outcomes, np.intp),
        fields,
        [_describe_event(event, int(rows[event.sample])) for event in events],
        stride,
        np.array(states),
    )


def _describe_event(event: Decision, rows: int) -> tuple[int, str]:
    text = ": ".join(map(str, event.fields.values())).replace("_", " ")
    return rows + text.endswith("not a number"), text  # a failed read is not counted as a sample
