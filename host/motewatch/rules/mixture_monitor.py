"""A monitor that the board runs in integers. `motewatch_core.mixture` has the algorithm."""

import math
from array import array
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from motewatch.rules.change_detection import CusumRule
from motewatch.schema.design import Outcomes
from motewatch.schema.features import MAX_CODE
from motewatch.schema.signal import Signal
from motewatch.tables.layout import Layout
from motewatch.tables.scores import ENTRY_BYTES, MAX_ENTRY

COUNTS_PER_NAT = 4096
UNIT_RATIO = 256
MAX_THRESHOLD_NATS = 100_000  # keeps the statistic below 2**30 counts
MAX_PENALTY_NATS = 6  # above any score
DISTANCE_LIMIT_FACTOR = 8  # times the mean distance; bounds an outlier's part in the direction
MANTISSAS = range(128, 256)
LOGARITHMS = [math.floor(COUNTS_PER_NAT * math.log(mantissa / 128)) for mantissa in MANTISSAS]
RECIPROCALS = [(1 << 21) // (mantissa + 1) for mantissa in MANTISSAS]


class MixtureMonitorRule(CusumRule):
    """One CUSUM on a mixture of tables with a common layout, whose weights adapt online.

    Attributes:
        center: The code in the middle of normal operation.
        mean_distance: The mean distance of a normal code from `center`.
        threshold_inflation: The factor by which autocorrelation has raised the threshold. It does
            not count towards the stated average run length.
        penalty_nats: Subtracted from each score, to cancel what the weights gain by following
            the slow variation of a normal signal.
    """

    is_parallel: ClassVar[bool] = False

    type: Literal["mixture"]
    center: int = Field(ge=0, le=MAX_CODE)
    mean_distance: int = Field(ge=1, le=MAX_CODE)
    threshold_inflation: float = Field(default=1.0, ge=1)
    penalty_nats: float = Field(default=0.0, ge=0, le=MAX_PENALTY_NATS)

    @model_validator(mode="after")
    def _check_board_limits(self) -> Self:
        first = self.tables[0]
        if not isinstance(first.layout, Layout) or any(
            table.layout != first.layout or len(table.entries) != len(first.entries)
            for table in self.tables
        ):
            raise ValueError("tables must all have the same length and two-level layout")
        if self.threshold_nats > MAX_THRESHOLD_NATS:
            raise ValueError(
                f"threshold must be at most {MAX_THRESHOLD_NATS} nats, got {self.threshold_nats:g}"
            )
        return self

    @property
    def lorden_threshold_nats(self) -> float:
        return self.threshold_nats / self.threshold_inflation

    @property
    def table_bytes(self) -> int:
        """The size of the ratios, and of the logarithms and reciprocals that replace floats."""
        return super().table_bytes + ENTRY_BYTES * (len(LOGARITHMS) + len(RECIPROCALS))

    def build_step_config(self, signal: Signal) -> dict[str, Any]:
        counts = np.array([np.subtract(table.entries, table.bias) for table in self.tables])
        with np.errstate(over="ignore"):
            ratios = np.floor(UNIT_RATIO * np.exp(self.nats_per_count * counts)).clip(max=MAX_ENTRY)
        has_scale = not signal.is_spread_sensitive  # or else a shift is already a change of scale
        can_narrow = has_scale and any(table.direction == "narrower" for table in self.tables)
        return {
            "module": "mixture",
            "class": "MixtureMonitor",
            "table": array("H", LOGARITHMS + RECIPROCALS + ratios.T.astype(int).ravel().tolist()),
            "table_count": len(self.tables),
            "layout": self.tables[0].layout.build_config()["layout"],
            "threshold": math.ceil(COUNTS_PER_NAT * self.threshold_nats),
            "penalty": math.ceil(COUNTS_PER_NAT * self.penalty_nats),
            "center": self.center,
            "distance_limit": min(DISTANCE_LIMIT_FACTOR * self.mean_distance, MAX_CODE),
            "min_distance": self.mean_distance if can_narrow else 0,
            "max_distance": self.mean_distance if has_scale else MAX_CODE,
        }

    def build_outcomes(self, signal: Signal) -> Outcomes:
        shifts = ["rise", "fall"]
        if not signal.is_mean_sensitive:
            shifts = ["wider", "narrower" if signal.is_spread_sensitive else "wider"]
        labels = [
            {"decision": "alarm", "direction": name} for name in [*shifts, "wider", "narrower"]
        ]
        labels.append({"decision": "clear"})
        return Outcomes(labels, urgent_count=len(labels), metric_name="divergence")
