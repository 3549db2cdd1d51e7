"""The steps of synthesis that classifiers and estimators share."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from motewatch import minimax
from motewatch.common import units
from motewatch.common.array_types import FloatArray
from motewatch.common.errors import PromiseError, prefix_errors
from motewatch.minimax.game import MIN_RISK
from motewatch.minimax.observation import MAX_SUM
from motewatch.rules.lookup import LookupRule
from motewatch.schema.signal import Scale, SensorSpec, Signal
from motewatch.schema.specs.lookup import LookupSpec
from motewatch.schema.specs.model_family import FAMILY_NAMES, parse_model
from motewatch.tables.lookups import build_minimax_sensor

if TYPE_CHECKING:
    from motewatch.recordings.logs import Log

MAX_DESCRIBED_LOGS = 3
MAX_TABULATION_RATIO = 1.005  # of the error under a model's code to that under its stored table


def build_signal_and_model(
    spec: LookupSpec, window: int, parameters: FloatArray
) -> tuple[Signal, minimax.Model]:
    """Return the signal, and the model, tabulated at `parameters` if it is Python code."""
    with prefix_errors("model"):
        model = parse_model(spec.model)
    signal = _build_signal(spec.sensor, model, window)
    if get_python_model(spec):
        model = minimax.Tabulated.from_model(model, build_minimax_sensor(signal), parameters)
    return signal, model


def get_python_model(spec: LookupSpec) -> minimax.Model | None:
    """Return the spec's model if it is Python code, which a design file cannot store."""
    is_code = isinstance(spec.model, minimax.Model) and type(spec.model) not in FAMILY_NAMES
    return spec.model if is_code else None


def check_tabulation(tabulated_error: float, exact_error: float) -> None:
    """Raise PromiseError if a tabulated model understates the error under its Python code."""
    if exact_error > tabulated_error * MAX_TABULATION_RATIO + MIN_RISK:
        raise PromiseError(
            f"model is too irregular to tabulate: its table gives an error of {tabulated_error:.4g}"
            f' and its code {exact_error:.4g}. Use family = "scipy", or list parameter values'
        )


def describe_tabulation(exact_risk: float) -> str:
    return (
        "The model is Python code, so the design stores its probabilities as numbers. Under the"
        f" code itself the same table has a risk of {units.format_percent(exact_risk)}."
    )


def describe_table(rule: LookupRule) -> list[str]:
    """Describe a table's folding and randomization, if it has any."""
    sentences = []
    if rule.model.fold is not None:
        sentences.append(f"The board sums the distances of readings from {rule.model.fold:g}.")
    if count := rule.table.randomized_cell_count:
        sentences.append(
            f"{count} of the table's {len(rule.table.cells)} cells decide at random, because fixed"
            " decisions would have a higher risk. The generator is seeded, so a replay repeats"
            " them."
        )
    return sentences


def describe_skipped_rows(logs: Sequence[Log]) -> list[str]:
    """Describe the skipped rows of the first MAX_DESCRIBED_LOGS logs that have any."""
    sentences = [f"{log.path.name}: {log.left_out}." for log in logs if log.left_out]
    return sentences[:MAX_DESCRIBED_LOGS]


def _build_signal(sensor: SensorSpec, model: minimax.Model, window: int) -> Signal:
    if isinstance(model, minimax.Binomial) and sensor.range is None:
        sensor = sensor.model_copy(update={"range": (0, model.trials)})
    signal = sensor.build_signal(model.axes)
    if not model.counts_events or (sensor.bits and window == 1) or sensor.range is None:
        return signal
    # One code per count: the board needs no floats, and no count falls between two codes.
    low, high = math.floor(sensor.range[0]), math.ceil(sensor.range[1])
    step = math.ceil((high - low) / MAX_SUM)
    scale = Scale(offsets=(low,), step=step, top=(high - low) // step)
    return signal.model_copy(update={"scale": scale, "adc_bits": None})
