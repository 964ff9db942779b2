"""What could not be loaded is not saved."""

import collections
import dataclasses
import io
import threading

import pydantic
import pytest

from agent_workflows import (
    CheckpointLimitError,
    CheckpointManager,
    CheckpointSerializationError,
    Executor,
    InProcessExecution,
    RequestPort,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    message_handler,
)
from tests.checkpoints import values
from tests.checkpoints.flows import edit_json, errors, keeper, load, put, round_trip, save
from tests.checkpoints.values import Data, Frozen, allow


def unknown_class():
    return dataclasses.make_dataclass("Stranger", ["x"])(1)


def cycle():
    loop = []
    loop.append({"again": loop})
    return loop


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (threading.Lock, "with_types(lock, encode="),
        (io.StringIO, "with_types(StringIO, encode="),
        (lambda: lambda: 1, "Keep it out of state"),
        (lambda: ValueError("x"), "with_types(ValueError, encode="),
        (lambda: type("Text", (str,), {})("x"), "with_types(Text, encode="),
        (lambda: collections.defaultdict(lambda: 1), "default factory must be"),
        (unknown_class, "with_types(Stranger)"),
        (lambda: values.Box[bytes](item=b""), "with_types(Box[bytes])"),
        (cycle, "contains itself"),
        (lambda: SecretString("hunter2"), "Keep credentials out of state"),
        (lambda: pydantic.SecretStr("hunter2"), "Keep credentials out of state"),
        (lambda: pydantic.SecretBytes(b"hunter2"), "Keep credentials out of state"),
        (lambda: pydantic.Secret[str]("hunter2"), "Keep credentials out of state"),
    ],
)
async def test_a_refusal_names_executor_key_path_and_remedy(store, create, make, remedy):
    run = await save(create(store), {"orders": [1, Data(Frozen(make()))]}, configure=allow)
    [error] = errors(run)
    assert type(error) is CheckpointSerializationError
    assert "state key 'value' of executor 'keeper', at value['orders'][1].item.item" in str(error)
    assert remedy in str(error)
    assert "hunter2" not in str(error)
    assert (store.values, run.checkpoints) == ({}, [])


async def test_a_codec_does_not_let_a_secret_in(store, create):
    def configure(builder):
        return builder.with_types(SecretString, encode=repr, decode=SecretString)

    [error] = errors(await save(create(store), SecretString("hunter2"), configure=configure))
    assert "it is a secret" in str(error)


async def test_a_refusal_names_the_scope_and_leaves_earlier_checkpoints(manager):
    workflow = keeper(put(1), put(threading.Lock(), "lock", "team"))
    async with await InProcessExecution.run(workflow, "go", manager, "s") as run:
        await run.resume("go")
    assert "state key 'lock' in scope 'team' of executor 'keeper'" in str(errors(run)[0])
    [checkpoint] = await manager.retrieve_index("s")
    assert await load(manager, checkpoint) == 1


class Holder(Executor):
    saved_fields = ("held",)
    held = None

    @message_handler
    async def hold(self, message: str, context: WorkflowContext) -> None:
        self.held = [threading.Lock()]


async def make_lock(message: str) -> list:
    return [threading.Lock()]


async def take(message: list) -> None:
    pass


@pytest.mark.parametrize(
    ("connect", "what"),
    [
        (lambda a, b: WorkflowBuilder(Holder("holder")), "field 'held' of executor 'holder'"),
        (lambda a, b: WorkflowBuilder(a).add_edge(a, b), "the message from executor 'a' to 'b'"),
        (
            lambda a, b: WorkflowBuilder(a).add_fan_in_barrier_edge([a, bind_as_executor(make_lock, "c")], b),
            "the message from executor 'a' that waits at a barrier",
        ),
    ],
)
async def test_a_refusal_says_where_outside_state_the_value_is(store, connect, what):
    workflow = connect(bind_as_executor(make_lock, "a"), bind_as_executor(take, "b")).build(validate_orphans=False)
    async with await InProcessExecution.run(workflow, "go", CheckpointManager.create(store)) as run:
        assert f"Cannot save {what}, at value[0]:" in str(errors(run)[0])
    assert store.values == {}


async def test_an_answer_that_cannot_be_saved_is_refused_and_the_request_stays(store):
    workflow = WorkflowBuilder(RequestPort.create(str, list, "ask")).build()
    async with await InProcessExecution.run(workflow, "go", CheckpointManager.create(store)) as run:
        [request] = run.pending_requests
        with pytest.raises(CheckpointSerializationError, match=r"the answer to request .*value\[0\]"):
            await run.resume(request.create_response([threading.Lock()]))
        assert (run.pending_requests, len(store.values)) == ([request], 1)


def nested(wrap, levels):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return value


WRAPPERS = [lambda x: [x], lambda x: (x,), lambda x: {"k": x}, Frozen, lambda x: frozenset([x])]


@pytest.mark.parametrize("wrap", WRAPPERS)
async def test_100_levels_are_saved_and_101_are_refused(store, create, wrap):
    manager = create(store)
    [error] = errors(await save(manager, nested(wrap, 101), configure=allow))
    assert isinstance(error, CheckpointLimitError)
    assert "100 levels" in str(error)
    assert store.values == {}
    assert await round_trip(manager, nested(wrap, 100), configure=allow) == nested(wrap, 100)
    deep, shallow = [(await save(manager, nested(wrap, n), configure=allow)).last_checkpoint for n in (100, 99)]
    assert (await manager.view(deep)).to_json()["state"]["keeper"]["value"]
    assert len(await manager.diff(deep, shallow)) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytes(129 * 2**20),
        lambda: ["x" * 2**20] * 200,
        lambda: [None] * 9_000_000,
        lambda: nested(lambda x: [x] * 50, 50),
    ],
)
async def test_too_much_is_refused(store, make):
    [error] = errors(await save(CheckpointManager.create(store), make()))
    assert isinstance(error, CheckpointLimitError)
    assert "128 MiB" in str(error)
    assert store.values == {}


async def test_too_much_or_too_deep_is_refused_at_load(store):
    manager = CheckpointManager.create_json(store)
    checkpoint = (await save(manager, 1)).last_checkpoint

    def deepen(record):
        record["changes"].append([["own", "keeper"], "value", {"set": nested(WRAPPERS[0], 200)}])

    for data in [bytes(129 * 2**20), b'{"a":' + b"[" * 10**6, edit_json(store.values[checkpoint], deepen)]:
        store.values[checkpoint] = data
        with pytest.raises(CheckpointLimitError, match="Checkpoint '1'"):
            await load(manager, checkpoint)
