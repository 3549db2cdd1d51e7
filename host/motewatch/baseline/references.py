"""The statistics of the recordings that a node compares its learning period with."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.features.graph import Feature
from motewatch.schema.baseline import MAX_PROFILE_COUNT, ChannelReference
from motewatch.schema.features import LOG_CODES_PER_OCTAVE, MAX_CODE
from motewatch.schema.signal import Signal
from motewatch_core.baseline_estimator import FRACTION_BITS, PART_COUNT

RANGE_FACTOR = 16  # a unit's offset may be this many times the recorded range,
CENTER_FACTOR = 2.5  # plus this many times the recorded mean, which allows for a reversed axis
MIN_NOISE_CODES = 2  # that a widened scale leaves for the median change between samples
TRIMMED_FRACTION = 0.001

MAX_GAIN_ERROR = 0.15  # the relative standard deviation up to which a gain is worth learning
MAX_LAG_ERROR = 0.04  # likewise, for a longer lag
MIN_LAG_RATIO = 2  # of its mean difference to that of consecutive samples
MIN_DIFFERENCE_COUNT = 32
RATIO_DEVIATIONS = 8
MIN_RATIO_LIMIT = 1.3
RANGE_TOLERANCE = 3  # times the largest range in the recordings
RUN_FACTOR = 10  # times the longest run of equal codes in the recordings
MIN_RUN_LIMIT = 64

MAX_PART_COUNT = 512
MIN_PROFILE_RADIUS = LOG_CODES_PER_OCTAVE / 10
MIN_PROFILE_FRACTION = 0.04  # of the parts; a rarer cluster is a transition between modes


def widen_signal(signal: Signal, readings: FloatArray) -> Signal:
    """Extend an inferred scale towards the offsets of other units, as far as the noise allows."""
    if np.array_equal(readings, readings.round()):
        return signal  # its step is an integer already, and it spans 16 bits
    scale = signal.scale
    steps = np.array([scale.get_step(axis) for axis in range(signal.axes)])
    centers = scale.offsets + steps * (MAX_CODE + 1) / 2
    required = 2 * CENTER_FACTOR * np.linalg.norm(centers) / MAX_CODE
    noise = np.median(np.abs(np.diff(readings, axis=0)), axis=0)
    steps = np.maximum(steps, np.minimum(required, noise / MIN_NOISE_CODES))
    fields = {
        "offsets": tuple((centers - steps * (MAX_CODE + 1) / 2).tolist()),
        "step": float(steps[0]),
        "steps": tuple(steps.tolist()) if len(set(steps)) > 1 else (),
    }
    return signal.model_copy(update={"scale": scale.model_copy(update=fields)})


def fit_gain_estimator(codes: CodeArray, row_count: int) -> tuple[int, float, float] | None:
    """Return the lag, the mean absolute difference at it, and the relative error of a gain.

    The gain is the ratio of that mean in `row_count` samples of a unit to that in the recordings.
    A longer lag is preferred if it is as precise, since the signal then outweighs the sensor's
    noise, which need not follow the gain. Returns None if no lag is precise enough.
    """
    windows = codes[: len(codes) // row_count * row_count].reshape(-1, row_count).astype(np.int32)
    estimators = []
    for lag in (1 << shift for shift in range((row_count // MIN_DIFFERENCE_COUNT).bit_length())):
        changes = np.abs(np.diff(windows[:, ::lag])).mean(axis=1)
        if changes.all():
            estimators.append((lag, float(changes.mean()), float(np.log(changes).std(ddof=1))))
    best = min(estimators, key=lambda item: item[2], default=None)
    if best is None or best[2] > MAX_GAIN_ERROR:
        return None
    min_change = MIN_LAG_RATIO * estimators[0][1]
    longer = [item for item in estimators if item[2] <= MAX_LAG_ERROR and item[1] >= min_change]
    return max(longer, default=best)


def fit_channel_reference(
    codes: CodeArray,
    gain_estimator: tuple[int, float, float] | None,
    offset_allowance: float,
    level_rows: tuple[int, int] | None,
    row_count: int,
) -> ChannelReference:
    """Return a channel's reference for a learning period of `row_count` samples.

    Args:
        codes: the channel in the normal recordings.
        gain_estimator: the result of `fit_gain_estimator`.
        offset_allowance: the codes by which a unit's offset may differ, beyond the usual range.
        level_rows: the samples in a part and in a period, as far as the recordings can show them;
            None if the level is not watched.
        row_count: the samples in the actual period.
    """
    lag, change, error = gain_estimator or (1, 0.0, 0.0)
    low, high = np.quantile(codes, [TRIMMED_FRACTION, 1 - TRIMMED_FRACTION])
    mean, span = float(codes.mean()), high - low + 1
    reach = RANGE_FACTOR * span + offset_allowance
    # A unit must not be clipped at the ends of the scale more than the recordings were.
    limits = (
        max(mean - reach, min(span, mean) / 2),
        min(mean + reach, max(MAX_CODE - span / 2, mean)),
    )
    max_range = 0.0
    if level_rows:
        part_rows, window_rows = level_rows
        means = codes[: len(codes) // part_rows * part_rows].reshape(-1, part_rows).mean(axis=1)
        windows = np.lib.stride_tricks.sliding_window_view(means, window_rows // part_rows)
        # A random walk's range grows with the square root of the time.
        max_range = np.ptp(windows, axis=1).max() * math.sqrt(row_count / window_rows)
        max_range = max(RANGE_TOLERANCE * max_range, codes.std() / 2, 1)
    edges = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    longest_run = int(np.diff(edges).max())
    run_limit = min(max(RUN_FACTOR * longest_run, MIN_RUN_LIMIT), row_count)
    return ChannelReference(
        mean=_encode_fixed(mean),
        change=_encode_fixed(change),
        lag=lag,
        mean_limits=(_encode_fixed(limits[0]), _encode_fixed(limits[1])),
        max_range=_encode_fixed(max_range),
        max_change_ratio=_encode_fixed(max(math.exp(RATIO_DEVIATIONS * error), MIN_RATIO_LIMIT)),
        run_limit=run_limit if run_limit > 2 * longest_run else 0,
    )


def fit_profiles(
    features: Sequence[Feature], signature_count: int, axis_count: int, part_rows: int
) -> tuple[tuple[int, ...], ...]:
    """Return `BaselineModel.profiles`, from the means over each `part_rows` samples.

    This is leader clustering on the signature: the part with the most neighbors founds a profile.
    Modes last, so the distance between consecutive parts gives the radius of a neighborhood.
    """
    if not features:
        return ((),)
    part_count = len(features[0].values) * 2 ** features[0].block_shift // part_rows
    part_count = max(min(part_count, *(len(item.values) for item in features)), PART_COUNT)
    columns = []
    series = [feature.values for feature in features]
    for values in series[len(series) - axis_count :]:
        series.append(np.abs(np.diff(values, prepend=values[0])))
    for values in series:
        edges = np.linspace(0, len(values), part_count + 1).astype(int)
        columns.append(np.add.reduceat(values, edges[:-1], dtype=float) / np.diff(edges))
    parts = np.column_stack(columns)
    changes = np.abs(np.diff(parts[:, :signature_count], axis=0)).mean(axis=1)
    radius = max(1.5 * float(np.median(changes)), MIN_PROFILE_RADIUS)
    parts = parts[:: math.ceil(part_count / MAX_PART_COUNT)]
    min_size = max(MIN_PROFILE_FRACTION * len(parts), 3)
    profiles: list[tuple[int, ...]] = []
    while len(parts) and len(profiles) < MAX_PROFILE_COUNT:
        signatures = parts[:, :signature_count]
        distances = cdist(signatures, signatures, "cityblock") / signature_count
        leader = distances[(distances <= radius).sum(axis=1).argmax()]
        if profiles and (leader <= radius).sum() < min_size:
            break
        is_member = leader <= 2 * radius
        profiles.append(tuple(np.median(parts[is_member], axis=0).astype(int).tolist()))
        parts = parts[~is_member]
    return tuple(profiles)


def _encode_fixed(value: float) -> int:
    return round(float(min(value, MAX_CODE)) * (1 << FRACTION_BITS))
