"""Compare motewatch with other detectors at one false-alarm rate, and rewrite docs/comparison.md.

python -m tools.compare                  everything; the public recordings are in ../shared/data
python -m tools.compare kiln nab         print the named datasets, and leave the page as it is
"""

import argparse
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from motewatch import Evaluation, PromiseError
from tools.baseline_detectors import PEERS, Inputs, evaluate_detector
from tools.datasets import DATA_DIRECTORY, PUBLIC_DATASETS, Dataset
from tools.scenarios.trials import generate_trial, group_delays, is_quiet, load_scenarios

PAGE_PATH = Path(__file__).parents[1] / "docs" / "comparison.md"
RESULTS_PATTERN = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
MOTEWATCH = "motewatch"
REPEAT_COUNT = 10  # of each fault of a scenario

type Method = tuple[str, str]  # a detector and its setting


@dataclass(frozen=True)
class Result:
    """One method's results on one fault. Delays are in samples, and infinite for a miss."""

    evaluation: Evaluation | None  # on the whole dataset; None if motewatch refused to design
    is_quiet: bool
    delays: Sequence[float]

    def count_detections(self, max_delay: float = sys.maxsize) -> int:
        """Return the number of faults detected within `max_delay`, or 0 unless it is quiet."""
        return self.is_quiet * sum(delay <= max_delay for delay in self.delays)

    @property
    def rank(self) -> tuple[int, float]:
        """The sort key, best first: most detections, then lowest median delay."""
        count = self.count_detections()
        return -count, median(d for d in self.delays if d < math.inf) if count else math.inf

    def format_cell(self) -> str:
        if self.evaluation is None:
            return "refuses"
        detected = [delay for delay in self.delays if delay < math.inf]
        text = f"{median(detected):,g}" if detected else "-"
        if 0 < len(detected) < len(self.delays):
            text += f" ({len(detected)} of {len(self.delays)})"
        return text if self.is_quiet else f"✗ {text}"


@dataclass(frozen=True)
class Comparison:
    """The results of every method on one fault of one dataset."""

    name: str
    max_delay: float
    results: dict[Method, Result]


def evaluate_peers(dataset: Dataset, allows_differences: bool) -> dict[Method, Evaluation]:
    """Tune and score each setting of each peer."""
    all_inputs = {"": Inputs(dataset)}
    if allows_differences:
        all_inputs[", on differences"] = Inputs(dataset, is_differenced=True)
    return {
        (peer, setting + suffix): evaluate_detector(detector, inputs)
        for suffix, inputs in all_inputs.items()
        for peer, build_detectors in PEERS.items()
        for setting, detector in build_detectors(inputs)
    }


def compare_detectors(dataset: Dataset, allows_differences: bool) -> list[Comparison]:
    """Run motewatch and each setting of each peer. Return one comparison for each fault name."""
    evaluations: dict[Method, Evaluation | None] = {(MOTEWATCH, "defaults"): None}
    try:
        evaluations[MOTEWATCH, "defaults"] = dataset.evaluate_motewatch()
    except PromiseError as error:
        print(f"{dataset.name}: {error}", file=sys.stderr)
    evaluations |= evaluate_peers(dataset, allows_differences)
    comparisons = []
    for fault, delays in group_delays(next(filter(None, evaluations.values()))).items():
        results = {
            method: Result(item, is_quiet(item, dataset.target_arl), group_delays(item)[fault])
            if item
            else Result(None, False, [math.inf] * len(delays))
            for method, item in evaluations.items()
        }
        name = f"{dataset.name}: {fault}" if dataset.max_delays else dataset.name
        comparisons.append(Comparison(name, dataset.max_delays.get(fault, math.inf), results))
    return comparisons


def select_methods(comparisons: Sequence[Comparison]) -> list[Method]:
    """Return each detector's setting with the most detections, then the least delay."""

    def rank_method(method: Method) -> tuple[int, float]:
        counts, delays = zip(*(item.results[method].rank for item in comparisons), strict=True)
        return sum(counts), geometric_mean([delay for delay in delays if delay < math.inf] or [1])

    methods = comparisons[0].results
    return [
        min((method for method in methods if method[0] == detector), key=rank_method)
        for detector in dict.fromkeys(detector for detector, _ in methods)
    ]


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


