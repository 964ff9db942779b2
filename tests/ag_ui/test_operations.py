"""Threads that an operator, a deployment or the store has interfered with."""

import contextlib
import json
import sqlite3
from pathlib import Path

from agent_workflows import (
    CheckpointInfo,
    Executor,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEvent,
    sends_message,
    yields_output,
)
from tests.ag_ui import flows
from tests.ag_ui.runs import NO, YES, payments, said, unique, user

FIXTURE = Path(__file__).with_name("format-1.sql")


async def settle(site, build):
    async with await site.environment.attach(build(), "t") as run:
        async for _ in run.watch_stream(block_on_pending_request=False):
            pass


async def test_a_pause_that_the_database_refuses_is_an_error_and_the_old_checkpoint_is_not_offered(serve, tmp_path):
    async with serve(flows.again) as site:
        pause = await site.run("well?")
        with contextlib.closing(sqlite3.connect(tmp_path / "runs.db", timeout=60)) as database:
            refuse = "SELECT RAISE(ABORT, 'full')"
            database.execute(f"CREATE TRIGGER full BEFORE INSERT ON agent_workflows_checkpoints BEGIN {refuse}; END")
        streams = [await site.run(**pause.answer("no")), await site.run()]
    assert [each.ending for each in streams] == ["WORKFLOW_FAILED"] * 2
    assert pause.checkpoint_id not in json.dumps([each.events for each in streams])


async def test_after_a_retry_the_same_resume_gives_the_new_ending(serve):
    item = unique("broken")
    async with serve(flows.expense) as site:
        answer = (await site.run(item)).answer(YES)
        assert (await site.run(**answer)).ending == "WORKFLOW_FAILED"
        flows.shared_file(item).touch()
        await site.environment.retry("t")
        repeat = await site.run(**answer)
    assert (repeat.ending, repeat.text, payments(item)) == ("success", f"paid {item}", 1)


async def test_a_new_message_leaves_a_failed_thread_for_an_operator_to_retry(serve):
    item = unique("broken")
    async with serve(flows.expense) as site:
        await site.run(**(await site.run(item)).answer(YES))
        for refused in (await site.run("did it work?"), await site.run(forwardedProps={"input": "lunch"})):
            assert refused.ending == "THREAD_FAILED"
        flows.shared_file(item).touch()
        await site.environment.retry("t")
        assert ((await site.run()).ending, payments(item)) == ("success", 1)


async def test_a_failed_thread_that_an_operator_cancelled_starts_again(serve):
    async with serve(flows.expense) as site:
        await site.run("unsavable")
        await site.environment.cancel("t")
        assert (await site.run("lunch")).ending == "interrupt"


async def test_an_old_tab_does_not_answer_the_question_that_followed_an_operators_answer(serve):
    history = [user("well?")]
    async with serve(flows.again, include_events=[WorkflowEvent]) as site:
        old = await site.run(messages=history)
        async with await site.environment.attach(flows.again(), "t") as run:
            await site.environment.submit(flows.again(), "t", responses=[run.pending_requests[0].create_response("no")])
        await settle(site, flows.again)
        assert (
            await site.run(messages=history, **old.answer("done", pinned=False))
        ).ending == "WORKFLOW_RESUME_INVALID"
        new = await site.run()
        assert (await site.run(messages=new.messages, **new.answer("done", pinned=False))).ending == "success"


async def test_all_events_can_be_sent_but_not_those_that_mark_input(serve):
    async with serve(flows.expense, include_events=[WorkflowEvent]) as site:
        answer = (await site.run("lunch")).answer(NO)
        await site.run(**answer)
        await site.environment.submit(flows.expense(), "t", messages=["dinner"])
        names = (await site.run(**answer)).all("CUSTOM", "name")
    assert "RequestInfoEvent" in names
    assert {"InputSubmittedEvent", "AgUiRequestEvent", "workflow_warning"}.isdisjoint(names)


