"""Report on a classifier: its decision table and least favourable prior."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from motewatch.common import units
from motewatch.minimax import Histograms
from motewatch.recordings.logs import Log
from motewatch.report.builder import ReplaySummary, SummaryMetric
from motewatch.report.lookup_plots import LookupReportBuilder, draw_prior, format_parameter_set
from motewatch.report.plotting import MUTED_COLOR, Plot, get_series_color, truncate_label
from motewatch.report.replay_summary import record_trace
from motewatch.rules.classifier import ClassifierRule
from motewatch.rules.feature_classifier import FeatureClassifierRule
from motewatch.schema.design import Design

MAX_TICK_LABELS = 10  # hypothesis names that fit beside an axis
MAX_TIME_BINS = 150  # time bins in the plot of decision frequencies


class Report(LookupReportBuilder):
    question = "Which of these is it?"

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        assert isinstance(design.rule, ClassifierRule)
        self.rule = design.rule
        self.hypotheses, self.names = design.rule.hypotheses, design.rule.list_outcome_names()
        self.is_from_recordings = isinstance(self.model, Histograms)
        self.colors = [get_series_color(index) for index in range(len(self.hypotheses))]
        self.colors += [MUTED_COLOR] * (len(self.names) - len(self.hypotheses))
        self.legend = list(zip(self.colors, self.names, strict=True))

    def get_metrics(self) -> Iterator[SummaryMetric]:
        constrained_names = [
            hypothesis.name for hypothesis in self.hypotheses if hypothesis.max_error
        ]
        for name in constrained_names:
            error = units.format_upper_bound(self.figures["errors"][name])
            yield SummaryMetric(f"“{name}” missed", error, "at most", "proved")
        yield from self.get_risk_metrics(
            "Others missed" if constrained_names else "Error probability"
        )

    def get_setup_rows(self) -> dict[str, str]:
        if isinstance(self.rule, FeatureClassifierRule):
            return {"Model": "the recorded windows, widened by the expected drift"}
        if self.is_from_recordings:
            return {"Model": "histograms of the recordings"}
        return super().get_setup_rows() | {
            f"“{hypothesis.name}”": format_parameter_set(hypothesis)
            for hypothesis in self.hypotheses
        }

    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        state_legend = self.legend[: len(self.hypotheses)]
        if isinstance(self.rule, FeatureClassifierRule):
            caption = (
                "Each bar is a state's mean and two standard deviations, drift included. Each row"
                " has its own scale. A window far from every state is unknown."
            )
            height = 0.8 + min(0.1 * (len(state_legend) + 1), 1) * len(self.rule.inputs)
            yield Plot(
                "Features of each state", caption, self._draw_states, state_legend, height=height
            )
        elif self.model.axes == 1:
            yield Plot("Decision table", self.table_caption, self._draw_table, self.legend)
        caption = "The lower bound is the smallest error that any rule achieves under this prior."
        yield Plot("Least favourable prior", caption, self._draw_prior, state_legend)
        yield self.build_risk_plot()

    def _draw_states(self, panels: Sequence[Axes]) -> None:
        assert isinstance(self.rule, FeatureClassifierRule)
        states, inputs = self.rule.scores.states, self.rule.inputs
        centers = np.array([state.centers for state in states])
        widths = 2 * np.array([state.deviations for state in states])
        low = (centers - widths).min(axis=0)
        span = (centers + widths).max(axis=0) - low
        for index, color in enumerate(self.colors[: len(states)]):
            rows = np.arange(len(inputs)) + (index + 1) / (len(states) + 1) - 0.5
            positions, errors = (centers[index] - low) / span, widths[index] / span
            panels[0].errorbar(positions, rows, xerr=errors, fmt="o", markersize=3, color=color)
        labels = [
            f"{truncate_label(self.signal.describe_channel(item.channel), 12)}: {item.label}"
            for item in inputs
        ]
        panels[0].set_yticks(range(len(inputs)), labels)
        panels[0].set(xticks=[], xlabel="lower to higher", ylim=(len(inputs) - 0.5, -0.5))

    def _draw_table(self, panels: Sequence[Axes]) -> None:
        heights = np.arange(float(len(self.names)))
        self.draw_decisions(panels[0], heights, self.colors)
        names = (
            [truncate_label(name, 12) for name in self.names]
            if len(heights) <= MAX_TICK_LABELS
            else []
        )
        panels[0].set_yticks(heights[: len(names)], names)
        panels[0].set_ylim(-0.5, len(heights) - 0.5)

    def _draw_prior(self, panels: Sequence[Axes]) -> None:
        for color, name in self.legend:
            if atoms := [atom for atom in self.figures["prior"] if atom["hypothesis"] == name]:
                draw_prior(panels[0], atoms, color)
        if isinstance(self.model, Histograms):  # the parameter is only a row index
            panels[0].set(xlabel="", xticks=[], xlim=(-0.5, len(self.model.counts) - 0.5))

    def summarize_log(self, log: Log) -> ReplaySummary:
        trace = record_trace(self.design, log)
        decision_indices = trace.extract_field(
            lambda fields: self.names.index(fields["decision"])
        ).astype(int)
        outcome_text = units.format_quantity(len(decision_indices), "decision").capitalize()
        rows = trace.decision_rows
        if self.rule.changes_only and len(rows):  # each decision holds until the next one
            window = self.figures["window"]
            rows = np.arange(rows[0], max(len(log.values), rows[-1]) + 1, window)
            decision_indices = decision_indices[
                np.searchsorted(trace.decision_rows, rows, "right") - 1
            ]
        bin_count = min(len(decision_indices), MAX_TIME_BINS)
        bin_edges = np.linspace(0, len(decision_indices), bin_count + 1).astype(int)
        counts = np.zeros((bin_count, len(self.names)))
        np.add.at(
            counts, (np.repeat(np.arange(bin_count), np.diff(bin_edges)), decision_indices), 1
        )
        cumulative_fractions = counts.cumsum(axis=1) / np.diff(bin_edges)[:, None]

        def draw_panels(panels: Sequence[Axes]) -> None:
            trace.draw_readings(panels, color=MUTED_COLOR)
            edges = trace.to_axis_units(np.append(0, rows)[bin_edges])
            for fractions, color in reversed(
                list(zip(cumulative_fractions.T, self.colors, strict=True)) if bin_count else []
            ):
                panels[1].stairs(fractions, edges, fill=True, color=color)
            panels[1].set(ylabel="decisions", ylim=(0, 1), yticks=[])

        totals = zip(self.names, counts.sum(axis=0), strict=True)
        if percentages := [
            f"{name} {units.format_percent(count / len(decision_indices))}"
            for name, count in totals
            if count
        ]:
            outcome_text += f": {', '.join(percentages)}"
        caption = "The lower panel shows the fraction of decisions for each state over time."
        plot = Plot("Readings and decisions", caption, draw_panels, self.legend, (3, 1))
        return ReplaySummary(trace, outcome_text, plot)
