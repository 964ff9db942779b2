"""Changes that are written down first, so that the like statements of many sessions can be run as one."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from agent_workflows._sql.connection import Connection, Row, gives_no_rows


class NeedsTheDatabase(Exception):
    """The function reads, so it cannot be written down."""


class Script(Connection):
    """Stands in for a connection that already holds the locks."""

    def __init__(self, connection: Connection, now: int) -> None:
        self.dialect, self._now = connection.dialect, now
        self.statements: list[str] = []
        self.params: list[Sequence[object]] = []

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if not gives_no_rows(sql):
            raise NeedsTheDatabase
        self.statements.append(sql)
        self.params.append(params)
        return []

    def execute_each(self, sql: str, params: Sequence[Sequence[object]]) -> None:
        self.statements += [sql] * len(params)
        self.params += params

    def now(self) -> int:
        return self._now

    def lock(self, name: bytes) -> None:
        """It is held."""

    def executemany(self, sql: str, params: Iterable[Sequence[object]]) -> NoReturn:
        raise NeedsTheDatabase

    def roll_back(self) -> NoReturn:
        raise NeedsTheDatabase

    def close(self) -> NoReturn:
        raise NeedsTheDatabase


def run_scripts(connection: Connection, scripts: Iterable[Script]) -> None:
    """They must be independent of each other. Each keeps its own order."""
    alike: dict[tuple[str, ...], list[list[Sequence[object]]]] = {}
    for script in scripts:
        alike.setdefault(tuple(script.statements), []).append(script.params)
    for statements, params in alike.items():
        for sql, rows in zip(statements, zip(*params, strict=True), strict=True):
            connection.execute_each(sql, rows)
