"""SQLite in WAL mode."""

import functools
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Literal, TypeVar

from agent_workflows._checkpoints.full_disk import is_full_disk
from agent_workflows._errors import CheckpointStoreError, ConfigurationError
from agent_workflows._sql.batches import Call
from agent_workflows._sql.connection import Connection, Row
from agent_workflows._sql.database import Database
from agent_workflows._sql.paths import absolute_path
from agent_workflows._sql.schema import Schema, outdated_schemas, upgrade_schemas

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"AgWf")
# With the default of 4096, rows of 1.4 KB leave a third of the file empty. Here they spill into pages that are full.
_PAGE_SIZE = 1024
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another connection has held its lock for too long. Try again, or raise lock_timeout.",
    sqlite3.SQLITE_FULL: "Free some disk space and try again.",
    sqlite3.SQLITE_IOERR: "Check that the disk works and is not full.",
    sqlite3.SQLITE_NOTADB: "The file was left as it is. Choose another path.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
    sqlite3.SQLITE_CANTOPEN: "Check that the path names a file in a directory that you can write to.",
}


def _primary_code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _run(connection: Connection, function: Callable[[Connection], T], write: bool) -> T:
    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    result = function(connection)
    connection.execute("COMMIT")
    return result


def _outcome(connection: Connection, function: Callable[[Connection], T], may_change: bool) -> tuple[T] | BaseException:
    """Raises only a failure of SQLite, which may have ended the whole transaction."""
    outcome: tuple[T] | BaseException
    if may_change:
        connection.execute("SAVEPOINT call")
    try:
        outcome = (function(connection),)
    except sqlite3.Error:
        raise
    except BaseException as error:
        outcome = error
        if may_change:
            connection.execute("ROLLBACK TO call")
    if may_change:
        connection.execute("RELEASE call")
    return outcome


class _SqliteConnection(Connection):
    dialect = "sqlite"

    def __init__(self, raw: sqlite3.Connection) -> None:
        self._raw = raw

    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        return self._raw.execute(sql, params).fetchall()

    def executemany(self, sql: str, params: Iterable[Sequence[Any]]) -> int:
        return self._raw.executemany(sql, params).rowcount

    def execute_each(self, sql: str, params: Sequence[Sequence[Any]]) -> None:
        self._raw.executemany(sql, params)

    def lock(self, name: bytes) -> None:
        """A write transaction already holds the whole file."""

    def now(self) -> int:
        return time.time_ns() // 1000

    def roll_back(self) -> bool:
        try:
            self._raw.rollback()
        except sqlite3.Error:
            return False
        return True

    def close(self) -> None:
        self._raw.close()


