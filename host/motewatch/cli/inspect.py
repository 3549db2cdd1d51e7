"""Summarize each series and column of a log: its rate, range, drift and autocorrelation.

motewatch inspect history.csv
motewatch inspect history.csv --where entity_id=sensor.freezer --missing -127 --json
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from motewatch.cli.log_options import add_log_options, build_log_options
from motewatch.cli.output import add_json_option, print_json, print_line
from motewatch.common import units

if TYPE_CHECKING:
    from motewatch.common.array_types import FloatArray
    from motewatch.recordings.logs import Log

SPARKLINE_WIDTH = 60
_SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("--rate", metavar="RATE", help="the sample rate, such as 100 or 1/min")
    add_json_option(parser)
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from motewatch.recordings.logs import read_series

    rate_hz = None if args.rate is None else units.parse_rate_hz(args.rate)
    logs = read_series(
        args.log, args.column, options=replace(build_log_options(args), rate_hz=rate_hz)
    )
    if args.json:
        for log in logs:
            for channel in range(len(log.names)):
                print_json(_summarize_channel(log, channel))
        return
    if series_names := list(dict.fromkeys(log.series for log in logs if log.series)):
        print_line(f"{len(series_names)} series: {', '.join(series_names)}")
        print("Select one with --where COLUMN=VALUE, or join several with --column SERIES.\n")
    for log in logs:
        if log is not logs[0]:
            print()
        print_line(f"{log.path}, series {log.series}" if log.series else str(log.path))
        _print_fields(_describe_log(log))
        for channel, name in enumerate(log.names):
            print()
            print_line(name)
            _print_fields({"over time": format_sparkline(log.values[:, channel])})
            _print_fields(_describe_channel(_summarize_channel(log, channel)))


def format_sparkline(values: FloatArray) -> str:
    """Draw the means of equal intervals of `values`; an interval with only NaN is a space."""
    import numpy as np

    intervals = np.array_split(values, min(SPARKLINE_WIDTH, len(values)))
    means = np.ma.masked_invalid(
        [np.nan if np.isnan(interval).all() else np.nanmean(interval) for interval in intervals]
    )
    levels = (means - means.min()) / (np.ptp(means.compressed()) or 1) * 7
    return "".join(
        " " if level is None else _SPARKLINE_LEVELS[round(level)] for level in levels.tolist()
    )


def _summarize_channel(log: Log, channel: int) -> dict[str, Any]:
    """Return the object that `--json` prints for one channel."""
    import numpy as np

    from motewatch.stats.diagnostics import compute_series_diagnostics

    values = log.values[:, channel]
    samples = values[~np.isnan(values)]
    diagnostics = compute_series_diagnostics(samples)
    return {
        "column": log.names[channel],
        "series": log.series,
        "count": len(samples),
        "mean": float(samples.mean()),
        "min": float(samples.min()),
        "max": float(samples.max()),
        "std": float(samples.std()),
        "min_at": log.describe_row(int(np.nanargmin(values))),
        "max_at": log.describe_row(int(np.nanargmax(values))),
        "missing": len(values) - len(samples),
        "unit": log.units[channel],
        "rate_hz": log.rate_hz,
        "duration_s": log.duration_s,
        "irregular": log.is_irregular,
        "set_aside": log.skipped_counts,
    } | (asdict(diagnostics) if diagnostics else {})


def _describe_log(log: Log) -> dict[str, str]:
    row_count = len(log.values)
    fields = {
        "rows": f"{row_count:,}, from {log.describe_row(0)} to {log.describe_row(row_count - 1)}",
        "rate": f"unknown: {log.rate_source}",
    }
    if rate_hz := log.rate_hz:
        rate = (
            f"{rate_hz:g} Hz" if rate_hz >= 1 else f"one every {units.format_duration(1 / rate_hz)}"
        )
        fields["rate"] = f"{rate}, {log.rate_source}"
        if log.is_irregular:
            fields["rate"] = (
                f"irregular rows, {log.rate_source}; each holds its value until the next,"
                f" resampled at {rate}"
            )
        fields["duration"] = units.format_duration(log.duration_s or 0)
        if (segment_count := len(log.segment_starts)) > 1:
            fields["duration"] += f", in {segment_count:,} segments between pauses or reboots"
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in log.skipped_counts.items())
    return fields | {"set aside": f"lines: {skipped}" if skipped else "nothing"}


def _describe_channel(summary: dict[str, Any]) -> dict[str, str]:
    unit = f" {summary['unit']}" if summary["unit"] else ""
    missing = f", and {summary['missing']:,} missing" if summary["missing"] else ""
    fields = {
        "readings": f"{summary['count']:,}{missing}",
        "mean": f"{summary['mean']:.6g}{unit}, standard deviation {summary['std']:.3g}",
        "lowest": f"{summary['min']:.6g} at {summary['min_at']}",
        "highest": f"{summary['max']:.6g} at {summary['max_at']}",
    }
    if "drift" not in summary:
        return fields | {"drift": "not measured: too few readings, or nearly constant"}
    fields["drift"] = "not significant"
    if summary["drift"] > summary["drift_by_chance"]:
        fields["drift"] = (
            f"the mean moves by {summary['drift']:.2g} standard deviations "
            f"(independent noise explains {summary['drift_by_chance']:.2g})"
        )
    dependence = "the readings are nearly independent"
    if (autocorrelation_time := summary["autocorrelation_time"]) >= 1.5:
        span = units.format_readings(autocorrelation_time, summary["rate_hz"])
        dependence = f"{span} are equivalent to one independent reading"
    elif summary["correlation"] < -0.2:
        dependence = "consecutive readings tend to alternate"
    fields["dependence"] = f"{dependence}; lag-1 autocorrelation {summary['correlation']:z.3f}"
    return fields


def _print_fields(fields: dict[str, str]) -> None:
    for name, text in fields.items():
        print_line(f"  {name:<11} {text}")
