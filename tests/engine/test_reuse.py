"""One executor instance that serves one session after another."""

import pytest

from agent_workflows import (
    CheckpointManager,
    Executor,
    InProcessExecution,
    WorkflowOwnershipError,
    bind_executor,
    open_environment,
)
from tests.engine.parts import line, mapping, outputs


class Cart(Executor[str, list[str]]):
    def __init__(self):
        super().__init__("cart")
        self.items = []

    async def handle(self, message, context):
        self.items.append(message)
        return list(self.items)


class FieldCart(Cart):
    saved_fields = ("items",)


class HookCart(Cart):
    async def on_checkpointing(self, context):
        await context.queue_state_update("items", self.items)

    async def on_checkpoint_restored(self, context):
        self.items = await context.read_state("items")


class GreetingCart(FieldCart):
    async def initialize(self, context):
        self.items.append(context.owner)


@pytest.fixture(params=["saving", "not saving"])
def environment(request):
    manager = CheckpointManager.create_in_memory() if request.param == "saving" else None
    return InProcessExecution.default.with_checkpointing(manager)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (FieldCart, [["1"], ["2"], ["3"], ["4"]]),
        (HookCart, [["1"], ["1", "2"], ["3"], ["4"]]),
        (GreetingCart, [["a", "1"], ["a", "2"], ["b", "3"], ["a", "4"]]),
    ],
)
async def test_what_an_instance_saves_never_reaches_another_owner(environment, kind, expected):
    workflow, found = line(kind()).build(), []
    for owner, item in zip("aaba", "1234", strict=True):
        async with await environment.for_owner(owner).run(workflow, item) as run:
            found += outputs(run.outgoing_events)
    assert found == expected


@pytest.mark.parametrize("kind", [FieldCart, HookCart])
async def test_a_resume_from_before_the_first_message_finds_no_earlier_sessions_fields(kind):
    workflow, manager = line(mapping("start"), kind()).build(), CheckpointManager.create_in_memory()
    for item in "12":
        async with await InProcessExecution.run(workflow, item, manager) as run:
            first = run.checkpoints[0]
    async with await InProcessExecution.resume(workflow, first, manager) as run:
        assert outputs(run.outgoing_events) == [["2"]]


@pytest.mark.parametrize("kind", [FieldCart, HookCart])
async def test_a_saving_instance_serves_one_open_run_through_any_number_of_workflows(environment, kind):
    cart = kind()
    async with await environment.for_owner("a").run(line(cart).build(), "1"):
        with pytest.raises(WorkflowOwnershipError, match="'cart' holds the fields of another open run"):
            await environment.for_owner("b").run(line(line(cart).build().bind_as_executor("child")).build(), "2")
    async with await environment.for_owner("b").run(line(cart).build(), "2") as run:
        assert outputs(run.outgoing_events) == [["2"]]


async def test_the_memory_environment_shares_a_workflow_if_its_executors_permit():
    shareable, other = line(bind_executor(FieldCart, "cart")).build(), line(Cart()).build()
    async with open_environment("memory:") as environment:
        async with await environment.run(shareable, "1") as first, await environment.run(shareable, "2") as second:
            assert outputs(first.outgoing_events + second.outgoing_events) == [["1"], ["2"]]
        async with await environment.run(other, "1"):
            with pytest.raises(WorkflowOwnershipError, match="owned by another run"):
                await environment.run(other, "2")
