"""Whichever form an event is stored in, every reader gets what the handler emitted."""

import os
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import anyio
import pytest

from agent_workflows import (
    CheckpointCorruptError,
    EdgeConnection,
    ExecutorInvokedEvent,
    SuperStepCompletedEvent,
    WorkflowBuilder,
    WorkflowContext,
    bind_map,
    open_environment,
)
from agent_workflows.agents import (
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    AgentWorkflowBuilder,
    ChatRole,
    TextContent,
    TextReasoningContent,
    TurnToken,
)
from agent_workflows.testing import ScriptedChatClient
from tests.durable.flows import history, only, outputs
from tests.durable.processes import ROOT
from tests.engine.parts import of_type

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def spelt_out(events):
    for event in of_type(events, SuperStepCompletedEvent):
        event.completion_info.checkpoint = None
    shown = [{name: value for name, value in vars(event).items() if name != "sequence_number"} for event in events]
    return [(type(event), repr(sorted(each.items()))) for event, each in zip(events, shown, strict=True)]


async def read_three_ways(url, build, input):
    """In process, as handed over by the worker, and from the database."""
    async with open_environment("memory:") as environment, await environment.run(build(), input) as run:
        in_process = run.outgoing_events
    async with open_environment(url, [build]) as environment, await environment.run(build(), input, "s") as run:
        return in_process, run.outgoing_events, await history(environment, "s")


async def test_events_from_inside_maps_and_sub_workflows_and_a_handlers_own_keep_all_attributes(patient_url):
    async def echo(text: str, context: WorkflowContext) -> str:
        await context.add_event(ExecutorInvokedEvent("by hand", {"text": text}))
        annotated = ExecutorInvokedEvent("by hand", None)
        annotated.note = "more"
        await context.add_event(annotated)
        return text

    def build():
        child = only(echo)().bind_as_executor("child \ud800")
        items = bind_map(WorkflowBuilder(child).with_output_from(child).build(), "items")
        return WorkflowBuilder(items).with_output_from(items).build()

    in_process, *durable = await read_three_ways(patient_url, build, ["é\ud800"])
    assert any(event.item_path and getattr(event, "note", None) for event in in_process)
    assert [*map(spelt_out, durable)] == [spelt_out(in_process)] * 2


async def test_pieces_of_text_keep_whatever_changes_between_them(patient_url):
    plain = {"role": ChatRole.ASSISTANT, "message_id": "m", "created_at": NOON}
    changes = [
        {"message_id": "n"},
        {"role": "assistant"},
        {"created_at": NOON.astimezone(timezone(timedelta(hours=2)))},
        {"additional_properties": {"a": 1}},
        {"contents": [TextReasoningContent("hm")]},
        {"contents": [TextContent("two"), TextContent("parts")]},
        {"contents": []},
    ]
    updates = [
        AgentResponseUpdate(**{"contents": f"{index} {text}", **plain, **change})
        for index, each in enumerate(changes)
        for change in ({}, each)
        for text in ("a", "é\ud800")
    ]

    async def speak(message: str, context: WorkflowContext) -> None:
        for update in updates:
            await context.yield_output(update)

    in_process, *durable = await read_three_ways(patient_url, only(speak), "go")
    for events in durable:
        assert spelt_out(events) == spelt_out(in_process)
        properties = [event.update.additional_properties for event in of_type(events, AgentResponseUpdateEvent)]
        assert properties == [update.additional_properties for update in updates]


async def test_a_reader_that_changes_a_piece_of_text_changes_no_other(tmp_path):
    async def speak(message: str, context: WorkflowContext) -> None:
        for word in "abc":
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, word))

    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [build := only(speak)]) as environment:
        seen = []
        async with await environment.run_streaming(build(), "go") as run:
            async for event in run.watch_stream():
                if isinstance(event, AgentResponseUpdateEvent):
                    seen.append((event.executor_id, event.update.text))
                    event.executor_id = "changed"
    assert seen == [("only", "a"), ("only", "b"), ("only", "c")]


