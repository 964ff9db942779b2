import attrs
import pytest

from agent_workflows import (
    ExternalResponse,
    InvalidResponseError,
    RequestAlreadyAnsweredError,
    RequestInfoEvent,
    RequestPort,
    RunStatus,
    StaleCheckpointError,
    SuperStepStartedEvent,
    UnknownRequestError,
    WorkflowBuilder,
    WorkflowOutputEvent,
)
from tests.engine.parts import (
    asking,
    asking_twice,
    events_of,
    failure,
    line,
    mapping,
    of_type,
    outputs,
    own_port,
    requests,
    watch,
)


@pytest.mark.parametrize("build", [asking, own_port])
async def test_a_run_pauses_at_a_request_and_goes_on_with_its_answer(deploy, build):
    async with deploy(build) as environment, await environment.run(build(), "how many?") as run:
        (request,) = run.pending_requests
        assert requests(run.new_events) == [request]
        assert (request.try_get_data_as(str), request.try_get_data_as(int)) == ("how many?", None)
        assert await run.get_status() is RunStatus.PENDING_REQUESTS
        assert run.pause_checkpoint == run.last_checkpoint is not None
        await run.resume(request.create_response(3))
        assert outputs(run.new_events) == [3]
        assert (await run.get_status(), run.pending_requests, run.pause_checkpoint) == (RunStatus.IDLE, [], None)


async def test_a_request_can_be_answered_as_soon_as_it_is_seen(deploy):
    seen = []

    def on_event(event):
        seen.append(event)
        return event.request.create_response(1) if isinstance(event, RequestInfoEvent) else None

    async with deploy(asking_twice) as environment, await environment.run_streaming(asking_twice(), "q") as run:
        await run.run_to_completion(on_event)
    assert outputs(seen) == [1, 1]


async def test_an_external_call_brings_the_answer_back_to_its_source(deploy):
    def build():
        builder = WorkflowBuilder(mapping("source", accepts=str | int)).with_output_from("source")
        return builder.add_external_call(str, int, "source", "call").build()

    async with deploy(build) as environment, await environment.run(build(), "q") as run:
        await run.resume(run.pending_requests[0].create_response(1))
        assert outputs(run.outgoing_events) == ["q", 1]


@pytest.mark.parametrize("answer", [None, False, {}, 0, ""])
async def test_an_empty_answer_is_delivered(deploy, answer):
    def build():
        kinds = bool | dict | int | str | None
        return line(RequestPort.create(str, kinds, "ask"), mapping("done", lambda value: [value], kinds)).build()

    async with deploy(build) as environment, await environment.run(build(), "q") as run:
        await run.resume(run.pending_requests[0].create_response(answer))
        assert repr(outputs(run.outgoing_events)) == repr([[answer]])


async def test_answering_one_request_leaves_the_other_pending_at_a_new_pause(deploy):
    async with deploy(asking_twice) as environment, await environment.run(asking_twice(), "q") as run:
        (left, right), first_pause = run.pending_requests, run.pause_checkpoint
        await run.resume(right.create_response(2), at=first_pause)
        assert run.pending_requests == [left]
        assert run.pause_checkpoint not in (None, first_pause)
        with pytest.raises(StaleCheckpointError):
            await run.resume(left.create_response(1), at=first_pause)
        await run.resume(right.create_response(2), at=first_pause)
        await run.resume(left.create_response(1), at=run.pause_checkpoint)
        assert outputs(run.outgoing_events) == [2, 1]


async def test_answers_sent_together_are_delivered_in_one_superstep(deploy):
    async with deploy(asking_twice) as environment, await environment.run_streaming(asking_twice(), "q") as run:
        await watch(run)
        await run.send_responses([request.create_response(1) for request in run.pending_requests])
        assert run.pause_checkpoint is None
        events = await watch(run)
    assert (len(of_type(events, SuperStepStartedEvent)), outputs(events)) == (2, [1, 1])


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda good, other: attrs.evolve(other, request_id="unknown"), UnknownRequestError),
        (lambda good, other: attrs.evolve(other, data=True), InvalidResponseError),
        (lambda good, other: attrs.evolve(other, port_info=good.port_info), InvalidResponseError),
        (lambda good, other: attrs.evolve(good, data=9), RequestAlreadyAnsweredError),
        (lambda good, other: 2, InvalidResponseError),
    ],
)
async def test_one_bad_response_raises_and_none_is_recorded(deploy, spoil, error):
    async with deploy(asking_twice) as environment, await environment.run_streaming(asking_twice(), "q") as run:
        await watch(run)
        pending, pause = run.pending_requests, run.pause_checkpoint
        good, other = pending[0].create_response(1), pending[1].create_response(2)
        with pytest.raises(error):
            await run.send_responses([good, spoil(good, other)])
        assert (run.pending_requests, run.pause_checkpoint) == (pending, pause)
        await run.send_responses([pending[0].create_response(3), other], at=pause)
        assert outputs(await watch(run)) == [3, 2]


async def test_an_equal_answer_changes_nothing_and_a_different_one_raises_even_after_attaching(deploy):
    async with deploy(asking) as environment:
        async with await environment.run_streaming(asking(), "q") as run:
            (request,) = requests(await watch(run))
            await run.send_response(request.create_response(1))
            await run.send_response(request.create_response(1))
            assert outputs(await watch(run)) == [1]
        async with await environment.attach(asking(), run.session_id) as run:
            await run.send_response(request.create_response(1))
            with pytest.raises(RequestAlreadyAnsweredError):
                await run.send_response(request.create_response(2))
            assert of_type(await watch(run), SuperStepStartedEvent | WorkflowOutputEvent) == []


async def test_a_response_of_the_wrong_type_cannot_be_made(deploy):
    (request,) = requests(await events_of(deploy, asking, "q"))
    assert isinstance(request.create_response(1), ExternalResponse)
    with pytest.raises(InvalidResponseError, match="'ask' takes an answer of type int, not str"):
        request.create_response("one")


async def test_a_request_id_may_be_used_again_only_once_it_is_answered(deploy):
    async with deploy(own_port) as environment, await environment.run(own_port(), "first") as run:
        await run.resume(run.pending_requests[0].create_response(1))
        await run.resume("second")
        await run.resume(run.pending_requests[0].create_response(2))
        assert outputs(run.new_events) == [1, 2]
        await run.resume("third", "fourth")
        assert "'fixed', which is already pending" in failure(run.new_events)
