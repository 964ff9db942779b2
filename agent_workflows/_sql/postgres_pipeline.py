"""Sends several statements to PostgreSQL in one round trip.

This uses libpq's pipeline mode through `psycopg.pq`. psycopg's own pipeline makes a cursor and a system call for each
statement, which costs most of what the round trips did.
"""

import functools
import itertools
import re
import selectors
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from agent_workflows._sql.connection import Row

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@functools.lru_cache(maxsize=1024)
def _with_numbered_placeholders(sql: str) -> bytes:
    numbers = itertools.count(1)
    quoted_or_placeholder = r"""'[^']*'|"[^"]*"|--[^\n]*|\?"""
    return re.sub(
        quoted_or_placeholder, lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], sql
    ).encode()


@functools.lru_cache(maxsize=512)
def _with_many_values(sql: str, count: int) -> str | None:
    found = re.search(r"(?<=VALUES )\([?, ]+\)", sql)
    if found is None or "ON CONFLICT" in sql or found[0].count("?") != sql.count("?"):
        return None
    return sql.replace(found[0], ", ".join([found[0]] * count))


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self._pgconn = connection.pgconn
        self._transformer = Transformer(connection)
        self._readers: list[Callable[[PGresult], object] | None] = []
        self._pgconn.enter_pipeline_mode()

    def add(self, sql: str, params: Sequence[object] = (), read: Callable[[PGresult], object] | None = None) -> None:
        """Queue a statement. The next `send` gives its result to `read`."""
        transformer = self._transformer
        values = transformer.dump_sequence(params, (PyFormat.AUTO,) * len(params))
        command = _with_numbered_placeholders(sql)
        self._pgconn.send_query_params(command, values, transformer.types, transformer.formats, Format.BINARY)
        self._readers.append(read)

    def add_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Rows of VALUES become one statement. Any other is parsed once; it is unnamed, and lasts until the next."""
        if (merged := _with_many_values(sql, len(rows))) is not None:
            sql, rows = merged, [[cell for row in rows for cell in row]]
        if len(rows) > 1:
            self._pgconn.send_prepare(b"", _with_numbered_placeholders(sql))
            self._readers.append(None)
        for row in rows:
            values = [each if each is None or type(each) is bytes else str(each).encode() for each in row]
            formats = [type(each) is bytes for each in row]
            if len(rows) > 1:
                self._pgconn.send_query_prepared(b"", values, formats)
            else:
                self._pgconn.send_query_params(_with_numbered_placeholders(sql), values, None, formats)
            self._readers.append(None)

    def send(self) -> None:
        """Wait for all that is queued, and raise the first error, after which the server has skipped the rest."""
        readers, self._readers = self._readers, []
        if not readers:
            return
        self._pgconn.pipeline_sync()
        results = list(iter(self._next_result, None))
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        for read, result in zip(readers, results, strict=True):
            if read is not None:
                read(result)

    def rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        try:
            return self._transformer.load_rows(0, result.ntuples, tuple)
        finally:
            self._transformer.set_pgresult(None)

    def _next_result(self) -> PGresult | None:
        """None at the end of the round trip."""
        pgconn = self._pgconn
        while True:
            while pgconn.is_busy():
                with _Selector() as selector:
                    more_to_send = selectors.EVENT_WRITE if pgconn.flush() else 0
                    selector.register(pgconn.socket, selectors.EVENT_READ | more_to_send)
                    selector.select()
                pgconn.consume_input()
            result = pgconn.get_result()
            if pgconn.status != psycopg.pq.ConnStatus.OK:
                raise psycopg.OperationalError("the connection was lost")
            if result is not None:
                if result.status == ExecStatus.PIPELINE_SYNC:
                    return None
                if result.status in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                    pgconn.get_result()  # the None that ends a statement, which never waits
                return result
