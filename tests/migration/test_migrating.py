"""Sessions go on in a new version."""

import attrs
import pytest

from agent_workflows import (
    RequestClosedError,
    RequestClosedEvent,
    RequestTimedOut,
    StaleCheckpointError,
    WorkflowBuilder,
    bind_as_executor,
    bind_map,
)
from agent_workflows.agents import ApprovalRequiredAIFunction, HandoffWorkflowBuilder, TurnToken
from agent_workflows.testing import ScriptedChatClient
from tests.engine.parts import OwnPort, failure, fork, line, mapping, node, of_type
from tests.migration.parts import built, halting, redirect, remembering, second, tagging
from tests.migration.test_losses import ask, joining, sleeper, spread, waiting_for_pay
from tests.sessions.parts import DAY


def approving(port="ask", done="done"):
    return line(mapping("start"), ask(port), remembering(done))


async def test_looking_changes_nothing_and_the_first_work_adds_one_checkpoint(deploys):
    def new():
        return second(approving("approval", "log"), renamed={"ask": "approval", "done": "log"})

    old = await deploys.start(approving, 7)
    (request,), pause = old.run.pending_requests, old.run.pause_checkpoint
    async with deploys.unchanged(), deploys.attach(new) as session:
        assert [each.request_id for each in session.run.pending_requests] == [request.request_id]
    async with deploys.attach(new) as session:
        await session.run.send_response(request.create_response(True), pause)
        await session.watch()
        assert session.outputs == [[True]]
    history = await deploys.history()
    assert [(view.version, view.note) for view in history if view.note] == [(2, "Migrated from version 1 to 2.")]
    assert [view.parent for view in history if view.note] == [pause]


async def test_several_migrations_chain_and_each_edit_sees_its_own_names(deploys):
    seen = []

    def note(draft):
        seen.append(([each.port_id for each in draft.requests.values()], dict(draft.state("b"))))

    def third():
        builder = line(remembering("c"), mapping("size", len), ask("z"), tagging("done")).with_version(3)
        builder.with_migration(1, renamed={"a": "b", "x": "y"}, edit=note)
        return builder.with_migration(2, renamed={"b": "c", "y": "z"})

    await deploys.start(lambda: line(remembering("a"), mapping("size", len), ask("x"), tagging("done")), 7)
    async with deploys.attach(third) as session:
        await session.send(8)
        await session.answer(1, True)
        assert (session.outputs, session.questions) == (["done: True"], [2])
    assert seen[-1] == (["y"], {"seen": [7]})


async def test_an_edit_redirects_a_message_to_the_new_approval(deploys):
    def new():
        return second(line(halting("check"), ask(), tagging("pay")), edit=redirect("pay", "ask"))

    await deploys.start(waiting_for_pay, 7)
    async with deploys.attach(new) as session:
        assert (session.outputs, session.questions) == ([], [7])
        await session.answer(7, True)
        assert session.outputs == ["pay: True"]


async def test_a_message_from_a_removed_step_goes_on_once_the_edit_names_its_target(deploys):
    def new(edit):
        return lambda: second(line(mapping("start"), tagging("pay")), edit=edit)

    await deploys.start(waiting_for_pay, 7)
    assert "its edge is gone" in await deploys.refusal(new(lambda draft: None))
    assert await deploys.go_on(new(redirect("pay", "pay"))) == ["pay: 7"]


async def test_a_message_inside_a_map_is_redirected_within_its_item(deploys):
    def old():
        return spread(line(halting("check"), tagging("pay")).build())

    def new():
        body = line(halting("check"), tagging("audit"), tagging("pay")).build()
        return second(spread(body), edit=redirect("each/pay", "each/audit"))

    await deploys.start(old, 7)
    assert await deploys.go_on(new) == [["pay: audit: 7"] * 2]


