"""Checkpoints that travel inside an agent's session, for an environment that keeps none. A stored format."""

import base64
from collections.abc import Sequence

import attrs

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.store import CheckpointStore, not_found
from agent_workflows._errors import CheckpointConflictError
from agent_workflows._graph.checkpoint_info import CheckpointInfo


@attrs.frozen
class CarriedStore(CheckpointStore):
    """One line of `[id, Base64]` records, in a list that the session owns. It keeps only what the last one needs."""

    records: list[list[str]]

    async def create_checkpoint(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        last = self.records[-1][0] if self.records else None
        if last != (parent.checkpoint_id if parent else None):
            raise CheckpointConflictError("Another run has used this session meanwhile. Give each run its own.")
        id = str(int(last or 0) + 1)
        if wire.read(value, "The new checkpoint")["depth"] == 0:
            self.records.clear()
        self.records.append([id, base64.b64encode(value).decode()])
        return CheckpointInfo(session_id, id)

    async def retrieve_checkpoint(self, session_id: str, key: CheckpointInfo) -> bytes:
        for id, text in reversed(self.records):
            if id == key.checkpoint_id:
                return base64.b64decode(text)
        raise not_found(session_id, key.checkpoint_id)

    async def retrieve_index(
        self, session_id: str, with_parent: CheckpointInfo | None = None
    ) -> Sequence[CheckpointInfo]:
        ids = [id for id, _ in self.records]
        if with_parent is not None:
            ids = [id for id in ids if str(int(id) - 1) == with_parent.checkpoint_id]
        return [CheckpointInfo(session_id, id) for id in ids]