class SqliteDatabase(Database[Connection]):
    """A file on a local disk, or `":memory:"`, which lasts until `aclose`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        schema: Schema | Sequence[Schema],
        *,
        synchronous: Literal["FULL", "NORMAL"] = "FULL",
        lock_timeout: float = 30,
    ) -> None:
        if synchronous not in ("FULL", "NORMAL"):
            raise ConfigurationError(f"synchronous must be 'FULL' or 'NORMAL', not {synchronous!r}.")
        if not 0 <= lock_timeout <= 86_400:
            raise ConfigurationError(f"lock_timeout must be from 0 to 86,400 seconds, not {lock_timeout!r}.")
        super().__init__(schema, readers=2, writers=1, lone=1)
        # An absolute path is never taken for a URI or a temporary database.
        self._file = None if os.fspath(path) == ":memory:" else absolute_path(path)
        self._where = f"SQLite database {str(self._file or path)!r}"
        self._synchronous = synchronous
        self._lock_timeout = lock_timeout
        # Writers take turns here, because SQLite's own waiting is by retries, which a busy writer can starve.
        # A database in memory is one connection, so its readers do too.
        self._turn = threading.Lock()

    async def listen(self, channel: str, on_notice: Callable[[str | None], object]) -> None:
        """No notice can arrive."""

    async def make_room_to_delete(self) -> None:
        """Copy the log into the database now. Once a deletion has filled the disk with log, that could not grow."""

        def copy_log() -> None:
            with suppress(sqlite3.Error), self._borrow(write=True) as connection:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

        await self._lone_writes.run(copy_log)

    def _transact_together(self, calls: list[Call[Any]], *, write: bool) -> None:
        is_one_calls_fault = False
        try:
            with self._borrow(write) as connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                is_one_calls_fault = True
                outcomes = [_outcome(connection, call.function, may_change=write) for call in calls]
                is_one_calls_fault = False
                connection.execute("COMMIT")
        except sqlite3.Error as error:
            if is_one_calls_fault or is_full_disk(error):
                return
            outcomes = [self._failure(error) for _ in calls]
        for call, outcome in zip(calls, outcomes, strict=True):
            call.outcome = outcome

    def _transact(self, call: Call[T], *, write: bool) -> T:
        try:
            with self._borrow(write) as connection:
                try:
                    return _run(connection, call.function, write)
                except sqlite3.Error as error:
                    if not is_full_disk(error) or not connection.roll_back():
                        raise
                # Once the log has been copied into the database, the room that it takes can be used again.
                connection.execute("PRAGMA wal_checkpoint(RESTART)")
                return _run(connection, call.function, write)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @contextmanager
    def _borrow(self, write: bool) -> Iterator[Connection]:
        with self._turn if write or not self._file else nullcontext(), self._pool.borrow(self._connect) as connection:
            yield connection

    def _failure(self, error: sqlite3.Error) -> CheckpointStoreError:
        advice = _ADVICE.get(_primary_code(error), "")
        failure = CheckpointStoreError(f"The {self._where} failed: {error}. {advice}".rstrip())
        failure.__cause__ = error
        return failure

    def _connect(self) -> Connection:
        try:
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                # SQLite takes a file of one byte for an empty database, and would overwrite it.
                if self._file.is_file() and self._file.stat().st_size == 1:
                    raise self._foreign()
            raw = sqlite3.connect(
                self._file or ":memory:", timeout=self._lock_timeout, isolation_level=None, check_same_thread=False
            )
        except (OSError, ValueError) as error:
            raise CheckpointStoreError(f"The {self._where} cannot be opened: {error}. Check the path.") from error
        # Or one damaged cell would fail every query that meets it.
        raw.text_factory = functools.partial(str, encoding="utf-8", errors="replace")
        connection = _SqliteConnection(raw)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: Connection) -> None:
        connection.execute(f"PRAGMA page_size = {_PAGE_SIZE}")
        # Only look at first: a file that is refused stays as it was, and one that is ready needs no write lock.
        connection.execute("BEGIN")
        self._refuse_foreign(connection)
        outdated = outdated_schemas(connection, self._schemas, self._where)
        connection.execute("COMMIT")
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        connection.execute("PRAGMA foreign_keys = ON")
        self._use_wal(connection)
        if outdated:
            connection.execute("BEGIN IMMEDIATE")
            self._refuse_foreign(connection)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            upgrade_schemas(connection, self._schemas, self._where)
            connection.execute("COMMIT")

    def _use_wal(self, connection: Connection) -> None:
        # When two connections switch at once, SQLite fails one of them without waiting for the lock.
        deadline = time.monotonic() + self._lock_timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(0.005)

    def _refuse_foreign(self, connection: Connection) -> None:
        [(application,)] = connection.execute("PRAGMA application_id")
        if application == _APPLICATION_ID:
            return
        [(user_version,)] = connection.execute("PRAGMA user_version")
        if application or user_version or connection.execute("SELECT 1 FROM sqlite_master LIMIT 1"):
            raise self._foreign()

    def _foreign(self) -> CheckpointStoreError:
        return CheckpointStoreError(
            f"The {self._where} belongs to another application. The file was left as it is. Choose another path."
        )
