"""One connection through psycopg's sync API, because its async one needs asyncio.

Nothing outlasts a transaction: no setting, prepared statement or lock. So a pooler such as PgBouncer may give each
transaction another server connection.
"""

import functools
import hashlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import psycopg

from agent_workflows._sql.connection import Connection, Row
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
        CASE current_setting('lock_timeout') WHEN '0' THEN set_config('lock_timeout', '60s', true) END,
        CASE current_setting('idle_in_transaction_session_timeout')
            WHEN '0' THEN set_config('idle_in_transaction_session_timeout', '30s', true) END
"""


@functools.lru_cache(maxsize=256)
def _with_psycopg_placeholders(sql: str) -> str:
    quoted_or_placeholder = r"""'[^']*'|"[^"]*"|--[^\n]*|\?"""
    return re.sub(quoted_or_placeholder, lambda match: "%s" if match[0] == "?" else match[0], sql.replace("%", "%%"))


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
    dialect = "postgres"

    def __init__(self, url: str) -> None:
        self._raw = connect(url)
        self.opened_at = time.monotonic()

    def begin(self, *, write: bool) -> bool:
        """Start a transaction, in one round trip, and return whether the server takes writes."""
        with self._raw.cursor() as cursor:
            cursor.execute(f"{_BEGIN_WRITE if write else _BEGIN_READ}; {_AFTER_BEGIN}")
            cursor.nextset()
            return bool(cursor.fetchall()[0][0])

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

    def notify(self, channel: str, payload: str = "") -> None:
        self.execute("SELECT 1 FROM pg_notify(?, ?)", (channel, payload))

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
