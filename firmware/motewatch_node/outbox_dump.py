"""Prints what a stopped node has not delivered. `flash` runs it from the REPL before a reset."""

import sys

from motewatch_core import wire
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_node.protocol import WireProtocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from motewatch_node.node import Node


class _ConsoleTransport:
    is_stalled = False

    def read_byte(self) -> int:
        return -1

    def write_bytes(self, buffer: bytearray, start: int, end: int) -> int:
        sys.stdout.write(buffer[start:end].decode())
        return end


def dump_outbox(node: "Node") -> None:
    """Print a heartbeat, the unacknowledged entries, the designs' descriptions and the pages."""
    protocol = node.protocol

    def print_due_lines() -> None:
        while WireProtocol.run_step(protocol):  # without a subclass's network steps
            if node.watchdog:
                node.watchdog.feed()

    protocol.transport, protocol.credit = _ConsoleTransport(), MAX_SMALL_INT
    protocol.pending_line_count = len(protocol.headers)
    protocol.steps = protocol._generate_steps()  # the interrupt terminated the last one
    if protocol.outbox:
        protocol.outbox.last_sent = protocol.outbox.head
    print_due_lines()
    if queue := protocol.snapshots:
        for index, parts in enumerate(queue.descriptions):
            for part in range(len(parts)):
                number = index * wire.MAX_DESCRIPTION_PARTS + part
                queue.execute_command(wire.REQUEST_DESCRIPTION, number)
                print_due_lines()
        queue.is_head_sent = False  # a collector may have stopped before it stored that page
        for _ in range(queue.count):
            queue.execute_command(wire.REQUEST_PAGE, queue.head_number)
            queue.flush_time_s = -1
            print_due_lines()
