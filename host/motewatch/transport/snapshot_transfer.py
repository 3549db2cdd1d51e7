"""Requests the design descriptions and snapshot pages of one boot. It does no I/O."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from motewatch.schema.description import DesignDescription
from motewatch.transport.frames import DescriptionPart, Entry, Heartbeat, Page, State
from motewatch_core import wire

MAX_DESCRIPTION_BYTES = 1 << 16


class Description(NamedTuple):
    """A complete description of the design with this `hash`."""

    node: str
    boot: str
    hash: str
    description: DesignDescription


class SnapshotTransfer:
    """A stop-and-wait transfer, in which each heartbeat repeats a request that had no response.

    Released firmware takes any unknown command for an acknowledgement of its entries, so nothing
    is requested from a board whose heartbeat has no `pages`.
    """

    def __init__(self) -> None:
        self._stored_page = self._received_page = 0
        self._is_supported = self._is_page_due = self._is_part_due = self._has_started = False
        self._described_hashes: set[str] = set()
        self._parts: list[str] = []

    def receive_frame(
        self, frame: Entry | Heartbeat | Page | DescriptionPart
    ) -> Entry | Heartbeat | Page | Description | None:
        """Track `frame`, and return what the collector must store for it, if anything."""
        if isinstance(frame, DescriptionPart):
            return self._add_part(frame)
        if isinstance(frame, Page):
            # Acknowledging a duplicate would leave two pages in flight from then on.
            self._is_page_due |= frame.number != self._stored_page
            self._received_page = frame.number
        elif isinstance(frame, Heartbeat) and frame.pages is not None:
            self._is_supported = self._is_part_due = True
            self._is_page_due |= frame.pages > 0 or not self._has_started
        return frame

    def generate_requests(self, states: Sequence[State]) -> Iterator[tuple[int, int]]:
        """Yield the kind and number of each due command. Call it only after a commit."""
        if not self._is_supported:
            return
        self._stored_page = self._received_page
        for index, state in enumerate(states if self._is_part_due else ()):
            if state.hash not in self._described_hashes:
                self._is_part_due = False
                number = index * wire.MAX_DESCRIPTION_PARTS + len(self._parts)
                yield wire.REQUEST_DESCRIPTION, number
                break
        if self._is_page_due:
            self._is_page_due, self._has_started = False, True
            yield wire.REQUEST_PAGE, self._stored_page

    def handle_commit_failure(self) -> None:
        """Forget what was received since the last commit, so that it is requested again."""
        self._received_page = self._stored_page
        self._described_hashes.clear()
        self._parts.clear()

    def _add_part(self, part: DescriptionPart) -> Description | None:
        if part.position != len(self._parts) or part.hash in self._described_hashes:
            return None
        self._parts.append(part.text)
        self._is_part_due = True
        if len(self._parts) < min(part.part_count, wire.MAX_DESCRIPTION_PARTS):
            return None
        text, self._parts = "".join(self._parts), []
        self._described_hashes.add(part.hash)
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(text), MAX_DESCRIPTION_BYTES)
            return Description(part.node, part.boot, part.hash, DesignDescription.from_json(data))
        except ValueError, zlib.error:
            return None
