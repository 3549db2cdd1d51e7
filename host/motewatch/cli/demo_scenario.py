"""The demo's scenario: a generated signal with heavy-tailed noise, and two detectors."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np

from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector.api import collect_one
from motewatch.collector.node_registry import Node
from motewatch.common.array_types import FloatArray
from motewatch.common.progress import Progress
from motewatch.playback import Decision
from motewatch.schema.design import Design
from motewatch.synthesis import design

RATE_HZ = 100
FALSE_ALARMS = "1/month"
MEAN, MEAN_SHIFT, NOISE_SCALE = 30_000, 900, 150  # in 16-bit ADC codes
NORMAL_COUNT, FAULT_COUNT = 12_000, 2000  # samples
LIVE_COUNT, FAULT_START, FAULT_END = 60_000, 40_000, 46_000
TIMEOUT_S = 120


@dataclass(frozen=True)
class DemoSignals:
    normal: FloatArray
    fault: FloatArray
    live: FloatArray  # held out from the design


def generate_signals(seed: int) -> DemoSignals:
    """Generate Student's t noise, with a mean shift in the fault and in part of the live signal."""
    rng = np.random.default_rng(seed)

    def generate_noise(count: int) -> FloatArray:
        return (MEAN + NOISE_SCALE * rng.standard_t(3, count)).round().clip(0, 65535 - MEAN_SHIFT)

    live = generate_noise(LIVE_COUNT)
    live[FAULT_START:FAULT_END] += MEAN_SHIFT
    return DemoSignals(generate_noise(NORMAL_COUNT), generate_noise(FAULT_COUNT) + MEAN_SHIFT, live)


def design_alarm(signals: DemoSignals, progress: Progress) -> Design:
    """Design an alarm from the normal and fault recordings."""
    spec = {
        "kind": "alarm",
        "sensor": {"pin": 26, "rate_hz": RATE_HZ},
        "normal": {"recordings": [signals.normal]},
        "fault": {"recordings": [signals.fault]},
        "goal": {"false_alarms": FALSE_ALARMS},
    }
    return design(spec, progress).model_copy(update={"name": "pump"})


def run_k_sigma(signals: DemoSignals, target_arl: float) -> tuple[float, list[int]]:
    """Run the threshold mean + k * std, where P(Z > k) = 1 / `target_arl` for Gaussian Z.

    Returns k, and the 1-based indices of the live samples above the threshold.
    """
    k = -NormalDist().inv_cdf(1 / target_arl)
    is_above = signals.live > signals.normal.mean() + k * signals.normal.std()
    return k, (np.flatnonzero(is_above) + 1).tolist()


def run_on_virtual_board(
    alarm: Design, signals: DemoSignals, micropython: Path, progress: Progress
) -> list[Decision]:
    """Flash `alarm` to a virtual board, feed it the live signal, and return its decisions."""

    def is_finished(node: Node) -> bool:
        progress("Collecting decisions over its serial port", node.sample / LIVE_COUNT)
        return node.sample >= LIVE_COUNT

    with (
        tempfile.TemporaryDirectory() as directory,
        VirtualBoard(signals.live, math.inf, micropython=micropython) as board,
    ):
        flash(board.port, Bundle([alarm]), progress)
        events = list(collect_one(board.port, Path(directory, "demo.db"), is_finished, TIMEOUT_S))
    return [
        Decision(event.sample, event.fields) for event in events if event.decision and event.sample
    ]
