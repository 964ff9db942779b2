"""Branches, loops, jumps, ends and the events that tell of them."""

import pytest

from agent_workflows import InProcessExecution, WorkflowBuilder
from agent_workflows.agents import AgentResponseUpdateEvent, ChatMessage, ChatRole, as_ai_agent
from agent_workflows.declarative import (
    DeclarativeActionCompletedEvent,
    DeclarativeActionInvokedEvent,
    DeclarativeWorkflowBuilder,
)
from tests.declarative.playing import build, document, play

GRADES = """
    - ConditionGroup group
      conditions:
        - id: high
          condition: =Value(System.LastMessageText) > 10
          actions:
            - SendActivity praise
              activity: high
        - condition: =If(Value(System.LastMessageText) > 5, true)
          actions:
            - say middle
        - condition: =System.LastMessageText = "0"
      elseActions:
        - say low
    - SendActivity last
      activity: done
"""


@pytest.mark.parametrize(("input", "said"), [("20", ["high"]), ("7", ["middle"]), ("0", []), ("1", ["low"])])
async def test_the_first_true_condition_wins(input, said):
    assert (await play(GRADES, input=input)).said == [*said, "done"]


async def test_a_condition_that_is_no_boolean_fails():
    played = await play("- ConditionGroup\n  conditions:\n    - condition: =System.LastMessageText")
    assert "must be true or false, not text" in str(played.error)


async def test_events_tell_of_each_action_its_parent_and_what_led_to_it():
    played = await play(GRADES, input="20")
    assert [
        (type(each) is DeclarativeActionInvokedEvent, each.action_id, each.action_type, each.parent_action_id)
        for each in played.of(DeclarativeActionInvokedEvent | DeclarativeActionCompletedEvent)
    ] == [
        (True, "group", "ConditionGroup", "flow"),
        (True, "praise", "SendActivity", "high"),
        (False, "praise", "SendActivity", "high"),
        (False, "group", "ConditionGroup", "flow"),
        (True, "last", "SendActivity", "flow"),
        (False, "last", "SendActivity", "flow"),
    ]
    assert [each.prior_action_id for each in played.of(DeclarativeActionInvokedEvent)] == ["flow", "high", "praise"]
    assert [each.update.text for each in played.of(AgentResponseUpdateEvent)] == played.responses == ["high", "done"]


def looping(items, inner="- say turn"):
    return f"""
        - Foreach loop
          items: {items}
          value: Local.Item
          index: Local.Index
          actions:
            - ConditionGroup
              conditions:
                - condition: =Local.Index = 1
                  actions:
                    {inner}
            - say {{Local.Index}}={{JSON(Local.Item)}}
        - SendActivity after
          activity: after {{Local.Index}}{{Local.Item}}
    """


@pytest.mark.parametrize(
    ("items", "inner", "said"),
    [
        ("=[5, 6, 7]", "- say turn", ["0=5", "turn", "1=6", "2=7", "after"]),
        ("=[5, 6, 7]", "- ContinueLoop", ["0=5", "2=7", "after"]),
        ("=[5, 6, 7]", "- BreakLoop", ["0=5", "after 16"]),
        ("=[5, 6, 7]", "- {kind: GotoAction, id: out, actionId: after}", ["0=5", "after 16"]),
        ("=[Blank(), 6]", "- say turn", ["0=null", "turn", "1=6", "after"]),
        ("=[{a: 1}]", "- say turn", ['0={"a":1}', "after"]),
        ("=[]", "- say turn", ["after"]),
        ("one", "- say turn", ['0="one"', "after"]),
        ("=Blank()", "- say turn", ["0=null", "after"]),
    ],
)
async def test_a_loop_visits_its_items(items, inner, said):
    assert (await play(looping(items, inner))).said == said


@pytest.mark.parametrize(
    "kind", ["EndDialog", "EndWorkflow", "EndConversation", "CancelDialog", "CancelAllDialogs", "CancelWorkflow"]
)
async def test_an_end_stops_the_run_from_any_depth(kind):
    assert (await play(looping("=[5, 6, 7]", f"- {kind}"))).said == ["0=5"]


async def test_an_inner_loop_starts_afresh_and_items_are_read_once():
    played = await play("""
        - SetVariable
          variable: Local.Rows
          value: =[1, 2]
        - Foreach
          items: =Local.Rows
          value: Local.Row
          actions:
            - ResetVariable
              variable: Local.Rows
            - Foreach
              items: =["a", "b", "c"]
              value: Local.Column
              actions:
                - say {Local.Row}{Local.Column}
                - ConditionGroup
                  conditions:
                    - condition: =Local.Column = "b"
                      actions:
                        - BreakLoop
        - BreakLoop
        - ContinueLoop
        - say outside a loop they do nothing
    """)
    assert played.said == ["1a", "1b", "2a", "2b", "outside a loop they do nothing"]


async def test_a_disabled_action_is_skipped():
    played = await play("""
        - EndWorkflow
          disabled: true
        - Foreach
          disabled: true
          items: =[1]
          value: Local.Item
          actions:
            - say inside
        - SendMessage last
          message: reached
    """)
    assert (played.said, played.invoked) == (["reached"], ["last"])


async def test_a_failure_names_the_line_of_the_formula_and_prints_nothing():
    played = await play("""
        - SendActivity share
          activity: |
            Each gets
            {10 / Len(Mid(System.LastMessageText, 9))}
    """)
    assert (played.error.line, played.error.action_id, played.responses) == (10, "share", [])


@pytest.mark.parametrize(
    ("input", "said"),
    [
        (7, "#7"),
        ("text", "text"),
        (ChatMessage(ChatRole.USER, "one"), "one"),
        ([ChatMessage(ChatRole.USER, "a")] * 2, "a"),
    ],
)
async def test_the_input_type_is_transformed_and_chat_is_taken_as_it_is(input, said, tmp_path):
    (tmp_path / "echo.yaml").write_text(document("- say {System.LastMessageText}"))
    workflow = DeclarativeWorkflowBuilder.build(
        int, tmp_path / "echo.yaml", input_transform=lambda number: ChatMessage(ChatRole.USER, f"#{number}")
    )
    assert (await play(workflow, input=input)).said == [said]


async def test_as_an_agent_each_turn_is_a_pass_over_the_same_variables():
    agent = as_ai_agent(
        build("""
            - SetVariable
              variable: Local.Turn
              value: =Local.Turn + 1
            - say {Local.Turn} {System.LastMessageText}
        """)
    )
    session = await agent.create_session()
    assert [(await agent.run(text, session)).text for text in ("a", "b")] == ["1 a", "2 b"]


async def test_a_file_can_be_a_sub_workflow():
    child = build("- Question\n  variable: Local.Name\n  prompt: Name?\n- say Hello {Local.Name}").bind_as_executor(
        "child"
    )
    played = await play(WorkflowBuilder(child).build(), "Ada", environment=InProcessExecution.lockstep)
    assert played.said == ["Hello Ada"]


def test_the_drawing_has_a_node_for_each_action():
    workflow = build(GRADES)
    assert {"group", "high", "praise", "last"} <= set(workflow.reflect_executors())
    assert "|else|" in workflow.to_mermaid_string()
