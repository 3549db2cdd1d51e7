"""Layouts: the mappings from up to 65,536 codes to the few hundred cells of a score table."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.common.documents import Model
from motewatch.schema.signal import MAX_BITS

SEGMENT_COUNT = 32
SEGMENT_BYTES = 4
ACTIVE_SLACK_NATS = 0.05  # a code with less slack than this constrains the worst case


class Layout(Model):
    """2**bits fine cells of 2**shift codes, from cell `first` on; other codes go to coarse ones."""

    shift: int = Field(ge=0, le=MAX_BITS)
    first: int = Field(ge=0, lt=1 << MAX_BITS)
    bits: int = Field(ge=0, le=MAX_BITS)
    coarse: int = Field(ge=0, le=MAX_BITS)

    @property
    def overhead_bytes(self) -> int:
        return 0

    def compute_cell_indices(self, max_code: int) -> IntArray:
        """Return the cell of each code from 0 to `max_code`, as the core's kernels compute it."""
        codes = np.arange(max_code + 1)
        fine = (codes >> self.shift) - self.first
        return np.where(fine >> self.bits, (codes >> self.coarse) + (1 << self.bits), fine)

    def build_config(self) -> dict[str, Any]:
        """Return the core's kernel module and layout parameters."""
        low = self.first << self.shift
        # With no coarse cells the offset is unused, and might not fit a small integer.
        coarse_bits = self.bits + self.coarse
        coarse_offset = low + (1 << coarse_bits) if coarse_bits < 29 else 0
        layout = [low, self.bits + self.shift, self.shift, coarse_offset, self.coarse]
        return {"kernels": "kernels", "layout": layout}


class GradedLayout(Model):
    """Segments of 2**bits codes from `low` on, each with its own shift. Other codes are clamped."""

    low: int = Field(ge=0, lt=1 << MAX_BITS)
    bits: int = Field(ge=0, lt=MAX_BITS)
    shifts: tuple[Annotated[int, Field(ge=0, lt=MAX_BITS)], ...] = Field(
        min_length=SEGMENT_COUNT, max_length=SEGMENT_COUNT
    )

    @property
    def overhead_bytes(self) -> int:
        return SEGMENT_BYTES * len(self.shifts)

    def compute_cell_indices(self, max_code: int) -> IntArray:
        """Return the cell of each code from 0 to `max_code`, as the core's kernels compute it."""
        offsets = (np.arange(max_code + 1) - self.low).clip(0, self._max_offset)
        segments, remainders = np.divmod(offsets, 1 << self.bits)
        return np.asarray(
            self._first_cells[segments] + (remainders >> np.take(self.shifts, segments))
        )

    def build_config(self) -> dict[str, Any]:
        """Return the core's kernel module and layout parameters."""
        segments = (16 * self._first_cells + self.shifts).tolist()
        layout = [self.low, self._max_offset.bit_length(), self.bits, *segments]
        return {"kernels": "graded_kernels", "layout": layout}

    @property
    def _max_offset(self) -> int:
        return (len(self.shifts) << self.bits) - 1

    @property
    def _first_cells(self) -> IntArray:
        cell_counts = (1 << self.bits) >> np.array(self.shifts)
        return np.asarray(np.cumsum(cell_counts) - cell_counts)


def optimize_layout(scores: FloatArray, weights: FloatArray, max_cells: int) -> Layout:
    """Return the layout that minimizes the sum over cells of weight * (max score - min score).

    Args:
        scores: The score at each code, in nats.
        weights: The importance of each code, at least 0.
        max_cells: The limit on the number of cells.
    """
    bits = max_cells.bit_length() - 1
    pyramid = list(_build_range_pyramid(scores, weights))
    uniform_shift = max(len(pyramid) - 1 - bits, 0)
    best = Layout(shift=uniform_shift, first=0, bits=bits, coarse=MAX_BITS)
    min_loss = float(pyramid[uniform_shift][0] @ pyramid[uniform_shift][1])
    # The alternative: half of the cells are coarse, and the fine half goes where it saves most.
    coarse, fine_count = uniform_shift + 1, 1 << (bits - 1)
    for shift, (ranges, masses) in enumerate(pyramid[:uniform_shift]):
        coarse_losses = masses * np.repeat(pyramid[coarse][0], 1 << (coarse - shift))
        savings = np.cumsum(np.append(0, coarse_losses - masses * ranges))
        savings = savings[fine_count:] - savings[:-fine_count]
        if (loss := float(coarse_losses.sum() - savings.max())) < min_loss:
            min_loss = loss
            best = Layout(shift=shift, first=int(savings.argmax()), bits=bits - 1, coarse=coarse)
    return best


def optimize_graded_layout(
    scores: FloatArray, required_scores: FloatArray, max_cells: int
) -> GradedLayout:
    """Return the layout that minimizes the largest (max required score - min score) of any cell.

    Args:
        scores: The score at each code, in nats.
        required_scores: The lowest score at each code that preserves the worst case, in nats.
        max_cells: The limit on the number of cells.
    """
    slack = scores - required_scores
    active_codes = np.flatnonzero(slack <= slack.min() + ACTIVE_SLACK_NATS)
    max_bits = max((len(scores) - 1).bit_length() - SEGMENT_COUNT.bit_length() + 1, 0)
    best, min_loss = None, np.inf
    for bits in range(max_bits, -1, -1):
        span = SEGMENT_COUNT << bits
        low = max(min((active_codes[0] + active_codes[-1] - span) // 2, len(scores) - span), 0)
        ends = [slice(low + 1), slice(min(low + span, len(scores)) - 1, None)]
        clamping_loss = max(required_scores[end].max() - scores[end].min() for end in ends)
        if clamping_loss >= min_loss:
            break
        minima, maxima = (
            np.pad(values, (0, span), mode="edge")[low : low + span]
            for values in (scores, required_scores)
        )
        losses = np.empty((bits + 1, SEGMENT_COUNT))  # of each segment, at each shift
        for shift in range(bits + 1):
            losses[shift] = (maxima - minima).reshape(SEGMENT_COUNT, -1).max(axis=1)
            minima, maxima = _merge_cell_pairs(minima, maxima)
        # For each candidate limit on the loss, the coarsest shifts that stay within it.
        limits = np.unique(losses[losses >= losses[0].max()])
        shifts = (losses <= limits[:, None, None]).sum(axis=1) - 1
        index = int((((1 << bits) >> shifts).sum(axis=1) <= max_cells).argmax())
        if (loss := max(limits[index], clamping_loss)) < min_loss:
            best, min_loss = GradedLayout(low=low, bits=bits, shifts=shifts[index].tolist()), loss
    assert best is not None
    return best


def _build_range_pyramid(
    scores: FloatArray, weights: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """For each shift, yield the range of the scores in each cell, and each cell's weight."""
    padding = (0, (1 << (len(scores) - 1).bit_length()) - len(scores))
    minima = maxima = np.pad(scores, padding, mode="edge")
    masses = np.pad(weights, padding)
    yield maxima - minima, masses
    while len(masses) > 1:
        minima, maxima = _merge_cell_pairs(minima, maxima)
        masses = masses[::2] + masses[1::2]
        yield maxima - minima, masses


def _merge_cell_pairs(minima: FloatArray, maxima: FloatArray) -> tuple[FloatArray, FloatArray]:
    return np.minimum(minima[::2], minima[1::2]), np.maximum(maxima[::2], maxima[1::2])
