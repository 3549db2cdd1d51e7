"""From quantized recordings to a rule: divide the false-alarm budget, calibrate and select."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motewatch.baseline.calibration import (
    LearningGoal,
    calibrate_baseline,
    list_required_features,
    renumber_features,
)
from motewatch.calibration.charts import DWELL_LAPSES, FeatureSide, build_feature_sides, score_codes
from motewatch.common.array_types import CodeArray
from motewatch.common.errors import PromiseError
from motewatch.common.progress import Progress, ignore_progress
from motewatch.features.candidates import Candidates, FeatureOptions, add_candidate_features
from motewatch.features.graph import Feature, FeatureGraph, scale_channel
from motewatch.rules.feature_alarm import CHART_WORD_COUNT, Clearing, FeatureAlarmRule
from motewatch.schema.features import Chart
from motewatch.synthesis.alarm.cycle_chart import build_cycle_chart
from motewatch.synthesis.alarm.fault_charts import (
    MAX_FAULT_CHART_COUNT,
    build_limit_charts,
    select_fault_charts,
)
from motewatch.synthesis.alarm.general_charts import (
    MAX_FAMILY_CHART_COUNT,
    RankedChart,
    build_candidates,
    select_charts,
)
from motewatch.synthesis.alarm.predictions import add_slope_feature, add_step_charts, fit_predictors

# Half of the budget is kept for a user's faults or limits even if there are none. The other charts
# are then the same with and without them, so adding one never makes any detection slower.
GENERAL_BUDGET_FRACTION = 0.5
QUIET_CHECK_COUNT = 4
MIN_QUIET_VALUE_COUNT = 32  # at the finest scale, before an alarm clears
MIN_QUIET_S = 0.04  # limits the checks per second, which would overload a board in an alarm
MAX_CYCLE_VALUE_COUNT = 256  # a fault in one phase of a shorter duty cycle is one alarm


@dataclass(frozen=True)
class TrainingSet:
    """The input of `fit_feature_alarm`. Codes have a row per sample and a column per channel.

    Attributes:
        normal_codes: the contiguous segments of normal operation.
        fault_codes: the fault recordings.
        limits: the user's limits on channel 0, as (code, is_upper).
        max_chart_bytes: the size of the charts for unknown faults.
        learning: set if each node learns its own baseline.
    """

    normal_codes: Sequence[CodeArray]
    fault_codes: Sequence[CodeArray]
    options: FeatureOptions
    target_arl: float
    max_chart_bytes: int
    limits: Sequence[tuple[int, bool]] = ()
    learning: LearningGoal | None = None


@dataclass(frozen=True)
class FittedAlarm:
    """A rule, and what its summary needs.

    Attributes:
        base_shift: the base-2 logarithm of the samples in the finest time scale.
        drift_allowances: for each channel, the codes by which its level can drift with no alarm.
        limit_delays: for each limit, the most samples at or beyond it that precede an alarm.
    """

    rule: FeatureAlarmRule
    base_shift: int
    vibrating_channels: Sequence[int]
    drift_allowances: Sequence[float]
    limit_delays: Sequence[float]
    assumes_bounded_normal: bool


def fit_feature_alarm(training: TrainingSet, progress: Progress = ignore_progress) -> FittedAlarm:
    """Return the charts that the recordings support, with a joint ARL of `target_arl`."""
    graph = FeatureGraph(training.normal_codes, training.fault_codes)
    candidates = add_candidate_features(graph, training.options)
    baseline = training.learning and calibrate_baseline(
        graph, candidates, training.options, training.learning, training.target_arl
    )
    charts = _fit_general_charts(training, graph, candidates, progress)
    fault_chart_count = len(DWELL_LAPSES) * len(training.limits)
    fault_chart_count += MAX_FAULT_CHART_COUNT * bool(training.fault_codes)
    fault_arl = training.target_arl * fault_chart_count / (1 - GENERAL_BUDGET_FRACTION)
    limit_delays = []
    for code, is_upper in training.limits:
        scaled_code = int(scale_channel(graph.channels[0], np.array([[code]], np.uint16))[0])
        charts += build_limit_charts(candidates.finest_levels[0], scaled_code, is_upper, fault_arl)
        limit_delays.append(_compute_limit_delay(graph, charts, scaled_code, is_upper))
    assumes_bounded_normal = False
    if training.fault_codes:
        sides: list[FeatureSide] = []
        for feature in candidates.features:
            sides += build_feature_sides(feature, training.target_arl, fault_arl)
        existing = [(graph.features[chart.feature], chart) for chart in charts]
        added = select_fault_charts(sides, existing)
        charts += added.charts
        assumes_bounded_normal = added.assumes_bounded_normal
    if not charts:
        raise PromiseError("no feature of the normal recordings is steady enough to watch")
    charts.sort(key=lambda chart: graph.features[chart.feature].block_shift)
    required = list_required_features(baseline) if baseline else []
    extractors, numbers = graph.select_extractors(required + [chart.feature for chart in charts])
    rule = FeatureAlarmRule.model_validate(
        {
            "type": "features",
            "extractors": extractors,
            "charts": [
                item.model_copy(update={"feature": numbers[item.feature]}) for item in charts
            ],
            "clearing": _choose_clearing(
                candidates, graph.features[charts[0].feature], training.options.rate_hz
            ),
            "baseline": baseline and renumber_features(baseline, numbers),
        }
    )
    allowances = [
        _measure_drift_allowance(graph, charts, item) for item in candidates.finest_levels
    ]
    return FittedAlarm(
        rule,
        candidates.base_shift,
        candidates.vibrating_channels,
        allowances,
        limit_delays,
        assumes_bounded_normal,
    )


def _compute_limit_delay(
    graph: FeatureGraph, charts: Sequence[Chart], code: int, is_upper: bool
) -> float:
    """Return the delay of the level's charts at `code`. They are monotone, so it is a bound."""
    delays = [math.inf]
    for chart in charts:
        feature, score = graph.features[chart.feature], score_codes(chart, np.array([code]))[0]
        if feature.family == "level" and chart.is_upper == is_upper and score > 0:
            delays.append(((math.ceil(1 / score) + 1) << feature.block_shift) - 1)
    return min(delays)


