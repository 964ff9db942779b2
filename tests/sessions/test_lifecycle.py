"""A session behaves the same in every environment, and a side effect happens only as the manual promises."""

import dataclasses

import anyio
import pytest

from agent_workflows import (
    CheckpointError,
    CheckpointInfo,
    CheckpointManager,
    CheckpointNotFoundError,
    CheckpointStore,
    InProcessExecution,
    InvalidResponseError,
    RequestPort,
    RunEndedError,
    RunStatus,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowValidationError,
    WorkflowWarning,
    bind_as_executor,
)
from agent_workflows.durable import SessionStatus
from tests.engine.parts import asking, line, mapping, node, outputs, outputs_of
from tests.environments import DURABLE, IN_PROCESS
from tests.sessions.parts import environment_of
from tests.sessions.random_graphs import Asker, World


def approval():
    return RequestPort.create(str, bool, "approval")


def paying(keys, fails_first=False):
    async def pay(message, context):
        keys.append(context.idempotency_key)
        if fails_first and len(keys) == 1:
            raise ConnectionError("The bank's reply was lost.")
        return message

    return node("pay", pay, accepts=str | bool)


@pytest.mark.parametrize("deploy", DURABLE, indirect=True)
async def test_a_worker_does_not_run_a_new_session_on_another_graph(stage):
    keys = []
    old = stage.placed(lambda: line(mapping("start"), paying(keys)))
    new = stage.placed(lambda: line(mapping("start"), approval(), paying(keys)))
    async with environment_of(stage.deploy, new, stage.clock, worker=False) as environment:
        await environment.submit(new(), "needs approval", messages=["invoice 7"])
    async with stage.deploy(old) as environment:
        # The worker takes the oldest session first, so it has met the other by the time that this one is done.
        await (await environment.run(old(), "invoice 8")).aclose()
        assert (await environment.get_session("needs approval")).status is not SessionStatus.IDLE
    assert len(keys) == 1


async def test_a_halt_ends_a_blocking_watch_when_only_a_request_is_left(deploy):
    def build():
        return line(Asker("ask", World(), halts=True)).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), "?") as run:
        with anyio.fail_after(30):
            await run.run_to_completion()
        assert (len(run.pending_requests), await run.get_status()) == (1, RunStatus.PENDING_REQUESTS)


async def test_resuming_a_failed_session_at_its_head_keeps_the_key(stage):
    keys = []

    def builder():
        return line(mapping("start"), paying(keys, fails_first=True))

    async with stage.start(builder, "invoice 7") as session:
        head = session.run.last_checkpoint
    for _ in range(2):
        async with stage.open(builder, "resume_streaming", head) as session:
            assert session.outputs == ["invoice 7"]
    failed, tried_again, gone_back = keys
    assert failed == tried_again != gone_back


async def test_a_cancelled_session_takes_no_answer_until_it_is_restored(stage):
    keys = []

    def builder():
        return line(approval(), paying(keys))

    async with stage.start(builder, "invoice 7") as session:
        pause, (request,) = session.run.pause_checkpoint, session.run.pending_requests
        await session.run.aclose()
        await session.environment.cancel("s")
    async with stage.attach(builder) as session:
        with pytest.raises(RunEndedError):
            await session.run.send_response(request.create_response(True))
        assert (keys, session.questions) == ([], [])
        await session.restore(pause)
        await session.answer("invoice 7", True)
        assert session.outputs == [True]


async def test_cancelling_a_session_reaches_a_run_that_is_open(stage):
    keys = []
    async with stage.start(lambda: line(approval(), paying(keys)), "invoice 7") as session:
        (request,) = session.run.pending_requests
        await session.environment.cancel("s")
        with pytest.raises((RunEndedError, CheckpointError)):
            await session.run.send_response(request.create_response(True))
        await session.watch()
    assert keys == []


async def test_nobody_cancels_a_missing_session_or_another_owners(deploy):
    async with deploy(asking) as environment:
        await (await environment.for_owner("alice").run(asking(), "?", "s")).aclose()
        for view in (environment, environment.for_owner("bob")):
            with pytest.raises(CheckpointNotFoundError):
                await view.cancel("s")


