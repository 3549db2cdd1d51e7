"""Draw Figures 3, 5, 6, 7 and 8 of Pandit and Meyn: python -m tools.figures DIRECTORY"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from motewatch.moments import (
    Interval,
    Law,
    MomentClass,
    divergence,
    learn_by_gradient,
    learn_by_newton,
    log_mgf,
    overflow,
)

UNIT = Interval(0, 1)
BERNOULLI = Law([0, 1])
H = "2*(x - 1) - x*sin(2*pi*x)"
THETA = "\N{GREEK SMALL LETTER THETA}"
LAMBDA = "\N{GREEK SMALL LETTER LAMDA}"
MU = "\N{GREEK SMALL LETTER MU}"
PI = "\N{GREEK SMALL LETTER PI}"


def build_uniform_class(n: int) -> MomentClass:
    """Return the class of equation (50): the first n moments of the uniform distribution."""
    return MomentClass.of(UNIT, {f"x^{k}": 1 / (k + 1) for k in range(1, n + 1)})


def draw_queue_mgfs(figure: Figure) -> None:
    figure.suptitle(
        "Figure 3. The worst-case log moment-generating function of a queue's increments"
    )
    axes = figure.subplots()
    for kappa in (5, 15, 50):
        result = overflow(MomentClass.of(Interval(-1, kappa), {"x": -1 / 19}))
        thetas = np.linspace(0, 1.25 * result.exponent, 200)
        label = f"kappa = {kappa}: exponent {result.exponent:.4g}, slope {result.slope:.4g}"
        curve = [result.law.log_mgf(theta) for theta in thetas]
        axes.plot(thetas, curve, label=label)
        axes.plot(result.exponent, 0, "ko", markersize=4)
    axes.axhline(0, color="grey", linewidth=0.5)
    axes.set(xlabel=THETA, ylabel=f"log E exp({THETA} X)")
    axes.legend()


def draw_bernoulli_divergence(figure: Figure) -> None:
    figure.suptitle(f"Figure 5. L({MU}) for {MU} fair on 0 and 1")
    x = UNIT.build_grid(2001)
    for axes, n in zip(figure.subplots(1, 4), (1, 3, 7, 20), strict=True):
        result = divergence(build_uniform_class(n), BERNOULLI)
        atoms = result.law.tidied().points
        axes.plot(x, result.q(x), label=f"{LAMBDA}*.f")
        axes.plot(atoms, result.q(atoms), "o", markersize=4, label=f"atoms of {PI}*")
        axes.set(title=f"n = {n}, L = {result.value:.4f}", xlabel="x")
        axes.set_ylim(-0.05 * result.q(x).max(), 1.1 * result.q(x).max())
    figure.axes[0].legend(loc="center")


def draw_half_uniform_divergence(figure: Figure) -> None:
    figure.suptitle(f"Figure 6. L({MU}) for {MU} uniform on [0, 0.5]")
    x, mu = UNIT.build_grid(2001), Law.from_density(Interval(0, 0.5))
    for axes, n in zip(figure.subplots(1, 2, sharey=True), (7, 20), strict=True):
        result = divergence(build_uniform_class(n), mu)
        axes.plot(x, result.q(x), label=f"{LAMBDA}*.f")
        axes.plot(x, 2 * (x <= 0.5), "--", label=f"the density of {MU}")
        axes.set(title=f"n = {n}, L = {result.value:.4f}", xlabel="x")
        axes.legend()


def draw_worst_case_mgfs(figure: Figure) -> None:
    figure.suptitle(f"Figure 7. The worst-case log moment-generating function of {H}")
    thetas = np.linspace(0, 5, 41)
    for axes, n in zip(figure.subplots(1, 2, sharey=True), (2, 5), strict=True):
        moments = build_uniform_class(n)
        tangent = log_mgf(moments, H, 2.5)
        axes.plot(thetas, [log_mgf(moments, H, t).value for t in thetas], label="the worst case")
        tangent_curve = [tangent.law.log_mgf(theta, H) for theta in thetas]
        axes.plot(thetas, tangent_curve, "--", label=f"the maximiser at {THETA} = 2.5")
        axes.plot(2.5, tangent.value, "ko", markersize=4)
        axes.set(title=f"n = {n}", xlabel=THETA)
        axes.legend()


def draw_online_estimates(figure: Figure) -> None:
    figure.suptitle(f"Figure 8. Online estimation of L({MU}), with 7 moments")
    moments, count = build_uniform_class(7), 2000
    cases = {"Bernoulli": BERNOULLI, "uniform": Law.from_density(UNIT)}
    for axes, (name, mu) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        readings, times = mu.draw_samples(count, rng=8), np.arange(1, count + 1)
        for equation, run_recursion in (("(62)", learn_by_gradient), ("(63)", learn_by_newton)):
            trajectory = run_recursion(moments, readings)
            (line,) = axes.plot(
                times, trajectory.compute_expected_scores(mu), label=f"{equation}: E log {LAMBDA}.f"
            )
            label = f"{equation}: mean score so far"
            axes.plot(times, trajectory.estimates, "--", color=line.get_color(), label=label)
        axes.axhline(divergence(moments, mu).value, color="black", linewidth=0.7, label="L")
        axes.set(title=f"{name} readings", xlabel="readings", xscale="log")
    figure.axes[0].legend(loc="lower right")


FIGURES = {
    3: draw_queue_mgfs,
    5: draw_bernoulli_divergence,
    6: draw_half_uniform_divergence,
    7: draw_worst_case_mgfs,
    8: draw_online_estimates,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="directory for figure-N.png")
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for number, draw_figure in FIGURES.items():
        figure = Figure(figsize=(10, 4), layout="constrained")
        path = output_directory / f"figure-{number}.png"
        draw_figure(figure)
        figure.savefig(path, dpi=120)
        print(path)


if __name__ == "__main__":
    main()
