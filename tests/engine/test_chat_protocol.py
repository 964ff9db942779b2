import pytest

from agent_workflows import ProtocolError, WorkflowBuilder, bind_as_executor
from agent_workflows.agents import AgentResponseUpdateEvent, AgentWorkflowBuilder
from agent_workflows.testing import ScriptedChatClient


async def test_a_protocol_says_whether_it_is_for_chat():
    async def shout(text: str) -> str:
        return text.upper()

    chat = await WorkflowBuilder(ScriptedChatClient("hi").as_ai_agent(name="greeter")).build().describe_protocol()
    plain = await WorkflowBuilder(bind_as_executor(shout, "shout")).build().describe_protocol()
    assert (chat.is_chat_protocol(), plain.is_chat_protocol()) == (True, False)
    chat.throw_if_not_chat_protocol()
    with pytest.raises(ProtocolError, match="TurnToken"):
        plain.throw_if_not_chat_protocol()


async def test_an_agents_updates_name_its_sub_workflow(deploy):
    def build():
        agent = ScriptedChatClient(lambda prompt: "hi").as_ai_agent(name="greeter")
        return WorkflowBuilder(AgentWorkflowBuilder.build_sequential(agent).bind_as_executor("child")).build()

    async with deploy(build) as environment, await environment.run(build(), "hello") as run:
        updates = [event for event in run.outgoing_events if isinstance(event, AgentResponseUpdateEvent)]
    assert {(event.subworkflow_path, event.executor_id) for event in updates} == {(("child",), "greeter")}
