"""The core's settings and events for an alarm that learns a baseline on each node."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from motewatch.schema.baseline import BaselineModel
from motewatch.schema.features import (
    MAX_COEFFICIENT,
    BaseExtractor,
    BlockMean,
    Chart,
    Distance,
    LinearCombination,
    ModeResiduals,
    ScaledChannel,
)
from motewatch.schema.signal import Signal
from motewatch_core.baseline_estimator import ANY_PROFILE, MAX_GAIN_RATIO, SCALE_BITS, ZERO_OFFSET

# The fields of the outcomes from `motewatch_core.baseline_alarm.LEARNING` downwards.
BASELINE_EVENTS: tuple[dict[str, Any], ...] = (
    {"event": "baseline_learning"},
    {"event": "baseline_learned"},
    {"event": "baseline_rejected", "reason": "stuck"},
    {"event": "baseline_rejected", "reason": "unsteady"},
    {"event": "baseline_rejected", "reason": "far from the design"},
    {"event": "baseline_learned", "warning": "not stored: the write failed"},
)
CHART_LOW, CHART_CENTER = 2, 8  # words of a chart; see motewatch_core.chart_kernels


def validate_baseline(
    model: BaselineModel, extractors: Sequence[BaseExtractor], feature_count: int
) -> None:
    """Raise ValueError if learning would make a kernel overflow, or access memory out of bounds."""
    channels = [item for item in extractors if isinstance(item, ScaledChannel)]
    if [item.channel for item in channels] != list(range(len(model.channels))):
        raise ValueError(f"baseline needs channels 0 to {len(model.channels) - 1}, in order")
    if not all(
        MAX_GAIN_RATIO <= item.gain <= MAX_COEFFICIENT // MAX_GAIN_RATIO for item in channels
    ):
        raise ValueError(f"each channel's gain must allow a factor of {MAX_GAIN_RATIO} either way")
    if max(model.features, default=0) >= feature_count:
        raise ValueError(f"baseline.features must be below {feature_count}")


def build_baseline_settings(
    model: BaselineModel,
    signal: Signal,
    extractors: Sequence[BaseExtractor],
    block_shifts: Sequence[int],
    charts: Sequence[Chart],
    chart_word_count: int,
) -> dict[str, Any]:
    """Return the `baseline` settings of `motewatch_core.baseline_alarm.LearningAlarm`."""
    channels = [item for item in extractors if isinstance(item, ScaledChannel)]
    default = [item.center for item in channels] + [item.gain for item in channels]
    # For each feature that a baseline moves, the index of its offset in the baseline.
    slots = {
        feature: len(default) + index
        for index, feature in enumerate([*range(len(channels)), *model.features])
    }
    default += [ZERO_OFFSET] * (len(channels) + len(model.features))
    default += [1 << SCALE_BITS] * model.axis_count + [ANY_PROFILE]
    gain_patches = array("H")
    patches: list[array[int]] = []
    target = len(channels)
    for _, stage in groupby(extractors[len(channels) :], lambda extractor: extractor.kernel):
        words, job_end = array("H"), 1
        for extractor in stage:
            job = extractor.encode_job(target, 0)
            job_end += len(job)
            for distance, source in _locate_centers(extractor):
                if source in slots:
                    words.extend((job_end - distance, job[-distance], slots[source]))
            for distance, source, profile in _locate_axis_gains(extractor, model):
                index, slot = job_end - distance, slots[source] + model.axis_count
                gain_patches.extend((len(patches), index, job[-distance], slot, profile))
            if type(extractor) is BlockMean and extractor.sources[0] in slots:
                slots[target] = slots[extractor.sources[0]]
            target += extractor.output_count
        patches.append(words)
    patches.append(array("H"))
    for index, chart in enumerate(charts):
        if chart.feature in slots:
            for word, value in ((CHART_LOW, chart.low), (CHART_CENTER, chart.center)):
                patches[-1].extend((index * chart_word_count + word, value, slots[chart.feature]))
    jobs = [word for feature in model.features for word in (feature, block_shifts[feature])]
    # The detector withholds the samples of a stuck sensor, so the period must be rejected first.
    max_run = max(signal.stuck_after - 1, 2) if signal.stuck_after else model.row_count
    return {
        "initial_rows": model.initial_rows,
        "part_rows": model.part_rows,
        "channels": [
            [
                item.mean,
                item.change,
                scaled.shift,
                *item.mean_limits,
                item.max_range,
                item.max_change_ratio,
            ]
            for item, scaled in zip(model.channels, channels, strict=True)
        ],
        "channel_jobs": [[item.lag, min(item.run_limit, max_run)] for item in model.channels],
        "feature_jobs": array("H", [len(jobs) + 1, *jobs]),
        "signature_count": model.signature_count,
        "axis_count": model.axis_count,
        "profiles": [array("H", profile) for profile in model.profiles],
        "max_scatter": model.max_scatter,
        "default": array("H", default),
        "patches": patches,
        "gain_patches": gain_patches,
    }


def _locate_centers(extractor: BaseExtractor) -> Iterator[tuple[int, int]]:
    """Yield the distance from the end of a job to each center, and the center's source.

    These jobs end with a (center, coefficient) pair for each source, once for each mode.
    """
    if isinstance(extractor, LinearCombination | ModeResiduals | Distance):
        mode_count = len(extractor.modes) if isinstance(extractor, ModeResiduals) else 1
        for index, source in enumerate(reversed(extractor.sources * mode_count)):
            yield 2 * index + 2, source


def _locate_axis_gains(
    extractor: BaseExtractor, model: BaselineModel
) -> Iterator[tuple[int, int, int]]:
    """Yield the distance from a job's end to each gain of a single axis, its source and profile."""
    if isinstance(extractor, ModeResiduals) and set(extractor.sources) <= set(model.features):
        columns = [model.features.index(source) for source in extractor.sources]
        profiles = np.array(model.profiles)[:, columns]
        for mode_index, mode in enumerate(reversed(extractor.modes)):
            profile = int(np.abs(profiles - np.array(mode)[:, 0]).sum(axis=1).argmin())
            for index, source in enumerate(reversed(extractor.sources)):
                if source in model.axis_features:
                    yield 2 * (mode_index * len(mode) + index) + 1, source, profile
