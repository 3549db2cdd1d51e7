import subprocess
import sys

import numpy as np
import pytest

from motewatch import InputError
from motewatch.moments import (
    Box,
    FiniteSet,
    Interval,
    Law,
    MomentClass,
    check_feasibility,
    maximise,
)
from tests.moments.cases import UNIT, build_uniform_class


def test_support_is_the_largest_mean_at_any_corner():
    box = MomentClass.of(UNIT, {"x": (0.2, 0.4), "x^2": (None, 0.3)})
    assert box.compute_support([1, -2, 3]) == pytest.approx(1 - 2 * 0.2 + 3 * 0.3)
    assert box.compute_support([1, 2, 0]) == pytest.approx(1.8)
    assert box.compute_support([1, 2, -1e-9]) == np.inf
    hull = MomentClass.hull(UNIT, ["x", "x^2"], [[0.2, 0.1], [0.5, 0.3]], -0.01, 0.02)
    assert hull.compute_support([0, 1, -1]) == pytest.approx(0.5 + 0.02 - 0.3 + 0.01)


@pytest.mark.parametrize(
    ("moments", "fragment"),
    [
        ({"x": 0.5, "x^2": 0.2}, r"0\.5 .*x\^2 .*least 0\.25, got 0\.2$"),
        ({"x": 0.5, "x^2": 0.6}, r"0\.5 .*x\^2 .*most 0\.5, got 0\.6"),
        ({"x": 0.5, "x^2": 0.249999999}, r"0\.25, got 0\.249999999"),
        ({"x": 2}, "most 1, got 2"),
        ({"x": 0.5, "x^2": 1 / 3, "x^3": 0.1}, r"x\^3 .*least 0\.125"),
        ({"x": (0.6, 0.7), "x^2": (None, 0.3)}, r"0\.6 .*0\.7 .*x\^2 .*least 0\.36"),
        ({"x": (0.7, 0.6)}, r"min 0\.7 .*max 0\.6"),
        ({"x": (None, None)}, "at least one bound"),
        ({"x": float("nan")}, "finite number"),
        ({"x": "half"}, "must be a number"),
        ({"x": 1e300}, "rescale"),
        ({}, "1 to 64 moments"),
    ],
)
def test_invalid_moments_raise_input_error_with_values(moments, fragment):
    with pytest.raises(InputError, match=fragment):
        check_feasibility(MomentClass.of(UNIT, moments))


def test_moments_feasible_on_interval_can_be_infeasible_on_codes():
    moments = {"x": 0.5, "x^2": 0.3}
    check_feasibility(MomentClass.of(Interval(0, 2), moments))
    with pytest.raises(InputError, match=r"x\^2 of at least 0\.5"):
        check_feasibility(MomentClass.of(FiniteSet([0, 1, 2]), moments))


def test_correlation_above_one_raises_input_error():
    with pytest.raises(InputError, match=r"x\*y of at most 0\.2"):
        check_feasibility(
            MomentClass.of(Box((-1, 1), (-1, 1)), {"x^2": 0.2, "y^2": 0.2, "x*y": 0.3})
        )


@pytest.mark.parametrize(
    ("space", "value"),
    [(UNIT, 0), (UNIT, 0.3), (Interval(-1, 5), -0.5), (FiniteSet(range(256)), 77)],
)
def test_constant_signal_class_has_one_distribution(space, value):
    constant = MomentClass.matching(space, ["x", "x^2"], Law([value]))
    assert maximise(constant, f"abs(x - {value})").value == pytest.approx(0, abs=1e-4)


def test_repeated_feature_changes_nothing():
    repeated = MomentClass.of(UNIT, {"x": 0.3, "2*x": 0.6})
    assert maximise(repeated, "x^2").value == pytest.approx(0.3)


def test_class_and_distribution_formatting():
    moments = build_uniform_class(2)
    assert repr(moments) == "MomentClass(Interval(0, 1), x^1 = 0.5, x^2 = 0.333333)"
    split = Law([0.3, 0.30002, 0.7, 1], [0.25, 0.25, 1e-9, 0.5])
    assert repr(split) == "Law(0.5 at 0.30001, 0.5 at 1)"
    assert str(Law([0, 1, 1e6], [0.5, 0.5, 1e-11])) == "0.5 at 0, 0.5 at 1, 1e-11 at 1e+06"
    assert str(Law([[0, 1], [2, 3]])) == "0.5 at (0, 1), 0.5 at (2, 3)"
    assert str(Law(np.linspace(0, 1, 1000))) == "1,000 atoms from 0 to 1"


def test_class_can_be_built_and_checked_with_no_solver():
    script = (
        "import sys; from motewatch.moments import *\n"
        "c = MomentClass.of(FiniteSet(range(9)), {'x': 2}); check_feasibility(c)\n"
        "c.compute_support([1, 1])\n"
        "print(sorted({'cvxpy', 'clarabel', 'highspy', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
