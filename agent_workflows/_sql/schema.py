"""Named, versioned sets of tables, and the upgrades between their versions. Several sets can share a database.

A new database gets the first version and then every upgrade, so it cannot differ from an old one. All of that is one
transaction under one lock: a kill leaves the old version whole, and of several processes only the first does the work.
"""

from collections.abc import Callable, Sequence

import attrs

from agent_workflows._errors import CheckpointCorruptError, CheckpointVersionError
from agent_workflows._sql.connection import Connection

_HAS_VERSIONS = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'agent_workflows_schemas'",
    # Unlike to_regclass(), a query sees a table that was committed while this transaction waited for its lock.
    "postgres": (
        "SELECT 1 FROM pg_catalog.pg_tables"
        " WHERE tablename = 'agent_workflows_schemas' AND schemaname = current_schema()"
    ),
}


@attrs.frozen(kw_only=True)
class Upgrade:
    """Takes tables to their next version: first the statements of the connection's dialect, then `function`.

    Never change one that was released. Processes that are already connected go on with their old statements.
    """

    sqlite: Sequence[str] = ()
    postgres: Sequence[str] = ()
    function: Callable[[Connection], None] | None = None

    def apply(self, connection: Connection) -> None:
        for statement in self.sqlite if connection.dialect == "sqlite" else self.postgres:
            connection.execute(statement)
        if self.function is not None:
            self.function(connection)


@attrs.frozen
class Schema:
    """The statements that create version 1 of some tables in each dialect, and the upgrades that reach `version`."""

    name: str
    version: int
    sqlite: Sequence[str] = ()
    postgres: Sequence[str] = ()
    upgrades: Sequence[Upgrade] = ()

    def __attrs_post_init__(self) -> None:
        if self.version != 1 + len(self.upgrades):
            raise ValueError(f"Version {self.version} of {self.name!r} needs one upgrade for each version after 1.")

    def upgrades_from(self, version: int) -> Sequence[Upgrade]:
        """Version 0 is a database without these tables."""
        return [Upgrade(sqlite=self.sqlite, postgres=self.postgres), *self.upgrades][version:]


def outdated_schemas(connection: Connection, schemas: Sequence[Schema], where: str) -> list[tuple[Schema, int]]:
    """Return the schemas that are missing or older, each with the version found. Raise if one is newer."""
    versions: dict[str, object] = {}
    if connection.execute(_HAS_VERSIONS[connection.dialect]):
        versions = dict(connection.execute("SELECT name, version FROM agent_workflows_schemas"))
    outdated = []
    for schema in schemas:
        found = versions.get(schema.name, 0)
        problem = f"The {where} has version {found!r} of the {schema.name!r} tables"
        if not isinstance(found, int) or (found < 1 and schema.name in versions):
            raise CheckpointCorruptError(f"{problem}, which no release writes. Restore it from a backup.")
        if found > schema.version:
            raise CheckpointVersionError(
                f"{problem}, not version {schema.version}. A newer release wrote it. Upgrade agent-workflows-anyio."
            )
        if found < schema.version:
            outdated.append((schema, found))
    return outdated


def upgrade_schemas(connection: Connection, schemas: Sequence[Schema], where: str) -> None:
    """Create what is still missing and upgrade what is still older, inside a write transaction."""
    connection.lock(b"schemas")
    outdated = outdated_schemas(connection, schemas, where)
    connection.execute(
        "CREATE TABLE IF NOT EXISTS agent_workflows_schemas (name TEXT PRIMARY KEY, version INTEGER NOT NULL)"
        + (" WITHOUT ROWID" if connection.dialect == "sqlite" else "")
    )
    for schema, found in outdated:
        for upgrade in schema.upgrades_from(found):
            upgrade.apply(connection)
        connection.execute(
            "INSERT INTO agent_workflows_schemas VALUES (?, ?)"
            " ON CONFLICT (name) DO UPDATE SET version = excluded.version",
            (schema.name, schema.version),
        )
