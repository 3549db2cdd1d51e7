"""List the nodes of a store, name one, or forget one. All three work while `collect` runs.

motewatch nodes
motewatch nodes rename e6614103e7452d2f 'Cellar pump'
motewatch nodes forget 'Cellar pump'

NODE is a node's id, the first 4 or more characters of it, or its name. An empty NAME removes the
name. `forget` keeps the node's events and key, and a node that reports again is listed again.
"""

import argparse
import time
from typing import Any

from motewatch.cli.event_text import (
    add_db_option,
    add_repeatable_option,
    open_existing_store,
    sanitize_text,
)
from motewatch.cli.output import (
    add_json_option,
    escape_control_characters,
    print_json,
    print_warning,
)
from motewatch.collector.events import format_time
from motewatch.collector.node_names import UnknownNodeError, find_node, forget_node, rename_node
from motewatch.collector.store import NodeRecord, Store, get_default_path
from motewatch.collector.store_index import load_node_name
from motewatch.common import units
from motewatch.common.errors import InputError
from motewatch.transport.endpoint import ADDRESS_SCHEME

HEADINGS = ("name", "node", "state", "design", "firmware", "port", "last contact")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("rename", "forget"))
    parser.add_argument("node", nargs="?", type=sanitize_text, metavar="NODE")
    parser.add_argument("name", nargs="?", metavar="NAME")
    add_db_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    if args.action is None:
        with Store(args.db) as store, store.detect_damage():
            _print_nodes(store, args.json)
        return
    if args.node is None or (args.name is None) == (args.action == "rename"):
        raise InputError("expected `nodes rename NODE NAME` or `nodes forget NODE`")
    with open_existing_store(args.db) as store:
        if args.action == "rename":
            previous = rename_node(store, args.node, args.name)
            node = find_node(store, previous.id)
            message = f"Renamed {previous.label} to {node.label}."
        else:
            node = forget_node(store, args.node)
            message = f"Forgot {node.label}. Its events stay in {store.path}, under {node.id}."
            _report_kept_key(node.id)
    if args.json:
        print_json(_build_json_object(node))
    else:
        print(escape_control_characters(message))


def add_node_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `select_nodes`."""
    add_repeatable_option(parser, "--node", "NODE", "a node of the store, by name or id")
    parser.add_argument("--all", action="store_true", help="every node of the store")


def select_nodes(args: argparse.Namespace) -> tuple[list[NodeRecord], list[str]]:
    """Return the serial nodes, and the ids of the Wi-Fi nodes, that --node or --all selects.

    A Wi-Fi node needs no collector, so with --mqtt an id need not be in the store.
    """
    if not (args.node or args.all):
        return [], []
    if args.port or (args.node and args.all):
        raise InputError("give only one of --port, --node and --all")
    accepts_unknown = args.mqtt is not None and args.wifi is None and not args.all
    if accepts_unknown and not (args.db or get_default_path().exists()):
        return [], list(dict.fromkeys(args.node))
    wifi_node_ids = []
    with Store(args.db) as store:
        nodes = store.load_nodes() if args.all else []
        if args.all and not nodes:
            raise InputError(f"{store.path} has no nodes; give --port")
        for reference in args.node:
            try:
                nodes.append(find_node(store, reference))
            except UnknownNodeError:
                if not accepts_unknown:
                    raise
                wifi_node_ids.append(reference)
    wifi_node_ids += [
        node.id for node in nodes if accepts_unknown or node.port.startswith(ADDRESS_SCHEME)
    ]
    unique_wifi_ids = dict.fromkeys(wifi_node_ids)
    serial_nodes = [node for node in dict.fromkeys(nodes) if node.id not in unique_wifi_ids]
    return serial_nodes, list(unique_wifi_ids)


def get_node_label(node_id: str) -> str:
    """Return `NAME (ID)` if the store that last collected the node names it, or else its id."""
    name = load_node_name(node_id)
    return f"{name} ({node_id})" if name else node_id


def _report_kept_key(node_id: str) -> None:
    """Name a forgotten node's key file. Only a flash by cable could replace it, so it is kept."""
    from motewatch.transport.node_keys import get_key_path

    if (key_path := get_key_path(node_id)).exists():
        print_warning(
            f"the node's key is kept, so that it can still report and be updated. If the board is"
            f" retired or lost, delete {key_path} and restart `collect`"
        )


def _print_nodes(store: Store, as_json: bool) -> None:
    nodes = sorted(store.load_nodes(), key=lambda node: node.label.casefold())
    if not nodes:
        print_warning(f"{store.path} has no nodes")
    elif as_json:
        for node in nodes:
            print_json(_build_json_object(node))
    else:
        rows = [
            tuple(map(escape_control_characters, row))
            for row in (HEADINGS, *map(_build_row, nodes))
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def _build_row(node: NodeRecord) -> tuple[str, ...]:
    unix_time = time.time()
    age = units.format_duration(max(round(unix_time - node.last_seen_time), 1))
    return (
        node.name or "-",
        node.id,
        node.state + (" (stale)" if node.is_stale(unix_time) else ""),
        ", ".join(
            f"{name} ({digest})" if digest else name for name, digest in node.design_hashes.items()
        ),
        node.firmware or "unknown",
        node.port,
        f"{format_time(node.last_seen_time)[:19]}Z ({age} ago)",
    )


def _build_json_object(node: NodeRecord) -> dict[str, Any]:
    return {
        "node": node.id,
        "name": node.name,
        "state": node.state,
        "stale": node.is_stale(time.time()),
        "designs": node.design_hashes,
        "firmware": node.firmware,
        "port": node.port,
        "last_contact": format_time(node.last_seen_time),
        "check_in_interval_s": node.check_in_interval_s,
    }
