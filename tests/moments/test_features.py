import numpy as np
import pytest

from motewatch import InputError
from motewatch.moments.features import evaluate_feature

X = np.array([-1.5, 0.25, 2.0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x^2 + 1", 2 * X**2 + 1),
        ("-x^2", -(X**2)),
        ("(x - 0.2)^3 / 4", (X - 0.2) ** 3 / 4),
        ("clip(x, -1, 1) + abs(x)", X.clip(-1, 1) + abs(X)),
        ("0 < x < 1", [0, 1, 0]),
        ("(x > 0) + (x > 1)", [0, 1, 2]),
        ("max(x, 0, x^2) * sin(pi / 2)", [2.25, 0.25, 4]),
        ("3", [3, 3, 3]),
    ],
)
def test_formula_evaluation(text, expected):
    assert evaluate_feature(text, X) == pytest.approx(expected)


def test_each_channel_has_a_name_and_an_argument():
    points = np.array([[1.0, 2, 3], [4, 5, 6]])
    assert evaluate_feature("x*y - z", points).tolist() == [-1, 14]
    assert evaluate_feature(lambda x, y, z: x * y - z, points).tolist() == [-1, 14]


@pytest.mark.parametrize(
    ("feature", "cause"),
    [
        ("2x", "cannot read"),
        ("", "cannot read"),
        ("y", "unknown name y"),
        ("arctan(x)", "unknown function"),
        ("open('notes.txt')", "unknown function"),
        ("x.real", "only numbers"),
        ("[x]", "only numbers"),
        ("'text'", "only numbers"),
        ("clip(x)", "wrong number of arguments"),
        ("abs(x, x)", "wrong number of arguments"),
        ("log(x)", "not a finite number at -1.5"),
        ("9^9^9", "not a finite number"),
        ("x+" * 500 + "x", "nests more than"),
        ("x" * 5000, "longer than"),
        (lambda x: x[:1], "one number for each reading"),
        (7, "text such as"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_invalid_feature_raises_input_error(feature, cause):
    with pytest.raises(InputError, match=cause):
        evaluate_feature(feature, X)
