"""The base class of report builders, and the values that they return."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from motewatch.common import units
from motewatch.recordings.logs import Log
from motewatch.report.plotting import Plot
from motewatch.report.replay_summary import ReplayTrace
from motewatch.schema.design import Design


@dataclass(frozen=True)
class SummaryMetric:
    """A key metric, shown at the top of the page."""

    name: str
    value: str
    note: str
    basis: Literal["proved", "measured", ""] = ""


@dataclass(frozen=True)
class Table:
    """A titled table of text. The first cell of a row is its heading."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class ReplaySummary:
    """The result of replaying one log through a design."""

    trace: ReplayTrace
    outcome_text: str
    plot: Plot
    episodes: Sequence[tuple[int, str]] = ()  # (row count, description) of the first alarms

    @property
    def timeline(self) -> list[tuple[int, str]]:
        """Alarm episodes and sensor events, sorted by row."""
        return sorted([*self.episodes, *self.trace.events])


class Story(ABC):
    """Base class of report builders: supplies the content that depends on the design's kind."""

    question: ClassVar[str]
    assumption: ClassVar[str]  # the condition under which the guarantee holds
    leads_with_verdict: ClassVar[bool] = False  # the measurements come first, the proof last

    def __init__(self, design: Design) -> None:
        self.design, self.signal = design, design.signal
        self.figures, self.details = design.figures, design.details
        front_end, self.feature_name = self.signal.front_end, "reading"
        if front_end and front_end.block > 1:
            self.feature_name = f"{front_end.name.replace('_', ' ')} of {front_end.block} readings"
        elif front_end:
            self.feature_name = "sum of the axes"

    @abstractmethod
    def get_metrics(self) -> Iterator[SummaryMetric]:
        """Yield the metrics for the top of the page."""

    @abstractmethod
    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        """Yield the plots of the decision rule. `logs` may supply a histogram."""

    @abstractmethod
    def summarize_log(self, log: Log) -> ReplaySummary:
        """Replay `log` from the initial state and summarize the decisions."""

    @abstractmethod
    def get_setup_rows(self) -> dict[str, str]:
        """Return the design's assumptions, as rows of the set-up table."""

    def build_tables(self) -> Iterator[Table]:
        """Yield the tables that follow the plots."""
        yield from ()

    def format_rate(self, arl: float) -> str:
        """Format an average run length, in samples, as "1 per month" or "1 in 3 days"."""
        span = self.format_span(arl)
        return span.replace("1 ", "1 per ") if span.startswith("1 ") else f"1 in {span}"

    def format_span(self, sample_count: float) -> str:
        """Format `sample_count` as a duration, or as a count if the sample rate is unknown."""
        return units.format_span(sample_count, self.signal.rate_hz)


def format_probability(probability: float) -> str:
    """Format `probability` as a percentage, or as "1 in N" if it is below 1%."""
    if probability >= 0.01:
        return f"{probability:.1%}"
    odds = 1 / max(probability, 1e-300)
    if 1e6 <= odds < 1e9:
        return f"1 in {math.floor(odds / 1e6 + 1e-9)} million"
    return f"1 in {units.format_count(odds)}"
