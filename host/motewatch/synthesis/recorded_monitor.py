"""A monitor from recordings: a mixture of tables, each calibrated as a chart of an alarm is."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from motewatch.calibration.autocorrelation import MIN_WINDOW_COUNT
from motewatch.calibration.backtest import BacktestResult, run_backtest
from motewatch.calibration.threshold import NormalReference, calibrate_cusum
from motewatch.calibration.window_sums import SerialDependence
from motewatch.common import units
from motewatch.common.array_types import CodeArray
from motewatch.common.errors import PromiseError
from motewatch.common.jit import select_kernel_loader
from motewatch.common.progress import Progress
from motewatch.recordings.loading import load_recordings
from motewatch.rules.mixture_monitor import COUNTS_PER_NAT, MAX_THRESHOLD_NATS, MixtureMonitorRule
from motewatch.schema.design import Design, Summary
from motewatch.schema.signal import Signal
from motewatch.schema.specs.change_detection import ChangeDetectionSpec
from motewatch.synthesis.bank import MIXTURE_SIZE
from motewatch.synthesis.mixture_monitor import build_monitor_rule, measure_sensitivity
from motewatch.synthesis.recorded_feature import (
    DirectedTable,
    FeatureSeries,
    build_class_and_tables,
    build_feature_details,
    describe_feature,
    is_level_watched,
    list_candidate_signals,
)
from motewatch.synthesis.rule_replay import RuleReplayer
from motewatch.tables.sensitivity import (
    MAX_DELAY,
    Sensitivity,
    describe_sensitivity,
)
from motewatch_core.mixture import MixtureMonitor

MIN_HIT_COUNT = 3  # fewer outliers than this cannot raise the alarm
MAX_REPLAY_COUNT = 200_000  # feature values on which the penalty is measured
WINDOW_FACTOR = 4  # times the threshold's inflation, which estimates the autocorrelation time
MAX_SUM_LENGTH = 4096
THETA_SAFETY_FACTOR = 2  # the recording's mean of exp(theta S) lacks the rarest sums


def design_recorded_monitor(spec: ChangeDetectionSpec, progress: Progress) -> Design:
    """Design a monitor on the level of the recordings or, if that drifts, on their variation.

    Raises:
        PromiseError: No change of any feature can be detected at the target false-alarm rate.
    """
    table_bytes = spec.goal.max_table_bytes // 2
    series, rule, sensitivity = _select_front_end(spec, table_bytes, progress)
    signal = series.signal

    def fit_fold(segments: list[CodeArray]) -> RuleReplayer:
        fold_rule = _fit_rule(replace(series, segments=segments), table_bytes)
        return RuleReplayer(fold_rule, signal, len(series.codes))

    backtest = run_backtest(series.segments, fit_fold, progress)
    if spec.sensor.stuck_after is None:
        # A sensor fault suspends the monitor, so a saturated sensor must alarm first.
        stuck_after = max(signal.stuck_after, 2 * _measure_saturation_delay(rule, signal))
        signal = signal.model_copy(update={"stuck_after": stuck_after})
    details = build_feature_details(series) | sensitivity.to_details()
    details["backtest"] = {
        "readings": signal.block * backtest.sample_count,
        "false_alarms": len(backtest.false_alarms),
        "share_in_alarm": backtest.alarm_time_fraction,
        "confirmed_samples_between_false_alarms": signal.block * backtest.arl_lower_bound,
        "delays": [],
    }
    measured = describe_sensitivity(sensitivity), _describe_backtest(signal, backtest)
    summary = Summary(tuple(describe_feature(signal, series.margin)), measured, details)
    return Design.from_rule("monitor", signal, rule, summary)


def _select_front_end(
    spec: ChangeDetectionSpec, table_bytes: int, progress: Progress
) -> tuple[FeatureSeries, MixtureMonitorRule, Sensitivity]:
    """Return the first candidate that detects what it watches, or else any that detects."""
    normal, _ = load_recordings(spec, progress)
    fallback = None
    for signal in list_candidate_signals(normal, [], spec.sensor, spec.choices):
        progress("Calibrating", 0.0)
        target_arl = spec.goal.compute_target_arl(signal.rate_hz)
        series = FeatureSeries.from_recordings(signal, normal, target_arl, spec.choices.margin or 0)
        if not (rule := _fit_rule(series, table_bytes)):
            continue
        values = signal.feature_scale.list_values()[series.codes]
        sensitivity = measure_sensitivity(rule, signal, values)
        if any(sensitivity.min_sizes.values()):
            if not signal.is_mean_sensitive or is_level_watched(sensitivity):
                return series, rule, sensitivity
            fallback = series, rule, sensitivity
    if fallback is None:
        raise PromiseError(
            f"no change would be detected within {MAX_DELAY:,} readings at this goal.false_alarms:"
            ' record for longer, allow more false alarms, or use kind = "alarm"'
        )
    return fallback


def _fit_rule(series: FeatureSeries, table_bytes: int) -> MixtureMonitorRule | None:
    """Return the monitor with an average run length of `series.horizon`, if any table fits."""
    if not series.is_sufficient or not (tables := list(_calibrate_tables(series))):
        return None
    lorden_threshold = math.log(max(series.horizon / series.signal.block, math.e))
    inflation = float(np.median([item.table.threshold for item in tables])) / lorden_threshold
    # Bursts of noise excite the tables for shifts, and do not show in the level's autocorrelation.
    stride = SerialDependence(series.codes, series.segment_lengths).stride
    inflation = min(max(inflation, stride), (MAX_THRESHOLD_NATS - 1) / lorden_threshold)
    tables = [_temper_table(item, inflation * lorden_threshold) for item in tables]
    normal, unquantized = build_class_and_tables(series, tables)
    rule = build_monitor_rule(
        normal, unquantized, series.noise, series.horizon, table_bytes, inflation
    )
    return rule.model_copy(update={"penalty_nats": _calibrate_penalty(series, rule)})


def _temper_table(item: DirectedTable, threshold: float) -> DirectedTable:
    """Scale a table's scores down until it needs no more than the mixture's `threshold`.

    Alone, it then alarms exactly as it was calibrated to. By Jensen's inequality, a power below 1
    of its ratios still has a mean of at most 1.
    """
    factor = min(threshold / item.table.threshold, 1)
    return replace(item, table=replace(item.table, scores=factor * item.table.scores))


def _calibrate_penalty(series: FeatureSeries, rule: MixtureMonitorRule) -> float:
    """Return the penalty per score, in nats, that keeps the adaptive mixture to its target.

    The threshold suffices for each table alone. But the weights follow an autocorrelated signal
    from one table to the next, so the mixture's mean score can be positive on normal data. By
    Lundberg's inequality, excursions above h have probability exp(-theta h) if sums S of m scores
    have E exp(theta S) <= 1. So the penalty is log E exp(theta S) / (theta m), measured on the
    recording at both ends of the drift margin, with m several autocorrelation times.
    """
    codes = series.codes[:MAX_REPLAY_COUNT]
    length = min(int(WINDOW_FACTOR * rule.threshold_inflation), len(codes) // MIN_WINDOW_COUNT)
    length = min(length, MAX_SUM_LENGTH)
    theta = THETA_SAFETY_FACTOR / rule.threshold_inflation
    settings, penalties = rule.build_step_config(series.signal), [0.0]
    load_kernels = select_kernel_loader(len(series.codes) * len(rule.tables))
    for shift in {-round(series.margin), 0, round(series.margin)}:
        shifted = array("H", (codes + shift).clip(0, series.signal.feature_scale.top).tolist())
        monitor = MixtureMonitor(settings, load_kernels, len(codes))
        starts = range(0, len(codes) - length + 1, length)
        sums = np.array([monitor.sum_scores(shifted, start, start + length) for start in starts])
        log_mean = logsumexp(theta * sums / COUNTS_PER_NAT, b=1 / len(sums))
        penalties.append(float(log_mean) / (theta * length))
    return max(penalties)


def _measure_saturation_delay(rule: MixtureMonitorRule, signal: Signal) -> int:
    """Return the longest finite delay, in readings, with the feature at an end of its scale."""
    replayer = RuleReplayer(rule, signal)
    ends = (np.full(MAX_DELAY, code, np.uint16) for code in (0, signal.feature_scale.top))
    delays = [delay for delay in map(replayer.measure_delay, ends) if delay < math.inf]
    return signal.block * int(max(delays, default=0))


def _calibrate_tables(series: FeatureSeries) -> Iterator[DirectedTable]:
    """Yield a table for each simulated change, with an equal part of the false-alarm budget."""
    table_arl = MIXTURE_SIZE * series.horizon / series.signal.block
    references = {}
    for direction, changed_values in series.generate_changes():
        if direction not in references:
            values = series.orient_codes(direction, series.codes, series.margin)
            references[direction] = NormalReference(
                values,
                series.resolution,
                table_arl,
                MIN_HIT_COUNT,
                segment_lengths=series.segment_lengths,
            )
        table = calibrate_cusum(references[direction], changed_values)
        if table and table.threshold < MAX_THRESHOLD_NATS - 1:
            yield DirectedTable(direction, table)


def _describe_backtest(signal: Signal, backtest: BacktestResult) -> str:
    duration, confirmed = (
        units.format_readings(signal.block * count, signal.rate_hz)
        for count in (backtest.sample_count, backtest.arl_lower_bound)
    )
    return (
        f"False alarms: held-out normal data raised {len(backtest.false_alarms) or 'none'} in"
        f" {duration}. That confirms one in {confirmed} or better, at 95% confidence."
    )
