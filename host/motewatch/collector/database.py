"""The store's SQLite file: connection, schema version, transactions, integrity and rotation."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from motewatch.collector.file_lock import FileLock
from motewatch.common.errors import InputError

APPLICATION_ID = int.from_bytes(b"MWST")
BUSY_TIMEOUT_S = 2.0
OPEN_TIMEOUT_S = 10.0

# MIGRATIONS[n] upgrades a store from version n. Append to it; never edit a released script.
# After the first, they only create tables: a reader of an older store creates empty temporary ones.
MIGRATIONS = (
    f"""
    PRAGMA application_id = {APPLICATION_ID};
    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        time TEXT NOT NULL,
        node TEXT NOT NULL,
        boot TEXT,
        sequence INTEGER,
        design TEXT,
        hash TEXT,
        sample INTEGER,
        fields TEXT NOT NULL,
        decision TEXT,
        event TEXT,
        UNIQUE (node, boot, sequence)
    );
    CREATE INDEX IF NOT EXISTS events_by_time ON events (time);
    CREATE TABLE IF NOT EXISTS boots (
        node TEXT NOT NULL,
        boot TEXT NOT NULL,
        first_uptime REAL NOT NULL,
        first_time REAL NOT NULL,
        stored INTEGER NOT NULL,
        decided INTEGER NOT NULL,
        errors INTEGER NOT NULL,
        missed INTEGER NOT NULL,
        missed_time REAL NOT NULL,
        last_time REAL NOT NULL,
        UNIQUE (node, boot)
    );
    CREATE TABLE IF NOT EXISTS nodes (
        node TEXT PRIMARY KEY,
        port TEXT NOT NULL,
        heard REAL NOT NULL,
        quiet INTEGER NOT NULL,
        designs TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS brokers (broker TEXT PRIMARY KEY, published INTEGER NOT NULL);
    """,
    """
    CREATE TABLE properties (
        node TEXT NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (key, node)
    ) WITHOUT ROWID;
    CREATE TABLE designs (hash TEXT PRIMARY KEY, description TEXT NOT NULL);
    CREATE TABLE runs (
        node TEXT NOT NULL,
        boot TEXT NOT NULL,
        design TEXT NOT NULL,
        hash TEXT NOT NULL,
        first_sample INTEGER NOT NULL,
        last_sample INTEGER NOT NULL,
        PRIMARY KEY (node, boot, design, hash)
    ) WITHOUT ROWID;
    CREATE TABLE snapshots (
        node TEXT NOT NULL,
        boot TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        first_row INTEGER NOT NULL,
        codes BLOB NOT NULL,
        PRIMARY KEY (node, boot, sequence, first_row)
    ) WITHOUT ROWID;
    CREATE TABLE verdicts (
        event_id INTEGER PRIMARY KEY,
        is_true INTEGER NOT NULL,
        time TEXT NOT NULL
    );
    """,
)


class StoreError(InputError):
    """The store cannot be read or written."""


class StoreCorruptError(StoreError):
    """The store's file is damaged."""


class Database:
    """One connection, which threads may share. Other processes may use the same file.

    Writers also hold the lock file `<path>-lock`. It orders file creation and rotation, which
    SQLite's locks do not cover, and keeps a checkpoint from overlapping another writer's commit.
    """

    def __init__(self, path: Path, write: bool) -> None:
        self.path = path
        self.corruption: StoreCorruptError | None = None  # once set, transactions raise it
        if path.exists() and not path.is_file():
            raise StoreError(f"{path} is not a file: name one, such as events.db")
        if not (write or path.exists()):
            raise StoreError(f"{path} does not exist: `motewatch collect` creates the store")
        self._absolute_path, self._resolved_path = path.absolute(), path.resolve()
        self._wal_paths = [Path(f"{self._resolved_path}-{suffix}") for suffix in ("wal", "shm")]
        self._thread_lock = threading.RLock()
        self._write_lock = self.create_lock("lock")
        self._inode_descriptor: int | None = None
        with self._translate_errors(), ExitStack() as resources:
            if write and self._is_file_empty():
                with self._lock_writers(OPEN_TIMEOUT_S):
                    if self._is_file_empty():  # any WAL files belong to a store that was moved
                        for wal_path in self._wal_paths:
                            wal_path.unlink(missing_ok=True)
            # Path.as_uri would import urllib.request, which is a third of a command's start-up.
            uri_path = quote(os.fsencode(self._absolute_path), safe="")
            self.connection = sqlite3.connect(
                f"file:{uri_path}?{self._select_uri_mode(write)}",
                uri=True,
                timeout=BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
            )
            resources.callback(self.connection.close)
            self._file_status = path.stat()
            version = self._read_version(allow_empty=write)
            if write:
                self._prepare_for_writing(version)
                # Unlike any other descriptor, closing this one leaves SQLite's locks in place.
                if hasattr(os, "O_PATH"):
                    self._inode_descriptor = os.open(path, os.O_PATH)
                    resources.callback(os.close, self._inode_descriptor)
            else:
                script = "".join(MIGRATIONS[version:]).replace("CREATE TABLE", "CREATE TEMP TABLE")
                self.connection.executescript(
                    f"PRAGMA temp_store = MEMORY; {script} PRAGMA query_only = ON"
                )
            # After a rotation, the old file is closed when its last reader drops it.
            self._close_resources = weakref.finalize(self, resources.pop_all().close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._thread_lock:
            self._close_resources()

    @property
    def is_moved(self) -> bool:
        """True if `path` no longer names the open file: it was renamed, deleted or replaced."""
        return not _is_same_file(self._absolute_path, self._file_status)

    def create_lock(self, name: str) -> FileLock:
        """Return a lock that is shared by all processes which use this path."""
        return FileLock(Path(f"{self._resolved_path}-{name}"))

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Commit the block's writes durably, or roll them all back and raise StoreError."""
        with self._translate_errors(), self._lock_writers(BUSY_TIMEOUT_S):
            if self.corruption:
                raise self.corruption.with_traceback(None)
            if self.is_moved:  # SQLite would go on writing to it
                raise StoreError(f"{self.path} was moved, deleted or replaced")
            change_count = self.connection.total_changes
            self.connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.connection.commit()
            finally:
                self.connection.rollback()
            # `mv` and `cp` leave the WAL behind, so copy each commit to the main file at once.
            if self.connection.total_changes != change_count:
                with suppress(sqlite3.OperationalError):  # the commit is durable regardless
                    self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def fetch_rows(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._thread_lock, self._translate_errors():
            return self.connection.execute(query, parameters).fetchall()

    def iterate_rows(self, query: str, parameters: Sequence[object] = ()) -> Iterator[Any]:
        """Yield the rows of a query in constant memory. No other thread may use the connection."""
        with self._translate_errors():
            yield from self.connection.execute(query, parameters)

    @contextmanager
    def open_read_transaction(self) -> Iterator[None]:
        """Give every query in the block the same state of the store."""
        with self._translate_errors():
            self.connection.execute("BEGIN")
        try:
            yield
        finally:
            self.connection.rollback()

    def get_data_version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self.fetch_rows("PRAGMA data_version")[0][0])

    def verify_integrity(self) -> None:
        """Check the structure of every page in use, and raise StoreCorruptError on damage."""
        ((result,),) = self.fetch_rows("PRAGMA quick_check(1)")
        if result != "ok":
            raise self._build_corruption_error(result.splitlines()[-1])

    def detach_moved_file(self) -> Path | None:
        """Complete a moved file from its WAL, and free `path` for a new store.

        If the file was deleted, as by a move to another file system, or a reader blocks the
        checkpoint, only this connection has every event. It then saves a copy and returns its path.
        """
        with self._translate_errors(), self._lock_writers(OPEN_TIMEOUT_S):
            ((is_blocked, _, _),) = self.fetch_rows("PRAGMA wal_checkpoint(FULL)")
            descriptor, copy_path = self._inode_descriptor, None
            if is_blocked or (descriptor is not None and os.fstat(descriptor).st_nlink == 0):
                timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
                copy_path = self._resolved_path.with_stem(f"{self.path.stem}-recovered-{timestamp}")
                with closing(sqlite3.connect(copy_path)) as copy:
                    self.connection.backup(copy)
            for wal_path, status in self._wal_statuses.items():
                if _is_same_file(wal_path, status):  # else another collector has replaced it
                    wal_path.unlink()
            return copy_path

    def _is_file_empty(self) -> bool:
        return not self.path.exists() or self.path.stat().st_size == 0

    def _select_uri_mode(self, write: bool) -> str:
        if write:
            return "mode=rwc"
        # A reader must create the WAL if there is none. Where it cannot, no writer is active.
        if os.access(self._resolved_path.parent, os.W_OK) or self._wal_paths[0].exists():
            return "mode=rw"
        return "immutable=1"

    def _read_version(self, allow_empty: bool) -> int:
        ((application_id, version, object_count),) = self.fetch_rows(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if allow_empty and not (application_id or object_count):
            return 0
        if application_id != APPLICATION_ID:
            raise StoreError(f"{self.path} is not a motewatch store, and was not modified")
        if not 1 <= version <= len(MIGRATIONS):
            raise StoreError(
                f"{self.path} is a version {version} store, and this motewatch reads up to version"
                f" {len(MIGRATIONS)}: upgrade motewatch"
            )
        return int(version)

    def _prepare_for_writing(self, version: int) -> None:
        # A board deletes acknowledged entries, so a commit must survive a power failure.
        self.connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        self._enable_wal()
        if version < len(MIGRATIONS):
            with self._lock_writers(OPEN_TIMEOUT_S):
                scripts = "".join(MIGRATIONS[self._read_version(allow_empty=True) :])
                self.connection.executescript(
                    f"BEGIN IMMEDIATE; {scripts} PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;"
                    " PRAGMA wal_checkpoint(PASSIVE)"
                )
        self._read_version(allow_empty=False)  # any read creates the WAL files
        self._wal_statuses = {path: path.stat() for path in self._wal_paths if path.exists()}

    def _enable_wal(self) -> None:
        """Retry on SQLITE_BUSY: this pragma upgrades a read lock, so it skips the busy timeout."""
        deadline = time.monotonic() + OPEN_TIMEOUT_S
        while True:
            try:
                self.connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _lock_writers(self, timeout_s: float) -> Iterator[None]:
        with self._thread_lock:
            if not self._write_lock.try_acquire(timeout_s):
                raise StoreError(f"{self.path}: locked by another writer for over {timeout_s:g} s")
            try:
                yield
            finally:
                self._write_lock.release()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if primary_code == sqlite3.SQLITE_CORRUPT:
                raise self._build_corruption_error(str(error)) from None
            if primary_code == sqlite3.SQLITE_NOTADB:
                raise StoreError(
                    f"{self.path} is not a motewatch store, or its header is corrupt; it was not"
                    " modified"
                ) from None
            raise StoreError(f"{self.path}: {error}") from None

    def _build_corruption_error(self, detail: str) -> StoreCorruptError:
        return StoreCorruptError(
            f"{self.path} is corrupt ({detail}). Rename it, so that `collect` starts a new store;"
            " `sqlite3 OLD.db .recover | sqlite3 NEW.db` salvages its events"
        )


def _is_same_file(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(status, path.stat())
    except OSError:
        return False
