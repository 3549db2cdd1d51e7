"""The finite zero-sum game to which every problem of the paper reduces.

Nature selects a case i (a parameter value), the sensor reports a cell x with probability P[i, x],
and the rule selects decision a with probability phi[x, a]. The error probability in case i is

    r_i = sum over x and a of P[i, x] phi[x, a] loss[i, a],  with loss 0 or 1.

The risk is the maximum of r_i over the unconstrained cases, subject to the others' error limits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from motewatch.common.array_types import BoolArray, FloatArray, IntArray

PROBABILITY_DENOMINATOR = 1 << 16
"""The probabilities of a randomised decision are multiples of the reciprocal of this."""

DETERMINISTIC_RISK_RATIO = 1.02
"""A deterministic rule is preferred to a randomised one while its risk is within this factor."""

MIN_RISK = 1e-12
"""Differences of probabilities near 1 are noise below this, so no smaller risk is claimed."""

_CHUNK_CELL_COUNT = 4096  # keeps the array of cells by decisions small


@dataclass(frozen=True)
class Game:
    """A finite game. A rule for it is the sparse matrix phi, named `choices`.

    Attributes:
        probabilities: P, of shape (cases, cells).
        is_correct: Whether each decision is correct, of shape (cases, decisions).
        limits: The maximum error probability of each case. NaN, or None for all, is unconstrained.
    """

    probabilities: FloatArray
    is_correct: BoolArray
    limits: FloatArray | None = None

    @cached_property
    def is_unconstrained(self) -> BoolArray:
        """Whether each case counts towards the risk."""
        return (
            np.ones(len(self.probabilities), bool) if self.limits is None else np.isnan(self.limits)
        )

    @cached_property
    def loss_matrix(self) -> FloatArray:
        """The 0-1 loss, of shape (cases, decisions)."""
        return (~self.is_correct).astype(float)

    @cached_property
    def probabilities_by_cell(self) -> FloatArray:
        """P transposed into contiguous rows, which index much faster than columns."""
        return np.ascontiguousarray(self.probabilities.T)

    @cached_property
    def loss_by_decision(self) -> FloatArray:
        return np.ascontiguousarray(self.loss_matrix.T)

    def compute_error_limits(self, risk: float) -> FloatArray:
        """Return the maximum error of each case: its limit, or `risk` if it has none."""
        return np.where(self.is_unconstrained, risk, 0.0 if self.limits is None else self.limits)

    def compute_errors(self, choices: csr_array) -> FloatArray:
        """Return the error probability r_i of each case."""
        return np.asarray(((self.probabilities @ choices) * self.loss_matrix).sum(axis=1))

    def compute_risk(self, choices: csr_array) -> float:
        """Return the risk of the rule, which is infinite if it exceeds a limit."""
        errors = self.compute_errors(choices)
        if (errors > self.compute_error_limits(np.inf)).any():
            return np.inf
        return float(errors[self.is_unconstrained].max())

    def compute_lower_bound(self, weights: FloatArray) -> float:
        """Return a lower bound on every rule's risk: the dual of Theorems 2.1, 3.1 and 4.1.

            sum_x min_a sum_i w_i P[i, x] loss[i, a] - sum over constrained i of w_i limit_i

        Args:
            weights: w = lambda * pi, non-negative, with sum 1 over the unconstrained cases.
        """
        is_used = weights > 0
        probabilities, losses = (
            self.probabilities[is_used].T,
            weights[is_used, None] * self.loss_matrix[is_used],
        )
        bayes_risk = sum(
            (probabilities[start : start + _CHUNK_CELL_COUNT] @ losses).min(axis=1).sum()
            for start in range(0, len(probabilities), _CHUNK_CELL_COUNT)
        )
        return max(0.0, float(bayes_risk - weights @ self.compute_error_limits(0.0)))


@dataclass(frozen=True)
class Solution:
    """A rule and dual weights, with lower_bound <= the value of the game <= risk."""

    choices: csr_array
    risk: float
    weights: FloatArray
    lower_bound: float

    def is_within(self, factor: float) -> bool:
        """Return True if the risk is certified to be within `factor` of the optimum."""
        return self.risk <= factor * self.lower_bound + 2 * MIN_RISK


def build_deterministic_rule(decisions: IntArray, decision_count: int) -> csr_array:
    """Return the rule that always selects `decisions[x]` in cell x."""
    cell_count = len(decisions)
    return csr_array(
        (np.ones(cell_count), decisions, np.arange(cell_count + 1)),
        shape=(cell_count, decision_count),
    )