async def test_a_piece_of_text_takes_little_more_space_than_its_text(tmp_path):
    async def speak(message: str, context: WorkflowContext) -> None:
        for text in ["x" * 100_000, *["word "] * 5000]:
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, text, message_id="m", created_at=NOON))

    *_, stored = await read_three_ways(f"sqlite:///{tmp_path}/runs.db", only(speak), "go")
    assert len(of_type(stored, AgentResponseUpdateEvent)) == 5001
    async with open_environment(f"sqlite:///{tmp_path}/runs.db") as environment:
        assert len(await environment.read_events("s")) <= 5000, "A page is bounded by its events too."
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        assert database.execute("SELECT sum(length(value)) FROM agent_workflows_events").fetchone()[0] < 200_000


def handoff():
    desk, expert = (ScriptedChatClient(lambda _: os.urandom(1000).hex()).as_ai_agent(name=name) for name in "ab")
    return AgentWorkflowBuilder.create_handoff_builder_with(desk).with_handoff(desk, expert).build()


async def converse(environment, turns):
    """Returns each turn's output, which is the conversation so far."""
    async with await environment.run(handoff(), "Hello.", session_id="s") as run:
        for _ in range(turns - 1):
            await run.resume("And then?", TurnToken())
        return conversations(run.outgoing_events)


def conversations(events):
    return [each for each in outputs(events) if isinstance(each, list)]


@pytest.mark.either_loop
async def test_a_handoff_conversation_takes_linear_space(tmp_path):
    async def size_after(turns):
        folder = tmp_path / str(turns)
        async with open_environment(f"sqlite:///{folder}/runs.db", [handoff]) as environment:
            assert len((await converse(environment, turns))[-1]) == 2 * turns
        return sum(each.stat().st_size for each in folder.iterdir())

    assert await size_after(80) / await size_after(8) <= 15


async def test_each_turns_conversation_is_read_back_also_after_pruning_and_moving(patient_url, tmp_path):
    async with (
        open_environment(patient_url, [handoff]) as root,
        open_environment(f"sqlite:///{tmp_path}/other.db") as other,
    ):
        environment = root.for_owner("owner-a")
        said = await converse(environment, 6)
        assert [len(each) for each in said] == [2, 4, 6, 8, 10, 12]
        assert conversations(await history(environment, "s")) == said
        await environment.checkpoint_manager.prune("s", keep_last=7)
        await environment.move_session("s", other)
        moved = other.for_owner("owner-a")
        first = (await moved.get_session("s")).first_sequence_number
        assert conversations(await history(moved, "s", first - 1)) == said[-3:]


async def test_an_output_that_only_looks_like_the_state_is_stored_as_itself(tmp_path):
    async def count(message: str, context: WorkflowContext) -> list:
        await context.queue_state_update("kept", [1, "x" * 5000])
        return [True, "x" * 5000]

    *_, stored = await read_three_ways(f"sqlite:///{tmp_path}/runs.db", only(count), "go")
    assert outputs(stored)[0][0] is True


async def test_an_output_whose_checkpoint_was_lost_is_reported_as_damage(tmp_path):
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [handoff]) as environment:
        await converse(environment, 3)
        with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
            database.execute("DELETE FROM agent_workflows_checkpoints")
        with pytest.raises(CheckpointCorruptError, match="an event refers to it, and it is missing"):
            await history(environment, "s")


READER = """
import sys, anyio, agent_workflows

async def main():
    async with agent_workflows.open_environment(sys.argv[1]) as environment:
        print(*(type(event.data).__name__ for event in await environment.read_events("s")))

anyio.run(main)
"""


@pytest.mark.either_loop
async def test_a_class_of_the_library_that_is_imported_on_first_use_is_read_by_a_new_process(tmp_path):
    async def describe(message: str) -> EdgeConnection:
        return EdgeConnection(("a",), ("b",))

    await read_three_ways(url := f"sqlite:///{tmp_path}/runs.db", only(describe), "go")
    assert b"EdgeConnection" in (await anyio.run_process([sys.executable, "-c", READER, url], cwd=ROOT)).stdout
