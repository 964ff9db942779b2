"""PostgreSQL through psycopg's sync API, because its async one needs asyncio. Import this module only on use."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._extras import needs_extra
from agent_workflows._sql.connection import Connection, Row
from agent_workflows._sql.database import Database
from agent_workflows._sql.schema import Schema, outdated_schemas, upgrade_schemas

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

T = TypeVar("T")

_ATTEMPTS = 3
# The URL can override these. They notice in about half a minute a server that vanished without closing the socket.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "agent_workflows",
}
# A frozen client loses its locks before those who wait for them give up. A limit that is already set stands.
_SET_TIMEOUTS = """
    SELECT set_config(name, value, false)
    FROM (VALUES ('idle_in_transaction_session_timeout', '30s'), ('lock_timeout', '60s')) AS wanted (name, value)
    WHERE current_setting(name) = '0'
"""
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"


@functools.lru_cache(maxsize=256)
def _with_psycopg_placeholders(sql: str) -> str:
    quoted_or_placeholder = r"""'[^']*'|"[^"]*"|--[^\n]*|\?"""
    return re.sub(quoted_or_placeholder, lambda match: "%s" if match[0] == "?" else match[0], sql.replace("%", "%%"))


def _parse(url: str) -> dict[str, Any]:
    # An unescaped @ or / makes libpq take part of a password for the host or database, which errors then quote.
    misread = re.match(r"postgres(ql)?://([^/@]*@[^/?]*@|[^/]*/[^?]*@)", url)
    if url.strip() and "\0" not in url and not misread:
        with suppress(psycopg.Error, UnicodeError):  # These quote the URL, so they must not be chained either.
            return {**_CONNECTION_DEFAULTS, **conninfo_to_dict(url)}
    raise CheckpointStoreError(
        "The PostgreSQL URL is not valid. It is not shown, since it may hold a password. "
        "Write it as postgresql://user@host:5432/database, and percent-encode any @, / or % inside a part."
    )


class _PostgresConnection(Connection):
    dialect = "postgres"

    def __init__(self, raw: psycopg.Connection[Row]) -> None:
        self._raw = raw

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        with self._raw.cursor(binary=True) as cursor:
            cursor.execute(_with_psycopg_placeholders(sql), params)
            if sql == "COMMIT" and cursor.statusmessage != "COMMIT":
                raise psycopg.InternalError("the transaction was rolled back, because a statement in it had failed")
            return cursor.fetchall() if cursor.description else []

    def executemany(self, sql: str, params: Iterable[Sequence[object]]) -> int:
        with self._raw.cursor() as cursor:
            cursor.executemany(_with_psycopg_placeholders(sql), params)
            return max(cursor.rowcount, 0)

    def lock(self, name: bytes) -> None:
        key = int.from_bytes(hashlib.sha256(b"agent_workflows " + name).digest()[:8], signed=True)
        self.execute("SELECT 1 FROM pg_advisory_xact_lock(?::bigint)", (key,))

    def roll_back(self) -> bool:
        try:
            self._raw.rollback()
        except psycopg.Error:
            return False
        return True

    def close(self) -> None:
        self._raw.close()

    @property
    def is_closed(self) -> bool:
        return self._raw.closed


class PostgresDatabase(Database):
    """A database named by a libpq URL or keyword string. It holds at most ten connections for each event loop."""

    def __init__(self, url: str, schema: Schema | Sequence[Schema]) -> None:
        super().__init__(schema, readers=4, writers=6)
        self._url = url

    def _transact(self, function: Callable[[Connection], T], *, write: bool, idempotent: bool) -> T:
        attempt = 0
        in_doubt = False
        while True:
            attempt += 1
            connection = None
            committing = False
            try:
                with self._pool.borrow(self._connect) as connection:
                    connection.execute(_BEGIN_WRITE if write else _BEGIN_READ)
                    result = function(connection)
                    committing = write
                    connection.execute("COMMIT")
                    return result
            except psycopg.Error as error:
                lost = isinstance(connection, _PostgresConnection) and connection.is_closed
                if lost:
                    self._pool.clear()  # Whatever ended this connection has probably ended the idle ones too.
                    in_doubt = in_doubt or committing
                retry = (lost and (idempotent or not committing)) or isinstance(error, psycopg.errors.DeadlockDetected)
                if not retry or attempt == _ATTEMPTS:
                    raise self._failure(error, connected=connection is not None, in_doubt=in_doubt) from error

    def _connect(self) -> Connection:
        # A prepared statement would keep the plan that suited a table when it was nearly empty.
        settings = {**_parse(self._url), "client_encoding": "UTF8"}
        try:
            connection = _PostgresConnection(psycopg.connect(autocommit=True, prepare_threshold=None, **settings))
        except UnicodeError as error:
            raise psycopg.OperationalError("the host name is not valid") from error
        try:
            connection.execute(_SET_TIMEOUTS)
            if outdated_schemas(connection, self._schemas, self._where()):
                connection.execute(_BEGIN_WRITE)
                upgrade_schemas(connection, self._schemas, self._where())
                connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        return connection

    def _where(self) -> str:
        settings = _parse(self._url)
        shown = " ".join(f"{key}={settings[key]}" for key in ("host", "port", "dbname") if key in settings)
        return f"PostgreSQL database ({shown})"

    def _failure(self, error: psycopg.Error, *, connected: bool, in_doubt: bool) -> CheckpointStoreError:
        # The server's full text can quote the row, which is the user's data.
        reason = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
        message = f"The {self._where()} {'failed' if connected else 'cannot be opened'}: {reason}."
        if in_doubt:
            message += " The connection was lost during a commit, which may or may not have taken effect."
        elif not connected:
            message += " Check the URL, the user's rights, and that the server is running."
        return CheckpointStoreError(message)
