"""A value outlives a change of its class, by an upgrade if need be, or the error says what changed."""

import dataclasses
import enum

import pydantic
import pytest

from agent_workflows import (
    CheckpointManager,
    CheckpointMismatchError,
    InProcessExecution,
    RequestPort,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowOutputEvent,
    bind_as_executor,
    open_environment,
)
from tests.checkpoints.flows import errors, keeper, load, put, save
from tests.checkpoints.test_class_changes import HEADS, define

KINDS = [*HEADS, "plain"]


def order_class(kind, *fields, name="Order"):
    names = {"__name__": __name__}
    exec(f"import attrs, dataclasses, pydantic, typing\n{define(kind, *fields, name=name)}", names)
    return names[name]


def with_types(cls, **options):
    return {"configure": lambda builder: builder.with_types(cls, **options)}


async def reloaded(store, value, cls, **options):
    manager = CheckpointManager.create(store)
    checkpoint = (await save(manager, value, types=[type(value)])).last_checkpoint
    return await load(manager, checkpoint, **with_types(cls, **options))


def to_cents(fields):
    return {"cents": int(fields["amount"]) * 100}


@pytest.mark.parametrize("kind", KINDS)
async def test_an_upgrade_happens_once_and_the_next_checkpoint_needs_none(store, kind):
    old, new = order_class(kind, "amount: str"), order_class(kind, "amount: int", "note: str = 'none'")
    manager, upgrade = CheckpointManager.create(store), lambda fields: {"amount": int(fields["amount"]) * 100}
    checkpoint = (await save(manager, [old(amount="5")] * 9, types=[old])).last_checkpoint
    workflow = keeper(put(1, "other"), **with_types(new, upgrade=upgrade))
    async with await InProcessExecution.resume(workflow, checkpoint, manager) as run:
        await run.resume("go")
        assert errors(run) == []
    for options in ({"upgrade": pytest.fail}, {}):
        loaded = await load(manager, run.last_checkpoint, **with_types(new, **options))
        assert [(type(each), each.amount, each.note) for each in loaded] == [(new, 500, "none")] * 9


@pytest.mark.parametrize("kind", KINDS)
async def test_a_class_may_be_renamed_and_upgraded_at_once(store, kind):
    old, new = order_class(kind, "amount: int"), order_class(kind, "cents: int", name="Purchase")
    loaded = await reloaded(store, old(amount=5), new, old_names=["Order"], upgrade=to_cents)
    assert (type(loaded), loaded.cents, hasattr(loaded, "amount")) == (new, 500, False)


@pytest.mark.parametrize(
    ("upgrade", "problem"),
    [
        (lambda fields: fields["total"], "could not be upgraded.*KeyError"),
        (lambda fields: None, "returned a NoneType"),
        (lambda fields: {}, "new field 'cents' without a default, even after its upgrade"),
        (lambda fields: fields | {"cents": 1}, "no longer has the field 'amount', even after"),
        (lambda fields: {"cents": "500"}, "'cents' as int, but it holds a str, even after"),
    ],
)
async def test_an_upgrade_that_does_not_help_is_refused(store, upgrade, problem):
    old, new = order_class("dataclass", "amount: int"), order_class("dataclass", "cents: int")
    with pytest.raises(CheckpointMismatchError, match=f"Class Order .*{problem}"):
        await reloaded(store, old(5), new, upgrade=upgrade)


@pytest.mark.parametrize("kind", ["dataclass", "plain"])
@pytest.mark.parametrize("fields", [("amount: str", "cents: int"), ("cents: str", "cents: int")], ids=["name", "type"])
async def test_an_upgrade_reaches_requests_events_and_queued_inputs(tmp_path, kind, fields):
    def build(cls, **options):
        async def show(order: cls, context: WorkflowContext) -> cls:
            return order

        first, port = bind_as_executor(show, "show"), RequestPort.create(cls, bool, "ask")
        return WorkflowBuilder(first).add_edge(first, port).with_output_from(first).with_types(cls, **options).build()

    def upgraded():
        return build(new, upgrade=lambda saved: {"cents": int(*saved.values()) * 100})

    url, (old, new) = f"sqlite:///{tmp_path}/runs.db", (order_class(kind, each) for each in fields)
    async with open_environment(url, [lambda: build(old)]) as environment:
        await (await environment.run(build(old), old("5"), session_id="s")).aclose()
    async with open_environment(url, [lambda: build(old)], worker=False) as environment:
        await environment.submit(build(old), "s", messages=[old("7")])
    async with (
        open_environment(url, [upgraded]) as environment,
        await environment.attach(upgraded(), "s", after=0) as run,
    ):
        events = [event async for event in run.watch_stream(block_on_pending_request=False)]
        assert [event.data.cents for event in events if isinstance(event, WorkflowOutputEvent)] == [500, 700]
        assert [request.data.cents for request in run.pending_requests] == [500, 700]


async def test_private_attributes_that_a_model_gains_get_their_defaults(store):
    old = order_class("pydantic", "amount: int")
    new = order_class("pydantic", "amount: int", "_notes: list = pydantic.PrivateAttr(default_factory=list)", "_n = 3")
    loaded = await reloaded(store, old(amount=7), new)
    assert (loaded._notes, loaded._n) == ([], 3)


async def test_a_field_that_a_pydantic_dataclass_gains_gets_its_default(store):
    @pydantic.dataclasses.dataclass
    class Order:
        amount: int
        notes: list = pydantic.Field(default_factory=list)

    assert (await reloaded(store, order_class("dataclass", "amount: int")(7), Order)).notes == []


@dataclasses.dataclass
class Money:
    cents: int = 0


CODEC = {"encode": lambda money: money.cents, "decode": Money}


async def test_a_class_that_gains_a_codec_still_loads(store):
    assert await reloaded(store, Money(250), Money, **CODEC) == Money(250)


@pytest.mark.parametrize("now", [Money, type("Money", (), {})])
async def test_a_class_that_loses_its_codec_is_refused_and_not_filled_with_defaults(store, now):
    manager = CheckpointManager.create(store)
    checkpoint = (await save(manager, Money(250), **with_types(Money, **CODEC))).last_checkpoint
    with pytest.raises(CheckpointMismatchError, match="Money was saved by a codec"):
        await load(manager, checkpoint, types=[now])


async def test_a_class_and_an_enum_of_one_name_are_not_taken_for_each_other(store):
    kinds = enum.Enum("Money", "CASH")
    with pytest.raises(CheckpointMismatchError, match="no longer an enum"):
        await reloaded(store, kinds.CASH, Money)
    with pytest.raises(CheckpointMismatchError, match="not saved as an enum"):
        await reloaded(store, Money(), kinds)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        (["total: int = 0"], "no longer has the field 'amount'"),
        (["amount: int", "note: str"], "has a new field 'note' without a default"),
        (["amount: str"], "now has field 'amount' as str, but it holds a int"),
    ],
)
async def test_saved_fields_that_no_longer_fit_are_refused(store, kind, fields, problem):
    with pytest.raises(CheckpointMismatchError, match=rf"cannot be loaded\. Class Order {problem}\.$"):
        await reloaded(store, order_class(kind, "amount: int")(amount=5), order_class(kind, *fields))
