"""Feasibility of a moment class, and the diagnosis of an infeasible one."""

import numpy as np

from motewatch.common.errors import InputError
from motewatch.moments.classes import MomentClass
from motewatch.moments.exchange import WorkingSet
from motewatch.moments.features import evaluate_feature, get_feature_name
from motewatch.moments.moment_problem import maximise_on_working_set
from motewatch.moments.preconditioner import Preconditioner, compute_preconditioner


def check_feasibility(moment_class: MomentClass) -> None:
    """Raise `InputError`, naming the conflicting moments, if no distribution is in the class."""
    get_preconditioner(moment_class)


def get_preconditioner(moment_class: MomentClass) -> Preconditioner:
    """Return the preconditioner of `moment_class`, which is computed on the first call.

    Raises:
        InputError: No distribution has these moments. The message names a minimal conflicting
            subset of them, and the bound that it implies.
    """
    if "preconditioner" not in moment_class.solver_cache:
        moment_class.solver_cache["preconditioner"] = compute_preconditioner(moment_class)
    preconditioner: Preconditioner | None = moment_class.solver_cache["preconditioner"]
    if preconditioner is not None:
        return preconditioner
    all_indices = list(range(len(moment_class.features)))
    # Deletion filter: drop each moment that the conflict does not need, the last first.
    conflict = all_indices
    for index in reversed(all_indices):
        remaining = [other for other in conflict if other != index]
        if remaining and compute_preconditioner(_select_features(moment_class, remaining)) is None:
            conflict = remaining
    raise InputError(_format_conflict(moment_class, conflict[:-1], conflict[-1]))


def _select_features(moment_class: MomentClass, indices: list[int]) -> MomentClass:
    """Return the class that constrains only the features at `indices`."""
    features = [moment_class.features[index] for index in indices]
    bounds = moment_class.lower[indices], moment_class.upper[indices]
    return MomentClass.hull(
        moment_class.space, features, moment_class.vertices[:, indices], *bounds
    )


def _format_conflict(
    moment_class: MomentClass, other_indices: list[int], conflict_index: int
) -> str:
    """Format the bound that the features at `other_indices` imply for that at `conflict_index`."""
    feature = moment_class.features[conflict_index]
    names = ["a mean" if f == "x" else get_feature_name(f) for f in moment_class.features]
    lows, highs = moment_class.moment_ranges
    relaxed_class = (
        _select_features(moment_class, other_indices)
        if other_indices
        else MomentClass.of(moment_class.space, {"1": (0, None)})
    )

    def compute_extreme_mean(sign: int) -> float:
        working_set = WorkingSet(get_preconditioner(relaxed_class))
        return maximise_on_working_set(
            working_set, relaxed_class, lambda x: sign * evaluate_feature(feature, x)
        ).law.mean(feature)

    constraints = [_format_constraint(names[i], lows[i], highs[i]) for i in other_indices]
    subject = " with ".join(constraints) or "the range of the readings"
    if (limit := compute_extreme_mean(1)) < lows[conflict_index]:
        side, specified = "most", lows[conflict_index]
    elif (limit := compute_extreme_mean(-1)) > highs[conflict_index]:
        side, specified = "least", highs[conflict_index]
    else:
        conflict = [moment_class.features[i] for i in (*other_indices, conflict_index)]
        listed = ", ".join(map(get_feature_name, conflict))
        return f"no distribution has moments in the convex hull of the vertices: check {listed}"
    # Use enough digits to show the difference, and round solver noise to 0.
    digits = next((d for d in range(6, 17) if f"{limit:.{d}g}" != f"{specified:.{d}g}"), 17)
    limit = 0.0 if abs(limit) < 1e-9 * abs(specified) else limit
    name = names[conflict_index]
    return f"{subject} needs {name} of at {side} {limit:.{digits}g}, got {specified:.{digits}g}"


def _format_constraint(name: str, low: float, high: float) -> str:
    """Format the constraint on one moment."""
    if low == high:
        return f"{name} of {low:.10g}"
    if np.isinf(low):
        return f"{name} of at most {high:.10g}"
    if np.isinf(high):
        return f"{name} of at least {low:.10g}"
    return f"{name} from {low:.10g} to {high:.10g}"
