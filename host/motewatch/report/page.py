"""Rendering of the report page from its template."""

from collections.abc import Sequence
from itertools import count

from matplotlib.axes import Axes

from motewatch.common import units
from motewatch.common.version import __version__
from motewatch.playback.detector_config import build_detector_config
from motewatch.recordings.compatibility import conform_log, describe_mismatches
from motewatch.recordings.logs import Log
from motewatch.report.builder import SummaryMetric
from motewatch.report.kinds import create_builder
from motewatch.report.plotting import (
    MUTED_COLOR,
    NARROW_INCHES,
    NORMAL_COLOR,
    WIDE_INCHES,
    Plot,
    draw_bars,
)
from motewatch.report.replay_summary import MAX_LISTED_EVENTS
from motewatch.report.templates import render_template
from motewatch.schema.design import Design
from motewatch.schema.signal import Signal
from motewatch_core import image

PICO_RAM_BYTES = 264 * 1024
MAX_LISTED_RANGES = 8
MAX_PLOTTED_LOGS = 12  # further logs are summarized in text only


def render(design: Design, logs: Sequence[Log] = ()) -> str:
    """Return a self-contained HTML report on a design.

    Args:
        design: The design. It is verified first.
        logs: Logs to replay and plot, each from the detector's initial state.

    Raises:
        PromiseError: The design fails verification.
        InputError: A log has another column count, or a unit that cannot be converted.
    """
    guarantee = design.verify()
    builder, config = create_builder(design), build_detector_config(design)
    logs = [conform_log(design.signal, log) for log in logs]
    table_bytes, image_bytes = design.figures["table_bytes"], len(image.pack(config))
    size = SummaryMetric("Tables on the board", f"{table_bytes:,} bytes", "of integers")
    metrics, plots = list(builder.get_metrics()), list(builder.build_plots(logs))
    if not builder.leads_with_verdict:
        metrics.append(size)
        plots.append(_build_size_plot(table_bytes, image_bytes))
    salts = map(str, count())
    return render_template(
        "page.html",
        design=design,
        guarantee=guarantee,
        builder=builder,
        metrics=metrics,
        summaries=[builder.summarize_log(log) for log in logs],
        plots=plots,
        tables=list(builder.build_tables()),
        setup_rows=_get_signal_rows(design.signal)
        | builder.get_setup_rows()
        | {"Design hash": config["hash"]},
        version=__version__,
        max_plotted_logs=MAX_PLOTTED_LOGS,
        max_listed_events=MAX_LISTED_EVENTS,
        format_readings=units.format_readings,
        get_warnings=lambda log: list(describe_mismatches(design.signal, log)),
        render_narrow=lambda plot: plot.render_svg(NARROW_INCHES, next(salts)),
        render_wide=lambda plot: plot.render_svg(WIDE_INCHES, next(salts)),
    )


def _build_size_plot(table_bytes: int, image_bytes: int) -> Plot:
    def draw_panels(panels: Sequence[Axes]) -> None:
        (axes,) = panels
        sizes = {"its tables": table_bytes, "the design": image_bytes, "RAM": PICO_RAM_BYTES}
        labels = [f"{size:,}" for size in sizes.values()]
        draw_bars(axes, sizes, labels, [NORMAL_COLOR, NORMAL_COLOR, MUTED_COLOR])
        axes.set_xlabel("bytes")

    caption = (
        "The whole design, with its thresholds, labels and any tables for clearing, is"
        f" {image_bytes / PICO_RAM_BYTES:.1%} of a Raspberry Pi Pico's memory."
        " This excludes MicroPython and the firmware."
    )
    return Plot("Size on the board", caption, draw_panels, height=1.6)


def _get_signal_rows(signal: Signal) -> dict[str, str]:
    rows = {"Sensor": signal.source.label or "none yet; give one when flashing"}
    if signal.columns:
        rows["Columns"] = ", ".join(signal.columns)
    rows["Rate"] = f"{signal.rate_hz:.4g} Hz" if signal.rate_hz else "not specified"
    ranges = list(dict.fromkeys(_format_range(signal, axis) for axis in range(signal.axes)))
    rows["Range"] = "; ".join(ranges[:MAX_LISTED_RANGES])
    if len(ranges) > MAX_LISTED_RANGES:
        rows["Range"] += f"; and {len(ranges) - MAX_LISTED_RANGES} more"
    if front_end := signal.front_end:
        name = front_end.name.replace("_", " ")
        rows["Front end"] = (
            f"the {name} of {units.format_readings(front_end.block, signal.rate_hz)}"
        )
    return rows


def _format_range(signal: Signal, axis: int) -> str:
    low, step = signal.scale.offsets[axis], signal.scale.get_step(axis)
    high = f"{low + step * signal.scale.top:.4g} {signal.get_unit(axis) or ''}".strip()
    return f"{low:.4g} to {high}, in steps of {step:.3g}"
