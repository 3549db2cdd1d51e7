"""The queries on the store's tables. docs/wire-and-store.md describes the schema."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from motewatch.collector.database import Database, StoreCorruptError
from motewatch.collector.events import Event
from motewatch.schema.description import DesignDescription
from motewatch.transport.frames import Page, State

SAVE_INTERVAL_S = 60  # of a node, when only last_seen_time and the sample counts have changed


@dataclass
class BootRecord:
    """A row of `boots`. Every entry up to `stored` is in the store, or is counted as lost."""

    node: str
    boot: str
    first_uptime: float  # with first_time, the boot's first clock sync point
    first_time: float
    stored: int
    decided: int  # the highest sequence number that the board is known to have assigned
    errors: int = 0  # the counts already reported
    missed: int = 0
    missed_time: float = 0.0  # of the last `missed_readings` event
    last_time: float = 0.0  # of the last entry


class DesignStatus(NamedTuple):
    """A design's state at the last heartbeat that was saved."""

    design: str
    hash: str
    alarmed: bool
    sensor_fault: bool
    is_learning: bool = False


def summarize_statuses(statuses: Sequence[DesignStatus | State]) -> str:
    """Return the most urgent of `alarm`, `sensor fault`, `learning` and `ok`, or `no design`."""
    if any(status.alarmed for status in statuses):
        return "alarm"
    if any(status.sensor_fault for status in statuses):
        return "sensor fault"
    if any(status.is_learning for status in statuses):
        return "learning"
    return "ok" if statuses else "no design"


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """A row of `nodes`, and its properties. A store of version 1 has none of those."""

    id: str
    port: str
    last_seen_time: float  # Unix time
    is_offline: bool
    known_designs: tuple[str, ...] = ()  # those that it runs or has run
    name: str | None = None
    firmware: str | None = None
    check_in_interval_s: float = 0.0  # of a node that sleeps
    statuses: tuple[DesignStatus, ...] | None = None

    @property
    def label(self) -> str:
        """Its name, or its id if it has none."""
        return self.name or self.id

    @property
    def state(self) -> str:
        """`quiet`, `unknown`, or the summary of `statuses`."""
        if self.is_offline:
            return "quiet"
        return "unknown" if self.statuses is None else summarize_statuses(self.statuses)

    @property
    def design_hashes(self) -> dict[str, str | None]:
        """The designs that it runs. A store of version 1 has only the names of all it has run."""
        if self.statuses is None:
            return dict.fromkeys(self.known_designs)
        return {status.design: status.hash for status in self.statuses}

    def is_stale(self, unix_time: float) -> bool:
        """Return True if no collector has kept `state` up to date."""
        max_age_s = 3 * (SAVE_INTERVAL_S + self.check_in_interval_s)
        return not self.is_offline and unix_time - self.last_seen_time > max_age_s


NAME_KEY, _STATUS_KEY = "name", "status"  # in `properties`
EVENT_COLUMNS = "time, node, boot, sequence, design, hash, sample, fields"
ORDERED_NODE_COLUMN = "+node"  # the unary plus disables an index whose use would require a sort
_BOOT_COLUMNS = [field.name for field in fields(BootRecord)]
_SELECT_BOOTS = f"SELECT {', '.join(_BOOT_COLUMNS)} FROM boots"
_create_event = partial(tuple.__new__, Event)  # Event._make without a Python call per row


def build_conditions(filters: Mapping[str, Sequence[object]]) -> tuple[list[str], list[object]]:
    """Return SQL conditions and their parameters. `filters` has the accepted values by column.

    A column with no values gets no condition.
    """
    columns = [column for column, accepted_values in filters.items() if accepted_values]
    return (
        [f"{column} IN (SELECT value FROM json_each(?))" for column in columns],
        [json.dumps(list(filters[column]), ensure_ascii=False) for column in columns],
    )


def get_default_path() -> Path:
    from platformdirs import user_data_path

    return user_data_path("motewatch", appauthor=False) / "events.db"


