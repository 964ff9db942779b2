import json

import attrs
import pytest

from agent_workflows import WorkflowBuilder, WorkflowOutputEvent, bind_as_executor
from agent_workflows.agents import (
    AgentRequestMessageSourceType,
    AgentResponse,
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    AgentSession,
    AIAgent,
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    ChatRole,
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    JsonValueError,
    TextContent,
    TextReasoningContent,
    UriContent,
    UsageContent,
    UsageDetails,
)
from tests.agents.teams import finish, say

SDK_OBJECT = type("Chunk", (), {"__module__": "vendor_sdk"})()
LINK = UriContent("https://example.com/a.png", "image/png")
EVERYTHING = ChatMessage(
    ChatRole.ASSISTANT,
    [
        TextReasoningContent("Hm.", "sealed", additional_properties={"a": 1}),
        "Hello.",
        LINK,
        FunctionCallContent("c", "look", additional_properties={"b": [2]}),
        FunctionResultContent("c", ["Seen.", LINK, DataContent(b"\0", "image/png")]),
        UsageContent(UsageDetails(1, additional_counts={"cached": 1})),
    ],
    additional_properties={"c": {"attachments": None}},
    raw_representation=SDK_OBJECT,
)


def assert_is_everything_but_the_sdk_object(message):
    assert (message, message.text, message.raw_representation) == (EVERYTHING, "Hello.", None)
    holders = message, message.contents[0], message.contents[3]
    assert [each.additional_properties for each in holders] == [{"c": {"attachments": None}}, {"a": 1}, {"b": [2]}]


class VendorAgent(AIAgent):
    async def run_core_streaming(self, messages, session, options):
        yield AgentResponseUpdate(ChatRole.ASSISTANT, "Hello.", raw_representation=SDK_OBJECT)


async def test_a_session_keeps_all_of_a_message_but_its_sdk_object():
    stored = json.dumps(await VendorAgent().serialize_session(AgentSession([EVERYTHING])))
    assert_is_everything_but_the_sdk_object((await VendorAgent().deserialize_session(json.loads(stored))).history[0])


async def test_a_checkpoint_keeps_all_of_a_message_but_its_sdk_object(deploy):
    def write(text: str) -> ChatMessage:
        return EVERYTHING

    def read(message: ChatMessage) -> ChatMessage:
        return message

    def build():
        writer, reader = bind_as_executor(write, "write"), bind_as_executor(read, "read")
        return WorkflowBuilder(writer).add_edge(writer, reader).with_output_from(reader).build()

    async with deploy(build) as environment:
        async with await environment.run(build(), "Go.") as run:
            first = run.checkpoints[0]
        async with await environment.resume(build(), first) as run:
            (message,) = [event.data for event in run.new_events if isinstance(event, WorkflowOutputEvent)]
    assert_is_everything_but_the_sdk_object(message)


async def test_an_update_with_an_sdk_object_is_shown_in_any_environment(deploy):
    def build():
        return WorkflowBuilder(VendorAgent(name="vendor").bind_as_executor(emit_events=True)).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "Hi.")
        events = await finish(run)
    assert [event.update.text for event in events if isinstance(event, AgentResponseUpdateEvent)] == ["Hello."]


def test_properties_are_json_and_cannot_be_changed_in_place():
    given = {"tags": ["a"]}
    message = ChatMessage(ChatRole.USER, "Hi.", additional_properties=given)
    given["tags"].append("b")
    message.additional_properties["tags"].append("c")
    marked = attrs.evolve(message, author_name="x").with_agent_request_message_source("ChatHistory", "store")

    assert marked.additional_properties["tags"] == ["a"]
    assert message.get_agent_request_message_source_type() is AgentRequestMessageSourceType.EXTERNAL
    assert marked.get_agent_request_message_source_type() is AgentRequestMessageSourceType.CHAT_HISTORY
    assert marked.get_agent_request_message_source_id() == "store"
    with pytest.raises(JsonValueError, match="chunk"):
        ChatMessage(ChatRole.USER, "Hi.", additional_properties={"chunk": SDK_OBJECT})


def test_streamed_reasoning_merges_into_one_content_for_each_sealed_thought():
    pieces = [TextReasoningContent(*each) for each in (["a"], ["b"], ["", "one"], ["c", "two"], ["d"], ["e"])]
    response = ChatResponse.from_updates(ChatResponseUpdate(contents=piece) for piece in [*pieces, "So."])
    thoughts = (TextReasoningContent(*each) for each in (["ab", "one"], ["c", "two"], ["de"]))
    assert response.messages[0].contents == (*thoughts, TextContent("So."))


def test_a_response_becomes_a_models_updates_and_back():
    message = ChatMessage(ChatRole.ASSISTANT, "Hi.", additional_properties={"k": 1})
    response = AgentResponse([message], usage=UsageDetails(1, 2), model_id="small", agent_id="7")
    updates = response.to_chat_response_updates()

    assert updates == [update.as_chat_response_update() for update in response.to_agent_response_updates()]
    assert {type(update) for update in updates} == {ChatResponseUpdate}
    merged = ChatResponse.from_updates(updates)
    assert merged == ChatResponse([message], usage=UsageDetails(1, 2), model_id="small")
    assert merged.messages[0].additional_properties == {"k": 1}


def test_additional_counts_add_up_by_name():
    total = UsageDetails(1, additional_counts={"a": 1, "b": 2}) + UsageDetails(additional_counts={"b": 3, "c": 4})
    assert (total.input_token_count, total.additional_counts) == (1, {"a": 1, "b": 5, "c": 4})
