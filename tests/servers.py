"""Fixtures for the real servers that tests need."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from urllib.parse import quote, urlsplit

import pytest

POSTGRES_VARIABLE = "AGENT_WORKFLOWS_TEST_POSTGRES"
TEMPORAL_VARIABLE = "AGENT_WORKFLOWS_TEST_TEMPORAL"


def _missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _server(variable, name, what):
    return os.environ.get(variable) or _missing(f"No {name} server: set {variable} to {what}.")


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
def pgbouncer_url(postgres_url):
    """The URL of a new database behind a PgBouncer in transaction mode, which has only two server connections."""
    from psycopg.conninfo import conninfo_to_dict

    target = " ".join(f"{key}={value}" for key, value in conninfo_to_dict(postgres_url).items())
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin") or _missing("No pgbouncer.")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.NamedTemporaryFile("w") as settings:
        settings.write(
            f"[databases]\npooled = {target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        settings.flush()
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        with subprocess.Popen([program, "--quiet", *as_user, settings.name]) as process:
            try:
                while not _accepts_connections(port):
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.01)
                yield f"postgresql://anybody@127.0.0.1:{port}/pooled"
            finally:
                process.kill()


def _accepts_connections(port):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@pytest.fixture
def temporal_url(postgres_url):
    """The URL of an environment on the Temporal server, with a database of its own."""
    address = _server(TEMPORAL_VARIABLE, "Temporal", "its host:port")
    return f"temporal://{address}/default?store={quote(postgres_url, safe='')}"
