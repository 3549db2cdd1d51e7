"""What a transport hands to the collector, independent of the medium."""

import math
import queue
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from motewatch.transport.session import Session

ADDRESS_SCHEME = "mqtt://"  # starts the address of each Wi-Fi node, with or without TLS
MAX_QUEUED_CHUNKS = 4096
CLOSE_CHECK_INTERVAL_S = 0.05
MIN_BATCH_INTERVAL_S = 0.02
URGENT_BYTES = 256  # less than a snapshot page, of which only one is in flight


@dataclass(eq=False)
class Endpoint:
    """A two-way byte stream to one board."""

    address: str  # a serial port's device name, or `BrokerSettings.address`
    session: Session
    node_id: str = ""  # set when the transport accepts the node that responded
    is_closed: bool = False


class Chunk(NamedTuple):
    """Bytes received from `endpoint`. Empty `data` means that it disconnected, or reconnected."""

    endpoint: Endpoint
    unix_time: float
    data: bytes
    is_reconnection: bool = False  # earlier bytes in either direction may have been lost


class Inbox:
    """A bounded queue from the transports' threads to the collector's."""

    def __init__(self) -> None:
        self._queue = queue.Queue[Chunk](MAX_QUEUED_CHUNKS)
        self._last_batch_time = -math.inf

    def put_chunk(self, chunk: Chunk) -> None:
        """Wait until `chunk` is queued, or discard it once its endpoint is closed."""
        while not chunk.endpoint.is_closed:
            with suppress(queue.Full):
                self._queue.put(chunk, timeout=CLOSE_CHECK_INTERVAL_S)
                return

    def take_chunks(self, timeout_s: float) -> list[Chunk]:
        """Return a batch of chunks, after waiting up to `timeout_s` for the first.

        Each batch costs a flush to the disk, so batches end at least MIN_BATCH_INTERVAL_S apart,
        unless an endpoint has sent URGENT_BYTES and may be waiting for its acknowledgement.
        """
        chunks, byte_counts = list[Chunk](), Counter[Endpoint]()
        deadline = self._last_batch_time + MIN_BATCH_INTERVAL_S
        with suppress(queue.Empty):
            while len(chunks) < MAX_QUEUED_CHUNKS:
                chunks.append(chunk := self._queue.get(timeout=timeout_s))
                byte_counts[chunk.endpoint] += len(chunk.data)
                if byte_counts[chunk.endpoint] >= URGENT_BYTES:
                    deadline = -math.inf
                timeout_s = max(deadline - time.monotonic(), 0)
        if chunks:
            self._last_batch_time = time.monotonic()
        return chunks
