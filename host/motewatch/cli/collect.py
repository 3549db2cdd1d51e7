"""Store the decisions that boards send, each exactly once, and show them. Ctrl-C ends it.

motewatch collect
motewatch collect --port /dev/ttyACM0 --port /dev/ttyACM1 --db pumps.db
motewatch collect --wait --mqtt mqtts://broker.example.org
motewatch collect --from-mqtt mqtt://broker.local

A broker's user name and password come from MOTEWATCH_MQTT_USERNAME and MOTEWATCH_MQTT_PASSWORD.
MOTEWATCH_FROM_MQTT_USERNAME and MOTEWATCH_FROM_MQTT_PASSWORD replace them for --from-mqtt.
"""

import argparse
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from motewatch.cli.broker_options import (
    URL_FORMAT,
    add_ca_option,
    add_discovery_option,
    parse_collector_brokers,
)
from motewatch.cli.event_text import add_db_option, format_event
from motewatch.cli.output import add_json_option, print_warning
from motewatch.collector.api import OFFLINE_TIMEOUT_S, Collector
from motewatch.collector.events import Event
from motewatch.common.errors import InputError
from motewatch.transport.serial_ports import get_named_ports

POLL_INTERVAL_S = 0.5
MIN_OFFLINE_TIMEOUT_S = 1.0

OutputWriter = Callable[[list[Event], list[str]], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        action="extend",
        nargs="+",
        default=[],
        metavar="P",
        help="a board's port; repeatable (default: MOTEWATCH_PORT, or every board plugged in)",
    )
    add_db_option(parser)
    parser.add_argument(
        "--seconds", type=_parse_seconds, default=math.inf, metavar="S", help="stop after this long"
    )
    parser.add_argument(
        "--wait",
        action="store_true",
        help="keep retrying if a port or --from-mqtt fails at the start",
    )
    parser.add_argument(
        "--quiet-after",
        type=_parse_seconds,
        default=OFFLINE_TIMEOUT_S,
        metavar="S",
        help="report a node that has not responded for this many seconds (default: %(default)g)",
    )
    add_json_option(parser)
    mqtt = parser.add_argument_group("MQTT")
    mqtt.add_argument("--mqtt", metavar="URL", help=f"publish to {URL_FORMAT}")
    mqtt.add_argument(
        "--from-mqtt",
        metavar="URL",
        help="collect the Wi-Fi nodes of this broker and prefix, and only the ports in --port",
    )
    add_ca_option(mqtt)
    add_discovery_option(mqtt)


def run(args: argparse.Namespace) -> None:
    if args.quiet_after < MIN_OFFLINE_TIMEOUT_S:
        raise InputError(
            f"--quiet-after must be at least {MIN_OFFLINE_TIMEOUT_S:g} s, got {args.quiet_after:g}"
        )
    broker, source_broker = parse_collector_brokers(args)
    collector = Collector(
        get_named_ports(args.port) if args.port or not source_broker else (),
        args.db,
        broker=broker,
        source_broker=source_broker,
        wait=args.wait,
        offline_timeout_s=args.quiet_after,
    )
    with (
        _catch_stop_signals() as signals,
        collector,
        _open_display(collector, args.json) as write_output,
    ):
        write_output([], [f"storing in {collector.path}"])
        deadline = time.monotonic() + args.seconds
        while not signals and (remaining_s := deadline - time.monotonic()) > 0:
            write_output(collector.news(min(remaining_s, POLL_INTERVAL_S)), collector.remarks())
        collector.stop()
        while events := collector.news():
            write_output(events, [])
        write_output([], collector.remarks())
    if collector.failure:
        raise collector.failure


def _open_display(collector: Collector, as_json: bool) -> AbstractContextManager[OutputWriter]:
    if sys.stdout.isatty() and not as_json:
        from motewatch.cli.node_table import open_live_table

        return open_live_table(collector)
    format_line = Event.to_json if as_json else format_event

    def write_output(events: list[Event], messages: list[str]) -> None:
        for message in messages:
            print_warning(message)
        if events:
            names = collector.node_names
            lines = (format_line(event, names.get(event.node)) for event in events)
            print("\n".join(lines), flush=True)

    return nullcontext(write_output)


@contextmanager
def _catch_stop_signals() -> Iterator[list[int]]:
    """Record the first SIGINT or SIGTERM, for an orderly shutdown; a second one interrupts."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, frame: object) -> None:
        if received_signals:
            raise KeyboardInterrupt
        received_signals.append(signal_number)

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _parse_seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds >= 0")
