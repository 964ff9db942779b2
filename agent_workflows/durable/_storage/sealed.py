"""What goes into a cell: a tree with its checksum, or a digest that stands for text of any length."""

import hashlib

from agent_workflows._checkpoints import limits, wire
from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.history import well_formed
from agent_workflows._errors import CheckpointLimitError
from agent_workflows._sql.connection import encode_text


def digest(text: str) -> bytes:
    return hashlib.sha256(encode_text(text)).digest()[:16]


def seal(tree: Tree) -> bytes:
    data = wire.to_msgpack({"value": tree})
    if len(data) > limits.MAX_BYTES:
        raise CheckpointLimitError(f"Cannot save {len(data):,} bytes at once: {limits.TOO_LARGE}.")
    return data


def unseal(data: bytes, what: str) -> Tree:
    with well_formed(what):
        return wire._from_msgpack(data, what)["value"]


def seal_unless_empty(tree: Tree) -> bytes | None:
    return seal(tree) if tree else None
