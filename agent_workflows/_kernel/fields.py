"""Keeps an executor's own attributes in step with the snapshot, through `saved_fields` and the checkpoint hooks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.executor import AnyExecutor
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.rows import RAN, STATE_KINDS, Slot
from agent_workflows._kernel.runtime import read_fields
from agent_workflows._kernel.values import copy_value


class Captured(NamedTuple):
    fields: dict[str, Any]
    writes: dict[Slot, Any]


class _Pristine:
    """An executor before its first message ever, and the owner that it last served."""

    def __init__(self, executor: AnyExecutor, owner: str | None) -> None:
        # From before `initialize`, which may put in something of the session's.
        self.fields = copied({n: getattr(executor, n) for n in executor._all_saved_fields if hasattr(executor, n)})
        # What `on_checkpointing` wrote. It may rely on `initialize`, so this follows it.
        self.writes: dict[Slot, Any] | None = None
        self.owner = owner


class _Silence:
    full = False

    def emit(self, event: WorkflowEvent) -> None:
        pass

    async def wait_for_room(self) -> None:
        pass


def _scratch(context: DeliveryContext) -> DeliveryContext:
    """A context that reads the same state, and whose effects go nowhere."""
    step = Step(context.step.runtime, context.step.snapshot, _Silence())
    scratch = DeliveryContext(step, Outcome(context.node), context.instance)
    scratch.outcome.writes = copied_writes(context.outcome.writes)
    return scratch


def copied(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: copy_value(value) for key, value in values.items()}


def copied_writes(writes: Mapping[Slot, Any]) -> dict[Slot, Any]:
    """Only state is handed back to handlers, who may change it in place."""
    return {slot: copy_value(value) if slot[0][0] in STATE_KINDS else value for slot, value in writes.items()}


def _set_fields(executor: AnyExecutor, fields: Mapping[str, Any]) -> None:
    for name in executor._all_saved_fields:
        if name in fields:
            setattr(executor, name, fields[name])


async def capture(context: DeliveryContext) -> Captured:
    """What the executor would save now."""
    scratch = _scratch(context)
    await context.instance.executor.on_checkpointing(scratch)
    return Captured(copied(read_fields(context.instance.executor)), copied(scratch.outcome.writes))


async def rewind(context: DeliveryContext, captured: Captured) -> None:
    scratch = _scratch(context)
    scratch.outcome.writes = copied(captured.writes)
    _set_fields(context.instance.executor, copied(captured.fields))
    await context.instance.executor.on_checkpoint_restored(scratch)


async def catch_up(context: DeliveryContext, about_to_run: bool) -> None:
    """Initialise the executor, and give it the fields that it had at this snapshot."""
    instance, snapshot, node = context.instance, context.step.snapshot, context.node
    executor, has_run = instance.executor, node.key in snapshot.table(RAN)
    if executor._pristine is not None:
        await _forget(context, executor._pristine, has_run)
    elif instance.saves:
        executor._pristine = _Pristine(executor, context.owner)
    if not has_run and about_to_run:
        await context.step.runtime.initialize(instance, context)
    elif not instance.initialized:
        # What the first `initialize` of the session did is in the snapshot already.
        await context.step.runtime.initialize(instance, _scratch(context))
    instance.initialized = True
    if executor._pristine is not None and executor._pristine.writes is None:
        executor._pristine.writes = (await capture(context)).writes
    if instance.behind and has_run:
        stored = snapshot.table(node.fields_table)
        if executor._pristine is not None:
            _set_fields(executor, copied({k: v for k, v in executor._pristine.fields.items() if k not in stored}))
        _set_fields(executor, stored)
        await executor.on_checkpoint_restored(context)
    elif instance.saves and not has_run:  # only an edit can have given it any
        _set_fields(executor, copied(snapshot.table(node.fields_table)))
    instance.behind = False


async def _forget(context: DeliveryContext, pristine: _Pristine, has_run: bool) -> None:
    """Rid a used executor of another session's fields, or of those from after the snapshot that was restored.

    As in .NET, what its hooks save carries over to the next session, but never to another owner's.
    """
    instance, executor = context.instance, context.instance.executor
    went_back = instance.behind and not has_run
    if not went_back and (instance.initialized or executor._cross_run_shareable):
        return
    if pristine.writes is not None and (went_back or pristine.owner != context.owner):
        await rewind(context, Captured(pristine.fields, pristine.writes))
    else:
        _set_fields(executor, copied(pristine.fields))
    for name in executor._all_saved_fields:
        if name not in pristine.fields:  # `initialize` sets it
            vars(executor).pop(name, None)
    pristine.owner = context.owner


async def save(context: DeliveryContext) -> None:
    await context.instance.executor.on_checkpointing(context)
    context.outcome.fields = read_fields(context.instance.executor)
