"""Fixtures for the real servers that tests need."""

import os
import uuid
from urllib.parse import quote, urlsplit

import pytest

POSTGRES_VARIABLE = "AGENT_WORKFLOWS_TEST_POSTGRES"
TEMPORAL_VARIABLE = "AGENT_WORKFLOWS_TEST_TEMPORAL"


def _server(variable, name, what):
    if not os.environ.get(variable):
        reason = f"No {name} server: set {variable} to {what}."
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return os.environ[variable]


@pytest.fixture
def postgres_url():
    """The URL of a new, empty database, which is dropped after the test."""
    server = _server(POSTGRES_VARIABLE, "PostgreSQL", "the URL of one where tests may create databases")

    import psycopg

    name = f"agent_workflows_test_{uuid.uuid4().hex}"
    parts = urlsplit(server)
    with psycopg.connect(server, autocommit=True, connect_timeout=10) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{parts.query}" if parts.query else "")
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def temporal_url(postgres_url):
    """The URL of an environment on the Temporal server, with a database of its own."""
    address = _server(TEMPORAL_VARIABLE, "Temporal", "its host:port")
    return f"temporal://{address}/default?store={quote(postgres_url, safe='')}"
