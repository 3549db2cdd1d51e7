"""Design each scenario with default settings, and check the result against its limits.

python -m tools.scenarios [--seed N] [--trials N] [SCENARIO...]

Each trial designs from a new recording and replays `target_arl` new normal samples, so the target
allows one false alarm for each trial. A scenario passes if the total is within that, under 1% of
normal time is in alarm, every fault is detected, and each median delay is within its limit.
"""

import argparse
import sys

import numpy as np

from motewatch import Evaluation, MotewatchError
from tools.scenarios.trades import Scenario
from tools.scenarios.trials import generate_trial, group_delays, load_scenarios, meets_criteria

REPEAT_COUNT = 3  # of each fault in a trial


def run_scenario(name: str, scenario: Scenario, seed: int, trial_count: int) -> tuple[bool, str]:
    """Return whether the scenario passes, and a summary of its results."""
    rng = np.random.default_rng(seed)
    try:
        results = [
            generate_trial(name, scenario, rng, REPEAT_COUNT).evaluate_motewatch()
            for _ in range(trial_count)
        ]
    except MotewatchError as error:
        return False, f"design failed: {error}"
    total = sum(results, Evaluation())
    counts = [result.false_alarm_count for result in results]
    parts = [f"false alarms {counts}, {total.alarm_time_fraction:.2%} in alarm"]
    parts += [
        f"{fault} {np.isfinite(delays).sum()}/{len(delays)} detected,"
        f" median delay {np.median(delays):g} (limit {scenario.max_delays[fault]})"
        for fault, delays in group_delays(total).items()
    ]
    return meets_criteria(scenario, total), "; ".join(parts)


def main() -> int:
    scenarios = load_scenarios()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=list(scenarios), metavar="SCENARIO")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=6)
    args = parser.parse_args()
    failure_count = 0
    for name in args.names or scenarios:
        has_passed, summary = run_scenario(name, scenarios[name], args.seed, args.trials)
        print("PASS" if has_passed else "FAIL", name, summary, flush=True)
        failure_count += not has_passed
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
