"""The way in to every orchestration."""

from collections.abc import Iterable

from agent_workflows._graph.workflow import Workflow
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._orchestrations.concurrent import Aggregator, ConcurrentWorkflowBuilder
from agent_workflows.agents._orchestrations.group_chat import GroupChatWorkflowBuilder, ManagerFactory
from agent_workflows.agents._orchestrations.handoff import HandoffWorkflowBuilder
from agent_workflows.agents._orchestrations.magentic import MagenticWorkflowBuilder
from agent_workflows.agents._orchestrations.sequential import SequentialWorkflowBuilder


class AgentWorkflowBuilder:
    """Makes workflows of agents. Each takes a string or messages, then a `TurnToken`, and yields a list of messages.

    Every method raises `WorkflowValidationError` for something that is not an agent, or for no agents at all.
    """

    @staticmethod
    def build_sequential(
        *agents: AIAgent | Iterable[AIAgent], workflow_name: str | None = None, chain_only_agent_responses: bool = False
    ) -> Workflow:
        """Agents that speak one after the other."""
        builder = SequentialWorkflowBuilder(*agents).with_chain_only_agent_responses(chain_only_agent_responses)
        builder.name = workflow_name
        return builder.build()

    @staticmethod
    def build_concurrent(
        agents: Iterable[AIAgent], aggregator: Aggregator | None = None, *, workflow_name: str | None = None
    ) -> Workflow:
        """Agents that answer the same input at once."""
        builder = ConcurrentWorkflowBuilder(agents)
        builder.name = workflow_name
        return (builder if aggregator is None else builder.with_aggregator(aggregator)).build()

    @staticmethod
    def create_sequential_builder_with(*agents: AIAgent | Iterable[AIAgent]) -> SequentialWorkflowBuilder:
        """Like `build_sequential`, with all options."""
        return SequentialWorkflowBuilder(*agents)

    @staticmethod
    def create_concurrent_builder_with(*agents: AIAgent | Iterable[AIAgent]) -> ConcurrentWorkflowBuilder:
        """Like `build_concurrent`, with all options."""
        return ConcurrentWorkflowBuilder(*agents)

    @staticmethod
    def create_handoff_builder_with(initial_agent: AIAgent) -> HandoffWorkflowBuilder:
        """Agents that pass the conversation to each other."""
        return HandoffWorkflowBuilder(initial_agent)

    @staticmethod
    def create_group_chat_builder_with(manager_factory: ManagerFactory) -> GroupChatWorkflowBuilder:
        """Agents that share a conversation, in which a manager says who speaks."""
        return GroupChatWorkflowBuilder(manager_factory)

    @staticmethod
    def create_magentic_builder_with(manager_agent: AIAgent) -> MagenticWorkflowBuilder:
        """A team whose manager is an agent that plans and delegates."""
        return MagenticWorkflowBuilder(manager_agent)
