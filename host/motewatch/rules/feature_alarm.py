"""The rule of an alarm from recordings: feature extractors, and a certified CUSUM chart on each."""

import math
from array import array
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.rules.baseline import BASELINE_EVENTS, build_baseline_settings, validate_baseline
from motewatch.rules.feature_pipeline import FeaturePipelineRule, pack_words
from motewatch.schema.baseline import BaselineModel
from motewatch.schema.design import Outcomes
from motewatch.schema.features import (
    Chart,
    PredictionResidual,
    get_label_kind,
)
from motewatch.schema.signal import Signal
from motewatch.schema.specs.change_detection import MAX_ARL
from motewatch_core.feature_alarm import SCORE_BIAS, THRESHOLD

MAX_CHART_COUNT = 2048
CHART_WORD_COUNT = 10  # see motewatch_core.chart_kernels
ROUNDING_ALLOWANCE = 1e-12  # for the floating-point sum in a certificate


class Clearing(Model):
    """An alarm is checked every `check_rows` samples; `quiet_checks` quiet checks clear it."""

    check_rows: int = Field(ge=1, le=1 << 18)
    quiet_checks: int = Field(ge=1, le=16)


class FeatureAlarmRule(FeaturePipelineRule):
    """Charts on the features of `extractors`, in order of block length."""

    type: Literal["features"]
    charts: tuple[Chart, ...] = Field(min_length=1, max_length=MAX_CHART_COUNT)
    clearing: Clearing
    baseline: BaselineModel | None = Field(default=None, exclude_if=lambda model: model is None)

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        """Reject a graph that would make a kernel read or write out of bounds."""
        shifts = self.block_shifts
        if any(chart.feature >= len(shifts) for chart in self.charts):
            raise ValueError(f"each chart's feature must be below {len(shifts)}")
        if any(shifts[a.feature] > shifts[b.feature] for a, b in pairwise(self.charts)):
            raise ValueError("charts must be in order of block length")
        if self.baseline:
            validate_baseline(self.baseline, self.extractors, len(shifts))
        return self

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Check each table against its class, and bound the average run length.

        A chart's table q = exp(score) is monotone, so it is lambda.f for the indicators f of its
        edges, with lambda >= 0. Its largest mean over the class is lambda.c, which must be at most
        1. Lorden's bound and a union over the charts then give

            1 / ARL <= sum(exp(-threshold_nats) / block).

        Reference: G. Lorden, "Procedures for reacting to a change in distribution", 1971.
        """
        self.check_channels(signal, (chart.channel for chart in self.charts))
        if self.baseline and len(self.baseline.channels) != signal.axes:
            raise PromiseError(f"baseline.channels must have {signal.axes} items")
        rate = 1 / MAX_ARL**2
        for index, chart in enumerate(self.charts):
            if not (mean := compute_max_mean_ratio(chart)) <= 1:
                raise PromiseError(f"charts[{index}]: exp(score) can have a mean of {mean:.9g} > 1")
            rate += math.exp(-chart.threshold_nats) / 2 ** self.block_shifts[chart.feature]
        return {"samples_between_false_alarms": 1 / rate, "table_bytes": self._count_bytes(signal)}

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        arl = units.format_span(metrics["samples_between_false_alarms"], signal.rate_hz)
        return [
            f"The tables give at most one false alarm in {arl} on average, provided that each"
            " feature value, given the earlier ones, follows the distribution bounds fitted to the"
            " recordings. A real signal may not, so rely on the measured figures."
        ]

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        config = {
            "module": "feature_alarm",
            "class": "FeatureAlarm",
            "features": self.build_pipeline_config(signal),
            "charts": self._encode_charts(),
            "chart_count": len(self.charts),
            "clear_outcome": len(self._outcomes),
        } | self.clearing.model_dump()
        if self.baseline:
            settings = build_baseline_settings(
                self.baseline,
                signal,
                self.extractors,
                self.block_shifts,
                self.charts,
                CHART_WORD_COUNT,
            )
            config |= {"module": "baseline_alarm", "class": "LearningAlarm", "baseline": settings}
        return config

    def build_outcomes(self, signal: Signal) -> Outcomes:
        labels: list[dict[str, Any]] = [
            {
                "decision": "alarm",
                "direction": direction,
                "channel": signal.get_channel_name(channel),
                "feature": label,
            }
            for channel, label, direction in self._outcomes
        ]
        events = BASELINE_EVENTS if self.baseline else ()
        return Outcomes([*labels, {"decision": "clear"}], len(labels) + 1, events=events)

    def export_rows(self, signal: Signal) -> Iterator[tuple[object, ...]]:
        yield "chart", "channel", "feature", "direction", "block", "code", "score", "threshold"
        for index, chart in enumerate(self.charts):
            channel, block = signal.get_channel_name(chart.channel), self.get_block_length(chart)
            for code, score in zip([0, *chart.edges], chart.scores, strict=True):
                nats = score * chart.threshold_nats / THRESHOLD
                row = index + 1, channel, chart.label, chart.direction, block
                yield *row, code, nats, chart.threshold_nats

    def get_block_length(self, chart: Chart) -> int:
        """Return the number of samples for each value of the chart's feature."""
        return 1 << self.block_shifts[chart.feature]

    @cached_property
    def _outcomes(self) -> dict[tuple[int, str, str], int]:
        keys = {(chart.channel, chart.label, chart.direction) for chart in self.charts}
        return {key: outcome for outcome, key in enumerate(sorted(keys))}

    def _encode_charts(self) -> array[int]:
        is_relative = [
            isinstance(extractor, PredictionResidual)
            for extractor in self.extractors
            for _ in range(extractor.output_count)
        ]
        # Bands are compared in decibels, so that a new tone is named by its narrowest band.
        band_spreads = [item.spread for item in self.charts if get_label_kind(item.label) == "band"]
        records: list[int] = []
        tables: list[int] = []
        for chart in self.charts:
            spread = median(band_spreads) if get_label_kind(chart.label) == "band" else chart.spread
            records += [
                chart.feature,
                self.block_shifts[chart.feature],
                chart.low,
                chart.cell_shift,
                len(chart.tail_bounds),
                CHART_WORD_COUNT * len(self.charts) + len(tables),
                is_relative[chart.feature],
                self._outcomes[chart.channel, chart.label, chart.direction],
                chart.center,
                math.ceil(8192 / spread),
            ]
            tables += [score + SCORE_BIAS for score in chart.scores]
        return pack_words(records + tables)

    def _count_bytes(self, signal: Signal) -> int:
        """Return the size of the tables, the extractors' coefficients and all state on a board."""
        config = self.build_step_config(signal)
        word_count = len(config["charts"]) + 2 * len(self.charts)
        if baseline := config.get("baseline"):
            word_count += sum(
                map(len, [*baseline["patches"], *baseline["profiles"], baseline["gain_patches"]])
            )
            word_count += 28 * len(baseline["default"])  # with the estimator's sums
        return 2 * word_count + self.count_pipeline_bytes(signal)


def compute_max_mean_ratio(chart: Chart) -> float:
    """Return the largest mean of exp(score) over the chart's class; infinite if not monotone."""
    order = slice(None, None, 1 if chart.is_upper else -1)
    exponents = [score * chart.threshold_nats / THRESHOLD for score in chart.scores[order]]
    if exponents != sorted(exponents) or exponents[-1] > 700:
        return math.inf
    ratios = [math.exp(exponent) for exponent in exponents]
    terms = zip(pairwise(ratios), chart.tail_bounds[order], strict=True)
    mean = ratios[0] + sum((upper - lower) * bound for (lower, upper), bound in terms)
    return mean * (1 + ROUNDING_ALLOWANCE)
