"""Agents, their conversations and their tools."""

import attrs
import pytest

from agent_workflows import RunStateError, WorkflowWarningEvent
from agent_workflows.agents import (
    AgentResponseEvent,
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatMessage,
    ChatRole,
    DataContent,
    ErrorContent,
    FunctionResultContent,
    UriContent,
)
from agent_workflows.declarative import (
    ConversationUpdateEvent,
    DeclarativeActionCompletedEvent,
    ExternalInputResponse,
    LocalAgentProvider,
    ResponseAgentProvider,
    current_workflow_context,
)
from agent_workflows.testing import ScriptedChatClient
from tests.declarative.playing import build, contents, follow, play

call = ScriptedChatClient.call
SHOW_MAIN = """
        - RetrieveConversationMessages
          conversationId: =System.ConversationId
          messages: Local.All
        - say {Concat(Local.All, Text, "|")}
"""


def invoking(*fields, name="Helper"):
    return "\n        - InvokeAzureAgent" + "".join(
        f"\n          {each}" for each in (f"agent: {{name: {name}}}", *fields)
    )


def with_helper(actions, client, tools=None):
    return build(actions, LocalAgentProvider({"Helper": client.as_ai_agent("Be brief.", tools=tools)}))


def heard(prompt):
    return [(each.role.value, each.text) for each in prompt]


async def test_agents_in_one_conversation_hear_each_other_once():
    first, second = ScriptedChatClient(["a1", "a2"]), ScriptedChatClient(["b1"])
    actions = "".join(invoking("conversationId: =System.ConversationId", name=name) for name in ("A", "B", "A"))
    provider = LocalAgentProvider({"A": first.as_ai_agent(), "B": second.as_ai_agent()})
    played = await play(build(actions + SHOW_MAIN, provider))
    assert heard(second.prompts[0]) == [("user", "hello"), ("user", "a1")]
    assert heard(first.prompts[1]) == [("user", "hello"), ("assistant", "a1"), ("user", "b1")]
    assert played.said == ["hello|a1|b1|a2"]


@pytest.mark.parametrize(
    ("fields", "is_shown", "conversations"),
    [
        ([], True, 2),
        (["output: {autoSend: false}"], False, 2),
        (["output: {autoSend: false}", "conversationId: =System.ConversationId"], True, 1),
    ],
)
async def test_auto_send_shows_a_reply_and_copies_it_to_the_main_conversation(fields, is_shown, conversations):
    played = await play(with_helper(invoking(*fields) + SHOW_MAIN, ScriptedChatClient([["re", "ply"]])))
    streamed = "".join(each.update.text for each in played.of(AgentResponseUpdateEvent) if each.executor_id == "a1")
    assert (streamed, played.responses) == (("reply", ["reply", "hello|reply"]) if is_shown else ("", ["hello"]))
    assert [each.is_workflow for each in played.of(ConversationUpdateEvent)] == [True, False][:conversations]


async def test_an_agent_gets_messages_and_arguments_and_fills_its_outputs():
    client = ScriptedChatClient(['```json\n{"total": 2.50}\n```'])
    actions = invoking(
        "input:",
        '  messages: =[AgentMessage("Ready."), UserMessage("Add up.")]',
        "  arguments: {sizes: '=[1, 2]', city: Oslo}",
        "output: {messages: Local.Said, responseObject: Local.Bill, result: Local.Text}",
    )
    show = "\n        - say {Local.Bill.total} {First(Local.Said).Author} {Left(Local.Text, 3)}"
    assert (await play(with_helper(actions + show, client))).said == ["2.50 Helper ```"]
    assert heard(client.prompts[0]) == [("assistant", "Ready."), ("user", "Add up.")]
    assert '{{sizes}} = [1, 2]\n{{city}} = "Oslo"' in client.options[0].instructions


async def test_an_external_loop_keeps_its_conversation_until_the_action_is_done():
    client = ScriptedChatClient(lambda prompt: f"heard {len(prompt)}")
    actions = invoking("input: {messages: start, externalLoop: {when: '=System.LastMessageText <> \"bye\"'}}")
    again = "\n        - RequestExternalInput\n        - GotoAction\n          actionId: a1"
    played = await play(with_helper(actions + again, client), "more", "bye", "again")
    assert played.prompts == ["heard 1", "heard 3", "", "heard 1"]
    assert played.responses == ["heard 1", "heard 3", "heard 5", "heard 1"]


