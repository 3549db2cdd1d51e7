"""Plots shared by the kinds that use a lookup table: classifier and estimator."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from motewatch.common.array_types import FloatArray
from motewatch.common.units import format_lower_bound, format_percent, format_upper_bound
from motewatch.report.builder import Story, SummaryMetric
from motewatch.report.plotting import (
    MUTED_COLOR,
    NORMAL_COLOR,
    Plot,
    draw_bars,
    draw_stems,
    format_axis_label,
)
from motewatch.rules.lookup import LookupRule
from motewatch.rules.position import PositionRule
from motewatch.schema.design import Design
from motewatch.schema.specs.lookup import SetSpec
from motewatch.schema.specs.model_family import FAMILY_NAMES
from motewatch.tables.lookups import build_minimax_sensor

MAX_LISTED_VALUES = 8


class LookupReportBuilder(Story):
    """Report builder for a rule that is a lookup table."""

    assumption = (
        "The guarantee holds if the readings follow the model. That can only be measured, on"
        " recordings."
    )

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        assert isinstance(design.rule, LookupRule | PositionRule)
        self.model = design.rule.model
        if isinstance(design.rule, LookupRule):
            self.table = design.rule.to_minimax_table(self.signal)
            self.statistic = design.rule.table.statistic

    def get_risk_metrics(self, name: str) -> Iterator[SummaryMetric]:
        """Yield the worst-case risk, labelled `name`, and the window length."""
        risk = format_upper_bound(self.figures["risk"])
        lower_bound = format_lower_bound(self.figures["risk_lower_bound"])
        note = f"at most; the minimax lower bound is {lower_bound}"
        yield SummaryMetric(name, risk, note, "proved")
        yield SummaryMetric("Window", self.format_span(self.figures["window"]), "to each decision")

    def get_setup_rows(self) -> dict[str, str]:
        settings = vars(self.model).items()
        numbers = [f"{key} {value:g}" for key, value in settings if type(value) in (int, float)]
        return {"Model": ", ".join([FAMILY_NAMES[type(self.model)], *numbers])}

    def _get_cell_edges(self) -> FloatArray:
        """Return the edges of the table's cells, in the unit of the readings."""
        sums = np.array([0, *self.table.edges[0], self.statistic.max_sum + 1]) - 0.5
        return np.asarray(self.statistic.convert_sums(sums, build_minimax_sensor(self.signal)))

    def _format_input_label(self) -> str:
        name = self.feature_name
        if self.model.fold is not None:
            name = f"distance from {self.model.fold:g}"
        if self.statistic.window > 1:
            name += f", mean of {self.statistic.window:,}"
        return format_axis_label(name, self.signal.unit)

    def draw_decisions(self, axes: Axes, heights: FloatArray, colors: Sequence[str]) -> None:
        """Draw a one-dimensional table: decision k at `heights[k]`, across its cells."""
        bounds, cells = self._get_cell_edges(), self.table.choices.tocoo()
        for height, style, mask in _group_by_style(cells, heights, colors):
            rows = cells.row[mask]
            x_values = np.column_stack([bounds[rows], bounds[rows + 1], np.full(len(rows), np.nan)])
            axes.plot(
                x_values.ravel(), height.repeat(3), linewidth=3, solid_capstyle="butt", **style
            )
        axes.set_xlabel(self._format_input_label())
        if len(bounds) > 3:  # the outer cells may span most of the sensor's range
            margin = (bounds[-2] - bounds[1]) / 2
            axes.set_xlim(max(bounds[1] - margin, bounds[0]), min(bounds[-2] + margin, bounds[-1]))

    @property
    def table_caption(self) -> str:
        random_note = " Faint segments are randomised decisions." * self.table.randomised
        return f"The board looks up its decision in this table.{random_note}"

    def build_risk_plot(self) -> Plot:
        """Compare the table's risk with the lower bound and with maximum likelihood."""
        risks = {
            "lower bound": self.figures["risk_lower_bound"],
            "this table": self.figures["risk"],
            "max. likelihood": self.details["risk_ml"],
        }
        bound, risk, risk_ml = risks.values()
        labels = [format_lower_bound(bound), format_upper_bound(risk), format_percent(risk_ml)]

        def draw_panels(panels: Sequence[Axes]) -> None:
            draw_bars(panels[0], risks, labels, [MUTED_COLOR, NORMAL_COLOR, MUTED_COLOR])
            panels[0].set_xlabel("worst-case error probability")

        caption = "Maximum likelihood, the usual rule, picks the most likely parameter."
        return Plot("Risk compared with other rules", caption, draw_panels, height=1.6)


def _group_by_style(
    cells: Any, heights: FloatArray, colors: Sequence[str]
) -> Iterator[tuple[FloatArray, dict[str, Any], Any]]:
    """Group table entries by color and opacity, so that one line draws each group."""
    entry_colors = np.array(colors)[cells.col]
    for color in dict.fromkeys(colors):
        for is_deterministic in (True, False):
            mask = (entry_colors == color) & ((cells.data == 1) == is_deterministic)
            style = {"color": color, "alpha": 1 if is_deterministic else 0.4}
            yield heights[cells.col[mask]], style, mask


def draw_prior(axes: Axes, atoms: Sequence[dict[str, Any]], color: str) -> None:
    """Draw a prior as a stem plot, or as discs on a map if the parameter is a position."""
    points = np.array([atom["parameter"] for atom in atoms], float)
    weights = np.array([atom["weight"] for atom in atoms])
    if points.ndim == 2:
        sizes = 4 + 600 * weights
        axes.scatter(points[:, 0], points[:, 1], sizes, color=color, alpha=0.6, linewidths=0)
        axes.set(xlabel="x", ylabel="y")
    else:
        draw_stems(axes, points, weights, color)
        axes.set(xlabel="parameter", ylabel="weight")


def format_parameter_set(parameters: SetSpec) -> str:
    """Format a parameter set: its values, interval or region."""
    if parameters.values:
        if len(parameters.values) > MAX_LISTED_VALUES:
            return f"one of {len(parameters.values):,} values"
        return "one of " + ", ".join(str(value) for value in parameters.values)
    intervals = parameters.region or [parameters.interval or ()]
    return " by ".join("{:g} to {:g}".format(*interval) for interval in intervals)
