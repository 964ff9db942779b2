"""Transactions on PostgreSQL that outlast a lost connection or a failover. Import this module only on use."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._extras import needs_extra
from agent_workflows._sql.batches import Call
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows._sql.schema import Schema, outdated_schemas, upgrade_schemas

with needs_extra("postgres"):
    import psycopg
    from psycopg.errors import DeadlockDetected, ReadOnlySqlTransaction

    from agent_workflows._sql.postgres_connection import LockIsTaken, PostgresConnection
    from agent_workflows._sql.postgres_listener import listen
    from agent_workflows._sql.postgres_url import connection_settings

T = TypeVar("T")

_ATTEMPTS = 3
# After a failover the URL leads to another server, so a connection to a read-only one is kept no longer than this.
_READ_ONLY_SECONDS = 1.0
# The default search path starts with a schema named after the role, which counts from the day that somebody makes it.
_BEHIND_THE_ROLES_SCHEMA = """
    SELECT quote_ident(schemaname), tableowner = current_user FROM (
        SELECT schemaname, tableowner FROM pg_catalog.pg_tables
        WHERE tablename = 'agent_workflows_schemas' AND schemaname = ANY (current_schemas(false))
        ORDER BY array_position(current_schemas(false), schemaname) LIMIT 1
    ) AS nearest
    WHERE schemaname <> current_schema() AND current_schema() = current_user
        AND current_setting('search_path') LIKE '%$user%'
"""
_MAY_READ = "SELECT 1 WHERE has_table_privilege('agent_workflows_schemas', 'SELECT')"


def _outcome(connection: PostgresConnection, call: Call[T], is_shared: bool) -> tuple[T] | BaseException | None:
    """None if the call would have to wait for a lock. Raises only a failure of PostgreSQL."""
    connection.begin_call(waits=False, is_shared=is_shared)
    try:
        result = call.function(connection)
        connection.end_call()
    except psycopg.Error:
        raise
    except BaseException as error:
        connection.undo_call()
        return None if isinstance(error, LockIsTaken) else error
    return (result,)


class PostgresDatabase(Database[PostgresConnection]):
    """A database named by a libpq URL or keyword string. It pools at most ten connections for each event loop."""

    def __init__(self, url: str, schema: Schema | Sequence[Schema]) -> None:
        super().__init__(schema, readers=2, writers=2, lone=4)
        self._url = url

    async def listen(self, channel: str, on_notice: Callable[[str | None], object]) -> None:
        await listen(self._url, channel, on_notice)

    async def make_room_to_delete(self) -> None:
        """The server looks after its own log."""

    def _transact_together(self, calls: list[Call[Any]], *, write: bool) -> None:
        connection, committing = None, False
        is_shared = len(calls) > 1
        try:
            with self._pool.borrow(self._connect) as connection:
                is_old = time.monotonic() - connection.opened_at > _READ_ONLY_SECONDS
                connection.begin(write=write, needs_primary=write or is_old, waits=not write)
                outcomes = [_outcome(connection, call, is_shared) for call in calls]
                if not all(call.idempotent for call in calls):
                    connection.send()  # Apart from the commit, so that a connection lost here leaves no doubt.
                committing = write
                connection.commit()
        except psycopg.Error as error:
            is_lost = self._notice(error, connection)
            for call in calls:
                call.in_doubt = is_lost and committing
                if connection is None or (call.in_doubt and not call.idempotent):
                    call.outcome = self._failure(error, connected=connection is not None, in_doubt=call.in_doubt)
                elif is_shared and not is_lost:
                    self._transact_together([call], write=write)  # Only the one at fault goes on to wait alone.
            return
        for call, outcome in zip(calls, outcomes, strict=True):
            call.outcome = outcome

    def _transact(self, call: Call[T], *, write: bool) -> T:
        attempt = 0
        while True:
            attempt += 1
            connection, committing = None, False
            try:
                with self._pool.borrow(self._connect) as connection:
                    connection.begin(write=write, needs_primary=write)
                    result = call.function(connection)
                    if not call.idempotent:
                        connection.send()
                    committing = write
                    connection.commit()
                    return result
            except psycopg.Error as error:
                is_lost = self._notice(error, connection)
                call.in_doubt |= is_lost and committing
                rolled_back = isinstance(error, DeadlockDetected | ReadOnlySqlTransaction)
                if attempt == _ATTEMPTS or not (rolled_back or (is_lost and (call.idempotent or not committing))):
                    raise self._failure(error, connected=connection is not None, in_doubt=call.in_doubt) from error

    def _notice(self, error: psycopg.Error, connection: PostgresConnection | None) -> bool:
        """Return whether the connection was lost. What is wrong with it is probably wrong with the idle ones too."""
        is_lost = connection is not None and connection.is_closed
        if is_lost or isinstance(error, ReadOnlySqlTransaction):
            self._pool.clear()
        return is_lost

    def _connect(self) -> PostgresConnection:
        connection = PostgresConnection(self._url)
        try:
            connection.begin(write=True, needs_primary=False)
            self._find_tables(connection)
            if outdated_schemas(connection, self._schemas, self._where()):
                upgrade_schemas(connection, self._schemas, self._where())
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    def _find_tables(self, connection: Connection) -> None:
        """Keep this transaction from making empty tables that would hide those which the role has been using."""
        for schema, is_owner in connection.execute(_BEHIND_THE_ROLES_SCHEMA):
            if is_owner:
                connection.execute("SELECT set_config('search_path', ?, true)", (schema,))
            elif connection.execute(_MAY_READ):
                raise CheckpointStoreError(
                    f"The {self._where()} has another role's tables in schema {schema}, and none in this role's own "
                    f"schema. Say which schema to use, as with ALTER ROLE CURRENT_USER SET search_path = {schema}."
                )

    def _where(self) -> str:
        settings = connection_settings(self._url)
        shown = " ".join(f"{key}={settings[key]}" for key in ("host", "port", "dbname") if key in settings)
        return f"PostgreSQL database ({shown})"

    def _failure(self, error: psycopg.Error, *, connected: bool, in_doubt: bool) -> CheckpointStoreError:
        # The server's full text can quote the row, which is the user's data.
        reason = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
        message = f"The {self._where()} {'failed' if connected else 'cannot be opened'}: {reason}."
        if in_doubt:
            message += " The connection was lost during a commit, which may or may not have taken effect."
        elif isinstance(error, ReadOnlySqlTransaction):
            message += " Give the URL of the primary, or try again when a failover has ended."
        elif not connected:
            message += " Check the URL, the user's rights, and that the server is running."
        failure = CheckpointStoreError(message)
        failure.__cause__ = error
        return failure
