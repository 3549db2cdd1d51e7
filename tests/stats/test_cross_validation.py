import numpy as np
import pytest

from motewatch.stats.cross_validation import (
    CONFIDENCE_LEVEL,
    HeldOutErrors,
    build_fold_masks,
    compute_prediction_variance_limit,
    inflate_until_valid,
)


@pytest.mark.parametrize("group_count", [3, 10, 100])
def test_each_group_is_held_out_once(group_count):
    assert np.sum(build_fold_masks(group_count), axis=0).tolist() == [1] * group_count


def test_variance_limit_has_nominal_coverage():
    samples = np.random.default_rng(0).normal(size=(10_000, 6))
    limits = [compute_prediction_variance_limit(6 * row.var(), 6, 1) for row in samples]
    assert np.mean(np.array(limits) >= 1 + 1 / 6) == pytest.approx(CONFIDENCE_LEVEL, abs=0.01)


@pytest.mark.parametrize(
    ("inflations", "expected"), [((1, 2, 3, 4), (3, True)), ((1, 2), (2, False))]
)
def test_inflation_stops_when_bound_covers_mean_plus_standard_error(inflations, expected):
    rates = np.array([0.1, 0.28])  # mean 0.19, standard error 0.09
    result = inflate_until_valid(
        inflations, lambda factor: (None, [HeldOutErrors(rates, factor / 10)])
    )
    assert (result.inflation, result.is_valid) == expected
