"""Taking a board from a running collector, for `flash` or `record`, without losing an event."""

import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from motewatch.boards.outbox_drain import (
    IDENTIFY_TIMEOUT_S,
    DrainResult,
    drain_interrupted_board,
    drain_outbox,
)
from motewatch.boards.repl import BoardError, Repl
from motewatch.cli.output import print_warning
from motewatch.collector.port_lease import lease_port
from motewatch.collector.store import NodeRecord
from motewatch.common.errors import InputError
from motewatch.transport.identify import identify_board

_store_lock = threading.Lock()  # boards are flashed in parallel, and drained in turn


@contextmanager
def acquire_board(
    port: str, args: Namespace, nodes: list[NodeRecord]
) -> Iterator[Callable[[Repl], None]]:
    """Lease `port` and drain its board. Yield the `on_interrupt` that drains it a last time.

    Raises:
        InputError: `nodes` lists nodes for this port, and none of them responds on it.
    """

    def drain_again(repl: Repl) -> None:
        try:
            _report_drain(port, drain_interrupted_board(repl, args.db))
        except BoardError as error:  # damaged firmware must not prevent its own replacement
            print_warning(f"{port}: any events of the last few seconds could not be read: {error}")

    with lease_port(port):
        if expected_nodes := [node for node in nodes if node.port == port]:
            _check_node(port, expected_nodes)
        with _store_lock:
            _report_drain(port, drain_outbox(port, args.db))
        yield drain_again


def _report_drain(port: str, result: DrainResult | None) -> None:
    if result:
        count, path = result.event_count, result.store_path
        print_warning(f"{port}: stored {count:,} pending event(s) in {path}")


def _check_node(port: str, expected_nodes: list[NodeRecord]) -> None:
    """Port names change when boards are plugged in again, and the wrong one must not be flashed."""
    identity = identify_board(port, IDENTIFY_TIMEOUT_S)
    node_id = identity.heartbeat.node if identity else None
    absent_labels = [node.label for node in expected_nodes if node.id != node_id]
    message = (
        f"{port}: {', '.join(absent_labels)} was not flashed: {node_id or 'no node'} responds on"
        " this port now. Run `collect` to find the node's port, or give --port"
    )
    if len(absent_labels) == len(expected_nodes):
        raise InputError(message)
    if absent_labels:
        print_warning(message)
