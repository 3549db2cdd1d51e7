"""Report on a monitor: that of an alarm, plus the running divergence from normal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes

from motewatch.report.kinds import alarm
from motewatch.report.plotting import MUTED_COLOR, Plot
from motewatch.report.replay_summary import ReplayTrace, RowIndices
from motewatch.rules.mixture_monitor import COUNTS_PER_NAT, MixtureMonitorRule


class Report(alarm.Report):
    question = "How far are the readings from normal?"
    increment_description = "an adaptive mixture of its scores"

    def read_detector_state(self, step: Any) -> tuple[float, ...]:
        """Return the detection statistic and the divergence, both in nats."""
        if isinstance(self.rule, MixtureMonitorRule):
            statistic = step.get_statistic() / COUNTS_PER_NAT
        else:
            statistic = step.cusum_statistic
        if step.is_alarm_active:
            statistic = self.rule.threshold_nats - statistic
        return statistic, step.metric_value / 1000

    def build_replay_plot(self, trace: ReplayTrace, starts: RowIndices, ends: RowIndices) -> Plot:
        plot = super().build_replay_plot(trace, starts, ends)

        def draw_panels(panels: Sequence[Axes]) -> None:
            plot.draw_panels(panels)
            trace.draw_band(panels[2], trace.state_rows, trace.states[:, 1], color=MUTED_COLOR)
            panels[2].set(ylabel="divergence", ylim=(0, None))

        caption = f"{plot.caption} The divergence is the running distance from the normal class."
        return replace(
            plot, draw_panels=draw_panels, caption=caption, panel_heights=(3, 2, 2), height=4.4
        )
