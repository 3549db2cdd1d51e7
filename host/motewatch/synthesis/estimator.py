"""Synthesis of minimax set estimators, from a specified model or from a site survey."""

import json
import math
from dataclasses import replace
from typing import Any

from motewatch import minimax
from motewatch.common import units
from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.progress import Progress
from motewatch.minimax.game import MIN_RISK
from motewatch.minimax.position import PositionEstimator
from motewatch.minimax.position_table import MAX_GROUP_COUNT
from motewatch.minimax.sets import find_constant_estimate
from motewatch.rules import verification_cache
from motewatch.rules.estimator import BallRule, EstimatorRule
from motewatch.rules.lookup import PriorRecord, serialize_parameter
from motewatch.rules.position import PositionRule, PosteriorTableRecord
from motewatch.schema.design import Design, Summary
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import EstimatorGoal, EstimatorSpec, ParameterSpec
from motewatch.synthesis.estimation import (
    Problem,
    allows_missing,
    build_problem,
    reserve_missing_code,
)
from motewatch.synthesis.lookup import (
    build_signal_and_model,
    check_tabulation,
    describe_table,
    describe_tabulation,
    get_python_model,
)
from motewatch.tables.lookups import LookupTable

LOOSE_BOUND_RATIO = 1.1  # the summary explains a risk above this multiple of its lower bound
NEARLY_CONSTANT_RATIO = 0.75  # of epsilon to the radius of a constant answer
RISK_DENOMINATOR = 10_000  # simulated bounds are rounded outwards to multiples of its reciprocal
MAX_SET_BYTES = 64  # of the text of one event's set
MAX_TOTAL_SET_BYTES = 8192  # which a board keeps in memory


def design_estimator(spec: EstimatorSpec, progress: Progress) -> Design:
    """Design the table with the least risk for `goal.epsilon`, or the reverse for `goal.risk`."""
    goal, parameter = spec.goal, spec.parameter
    if spec.survey:
        # Imported here, so that a design from a model does not import the log parser.
        from motewatch.synthesis.survey_estimator import fit_estimator

        fit = fit_estimator(spec, spec.survey, progress)
        return _build_design(
            goal, fit.signal, fit.parameter, fit.estimation, fit.solution, fit.summary, progress
        )
    if spec.logs.model_fields_set:
        raise InputError("[logs] applies only to an estimator with a [survey]")
    with prefix_errors("parameter"):
        parameters = parameter.to_parameter_set()
    signal, model = build_signal_and_model(spec, goal.window, parameters.build_grid())
    if parameter.unit is None and model.in_units_of_readings:
        parameter = parameter.model_copy(update={"unit": signal.unit})
    if allows_missing(model, goal):
        signal = reserve_missing_code(signal)
    estimation = build_problem(model, parameters, signal, goal)
    solution = estimation.solve_estimator(goal.epsilon, goal.risk, progress)
    summary = Summary()
    if python_model := get_python_model(spec):
        assert isinstance(solution, minimax.Estimator)
        exact_estimator = replace(
            solution.balls, table=solution.balls.table.replace_model(python_model)
        )
        risk = exact_estimator.find_worst_case(parameters).error
        check_tabulation(solution.risk, risk)
        summary = Summary(measured=(describe_tabulation(risk),))
    return _build_design(goal, signal, parameter, estimation, solution, summary, progress)


def _build_design(
    goal: EstimatorGoal,
    signal: Signal,
    parameter: ParameterSpec,
    estimation: Problem,
    solution: minimax.Estimator | PositionEstimator,
    model_summary: Summary,
    progress: Progress,
) -> Design:
    rule = _build_rule(goal, parameter, solution)
    if isinstance(rule, PositionRule):  # its claims come from the simulations that check them
        verification_cache.mark_verified(rule, signal)
    with prefix_errors("goal.curve"):
        curve = estimation.compute_risk_curve(goal.curve, solution, progress)
    constant_radius = find_constant_estimate(parameter.to_parameter_set(), solution.risk)[1]
    details = model_summary.details | {
        "risk_ml": solution.risk_ml,
        "worst_parameter": serialize_parameter(solution.worst_parameter),
        "epsilon_constant": constant_radius,
        "is_nearly_constant": len(rule.centres) == 1
        or rule.epsilon > NEARLY_CONSTANT_RATIO * constant_radius,
        "risk_by_epsilon": {
            "epsilon": list(curve.epsilons),
            "risk": list(curve.risks),
            "risk_ml": list(curve.risks_ml),
        },
    }
    if goal.risk:
        details["epsilon_ml"] = estimation.find_min_epsilon_ml(goal.risk)
    choices = _describe_choices(rule, solution, curve, details)
    progress("Checking the table", 0.0)
    summary = Summary(choices, model_summary.measured, details)
    return Design.from_rule("estimator", signal, rule, summary)


