"""The integer look-up table of a classifier or an estimator, for the design file and the core."""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise, product
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from motewatch import minimax
from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.minimax.game import PROBABILITY_DENOMINATOR
from motewatch.minimax.observation import MAX_SUM, Observation, Statistic
from motewatch.schema.signal import Signal

MAX_BYTES = 32 << 10
Uint16 = Annotated[int, Field(ge=0, le=MAX_SUM)]
Seed = Annotated[int, Field(ge=1, le=MAX_SUM)]
RandomizedCell = tuple[tuple[Uint16, Annotated[int, Field(ge=1, le=PROBABILITY_DENOMINATOR)]], ...]
"""Pairs of a decision index and its weight. A cell's weights sum to PROBABILITY_DENOMINATOR."""


def build_minimax_sensor(signal: Signal) -> minimax.Sensor:
    """Return the scale of the codes that a table receives, as `minimax` takes it."""
    scale = signal.feature_scale
    if len(set(scale.offsets)) > 1:
        raise PromiseError(
            f"a look-up table needs equal scale.offsets on all axes, got {list(scale.offsets)}"
        )
    low = scale.offsets[0]
    return minimax.Sensor(low, low + scale.step * scale.top, scale.top + 1)


class LookupTable(Model):
    """`edges` divide each axis's sum into bins. In `cells`, the last axis varies fastest."""

    statistic: Statistic
    edges: tuple[tuple[Uint16, ...], ...]
    cells: tuple[Uint16 | RandomizedCell, ...] = Field(max_length=MAX_BYTES // 2)
    seed: tuple[Seed, Seed] = (0x9E37, 0x79B9)

    @property
    def randomized_cell_count(self) -> int:
        return sum(isinstance(cell, tuple) for cell in self.cells)

    @property
    def size_bytes(self) -> int:
        return 2 * len(self._encode_table(0))

    @classmethod
    def from_minimax_table(cls, table: minimax.Table) -> Self:
        choices = table.choices
        weights = np.rint(choices.data * PROBABILITY_DENOMINATOR).astype(int)
        pairs = list(zip(choices.indices.tolist(), weights.tolist(), strict=True))
        rows = (sorted(pairs[start:stop]) for start, stop in pairwise(choices.indptr))
        cells = (tuple(pair for pair in row if pair[1]) for row in rows)
        return cls(
            statistic=table.observation.statistic,
            edges=tuple(tuple(edges.tolist()) for edges in table.edges),
            cells=tuple(cell if len(cell) > 1 else cell[0][0] for cell in cells),
        )

    def to_minimax_table(
        self, model: minimax.Model, signal: Signal, decision_count: int
    ) -> minimax.Table:
        """Return the table as the core executes it, or raise PromiseError if it is malformed."""
        cells, max_sum = self._expand_cells(), self.statistic.max_sum
        axis_counts = len(self.edges), model.axes, len(signal.feature_scale.offsets)
        if len(set(axis_counts)) > 1:
            raise PromiseError(
                f"table.edges, model and signal must have equal axis counts, got {axis_counts}"
            )
        for edges in self.edges:
            if any(low >= high for low, high in pairwise((0, *edges, max_sum + 1))):
                raise PromiseError(f"table.edges must increase strictly, from 1 to {max_sum}")
        if len(cells) != (expected_count := math.prod(len(edges) + 1 for edges in self.edges)):
            raise PromiseError(f"table.cells must have {expected_count} items, got {len(cells)}")
        if any(sum(weight for _, weight in cell) != PROBABILITY_DENOMINATOR for cell in cells):
            raise PromiseError(
                f"table.cells: the weights of each cell must sum to {PROBABILITY_DENOMINATOR}"
            )
        indices, weights = np.array(list(chain.from_iterable(cells))).T
        if indices.max() >= decision_count:
            raise PromiseError(
                f"table.cells: decision indices must be below {decision_count}, got {indices.max()}"
            )
        if self.size_bytes > MAX_BYTES:
            raise PromiseError(
                f"the table takes {self.size_bytes:,} bytes, over the limit of {MAX_BYTES >> 10}"
                " KiB: list fewer values"
            )
        starts = list(accumulate(map(len, cells), initial=0))
        choices = csr_array(
            (weights / PROBABILITY_DENOMINATOR, indices, starts), (len(cells), decision_count)
        )
        observation = Observation(model, build_minimax_sensor(signal), self.statistic)
        return minimax.Table(
            observation, tuple(np.array(edges, int) for edges in self.edges), choices
        )

    def build_step_config(self, decision_count: int) -> dict[str, Any]:
        """Return the settings of `motewatch_core.lookup.Lookup`."""
        return vars(self.statistic) | {
            "module": "lookup",
            "class": "Lookup",
            "axes": len(self.edges),
            "answers": decision_count,
            "seed": list(self.seed),
            "table": array("H", self._encode_table(decision_count)),
        }

    def export_rows(
        self, signal: Signal, decisions: Sequence[object]
    ) -> Iterator[tuple[object, ...]]:
        """Yield a header, then a row for each code and each decision that it can produce.

        With a window, the code is the window's sum. With several axes, the rows are the cells, each
        identified by its lowest code on each axis.
        """
        statistic, sensor = self.statistic, build_minimax_sensor(signal)
        if len(self.edges) > 1:
            header = [
                f"{name}{axis + 1}" for axis in range(signal.axes) for name in ("code", "value")
            ]
            corners = np.array(list(product(*((0, *edges) for edges in self.edges))))
            codes, values = corners.tolist(), statistic.convert_sums(corners, sensor).tolist()
            cell_indices = list(range(len(codes)))
        else:
            header = ["code", "value"]
            if statistic.window == 1:
                all_codes = np.arange(sensor.codes)
                sums, means = statistic.compute_sums(all_codes), signal.feature_scale.list_values()
            else:
                all_codes = sums = np.arange(statistic.max_sum + 1)
                means = statistic.convert_sums(sums, sensor)
            codes, values = all_codes[:, None].tolist(), means[:, None].tolist()
            cell_indices = np.searchsorted(self.edges[0], sums, "right").tolist()
        yield (*header, "decision", "probability")
        cells = self._expand_cells()
        for code, value, cell_index in zip(codes, values, cell_indices, strict=True):
            prefix = list(chain.from_iterable(zip(code, value, strict=True)))
            for decision_index, weight in cells[cell_index]:
                yield (*prefix, decisions[decision_index], weight / PROBABILITY_DENOMINATOR)

    def _expand_cells(self) -> list[RandomizedCell]:
        """Return every cell in the randomized form."""
        return [
            cell if isinstance(cell, tuple) else ((cell, PROBABILITY_DENOMINATOR),)
            for cell in self.cells
        ]

    def _encode_table(self, decision_count: int) -> list[int]:
        """Return the core's array: edges, cells, then the cumulative weights of random cells."""
        encoded = [item for edges in self.edges for item in (len(edges), *edges)]
        weights_offset = len(encoded) + len(self.cells)
        cumulative_weights: list[int] = []
        for cell in self.cells:
            if isinstance(cell, int):
                encoded.append(cell)
                continue
            encoded.append(decision_count + weights_offset + len(cumulative_weights))
            last_draw = -1
            for decision_index, weight in cell:
                last_draw += weight
                cumulative_weights += (last_draw, decision_index)
        return encoded + cumulative_weights
