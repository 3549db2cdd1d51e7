"""The verdict on an alarm from recordings, as sentences and as the keys of `--json`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from motewatch.calibration.backtest import BacktestResult
from motewatch.calibration.sensitivity import TONE_FREQUENCY, ChannelSensitivity
from motewatch.common import units
from motewatch.features.spectrum import measure_normal_spectra
from motewatch.schema.design import Summary
from motewatch.schema.features import Direction, get_label_kind
from motewatch.schema.signal import Signal
from motewatch.synthesis.alarm.cycle_chart import compute_cycle_delay
from motewatch.synthesis.alarm.fitting import FittedAlarm
from motewatch.synthesis.alarm.inputs import AlarmInputs

MAX_DESCRIBED_CHANNEL_COUNT = 4
MAX_LISTED_ALARM_COUNT = 3
QUICK_VALUE_COUNT = 10  # at the finest time scale
SHORT_RECORDING_COUNT = 2000
SLOW_DRIFT_DEVIATIONS = 10
BIN_COUNT = 60
STEP_WORDS = {"rise": "up", "fall": "down"}


@dataclass(frozen=True)
class AlarmMeasurements:
    """Replays of a finished alarm. Delays are in samples, and infinite for a miss."""

    fault_delays: Sequence[float]  # for the limits or for the fault recordings
    sensitivities: Sequence[ChannelSensitivity]
    horizon: int  # the duration of an injected fault
    backtest: BacktestResult


def summarize_alarm(
    inputs: AlarmInputs, fitted: FittedAlarm, measured: AlarmMeasurements, max_delay: float | None
) -> Summary:
    """Return what is detected, what is not, and the false-alarm rate that the data confirms."""
    verdict = list(_describe_faults(inputs, measured.fault_delays))
    for channel, sensitivity in enumerate(measured.sensitivities[:MAX_DESCRIBED_CHANNEL_COUNT]):
        verdict += _describe_channel(
            inputs.signal, channel, sensitivity, fitted, max_delay or measured.horizon
        )
    if (count := len(measured.sensitivities) - MAX_DESCRIBED_CHANNEL_COUNT) > 0:
        verdict.append(
            f"`motewatch report` and --json give the same for the other {count} channels."
        )
    verdict += _describe_backtest(inputs, measured.backtest)
    choices = tuple(_describe_choices(inputs, fitted))
    return Summary(choices, tuple(verdict), _build_details(inputs, fitted, measured))


def _describe_faults(inputs: AlarmInputs, delays: Sequence[float]) -> Iterator[str]:
    signal, limits = inputs.signal, inputs.training.limits
    for (code, is_upper), delay in zip(limits, delays, strict=False):
        limit = _format_value(signal, 0, signal.scale.list_values()[code], 4)
        side = "above" if is_upper else "below"
        if delay < math.inf:
            yield f"Detects: staying at or {side} {limit} for {_format_time(signal, delay)}."
        else:
            yield f"Does not detect: staying {side} {limit}, which normal operation does too long."
    if delays and not limits:
        detected = [delay for delay in delays if delay < math.inf]
        yield (
            f"Detects: {len(detected)} of the {len(delays)} recorded faults, with a median delay of"
            f" {_format_time(signal, float(np.median(detected)))}. It was designed on them."
        )


def _describe_channel(
    signal: Signal,
    channel: int,
    sensitivity: ChannelSensitivity,
    fitted: FittedAlarm,
    max_delay: float,
) -> Iterator[str]:
    def describe_change(direction: Direction, size: float) -> str:
        if direction in STEP_WORDS:
            return f"a step {STEP_WORDS[direction]} of {_format_value(signal, channel, size)}"
        return f"variation {size:g} times {'larger' if direction == 'wider' else 'smaller'}"

    def describe_delay(sample_count: float) -> str:
        return f"(after {_format_time(signal, sample_count)})"

    detected, missed = [], []
    if tone := sensitivity.tone and sensitivity.tone.find_smallest_size(max_delay):
        frequency = units.format_approximately(TONE_FREQUENCY * (signal.rate_hz or 1))
        detected.append(
            f"a new tone, such as one of amplitude {_format_value(signal, channel, tone[0])} at"
            f" {frequency} {'Hz' if signal.rate_hz else 'cycles a reading'}"
            f" {describe_delay(tone[1])}"
        )
    for direction, curve in sensitivity.curves.items():
        if (smallest := curve.find_smallest_size(max_delay)) is None:
            missed.append(describe_change(direction, curve.sizes[-1]))
            continue
        text = f"{describe_change(direction, smallest[0])} {describe_delay(smallest[1])}"
        quick = curve.find_smallest_size(QUICK_VALUE_COUNT << fitted.base_shift)
        if quick and quick != smallest and direction in STEP_WORDS:
            text += f" or {_format_value(signal, channel, quick[0])} {describe_delay(quick[1])}"
        detected.append(text)
    if sensitivity.stuck_delay <= max_delay:
        detected.append(f"a frozen value {describe_delay(sensitivity.stuck_delay)}")
    elif cycle_delay := compute_cycle_delay(fitted.rule, channel):
        detected.append(f"a cycle that stops {describe_delay(cycle_delay)}")
    elif signal.stuck_after and signal.axes == 1:
        detected.append(f"a frozen value, as a sensor fault {describe_delay(signal.stuck_after)}")
    else:
        missed.append("a frozen value")
    drift = fitted.drift_allowances[channel] * signal.scale.get_step(channel)
    if drift == math.inf:
        missed.append("a slow drift of the level")
    elif drift > SLOW_DRIFT_DEVIATIONS * sensitivity.deviation:
        missed.append(f"a slow drift of up to {_format_value(signal, channel, drift)}")
    scope = f" in {signal.describe_channel(channel)}" if signal.axes > 1 else ""
    if detected:
        yield f"Detects{scope}: {'; '.join(detected)}."
    smaller = ["smaller changes"] if detected else []
    within = _format_time(signal, max_delay)
    yield f"Does not detect{scope}, within {within}: {'; '.join(missed + smaller)}."


def _describe_backtest(inputs: AlarmInputs, backtest: BacktestResult) -> Iterator[str]:
    signal, target_arl = inputs.signal, inputs.training.target_arl
    count = len(backtest.false_alarms)
    interval = _format_time(signal, target_arl).removeprefix("1 ")
    yield (
        f"False alarms: designed for one every {interval}, on average. Held-out normal"
        f" data raised {count or 'none'} in {_format_time(signal, backtest.sample_count)}. That"
        f" confirms one every {_format_time(signal, backtest.arl_lower_bound)} or better, at 95%"
        " confidence."
    )
    if count > backtest.sample_count / target_arl:
        listed = backtest.false_alarms[:MAX_LISTED_ALARM_COUNT]
        locations = "; ".join(inputs.segments[index].format_location(row) for index, row in listed)
        yield (
            f"Those alarms were in {locations}. The design now allows for them, but other normal"
            " conditions may be missing from the recordings too."
        )
    if sum(map(len, inputs.segments)) < SHORT_RECORDING_COUNT:
        yield "The recording is short, so the margins are wide. A longer one narrows them."


def _describe_choices(inputs: AlarmInputs, fitted: FittedAlarm) -> Iterator[str]:
    signal, rule = inputs.signal, fitted.rule
    counts = Counter(get_label_kind(chart.label).replace("_", " ") for chart in rule.charts)
    blocks = [rule.get_block_length(chart) for chart in rule.charts]
    yield (
        f"It runs {len(rule.charts)} checks (CUSUM charts) on blocks of {blocks[0]:,} to"
        f" {blocks[-1]:,} readings:"
        f" {', '.join(f'{label} ({count})' for label, count in counts.most_common())}."
    )
    if fitted.vibrating_channels:
        names = ", ".join(map(signal.describe_channel, fitted.vibrating_channels))
        names = f" in {names}" if signal.axes > 1 else ""
        yield (
            f"The signal{names} is a vibration, so its offset counts for little or nothing."
            " --front-end none watches its level too."
        )
    if rule.baseline:
        duration = _format_time(signal, rule.baseline.row_count)
        yield (
            f"Each node first learns its baseline for {duration},"
            " in which the machine must run normally. The margins allow for that estimate's error."
            " The delays and the held-out false alarms are those of the recorded unit."
        )
    if fitted.assumes_bounded_normal:
        yield (
            "To detect the recorded faults, it assumes that normal operation never drifts more than"
            " half way to them. The normal recordings alone do not establish that."
        )


def _build_details(
    inputs: AlarmInputs, fitted: FittedAlarm, measured: AlarmMeasurements
) -> dict[str, Any]:
    backtest, curves = measured.backtest, measured.sensitivities[0].curves
    watches_level = inputs.training.options.watches_level is not False
    details: dict[str, Any] = {
        "front_end": "none" if watches_level else "spread",
        "block": 1 << fitted.base_shift,
        "target_samples_between_false_alarms": inputs.training.target_arl,
        "backtest": {
            "readings": backtest.sample_count,
            "false_alarms": len(backtest.false_alarms),
            "share_in_alarm": backtest.alarm_time_fraction,
            "confirmed_samples_between_false_alarms": backtest.arl_lower_bound,
            "delays": [_encode_delay(delay) for delay in measured.fault_delays],
        },
        "histograms": _build_histograms(inputs),
        "spectra": measure_normal_spectra(
            fitted.rule.extractors,
            inputs.training.normal_codes,
            inputs.signal.scale,
            inputs.signal.rate_hz,
        ),
        "smallest_change": {
            direction: (curve.find_smallest_size(measured.horizon) or [None])[0]
            for direction, curve in curves.items()
        },
        "delays": {name: _encode_delay(curve.typical_delay) for name, curve in curves.items()},
        "sensitivity": [
            {
                "channel": inputs.signal.get_channel_name(channel),
                "standard_deviation": item.deviation,
                "stuck_delay": _encode_delay(item.stuck_delay),
            }
            | {
                direction: {"sizes": curve.sizes, "delays": list(map(_encode_delay, curve.delays))}
                for direction, curve in item.curves.items()
            }
            for channel, item in enumerate(measured.sensitivities)
        ],
    }
    if measured.fault_delays:
        delay = float(np.median([item for item in measured.fault_delays if item < math.inf]))
    elif fitted.drift_allowances[0] == math.inf:
        delay = curves["wider"].typical_delay
    else:
        delay = max(curves["rise"].typical_delay, curves["fall"].typical_delay)
    return details | {"delay": _encode_delay(delay)}


def _build_histograms(inputs: AlarmInputs) -> dict[str, list[float]]:
    """Return the relative frequencies of the first channel, in bins of whole sensor steps."""
    training, scale = inputs.training, inputs.signal.scale
    roles = {"normal": training.normal_codes, "fault": training.fault_codes}
    codes = {
        role: np.concatenate([segment[:, 0] for segment in segments])
        for role, segments in roles.items()
        if segments
    }
    ends = np.array([np.quantile(values, [0.001, 0.999]) for values in codes.values()])
    resolution = max(training.options.resolutions[0], 1)
    span = ends.max() - ends.min() + resolution
    width = resolution * math.ceil(span / resolution / BIN_COUNT)
    edges = ends.min() - resolution / 2 + width * np.arange(math.ceil(span / width) + 1)
    return {"edges": (scale.offsets[0] + scale.get_step(0) * edges).tolist()} | {
        role: (np.histogram(values, edges)[0] / len(values)).round(5).tolist()
        for role, values in codes.items()
    }


def _encode_delay(delay: float) -> float | None:
    return delay if delay < math.inf else None


def _format_time(signal: Signal, sample_count: float) -> str:
    return units.format_span(sample_count, signal.rate_hz)


def _format_value(signal: Signal, channel: int, value: float, digits: int = 2) -> str:
    return f"{units.format_approximately(value, digits)} {signal.get_unit(channel) or ''}".strip()
