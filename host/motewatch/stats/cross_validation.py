"""Cross-validation over groups, such as recordings or survey positions, and prediction bounds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from motewatch.common.array_types import BoolArray, FloatArray, IntArray

FOLD_COUNT = 3
CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class HeldOutErrors:
    """The error rate of each group while it was held out, and the bound that it should meet.

    Attributes:
        rates: The fraction of wrong decisions in each group.
        bound: The error probability that the model claims.
        window_counts: The number of decisions in each group. None weights the groups equally.
    """

    rates: FloatArray
    bound: float
    window_counts: IntArray | None = None

    @property
    def mean(self) -> float:
        return float(np.average(self.rates, weights=self.window_counts))

    @property
    def meets_bound(self) -> bool:
        """Whether mean + one standard error <= bound.

        The errors within a group are correlated, so the standard error is that of the group means.
        """
        count, counts = len(self.rates), self.window_counts
        weights = np.full(count, 1 / count) if counts is None else counts / counts.sum()
        mean = weights @ self.rates
        variance = np.sum((weights * (self.rates - mean)) ** 2) * count / (count - 1)
        return bool(mean + np.sqrt(variance) <= self.bound)


@dataclass(frozen=True)
class ValidationResult[T]:
    """A solution for a model whose noise was multiplied by `inflation`, and its held-out errors."""

    inflation: float
    solution: T
    errors: list[HeldOutErrors]

    @property
    def is_valid(self) -> bool:
        return all(errors.meets_bound for errors in self.errors)


def inflate_until_valid[T](
    inflations: Iterable[float], cross_validate: Callable[[float], tuple[T, list[HeldOutErrors]]]
) -> ValidationResult[T]:
    """Find the least noise inflation with which a model's error bounds hold on held-out groups.

    Args:
        inflations: At least one factor, in increasing order.
        cross_validate: Returns the solution and its held-out errors for a factor.

    Returns:
        The first valid result or, if none is valid, the last one.
    """
    for inflation in inflations:
        result = ValidationResult(inflation, *cross_validate(inflation))
        if result.is_valid:
            break
    return result


def build_fold_masks(group_count: int) -> list[BoolArray]:
    """Return FOLD_COUNT masks of the groups to hold out. Each group is in exactly one."""
    # A golden-ratio order, because a fixed stride would hold out whole rows of a survey's grid.
    indices = np.arange(group_count)
    order = np.argsort(indices * (np.sqrt(5) - 1) / 2 % 1)
    return [np.isin(indices, order[fold::FOLD_COUNT]) for fold in range(FOLD_COUNT)]


def compute_prediction_variance_limit(
    residual_sum_of_squares: float, group_count: int, parameter_count: int
) -> float:
    """Return an upper confidence limit on the variance of a new group about a least-squares fit.

    The limit is RSS / chi2(1 - CONFIDENCE_LEVEL; n - p) * (1 + p / n), where chi2 is the quantile
    of the chi-squared distribution and p / n is the mean leverage. It assumes normal residuals.

    Args:
        residual_sum_of_squares: RSS, in squared units of the data.
        group_count: n, the number of residuals.
        parameter_count: p, the number of fitted parameters; less than n.
    """
    quantile = chdtri(group_count - parameter_count, CONFIDENCE_LEVEL)
    return float(residual_sum_of_squares / quantile * (1 + parameter_count / group_count))
