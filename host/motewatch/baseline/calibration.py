"""Chooses what a node learns, and widens each feature's class by the error of that estimate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from motewatch.baseline.references import (
    CENTER_FACTOR,
    fit_channel_reference,
    fit_gain_estimator,
    fit_profiles,
)
from motewatch.baseline.simulation import (
    QUANTILES,
    CommissioningSimulator,
    FeatureSummary,
    SimulatedSensor,
)
from motewatch.baseline.total_power import TOTAL_PREFIX, group_axes, replace_axis_features
from motewatch.calibration.charts import estimate_feature_margin
from motewatch.common import units
from motewatch.common.array_types import CodeArray
from motewatch.common.errors import InputError, PromiseError
from motewatch.features.candidates import Candidates, FeatureOptions
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.rules.feature_alarm import Clearing, FeatureAlarmRule
from motewatch.schema.baseline import MAX_LEARNING_ROWS, BaselineModel, ChannelReference
from motewatch.schema.features import (
    LOG_CODES_PER_OCTAVE,
    MAX_CODE,
    MAX_COEFFICIENT,
    ZERO_CODE,
    BandEnergies,
    BlockVariation,
    Chart,
    PowerSum,
    ScaledChannel,
)
from motewatch.schema.signal import Signal
from motewatch_core.baseline_estimator import MAX_GAIN_RATIO, PART_COUNT

MIN_LEARNING_ROWS = 64
WINDOW_COUNT = 8  # a simulated period is shortened until the recordings hold this many
MAX_SIMULATED_ROWS = 1 << 17
COMPARED_CODE_COUNT = 1 << 17
COMPARED_PIECE_COUNT = 16
MIN_COMPARED_VALUE_COUNT = 16
# The worst of the simulated units is about 2 standard deviations out, and these make that 3.
SHIFT_FACTOR = 1.5
SPREAD_FACTOR = 1.25
SCATTER_FACTOR = 2.5  # times the median scatter of the simulated periods
MIN_SCATTER = LOG_CODES_PER_OCTAVE / 8


@dataclass(frozen=True)
class LearningGoal:
    """A learning period of `row_count` samples of `signal`."""

    row_count: int
    signal: Signal

    def __post_init__(self) -> None:
        if not MIN_LEARNING_ROWS <= self.row_count <= MAX_LEARNING_ROWS:
            shortest = units.format_readings(MIN_LEARNING_ROWS, self.signal.rate_hz)
            raise InputError(
                f"goal.learn must be from {shortest} to {MAX_LEARNING_ROWS:,} readings,"
                f" got {self.row_count:,} readings"
            )


def calibrate_baseline(
    graph: FeatureGraph,
    candidates: Candidates,
    options: FeatureOptions,
    goal: LearningGoal,
    target_arl: float,
) -> BaselineModel:
    """Return the model for all candidate features, and change `candidates` to suit it.

    Axes are replaced by their total power, and features with too few values in the period are
    dropped. The others get a noise factor and margins, under which their recorded distribution
    stochastically dominates that of each simulated unit after it has learned its baseline.
    """
    signal, codes = goal.signal, np.concatenate(graph.normal_codes)
    axis_groups = group_axes(candidates.vibrating_channels)
    steps = np.array([signal.scale.get_step(axis) for axis in range(signal.axes)])
    for axes in axis_groups:
        replace_axis_features(graph, candidates, options, axes, steps)
    _refine_channel_gains(graph)
    window_rows = min(goal.row_count, len(codes) // WINDOW_COUNT, MAX_SIMULATED_ROWS)
    channels = _fit_channels(graph, candidates, codes, goal, window_rows)
    for axis in np.flatnonzero(options.resolutions == 0):
        channels[axis] = channels[axis].model_copy(update={"mean": 0, "change": 0})
    initial_rows, part_rows = _divide_period(window_rows, channels)
    signature, others, single_axes = _select_learned_features(graph, candidates, part_rows)
    features = signature + others + single_axes
    model = BaselineModel(
        initial_rows=initial_rows,
        part_rows=part_rows,
        channels=tuple(item.model_copy(update={"run_limit": 0}) for item in channels),
        features=tuple(feature.index for feature in features),
        signature_count=len(signature),
        axis_count=len(single_axes),
        profiles=fit_profiles(features, len(signature), len(single_axes), part_rows),
        max_scatter=MAX_CODE,
    )
    sensor = SimulatedSensor(
        steps,
        options.resolutions,
        axis_groups,
        candidates.vibrating_channels,
    )
    rule, numbers = _build_probe_rule(graph, [*candidates.features, *candidates.levels], model)
    compared_codes = _select_compared_codes(codes, model.row_count, max(rule.block_shifts))
    simulator = CommissioningSimulator(
        rule.build_step_config(signal), sensor, codes, compared_codes
    )
    recorded = simulator.summarize_design()
    simulated = list(simulator.generate_units(model.row_count))
    max_scatter = SCATTER_FACTOR * np.median([unit.scatter for unit in simulated]) + MIN_SCATTER
    accepted = [unit.features for unit in simulated if unit.scatter <= max_scatter]
    for group in (candidates.features, candidates.levels):
        for position, feature in enumerate(group):
            number = numbers[feature.index]
            summaries = [unit[number] for unit in accepted]
            group[position] = _widen_class(feature, recorded[number], summaries, target_arl)
    initial_rows, part_rows = _divide_period(goal.row_count, channels)
    fields = {"initial_rows": initial_rows, "part_rows": part_rows, "channels": tuple(channels)}
    return model.model_copy(update=fields | {"max_scatter": int(min(max_scatter, MAX_CODE))})


def list_required_features(model: BaselineModel) -> list[int]:
    """Return the features that learning needs even if no chart watches them."""
    return [*range(len(model.channels)), *model.features[: model.signature_count]]


def renumber_features(model: BaselineModel, numbers: Mapping[int, int]) -> BaselineModel:
    """Return the model for the features in `numbers`, as `select_extractors` returns them."""
    kept = [index for index, feature in enumerate(model.features) if feature in numbers]
    changes = [
        index + model.axis_count for index in kept if model.features[index] in model.axis_features
    ]
    fields = {
        "features": tuple(numbers[model.features[index]] for index in kept),
        "axis_count": len(changes),
        "profiles": tuple(
            tuple(profile[index] for index in kept + changes) for profile in model.profiles
        ),
    }
    return model.model_copy(update=fields)


def _refine_channel_gains(graph: FeatureGraph) -> None:
    """Give each channel's gain more fractional bits, which changes no value."""
    for position, (first, item) in enumerate(graph.extractors):
        if isinstance(item, ScaledChannel):
            shift = (MAX_COEFFICIENT // MAX_GAIN_RATIO // item.gain).bit_length() - 1
            fields = {"gain": item.gain << shift, "shift": item.shift + shift}
            graph.extractors[position] = first, item.model_copy(update=fields)


def _fit_channels(
    graph: FeatureGraph,
    candidates: Candidates,
    codes: CodeArray,
    goal: LearningGoal,
    window_rows: int,
) -> list[ChannelReference]:
    scale, references = goal.signal.scale, []
    steps = np.array([scale.get_step(axis) for axis in range(codes.shape[1])])
    means = scale.offsets + steps * codes.mean(axis=0)
    vibrating = candidates.vibrating_channels
    watched = {item.channel for item in candidates.features if item.family == "level"}
    for axis, column in enumerate(codes.T):
        # A vibration's amplitude depends on its mode, so the features' offsets absorb its gain.
        estimator = None
        if axis not in vibrating and not graph.features[axis].held_resolution:
            estimator = fit_gain_estimator(column, window_rows // 2)
        magnitude = np.linalg.norm(means[vibrating if axis in vibrating else [axis]])
        allowance = float(CENTER_FACTOR * magnitude / steps[axis])
        part_rows = max(window_rows // (2 * PART_COUNT), 1)
        level_rows = (part_rows, window_rows) if axis in watched else None
        if axis not in watched:
            allowance = math.inf
        references.append(
            fit_channel_reference(column, estimator, allowance, level_rows, goal.row_count)
        )
    return references


def _divide_period(row_count: int, channels: Sequence[ChannelReference]) -> tuple[int, int]:
    """Return the samples in the initial stage and in each part. A gain takes half of them."""
    initial_rows = row_count // (2 if any(item.change for item in channels) else 2 * PART_COUNT)
    part_rows = max((row_count - max(initial_rows, 2)) // PART_COUNT, 1)
    return max(row_count - PART_COUNT * part_rows, 2), part_rows


def _select_learned_features(
    graph: FeatureGraph, candidates: Candidates, part_rows: int
) -> tuple[list[Feature], list[Feature], list[Feature]]:
    """Return the logarithms that the candidates rest on: the signature, others, and single axes.

    Candidates that rest on one with no value in a part are removed. The signature has the
    shortest block of each family.
    """
    logarithms: dict[int, set[int]] = {}
    for first, extractor in graph.extractors:
        is_logarithm = isinstance(extractor, BlockVariation | BandEnergies | PowerSum)
        inherited = set().union(*(logarithms[source] for source in extractor.sources))
        for index in range(first, first + extractor.output_count):
            logarithms[index] = {index} if is_logarithm else inherited
    candidates.features[:] = [
        feature
        for feature in candidates.features
        if not logarithms[feature.index] or 1 << feature.block_shift <= part_rows
    ]
    if not candidates.features:
        raise PromiseError("no feature has a value in so short a period: lengthen goal.learn")
    indices = set().union(*(logarithms[feature.index] for feature in candidates.features))
    features = sorted(
        (graph.features[index] for index in indices), key=lambda f: (f.block_shift, f.index)
    )
    axes = {axis for group in group_axes(candidates.vibrating_channels) for axis in group}
    signature: dict[tuple[int, str], Feature] = {}
    others, single_axes = [], []
    for feature in features:
        if feature.channel in axes and not feature.family.startswith(TOTAL_PREFIX):
            single_axes.append(feature)
        elif signature.setdefault((feature.channel, feature.family), feature) is not feature:
            others.append(feature)
    return list(signature.values()), others, single_axes


def _build_probe_rule(
    graph: FeatureGraph, features: Sequence[Feature], model: BaselineModel
) -> tuple[FeatureAlarmRule, dict[int, int]]:
    """Return a rule with an inert chart on each feature, whose center shows its learned offset."""
    indices = sorted({item.index for item in features}, key=lambda i: graph.features[i].block_shift)
    extractors, numbers = graph.select_extractors([*indices, *list_required_features(model)])
    chart = Chart(
        feature=0, channel=0, label="", direction="rise", low=ZERO_CODE, cell_shift=0,
        scores=(0, 0), tail_bounds=(1,), threshold_nats=1, center=ZERO_CODE, spread=1,
    )  # fmt: skip
    fields = {
        "type": "features",
        "extractors": extractors,
        "charts": [chart.model_copy(update={"feature": numbers[index]}) for index in indices],
        "clearing": Clearing(check_rows=1, quiet_checks=1),
        "baseline": renumber_features(model, numbers),
    }
    return FeatureAlarmRule.model_validate(fields), numbers


def _select_compared_codes(codes: CodeArray, min_row_count: int, max_shift: int) -> CodeArray:
    """Return evenly spaced pieces. Their joins disturb the design and each unit alike."""
    row_count = COMPARED_CODE_COUNT // codes.shape[1]
    row_count = max(row_count, min_row_count, MIN_COMPARED_VALUE_COUNT << max_shift)
    length = math.ceil(row_count / COMPARED_PIECE_COUNT)
    return np.concatenate([part[:length] for part in np.array_split(codes, COMPARED_PIECE_COUNT)])


def _widen_class(
    feature: Feature,
    recorded: FeatureSummary,
    simulated: Sequence[FeatureSummary],
    target_arl: float,
) -> Feature:
    """Return the feature with a noise factor and margins that cover the simulated units."""
    # A gain scales a level's whole spread. A logarithm's modes move apart, which margins cover.
    spreads = np.array(
        [item.change if feature.is_magnitude else item.deviation for item in (recorded, *simulated)]
    )
    ratio = max(spreads.max() / max(spreads[0], feature.resolution / 2), 1)
    median = recorded.quantiles[len(QUANTILES) // 2]
    errors = np.array([item.quantiles for item in simulated]) - recorded.quantiles
    allowances = (ratio - 1) * (recorded.quantiles - median)  # each side widens only its own half
    # A chart's lowest edge is the 10% quantile, and a narrower unit can dwell above it.
    lower = (allowances.clip(max=0) - errors)[:, QUANTILES <= 0.9].max(initial=0)
    upper = (errors - allowances.clip(0))[:, QUANTILES >= 0.1].max(initial=0)
    if feature.family.startswith("modes of"):  # one mode's error hardly moves a pooled quantile
        errors = np.array([item.chunk_means for item in simulated]) - recorded.chunk_means
        lower, upper = max(lower, -errors.min()), max(upper, errors.max())
    drift = estimate_feature_margin(feature, target_arl)
    step, margins = round(feature.resolution), []
    for error, existing in zip((lower, upper), feature.min_margins, strict=True):
        margin = math.hypot(max(drift, existing), SHIFT_FACTOR * error)
        # An offset moves every tied value, whereas a margin of part of a step moves only some.
        margins.append(step * float(np.ceil(margin / step)) if error else margin)
    noise_factor = feature.noise_factor * (1 + SPREAD_FACTOR * (ratio - 1))
    return replace(feature, min_margins=(margins[0], margins[1]), noise_factor=noise_factor)
