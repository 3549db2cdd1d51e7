"""The rule of a classifier from recordings: features, a gate for `unknown`, and a minimax table."""

from array import array
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from motewatch import minimax
from motewatch.common import units
from motewatch.common.documents import Model
from motewatch.common.errors import PromiseError
from motewatch.minimax.observation import Statistic
from motewatch.rules.classifier import ClassifierRule
from motewatch.rules.feature_pipeline import FeaturePipelineRule
from motewatch.schema.features import Code
from motewatch.schema.signal import Scale, Signal
from motewatch.schema.specs.lookup import MAX_FEATURE_WINDOW, NamedSet
from motewatch.tables.state_scores import StateScores

UNKNOWN = "unknown"


class WindowInput(Model):
    """A feature whose values are summed over each window. The rest names it in a report."""

    feature: Code
    channel: int = Field(ge=0)
    label: str = Field(max_length=40)


class FeatureClassifierRule(ClassifierRule, FeaturePipelineRule):
    """Maps each window's inputs to a cell with `scores`, and the cell to a state with `table`.

    A window of state k is outside every gate with `unknown_probabilities[k]`. Otherwise its cell
    follows `model`. An `unknown` counts as an error.
    """

    type: Literal["features"]
    window: int = Field(ge=1, le=MAX_FEATURE_WINDOW)
    inputs: tuple[WindowInput, ...]
    scores: StateScores
    unknown_probabilities: tuple[Annotated[float, Field(ge=0, lt=1)], ...]

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        """Reject a rule that would make a kernel read or write out of bounds."""
        shifts, state_count = self.block_shifts, len(self.hypotheses)
        if len(self.inputs) != self.scores.input_count:
            raise ValueError(f"inputs must have {self.scores.input_count} items, as scores do")
        if not len(self.scores.states) == len(self.unknown_probabilities) == state_count:
            raise ValueError(f"scores and unknown_probabilities must have {state_count} states")
        for item in self.inputs:
            if item.feature >= len(shifts) or not self.window >> shifts[item.feature]:
                raise ValueError(
                    f"feature {item.feature} must be below {len(shifts)}, with a block of at most"
                    f" window ({self.window})"
                )
        if self.table.statistic != (expected := build_cell_statistic(self.scores)):
            raise ValueError(f"table.statistic must be {expected}")
        return self

    def list_outcome_names(self) -> list[str]:
        return list(dict.fromkeys([*self.list_decisions(), UNKNOWN]))

    def to_minimax_table(self, signal: Signal) -> minimax.Table:
        return super().to_minimax_table(build_cell_signal(self.scores))

    def certify_metrics(self, signal: Signal) -> dict[str, Any]:
        """Certify the table on the windows inside a gate, and add the probability u of `unknown`.

        A conditional error e gives the error u + (1 - u) e.
        """
        self.check_channels(signal, [item.channel for item in self.inputs])
        pairs = list(zip(self.hypotheses, self.unknown_probabilities, strict=True))
        records = tuple(condition_limit(record, unknown) for record, unknown in pairs)
        conditional_rule = ClassifierRule(model=self.model, table=self.table, hypotheses=records)
        metrics = conditional_rule.certify_metrics(build_cell_signal(self.scores))
        errors = {record.name: u + (1 - u) * metrics["errors"][record.name] for record, u in pairs}
        risk = max(errors[record.name] for record in self.hypotheses if not record.max_error)
        unknowns = [unknown for record, unknown in pairs if not record.max_error]
        bound = max(*unknowns, min(unknowns) + (1 - min(unknowns)) * metrics["risk_lower_bound"])
        config = self.build_algorithm_config(signal)
        word_count = len(config["inputs"]) + len(config["states"]) + 6 * len(self.inputs)
        pipeline_bytes = self.count_pipeline_bytes(signal)
        return (
            metrics
            | self._build_metrics(signal, risk, bound)
            | {
                "errors": errors,
                "unknown_probabilities": {record.name: unknown for record, unknown in pairs},
                "window": self.window,
                "table_bytes": self.table.size_bytes + 2 * word_count + pipeline_bytes,
            }
        )

    def describe_guarantees(self, signal: Signal, metrics: dict[str, Any]) -> list[str]:
        unknown = units.format_upper_bound(max(self.unknown_probabilities))
        return [
            *super().describe_guarantees(signal, metrics),
            f'The errors include "{UNKNOWN}", which a recorded state gives at most {unknown} of the'
            " time.",
        ]

    def build_algorithm_config(self, signal: Signal) -> dict[str, Any]:
        words = []
        for item in self.inputs:
            block_shift = self.block_shifts[item.feature]
            count = self.window >> block_shift
            words += [item.feature, block_shift, count, compute_sum_shift(count)]
        return {
            "module": "feature_classifier",
            "class": "FeatureClassifier",
            "features": self.build_pipeline_config(signal),
            "window": self.window,
            "inputs": array("H", [len(words) + 1, *words]),
            "states": self.scores.encode_table(),
            "lookup": super().build_algorithm_config(signal),
            "unknown_outcome": self.list_outcome_names().index(UNKNOWN),
        }

    def export_rows(self, signal: Signal) -> Iterator[tuple[object, ...]]:
        names = self.list_decisions()
        nearest, runner_up, margins = (item.tolist() for item in self.scores.list_cells())
        yield "code", "value", "decision", "probability", "nearest", "runner_up"
        choices = self.to_minimax_table(signal)
        for cell, decision, probability in _list_choices(choices, len(margins)):
            if nearest[cell] != runner_up[cell] or not margins[cell]:  # the others cannot occur
                pair = names[nearest[cell]], names[runner_up[cell]]
                yield cell, margins[cell], names[decision], probability, *pair

    def _describe_observation(self, window: int) -> str:
        return "the same cells and gates"


def _list_choices(table: minimax.Table, cell_count: int) -> Iterator[tuple[int, int, float]]:
    choices = table.choices[table.edges[0].searchsorted(range(cell_count), "right")].tocoo()
    return zip(choices.row.tolist(), choices.col.tolist(), choices.data.tolist(), strict=True)


def compute_sum_shift(value_count: int) -> int:
    """Return the right shift that fits the sum of `value_count` codes in 16 bits."""
    return (value_count - 1).bit_length()


def build_cell_signal(scores: StateScores) -> Signal:
    """Return the input of the table: a signal whose codes are the cells."""
    return Signal(scale=Scale(offsets=(0,), step=1, top=scores.cell_count - 1))


def build_cell_statistic(scores: StateScores) -> Statistic:
    return Statistic(window=1, origin=0, shift=0, top=scores.cell_count - 1)


def condition_limit[T: NamedSet](state: T, unknown_probability: float) -> T:
    """Return `state` with the limit on the errors inside the gates that keeps its `max_error`."""
    if state.max_error is None:
        return state
    if unknown_probability >= state.max_error:
        raise PromiseError(
            f"hypothesis {state.name} is {UNKNOWN} with probability {unknown_probability:.4g},"
            f" which must be below its max_error ({state.max_error})"
        )
    limit = (state.max_error - unknown_probability) / (1 - unknown_probability)
    return state.model_copy(update={"max_error": limit})
