"""A migration that would lose something is refused by name, and the stored session stays as it was."""

import threading

import pytest

from agent_workflows import (
    CheckpointMismatchError,
    CheckpointSerializationError,
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    bind_map,
)
from tests.engine.parts import line, mapping, node
from tests.migration.parts import built, halting, redirect, remembering, second, tagging
from tests.sessions.parts import DAY


def ask(id="ask", response=bool, **options):
    return RequestPort.create(int, response, id, **options)


def waiting_for_pay():
    return line(halting("check"), tagging("pay"))


def with_a_limit():
    check, pay, port = halting("check"), tagging("pay"), ask()
    return WorkflowBuilder(check).add_edge(check, pay, lambda n: n < 5).add_edge(check, port, lambda n: n >= 5)


def sleeper(id, accepts=int | str):
    async def handler(message, context):
        return message if isinstance(message, str) else await context.set_timer("nap", "awake", DAY)

    return node(id, handler, accepts=accepts)


def joining(*ids, barrier=True):
    start, join, port = mapping("start"), mapping("join", accepts=int | bool), ask()
    sources = [*map(mapping, ids), port]
    builder = WorkflowBuilder(start).add_fan_out_edge(start, sources).with_output_from(join)
    return builder.add_fan_in_barrier_edge(sources, join) if barrier else builder.add_edge(port, join)


def spread(target):
    return line(mapping("split", lambda n: [n, n]), bind_map(target, "each"))


async def share(message, context):
    await context.queue_state_update("total", message, "books")
    return message


LOSSES = {
    "message without a target": (
        waiting_for_pay,
        lambda: line(halting("check"), tagging("settle")),
        "The message from 'check' to 'pay', a int, has no place: there is no executor 'pay'.",
    ),
    "message that would slip past an approval": (
        waiting_for_pay,
        lambda: line(halting("check"), ask(), tagging("pay")),
        "The message from 'check' to 'pay', a int, has no place: its edge is gone.",
    ),
    "message that would slip past a condition": (waiting_for_pay, with_a_limit, "its edge turns it away"),
    "message without a handler": (
        waiting_for_pay,
        lambda: line(halting("check"), tagging("pay", accepts=str)),
        "'pay' has no handler for it",
    ),
    "request without a port": (
        lambda: line(mapping("start"), ask()),
        lambda: line(mapping("start"), ask("other")),
        "of port 'ask' has no place: there is no executor or port 'ask'",
    ),
    "request of another type": (
        lambda: line(mapping("start"), ask()),
        lambda: line(mapping("start"), RequestPort.create(str, bool, "ask")),
        "the port now asks with a str, not a int",
    ),
    "deadline without a handler": (
        lambda: line(ask(timeout=DAY), mapping("done", accepts=bool | RequestTimedOut)),
        lambda: line(ask(), mapping("done", accepts=bool)),
        "no handler takes its RequestTimedOut",
    ),
    "timer without an executor": (
        lambda: line(sleeper("a")),
        lambda: line(sleeper("b")),
        "Timer 'nap' of 'a', a str, has no place: there is no executor 'a'",
    ),
    "timer without a handler": (lambda: line(sleeper("a")), lambda: line(sleeper("a", int)), "Timer 'nap' of 'a'"),
    "barrier that is gone": (
        lambda: joining("a"),
        lambda: joining("a", barrier=False),
        "The partly full barrier before 'join' has no place: it is gone",
    ),
    "barrier without that source": (lambda: joining("a"), lambda: joining("b"), "no barrier there takes 'a'"),
    "state": (
        lambda: line(remembering("a")),
        lambda: line(remembering("b")),
        "The state of 'a' ('seen') has no place: that executor is not in the graph, nor in the migration's removed",
    ),
    "state of a sub-workflow": (
        lambda: line(line(node("a", share)).build().bind_as_executor("child")),
        lambda: line(node("child", share)),
        "The state in scope 'books' of 'child' ('total') has no place",
    ),
    "failed item that a retry would take past an approval": (
        lambda: spread(line(mapping("check"), mapping("pay", lambda n: 1 / 0)).build()),
        lambda: spread(line(mapping("check"), ask(), mapping("pay")).build()),
        "The message from 'each/check' to 'each/pay', a int, has no place: its edge is gone",
    ),
    "list of a map": (
        lambda: spread(ask()),
        lambda: line(mapping("split"), line(ask()).build().bind_as_executor("each")),
        "open list of map 'each' has no place",
    ),
}


@pytest.mark.every_case
@pytest.mark.parametrize("loss", LOSSES)
async def test_a_loss_is_refused_by_name(deploys, loss):
    old, new, words = LOSSES[loss]
    await deploys.start(old, 7)
    refusal = await deploys.refusal(lambda: second(new()))
    assert "cannot go from version 1 to 2" in refusal
    assert words in refusal


