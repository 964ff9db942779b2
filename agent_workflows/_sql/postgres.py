"""Transactions on PostgreSQL that outlast a lost connection or a failover. Import this module only on use."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._extras import needs_extra
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows._sql.schema import Schema, outdated_schemas, upgrade_schemas

with needs_extra("postgres"):
    import psycopg
    from psycopg.errors import DeadlockDetected, ReadOnlySqlTransaction

    from agent_workflows._sql.postgres_connection import PostgresConnection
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


class PostgresDatabase(Database):
    """A database named by a libpq URL or keyword string. It pools at most eleven connections for each event loop."""

    def __init__(self, url: str, schema: Schema | Sequence[Schema]) -> None:
        super().__init__(schema, readers=4, writers=6)
        self._url = url

    async def listen(self, channel: str, on_notice: Callable[[str | None], object]) -> None:
        await listen(self._url, channel, on_notice)

    async def make_room_to_delete(self) -> None:
        """The server looks after its own log."""

    def _transact(self, function: Callable[[Connection], T], *, write: bool, idempotent: bool) -> T:
        attempt = 0
        in_doubt = False
        while True:
            attempt += 1
            connection = None
            committing = False
            try:
                with self._pool.borrow(self._connect) as connection:
                    assert isinstance(connection, PostgresConnection)
                    if not connection.begin(write=write):
                        is_old = attempt == 1 and time.monotonic() - connection.opened_at > _READ_ONLY_SECONDS
                        if write or is_old:
                            raise ReadOnlySqlTransaction("the server is read-only")
                    result = function(connection)
                    committing = write
                    connection.execute("COMMIT")
                    return result
            except psycopg.Error as error:
                lost = isinstance(connection, PostgresConnection) and connection.is_closed
                if lost or isinstance(error, ReadOnlySqlTransaction):
                    self._pool.clear()  # What is wrong with this connection is probably wrong with the idle ones too.
                in_doubt = in_doubt or (lost and committing)
                rolled_back = isinstance(error, DeadlockDetected | ReadOnlySqlTransaction)
                if attempt == _ATTEMPTS or not (rolled_back or (lost and (idempotent or not committing))):
                    raise self._failure(error, connected=connection is not None, in_doubt=in_doubt) from error

    def _connect(self) -> Connection:
        connection = PostgresConnection(self._url)
        try:
            connection.begin(write=True)
            self._find_tables(connection)
            if outdated_schemas(connection, self._schemas, self._where()):
                upgrade_schemas(connection, self._schemas, self._where())
            connection.execute("COMMIT")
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
        return CheckpointStoreError(message)
