"""Report on a window test: each window's score sum, and misses against false alarms."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from motewatch.common.units import format_quantity, format_readings
from motewatch.recordings.logs import Log
from motewatch.report.builder import ReplaySummary, SummaryMetric, format_probability
from motewatch.report.plotting import FAULT_COLOR, NORMAL_COLOR, STATISTIC_COLOR, Plot, mark_design
from motewatch.report.replay_summary import MAX_LISTED_EVENTS, record_trace
from motewatch.report.score_plots import ScoreReportBuilder
from motewatch.rules.window_test import WindowTestRule

LOG_10 = math.log(10)  # probabilities are plotted as logarithms, since they can underflow


class Report(ScoreReportBuilder):
    question = "Was this window of readings normal or faulty?"
    rule: WindowTestRule

    def get_metrics(self) -> Iterator[SummaryMetric]:
        figures, sample_count = self.figures, self.rule.window * self.signal.block
        false_alarm = format_probability(figures["false_alarm_probability"])
        yield SummaryMetric("False alarms", false_alarm, "of normal windows, at most", "proved")
        if (miss := figures["miss_probability"]) is not None:
            yield SummaryMetric(
                "Misses", format_probability(miss), "of faulty windows, at most", "proved"
            )
        yield SummaryMetric("Window", self.format_span(sample_count), "to each decision")

    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        yield from super().build_plots(logs)
        if self.rule.miss and self.figures["beta"]:
            yield self._build_tradeoff_plot(self.rule.miss.s)

    def _build_tradeoff_plot(self, s: float) -> Plot:
        # A threshold higher by t divides false alarms by exp(t), and multiplies misses by exp(s t).
        nats, miss = self.rule.threshold_nats, -self.rule.window * self.figures["beta"]
        thresholds = np.linspace(0, min(nats - miss / s, 2 * nats))

        def draw_panels(panels: Sequence[Axes]) -> None:
            (axes,) = panels
            misses = miss + s * (thresholds - nats)
            axes.plot(-thresholds / LOG_10, misses / LOG_10, color=NORMAL_COLOR)
            mark_design(axes, -nats / LOG_10, miss / LOG_10)
            axes.set(xlabel="false-alarm probability", ylabel="miss probability")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, integer=True))
                axis.set_major_formatter(_format_power_of_ten)

        caption = (
            "The dot is this design. The curve is the proved bound for this table and window, as"
            " the threshold moves."
        )
        return Plot("Misses against false alarms", caption, draw_panels)

    def summarize_log(self, log: Log) -> ReplaySummary:
        rule, sample_count = self.rule, self.rule.window * self.signal.block
        trace = record_trace(self.design, log, lambda step: (step.max_sum,), rule.window)
        is_fault = trace.extract_field(lambda fields: fields["decision"]) == "fault"
        run_starts, run_ends = (
            np.flatnonzero(np.diff(is_fault, prepend=False, append=False)).reshape(-1, 2).T
        )
        bounds = np.append(0, trace.decision_rows)
        has_decision = trace.state_rows >= trace.decision_rows.min(initial=trace.row_count + 1)
        nats = trace.states[:, 0] * rule.nats_per_count

        def draw_panels(panels: Sequence[Axes]) -> None:
            trace.draw_readings(panels)
            self.draw_statistic(
                panels[1], trace, trace.state_rows[has_decision], nats[has_decision]
            )
            for axes in panels:
                trace.shade_spans(axes, bounds[run_starts], bounds[run_ends])

        caption = (
            f"Each window of {format_readings(sample_count, trace.rate_hz)} sums its scores,"
            " and is a fault if the sum reaches the threshold (dashed)."
        )
        legend = [
            *trace.legend,
            (STATISTIC_COLOR, "window score sum"),
            (FAULT_COLOR, "fault decision"),
        ]
        plot = Plot("Readings and window score sums", caption, draw_panels, legend, (3, 2), 3.4)
        fault_count = format_quantity(is_fault.sum(), "fault")
        outcome_text = f"{fault_count} among {format_quantity(len(trace.decision_rows), 'window')}"
        episodes = [
            (
                trace.decision_rows[start],
                f"fault, for {format_quantity(stop - start, 'window')}",
            )
            for start, stop in zip(run_starts[: MAX_LISTED_EVENTS + 1], run_ends, strict=False)
        ]
        return ReplaySummary(trace, outcome_text.capitalize(), plot, episodes)


def _format_power_of_ten(exponent: float, _: object) -> str:
    return f"{10**exponent:.2g}" if exponent > -4 else f"1e{exponent:.0f}"
