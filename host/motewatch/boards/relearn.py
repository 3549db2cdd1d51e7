"""Starts a learning period on a board over its serial port."""

from motewatch.common.errors import InputError, PromiseError
from motewatch.transport.frames import build_command
from motewatch.transport.identify import READ_TIMEOUT_S, REQUEST_INTERVAL_S, request_identity
from motewatch.transport.serial_ports import SERIAL_ERRORS, close_port, open_port
from motewatch_core import wire

RESPONSE_TIMEOUT_S = 5.0
ATTEMPT_COUNT = 4


def relearn_over_serial(device: str, expected_node_id: str | None = None) -> str:
    """Send `wire.RELEARN` until a heartbeat shows that a design is learning; return the node's id.

    It acknowledges nothing, so the node keeps its events for the collector.

    Raises:
        InputError: No node responds on `device`, or another than `expected_node_id` does.
        PromiseError: None of the node's designs learns a baseline.
    """
    port = open_port(device, READ_TIMEOUT_S, REQUEST_INTERVAL_S)
    try:
        for attempt in range(ATTEMPT_COUNT + 1):
            if not (identity := request_identity(port, RESPONSE_TIMEOUT_S)):
                raise InputError(f"{device}: no motewatch node responds")
            node_id = identity.heartbeat.node
            if expected_node_id not in (None, node_id):
                raise InputError(
                    f"{device}: node {node_id} responds, not {expected_node_id}. Run `collect` to"
                    " find the node's port, or give --port"
                )
            if attempt and any(state.is_learning for state in identity.states):
                return node_id
            if attempt < ATTEMPT_COUNT:
                port.write(build_command(wire.RELEARN, identity.heartbeat.boot, 0))
    except SERIAL_ERRORS as error:
        raise InputError(f"{device}: {error}") from None
    finally:
        close_port(port)
    raise PromiseError(f"node {node_id}: none of its designs learns a baseline")
