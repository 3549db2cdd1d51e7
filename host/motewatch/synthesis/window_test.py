"""Synthesis of tests on fixed-length windows (Pandit and Meyn, Propositions 2.3 and 2.4)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from motewatch.common import units
from motewatch.common.array_types import FloatArray
from motewatch.common.errors import PromiseError
from motewatch.common.progress import Progress
from motewatch.moments import (
    MomentClass,
    RobustTest,
    rate,
    robust_test,
    robust_test_for_beta,
    robust_test_for_ratio,
    universal_test,
)
from motewatch.rules.scored import build_separation_error
from motewatch.rules.window_test import MissCertificate, WindowTestRule
from motewatch.schema.design import Design, Summary
from motewatch.schema.signal import Signal
from motewatch.schema.specs.window_test import MAX_WINDOW, WindowTestGoal, WindowTestSpec
from motewatch.synthesis.bank import design_parallel_bank, summarize_bank
from motewatch.synthesis.known_fault import Candidate, select_table, serialize_distributions
from motewatch.synthesis.moment_classes import build_moment_class
from motewatch.tables.certificates import (
    ClassRecord,
    build_code_feature,
    build_code_space,
    compute_chernoff_exponent,
    compute_lower_bounds,
    get_code_space,
    repair_certificate,
)
from motewatch.tables.scores import UnquantizedTable, quantize_tables


def design_window_test(spec: WindowTestSpec, progress: Progress) -> Design:
    """Design the robust test against a specified fault class, or else a universal test."""
    if spec.is_recorded:
        # Imported here, so that a design from moments does not import the log parser.
        from motewatch.synthesis.recorded_window import design_recorded_test

        return design_recorded_test(spec, progress)
    signal = spec.sensor.build_signal()
    space = build_code_space(signal)
    normal = build_moment_class(spec.normal, space, "normal")
    if spec.fault is None:
        return _design_universal_test(signal, normal, spec.goal, progress)
    progress("Finding the best test", 0.0)
    fault = build_moment_class(spec.fault, space, "fault")
    return _design_robust_test(signal, normal, fault, spec.goal)


def _design_robust_test(
    signal: Signal, normal: MomentClass, fault: MomentClass, goal: WindowTestGoal
) -> Design:
    if not goal.window:
        optimum = robust_test_for_ratio(normal, fault, goal.miss_nats / goal.false_alarm_nats)
    elif goal.false_alarm_nats:
        optimum = robust_test(normal, fault, goal.false_alarm_nats / goal.window)
    else:
        optimum = robust_test_for_beta(normal, fault, goal.miss_nats / goal.window)
    ideal_window = goal.window or goal.false_alarm_nats / optimum.eta
    if ideal_window > MAX_WINDOW:
        raise PromiseError(
            f"these probabilities need a window of {units.format_count(ideal_window)} readings,"
            f" and the limit is {MAX_WINDOW:,}: allow larger ones, or move the fault further away"
        )
    builder = _CandidateBuilder(signal, normal, fault, goal, optimum, ideal_window)
    best = select_table(
        normal,
        fault,
        optimum.coefficients,
        optimum.mu,
        builder.build_candidate,
        builder.compute_required_scores,
    )
    if best.rule is None:
        raise build_separation_error(goal.max_table_bytes)
    choice = f"The table keeps {best.efficiency:.1%} of the best exponent that any test can have."
    details = {
        "eta_optimal": optimum.eta,
        "beta_optimal": optimum.beta,
        "gap": optimum.gap,
        "laws": serialize_distributions(
            normal=optimum.normal_law, fault=optimum.fault_law, mu=optimum.mu
        ),
    }
    design = Design.from_rule("test", signal, best.rule, Summary((choice,), details=details))
    if (miss_probability := design.figures["miss_probability"]) > (goal.miss_probability or 1):
        raise PromiseError(
            f"goal.miss_probability ({goal.miss_probability:g}) is infeasible: this window and"
            f" false_alarm_probability give {miss_probability:.3g} at best. Omit goal.window to"
            " have it computed"
        )
    return design


@dataclass(frozen=True)
class _CandidateBuilder:
    """Quantizes a table, bounds its miss probability, and solves for the goal's missing key."""

    signal: Signal
    normal: MomentClass
    fault: MomentClass
    goal: WindowTestGoal
    optimum: RobustTest
    ideal_window: float

    def compute_required_scores(self, scores: FloatArray) -> FloatArray:
        fault, eta = self.fault, self.optimum.eta
        bound = rate(fault, build_code_feature(get_code_space(fault), scores), eta, "below")
        if not 0 < -bound.theta < math.inf:
            return scores
        log_bounds = np.log(compute_lower_bounds(fault, repair_certificate(fault, bound.log_test)))
        return np.asarray(eta + (log_bounds - bound.rate) / bound.theta)

    def build_candidate(self, table: UnquantizedTable) -> Candidate[WindowTestRule | None]:
        goal, optimum, fault = self.goal, self.optimum, self.fault
        max_window = goal.window or min(math.ceil(4 * self.ideal_window), MAX_WINDOW)
        nats = goal.false_alarm_nats or optimum.eta * max_window
        quantized = quantize_tables(self.normal, [table], nats, goal.max_table_bytes, max_window)
        rule = WindowTestRule(**vars(quantized), window=max_window)
        scores = rule.compute_scores(self.signal)[0]
        score_function = build_code_feature(get_code_space(fault), scores)
        # Misses are bounded at a mean score of eta, less any rounding loss that the goal absorbs.
        mean_score = optimum.eta
        if not (goal.window and goal.false_alarm_nats):
            rounding_loss = optimum.eta - optimum.mu.mean(score_function)
            mean_score -= min(max(rounding_loss, 0.0), optimum.eta / 2)
        bound = rate(fault, score_function, mean_score, "below")
        if not 0 < -bound.theta < math.inf:
            return Candidate(None, 0.0)
        s, coefficients = -bound.theta, repair_certificate(fault, bound.log_test)
        exponent = compute_chernoff_exponent(fault, scores, s, coefficients)
        # P(miss) <= exp(s * threshold - window * exponent).
        window, threshold = max_window, rule.threshold
        if not goal.window:
            window = math.floor((s * rule.threshold_nats + goal.miss_nats) / exponent) + 1
            efficiency = self.ideal_window / window if 0 < window <= max_window else 0.0
        elif goal.false_alarm_nats:
            efficiency = (exponent - s * rule.threshold_nats / window) / optimum.beta
        else:
            max_threshold_nats = (window * exponent - goal.miss_nats) / s
            threshold = math.ceil(max_threshold_nats / rule.nats_per_count) - 1
            efficiency = threshold * rule.nats_per_count / nats
        if efficiency <= 0:
            return Candidate(None, 0.0)
        record = ClassRecord.from_moment_class(fault)
        certificate = MissCertificate(fault=record, s=s, coefficients=coefficients)
        update = {"window": window, "threshold": threshold, "miss": certificate}
        return Candidate(rule.model_copy(update=update), min(efficiency, 1.0))


def _design_universal_test(
    signal: Signal, normal: MomentClass, goal: WindowTestGoal, progress: Progress
) -> Design:
    window = goal.window
    assert window  # the spec has checked both
    assert goal.false_alarm_probability
    exact_test = universal_test(normal, window, goal.false_alarm_probability)
    bank = design_parallel_bank(normal, progress)
    nats = goal.false_alarm_nats + math.log(len(bank.tables))
    quantized = quantize_tables(normal, bank.tables, nats, goal.max_table_bytes // 2, window)
    rule = WindowTestRule(**vars(quantized), window=window)
    max_score = max(scores.max() for scores in rule.compute_scores(signal))
    if max_score * window < rule.threshold_nats:
        raise PromiseError(
            f"goal.window ({window}) is too short for any table to reach the threshold; use at"
            f" least {math.ceil(rule.threshold_nats / max_score):,}"
        )
    summary = summarize_bank(bank, rule, signal, window)
    details = summary.details | {"universal_threshold": exact_test.threshold}
    return Design.from_rule("test", signal, rule, replace(summary, details=details))
