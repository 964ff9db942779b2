"""What every kind of action is: it reads its fields, runs, and says where control goes."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeAlias

import attrs

from agent_workflows.agents import AgentResponse, ChatMessage
from agent_workflows.declarative._events import ExternalInputResponse
from agent_workflows.declarative._fields import Field, Fields
from agent_workflows.declarative._settings import Settings
from agent_workflows.declarative._visit import Visit


class Exit(enum.Enum):
    NEXT = enum.auto()
    JUMP = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    END = enum.auto()
    # The action is not done: it goes on in `come_back`, once its work so far has been committed.
    AGAIN = enum.auto()


@attrs.define(eq=False)
class Block:
    """A list of actions inside another. `label` is that of the edge into it."""

    items: list[Fields]
    label: str | None = None
    actions: list["Action"] = attrs.field(factory=list)


Outcome: TypeAlias = Exit | Block


class Port(enum.Enum):
    INPUT = "Input"
    APPROVAL = "Approval"
    RESULT = "Result"

    def id_for(self, action_id: str) -> str:
        return f"{action_id}_{self.value}"


@attrs.frozen
class Ask:
    port: Port
    shown: AgentResponse


class Action(ABC):
    """An action serves every session of its workflow, so what it must remember goes into its executor's state."""

    exits: ClassVar[tuple[Exit, ...]] = (Exit.NEXT,)
    ports: ClassVar[tuple[Port, ...]] = ()
    has_events: ClassVar[bool] = True
    blocks: Sequence[Block] = ()
    headers: Mapping[str, Field[str]] = {}

    def __init__(self, id: str, parent_id: str, fields: Fields, settings: Settings) -> None:
        self.id, self.parent_id, self.place = id, parent_id, fields.place
        self.kind = type(self).__name__
        self.settings = settings
        disabled = (fields.word("disabled") or "false").lower()
        if disabled not in ("true", "false"):
            fields.report("disabled", "'disabled' must be true or false.")
        self.is_disabled = disabled == "true"
        self.read(fields)

    def read(self, fields: Fields) -> None:  # noqa: B027
        """Take the action's fields from the file."""

    @abstractmethod
    async def run(self, visit: Visit) -> Outcome | Ask | None:
        """`None` stands for `Exit.NEXT`."""

    async def resume(self, visit: Visit, answer: object) -> Outcome | Ask | None:
        """Go on with the answer to an `Ask`."""
        raise NotImplementedError

    async def come_back(self, visit: Visit, is_break: bool) -> Outcome | Ask | None:
        """Go on after a turn of a loop's actions, or after `Exit.AGAIN`."""
        raise NotImplementedError


def messages_of(answer: object) -> tuple[ChatMessage, ...]:
    """For an answer to `Port.INPUT`."""
    return (answer if isinstance(answer, ExternalInputResponse) else ExternalInputResponse(str(answer))).messages
