"""The normal spectrum with the bands that are watched, and the spectrogram of a replayed log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from motewatch.common.array_types import FloatArray
from motewatch.features.spectral import compute_band_edges, format_band_label
from motewatch.features.spectrum import compute_densities, convert_to_decibels, find_band_extractors
from motewatch.report.plotting import (
    NORMAL_COLOR,
    STATISTIC_COLOR,
    Plot,
    set_panel_title,
    truncate_label,
)
from motewatch.report.replay_summary import ReplayTrace
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.signal import Signal

MAX_SPECTROGRAM_COUNT = 3
MAX_COLUMN_COUNT = 300  # of a spectrogram; each is the mean of its frames
MAX_COLUMN_FRAME_COUNT = 256
SPECTROGRAM_INCHES = 1.7
SPECTROGRAM_RANGE_DB = 60


def find_watched_bands(
    rule: FeatureAlarmRule, signal: Signal, channel: int
) -> list[tuple[float, float]]:
    """Return the edges of each band of a channel that has a chart."""
    extractor = find_band_extractors(rule.extractors)[channel]
    length = 1 << extractor.frame_shift
    labels = {chart.label for chart in rule.charts if chart.channel == channel}
    return [
        compute_band_edges(first, end, length, signal.rate_hz or 1)
        for first, end, _ in extractor.bands
        if format_band_label(first, end, length, signal.rate_hz) in labels
    ]


def build_spectrum_plots(
    rule: FeatureAlarmRule, signal: Signal, spectra: Sequence[Sequence[float]]
) -> Iterator[Plot]:
    """Yield a plot for each channel that has a spectrum, as `measure_normal_spectra` gives them."""
    caption = (
        "The mean power density of the normal recordings. Each bar is a band whose energy is"
        " watched, and an alarm names one of them. A strong tone has a band of its own."
    )
    legend = [(NORMAL_COLOR, "normal"), (STATISTIC_COLOR, "watched bands")]
    for channel, levels in enumerate(spectra):
        if levels:
            scope = f" of {signal.describe_channel(channel)}" if signal.axes > 1 else ""
            bands = find_watched_bands(rule, signal, channel)
            draw_panels = partial(_draw_spectrum, signal, channel, levels, bands)
            yield Plot(f"Normal spectrum{scope}", caption, draw_panels, legend, (4, 1))


def _draw_spectrum(
    signal: Signal,
    channel: int,
    levels: Sequence[float],
    bands: Sequence[tuple[float, float]],
    panels: Sequence[Axes],
) -> None:
    spectrum_axes, band_axes = panels
    nyquist = (signal.rate_hz or 1) / 2
    frequencies = np.linspace(0, nyquist, len(levels), endpoint=False)
    spectrum_axes.plot(frequencies[1:], levels[1:], color=NORMAL_COLOR, linewidth=1.2)
    unit = truncate_label(signal.get_unit(channel) or "unit", 10)
    spectrum_axes.set_ylabel(f"dB re 1 {unit}²{'/Hz' if signal.rate_hz else ''}")
    row_ends: list[float] = []
    for low, high in bands:  # each goes in the first row where it overlaps no other
        row = next((index for index, end in enumerate(row_ends) if end <= low), len(row_ends))
        row_ends[row : row + 1] = [high]
        band_axes.barh(-row, high - low, 0.8, low, color=STATISTIC_COLOR, edgecolor="white")
    band_axes.set(xlim=(0, nyquist), yticks=[], xlabel=f"frequency ({_get_frequency_unit(signal)})")
    band_axes.grid(visible=False)


def compute_spectrogram(values: FloatArray, length: int) -> tuple[FloatArray, int]:
    """Return levels in dB, with a row for each bin, and the samples that the columns span.

    A frame with a failed read is left out, and a column with no other frame is NaN.
    """
    frames = values[: len(values) // length * length].reshape(-1, length)
    columns = np.full((min(len(frames), MAX_COLUMN_COUNT), length // 2), np.nan)
    edges = np.linspace(0, len(frames), len(columns) + 1).astype(int)
    for column, start, end in zip(columns, edges, edges[1:], strict=False):
        group = frames[start : end : (end - start) // MAX_COLUMN_FRAME_COUNT + 1]
        if len(group := group[np.isfinite(group).all(axis=1)]):
            column[:] = compute_densities(group).mean(axis=0)
    return convert_to_decibels(columns.T), frames.size


def add_spectrograms(plot: Plot, rule: FeatureAlarmRule, trace: ReplayTrace) -> Plot:
    """Return a replay plot with spectrograms on top, of the channels that alarmed most."""
    signal = trace.design.signal
    lengths = {
        channel: 1 << extractor.frame_shift
        for channel, extractor in find_band_extractors(rule.extractors).items()
        if trace.row_count >> extractor.frame_shift
    }
    if not lengths:
        return plot
    alarm_channels = trace.extract_field(lambda fields: str(fields.get("channel"))).tolist()
    ranking = sorted(lengths, key=lambda i: -alarm_channels.count(str(signal.get_channel_name(i))))
    spectrograms = {
        channel: compute_spectrogram(trace.log.values[:, channel], lengths[channel])
        for channel in sorted(ranking[:MAX_SPECTROGRAM_COUNT])
    }

    def draw_panels(panels: Sequence[Axes]) -> None:
        for axes, (channel, (levels, row_count)) in zip(panels, spectrograms.items(), strict=False):
            end = float(trace.to_axis_units(np.array(row_count)))
            length, finite = lengths[channel], levels[1:][np.isfinite(levels[1:])]
            low, high = np.quantile(finite, [0.02, 1]) if finite.size else (0, 0)
            axes.imshow(
                levels[1:],
                "viridis",
                vmin=max(low, high - SPECTROGRAM_RANGE_DB),
                vmax=high,
                aspect="auto",
                interpolation="none",
                origin="lower",
                extent=(0, end, *compute_band_edges(1, length // 2, length, signal.rate_hz or 1)),
            )
            scope = f" of {signal.describe_channel(channel)}" if signal.axes > 1 else ""
            set_panel_title(axes, f"spectrogram{scope}")
            axes.set_ylabel(_get_frequency_unit(signal))
            axes.grid(visible=False)
        plot.draw_panels(panels[len(spectrograms) :])

    heights = [SPECTROGRAM_INCHES] * len(spectrograms)
    return replace(
        plot,
        caption=f"In a spectrogram, brighter is more power, over up to {SPECTROGRAM_RANGE_DB} dB."
        f" {plot.caption}",
        draw_panels=draw_panels,
        panel_heights=[*heights, *plot.panel_heights],
        height=plot.height + sum(heights),
    )


def _get_frequency_unit(signal: Signal) -> str:
    return "Hz" if signal.rate_hz else "cycles per sample"
