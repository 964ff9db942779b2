"""Links a file's actions into an ordinary workflow."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from agent_workflows import ConfigurationError, Workflow, WorkflowBuilder, WorkflowValidationError
from agent_workflows.agents import ChatMessage, ChatRole
from agent_workflows.declarative._actions.base import Action, Block, Exit, Outcome
from agent_workflows.declarative._actions.flow import ConditionGroup, Foreach, GotoAction
from agent_workflows.declarative._definition import Definition, read_definition, root_id
from agent_workflows.declarative._executors import ActionExecutor, Arrival, RootExecutor, Route, TriggerExecutor
from agent_workflows.declarative._options import DeclarativeWorkflowOptions
from agent_workflows.declarative._yaml import Source


class DeclarativeWorkflowBuilder:
    """Makes workflows from YAML files in .NET's dialect."""

    @staticmethod
    def default_transform(message: object) -> ChatMessage:
        """A message as it is, and anything else as the user's text."""
        return message if isinstance(message, ChatMessage) else ChatMessage(ChatRole.USER, str(message))

    @staticmethod
    def build(
        input_type: Any,
        workflow_file: Source,
        options: DeclarativeWorkflowOptions | None = None,
        input_transform: Callable[[Any], ChatMessage] | None = None,
        *,
        version: int = 1,
        migrations: Mapping[int, Mapping[str, Any]] | None = None,
    ) -> Workflow:
        """Read a path or an open file. The workflow takes `input_type`, and also text and chat messages.

        A session goes on under an edited file only with a higher `version` and a migration to it. `migrations` maps
        each older version to the keywords of `WorkflowBuilder.with_migration`, as in `{1: {"removed": ["greet"]}}`.

        Raises:
            DeclarativeModelError: the file cannot be read or has mistakes, or needs what `options` do not give.
            WorkflowValidationError: the version or a migration is not valid.
            ConfigurationError: another argument is not valid.
        """
        if not isinstance(options, DeclarativeWorkflowOptions | None) or isinstance(input_type, str | os.PathLike):
            raise ConfigurationError("Call build(input_type, workflow_file, DeclarativeWorkflowOptions(...)).")
        definition = read_definition(workflow_file, options or DeclarativeWorkflowOptions(), to_run=True)
        builder = _link(definition, input_type, input_transform).with_version(version)
        _add_migrations(builder, {} if migrations is None else migrations)
        return _finish(builder)

    @staticmethod
    def check(workflow_file: Source) -> Workflow:
        """Find a file's mistakes without its agents and handlers. The workflow that it returns is for drawing.

        Raises:
            DeclarativeModelError: the file cannot be read or has mistakes.
        """
        return _finish(_link(read_definition(workflow_file, DeclarativeWorkflowOptions(), to_run=False), str, None))


def _link(definition: Definition, input_type: Any, transform: Callable[[Any], ChatMessage] | None) -> WorkflowBuilder:
    transform = transform or DeclarativeWorkflowBuilder.default_transform
    builder = WorkflowBuilder(RootExecutor(root_id(definition.trigger_id), input_type, transform))
    _Linker(definition, builder).link()
    if definition.description:
        builder.with_description(definition.description)
    return builder.with_name(definition.name).with_fingerprint(f"YAML file {definition.digest}")


def _add_migrations(builder: WorkflowBuilder, migrations: object) -> None:
    if not isinstance(migrations, Mapping):
        raise WorkflowValidationError(f"migrations maps versions to keywords, as in {{1: {{}}}}, not {migrations!r}.")
    for from_version, keywords in migrations.items():
        if not isinstance(keywords, Mapping) or keywords.keys() - {"renamed", "removed", "edit"}:
            raise WorkflowValidationError(
                f"A migration is a mapping that may have 'renamed', 'removed' and 'edit', not {keywords!r}."
            )
        builder.with_migration(from_version, **keywords)


def _finish(builder: WorkflowBuilder) -> Workflow:
    # An action after a jump or an end is never reached, which .NET allows.
    return builder.build(validate_orphans=False)


class _Linker:
    def __init__(self, definition: Definition, builder: WorkflowBuilder) -> None:
        self._definition, self._builder = definition, builder
        self._end = Route(definition.trigger_id)

    def link(self) -> None:
        definition = self._definition
        first = _entrance(definition.body, self._end)
        trigger = TriggerExecutor(definition.trigger_id, definition.place, definition.settings, first)
        self._builder.add_edge(root_id(trigger.id), trigger).add_edge(trigger, first.target_id)
        self._link_block(definition.body, self._end, None)

    def _link_block(self, block: Block, after: Route, loop: Action | None) -> None:
        for index, action in enumerate(block.actions, 1):
            self._link_action(action, Route(block.actions[index].id) if index < len(block.actions) else after, loop)

    def _link_action(self, action: Action, following: Route, loop: Action | None) -> None:
        after_blocks, inner_loop = following, loop
        if isinstance(action, Foreach):
            after_blocks, inner_loop = Route(action.id, Arrival.CONTINUE), action
        elif isinstance(action, ConditionGroup):
            after_blocks = attrs.evolve(following, completes=(action, *following.completes))

        routes: dict[Outcome, Route] = {Exit.NEXT: following}
        if not action.is_disabled:
            routes = {block: _entrance(block, after_blocks) for block in action.blocks}
            routes |= {exit: self._route(action, exit, following, loop) for exit in action.exits}
        executor = ActionExecutor(action, self._definition.settings, routes)
        self._builder.with_output_from(executor)
        for outcome, route in routes.items():
            label = outcome.label if isinstance(outcome, Block) else "approved" if outcome is Exit.AGAIN else None
            label = label or ("end" if route.target_id == self._end.target_id else None)
            self._builder.add_edge(executor, route.target_id, label=label, idempotent=True)
        for block in action.blocks:
            self._link_block(block, following if action.is_disabled else after_blocks, inner_loop)

    def _route(self, action: Action, exit: Exit, following: Route, loop: Action | None) -> Route:
        if exit is Exit.END:
            return self._end
        if exit is Exit.AGAIN:
            return Route(action.id, Arrival.CONTINUE)
        if isinstance(action, GotoAction):
            return Route(str(action.target_id))
        if exit is Exit.NEXT or loop is None:
            return following
        return Route(loop.id, Arrival.BREAK if exit is Exit.BREAK else Arrival.CONTINUE)


def _entrance(block: Block, after: Route) -> Route:
    return Route(block.actions[0].id) if block.actions else after