def _measure_drift_allowance(graph: FeatureGraph, charts: Sequence[Chart], level: Feature) -> float:
    """Return the codes from the level's center to where a chart scores, on the worse side."""
    distances = [math.inf, math.inf]
    for chart in charts:
        feature = graph.features[chart.feature]
        if feature.channel == level.channel and feature.family == "level":
            is_positive = np.greater(chart.scores, 0)
            edge = chart.edges[int(np.argmax(is_positive[1:] != is_positive[:-1]))]
            distance = max((edge - level.center) * (1 if chart.is_upper else -1), 0) / level.gain
            distances[chart.is_upper] = min(distances[chart.is_upper], distance)
    return max(distances)


def _fit_general_charts(
    training: TrainingSet, graph: FeatureGraph, candidates: Candidates, progress: Progress
) -> list[Chart]:
    target_arl = training.target_arl
    predictors = fit_predictors(candidates, graph, target_arl)
    candidates.features.extend(
        add_slope_feature(graph, item) for item in predictors if item.has_slope
    )
    families = {(feature.channel, feature.family) for feature in candidates.features}
    families |= {(predictor.level.channel, "step") for predictor in predictors}
    variations = [item for item in candidates.features if item.period and item.label == "variation"]
    families |= {(feature.channel, "cycle") for feature in variations}
    # Each family has an equal share of the budget, which its channels, sides and charts divide.
    channel_counts = Counter(family for _, family in families)
    family_arl = target_arl * len(channel_counts) / GENERAL_BUDGET_FRACTION
    chart_arls = {
        family: family_arl * count * 2 * MAX_FAMILY_CHART_COUNT
        for family, count in channel_counts.items()
    }
    ranked: list[RankedChart] = []
    for channel in range(len(candidates.finest_levels)):  # one at a time, to bound the memory
        progress("Calibrating", channel / len(candidates.finest_levels))
        charts = []
        for feature in candidates.features:
            if feature.channel == channel:
                charts += build_candidates(feature, target_arl, chart_arls[feature.family])
        for predictor in predictors:
            if predictor.level.channel == channel:
                charts += add_step_charts(graph, predictor, target_arl, chart_arls["step"])
        ranked += select_charts(charts)
        cyclic = [feature for feature in variations if feature.channel == channel]
        if cyclic and (chart := build_cycle_chart(cyclic, chart_arls["cycle"])):
            ranked.append(RankedChart(0, math.inf, chart))
    ranked.sort(key=lambda item: (item.rank, -item.benefit))
    sizes = np.cumsum([2 * (CHART_WORD_COUNT + 2 + len(item.chart.scores)) for item in ranked])
    return [
        item.chart for item in ranked[: np.searchsorted(sizes, training.max_chart_bytes, "right")]
    ]


def _choose_clearing(candidates: Candidates, finest: Feature, rate_hz: float | None) -> Clearing:
    """Return a quiet time that spans the finest charts' blocks, and any short duty cycle."""
    row_count = max(MIN_QUIET_VALUE_COUNT << candidates.base_shift, 4 << finest.block_shift)
    row_count = max(row_count, round(MIN_QUIET_S * (rate_hz or 0)))
    switching = {item.channel for item in candidates.features if item.family == "modes of level"}
    for channel in switching:
        level = candidates.finest_levels[channel]
        onsets = np.flatnonzero(np.diff(level.values > level.values.mean()))[::2]
        if (
            len(onsets) > 2
            and (cycle := np.quantile(np.diff(onsets), 0.9)) <= MAX_CYCLE_VALUE_COUNT
        ):
            row_count = max(row_count, int(cycle) << level.block_shift)
    return Clearing(check_rows=-(-row_count // QUIET_CHECK_COUNT), quiet_checks=QUIET_CHECK_COUNT)
