"""The base class of rules that accumulate log-likelihood scores from integer tables."""

from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pydantic import Field

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import PromiseError
from motewatch.schema.design import Rule
from motewatch.schema.signal import Signal
from motewatch.tables.certificates import (
    ClassRecord,
    build_code_space,
    compute_lower_bounds,
    compute_max_mean,
)
from motewatch.tables.scores import MAX_ENTRY, ScoreTable
from motewatch_core.integers import MAX_SMALL_INT

MAX_TABLES = 16


class ScoredRule(Rule):
    """Tables with E exp(score) <= 1 under every distribution of the `normal` class."""

    normal: ClassRecord
    nats_per_count: float = Field(gt=0)
    threshold: int = Field(ge=1)  # in counts; common to all tables
    tables: tuple[ScoreTable, ...] = Field(min_length=1, max_length=MAX_TABLES)

    @property
    def threshold_nats(self) -> float:
        return self.threshold * self.nats_per_count

    @property
    def table_bytes(self) -> int:
        """The size of all tables that a board holds for this rule."""
        return sum(table.size_bytes for table in self.tables)

    def compute_scores(self, signal: Signal) -> list[FloatArray]:
        """Return each table's score at every code, in nats."""
        max_code = signal.feature_scale.top
        return [self.nats_per_count * table.compute_counts(max_code) for table in self.tables]

    def verify_tables(self, signal: Signal, window: int = 1) -> None:
        """Check each table's certificate lambda, and that no accumulator can overflow.

        If exp(score) <= lambda.f at every code and E lambda.f <= 1 over the normal class, then
        E exp(score) <= 1 over that class.

        Args:
            signal: The input, which defines the codes.
            window: The number of scores that the board sums without a reset.

        Raises:
            PromiseError: A check failed.
        """
        space = build_code_space(signal)
        normal = self.normal.to_moment_class(space)
        for table, scores in zip(self.tables, self.compute_scores(signal), strict=True):
            if not (mean := compute_max_mean(normal, table.coefficients)) <= 1:
                raise PromiseError(
                    f"rule.tables.coefficients: lambda.f can have a mean of {mean:.9g} in the"
                    " normal class, above 1"
                )
            with np.errstate(over="ignore"):
                is_violated = ~(np.exp(scores) <= compute_lower_bounds(normal, table.coefficients))
            if is_violated.any():
                code = int(is_violated.argmax())
                raise PromiseError(
                    f"rule.tables.entries: code {code} (value {space.points[code]:g}) scores"
                    f" {scores[code]:.6g}, more than its certificate allows"
                )
            max_entry = max(*table.entries, table.bias)
            if window * max_entry >= MAX_SMALL_INT or self.threshold + max_entry >= MAX_SMALL_INT:
                raise PromiseError(
                    f"score accumulator overflow: window ({window}) * max_entry ({max_entry}) and"
                    f" threshold ({self.threshold}) + max_entry must both be below {MAX_SMALL_INT}"
                )

    def build_table_configs(
        self, to_clear_score: Callable[[FloatArray], FloatArray] | None = None
    ) -> list[dict[str, Any]]:
        """Return the core's settings for each table, after applying `to_clear_score` if given."""
        configs = []
        for table in self.tables:
            entries, bias = table.entries, table.bias
            if to_clear_score:
                nats = to_clear_score(self.nats_per_count * (np.array(entries) - bias))
                counts = np.round(nats / self.nats_per_count / table.patience)
                bias = int(np.clip(-counts.min(), 0, MAX_ENTRY - max(counts.max(), 0)))
                entries = (counts + bias).clip(0).astype(int).tolist()
            config = {"entries": array("H", entries), "bias": bias, "threshold": self.threshold}
            configs.append(table.layout.build_config() | config)
        return configs

    def build_labels(self, fault_decision: str, normal_decision: str) -> list[dict[str, Any]]:
        """Return a `fault_decision` label for each table, then one `normal_decision` label."""
        fault_labels = [
            {"decision": fault_decision}
            | ({"direction": table.direction} if table.direction else {})
            for table in self.tables
        ]
        return [*fault_labels, {"decision": normal_decision}]

    def export_rows(self, signal: Signal) -> Iterator[tuple[object, ...]]:
        extra_names = (f"score_{index + 1}" for index in range(1, len(self.tables)))
        yield "code", "value", "score", *extra_names
        columns = [signal.feature_scale.list_rounded_values(), *self.compute_scores(signal)]
        yield from ((code, *row) for code, row in enumerate(np.transpose(columns).tolist()))


def build_separation_error(table_bytes: int) -> PromiseError:
    """Return the error for classes that a table of `table_bytes` cannot separate."""
    return PromiseError(
        f"the normal and fault classes are too close for a table of {table_bytes:,} bytes to"
        " separate: raise goal.max_table_bytes, narrow sensor.range, or move the fault away"
    )
