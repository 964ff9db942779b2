"""One connection through psycopg's sync API, because its async one needs asyncio.

Nothing outlasts a transaction: no setting, prepared statement or lock. So a pooler such as PgBouncer may give each
transaction another server connection.
"""

import functools
import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import psycopg
from psycopg.errors import ReadOnlySqlTransaction
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from agent_workflows._sql.connection import Connection, Row, gives_no_rows, verb_of
from agent_workflows._sql.postgres_pipeline import Pipeline
from agent_workflows._sql.postgres_url import connection_settings

# The URL can override these. They notice in about half a minute a server that vanished without closing the socket.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "agent_workflows",
}
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A frozen client loses its locks before those who wait for them give up. A limit that is already set stands.
_AFTER_BEGIN = """
    SELECT NOT (pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean),
        set_config('lock_timeout', coalesce(?, nullif(current_setting('lock_timeout'), '0'), '60s'), true),
        CASE current_setting('idle_in_transaction_session_timeout')
            WHEN '0' THEN set_config('idle_in_transaction_session_timeout', '30s', true) END
"""
# A batch holds many sessions' locks, in no fixed order, and others queue behind it. It must not wait for a row.
_SHORT_LOCK_TIMEOUT = "100ms"
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_LOCK = f"SELECT true, {_NOW} FROM pg_advisory_xact_lock(?::bigint)"
_TRY_LOCK = f"SELECT taken, {_NOW} FROM pg_try_advisory_xact_lock(?::bigint) AS taken"


class LockIsTaken(BaseException):
    """Ends a function that would have had to wait. It is no `Exception`, so that the function cannot catch it."""


def connect(url: str) -> psycopg.Connection[Row]:
    """Of several hosts, choose the one that takes writes if there is one, unless the user has said how to choose."""
    settings = {**_CONNECTION_DEFAULTS, **connection_settings(url), "client_encoding": "UTF8"}
    # A prepared statement would also keep the plan that suited a table when it was nearly empty.
    attempt = functools.partial(psycopg.connect, autocommit=True, prepare_threshold=None, **settings)
    has_choice = "," in settings.get("host", "") + settings.get("hostaddr", "")
    try:
        if has_choice and "target_session_attrs" not in settings and "PGTARGETSESSIONATTRS" not in os.environ:
            with suppress(psycopg.OperationalError):
                return attempt(target_session_attrs="read-write")
        return attempt()
    except UnicodeError as error:
        raise psycopg.OperationalError("the host name is not valid") from error


class PostgresConnection(Connection):
    """A statement that gives no rows, such as BEGIN, a lock or an INSERT, travels with the next one that does."""

    dialect = "postgres"

    def __init__(self, url: str) -> None:
        self._raw = connect(url)
        self._pipeline = Pipeline(self._raw)
        self.opened_at = time.monotonic()

    def begin(self, *, write: bool, needs_primary: bool, waits: bool = True) -> None:
        def check(result: PGresult) -> None:
            if needs_primary and not self._pipeline.rows(result)[0][0]:
                raise ReadOnlySqlTransaction("the server is read-only")

        self.begin_call(waits=True, is_shared=False)
        self._pipeline.add(_BEGIN_WRITE if write else _BEGIN_READ)
        self._pipeline.add(_AFTER_BEGIN, (None if waits else _SHORT_LOCK_TIMEOUT,), check)

    def begin_call(self, *, waits: bool, is_shared: bool) -> None:
        """Unless it `waits`, a lock that another transaction holds raises `LockIsTaken`."""
        self._waits, self._is_shared = waits, is_shared
        self._locked: set[bytes] = set()
        self._locked_at: int | None = None
        self._is_trying_lock = self._has_changed = False

    def end_call(self) -> None:
        if self._is_trying_lock:
            self.send()

    def undo_call(self) -> None:
        with suppress(LockIsTaken):
            self.end_call()
        if self._has_changed:
            self._pipeline.add("ROLLBACK TO call" if self._is_shared else "ROLLBACK AND CHAIN")

    def send(self) -> None:
        self._is_trying_lock = False
        self._pipeline.send()

    def commit(self) -> None:
        def check(result: PGresult) -> None:
            if result.command_status != b"COMMIT":
                raise psycopg.InternalError("the transaction was rolled back, because a statement in it had failed")

        self._pipeline.add("COMMIT", read=check)
        self.send()

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if verb_of(sql) != "SELECT":
            self._before_change()
        if gives_no_rows(sql):
            self._pipeline.add(sql, params)
            return []
        results: list[PGresult] = []
        self._pipeline.add(sql, params, results.append)
        self.send()
        return self._pipeline.rows(results[0])

    def execute_with_time(self, sql: str, params: Sequence[object]) -> tuple[list[Row], int]:
        results: list[PGresult] = []
        self._pipeline.add(sql, params, results.append)
        [(now,)] = self.execute(f"SELECT {_NOW}")
        return self._pipeline.rows(results[0]), now

    def executemany(self, sql: str, params: Iterable[Sequence[object]]) -> int:
        if not (rows := list(params)):
            return 0
        self._before_change()
        results: list[PGresult] = []
        for row in rows:
            self._pipeline.add(sql, row, results.append)
        self.send()
        return sum(result.command_tuples or 0 for result in results)

    def execute_each(self, sql: str, params: Sequence[Sequence[object]]) -> None:
        self._before_change()
        self._pipeline.add_each(sql, params)

    def lock(self, name: bytes) -> None:
        def note(result: PGresult) -> None:
            [(is_taken_by_us, self._locked_at)] = self._pipeline.rows(result)
            if not is_taken_by_us:
                raise LockIsTaken

        if name not in self._locked:
            key = int.from_bytes(hashlib.sha256(b"agent_workflows " + name).digest()[:8], signed=True)
            self._pipeline.add(_LOCK if self._waits else _TRY_LOCK, (key,), note)
            self._locked.add(name)
            self._locked_at, self._is_trying_lock = None, not self._waits

    def now(self) -> int:
        if self._locked and self._locked_at is None:
            self.send()
        return self._locked_at or int(self.execute(f"SELECT {_NOW}")[0][0])

    def _before_change(self) -> None:
        if self._is_trying_lock:
            self.send()
        if self._is_shared and not self._has_changed:
            self._pipeline.add("SAVEPOINT call")
        self._has_changed = True

    def roll_back(self) -> bool:
        try:
            with suppress(psycopg.Error, LockIsTaken):
                self.send()
            if self._raw.info.transaction_status != TransactionStatus.IDLE:
                self._pipeline.add("ROLLBACK")
                self.send()
        except psycopg.Error:
            return False
        return True

    def close(self) -> None:
        self._raw.close()

    @property
    def is_closed(self) -> bool:
        return self._raw.closed
