"""What the builders of all orchestrations share."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import attrs

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.bindings import ExecutorBinding
from agent_workflows._graph.builder import WorkflowBuilder, flatten
from agent_workflows._graph.events import OutputTag
from agent_workflows._graph.executor import AnyExecutor
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.versions import Migration, check_version, checked_migration
from agent_workflows._graph.workflow import Workflow
from agent_workflows._times import Duration
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._hosting.binding import executor_id
from agent_workflows.agents._hosting.host import AIAgentHostOptions, Participant

if TYPE_CHECKING:
    from agent_workflows._migration.draft import SessionDraft

T = TypeVar("T")

# Executor ids, in the order that the agents were given.
Team = dict[str, AIAgent]


def as_agents(*items: AIAgent | Iterable[AIAgent]) -> list[AIAgent]:
    agents = flatten(*items)
    for agent in agents:
        if not isinstance(agent, AIAgent):
            raise WorkflowValidationError(f"{agent!r} is not an agent. For a workflow, use as_ai_agent(workflow).")
    return agents


def same_agent(first: AIAgent, second: object) -> bool:
    return first is second or (first.id is not None and isinstance(second, AIAgent) and first.id == second.id)


def distinct(agents: Iterable[AIAgent]) -> list[AIAgent]:
    found: list[AIAgent] = []
    for agent in agents:
        if not any(same_agent(agent, each) for each in found):
            found.append(agent)
    return found


def make_team(agents: Sequence[AIAgent], *taken: str) -> Team:
    """An id that is in use, by an earlier agent or in `taken`, gets the agent's position added."""
    if not agents:
        raise WorkflowValidationError("The orchestration has no agents. Add at least one.")
    team: Team = {}
    for position, agent in enumerate(agents):
        id = str(executor_id(agent, position))
        while id in team or id in taken:
            id += f"_{position}"
        team[id] = agent
    return team


def id_in(team: Team, agent: object) -> str:
    if not isinstance(agent, AIAgent):
        raise WorkflowValidationError(f"{agent!r} is not an agent. Give the agent itself, not its name or number.")
    for id, each in team.items():
        if same_agent(each, agent):
            return id
    raise WorkflowValidationError(f"{agent!r} is not one of the participants, which are {', '.join(team)}.")


def per_run(
    kind: Callable[..., AnyExecutor], id: str, *arguments: Any, agent: AIAgent | None = None
) -> ExecutorBinding:
    """Bind `kind(id, *arguments)`, made anew for each run, so that one workflow serves many sessions."""
    assert isinstance(kind, type)
    return ExecutorBinding(id, lambda _: kind(id, *arguments), kind, agent)


def around(coordinator: ExecutorBinding, team: Team, options: AIAgentHostOptions) -> WorkflowBuilder:
    """A graph with an edge each way between the coordinator and every agent."""
    builder = WorkflowBuilder(coordinator)
    for id, agent in team.items():
        participant = per_run(
            Participant, id, agent, attrs.evolve(options, forward_incoming_messages=False), agent=agent
        )
        builder.add_edge(coordinator, participant).add_edge(participant, coordinator)
    return builder


def check_count(name: str, value: int, least: int) -> int:
    if type(value) is not int or value < least:
        raise WorkflowValidationError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


async def resolved(value: Awaitable[T] | T) -> T:
    """The result of a user's function, plain or async."""
    return await value if inspect.isawaitable(value) else value


class OrchestrationBuilderBase(ABC):
    """The base of the orchestration builders. Their methods raise `WorkflowValidationError` for a mistake."""

    name: str | None = None
    description: str | None = None
    output_designations: tuple[tuple[AIAgent, OutputTag | None], ...] | None = None
    # Replaced and never changed, as builders and workflows share it.
    _host_options = AIAgentHostOptions()
    _version = 1
    _migrations: tuple[tuple[int, Migration], ...] = ()

    def with_name(self, name: str) -> Self:
        """Name the workflow. A durable environment finds a session's workflow by it."""
        self.name = name
        return self

    def with_description(self, description: str) -> Self:
        """Describe the workflow."""
        self.description = description
        return self

    def with_executor_options(self, options: ExecutorOptions) -> Self:
        """Give every agent's executor, and the manager's, this `retry` and `timeout`.

        Raises `ConfigurationError` for anything but `ExecutorOptions`.
        """
        self._host_options = attrs.evolve(self._host_options, executor_options=options)
        return self

    def with_approval_timeout(self, timeout: Duration | None) -> Self:
        """Deny a tool call that nobody approves in this time. Raises `ConfigurationError` for a bad duration."""
        self._host_options = attrs.evolve(self._host_options, approval_timeout=timeout)
        return self

    def with_version(self, version: int) -> Self:
        """As `WorkflowBuilder.with_version`. A team that gains or loses a member needs a new one."""
        self._version = check_version(version)
        return self

    def with_migration(
        self,
        from_version: int,
        *,
        renamed: Mapping[str, str] | None = None,
        removed: Iterable[str] = (),
        edit: "Callable[[SessionDraft], object] | None" = None,
    ) -> Self:
        """As `WorkflowBuilder.with_migration`."""
        self._migrations += ((check_version(from_version), checked_migration(renamed, removed, edit)),)
        return self

    def with_output_from(self, *agents: AIAgent | Iterable[AIAgent]) -> Self:
        """Make these agents the workflow's outputs, instead of the orchestration's own result."""
        return self._designate(as_agents(*agents), None)

    def with_intermediate_output_from(self, *agents: AIAgent | Iterable[AIAgent]) -> Self:
        """Like `with_output_from`, tagged `OutputTag.INTERMEDIATE`."""
        return self._designate(as_agents(*agents), OutputTag.INTERMEDIATE)

    @abstractmethod
    def build(self) -> Workflow:
        """Make the workflow."""

    def _designate(self, agents: list[AIAgent], tag: OutputTag | None) -> Self:
        self.output_designations = (*(self.output_designations or ()), *((agent, tag) for agent in agents))
        return self

    def _finish(self, builder: WorkflowBuilder, team: Team, result_id: str) -> Workflow:
        builder.with_version(self._version)
        for version, migration in self._migrations:
            builder.with_migration(version, **migration._asdict())
        if self.name:
            builder.with_name(self.name)
        if self.description:
            builder.with_description(self.description)
        if self.output_designations is None:
            builder.with_output_from(result_id).with_intermediate_output_from(list(team))
        for agent, tag in self.output_designations or ():
            builder.with_output_from(id_in(team, agent), tag=tag)
        return builder.build()
