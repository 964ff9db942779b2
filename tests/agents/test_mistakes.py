import pytest

from agent_workflows import ConfigurationError, InProcessExecution, WorkflowErrorEvent
from agent_workflows.agents import (
    AgentRunOptions,
    AgentWorkflowBuilder,
    ChatMessage,
    ChatOptions,
    ChatRole,
    GroupChatManager,
    ToolApprovalRequestContent,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import call, outputs, texts


@pytest.mark.parametrize(
    ("arguments", "error", "advice"),
    [
        (({"role": "user", "content": "hi"},), TypeError, "ChatMessage"),
        (([{"role": "user", "content": "hi"}],), TypeError, "ChatMessage"),
        (("hi", None, ChatOptions(temperature=0)), ConfigurationError, "ChatClientAgentRunOptions"),
        (("hi", AgentRunOptions()), ConfigurationError, "await agent.create_session"),
    ],
)
async def test_a_run_refuses_what_it_would_misread_before_the_model_is_called(arguments, error, advice):
    client = ScriptedChatClient("ok")
    with pytest.raises(error, match=advice):
        await client.as_ai_agent().run(*arguments)
    with pytest.raises(error, match=advice):
        client.as_ai_agent().run_streaming(*arguments)
    assert client.prompts == []


@pytest.mark.parametrize(
    ("make", "error", "advice"),
    [
        (lambda client: client.as_ai_agent(tools=texts), ConfigurationError, "in a list"),
        (lambda _: ChatOptions(tools=texts), ConfigurationError, "in a list"),
        (lambda client: client.as_ai_agent(options=ChatOptions()), ConfigurationError, "chat_options="),
        (lambda client: client.as_ai_agent(ChatOptions()), ConfigurationError, "chat_options="),
        (lambda _: ChatMessage(ChatRole.USER, {"text": "hi"}), TypeError, "cannot hold a dict"),
        (lambda _: ChatMessage("hi"), ValueError, "role comes first"),
        (lambda _: ToolApprovalRequestContent("r", call("pay")).create_response("no"), TypeError, "True or False"),
    ],
)
def test_a_wrong_argument_is_refused_with_advice(make, error, advice):
    with pytest.raises(error, match=advice):
        make(ScriptedChatClient("ok"))


async def chat_steered_by(select):
    class Manager(GroupChatManager):
        select_next_agent = staticmethod(select)

    builder = AgentWorkflowBuilder.create_group_chat_builder_with(lambda _: Manager())
    workflow = builder.add_participants(ScriptedChatClient("ok").as_ai_agent(name="a")).build()
    async with await InProcessExecution.run(workflow, "go") as run:
        return list(run.new_events)


async def test_a_manager_that_picks_a_name_is_told_to_pick_the_agent():
    async def select(history):
        return "a"

    (error,) = [event for event in await chat_steered_by(select) if isinstance(event, WorkflowErrorEvent)]
    assert "the agent itself" in str(error.exception)


async def test_a_manager_may_pick_without_being_async():
    assert [texts(each) for each in outputs(await chat_steered_by(lambda history: None))] == [["go"]]
