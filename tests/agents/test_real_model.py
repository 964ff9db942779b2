"""Against the server that .ci/model.sh starts. The model is tiny: these test plumbing, not reasoning."""

import os
from dataclasses import dataclass
from typing import Literal

import pytest

from agent_workflows.agents import (
    AgentSession,
    ChatClientAgentOptions,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    ChatRole,
    FunctionCallContent,
    FunctionResultContent,
    IncompleteResponseError,
)
from agent_workflows.agents.openai import OpenAIChatClient, OpenAIResponsesChatClient


@pytest.fixture(params=[OpenAIChatClient, OpenAIResponsesChatClient])
def kind(request):
    return request.param


@pytest.fixture
def make_agent(kind):
    url = os.environ.get("AGENT_WORKFLOWS_TEST_MODEL")
    if not url:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "AGENT_WORKFLOWS_TEST_MODEL is not set; see .ci/model.sh"
        )
    client = kind("smol", base_url=url, api_key="unused")
    return lambda **options: client.as_ai_agent(
        ChatClientAgentOptions(chat_options=ChatOptions(temperature=0, **options))
    )


async def test_tokens_arrive_while_the_agent_runs(make_agent):
    session, tokens = AgentSession(), []
    stream = make_agent(max_output_tokens=200).run_streaming("What is the capital of France?", session)
    async for update in stream:
        if update.text:
            assert (session.history, update.finish_reason) == ([], None)
            tokens.append(update.text)
    assert len(tokens) > 3
    assert "Paris" in session.history[-1].text == "".join(tokens)
    assert (await stream.to_agent_response()).usage.output_token_count >= len(tokens)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_tool_call_completes(make_agent, streaming):
    cities = []

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "sunny"

    messages = [
        "What is the weather in Rome?",
        ChatMessage(ChatRole.ASSISTANT, FunctionCallContent("example", "get_weather", {"city": "Rome"})),
        ChatMessage(ChatRole.TOOL, FunctionResultContent("example", "rainy")),
        ChatMessage(ChatRole.ASSISTANT, "It is rainy in Rome."),
        "What is the weather in Paris?",
    ]
    agent = make_agent(tools=[get_weather], max_output_tokens=200)
    response = await (agent.run_streaming(messages).to_agent_response() if streaming else agent.run(messages))
    assert cities == ["Paris"]
    assert [message.role for message in response.messages] == ["assistant", "tool", "assistant"]
    assert "sunny" in response.text


@dataclass
class Capital:
    city: Literal["Rome", "Paris"]
    is_large: bool


# llama-server's Responses API ignores the format that is asked for, and calls a cut answer complete.
only_chat_completions = pytest.mark.parametrize("kind", [OpenAIChatClient])


@only_chat_completions
@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("shape", [Capital, Literal["Rome", "Paris"]])
async def test_an_answer_has_the_shape_that_was_asked_for(make_agent, streaming, shape):
    agent = make_agent(response_format=ChatResponseFormat.for_json_schema(shape), max_output_tokens=100)
    question = "What is the capital of France? Answer in JSON."
    answer = (await (agent.run_streaming(question).to_agent_response() if streaming else agent.run(question))).parse(
        shape
    )
    assert (answer.city if shape is Capital else answer) in ("Rome", "Paris")


@only_chat_completions
async def test_a_length_stop_is_an_error(make_agent):
    with pytest.raises(IncompleteResponseError, match="length limit"):
        await make_agent(max_output_tokens=2).run("Tell a long story.")
