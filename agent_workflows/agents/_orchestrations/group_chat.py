"""Agents that share a conversation, in which a manager says who speaks. Class and field names are a stored format."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import ClassVar, Self, TypeAlias

import attrs

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder
from agent_workflows._graph.workflow import Workflow
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._hosting.chat_protocol import TurnToken
from agent_workflows.agents._hosting.turns import SerialTurnExecutor, tool_key_base
from agent_workflows.agents._messages.messages import ChatMessage
from agent_workflows.agents._orchestrations.base import (
    OrchestrationBuilderBase,
    Team,
    around,
    as_agents,
    check_count,
    distinct,
    id_in,
    make_team,
    per_run,
    resolved,
)
from agent_workflows.agents._tools.context import ToolContext

_HOST = "GroupChatHost"
_ShouldTerminate: TypeAlias = Callable[["RoundRobinGroupChatManager", Sequence[ChatMessage]], bool | Awaitable[bool]]


class GroupChatManager(ABC):
    """Steers one chat, from the user's turn to the output. `iteration_count` is how many agents have had the word.

    Checkpoints keep the count, the attributes in `saved_fields`, and what `on_checkpointing` writes.
    """

    saved_fields: ClassVar[tuple[str, ...]] = ()
    iteration_count = 0
    _maximum_iteration_count = 40

    def __init__(self, *, maximum_iteration_count: int | None = None) -> None:
        if maximum_iteration_count is not None:
            self.maximum_iteration_count = maximum_iteration_count

    @property
    def maximum_iteration_count(self) -> int:
        """When `should_terminate` ends the chat: 40 unless set. Below 1 raises `WorkflowValidationError`."""
        return self._maximum_iteration_count

    @maximum_iteration_count.setter
    def maximum_iteration_count(self, value: int) -> None:
        self._maximum_iteration_count = check_count("maximum_iteration_count", value, 1)

    @abstractmethod
    async def select_next_agent(self, history: Sequence[ChatMessage]) -> AIAgent | None:
        """Say who speaks next. None ends the chat, and so does the agent that has just spoken."""

    async def update_history(self, history: Sequence[ChatMessage]) -> Iterable[ChatMessage]:
        """Given the newest messages, return what the other agents are shown. The output is not changed."""
        return history

    async def should_terminate(self, history: Sequence[ChatMessage]) -> bool:
        """Whether the chat is over."""
        return self.iteration_count >= self.maximum_iteration_count

    def reset(self) -> None:
        """Go back to the start of a chat."""
        self.iteration_count = 0

    async def on_checkpointing(self, context: WorkflowContext) -> None:  # noqa: B027
        """Write fields to state."""

    async def on_checkpoint_restored(self, context: WorkflowContext) -> None:  # noqa: B027
        """Read back what `on_checkpointing` wrote."""


class RoundRobinGroupChatManager(GroupChatManager):
    """Gives the word to each agent in order. `should_terminate_func(manager, history)` may end the chat early.

    Raises `WorkflowValidationError` without agents.
    """

    saved_fields: ClassVar[tuple[str, ...]] = ("_next_index",)

    def __init__(
        self,
        agents: Iterable[AIAgent],
        should_terminate_func: _ShouldTerminate | None = None,
        *,
        maximum_iteration_count: int | None = None,
    ) -> None:
        super().__init__(maximum_iteration_count=maximum_iteration_count)
        self._agents = as_agents(agents)
        if not self._agents:
            raise WorkflowValidationError("A round robin needs at least one agent.")
        self._should_terminate = should_terminate_func
        self._next_index = 0

    async def select_next_agent(self, history: Sequence[ChatMessage]) -> AIAgent | None:
        """The next in order, and after the last the first."""
        self._next_index += 1
        return self._agents[(self._next_index - 1) % len(self._agents)]

    async def should_terminate(self, history: Sequence[ChatMessage]) -> bool:
        """Whether the function says so, or the limit is reached."""
        if self._should_terminate is not None and await resolved(self._should_terminate(self, history)):
            return True
        return await super().should_terminate(history)

    def reset(self) -> None:
        """Go back to the first agent."""
        super().reset()
        self._next_index = 0


ManagerFactory: TypeAlias = Callable[[list[AIAgent]], GroupChatManager]


class GroupChatWorkflowBuilder(OrchestrationBuilderBase):
    """Every agent hears what the others say. The output is the messages of one chat.

    `manager_factory(agents)` is called for each chat and after each restore. Sessions that run at once need a
    new manager each.
    """

    def __init__(self, manager_factory: ManagerFactory) -> None:
        if not callable(manager_factory):
            raise WorkflowValidationError("A group chat needs a function that makes its manager: lambda agents: ...")
        self._manager_factory = manager_factory
        self._agents: list[AIAgent] = []

    def add_participants(self, *agents: AIAgent | Iterable[AIAgent]) -> Self:
        """Add agents. One that is already in the chat is not added again."""
        self._agents = distinct([*self._agents, *as_agents(*agents)])
        return self

    def build(self) -> Workflow:
        """Make the workflow."""
        team = make_team(self._agents, _HOST)
        host = per_run(GroupChatHost, _HOST, team, self._manager_factory, self._host_options.executor_options)
        return self._finish(around(host, team, self._host_options), team, _HOST)


@attrs.define
class GroupChat:
    emit_events: bool | None
    history: list[ChatMessage] = attrs.field(factory=list)
    speaker: str | None = None
    iteration_count: int = 0


class GroupChatHost(SerialTurnExecutor):
    saved_fields: ClassVar[tuple[str, ...]] = ("_chat", "_unheard")

    def __init__(self, id: str, team: Team, manager_factory: ManagerFactory, options: ExecutorOptions | None) -> None:
        super().__init__(id, options)
        self._team, self._manager_factory = team, manager_factory
        self._manager: GroupChatManager | None = None
        self._chat: GroupChat | None = None
        # Who said what, that the others have yet to hear. A chat's last words wait here for the next chat.
        self._unheard: list[tuple[str | None, list[ChatMessage]]] = []

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        # Checkpoints then allow the classes beside the manager.
        protocol_builder.add_delegate_attribute_types(self._manager_factory)
        return super().configure_protocol(protocol_builder).yields_output(list[ChatMessage])

    def _is_busy(self) -> bool:
        return self._chat is not None

    async def _begin(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        self._chat, self._manager = GroupChat(emit_events), self._make_manager()
        await self._hear(messages, context)

    async def _hear(self, reply: list[ChatMessage], context: WorkflowContext) -> None:
        chat, manager = self._chat, self._manager
        assert chat is not None
        assert manager is not None
        chat.history += reply
        if reply:
            self._unheard.append((chat.speaker, reply))
        manager.iteration_count = chat.iteration_count
        chosen: AIAgent | None = None
        with ToolContext.within(context, tool_key_base(context)):  # A manager may run an agent.
            over: bool = await resolved(manager.should_terminate(list(chat.history)))
            if not over:
                await self._broadcast(manager, context)
                chosen = await resolved(manager.select_next_agent(list(chat.history)))
        if chosen is None or id_in(self._team, chosen) == chat.speaker:
            self._chat = self._manager = None
            await context.yield_output(chat.history)
            self._let_next_begin(context)
        else:
            chat.speaker = id_in(self._team, chosen)
            manager.iteration_count = chat.iteration_count = chat.iteration_count + 1
            await context.send_message(TurnToken(chat.emit_events), chat.speaker)

    async def _broadcast(self, manager: GroupChatManager, context: WorkflowContext) -> None:
        unheard, self._unheard = self._unheard, []
        for speaker, messages in unheard:
            updated: Iterable[ChatMessage] = await resolved(manager.update_history(messages))
            shown = list(updated)
            for id in self._team:
                if shown and id != speaker:
                    await context.send_message(shown, id)

    def _make_manager(self) -> GroupChatManager:
        manager = self._manager_factory(list(self._team.values()))
        if not isinstance(manager, GroupChatManager):
            raise WorkflowValidationError(f"The manager factory returned {manager!r}, not a GroupChatManager.")
        return manager

    async def on_checkpointing(self, context: WorkflowContext) -> None:
        if (manager := self._manager) is not None:
            names = [name for base in type(manager).__mro__ for name in vars(base).get("saved_fields", ())]
            await context.queue_state_update("ManagerFields", {name: getattr(manager, name) for name in names})
            await manager.on_checkpointing(context)

    async def on_checkpoint_restored(self, context: WorkflowContext) -> None:
        self._manager = None
        if self._chat is not None:
            manager = self._manager = self._make_manager()
            manager.iteration_count = self._chat.iteration_count
            for name, value in (await context.read_state("ManagerFields", default={})).items():
                setattr(manager, name, value)
            await manager.on_checkpoint_restored(context)
