"""The charts that a user's limit or fault recordings add."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from motewatch.calibration.charts import (
    FeatureSide,
    build_limit_chart,
    generate_dwell_tables,
    sample_quantiles,
    score_codes,
)
from motewatch.calibration.threshold import calibrate_cusum
from motewatch.common.array_types import BoolArray, FloatArray, IntArray
from motewatch.features.graph import Feature
from motewatch.schema.features import Chart

MAX_FAULT_CHART_COUNT = 4
MAX_JUDGED_FAULT_COUNT = 64
FAULT_CONTAMINATION = 1e-6  # a recorded fault shows its own lapses
EDGE_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75)
FAULT_SIZES = (1, 0.75, 0.5)  # of the recorded change, since the next fault may be milder
START_COUNT = 8  # from which each fault recording is replayed
MIN_RESCUED_FRACTION = 0.1  # of the faults, that a chart without its full margin must newly detect

_Candidate = tuple[Chart, FloatArray]  # with the result of _measure_delays


class Assumption(Enum):
    """What a chart assumes beyond what the charts for unknown faults do."""

    NONE = auto()
    BOUNDED = auto()  # slow variations stay within their recorded range plus the drift margin
    REDUCED_MARGIN = auto()  # and the margin is cut to half of the distance to the fault


# The geometric mean over the faults of the speedup that a chart must bring.
MIN_SPEEDUPS = {Assumption.NONE: 1.05, Assumption.BOUNDED: 2, Assumption.REDUCED_MARGIN: 1}


@dataclass(frozen=True)
class FaultCharts:
    """Charts for the recorded faults, and whether any of them has an `Assumption`."""

    charts: list[Chart]
    assumes_bounded_normal: bool


def build_limit_charts(level: Feature, code: int, is_upper: bool, chart_arl: float) -> list[Chart]:
    """Return charts for a level that stays at or beyond `code` longer than it normally does.

    They have no drift margin: a level that drifts to the user's limit is the fault.
    """
    side = FeatureSide(level, is_upper, 0.0, chart_arl, is_bounded=True)
    edge = int(side.orient_codes(np.array(code)))
    return [
        side.build_chart(table, "limit") for table in generate_dwell_tables(side.reference, edge)
    ]


def select_fault_charts(
    sides: Sequence[FeatureSide], existing: Sequence[tuple[Feature, Chart]]
) -> FaultCharts:
    """Return the charts that most shorten the delays of `existing` on the fault recordings.

    A fault may lie within the drift that a feature's margin allows for. If nothing else detects it,
    the margin is cut to half of the distance to the fault.
    """
    stride = -(-len(sides[0].feature.fault_segments) // MAX_JUDGED_FAULT_COUNT)

    def measure(feature: Feature, chart: Chart) -> FloatArray:
        return _measure_delays(feature, chart, stride)

    feature = sides[0].feature
    lengths = np.array([len(codes) + 1 << feature.block_shift for codes in feature.fault_segments])
    miss_delays = np.repeat(4.0 * lengths[::stride, None], len(FAULT_SIZES) * START_COUNT, axis=1)
    current = np.minimum.reduce([miss_delays, *(measure(*pair) for pair in existing)])
    pools: dict[Assumption, list[_Candidate]] = {item: [] for item in Assumption}
    for side in sides:
        for chart, assumption in _generate_charts(side):
            pools[assumption].append((chart, measure(side.feature, chart)))
    charts: list[Chart] = []
    assumes_bounded_normal = False
    for assumption, pool in pools.items():
        while len(charts) < MAX_FAULT_CHART_COUNT - (assumption is Assumption.NONE):
            eligible = pool
            if assumption is Assumption.REDUCED_MARGIN:
                eligible = _select_rescuers(pool, (current >= miss_delays)[:, 0])
            benefits = [np.log(current / np.minimum(item[1], current)).mean() for item in eligible]
            if max(benefits, default=0) <= np.log(MIN_SPEEDUPS[assumption]):
                break
            chart, delays = eligible[int(np.argmax(benefits))]
            charts.append(chart)
            current = np.minimum(current, delays)
            assumes_bounded_normal |= assumption is not Assumption.NONE
    return FaultCharts(charts, assumes_bounded_normal)


def _generate_charts(side: FeatureSide) -> Iterator[tuple[Chart, Assumption]]:
    """Yield charts for the faults that lie on this side."""
    normal = np.sort(side.orient_codes(side.feature.values))
    center = normal[len(normal) // 2]
    faults = [np.sort(side.orient_codes(codes)) for codes in side.feature.fault_segments]
    faults = [
        sample_quantiles(codes) for codes in faults if len(codes) and codes.mean() > normal.mean()
    ]
    if not faults:
        return
    recorded = np.concatenate(faults)
    gap = np.median(recorded) - center
    if limit := build_limit_chart(side):
        yield limit, Assumption.NONE
    # Graded tables suit independent values. Autocorrelated ones can favor a sharp, high edge.
    targets: list[tuple[IntArray, int | None]] = [
        (np.append(recorded, recorded - int(gap * (1 - size))), None) for size in FAULT_SIZES
    ]
    edges = np.unique(np.quantile(recorded, EDGE_QUANTILES, method="lower"))
    targets += [(recorded, int(edge)) for edge in edges if edge > center]
    half_gap = (np.median(recorded) - sample_quantiles(normal)[-6]) / 2
    margin = max(min(half_gap, side.margin), side.feature.min_margins[side.is_upper])
    bounded = Assumption.BOUNDED if margin == side.margin else Assumption.REDUCED_MARGIN
    variants = (side, Assumption.NONE), (replace(side, margin=margin, is_bounded=True), bounded)
    for variant, assumption in variants:
        for fault_values, edge in targets:
            table = calibrate_cusum(variant.reference, fault_values, edge, FAULT_CONTAMINATION)
            if table:
                is_supported = variant.reference.supports_table(table)
                chart = side.build_chart(table)
                yield chart, assumption if is_supported else Assumption.REDUCED_MARGIN


def _select_rescuers(pool: list[_Candidate], is_missed: BoolArray) -> list[_Candidate]:
    """Return the charts that detect most of the missed faults, if that is enough of them.

    They have little margin, so those that need a majority of fault-like values are preferred.
    """

    def rank_candidate(candidate: _Candidate) -> tuple[int, bool]:
        chart, delays = candidate
        return int(np.isfinite(delays[is_missed, 0]).sum()), -min(chart.scores) >= max(chart.scores)

    best = max(map(rank_candidate, pool), default=(0, False))
    if best[0] < max(MIN_RESCUED_FRACTION * len(is_missed), 1):
        return []
    return [candidate for candidate in pool if rank_candidate(candidate) == best]


def _measure_delays(feature: Feature, chart: Chart, stride: int) -> FloatArray:
    """Return the delays in samples on each fault, in a row.

    The columns are START_COUNT starting points in the first half of the fault, at each of
    FAULT_SIZES.
    """
    segments = feature.fault_segments[::stride]
    delays = np.full((len(segments), len(FAULT_SIZES), START_COUNT), np.inf)
    for index, codes in enumerate(segments):
        change = int(codes.mean() - feature.values.mean()) if len(codes) else 0
        for row, size in zip(delays[index], FAULT_SIZES, strict=True):
            shift = int(change * (1 - size))
            totals = np.cumsum(np.append(0, score_codes(chart, codes.astype(int) - shift)))
            if (totals - np.minimum.accumulate(totals)).max() < 1:
                continue
            for column in range(START_COUNT):
                remaining = totals[column * len(codes) // (2 * START_COUNT) :]
                if crossing := (remaining - np.minimum.accumulate(remaining) >= 1).argmax():
                    row[column] = crossing << feature.block_shift
    return delays.reshape(len(segments), -1)
