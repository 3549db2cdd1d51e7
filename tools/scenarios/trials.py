"""Trials of a scenario, and the criteria that a default design must meet over them."""

import math
import runpy
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from motewatch import Evaluation
from tools.datasets import (
    FAULT,
    MAX_ALARM_TIME_FRACTION,
    NORMAL,
    SHARED_DIRECTORY,
    UNLABELLED,
    Dataset,
    label_recording,
)
from tools.scenarios.trades import TRADE_SCENARIOS, Mask, Scenario
from tools.signals import FloatArray

SHARED_GENERATORS = SHARED_DIRECTORY / "scenarios" / "signals.py"
PREFIX_SAMPLE_COUNT = 5000  # of normal operation before each fault; they are not scored
MIN_FAULT_SAMPLE_COUNT = 2000
FAULT_LENGTH_FACTOR = 10  # times the delay limit


def load_scenarios() -> dict[str, Scenario]:
    """Return the scenarios in ../shared, if that directory is present, and those of the trades."""
    shared = runpy.run_path(str(SHARED_GENERATORS)) if SHARED_GENERATORS.exists() else {}
    return {
        name: Scenario(**vars(item) | {"generate": partial(_generate_shared, item.generate)})
        for name, item in shared.get("SCENARIOS", {}).items()
    } | TRADE_SCENARIOS


def _generate_shared(
    generate: Callable[..., FloatArray], rng: Generator, mask: Mask, fault: str | None
) -> FloatArray:
    """Call a generator that takes a sample count, and adds the normal prefix by itself."""
    return generate(rng, int(mask.sum()) if fault else len(mask), fault)


def generate_trial(name: str, scenario: Scenario, rng: Generator, repeat_count: int) -> Dataset:
    """Generate a training recording, `target_arl` normal samples, and each fault repeatedly."""

    def generate_normal(count: int) -> FloatArray:
        return scenario.generate(rng, np.zeros(count, bool), None).reshape(count, -1)

    training = generate_normal(scenario.training_sample_count)
    tests = [label_recording(generate_normal(scenario.target_arl), NORMAL)]
    for fault, max_delay in scenario.max_delays.items():
        fault_length = max(MIN_FAULT_SAMPLE_COUNT, FAULT_LENGTH_FACTOR * max_delay)
        mask = np.arange(PREFIX_SAMPLE_COUNT + fault_length) >= PREFIX_SAMPLE_COUNT
        labels = np.where(mask, FAULT, UNLABELLED)
        tests += [
            label_recording(scenario.generate(rng, mask, fault), labels, fault)
            for _ in range(repeat_count)
        ]
    overrides = {"sensor": {"rate_hz": scenario.rate_hz}} | scenario.spec_overrides
    return Dataset(name, scenario.target_arl, [training], [], tests, overrides, scenario.max_delays)


def group_delays(result: Evaluation) -> dict[str, list[float]]:
    """Return the delays by fault name, with infinity for a miss."""
    delays = defaultdict(list)
    for fault in result.faults:
        delays[fault.file].append(fault.delay_samples or math.inf)
    return dict(delays)


def is_quiet(result: Evaluation, target_arl: float) -> bool:
    """Return True if the false alarms are within the target, or one, and rarely active."""
    return (
        result.false_alarm_count <= max(result.normal_sample_count / target_arl, 1)
        and result.alarm_time_fraction < MAX_ALARM_TIME_FRACTION
    )


def meets_criteria(scenario: Scenario, result: Evaluation) -> bool:
    """Return True if `result` is quiet, and detects every fault with a median delay in limits."""
    return is_quiet(result, scenario.target_arl) and all(
        max(delays) < math.inf and np.median(delays) <= scenario.max_delays[fault]
        for fault, delays in group_delays(result).items()
    )
