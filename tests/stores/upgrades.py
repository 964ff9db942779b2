"""Three versions of a table, and a process that upgrades it: upgrades.py <sqlite or postgres> <path or URL>."""

import sys

import anyio

from agent_workflows._sql.schema import Schema, Upgrade
from agent_workflows._sql.sqlite import SqliteDatabase

CREATE = ["CREATE TABLE payments (euros INTEGER)", "INSERT INTO payments VALUES (1)"]
RENAME = ["ALTER TABLE payments RENAME COLUMN euros TO cents"]
ADD = ["ALTER TABLE payments ADD COLUMN currency TEXT DEFAULT 'EUR'"]


def payments(version, midway=lambda: None):
    def to_cents(connection):
        connection.execute("UPDATE payments SET cents = cents * 100")
        midway()

    upgrades = [Upgrade(sqlite=RENAME, postgres=RENAME, function=to_cents), Upgrade(sqlite=ADD, postgres=ADD)]
    return Schema("payments", version, sqlite=CREATE, postgres=CREATE, upgrades=upgrades[: version - 1])


def open_database(dialect, location, schema):
    if dialect == "sqlite":
        return SqliteDatabase(location, schema)
    from agent_workflows._sql.postgres import PostgresDatabase

    return PostgresDatabase(location, schema)


def wait_midway():
    print("midway", flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    anyio.run(open_database(*sys.argv[1:], payments(3, wait_midway)).open)
