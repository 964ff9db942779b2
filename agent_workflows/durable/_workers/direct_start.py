"""A write that gives sessions work claims them too, which spares a transaction and the wait for a worker."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import anyio

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._kernel.lifecycle import RUNNING
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._storage.claims import Claim, claim_sessions, release_session
from agent_workflows.durable._storage.sessions import Session, save_session

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment


class DirectStart:
    """Holds the worker's room for up to `most` sessions, from before the write until they have been started."""

    def __init__(self, deployment: "Deployment", most: int) -> None:
        self._deployment = deployment
        self._most = most
        self._claims: dict[bytes, Claim] = {}
        self.room = 0

    async def __aenter__(self) -> Self:
        while self.room < self._most and self._deployment.works and self._deployment.take_room():
            self.room += 1
        return self

    def save(self, connection: Connection, sessions: Sequence[Session]) -> None:
        """The last thing that the write does."""
        deployment = self._deployment
        free = [each for each in sessions if self._is_free(each)][: self.room]
        claims = claim_sessions(connection, free, deployment.lease, deployment.facilities.clock)
        self._claims = {each.session.key: each for each in claims}
        others = [each for each in sessions if each.key not in self._claims]
        now = connection.now() if others else 0
        for session in others:
            save_session(connection, session, now)

    def start(self, sessions: Sequence[Session]) -> list[Session]:
        """Once the write is stored. Returns those that still need a worker."""
        deployment = self._deployment
        while self._claims and deployment.entered:
            deployment.start_soon(self._claims.pop(next(iter(self._claims))))
            self.room -= 1
        is_worked_on_here = deployment.monitor.is_worked_on_here
        return [
            each for each in sessions if each.status is RUNNING and not (each.claimed and is_worked_on_here(each.key))
        ]

    async def __aexit__(self, *exc_info: object) -> None:
        for _ in range(self.room):
            self._deployment.give_room()
        if self._claims:  # which may be stored. If even this fails, they run out and count as crashes
            with anyio.CancelScope(shield=True), contextlib.suppress(CheckpointStoreError):
                await self._deployment.database.write(self._release, idempotent=True)

    def _release(self, connection: Connection) -> None:
        for key, claim in sorted(self._claims.items()):
            release_session(connection, key, claim.session.epoch, spread=False)

    def _is_free(self, session: Session) -> bool:
        is_unclaimed = session.status is RUNNING and not (session.claimed or session.lease_until or session.crashes)
        return is_unclaimed and self._deployment.catalog.can_run(session)
