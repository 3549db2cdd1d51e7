"""The base class of classifiers and estimators: a model and a look-up table of decisions."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from motewatch import minimax
from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.minimax.game import MIN_RISK
from motewatch.minimax.sets import MAX_POINTS
from motewatch.schema.design import Rule
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import Number, SetSpec
from motewatch.schema.specs.model_family import ModelRecord
from motewatch.tables.lookups import LookupTable


class PriorRecord(Model):
    """A prior on the parameters. Its Bayes risk certifies a lower bound on the minimax risk."""

    points: tuple[tuple[Number, ...], ...] = Field(max_length=4 * MAX_POINTS)
    weights: tuple[Annotated[float, Field(gt=0, le=1)], ...]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.points) != len(self.weights) or len(set(map(len, self.points))) > 1:
            raise ValueError("points must have equal dimensions, and one item of weights each")
        return self

    @classmethod
    def from_prior(cls, prior: minimax.Prior) -> Self:
        return cls(points=prior.points.tolist(), weights=prior.weights.tolist())

    def to_prior(self, parameters: minimax.ParameterSet) -> minimax.Prior:
        """Return the normalized prior, or raise PromiseError if it leaves `parameters`."""
        dimensions = parameters.build_grid().shape[1]
        if self.points and len(self.points[0]) != dimensions:
            raise PromiseError(
                f"prior.points must have {dimensions} dimension(s), got {len(self.points[0])}"
            )
        points, weights = np.reshape(self.points, (-1, dimensions)), np.array(self.weights)
        if not parameters.contains_points(points).all():
            raise PromiseError("prior.points has a point outside the set of parameters")
        return minimax.Prior(points, weights / (weights.sum() or 1))

    def list_atoms(self, total_weight: float = 1.0) -> list[dict[str, Any]]:
        """Return the points and their weights, times `total_weight`, as JSON data."""
        return [
            {"parameter": serialize_parameter(point), "weight": total_weight * weight}
            for point, weight in zip(self.points, self.weights, strict=True)
        ]


class LookupRule(Rule):
    """Maps the sum of each window of feature codes to a decision."""

    model: ModelRecord
    table: LookupTable

    @abstractmethod
    def list_decisions(self) -> list[Any]:
        """Return the decision that each of the table's decision indices stands for."""

    def to_minimax_table(self, signal: Signal) -> minimax.Table:
        """Return the table as the core executes it, or raise PromiseError if it is malformed."""
        return self.table.to_minimax_table(self.model, signal, len(self.list_decisions()))

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        return self.table.build_step_config(len(self.list_decisions()))

    def export_rows(self, signal: Signal) -> Iterator[tuple[object, ...]]:
        return self.table.export_rows(signal, self.list_decisions())

    def _build_metrics(self, signal: Signal, risk: float, lower_bound: float) -> dict[str, Any]:
        """Return the common metrics, with both bounds rounded outwards to MIN_RISK."""
        return {
            "risk": round(math.ceil(risk / MIN_RISK) * MIN_RISK, 12),
            "risk_lower_bound": round(lower_bound // MIN_RISK * MIN_RISK, 12),
            "window": self.table.statistic.window * signal.block,
            "table_bytes": self.table.size_bytes,
            "randomised": self.table.randomized_cell_count > 0,
        }

    def _describe_observation(self, window: int) -> str:
        """Name the input of the competing rules that the lower bound covers."""
        if len(self.table.edges) > 1:
            bin_counts = (str(len(edges) + 1) for edges in self.table.edges)
            return f"the same {' by '.join(bin_counts)} bins"
        return "the same reading" if window == 1 else "the same sum"


def describe_conditions(sets: Sequence[SetSpec], window: int, rate_hz: float | None) -> str:
    """Format the assumptions of a worst case over `sets`, and the length of a decision."""
    is_finite = all(parameter_set.values for parameter_set in sets)
    smoothness = "" if is_finite else " and is smooth between the evaluated points"
    duration = units.format_readings(window, rate_hz)
    return f"if the model holds{smoothness}. Each decision takes {duration}."


def serialize_parameter(point: Sequence[float]) -> Any:
    """Return a parameter as a JSON number or [x, y], with integral values as integers."""
    numbers = [int(number) if number == int(number) else number for number in point]
    return numbers[0] if len(numbers) == 1 else numbers
