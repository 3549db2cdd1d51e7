"""Report on an estimator: its table, least favourable prior, and risk against epsilon."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from motewatch.common import units
from motewatch.recordings.logs import Log
from motewatch.report.builder import ReplaySummary, SummaryMetric
from motewatch.report.lookup_plots import LookupReportBuilder, draw_prior, format_parameter_set
from motewatch.report.plotting import (
    FAULT_COLOR,
    MUTED_COLOR,
    NORMAL_COLOR,
    STATISTIC_COLOR,
    Plot,
    format_axis_label,
    mark_design,
)
from motewatch.report.replay_summary import record_trace
from motewatch.rules.estimator import BallRule, EstimatorRule
from motewatch.schema.design import Design

RISK_POINT_COUNT = 400  # at which the risk is drawn along an interval


class Report(LookupReportBuilder):
    question = "Where is the true value?"

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        assert isinstance(design.rule, BallRule)
        self.rule, self.unit = design.rule, design.rule.parameter.unit
        self.centres = np.array(self.rule.centres)

    def get_metrics(self) -> Iterator[SummaryMetric]:
        note = "of the true value; beyond that is an error"
        yield SummaryMetric("Within", self.rule.format_distance(self.rule.epsilon), note)
        yield from self.get_risk_metrics("Error probability")

    def get_setup_rows(self) -> dict[str, str]:
        rows = super().get_setup_rows()
        rows["Parameter"] = f"{format_parameter_set(self.rule.parameter)} {self.unit or ''}"
        if radii := self.figures.get("epsilon_by_missing_count"):
            rows["Radius, by missing receivers"] = "; ".join(
                f"{count}: {self.rule.format_distance(radius)}"
                for count, radius in enumerate(radii)
            )
        return rows

    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        if self.model.axes == self.model.dimensions == 1:
            yield Plot("Decision table", self.table_caption, self._draw_table)
        caption = "The lower bound is the smallest error that any rule achieves under this prior."
        legend = [(FAULT_COLOR, "prior")]
        if self.model.dimensions == 1:
            caption += " It is concentrated where the table's error probability is highest."
            legend.insert(0, (NORMAL_COLOR, "error probability"))
            yield Plot("Least favourable prior", caption, self._draw_pointwise_risk, legend, (1, 1))
        else:
            legend.append((MUTED_COLOR, "possible estimates"))
            yield Plot("Least favourable prior", caption, self._draw_map, legend)
        if len(self.details["risk_by_epsilon"]["epsilon"]) > 1:
            caption = "The dot is this design. Each other radius has a table designed for it."
            legend = [(NORMAL_COLOR, "motewatch"), (MUTED_COLOR, "maximum likelihood")]
            yield Plot("Risk against radius", caption, self._draw_risk_curve, legend)
        yield self.build_risk_plot()

    def _draw_table(self, panels: Sequence[Axes]) -> None:
        self.draw_decisions(panels[0], self.centres[:, 0], [NORMAL_COLOR] * len(self.centres))
        panels[0].set_ylabel(format_axis_label("estimate", self.unit))

    def _draw_pointwise_risk(self, panels: Sequence[Axes]) -> None:
        assert isinstance(self.rule, EstimatorRule)
        interval, values = self.rule.parameter.interval, self.rule.parameter.values
        points = (
            np.linspace(*interval, RISK_POINT_COUNT)
            if interval
            else np.sort(np.ravel(values or ()))
        )
        points = points[:: len(points) // (2 * RISK_POINT_COUNT) + 1]
        error_probabilities = self.rule.to_set_estimator(self.signal).compute_miss_probabilities(
            points[:, None]
        )
        panels[0].plot(
            points, error_probabilities, "-" if interval else ".", color=NORMAL_COLOR, linewidth=1.2
        )
        _set_percent_axis(panels[0], "error")
        draw_prior(panels[1], self.figures["prior"], FAULT_COLOR)
        panels[1].set_xlabel(format_axis_label("true value", self.unit))

    def _draw_map(self, panels: Sequence[Axes]) -> None:
        panels[0].plot(*self.centres.T, ".", color=MUTED_COLOR, markersize=2)
        draw_prior(panels[0], self.figures["prior"], FAULT_COLOR)
        panels[0].set(
            xlabel=format_axis_label("x", self.unit), ylabel=format_axis_label("y", self.unit)
        )
        panels[0].set_aspect("equal", "datalim")

    def _draw_risk_curve(self, panels: Sequence[Axes]) -> None:
        curve = self.details["risk_by_epsilon"]
        panels[0].plot(curve["epsilon"], curve["risk_ml"], ".--", color=MUTED_COLOR)
        panels[0].plot(curve["epsilon"], curve["risk"], ".-", color=NORMAL_COLOR)
        mark_design(panels[0], self.rule.epsilon, self.figures["risk"])
        panels[0].set_xlabel(format_axis_label("radius", self.unit))
        _set_percent_axis(panels[0], "worst-case error")

    def summarize_log(self, log: Log) -> ReplaySummary:
        trace, dimensions = record_trace(self.design, log), self.model.dimensions
        estimates = trace.extract_field(lambda fields: fields["decision"]).reshape(-1, dimensions).T
        radii = trace.extract_field(lambda fields: fields["epsilon"])
        legend = (
            [(STATISTIC_COLOR, "estimate")]
            if dimensions == 1
            else [(STATISTIC_COLOR, "x"), (MUTED_COLOR, "y")]
        )

        def draw_panels(panels: Sequence[Axes]) -> None:
            trace.draw_readings(panels)
            for values, (color, _) in zip(estimates, legend, strict=True) if estimates.size else ():
                x_values, lows, _ = trace.compute_envelope(trace.decision_rows, values - radii)
                highs = trace.compute_envelope(trace.decision_rows, values + radii)[2]
                panels[1].fill_between(x_values, lows, highs, color=color, alpha=0.2, linewidth=0)
                trace.draw_band(panels[1], trace.decision_rows, values, color=color)
            panels[1].set_ylabel(format_axis_label("estimate", self.unit))

        outcome_text = units.format_quantity(len(trace.decision_rows), "estimate").capitalize()
        if estimates.size:
            medians = ", ".join(f"{np.median(values):.4g}" for values in estimates)
            outcome_text += f", with a median of {medians}"
            outcome_text += f" {self.unit}" if self.unit else ""
        caption = "The shaded band is the estimate ± its radius."
        plot = Plot(
            "Readings and estimates",
            caption,
            draw_panels,
            trace.legend + legend,
            (1, 1),
            3.4,
        )
        return ReplaySummary(trace, outcome_text, plot)


def _set_percent_axis(axes: Axes, label: str) -> None:
    axes.set(ylabel=label, ylim=(0, 1.08 * axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