class Store(Database):
    """The store at `path`, by default in the user's data directory; `write` creates it if needed.

    Call the methods that write inside `open_transaction`. Failures raise StoreError.
    """

    def __init__(self, path: Path | str | None = None, *, write: bool = False) -> None:
        super().__init__(Path(path) if path else get_default_path(), write)

    def events(
        self,
        *,
        nodes: Sequence[str] = (),
        designs: Sequence[str] = (),
        decisions: Sequence[str] = (),
        since: str | None = None,
        until: str | None = None,
        last: int | None = None,
    ) -> Generator[Event]:
        """Yield the matching events in storage order, which for one node is decision order.

        Args:
            nodes, designs, decisions: The values to accept; empty accepts all. `decisions` may
                also name events, such as "restart".
            since, until: The half-open time interval, in the format of `Event.time`.
            last: Yield only this many of the newest matches.
        """
        conditions, parameters = build_conditions(
            {ORDERED_NODE_COLUMN: nodes, "design": designs, "coalesce(decision, event)": decisions}
        )
        if since or until:
            conditions.append("id IN (SELECT id FROM events WHERE time >= ? AND time < ?)")
            parameters += [since or "0", until or "A"]
        source = f"events WHERE {' AND '.join(conditions) or 1}"
        if last is not None:
            source = f"(SELECT id, {EVENT_COLUMNS} FROM {source} ORDER BY id DESC LIMIT ?)"
            parameters.append(last)
        query = f"SELECT {EVENT_COLUMNS} FROM {source} ORDER BY id"
        # A generator, so that a caller can close it and end the read.
        return (_create_event(row) for row in self.iterate_rows(query, parameters))

    def verify_integrity(self) -> None:
        """Also check the long text values: SQLite has no check on a value's last overflow page."""
        super().verify_integrity()
        if self.fetch_rows(
            "SELECT 1 FROM events WHERE id IN (SELECT id FROM events WHERE sequence IS NULL)"
            " AND CASE WHEN json_valid(fields)"  # the subquery scans an index, not the table
            " THEN event IS NOT json_extract(fields, '$.event') ELSE 1 END"
            " UNION ALL SELECT 1 FROM nodes WHERE NOT json_valid(designs)"
            " UNION ALL SELECT 1 FROM properties WHERE NOT json_valid(value) LIMIT 1"
        ):
            raise self._build_corruption_error("a JSON value is damaged")

    @contextmanager
    def detect_damage(self) -> Iterator[None]:
        """Raise StoreCorruptError if a damaged value is the cause of an error in the block."""
        try:
            yield
        except ValueError, TypeError, KeyError:
            self.verify_integrity()
            raise

    def append_events(self, events: Sequence[Event]) -> range:
        """Insert `events`, and return their ids."""
        if not events:
            return range(0)
        self.connection.executemany(
            f"INSERT INTO events ({EVENT_COLUMNS}, decision, event) VALUES (?,?,?,?,?,?,?,?,?,?)",
            [event + _extract_query_columns(event.fields_json) for event in events],
        )
        last_id = self._fetch_integer("SELECT last_insert_rowid()")
        return range(last_id + 1 - len(events), last_id + 1)

    def read_events(self, event_ids: range) -> list[Event]:
        query = f"SELECT {EVENT_COLUMNS} FROM events WHERE id >= ? AND id < ? ORDER BY id"
        return list(map(_create_event, self.fetch_rows(query, [event_ids.start, event_ids.stop])))

    def find_event_ids(self, after_id: int, max_count: int) -> range:
        """Return the id range of the first `max_count` events after `after_id`."""
        query = "SELECT max(id) FROM (SELECT id FROM events WHERE id > ? ORDER BY id LIMIT ?)"
        return range(after_id + 1, self._fetch_integer(query, after_id, max_count) + 1)

    def list_event_ids(self, node_id: str, after_id: int) -> list[int]:
        query = "SELECT id FROM events WHERE id > ? AND +node = ? ORDER BY id"
        return [event_id for (event_id,) in self.fetch_rows(query, [after_id, node_id])]

    def get_last_event_id(self) -> int:
        """Return the highest id ever assigned, even if that event has been deleted."""
        return self._fetch_integer("SELECT max(seq) FROM sqlite_sequence WHERE name = 'events'")

    def get_published_id(self, broker: str) -> int:
        """Return the id up to which `broker` has acknowledged every event."""
        return self._fetch_integer("SELECT max(published) FROM brokers WHERE broker = ?", broker)

    def save_published_id(self, broker: str, event_id: int) -> None:
        query = "REPLACE INTO brokers (broker, published) VALUES (?, ?)"
        self.connection.execute(query, [broker, event_id])

    def load_boot(self, node_id: str, boot_id: str) -> BootRecord | None:
        rows = self.fetch_rows(f"{_SELECT_BOOTS} WHERE node = ? AND boot = ?", [node_id, boot_id])
        return BootRecord(*rows[0]) if rows else None

    def load_latest_boot(self, node_id: str) -> BootRecord | None:
        """Return the boot of `node_id` that was saved last."""
        rows = self.fetch_rows(
            f"{_SELECT_BOOTS} WHERE node = ? ORDER BY rowid DESC LIMIT 1", [node_id]
        )
        return BootRecord(*rows[0]) if rows else None

    def save_boots(self, records: Iterable[BootRecord]) -> None:
        self.connection.executemany(
            f"REPLACE INTO boots ({', '.join(_BOOT_COLUMNS)})"
            f" VALUES (:{', :'.join(_BOOT_COLUMNS)})",
            map(vars, records),
        )

    def load_nodes(self) -> list[NodeRecord]:
        names, node_statuses = self.load_node_names(), self.load_properties(_STATUS_KEY)
        records = []
        for node_id, port, last_seen_time, is_offline, designs in self.fetch_rows(
            "SELECT node, port, heard, quiet, designs FROM nodes"
        ):
            firmware, interval_s, statuses = node_statuses.get(node_id, (None, 0.0, None))
            records.append(
                NodeRecord(
                    node_id, port, last_seen_time, bool(is_offline), tuple(json.loads(designs)),
                    names.get(node_id), firmware, interval_s,
                    None if statuses is None else tuple(DesignStatus(*item) for item in statuses),
                )
            )  # fmt: skip
        return records

    def load_node_ids(self) -> set[str]:
        return {node_id for (node_id,) in self.fetch_rows("SELECT node FROM nodes")}

    def load_node_names(self) -> dict[str, str]:
        """Return the names that `nodes rename` has given, by node id."""
        return self.load_properties(NAME_KEY)

    def load_properties(self, key: str) -> dict[str, Any]:
        """Return each node's value for `key`, by node id."""
        rows = self.fetch_rows("SELECT node, value FROM properties WHERE key = ?", [key])
        return {node_id: json.loads(value) for node_id, value in rows}

    def load_property(self, node_id: str, key: str) -> Any:
        """Return a node's JSON value for `key`, or None."""
        query = "SELECT value FROM properties WHERE node = ? AND key = ?"
        rows = self.fetch_rows(query, [node_id, key])
        return json.loads(rows[0][0]) if rows else None

    def save_property(self, node_id: str, key: str, value: object) -> None:
        """Set a node's JSON value for `key`, or delete it if `value` is None."""
        if value is None:
            query = "DELETE FROM properties WHERE node = ? AND key = ?"
            self.connection.execute(query, [node_id, key])
        else:
            query = "REPLACE INTO properties (node, key, value) VALUES (?, ?, ?)"
            self.connection.execute(query, [node_id, key, json.dumps(value)])

    def delete_node(self, node_id: str) -> None:
        """Delete a node's row and properties. Its events stay, and so do its boots."""
        for table in ("nodes", "properties"):
            self.connection.execute(f"DELETE FROM {table} WHERE node = ?", [node_id])

    def load_descriptions(self) -> dict[str, DesignDescription]:
        """Return the descriptions that boards have sent, by design hash."""
        rows = self.fetch_rows("SELECT hash, description FROM designs")
        try:
            return {design_hash: DesignDescription.from_json(text) for design_hash, text in rows}
        except ValueError as error:
            raise self._build_corruption_error(str(error)) from None

    def save_description(self, design_hash: str, description: DesignDescription) -> None:
        self.connection.execute(
            "INSERT INTO designs (hash, description) VALUES (?, ?) ON CONFLICT DO UPDATE"
            " SET description = excluded.description WHERE description != excluded.description",
            [design_hash, description.to_json()],
        )

    def save_page(self, page: Page) -> None:
        self.connection.execute(
            "INSERT OR IGNORE INTO snapshots (node, boot, sequence, first_row, codes)"
            " VALUES (?, ?, ?, ?, ?)",
            [page.node, page.boot, page.alarm, page.first_row, page.codes],
        )

    def save_sample_counts(self, states: Iterable[State]) -> None:
        """Extend each design's row of `runs` to the sample count of its state."""
        self.connection.executemany(
            "INSERT INTO runs (node, boot, design, hash, first_sample, last_sample)"
            " VALUES (:node, :boot, :design, :hash, :sample, :sample)"
            " ON CONFLICT DO UPDATE SET last_sample = max(last_sample, excluded.last_sample)",
            (state._asdict() for state in states),
        )

    def save_nodes(self, records: Sequence[NodeRecord]) -> None:
        """Save all but the names, which another process may have changed."""
        for record in records:
            status = record.firmware, record.check_in_interval_s, record.statuses
            self.save_property(record.id, _STATUS_KEY, status)
            designs = json.dumps(record.known_designs)
            self.connection.execute(
                "REPLACE INTO nodes (node, port, heard, quiet, designs) VALUES (?, ?, ?, ?, ?)",
                [record.id, record.port, record.last_seen_time, record.is_offline, designs],
            )

    def continue_from(self, previous: Store) -> bool:
        """Take over the event ids and collector state of the rotated store `previous`.

        Returns False, and changes nothing, if this store has events of its own among those ids.
        """
        with self.open_transaction(), suppress(StoreCorruptError):  # carry over what is readable
            last_id = previous.get_last_event_id()
            if self.get_last_event_id():  # another collector may have taken over already
                return not self._fetch_integer("SELECT max(id) FROM events WHERE id <= ?", last_id)
            query = "INSERT INTO sqlite_sequence (name, seq) VALUES ('events', ?)"
            if last_id:
                self.connection.execute(query, [last_id])
            for broker, event_id in previous.fetch_rows("SELECT broker, published FROM brokers"):
                self.save_published_id(broker, event_id)
            query = f"{_SELECT_BOOTS} WHERE rowid IN (SELECT max(rowid) FROM boots GROUP BY node)"
            self.save_boots(BootRecord(*row) for row in previous.fetch_rows(query))
            self.save_nodes(previous.load_nodes())
            for table, placeholders in (("properties", "?, ?, ?"), ("designs", "?, ?")):
                rows = previous.fetch_rows(f"SELECT * FROM {table}")
                self.connection.executemany(f"REPLACE INTO {table} VALUES ({placeholders})", rows)
        return True

    def _fetch_integer(self, query: str, *parameters: object) -> int:
        return self.fetch_rows(query, parameters)[0][0] or 0


@lru_cache(maxsize=4096)
def _extract_query_columns(fields_json: str) -> tuple[str | None, str | None]:
    """Return the columns `decision` and `event`, which repeat those fields as plain text."""
    values = json.loads(fields_json)
    if "decision" not in values:
        return None, values["event"]
    decision = values["decision"]
    return decision if isinstance(decision, str) else json.dumps(decision), None
