"""A moment class as a spec writes it: a set of distributions with constrained feature means."""

from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from motewatch.common.documents import Model
from motewatch.schema.signal import MAX_BITS

FeatureKey = str | Callable[..., Any]


class Bounds(Model):
    """The interval of one moment. None is an open side."""

    min: float | None = None
    max: float | None = None


def _convert_to_bounds(value: object) -> object:
    if isinstance(value, dict | Bounds):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        raise ValueError(
            f"a moment is a number, or bounds like {{ min = 0.1, max = 0.2 }}; got {value!r:.40}"
        )
    return {"min": value, "max": value}


class ClassSpec(Model):
    """Either `moments`, each a number or bounds, or the convex `hull` of vectors of `features`."""

    moments: dict[FeatureKey, Annotated[Bounds, BeforeValidator(_convert_to_bounds)]] | None = None
    features: tuple[FeatureKey, ...] | None = None
    hull: tuple[tuple[float, ...], ...] | None = None

    @model_validator(mode="after")
    def _check_single_form(self) -> Self:
        if (self.features is None) != (self.hull is None):
            raise ValueError("give both features and hull, or neither")
        if self.moments is not None and self.hull is not None:
            raise ValueError("give moments or a hull, not both")
        if self.features and any(len(row) != len(self.features) for row in self.hull or ()):
            raise ValueError(f"each row of hull needs {len(self.features)} moments")
        return self

    @property
    def has_moments(self) -> bool:
        return self.moments is not None or self.hull is not None


class SpaceSpec(Model):
    """The keys of a [sensor] table that define the set of possible readings."""

    model_config = ConfigDict(extra="ignore")
    range: tuple[float, float] | tuple[tuple[float, float], ...] | None = None
    bits: int | None = Field(default=None, ge=1, le=MAX_BITS)
    values: tuple[float, ...] | None = None


class BoundSpec(Model):
    """The input of `motewatch bound`. Other keys are ignored, so a design's spec is accepted."""

    model_config = ConfigDict(extra="ignore")
    sensor: SpaceSpec
    normal: ClassSpec
