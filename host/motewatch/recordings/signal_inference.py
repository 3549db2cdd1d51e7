"""Inference of a design's scale, sampling rate and sensor source from its logs."""

import math
from collections.abc import Sequence

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.documents import validate_document
from motewatch.common.errors import InputError, prefix_errors
from motewatch.recordings.channel_scales import infer_channel_scales
from motewatch.recordings.failed_reads import fit_failed_reads
from motewatch.recordings.logs import Log
from motewatch.recordings.logs.sample_rate import are_rates_equal
from motewatch.recordings.recording import Recording
from motewatch.recordings.shared_scale import infer_shared_scale
from motewatch.schema.signal import (
    MAX_AXES,
    MAX_COUNT,
    MAX_MISSING_COUNT,
    Scale,
    SensorSpec,
    Signal,
    Source,
)
from motewatch.stats.winsorize import compute_trimmed_range

MAX_FLOAT32 = 1e38
STUCK_FACTOR = 10  # times the longest run of equal readings in the logs
MIN_STUCK_READINGS = 200


def infer_signal(
    logs: Sequence[Log],
    sensor: SensorSpec,
    required_values: Sequence[float] = (),
    scaled_recordings: Sequence[Recording] = (),
    horizon: float = 0,
) -> Signal:
    """Return the signal that describes `logs`, with no front end.

    Args:
        logs: At least one log. All must have the same column count, unit and rate.
        sensor: The user's settings, which override the inferred ones.
        required_values: Values that an inferred scale must cover, such as fault limits.
        scaled_recordings: If given, each channel gets a 16-bit scale of its own, centered on them.
            Their logs alone then give the normal rate of failed reads.
        horizon: The samples over which such a scale must cover the recordings' drift.

    Raises:
        InputError: The logs are incompatible, empty or out of a board's range.
    """
    readings = [_extract_finite_readings(log, logs[0]) for log in logs]
    ranges = np.array([compute_trimmed_range(rows) for rows in readings])
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    if (magnitude := float(np.abs(ranges).max())) > MAX_FLOAT32:
        raise InputError(
            f"readings reach {magnitude:g}, and a board's floats end near {MAX_FLOAT32:g}"
        )
    limits = [*required_values, *(sensor.range or ())]
    if sensor.range and sensor.bits:
        specified = sensor.build_signal(len(low))
        scale, adc_bits = specified.scale, specified.adc_bits
    elif scaled_recordings:
        values = np.concatenate([recording.readings for recording in scaled_recordings])
        scale, adc_bits = infer_channel_scales(values, limits, horizon), None
    else:
        scale_low = np.minimum(low, min(limits, default=np.inf))
        scale_high = np.maximum(high, max(limits, default=-np.inf))
        scale, adc_bits = infer_shared_scale(np.concatenate(readings), scale_low, scale_high), None
    stuck_after = sensor.stuck_after
    if stuck_after is None:
        longest_run = max(_measure_longest_run(scale, rows) for rows in readings)
        stuck_after = min(max(STUCK_FACTOR * longest_run, MIN_STUCK_READINGS), MAX_COUNT)
    source, channels = _infer_source(logs, sensor)
    normal_logs = dict.fromkeys(recording.log for recording in scaled_recordings) or logs
    return Signal(
        scale=scale,
        rate_hz=infer_rate_hz(logs, sensor),
        source=source,
        adc_bits=adc_bits,
        channels=channels,
        columns=logs[0].names,
        unit=sensor.unit or logs[0].unit,
        units=logs[0].units if len(set(logs[0].units)) > 1 else (),
        recorded=tuple(zip(low.tolist(), high.tolist(), strict=True)),
        stuck_after=stuck_after,
        silent_after_s=sensor.silent_after_s,
        missing=_collect_missing_values(logs),
        failed_reads=fit_failed_reads(
            [~np.isfinite(log.values).all(axis=1) for log in normal_logs]
        ),
    )


def get_channel_indices(log: Log) -> tuple[int, ...] | None:
    """Return each column's index in the result of read(), for a log that `record` wrote."""
    numbers = [name.removeprefix("value") for name in log.names]
    is_numbered = log.setup is not None and all(number.isdecimal() for number in numbers)
    return tuple(int(number) - 1 for number in numbers) if is_numbered else None


def _extract_finite_readings(log: Log, first_log: Log) -> FloatArray:
    """Return the finite rows of `log`, after checking that it is compatible with `first_log`."""
    column_count = log.values.shape[1]
    if column_count > MAX_AXES:
        raise InputError(f"{log.path}: {column_count} columns; a design takes at most {MAX_AXES}")
    if column_count != first_log.values.shape[1]:
        raise InputError(
            f"{log.path} and {first_log.path} differ in their columns ({column_count} and"
            f" {first_log.values.shape[1]}); give --column"
        )
    if log.unit and first_log.unit and log.unit != first_log.unit:
        raise InputError(
            f"{log.path} is in {log.unit}, but {first_log.path} is in {first_log.unit}"
        )
    readings = log.values[np.isfinite(log.values).all(axis=1)]
    if not len(readings):
        raise InputError(f"{log.path}: no row has a reading in every chosen column")
    return readings


def _collect_missing_values(logs: Sequence[Log]) -> tuple[float, ...]:
    values = {value for log in logs for value in log.missing if math.isfinite(value)}
    if len(values) > MAX_MISSING_COUNT:
        raise InputError(f"missing takes at most {MAX_MISSING_COUNT} values, got {len(values)}")
    return tuple(sorted(values))


def _measure_longest_run(scale: Scale, readings: FloatArray) -> int:
    codes = scale.quantize_readings(readings)
    changes = np.flatnonzero((codes[1:] != codes[:-1]).any(axis=1))
    return int(np.diff(changes, prepend=-1, append=len(codes) - 1).max())


def infer_rate_hz(logs: Sequence[Log], sensor: SensorSpec) -> float | None:
    """Return the user's rate, or else the median of the logs' rates, which must agree."""
    rates = sorted((log.rate_hz, str(log.path)) for log in logs if log.rate_hz)
    if sensor.rate_hz or not rates:
        return sensor.rate_hz
    (min_rate, min_path), (max_rate, max_path) = rates[0], rates[-1]
    if not are_rates_equal(max_rate, min_rate):
        raise InputError(
            f"{min_path} was recorded at {min_rate:.4g} Hz and {max_path} at {max_rate:.4g} Hz;"
            " record at one rate, or give --rate if the board's rate is known"
        )
    return float(np.median([rate for rate, _ in rates]))


def _infer_source(logs: Sequence[Log], sensor: SensorSpec) -> tuple[Source, tuple[int, ...] | None]:
    """Return the source in `sensor`, or else in the header from `record`, and its channels."""
    source = sensor.source
    log = next((log for log in logs if log.setup), None)
    if log is None or log.setup is None:
        return source, None
    if source == Source():
        recorded_keys = {key: log.setup[key] for key in Source.model_fields if key in log.setup}
        with prefix_errors(log.path):
            source = validate_document(Source, recorded_keys, log.path.parent)
    return source, get_channel_indices(log)
