"""Agents that answer the same input at once. Class and field names are a stored format."""

from collections.abc import Awaitable, Callable, Iterable
from typing import ClassVar, Self, TypeAlias

import attrs

from agent_workflows._graph.builder import WorkflowBuilder
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import sends_message, yields_output
from agent_workflows._graph.executor import Executor
from agent_workflows._graph.workflow import Workflow
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._hosting.binding import AIAgentBinding
from agent_workflows.agents._hosting.chat_protocol import (
    ChatForwardingExecutor,
    ChatForwardingExecutorOptions,
    ChatProtocolExecutor,
)
from agent_workflows.agents._hosting.turns import TAKES_STRINGS
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole
from agent_workflows.agents._orchestrations.base import (
    OrchestrationBuilderBase,
    as_agents,
    make_team,
    per_run,
    resolved,
)

Aggregator: TypeAlias = Callable[[list[list[ChatMessage]]], Iterable[ChatMessage] | Awaitable[Iterable[ChatMessage]]]

_START, _END = "Start", "ConcurrentEnd"


class ConcurrentWorkflowBuilder(OrchestrationBuilderBase):
    """Every agent is shown the same input. The output is the last message of each, in the agents' order."""

    def __init__(self, *agents: AIAgent | Iterable[AIAgent]) -> None:
        self._agents = as_agents(*agents)
        self._aggregator: Aggregator = lambda lists: [messages[-1] for messages in lists if messages]

    def with_aggregator(self, aggregator: Aggregator) -> Self:
        """Make the output with a plain or async function. It gets a list for each agent: the input, then the reply."""
        self._aggregator = aggregator
        return self

    def build(self) -> Workflow:
        """Make the workflow."""
        team = make_team(self._agents, _START, _END)
        options = ChatForwardingExecutorOptions(string_message_chat_role=ChatRole.USER)
        start = per_run(ChatForwardingExecutor, _START, options)
        end = per_run(ConcurrentEnd, _END, list(team), self._aggregator)
        agents = [AIAgentBinding(agent, self._host_options, id=id) for id, agent in team.items()]
        builder = WorkflowBuilder(start).add_fan_out_edge(start, agents)
        for id in team:
            builder.add_chain(id, [per_run(Batcher, f"Batcher/{id}", id), end])
        return self._finish(builder, team, _END)


@attrs.frozen
class ConcurrentReply:
    executor_id: str
    messages: tuple[ChatMessage, ...]


@sends_message(ConcurrentReply)
class Batcher(ChatProtocolExecutor):
    def __init__(self, id: str, agent_id: str) -> None:
        super().__init__(id, TAKES_STRINGS)
        self._agent_id = agent_id

    async def take_turn(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        await context.send_message(ConcurrentReply(self._agent_id, tuple(messages)))


@yields_output(list[ChatMessage])
class ConcurrentEnd(Executor[ConcurrentReply]):
    """Not a barrier, which would mix two turns up when one agent is a turn ahead of another that awaits approval."""

    saved_fields: ClassVar[tuple[str, ...]] = ("_replies",)

    def __init__(self, id: str, agent_ids: list[str], aggregator: Aggregator) -> None:
        super().__init__(id)
        self._agent_ids, self._aggregator = agent_ids, aggregator
        self._replies: dict[str, list[list[ChatMessage]]] = {id: [] for id in agent_ids}

    async def handle(self, message: ConcurrentReply, context: WorkflowContext) -> None:
        self._replies[message.executor_id].append(list(message.messages))
        if all(self._replies.values()):
            lists = [self._replies[id].pop(0) for id in self._agent_ids]
            await context.yield_output(list(await resolved(self._aggregator(lists))))
