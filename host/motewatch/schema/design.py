"""A design: a signal, a decision rule for it, and the metrics that the rule certifies."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import Field, SerializeAsAny

from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.schema.origin import Origin
from motewatch.schema.signal import Signal

METRIC_TOLERANCE = 1e-6  # relative; the last digits differ between machines and library versions
DEFAULT_TABLE_BYTES = 1024
MAX_TABLE_BYTES = 16384
TableBytes = Annotated[int, Field(ge=256, le=MAX_TABLE_BYTES)]


@dataclass(frozen=True)
class Promise:
    """What a design is proved to do.

    Attributes:
        figures: The certified metrics, under the keys of `--json`.
        proved: The same guarantees as sentences.
    """

    figures: dict[str, Any]
    proved: tuple[str, ...]


@dataclass(frozen=True)
class Outcomes:
    """The meaning of the outcome indices that a core step emits.

    Attributes:
        labels: The event fields of each index, such as {"decision": "alarm", "direction": "rise"}.
        urgent_count: The number of leading labels that a full outbox discards last.
        metric_name: The event key of the step's running metric, if it has one.
        events: The event fields of the step's own negative outcomes, from -8 downwards.
    """

    labels: list[dict[str, Any]]
    urgent_count: int = 0
    metric_name: str | None = None
    events: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Summary:
    """The uncertified part of a design. Each attribute is the `Design` field of the same name."""

    choices: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)


class Rule(Model, ABC):
    """The tables and certificates of a design. `motewatch.rules` holds the implementations."""

    @abstractmethod
    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Derive `Design.figures` from the tables, with no solver, or raise PromiseError."""

    @abstractmethod
    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        """Format the result of `certify_metrics` as sentences."""

    @abstractmethod
    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        """Return the core step's `module`, `class` and settings. All of it enters the hash."""

    @abstractmethod
    def build_outcomes(self, signal: Signal) -> Outcomes:
        """Return the meaning of each outcome index of the core step."""

    @abstractmethod
    def export_rows(self, signal: Signal) -> Iterator[tuple[object, ...]]:
        """Yield a header, then a row for each code that the table can receive."""


class Design(Model):
    """A certified design. `motewatch.design` creates one and `motewatch.load` reads one.

    Attributes:
        name: The stem of the design's file. It is not stored in the file.
        kind: "alarm", "monitor", "test", "classifier" or "estimator".
        signal: The input's scale, rate, front end and source.
        rule: The tables and their certificates.
        figures: The certified metrics, which `verify` derives again.
        choices: Sentences on what was selected automatically, and why.
        measured: Sentences on empirical results, which are not proved.
        details: Further keys of `--json`, which are not verified.
        seal: The checksum of all stored fields except `signal.source` and `origin`.
        origin: The spec of an alarm or a monitor from log files, for `design --from`.
    """

    name: str = Field(default="design", exclude=True)
    kind: str
    signal: Signal
    rule: SerializeAsAny[Rule]
    figures: dict[str, Any]
    choices: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()
    details: dict[str, Any] = Field(default_factory=dict)
    seal: str = ""
    origin: Origin | None = Field(default=None, exclude=True)

    @classmethod
    def from_rule(
        cls, kind: str, signal: Signal, rule: Rule, summary: Summary | None = None
    ) -> Self:
        """Certify `rule` and return its design, or raise PromiseError."""
        figures = rule.certify_metrics(signal)
        summary_fields = vars(summary or Summary())
        design = cls(kind=kind, signal=signal, rule=rule, figures=figures, **summary_fields)
        return design.with_checksum()

    def compute_checksum(self) -> str:
        """Return the SHA-256 of the canonical JSON form of the design."""
        # Defaults are omitted and numbers become floats, so that neither a key added in a later
        # release nor a JSON tool that writes 1.0 as 1 changes the checksum.
        text = self.model_dump_json(
            exclude={"seal": True, "signal": {"source"}}, exclude_defaults=True
        )
        content = json.loads(text, parse_int=float, parse_float=lambda number: float(number) + 0.0)
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def with_checksum(self) -> Self:
        """Return a copy whose `seal` matches its content."""
        return self.model_copy(update={"seal": self.compute_checksum()})

    def verify(self) -> Promise:
        """Check the certificates at every code, then `figures`, then the checksum.

        Returns:
            The metrics derived from the tables, and their description.

        Raises:
            PromiseError: A check failed.
        """
        metrics = self.rule.certify_metrics(self.signal)
        for key, derived in metrics.items():
            if not _is_close(stored := self.figures.get(key), derived):
                raise PromiseError(
                    f"figures.{key} is stated as {stored}, but the table gives {derived}"
                )
        if self.seal != self.compute_checksum():
            raise PromiseError(
                "seal does not match the content: the file has been edited; design it again"
            )
        return Promise(metrics, tuple(self.rule.describe_guarantees(self.signal, metrics)))


def _is_close(stored: object, derived: object) -> bool:
    """Compare JSON values recursively, floats within METRIC_TOLERANCE."""
    if isinstance(derived, dict) and isinstance(stored, dict):
        return all(_is_close(stored.get(key), value) for key, value in derived.items())
    if isinstance(derived, list | tuple) and isinstance(stored, list | tuple):
        return len(derived) == len(stored) and all(map(_is_close, stored, derived, strict=True))
    if isinstance(derived, float) and isinstance(stored, int | float):
        return math.isclose(stored, derived, rel_tol=METRIC_TOLERANCE, abs_tol=1e-300)
    return stored == derived
