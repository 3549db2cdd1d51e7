"""Sequential change detection by cumulative sums (CUSUM) of scores: alarms and monitors."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.rules.scored import ScoredRule, build_separation_error
from motewatch.schema.design import Outcomes
from motewatch.schema.signal import Signal
from motewatch.schema.specs.change_detection import MAX_ARL
from motewatch.tables.certificates import ClassRecord, build_code_space, compute_min_mean_score

ClearScore = Literal["negated", "complement"]
"""The score that clears an alarm: -score, or 1 - exp(score).

-score accumulates once readings are nearer to normal than to the fault, so a signal between the two
toggles the alarm. 1 - exp(score) accumulates only inside the normal class, and therefore needs a
class with a margin around typical readings, as one from recordings has.
"""


class CusumRule(ScoredRule):
    """CUSUMs with a common threshold."""

    is_parallel: ClassVar[bool] = True  # one CUSUM per table, or else one for their mixture

    @property
    def lorden_threshold_nats(self) -> float:
        """The part of the threshold that counts towards the average run length."""
        return self.threshold_nats

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Bound the average run length: ARL >= block * exp(threshold) / CUSUM count.

        Reference: G. Lorden, "Procedures for reacting to a change in distribution", 1971.
        """
        self.verify_tables(signal)
        block_count = math.exp(min(self.lorden_threshold_nats, 2 * math.log(MAX_ARL)))
        arl = signal.block * block_count / (len(self.tables) if self.is_parallel else 1)
        return {"samples_between_false_alarms": arl, "table_bytes": self.table_bytes}

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        arl = units.format_readings(metrics["samples_between_false_alarms"], signal.rate_hz)
        return [
            f"False alarms come at most once in {arl} on average, while each reading, given those"
            " before it, keeps to the normal class."
        ]

    def build_outcomes(self, signal: Signal) -> Outcomes:
        return Outcomes(self.build_labels("alarm", "clear"), urgent_count=len(self.tables) + 1)


class GrowthCertificate(Model):
    """Coefficients gamma with gamma.f >= -score, where f are the fault class's features."""

    fault: ClassRecord
    coefficients: tuple[float, ...]


class AlarmRule(CusumRule):
    """One CUSUM per table raises the alarm, and a second one per table clears it."""

    growth: GrowthCertificate | None = None
    clear_score: ClearScore = "negated"

    @property
    def table_bytes(self) -> int:
        """The size of the alarm tables plus that of the clearing tables, which is the same."""
        return 2 * super().table_bytes

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """With a fault class, also bound the mean delay by Wald's identity.

        delay <= block * (threshold + max score) / growth, where growth is the minimum mean score
        over the fault class and max score bounds the overshoot of the threshold.
        """
        metrics = super().certify_metrics(signal)
        if self.growth is None:
            return metrics
        scores = self.compute_scores(signal)[0]
        fault = self.growth.fault.to_moment_class(build_code_space(signal))
        growth = compute_min_mean_score(fault, scores, self.growth.coefficients)
        if not growth > 0:
            raise build_separation_error(self.tables[0].size_bytes)
        delay = signal.block * (self.threshold_nats + float(scores.max())) / growth
        return metrics | {"delay": delay, "growth": growth}

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        sentences = super().describe_guarantees(signal, metrics)
        if self.growth:
            delay = units.format_readings(metrics["delay"], signal.rate_hz)
            sentences.append(
                f"A fault raises the alarm within {delay} on average, for every distribution in the"
                " fault class."
            )
        return sentences

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        is_negated = self.clear_score == "negated"
        directions = [table.direction for table in self.tables]
        return {
            "module": "steps",
            "class": "Alarm",
            "tables": self.build_table_configs(),
            "clearing": self.build_table_configs(
                lambda score: -score if is_negated else -np.expm1(score)
            ),
            "sides": [directions.index(direction) for direction in directions],
        }


class MonitorRule(CusumRule):
    """The monitor of release 0.1.0, in floats. New designs use `MixtureMonitorRule`."""

    is_parallel: ClassVar[bool] = False

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        return {
            "module": "monitor",
            "class": "Monitor",
            "patience": max(table.patience for table in self.tables),
            "tables": self.build_table_configs(),
            "nats_per_count": self.nats_per_count,
        }

    def build_outcomes(self, signal: Signal) -> Outcomes:
        return replace(super().build_outcomes(signal), metric_name="divergence")