async def test_an_agent_with_nothing_to_hear_still_gets_a_prompt():
    workflow = with_helper(invoking("conversationId: =System.ConversationId"), ScriptedChatClient(["Welcome."]))
    assert (await play(workflow, input="")).responses == ["Welcome."]


def two_payments():
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    client = ScriptedChatClient([[call("pay", {"amount": 1}), call("pay", {"amount": 2})], "done"])
    return with_helper(invoking(), client, [ApprovalRequiredAIFunction(pay)]), paid


async def test_one_yes_approves_one_call():
    workflow, paid = two_payments()
    played = await play(workflow, False, True)
    assert played.prompts == ['Allow pay with {"amount": 1} (Helper)?', 'Allow pay with {"amount": 2} (Helper)?']
    assert (paid, played.responses[-1]) == ([2], "done")


async def test_an_answer_for_another_request_is_not_used():
    workflow, paid = two_payments()

    def approve(request, **changes):
        return ExternalInputResponse(
            [attrs.evolve(each.create_response(True), **changes) for each in contents(request)]
        )

    played = await play(workflow, lambda request: approve(request, request_id="other"), approve)
    assert (paid, len(played.of(WorkflowWarningEvent)), played.responses[-1]) == ([1, 2], 1, "done")


async def test_an_approved_tool_does_not_run_again_when_the_model_fails_after_it(deploy):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    client = ScriptedChatClient([call("pay", {"amount": 1}), ConnectionError("The model is down."), "done"])
    actions = invoking("output: {messages: Local.Said}") + '\n        - say {Concat(Local.Said, Role, " ")}'
    workflow = with_helper(actions, client, [ApprovalRequiredAIFunction(pay)])
    async with deploy(lambda: workflow) as environment:
        async with await environment.run_streaming(workflow, "Pay.", session_id="s") as run:
            assert "The model is down" in str((await follow(run, [True])).error)
        if deploy.is_durable:
            await environment.retry("s")
        async with await environment.attach(workflow, "s") as run:
            played = await follow(run)
    assert (paid, played.responses[-2:]) == ([1], ["done", "tool assistant"])
    assert [each.action_id for each in played.of(DeclarativeActionCompletedEvent)] == ["a1", "a2"]
    assert client.prompts[-1][-1].contents[0].result == "paid"


async def test_edited_arguments_that_do_not_fit_are_asked_for_again():
    workflow, paid = two_payments()

    def edit(request):
        return ExternalInputResponse(contents(request)[0].create_response(True, arguments={"amount": "all"}))

    played = await play(workflow, edit, True, True, False)
    assert (paid, played.responses[-1]) == ([1], "done")
    assert "$.amount" in str(played.of(WorkflowWarningEvent)[0].data)


async def test_words_in_place_of_an_approval_refuse_it():
    workflow, paid = two_payments()
    assert ((await play(workflow, ExternalInputResponse("Never mind."))).responses[-1], paid) == ("done", [])


@pytest.mark.parametrize(
    "answer",
    [
        {"degrees": 3},
        lambda request: ExternalInputResponse(
            ChatMessage(ChatRole.TOOL, FunctionResultContent(contents(request)[0].call_id, {"degrees": 3}))
        ),
    ],
    ids=["short", "whole"],
)
async def test_the_caller_answers_a_tool_without_code(answer):
    client = ScriptedChatClient([call("weather"), "cold"])
    played = await play(with_helper(invoking(), client, [AIFunctionFactory.create_declaration("weather")]), answer)
    assert (played.responses[-1], client.prompts[1][-1].contents[0].result) == ("cold", '{"degrees": 3}')


async def test_error_content_fails_the_action_and_is_not_streamed():
    played = await play(with_helper(invoking(), ScriptedChatClient([ErrorContent("no quota", "429")])))
    assert "Agent 'Helper' failed [429]: no quota" in str(played.error)
    assert not any(each.update.contents for each in played.of(AgentResponseUpdateEvent))


async def test_an_agent_named_by_a_formula_must_exist():
    played = await play(with_helper(invoking(name="'=\"Helpre\"'"), ScriptedChatClient([])))
    assert "no agent 'Helpre'. Did you mean 'Helper'?" in str(played.error)


