"""Many short replays of one feature alarm, on codes, through the core."""

import math
from array import array
from collections.abc import Iterator

from motewatch.common.array_types import CodeArray
from motewatch.common.jit import load_compiled_kernels
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.signal import Signal
from motewatch_core.feature_alarm import FeatureAlarm


class AlarmReplayer:
    """Runs a rule from its initial state, with none of a design's sensor checks."""

    def __init__(self, rule: FeatureAlarmRule, signal: Signal, chunk_length: int = 2048) -> None:
        """`chunk_length` is the codes per call of the core: small if a replay ends early."""
        self.settings = rule.build_step_config(signal)
        self.chunk_rows = max(chunk_length // signal.axes, 128)

    def generate_transitions(self, codes: CodeArray) -> Iterator[int]:
        """Yield the sample count at each alarm and at each clear, which alternate."""
        alarm = FeatureAlarm(self.settings, load_compiled_kernels, self.chunk_rows)
        for start in range(0, len(codes), self.chunk_rows):
            rows = codes[start : start + self.chunk_rows]
            chunk, row = array("H", rows.tobytes()), 0
            while (row := alarm.find_decision(chunk, row, len(rows)) + 1) <= len(rows):
                yield start + row

    def find_alarm_intervals(self, codes: CodeArray) -> list[tuple[int, int]]:
        """Return the sample counts at which each alarm starts and ends."""
        transitions = [*self.generate_transitions(codes), len(codes)]
        return list(zip(transitions[::2], transitions[1::2], strict=False))

    def measure_delay(self, codes: CodeArray, onset: int = 0) -> float:
        """Return the samples from `onset` to the first alarm that starts after it, or infinity."""
        transitions = enumerate(self.generate_transitions(codes))
        return next((t - onset for i, t in transitions if i % 2 == 0 and t > onset), math.inf)
