"""What this package adds to a session's log. The class's name and the keys below are a stored format."""

import hashlib
import json
from typing import Any, Literal, NotRequired, TypedDict

from agent_workflows import CheckpointVersionError, WorkflowEvent

# Version 2 added rewinds. Other requests are still written as version 1, which an older worker can read.
VERSION = 2

Json = dict[str, Any]
Kind = Literal["input", "resume", "cancel", "stop"]


class Ending(TypedDict):
    type: Literal["success", "interrupt", "cancelled", "failed", "halted"]
    interrupts: NotRequired[list[Json]]
    pendingToolCallIds: NotRequired[list[str]]


class Accepted(TypedDict):
    kind: Kind
    run_id: str
    # Of the resume entries, or of forwardedProps.input.
    digest: str | None
    # The pause that a resume or a cancellation was given at.
    checkpoint_id: str | None
    interrupt_ids: list[str]
    # AG-UI messages. The thread gives an id to one that has none.
    messages: list[Json]
    # How the run before this one ended, which the session's status no longer tells.
    previous: Ending
    # For input to a thread at rest: the checkpoint that it went on from, or None if it began with no state.
    began_at: NotRequired[str | None]
    # The sequence number of the request that this one replaces. The thread loses its messages from there on.
    rewinds_to: NotRequired[int]
    # The names of the front end's tools that came with new user messages. Empty if it could bring only context.
    client_tools: NotRequired[list[str]]
    # What the client changed in the shared state.
    state: NotRequired[Json]


class AgUiRequestEvent(WorkflowEvent):
    """A request was accepted. It is stored in one transaction with its input, so it is there if and only if that is."""

    def __init__(self, accepted: Accepted) -> None:
        self.version = VERSION if "rewinds_to" in accepted else 1
        self.data = accepted

    @property
    def accepted(self) -> Accepted:
        if self.version not in range(1, VERSION + 1):
            raise CheckpointVersionError(
                f"The thread was written in AG-UI format {self.version}, and this release reads {VERSION}. Upgrade it."
            )
        accepted: Accepted = self.data
        return accepted


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
