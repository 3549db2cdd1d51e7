"""A window test from recordings, whose error bounds allow for autocorrelation."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from motewatch.common import units
from motewatch.rules.window_test import MissCertificate, WindowTestRule
from motewatch.schema.signal import Signal
from motewatch.tables.certificates import build_code_space, compute_chernoff_exponent


class FaultCertificate(MissCertificate):
    """The certificate of one fault class, which table number `table` detects."""

    table: int = Field(ge=0)
    variance_inflation: float = Field(ge=1)


class RecordedTestRule(WindowTestRule):
    """A test for feature values that are in their class one by one, but not independent.

    With a variance inflation d, a window's sum S of scores g is taken to satisfy

        E exp(S / d) <= (E exp(g)) ** (window / d),

    which divides each Chernoff exponent by d. For d = window this is Hölder's inequality, and needs
    no assumption. It holds for a Gaussian copula if no eigenvalue of the window's correlation
    matrix exceeds d (Chen, Dafnis and Paouris, 2015, "Improved Hölder and reverse Hölder
    inequalities for Gaussian random vectors").
    """

    type: Literal["recorded"]
    variance_inflation: float = Field(ge=1)
    faults: tuple[FaultCertificate, ...] = ()

    @model_validator(mode="after")
    def _check_faults(self) -> Self:
        if self.miss or any(fault.table >= len(self.tables) for fault in self.faults):
            raise ValueError(f"miss must be null, and each faults.table below {len(self.tables)}")
        return self

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Bound both error probabilities. `window` and the exponents count readings."""
        metrics, window = super().certify_metrics(signal), self.window * signal.block
        nats = max(self.threshold_nats / self.variance_inflation - math.log(len(self.tables)), 0.0)
        metrics |= {
            "window": window,
            "eta": nats / window,
            "false_alarm_probability": math.exp(-nats),
        }
        if self.faults:
            nats = min(self._compute_miss_nats(signal, fault) for fault in self.faults)
            metrics |= {"beta": nats / window, "miss_probability": math.exp(-nats)}
        return metrics

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        window = units.format_readings(metrics["window"], signal.rate_hz)
        sentences = [
            f"A normal window of {window} is called a fault with probability at most"
            f" {metrics['false_alarm_probability']:.3g}, while readings keep to the normal class"
            " and are no more autocorrelated than the recordings."
        ]
        if self.faults:
            sentences.append(
                "A fault that lasts the whole window is missed with probability at most"
                f" {max(metrics['miss_probability'], 1e-300):.3g}, under the same conditions for"
                " the fault."
            )
        return sentences

    def _compute_miss_nats(self, signal: Signal, certificate: FaultCertificate) -> float:
        fault = certificate.fault.to_moment_class(build_code_space(signal))
        scores, s = self.compute_scores(signal)[certificate.table], certificate.s
        exponent = compute_chernoff_exponent(fault, scores, s, certificate.coefficients)
        nats = self.window * exponent - s * self.threshold_nats
        return max(nats / certificate.variance_inflation, 0.0)