async def test_typed_input_whose_record_was_pruned_does_not_run_again(serve):
    props = {"forwardedProps": {"input": unique()}}
    async with serve(flows.expense) as site:
        await site.run(**(await site.run(**props)).answer(YES))
        assert await site.environment.checkpoint_manager.prune("t", keep_last=1)
        kept = (await site.run()).messages
        assert [(await site.run(messages=each, **props)).ending for each in ([], kept)] == ["THREAD_PRUNED"] * 2
        assert (await site.run(messages=[*kept, user("once more")], **props)).ending == "interrupt"


async def test_a_thread_that_is_pruned_while_it_is_replayed_is_reported_as_gone(serve, monkeypatch):
    async with serve(flows.expense) as site:
        answer = (await site.run("lunch")).answer(NO)
        await site.run(**answer)
        read = site.environment.read_events

        async def prune_and_read(id, after):
            await site.environment.checkpoint_manager.prune(id, keep_last=1)
            return await read(id, after)

        await site.run("dinner")
        monkeypatch.setattr(site.environment, "read_events", prune_and_read)
        assert (await site.run(**answer)).ending == "THREAD_GONE"


async def test_a_thread_without_interrupts_is_loaded_and_replayed_without_its_checkpoints(serve, tmp_path):
    async with serve(flows.expense) as site:
        answer = (await site.run("lunch")).answer(NO)
        await site.run(**answer)
        with contextlib.closing(sqlite3.connect(tmp_path / "runs.db", timeout=60)) as database:
            database.execute("ALTER TABLE agent_workflows_checkpoints RENAME TO hidden")
        assert [each.last["result"] for each in (await site.run(), await site.run(**answer))] == ["rejected lunch"] * 2


async def test_a_restored_pause_is_offered_again_and_takes_a_new_answer(serve):
    item = unique()
    async with serve(flows.expense) as site:
        pause = await site.run(item)
        await site.run(**pause.answer(NO))
        await (await site.environment.resume(flows.expense(), CheckpointInfo("t", pause.checkpoint_id))).aclose()
        again = await site.run()
        assert again.interrupts == pause.interrupts
        assert [(await site.run(**again.answer(YES))).text for _ in range(2)] == [f"paid {item}"] * 2
    assert payments(item) == 1


async def test_an_interrupt_that_an_operator_answered_or_cancelled_is_no_longer_offered(serve):
    item = unique()
    async with serve(flows.expense) as site:
        pause = await site.run(item)
        async with await site.environment.attach(flows.expense(), "t") as run:
            await run.send_response(run.pending_requests[0].create_response(flows.Decision(False)))
        await settle(site, flows.expense)
        assert (await site.run(**pause.answer(YES))).ending == "WORKFLOW_RESUME_NOT_FOUND"
        assert said((await site.run()).messages) == [("user", item), ("assistant", f"rejected {item}")]
        pause = await site.run(item)
        await site.environment.cancel("t")
        assert (await site.run(**pause.answer(YES))).ending == "WORKFLOW_RESUME_NOT_FOUND"
        assert ((await site.run()).ending, payments(item)) == ("cancelled", 0)


async def test_an_old_ending_does_not_pass_for_the_answer_to_a_new_question_of_the_same_id(serve):
    async with serve(flows.again) as site:
        await site.run(**(await site.run("first")).answer("done", pinned=False))
        pause = await site.run("second")
        refused = await site.run(**pause.answer("done", pinned=False))
        assert (refused.ending, "checkpoint_id" in refused.last["message"]) == ("WORKFLOW_RESUME_INVALID", True)
        assert (await site.run(**pause.answer("done"))).ending == "success"


