"""A window test from recordings: choose its front end, check its goal, and backtest it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from motewatch.calibration.backtest import run_backtest
from motewatch.common.array_types import CodeArray, IntArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.common.progress import Progress
from motewatch.recordings.loading import load_recordings
from motewatch.rules.recorded_window import RecordedTestRule
from motewatch.schema.design import Design, Summary
from motewatch.schema.signal import MAX_COUNT
from motewatch.schema.specs.window_test import WindowTestGoal, WindowTestSpec
from motewatch.synthesis.alarm.inputs import MIN_FAULT_COUNT, check_sample_count
from motewatch.synthesis.recorded_feature import (
    FeatureSeries,
    build_feature_details,
    describe_feature,
    extract_segments,
    is_level_watched,
    list_candidate_signals,
)
from motewatch.synthesis.rule_replay import WindowReplayer
from motewatch.synthesis.window_fitting import FaultSample, fit_window_test, group_faults
from motewatch.tables.sensitivity import Sensitivity, describe_sensitivity, estimate_sensitivity

NOMINAL_WINDOW = 100  # readings; sets the horizon of the drift margin if goal.window is omitted
MAX_USEFUL_PROBABILITY = 0.5  # a test whose computed error bound is larger is refused


@dataclass(frozen=True, eq=False)
class _Candidate:
    """The test on one front end, with the feature codes of the fault's segments."""

    series: FeatureSeries
    fault_codes: list[IntArray]
    faults: list[FaultSample]
    rule: RecordedTestRule
    metrics: dict[str, Any]

    def estimate_sensitivity(self) -> Sensitivity:
        scores, window = self.rule.compute_scores(self.series.signal), self.metrics["window"]
        return estimate_sensitivity(scores, self.rule.threshold_nats, self.series.noise, window)


def design_recorded_test(spec: WindowTestSpec, progress: Progress) -> Design:
    """Design the test against the fault recordings of `spec` or, with none, against any change.

    Raises:
        PromiseError: The recordings do not support the goal.
    """
    candidates = _fit_candidates(spec, progress)
    if spec.has_fault:
        best = _select_for_fault(candidates, spec.goal)
    else:
        best = _select_for_any_change(candidates, spec.goal)
    series, rule, signal = best.series, best.rule, best.series.signal
    if spec.sensor.stuck_after is None:
        # A sensor fault suspends the test, so a saturated sensor must fill a whole window first.
        stuck_after = min(max(signal.stuck_after, 2 * best.metrics["window"]), MAX_COUNT)
        signal = signal.model_copy(update={"stuck_after": stuck_after})
    backtest = _backtest_windows(best, spec.goal, progress)
    details = build_feature_details(series, best.fault_codes) | {"backtest": backtest}
    measured = [
        f"Held-out normal data: {backtest['false_alarms']:,} of {backtest['windows']:,} windows"
        " were called a fault."
    ]
    margin = min((fault.normal_margin for fault in best.faults), default=series.margin)
    choices = describe_feature(signal, margin)
    choices.append(
        f"Autocorrelation raises the threshold {rule.variance_inflation:.2g} times over that for"
        " independent readings."
    )
    if margin < series.margin:
        choices.append(
            "It assumes that normal operation never drifts more than half way to the fault. The"
            " normal recordings alone do not establish that."
        )
    if best.faults:
        replayer = WindowReplayer(rule, signal, sum(map(len, best.fault_codes)))
        hits = [replayer.find_alarm_intervals(item.astype(np.uint16)) for item in best.fault_codes]
        count = replayer.window_count
        backtest |= {"fault_windows": count, "misses": count - sum(map(len, hits))}
        measured.append(
            f"Fault recordings, which it was designed on: {backtest['misses']:,} of {count:,}"
            " windows were missed."
        )
    else:
        sensitivity = best.estimate_sensitivity()
        details |= sensitivity.to_details()
        measured.append(describe_sensitivity(sensitivity))
    return Design.from_rule("test", signal, rule, Summary(tuple(choices), tuple(measured), details))


