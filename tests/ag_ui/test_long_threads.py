"""Threads that last: deadlines, reminders, maps, and a deploy in between."""

import datetime as dt

import anyio
import pytest

from agent_workflows import (
    Executor,
    ExecutorOptions,
    ExternalRequest,
    ExternalResponse,
    RequestPort,
    RequestTimedOut,
    RetryPolicy,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    bind_map,
    message_handler,
    open_environment,
    sends_message,
    yields_output,
)
from agent_workflows.agents import AgentResponseUpdate, ChatClientError, ChatRole
from agent_workflows.testing import ManualClock
from tests.ag_ui.chat_page import FrontEnd
from tests.ag_ui.runs import CANCEL, said

DAY = dt.timedelta(days=1)


@sends_message(str)
@yields_output(str)
class Desk(Executor):
    """Asks the ports that its input names, has a reminder after a day, and asks the director at a deadline."""

    def __init__(self, id, on_reminder):
        super().__init__(id)
        self._on_reminder = on_reminder

    @message_handler
    async def open(self, ports: str, context: WorkflowContext) -> None:
        for port in {"manager", "auditor"} & set(ports.split()):
            await context.send_message("Pay?", port)
        if ports != "keep the timer":
            await context.set_timer("reminder", 1, DAY)

    @message_handler
    async def remind(self, count: int, context: WorkflowContext) -> None:
        await self._on_reminder(context)

    @message_handler
    async def escalate(self, timed_out: RequestTimedOut, context: WorkflowContext) -> None:
        await context.send_message("Pay after all?", "director")


async def say_reminder(context):
    await context.yield_output("Reminder.")


def approvals(on_reminder=say_reminder, payer="pay", version=1):
    async def pay(approved: bool) -> str:
        return f"{payer}: {approved}"

    def build():
        desk, settle = Desk("desk", on_reminder), bind_as_executor(pay, payer)
        manager = RequestPort.create(str, bool, "manager", timeout=3 * DAY)
        ports = [manager, *(RequestPort.create(str, bool, id) for id in ("auditor", "director"))]
        builder = WorkflowBuilder(desk).add_fan_out_edge(desk, ports).add_edge(manager, desk, condition=is_timeout)
        for port in ports:
            builder.add_edge(port, settle)
        if version == 2:
            builder.with_version(2).with_migration(1, renamed={"pay": payer})
        return builder.with_output_from(desk, settle).build()

    return build


def is_timeout(message: RequestTimedOut) -> bool:
    return True


@pytest.fixture
def clock(request):
    return ManualClock(dt.datetime(request.param, 1, 1, tzinfo=dt.UTC)) if hasattr(request, "param") else ManualClock()


@pytest.fixture
def serve_on_clock(serve, clock, tmp_path):
    def start(build, worker=True, **options):
        environment = open_environment(f"sqlite:///{tmp_path}/runs.db", [build], worker=worker, clock=clock)
        return serve(build, environment=environment, **options)

    return start


def ports_of(run):
    return sorted(each["metadata"]["agent_framework"]["source_executor_id"] for each in run.interrupts)


def answers(pause, pinned=True, **by_port):
    payloads = [by_port[each["metadata"]["agent_framework"]["source_executor_id"]] for each in pause.interrupts]
    return pause.answer(*payloads, pinned=pinned)


@pytest.mark.parametrize("pinned", [True, False])
async def test_an_interrupt_has_its_expiry_and_a_reminder_does_not_spoil_it(serve_on_clock, clock, pinned):
    async with serve_on_clock(approvals()) as site:
        pause = await site.run("manager")
        assert dt.datetime.fromisoformat(pause.interrupts[0]["expiresAt"]) == clock.now() + 3 * DAY
        await clock.advance(2 * DAY)
        assert (await site.run()).checkpoint_id != pause.checkpoint_id
        for _ in ("the answer", "its repeat"):
            done = await site.run(**pause.answer(True, pinned=pinned))
            assert (done.text, said(done.messages)[1:]) == ("pay: True", [("assistant", "Reminder."), ("user", "true")])


@pytest.mark.parametrize("pinned", [True, False])
async def test_an_answer_is_taken_while_a_reminder_is_being_handled(serve_on_clock, clock, pinned):
    began, may_end = anyio.Event(), anyio.Event()

    async def slowly(context):
        began.set()
        await may_end.wait()

    async def end_once_answered(environment):
        while await environment.list_requests():
            await anyio.sleep(0.01)
        may_end.set()

    async with serve_on_clock(approvals(slowly)) as site, anyio.create_task_group() as group:
        pause = await site.run("manager")
        group.start_soon(clock.advance, DAY)
        await began.wait()
        group.start_soon(end_once_answered, site.environment)
        assert (await site.run(**pause.answer(True, pinned=pinned))).text == "pay: True"