async def test_a_pruned_thread_goes_on_and_never_runs_an_old_message_again(serve):
    item = unique()
    history = [user(item)]
    async with serve(flows.expense) as site:
        pause = await site.run(messages=history)
        assert await site.environment.checkpoint_manager.prune("t", keep_last=1)
        assert (await site.run(messages=history)).interrupts == pause.interrupts
        assert (await site.run(messages=history, **pause.answer(YES))).ending == "success"
        assert await site.environment.checkpoint_manager.prune("t", keep_last=1)
        assert (await site.run(**pause.answer(YES))).ending == "WORKFLOW_RESUME_NOT_FOUND"
        refused = await site.run(messages=history)
        assert refused.ending == "THREAD_PRUNED"
        assert [each["role"] for each in refused.messages] == ["system", "assistant"]
        assert (await site.run(messages=[*refused.messages, user("lunch")])).ending == "interrupt"
    assert payments(item) == 1


async def test_a_deleted_thread_is_as_new(serve):
    async with serve(flows.group) as site:
        first = await site.run("one")
        await site.environment.checkpoint_manager.delete_session("t")
        assert (await site.run()).messages == []
        second = await site.run("two")
        assert said((await site.run()).messages)[0] == ("user", "two")
    assert set(first.all("TEXT_MESSAGE_START", "messageId")).isdisjoint(second.all("TEXT_MESSAGE_START", "messageId"))


@sends_message(str)
class Brake(Executor[str]):
    async def handle(self, text: str, context: WorkflowContext) -> None:
        await context.send_message(text)
        if text == "halt":
            await context.request_halt()


@yields_output(str)
class Echo(Executor[str]):
    async def handle(self, text: str, context: WorkflowContext) -> None:
        await context.yield_output(f"<{text}>")


def halting():
    brake, echo = Brake("brake"), Echo("echo")
    return WorkflowBuilder(brake).add_edge(brake, echo).with_output_from(echo).build()


async def test_a_halt_ends_the_run_and_only_a_new_message_goes_on(serve):
    async with serve(halting) as site:
        for stream in (await site.run("halt"), await site.run(), await site.run()):
            assert (stream.ending, stream.text, stream.all("CUSTOM", "name")) == ("success", "", ["workflow_halted"])
        assert (await site.run("go")).text == "<halt><go>"


async def test_a_thread_of_another_workflow_or_graph_is_refused_and_left_as_it_is(serve):
    def changed():
        return WorkflowBuilder(Echo("echo")).with_name("expense").build()

    async with serve(flows.expense) as site:
        pause = await site.run("lunch")
    for build, code in ((halting, "THREAD_OF_OTHER_WORKFLOW"), (changed, "WORKFLOW_CHANGED")):
        async with serve(build) as site:
            assert [(await site.run()).ending, (await site.run(**pause.answer(NO))).ending] == [code, code]
    async with serve(flows.expense) as site:
        assert (await site.run(**pause.answer(NO))).text == "rejected lunch"


async def test_a_long_thread_is_read_once_and_a_new_worker_makes_the_same_of_it(serve, monkeypatch):
    async with serve(halting) as site:
        for number in range(30):
            await site.run(str(number))
        end, reads, read = (
            (await site.environment.get_session("t")).last_sequence_number,
            [],
            site.environment.read_events,
        )
        monkeypatch.setattr(site.environment, "read_events", lambda id, after: reads.append(after) or read(id, after))
        await site.run("last")
        assert min(reads) == end
        warm = await site.run(runId="r")
    async with serve(halting) as site:
        assert ((await site.run(runId="r")).events, len(warm.messages)) == (warm.events, 62)


async def test_a_thread_that_the_first_release_stored_still_replays_and_resumes(serve, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        database.executescript(FIXTURE.read_text(encoding="utf-8"))
    async with serve(flows.again) as site:
        pause = await site.run()
        assert said(pause.messages) == [
            ("user", "first"),
            ("user", "second"),
            ("user", "no"),
            ("assistant", "heard no"),
        ]
        cancel = [{"interruptId": "q", "status": "cancelled"}]
        assert (await site.run(resume=cancel, runId="cancel")).ending == "cancelled"
        replay = await site.run(**pause.answer("no", pinned=False))
        assert (replay.text, replay.interrupts) == ("heard no", pause.interrupts)
        assert (await site.run(**pause.answer("done"))).ending == "success"
