"""Report on an alarm from recordings: what it detects, how fast, and at what false-alarm rate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from motewatch.calibration.sensitivity import TYPICAL_SIZE, DelayCurve
from motewatch.common import units
from motewatch.recordings.logs import Log
from motewatch.report.builder import ReplaySummary, Story, SummaryMetric, Table
from motewatch.report.feature_plots import ChartGroups, build_feature_plot
from motewatch.report.kinds.alarm import summarize_alarms
from motewatch.report.plotting import Plot
from motewatch.report.replay_summary import record_trace
from motewatch.report.sensitivity_plots import (
    DIRECTION_NAMES,
    STEP_DIRECTIONS,
    build_sensitivity_plots,
    decode_sensitivity,
)
from motewatch.report.spectrum_plots import add_spectrograms, build_spectrum_plots
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.design import Design
from motewatch.schema.features import get_label_kind

FEATURE_DESCRIPTIONS = {
    "level": "the reading itself",
    "mean": "the mean of a block of readings",
    "dwell": "the time spent on one side of a normal value",
    "limit": "the time spent beyond the given limit",
    "variation": "the size of the changes between readings",
    "cycle": "the time for which a periodic signal has not moved",
    "step": "a sudden departure from the predicted level",
    "slope": "the rate of change of the level",
    "operating_mode": "the distance from the nearest normal operating mode",
    "channel_residual": "the part of a channel that the other channels do not explain",
    "band": "the energy in each band of frequencies",
    "impacts": "short bursts that repeat",
    "distance": "the sum of the squared deviations of all channels",
}
MAX_DELAY = 1e300  # any finite delay


class Report(Story):
    question = "Has a fault started?"
    assumption = (
        "The measurements hold for operation like that in the recordings. The evaluate command"
        " checks the design on other logs."
    )
    leads_with_verdict = True

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        assert isinstance(design.rule, FeatureAlarmRule)
        self.rule = design.rule
        self.chart_groups = ChartGroups(self.rule, self.signal.axes)
        self.sensitivities = [decode_sensitivity(item) for item in self.details["sensitivity"]]

    def get_metrics(self) -> Iterator[SummaryMetric]:
        yield from self._get_detection_metrics()
        backtest = self.details["backtest"]
        target = self.format_rate(self.details["target_samples_between_false_alarms"])
        yield SummaryMetric("False-alarm target", target, "or fewer, on average")
        yield SummaryMetric(
            "Confirmed",
            self.format_rate(backtest["confirmed_samples_between_false_alarms"]),
            f"or fewer false alarms, by {self.format_span(backtest['readings'])} of held-out data",
            "measured",
        )

    def _get_detection_metrics(self) -> Iterator[SummaryMetric]:
        scope = f" in {self.signal.describe_channel(0)}" if self.signal.axes > 1 else ""
        first, delays = self.sensitivities[0], self.details["delays"]
        steps = [first.curves[name].find_smallest_size(MAX_DELAY) for name in STEP_DIRECTIONS]
        wider = first.curves["wider"].find_smallest_size(MAX_DELAY)
        if wider and any(self.details.get("spectra", ())):  # a vibration's offset means little
            note = f"the variation{scope}, detected in {self.format_span(wider[1])}"
            yield SummaryMetric("Smallest change", f"{wider[0]:g} times", note, "measured")
        elif detected := [step for step in steps if step]:
            size, delay = max(detected)
            side = "up or down" if all(steps) else "up" if steps[0] else "down"
            note = f"{side}{scope}, detected in {self.format_span(delay)}"
            yield SummaryMetric("Smallest step", self._format_size(0, size), note, "measured")
        if fault_delays := self.details["backtest"]["delays"]:
            detected_count = sum(delay is not None for delay in fault_delays)
            delay = self.details["delay"]
            total = units.format_quantity(len(fault_delays), "given fault")
            note = f"median; {detected_count} of {total} detected"
        elif delays["rise"] and delays["fall"]:
            delay = max(delays["rise"], delays["fall"])
            note = f"for a step of {self._format_size(0, TYPICAL_SIZE * first.deviation)}{scope}"
        else:
            delay, note = delays["wider"], f"for {TYPICAL_SIZE} times the variation{scope}"
        if delay:
            yield SummaryMetric("Delay", self.format_span(delay), note, "measured")

    def build_plots(self, logs: Sequence[Log]) -> Iterator[Plot]:
        yield from build_sensitivity_plots(self.signal, self.sensitivities)
        yield from build_spectrum_plots(self.rule, self.signal, self.details.get("spectra", ()))

    def build_tables(self) -> Iterator[Table]:
        yield Table(
            "Smallest change detected, and its delay",
            ["channel", *DIRECTION_NAMES.values(), "frozen value"],
            [self._build_channel_row(channel) for channel in range(self.signal.axes)],
        )
        yield Table(
            "Features",
            ["feature", "what it watches", "CUSUM charts", "block length"],
            [self._build_feature_row(label) for label in self.chart_groups.features],
        )

    def _build_channel_row(self, channel: int) -> list[str]:
        def format_cell(direction: str, curve: DelayCurve) -> str:
            if (smallest := curve.find_smallest_size(MAX_DELAY)) is None:
                return "not detected"
            size, delay = smallest
            is_step = direction in STEP_DIRECTIONS
            size_text = self._format_size(channel, size) if is_step else f"{size:g} times"
            return f"{size_text} in {self.format_span(delay)}"

        item = self.sensitivities[channel]
        return [
            self.signal.describe_channel(channel),
            *(format_cell(direction, curve) for direction, curve in item.curves.items()),
            self.format_span(item.stuck_delay) if item.stuck_delay < math.inf else "not detected",
        ]

    def _build_feature_row(self, label: str) -> list[str]:
        charts = [chart for chart in self.rule.charts if get_label_kind(chart.label) == label]
        blocks = list(map(self.rule.get_block_length, charts))
        lengths = " to ".join(dict.fromkeys(map(self.format_span, (blocks[0], blocks[-1]))))
        description = FEATURE_DESCRIPTIONS.get(label, "")
        return [label.replace("_", " "), description, str(len(blocks)), lengths]

    def summarize_log(self, log: Log) -> ReplaySummary:
        trace = record_trace(self.design, log, self.chart_groups.read_statistics)
        features = self.chart_groups.features
        summary = summarize_alarms(
            trace, lambda *spans: build_feature_plot(trace, features, *spans)
        )
        return replace(summary, plot=add_spectrograms(summary.plot, self.rule, trace))

    def get_setup_rows(self) -> dict[str, str]:
        return {"Size": f"{self.figures['table_bytes']:,} bytes of tables and state on the board"}

    def _format_size(self, channel: int, size: float) -> str:
        return f"{units.format_approximately(size)} {self.signal.get_unit(channel) or ''}".strip()
