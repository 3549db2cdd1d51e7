"""A minimax set estimator, whose decision is an epsilon-ball (Borkar et al., Theorem 4.1)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from motewatch import minimax
from motewatch.common import units
from motewatch.common.errors import PromiseError
from motewatch.minimax.sets import MAX_POINTS, contains_boxes, round_to_significant_digits
from motewatch.rules.lookup import LookupRule, PriorRecord, describe_conditions, serialize_parameter
from motewatch.schema.design import Outcomes, Rule
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import Number, ParameterSpec, Probability, Radius


class BallRule(Rule):
    """Decides which of `centres` is within `epsilon` of the parameter."""

    parameter: ParameterSpec
    epsilon: Radius
    max_risk: Probability | None = None
    centres: tuple[tuple[Number, ...], ...] = Field(min_length=1, max_length=2 * MAX_POINTS)
    prior: PriorRecord

    def list_decisions(self) -> list[Any]:
        return [serialize_parameter(centre) for centre in self.centres]

    def compute_set(self, centre: float | Sequence[float], epsilon: float) -> list[Any]:
        """Return the parameter values that an estimate leaves possible.

        Args:
            centre: An event's `decision`.
            epsilon: The same event's `epsilon`.

        Returns:
            For a scalar, the lowest and the highest value. For listed positions, those in the ball.
            For a region, the ranges of x and y in which the disc meets it.
        """
        points = self.parameter.to_parameter_set().build_grid()
        centres = np.array(centre, float).reshape(1, -1)
        if self.parameter.values:
            members = points[contains_boxes(centres, epsilon, points, points)[:, 0]].tolist()
            values = [serialize_parameter(member) for member in members]
            return values if points.shape[1] > 1 else values[:1] + values[-1:]
        ends = np.vstack([centres - epsilon, centres + epsilon]).clip(points[0], points[-1])
        ranges = [
            serialize_parameter(side) for side in round_to_significant_digits(ends).T.tolist()
        ]
        return ranges if len(ranges) > 1 else ranges[0]

    def format_distance(self, distance: float) -> str:
        """Format a distance between parameters, with the parameter's unit."""
        return f"{distance:g} {self.parameter.unit or ''}".rstrip()


class EstimatorRule(BallRule, LookupRule):
    """Looks the ball up in a table. With `reports_set`, events also carry `compute_set`."""

    reports_set: bool = False

    def to_set_estimator(self, signal: Signal) -> minimax.SetEstimatorTable:
        """Return the table with its centres and radius, or raise PromiseError if malformed."""
        if set(map(len, self.centres)) != {self.model.dimensions}:
            raise PromiseError(f"rule.centres must each have {self.model.dimensions} dimension(s)")
        return minimax.SetEstimatorTable(
            self.to_minimax_table(signal), np.array(self.centres), self.epsilon
        )

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Compute the worst-case P(|estimate - parameter| > epsilon), and a lower bound on it."""
        estimator, parameters = self.to_set_estimator(signal), self.parameter.to_parameter_set()
        self.model.check_parameters(parameters.build_grid())
        risk = estimator.find_worst_case(parameters).error
        if risk > (self.max_risk or 1):
            raise PromiseError(f"the table's risk is {risk:.4g}, above max_risk ({self.max_risk})")
        bound = estimator.compute_lower_bound(parameters, self.prior.to_prior(parameters))
        return self._build_metrics(signal, risk, bound) | {
            "epsilon": self.epsilon,
            "prior": self.prior.list_atoms(),
        }

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        radius = self.format_distance(self.epsilon)
        relation = f"more than {radius} from" if self.epsilon else "other than"
        lists_positions = self.parameter.values and self.model.dimensions > 1
        conditions = describe_conditions([self.parameter], metrics["window"], signal.rate_hz)
        return [
            f"An estimate is {relation} the true value at most"
            f" {units.format_upper_bound(metrics['risk'])} of the time, for every parameter in the"
            f" set, {conditions}",
            f"No rule that sees {self._describe_observation(metrics['window'])}"
            f"{' and outputs a listed position' if lists_positions else ''} can promise less than"
            f" {units.format_lower_bound(metrics['risk_lower_bound'])}.",
        ]

    def build_outcomes(self, signal: Signal) -> Outcomes:
        fields = {"epsilon": serialize_parameter([self.epsilon])}
        if self.parameter.unit:
            fields["unit"] = self.parameter.unit
        labels = [{"decision": centre} for centre in self.list_decisions()]
        if self.reports_set:
            for label in labels:
                label["set"] = self.compute_set(label["decision"], self.epsilon)
        return Outcomes([label | fields for label in labels])
