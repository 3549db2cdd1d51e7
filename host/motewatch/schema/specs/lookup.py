"""The specs of classifiers and estimators, which both run as a look-up table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from motewatch import minimax
from motewatch.common.documents import Model
from motewatch.common.errors import InputError, prefix_errors
from motewatch.minimax.observation import MAX_WINDOW
from motewatch.schema.signal import SensorSpec
from motewatch.schema.specs.logs import Columns, LogsSpec, Sources

MAX_PARAMETER = 1e15
MAX_CURVE_POINTS = 100
MAX_NAME_LENGTH = 64
MAX_FEATURE_WINDOW = 1 << 14  # a sum of this many codes is below 2**30
Number = Annotated[float, Field(ge=-MAX_PARAMETER, le=MAX_PARAMETER)]
Pair = tuple[Number, Number]
Probability = Annotated[float, Field(gt=0, lt=1)]
Radius = Annotated[float, Field(ge=0, le=MAX_PARAMETER)]


class SetSpec(Model):
    """A parameter set: a list of numbers or of pairs, an interval, or a rectangle."""

    values: tuple[Number | Pair, ...] | None = None
    interval: Pair | None = None
    region: tuple[Pair, Pair] | None = None

    @property
    def is_specified(self) -> bool:
        return any(form is not None for form in (self.values, self.interval, self.region))

    def to_parameter_set(self) -> minimax.ParameterSet:
        """Return the set, or raise InputError unless exactly one form is specified."""
        match self.values, self.interval, self.region:
            case tuple() as values, None, None:
                return minimax.Points(values)
            case None, (low, high), None:
                return minimax.Interval(low, high)
            case None, None, (x, y):
                return minimax.Region(x, y)
        raise InputError("give one of values, interval and region")


class WindowGoal(Model):
    """The number of readings per decision."""

    window: int = Field(default=1, ge=1, le=MAX_WINDOW)


class LookupSpec(Model):
    """The keys that classifiers and estimators share."""

    sensor: SensorSpec = SensorSpec()
    model: Any = None  # a table of keys or, in Python, a `minimax.Model`
    logs: LogsSpec = LogsSpec()


class NamedSet(SetSpec):
    """A composite hypothesis, with an optional limit on its error probability."""

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    max_error: Probability | None = None

    def to_hypothesis(self) -> minimax.Hypothesis:
        with prefix_errors(f"hypothesis {self.name}"):
            return minimax.Hypothesis(self.name, self.to_parameter_set(), self.max_error)


class HypothesisSpec(NamedSet):
    """A spec's [[hypothesis]] table."""

    recordings: Sources = Field(default=(), exclude=True)
    label: str | int | None = Field(default=None, exclude=True)


class ClassifierChoices(Model):
    """The [choices] table of a classifier from recordings."""

    front_end: Literal["mean", "spread"] | None = None


class ClassifierGoal(WindowGoal):
    """The [goal] table of a classifier. Recordings allow a longer window, or select one."""

    window: int = Field(default=1, ge=1, le=MAX_FEATURE_WINDOW)
    changes_only: bool = False


class ClassifierSpec(LookupSpec):
    """A spec of kind "classifier"."""

    choices: ClassifierChoices = ClassifierChoices()
    hypothesis: tuple[HypothesisSpec, ...] = ()
    goal: ClassifierGoal = ClassifierGoal()

    @property
    def has_recordings(self) -> bool:
        return bool(self.logs.labelled or any(table.recordings for table in self.hypothesis))


class ParameterSpec(SetSpec):
    """An estimator's [parameter] table."""

    unit: str | None = Field(default=None, max_length=24)


class SurveySpec(Model):
    """Logs in which the `known` columns hold the parameter, or the position [x, y]."""

    recordings: Sources = Field(min_length=1)
    known: Columns = Field(min_length=1, max_length=2)


class EstimatorGoal(WindowGoal):
    """The [goal] table of an estimator: the error radius or the probability of exceeding it."""

    epsilon: Radius | None = None
    risk: Probability | None = None
    curve: tuple[Radius, ...] | None = Field(default=None, max_length=MAX_CURVE_POINTS)
    max_missing: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check_single_target(self) -> Self:
        if (self.epsilon is None) == (self.risk is None):
            raise ValueError("give either epsilon or risk; the other is computed")
        return self


class EstimatorSpec(LookupSpec):
    """A spec of kind "estimator"."""

    parameter: ParameterSpec = ParameterSpec()
    goal: EstimatorGoal
    survey: SurveySpec | None = None
