"""Agents that speak one after the other."""

from collections.abc import Iterable
from typing import Self

import attrs

from agent_workflows._graph.builder import WorkflowBuilder
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import yields_output
from agent_workflows._graph.workflow import Workflow
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._hosting.binding import AIAgentBinding
from agent_workflows.agents._hosting.chat_protocol import ChatProtocolExecutor
from agent_workflows.agents._messages.messages import ChatMessage
from agent_workflows.agents._orchestrations.base import OrchestrationBuilderBase, as_agents, make_team, per_run

_END = "OutputMessages"


class SequentialWorkflowBuilder(OrchestrationBuilderBase):
    """Each agent is shown the input and all replies before its own. The output is that whole list of messages."""

    def __init__(self, *agents: AIAgent | Iterable[AIAgent]) -> None:
        self._agents = as_agents(*agents)
        self._chain_only = False

    def with_chain_only_agent_responses(self, enabled: bool = True) -> Self:
        """Show each agent only the reply before its own, and output only the last."""
        self._chain_only = enabled
        return self

    def build(self) -> Workflow:
        """Make the workflow."""
        team = make_team(self._agents, _END)
        options = attrs.evolve(self._host_options, forward_incoming_messages=not self._chain_only)
        first, *rest = (AIAgentBinding(agent, options, id=id) for id, agent in team.items())
        return self._finish(WorkflowBuilder(first).add_chain(first, [*rest, per_run(SequenceEnd, _END)]), team, _END)


@yields_output(list[ChatMessage])
class SequenceEnd(ChatProtocolExecutor):
    async def take_turn(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        await context.yield_output(messages)
