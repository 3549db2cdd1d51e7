"""A hypothesis test that compares the sum of scores over each window with a threshold."""

import math
from typing import Any

from pydantic import Field

from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.rules.scored import ScoredRule
from motewatch.schema.design import Outcomes
from motewatch.schema.signal import Signal
from motewatch.schema.specs.window_test import MAX_WINDOW
from motewatch.tables.certificates import ClassRecord, build_code_space, compute_chernoff_exponent


class MissCertificate(Model):
    """s and gamma, with exp(-s score) at most a multiple of gamma.f on the fault's features."""

    fault: ClassRecord
    s: float = Field(ge=0)
    coefficients: tuple[float, ...]


class WindowTestRule(ScoredRule):
    """Decides "fault" if any table's sum over `window` feature values reaches the threshold."""

    window: int = Field(ge=1, le=MAX_WINDOW)
    miss: MissCertificate | None = None

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Bound both error probabilities by Chernoff's inequality.

        P(false alarm) <= table count * exp(-threshold). With a fault class,
        P(miss) <= exp(-window * beta), where beta = -log E exp(-s score) - s threshold / window.
        """
        self.verify_tables(signal, self.window)
        table_count = len(self.tables)
        beta = miss_probability = None
        if self.miss:
            fault = self.miss.fault.to_moment_class(build_code_space(signal))
            s, scores = self.miss.s, self.compute_scores(signal)[0]
            exponent = compute_chernoff_exponent(fault, scores, s, self.miss.coefficients)
            beta = max(exponent - s * self.threshold_nats / self.window, 0.0)
            miss_probability = math.exp(-self.window * beta)
        coefficients = [list(table.coefficients) for table in self.tables]
        return {
            "window": self.window,
            "eta": (self.threshold_nats - math.log(table_count)) / self.window,
            "beta": beta,
            "coefficients": coefficients[0] if self.miss else coefficients,
            "false_alarm_probability": min(table_count * math.exp(-self.threshold_nats), 1.0),
            "miss_probability": miss_probability,
            "table_bytes": self.table_bytes,
        }

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        window = units.format_readings(self.window * signal.block, signal.rate_hz)
        sentences = [
            f"A normal window of {window} is called a fault with probability at most"
            f" {metrics['false_alarm_probability']:.3g}, for every distribution in the normal"
            " class."
        ]
        if self.miss:
            sentences.append(
                "A fault that lasts the whole window is missed with probability at most"
                f" {max(metrics['miss_probability'], 1e-300):.3g}, for every distribution in the"
                " fault class."
            )
        return sentences

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        return {
            "module": "steps",
            "class": "WindowTest",
            "tables": self.build_table_configs(),
            "window": self.window,
        }

    def build_outcomes(self, signal: Signal) -> Outcomes:
        return Outcomes(self.build_labels("fault", "normal"), urgent_count=len(self.tables))
