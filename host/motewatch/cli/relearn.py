"""Have nodes estimate their baselines again, as after a repair. The machines must run normally.

motewatch relearn --port /dev/ttyACM0
motewatch relearn 'Cellar pump'
motewatch relearn e6614103e7452d2f --mqtt mqtt://broker.local

A running `collect` hands over each port and takes it back. Over Wi-Fi, the command is signed with
the key that `flash --wifi` saved for the node.
"""

import argparse

from motewatch.cli.broker_options import URL_FORMAT, add_ca_option, parse_broker
from motewatch.cli.event_text import add_db_option, sanitize_text
from motewatch.cli.nodes import get_node_label, select_nodes
from motewatch.cli.output import print_line, print_warning
from motewatch.common.errors import InputError, MotewatchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "node", nargs="*", type=sanitize_text, metavar="NODE", help="an id, or a name in the store"
    )
    parser.add_argument("--port", action="append", metavar="P", help="instead of NODE; repeatable")
    parser.add_argument("--mqtt", metavar="URL", help=f"for Wi-Fi nodes: {URL_FORMAT}")
    add_ca_option(parser)
    add_db_option(parser)
    parser.set_defaults(all=False, wifi=None)  # for `select_nodes`


def run(args: argparse.Namespace) -> int:
    from motewatch.boards.relearn import relearn_over_serial
    from motewatch.boards.remote_control import relearn_baseline
    from motewatch.collector.port_lease import lease_port
    from motewatch.transport.serial_ports import get_default_port, get_named_ports

    if args.node and args.port:
        raise InputError("give NODE or --port, not both")
    nodes, wifi_node_ids = select_nodes(args)
    if bool(args.mqtt) != bool(wifi_node_ids):
        raise InputError("a Wi-Fi node needs both NODE and --mqtt URL")
    broker = parse_broker(args.mqtt, args) if args.mqtt else None
    ports = [] if args.node else get_named_ports(args.port or []) or [get_default_port()]
    targets: list[tuple[str | None, str]] = [(port, "") for port in ports]
    targets += [(node.port, node.id) for node in nodes] + [(None, item) for item in wifi_node_ids]
    status = 0
    for port, node_id in targets:
        try:
            if port:
                with lease_port(port):
                    node_id = relearn_over_serial(port, node_id or None)
            elif broker:
                relearn_baseline(node_id, broker)
        except MotewatchError as error:  # the other nodes are still asked
            print_warning(str(error))
            status = max(status, error.exit_status)
        else:
            print_line(f"node {get_node_label(node_id)} is learning its baseline")
    return status
