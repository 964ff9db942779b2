"""Compaction. The scripted model refuses a prompt that has a call without its result, or the reverse."""

import json
import random

import pytest

from agent_workflows import open_environment
from agent_workflows.agents import (
    AgentSession,
    AgentWorkflowBuilder,
    ChatClientAgentOptions,
    ChatClientError,
    ChatMessage,
    ChatOptions,
    CompactionProvider,
    CompactionTriggers,
    FunctionCallContent,
    FunctionResultContent,
    InMemoryChatHistoryProvider,
    InMemoryChatHistoryProviderOptions,
    PipelineCompactionStrategy,
    SlidingWindowCompactionStrategy,
    SummarizationCompactionStrategy,
    TextReasoningContent,
    ToolResultCompactionStrategy,
    TruncationCompactionStrategy,
    TurnToken,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import call, texts

always = CompactionTriggers.always


def conversation(*parts):
    """ "u1" is the user, "a1" the assistant, "s" the system, "t" a thought, "c1" a call and "r1" its result."""
    kinds = {
        "u": lambda part: ChatMessage("user", part),
        "a": lambda part: ChatMessage("assistant", part),
        "s": lambda part: ChatMessage("system", part),
        "t": lambda part: ChatMessage("assistant", TextReasoningContent(part)),
        "c": lambda part: ChatMessage("assistant", FunctionCallContent(part[1:], "look")),
        "r": lambda part: ChatMessage("tool", [FunctionResultContent(id, f"found {id}") for id in part[1:]]),
    }
    return [kinds[part[0]](part) for part in parts]


@pytest.mark.parametrize(
    ("strategy", "given", "kept"),
    [
        (TruncationCompactionStrategy(CompactionTriggers.groups_exceed(3), 1), "s u1 a1 u2 a2", "s u2 a2"),
        (TruncationCompactionStrategy(always, 3), "u1 a1 u2 a2", "a1 u2 a2"),
        (TruncationCompactionStrategy(always, 0), "u1 a1 u2", "u2"),
        (TruncationCompactionStrategy(always), "u1 a1 u2", "u1 a1 u2"),
        (TruncationCompactionStrategy(always, 2), "u1 t c1 r1 a1", "t c1 r1 a1"),
        (TruncationCompactionStrategy(CompactionTriggers.messages_exceed(3), 1), "u1 t c1 r1 a1", "a1"),
        (TruncationCompactionStrategy(always, 1), "u1 c1 u2 a2", "c1 a2"),
        (TruncationCompactionStrategy(always, 2), "u1 c1 u2 r1 a2", "u2 a2"),
        (TruncationCompactionStrategy(always, 2), "u1 c1 c2 r12 a1", "c1 c2 r12 a1"),
        (TruncationCompactionStrategy(CompactionTriggers.tokens_exceed(1), 1), "u111 a111 u2 a2", "u2 a2"),
        (
            TruncationCompactionStrategy(
                CompactionTriggers.groups_exceed(3), 1, target=lambda index: index.included_group_count <= 2
            ),
            "u1 a1 u2 a2",
            "u2 a2",
        ),
        (SlidingWindowCompactionStrategy(CompactionTriggers.turns_exceed(2)), "s u1 c1 r1 a1 u2 a2 u3", "s u2 a2 u3"),
        (SlidingWindowCompactionStrategy(always, 2), "a0 u1 a1 u2 a2 u3", "a0 u2 a2 u3"),
    ],
)
async def test_whole_groups_go_oldest_first(strategy, given, kept):
    assert await strategy.as_chat_reducer().reduce(conversation(*given.split())) == conversation(*kept.split())


async def test_old_tool_calls_become_a_list_of_their_results():
    reducer = ToolResultCompactionStrategy(always, 2).as_chat_reducer()

    reduced = await reducer.reduce(conversation("u1", "c1", "r1", "c2", "r2", "a1"))

    assert [message.text for message in reduced] == ["u1", "[Tool Calls]\nlook: found 1", "", "", "a1"]


@pytest.mark.parametrize("reply", [ChatClientError("Down."), " "])
async def test_a_failed_summary_changes_nothing(reply):
    messages = conversation("u1", "a1", "u2")
    strategy = SummarizationCompactionStrategy(ScriptedChatClient([reply]), always, 1)

    assert await strategy.as_chat_reducer().reduce(messages) == messages


async def look() -> str:
    return "found"


def compacting(model, strategy, where):
    options = ChatClientAgentOptions(name="a", chat_options=ChatOptions(tools=[look]))
    if where == "client":
        return model.as_builder().use_ai_context_providers(CompactionProvider(strategy)).build_ai_agent(options)
    if where == "agent":
        options.ai_context_providers = [CompactionProvider(strategy)]
    else:
        reducing = InMemoryChatHistoryProviderOptions(chat_reducer=strategy.as_chat_reducer())
        options.chat_history_provider = InMemoryChatHistoryProvider(reducing)
    return model.as_ai_agent(options)


@pytest.mark.parametrize("where", ["agent", "client"])
async def test_a_summary_is_paid_for_once_and_the_history_stays_whole(where):
    summarizer, model = ScriptedChatClient(["So far.", "Anew."]), ScriptedChatClient(["A", "B", "C"])
    strategy = SummarizationCompactionStrategy(
        summarizer, CompactionTriggers.messages_exceed(4), 1, target=lambda _: False
    )
    agent, session = compacting(model, strategy, where), AgentSession()

    await agent.run(conversation("u1", "c1", "r1", "a1", "u2"), session)
    session = await agent.deserialize_session(json.loads(json.dumps(await agent.serialize_session(session))))
    await agent.run("u3", session)

    assert texts(model.prompts[-1]) == ["[Summary]\nSo far.", "u2", "A", "u3"]
    assert texts(session.history) == ["u1", "a1", "u2", "A", "u3", "B"]
    [[transcript]] = summarizer.prompts
    assert all(part in transcript.text for part in ("u1", "look", "found 1", "a1"))

    session.history[0] = ChatMessage("user", "changed")
    await agent.run("u4", session)
    assert texts(model.prompts[-1]) == ["[Summary]\nAnew.", "u4"]


class Chatter(ScriptedChatClient):
    """Calls up to three tools in a reply, and keeps of its prompts only the size of the largest."""

    def __init__(self):
        self.largest, self._random = 0, random.Random(1)
        super().__init__(self._answer)

    def _answer(self, prompt):
        self.prompts.clear()
        contents = [content for message in prompt for content in message.contents]
        results = [(each.call_id, each.result) for each in contents if isinstance(each, FunctionResultContent)]
        assert results == [(each.call_id, "found") for each in contents if isinstance(each, FunctionCallContent)]
        self.largest = max(self.largest, len(prompt))
        if self._random.random() < 0.4:
            return [call("look", call_id=self._random.randbytes(6).hex()) for _ in range(self._random.randint(1, 3))]
        return self._random.randbytes(100).hex()


def pipeline():
    summarizer = ScriptedChatClient(lambda _: "What went before.")
    return PipelineCompactionStrategy(
        ToolResultCompactionStrategy(CompactionTriggers.messages_exceed(20), 6),
        SummarizationCompactionStrategy(summarizer, CompactionTriggers.tokens_exceed(400), 4, target=lambda _: False),
        SlidingWindowCompactionStrategy(CompactionTriggers.turns_exceed(6)),
        TruncationCompactionStrategy(CompactionTriggers.groups_exceed(20), 8),
    )


@pytest.mark.parametrize("turns", [50, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("where", ["agent", "client", "history"])
async def test_a_long_conversation_keeps_a_bounded_prompt_in_linear_space(tmp_path, where, turns, record_property):
    async def size_after(count):
        model, folder = Chatter(), tmp_path / str(count)

        def build():
            return AgentWorkflowBuilder.build_sequential(compacting(model, pipeline(), where))

        async with (
            open_environment(f"sqlite:///{folder}/runs.db", [build]) as environment,
            await environment.run(build(), "Hello.", session_id="s") as run,
        ):
            for turn in range(count - 1):
                await run.resume(f"And {turn}?", TurnToken())
            assert (await environment.get_session("s")).status.name == "IDLE"
        assert model.largest <= 45
        record_property("largest prompt", model.largest)
        return sum(each.stat().st_size for each in folder.iterdir())

    large, small = await size_after(turns), await size_after(turns // 10)
    record_property("bytes", (small, large))
    assert large / small <= 12
