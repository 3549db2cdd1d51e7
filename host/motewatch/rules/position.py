"""A position estimator for many receivers, with a certificate that is checked by simulation."""

import math
from array import array
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from scipy.spatial.distance import cdist

from motewatch import minimax
from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.minimax.models import MAX_RECEIVERS
from motewatch.minimax.observation import MAX_WINDOW
from motewatch.minimax.position_lower_bound import bound_bayes_risk
from motewatch.minimax.position_risk import MAX_SAMPLE_COUNT, SIGNIFICANCE_LEVEL, Nodes
from motewatch.minimax.position_sampling import Mixture
from motewatch.minimax.position_table import MAX_GROUP_COUNT, PositionTable, list_outages
from motewatch.minimax.posterior_table import (
    MAX_ATOMS,
    MAX_COORDINATE,
    MAX_LEVEL,
    POSTERIOR_WEIGHTS,
    PosteriorTable,
    TableScales,
    WindowMeans,
)
from motewatch.minimax.sets import MAX_POINTS, find_constant_estimate, round_to_radius
from motewatch.rules import verification_cache
from motewatch.rules.estimator import BallRule
from motewatch.rules.lookup import describe_conditions, serialize_parameter
from motewatch.schema.design import Outcomes
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import Radius
from motewatch.schema.specs.model_family import ModelRecord
from motewatch.tables.lookups import Uint16, build_minimax_sensor

MAX_RADIUS = 1e6  # a board reports the radius in thousandths, as a small integer
MAX_TILE_COUNT = 2000
_BOUND_TOLERANCE = 1e-5  # absolute; single-precision sums differ between machines
_ScaledCode = Annotated[int, Field(ge=1, lt=1 << 24)]
_Level = Annotated[int, Field(ge=0, le=MAX_LEVEL)]
_Coordinate = Annotated[int, Field(ge=0, le=MAX_COORDINATE)]
_Risk = Annotated[float, Field(ge=0, le=1)]


class PosteriorTableRecord(Model):
    """A `PosteriorTable`, within the ranges in which the board's arithmetic cannot overflow."""

    receivers: tuple[tuple[_ScaledCode, _ScaledCode, _Level], ...]
    atoms: tuple[tuple[Uint16, ...], ...] = Field(min_length=1, max_length=MAX_ATOMS)
    centres: tuple[tuple[_Coordinate, _Coordinate], ...] = Field(
        min_length=1, max_length=MAX_POINTS
    )
    squared_radius: int = Field(ge=0, lt=1 << 30)
    ramp_shift: int = Field(ge=0, lt=30)

    @classmethod
    def from_posterior_table(cls, table: PosteriorTable) -> Self:
        return cls(**{name: np.asarray(getattr(table, name)).tolist() for name in cls.model_fields})

    def to_posterior_table(self) -> PosteriorTable:
        """Return the table as arrays, or raise PromiseError if an atom is malformed."""
        limits = (MAX_COORDINATE, MAX_COORDINATE, math.inf, *[MAX_LEVEL] * len(self.receivers))
        if set(map(len, self.atoms)) != {len(limits)} or (np.array(self.atoms) > limits).any():
            raise PromiseError(
                f"table.atoms must each have x and y up to {MAX_COORDINATE}, a prior cost, and"
                f" {len(self.receivers)} levels up to {MAX_LEVEL}"
            )
        receivers, atoms, centres = map(np.array, (self.receivers, self.atoms, self.centres))
        return PosteriorTable(receivers, atoms, centres, self.squared_radius, self.ramp_shift)


