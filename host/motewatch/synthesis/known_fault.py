"""Table selection for a test or an alarm whose normal and fault classes are both specified."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.moments import Law, MomentClass, get_preconditioner
from motewatch.tables.certificates import evaluate_features, get_code_space
from motewatch.tables.scores import UnquantizedTable

ZERO_MASS_TOLERANCE = 1e-7  # the mass that a solver may leave where the optimum has none
TARGET_EFFICIENCY = 0.98  # below this, a graded layout is tried too


@dataclass(frozen=True)
class Candidate[R]:
    """A quantized rule, and the fraction of the optimal exponent or growth that it retains."""

    rule: R
    efficiency: float


def select_table[R](
    normal: MomentClass,
    fault: MomentClass,
    coefficients: FloatArray,
    least_favourable: Law,
    build_candidate: Callable[[UnquantizedTable], Candidate[R]],
    compute_required_scores: Callable[[FloatArray], FloatArray],
) -> Candidate[R]:
    """Quantize the score log lambda.f, with a graded layout if the default one loses too much.

    A polynomial score rises on both sides of its minimum, so a table for "higher" would also fire
    on "much lower". A side on which `least_favourable` has no mass is therefore flattened, except
    where some distribution of the fault class requires it.

    Args:
        normal: The normal class, on the codes.
        fault: The fault class, on the codes.
        coefficients: The optimal lambda.
        least_favourable: The distribution at which the optimum is attained.
        build_candidate: Quantizes and evaluates a table.
        compute_required_scores: Returns the lowest scores with the same worst case as its input.
    """
    points = get_code_space(normal).points
    scores = np.log(np.maximum(evaluate_features(normal) @ coefficients, np.finfo(float).tiny))
    codes = np.searchsorted(points, least_favourable.points).clip(max=len(points) - 1)
    masses = np.bincount(codes, least_favourable.weights, len(points))
    weights = masses + compute_code_weights(fault)
    min_code, flattened = int(scores.argmin()), scores.copy()
    for side in (slice(min_code), slice(min_code + 1, None)):
        if masses[side] @ (scores[side] - scores[min_code]) < ZERO_MASS_TOLERANCE:
            flattened[side] = scores[min_code]
    default = build_candidate(UnquantizedTable(coefficients, flattened, weights))
    if default.efficiency >= TARGET_EFFICIENCY:
        return default
    required = np.minimum(compute_required_scores(scores), scores)
    graded_scores = np.maximum(flattened, required)
    graded = build_candidate(
        UnquantizedTable(coefficients, graded_scores, weights, required_scores=required)
    )
    return graded if graded.efficiency > default.efficiency else default


def compute_code_weights(moments: MomentClass) -> FloatArray:
    """Return weights with sum 1, proportional to the mass that the class can put on each code."""
    max_masses = 1 / get_preconditioner(moments).dominating_function(get_code_space(moments).points)
    return np.asarray(max_masses / max_masses.sum())


def serialize_distributions(**distributions: Law) -> dict[str, Any]:
    """Return the atoms of each distribution as JSON data."""
    serialized = {}
    for name, distribution in distributions.items():
        has_mass = distribution.weights > ZERO_MASS_TOLERANCE
        serialized[name] = {
            "points": distribution.points[has_mass].tolist(),
            "weights": distribution.weights[has_mass].tolist(),
        }
    return serialized
