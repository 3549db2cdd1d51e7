"""List the USB serial ports. None is opened, so no board is disturbed.

Where --port is left out, commands take the port that MOTEWATCH_PORT names, or else the board here.
"""

import argparse
from dataclasses import asdict

from motewatch.cli.output import (
    add_json_option,
    escape_control_characters,
    print_json,
    print_warning,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from motewatch.transport.serial_ports import (
        NO_BOARD,
        PORT_VARIABLE,
        Port,
        get_named_ports,
        list_ports,
    )

    ports = list_ports()
    for device in set(get_named_ports(())) - {port.device for port in ports}:
        ports.append(Port(device, "not a USB port", "", None, f"named by {PORT_VARIABLE}"))
    for port in ports:
        if args.json:
            print_json(asdict(port))
        else:
            maker = port.maker or "not known as a board: name it with --port"
            print(
                escape_control_characters(
                    f"{port.device}  {port.usb_id}  {port.description} ({maker})"
                )
            )
    if not ports:
        print_warning(NO_BOARD)
