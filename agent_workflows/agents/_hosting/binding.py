"""An agent in a graph, under an id that is the same in every process."""

import re

import attrs

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.bindings import ExecutorBinding
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._hosting.host import AgentHost, AIAgentHostOptions


def executor_id(agent: AIAgent, position: int | None = None) -> str | None:
    named = re.sub(r"[\W_]+", "_", "_".join(filter(None, [agent.name, agent.id])))
    return named or (None if position is None else f"agent_{position}")


class AIAgentBinding(ExecutorBinding):
    """An agent as an executor. Each run has a conversation of its own.

    The id is made of the agent's name and id, unless `id` is given. `emit_events` is short for the option
    `emit_agent_update_events`, and `ExecutorOptions` for the option `executor_options`.
    Raises `WorkflowValidationError` if there is nothing to make an id of.
    """

    def __init__(
        self,
        agent: AIAgent,
        options: AIAgentHostOptions | ExecutorOptions | None = None,
        *,
        emit_events: bool | None = None,
        id: str | None = None,
    ) -> None:
        if isinstance(options, ExecutorOptions):
            options = AIAgentHostOptions(executor_options=options)
        if not isinstance(options, AIAgentHostOptions | None):
            raise WorkflowValidationError(f"{options!r} is not AIAgentHostOptions. For a bool, pass emit_events=.")
        id = id or executor_id(agent)
        if id is None:
            raise WorkflowValidationError(f"{agent!r} has no name or id. Give it one, or pass id=.")
        self.agent = agent
        self.options = attrs.evolve(options or AIAgentHostOptions())
        if emit_events is not None:
            self.options.emit_agent_update_events = emit_events
        super().__init__(id, lambda _: AgentHost(self.id, agent, self.options), AgentHost, agent)


@attrs.frozen
class UnnamedAgentBinding:
    """An agent without a name or id, which gets its executor id when a builder meets it."""

    agent: AIAgent
    options: AIAgentHostOptions | ExecutorOptions | None
    emit_events: bool | None

    def __workflow_binding__(self, position: int) -> AIAgentBinding:
        return AIAgentBinding(
            self.agent, self.options, emit_events=self.emit_events, id=executor_id(self.agent, position)
        )