async def test_an_accepted_answer_needs_a_place(deploys):
    def old():
        return line(mapping("start"), ask())

    await deploys.start(old, 7)
    async with deploys.environment(old, worker=False) as environment:
        run = await environment.attach(built(old), "s")
        await run.send_response(run.pending_requests[0].create_response(True))
        await run.aclose()
    refusal = await deploys.refusal(lambda: second(line(mapping("start"), ask(response=str))))
    assert "The accepted answer to request" in refusal
    assert "port 'ask' now takes a str, not a bool" in refusal
    refusal = await deploys.refusal(lambda: second(line(mapping("start")), edit=lambda draft: draft.requests.clear()))
    assert "The accepted answer to request" in refusal


async def test_renames_do_not_mix_the_state_of_two_executors(deploys):
    await deploys.start(lambda: line(remembering("a"), remembering("b")), 7)
    refusal = await deploys.refusal(lambda: second(line(remembering("b")), renamed={"a": "b"}))
    assert "The renames give two executors the id 'b'" in refusal


async def test_a_redirected_message_does_not_slip_past_the_approval_of_a_later_version(deploys):
    def third():
        builder = line(halting("check"), ask(), tagging("settle")).with_version(3)
        return builder.with_migration(1, edit=redirect("pay", "settle")).with_migration(2)

    await deploys.start(waiting_for_pay, 7)
    assert "to 'settle', a int, has no place: its edge is gone" in await deploys.refusal(third)


async def test_a_migration_whose_edit_raises_is_refused(deploys):
    def edit(draft):
        draft.messages.clear()
        raise KeyError("rate")

    await deploys.start(waiting_for_pay, 7)
    refusal = await deploys.refusal(lambda: second(waiting_for_pay(), edit=edit))
    assert "The edit from version 1 raised KeyError: 'rate'" in refusal


async def test_a_migration_that_makes_an_unsavable_value_is_refused(deploys):
    def edit(draft):
        draft.state("pay")["lock"] = threading.Lock()

    await deploys.start(waiting_for_pay, 7)
    refusal = await deploys.refusal(lambda: second(waiting_for_pay(), edit=edit))
    assert "Cannot save state key 'lock' of executor 'pay'" in refusal


async def test_a_gap_in_the_chain_and_older_code_are_refused(deploys):
    await deploys.start(lambda: waiting_for_pay().with_version(2), 7)
    assert "Add with_migration(2)" in await deploys.refusal(lambda: waiting_for_pay().with_version(4).with_migration(3))
    async with deploys.unchanged(), deploys.environment(waiting_for_pay, worker=False) as environment:
        with pytest.raises(CheckpointMismatchError, match="version 2 of its workflow, and this is version 1"):
            await environment.attach(built(waiting_for_pay), "s")


async def test_a_mismatch_gives_the_call_that_covers_it(deploys):
    await deploys.start(lambda: line(mapping("start"), ask("old"), mapping("done")), 7)

    def new():
        return line(mapping("start"), ask("new"))

    async with deploys.environment(new, worker=False) as environment:
        with pytest.raises(CheckpointMismatchError) as raised:
            await environment.attach(built(new), "s")
    assert "with_version(2).with_migration(1, renamed={'old': 'new'}, removed=['done'])" in str(raised.value)
    async with deploys.attach(lambda: second(new(), renamed={"old": "new"}, removed=["done"])) as session:
        assert session.questions == [7]


@pytest.mark.parametrize(
    ("edit", "error", "words"),
    [
        (lambda draft: (draft.messages.clear(), 1 / 0), ZeroDivisionError, "division"),
        (lambda draft: draft.state("pay").update(x=threading.Lock()), CheckpointSerializationError, "state key 'x'"),
        (lambda draft: draft.state("typo").update(x=1), CheckpointMismatchError, "state of 'typo'"),
        (lambda draft: draft.fields("pay").update(x=1), CheckpointMismatchError, "not among its saved_fields"),
        (lambda draft: draft.send(1, "typo"), CheckpointMismatchError, "there is no executor 'typo'"),
        (lambda draft: draft.set_timer("t", 1, DAY, "typo"), CheckpointMismatchError, "Timer 't' of 'typo'"),
        (lambda draft: draft.barriers.update(pay={"check": [1]}), CheckpointMismatchError, "barrier before 'pay'"),
        (lambda draft: draft.messages.extend(list(draft.messages)), ValueError, "one message twice"),
        (lambda draft: draft.messages.append(1), ValueError, "call draft.send"),
        (lambda draft: draft.attributes.update(x=[]), ValueError, "Attribute 'x'"),
        (lambda draft: draft.attributes.update({str(n): n for n in range(101)}), ValueError, "100 attributes"),
        (lambda draft: draft.requests.update(x=1), ValueError, "adds the request 'x'"),
    ],
)
async def test_a_bad_edit_changes_nothing(deploys, edit, error, words):
    await deploys.start(waiting_for_pay, 7)
    async with deploys.unchanged():
        with pytest.raises(error, match=words):
            await deploys.edit(waiting_for_pay, edit)
    assert await deploys.go_on(waiting_for_pay) == ["pay: 7"]
