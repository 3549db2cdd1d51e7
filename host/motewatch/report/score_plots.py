"""Plots shared by the kinds that accumulate scores: test, alarm and monitor."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from motewatch.common.array_types import FloatArray
from motewatch.playback.front_end import extract_feature_values
from motewatch.recordings.logs import Log
from motewatch.report.builder import Story
from motewatch.report.plotting import (
    FAULT_COLOR,
    MUTED_COLOR,
    NORMAL_COLOR,
    STATISTIC_COLOR,
    LegendEntry,
    Plot,
    draw_stems,
    format_axis_label,
)
from motewatch.report.replay_summary import ReplayTrace, RowIndices
from motewatch.rules.scored import ScoredRule
from motewatch.schema.design import Design
from motewatch.tables.certificates import ClassRecord

CURVE_POINT_COUNT = 500
HISTOGRAM_BIN_COUNT = 60
MAX_HISTOGRAM_ROWS = 200_000  # per log
HISTOGRAM_COLORS = {"normal": NORMAL_COLOR, "fault": FAULT_COLOR, "these logs": MUTED_COLOR}
DIRECTION_COLORS = {"rise": "#d98a00", "fall": "#12876f", "wider": "#b0569b", "narrower": "#6f5bd0"}

Histograms = tuple[FloatArray, dict[str, FloatArray]]  # edges, and counts by name


class ScoreReportBuilder(Story):
    """Report builder for a rule made of score tables."""

    assumption = (
        "The guarantee holds while the readings stay in the normal class. That can only be"
        " measured, on recordings."
    )

    increment_description = "its score"

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        assert isinstance(design.rule, ScoredRule)
        self.rule = design.rule
        self.values = self.signal.feature_scale.list_values()
        self.feature_label = format_axis_label(self.feature_name, self.signal.unit)

    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        yield self._build_score_plot(self._get_histograms(logs))
        if distributions := self.details.get("laws"):
            yield self._build_distribution_plot(distributions)

    def get_setup_rows(self) -> dict[str, str]:
        if self.signal.recorded:
            return {"Normal class": "fitted to recordings; see the design choices"}
        classes = {"Normal class": self.rule.normal}
        if certificate := getattr(self.rule, "growth", None) or getattr(self.rule, "miss", None):
            classes["Fault class"] = certificate.fault
        return {name: "; ".join(_format_moment_bounds(record)) for name, record in classes.items()}

    def draw_statistic(
        self, axes: Axes, trace: ReplayTrace, rows: RowIndices, nats: FloatArray
    ) -> None:
        """Draw the detection statistic, in nats, with its threshold."""
        threshold = self.rule.threshold_nats
        trace.draw_band(axes, rows, nats, color=STATISTIC_COLOR)
        axes.axhline(threshold, color=FAULT_COLOR, linewidth=1, linestyle="--")
        axes.set_ylabel("statistic (nats)")

    def _get_histograms(self, logs: Sequence[Log]) -> Histograms | None:
        """Return the histograms stored in the design, or else one computed from `logs`."""
        if stored := self.details.get("histograms"):
            counts = {
                name: np.array(stored[name], float) for name in HISTOGRAM_COLORS if stored.get(name)
            }
            return np.array(stored["edges"]), counts
        rows = [log.values[:MAX_HISTOGRAM_ROWS] for log in logs]
        codes = [
            self.signal.scale.quantize_readings(log[np.isfinite(log).all(axis=1)]) for log in rows
        ]
        feature_values = np.concatenate([[], *extract_feature_values(self.signal, codes)])
        if not len(feature_values):
            return None
        step = self.signal.feature_scale.step
        # A bin spans a whole number of codes, to avoid aliasing.
        width = step * (np.ptp(feature_values) // (step * HISTOGRAM_BIN_COUNT) + 1)
        edges = np.arange(feature_values.min() - step / 2, feature_values.max() + width, width)
        return edges, {"these logs": np.histogram(feature_values, edges)[0].astype(float)}

    def _select_code_range(self, scores: FloatArray, histograms: Histograms | None) -> slice:
        """Return the codes that cover the histograms and 96% of the scores' total variation."""
        total_variation = np.abs(np.diff(scores)).sum(axis=0).cumsum()
        quantiles = np.searchsorted(total_variation, total_variation[-1] * np.array([0.02, 0.98]))
        limits = list(self.values[quantiles])
        if histograms:
            limits += list(histograms[0][[0, -1]])
        low, high = np.searchsorted(self.values, [min(limits), max(limits)])
        margin = (high - low) // 12 + 2
        start, stop = max(low - margin, 0), high + margin
        return slice(start, stop, (stop - start) // CURVE_POINT_COUNT + 1)

    def _build_score_plot(self, histograms: Histograms | None) -> Plot:
        scores = np.array(self.rule.compute_scores(self.signal))
        code_range = self._select_code_range(scores, histograms)
        values = self.values[code_range]
        directions = [table.direction or "" for table in self.rule.tables]
        colors = [DIRECTION_COLORS.get(direction, STATISTIC_COLOR) for direction in directions]
        names = (f"score ({direction})" if direction else "score" for direction in directions)
        legend: list[LegendEntry] = list(dict(zip(colors, names, strict=True)).items())
        is_coarse = len(values) < HISTOGRAM_BIN_COUNT
        style: Any = {"drawstyle": "steps-mid" if is_coarse else "default"}
        style["linewidth"] = 1.8 if len(scores) <= 2 else 1.0
        edges, counts = histograms or (np.empty(0), {})

        def draw_panels(panels: Sequence[Axes]) -> None:
            panels[0].axhline(0, color=MUTED_COLOR, linewidth=0.8)
            for table_scores, color in zip(scores, colors, strict=True):
                panels[0].plot(values, table_scores[code_range], color=color, **style)
            panels[0].set_ylabel("score")
            for name, heights in counts.items():
                color = HISTOGRAM_COLORS[name]
                panels[1].stairs(heights / heights.max(), edges, fill=True, color=color, alpha=0.55)
                panels[1].set(yticks=[], ylabel="frequency")
            panels[-1].set_xlabel(self.feature_label)
            panels[-1].margins(x=0)

        caption = (
            f"The board looks up each {self.feature_name} and adds {self.increment_description}"
            " to the detection statistic. A positive score indicates a fault, and the threshold is"
            f" {self.rule.threshold_nats:.3g} nats."
        )
        legend += [(HISTOGRAM_COLORS[name], name) for name in counts]
        return Plot("Score function", caption, draw_panels, legend, (2, 1) if counts else (1,))

    def _build_distribution_plot(self, distributions: dict[str, dict[str, list[float]]]) -> Plot:
        names = [name for name in HISTOGRAM_COLORS if name in distributions]

        def draw_panels(panels: Sequence[Axes]) -> None:
            (axes,) = panels
            for name, marker in zip(names, "oD", strict=False):
                points, weights = _merge_atoms(
                    distributions[name], float(np.ptp(self.values)) / CURVE_POINT_COUNT
                )
                draw_stems(axes, points, weights, HISTOGRAM_COLORS[name], marker)
            axes.set(xlabel=self.feature_label, ylabel="probability")

        caption = (
            "Of all the distributions in the normal and fault classes, this pair is the"
            " hardest to distinguish. The guarantee also holds for this pair."
        )
        legend = [(HISTOGRAM_COLORS[name], name) for name in names]
        return Plot("Least favourable distributions", caption, draw_panels, legend)


def _format_moment_bounds(record: ClassRecord) -> Iterator[str]:
    """Format the bounds that a moment class sets on the mean of each feature."""
    for index, feature in enumerate(record.features):
        vertex_values = [vertex[index] for vertex in record.vertices]
        low, high = record.lower[index], record.upper[index]
        low = None if low is None else low + min(vertex_values)
        high = None if high is None else high + max(vertex_values)
        limits = {"at least": low, "at most": high} if low != high else {"exactly": low}
        text = " and ".join(
            f"{relation} {end:.4g}" for relation, end in limits.items() if end is not None
        )
        yield f"the mean of {feature if isinstance(feature, str) else feature.name} is {text}"


def _merge_atoms(
    distribution: dict[str, list[float]], merge_distance: float
) -> tuple[FloatArray, FloatArray]:
    """Merge atoms closer than `merge_distance`, and drop those of weight below 0.001."""
    order = np.argsort(distribution["points"])
    points, weights = (np.array(distribution[key])[order] for key in ("points", "weights"))
    starts = np.flatnonzero(np.diff(points, prepend=-np.inf) > merge_distance)
    totals = np.add.reduceat(weights, starts)
    is_visible = totals > 1e-3
    return (np.add.reduceat(points * weights, starts) / totals)[is_visible], totals[is_visible]