def _build_rule(
    goal: EstimatorGoal, parameter: ParameterSpec, solution: minimax.Estimator | PositionEstimator
) -> BallRule:
    fields: dict[str, Any] = {
        "parameter": parameter,
        "epsilon": solution.epsilon,
        "max_risk": goal.risk,
        "centres": solution.balls.centres.tolist(),
        "prior": PriorRecord.from_prior(solution.prior),
    }
    if isinstance(solution, PositionEstimator):
        table, *wider_tables = map(PosteriorTableRecord.from_posterior_table, solution.balls.tables)
        partners = solution.balls.partners
        return PositionRule(
            type="position",
            model=solution.balls.observation.model,
            window=goal.window,
            table=table,
            wider_tables=tuple(wider_tables),
            partners=partners if len(partners) > MAX_GROUP_COUNT else (),
            wider_radii=solution.balls.radii[1:],
            risk=min(
                math.ceil(solution.risk * RISK_DENOMINATOR) / RISK_DENOMINATOR, goal.risk or 1
            ),
            risk_lower_bound=int(solution.risk_lower_bound * RISK_DENOMINATOR) / RISK_DENOMINATOR,
            sample_counts=(solution.sample_count,),
            tile_count=solution.tile_count,
            **fields,
        )
    rule = EstimatorRule(
        model=solution.balls.table.observation.model,
        table=LookupTable.from_minimax_table(solution.balls.table),
        **fields,
    )
    if not rule.epsilon or parameter.region:  # the centre and the radius say it all
        return rule
    lengths = [
        len(json.dumps(rule.compute_set(centre, rule.epsilon), separators=(",", ":")))
        for centre in rule.centres
    ]
    is_short = max(lengths) <= MAX_SET_BYTES and sum(lengths) <= MAX_TOTAL_SET_BYTES
    return rule.model_copy(update={"reports_set": is_short})


def _describe_choices(
    rule: BallRule,
    solution: minimax.Estimator | PositionEstimator,
    curve: minimax.RiskCurve,
    details: dict[str, Any],
) -> tuple[str, ...]:
    sentences = []
    if details["is_nearly_constant"]:
        sentences.append(
            "This design is hardly better than a constant answer: one that ignores the readings is"
            f" within {rule.format_distance(details['epsilon_constant'])} for"
            f" {units.format_percent(1 - solution.risk)} of the parameter set. For a useful"
            " estimate, reduce the noise, add receivers near the walls if it is a position, or"
            " accept the higher risk of a smaller radius."
        )
    if len(rule.centres) == 1:
        sentences.append("Every estimate is the same, so the readings have no effect.")
    if "epsilon_ml" in details:
        sentences.append(
            f"{rule.format_distance(rule.epsilon)} is the smallest radius found that keeps the"
            f" risk; maximum likelihood needs {rule.format_distance(details['epsilon_ml'])}."
        )
    else:
        risk_ml = units.format_percent(solution.risk_ml)
        sentences.append(f"Maximum likelihood would miss up to {risk_ml} of the time.")
    if isinstance(rule, EstimatorRule):
        sentences += describe_table(rule)
    if solution.risk > LOOSE_BOUND_RATIO * solution.risk_lower_bound + MIN_RISK:
        sentences.append(
            "The best possible risk lies between the two figures above. A narrower parameter set,"
            " or a short list of values, brings the figures closer."
        )
    points = [
        f"{rule.format_distance(epsilon)}: {units.format_percent(round(risk, 9))}"
        f" ({units.format_percent(round(ml_risk, 9))})"
        for epsilon, risk, ml_risk in zip(curve.epsilons, curve.risks, curve.risks_ml, strict=True)
    ]
    if len(points) > 1:
        sentences.append(f"Risk by radius (maximum likelihood's): {'; '.join(points)}.")
    return tuple(sentences)
