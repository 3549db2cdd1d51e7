"""The choice between an estimator's two forms: a look-up table, or posterior weights."""

from collections.abc import Iterable
from typing import Any, Protocol

from motewatch import minimax
from motewatch.common.errors import InputError
from motewatch.common.progress import Progress
from motewatch.minimax.estimator import EstimationProblem
from motewatch.minimax.observation import MAX_SUM, MAX_TABLE_AXES
from motewatch.minimax.position import PositionEstimator, PositionProblem
from motewatch.minimax.position_table import PositionTable
from motewatch.minimax.posterior_table import WindowMeans
from motewatch.schema.signal import Scale, Signal
from motewatch.schema.specs.lookup import EstimatorGoal
from motewatch.tables.lookups import build_minimax_sensor

MIN_HEARD_COUNT = 3  # receivers that determine a position


class Problem(Protocol):
    """What synthesis uses of both forms. Each takes only the solutions that it returns."""

    def solve_estimator(
        self, epsilon: float | None, risk: float | None, progress: Progress
    ) -> minimax.Estimator | PositionEstimator: ...

    def refit_table(self, estimator: Any) -> minimax.SetEstimatorTable | PositionTable: ...

    def find_min_epsilon_ml(self, risk: float) -> float: ...

    def compute_risk_curve(
        self, epsilons: Iterable[float] | None, estimator: Any, progress: Progress
    ) -> minimax.RiskCurve: ...


def allows_missing(model: minimax.Model, goal: EstimatorGoal) -> bool:
    """Return True if the estimator has the form that accepts missing receivers."""
    if goal.max_missing and not goal.max_missing < model.axes:
        raise InputError(
            f"goal.max_missing must be less than the number of receivers ({model.axes}), got"
            f" {goal.max_missing}"
        )
    return model.axes > MAX_TABLE_AXES or bool(goal.max_missing)


def reserve_missing_code(signal: Signal) -> Signal:
    """Return `signal` with a code 0 below its range, which stands for a missing reading."""
    scale = signal.scale
    max_code = min(scale.top + 1, MAX_SUM)
    step = scale.step * scale.top / (max_code - 1)
    offsets = tuple(offset - step for offset in scale.offsets)
    scale = Scale(offsets=offsets, step=step, top=max_code, allows_missing=True)
    return signal.model_copy(update={"scale": scale, "adc_bits": None})


def build_problem(
    model: minimax.Model, parameters: minimax.ParameterSet, signal: Signal, goal: EstimatorGoal
) -> Problem:
    """Return the estimation problem for the form that `signal` was built for."""
    sensor = build_minimax_sensor(signal)
    if not signal.scale.allows_missing:
        return EstimationProblem.from_model(model, parameters, sensor, goal.window)
    assert isinstance(model, minimax.PathLoss)  # no other family has several axes
    max_missing = goal.max_missing
    if max_missing is None:
        max_missing = min(model.axes // 2, model.axes - MIN_HEARD_COUNT)
    return PositionProblem(WindowMeans(model, sensor, goal.window), parameters, max_missing)
