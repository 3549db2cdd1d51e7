import math

import numpy as np
import pytest
from scipy.stats import binom

from motewatch import InputError
from motewatch.moments import MomentClass, log_mgf, maximise, rate
from tests.moments.cases import (
    FIGURE_7,
    UNIT,
    assert_member,
    build_random_case,
    build_uniform_class,
    kl,
)

MEAN = MomentClass.of(UNIT, {"x": 0.3})


@pytest.mark.parametrize(
    ("n", "values"), [(2, [-0.218307, 0.174941, 1.108390]), (5, [-0.412754, -0.160382, 0.724618])]
)
def test_figure_7(n, values):
    result = [log_mgf(build_uniform_class(n), FIGURE_7, theta) for theta in (1, 2.5, 5)]
    assert [result.value for result in result] == pytest.approx(values, abs=1e-6)
    assert result[1].law.log_mgf(2.5, FIGURE_7) == pytest.approx(values[1], abs=1e-6)
    assert result[1].law.log_mgf(5, FIGURE_7) < values[2] - 0.01


def test_slopes_of_proposition_3_4():
    moments, x = build_uniform_class(2), np.linspace(0, 1, 100_001)
    largest_mean = maximise(moments, FIGURE_7).value
    assert log_mgf(moments, FIGURE_7, 1e-4).value / 1e-4 == pytest.approx(largest_mean, abs=1e-3)
    max_value = (2 * (x - 1) - x * np.sin(2 * np.pi * x)).max()
    assert log_mgf(moments, FIGURE_7, 1e4).value / 1e4 == pytest.approx(max_value, abs=1e-3)


@pytest.mark.parametrize(("r", "tail"), [(0.0, "above"), (-1.6, "below")])
@pytest.mark.parametrize("n", [2, 5])
def test_saddle_point_extremal_distribution_and_log_test(n, r, tail):
    moments, x = build_uniform_class(n), np.linspace(0, 1, 100_001)
    result = rate(moments, FIGURE_7, r, tail)
    worst = log_mgf(moments, FIGURE_7, result.theta).value
    assert result.rate == pytest.approx(result.theta * r - worst, abs=1e-7)
    assert result.rate == pytest.approx(result.law.compute_rate(r, FIGURE_7, tail), abs=1e-6)
    assert len(result.law.points) <= n + 2
    assert_member(result.law, moments)
    line = result.rate + result.theta * (2 * (x - 1) - x * np.sin(2 * np.pi * x) - r)
    assert (np.log(moments.design(x) @ result.log_test) >= line - 1e-9).all()
    assert moments.compute_support(result.log_test) == pytest.approx(1)


@pytest.mark.parametrize(
    ("r", "tail", "expected"),
    [
        (0.5, "above", kl(0.5, 0.3)),
        (0.1, "below", kl(0.1, 0.3)),
        (0.3, "above", 0),
        (0.2, "above", 0),
        (0.9, "below", 0),
        (1, "above", -math.log(0.3)),
        (0, "below", -math.log(0.7)),
        (1.001, "above", math.inf),
        (-1, "below", math.inf),
    ],
)
def test_hoeffdings_bound_from_the_mean_to_beyond_the_end(r, tail, expected):
    assert rate(MEAN, "x", r, tail).rate == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("h", ["-(x - 0.3)^2", "-abs(x - 0.3)"])
def test_maximum_of_h_between_grid_points_has_finite_rate(h):
    # Two moments allow a mass of variance / (variance + distance^2) at one point.
    assert rate(build_uniform_class(2), h, 0).rate == pytest.approx(math.log(1.48), abs=1e-4)


@pytest.mark.parametrize("readings", [1, 20, 500])
def test_probability_covers_the_exact_tail(readings):
    exact = binom.sf(math.ceil(readings / 2) - 1, readings, 0.3)
    assert exact <= rate(MEAN, "x", 0.5).probability(readings) < 25 * exact


def test_invalid_arguments_raise_input_error():
    with pytest.raises(InputError, match="'above' or 'below'"):
        rate(MEAN, "x", 0.5, "upper")
    with pytest.raises(InputError, match="threshold"):
        rate(MEAN, "x", math.nan)
    with pytest.raises(InputError, match="theta"):
        log_mgf(MEAN, "x", math.inf)


@pytest.mark.parametrize("seed", range(24))
def test_random_classes_at_any_scale(seed):
    case = build_random_case(seed)
    for r, tail in ((case.centre + 2 * case.width, "above"), (case.centre - case.width, "below")):
        result = rate(case.normal, "x", r, tail)
        assert result.rate <= case.normal_law.compute_rate(r, tail=tail) + 1e-7
        assert result.rate == pytest.approx(result.law.compute_rate(r, tail=tail), abs=1e-5)
        assert len(result.law.points) <= len(case.normal.features) + 2
