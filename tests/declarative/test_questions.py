"""Questions and requests for input."""

import pytest

from agent_workflows.agents import ChatMessage, ChatRole
from agent_workflows.declarative import ExternalInputResponse
from tests.declarative.playing import play


def asking(*fields, after="- say ({Local.X}) {System.LastMessageText}"):
    question = ["- Question ask", "variable: Local.X", "prompt: What, {System.LastMessageText}?", *fields]
    return "\n  ".join(question) + f"\n{after}"


@pytest.mark.parametrize(
    ("entity", "bad", "good", "stored"),
    [
        ("Number", "a few", " 1,234.5 ", "1234.5"),
        ("Number", "2,5", "-3", "-3"),
        ("Number", "NaN", "1e3", "1000"),
        ("Boolean", "yes", "FALSE", "False"),
        ("Date", "soon", "5/17/2024 10:00", "5/17/2024 12:00:00 AM"),
        ("DateTime", "2024-13-01", "2024-05-17T10:30", "5/17/2024 10:30:00 AM"),
        ("DateTimeNoTimeZone", "", "2024-05-17 10:30", "5/17/2024 10:30:00 AM"),
        ("Duration", "25:00", "1.02:30", "1.02:30:00"),
        ("Duration", "an hour", "01:30:15", "01:30:15"),
        ("Email", "ada at example.com", "Ada <ada@example.com>", "ada@example.com"),
        ("URL", "example.com", "https://example.com", "https://example.com/"),
        ("Money", "a lot", "about $1,200.50 or so", "1,200.50"),
        ("Money", "12,50 EUR", "12.50, please", "12.50"),
        ("Money", "1.234,56", "It is 7.", "7"),
        ("Weight", "1,2345 kg", "1,234 kg", "1,234"),
        ("City", "  ", "Oslo", "Oslo"),
    ],
)
async def test_an_entity_refuses_a_bad_answer_and_stores_a_good_one(entity, bad, good, stored):
    played = await play(asking(f"entity: {entity}PrebuiltEntity", after="- say {Local.X}"), bad, good)
    assert (played.prompts, played.said) == (["What, hello?"] * 2, ["Invalid response", stored])


async def test_after_enough_bad_answers_the_default_is_stored_and_each_visit_counts_afresh():
    workflow = asking(
        "entity: {kind: NumberPrebuiltEntity}",
        "repeatCount: 3",
        "invalidPrompt: No number.",
        "unrecognizedPrompt: Nothing.",
        "defaultValue: =1 + 1",
        "defaultValueResponse: Taking {Local.X}.",
        after="- GotoAction\n  actionId: ask",
    )
    played = await play(workflow, "x", ExternalInputResponse([]), "y", "z", "z")
    assert played.said == ["No number.", "Nothing.", "No number.", "Taking 2.", "No number.", "No number."]
    assert len(played.prompts) == 6


@pytest.mark.parametrize(
    ("setting", "asked"),
    [
        ("displayName: the default", 1),
        ("skipQuestionMode: AlwaysSkipIfVariableHasValue", 0),
        ("skipQuestionMode: AlwaysAsk", 2),
        ("alwaysPrompt: true", 2),
    ],
)
async def test_a_variable_with_a_value_may_skip_its_question(setting, asked):
    workflow = f"""
        - SetVariable
          variable: Local.X
          value: false
        - Foreach
          items: =[1, 2]
          value: Local.Turn
          actions:
            - Question
              property: Local.X
              prompt: What?
              {setting}
    """
    assert len((await play(workflow, *["this"] * asked)).prompts) == asked


@pytest.mark.parametrize(("auto_send", "last"), [("true", "this"), ("false", "hello")])
async def test_auto_send_decides_whether_the_answer_is_the_last_message(auto_send, last):
    played = await play(asking(f"autoSend: {auto_send}"), ExternalInputResponse(ChatMessage(ChatRole.USER, "this")))
    assert played.said == [f"(this) {last}"]


async def test_external_input_joins_the_conversation_but_never_as_the_system():
    played = await play(
        """
        - RequestExternalInput
          variable: Local.Input
        - RetrieveConversationMessages
          conversationId: =System.ConversationId
          messages: Local.All
        - say {CountRows(Local.Input)} {System.LastMessageText} {Concat(Local.All, Role & "=" & Text, ",")}
        """,
        ExternalInputResponse([ChatMessage(ChatRole.SYSTEM, "a"), "b"]),
    )
    assert (played.asked[0].agent_response.messages, played.said) == ((), ["2 b user=hello,user=a,user=b"])
