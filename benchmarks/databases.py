"""A new database for one measurement."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

from benchmarks.case import Case
from benchmarks.catalog import POSTGRES_VARIABLE, TEMPORAL_VARIABLE


@contextmanager
def database_url(case: Case) -> Iterator[str]:
    """A SQLite file, or if the options need it a PostgreSQL database that is dropped afterwards."""
    if not case.options & {"postgres", "temporal"}:
        yield f"sqlite:///{quote(str(case.directory / 'runs.db'))}"
        return

    import psycopg

    server, name = os.environ[POSTGRES_VARIABLE], f"agent_workflows_benchmark_{uuid.uuid4().hex}"
    parts = urlsplit(server)
    with psycopg.connect(server, autocommit=True, connect_timeout=10) as admin:
        case.figures["fsync"] = admin.execute("SHOW fsync").fetchall() == [("on",)]
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{parts.query}" if parts.query else "")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def environment_on(case: Case, database: str) -> str:
    if "temporal" not in case.options:
        return database
    return f"temporal://{os.environ[TEMPORAL_VARIABLE]}/default?store={quote(database, safe='')}"


@contextmanager
def environment_url(case: Case) -> Iterator[str]:
    with database_url(case) as database:
        yield environment_on(case, database)
