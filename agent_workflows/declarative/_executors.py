"""The executors that a file becomes. Class and field names are a stored format.

A session has one thread of control: a `Handover` that passes from action to action, one action a superstep. The root
turns input into messages. The trigger starts a pass through the actions for them, and gets control back when the pass
ends. It holds input that comes in the meantime, as two passes at once would write the same variables.

The executors keep nothing in their attributes, so one built workflow serves any number of sessions.
"""

import enum
import functools
import traceback
import types
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from agent_workflows import Executor, PortBinding, ProtocolBuilder, WorkflowContext
from agent_workflows._formulas import FormulaError
from agent_workflows.agents import AgentResponse, ChatMessage, ChatRole, TurnToken
from agent_workflows.declarative._actions.base import Action, Ask, Exit, Outcome, Port
from agent_workflows.declarative._errors import DeclarativeActionError, DeclarativeWorkflowError, Place
from agent_workflows.declarative._events import (
    ConversationUpdateEvent,
    DeclarativeActionCompletedEvent,
    DeclarativeActionInvokedEvent,
    ExternalInputRequest,
    ExternalInputResponse,
)
from agent_workflows.declarative._provider import serving
from agent_workflows.declarative._settings import Settings
from agent_workflows.declarative._visit import MAIN_CONVERSATION, Visit

T = TypeVar("T")

# Beside the full form, each port takes what a person would type, so that any client can answer it.
_ANSWER_TYPES: dict[Port, Any] = {
    Port.INPUT: ExternalInputResponse | str,
    Port.APPROVAL: ExternalInputResponse | bool,
    Port.RESULT: ExternalInputResponse | str | float | bool | dict[str, Any] | list[Any],
}


class Arrival(enum.StrEnum):
    """Only a loop, or an action that goes on in the next superstep, is reached in any way but the first."""

    BEGIN = "begin"
    CONTINUE = "continue"
    BREAK = "break"


@attrs.frozen
class Handover:
    prior_action_id: str
    arrival: Arrival


@attrs.frozen
class Route:
    target_id: str
    arrival: Arrival = Arrival.BEGIN
    # The condition groups that end on the way, innermost first.
    completes: tuple[Action, ...] = ()

    async def follow(self, source_id: str, context: WorkflowContext) -> None:
        for group in self.completes:
            await context.add_event(DeclarativeActionCompletedEvent(group.id, group.kind, group.parent_id))
        await context.send_message(Handover(source_id, self.arrival), self.target_id)


class RootExecutor(Executor):
    def __init__(self, id: str, input_type: Any, transform: Callable[[Any], ChatMessage]) -> None:
        super().__init__(id, declare_cross_run_shareable=True)
        self._input_type, self._transform = input_type, transform

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        routes = protocol_builder.route_builder
        is_union = typing.get_origin(self._input_type) in (typing.Union, types.UnionType)
        own = typing.get_args(self._input_type) if is_union else (self._input_type,)
        routes.add_handler(self._input_type, self._on_input)
        for kind in (str, ChatMessage, Sequence[ChatMessage]):
            if kind not in own:
                routes.add_handler(kind, self._on_chat)
        routes.add_handler(TurnToken, self._on_token)
        return protocol_builder.sends_message(list[ChatMessage])

    async def _on_input(self, input: object, context: WorkflowContext) -> None:
        await self._on_chat(self._transform(input), context)

    async def _on_chat(self, input: str | ChatMessage | Sequence[ChatMessage], context: WorkflowContext) -> None:
        if messages := list(AgentResponse(input).messages):
            await context.send_message(messages)

    async def _on_token(self, token: TurnToken, context: WorkflowContext) -> None:
        """The messages before it have already started the pass."""


