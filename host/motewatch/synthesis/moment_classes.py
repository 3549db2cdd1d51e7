"""Conversion of a spec's moments to a feasible `MomentClass`."""

from pathlib import Path

import numpy as np

from motewatch.common.documents import read_toml, validate_document
from motewatch.common.errors import InputError, prefix_errors
from motewatch.moments import Box, FiniteSet, Interval, MomentClass, Space, check_feasibility
from motewatch.schema.specs.moment_class import BoundSpec, ClassSpec, SpaceSpec


def build_moment_class(spec: ClassSpec, space: Space, key: str) -> MomentClass:
    """Return the class on `space`, or raise InputError under `key` if it has no distribution."""
    with prefix_errors(f"{key}.{'moments' if spec.hull is None else 'hull'}"):
        if spec.features is not None and spec.hull is not None:
            moments = MomentClass.hull(space, spec.features, spec.hull)
        elif spec.moments:
            bounds = {feature: (bound.min, bound.max) for feature, bound in spec.moments.items()}
            moments = MomentClass.of(space, bounds)
        else:
            raise InputError('give at least one moment, such as "x" = 0.5')
        check_feasibility(moments)
    return moments


def read_moment_class(path: str | Path) -> MomentClass:
    """Return a spec file's normal class: on its codes if it has `bits`, else on its whole range."""
    data = read_toml(Path(path))
    with prefix_errors(path):
        spec = validate_document(BoundSpec, data)
        with prefix_errors("sensor"):
            space = _build_space(spec.sensor)
        return build_moment_class(spec.normal, space, "normal")


def _build_space(spec: SpaceSpec) -> Space:
    if spec.values is not None:
        return FiniteSet(spec.values)
    if spec.range is None:
        raise InputError("give the range of the readings, or list their values")
    sides = np.array(spec.range)
    if sides.ndim > 1:
        return Box(*map(tuple, sides.tolist()))
    interval = Interval(*sides.tolist())
    return FiniteSet(interval.build_grid(1 << spec.bits)) if spec.bits else interval
