"""Synthesis of alarms and monitors. Those from recordings are delegated to other modules."""

import math

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.common.progress import Progress
from motewatch.moments import MomentClass, best_growth, maximise
from motewatch.rules.change_detection import AlarmRule, GrowthCertificate
from motewatch.schema.design import Design, Summary
from motewatch.schema.signal import Signal
from motewatch.schema.specs.change_detection import ChangeDetectionSpec
from motewatch.synthesis.bank import design_mixture_bank, design_parallel_bank, summarize_bank
from motewatch.synthesis.cusum import build_cusum_rule
from motewatch.synthesis.known_fault import Candidate, select_table, serialize_distributions
from motewatch.synthesis.mixture_monitor import build_monitor_rule, measure_sensitivity
from motewatch.synthesis.moment_classes import build_moment_class
from motewatch.tables.certificates import (
    ClassRecord,
    build_code_feature,
    build_code_space,
    compute_lower_bounds,
    get_code_space,
)
from motewatch.tables.scores import UnquantizedTable
from motewatch.tables.sensitivity import NoiseSample, describe_sensitivity

NOISE_VALUE_COUNT = 4096


def design_alarm(spec: ChangeDetectionSpec, progress: Progress) -> Design:
    """Design one CUSUM for a specified fault class, or a bank of them for any change."""
    if spec.has_recordings:
        # Imported here, so that a design from moments does not import the log parser.
        from motewatch.synthesis.alarm.from_recordings import design_feature_alarm

        return design_feature_alarm(spec, progress)
    signal, target_arl, normal = _resolve_spec(spec)
    max_bytes = spec.goal.max_table_bytes
    if spec.fault.has_moments:
        progress("Minimizing the detection delay", 0.0)
        fault = build_moment_class(spec.fault, normal.space, "fault")
        return _design_for_fault(signal, normal, fault, target_arl, max_bytes)
    bank = design_parallel_bank(normal, progress)
    rule = build_cusum_rule(signal, normal, bank.tables, target_arl, max_bytes // 2)
    return Design.from_rule("alarm", signal, rule, summarize_bank(bank, rule, signal))


def design_monitor(spec: ChangeDetectionSpec, progress: Progress) -> Design:
    """Design a bank of tables whose mixture estimates the divergence from the normal class."""
    if spec.fault.model_fields_set or spec.logs.labelled:
        raise InputError(
            'a monitor takes normal alone, with no fault or logs.labelled; use kind = "alarm"'
        )
    if spec.goal.learn:
        raise InputError('goal.learn applies only to kind = "alarm"')
    if spec.has_recordings:
        # Imported here, so that a design from moments does not import the log parser.
        from motewatch.synthesis.recorded_monitor import design_recorded_monitor

        return design_recorded_monitor(spec, progress)
    signal, target_arl, normal = _resolve_spec(spec)
    bank, max_bytes = design_mixture_bank(normal, progress), spec.goal.max_table_bytes // 2
    noise = NoiseSample(bank.noise_values, signal)
    rule = build_monitor_rule(normal, bank.tables, noise, target_arl, max_bytes)
    choice = (
        f"The board learns a mixture of {len(rule.tables)} tables, and reports the divergence L"
        " that the mixture finds, which is a lower bound."
    )
    white_noise = np.random.default_rng(0).choice(noise.values, NOISE_VALUE_COUNT)
    sensitivity = measure_sensitivity(rule, signal, white_noise)
    measured = (
        f"On Gaussian noise with the class's largest variance: {describe_sensitivity(sensitivity)}"
    )
    summary = Summary((choice,), (measured,), sensitivity.to_details())
    return Design.from_rule("monitor", signal, rule, summary)


def _resolve_spec(spec: ChangeDetectionSpec) -> tuple[Signal, float, MomentClass]:
    """Return the signal, the target average run length and the normal class."""
    signal = spec.sensor.build_signal()
    target_arl = spec.goal.compute_target_arl(signal.rate_hz)
    return signal, target_arl, build_moment_class(spec.normal, build_code_space(signal), "normal")


def _design_for_fault(
    signal: Signal, normal: MomentClass, fault: MomentClass, target_arl: float, max_bytes: int
) -> Design:
    """Design the CUSUM whose minimum mean score over the fault class is largest."""
    optimum, space = best_growth(normal, fault), get_code_space(normal)

    def build_candidate(table: UnquantizedTable) -> Candidate[AlarmRule]:
        rule = build_cusum_rule(
            signal, normal, [table], target_arl, max_bytes, max_score_fraction=math.inf
        )
        worst_case = maximise(fault, build_code_feature(space, -rule.compute_scores(signal)[0]))
        certificate = GrowthCertificate(
            fault=ClassRecord.from_moment_class(fault),
            coefficients=worst_case.coefficients.tolist(),
        )
        efficiency = -worst_case.value / optimum.growth
        return Candidate(rule.model_copy(update={"growth": certificate}), efficiency)

    def compute_required_scores(scores: FloatArray) -> FloatArray:
        worst_case = maximise(fault, build_code_feature(space, -scores))
        return -compute_lower_bounds(fault, worst_case.coefficients)

    best = select_table(
        normal,
        fault,
        optimum.coefficients,
        optimum.fault_law,
        build_candidate,
        compute_required_scores,
    )
    choice = f"The table keeps {best.efficiency:.1%} of the fastest growth that any score can have."
    details = {
        "growth_optimal": optimum.growth,
        "gap": optimum.gap,
        "laws": serialize_distributions(normal=optimum.normal_law, fault=optimum.fault_law),
    }
    return Design.from_rule("alarm", signal, best.rule, Summary((choice,), details=details))
