"""Named, versioned sets of tables. Several can share a database."""

from collections.abc import Sequence

import attrs

from agent_workflows._errors import CheckpointStoreError, CheckpointVersionError
from agent_workflows._sql.connection import Connection

_HAS_VERSIONS = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'agent_workflows_schemas'",
    # Unlike to_regclass(), a query sees a table that was committed while this transaction waited for its lock.
    "postgres": (
        "SELECT 1 FROM pg_catalog.pg_tables"
        " WHERE tablename = 'agent_workflows_schemas' AND schemaname = current_schema()"
    ),
}


@attrs.frozen
class Schema:
    """The statements that create one version of some tables, in each dialect."""

    name: str
    version: int
    sqlite: Sequence[str] = ()
    postgres: Sequence[str] = ()


def missing_schemas(connection: Connection, schemas: Sequence[Schema], where: str) -> list[Schema]:
    """Return the schemas that have yet to be created, and raise if one is there in another version."""
    if not connection.execute(_HAS_VERSIONS[connection.dialect]):
        return list(schemas)
    versions: dict[str, object] = dict(connection.execute("SELECT name, version FROM agent_workflows_schemas"))
    for schema in schemas:
        found = versions.get(schema.name, schema.version)
        if found == schema.version:
            continue
        problem = f"The {where} has version {found!r} of the {schema.name!r} tables, not version {schema.version}."
        if isinstance(found, int) and found > schema.version:
            raise CheckpointVersionError(f"{problem} A newer release wrote it. Upgrade agent-workflows-anyio.")
        raise CheckpointStoreError(f"{problem} This release cannot read it. Use another database.")
    return [schema for schema in schemas if schema.name not in versions]


def create_schemas(connection: Connection, schemas: Sequence[Schema], where: str) -> None:
    """Create whatever is still missing, inside a write transaction."""
    connection.lock(b"schemas")
    missing = missing_schemas(connection, schemas, where)
    connection.execute(
        "CREATE TABLE IF NOT EXISTS agent_workflows_schemas (name TEXT PRIMARY KEY, version INTEGER NOT NULL)"
        + (" WITHOUT ROWID" if connection.dialect == "sqlite" else "")
    )
    for schema in missing:
        for statement in schema.sqlite if connection.dialect == "sqlite" else schema.postgres:
            connection.execute(statement)
        connection.execute("INSERT INTO agent_workflows_schemas VALUES (?, ?)", (schema.name, schema.version))
