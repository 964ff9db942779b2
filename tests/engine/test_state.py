import dataclasses
import functools

import pytest

from agent_workflows import InProcessExecution, SuperStepCompletedEvent, WorkflowBuilder
from tests.engine.parts import events_of, failure, fork, line, mapping, node, of_type, outputs, outputs_of, watch


def writing(id, value, scope="shared"):
    async def write(message, context):
        await context.queue_state_update("key", value() if callable(value) else value, scope)
        return message

    return node(id, write)


def reading(id, scope="shared"):
    async def read(message, context):
        value = await context.read_state("key", scope, default="nothing")
        return list(value) if isinstance(value, list) else value

    return node(id, read)


def appending(id, scope="shared"):
    async def append(message, context):
        items = await context.read_or_init_state("key", list, scope)
        items.append(id)
        return list(items)

    return node(id, append)


@pytest.mark.parametrize(
    ("written", "read", "seen"), [("shared", "shared", 1), ("shared", "other", "nothing"), (None, None, "nothing")]
)
async def test_only_a_named_scope_is_shared(deploy, written, read, seen):
    assert await outputs_of(deploy, lambda: line(writing("w", 1, written), reading("r", read)).build(), 0) == [seen]


async def test_a_sibling_sees_a_write_only_from_the_next_superstep(deploy):
    def build():
        return fork(writing("w", 1), reading("same")).add_edge("w", reading("next")).with_output_from("next").build()

    assert sorted(await outputs_of(deploy, build, 0), key=str) == [0, 1, "nothing"]


async def test_a_writer_sees_its_own_writes_deletes_and_clears_at_once(deploy):
    async def change(message, context):
        seen = []
        for key, value in [("a", 1), ("b", False), ("a", None)]:
            await context.queue_state_update(key, value, "shared")
            seen.append(sorted(await context.read_state_keys("shared")))
        await context.queue_clear_scope("shared")
        await context.queue_state_update("c", 0, "shared")
        return [*seen, await context.read_state("b", "shared"), await context.read_state("c", "shared")]

    async def keys(seen, context):
        return [*seen, sorted(await context.read_state_keys("shared"))]

    assert await outputs_of(
        deploy, lambda: line(writing("w", 1), node("change", change), node("keys", keys)).build(), 0
    ) == [[["a", "key"], ["a", "b", "key"], ["b", "key"], None, 0, ["c"]]]


async def test_a_read_of_the_wrong_type_raises(deploy):
    async def read(message, context):
        await context.read_state("key", "shared", as_type=int)

    events = await events_of(deploy, lambda: line(writing("w", True), node("r", read)).build(), 0)
    assert failure(events) == "StateTypeError: Executor 'r' read state key 'key' as int, but it holds a bool."


async def test_two_writers_of_one_key_in_one_superstep_conflict(deploy):
    events = await events_of(deploy, lambda: fork(writing("a", 1), writing("b", 2)).build(), 0)
    assert failure(events).startswith("StateConflictError: Executors 'a' and 'b' both changed key 'key' of scope")


@pytest.mark.parametrize("scope", [None, "shared"])
async def test_a_change_in_place_is_saved_and_never_reaches_an_earlier_checkpoint(deploy, scope):
    def build():
        return line(appending("a", scope)).build()

    async with deploy(build) as environment:
        async with await environment.run(build(), 0) as run:
            await run.resume(0)
            second = run.last_checkpoint
            await run.resume(0)
        for _ in range(2):
            async with await environment.resume(build(), second) as run:
                await run.resume(0)
                assert outputs(run.outgoing_events) == [["a"] * 3]


def seeded_fork(*branches):
    return line(writing("seed", lambda: ["seed"])).add_fan_out_edge("seed", branches)


async def test_siblings_read_private_copies_and_one_may_change_its_own(deploy):
    def build():
        builder = seeded_fork(appending("a"), reading("same")).add_edge("same", reading("next"))
        return builder.with_output_from("same", "next").build()

    assert await outputs_of(deploy, build, 0) == [0, ["seed"], ["seed", "a"]]


async def test_two_siblings_that_change_one_value_in_place_conflict(deploy):
    events = await events_of(deploy, lambda: seeded_fork(appending("a"), appending("b")).build(), 0)
    assert failure(events).startswith("StateConflictError")


async def test_without_checkpoints_state_may_hold_anything():
    value = object()
    run = await InProcessExecution.run(line(writing("w", lambda: value), reading("r")).build(), 0)
    assert outputs(run.outgoing_events) == [value]


async def test_nothing_that_a_failed_superstep_did_to_state_is_seen_after_a_restore(deploy):
    divisors = [0, 1]

    def build():
        flaky = mapping("flaky", lambda _: 1 // divisors.pop(0))
        return seeded_fork(appending("a"), flaky).add_edge(flaky, reading("r")).with_output_from("r").build()

    async with deploy(build) as environment, await environment.run_streaming(build(), 0) as run:
        assert failure(await watch(run)).startswith("ZeroDivisionError")
        await run.restore(run.last_checkpoint)
        assert outputs(await watch(run)) == [["seed", "a"]]


async def test_a_sub_workflow_has_scopes_of_its_own(deploy):
    def build():
        return line(writing("w", 1), line(reading("r")).build().bind_as_executor("child")).build()

    assert await outputs_of(deploy, build, 0) == ["nothing"]


@dataclasses.dataclass
class Order:
    lines: list[int]

    @functools.cached_property
    def total(self):
        return sum(self.lines)


@pytest.mark.parametrize("change", [False, True])
async def test_reading_a_cached_property_is_not_a_write(deploy, change):
    async def total(message, context):
        (order,) = await context.read_state("key", "shared")
        if change:
            order.lines.append(3)
        return order.total

    def build():
        readers = [node("a", total), node("b", total)]
        builder = WorkflowBuilder(writing("write", lambda: [Order([1, 2])])).add_fan_out_edge("write", readers)
        return builder.with_output_from(readers).with_types(Order).build()

    if change:
        assert failure(await events_of(deploy, build, 1)).startswith("StateConflictError")
    else:
        assert await outputs_of(deploy, build, 1) == [3, 3]


@pytest.mark.parametrize(("nested", "expected"), [(False, True), (True, False)])
async def test_a_sub_workflows_write_is_not_its_parents_state_update(nested, expected):
    async def write(message, context):
        await context.queue_state_update("key", message)

    workflow = line(node("write", write)).build()
    workflow = line(workflow.bind_as_executor("child")).build() if nested else workflow
    async with await InProcessExecution.run(workflow, "value") as run:
        (step,) = of_type(run.outgoing_events, SuperStepCompletedEvent)
    assert step.completion_info.state_updated is expected
