import math

import numpy as np
import pytest

from motewatch import InputError
from motewatch.moments import Law, MomentClass, learn_by_gradient, learn_by_newton
from motewatch.moments.online import update_sigma
from tests.moments.cases import UNIT, build_uniform_class

SEVEN_MOMENTS = build_uniform_class(7)
both_recursions = pytest.mark.parametrize("learn", [learn_by_gradient, learn_by_newton])


def test_63b_is_the_inverse_of_the_running_mean():
    sigma, direct = np.eye(4), np.eye(4)
    for t, h in enumerate(np.random.default_rng(0).normal(size=(200, 4)), 2):
        sigma, direct = update_sigma(sigma, h, 1 / t), direct - (direct - np.outer(h, h)) / t
        assert sigma == pytest.approx(np.linalg.inv(direct))


@both_recursions
def test_figure_8_bernoulli_readings_come_within_a_tenth_of_ln_10(learn):
    trajectory = learn(SEVEN_MOMENTS, Law([0, 1]).draw_samples(2000, rng=0))
    assert trajectory.estimates[-1] == pytest.approx(math.log(10), rel=0.1)
    assert trajectory.compute_expected_scores(Law([0, 1]))[-1] == pytest.approx(
        math.log(10), rel=0.02
    )


@both_recursions
@pytest.mark.parametrize("seed", range(8))
def test_figure_8_uniform_readings_stay_near_zero(learn, seed):
    trajectory = learn(SEVEN_MOMENTS, np.random.default_rng(seed).random(2000))
    assert np.abs(trajectory.estimates[1000:]).max() < 0.05


def test_equation_63_converges_on_half_uniform_distribution():
    trajectory = learn_by_newton(SEVEN_MOMENTS, np.random.default_rng(0).random(3000) / 2)
    assert trajectory.compute_expected_scores(Law(np.linspace(0, 0.5, 1001)))[-1] == pytest.approx(
        0.603481, rel=0.02
    )
    assert trajectory.estimates[-1] == pytest.approx(0.603481, rel=0.05)


@both_recursions
def test_lambda_stays_feasible_and_scores_precede_updates(learn):
    x = np.random.default_rng(1).beta(2, 5, 200)
    trajectory = learn(SEVEN_MOMENTS, x)
    assert trajectory.coefficients @ (1 / np.arange(1, 9)) == pytest.approx(1)
    assert (SEVEN_MOMENTS.design(UNIT.build_grid(5001)) @ trajectory.coefficients.T).min() > 0
    earlier = np.einsum("ij,ij->i", SEVEN_MOMENTS.design(x[1:]), trajectory.coefficients[:-1])
    assert trajectory.scores == pytest.approx([0, *np.log(earlier)], abs=1e-8)


def test_invalid_recursion_arguments_raise_input_error():
    with pytest.raises(InputError, match="Sigma is singular"):
        learn_by_newton(SEVEN_MOMENTS, [0.5], gain=lambda t: 1 / t)
    with pytest.raises(InputError, match="exact value"):
        learn_by_newton(MomentClass.of(UNIT, {"x": (0.4, 0.6)}), [0.5])
    with pytest.raises(InputError, match="is not in"):
        learn_by_gradient(SEVEN_MOMENTS, [2])
