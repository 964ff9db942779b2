"""What only durable environments do: workers of several versions, stored results, and `migrate`."""

import anyio
import pytest

from agent_workflows import (
    CheckpointMismatchError,
    ConfigurationError,
    WorkflowBuilder,
    WorkflowWarningEvent,
    open_environment,
)
from agent_workflows.durable import MigrationResult, SessionBusyError, SessionStatus
from tests.durable.flows import history, outputs
from tests.engine.parts import fork, line, mapping, node, of_type
from tests.migration.parts import built, redirect, second, tagging
from tests.migration.test_losses import ask
from tests.sessions.parts import at_rest


def opened(url, *builders, worker=True):
    return open_environment(url, [lambda each=each: built(each) for each in builders], worker=worker)


async def until(environment, condition, session_id="s"):
    with anyio.fail_after(60):
        while not condition(session := await environment.get_session(session_id)):
            await anyio.sleep(0.01)
    return session


def first():
    return line(mapping("start"), ask(), tagging("pay"))


def renamed():
    return second(
        line(mapping("start"), ask("approval"), tagging("settle")), renamed={"ask": "approval", "pay": "settle"}
    )


async def pause(url, *session_ids, owner=None):
    async with opened(url, first) as root:
        environment = root.for_owner(owner) if owner else root
        for session_id in session_ids:
            await (await environment.run(built(first), 7, session_id)).aclose()


async def approve(environment, builder):
    async with await environment.attach(built(builder), "s") as run:
        await run.send_response(run.pending_requests[0].create_response(True))


async def test_migrate_takes_the_older_sessions_of_its_owner_and_a_dry_run_stores_nothing(url):
    await pause(url, "a", "cancelled")
    await pause(url, "a", owner="other")
    async with opened(url, renamed, worker=False) as root:
        await root.cancel("cancelled")
        await root.submit(built(renamed), "new", messages=[7])
        before = await root.list_sessions(all_owners=True)
        both = [MigrationResult("a", None, 1, None), MigrationResult("a", "other", 1, None)]
        assert await root.migrate(built(renamed), dry_run=True, all_owners=True) == both
        assert await root.list_sessions(all_owners=True) == before
        with pytest.raises(ConfigurationError):
            await root.for_owner("other").migrate(built(renamed), all_owners=True)

        assert await root.for_owner("other").migrate(built(renamed)) == both[1:]
        assert (await root.get_session("a")).workflow_version == 1
        assert [each.owner for each in await root.list_requests(all_owners=True, port_id="approval")] == ["other"]
        assert await root.migrate(built(renamed), all_owners=True) == both[:1]
        assert await root.migrate(built(renamed), all_owners=True) == []
        assert of_type(await history(root, "a"), WorkflowWarningEvent) == []


async def test_an_old_worker_leaves_a_migrated_session_for_a_new_one(url):
    await pause(url, "s")
    async with opened(url, first) as old, opened(url, renamed, worker=False) as caller:
        await caller.migrate(built(renamed))
        await approve(caller, renamed)
        await (await old.run(built(first), 7, "later")).aclose()
        assert (await caller.get_session("s")).status is SessionStatus.RUNNING
        async with opened(url, renamed) as new:
            await at_rest(new, "s")
            assert outputs(await history(new, "s")) == ["settle: True"]


async def test_a_refused_session_waits_with_its_input_and_the_reason_until_code_comes_that_fits(url):
    def broken():
        return second(line(mapping("start"), ask("approval"), tagging("settle")))

    await pause(url, "s")
    async with opened(url, broken) as environment:
        await approve(environment, broken)
        session = await until(environment, lambda session: "no place" in " ".join(session.explanation))
        assert (session.status, session.workflow_version) == (SessionStatus.RUNNING, 1)
        assert "The accepted answer to request" in session.explanation[0]
        await (await environment.run(built(broken), 7, "later")).aclose()
        assert (await environment.get_session("s")).last_sequence_number == session.last_sequence_number
    async with opened(url, renamed) as environment:
        assert (await at_rest(environment, "s")).explanation == ()
        assert outputs(await history(environment, "s")) == ["settle: True"]


async def test_a_refused_session_goes_on_in_its_own_version_until_it_fits(url):
    def old():
        return line(ask(), mapping("text", str, accepts=bool), tagging("old"))

    def new():
        return second(line(mapping("text", str), tagging("old"), tagging("new")))

    async with opened(url, old) as environment:
        await (await environment.run(built(old), 7, "s")).aclose()
    async with opened(url, old, new) as environment:
        await approve(environment, old)
        assert (await at_rest(environment, "s")).workflow_version == 2
        assert outputs(await history(environment, "s")) == ["new: old: True"]