@pytest.mark.parametrize("noticed", [True, False], ids=["timed out", "no worker has noticed"])
async def test_a_late_resume_is_refused_by_its_own_code(serve_on_clock, clock, noticed):
    async with serve_on_clock(approvals()) as site:
        pause = await site.run("manager auditor")
    async with serve_on_clock(approvals(), worker=noticed) as site:
        await clock.advance(4 * DAY)
        for pinned in (True, False):
            assert (await site.run(**pause.answer(True, True, pinned=pinned))).ending == "WORKFLOW_RESUME_TOO_LATE"
        assert "auditor" in [each.request.port_info.port_id for each in await site.environment.list_requests()]


async def test_an_interrupt_is_cancelled_at_its_own_pause_after_a_reminder(serve_on_clock, clock):
    async with serve_on_clock(approvals()) as site:
        pause = await site.run("manager")
        await clock.advance(2 * DAY)
        assert (await site.run(**pause.answer(CANCEL))).ending == "cancelled"


async def test_a_reminder_does_not_spoil_a_question_whose_id_was_used_before(serve_on_clock, clock):
    @sends_message(ExternalRequest)
    async def ask(message: str | bool | int | ExternalResponse, context: WorkflowContext) -> None:
        if type(message) is not int:
            await context.send_message(ExternalRequest.create(port, "Again?", "same"))
            await context.set_timer("reminder", 1, DAY)

    port = RequestPort.create(str, bool, "person")

    def build():
        asker = bind_as_executor(ask, "ask")
        return WorkflowBuilder(asker).add_edge(asker, port).add_edge(port, asker).build()

    async with serve_on_clock(build) as site:
        page = FrontEnd(site)
        pause = await page.say("Go.")
        pause = await page.run(**pause.answer(True, pinned=False))
        await clock.advance(DAY)
        assert (await page.run(**pause.answer(False, pinned=False))).ending == "interrupt"
    assert page.shown() == ["Go.", "true", "false"]


async def test_a_withdrawn_interrupt_takes_no_answer(serve_on_clock, clock):
    async with serve_on_clock(approvals(lambda context: context.withdraw_requests("auditor"))) as site:
        pause = await site.run("auditor")
        await clock.advance(DAY)
        refused = await site.run(**pause.answer(True))
    assert (refused.ending, "was withdrawn" in refused.last["message"]) == ("WORKFLOW_RESUME_TOO_LATE", True)


@pytest.mark.parametrize("pinned", [True, False])
async def test_a_resume_need_cover_only_what_is_left_of_its_own_pause(serve_on_clock, clock, pinned):
    async with serve_on_clock(approvals()) as site:
        pause = await site.run("manager auditor")
        await clock.advance(4 * DAY)
        later = await site.run()
        only_director = answers(later, pinned, auditor=True, director="left out")
        only_director["resume"] = [
            {**each, "payload": True} for each in only_director["resume"] if each["payload"] != 1
        ]
        assert (await site.run(**only_director)).ending == "WORKFLOW_RESUME_MISSING_INTERRUPT"
        done = await site.run(**answers(pause, pinned, manager=CANCEL, auditor=True))
        assert (done.text, ports_of(done)) == ("pay: True", ["director"])


async def test_cancelling_an_expired_interrupt_leaves_its_escalation_open(serve_on_clock, clock):
    async with serve_on_clock(approvals()) as site:
        pause = await site.run("manager")
        await clock.advance(4 * DAY)
        assert ports_of(await site.run(**pause.answer(CANCEL))) == ["director"]


async def test_a_sleeping_thread_takes_a_message_and_shows_what_its_timer_said(serve_on_clock, clock):
    async with serve_on_clock(approvals()) as site:
        page = FrontEnd(site)
        for text in ("one", "two"):
            assert (await page.say(text)).ending == "success"
        await clock.advance(DAY)
        await page.say("three")
    assert page.shown() == ["one", "two", "Reminder.", "three"]


async def test_a_rewind_brings_back_no_timer_that_has_fired(serve, tmp_path):
    build, clock = approvals(), ManualClock(dt.datetime(2020, 1, 1, tzinfo=dt.UTC))
    environment = open_environment(f"sqlite:///{tmp_path}/runs.db", [build], clock=clock)
    async with serve(build, environment=environment, allow_rewind=True) as site:
        page = FrontEnd(site)
        for text in ("one", "two"):
            await page.say(text)
        await clock.advance(DAY)
        page.messages[-1]["content"] = "2"
        refused = await page.run()
    assert (refused.ending, "A timer fell due" in refused.last["message"]) == ("REWIND_REFUSED", True)


