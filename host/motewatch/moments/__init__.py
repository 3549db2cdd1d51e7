"""Worst-case large deviations for moment classes, after Pandit and Meyn.

Theorem and equation numbers in this package refer to C. Pandit and S. Meyn, "Worst-Case
Large-Deviations Asymptotics with Application to Queueing and Information Theory" (preprint, 16
November 2007). Logarithms are natural, so rates and divergences are in nats.

Notation: f = (1, f_1, ..., f_n) is the feature vector, lambda.f is a linear combination of it, D
is the Kullback-Leibler divergence, and R(f, c) is the set of lambda for which lambda.f is
non-negative everywhere and has mean at most 1 under every distribution of the class.

Solvers are imported on first use. Building a class and checking its feasibility need none.
"""

from motewatch.moments.canonical import bennett, canonical_law
from motewatch.moments.classes import MomentClass
from motewatch.moments.distributions import Law, Tail
from motewatch.moments.feasibility import check_feasibility, get_preconditioner
from motewatch.moments.features import Feature
from motewatch.moments.moment_problem import Maximum
from motewatch.moments.online import Learning, learn_by_gradient, learn_by_newton
from motewatch.moments.polynomials import well_conditioned
from motewatch.moments.queues import Overflow, overflow
from motewatch.moments.robust import (
    MIN_Q,
    Growth,
    RobustTest,
    best_growth,
    robust_test,
    robust_test_for_beta,
    robust_test_for_ratio,
)
from motewatch.moments.sanov import Divergence, divergence
from motewatch.moments.spaces import Box, FiniteSet, Interval, Space
from motewatch.moments.tails import LogMgf, Rate, log_mgf, maximise, rate
from motewatch.moments.universal import (
    UniversalTest,
    largest_divergence,
    universal_test,
    universal_threshold,
)

__all__ = [
    "MIN_Q",
    "Box",
    "Divergence",
    "Feature",
    "FiniteSet",
    "Growth",
    "Interval",
    "Law",
    "Learning",
    "LogMgf",
    "Maximum",
    "MomentClass",
    "Overflow",
    "Rate",
    "RobustTest",
    "Space",
    "Tail",
    "UniversalTest",
    "bennett",
    "best_growth",
    "canonical_law",
    "check_feasibility",
    "divergence",
    "get_preconditioner",
    "largest_divergence",
    "learn_by_gradient",
    "learn_by_newton",
    "log_mgf",
    "maximise",
    "overflow",
    "rate",
    "robust_test",
    "robust_test_for_beta",
    "robust_test_for_ratio",
    "universal_test",
    "universal_threshold",
    "well_conditioned",
]
