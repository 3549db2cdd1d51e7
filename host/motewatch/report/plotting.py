"""Plot style, drawing helpers and SVG rendering with text kept as text."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motewatch.common.array_types import FloatArray

TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1d2733", "#5b6775", "#e3e7ec"
NORMAL_COLOR, FAULT_COLOR, STATISTIC_COLOR = "#2a6fb0", "#c8402f", "#b97d10"
SERIES_COLORS = (
    "#2a6fb0",
    "#d98a00",
    "#12876f",
    "#b0569b",
    "#56a8dc",
    "#7a5230",
    "#6f5bd0",
    "#7d8a1e",
)
NARROW_INCHES, WIDE_INCHES = 4.3, 9.4  # figure widths for phone and desktop screens
_STYLE: Any = {
    "axes.edgecolor": MUTED_COLOR,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": GRID_COLOR,
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a unit or a name may hold dollar signs
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "ytick.left": False,
}

LegendEntry = tuple[str, str]  # (color, label)


@dataclass(frozen=True)
class Plot:
    """A titled figure that is drawn on demand, at any width, by `draw_panels`."""

    title: str
    caption: str
    draw_panels: Callable[[Sequence[Axes]], None]
    legend: Sequence[LegendEntry] = ()
    panel_heights: Sequence[float] = (1,)  # relative; the panels share the x axis
    height: float = 2.9

    @contextmanager
    def open_figure(self, width: float) -> Iterator[Figure]:
        """Yield the figure at `width` inches. The style applies until the block ends."""
        with mpl.rc_context(mpl.rcParamsDefault | _STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies fonts
            figure = Figure((width, self.height), layout="constrained")
            grid = figure.add_gridspec(len(self.panel_heights), height_ratios=self.panel_heights)
            self.draw_panels(list(grid.subplots(sharex=True, squeeze=False)[:, 0]))
            figure.align_ylabels()
            yield figure

    def render_svg(self, width: float, salt: str) -> Markup:
        """Return an inline SVG element. `salt` must be unique in the page, so that ids differ."""
        buffer = io.StringIO()
        with self.open_figure(width) as figure, mpl.rc_context({"svg.hashsalt": salt}):
            empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(buffer, format="svg", metadata=empty_metadata, transparent=True)
        element = buffer.getvalue()[buffer.getvalue().index("<svg") :]
        element = re.sub(r'<g id="[^"]*"', "<g", element)
        # Truncating coordinates to 0.1 pt is invisible and halves the size.
        element = re.sub(r'<path d="[^"]*"', _truncate_coordinates, element)
        return Markup(re.sub(r"\s+", " ", element))


def _truncate_coordinates(path: re.Match[str]) -> str:
    return re.sub(r"(\.\d)\d+", r"\1", path[0])


def get_series_color(index: int) -> str:
    """Return the color of series `index`, cycling through the palette."""
    return SERIES_COLORS[index % len(SERIES_COLORS)]


def truncate_label(name: str, max_length: int = 36) -> str:
    """Truncate `name` to `max_length` characters."""
    return name if len(name) <= max_length else name[: max_length - 1] + "…"


def format_axis_label(name: str, unit: str | None) -> str:
    """Return "name (unit)", omitting a unit that `name` already contains."""
    suffix = f" ({truncate_label(unit)})" if unit and unit not in name else ""
    return truncate_label(name) + suffix


def set_panel_title(axes: Axes, title: str) -> None:
    axes.set_title(truncate_label(title, 44), loc="left", fontsize="medium", pad=3)


def mark_design(axes: Axes, x: float, y: float) -> None:
    """Mark the design's operating point on a trade-off curve."""
    axes.plot(
        x, y, "o", color=TEXT_COLOR, markeredgecolor="white", markersize=9, zorder=5, clip_on=False
    )


def draw_stems(
    axes: Axes, points: FloatArray, weights: FloatArray, color: str, marker: str = "o"
) -> None:
    """Draw a discrete distribution as a stem plot."""
    axes.vlines(points, 0, weights, color=color, alpha=0.6)
    axes.plot(points, weights, marker, color=color, alpha=0.85, markersize=5, clip_on=False)
    axes.set_ylim(0, 1.08 * axes.dataLim.y1)


def draw_bars(
    axes: Axes, lengths: Mapping[str, float], labels: Sequence[str], colors: Sequence[str]
) -> None:
    """Draw one horizontal bar for each item of `lengths`, annotated with `labels`."""
    bars = axes.barh(list(lengths), list(lengths.values()), 0.6, color=colors)
    axes.bar_label(bars, labels, padding=4)
    axes.set(xlim=(0, 1.35 * max(lengths.values()) or 1), xticks=[])
    axes.invert_yaxis()
    axes.grid(visible=False)
