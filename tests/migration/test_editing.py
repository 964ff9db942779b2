"""An operator corrects a session by hand."""

import pytest

from agent_workflows import (
    CheckpointNotFoundError,
    ConfigurationError,
    Executor,
    RequestClosedError,
    RequestTimedOut,
    RunEndedError,
    StaleCheckpointError,
    bind_map,
)
from tests.engine.parts import fork, line, mapping, node
from tests.migration.parts import built, halting, remembering
from tests.migration.test_losses import ask, joining, sleeper, waiting_for_pay
from tests.sessions.parts import DAY, START


class Report(Executor[bool, tuple]):
    saved_fields = ("rate",)

    def __init__(self):
        super().__init__("report")
        self.rate = 1

    async def handle(self, message, context):
        return self.rate, await context.read_state("own"), await context.read_state("total", "books")


async def test_state_fields_and_attributes_are_set_and_the_history_shows_the_note(deploys):
    def flow():
        return line(line(ask(), Report()).build().bind_as_executor("child"))

    def edit(draft):
        draft.fields("child/report")["rate"] = 2
        draft.state("child/report")["own"] = 3
        draft.shared_state("child/books")["total"] = 4
        draft.attributes["corrected"] = True

    pause = (await deploys.start(flow, 7)).run.pause_checkpoint
    made = await deploys.edit(flow, edit, at=pause, note="Wrong rate.")
    view = (await deploys.history())[-1]
    assert (view.info, view.parent, view.note, view.attributes) == (made, pause, "Wrong rate.", {"corrected": True})
    async with deploys.unchanged():
        with pytest.raises(StaleCheckpointError):
            await deploys.edit(flow, edit, at=pause)
    async with deploys.attach(flow) as session:
        with pytest.raises(StaleCheckpointError):
            await session.answer(7, True, at=pause)
        await session.answer(7, True, at=made)
        assert session.outputs == [(2, 3, 4)]
    assert (await deploys.history())[-1].note is None


async def test_messages_keep_their_keys_whatever_is_removed_and_an_added_one_comes_after(deploys):
    keys = {}

    async def split(message, context):
        for each in (1, 2, 0):
            await context.send_message(each)

    async def pay(amount, context):
        keys[amount] = context.idempotency_key
        return 6 // amount

    def flow():
        return line(node("split", split), node("pay", pay))

    def edit(draft):
        del draft.messages[0]
        draft.messages[1].data = 3
        draft.send(6, "pay")

    await deploys.start(flow, 7)
    before = dict(keys)
    keys.clear()
    await deploys.edit(flow, edit)
    assert (await deploys.retry(flow))[-2:] == [2, 1]
    assert keys[3] == before[0]
    assert keys[2] == before[2]
    assert keys[6] not in before.values()


async def test_timers_are_moved_added_and_removed(deploys):
    def flow():
        return fork(sleeper("a"), line(sleeper("b")).build().bind_as_executor("child"))

    def edit(draft):
        assert {key: each.executor_id for key, each in draft.timers.items()} == {"nap": "a", "child/nap": "child/b"}
        draft.timers["nap"].due_at += 2 * DAY
        del draft.timers["child/nap"]
        draft.set_timer("call", "early", 2 * DAY, "child/b")

    await deploys.start(flow, 7)
    await deploys.edit(flow, edit)
    async with deploys.attach(flow) as session:
        assert [each.due_at - START for each in session.run.pending_timers] == [2 * DAY, 3 * DAY]
        await session.advance(3 * DAY)
        assert session.outputs == ["early", "awake"]


async def test_a_deadline_is_extended(deploys):
    def flow():
        return line(ask(timeout=DAY), mapping("done", lambda m: type(m).__name__, accepts=bool | RequestTimedOut))

    def extend(draft):
        for request in draft.requests.values():
            request.expires_at += DAY

    await deploys.start(flow, 7)
    await deploys.edit(flow, extend)
    async with deploys.attach(flow) as session:
        await session.advance(1.5 * DAY)
        assert [each.expires_at for each in session.run.pending_requests] == [START + 2 * DAY]
        await session.advance(DAY)
        assert session.outputs == ["RequestTimedOut"]


async def test_a_removed_request_is_withdrawn(deploys):
    def flow():
        return line(ask(), remembering("done"))

    (request,) = (await deploys.start(flow, 7)).run.pending_requests
    await deploys.edit(flow, lambda draft: draft.requests.clear())
    async with deploys.attach(flow) as session:
        assert session.questions == []
        with pytest.raises(RequestClosedError, match="withdrawn"):
            await session.run.send_response(request.create_response(True))


async def test_a_message_at_a_barrier_is_corrected(deploys):
    def flow():
        return joining("a")

    def edit(draft):
        assert draft.barriers == {"join": {"a": [7]}}
        draft.barriers["join"]["a"] = [8]

    await deploys.start(flow, 7)
    await deploys.edit(flow, edit)
    async with deploys.attach(flow) as session:
        await session.answer(7, True)
        assert session.outputs == [8, True]


async def test_only_a_session_that_the_owner_has_and_that_is_not_cancelled_is_edited(deploys):
    def flow():
        return line(halting("check"), ask())

    await deploys.start(flow, 7)
    async with deploys.environment(flow, worker=False) as environment:
        with pytest.raises(CheckpointNotFoundError):
            await environment.for_owner("other").edit(built(flow), "s", lambda draft: None)
        await environment.cancel("s")
        with pytest.raises(RunEndedError):
            await environment.edit(built(flow), "s", lambda draft: None)


async def test_an_edit_is_a_plain_function_and_a_note_is_text(deploys):
    async def later(draft):
        pass

    await deploys.start(waiting_for_pay, 7)
    for edit, note in [(later, None), (lambda draft: later(draft), None), (None, None), (lambda draft: None, 1)]:
        with pytest.raises(ConfigurationError):
            await deploys.edit(waiting_for_pay, edit, note=note)


async def test_the_message_that_an_item_failed_at_is_corrected(deploys):
    def flow():
        return line(mapping("split", lambda n: [n, 0]), bind_map(mapping("divide", lambda n: 6 // n), "each"))

    def correct(draft):
        (message,) = draft.messages
        assert (message.target_id, message.item_path) == ("each/divide", (1,))
        message.data = 3

    await deploys.start(flow, 6)
    await deploys.edit(flow, correct)
    assert await deploys.retry(flow) == [[1, 2]]
