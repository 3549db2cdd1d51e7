"""The charts for faults that are not known: a few for each family of features, chosen greedily."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from motewatch.calibration.charts import (
    FeatureSide,
    build_feature_sides,
    build_limit_chart,
    generate_general_charts,
    sample_quantiles,
    score_codes,
    shift_values,
)
from motewatch.common.array_types import FloatArray
from motewatch.features.graph import Feature
from motewatch.schema.features import MAX_CODE, Chart

MAX_FAMILY_CHART_COUNT = 6  # for each direction
DELAY_TOLERANCE = 1.25  # a chart is added while some probe is slower than this times the best
PROBE_COUNT = 24
GROSS_COUNT = 4  # further probes, up to the end of the scale
TILT_POWERS = np.array([2, 3, 4, 6, 8])  # a tilted value is the most extreme of this many
STUCK_QUANTILES = np.linspace(0.05, 0.95, 10)


@dataclass(frozen=True, eq=False)
class CandidateChart:
    side: FeatureSide
    chart: Chart


@dataclass(frozen=True)
class RankedChart:
    """A selected chart. `rank` counts the earlier ones of its family and direction."""

    rank: int
    benefit: float
    chart: Chart


def build_candidates(feature: Feature, target_arl: float, chart_arl: float) -> list[CandidateChart]:
    """Return every chart that the recording supports on both sides of a feature."""
    candidates = []
    for side in build_feature_sides(feature, target_arl, chart_arl):
        candidates += [CandidateChart(side, chart) for chart in generate_general_charts(side)]
        if limit := build_limit_chart(side):
            candidates.append(CandidateChart(side, limit))
    return candidates


def select_charts(candidates: Sequence[CandidateChart]) -> list[RankedChart]:
    """Return the charts that come near the least delay on each probe fault."""
    families = defaultdict(list)
    for candidate in candidates:
        feature = candidate.side.feature
        families[feature.channel, feature.family, candidate.side.is_upper].append(candidate)
    return [chart for family in families.values() for chart in _select_in_family(family)]


def _select_in_family(family: Sequence[CandidateChart]) -> Iterator[RankedChart]:
    delays = _estimate_probe_delays(family)
    feature = family[0].side.feature
    current = np.full(delays.shape[1], float(len(feature.values) << feature.block_shift))
    attainable = np.minimum(delays.min(axis=0), current)
    for rank in range(MAX_FAMILY_CHART_COUNT):
        if np.all(current <= DELAY_TOLERANCE * attainable):
            return
        benefits = np.log(current / np.minimum(delays, current)).sum(axis=1)
        best = int(benefits.argmax())
        current = np.minimum(current, delays[best])
        yield RankedChart(rank, float(benefits[best]), family[best].chart)


def _estimate_probe_delays(family: Sequence[CandidateChart]) -> FloatArray:
    """Return each chart's delay in samples, threshold / mean score, for each probe fault.

    The probes are shifts from small to gross, and tilts, which change only how often each
    normal value occurs. A level or a slope that normally dwells at its values
    is also stuck at each of them; a noisy one that sticks is left to its variation.
    """
    features = list(dict.fromkeys(candidate.side.feature for candidate in family))
    finest = min(features, key=lambda feature: feature.block_shift)
    spreads = [feature.spread / feature.gain for feature in features]
    max_margin = max(item.side.margin / item.side.feature.gain for item in family)
    shifts = np.geomspace(min(spreads) / 2, 16 * max(spreads) + 2 * max_margin, PROBE_COUNT)
    if not finest.is_magnitude:  # brief peaks, such as a defrost's, put its limit far beyond those
        max_shift = max(MAX_CODE / finest.gain, shifts[-1])
        shifts = np.append(shifts, np.geomspace(shifts[-1], max_shift, GROSS_COUNT + 1)[1:])
    sign = 1 if family[0].side.is_upper else -1
    shifts *= sign
    stuck_offsets = np.zeros(0)
    if not finest.is_magnitude and np.diff(finest.values).var() < finest.values.var():
        stuck_offsets = np.quantile(finest.values, STUCK_QUANTILES, method="lower") - finest.center
    probes = {}
    for feature in features:
        ordered = np.sort(feature.values)[::sign]
        quantiles = sample_quantiles(ordered)[2::4]
        ranks = ((np.arange(len(quantiles)) + 0.5) / len(quantiles)) ** (1 / TILT_POWERS[:, None])
        untilted = np.broadcast_to(quantiles, ranks.shape)
        stuck_codes = feature.center + stuck_offsets[:, None] * feature.gain / finest.gain
        probes[feature] = np.vstack([
            shift_values(quantiles, feature.gain * shifts[:, None], feature.resolution),
            ordered[(ranks * len(ordered)).astype(int)] if feature is finest else untilted,
            np.broadcast_to(stuck_codes, (len(stuck_codes), len(quantiles))),
        ])  # fmt: skip
    delays = []
    for candidate in family:
        block = 1 << candidate.side.feature.block_shift
        drifts = score_codes(candidate.chart, probes[candidate.side.feature]).mean(axis=1)
        delays.append(block * np.ceil(1 / drifts.clip(1e-12)) + (block - 1) / 2)
    return np.array(delays)
