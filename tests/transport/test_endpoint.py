import threading

import pytest

from motewatch.transport import endpoint
from motewatch.transport.endpoint import URGENT_BYTES, Chunk, Endpoint, Inbox


@pytest.fixture
def inbox(monkeypatch):
    """An inbox that has just returned a batch, and that no interval ends during a test."""
    monkeypatch.setattr(endpoint, "MIN_BATCH_INTERVAL_S", 60)
    inbox = Inbox()
    inbox.put_chunk(first := Chunk(Endpoint("a", None), 0, b"x"))
    assert inbox.take_chunks(0) == [first]  # the first batch is not delayed
    return inbox


def test_batch_stays_open_until_one_endpoint_is_urgent(inbox):
    chunks = [Chunk(Endpoint(name, None), 0, bytes(URGENT_BYTES - 1)) for name in "ab"]
    for chunk in chunks:
        inbox.put_chunk(chunk)
    last = chunks[0]._replace(data=b"x")
    threading.Timer(0.05, inbox.put_chunk, [last]).start()
    assert inbox.take_chunks(0) == [*chunks, last]


def test_chunk_of_a_closed_endpoint_is_discarded(inbox):
    inbox.put_chunk(Chunk(Endpoint("a", None, is_closed=True), 0, b"x"))
    assert inbox.take_chunks(0) == []
