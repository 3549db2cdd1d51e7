"""Log scores as tables of 16-bit integers, rounded down so that their certificates still hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from motewatch.common.array_types import FloatArray
from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.moments.classes import MomentClass
from motewatch.schema.design import MAX_TABLE_BYTES
from motewatch.tables.certificates import (
    ROUNDING_SAFETY_FACTOR,
    ClassRecord,
    Coefficients,
    compute_lower_bounds,
    repair_certificate,
)
from motewatch.tables.layout import (
    SEGMENT_BYTES,
    SEGMENT_COUNT,
    GradedLayout,
    Layout,
    optimize_graded_layout,
    optimize_layout,
)
from motewatch_core.integers import MAX_SMALL_INT

ENTRY_BYTES = 2
MAX_ENTRY = 65535
MAX_SCORE_FRACTION = 0.55  # of an alarm's threshold, so that one outlier cannot raise the alarm
Entry = Annotated[int, Field(ge=0, le=MAX_ENTRY)]
DirectionName = Literal["rise", "fall", "wider", "narrower"]


@dataclass(frozen=True)
class UnquantizedTable:
    """A score table before rounding. Each array has one item per code.

    Attributes:
        coefficients: The certificate lambda.
        scores: In nats. Quantization lowers any that exceed log lambda.f.
        weights: The importance of each code, which places the fine cells.
        direction: The change that the table detects.
        required_scores: The lowest scores that preserve the worst case. Selects a graded layout.
    """

    coefficients: Coefficients
    scores: FloatArray
    weights: FloatArray
    direction: DirectionName | None = None
    required_scores: FloatArray | None = None


class ScoreTable(Model):
    """A code scores entries[its cell] - bias counts, which is at most log lambda.f nats."""

    direction: DirectionName | None = None
    patience: float = Field(default=1.0, ge=1)  # the factor on the threshold that clears its alarm
    coefficients: tuple[float, ...]
    layout: Layout | GradedLayout
    bias: Entry
    entries: tuple[Entry, ...] = Field(min_length=1, max_length=MAX_TABLE_BYTES // ENTRY_BYTES)

    @property
    def size_bytes(self) -> int:
        return ENTRY_BYTES * len(self.entries) + self.layout.overhead_bytes

    def compute_counts(self, max_code: int) -> FloatArray:
        """Return the score of each code from 0 to `max_code`, in counts."""
        cells = self.layout.compute_cell_indices(max_code)
        if cells.max() >= len(self.entries):
            raise PromiseError(
                f"rule.tables.layout maps codes to cell {cells.max()}, outside the table of"
                f" {len(self.entries)} entries"
            )
        return np.take(np.array(self.entries, dtype=float) - self.bias, cells)


@dataclass(frozen=True)
class QuantizedTables:
    """The result of `quantize_tables`: the fields of `motewatch.rules.scored.ScoredRule`."""

    normal: ClassRecord
    nats_per_count: float
    threshold: int
    tables: tuple[ScoreTable, ...]


def quantize_tables(
    normal: MomentClass,
    tables: Sequence[UnquantizedTable],
    threshold_nats: float,
    bytes_per_table: int,
    window: int = 1,
    layout: Layout | None = None,
) -> QuantizedTables:
    """Round scores down and the threshold up, on a common integer scale.

    Args:
        normal: The class, on the codes, for which the certificates must hold.
        tables: The tables to round.
        threshold_nats: The decision threshold.
        bytes_per_table: The size limit of each table.
        window: The number of scores whose sum must fit the board's integers.
        layout: A layout for all tables. By default each gets its own.
    """
    certificates = [repair_certificate(normal, table.coefficients) for table in tables]
    capped_scores = []
    for table, certificate in zip(tables, certificates, strict=True):
        bounds = compute_lower_bounds(normal, certificate, ROUNDING_SAFETY_FACTOR / 2)
        capped_scores.append(np.minimum(table.scores, np.log(bounds) - 1e-12))
    span = max(max(scores.max(), 0) - min(scores.min(), 0) for scores in capped_scores)
    max_count = min(MAX_ENTRY, (MAX_SMALL_INT - 1) // window) - 1
    nats_per_count = float(max(span / max_count, 2 * threshold_nats / MAX_SMALL_INT))
    quantized = []
    for table, certificate, scores in zip(tables, certificates, capped_scores, strict=True):
        cells = layout or _select_layout(table, scores, bytes_per_table)
        quantized.append(_round_table(table, certificate, scores / nats_per_count, cells))
    threshold = math.floor(threshold_nats / nats_per_count) + 1
    record = ClassRecord.from_moment_class(normal)
    return QuantizedTables(record, nats_per_count, threshold, tuple(quantized))


def _select_layout(
    table: UnquantizedTable, scores: FloatArray, max_bytes: int
) -> Layout | GradedLayout:
    if table.required_scores is None:
        return optimize_layout(scores, table.weights, max_bytes // ENTRY_BYTES)
    max_cells = (max_bytes - SEGMENT_COUNT * SEGMENT_BYTES) // ENTRY_BYTES
    return optimize_graded_layout(scores, table.required_scores, max_cells)


def _round_table(
    table: UnquantizedTable,
    certificate: tuple[float, ...],
    counts: FloatArray,
    layout: Layout | GradedLayout,
) -> ScoreTable:
    """Give each cell the floor of the lowest count among its codes."""
    cells = layout.compute_cell_indices(len(counts) - 1)
    minima = np.full(cells.max() + 1, np.inf)
    np.minimum.at(minima, cells, np.floor(counts))
    bias = -min(math.floor(counts.min()), 0)
    entries = np.where(np.isfinite(minima), minima + bias, 0)  # some coarse cells get no code
    return ScoreTable(
        direction=table.direction,
        coefficients=certificate,
        layout=layout,
        bias=bias,
        entries=tuple(entries.astype(int).tolist()),
    )