async def test_removed_state_can_be_read_by_the_edit_and_need_not_have_its_class(deploys):
    @attrs.frozen
    class Note:
        text: str

    async def keep(message, context):
        await context.queue_state_update("note", Note("gone"))
        await context.queue_state_update("seen", [message])
        return message

    def hand_over(draft):
        draft.state("done")["seen"] = draft.state("keeper")["seen"]

    await deploys.start(lambda: line(node("keeper", keep), ask(), remembering("done")).with_types(Note), 7)
    async with deploys.attach(lambda: second(approving(), removed=["keeper"], edit=hand_over)) as session:
        await session.answer(7, True)
        assert session.outputs == [[7, True]]


async def test_a_removed_port_s_request_is_withdrawn_by_the_edit(deploys):
    def skip(draft):
        for request in list(draft.requests.values()):
            del draft.requests[request.request_id]
            draft.send(request.data, "done")

    def new():
        return second(line(mapping("start"), remembering("done")), edit=skip)

    (request,) = (await deploys.start(approving, 7)).run.pending_requests
    async with deploys.attach(new) as session:
        if deploys.deploy.is_durable:
            await session.environment.migrate(built(new))
            await session.watch()
        assert (session.outputs, session.questions) == ([[7]], [])
        assert [each.request.request_id for each in of_type(session.events, RequestClosedEvent)] == [request.request_id]
    async with deploys.attach(new) as session:
        with pytest.raises(RequestClosedError):
            await session.run.send_response(request.create_response(True))


async def test_a_barrier_that_loses_the_source_it_waited_for_opens(deploys):
    def new():
        start, join, sources = mapping("start"), mapping("join"), [mapping("a"), mapping("b")]
        builder = WorkflowBuilder(start).add_fan_out_edge(start, sources).with_output_from(join)
        return second(builder.add_fan_in_barrier_edge(sources, join, collect=True))

    await deploys.start(lambda: joining("a", "b"), 7)
    await deploys.edit(new, lambda draft: draft.requests.clear())
    assert await deploys.go_on(new) == [[7, 7]]


async def test_timers_and_deadlines_fire_in_the_new_version(deploys):
    def version(nap, port):
        late = mapping("late", lambda notice: notice.request.port_info.port_id, accepts=RequestTimedOut)
        asking = ask(port, timeout=2 * DAY)
        return fork(sleeper(nap), asking).add_edge(asking, late).with_output_from(late)

    await deploys.start(lambda: version("a", "x"), 7)
    async with deploys.attach(lambda: second(version("b", "y"), renamed={"a": "b", "x": "y"})) as session:
        await session.advance(2 * DAY)
        assert session.outputs == ["awake", "y"]


@pytest.mark.parametrize("edit", [None, lambda draft: None])
async def test_an_open_approval_stays_good_across_a_migration_unless_it_edits(deploys, edit):
    old = await deploys.start(lambda: fork(sleeper("a"), ask()), 7)
    async with deploys.attach(lambda: second(fork(sleeper("b"), ask()), renamed={"a": "b"}, edit=edit)) as session:
        await session.advance(DAY)
        if edit is None:
            await session.answer(7, True, at=old.run.pause_checkpoint)
        else:
            with pytest.raises(StaleCheckpointError):
                await session.answer(7, True, at=old.run.pause_checkpoint)
        assert session.questions == ([7] if edit else [])


async def test_a_carried_request_follows_its_ports_and_its_sub_workflow(deploys):
    def version(child_id, inner, outer):
        child, port = line(ask(inner), tagging("inside")).build().bind_as_executor(child_id), ask(outer)
        return WorkflowBuilder(child).add_edge(child, port).add_edge(port, child).with_output_from(child)

    await deploys.start(lambda: version("child", "x", "y"), 7)
    renamed = {"child": "review", "child/x": "review/y", "y": "x"}
    async with deploys.attach(lambda: second(version("review", "y", "x"), renamed=renamed)) as session:
        await session.answer(7, True)
        assert session.outputs == ["inside: True"]


async def test_an_executor_with_a_port_of_its_own_moves_into_a_sub_workflow(deploys):
    def new():
        child = line(OwnPort("inner")).build().bind_as_executor("child")
        return second(line(child), renamed={"asker": "child/inner"})

    await deploys.start(lambda: line(OwnPort("asker")), "how many?")
    async with deploys.attach(new) as session:
        await session.answer("how many?", 3)
        assert session.outputs == [3]


