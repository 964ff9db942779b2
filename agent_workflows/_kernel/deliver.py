"""One executor handles its messages. This is the only place where handlers run."""

from collections.abc import Awaitable, Callable

from agent_workflows._graph.events import ExecutorCompletedEvent, ExecutorFailedEvent, ExecutorInvokedEvent
from agent_workflows._graph.message_types import value_type_name
from agent_workflows._graph.protocol import Route
from agent_workflows._graph.requests import ExternalRequest
from agent_workflows._kernel import fields
from agent_workflows._kernel.attempts import is_failure, run_guarded
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.routing import note_undelivered, route
from agent_workflows._kernel.snapshot import CREATED, RAN, Envelope
from agent_workflows._kernel.topology import Node

_Handle = Callable[[DeliveryContext, list[Envelope]], Awaitable[object]]


async def deliver(step: Step, node: Node, envelopes: list[Envelope], handle: _Handle | None = None) -> Outcome:
    """Never raises for the executor's sake: its failure is in the outcome."""
    if step.runtime.tracing is not None and handle is None:
        with step.runtime.tracing.delivering(step.snapshot):
            return await deliver(step, node, envelopes, _handle_each_in_a_span)
    outcome, runtime, context = Outcome(node), step.runtime, None
    try:
        instance = runtime.instances.get(node) or await runtime.instance(node)
        context = DeliveryContext(step, outcome, instance)
        if instance.behind or not instance.initialized or node.key not in step.snapshot.table(RAN):
            if node.key not in step.snapshot.table(CREATED):
                outcome.created[node.key] = instance.saves
            await fields.catch_up(context, about_to_run=True)
        if instance.has_delivery_hooks:
            await _handle_between_hooks(context, envelopes, handle or _handle_each)
        else:
            await (handle or _handle_each)(context, envelopes)
        if instance.saves and runtime.checkpointing:
            await fields.save(context)
        if context.copies:
            context.keep_changed_copies()
    except BaseException as error:
        if not is_failure(error):
            raise
        if error is not outcome.error:
            # No ExecutorFailedEvent names the executor when a hook or the routing of a result fails.
            error.add_note(f"Raised while delivering to executor {node.key!r}.")
        outcome.error, outcome.error_event = error, None
    finally:
        if context is not None:
            context.open = False
    if outcome.held and not step.provisional:
        _release(step, outcome)
    return outcome


async def refresh(step: Step, node: Node) -> Outcome:
    """Bring an executor up to date with the snapshot now, without a message. Raises what its hooks raise."""
    outcome = Outcome(node)
    context = DeliveryContext(step, outcome, await step.runtime.instance(node))
    try:
        await fields.catch_up(context, about_to_run=False)
        context.keep_changed_copies()
    finally:
        context.open = False
    _release(step, outcome)
    return outcome


async def _handle_between_hooks(context: DeliveryContext, envelopes: list[Envelope], handle: _Handle) -> None:
    executor = context.instance.executor
    try:
        await executor.on_message_delivery_starting(context)
        await handle(context, envelopes)
    except BaseException as error:
        if is_failure(error):
            await executor.on_message_delivery_finished(context)
        raise
    await executor.on_message_delivery_finished(context)


async def _handle_each_in_a_span(context: DeliveryContext, envelopes: list[Envelope]) -> None:
    tracing = context.step.runtime.tracing
    assert tracing is not None
    for place, envelope in enumerate(envelopes):
        with tracing.handling(context, envelope) as span:
            tracing.note_result(span, await _handle_each(context, [envelope], place))


async def _handle_each(context: DeliveryContext, envelopes: list[Envelope], first: int = 0) -> object:
    """Returns the last handler's result. `first` is the place of the first envelope in its delivery."""
    instance, outcome, id, result = context.instance, context.outcome, context.node.id, None
    for context.place, (_, _, message, context.incoming_trace) in enumerate(envelopes, first):
        found = instance.protocol.route_for(message)
        if found is None:  # it came through a sub-workflow's door or a collecting barrier, which take anything
            if type(message) is not ExternalRequest:  # a request that nobody takes goes to the caller
                kind = value_type_name(message)
                outcome.undelivered.append(f"Executor {context.node.key!r} has no handler for a {kind}")
            continue
        context.message = message
        context.emit(ExecutorInvokedEvent(id, message))
        try:
            if instance.guarded:
                result = await run_guarded(found.handler, message, context)
            else:
                result = await found.handler(message, context)
        except BaseException as error:
            if is_failure(error):
                outcome.error = error
                context.emit(ExecutorFailedEvent(id, error))
            raise
        context.emit(ExecutorCompletedEvent(id, result))
        if result is not None:
            await _pass_on(context, found, result)
        if outcome.held and not context.step.provisional:
            _release(context.step, outcome)
    context.place, context.message = first + len(envelopes), None
    return result


async def _pass_on(context: DeliveryContext, found: Route, result: object) -> None:
    options, node = context.instance.options, context.node
    if options.auto_send_message_handler_result_object:
        if found.returns is not None and not context.instance.protocol.sends.accepts(result):
            await context.send_message(result)
        elif refused := await route(context.step, context.outcome, node, result, None, context.outgoing_trace):
            note_undelivered(context.outcome, node, result, None, refused)
    if options.auto_yield_output_handler_result_object:
        if found.returns is not None or hasattr(type(result), "__output_event__"):
            await context.yield_output(result, is_result=True)
        else:
            await context.show(result, is_result=True)


def _release(step: Step, outcome: Outcome) -> None:
    for event in outcome.held:
        step.sink.emit(event)
    outcome.held.clear()
