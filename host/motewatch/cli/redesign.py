"""`design --from`: gathers the reviewed alarms from stores, and describes what they changed."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from motewatch.cli.event_text import sanitize_text
from motewatch.cli.output import print_warning
from motewatch.collector.alarms import Alarm, Snapshot, load_alarms, load_snapshot
from motewatch.collector.node_names import resolve_node_ids
from motewatch.collector.store import Store
from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.progress import Progress
from motewatch.common.units import format_approximately, format_quantity, format_readings
from motewatch.design_io import load
from motewatch.playback.detector_config import build_detector_config
from motewatch.schema.description import DesignDescription
from motewatch.schema.design import Design
from motewatch.synthesis.redesign import (
    Redesign,
    ReviewedAlarm,
    count_repeated_rows,
    get_origin,
    redesign,
)

MAX_CLIPPED_FRACTION = 0.05  # of a false alarm's rows, beyond the range of the design's quantizer
CHANGE_LABELS = {
    "rise": "rise",
    "fall": "fall",
    "wider": "increase in variation, as a factor,",
    "narrower": "decrease in variation, as a factor,",
}


def run_redesign(
    args: Namespace, overrides: dict[str, Any], progress: Progress
) -> tuple[Design, list[str]]:
    """Return the design that --from, --reviewed and --node give, and sentences on the changes."""
    design = load(args.from_design)
    with prefix_errors(args.from_design):
        origin = get_origin(design)
    design_hash = build_detector_config(design)["hash"]
    alarms: dict[str, ReviewedAlarm] = {}
    missing_keys = set(origin.reviewed_alarms)
    for path in args.reviewed or ():
        with Store(path) as store, store.detect_damage():
            node_ids = resolve_node_ids(store, map(sanitize_text, args.node))
            descriptions = store.load_descriptions()
            descriptions[design_hash] = DesignDescription.from_design(design)
            hashes = [*origin.earlier_hashes, design_hash]
            for alarm, start_row in _pair_with_start_rows(load_alarms(store, hashes=hashes)):
                event = alarm.event
                key = f"{event.node}/{event.boot}/{event.sequence}"
                missing_keys.discard(key)
                is_selected = (
                    not node_ids or event.node in node_ids or key in origin.reviewed_alarms
                )
                if is_selected and alarm.is_true is not None:
                    snapshot = load_snapshot(store, alarm, descriptions.get(event.hash or ""))
                    if reviewed := _build_reviewed_alarm(key, alarm, snapshot, start_row):
                        alarms[key] = reviewed
    if missing_keys:
        raise InputError(
            f"{args.from_design} learned from {format_quantity(len(missing_keys), 'alarm')} that"
            f" no given store has, such as {min(missing_keys)}. Add their store to --reviewed or,"
            " to do without them, remove them from origin.reviewed_alarms in the design file"
        )
    if args.reviewed and not (alarms or origin.reviewed_alarms):
        raise InputError(
            f"no alarm of {design.name} ({design_hash}) has both a verdict and a usable snapshot in"
            f" {', '.join(map(str, args.reviewed))}: see `motewatch review`"
        )
    result = redesign(design, list(alarms.values()), overrides, progress)
    return result.design, list(_describe_changes(design, result, list(alarms.values())))


def _pair_with_start_rows(alarms: list[Alarm]) -> Iterator[tuple[Alarm, int]]:
    """Yield each alarm with the first row of its snapshot that is not part of an earlier alarm."""
    end_samples: dict[tuple[str | None, ...], int] = {}
    for alarm in alarms:
        event, sample = alarm.event, alarm.event.sample or 0
        run = event.node, event.boot, event.design
        end_sample = end_samples.get(run, 0)
        yield alarm, (end_sample if end_sample <= sample else 0) - sample  # 0: the design restarted
        end_samples[run] = alarm.end_sample or sample


def _build_reviewed_alarm(
    key: str, alarm: Alarm, snapshot: Snapshot | None, start_row: int
) -> ReviewedAlarm | None:
    end_row = alarm.duration_samples
    if not snapshot or not (
        segments := snapshot.slice_rows(start_row, end_row or snapshot.rows.stop)
    ):
        print_warning(f"alarm {alarm.id} is not used: it has no snapshot")
        return None
    description = snapshot.description
    _, _, offsets, steps = zip(*description.channels, strict=True)
    codes = np.round((np.vstack([segment.values for segment in segments]) - offsets) / steps)
    is_clipped = ((codes <= 0) | (codes >= description.max_code)).any(axis=1)
    if not alarm.is_true and is_clipped.mean() > MAX_CLIPPED_FRACTION:
        print_warning(
            f"alarm {alarm.id} is not used: its readings are beyond the design's range, so their"
            " values are unknown. Record that state with `motewatch record`, and add --normal LOG"
        )
        return None
    return ReviewedAlarm(key, str(alarm.id), bool(alarm.is_true), segments, end_row)


def _describe_changes(old: Design, result: Redesign, alarms: list[ReviewedAlarm]) -> Iterator[str]:
    new = result.design
    if false_alarms := [alarm for alarm in alarms if not alarm.is_true]:
        row_count = sum(len(rows) for alarm in false_alarms for _, rows in alarm.segments)
        remaining = [alarm.label for alarm in result.remaining_false_alarms]
        yield (
            f"{format_quantity(len(false_alarms), 'false alarm')} added"
            f" {format_readings(row_count, new.signal.rate_hz)} of normal operation. "
        ) + (
            f"The snapshots of {', '.join(remaining)} still raise an alarm: add a longer recording"
            " of that state with --normal LOG."
            if remaining
            else "Their snapshots raise no alarm now."
        )
        if repeated_count := sum(count_repeated_rows(old, alarm) for alarm in false_alarms):
            yield (
                f"To span the slowest chart, {repeated_count:,} of the snapshots' readings were"
                " repeated, and the held-out figures count them. A recording of that state, added"
                " with --normal LOG, is better evidence."
            )
    if true_count := len(alarms) - len(false_alarms):
        detected_count = true_count - len(result.undetected_true_alarms)
        total = format_quantity(true_count, "true alarm")
        yield f"The snapshots of {detected_count} of the {total} raise an alarm."
    old_sizes, new_sizes = (design.details.get("smallest_change") for design in (old, new))
    if isinstance(old_sizes, dict) and isinstance(new_sizes, dict):
        scope = f" in {new.signal.describe_channel(0)}" if new.signal.axes > 1 else ""
        for direction, label in CHANGE_LABELS.items():
            before, after = (
                format_approximately(size) if (size := sizes.get(direction)) else "none"
                for sizes in (old_sizes, new_sizes)
            )
            if before != after:
                yield f"The smallest detected {label}{scope} was {before}, and is {after}."
    old_hash, new_hash = (build_detector_config(design)["hash"] for design in (old, new))
    yield (
        f"The design is the same as before ({old_hash})."
        if old_hash == new_hash
        else f"The hash was {old_hash}, and is {new_hash}. `motewatch flash` puts it on the nodes."
    )
