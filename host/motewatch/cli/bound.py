"""Worst-case bounds that hold for every distribution with a spec's [normal] moments.

motewatch bound divergence SPEC.toml LOG
motewatch bound tail SPEC.toml --above 0.7 --readings 100
motewatch bound buffer SPEC.toml --probability 1e-6
"""

import argparse
import json
import math
from decimal import ROUND_CEILING, Context
from pathlib import Path
from typing import TYPE_CHECKING, Any

from motewatch.cli.log_options import add_log_options, build_log_options
from motewatch.cli.output import add_json_option, escape_control_characters, print_warning
from motewatch.common.errors import InputError

if TYPE_CHECKING:
    from motewatch.common.array_types import FloatArray
    from motewatch.moments import Law, MomentClass

type Report = tuple[dict[str, Any], list[str]]
"""One result, as the fields of `--json` and as lines of text."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="bounds", metavar="BOUND", required=True)
    divergence = subparsers.add_parser(
        "divergence", help="divergence of a log from the normal class"
    )
    tail = subparsers.add_parser("tail", help="probability that a mean passes a threshold")
    buffer = subparsers.add_parser("buffer", help="buffer size for a queue")
    for subparser, report_bound in (
        (divergence, _report_divergence),
        (tail, _report_tail),
        (buffer, _report_buffer),
    ):
        subparser.add_argument("spec", type=Path, metavar="SPEC.toml")
        subparser.set_defaults(report_bound=report_bound)
        add_json_option(subparser)
    divergence.add_argument("log", type=Path, metavar="LOG")
    add_log_options(divergence)
    side = tail.add_mutually_exclusive_group(required=True)
    side.add_argument("--above", type=float, metavar="V", help="the average is V or more")
    side.add_argument("--below", type=float, metavar="V", help="the average is V or less")
    tail.add_argument("--readings", type=int, metavar="N", help="number of readings averaged")
    tail.add_argument("--of", default="x", metavar="H", help="averaged function, such as x^2")
    buffer.add_argument(
        "--probability", type=float, metavar="P", help="of an overflow at any one step"
    )


def run(args: argparse.Namespace) -> None:
    from motewatch.synthesis.moment_classes import read_moment_class

    fields, lines = args.report_bound(read_moment_class(args.spec), args)
    if args.json:
        # JSON has no literal for infinity, but parsers read 1e999 as infinite.
        print(json.dumps(fields).replace("Infinity", "1e999"))
    else:
        print("\n".join(map(escape_control_characters, lines)))


def _report_divergence(normal: MomentClass, args: argparse.Namespace) -> Report:
    from motewatch.moments import divergence, universal_threshold

    readings = _load_readings(normal, args)
    result, count = divergence(normal, readings), len(readings)
    # -log p of the universal test. Its threshold at p = 1/e is (1 + log binomial) / count.
    log_significance = count * (result.value - universal_threshold(normal, count, 1 / math.e)) + 1
    fields = {
        "divergence": result.value,
        "gap": result.gap,
        "coefficients": result.coefficients.tolist(),
        "count": count,
        "probability": math.exp(-max(log_significance, 0)),
    }
    verdict = "Normal readings can reach this divergence by chance."
    if log_significance > 0:
        probability = _format_probability(log_significance)
        verdict = f"Normal readings reach this divergence with probability at most {probability}."
    return fields, [
        f"Divergence from normal: {result.value:.6g} nats per reading, over {count:,} readings "
        f"(to within {result.gap:.1g}).",
        verdict,
    ]


def _load_readings(normal: MomentClass, args: argparse.Namespace) -> FloatArray:
    """Return the log's values, clipped to the sensor's range and quantized to its codes."""
    import numpy as np

    from motewatch.moments import FiniteSet
    from motewatch.recordings.logs import read_log

    log, space = read_log(args.log, args.column, options=build_log_options(args)), normal.space
    if len(log.names) != space.channels:
        raise InputError(
            f"{args.spec} describes {space}, but {len(log.names)} of the log's columns were "
            "chosen: give one --column for each channel"
        )
    values = log.values[~np.isnan(log.values).any(axis=1)]
    if log.left_out:
        print_warning(f"{args.log}: {log.left_out}")
    readings = values.clip(space.low, space.high)
    if clipped_count := int((readings != values).any(axis=1).sum()):
        print_warning(
            f"{args.log}: {clipped_count:,} of {len(values):,} readings are outside the range of "
            f"{args.spec}, and were clipped to it. Are the units the same?"
        )
    if isinstance(space, FiniteSet):
        return space.find_nearest(readings[:, 0])
    return readings[:, 0] if space.channels == 1 else readings


def _report_tail(normal: MomentClass, args: argparse.Namespace) -> Report:
    from motewatch.moments import Tail, rate, well_conditioned

    side: Tail = "below" if args.above is None else "above"
    threshold = getattr(args, side)
    result = rate(well_conditioned(normal).moments, args.of, threshold, side)
    fields = {
        "rate": result.rate,
        "gap": result.gap,
        "theta": result.theta,
        "law": _serialize_distribution(result.law),
    }
    if args.readings is not None:
        fields |= {"readings": args.readings, "probability": result.probability(args.readings)}
    event = f"{threshold:g} or {'more' if side == 'above' else 'less'}"
    if math.isinf(result.rate):
        return fields, [f"Rate: infinite, and probability 0. {args.of} is never {event}."]
    if result.rate == 0:
        reason = f"The mean of {args.of} can itself be {event}, to within the solver's tolerance"
        return fields, [f"Rate: 0, and probability up to 1. {reason}."]
    count, probability = "N", f"exp(-{result.rate:.6g} N)"
    if args.readings is not None:
        count, probability = f"{args.readings:,}", _format_probability(args.readings * result.rate)
    return fields, [
        f"Rate: {result.rate:.6g} nats per reading.",
        f"The average of {args.of} over {count} readings is {event} with probability at most "
        f"{probability}.",
        f"Worst-case distribution: {result.law}.",
    ]


def _report_buffer(normal: MomentClass, args: argparse.Namespace) -> Report:
    from motewatch.moments import overflow

    result = overflow(normal)
    fields = {
        "exponent": result.exponent,
        "gap": result.gap,
        "slope": result.slope,
        "law": _serialize_distribution(result.law),
    }
    if args.probability is not None:
        fields |= {"probability": args.probability, "size": result.buffer(args.probability)}
    if math.isinf(result.exponent):
        return fields, ["Exponent: infinite. x is never above 0, so the backlog stays 0."]
    size, probability = "b", f"exp(-{result.exponent:.6g} b)"
    if args.probability is not None:
        size = f"{_round_up(result.buffer(args.probability), 6):g}"
        probability = f"{args.probability:g}"
    return fields, [
        f"Exponent: {result.exponent:.6g} per unit of buffer.",
        f"A buffer of {size} overflows with probability at most {probability} at any one step.",
        f"Worst-case distribution: {result.law}.",
        f"Under it, the backlog grows by {result.slope:.6g} per step before an overflow.",
    ]


def _round_up(value: float, digits: int) -> float:
    """Round up to `digits` significant digits, so that the result is still an upper bound."""
    return float(Context(digits, ROUND_CEILING).create_decimal(value))


def _format_probability(nats: float) -> str:
    """Format an upper bound on exp(-nats), which may underflow a float."""
    if nats > 700:
        return f"1e-{int(nats / math.log(10))}"
    return f"{_round_up(math.exp(-max(nats, 0)), 3):g}"


def _serialize_distribution(distribution: Law) -> dict[str, Any]:
    return {"points": distribution.points.tolist(), "weights": distribution.weights.tolist()}
