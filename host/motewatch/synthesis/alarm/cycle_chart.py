"""The chart for a periodic signal that stops moving, such as a dead solar panel's output.

Such a signal is normally quiet for much of each cycle, and a recording holds few cycles. The charts
for unknown faults take those quiet times for random ones, and so allow for far longer ones.
"""

import math
from collections.abc import Sequence

import numpy as np

from motewatch.calibration.charts import FeatureSide
from motewatch.calibration.tail import TailModel, extrapolate_peak_limit, find_excursion_peaks
from motewatch.calibration.threshold import CalibratedTable, NormalReference
from motewatch.common.array_types import FloatArray
from motewatch.features.graph import Feature
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.features import LOG_CODES_PER_OCTAVE, MAX_CODE, Chart
from motewatch.stats.cusum import compute_cusum
from motewatch_core.feature_alarm import THRESHOLD

MIN_CYCLE_VALUE_COUNT = 4
QUIET_QUANTILE = 0.1
NOISE_ALLOWANCE = 4  # in median changes between values, by which a quiet one may exceed that
MIN_CONTRAST_OCTAVES = 2  # from the quiet values to a typical cycle's peak
MIN_RESTING_FRACTION = 0.9  # of the cycles, that have a quiet value
RESET_FRACTION = 1 / 4  # of a typical cycle's active values, which resets the CUSUM
MIN_SCORE_FRACTION = 2**-12  # of the threshold; a smaller score would be lost in rounding
MIN_PERIOD_COUNT = 2  # without movement, so that one cycle may be absent
MAX_DURATION_RATIO = 2  # of that time to the recording


def build_cycle_chart(variations: Sequence[Feature], chart_arl: float) -> Chart | None:
    """Return the quickest chart for a stop on one channel's variations, if any shows it."""
    sides = [FeatureSide(feature, False, 0.0, chart_arl) for feature in variations]
    options = [(side, *result) for side in sides if (result := _calibrate_stop(side))]
    if not options:
        return None
    side, table, *_ = min(options, key=lambda option: (option[2], -option[3]))
    return side.build_chart(table, "cycle")


def compute_cycle_delay(rule: FeatureAlarmRule, channel: int) -> int | None:
    """Return the samples without movement that raise a channel's cycle alarm, if it has one."""
    for chart in rule.charts:
        if chart.label == "cycle" and chart.channel == channel:
            return math.ceil(THRESHOLD / max(chart.scores)) * rule.get_block_length(chart)
    return None


def _calibrate_stop(side: FeatureSide) -> tuple[CalibratedTable, int, float] | None:
    """Return a table that counts quiet values, its delay in periods, and its contrast in codes."""
    feature, reference = side.feature, side.reference
    period = round(feature.period / 2**feature.block_shift)
    if not MIN_CYCLE_VALUE_COUNT <= period <= len(feature.values):
        return None
    noise = np.median(np.abs(np.diff(feature.values)))
    max_quiet = int(
        np.quantile(feature.values, QUIET_QUANTILE)
        + max(NOISE_ALLOWANCE * noise, LOG_CODES_PER_OCTAVE)
    )
    cycles = feature.values[: len(feature.values) // period * period].reshape(-1, period)
    if np.mean(cycles.min(axis=1) <= max_quiet) < MIN_RESTING_FRACTION:
        return None  # the machine rests at random, which the charts for unknown faults allow for
    contrast = float(np.median(cycles.max(axis=1))) - max_quiet
    edge = MAX_CODE - max_quiet
    tail_bounds = reference.compute_tail_bounds(np.array([edge]))
    if contrast < MIN_CONTRAST_OCTAVES * LOG_CODES_PER_OCTAVE or tail_bounds[0] >= 1:
        return None
    reset_count = max(RESET_FRACTION * float(np.median((cycles > max_quiet).sum(axis=1))), 1)
    steps = np.where(feature.values > max_quiet, -period / reset_count, 1.0)
    duration = max(MIN_PERIOD_COUNT * period, period + _extrapolate_pause(reference, steps, period))
    if duration > MAX_DURATION_RATIO * len(steps):
        return None
    threshold, quiet_bound = reference.lorden_threshold, tail_bounds[0]
    active_score = -0.9 * threshold / reset_count
    max_score = math.log((1 - (1 - quiet_bound) * math.exp(active_score)) / quiet_bound)
    quiet_score = min(threshold / duration, max_score)  # the class may call for a longer duration
    if quiet_score < MIN_SCORE_FRACTION * threshold:
        return None
    table = CalibratedTable(edge, 0, np.array([active_score, quiet_score]), tail_bounds, threshold)
    return table, round(threshold / quiet_score / period), contrast


def _extrapolate_pause(reference: NormalReference, steps: FloatArray, period: int) -> float:
    """Return the values by which a quiet time may exceed `period`; 0 if no recorded one does."""
    # Starting at an active value joins the parts of a weekend that the recording's ends divide.
    sums = compute_cusum(np.roll(steps, -steps.argmin()))
    excesses = find_excursion_peaks(sums - period, sums <= 0)
    if not len(excesses):
        return 0.0
    return extrapolate_peak_limit(
        excesses, reference.expected_alarm_count, 1, TailModel.EXPONENTIAL
    )
