"""Put designs and the firmware on boards, start them, and confirm what they run.

If it is interrupted, a board starts either its old designs or the new ones. Your own main.py is
backed up. Designs that the board cannot sample fast enough are refused.

motewatch flash pump.json
motewatch flash fridge.json --sensor tmp102.py --alarm-pin LED --watchdog
motewatch flash pump.json fan.json --port /dev/ttyACM0 --port /dev/ttyACM1
motewatch flash pump.json --node 'Cellar pump'
motewatch flash pump.json --all
motewatch flash pump.json --wifi HomeNetwork --mqtt mqtt://broker.local
motewatch flash fridge.json --wifi HomeNetwork --mqtt mqtt://broker.local --sleep light
motewatch flash pump.json --node e6614103e7452d2f --mqtt mqtt://broker.local

The Wi-Fi password comes from MOTEWATCH_WIFI_PASSWORD or a prompt, and the broker's login from
MOTEWATCH_MQTT_USERNAME and MOTEWATCH_MQTT_PASSWORD.

A running `collect` hands over each port and takes it back, and no event is lost.
"""

import argparse
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from motewatch.cli.nodes import add_node_options, get_node_label, select_nodes
from motewatch.cli.output import (
    add_json_option,
    escape_control_characters,
    print_json,
    print_warning,
    show_progress,
)
from motewatch.cli.sensor_options import (
    add_channel_option,
    add_sensor_options,
    add_store_option,
    install_interrupt_handlers,
    parse_sensor_source,
)
from motewatch.cli.sleep_options import add_sleep_options, format_battery_estimate, parse_sleep
from motewatch.cli.wifi_options import add_wifi_options, parse_network, update_over_the_air
from motewatch.common.errors import Interrupted, MotewatchError

if TYPE_CHECKING:
    from motewatch.boards.flashing import FlashResult
    from motewatch.boards.preview import SensorPreview


def parse_pin(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("designs", nargs="+", type=Path, metavar="DESIGN.json")
    add_argument(
        "--port", action="append", metavar="P", help="repeat it to flash several boards at once"
    )
    add_argument(
        "--alarm-pin",
        type=parse_pin,
        metavar="N|LED",
        help="an output that is high during an alarm",
    )
    add_argument(
        "--watchdog", action="store_true", help="reset the board if it hangs for 8 seconds"
    )
    add_node_options(parser)
    add_store_option(parser)
    add_json_option(parser)
    add_sensor_options(parser, required=False)
    add_channel_option(parser)
    add_wifi_options(parser)
    add_sleep_options(parser)


def run(args: argparse.Namespace) -> int:
    from motewatch.boards.bundle import Bundle
    from motewatch.boards.flashing import STARTING_STAGE, flash
    from motewatch.cli.board_access import acquire_board
    from motewatch.design_io import load
    from motewatch.transport.serial_ports import get_default_port, get_named_ports

    designs = [load(path) for path in args.designs]
    bundle = Bundle(
        designs,
        parse_sensor_source(args),
        args.alarm_pin,
        args.watchdog,
        args.channel,
        parse_sleep(args),
    )
    nodes, wifi_node_ids = select_nodes(args)
    status = update_over_the_air(wifi_node_ids, bundle, args) if wifi_node_ids else 0
    if wifi_node_ids and not nodes:
        return status
    network = None if wifi_node_ids else parse_network(args)
    ports = get_named_ports(args.port or [node.port for node in nodes]) or [get_default_port()]
    interrupted = threading.Event()

    def flash_board(port: str) -> FlashResult:
        def report_progress(stage: str, fraction: float) -> None:
            if interrupted.is_set() and stage != STARTING_STAGE:
                raise Interrupted("interrupted; the board restarts its previous program")
            progress(stage, fraction)

        with acquire_board(port, args, nodes) as on_interrupt:
            return flash(port, bundle, report_progress, network, on_interrupt=on_interrupt)

    install_interrupt_handlers()
    with show_progress() as progress, ThreadPoolExecutor(len(ports)) as pool:
        futures = [pool.submit(flash_board, port) for port in ports]
        try:
            wait(futures)
        except KeyboardInterrupt:  # leaving at once would leave each board stopped at its prompt
            interrupted.set()
    for future in futures:
        try:
            _print_result(future.result(), args.json)
        except MotewatchError as error:  # the other boards are still reported
            print_warning(str(error))
            status = max(status, error.exit_status)
    return status


def _print_result(result: FlashResult, as_json: bool) -> None:
    if as_json:
        print_json(_build_json_object(result))
    else:
        designs = ", ".join(f"{name} ({digest})" for name, digest in result.designs.items())
        label = get_node_label(result.node)
        print(escape_control_characters(f"{result.port}: node {label} runs {designs}"))
        for preview in result.previews:
            print(escape_control_characters(f"  {_format_preview(preview)}"))
        if result.broker_address:
            print(f"  it has reached the broker at {result.broker_address.partition('//')[2]}")
        if result.battery:
            print(format_battery_estimate(result.battery))
        if result.main_backup_name:
            print(f"  the previous main.py is backed up on the board as {result.main_backup_name}")
    for warning in result.warnings:
        print_warning(f"{result.port}: warning: {warning}")
    for preview in result.previews:
        if preview.warning:
            print_warning(f"{result.port}: warning: {preview.design}: {preview.warning}")
    if result.missed_count:
        print_warning(
            f"{result.port}: warning: {result.missed_count:,} samples missed; lower the rate"
        )


def _build_json_object(result: FlashResult) -> dict[str, Any]:
    previews = [
        {
            "design": preview.design,
            "column": preview.column,
            "unit": preview.unit,
            "expected": preview.expected_range,
            "recorded": preview.is_recorded_range,
            "seen": preview.observed_range,
            "warning": preview.warning,
        }
        for preview in result.previews
    ]
    return {
        "port": result.port,
        "node": result.node,
        "designs": result.designs,
        "free_bytes": result.free_bytes,
        "missed": result.missed_count,
        "live": previews,
        "kept_main": result.main_backup_name,
        "warnings": result.warnings,
        "broker": result.broker_address,
        "battery": result.battery and asdict(result.battery),
    }


def _format_preview(preview: SensorPreview) -> str:
    def format_range(bounds: tuple[float, float]) -> str:
        return f"{bounds[0]:.6g} to {bounds[1]:.6g} {preview.unit or ''}".rstrip()

    name = f"{preview.design}, {preview.column}" if preview.column else preview.design
    observed = format_range(preview.observed_range) if preview.observed_range else "none"
    source = "usual" if preview.is_recorded_range else "sensor"
    expected = format_range(preview.expected_range)
    return f"{name}: live readings {observed}; {source} range {expected}"
