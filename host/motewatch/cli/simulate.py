"""Start a virtual board, print its port, and run until Ctrl-C. Needs Linux or macOS.

It is real MicroPython behind a serial port, so record, flash, collect and mpremote all work on it.
A log given as --feed replaces the sensor: one row per read, from the first row at each boot.

motewatch simulate --feed pump.csv --speed 10
"""

import argparse
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from motewatch.cli.log_options import add_log_options, build_log_options
from motewatch.cli.output import print_warning
from motewatch.cli.sensor_options import install_interrupt_handlers

if TYPE_CHECKING:
    from motewatch.boards.virtual import VirtualBoard
    from motewatch.common.array_types import FloatArray

POLL_INTERVAL_S = 0.5
MIN_SPEED_FRACTION = 0.9


def parse_speed(text: str) -> float:
    return math.inf if text == "max" else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--feed", type=Path, metavar="LOG", help="what the sensor reads")
    parser.add_argument(
        "--speed",
        type=parse_speed,
        default=1.0,
        metavar="X|max",
        help="times faster than real time",
    )
    parser.add_argument(
        "--wifi",
        metavar="SSID",
        help="the only network in range, with MOTEWATCH_WIFI_PASSWORD (default: any is joined)",
    )
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from motewatch.boards.network import PASSWORD_VARIABLE
    from motewatch.boards.virtual import VirtualBoard
    from motewatch.boards.virtual.interpreter import find_micropython
    from motewatch.transport.serial_ports import PORT_VARIABLE

    feed = _load_feed(args) if args.feed else None
    messages: list[str] = []  # deferred, so that the port is the first line of merged output
    micropython = find_micropython(messages.append)
    install_interrupt_handlers()
    access_point = (args.wifi, os.environ.get(PASSWORD_VARIABLE, "")) if args.wifi else None
    board = VirtualBoard(feed, args.speed, None, micropython, access_point=access_point)
    with suppress(KeyboardInterrupt), board:
        print(board.port, flush=True)
        for message in messages:
            print_warning(message)
        print_warning(
            f"in another terminal, give --port {board.port} or: export {PORT_VARIABLE}={board.port}"
        )
        _report_speed_shortfall(board, args.speed)
        board.wait_for_exit()


def _report_speed_shortfall(board: VirtualBoard, requested_speed: float) -> None:
    """Poll the board until it stops or is measured below `requested_speed`, which is reported."""
    while not board.wait_for_exit(POLL_INTERVAL_S):
        measured_speed = board.read_measured_speed()
        if measured_speed is not None and measured_speed < MIN_SPEED_FRACTION * requested_speed:
            print_warning(
                f"--speed {requested_speed:g} was requested, but this computer reaches"
                f" {measured_speed:.4g} times real time. No samples are missed because of this"
            )
            return


def _load_feed(args: argparse.Namespace) -> FloatArray:
    import numpy as np

    from motewatch.recordings.logs import read_log
    from motewatch.recordings.signal_inference import get_channel_indices

    log = read_log(args.feed, args.column, options=build_log_options(args))
    channels = get_channel_indices(log)
    if channels is None or len(channels) == 1:
        return log.values
    rows = np.zeros((len(log.values), max(channels) + 1))  # as read() gave them to `record`
    rows[:, channels] = log.values
    return rows
