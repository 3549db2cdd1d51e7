"""Save a sensor's raw readings to a log that `design` takes as it is.

The board's designs pause meanwhile, and restart afterwards. Ctrl-C keeps the samples so far; after
a write error or a kill, they are in NAME.partial.csv.

motewatch record --pin 26 --rate 100 --seconds 60 -o normal.csv
motewatch record --sensor tmp102.py --unit C --rate 1 --seconds 3600 -o fridge.csv
motewatch record --sensor mpu6050 --rate 1000 --seconds 60 -o fan.csv
motewatch record --pin 26,27 --rate 48kHz --seconds 10 -o bearing.wav
"""

import argparse
from pathlib import Path

from motewatch.cli.output import (
    add_json_option,
    back_up_existing,
    escape_control_characters,
    print_json,
    print_warning,
    show_progress,
)
from motewatch.cli.sensor_options import (
    add_sensor_options,
    add_store_option,
    install_interrupt_handlers,
    parse_sensor_source,
)
from motewatch.common import units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", metavar="P", help="needed if several boards are attached")
    parser.add_argument("--rate", required=True, metavar="R", help="in hertz, or like 1/min")
    parser.add_argument("--seconds", type=float, required=True, metavar="S")
    parser.add_argument("--unit", help="of the readings, such as C")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="LOG", help=".csv, .wav or .npy"
    )
    add_store_option(parser)
    add_json_option(parser)
    add_sensor_options(parser, required=True)


def run(args: argparse.Namespace) -> None:
    from motewatch.boards.recording import record_sensor, validate_recording
    from motewatch.cli.board_access import acquire_board
    from motewatch.transport.serial_ports import get_default_port

    rate_hz, sensor = units.parse_rate_hz(args.rate), parse_sensor_source(args)
    assert sensor
    validate_recording(sensor, rate_hz, args.seconds, args.unit)
    port = args.port or get_default_port()
    install_interrupt_handlers()
    # The progress bar is outermost: its failure on a closed terminal must not undo the backup.
    with (
        show_progress() as progress,
        acquire_board(port, args, []) as on_interrupt,
        back_up_existing(args.output),
    ):
        result = record_sensor(
            port,
            sensor,
            rate_hz,
            args.seconds,
            args.output,
            args.unit,
            progress,
            on_interrupt=on_interrupt,
        )
    if result.stop_reason:
        print_warning(f"the recording ended early: {result.stop_reason}")
    if result.rate_hz != rate_hz:
        print_warning(f"the sensor's true rate is {result.rate_hz:g} Hz, which the log states")
    if result.segment_count > 1:
        print_warning(
            f"the board could not send every sample, so the log has {result.segment_count:,}"
            f" bursts, which cover {1 - result.missed_fraction:.0%} of the time"
        )
    elif result.missed_count:
        print_warning(
            f"{result.missed_count:,} samples were missed, and are empty rows: lower --rate from"
            f" {rate_hz:g} Hz; the board averaged {rate_hz * (1 - result.missed_fraction):.4g} Hz"
        )
    if result.failed_count:
        print_warning(
            f"{result.failed_count:,} reads failed, and are empty rows; the first:"
            f" {result.first_error}"
        )
    if result.warning:
        print_warning(f"warning: {result.warning}")
    if args.json:
        print_json(
            {
                "file": str(args.output),
                "periods": result.period_count,
                "readings": result.sample_count,
                "failed": result.failed_count,
                "missed": result.missed_count,
                "segments": result.segment_count,
                "rate_hz": result.rate_hz,
                "error": result.first_error,
                "cut": result.stop_reason,
            }
        )
    else:
        print(
            f"Wrote {escape_control_characters(str(args.output))}:"
            f" {units.format_readings(result.sample_count, result.rate_hz)}"
        )
