"""From a spec to the quantized recordings that an alarm is fitted to."""

import math
from dataclasses import dataclass

import numpy as np

from motewatch.baseline.calibration import LearningGoal
from motewatch.baseline.references import widen_signal
from motewatch.common import units
from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.common.progress import Progress
from motewatch.features.candidates import FeatureOptions
from motewatch.recordings.channel_scales import (
    estimate_drift_extent,
    estimate_resolution,
)
from motewatch.recordings.loading import load_recordings
from motewatch.recordings.recording import Recording
from motewatch.recordings.signal_inference import infer_rate_hz, infer_signal
from motewatch.schema.signal import Signal
from motewatch.schema.specs.change_detection import ChangeDetectionSpec
from motewatch.synthesis.alarm.fitting import TrainingSet

MIN_NORMAL_COUNT = 200
MIN_FAULT_COUNT = 10
MAX_LIMIT_FRACTION = 0.95  # of the normal samples, that may lie beyond a limit
CHART_BYTES_PER_CHANNEL = 5000
MAX_CHART_BYTES = 40_000
LEAD_IN_COUNT = 256
MIN_TOTAL_CHANGE_COUNT = 50  # all of one sign, which noise does not give


@dataclass(frozen=True)
class AlarmInputs:
    """A spec's recordings.

    Attributes:
        segments: the origin of each of `training.normal_codes`.
        lead_ins: for each of `training.fault_codes`, the normal codes just before it, if labelled.
    """

    signal: Signal
    training: TrainingSet
    segments: list[Recording]
    lead_ins: list[CodeArray]


def load_alarm_inputs(spec: ChangeDetectionSpec, progress: Progress) -> AlarmInputs:
    """Read, check and quantize the recordings of `spec`."""
    normal, faults = load_recordings(spec, progress)
    limits = {"below": spec.fault.below, "above": spec.fault.above}
    limit_values = [limit for limit in limits.values() if limit is not None]
    logs = list({id(recording.log): recording.log for recording in normal + faults}.values())
    rate_hz = infer_rate_hz(logs, spec.sensor)
    if rate_hz is None and not spec.goal.false_alarms.in_samples:
        raise InputError(
            f"{logs[0].path}: the sampling rate is not known: {logs[0].rate_source}. Give --rate"
            " (sensor.rate_hz in a spec), or count false alarms in samples, like '1/1e6 samples'"
        )
    check_sample_count("normal", normal, MIN_NORMAL_COUNT, rate_hz)
    if faults or spec.logs.labelled:
        check_sample_count("fault", faults, MIN_FAULT_COUNT, rate_hz)
    target_arl = spec.goal.compute_target_arl(rate_hz)
    signal = infer_signal(logs, spec.sensor, limit_values, normal, target_arl)
    segments = [segment for recording in normal for segment in recording.split_segments()]
    readings = np.concatenate([recording.readings for recording in normal])
    extents = np.array([estimate_drift_extent(values, target_arl) for values in readings.T])
    for channel, values in enumerate(readings.T):
        _check_range(signal, channel, values, target_arl, limits)
    learning = None
    if spec.goal.learn:
        signal = signal if signal.adc_bits else widen_signal(signal, readings)
        learning = LearningGoal(round(spec.goal.learn.to_samples(rate_hz, "goal.learn")), signal)
    quantize = signal.scale.quantize_readings
    limit_codes = []
    for side, limit in limits.items():
        if limit is not None:
            _check_limit(side, limit, readings)
            if np.array_equal(readings, readings.round()) and readings.any():
                limit = math.ceil(limit) if side == "above" else math.floor(limit)
            limit_codes.append((int(quantize(np.array([[limit]]))[0, 0]), side == "above"))
    choices, steps = spec.choices, [signal.scale.get_step(axis) for axis in range(signal.axes)]
    max_bytes = min(CHART_BYTES_PER_CHANNEL * signal.axes, MAX_CHART_BYTES)
    training = TrainingSet(
        normal_codes=[quantize(segment.readings) for segment in segments],
        fault_codes=[quantize(recording.readings) for recording in faults],
        options=FeatureOptions(
            resolutions=np.divide([estimate_resolution(item) for item in readings.T], steps),
            rate_hz=signal.rate_hz,
            watches_level=choices.watches_level,
            min_block=choices.block or 1,
            level_margins=np.divide(choices.margin or 0, steps),
            drift_extents=extents / steps,
        ),
        target_arl=target_arl,
        max_chart_bytes=spec.goal.max_table_bytes if spec.goal.has_table_limit else max_bytes,
        limits=limit_codes,
        learning=learning,
    )
    lead_ins = [quantize(fault.find_lead_in(LEAD_IN_COUNT).readings) for fault in faults]
    return AlarmInputs(signal, training, segments, lead_ins)


def check_sample_count(
    role: str, recordings: list[Recording], min_count: int, rate_hz: float | None
) -> None:
    if (count := sum(map(len, recordings))) < min_count:
        raise PromiseError(
            f"{count:,} {role} readings are too few to design from: record at least"
            f" {units.format_readings(min_count, rate_hz)}"
        )


def _check_range(
    signal: Signal,
    channel: int,
    values: FloatArray,
    target_arl: float,
    limits: dict[str, float | None],
) -> None:
    """Refuse a running total, which is certain to reach an end of the scale and stay in alarm.

    A level that settles is accepted, as is one that moves towards one of `limits`: its first alarm
    is the one that the user asked for.
    """
    changes = np.diff(values)
    if np.count_nonzero(changes) < MIN_TOTAL_CHANGE_COUNT or changes.min() < 0 < changes.max():
        return
    slope = float(changes[len(changes) // 2 :].mean())
    if not slope or limits["above" if slope > 0 else "below"] is not None:
        return
    end = signal.scale.list_values(channel)[-1 if slope > 0 else 0]
    if (sample_count := (end - values[-1]) / slope) < target_arl:
        raise InputError(
            f"{signal.describe_channel(channel)} only ever {'rises' if slope > 0 else 'falls'},"
            " as a meter's total does, so it would raise a false alarm within"
            f" {units.format_readings(sample_count, signal.rate_hz)}. Record its change in each"
            " reading instead, or choose the other columns with --column"
        )


def _check_limit(side: str, limit: float, readings: FloatArray) -> None:
    if readings.shape[1] > 1:
        raise InputError(f"fault.{side} applies to one column, got {readings.shape[1]}")
    fraction = np.mean(readings >= limit if side == "above" else readings <= limit)
    if fraction > MAX_LIMIT_FRACTION:
        raise InputError(
            f"fault.{side} ({limit:g}) cannot be a fault: {fraction:.0%} of normal.recordings are"
            f" at or {side} it, and their median is {np.median(readings):g}"
        )
