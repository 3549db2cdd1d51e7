"""The spec of a hypothesis test on fixed-length windows."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from motewatch.common.documents import Model
from motewatch.schema.design import DEFAULT_TABLE_BYTES, TableBytes
from motewatch.schema.signal import SensorSpec
from motewatch.schema.specs.change_detection import AlarmChoices, NormalSpec
from motewatch.schema.specs.logs import LogsSpec

MAX_WINDOW = 1_000_000
NOMINAL_FALSE_ALARM_PROBABILITY = 1e-6
ErrorProbability = Annotated[float, Field(ge=1e-300, lt=1)]


class WindowTestGoal(Model):
    """The [goal] table of a test. Any two of the first three keys determine the third."""

    window: int | None = Field(default=None, ge=1, le=MAX_WINDOW)
    false_alarm_probability: ErrorProbability | None = None
    miss_probability: ErrorProbability | None = None
    max_table_bytes: TableBytes = DEFAULT_TABLE_BYTES

    @model_validator(mode="after")
    def _check_two_specified(self) -> Self:
        if [self.window, self.false_alarm_probability, self.miss_probability].count(None) > 1:
            raise ValueError("give two of window, false_alarm_probability and miss_probability")
        return self

    @property
    def false_alarm_nats(self) -> float:
        """-log(false_alarm_probability), or 0 if it is unspecified."""
        return -math.log(self.false_alarm_probability or 1)

    @property
    def design_false_alarm_probability(self) -> float:
        """The probability that sets the drift margin of a design from recordings."""
        return self.false_alarm_probability or NOMINAL_FALSE_ALARM_PROBABILITY

    @property
    def miss_nats(self) -> float:
        """-log(miss_probability), or 0 if it is unspecified."""
        return -math.log(self.miss_probability or 1)


class WindowTestSpec(Model):
    """A spec of kind "test"."""

    sensor: SensorSpec = Field(default_factory=SensorSpec)
    logs: LogsSpec = Field(default_factory=LogsSpec)
    normal: NormalSpec = Field(default_factory=NormalSpec)
    fault: NormalSpec | None = None
    goal: WindowTestGoal
    choices: AlarmChoices = Field(default_factory=AlarmChoices)

    @property
    def is_recorded(self) -> bool:
        return bool(self.normal.recordings or self.logs.labelled)

    @property
    def has_fault(self) -> bool:
        return self.fault is not None or bool(self.logs.labelled)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.is_recorded == self.normal.has_moments:
            raise ValueError("normal: give either its moments or its recordings")
        if self.fault and (self.fault.has_moments if self.is_recorded else self.fault.recordings):
            raise ValueError("fault: give moments if normal has moments, and otherwise recordings")
        if not self.is_recorded and self.model_fields_set & {"logs", "choices"}:
            raise ValueError("[logs] and [choices] apply only to a design from recordings")
        if not self.has_fault and self.goal.miss_probability:
            raise ValueError(
                "goal: with no [fault] there is no miss to bound; give window and"
                " false_alarm_probability alone"
            )
        return self
