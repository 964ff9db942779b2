"""One executor handles its messages. This is the only place where handlers run."""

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


async def deliver(step: Step, node: Node, envelopes: list[Envelope]) -> Outcome:
    """Never raises for the executor's sake: its failure is in the outcome."""
    outcome, runtime, context = Outcome(node), step.runtime, None
    try:
        instance = runtime.instances.get(node) or await runtime.instance(node)
        context = DeliveryContext(step, outcome, instance)
        if instance.behind or not instance.initialized or node.key not in step.snapshot.table(RAN):
            if node.key not in step.snapshot.table(CREATED):
                outcome.created[node.key] = instance.saves
            await fields.catch_up(context, about_to_run=True)
        if instance.has_delivery_hooks:
            await _handle_between_hooks(context, envelopes)
        else:
            await _handle_each(context, envelopes)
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


async def _handle_between_hooks(context: DeliveryContext, envelopes: list[Envelope]) -> None:
    executor = context.instance.executor
    try:
        await executor.on_message_delivery_starting(context)
        await _handle_each(context, envelopes)
    except BaseException as error:
        if is_failure(error):
            await executor.on_message_delivery_finished(context)
        raise
    await executor.on_message_delivery_finished(context)


async def _handle_each(context: DeliveryContext, envelopes: list[Envelope]) -> None:
    instance, outcome, id = context.instance, context.outcome, context.node.id
    for context.place, (_, _, message, context.incoming_trace) in enumerate(envelopes):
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
    context.place, context.message = len(envelopes), None


async def _pass_on(context: DeliveryContext, found: Route, result: object) -> None:
    options, node = context.instance.options, context.node
    if options.auto_send_message_handler_result_object:
        if found.returns is not None and not context.instance.protocol.sends.accepts(result):
            await context.send_message(result)
        elif refused := await route(context.step, context.outcome, node, result, None, context.outgoing_trace):
            note_undelivered(context.outcome, node, result, None, refused)
    if options.auto_yield_output_handler_result_object:
        if found.returns is not None or hasattr(type(result), "__output_event__"):
            await context.yield_output(result)
        else:
            await context.show(result)


def _release(step: Step, outcome: Outcome) -> None:
    for event in outcome.held:
        step.sink.emit(event)
    outcome.held.clear()
