"""What a node needs to learn its own baseline, as a design file holds it.

`motewatch_core.baseline_estimator` uses it. Means and ratios have FRACTION_BITS fractional bits.
"""

from typing import Annotated, Self

from pydantic import Field, model_validator

from motewatch.common.documents import Model
from motewatch.schema.features import Code
from motewatch_core.baseline_estimator import FRACTION_BITS, PART_COUNT

MAX_LEARNING_ROWS = 1 << 28
MAX_PROFILE_COUNT = 8
FixedPoint = Annotated[int, Field(ge=0, le=1 << (16 + FRACTION_BITS))]


class ChannelReference(Model):
    """A channel in the design's recordings, and the limits of an acceptable learning period.

    Attributes:
        mean: its mean code; 0 for a digital input, whose offset is not learned.
        change: its mean absolute difference at `lag` samples; 0 if its gain is not learned.
        mean_limits: of a unit's mean code.
        max_range: of the means of the stages, at the design's gain; 0 for no limit.
        max_change_ratio: between `change` in the initial stage and in the rest.
        run_limit: this many equal codes in a row are a stuck sensor; 0 for no limit.
    """

    mean: FixedPoint
    change: FixedPoint
    lag: int = Field(ge=1, le=MAX_LEARNING_ROWS)
    mean_limits: tuple[FixedPoint, FixedPoint]
    max_range: FixedPoint
    max_change_ratio: FixedPoint
    run_limit: int = Field(ge=0, le=MAX_LEARNING_ROWS)


class BaselineModel(Model):
    """A learning period of `initial_rows` samples and PART_COUNT parts of `part_rows`.

    Attributes:
        features: the learned features, which are logarithms of amplitudes.
        signature_count: the first this many of them select a profile, and judge the period.
        axis_count: the last this many are of single axes, and hold only in the learned mode.
        profiles: the means of `features` in each operating mode, and then the mean absolute
            changes of those of single axes.
        max_scatter: the limit of the signature's mean interquartile range over the parts.
    """

    initial_rows: int = Field(ge=2, le=MAX_LEARNING_ROWS)
    part_rows: int = Field(ge=1, le=MAX_LEARNING_ROWS // PART_COUNT)
    channels: tuple[ChannelReference, ...] = Field(min_length=1)
    features: tuple[Code, ...]
    signature_count: int = Field(ge=0)
    axis_count: int = Field(ge=0)
    profiles: tuple[tuple[Code, ...], ...] = Field(min_length=1, max_length=MAX_PROFILE_COUNT)
    max_scatter: Code

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        count = len(self.features)
        if any(len(profile) != count + self.axis_count for profile in self.profiles):
            raise ValueError(f"each profile must have {count + self.axis_count} items")
        if self.signature_count + self.axis_count > count:
            raise ValueError(f"signature_count + axis_count must be at most {count}")
        return self

    @property
    def axis_features(self) -> tuple[int, ...]:
        return self.features[len(self.features) - self.axis_count :]

    @property
    def row_count(self) -> int:
        """The samples in a learning period."""
        return self.initial_rows + PART_COUNT * self.part_rows
