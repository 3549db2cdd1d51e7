"""The spec of an alarm or a monitor: normal behaviour, an optional fault, and the target."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.common.errors import InputError
from motewatch.schema.design import DEFAULT_TABLE_BYTES, TableBytes
from motewatch.schema.signal import FrontEndName, SensorSpec
from motewatch.schema.specs.logs import LogsSpec, Sources
from motewatch.schema.specs.moment_class import ClassSpec

# Limits of the average run length (ARL): the mean number of readings between false alarms.
MIN_ARL = 10
MAX_ARL = 1e100
REMOVED_CHOICES = {
    "feature": "each score table is now fitted to the recordings",
    "clip": "each score table is now fitted to the recordings",
    "stretch": "drift is now estimated at every time scale; `margin` allows for more",
    "dependence": "autocorrelation is now calibrated; for a higher threshold, ask for fewer alarms",
}
Duration = Annotated[units.Period, BeforeValidator(lambda text: units.parse_duration(str(text)))]


class NormalSpec(ClassSpec):
    """A spec's [normal] table: moments or recordings."""

    recordings: Sources = ()


class FaultSpec(NormalSpec):
    """A spec's [fault] table: moments, recordings, or limits on the readings."""

    above: float | None = None
    below: float | None = None

    @property
    def has_limit(self) -> bool:
        return self.above is not None or self.below is not None


class AlarmChoices(Model):
    """A spec's [choices] table, which overrides the automatic selection from recordings.

    `block` is the finest time scale in readings, and `margin` a shift in the readings' unit.
    """

    front_end: FrontEndName | Literal["none"] | None = None
    block: int | None = Field(default=None, ge=1)
    margin: float | None = Field(default=None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _reject_removed_keys(cls, data: object) -> object:
        for key, remedy in REMOVED_CHOICES.items():
            if isinstance(data, dict) and key in data:
                raise ValueError(f"{key} has no meaning in this release. Delete it: {remedy}")
        return data

    @model_validator(mode="after")
    def _check_margin(self) -> Self:
        if self.margin and self.watches_level is False:
            raise ValueError(
                f"margin ({self.margin:g}) is a shift of the level, which front_end"
                f" ({self.front_end}) ignores. Delete it: variation gets its own margin"
            )
        return self

    @property
    def watches_level(self) -> bool | None:
        """Whether `front_end` follows the level; None if it is left to the design."""
        return self.front_end in ("none", "mean") if self.front_end else None


class FalseAlarmGoal(Model):
    """The [goal] table of an alarm or a monitor."""

    false_alarms: Annotated[
        units.Period, BeforeValidator(lambda rate: units.parse_period(str(rate)))
    ]
    within: Duration | None = None  # the detection delay to meet
    learn: Duration | None = None  # from which each node estimates its own baseline
    max_table_bytes: TableBytes = DEFAULT_TABLE_BYTES

    @property
    def has_table_limit(self) -> bool:
        return "max_table_bytes" in self.model_fields_set

    def compute_target_arl(self, rate_hz: float | None) -> float:
        """Return the requested mean number of readings between false alarms."""
        target_arl = self.false_alarms.to_samples(rate_hz)
        if not MIN_ARL <= target_arl <= MAX_ARL:
            raise InputError(
                f"goal.false_alarms must be from once in {MIN_ARL} to once in {MAX_ARL:g} readings,"
                f" got once in {units.format_count(target_arl)}"
            )
        return target_arl


class ChangeDetectionSpec(Model):
    """A spec of kind "alarm" or "monitor"."""

    sensor: SensorSpec = Field(default_factory=SensorSpec)
    logs: LogsSpec = Field(default_factory=LogsSpec)
    normal: NormalSpec = Field(default_factory=NormalSpec)
    fault: FaultSpec = Field(default_factory=FaultSpec)
    goal: FalseAlarmGoal
    choices: AlarmChoices = Field(default_factory=AlarmChoices)

    @property
    def has_recordings(self) -> bool:
        return bool(self.normal.recordings or self.logs.labelled)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        fault = self.fault
        if self.has_recordings == self.normal.has_moments:
            raise ValueError("normal: give either its moments or its recordings")
        if self.has_recordings and fault.has_moments:
            raise ValueError("fault: with normal recordings, give recordings, above or below")
        if not self.has_recordings and (fault.recordings or fault.has_limit):
            raise ValueError('fault: with normal moments, give moments, such as "x" = { min = 5 }')
        if not self.has_recordings and self.model_fields_set & {"logs", "choices"}:
            raise ValueError("[logs] and [choices] apply only to a design from recordings")
        if not self.has_recordings and self.goal.within:
            raise ValueError("goal.within applies only to a design from recordings")
        if self.goal.learn and (fault.has_limit or not self.has_recordings):
            raise ValueError(
                "goal.learn needs normal recordings, and excludes fault.above and fault.below,"
                " which a node's baseline would move: flash the limit as a second design"
            )
        if fault.has_limit and (fault.recordings or self.logs.labelled):
            raise ValueError("fault: give recordings of it or a limit, not both")
        return self
