"""Waits for NOTIFY on a connection of its own. A notice is only a hint to look sooner, so poll as well."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack

import anyio
import psycopg
from psycopg import sql

from agent_workflows._sql.connection import Row
from agent_workflows._sql.postgres_connection import connect
from agent_workflows._sql.workers import Workers

_logger = logging.getLogger("agent_workflows.stores")
_FIRST_RETRY, _LAST_RETRY = 0.1, 5.0


async def listen(url: str, channel: str, on_notice: Callable[[str | None], object]) -> None:
    delay = _FIRST_RETRY
    while True:
        try:
            with ExitStack() as closing:
                connection = await Workers(1).run(functools.partial(_subscribe, url, channel, closing))
                if connection is None:
                    _logger.info("PostgreSQL is behind a pooler, so changes are noticed by polling alone.")
                    return
                delay = _FIRST_RETRY
                on_notice(None)
                while True:
                    while notice := connection.pgconn.notifies():
                        on_notice(notice.extra.decode())
                    await anyio.wait_readable(connection.fileno())
                    connection.pgconn.consume_input()
        except psycopg.Error as error:
            _logger.debug("Listening to PostgreSQL failed, and starts again in %.1f s: %s", delay, error)
        await anyio.sleep(delay)
        delay = min(2 * delay, _LAST_RETRY)


def _subscribe(url: str, channel: str, closing: ExitStack) -> psycopg.Connection[Row] | None:
    """None behind a pooler, where LISTEN would stay on a server connection that other clients get next."""
    connection = connect(url)
    closing.callback(connection.close)
    # A pooler greets its client with a process id of its own making.
    if connection.execute("SELECT pg_backend_pid()").fetchall() != [(connection.info.backend_pid,)]:
        return None
    connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))
    return connection
