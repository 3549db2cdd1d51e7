"""A minimax classifier of composite hypotheses (Borkar et al., Theorems 2.1 and 3.1)."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from motewatch import minimax
from motewatch.common import units
from motewatch.common.errors import PromiseError
from motewatch.minimax.classifier import (
    check_hypotheses,
    compute_lower_bound,
    compute_risk,
    compute_worst_case_errors,
)
from motewatch.rules.lookup import LookupRule, PriorRecord, describe_conditions
from motewatch.schema.design import Outcomes
from motewatch.schema.signal import Signal
from motewatch.schema.specs.lookup import NamedSet
from motewatch.tables.lookups import LookupTable


class HypothesisRecord(NamedSet):
    """A hypothesis with its Lagrange multiplier and prior, which certify the lower bound."""

    multiplier: float = Field(ge=0)
    prior: PriorRecord


class ClassifierRule(LookupRule):
    """Decides the name of one of `hypotheses` for each window.

    If `changes_only`, a decision is reported only if it is the first, or differs from the last.
    """

    hypotheses: tuple[HypothesisRecord, ...]
    changes_only: bool = Field(default=False, exclude_if=lambda is_set: not is_set)

    def list_decisions(self) -> list[Any]:
        return [record.name for record in self.hypotheses]

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Compute each hypothesis's worst-case error, and a lower bound from the priors."""
        records = self.hypotheses
        hypotheses = [record.to_hypothesis() for record in records]
        check_hypotheses(hypotheses)
        table = self.to_minimax_table(signal)
        errors = compute_worst_case_errors(table, hypotheses)
        for record in records:
            if (error := errors[record.name].error) > (record.max_error or 1):
                raise PromiseError(
                    f"hypothesis {record.name} is missed with probability {error:.4g}, above its"
                    f" max_error ({record.max_error})"
                )
        multipliers = {record.name: record.multiplier for record in records}
        priors = {
            record.name: record.prior.to_prior(record.to_parameter_set()) for record in records
        }
        bound = compute_lower_bound(table, hypotheses, multipliers, priors)
        multiplier_sum = sum(multipliers.values()) or 1
        return self._build_metrics(signal, compute_risk(errors, hypotheses), bound) | {
            "errors": {name: worst_case.error for name, worst_case in errors.items()},
            "multipliers": multipliers,
            "priors": {record.name: record.prior.list_atoms() for record in records},
            "prior": [
                {"hypothesis": record.name} | atom
                for record in records
                for atom in record.prior.list_atoms(record.multiplier / multiplier_sum)
            ],
        }

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        sentences = []
        for record in self.hypotheses:
            error = units.format_upper_bound(metrics["errors"][record.name])
            limit = record.max_error and f" (its limit is {units.format_percent(record.max_error)})"
            sentences.append(
                f'"{record.name}" is misclassified at most {error} of the time{limit or ""}.'
            )
        has_limits = any(record.max_error for record in self.hypotheses)
        conditions = describe_conditions(self.hypotheses, metrics["window"], signal.rate_hz)
        return [
            *sentences,
            f"That is for every parameter of each hypothesis, {conditions}",
            f"No rule that sees {self._describe_observation(metrics['window'])}"
            f"{' and keeps the limits' if has_limits else ''} can promise"
            f" {'the rest' if has_limits else 'all of them'} less than"
            f" {units.format_lower_bound(metrics['risk_lower_bound'])}.",
        ]

    def list_outcome_names(self) -> list[str]:
        """Return every value of an event's `decision`, by outcome index."""
        return self.list_decisions()

    def build_algorithm_config(self, signal: Signal) -> dict[str, Any]:
        """Return the settings of the core algorithm that decides on every window."""
        return super().build_step_config(signal)

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        config = self.build_algorithm_config(signal)
        if self.changes_only:
            return {"module": "change_filter", "class": "ChangeFilter", "algorithm": config}
        return config

    def build_outcomes(self, signal: Signal) -> Outcomes:
        labels = [{"decision": name} for name in self.list_outcome_names()]
        return Outcomes(labels, urgent_count=len(labels) * self.changes_only)  # never repeated


def build_rule_fields(sets: Sequence[NamedSet], solution: minimax.Classifier) -> dict[str, Any]:
    """Return the `model`, `table` and `hypotheses` of the rule for a solution."""
    records = tuple(
        HypothesisRecord(
            **named_set.model_dump(),
            multiplier=solution.multipliers[named_set.name],
            prior=PriorRecord.from_prior(solution.priors[named_set.name]),
        )
        for named_set in sets
    )
    table = LookupTable.from_minimax_table(solution.table)
    return {"model": solution.table.observation.model, "table": table, "hypotheses": records}