async def test_a_photo_reaches_an_agent_through_a_variable():
    photo, client = DataContent(b"\x89PNG" * 750_000, "image/png"), ScriptedChatClient(["a cat"])
    workflow = with_helper(invoking("input: {messages: =System.LastMessage}"), client)
    assert (await play(workflow, input=ChatMessage(ChatRole.USER, ["What is it?", photo]))).responses == ["a cat"]
    assert client.prompts[0][0].contents[1] == photo


CONVERSATION = """
        - CreateConversation
          conversationId: Local.Side
        - CopyConversationMessages
          conversationId: =Local.Side
          messages: =["a", "b", "c"]
        - AddConversationMessage
          conversationId: =Local.Side
          role: Agent
          content:
            - type: Text
              value: {System.LastMessageText}!
            - {type: ImageUrl, value: "https://example.com/cat.png"}
            - {type: ImageFile, value: file-7}
          metadata: {mood: calm}
          message: Local.Added
"""


@pytest.mark.parametrize(
    ("fields", "texts"),
    [
        ("", "a|b|c|hello!"),
        ("limit: 2", "a|b"),
        ("limit: 2, sortOrder: NewestFirst", "hello!|c"),
        ("messageBefore: =Local.Added.Id", "a|b|c"),
        ("messageAfter: =Local.Added.Id, sortOrder: NewestFirst", "c|b|a"),
    ],
)
async def test_messages_are_retrieved_by_page(fields, texts):
    retrieve = "kind: RetrieveConversationMessages, id: get, conversationId: =Local.Side, messages: Local.All"
    played = await play(
        f'{CONVERSATION}        - {{{retrieve}, {fields}}}\n        - say {{Concat(Local.All, Text, "|")}}'
    )
    assert played.responses == [texts]


async def test_a_message_keeps_its_role_contents_and_metadata_through_a_record():
    played = await play(f"""{CONVERSATION}
        - RetrieveConversationMessage
          conversationId: =Local.Side
          messageId: =Local.Added.Id
          message: Local.Again
        - CopyConversationMessages
          conversationId: =System.ConversationId
          messages: =Local.Again
        - say {{Concat(Local.Again.Content, Type & " " & Value, ", ")}}
    """)
    (copied,) = played.of(AgentResponseEvent)[0].response.messages
    assert (copied.role, copied.additional_properties) == (ChatRole.ASSISTANT, {"mood": "calm"})
    assert copied.contents[1] == UriContent("https://example.com/cat.png", "image/png")
    assert played.said == ["Text hello!, ImageUrl https://example.com/cat.png, ImageFile file-7"]


async def test_a_conversation_must_exist_unless_the_options_name_it():
    copy = "- CopyConversationMessages\n  conversationId: ours\n  messages: a"
    assert "no conversation 'ours'" in str((await play(copy)).error)
    assert (await play(build(copy, conversation_id="ours"))).responses == ["a"]
    with pytest.raises(RunStateError):
        await LocalAgentProvider().create_conversation()


class Service(ResponseAgentProvider):
    get_message = get_messages = None

    def __init__(self):
        self.calls = []

    async def create_conversation(self):
        return f"for {current_workflow_context().owner}"

    async def create_message(self, conversation_id, conversation_message):
        self.calls.append((conversation_id, conversation_message.text))
        return ChatMessage(ChatRole.USER, message_id="m1")

    async def invoke_agent(self, agent_id, agent_version, conversation_id, messages, input_arguments):
        self.calls.append((agent_id, agent_version, conversation_id, messages, input_arguments))
        yield AgentResponseUpdate(ChatRole.ASSISTANT, "re", raw_representation=object())
        yield AgentResponseUpdate(ChatRole.ASSISTANT, "ply")


async def test_a_provider_of_ones_own_gets_what_the_file_says(deploy):
    service = Service()
    workflow = build(
        invoking("input: {arguments: {n: 2}}") + "\n        - say {System.LastMessage.Id} {System.LastMessageText}",
        service,
    )
    async with deploy(lambda: workflow) as environment:
        played = await play(workflow, environment=environment.for_owner("ada"))
    assert played.responses == ["reply", "m1 hello"]
    assert service.calls == [("for ada", "hello"), ("Helper", None, None, None, {"n": 2}), ("for ada", "reply")]
