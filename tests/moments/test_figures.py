"""The plotted data of tools/figures.py, against independently computed values."""

import math

import numpy as np
import pytest
from matplotlib.figure import Figure

from tools import figures


def draw_lines(number):
    """Return the (x, y) arrays of each line, for each panel of a figure."""
    figure = Figure()
    figures.FIGURES[number](figure)
    return [[line.get_xydata().T for line in axes.lines] for axes in figure.axes]


def test_figure_3_curves_cross_zero_at_reference_exponents():
    (lines,) = draw_lines(3)
    for (thetas, values), exponent in zip(
        lines[:6:2], [0.0213608, 0.0071368, 0.0021428], strict=True
    ):
        assert thetas[np.argmax(values > 1e-12)] == pytest.approx(exponent, rel=0.01)


def test_figure_5_curves_give_reference_divergences():
    divergences = [np.log(q[[0, -1]]).mean() for (_, q), _ in draw_lines(5)]
    assert divergences == pytest.approx(np.log([1, 3, 10, 66]), abs=1e-4)


def test_figure_6_curves_give_reference_divergences():
    divergences = [np.log(q[x < 0.5]).mean() for (x, q), _ in draw_lines(6)]
    assert divergences == pytest.approx([0.603481, 0.658167], abs=2e-3)


def test_figure_7_curves_match_reference_values_and_dominate_their_tangents():
    expected_values = [[-0.218307, 0.174941, 1.108390], [-0.412754, -0.160382, 0.724618]]
    for (worst_case, tangent, _), expected in zip(draw_lines(7), expected_values, strict=True):
        assert np.interp([1, 2.5, 5], *worst_case) == pytest.approx(expected, abs=1e-5)
        assert (tangent[1] <= worst_case[1] + 1e-7).all()


def test_figure_8_curves_converge_to_divergence():
    for lines, expected in zip(draw_lines(8), [math.log(10), 0], strict=True):
        assert [y[-1] for _, y in lines] == pytest.approx([expected] * 5, rel=0.1, abs=0.05)


def test_main_writes_png_into_new_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", {3: figures.FIGURES[3]})
    monkeypatch.setattr("sys.argv", ["figures", str(tmp_path / "new")])
    figures.main()
    assert (tmp_path / "new" / "figure-3.png").read_bytes().startswith(b"\x89PNG")