class PositionRule(BallRule):
    """Decides on the ball with the most posterior weight, whichever receivers are heard.

    Attributes:
        wider_radii, wider_tables: The radius and rule with 1, 2, ... groups of receivers missing.
        partners: As in `PositionTable`. It is empty if each receiver is a group.
        risk, risk_lower_bound: The claims that `certify_metrics` checks.
        sample_counts, tile_count: The size of the simulation with no receiver missing, and of its
            lattice on a region. Release 0.2.0 stored no `tile_count`, one table, and a sample count
            for each radius. Its claim is for receivers that are missing at random.
    """

    type: Literal["position"]
    model: ModelRecord
    window: int = Field(ge=1, le=MAX_WINDOW)
    table: PosteriorTableRecord
    wider_radii: tuple[Radius, ...] = Field(max_length=MAX_RECEIVERS - 1)
    risk: _Risk
    risk_lower_bound: _Risk
    sample_counts: tuple[Annotated[int, Field(ge=1, le=MAX_SAMPLE_COUNT)], ...]
    tile_count: int | None = Field(default=None, ge=1, le=MAX_TILE_COUNT)
    wider_tables: tuple[PosteriorTableRecord, ...] = Field(default=(), max_length=MAX_GROUP_COUNT)
    partners: tuple[int, ...] = Field(default=(), max_length=MAX_RECEIVERS)

    @property
    def radii(self) -> tuple[float, ...]:
        """The radius with 0, 1, ... receivers missing."""
        return self.epsilon, *self.wider_radii

    def list_decisions(self) -> list[Any]:
        """Return the centres, then that of the ball which contains the entire parameter set."""
        centre = find_constant_estimate(self.parameter.to_parameter_set())[0]
        return [*super().list_decisions(), serialize_parameter(centre.tolist())]

    def to_position_table(self, signal: Signal) -> PositionTable:
        """Return the rule as the core executes it, or raise PromiseError if it is malformed."""
        model, records = self.model, (self.table, *self.wider_tables)
        if not isinstance(model, minimax.PathLoss) or not model.receivers:
            raise PromiseError('rule.model must have family "path_loss", with receivers')
        if signal.front_end or not signal.scale.allows_missing:
            raise PromiseError("signal must have scale.allows_missing, and no front_end")
        if len(counts := {model.axes, signal.axes, len(self.table.receivers)}) > 1:
            raise PromiseError(f"model, signal and table differ in their receiver counts: {counts}")
        if any(record.receivers != self.table.receivers for record in records):
            raise PromiseError("rule.wider_tables must have the receivers of rule.table")
        centre_count = sum(len(record.centres) for record in records)
        if set(map(len, self.centres)) != {2} or len(self.centres) != centre_count:
            raise PromiseError(f"rule.centres must be {centre_count} pairs, as in the tables")
        indices = tuple(range(model.axes))
        partners = self.partners or indices
        if sorted(partners) != list(indices) or tuple(partners[k] for k in partners) != indices:
            raise PromiseError(f"rule.partners must pair {model.axes} receivers, got {partners}")
        group_count = len(list_outages(partners, 1))
        if len(self.radii) > group_count or (self.tile_count and group_count > MAX_GROUP_COUNT):
            raise PromiseError(f"{len(self.radii)} radii do not suit {group_count} receiver groups")
        if len(self.sample_counts) != (count := 1 if self.tile_count else len(self.radii)):
            raise PromiseError(f"rule.sample_counts must have {count} item(s)")
        if (radius := max(self._list_board_radii()) / 1000) > MAX_RADIUS:
            raise PromiseError(f"a radius must be at most {MAX_RADIUS:g}, got {radius:g}")
        observation = WindowMeans(model, build_minimax_sensor(signal), self.window)
        tables = tuple(record.to_posterior_table() for record in records)
        return PositionTable(observation, tables, np.array(self.centres), self.radii, partners)

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Check the claims by simulation, unless this machine has already checked these ones."""
        balls = self.to_position_table(signal)
        if self.risk > (self.max_risk or 1):
            raise PromiseError(f"rule.risk is {self.risk:.4g}, above max_risk ({self.max_risk})")
        if not verification_cache.is_verified(self, signal):
            self._check_claims(balls)
            verification_cache.mark_verified(self, signal)
        entry_count = sum(table.atoms.size + table.centres.size for table in balls.tables)
        return {
            "risk": self.risk,
            "risk_lower_bound": self.risk_lower_bound,
            "confidence_level": 1 - SIGNIFICANCE_LEVEL,
            "window": self.window,
            "table_bytes": 2 * (entry_count + POSTERIOR_WEIGHTS.size),
            "randomised": False,
            "epsilon": self.epsilon,
            "epsilon_by_missing_count": list(self.radii),
            "prior": self.prior.list_atoms(),
        }

    def _check_claims(self, balls: PositionTable) -> None:
        """Repeat the simulations of `risk` and `risk_lower_bound`, or raise PromiseError."""
        parameters = self.parameter.to_parameter_set()
        self.model.check_parameters(parameters.build_grid())
        for missing, risk in self._bound_risks(balls, parameters):
            if risk > self.risk + _BOUND_TOLERANCE:
                raise PromiseError(
                    f"with {missing} missing, the table's risk is {risk:.4g}, above rule.risk"
                    f" ({self.risk})"
                )
        prior = self.prior.to_prior(parameters)
        if not len(prior.weights):
            raise PromiseError("rule.prior has no points")
        bound = bound_bayes_risk(balls.observation, parameters, prior, self.epsilon)
        if bound < self.risk_lower_bound - _BOUND_TOLERANCE:
            raise PromiseError(
                f"the prior's Bayes risk is {bound:.4g}, below rule.risk_lower_bound"
                f" ({self.risk_lower_bound})"
            )

    def _bound_risks(
        self, balls: PositionTable, parameters: minimax.ParameterSet
    ) -> Iterator[tuple[str, float]]:
        """Yield each case of missing receivers that `risk` covers, and the bound on its risk."""
        observation, nodes = balls.observation, Nodes.from_parameters(parameters)
        if not self.tile_count:
            for missing_count, count in enumerate(self.sample_counts):
                mixture = Mixture.from_uniform_weights(observation, nodes.points, missing_count)
                (simulation,) = balls.simulate_certificate(mixture, nodes, missing_count, count)
                yield f"{missing_count} receivers", simulation.bound_risk(self.radii[missing_count])
            return
        fine_nodes = Nodes.from_parameters(parameters, self.tile_count)
        mixture = Mixture.from_min_ratio(observation, fine_nodes.points)
        (simulation,) = balls.simulate_certificate(mixture, fine_nodes, 0, *self.sample_counts)
        yield "no receiver", simulation.bound_risk(self.epsilon)
        for missing_count, radius in enumerate(self.wider_radii, 1):
            for outage in list_outages(balls.partners, missing_count):
                mixture = Mixture.from_min_ratio(observation, nodes.points, outage)
                risk = balls.simulate_outage(mixture, nodes, missing_count, radius, self.risk)[1]
                yield f"receivers {[index + 1 for index in outage]}", risk

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        conditions = describe_conditions([self.parameter], self.window, signal.rate_hz)
        radii = ", ".join(map(self.format_distance, self.wider_radii))
        counts = ", ".join(str(count) for count in range(1, len(self.radii)))
        partial = f"With {counts} missing, whichever they are, the same risk holds at {radii}"
        if not self.tile_count:
            partial = (
                f"With {counts} missing at random, the same risk holds at {radii}; design it again"
                " to cover a receiver that stays dead"
            )
        partial = f"{partial}. With more" if radii else "With any missing"
        return [
            f"With all {signal.axes} receivers heard, an estimate is more than"
            f" {self.format_distance(self.epsilon)} from the true position at most"
            f" {units.format_upper_bound(self.risk)} of the time, for every position in the set,"
            f" {conditions}",
            f"{partial}, the estimate is the entire set. Each estimate carries its own radius.",
            "No rule that sees every receiver's mean reading"
            f"{' and outputs a listed position' if self.parameter.values else ''} can promise less"
            f" than {units.format_lower_bound(self.risk_lower_bound)}.",
            f"Each of these is a {metrics['confidence_level']:.1%} confidence bound, from a"
            " simulation of the model.",
        ]

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        balls = self.to_position_table(signal)
        first, *others = (
            {
                "atoms": array("H", table.atoms.ravel().tolist()),
                "centres": array("H", table.centres.ravel().tolist()),
                "squared_radius": table.squared_radius,
                "ramp_shift": table.ramp_shift,
            }
            for table in balls.tables
        )
        optional = {"wider_tables": others, "partners": list(self.partners)}
        return {  # the order of the keys enters the hash
            "module": "position",
            "class": "PositionEstimator",
            "window": self.window,
            "min_count": balls.observation.min_count,
            "receivers": balls.tables[0].receivers.tolist(),
            "radii": self._list_board_radii(),
            "atoms": first["atoms"],
            "centres": first["centres"],
            "weights": array("H", POSTERIOR_WEIGHTS.tolist()),
            **first,
            **{key: value for key, value in optional.items() if value},
        }

    def build_outcomes(self, signal: Signal) -> Outcomes:
        fields = {"unit": self.parameter.unit} if self.parameter.unit else {}
        labels = [{"decision": centre} | fields for centre in self.list_decisions()]
        return Outcomes(labels, metric_name="epsilon")

    def export_rows(self, signal: Signal) -> Iterator[tuple[object, ...]]:
        """Yield a header, then each atom's position, prior cost and expected levels."""
        yield "x", "y", "prior_cost", *(f"level{axis + 1}" for axis in range(signal.axes))
        balls, grid = self.to_position_table(signal), self.parameter.to_parameter_set().build_grid()
        scales = TableScales.from_positions(balls.observation, grid)
        points = round_to_radius(scales.locate_atoms(balls.tables[0]), 1000 * scales.unit)
        if self.parameter.values:
            points = grid[cdist(points, grid).argmin(axis=1)]
        for point, atom in zip(points.tolist(), self.table.atoms, strict=True):
            yield *point, *atom[2:]

    def _list_board_radii(self) -> list[int]:
        """Return `radii`, then the radius of the entire set, rounded up to thousandths."""
        radii = *self.radii, find_constant_estimate(self.parameter.to_parameter_set())[1]
        return [math.ceil(Decimal(repr(radius)) * 1000) for radius in radii]