async def test_a_failed_step_is_fixed_deployed_and_retried_under_its_keys(deploys):
    keys = []

    def paying(id, works):
        async def pay(message, context):
            keys.append(context.idempotency_key)
            return "paid" if works else 1 / 0

        return node(id, pay)

    def new():
        builder = line(mapping("start"), paying("settle", True))
        return second(builder, renamed={"pay": "settle"})

    old = await deploys.start(lambda: line(mapping("start"), paying("pay", False)), 7)
    assert "ZeroDivisionError" in failure(old.events)
    assert await deploys.retry(new) == ["paid"]
    assert len(keys) == 2
    assert len(set(keys)) == 1


async def test_a_failed_map_runs_only_its_failed_items_again(deploys):
    calls = []

    def version(map_id, id, works):
        async def check(number: int, context) -> int:
            calls.append((number, context.idempotency_key))
            return number if works else 2 // (number - 2)

        return line(mapping("split", lambda n: [1, 2, 3]), bind_map(bind_as_executor(check, id), map_id))

    def new():
        return second(version("all", "verify", True), renamed={"each": "all", "each/check": "all/verify"})

    await deploys.start(lambda: version("each", "check", False), 7)
    assert await deploys.retry(new) == [[-2, 2, 2]]
    assert sorted(number for number, _ in calls) == [1, 2, 2, 3]
    assert len(set(calls)) == 3


async def test_a_new_executor_with_an_old_name_has_keys_of_its_own(deploys):
    async def key(message, context):
        return context.idempotency_key

    def new():
        start, both = mapping("start"), [node(id, key, accepts=bool) for id in ("settle", "pay")]
        builder = WorkflowBuilder(start).add_edge(start, port := ask()).add_fan_out_edge(port, both)
        return second(builder.with_output_from(both), renamed={"pay": "settle"})

    await deploys.start(lambda: line(mapping("start"), ask(), node("pay", key)), 7)
    async with deploys.attach(new) as session:
        await session.answer(7, True)
        assert len(set(session.outputs)) == 2


async def test_an_older_version_s_checkpoint_can_be_resumed_and_restored(deploys):
    def new():
        return second(approving("approval", "log"), renamed={"ask": "approval", "done": "log"})

    pause = (await deploys.start(approving, 7)).run.pause_checkpoint
    async with deploys.open(new, "resume_streaming", pause) as session:
        await session.answer(7, True)
        await session.restore(pause)
        await session.answer(7, False)
        assert session.outputs == [[True], [False]]


def team(refunds, *names):
    def refund(cents: int) -> str:
        """Pay money back."""
        refunds.append(cents)
        return "done"

    def billing(prompt):
        return (
            f"Refunded, as you asked: {prompt[0].text}" if refunds else ScriptedChatClient.call("refund", {"cents": 9})
        )

    triage = ScriptedChatClient(lambda prompt: ScriptedChatClient.call("handoff_to_1")).as_ai_agent(name="triage")
    tools = [ApprovalRequiredAIFunction(refund)]
    others = [ScriptedChatClient(billing).as_ai_agent(name=name, tools=tools) for name in names]
    return HandoffWorkflowBuilder(triage).with_handoffs(triage, others)


@pytest.mark.parametrize("name", ["billing", "accounts"])
async def test_a_handoff_team_that_gains_a_member_keeps_its_conversation_and_its_approval(deploys, name):
    refunds = []
    async with deploys.open(lambda: team(refunds, "billing"), "run_streaming", "My money back.", "s") as session:
        await session.send(TurnToken())
        (request,) = session.run.pending_requests
    async with deploys.attach(lambda: second(team(refunds, name, "legal"), renamed={"billing": name})) as session:
        await session.run.send_response(request.create_response(request.data.create_response(True)))
        await session.watch()
        conversation = [each for each in session.outputs if isinstance(each, list)][-1]
    assert refunds == [9]
    assert (conversation[0].text, conversation[-1].text) == ("My money back.", "Refunded, as you asked: My money back.")
