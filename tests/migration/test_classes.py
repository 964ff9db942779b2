"""Classes change while their values wait."""

import attrs
import pytest

from agent_workflows import CheckpointMismatchError, Executor, RequestPort, WorkflowBuilder
from tests.engine.parts import line, mapping, node
from tests.migration.parts import built, second
from tests.sessions.parts import DAY

OLD = attrs.make_class("Claim", {"euros": attrs.field(type=int)}, frozen=True)
NEW = attrs.make_class("Claim", {"cents": attrs.field(type=int), "currency": attrs.field(type=str)}, frozen=True)


def upgrade(fields):
    return {"cents": fields["euros"] * 100, "currency": "EUR"}


def claims(kind, **options):
    """Has a claim in its state, in a timer, in a request and at a barrier."""

    async def keep(message, context):
        if isinstance(message, kind):
            return await context.yield_output([message, await context.read_state("claim")])
        await context.queue_state_update("claim", kind(message))
        await context.set_timer("later", kind(message), DAY)
        return await context.send_message(kind(message))

    start, port = node("start", keep), RequestPort.create(kind, bool, "ask")
    join = mapping("join", accepts=kind | bool)
    builder = WorkflowBuilder(start).add_edge(start, port).add_fan_in_barrier_edge([start, port], join)
    return builder.with_output_from(start, join).with_types(kind, **options)


@pytest.mark.parametrize("version", [lambda builder: builder, second], ids=["the same version", "a new version"])
async def test_an_upgrade_reaches_every_saved_value(deploys, version):
    await deploys.start(lambda: claims(OLD), 7)
    claim = NEW(700, "EUR")
    async with deploys.attach(lambda: version(claims(NEW, upgrade=upgrade))) as session:
        await session.advance(DAY)
        await session.answer(claim, True)
        assert session.outputs == [[claim, claim], claim, True]


@pytest.mark.parametrize(
    ("upgrade", "words"),
    [
        (None, "no longer has the field 'euros'"),
        (lambda fields: fields["amount"], "could not be upgraded from what was saved: KeyError('amount')"),
        (lambda fields: {"cents": "many", "currency": "EUR"}, "holds a str, even after its upgrade"),
    ],
)
async def test_a_class_that_no_longer_fits_is_named(deploys, upgrade, words):
    await deploys.start(lambda: claims(OLD), 7)
    assert words in await deploys.refusal(lambda: second(claims(NEW, upgrade=upgrade)))


class Clerk(Executor[int, int]):
    async def handle(self, message, context):
        return message


class Teller(Clerk):
    pass


async def test_a_class_that_is_renamed_under_its_id_gets_the_hint_that_covers_it(deploys):
    def flow(kind):
        return line(kind("desk"), RequestPort.create(int, bool, "ask"))

    await deploys.start(lambda: flow(Clerk), 7)
    async with deploys.environment(lambda: flow(Teller), worker=False) as environment:
        with pytest.raises(CheckpointMismatchError, match=r"with_types\(Teller, old_names=\['Clerk'\]\)"):
            await environment.attach(built(lambda: flow(Teller)), "s")
    async with deploys.attach(lambda: flow(Teller).with_types(Teller, old_names=["Clerk"])) as session:
        assert session.questions == [7]


@attrs.frozen
class Expense:
    euros: int


async def test_an_old_name_counts_though_the_old_class_is_kept_for_the_old_version(deploys):
    await deploys.start(lambda: claims(Expense), 7)
    async with deploys.attach(lambda: second(claims(NEW, old_names=["Expense"], upgrade=upgrade))) as session:
        await session.answer(NEW(700, "EUR"), True)
        assert session.outputs == [NEW(700, "EUR"), True]