class TriggerExecutor(Executor):
    def __init__(self, id: str, place: Place, settings: Settings, first: Route) -> None:
        super().__init__(id, declare_cross_run_shareable=True)
        self._place, self._settings, self._first = place, settings, first

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        routes = protocol_builder.route_builder
        routes.add_handler(list[ChatMessage], self._on_input).add_handler(Handover, self._on_end)
        return protocol_builder.sends_message(Handover)

    async def _on_input(self, messages: list[ChatMessage], context: WorkflowContext) -> None:
        if await context.read_state("busy"):
            await context.queue_state_update("waiting", [*await context.read_state("waiting", default=[]), messages])
        else:
            await self._start(messages, context)

    async def _on_end(self, handover: Handover, context: WorkflowContext) -> None:
        waiting = await context.read_state("waiting")
        await context.queue_clear_scope()
        if waiting:
            await context.queue_state_update("waiting", waiting[1:] or None)
            await self._start(waiting[0], context)

    async def _start(self, messages: list[ChatMessage], context: WorkflowContext) -> None:
        async def begin(visit: Visit) -> None:
            if not await visit.main_conversation():
                conversation_id = self._settings.conversation_id or await visit.provider.create_conversation()
                await visit.assign(MAIN_CONVERSATION, conversation_id)
                await context.add_event(ConversationUpdateEvent(conversation_id, is_workflow=True))
            await visit.hear(messages)

        await _guarded(begin, Visit(self.id, context, self._settings), self._place)
        await context.queue_state_update("busy", True)
        await self._first.follow(self.id, context)


class ActionExecutor(Executor):
    def __init__(self, action: Action, settings: Settings, routes: Mapping[Outcome, Route]) -> None:
        super().__init__(action.id, declare_cross_run_shareable=True)
        self._action, self._settings, self._routes = action, settings, routes
        self._ports: dict[Port, PortBinding[Any]] = {}

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        routes = protocol_builder.route_builder.add_handler(Handover, self._on_handover)
        for port in self._action.ports:
            self._ports[port] = routes.add_port_handler(
                ExternalInputRequest, _ANSWER_TYPES[port], port.id_for(self.id), self._on_answer
            )
        return protocol_builder.sends_message(Handover).yields_output(AgentResponse)

    async def _on_handover(self, handover: Handover, context: WorkflowContext) -> None:
        action = self._action
        if action.is_disabled:
            await self._routes[Exit.NEXT].follow(handover.prior_action_id, context)
        elif handover.arrival is not Arrival.BEGIN:
            await self._run(functools.partial(action.come_back, is_break=handover.arrival is Arrival.BREAK), context)
        else:
            if action.has_events:
                invoked = DeclarativeActionInvokedEvent(
                    self.id, action.kind, action.parent_id, handover.prior_action_id
                )
                await context.add_event(invoked)
            await self._run(action.run, context)

    async def _on_answer(self, answer: object, context: WorkflowContext) -> None:
        if isinstance(answer, ExternalInputResponse):
            # It may come from a browser, which must not instruct an agent as the system.
            answer = ExternalInputResponse(
                attrs.evolve(each, role=ChatRole.USER) if each.role is ChatRole.SYSTEM else each
                for each in answer.messages
            )
        await self._run(functools.partial(self._action.resume, answer=answer), context)

    async def _run(self, work: Callable[[Visit], Awaitable[Outcome | Ask | None]], context: WorkflowContext) -> None:
        action = self._action
        outcome = await _guarded(work, Visit(self.id, context, self._settings), action.place) or Exit.NEXT
        if isinstance(outcome, Ask):
            await self._ports[outcome.port].post_request(ExternalInputRequest(outcome.shown), context)
            return
        if action.has_events and isinstance(outcome, Exit) and outcome is not Exit.AGAIN:
            await context.add_event(DeclarativeActionCompletedEvent(self.id, action.kind, action.parent_id))
        await self._routes[outcome].follow(self.id, context)


async def _guarded(work: Callable[[Visit], Awaitable[T]], visit: Visit, place: Place) -> T:
    """Whatever goes wrong becomes a `DeclarativeActionError` that names its place and holds no secret."""
    try:
        with serving(visit.context):
            return await work(visit)
    except Exception as error:
        cause = error
    if isinstance(cause, DeclarativeWorkflowError) and cause.file is not None:
        failure = cause
    else:
        is_ours = isinstance(cause, DeclarativeWorkflowError | FormulaError)
        failure = place.failure(str(cause) if is_ours else f"{type(cause).__name__}: {cause}")
        failure.__cause__ = cause
    whole = "".join(traceback.format_exception(failure))
    if visit.settings.masked_error(whole) != whole:
        # Raised outside the `except`, so that no chain leads back to the text with the secret.
        bare = DeclarativeActionError(visit.settings.masked_error(str(failure)))
        vars(bare).update(vars(failure))
        failure = bare
    raise failure
