"""Report on an alarm: its CUSUM statistic, and delay against false-alarm rate."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from motewatch.common import units
from motewatch.common.alarm_text import format_alarm_cause
from motewatch.recordings.logs import Log
from motewatch.report.builder import ReplaySummary, SummaryMetric
from motewatch.report.plotting import FAULT_COLOR, NORMAL_COLOR, STATISTIC_COLOR, Plot, mark_design
from motewatch.report.replay_summary import MAX_LISTED_EVENTS, ReplayTrace, RowIndices, record_trace
from motewatch.report.score_plots import ScoreReportBuilder

DECADE_COUNT = 3  # of average run length (ARL), plotted on each side of the design's
TICK_TIMES_S = [units.SECONDS[unit] for unit in ("second", "minute", "hour", "day", "month")]
TICK_TIMES_S += [units.SECONDS["year"] * years for years in (1, 100, 10_000)]


class Report(ScoreReportBuilder):
    question = "Has a fault started?"

    def get_metrics(self) -> Iterator[SummaryMetric]:
        rate = self.format_rate(self.figures["samples_between_false_alarms"])
        yield SummaryMetric(
            "False alarms", rate, "at most, for readings in the normal class", "proved"
        )
        if delay := self.figures.get("delay"):
            yield SummaryMetric("Delay", self.format_span(delay), "at most, on average", "proved")
        elif delay := self.details.get("delay"):
            yield SummaryMetric("Delay", self.format_span(delay), self._delay_condition, "measured")

    @property
    def _delay_condition(self) -> str:
        if "smallest_change" not in self.details:
            return "for the fault that it was designed for"
        change = (
            "step of 3 standard deviations" if self.signal.is_mean_sensitive else "tripled spread"
        )
        return f"for a {change}"

    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        yield from super().build_plots(logs)
        if delay := self.figures.get("delay") or self.details.get("delay"):
            yield self._build_tradeoff_plot(delay)

    def _build_tradeoff_plot(self, delay: float) -> Plot:
        arl, nats = self.figures["samples_between_false_alarms"], self.rule.threshold_nats
        block, rate = self.signal.block, self.signal.rate_hz
        # Each extra nat of threshold multiplies the ARL by e and adds `slope` samples of delay.
        if drift := self.figures.get("growth"):
            slope, basis = block / drift, "The curve is a proved bound for this table."
        else:
            slope = delay / nats
            basis = f"The curve is scaled from the delay measured {self._delay_condition}."
        half_range = DECADE_COUNT * math.log(10)
        extra_nats = np.linspace(max(-half_range, 1 - nats), half_range)

        def draw_panels(panels: Sequence[Axes]) -> None:
            (axes,) = panels
            delays = np.maximum(delay + slope * extra_nats, block)
            axes.semilogx(arl * np.exp(extra_nats), delays, color=NORMAL_COLOR)
            mark_design(axes, arl, delay)
            axes.set(ylabel="delay, in readings", ylim=(0, 1.1 * delays[-1]))
            axes.minorticks_off()
            low, high = axes.get_xlim()
            ticks = [time * rate for time in TICK_TIMES_S if rate and low < time * rate < high]
            if len(ticks) > 1:
                axes.set_xticks(ticks, map(self.format_span, ticks))
            else:
                format_tick = self.format_span if rate else units.format_count
                axes.xaxis.set_major_formatter(lambda samples, _: format_tick(samples))
                axes.locator_params("x", numticks=4)
            axes.set_xlabel(f"{'time' if rate else 'readings'} between false alarms")

        cost = units.format_readings(slope * math.log(10), rate)
        caption = f"The dot is this design. Ten times fewer false alarms cost {cost}. {basis}"
        return Plot("Delay against false alarms", caption, draw_panels)

    def read_detector_state(self, step: Any) -> tuple[float, ...]:
        """Return the CUSUM statistic in nats; in alarm, the threshold minus the clearing sum."""
        counts = max(accumulator.get_statistic() for accumulator in step.alarm_accumulators)
        if step.is_alarm_active:
            clearing_counts = min(item.get_statistic() for item in step.clear_accumulators)
            counts = max(self.rule.threshold - clearing_counts, 0)
        return (counts * self.rule.nats_per_count,)

    def summarize_log(self, log: Log) -> ReplaySummary:
        trace = record_trace(self.design, log, self.read_detector_state)
        return summarize_alarms(trace, partial(self.build_replay_plot, trace))

    def build_replay_plot(self, trace: ReplayTrace, starts: RowIndices, ends: RowIndices) -> Plot:
        """Plot the readings and the statistic, shading the alarms from `starts` to `ends`."""
        threshold = self.rule.threshold_nats
        # The statistic reaches the threshold at each alarm, which may fall between snapshots.
        rows = np.append(trace.state_rows, starts)
        order = np.argsort(rows, kind="stable")
        nats = np.append(trace.states[:, 0], np.full(len(starts), threshold))

        def draw_panels(panels: Sequence[Axes]) -> None:
            trace.draw_readings(panels)
            self.draw_statistic(panels[1], trace, rows[order], nats[order])
            panels[1].set_ylim(0, 1.15 * threshold)
            for axes in panels[:2]:
                trace.shade_spans(axes, starts, ends)

        caption = (
            "The alarm is raised when the statistic reaches the threshold (dashed), and clears when"
            " normal readings have reduced it to zero."
        )
        if trace.stride > self.signal.block:
            caption += f" Every alarm is shown, and the statistic every {trace.stride:,} readings."
        legend = [
            *trace.legend,
            (STATISTIC_COLOR, "detection statistic"),
            (FAULT_COLOR, "in alarm"),
        ]
        return Plot(
            "Readings, detection statistic and alarms", caption, draw_panels, legend, (3, 2), 3.4
        )


def summarize_alarms(
    trace: ReplayTrace, build_plot: Callable[[RowIndices, RowIndices], Plot]
) -> ReplaySummary:
    """Summarize the alarms of `trace`. `build_plot` takes the rows where they start and end."""
    starts = trace.decision_rows[::2]  # alarm and clear decisions alternate
    ends = np.append(trace.decision_rows[1::2], trace.row_count)[: len(starts)]
    outcome_text = units.format_quantity(len(starts), "alarm").capitalize()
    if len(starts):
        outcome_text += f", on for {(ends - starts).sum() / trace.row_count:.2%} of the time"
    episodes = [
        (starts[index], _describe_episode(trace, index, ends[index] - starts[index]))
        for index in range(min(len(starts), MAX_LISTED_EVENTS + 1))
    ]
    return ReplaySummary(trace, outcome_text, build_plot(starts, ends), episodes)


def _describe_episode(trace: ReplayTrace, index: int, row_count: int) -> str:
    fields = trace.fields[trace.outcomes[2 * index]]
    end = "cleared after" if 2 * index + 1 < len(trace.decision_rows) else "still on after"
    name = f"alarm ({direction})" if (direction := fields.get("direction")) else "alarm"
    name += format_alarm_cause(fields)
    return f"{name}, {end} {units.format_readings(row_count, trace.rate_hz)}"
