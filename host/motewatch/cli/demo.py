"""Design an alarm, verify it, flash it to a virtual board and collect its decisions.

The signal is generated. No hardware is needed, and no file is left in this directory.
"""

import argparse
import textwrap
from collections.abc import Iterable

from motewatch.cli.output import format_decision, print_warning, show_progress
from motewatch.cli.summary import print_summary
from motewatch.common import units

TIMELINE_WIDTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="seed of the generated noise")


def run(args: argparse.Namespace) -> None:
    from motewatch.boards.virtual.interpreter import ProgramUnavailableError, find_micropython
    from motewatch.cli import demo_scenario as scenario
    from motewatch.evaluation import get_target_arl
    from motewatch.playback import replay

    def format_duration(samples: float) -> str:
        return units.format_duration(samples / scenario.RATE_HZ)

    def format_timeline(samples: Iterable[int], mark: str) -> str:
        marked = {(sample - 1) * TIMELINE_WIDTH // scenario.LIVE_COUNT for sample in samples}
        return "".join(mark if column in marked else "." for column in range(TIMELINE_WIDTH))

    _print_paragraph(
        f"This signal is generated, not measured: a pump's sensor read {scenario.RATE_HZ} times"
        " a second, with heavy-tailed noise (Student's t, 3 degrees of freedom). We"
        f" have {format_duration(scenario.NORMAL_COUNT)} of normal operation and"
        f" {format_duration(scenario.FAULT_COUNT)} of a fault,"
        f" and ask for false alarms at no more than {scenario.FALSE_ALARMS}."
    )
    signals = scenario.generate_signals(abs(args.seed))
    with show_progress() as progress:
        alarm = scenario.design_alarm(signals, progress)
    print_summary(alarm, alarm.verify())
    try:
        micropython = find_micropython(print_warning)
    except ProgramUnavailableError as error:
        introduction = (
            f"There is no virtual board ({error}), so the host replayed the board's code on"
        )
        decisions = replay(alarm, signals.live)
    else:
        introduction = (
            "A virtual board, which is real MicroPython behind a serial port, then processed"
        )
        with show_progress() as progress:
            decisions = scenario.run_on_virtual_board(alarm, signals, micropython, progress)
    _print_paragraph(
        f"{introduction} {format_duration(scenario.LIVE_COUNT)} of new readings, with a fault"
        f" from reading {scenario.FAULT_START + 1:,} to {scenario.FAULT_END:,}. It decided:"
    )
    for decision in decisions:
        print(f"  reading {decision.sample:,}  {format_decision(decision.fields)}")

    k, crossings = scenario.run_k_sigma(signals, get_target_arl(alarm))
    alarm_samples = [event.sample for event in decisions if event.decision == "alarm"]
    fault = range(scenario.FAULT_START + 1, scenario.FAULT_END + 1)
    print(f"\n  {'the fault':21}{format_timeline(fault, '#')}  false alarms  delay")
    for name, samples in ((f"{k:.1f}-sigma threshold", crossings), ("motewatch", alarm_samples)):
        false_alarm_count = sum(sample not in fault for sample in samples)
        delays = [sample - scenario.FAULT_START for sample in samples if sample in fault]
        delay = format_duration(delays[0]) if delays else "missed"
        print(f"  {name:21}{format_timeline(samples, '|')}  {false_alarm_count:12}  {delay}")
    print()
    _print_paragraph(
        "Both were set for the same rate of false alarms; the threshold assumes Gaussian noise."
        " Next: `motewatch record` on your board, or `motewatch design --normal LOG` on a log."
    )


def _print_paragraph(paragraph: str) -> None:
    print(textwrap.fill(paragraph, 100), end="\n\n", flush=True)
