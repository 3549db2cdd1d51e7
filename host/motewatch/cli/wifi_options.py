"""The Wi-Fi options of `flash`, and its update over the air."""

import getpass
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from motewatch.cli.broker_options import (
    URL_FORMAT,
    add_ca_option,
    add_discovery_option,
    parse_broker,
)
from motewatch.cli.nodes import get_node_label
from motewatch.cli.output import escape_control_characters, print_json, print_warning, show_progress
from motewatch.common.errors import InputError, MotewatchError

if TYPE_CHECKING:
    from motewatch.boards.bundle import Bundle
    from motewatch.boards.network import NetworkSettings


def add_wifi_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("Wi-Fi")
    group.add_argument("--wifi", metavar="SSID", help="join this network; needs --mqtt")
    group.add_argument("--mqtt", metavar="URL", help=URL_FORMAT)
    add_ca_option(group)
    add_discovery_option(group)
    group.add_argument("--ntp", metavar="HOST", help="the time server (default: pool.ntp.org)")


def parse_network(args: Namespace) -> NetworkSettings | None:
    """Return the settings of --wifi, prompting for the password if the environment has none."""
    from motewatch.boards import network

    if args.wifi is None:
        if args.mqtt is not None or args.mqtt_ca or args.ntp:
            raise InputError("--mqtt, --mqtt-ca and --ntp need --wifi SSID, or --node NODE")
        return None
    if args.mqtt is None:
        raise InputError("--wifi needs --mqtt URL")
    broker = parse_broker(args.mqtt, args)
    password = os.environ.get(network.PASSWORD_VARIABLE)
    if password is None:
        if not sys.stdin.isatty():
            raise InputError(
                f"set {network.PASSWORD_VARIABLE} to the Wi-Fi password, or to '' for an open"
                " network: there is no terminal for a prompt"
            )
        try:
            password = getpass.getpass("Wi-Fi password: ")
        except EOFError:
            raise InputError("no Wi-Fi password was entered") from None
    certificates = network.load_certificates(broker, args.mqtt_ca)
    return network.NetworkSettings(
        args.wifi, password, broker, certificates, args.ntp or network.TIME_SERVER
    )


def update_over_the_air(node_ids: Sequence[str], bundle: Bundle, args: Namespace) -> int:
    """Update the nodes in turn, report each, and return the highest exit status."""
    from motewatch.boards.remote_control import update_designs

    if args.mqtt is None:
        raise InputError("an update over the air needs --mqtt URL")
    if args.wifi is not None or args.ntp:
        raise InputError("an update over the air cannot change --wifi or --ntp: use the cable")
    broker, status = parse_broker(args.mqtt, args), 0
    for node_id in node_ids:
        try:
            with show_progress() as progress:
                update_designs(node_id, bundle, broker, progress)
        except MotewatchError as error:  # the other nodes are still updated
            print_warning(str(error))
            status = max(status, error.exit_status)
            continue
        hashes = bundle.design_hashes
        if args.json:
            print_json({"port": broker.address, "node": node_id, "designs": hashes})
        else:
            designs = ", ".join(f"{name} ({digest})" for name, digest in hashes.items())
            print(
                escape_control_characters(
                    f"{broker}: node {get_node_label(node_id)} runs {designs}"
                )
            )
    return status
