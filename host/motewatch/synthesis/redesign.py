"""Designs again from a design's own logs and the snapshots of its reviewed alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from motewatch import synthesis
from motewatch.common.array_types import FloatArray
from motewatch.common.documents import validate_document
from motewatch.common.errors import InputError, PromiseError
from motewatch.common.progress import Progress, ignore_progress
from motewatch.playback.detector_config import build_detector_config
from motewatch.playback.player import replay
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.design import Design
from motewatch.schema.origin import LOG_KEYS, Origin
from motewatch.schema.specs.change_detection import ChangeDetectionSpec
from motewatch.synthesis.origin import build_spec_tables, extract_origin

MIN_SEGMENT_ROWS = 10
MIN_BLOCK_COUNT = 8  # of the slowest chart, in a state that is learned as normal
MAX_ROW = 1 << 60  # the end of an alarm that has not cleared


@dataclass(frozen=True)
class ReviewedAlarm:
    """An alarm with a verdict, and the readings from before it to its end.

    Attributes:
        key: Identifies it in any store; see `Origin.reviewed_alarms`.
        label: Identifies it to the user.
        segments: (first row, readings) of each run of rows; row 0 is the first after the alarm.
        end_row: The row at which it cleared, if it did.
    """

    key: str
    label: str
    is_true: bool
    segments: Sequence[tuple[int, FloatArray]]
    end_row: int | None


@dataclass(frozen=True)
class Redesign:
    """The new design, and the reviewed alarms whose snapshots it decides against their verdicts.

    A true alarm is undetected only if its snapshot is too short for the old design as well.
    """

    design: Design
    remaining_false_alarms: list[ReviewedAlarm]
    undetected_true_alarms: list[ReviewedAlarm]


def get_origin(design: Design) -> Origin:
    """Return the origin of `design`, or raise InputError if it has none or a log is missing."""
    if design.origin is None:
        raise InputError(
            "the design does not list its logs, so it cannot be designed again. Only an alarm or a"
            " monitor from log files does; if it is one from motewatch 0.1.0, repeat its `design`"
            " command and flash the result"
        )
    for role in LOG_KEYS:
        for path in design.origin.get_logs(role):
            if not path.exists():
                raise InputError(
                    f"its {role} log {path} no longer exists: restore it, or correct origin.{role}"
                    " in the design file"
                )
    return design.origin


def redesign(
    design: Design,
    alarms: Sequence[ReviewedAlarm],
    overrides: Mapping[str, Mapping[str, Any]],
    progress: Progress = ignore_progress,
) -> Redesign:
    """Solve the spec of `design` again, with false alarms as normal and true ones as faults.

    A monitor, and an alarm with a limit, take no fault recordings. Their true alarms are only
    checked.

    Args:
        design: A design that has an origin.
        alarms: The reviewed alarms of `design`, and of those that it was derived from.
        overrides: Spec tables whose logs are added, and whose other keys replace the old values.
        progress: Called with each stage's name and completed fraction.

    Raises:
        InputError: The design has no origin, or a log is missing or invalid.
        PromiseError: The goal is infeasible, or the new design would miss a true alarm.
    """
    origin = get_origin(design)
    if isinstance(design.rule, FeatureAlarmRule) and design.rule.baseline:
        raise InputError(
            "the design has goal.learn, so each snapshot has the offset, gain and mounting of its"
            " own node: record the new state on the unit of the design's logs, and add it to"
            " --normal"
        )
    tables = build_spec_tables(origin, design.signal.source)
    for name, table in overrides.items():
        for key, value in table.items():
            _set_spec_value(tables, name, key, value)
    spec = validate_document(ChangeDetectionSpec, tables)
    new_origin = extract_origin(tables, spec)
    assert new_origin
    takes_faults = design.kind == "alarm" and not spec.fault.has_limit
    for alarm in alarms:
        if not alarm.is_true:
            _set_spec_value(tables, "normal", "recordings", _select_normal_rows(design, alarm))
        elif takes_faults and (recordings := _select_fault_rows(design, alarm)):
            _set_spec_value(tables, "fault", "recordings", recordings)
    result = synthesis.design({"kind": design.kind} | tables, progress)
    progress("Replaying the snapshots", 0.0)
    undetected = [alarm for alarm in alarms if alarm.is_true and not _is_raised(result, alarm)]
    if missed := [alarm.label for alarm in undetected if _is_raised(design, alarm)]:
        raise PromiseError(
            f"the new design would miss the true alarm(s) {', '.join(missed)}: the alarms marked"
            " false look like them. Compare their snapshots with `motewatch review --event ID`,"
            " and change or withdraw a verdict"
        )
    hashes = (*origin.earlier_hashes, build_detector_config(design)["hash"])
    history = {
        "earlier_hashes": tuple(dict.fromkeys(hashes)),
        "reviewed_alarms": tuple(alarm.key for alarm in alarms),
    }
    return Redesign(
        result.model_copy(update={"origin": new_origin.model_copy(update=history)}),
        [alarm for alarm in alarms if not alarm.is_true and _is_raised(result, alarm)],
        undetected,
    )


def _set_spec_value(tables: dict[str, dict[str, Any]], name: str, key: str, value: Any) -> None:
    table = tables.setdefault(name, {})
    table[key] = [*table.get(key, ()), *value] if (name, key) in LOG_KEYS.values() else value


def _raises_alarm(design: Design, readings: FloatArray) -> bool:
    return any(decision.decision == "alarm" for decision in replay(design, readings))


def _is_raised(design: Design, alarm: ReviewedAlarm) -> bool:
    return any(_raises_alarm(design, readings) for _, readings in alarm.segments)


def count_repeated_rows(design: Design, alarm: ReviewedAlarm) -> int:
    """Return the rows that a false alarm's longest segment lacks for the slowest chart.

    A fast sensor fills the board's queue in a second, and a chart on longer blocks would never see
    the new state. The segment is extended by reflection, but not beyond the alarm's duration.
    """
    rule = design.rule
    block_length = design.signal.block
    if isinstance(rule, FeatureAlarmRule):
        block_length = max(map(rule.get_block_length, rule.charts))
    row_count = min(MIN_BLOCK_COUNT * block_length, alarm.end_row or MAX_ROW)
    recorded_count = max(len(rows[max(-first_row, 0) :]) for first_row, rows in alarm.segments)
    return max(row_count - recorded_count, 0) if recorded_count >= MIN_SEGMENT_ROWS else 0


def _select_normal_rows(design: Design, alarm: ReviewedAlarm) -> list[FloatArray]:
    """Return the snapshot's segments, and its onset reversed in time.

    A machine that enters a normal state also leaves it. A snapshot ends before that transition, or
    too soon after it for the slow features, so the reversed onset stands for it.
    """
    recordings = [readings for _, readings in alarm.segments]
    in_alarm = [readings[max(-first_row, 0) :] for first_row, readings in alarm.segments]
    index = int(np.argmax([len(readings) for readings in in_alarm]))
    if repeated_count := count_repeated_rows(design, alarm):
        extended = np.pad(in_alarm[index], ((0, repeated_count), (0, 0)), "symmetric")
        recordings[index] = np.vstack([recordings[index], extended[-repeated_count:]])
    if (first_row := alarm.segments[0][0]) < 0:
        recordings.append(recordings[0][: -2 * first_row][::-1])
    return recordings


def _select_fault_rows(design: Design, alarm: ReviewedAlarm) -> list[FloatArray]:
    """Return the rows in alarm, without the normal ones that it took to clear.

    A brief fault precedes its alarm. So the rows start as early as `design` needs to detect it,
    to within a factor of 2.
    """
    end_row = MAX_ROW if alarm.end_row is None else alarm.end_row
    if isinstance(design.rule, FeatureAlarmRule):
        clearing = design.rule.clearing
        end_row = max(end_row - clearing.check_rows * clearing.quiet_checks, 0)
    recordings = []
    for first_row, readings in alarm.segments:
        readings = readings[: max(end_row - first_row, 0)]
        alarm_index = min(max(-first_row, 0), len(readings))
        starts = [alarm_index - (1 << shift) for shift in range(alarm_index.bit_length())] + [0]
        start = next(
            (
                start
                for start in starts
                if len(readings) - start >= MIN_SEGMENT_ROWS
                and _raises_alarm(design, readings[start:])
            ),
            alarm_index,
        )
        if len(readings) - start >= MIN_SEGMENT_ROWS:
            recordings.append(readings[start:])
    return recordings
