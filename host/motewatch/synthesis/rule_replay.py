"""Replays of a monitor or a test on feature codes, through the core."""

from array import array
from collections.abc import Iterator

from motewatch.calibration.alarm_replay import AlarmReplayer
from motewatch.common.array_types import CodeArray
from motewatch.common.jit import select_kernel_loader
from motewatch.rules.scored import ScoredRule
from motewatch.schema.signal import Signal
from motewatch_core.native import import_module


class RuleReplayer(AlarmReplayer):
    """Runs a rule from its initial state. None stands for a rule that never alarms.

    `value_count` is the number of feature values that all replays will take together.
    """

    def __init__(self, rule: ScoredRule | None, signal: Signal, value_count: int = 0) -> None:
        self.settings = rule.build_step_config(signal) if rule else {}
        self.load_kernels = select_kernel_loader(value_count * len(rule.tables) if rule else 0)

    def generate_decisions(self, codes: CodeArray) -> Iterator[tuple[int, bool]]:
        """Yield the count of codes at each decision, and whether it is an alarm or a fault."""
        if not (settings := self.settings):
            return
        algorithm_class = getattr(import_module(settings["module"]), settings["class"])
        algorithm = algorithm_class(settings, self.load_kernels, len(codes))
        buffer, count = array("H", codes.tobytes()), 0
        while (count := algorithm.find_decision(buffer, count, len(codes)) + 1) <= len(codes):
            yield count, algorithm.is_alarm_active

    def generate_transitions(self, codes: CodeArray) -> Iterator[int]:
        return (count for count, _ in self.generate_decisions(codes))


class WindowReplayer(RuleReplayer):
    """Treats each window that a test calls a fault as an alarm, and counts all windows."""

    window_count = 0

    def find_alarm_intervals(self, codes: CodeArray) -> list[tuple[int, int]]:
        decisions = list(self.generate_decisions(codes))
        self.window_count += len(decisions)
        return [(end - self.settings["window"], end) for end, is_fault in decisions if is_fault]
