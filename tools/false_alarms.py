"""Measure how often a design from one recording meets its false-alarm target, by signal family.

    python -m tools.false_alarms [--recordings 200] [--samples 10000] [--target 100000]

Each trial designs from the start of a new realization, and replays what follows it, for
`--periods` times the target. It meets the target if it raises at most that many alarms and is in
alarm for under 1% of the time. The delay on a step of 6 standard deviations shows that the design
is not merely blind.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.fft import irfft, next_fast_len

from motewatch.calibration.alarm_replay import AlarmReplayer
from motewatch.common.documents import validate_document
from motewatch.common.progress import ignore_progress
from motewatch.schema.specs.change_detection import ChangeDetectionSpec
from motewatch.synthesis.alarm.fitting import fit_feature_alarm
from motewatch.synthesis.alarm.inputs import load_alarm_inputs
from tools.scenarios.trades import generate_cycle, generate_states
from tools.signals import FloatArray, generate_ar1

MAX_ALARM_TIME_FRACTION = 0.01
STEP_DEVIATIONS = 6
FAULT_COUNT = 1000  # samples before the step, and after it


def generate_flicker_noise(rng: Generator, count: int) -> FloatArray:
    length = next_fast_len(count, real=True)
    frequencies = np.arange(1, length // 2 + 1)
    amplitudes = rng.normal(size=(len(frequencies), 2)) @ [1, 1j] / np.sqrt(frequencies)
    return np.asarray(irfft(np.append(0, amplitudes), length)[:count] * length)


def generate_quantized(rng: Generator, count: int) -> FloatArray:
    """Return an autoregression of 0.2 to 1 quantization steps, at any offset from the grid."""
    values = rng.uniform(0.2, 1) * generate_ar1(rng, count, rng.choice([0, 0.9, 0.99]))
    return np.round(20 + rng.random() + values)


def generate_periodic(rng: Generator, count: int) -> FloatArray:
    return 3 * generate_cycle(rng, count, math.exp(rng.uniform(2, 7.5))) + rng.normal(size=count)


def generate_regimes(rng: Generator, count: int) -> FloatArray:
    """Return three regimes that differ in mean and in noise, with geometric dwell times."""
    states = generate_states(rng, count, 3, 200)
    return rng.normal(0, 5, 3)[states] + rng.uniform(0.5, 2, 3)[states] * rng.normal(size=count)


FAMILIES: dict[str, Callable[[Generator, int], FloatArray]] = {
    "white": lambda rng, count: rng.normal(size=count),
    "AR 0.99": partial(generate_ar1, a=0.99),
    "heavy-tailed": lambda rng, count: rng.standard_t(2.5, count),
    "1/f": generate_flicker_noise,
    "coarsely quantized": generate_quantized,
    "periodic": generate_periodic,
    "regime-switching": generate_regimes,
}


@dataclass(frozen=True)
class TrialResult:
    alarms_per_period: float
    alarm_time_fraction: float
    step_delay: float

    @property
    def meets_target(self) -> bool:
        return self.alarms_per_period <= 1 and self.alarm_time_fraction < MAX_ALARM_TIME_FRACTION


def run_trial(values: FloatArray, training_count: int, target_arl: float) -> TrialResult:
    """Fit an alarm with default settings to the first `training_count` values; replay the rest."""
    training, checked = values[:training_count], values[training_count:, None]
    spec = {
        "normal": {"recordings": [training]},
        "goal": {"false_alarms": f"1/{target_arl:g} samples"},
    }
    inputs = load_alarm_inputs(validate_document(ChangeDetectionSpec, spec), ignore_progress)
    replayer = AlarmReplayer(fit_feature_alarm(inputs.training).rule, inputs.signal, 1 << 15)
    quantize = inputs.signal.scale.quantize_readings
    intervals = replayer.find_alarm_intervals(quantize(checked))
    faulty = checked[: 2 * FAULT_COUNT].copy()
    faulty[FAULT_COUNT:] += STEP_DEVIATIONS * max(training.std(), 0.5)
    return TrialResult(
        len(intervals) * target_arl / len(checked),
        sum(end - start for start, end in intervals) / len(checked),
        replayer.measure_delay(quantize(faulty), FAULT_COUNT),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--recordings", type=int, default=200)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--target", type=int, default=100_000)
    parser.add_argument("--periods", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(
        "| family | target met | mean alarms per period | time in alarm | step detected | delay |"
    )
    print("|---|---|---|---|---|---|")
    for name in args.families:
        rng, count = np.random.default_rng(args.seed), args.samples + args.periods * args.target
        results = [
            run_trial(FAMILIES[name](rng, count), args.samples, args.target)
            for _ in range(args.recordings)
        ]
        delays = [result.step_delay for result in results]
        print(
            f"| {name} | {np.mean([result.meets_target for result in results]):.1%}"
            f" | {np.mean([result.alarms_per_period for result in results]):.2f}"
            f" | {np.mean([result.alarm_time_fraction for result in results]):.3%}"
            f" | {np.isfinite(delays).mean():.1%} | {np.median(delays):g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
