"""What a transaction's function is given."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal

Row = tuple[Any, ...]

_NOTIFY = "SELECT count(pg_notify(channel, payload)) FROM (VALUES (?, ?)) AS notices (channel, payload)"


class Connection(ABC):
    """Runs SQL with `?` placeholders. A statement without rows may be sent later, and fail then: catch no error."""

    dialect: Literal["sqlite", "postgres"]

    @abstractmethod
    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Run one statement and return its rows, if it has any."""

    @abstractmethod
    def executemany(self, sql: str, params: Iterable[Sequence[object]]) -> int:
        """Run one statement for each set of parameters, and return how many rows changed in all."""

    @abstractmethod
    def execute_each(self, sql: str, params: Sequence[Sequence[object]]) -> None:
        """`executemany` without the count, so it may be sent later. Parameters are None, int, str or bytes."""

    @abstractmethod
    def lock(self, name: bytes) -> None:
        """Keep out other write transactions that lock `name`, until this one ends."""

    def execute_with_time(self, sql: str, params: Sequence[object]) -> tuple[list[Row], int]:
        """A query's rows, and the database's time after it, in one round trip."""
        return self.execute(sql, params), self.now()

    @abstractmethod
    def now(self) -> int:
        """Microseconds since 1970 by the database's clock, read no earlier than the last `lock` was taken."""

    @property
    def can_notify(self) -> bool:
        """SQLite has no way to tell another process."""
        return self.dialect == "postgres"

    def notify(self, channel: str, payload: str = "") -> None:
        """Tell those who `Database.listen` on `channel`, if this commits. `payload` must be under 8,000 bytes."""
        if self.can_notify:
            self.execute_each(_NOTIFY, [(channel, payload)])

    @abstractmethod
    def roll_back(self) -> bool:
        """For the pool: end any open transaction, and return whether the connection still works."""

    @abstractmethod
    def close(self) -> None:
        """For the pool: close the connection."""


@functools.lru_cache(maxsize=256)
def verb_of(sql: str) -> str:
    return sql.split(None, 1)[0].upper()


@functools.lru_cache(maxsize=256)
def gives_no_rows(sql: str) -> bool:
    return verb_of(sql) in ("INSERT", "UPDATE", "DELETE") and "RETURNING" not in sql.upper()


def encode_text(text: str) -> bytes:
    """Prepare any text for a binary column. A text column refuses lone surrogates, and in PostgreSQL NUL too."""
    return text.encode("utf-8", "surrogatepass")


def decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
