import math

import numpy as np
import pytest
from numpy.polynomial import Legendre

from motewatch import InputError
from motewatch.moments import Interval, Law, MomentClass, bennett, canonical_law, log_mgf, rate
from tests.moments.cases import UNIT, assert_member, build_uniform_class, kl


def test_one_moment_is_hoeffding():
    moments = MomentClass.of(UNIT, {"x": 0.3})
    distribution = canonical_law(moments)
    assert (distribution.points.tolist(), distribution.weights) == (
        [0, 1],
        pytest.approx([0.7, 0.3]),
    )
    assert bennett(moments, 0.6) == pytest.approx(kl(0.6, 0.3))


def test_two_moments_are_bennett():
    c1, c2, r = 0.3, 0.12, 0.6
    moments = MomentClass.of(UNIT, {"x": c1, "x^2": c2})
    x0, p0 = (c1 - c2) / (1 - c1), (1 - c1) ** 2 / (1 + c2 - 2 * c1)
    distribution = canonical_law(moments)
    assert [*distribution.points, *distribution.weights] == pytest.approx([x0, 1, p0, 1 - p0])
    assert bennett(moments, r) == pytest.approx(kl((r - x0) / (1 - x0), 1 - p0))


@pytest.mark.parametrize("n", [3, 7, 19])
def test_odd_uniform_moment_count_gives_lobatto_rule(n):
    k = (n + 3) // 2
    legendre = Legendre.basis(k - 1, (0, 1))
    nodes = np.array([0, *legendre.deriv().roots(), 1])
    distribution = canonical_law(build_uniform_class(n))
    assert distribution.points == pytest.approx(nodes, abs=1e-10)
    assert distribution.weights == pytest.approx(1 / (k * (k - 1) * legendre(nodes) ** 2))


@pytest.mark.parametrize(("tail", "r", "sign"), [("above", 2.5, 1), ("below", -1, -1)])
@pytest.mark.parametrize("n", range(1, 7))
def test_canonical_law_matches_general_solver(n, tail, r, sign):
    source = Law(7 * np.random.default_rng(n).beta(2, 3, 50) - 2)
    features = [f"(x - 1)^{k}" for k in range(1, n + 1)]
    moments = MomentClass.matching(Interval(-2, 5), features, source)
    distribution = canonical_law(moments, tail)
    assert len(distribution.points) == math.ceil(n / 2) + 1
    assert_member(distribution, moments, 1e-9)
    for theta in (0.3 * sign, 3 * sign):
        assert distribution.log_mgf(theta) == pytest.approx(
            log_mgf(moments, "x", theta).value, abs=1e-5
        )
    assert bennett(moments, r, tail) == pytest.approx(rate(moments, "x", r, tail).rate, abs=1e-5)


@pytest.mark.parametrize(
    ("moments", "cause"),
    [
        ({"x": (0.2, 0.3)}, "exact values"),
        ({"x^2": 0.3}, "degree 1 to n"),
        ({"x": 0.5, "x^2": 0.25}, "on the boundary"),
        ({"x": 1}, "on the boundary"),
        ({"x": 0.5, "x^2": 0.2}, "at least 0.25"),
    ],
)
def test_unsupported_class_raises_input_error(moments, cause):
    with pytest.raises(InputError, match=cause):
        canonical_law(MomentClass.of(UNIT, moments))
