"""Prediction residuals of a level that moves: its slope, and its sudden steps."""

from dataclasses import dataclass, replace

import numpy as np

from motewatch.calibration.charts import (
    build_feature_sides,
    build_limit_chart,
    estimate_feature_margin,
)
from motewatch.features.candidates import Candidates
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.schema.features import LOG_CODES_PER_OCTAVE, MAX_CODE, ZERO_CODE, PredictionResidual
from motewatch.synthesis.alarm.general_charts import CandidateChart

MAX_SMOOTHING_SHIFT = 4
MAX_RESIDUAL_RATIO = 0.7  # of the level's own uncertainty, for a prediction to be worth its cost
MIN_SEGMENT_SHIFT = 4  # most values must be in segments that a prediction can settle in
OUTLIER_DEVIATIONS = 6
GATE_ITERATION_COUNT = 3
HOLD_SAMPLE_COUNT = 256  # for which a step on a drifting level stays in alarm
MIN_HOLD_COUNT = 16
MIN_SLOPE_MARGIN = 0.5  # standard deviations; a normal ramp is not always equally steep
CYCLE_SLOPE_FACTOR = 2  # by which a cycle may grow beyond the recorded mean one


@dataclass(frozen=True, eq=False)
class Predictor:
    """An exponentially weighted mean of `level`, whose residuals have that robust `deviation`."""

    level: Feature
    smoothing_shift: int
    deviation: float
    noise_factor: float  # by which the channel's noise may grow

    @property
    def has_slope(self) -> bool:
        """False if noise dominates at this time scale; a coarser one then shows a slope better."""
        return self.smoothing_shift <= MAX_SMOOTHING_SHIFT // 2

    @property
    def resolution(self) -> float:
        """A level that holds its value moves by a whole step of the sensor at every scale."""
        return max(self.level.resolution, self.level.held_resolution)


def fit_predictors(
    candidates: Candidates, graph: FeatureGraph, target_arl: float
) -> list[Predictor]:
    """Return a predictor for each channel and time scale at which prediction helps."""
    noise_factors: dict[int, float] = {}
    for feature in candidates.features:  # each channel's finest variation comes first
        if feature.label == "variation" and feature.channel not in noise_factors:
            octaves = estimate_feature_margin(feature, target_arl) / LOG_CODES_PER_OCTAVE
            noise_factors[feature.channel] = 2**octaves
    predictors = (
        _fit_predictor(
            graph, level, target_arl, level.noise_factor * noise_factors.get(level.channel, 1)
        )
        for level in candidates.levels
        if level.count_blocks(MIN_SEGMENT_SHIFT) << MIN_SEGMENT_SHIFT >= len(level.values) / 2
    )
    return [predictor for predictor in predictors if predictor]


def _fit_predictor(
    graph: FeatureGraph, level: Feature, target_arl: float, noise_factor: float
) -> Predictor | None:
    """Return the predictor of least residual, or None if the level is known as well without it."""
    deviations = []
    for shift in range(MAX_SMOOTHING_SHIFT + 1):
        extractor = PredictionResidual(sources=(level.index,), smoothing_shift=shift)
        deviations.append(graph.evaluate_extractor(extractor)[0].spread)
    uncertainty = level.spread + estimate_feature_margin(level, target_arl) / 3
    if min(deviations) >= MAX_RESIDUAL_RATIO * uncertainty:
        return None
    return Predictor(level, int(np.argmin(deviations)), min(deviations), noise_factor)


def add_slope_feature(graph: FeatureGraph, predictor: Predictor) -> Feature:
    """Add a residual that follows the slope: an outlier or a step disturbs one value."""
    gate = int(min(OUTLIER_DEVIATIONS * predictor.deviation + predictor.resolution, ZERO_CODE - 1))
    extractor = PredictionResidual(
        sources=(predictor.level.index,),
        smoothing_shift=predictor.smoothing_shift,
        gates=(ZERO_CODE - gate, ZERO_CODE + gate),
        hold_count=1,
    )
    [slope] = graph.add_extractor(
        extractor,
        label="slope",
        family="slope",
        gain=1 << (predictor.level.block_shift + predictor.smoothing_shift),
        resolution=predictor.resolution,
        allows_random_walk=False,
        min_margins=(0, 0),
        noise_factor=predictor.noise_factor,
    )
    # A cycle's own slope is normal, although noise may hide it in the recording.
    cycle_slope = float(np.abs(slope.values - slope.acyclic_values).max())
    margin = max(CYCLE_SLOPE_FACTOR * cycle_slope, MIN_SLOPE_MARGIN * slope.spread)
    return replace(slope, min_margins=(margin, margin))


def add_step_charts(
    graph: FeatureGraph, predictor: Predictor, target_arl: float, chart_arl: float
) -> list[CandidateChart]:
    """Add a residual whose prediction freezes at its own limits, and return the limits' charts."""
    level = predictor.level
    hold_count = int(min(HOLD_SAMPLE_COUNT, target_arl / 1000)) >> level.block_shift
    extractor = PredictionResidual(
        sources=(level.index,),
        smoothing_shift=predictor.smoothing_shift,
        hold_count=max(hold_count, MIN_HOLD_COUNT),
    )
    attributes = {
        "label": "step",
        "family": "step",
        "resolution": predictor.resolution,
        "allows_random_walk": False,
        "min_margins": (0, 0),
        "noise_factor": predictor.noise_factor,
    }
    # Outliers that the gates exclude no longer disturb the prediction, which narrows the gates.
    for _ in range(GATE_ITERATION_COUNT):
        [residual] = graph.evaluate_extractor(extractor, **attributes)
        sides = build_feature_sides(residual, target_arl, chart_arl)
        lower, upper = charts = [build_limit_chart(side, level) for side in sides]
        gates = (lower.low if lower else 0, upper.low - 1 if upper else MAX_CODE)
        extractor = extractor.model_copy(update={"gates": gates})
        if gates[0] <= residual.values.min() and residual.values.max() <= gates[1]:
            break
    graph.add_extractor(extractor, **attributes)
    return [CandidateChart(side, chart) for side, chart in zip(sides, charts, strict=True) if chart]
