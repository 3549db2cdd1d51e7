"""Time every feature beside its baseline: python -m tools.benchmark [GROUP...]"""

import argparse
import pkgutil
import platform
from importlib import import_module

from tools import benchmarks
from tools.benchmarks import BenchmarkResult


def _format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = 1000 * value, "ms"
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return number + unit if unit == "x" else f"{number} {unit}"


def _format_row(row: BenchmarkResult) -> str:
    ratio = (
        _format_quantity(row.baseline / row.measured, "x") if row.baseline and row.measured else ""
    )
    measured, baseline = (
        _format_quantity(row.measured, row.unit),
        _format_quantity(row.baseline, row.unit),
    )
    return f"| {row.job} | {measured} | {row.against} | {baseline} | {ratio} | {row.aim} |"


def main() -> None:
    groups = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(groups)}; all by default")
    print(f"{platform.machine()} {platform.system()}, Python {platform.python_version()}")
    for group in parser.parse_args().groups or groups:
        print(f"\n### {group}\n")
        print("| Benchmark | motewatch | Baseline | Baseline result | Ratio | Target |")
        print("|---|---|---|---|---|---|")
        for row in import_module(f"tools.benchmarks.{group}").run_benchmarks():
            print(_format_row(row), flush=True)


if __name__ == "__main__":
    main()
