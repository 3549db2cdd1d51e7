"""Score an alarm or a monitor on logs: false alarms, time in alarm, faults detected and delay.

motewatch evaluate pump.json --normal march/*.csv --fault leak.csv
motewatch evaluate pump.json --labelled april.csv --label fault

Each log starts from a fresh state. An alarm that is already active at the onset of a fault does
not detect it.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from motewatch.cli.log_options import add_log_options, read_design_logs
from motewatch.cli.output import add_json_option, format_decision, print_json, print_line
from motewatch.common import units
from motewatch.common.errors import InputError

if TYPE_CHECKING:
    from motewatch.evaluation import Evaluation, Fault

MAX_LISTED_COUNT = 10  # of false alarms, and of faults, in the text
JSON_KEYS = (
    "false_alarm_count",
    "alarm_time_fraction",
    "normal_sample_count",
    "fault_count",
    "detected_count",
    "median_delay_samples",
    "sensor_fault_count",
    "learning_sample_count",
    "rejected_period_count",
    "unlearned_files",
    "confirmed_samples_between_false_alarms",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", type=Path, metavar="DESIGN.json")
    logs: Any = {"nargs": "+", "action": "extend", "default": [], "type": Path, "metavar": "LOG"}
    parser.add_argument("--normal", **logs, help="logs of normal operation")
    parser.add_argument("--fault", **logs, help="logs that are faulty from their first row")
    parser.add_argument("--labelled", **logs, help="logs of both, distinguished by --label")
    parser.add_argument("--label", metavar="C", help="the column of labels, in which 0 is normal")
    add_json_option(parser)
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from motewatch.design_io import load
    from motewatch.evaluation import evaluate, get_target_arl

    if not (args.normal or args.fault or args.labelled):
        raise InputError("give logs with --normal, --fault or --labelled")
    if bool(args.labelled) != bool(args.label):
        raise InputError("--labelled and --label must be given together")
    design = load(args.design)
    result = evaluate(
        design,
        read_design_logs(design, args.normal, args),
        read_design_logs(design, args.fault, args),
        read_design_logs(design, args.labelled, args, args.label),
    )
    target_arl, rate_hz = get_target_arl(design), design.signal.rate_hz
    if args.json:
        print_json(_build_json(result, target_arl))
        return
    lines = [*_describe_faults(result, rate_hz), *_describe_normal(result, target_arl, rate_hz)]
    if result.sensor_fault_count:
        lines.append(
            f"Sensor faults: {result.sensor_fault_count:,}. `motewatch replay` lists them."
        )
    if result.learning_sample_count or result.rejected_period_count:
        duration = units.format_readings(result.learning_sample_count, rate_hz)
        lines.append(
            f"Baseline: learning took {duration} of the normal operation, and"
            f" rejected {units.format_quantity(result.rejected_period_count, 'period')}."
        )
    lines += [
        f"{file} was not watched: it ended before a baseline was learned."
        for file in result.unlearned_files
    ]
    for line in lines:
        print_line(line)


def _build_json(result: Evaluation, target_arl: float) -> dict[str, Any]:
    return {key: getattr(result, key) for key in JSON_KEYS} | {
        "target_samples_between_false_alarms": target_arl,
        "exceeds_target": result.exceeds_target(target_arl),
        "false_alarms": [
            {"file": alarm.file, "sample": alarm.start, "sample_count": alarm.end - alarm.start}
            | alarm.fields
            for alarm in result.false_alarms
        ],
        "faults": [
            {
                "file": fault.file,
                "sample": fault.onset + 1,
                "sample_count": fault.sample_count,
                "delay_samples": fault.delay_samples,
                "was_alarm_active": fault.was_alarm_active,
            }
            | (fault.alarm.fields if fault.alarm else {})
            for fault in result.faults
        ],
    }


def _describe_faults(result: Evaluation, rate_hz: float | None) -> Iterator[str]:
    if not result.faults:
        return
    text = f"Faults: {result.detected_count:,} of {result.fault_count:,} detected"
    if delay := result.median_delay_samples:
        text += f", with a median delay of {units.format_readings(delay, rate_hz)}"
    yield f"{text}."
    misses_first = sorted(result.faults, key=lambda fault: fault.alarm is not None)
    for fault in misses_first[:MAX_LISTED_COUNT]:
        yield f"  {fault.file} from {fault.time}  {_describe_detection(fault, rate_hz)}"
    yield from _describe_omitted(result.fault_count)


def _describe_detection(fault: Fault, rate_hz: float | None) -> str:
    if fault.alarm and (delay := fault.delay_samples):
        delay_text = units.format_readings(delay, rate_hz)
        return f"{format_decision(fault.alarm.fields)}, after {delay_text}"
    if fault.was_alarm_active:
        return "not detected: the alarm was already active"
    return f"not detected in {units.format_readings(fault.sample_count, rate_hz)}"


def _describe_normal(result: Evaluation, target_arl: float, rate_hz: float | None) -> Iterator[str]:
    format_span = partial(units.format_span, rate_hz=rate_hz)
    if not result.normal_sample_count:
        yield "False alarms: not measured, because no reading was given as normal."
        return
    yield (
        f"False alarms: {result.false_alarm_count:,} in"
        f" {units.format_readings(result.normal_sample_count, rate_hz)} of normal operation, with"
        f" {units.format_percent(result.alarm_time_fraction)} of that time in alarm."
    )
    for alarm in result.false_alarms[:MAX_LISTED_COUNT]:
        duration = format_span(alarm.end - alarm.start)
        yield f"  {alarm.file} at {alarm.time}  {format_decision(alarm.fields)}, for {duration}"
    yield from _describe_omitted(result.false_alarm_count)
    target = f"The target of one false alarm in {format_span(target_arl)}"
    confirmed_arl = result.confirmed_samples_between_false_alarms
    if result.exceeds_target(target_arl):
        yield f"{target} is not met, at 95% confidence."
    elif confirmed_arl >= target_arl:
        yield f"{target} is met, at 95% confidence."
    else:
        yield (
            f"{target} is neither confirmed nor refuted. These logs confirm one in"
            f" {format_span(confirmed_arl)}, at 95% confidence."
        )


def _describe_omitted(count: int) -> Iterator[str]:
    if count > MAX_LISTED_COUNT:
        yield f"  and {count - MAX_LISTED_COUNT:,} more, which --json lists"