@pytest.mark.parametrize("deploy", IN_PROCESS, indirect=True)
async def test_a_first_superstep_that_was_cut_short_keeps_its_key(deploy):
    keys, caller = [], anyio.CancelScope()

    async def pay(message, context):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            caller.cancel()
            await anyio.sleep_forever()

    def build():
        return line(node("pay", pay)).build()

    with caller:
        await deploy().run(build(), "invoice 7", "s")
    assert caller.cancelled_caught
    async with await deploy().attach(build(), "s") as run:
        await run.run_to_completion()
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("deploy", IN_PROCESS, indirect=True)
async def test_running_a_paused_session_again_warns_and_pays_again(stage):
    keys = []

    def builder():
        return line(paying(keys), approval())

    await stage.events(builder, "invoice 7")
    with pytest.warns(WorkflowWarning, match="attach"):
        await stage.events(builder, "invoice 7")
    assert len(set(keys)) == 2


@pytest.mark.parametrize("deploy", DURABLE, indirect=True)
async def test_a_paused_session_whose_class_has_changed_stays_paused(stage):
    old = dataclasses.make_dataclass("Claim", [("cents", int)])
    new = dataclasses.make_dataclass("Claim", [("cents", int), ("currency", str)])
    old.__module__ = new.__module__ = __name__

    def keeping(kind):
        async def keep(claim, context):
            await context.queue_state_update("claim", claim)
            return "Go on?"

        return lambda: line(node("keep", keep, accepts=kind), approval(), mapping("done", accepts=bool))

    async def answer():
        async with stage.attach(keeping(new)) as session:
            await session.answer("Go on?", True)

    await stage.events(keeping(old), old(250))
    with pytest.raises(CheckpointError, match="currency"):
        await answer()
    async with stage.attach(keeping(old)) as session:
        assert (await session.environment.get_session("s")).status is SessionStatus.PAUSED
        await session.answer("Go on?", True)
        assert session.outputs == [True]


async def test_an_error_tells_two_classes_of_one_name_apart():
    wanted, given = (type("Decision", (), {"__module__": module}) for module in ("billing", "shipping"))
    async with await InProcessExecution.run(line(RequestPort.create(str, wanted, "approval")).build(), "Pay?") as run:
        with pytest.raises(InvalidResponseError, match=r"that of shipping, where that of billing is wanted"):
            run.pending_requests[0].create_response(given())


async def test_a_plain_function_with_an_optional_context_gets_the_context(deploy):
    def describe(message: str, context: WorkflowContext | None) -> bool:
        return isinstance(context, WorkflowContext)

    assert await outputs_of(deploy, lambda: line(bind_as_executor(describe, "describe")).build(), "hello") == [True]


class FlatStore(CheckpointStore):
    """Keeps no parents, as .NET's sample store does not, so its index is always the whole session."""

    def __init__(self):
        self._values = {}

    async def create_checkpoint(self, session_id, value, parent=None):
        info = CheckpointInfo(session_id, str(len(self._values)))
        self._values[info] = value
        return info

    async def retrieve_checkpoint(self, session_id, key):
        return self._values[key]

    async def retrieve_index(self, session_id, with_parent=None):
        return [info for info in self._values if info.session_id == session_id]


async def test_a_pause_can_be_answered_and_restored_over_a_store_that_ignores_parents():
    async with await InProcessExecution.run(asking(), "A number?", CheckpointManager.create_json(FlatStore())) as run:
        pause, (request,) = run.pause_checkpoint, run.pending_requests
        await run.resume(request.create_response(21))
        await run.restore(pause)
        await run.resume(request.create_response(42))
        assert outputs(run.outgoing_events) == [21, 42]


@pytest.mark.parametrize("predicate", [None, True, "yes"])
def test_a_switch_case_without_a_predicate_is_refused(predicate):
    source = mapping("source")
    with pytest.raises(WorkflowValidationError, match=r"predicate|condition must be a plain function"):
        WorkflowBuilder(source).add_switch(source, lambda switch: switch.add_case(predicate, mapping("target")))
