"""Synthesis of minimax classifiers, from a specified model or from labelled recordings."""

import numpy as np

from motewatch import minimax
from motewatch.common import units
from motewatch.common.errors import InputError
from motewatch.common.progress import Progress
from motewatch.minimax.classifier import check_hypotheses, compute_worst_case_errors
from motewatch.rules.classifier import ClassifierRule, build_rule_fields
from motewatch.rules.lookup import serialize_parameter
from motewatch.schema.design import Design, Summary
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import ClassifierSpec
from motewatch.synthesis.lookup import (
    build_signal_and_model,
    check_tabulation,
    describe_table,
    describe_tabulation,
    get_python_model,
)
from motewatch.tables.lookups import build_minimax_sensor


def design_classifier(spec: ClassifierSpec, progress: Progress) -> Design:
    """Design the table that minimizes the worst-case error, subject to each `max_error`."""
    if spec.has_recordings:
        # Imported here, so that a design from a model does not import the log parser.
        from motewatch.synthesis.recorded_classifier import fit_classifier

        fit = fit_classifier(spec, progress)
        return _build_design(fit.signal, fit.rule, fit.solution, fit.summary)
    if spec.logs.model_fields_set or spec.choices.front_end:
        raise InputError("[logs] and [choices] apply only to a design from recordings")
    hypotheses = [named_set.to_hypothesis() for named_set in spec.hypothesis]
    check_hypotheses(hypotheses)
    parameters = np.vstack([hypothesis.parameters.build_grid() for hypothesis in hypotheses])
    window = spec.goal.window
    signal, model = build_signal_and_model(spec, window, parameters)
    sensor = build_minimax_sensor(signal)
    solution = minimax.classify(model, hypotheses, sensor, window=window, progress=progress)
    summary = Summary()
    if python_model := get_python_model(spec):
        errors = compute_worst_case_errors(solution.table.replace_model(python_model), hypotheses)
        for name, worst_case in errors.items():
            check_tabulation(solution.errors[name].error, worst_case.error)
        risk = max(errors[named.name].error for named in spec.hypothesis if not named.max_error)
        summary = Summary(measured=(describe_tabulation(risk),))
    fields = build_rule_fields(spec.hypothesis, solution)
    rule = ClassifierRule(changes_only=spec.goal.changes_only, **fields)
    return _build_design(signal, rule, solution, summary)


def _build_design(
    signal: Signal, rule: ClassifierRule, solution: minimax.Classifier, model_summary: Summary
) -> Design:
    worst_parameters = {
        name: serialize_parameter(worst_case.parameter)
        for name, worst_case in solution.errors.items()
    }
    summary = Summary(
        model_summary.choices + _describe_choices(rule, solution.risk_ml),
        model_summary.measured,
        model_summary.details | {"risk_ml": solution.risk_ml, "worst_parameters": worst_parameters},
    )
    return Design.from_rule("classifier", signal, rule, summary)


def _describe_choices(rule: ClassifierRule, risk_ml: float) -> tuple[str, ...]:
    multipliers = ", ".join(f"{record.name} {record.multiplier:.3g}" for record in rule.hypotheses)
    has_limits = any(record.max_error for record in rule.hypotheses)
    sentences = [
        f"Maximum likelihood{', which ignores the limits,' if has_limits else ''} would be wrong"
        f" up to {units.format_percent(risk_ml)} of the time.",
        f"The hypotheses are weighted by the multipliers {multipliers}.",
        *describe_table(rule),
    ]
    if rule.changes_only:
        sentences.append("The board reports its first decision, and then only changes of state.")
    return tuple(sentences)
