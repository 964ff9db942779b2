"""An event whose data is a list that its superstep's checkpoint holds too is stored as a reference to that.

A conversation that is the output of each of its turns would otherwise take quadratic space. Pruning a checkpoint
deletes the events of its superstep, so no reference outlives what it names.
"""

from collections.abc import Mapping
from typing import NamedTuple

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.history import Stored
from agent_workflows._checkpoints.patches import diff
from agent_workflows._errors import CheckpointNotFoundError
from agent_workflows._kernel.rows import Slot
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._storage.sessions import Address, Session

_SAVED_AT = "$saved_at"


class NewCheckpoint(NamedTuple):
    id: str
    trees: Mapping[Slot, Tree]


def refer_to(checkpoint: NewCheckpoint, event: Tree) -> Tree:
    if type(event) is dict and isinstance(data := event.get("data"), list) and data:
        for (table, key), tree in checkpoint.trees.items():
            if isinstance(tree, list) and len(tree) == len(data) and diff(tree, data) is None:
                return event | {"data": None, _SAVED_AT: [*table, key]}
    return event


def fill_in(connection: Connection, session: Session, checkpoint_id: str, events: list[Tree]) -> int:
    """Replace the references, and return how many bytes had to be read for that."""
    referring = [each for each in events if type(each) is dict and _SAVED_AT in each]
    if not referring:
        return 0
    stored = _read(connection, session, checkpoint_id)
    for event in referring:
        *table, key = event.pop(_SAVED_AT)
        event["data"] = stored.trees[tuple(table), key]
    return stored.size


def _read(connection: Connection, session: Session, checkpoint_id: str) -> Stored:
    name = f"Checkpoint {checkpoint_id!r} of session {session.id!r}"
    store_key = Address(session.owner, session.id).store_key
    try:
        depth = wire.read(checkpoint_table.retrieve(connection, store_key, checkpoint_id), name)["depth"]
    except CheckpointNotFoundError:
        raise wire.damaged(name, "an event refers to it, and it is missing") from None
    chain, size = [], 0
    for data in checkpoint_table.ancestry(connection, store_key, checkpoint_id, depth + 1):
        chain.append(wire.read(data, name))
        size += len(data)
        if chain[-1]["depth"] == 0:  # early, if pruning has made it whole
            return Stored(name, chain, size)
    raise wire.damaged(name, "it builds on a checkpoint that is missing")
