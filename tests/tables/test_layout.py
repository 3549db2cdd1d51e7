import itertools

import numpy as np
import pytest

from motewatch.tables.layout import Layout, optimize_layout


def compute_loss(layout, scores, weights):
    """The weighted span of the scores in each code's cell, with coarse cells taken whole."""
    codes = np.arange(len(scores))
    fine = layout.compute_cell_indices(len(scores) - 1) < 1 << layout.bits
    shifts = np.where(fine, layout.shift, layout.coarse)
    spans = [np.ptp(scores[codes >> s == code >> s]) for code, s in zip(codes, shifts, strict=True)]
    return weights @ spans


@pytest.mark.parametrize("seed", range(4))
def test_optimized_layout_has_least_loss(seed):
    rng = np.random.default_rng(seed)
    scores, weights = np.cumsum(rng.normal(size=100)), rng.random(100) ** (1 + 10 * seed)
    weights[40:44] += seed
    best = optimize_layout(scores, weights, 16)
    others = [Layout(shift=3, first=0, bits=4, coarse=16)] + [
        Layout(shift=shift, first=first, bits=3, coarse=4)
        for shift, first in itertools.product(range(3), range(100))
    ]
    assert best.compute_cell_indices(99).max() < 16
    assert (
        compute_loss(best, scores, weights)
        <= min(compute_loss(other, scores, weights) for other in others) + 1e-9
    )