def _fit_candidates(spec: WindowTestSpec, progress: Progress) -> list[_Candidate]:
    goal, (normal, faults) = spec.goal, load_recordings(spec, progress)
    signals = list_candidate_signals(normal, faults, spec.sensor, spec.choices)
    if spec.has_fault:
        check_sample_count("fault", faults, MIN_FAULT_COUNT, signals[0].rate_hz)
    if not (usable := [item for item in signals if (goal.window or 0) % item.block == 0]):
        raise InputError(
            f"goal.window ({goal.window}) must be a multiple of the front end's block"
            f" ({signals[-1].block})"
        )
    horizon = (goal.window or NOMINAL_WINDOW) / goal.design_false_alarm_probability
    candidates = []
    for index, signal in enumerate(usable):
        progress("Calibrating", index / len(usable))
        series = FeatureSeries.from_recordings(signal, normal, horizon, spec.choices.margin or 0)
        codes = [part.astype(int) for item in faults for part in extract_segments(signal, item)]
        if not series.is_sufficient or (faults and not codes):
            continue
        samples = group_faults(series, codes)
        if rule := fit_window_test(series, samples, goal):
            metrics = rule.certify_metrics(signal)
            candidates.append(_Candidate(series, codes, samples, rule, metrics))
    return candidates


def _select_for_fault(candidates: list[_Candidate], goal: WindowTestGoal) -> _Candidate:
    """Return the candidate that meets the goal with the best value of the key that it omits."""
    max_miss = goal.miss_probability or MAX_USEFUL_PROBABILITY
    max_false_alarm = goal.false_alarm_probability or MAX_USEFUL_PROBABILITY
    feasible = [
        item
        for item in candidates
        if item.metrics["miss_probability"] <= max_miss
        and item.metrics["false_alarm_probability"] <= max_false_alarm
    ]
    if feasible:
        key = "miss_probability" if goal.false_alarm_probability else "false_alarm_probability"
        return min(feasible, key=lambda item: (item.metrics["window"], item.metrics[key]))
    cause = "no feature separates the fault recordings from the normal ones"
    best = min(candidates, key=lambda item: item.metrics["miss_probability"], default=None)
    if best and best.metrics["miss_probability"] < 1:
        cause = (
            "the best test has window = {window:,}, false_alarm_probability ="
            " {false_alarm_probability:.3g} and miss_probability = {miss_probability:.3g}"
        ).format_map(best.metrics)
    remedy = "Omit goal.window, allow" if goal.window else "Allow"
    raise PromiseError(f"goal is infeasible: {cause}. {remedy} more errors, or record for longer")


def _select_for_any_change(candidates: list[_Candidate], goal: WindowTestGoal) -> _Candidate:
    """Return the first candidate that detects what it watches, or else any that detects."""
    fallback = None
    for candidate in candidates:
        if any((sensitivity := candidate.estimate_sensitivity()).min_sizes.values()):
            if not candidate.series.signal.is_mean_sensitive or is_level_watched(sensitivity):
                return candidate
            fallback = candidate
    if fallback is None:
        raise PromiseError(
            f"goal.window ({goal.window}) is too short to detect any change at"
            f" false_alarm_probability ({goal.false_alarm_probability:g}): raise either, or record"
            " for longer"
        )
    return fallback


def _backtest_windows(best: _Candidate, goal: WindowTestGoal, progress: Progress) -> dict[str, int]:
    """Return the counts of held-out normal readings, windows and false alarms."""
    series, replayers = best.series, []
    probability = best.metrics["false_alarm_probability"]
    fold_goal = goal.model_copy(
        update={"window": best.metrics["window"], "false_alarm_probability": probability}
    )

    def fit_fold(segments: list[CodeArray]) -> WindowReplayer:
        fold, rule = replace(series, segments=segments), None
        if fold.is_sufficient:
            rule = fit_window_test(fold, group_faults(fold, best.fault_codes), fold_goal)
        replayers.append(WindowReplayer(rule, series.signal, len(series.codes)))
        return replayers[-1]

    result = run_backtest(series.segments, fit_fold, progress)
    window_count = sum(replayer.window_count for replayer in replayers)
    return {
        "readings": window_count * best.metrics["window"],
        "windows": window_count,
        "false_alarms": len(result.false_alarms),
    }