def _format_total(comparisons: Sequence[Comparison], method: Method) -> list[str]:
    results = [item.results[method] for item in comparisons]
    own_results = [next(iter(item.results.values())) for item in comparisons]
    ratios = [
        result.rank[1] / own.rank[1]
        for result, own in zip(results, own_results, strict=True)
        if all(2 * item.count_detections() > len(item.delays) for item in (result, own))
    ]
    return [
        *method,
        str(sum(result.count_detections() for result in results)),
        str(sum(item.results[method].count_detections(item.max_delay) for item in comparisons)),
        f"{geometric_mean(ratios):.2g} on {len(ratios)} faults" if ratios else "-",
    ]


def _format_delays(comparison: Comparison, methods: Sequence[Method]) -> list[str]:
    results = [comparison.results[method] for method in methods]
    best_rank = min(result.rank for result in results)
    false_alarms = "-"
    if own := results[0].evaluation:
        false_alarms = f"{own.false_alarm_count:,}"
        if own.alarm_time_fraction >= 0.0005:
            false_alarms += f" ({own.alarm_time_fraction:.1%})"
    cells = [
        f"**{item.format_cell()}**"
        if item.rank == best_rank and item.count_detections()
        else item.format_cell()
        for item in results
    ]
    return [comparison.name, false_alarms, *cells]


def _format_loss(comparison: Comparison, methods: Sequence[Method]) -> list[str] | None:
    own, best = methods[0], min(methods, key=lambda method: comparison.results[method].rank)
    if best == own and comparison.results[own].count_detections():
        return None
    best_cell = f"{comparison.results[best].format_cell()}: {', '.join(best)}"
    if best == own:
        best_cell = "none detects it"
    return [comparison.name, comparison.results[own].format_cell(), best_cell]


def format_tables(generated: Sequence[Comparison], public: Sequence[Comparison]) -> Iterator[str]:
    """Yield the lines of the results. A peer has one setting for all generated scenarios."""
    headings = ["data", "motewatch's false alarms", MOTEWATCH, *PEERS]
    rows = []
    if generated:
        methods = select_methods(generated)
        rows = [(comparison, methods) for comparison in generated]
        count = sum(len(comparison.results[methods[0]].delays) for comparison in generated)
        yield from ("### Totals over the scenarios", "")
        yield from _format_table(
            ["method", "setting", f"detected, of {count}", "within the limit", "delay ratio"],
            (_format_total(generated, method) for method in methods),
        )
        yield from ("### Scenarios", "")
        yield from _format_table(headings, (_format_delays(*row) for row in rows))
    if public:
        public_rows = [(comparison, select_methods([comparison])) for comparison in public]
        rows += public_rows
        yield from ("### Public recordings", "")
        yield from _format_table(headings, (_format_delays(*row) for row in public_rows))
    yield from ("### Where motewatch loses", "")
    losses = filter(None, (_format_loss(*row) for row in rows))
    yield from _format_table(["data", MOTEWATCH, "the best peer"], losses)


def main() -> None:
    scenarios = load_scenarios()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=[*scenarios, *PUBLIC_DATASETS], metavar="NAME")
    parser.add_argument("--seed", type=int, default=100, help="of the generated scenarios")
    args = parser.parse_args()
    has_public_data = DATA_DIRECTORY.is_dir()
    generated, public = [], []
    for name in args.names or [*scenarios, *(PUBLIC_DATASETS if has_public_data else ())]:
        print(f"{name}...", file=sys.stderr, flush=True)
        if name in scenarios:
            rng = np.random.default_rng(args.seed)
            dataset = generate_trial(name, scenarios[name], rng, REPEAT_COUNT)
            generated += compare_detectors(dataset, allows_differences=False)
        else:
            public += compare_detectors(PUBLIC_DATASETS[name](), allows_differences=True)
    text = "\n".join(format_tables(generated, public))
    print(text, end="")
    if not has_public_data:
        print(f"{DATA_DIRECTORY} is absent, so {PAGE_PATH.name} is kept", file=sys.stderr)
    elif not args.names:
        page = RESULTS_PATTERN.sub(lambda _: text, PAGE_PATH.read_text("utf-8"))
        PAGE_PATH.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