def siblings(calls, left, right, works):
    async def finish(message, context):
        calls.append(context.idempotency_key)
        (await context.read_or_init_state("seen", list)).append(message)
        await context.queue_state_update("total", message, "books")
        await context.set_timer("later", "late", 3600)
        return message

    async def fail(message, context):
        calls.append(context.idempotency_key)
        await anyio.sleep(0.05)
        return [message, await context.read_state("total", "books")] if works else 1 / 0

    finished, port = node(left, finish), ask(f"after {left}")
    return fork(finished, node(right, fail), ask(f"beside {left}")).add_edge(finished, port)


async def test_a_failed_step_migrates_with_its_stored_results_and_repeats_nothing_that_finished(url):
    calls = []

    def new():
        names = {"a": "b", "b": "a", "after a": "after b", "beside a": "beside b"}
        return second(siblings(calls, "b", "a", True), renamed=names)

    async with opened(url, lambda: siblings(calls, "a", "b", False)) as environment:
        await (await environment.run(built(lambda: siblings(calls, "a", "b", False)), 7, "s")).aclose()
    async with opened(url, new) as environment:
        assert [each.error for each in await environment.migrate(built(new))] == [None]
        assert (await environment.get_session("s")).status is SessionStatus.FAILED
        await environment.retry("s")
        view = await environment.checkpoint_manager.view((await at_rest(environment, "s")).head)
        assert outputs(await history(environment, "s")) == [7, [7, None]]
        inbox = await environment.list_requests()
    assert (len(calls), len(set(calls))) == (3, 2)
    assert (view.state, view.shared_state) == ({"b": {"seen": [7]}}, {"books": {"total": 7}})
    assert [each["executor"] for each in view.timers] == ["b"]
    assert [each.request.port_info.port_id for each in inbox] == ["beside b", "after b"]


async def test_an_edit_of_a_failed_step_cannot_touch_what_finished(url):
    calls = []

    def flow():
        return siblings(calls, "a", "b", False)

    def move_to_the_finished(draft):
        assert [each.target_id for each in draft.messages] == ["b"]
        draft.messages[0].target_id, draft.messages[0].data = "a", 8

    async with opened(url, flow) as environment:
        await (await environment.run(built(flow), 7, "s")).aclose()
        with pytest.raises(CheckpointMismatchError, match="changes 'total', which 'a' has written"):
            await environment.edit(built(flow), "s", lambda draft: draft.shared_state("books").update(total=1))
        await environment.edit(built(flow), "s", move_to_the_finished)
        assert (await environment.get_session("s")).status is SessionStatus.FAILED
        await environment.retry("s")
        await at_rest(environment, "s")
        assert outputs(await history(environment, "s")) == [7, 8]
    assert (len(calls), len(set(calls))) == (3, 2)


async def test_what_a_finished_delivery_sent_needs_a_place(url):
    def version(*between):
        done = mapping("done")
        return fork(done, mapping("broken", lambda message: 1 / 0)).add_chain(done, [*between, tagging("pay")])

    async with opened(url, version) as environment:
        await (await environment.run(built(version), 7, "s")).aclose()

    def new():
        return second(version(ask()), edit=redirect("pay", "ask"))

    async with opened(url, new, worker=False) as environment:
        (result,) = await environment.migrate(built(new))
    assert "A finished delivery's message from 'done' to 'pay', a int, has no place" in str(result.error)


async def test_the_first_message_of_a_session_without_a_checkpoint_is_corrected(url):
    def flow():
        return line(mapping("divide", lambda number: 6 // number))

    def correct(draft):
        draft.messages[0].data = 2

    async with opened(url, flow) as environment:
        await (await environment.run(built(flow), 0, "s")).aclose()
        await environment.edit(built(flow), "s", correct)
        await environment.retry("s")
        await at_rest(environment, "s")
        assert outputs(await history(environment, "s")) == [3]


async def test_migrate_takes_a_session_from_a_worker_that_does_not_come_to_rest_and_edit_does_not(url):
    def looping(id, rests):
        async def count(number, context):
            return await (context.yield_output(number) if rests else context.send_message(number + 1))

        executor = node(id, count)
        return WorkflowBuilder(executor).add_edge(executor, executor).with_output_from(executor)

    def old():
        return looping("a", False)

    def new():
        return second(looping("b", True), renamed={"a": "b"})

    async with opened(url, old) as environment, opened(url, new, worker=False) as caller:
        await environment.submit(built(old), "s", messages=[0])
        await until(environment, lambda session: session.head)
        with pytest.raises(SessionBusyError):
            await environment.edit(built(old), "s", lambda draft: None)
        assert await caller.migrate(built(new)) == [MigrationResult("s", None, 1, None)]
    async with opened(url, new) as environment:
        await at_rest(environment, "s")
        assert len(outputs(await history(environment, "s"))) == 1
