"""Quantization of a monitor's tables, and its sensitivity as replays measure it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.moments import MomentClass
from motewatch.rules.mixture_monitor import MixtureMonitorRule
from motewatch.schema.signal import Signal
from motewatch.synthesis.rule_replay import RuleReplayer
from motewatch.tables.layout import optimize_layout
from motewatch.tables.scores import (
    ENTRY_BYTES,
    MAX_SCORE_FRACTION,
    DirectionName,
    UnquantizedTable,
    quantize_tables,
)
from motewatch.tables.sensitivity import (
    CHANGE_SIZES,
    MAX_DELAY,
    MEAN_SHIFTS,
    REFERENCE_SIZE,
    SCALE_CHANGES,
    NoiseSample,
    Sensitivity,
)

TRIAL_COUNT = 3
LEAD_IN_COUNT = 128  # normal values before a change, in which the weights leave their start
MIN_CHANGED_COUNT = 64  # changed values in a trial, however long a block is


def build_monitor_rule(
    normal: MomentClass,
    tables: Sequence[UnquantizedTable],
    noise: NoiseSample,
    target_arl: float,
    bytes_per_table: int,
    threshold_inflation: float = 1.0,
) -> MixtureMonitorRule:
    """Return a monitor with the threshold threshold_inflation * log(target_arl / block).

    Args:
        normal: The normal class, on the codes.
        tables: The scores and their certificates.
        noise: Typical normal values, against which an alarm's direction is judged.
        target_arl: The minimum mean number of readings between false alarms.
        bytes_per_table: The size limit of each table.
        threshold_inflation: The allowance for autocorrelation, at least 1.
    """
    signal = noise.signal
    threshold_nats = threshold_inflation * math.log(max(target_arl / signal.block, math.e))
    max_score = MAX_SCORE_FRACTION * threshold_nats
    capped = [replace(table, scores=np.minimum(table.scores, max_score)) for table in tables]
    # The range of this sum within a cell bounds the total that the tables lose there.
    variation = sum(np.abs(np.diff(item.scores, prepend=item.scores[0])) for item in capped)
    weights = np.sum([table.weights for table in capped], axis=0)
    layout = optimize_layout(
        np.cumsum(variation, dtype=float), weights, bytes_per_table // ENTRY_BYTES
    )
    quantized = quantize_tables(normal, capped, threshold_nats, bytes_per_table, layout=layout)
    scale = signal.feature_scale
    return MixtureMonitorRule(
        **vars(quantized),
        type="mixture",
        center=int(scale.quantize_readings(np.array([[noise.centre]]))[0, 0]),
        mean_distance=max(round(np.abs(noise.values - noise.centre).mean() / scale.step), 1),
        threshold_inflation=threshold_inflation,
    )


def measure_sensitivity(
    rule: MixtureMonitorRule, signal: Signal, normal_values: FloatArray
) -> Sensitivity:
    """Inject changes into excerpts of `normal_values`, and return their median delays.

    A formula in the tables' mean scores would omit the time that the weights take to adapt.
    """
    changed_count = max(MAX_DELAY // signal.block, MIN_CHANGED_COUNT)
    starts = np.arange(TRIAL_COUNT)[:, None] * len(normal_values) // TRIAL_COUNT
    excerpts = normal_values.take(starts + np.arange(LEAD_IN_COUNT + changed_count), mode="wrap")
    noise, replayer = NoiseSample(excerpts.ravel(), signal), RuleReplayer(rule, signal)

    def measure_delay(direction: DirectionName, size: float) -> float:
        values = noise.apply_change(direction, np.array([size])).reshape(excerpts.shape)
        values[:, :LEAD_IN_COUNT] = excerpts[:, :LEAD_IN_COUNT]
        trials = [signal.feature_scale.quantize_readings(row[:, None]) for row in values]
        delays = [replayer.measure_delay(codes, LEAD_IN_COUNT) for codes in trials]
        return signal.block * sorted(delays)[TRIAL_COUNT // 2]

    def find_min_size(direction: DirectionName) -> float | None:
        sizes = (CHANGE_SIZES[::2] + (direction in SCALE_CHANGES)).tolist()
        index = bisect_left(sizes, True, key=lambda size: measure_delay(direction, size) < math.inf)
        return sizes[index] if index < len(sizes) else None

    directions = (MEAN_SHIFTS if signal.is_mean_sensitive else ()) + SCALE_CHANGES
    delays = {direction: measure_delay(direction, REFERENCE_SIZE) for direction in directions}
    return Sensitivity(
        noise,
        changed_count * signal.block,
        {direction: find_min_size(direction) for direction in directions},
        {direction: delay if delay < math.inf else None for direction, delay in delays.items()},
    )
