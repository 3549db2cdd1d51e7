"""Maps each node to the store that last collected its events: one small file per node.

`flash` and `record` use it to drain a board into the store that holds the rest of its history.
"""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from motewatch.collector.database import StoreError
from motewatch.collector.store import Store


def save_store_path(node_id: str, store_path: Path) -> None:
    """Record that `store_path` receives the events of `node_id`.

    A write error is ignored: collection must continue, and a missing entry only makes `flash`
    ask for `--db`.
    """
    entry_path = _get_entry_path(node_id)
    with suppress(OSError):
        entry_path.parent.mkdir(parents=True, exist_ok=True)
        entry_path.write_bytes(os.fsencode(store_path.absolute()))


def load_store_path(node_id: str) -> Path | None:
    """Return the store recorded for `node_id`, or None if there is none or it no longer exists."""
    try:
        store_path = Path(os.fsdecode(_get_entry_path(node_id).read_bytes()))
    except OSError:
        return None
    return store_path if store_path.is_file() else None


def load_node_name(node_id: str) -> str | None:
    """Return the name that a node has in its store, or None if it has none that can be read."""
    if store_path := load_store_path(node_id):
        with suppress(StoreError), Store(store_path) as store:
            return store.load_node_names().get(node_id)
    return None


def _get_entry_path(node_id: str) -> Path:
    """Return the entry's file. The frame parser limits `node_id` to [A-Za-z0-9_-]{1,64}."""
    return user_data_path("motewatch", appauthor=False) / "node_stores" / f"{node_id}.path"
