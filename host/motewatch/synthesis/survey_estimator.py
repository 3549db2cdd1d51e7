"""An estimator from a site survey, with its noise inflated until held-out positions agree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from motewatch import minimax
from motewatch.common import units
from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError, PromiseError, prefix_errors
from motewatch.common.progress import Progress
from motewatch.minimax.observation import MAX_SUM
from motewatch.minimax.position import PositionEstimator
from motewatch.minimax.sets import round_to_significant_digits
from motewatch.recordings.loading import read_source
from motewatch.recordings.logs import Log
from motewatch.recordings.signal_inference import infer_signal
from motewatch.schema.design import Summary
from motewatch.schema.signal import Scale, Signal
from motewatch.schema.specs.lookup import EstimatorSpec, ParameterSpec, SurveySpec
from motewatch.schema.specs.model_family import FAMILY_NAMES, parse_model
from motewatch.stats.cross_validation import (
    CONFIDENCE_LEVEL,
    FOLD_COUNT,
    HeldOutErrors,
    build_fold_masks,
    inflate_until_valid,
)
from motewatch.synthesis.estimation import (
    Problem,
    allows_missing,
    build_problem,
    reserve_missing_code,
)
from motewatch.synthesis.lookup import describe_skipped_rows
from motewatch.synthesis.survey_model import Survey

INFLATIONS = (1.0, 1.15, 1.35, 1.6, 2.0, 3.0)
FITTED_KEYS = {"normal": ("sigma", "gain", "offset"), "path_loss": ("power", "exponent", "sigma")}


@dataclass(frozen=True)
class EstimatorFit:
    """An estimator whose risk bound held on held-out positions."""

    signal: Signal
    parameter: ParameterSpec
    estimation: Problem
    solution: minimax.Estimator | PositionEstimator
    summary: Summary


def fit_estimator(spec: EstimatorSpec, source: SurveySpec, progress: Progress) -> EstimatorFit:
    """Fit the model to the survey, with the least noise inflation that passes cross-validation.

    Raises:
        InputError: The model, the parameter set or the survey is invalid.
        PromiseError: The survey is too small, or no inflation passes.
    """
    goal = spec.goal
    with prefix_errors("model"):
        template = _parse_template(spec.model)
    progress("Reading the survey", 0.0)
    signal, survey, logs = _load_survey(spec, source, template)
    if isinstance(template, minimax.PathLoss) and len(template.receivers) == 1:
        if len(source.known) == 2:
            offsets = survey.parameters - template.receivers[0]
            survey = replace(survey, parameters=np.linalg.norm(offsets, axis=1, keepdims=True))
        template = replace(template, receivers=())  # one receiver determines only the distance
    if survey.parameters.shape[1] != template.dimensions:
        raise InputError(
            "survey.known: give the columns of x and y with model.receivers, or else one column"
        )
    parameter = spec.parameter
    if not parameter.is_specified:
        parameter = _build_bounding_set(survey.parameters, parameter.unit)
    with prefix_errors("parameter"):
        parameters = parameter.to_parameter_set()
        template.check_parameters(parameters.build_grid())
    is_inside = parameters.contains_points(survey.parameters)
    if is_inside.sum() < FOLD_COUNT:
        raise InputError(
            f"parameter: it contains {is_inside.sum()} of the survey's positions, too few to"
            f" cross-validate; at least {FOLD_COUNT} are required"
        )

    def build_estimation(training: Survey, inflation: float) -> Problem:
        return build_problem(training.fit_model(template, inflation), parameters, signal, goal)

    def cross_validate(
        inflation: float,
    ) -> tuple[tuple[Problem, minimax.Estimator | PositionEstimator], list[HeldOutErrors]]:
        estimation = build_estimation(survey, inflation)
        solution = estimation.solve_estimator(goal.epsilon, goal.risk, progress)
        miss_rates = np.full(len(survey), np.nan)
        for fold, is_held_out in enumerate(build_fold_masks(len(survey))):
            progress("Checking on held-out positions", fold / FOLD_COUNT)
            if (is_evaluated := is_held_out & is_inside).any():
                fold_estimation = build_estimation(survey.select_positions(~is_held_out), inflation)
                estimator = fold_estimation.refit_table(solution)
                miss_rates[is_evaluated] = survey.select_positions(is_evaluated).compute_miss_rates(
                    estimator
                )
        return (estimation, solution), [HeldOutErrors(miss_rates[is_inside], solution.risk)]

    result = inflate_until_valid(INFLATIONS, cross_validate)
    (estimation, solution), (errors,) = result.solution, result.errors
    if not result.is_valid:
        raise PromiseError(
            f"the model does not fit the survey: even with {result.inflation:g} times the noise,"
            f" held-out positions were missed {units.format_percent(errors.mean)} of the time,"
            f" against a bound of {units.format_percent(errors.bound)}. Check survey.known, or"
            " relax the goal"
        )
    model = survey.fit_model(template, result.inflation)
    summary = _summarize_fit(survey, model, result.inflation, errors, logs)
    return EstimatorFit(signal, parameter, estimation, solution, summary)


def _parse_template(table: object) -> minimax.Normal | minimax.PathLoss:
    """Return the model of a [model] table, with the placeholder 1 for each fitted key."""
    if not isinstance(table, Mapping) or str(table.get("family")) not in FITTED_KEYS:
        raise InputError(f"family: a survey fits {' or '.join(FITTED_KEYS)}")
    keys = FITTED_KEYS[table["family"]]
    if conflicts := [key for key in (*keys, "mean", "whole_window") if key in table]:
        raise InputError(f"{conflicts[0]}: omit it, because the survey determines it")
    model = parse_model({**table, **dict.fromkeys(keys, 1.0)})
    assert isinstance(model, minimax.Normal | minimax.PathLoss)
    return model


def _load_survey(
    spec: EstimatorSpec, source: SurveySpec, template: minimax.Model
) -> tuple[Signal, Survey, list[Log]]:
    """Read the survey, and infer a signal whose axes share one scale."""
    known_count, axis_count = len(source.known), template.axes
    keeps_partial_rows = allows_missing(template, spec.goal)
    options = spec.logs.model_copy(update={"column": (*source.known, *spec.logs.column)})
    logs = [
        read_source(options, recording, f"survey {number}")
        for number, recording in enumerate(source.recordings, 1)
    ]
    if any(log.values.shape[1] != known_count + axis_count for log in logs):
        raise InputError(
            f"logs.column: name the {axis_count} column(s) of readings, one for each sensor"
        )
    reading_logs = [
        replace(log, names=log.names[known_count:], values=log.values[:, known_count:])
        for log in logs
    ]
    if keeps_partial_rows:
        reading_logs = [replace(log, values=_fill_partial_rows(log.values)) for log in reading_logs]
    signal = infer_signal(reading_logs, spec.sensor)
    scale, low = signal.scale, min(signal.scale.offsets)
    max_code = min(scale.top + round((max(scale.offsets) - low) / scale.step), MAX_SUM)
    common_scale = Scale(offsets=(low,) * axis_count, step=scale.step, top=max_code)
    rows = np.vstack([log.values for log in logs])
    rows = rows[np.isfinite(rows[:, :known_count] if keeps_partial_rows else rows).all(axis=1)]
    rows[np.isinf(rows)] = np.nan
    readings = rows[:, known_count:].clip(low, low + scale.step * max_code)
    survey = Survey.from_rows(rows[:, :known_count], readings, spec.goal.window)
    signal = signal.model_copy(update={"scale": common_scale})
    return reserve_missing_code(signal) if keeps_partial_rows else signal, survey, logs


def _fill_partial_rows(readings: FloatArray) -> FloatArray:
    """Replace each missing reading by the weakest of its row, because a scale needs whole rows."""
    is_heard = np.isfinite(readings)
    weakest = readings.min(axis=1, where=is_heard, initial=np.inf, keepdims=True)
    return np.where(is_heard, readings, weakest)


def _build_bounding_set(positions: FloatArray, unit: str | None) -> ParameterSpec:
    """Return the interval or rectangle around `positions`, rounded outwards."""
    step = 10.0 ** (math.floor(math.log10(np.ptp(positions, axis=0).max() or 1)) - 2)
    ends = np.floor(positions.min(axis=0) / step), np.ceil(positions.max(axis=0) / step)
    sides = round_to_significant_digits(np.transpose(ends) * step).tolist()
    if len(sides) == 1:
        return ParameterSpec(interval=sides[0], unit=unit)
    return ParameterSpec(region=sides, unit=unit)


def _summarize_fit(
    survey: Survey, model: minimax.Model, inflation: float, errors: HeldOutErrors, logs: list[Log]
) -> Summary:
    fitted_values = "; ".join(
        f"{key} {', '.join(f'{value:.3g}' for value in np.ravel(getattr(model, key)))}"
        for key in FITTED_KEYS[FAMILY_NAMES[type(model)]]
    )
    inflated = f", and then {inflation:g} times that to pass the check" if inflation > 1 else ""
    sentences = (
        f"Fitted to {len(survey)} positions: {fitted_values}. Sigma is a {CONFIDENCE_LEVEL:.0%}"
        f" upper bound on the scatter of a window's mean between positions{inflated}. At one"
        f" position it is {survey.compute_within_deviation():.2g}.",
        "Each third of the positions was held out in turn, and they were missed"
        f" {units.format_percent(errors.mean)} of the time. The promise is for a position picked at"
        f" random: {(errors.rates > 0.5).sum()} of these {len(errors.rates)} were missed more often"
        " than not.",
        *describe_skipped_rows(logs),
    )
    held_out = {"positions": len(errors.rates), "missed": errors.mean, "caution": inflation}
    return Summary(measured=sentences, details={"left_out": held_out})
