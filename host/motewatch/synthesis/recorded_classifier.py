"""A classifier from labelled recordings, widened until its error bounds hold on held-out ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from motewatch import minimax
from motewatch.common import units
from motewatch.common.errors import InputError, PromiseError
from motewatch.common.progress import Progress
from motewatch.features.candidates import FeatureOptions
from motewatch.features.graph import Feature, FeatureGraph
from motewatch.minimax.classifier import (
    check_hypotheses,
    compute_worst_case_errors,
    solve_classifier,
)
from motewatch.minimax.game import DETERMINISTIC_RISK_RATIO, MIN_RISK
from motewatch.minimax.observation import Observation
from motewatch.recordings.channel_scales import estimate_resolution
from motewatch.recordings.logs import Log
from motewatch.recordings.recording import Recording
from motewatch.recordings.signal_inference import infer_signal
from motewatch.rules.classifier import build_rule_fields
from motewatch.rules.feature_classifier import (
    UNKNOWN,
    FeatureClassifierRule,
    build_cell_signal,
    build_cell_statistic,
    condition_limit,
)
from motewatch.schema.design import Summary
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import MAX_FEATURE_WINDOW, ClassifierSpec, NamedSet
from motewatch.stats.cross_validation import (
    FOLD_COUNT,
    HeldOutErrors,
    ValidationResult,
    inflate_until_valid,
)
from motewatch.synthesis.lookup import describe_skipped_rows
from motewatch.synthesis.state_features import Candidate, add_state_candidates, compute_window_sums
from motewatch.synthesis.state_model import (
    DRIFT_HORIZON_RATIO,
    CellModel,
    StateModel,
    StateWindows,
)
from motewatch.synthesis.state_recordings import load_states
from motewatch.tables.lookups import build_minimax_sensor
from motewatch.tables.state_scores import NO_GATE
from motewatch_core.feature_classifier import UNKNOWN_CELL

MIN_WINDOWS = 30  # per state
# A mean drifts between mountings much more than variation does, so means tell the states apart
# only if they divide the odds of error by SPREAD_PREFERENCE, and gain MIN_MEAN_GAIN in risk.
SPREAD_PREFERENCE = 2
MIN_MEAN_GAIN = 0.01
# The default window.
PREFERRED_WINDOW_COUNT = 100  # per state, with which the risk is at least 3%
MIN_USED_FRACTION = 0.75  # of a state's readings; a window cannot span recordings
VIBRATION_WINDOW_S = 1.0
VIBRATION_WINDOW_WITHOUT_RATE = 1024
MIN_VIBRATION_WINDOW = 64
WINDOW_RISK_RATIO = 1.2  # to the least risk of any window
NEGLIGIBLE_RISK = 0.01
INFLATIONS = tuple(1.25**exponent for exponent in range(12))


class WindowFit(NamedTuple):
    """The candidate features for one window length, and the states' model on them."""

    graph: FeatureGraph
    candidates: list[Candidate]
    model: StateModel


@dataclass(frozen=True)
class CellSolution:
    """A minimax table for the cells of a model. Its errors exclude `unknown`."""

    cells: CellModel
    classifier: minimax.Classifier


@dataclass(frozen=True)
class ClassifierFit:
    """A cross-validated classifier. Its parameters are the rows of a `CellModel`."""

    signal: Signal
    rule: FeatureClassifierRule
    solution: minimax.Classifier
    summary: Summary


