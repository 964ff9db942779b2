"""A value outlives a change of its class, by an upgrade if need be, or the error says what changed."""

import dataclasses
import enum

import pydantic
import pytest

from agent_workflows import (
    CheckpointManager,
    CheckpointMismatchError,
)
from tests.checkpoints.flows import load, save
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
