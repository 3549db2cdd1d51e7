"""The battery options of `flash`, and its estimate of the battery life."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from motewatch.common.errors import InputError

if TYPE_CHECKING:
    from motewatch.boards.battery_life import BatteryEstimate
    from motewatch.boards.sleep import SleepSettings


def add_sleep_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("battery")
    group.add_argument("--sleep", choices=("light", "deep"), help="sleep between samples")
    group.add_argument(
        "--check-in", metavar="DURATION", help="report this often without an event (default: 1h)"
    )


def parse_sleep(args: Namespace) -> SleepSettings | None:
    """Return the settings of --sleep and --check-in."""
    from motewatch.boards.sleep import SleepSettings
    from motewatch.common.units import parse_duration

    if args.check_in is None:
        return SleepSettings(args.sleep) if args.sleep else None
    if not args.sleep:
        raise InputError("--check-in needs --sleep light or --sleep deep")
    interval = parse_duration(args.check_in)
    if interval.in_samples:
        raise InputError(f"--check-in must be a time, such as 30min, got {args.check_in!r}")
    return SleepSettings(args.sleep, round(interval.length))


def format_battery_estimate(estimate: BatteryEstimate) -> str:
    from motewatch.common.units import format_duration

    return (
        f"  estimated battery life: {estimate.life_days:,.0f} days on {estimate.capacity_mah:,} mAh"
        f" (mean {estimate.mean_current_ma:.2g} mA)\n"
        f"  assumed, not measured: a bare {estimate.profile}, {estimate.sleep_current_ma:g} mA"
        f" asleep; {estimate.wake_charge_mc:.2g} mC for a wake every"
        f" {format_duration(estimate.wake_interval_s)}; {estimate.check_in_charge_mc:.0f} mC for a"
        f" check-in every {format_duration(estimate.check_in_interval_s)}; no alarms, and no"
        " current for the sensor, an LED or a regulator\n"
        "  to flash it again, reset the board and run flash at once"
    )