def fit_classifier(spec: ClassifierSpec, progress: Progress) -> ClassifierFit:
    """Fit each state's features, with the least inflation that passes cross-validation.

    Raises:
        InputError: The recordings or their labels are invalid.
        PromiseError: A state has too few windows, or no inflation passes.
    """
    window = spec.goal.window if "window" in spec.goal.model_fields_set else None
    if spec.model not in (None, {"family": "histograms"}):
        raise InputError("model: omit it, because the recordings determine the histograms")
    if spec.choices.front_end == "spread" and window == 1:
        raise InputError("choices.front_end: a spread needs a goal.window of 2 or more, got 1")
    progress("Reading the logs", 0.0)
    logs, states, recordings = load_states(spec)
    sets = [
        NamedSet(name=state.name, max_error=state.max_error, values=(index, len(states) + index))
        for index, state in enumerate(states)
    ]
    check_hypotheses([named_set.to_hypothesis() for named_set in sets])
    signal = infer_signal(logs, spec.sensor, (), [item for state in recordings for item in state])
    progress("Computing the features", 0.0)

    @cache
    def fit_window(length: int) -> WindowFit:
        graph, candidates, windows = _extract_windows(spec, signal, sets, recordings, length)
        return WindowFit(graph, candidates, _select_model(windows, candidates, sets))

    window_choice: tuple[str, ...] = ()
    if window is None:
        min_window = 2 if spec.choices.front_end == "spread" else 1
        window, reason = _choose_window(fit_window, recordings, min_window, signal.rate_hz)
        length = units.format_readings(window, signal.rate_hz)
        window_choice = (f"A window is {length}, {reason}. goal.window overrides it.",)
    graph, candidates, model = fit_window(window)

    def cross_validate(inflation: float) -> tuple[CellSolution, list[HeldOutErrors]]:
        progress("Checking on held-out recordings", INFLATIONS.index(inflation) / len(INFLATIONS))
        solution = _solve_cells(model.fit_cells(inflation), sets)
        return solution, _measure_held_out_errors(model, solution)

    result = inflate_until_valid(INFLATIONS, cross_validate)
    if not result.is_valid:
        max_error = units.format_percent(max(errors.mean for errors in result.errors))
        raise PromiseError(
            "the states overlap, or the recordings of one disagree: held-out windows were"
            f" misclassified up to {max_error} of the time. Check the labels, or raise goal.window"
        )
    cells, solution = result.solution.cells, result.solution.classifier
    features = [candidates[index].feature for index in model.candidate_indices]
    extractors, numbers = graph.select_extractors(feature.index for feature in features)
    fields: dict[str, Any] = {
        "type": "features",
        "extractors": extractors,
        "window": window,
        "inputs": [
            {"feature": numbers[feature.index], "channel": feature.channel, "label": feature.label}
            for feature in features
        ],
        "scores": cells.scores,
        "unknown_probabilities": cells.unknown_probabilities,
        "changes_only": spec.goal.changes_only,
    }
    rule = FeatureClassifierRule.model_validate(fields | build_rule_fields(sets, solution))
    summary = _summarize_validation(result, logs, min(map(len, recordings)))
    summary = replace(
        summary, choices=window_choice + _describe_inputs(signal, rule, features, model)
    )
    risk_ml = float(cells.compute_likelihood_errors().max())
    return ClassifierFit(signal, rule, replace(solution, risk_ml=risk_ml), summary)


