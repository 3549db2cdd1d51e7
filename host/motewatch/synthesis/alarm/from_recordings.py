"""An alarm from recordings: fit it, check it against the user's goals, and measure it."""

import math
from dataclasses import replace

import numpy as np

from motewatch.calibration.alarm_replay import AlarmReplayer
from motewatch.calibration.backtest import run_backtest
from motewatch.calibration.sensitivity import FaultInjector
from motewatch.common import units
from motewatch.common.array_types import CodeArray
from motewatch.common.errors import PromiseError
from motewatch.common.progress import Progress
from motewatch.features.spectrum import find_band_extractors
from motewatch.schema.design import Design
from motewatch.schema.signal import MAX_COUNT
from motewatch.schema.specs.change_detection import MIN_ARL, ChangeDetectionSpec
from motewatch.synthesis.alarm.fitting import FittedAlarm, fit_feature_alarm
from motewatch.synthesis.alarm.inputs import AlarmInputs, load_alarm_inputs
from motewatch.synthesis.alarm.summary import AlarmMeasurements, summarize_alarm

FAULT_PIECE_COUNT = 8
MIN_PIECE_DELAYS = 4  # a long fault recording is also replayed in pieces of this many delays
ARL_SEARCH_COUNT = 6


def design_feature_alarm(spec: ChangeDetectionSpec, progress: Progress) -> Design:
    """Design an alarm from the recordings of `spec`.

    Raises:
        PromiseError: no given fault is detected, or not within `goal.within`.
    """
    inputs = load_alarm_inputs(spec, progress)
    signal, training = inputs.signal, inputs.training
    fitted = fit_feature_alarm(training, progress)
    fault_delays = _measure_fault_delays(inputs, fitted)
    within = spec.goal.within
    max_delay = within.to_samples(signal.rate_hz, "goal.within") if within else None
    if fault_delays and not _meets_goal(fault_delays, max_delay):
        progress("Searching for a false-alarm rate that meets the goal", 0.0)
        raise _build_goal_error(inputs, fault_delays, max_delay)
    replayer = AlarmReplayer(fitted.rule, signal)
    injector = FaultInjector(replayer, training.normal_codes, signal.scale, fitted.base_shift)
    sensitivities, bands = [], find_band_extractors(fitted.rule.extractors)
    for channel, resolution in enumerate(training.options.resolutions):
        progress("Measuring the sensitivity", channel / signal.axes)
        sensitivities.append(injector.measure_sensitivity(channel, resolution, channel in bands))

    def fit_fold(segments: list[CodeArray]) -> AlarmReplayer:
        return AlarmReplayer(
            fit_feature_alarm(replace(training, normal_codes=segments)).rule, signal
        )

    backtest = run_backtest(training.normal_codes, fit_fold, progress)
    if spec.sensor.stuck_after is None and signal.stuck_after:
        # A sensor fault suspends the alarm, so a fault that holds one value must alarm first.
        delays = [*fault_delays, *(item.stuck_delay for item in sensitivities)]
        count = max([signal.stuck_after, *(2 * delay for delay in delays if delay < math.inf)])
        signal = signal.model_copy(update={"stuck_after": int(min(count, MAX_COUNT))})
    measurements = AlarmMeasurements(fault_delays, sensitivities, injector.horizon, backtest)
    summary = summarize_alarm(replace(inputs, signal=signal), fitted, measurements, max_delay)
    return Design.from_rule("alarm", signal, fitted.rule, summary)


def _measure_fault_delays(inputs: AlarmInputs, fitted: FittedAlarm) -> list[float]:
    """Return the delay for each fault recording, or for a signal that holds at each limit."""
    replayer, delays = AlarmReplayer(fitted.rule, inputs.signal), list(fitted.limit_delays)
    for lead_in, codes in zip(inputs.lead_ins, inputs.training.fault_codes, strict=True):
        delay = replayer.measure_delay(np.vstack([lead_in, codes]), len(lead_in))
        if len(codes) >= FAULT_PIECE_COUNT * MIN_PIECE_DELAYS * delay:
            pieces = np.array_split(codes, FAULT_PIECE_COUNT)[1:]
            found = [item for piece in pieces if (item := replayer.measure_delay(piece)) < math.inf]
            delay = float(np.median([delay, *found]))
        delays.append(delay)
    return delays


def _meets_goal(delays: list[float], max_delay: float | None) -> bool:
    """Return True if the median delay is within the goal; with none, if any fault is detected."""
    return bool(np.median(delays) <= max_delay) if max_delay else min(delays) < math.inf


def _build_goal_error(
    inputs: AlarmInputs, delays: list[float], max_delay: float | None
) -> PromiseError:
    def format_samples(count: float) -> str:
        return units.format_readings(count, inputs.signal.rate_hz)

    target = f"At one false alarm in {format_samples(inputs.training.target_arl)}"
    if (delay := float(np.median(delays))) < math.inf:
        cause = f"{target}, the best delay is {format_samples(delay)}."
    else:
        cause = (
            f"{target}, {np.isinf(delays).sum()} of the {len(delays)} faults raise no alarm: on"
            " every feature, normal operation can look like them for as long as they last."
        )
    goal = f"a delay of {format_samples(max_delay)}" if max_delay else "detection"
    if (best_arl := _find_max_feasible_arl(inputs, max_delay)) is None:
        remedy = f"No false-alarm rate allows {goal}; check the columns and the labels."
    else:
        remedy = f"The best rate that allows {goal} is about one in {format_samples(best_arl)}."
    return PromiseError(f"{cause} {remedy}")


def _find_max_feasible_arl(inputs: AlarmInputs, max_delay: float | None) -> float | None:
    """Bisect the logarithm of the target for the largest that meets the delay goal."""

    def is_feasible(arl: float) -> bool:
        fitted = fit_feature_alarm(replace(inputs.training, target_arl=arl))
        return _meets_goal(_measure_fault_delays(inputs, fitted), max_delay)

    low, high = float(MIN_ARL), inputs.training.target_arl
    if not is_feasible(low):
        return None
    for _ in range(ARL_SEARCH_COUNT):
        middle = float(units.format_approximately(math.sqrt(low * high)))
        low, high = (middle, high) if is_feasible(middle) else (low, middle)
    return low