# Whether a timer may have fired is judged by the database's time, so these clocks start before it or after it.
@pytest.mark.parametrize("clock", [2020], indirect=True)
@pytest.mark.parametrize(("rewinds", "ending"), [(False, "success"), (True, "REWIND_REFUSED")])
async def test_a_timer_that_was_stopped_at_work_does_not_fire_again(serve_on_clock, clock, rewinds, ending):
    keys, paid = [], anyio.Event()

    async def pay_slowly(context):
        keys.append(context.idempotency_key)
        if not paid.is_set():
            paid.set()
            await anyio.sleep_forever()

    async with serve_on_clock(approvals(pay_slowly), allow_rewind=True) as site:
        page = FrontEnd(site)
        for text in ("one", "two"):
            await page.say(text)
        async with anyio.create_task_group() as group:
            group.start_soon(clock.advance, DAY)
            await paid.wait()
            assert (await page.run(forwardedProps={"cancel_run": True})).ending == "cancelled"
        assert (await (page.run() if rewinds else page.say("keep the timer"))).ending == ending
        await clock.advance(DAY / 2)
    assert len(keys) == 1


def pays_then_tells(keys, failures):
    async def pay(context):
        keys.append(context.idempotency_key)
        await context.send_message("Paid.")

    async def tell(text: str) -> None:
        if failures:
            raise failures.pop()

    def build():
        desk = Desk("desk", pay)
        return WorkflowBuilder(desk).add_edge(desk, bind_as_executor(tell, "manager")).build()

    return build


@pytest.mark.parametrize("clock", [2020], indirect=True)
async def test_a_timer_does_not_fire_again_because_a_model_call_failed_after_it(serve_on_clock, clock):
    keys, failures = [], [ChatClientError("Overloaded.", 503)]
    async with serve_on_clock(pays_then_tells(keys, failures)) as site:
        await site.run("one")
        await clock.advance(DAY)
        assert (await site.run("keep the timer")).ending == "success"
        await clock.advance(DAY / 2)
    assert (len(keys), failures) == (1, [])


@pytest.mark.parametrize("clock", [2999], indirect=True)
async def test_a_timer_that_is_not_due_outlasts_a_dropped_turn(serve_on_clock, clock):
    keys, failures = [], [ChatClientError("Too long.")] * 2
    async with serve_on_clock(pays_then_tells(keys, failures)) as site:
        endings = [(await site.run(text)).ending for text in ("one", "manager", "keep the timer")]
        await clock.advance(DAY)
    assert (endings, len(keys)) == (["success", "WORKFLOW_FAILED", "success"], 1)


@pytest.mark.parametrize("migrated_first", [False, True])
async def test_a_thread_goes_on_across_a_deploy(serve_on_clock, migrated_first):
    async with serve_on_clock(approvals()) as site:
        pause = await site.run("manager")
    new = approvals(payer="settle", version=2)
    async with serve_on_clock(new) as site:
        if migrated_first:
            assert [each.error for each in await site.environment.migrate(new())] == [None]
        assert [each["id"] for each in (await site.run()).interrupts] == [each["id"] for each in pause.interrupts]
        done = await site.run(**pause.answer(True))
        assert (done.text, said(done.messages)) == ("settle: True", [("user", "manager"), ("user", "true")])
        assert ports_of(await site.run("auditor")) == ["auditor"]
    async with serve_on_clock(approvals()) as site:
        assert (await site.run()).ending == "WORKFLOW_CHANGED"


async def test_a_retry_of_one_item_takes_back_only_what_that_item_said(serve):
    def build():
        spoke = {word: anyio.Event() for word in ("tea", "jam")}

        @yields_output(AgentResponseUpdate)
        async def speak(word: str, context: WorkflowContext) -> None:
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, f"{word} {context.attempt}"))
            spoke[word].set()
            for each in spoke.values():
                await each.wait()
            if word == "tea" and context.attempt == 1:
                raise ConnectionError

        async def split(text: str) -> list[str]:
            return text.split()

        retried = ExecutorOptions(retry=RetryPolicy(2, initial_delay=0))
        first, words = bind_as_executor(split, "split"), bind_map(bind_as_executor(speak, "speak", retried), "words")
        return WorkflowBuilder(first).add_edge(first, words).build()

    async with serve(build) as site:
        run = await site.run("tea jam")
        assert {"words.speak[0]", "words.speak[1]"} <= set(run.all("STEP_STARTED", "stepName"))
        assert sorted(text for _, text in said((await site.run()).messages)) == ["jam 1", "tea 2", "tea jam"]
