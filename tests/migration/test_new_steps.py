"""A message that waits for a step, or has failed in it, gets past nothing that a new version puts in its way."""

import pytest

from agent_workflows import WorkflowBuilder, bind_map
from tests.durable.flows import history, outputs
from tests.engine.parts import line, mapping
from tests.migration.parts import built, redirect, second, tagging
from tests.migration.test_durable import opened
from tests.migration.test_losses import ask
from tests.sessions.parts import at_rest


def failing():
    return mapping("pay", lambda message: 1 / 0)


def joined(pay, *ids, collect=False):
    start, sources = mapping("start"), [ask() if id == "ask" else mapping(id) for id in ids]
    builder = WorkflowBuilder(start).add_fan_out_edge(start, sources).with_output_from(pay)
    return builder.add_fan_in_barrier_edge(sources, pay, collect=collect)


def after(source):
    return lambda: line(*source(), failing()), lambda: line(*source(), ask(), tagging("pay"))


APPROVALS = {
    "after a sub-workflow": after(lambda: [line(mapping("check")).build().bind_as_executor("child")]),
    "after a map": after(lambda: [mapping("split", lambda n: [n]), bind_map(mapping("check"), "each")]),
    "in a new barrier": (
        lambda: line(mapping("start"), mapping("a"), failing()),
        lambda: joined(tagging("pay"), "a", "ask"),
    ),
    "in an old barrier": (lambda: joined(failing(), "a", "b"), lambda: joined(tagging("pay"), "a", "b", "ask")),
    "in a barrier that collects": (
        lambda: joined(failing(), "a", "b", collect=True),
        lambda: joined(tagging("pay"), "a", "b", "ask", collect=True),
    ),
}


@pytest.mark.parametrize("where", APPROVALS)
async def test_a_message_does_not_slip_past_an_approval(deploys, where):
    old, new = APPROVALS[where]
    await deploys.start(old, 7)
    assert "to 'pay'" in await deploys.refusal(lambda: second(new()))


@pytest.mark.parametrize("collect", [False, True])
async def test_what_a_barrier_has_released_goes_on_when_its_sources_are_renamed(deploys, collect):
    await deploys.start(lambda: joined(failing(), "a", "b", collect=collect), 7)
    paid = await deploys.retry(lambda: second(joined(tagging("pay"), "c", "b", collect=collect), renamed={"a": "c"}))
    assert paid == (["pay: [7, 7]"] if collect else ["pay: 7"] * 2)


async def test_a_first_step_that_has_begun_goes_behind_another_only_by_an_edit(url):
    def old():
        return line(failing())

    def audited(**migration):
        return second(line(tagging("audit"), tagging("settle")), renamed={"pay": "settle"}, **migration)

    def redirected():
        return audited(edit=redirect("settle", "audit"))

    async with opened(url, old) as environment:
        await (await environment.run(built(old), 7, "s")).aclose()
    async with opened(url, old, worker=False) as environment:
        await environment.submit(built(old), "not begun", messages=[8])
    async with opened(url, audited, worker=False) as environment:
        begun, not_begun = await environment.migrate(built(audited))
    assert "The message from the caller to 'settle', a int, has no place" in str(begun.error)
    assert not_begun.error is None
    async with opened(url, redirected) as environment:
        await environment.retry("s")
        await at_rest(environment, "s")
        assert outputs(await history(environment, "s")) == ["settle: audit: 7"]


async def test_a_session_that_has_not_begun_starts_as_a_new_one_without_the_edit(url):
    def old():
        return line(tagging("pay"))

    def to_cents(draft):
        draft.shared_state("claim")["cents"] = draft.shared_state("claim").pop("euros") * 100

    def new():
        return second(line(tagging("audit"), tagging("pay")), edit=to_cents)

    async with opened(url, old, worker=False) as environment:
        await environment.submit(built(old), "s", messages=[7])
    async with opened(url, new, worker=False) as environment:
        assert [each.error for each in await environment.migrate(built(new))] == [None]
    async with opened(url, new) as environment:
        await at_rest(environment, "s")
        assert outputs(await history(environment, "s")) == ["pay: audit: 7"]