def _choose_window(
    fit_window: Callable[[int], WindowFit],
    recordings: Sequence[Sequence[Recording]],
    min_window: int,
    rate_hz: float | None,
) -> tuple[int, str]:
    """Return a power of two for `goal.window`, and the reason for it.

    A vibration gets a long window even if a short one separates the recorded states, because the
    gates narrow with it: an unrecorded fault is then `unknown`, and not another state.
    """
    lengths = [
        np.array([len(segment) for item in state for segment in item.split_segments()], int)
        for state in recordings
    ]

    def list_windows(min_count: int) -> list[int]:
        windows = [min_window]
        while (window := 2 * windows[-1]) <= MAX_FEATURE_WINDOW and all(
            (state // window).sum() >= max(min_count, MIN_USED_FRACTION * state.sum() / window)
            for state in lengths
        ):
            windows.append(window)
        return windows

    max_length = VIBRATION_WINDOW_S * rate_hz if rate_hz else VIBRATION_WINDOW_WITHOUT_RATE
    windows = list_windows(PREFERRED_WINDOW_COUNT)
    window = max(size for size in windows if size <= max(max_length, MIN_VIBRATION_WINDOW))
    window = max(window, min(MIN_VIBRATION_WINDOW, list_windows(MIN_WINDOWS)[-1]))
    if any(candidate.role == "wide" for candidate in fit_window(window).candidates):
        return window, "to resolve the spectrum"
    risks = {}
    for window in list_windows(MIN_WINDOWS):
        # No window averages drift away, and its uncertain estimate would hide the gain in noise.
        cells = fit_window(window).model.remove_drift().fit_cells()
        risks[window] = cells.compute_likelihood_errors().max()
        if risks[window] <= NEGLIGIBLE_RISK:
            break
    limit = WINDOW_RISK_RATIO * min(risks.values()) + NEGLIGIBLE_RISK
    window = min(size for size, risk in risks.items() if risk <= limit)
    return window, "the shortest with nearly the least risk"


def _extract_windows(
    spec: ClassifierSpec,
    signal: Signal,
    sets: Sequence[NamedSet],
    recordings: Sequence[Sequence[Recording]],
    window: int,
) -> tuple[FeatureGraph, list[Candidate], list[StateWindows]]:
    """Return the candidate features, and their sums over the windows of each state."""
    segments, origins = [], []
    log_numbers: dict[Log, int] = {}
    for state, state_recordings in enumerate(recordings):
        for number, recording in enumerate(state_recordings):
            log_number = log_numbers.setdefault(recording.log, len(log_numbers))
            for segment in recording.split_segments():
                if count := len(segment) // window:
                    segments.append(segment.readings)
                    origins.append((state, log_number, number, count))
    segment_states, logs, numbers, counts = np.array(origins, int).reshape(-1, 4).T
    for state, named_set in enumerate(sets):
        if (count := counts[segment_states == state].sum()) < MIN_WINDOWS:
            raise PromiseError(
                f"{named_set.name}: {count} windows of {window} readings are too few to promise"
                f" anything: record at least {MIN_WINDOWS}, shorten goal.window, or name only the"
                " labels that matter, each in a [[hypothesis]]"
            )
    columns = np.concatenate(segments).T
    steps = [signal.scale.get_step(axis) for axis in range(signal.axes)]
    resolutions = np.divide([estimate_resolution(column) for column in columns], steps)
    options = FeatureOptions(resolutions, signal.rate_hz, level_margins=np.zeros(signal.axes))
    codes = [signal.scale.quantize_readings(readings) for readings in segments]
    graph = FeatureGraph(codes, [])
    indices = [np.flatnonzero(segment_states == state).tolist() for state in range(len(sets))]
    candidates = add_state_candidates(graph, options, window, indices, spec.choices.front_end)
    vectors = np.column_stack([compute_window_sums(c.feature, codes, window) for c in candidates])
    logs, numbers = logs.repeat(counts), numbers.repeat(counts)
    masks = (segment_states.repeat(counts) == state for state in range(len(sets)))
    windows = [
        StateWindows.from_recordings(vectors[mask], logs[mask], numbers[mask], candidates, window)
        for mask in masks
    ]
    return graph, candidates, windows


def _select_model(
    windows: Sequence[StateWindows], candidates: Sequence[Candidate], sets: Sequence[NamedSet]
) -> StateModel:
    """Return the model in which means serve only the gates, unless they are clearly needed."""
    max_errors = [named_set.max_error for named_set in sets]
    full = StateModel.from_candidates(windows, candidates, max_errors, pools_means=False)
    if len({candidate.feature.is_magnitude for candidate in candidates}) == 1:
        return full
    pooled = StateModel.from_candidates(windows, candidates, max_errors, pools_means=True)
    risks = np.array([m.fit_cells().compute_likelihood_errors().mean() for m in (pooled, full)])
    odds = risks / np.maximum(1 - 1 / len(sets) - risks, MIN_RISK)
    needs_means = odds[0] > SPREAD_PREFERENCE * odds[1] and risks[0] > risks[1] + MIN_MEAN_GAIN
    return full if needs_means else pooled


def _solve_cells(cells: CellModel, sets: Sequence[NamedSet]) -> CellSolution:
    """Return the minimax table for the windows that are inside a gate."""
    scores = cells.scores
    counts = tuple(tuple(float(f"{item:.5g}") for item in row) for row in cells.probabilities)
    histograms = minimax.Histograms(tuple(np.arange(-0.5, scores.cell_count).tolist()), counts)
    sensor = build_minimax_sensor(build_cell_signal(scores))
    observation = Observation(histograms, sensor, build_cell_statistic(scores))
    hypotheses = [
        condition_limit(named_set, unknown).to_hypothesis()
        for named_set, unknown in zip(sets, cells.unknown_probabilities, strict=True)
    ]
    solution = solve_classifier(observation, hypotheses)
    return CellSolution(cells, _remove_needless_errors(solution, hypotheses))


def _remove_needless_errors(
    solution: minimax.Classifier, hypotheses: Sequence[minimax.Hypothesis]
) -> minimax.Classifier:
    """Give each cell to its likeliest state, where that keeps the limits and nearly the risk.

    The minimax objective is indifferent to the error of a state that is easy to recognize, as long
    as it stays below the error of the hardest one.
    """
    observation, count = solution.table.observation, len(hypotheses)
    edges, parameters = (observation.unit_edges,), np.c_[: 2 * count].astype(float)
    probabilities = observation.compute_cell_probabilities(parameters, edges).T.reshape(
        -1, 2, count
    )
    choices = solution.table.choices[
        solution.table.find_cells(np.c_[: len(probabilities)])
    ].toarray()
    errors = (probabilities * (1 - choices[:, None])).sum(axis=0)
    limits = [item.max_error or DETERMINISTIC_RISK_RATIO * solution.risk for item in hypotheses]
    likeliest = np.eye(count)[probabilities.sum(axis=1).argmax(axis=1)]
    changes = probabilities * (choices - likeliest)[:, None]
    for cell in np.argsort(changes.max(axis=(1, 2)) / (MIN_RISK - changes.min(axis=(1, 2)))):
        if np.all((errors + changes[cell] + MIN_RISK < limits) | (changes[cell] <= 0)):
            errors += changes[cell]
            choices[cell] = likeliest[cell]
    table = minimax.Table(observation, edges, csr_array(choices)).merge_cells()
    return replace(solution, table=table, errors=compute_worst_case_errors(table, hypotheses))


def _measure_held_out_errors(model: StateModel, solution: CellSolution) -> list[HeldOutErrors]:
    """Score each window with Gaussians that were fitted without its fold, and apply the table."""
    cells, table = solution.cells, solution.classifier.table
    gates = [state.gate for state in cells.scores.states]
    folds = [model.exclude_fold(fold).fit_scores(gates) for fold in range(FOLD_COUNT)]
    results = []
    for index, worst_case in enumerate(solution.classifier.errors.values()):
        state, unknown = model.states[index], cells.unknown_probabilities[index]
        found = np.empty(len(state.vectors), np.int64)
        for fold, scores in enumerate(folds):
            mask = state.get_fold_mask(fold)
            found[mask] = scores.find_cells(state.vectors[mask])
        accuracies = table.choices.toarray()[table.find_cells(found[:, None]), index]
        counts = np.bincount(state.groups)
        rates = np.bincount(state.groups, 1 - accuracies * (found != UNKNOWN_CELL)) / counts
        results.append(HeldOutErrors(rates, unknown + (1 - unknown) * worst_case.error, counts))
    return results


def _describe_inputs(
    signal: Signal, rule: FeatureClassifierRule, features: Sequence[Feature], model: StateModel
) -> tuple[str, ...]:
    labels: dict[int, list[str]] = {}
    for feature in features:
        labels.setdefault(feature.channel, []).append(feature.label)
    listed = "; ".join(f"{signal.describe_channel(k)}: {', '.join(v)}" for k, v in labels.items())
    sentences = [f"The board measures, on {listed}."]
    if model.is_pooled.any():
        sentences.append(
            "The means do not tell the states apart, so an offset may move within their range."
        )
    for record, state in zip(rule.hypotheses, rule.scores.states, strict=True):
        if state.gate == NO_GATE:
            sentences.append(
                f'No window is "{UNKNOWN}": the recordings of {record.name} cannot show that this'
                " would keep its max_error. Record it for longer, or raise the limit."
            )
    return tuple(sentences)


def _summarize_validation(
    result: ValidationResult[CellSolution], logs: Sequence[Log], min_recording_count: int
) -> Summary:
    windows, error_rates = {}, {}
    for name, errors in zip(result.solution.classifier.errors, result.errors, strict=True):
        assert errors.window_counts is not None
        windows[name], error_rates[name] = int(errors.window_counts.sum()), errors.mean
    counts = ", ".join(f"{count:,} of {name}" for name, count in windows.items())
    rates = ", ".join(f"{name} {units.format_percent(rate)}" for name, rate in error_rates.items())
    inflated = f", and {result.inflation:.2g} times more to pass the check"
    sentences = [
        f"The model is the recorded windows ({counts}), widened by the drift that is expected in"
        f" {DRIFT_HORIZON_RATIO} times their duration{inflated if result.inflation > 1 else ''}.",
        f"Each third of the recordings was held out in turn, with these error rates: {rates}.",
        *describe_skipped_rows(logs),
    ]
    if min_recording_count < FOLD_COUNT:
        sentences.append(
            f"A state has under {FOLD_COUNT} recordings, which cannot show how it varies from one"
            " mounting to the next. The risk is for this mounting alone."
        )
    held_out = {"windows": windows, "errors": error_rates, "caution": result.inflation}
    return Summary(measured=tuple(sentences), details={"left_out": held_out})
