"""Idempotency keys. A key is a digest of the session's branch and a seed, so each branch has keys of its own.

A message's seed is its position in the run, unless its envelope carries one. Input from outside has a random seed,
since other input may take its position if its superstep never commits. Timers and items have seeds made from that of
the message that began them, and a migration writes down the seeds of the messages that it may move.
"""

import os

from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._kernel.rows import KEY_NAMES
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import item_parts_of, template_of


def random_seed() -> str:
    return os.urandom(12).hex()


def digest(first: str, second: object) -> str:
    import hashlib

    return hashlib.sha256(f"{first}/{second}".encode("utf-8", "surrogatepass")).hexdigest()[:32]


def position_in_run(snapshot: Snapshot, node_key: str, position: int) -> str:
    """A renamed executor goes on under the name that it had."""
    template = template_of(node_key)
    name = snapshot.table(KEY_NAMES).get(template, template)
    return f"{snapshot.step}/{position}/{name}{item_parts_of(node_key)}"


def positional_seed(snapshot: Snapshot, node_key: str, position: int, message: object) -> str:
    request_id = message.request_id if type(message) is ExternalResponse else ""
    return f"{position_in_run(snapshot, node_key, position)}//{request_id}"
