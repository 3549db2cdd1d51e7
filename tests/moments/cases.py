"""Classes from the paper, random ones, and dense programs to check the answers against."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

from motewatch.moments import Box, FiniteSet, Interval, Law, MomentClass

UNIT = Interval(0, 1)
FIGURE_7 = "2*(x - 1) - x*sin(2*pi*x)"
RANGES = [(0, 1), (-1, 1), (0, 65535), (-40, 125), (0, 3.3), (-1e-3, 1e-3), (9e4, 11e4), (-99, -30)]


def build_uniform_class(n, space=UNIT):
    return MomentClass.of(space, {f"x^{k}": 1 / (k + 1) for k in range(1, n + 1)})


def kl(a, b):
    return a * math.log(a / b) + (1 - a) * math.log((1 - a) / (1 - b))


def compute_relative_entropy(mu, pi):
    pi = pi.merge_duplicates()
    mass = dict(zip(pi.points, pi.weights, strict=True))
    return mu.weights @ np.log(mu.weights / [mass[point] for point in mu.points])


def solve_dense_maximum(moments, points, values):
    """Return the maximum mean of `values` over the class on `points`, by one linear program."""
    f, vertices = moments.design(points)[:, 1:].T, moments.vertices.T
    (n, count), vertex_count = f.shape, vertices.shape[1]
    size = np.abs(f).max(axis=1, keepdims=True)
    totals = [np.repeat(row, [count, vertex_count, n]) for row in ([1, 0, 0], [0, 1, 0])]
    result = linprog(
        np.concatenate([-values, np.zeros(vertex_count + n)]),
        A_eq=np.vstack([totals, np.hstack([f / size, -vertices / size, -np.eye(n)])]),
        b_eq=[1, 1, *np.zeros(n)],
        bounds=[(0, None)] * (count + vertex_count)
        + list(np.c_[moments.lower, moments.upper] / size),
    )
    return -result.fun


def assert_member(distribution, moments, tolerance=1e-6):
    """Assert that the means satisfy a class of equalities and bounds."""
    means = distribution.weights @ moments.design(distribution.points)[:, 1:]
    assert (moments.lower - tolerance <= means).all() and (means <= moments.upper + tolerance).all()


@dataclass
class Case:
    """Two classes, each built around a sample, which is therefore one of its members."""

    normal: MomentClass
    normal_law: Law
    fault: MomentClass
    fault_law: Law
    centre: float
    width: float
    grid: np.ndarray


def build_random_case(seed, bits=None):
    """Any range and offset, a signal from a fifth of it to one code, and every form of class."""
    rng = np.random.default_rng(seed)
    low, high = RANGES[rng.integers(len(RANGES))]
    bits = bits or int(rng.choice([0, 0, 4, 8, 12, 16]))
    space = FiniteSet(np.linspace(low, high, 2**bits)) if bits else Interval(low, high)
    width = (high - low) * max(10 ** rng.uniform(-4, -0.7), 2.0**-bits if bits else 0)
    centre = low + (high - low) * rng.uniform(0.05, 0.95)
    u = f"((x - {centre!r}) / {width!r})"
    choices = [
        ["x"],
        ["x", "x^2"],
        ["x", "x^2", "x^3"],
        [u, f"{u}^2", f"{u}^3", f"{u}^4"],
        [f"clip({u}, -4, 4)", f"clip({u}, -4, 4)^2"],
        ["x", f"abs(x - {centre!r})"],
        [u, f"{u} > 1"],
    ]
    features, form = choices[rng.integers(len(choices))], seed % 4

    def draw_distribution(shift, scale):
        x = np.clip(centre + width * (shift + scale * rng.standard_t(5, 300)), low, high)
        return Law(space.find_nearest(x) if bits else x)

    def build_class(shift, scale):
        distributions = [
            draw_distribution(shift + 0.1 * rng.normal(), scale) for _ in range(20 if form else 1)
        ]
        vertices = np.array(
            [[distribution.mean(f) for f in features] for distribution in distributions]
        )
        if form < 2:
            return MomentClass.hull(space, features, vertices), distributions[0]
        bounds = list(zip(vertices.min(axis=0), vertices.max(axis=0), strict=True))
        if form == 3:
            bounds[-1] = (None, bounds[-1][1])
        return MomentClass.of(space, dict(zip(features, bounds, strict=True))), distributions[0]

    near = (centre + width * np.linspace(-30, 30, 5001)).clip(low, high)
    grid = space.points if bits else np.append(space.build_grid(20_001), near)
    fault = [(2, 1), (-1, 1), (0, 3), (8, 1)][rng.integers(4)]
    return Case(*build_class(0, 1), *build_class(*fault), centre, width, grid)


def build_correlation_case(seed, channels):
    """A narrow signal in a box, whose first two channels become correlated."""
    rng, names = np.random.default_rng(seed), "xyz"[:channels]
    width, centre = 10 ** rng.uniform(-3, -0.7), rng.uniform(0.2, 0.8, channels)
    centred = [f"({name} - {middle})" for name, middle in zip(names, centre, strict=True)]
    features = [*names, *map("*".join, itertools.combinations_with_replacement(centred, 2))]
    independent, correlated = rng.normal(size=(2, 500, channels))
    correlated[:, 1] = 0.8 * correlated[:, 0] + 0.6 * correlated[:, 1]
    distributions = [Law((centre + width * z).clip(0, 1)) for z in (independent, correlated)]
    normal, fault = (
        MomentClass.matching(Box(*[UNIT] * channels), features, distribution)
        for distribution in distributions
    )
    grid = (centre + 4 * width * rng.normal(size=(50_000, channels))).clip(0, 1)
    return Case(normal, distributions[0], fault, distributions[1], centre, width, grid)
