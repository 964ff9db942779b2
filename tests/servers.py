"""Fixtures for the real servers that tests need."""

import os
import uuid
from urllib.parse import urlsplit

import pytest

POSTGRES_VARIABLE = "AGENT_WORKFLOWS_TEST_POSTGRES"


@pytest.fixture
def postgres_url():
    """The URL of a new, empty database, which is dropped after the test."""
    server = os.environ.get(POSTGRES_VARIABLE)
    if not server:
        reason = f"No PostgreSQL server: set {POSTGRES_VARIABLE} to the URL of one where tests may create databases."
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)

    import psycopg

    name = f"agent_workflows_test_{uuid.uuid4().hex}"
    parts = urlsplit(server)
    with psycopg.connect(server, autocommit=True, connect_timeout=10) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{parts.query}" if parts.query else "")
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
