"""One executor handles its messages. This is the only place where handlers run."""

from collections.abc import Awaitable, Callable

from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.events import ExecutorCompletedEvent, ExecutorFailedEvent, ExecutorInvokedEvent
from agent_workflows._graph.message_types import value_type_name
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.protocol import Handler, Route
from agent_workflows._graph.requests import ExternalRequest
from agent_workflows._kernel import failures, fields
from agent_workflows._kernel.attempts import Savepoint, is_failure, run_guarded
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.routing import note_undelivered, route
from agent_workflows._kernel.rows import CREATED, RAN, Envelope
from agent_workflows._kernel.topology import Node, template_of

_CAUGHT = object()
_Handle = Callable[[DeliveryContext, list[Envelope]], Awaitable[object]]


async def deliver(step: Step, node: Node, envelopes: list[Envelope], handle: _Handle | None = None) -> Outcome:
    """Never raises for the executor's sake: its failure is in the outcome."""
    if step.runtime.instrument is not None and handle is None:
        with step.runtime.instrument.delivering(step.snapshot):
            return await deliver(step, node, envelopes, _handle_each_observed)
    outcome, runtime, context = Outcome(node), step.runtime, None
    try:
        instance = runtime.instances.get(node) or await runtime.instance(node)
        context = DeliveryContext(step, outcome, instance, envelopes)
        is_new = instance.behind or not instance.initialized or node.key not in step.snapshot.tables.get(RAN, ())
        if is_new and not node.is_function_of_item:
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


async def _handle_each_observed(context: DeliveryContext, envelopes: list[Envelope]) -> None:
    instrument = context.step.runtime.instrument
    assert instrument is not None
    for position, envelope in enumerate(envelopes):
        with instrument.handling(context, envelope) as span:
            instrument.note_result(span, await _handle_each(context, [envelope], position))


async def _handle_each(context: DeliveryContext, envelopes: list[Envelope], first: int = 0) -> object:
    """Returns the last handler's result. `first` is the position of the first envelope in its delivery."""
    instance, outcome, node, result = context.instance, context.outcome, context.node, None
    for context.position, context.envelope in enumerate(envelopes, first):
        message = context.envelope.message
        found = instance.protocol.route_for(message) or _route_of_last_resort(context, message)
        if found is None:
            continue
        context.message, context.attempt_number = message, 1
        context.emit(ExecutorInvokedEvent(node.id, message))
        handler = found.handler or instance.executor.handle
        try:
            if node.may_be_caught:
                result = await _run_or_hand_over(handler, message, context)
            elif instance.guarded:
                result = await run_guarded(handler, message, context)
            else:
                result = await handler(message, context)
        except BaseException as raised:
            if not is_failure(raised):
                raise
            outcome.error = raised.error if isinstance(raised, failures.ItemsFailed) else raised
            context.emit(ExecutorFailedEvent(node.id, outcome.error))
            if outcome.error is raised:
                raise
            raise outcome.error from outcome.error.__cause__
        if result is _CAUGHT:
            result = None
        else:
            context.emit(ExecutorCompletedEvent(node.id, result))
        if result is not None:
            await _pass_on(context, found, result)
        if outcome.held and not context.step.provisional:
            _release(context.step, outcome)
    context.position, context.envelope, context.message = first + len(envelopes), None, None
    return result


def _route_of_last_resort(context: DeliveryContext, message: object) -> Route | None:
    """The message is a timeout, or came through a sub-workflow's door or a collecting barrier, which take anything."""
    if type(message) is RequestTimedOut:
        return Route(_fail_for_timeout, None)
    if type(message) is not ExternalRequest:  # a request that nobody takes goes to the caller
        key = template_of(context.node.key)
        context.outcome.undelivered.append(f"Executor {key!r} has no handler for a {value_type_name(message)}")
    return None


async def _fail_for_timeout(notice: RequestTimedOut, context: WorkflowContext) -> None:
    assert isinstance(context, DeliveryContext)
    raise context.unhandled_timeout(notice.request)


async def _run_or_hand_over(handler: Handler, message: object, context: DeliveryContext) -> object:
    outcome, savepoint = context.outcome, await Savepoint.take(context)
    earlier, result, raised = outcome.error, None, None
    try:
        result = await run_guarded(handler, message, context)
    except BaseException as error:
        if not is_failure(error):
            raise
        raised = error
    # A handler can also fail by adding a WorkflowErrorEvent.
    failure = raised if raised is not None else None if outcome.error is earlier else outcome.error
    if failure is None:
        return result
    classes = failures.classes_of(failure)
    if (catcher := failures.find_catcher(context.node, classes)) is None:
        if raised is not None:
            raise raised
        return result
    await savepoint.roll_back(is_last_attempt=True)
    failed = ExecutorFailedEvent(
        context.node.id, failure.error if isinstance(failure, failures.ItemsFailed) else failure
    )
    failed.handled = failures.will_be_handled(context.node, classes)
    await failures.hand_over(context, catcher, failure, failed.handled)
    context.emit(failed)
    if context.step.runtime.instrument is not None:
        context.step.runtime.instrument.note_caught(failed.data)
    return _CAUGHT


async def _pass_on(context: DeliveryContext, found: Route, result: object) -> None:
    options, node = context.instance.options, context.node
    if node.is_map_target:
        if context.instance.port is None:
            context._set_item_result(result)
        return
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
