"""What this package adds to a session's log. The class's name and the keys below are a stored format."""

import hashlib
import json
from typing import Any, Literal, NotRequired, TypedDict

from agent_workflows import CheckpointVersionError, WorkflowEvent

VERSION = 1

Json = dict[str, Any]


class Ending(TypedDict):
    type: Literal["success", "interrupt", "cancelled", "failed", "halted"]
    interrupts: NotRequired[list[Json]]


class Accepted(TypedDict):
    kind: Literal["input", "resume", "cancel"]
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


class AgUiRequestEvent(WorkflowEvent):
    """A request was accepted. It is stored in one transaction with its input, so it is there if and only if that is."""

    def __init__(self, accepted: Accepted) -> None:
        self.version = VERSION
        self.data = accepted

    @property
    def accepted(self) -> Accepted:
        if self.version != VERSION:
            raise CheckpointVersionError(
                f"The thread was written in AG-UI format {self.version}, and this release reads {VERSION}. Upgrade it."
            )
        accepted: Accepted = self.data
        return accepted


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
