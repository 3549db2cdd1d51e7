"""Finding, renaming and forgetting the nodes of a store."""

import time
from collections.abc import Iterable
from itertools import islice

from motewatch.collector.events import create_node_event
from motewatch.collector.store import NAME_KEY, NodeRecord, Store
from motewatch.common.errors import InputError

MAX_NAME_LENGTH = 64
MIN_PREFIX_LENGTH = 4
MAX_LISTED_NODES = 10  # in an error message


class UnknownNodeError(InputError):
    """No node of the store has this id or name."""


def find_node(store: Store, reference: str) -> NodeRecord:
    """Return the node whose id, name (in any case) or unique id prefix is `reference`."""
    nodes = store.load_nodes()
    matches = (
        [node for node in nodes if node.id == reference]
        or [node for node in nodes if node.name and node.name.casefold() == reference.casefold()]
        or [
            node
            for node in nodes
            if len(reference) >= MIN_PREFIX_LENGTH and node.id.startswith(reference)
        ]
    )
    if not matches:
        raise UnknownNodeError(
            f"{store.path} has no node {reference!r}; its nodes: {_list_labels(nodes) or 'none'}"
        )
    if len(matches) > 1:
        raise InputError(f"{reference!r} starts the ids of several nodes: {_list_labels(matches)}")
    return matches[0]


def resolve_node_ids(store: Store, references: Iterable[str]) -> list[str]:
    """Return the ids for a filter on events, where the id of a forgotten node is valid too."""
    node_ids = []
    for reference in references:
        has_events = store.fetch_rows("SELECT 1 FROM events WHERE node = ? LIMIT 1", [reference])
        node_ids.append(reference if has_events else find_node(store, reference).id)
    return node_ids


def rename_node(store: Store, reference: str, name: str) -> NodeRecord:
    """Name a node, or remove its name if `name` is empty. Return the node as it was before."""
    name = name.strip()
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"a name must be at most {MAX_NAME_LENGTH} printable characters, got {name!r:.100}"
        )
    with store.open_transaction():
        node = find_node(store, reference)
        for other in store.load_nodes():
            taken = other.id.casefold(), other.label.casefold()
            if other.id != node.id and name.casefold() in taken:
                raise InputError(f"the name {name!r} already refers to node {other.id}")
        if (name or None) != node.name:
            store.save_property(node.id, NAME_KEY, name or None)
            event = create_node_event(time.time(), node.id, None, "renamed", name=name or None)
            store.append_events([event])
    return node


def forget_node(store: Store, reference: str) -> NodeRecord:
    """Stop listing and expecting a node, and return it. Its events and verdicts are kept."""
    with store.open_transaction():
        node = find_node(store, reference)
        store.delete_node(node.id)
        store.append_events(
            [create_node_event(time.time(), node.id, None, "forgotten", designs=node.known_designs)]
        )
    return node


def _list_labels(nodes: list[NodeRecord]) -> str:
    labels = ", ".join(node.label for node in islice(nodes, MAX_LISTED_NODES))
    return f"{labels}, ..." if len(nodes) > MAX_LISTED_NODES else labels
