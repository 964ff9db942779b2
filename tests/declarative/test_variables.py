"""Actions that set, parse and edit values."""

import datetime
import re
from decimal import Decimal

import pytest

from agent_workflows import InProcessExecution
from agent_workflows.declarative import DeclarativeActionError, DeclarativeModelError, evaluate_formula
from tests.declarative.playing import build, play


def setting(value, then="{JSON(Local.X, JSONFormat.FlattenValueTables)}"):
    return f"- SetVariable\n  variable: Local.X\n  value: {value}\n- say {then}"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("42", "42"),
        ("-1.5", "-1.5"),
        ('"42"', '"42"'),
        ("01234", '"01234"'),
        ("1e5", '"1e5"'),
        ("no", '"no"'),
        ("12:30", '"12:30"'),
        ("2024-05-17", '"2024-05-17"'),
        ("1" * 40, f'"{"1" * 40}"'),
        ("true", "true"),
        ("", "null"),
        ("={id: 7} # a record", '{"id":7}'),
        ('="ticket #" & 7', '"ticket #7"'),
        ("=1 +\n    2", "3"),
        ("{a: 1, b: [x, =1+1]}", '{"a":1,"b":["x",2]}'),
    ],
)
async def test_a_value_is_what_its_author_meant(written, shown):
    assert (await play(setting(written))).said == [shown]


@pytest.mark.parametrize(
    ("value", "template", "said"),
    [
        ("=1.10 * 3", "{Local.X} each", "3.30 each"),
        ("=1 = 1", "{Local.X}", "True"),
        ("=Blank()", "({Local.X})", "()"),
        ("={a: 1}", "{Topic.X}", '{\n  "a": 1\n}'),
        ("=2", '{"{"}{If(Local.X > 1, {n: "}"}).n} # no text', "{}"),
        ("=2", "=Local.X * 2", "4"),
        ("=2", "== {Local.X} ==", "== 2 =="),
        ("'{1+1}'", "{Local.X}", "{1+1}"),
        ("=2", "{kind: Message, text: [' a{Local.X}', 'b ']}", "a2b"),
    ],
)
async def test_a_template_fills_its_holes(value, template, said):
    assert (await play(setting(value, template))).said == [said]


async def test_input_that_looks_like_a_formula_stays_text():
    workflow = build(
        """
        - SetTextVariable
          variable: Local.X
          value: {System.LastMessageText}
        - say {Local.X}
        """,
        configuration={"KEY": "hidden"},
    )
    assert (await play(workflow, input="=Env.KEY {Env.KEY}")).said == ["=Env.KEY {Env.KEY}"]


async def test_variables_are_set_in_order_reset_and_cleared_by_scope():
    show = "- say '{Local.A}/{Local.B}/{Global.C}'"
    played = await play(f"""
        - SetMultipleVariables
          assignments:
            - variable: init:Topic.A
              value: =Local.A + 1
            - variable: Local.B
              value: =Local.A + 1
            - variable: Global.C
              value: =Local.B + 1
        {show}
        - ResetVariable
          variable: Local.A
        - ClearAllVariables
          variables: ConversationHistory
        {show}
        - ClearAllVariables
          variables: ConversationScopedVariables
        {show}
        - ClearAllVariables
          variables: AllGlobalVariables
        {show}
    """)
    assert played.said == ["1/2/3", "/2/3", "//3", "//"]


async def test_env_comes_only_from_the_configuration(monkeypatch):
    monkeypatch.setenv("REGION", "from the process")
    workflow = build("- say {Env.NAME}/{Env.REGION}/{Env.'a:b'}", configuration={"NAME": "shop", "a:b": "c"})
    assert (await play(workflow)).said == ["shop//c"]


async def test_system_describes_the_input_and_its_conversation():
    played = await play("""
        - say {System.LastMessage.Role} {System.LastMessageText} {First(System.LastMessage.Content).Type}
        - say {System.LastMessageId = System.LastMessage.Id && !IsBlank(System.LastMessageId)}
        - say {System.ConversationId = System.Conversation.Id && !IsBlank(System.ConversationId)}
        - say {System.User.Language} {System.Conversation.LocalTimeZone} {System.Conversation.InTestMode}
    """)
    assert played.said == ["user hello Text", "True", "True", "en UTC False"]


def parsing(value_type):
    return f"""
        - ParseValue parse
          variable: Local.X
          value: =System.LastMessageText
          valueType: {value_type}
        - say {{JSON(Local.X, JSONFormat.FlattenValueTables)}}
    """


PERSON = "{kind: Record, properties: {age: Number, name: {type: String}, pets: {kind: Table, properties: {n: String}}}}"


@pytest.mark.parametrize(
    ("value_type", "text", "shown"),
    [
        ("Number", "42.5", "42.5"),
        ("String", "42", '"42"'),
        ("Boolean", "true", "true"),
        ("Date", "2024-05-17", '"2024-05-17"'),
        ("DateTime", "2024-05-17T10:30:00Z", '"2024-05-17T10:30:00.000Z"'),
        ("Time", "10:30", '"10:30:00.000"'),
        ("Table", '["a", "b"]', '["a","b"]'),
        ("Table", '[{"a": 1}, {"b": 2}]', '[{"a":1,"b":null},{"a":null,"b":2}]'),
        (
            PERSON,
            '```json\n{"age": 3, "x": 1, "pets": [{"n": "a", "y": 2}]}\n```',
            '{"age":3,"name":null,"pets":[{"n":"a"}]}',
        ),
    ],
)
async def test_parse_value_gives_the_type_asked_for(value_type, text, shown):
    assert (await play(parsing(value_type), input=text)).said == [shown]


@pytest.mark.parametrize(
    ("value_type", "text", "problem"),
    [
        ("Number", "many", "is no Number"),
        (PERSON, '{"name": "a"}', "The field 'age' is missing"),
        (PERSON, "[1]", "must be a Record, not a table"),
        (PERSON, "{age", "not JSON"),
        ("Table", '[1, "a"]', "mixes a number and text"),
        ("Table", '[{"a": 1}, 2]', "mixes a number and a record"),
    ],
)
async def test_parse_value_fails_on_what_does_not_fit(value_type, text, problem):
    error = (await play(parsing(value_type), input=text)).error
    assert problem in str(error)
    assert (error.action_id, error.line) == ("parse", 6)


async def test_parse_value_leaves_blank_alone():
    assert (await play(parsing("Number").replace("System.LastMessageText", "Blank()"))).said == ["null"]


def editing(start, *lines):
    return "\n".join(
        [
            f"- SetVariable\n  variable: Local.T\n  value: {start}",
            "- SetVariable\n  variable: Local.Before\n  value: =Local.T",
            "- SetVariable\n  variable: Local.R\n  value: unset",
            "\n  ".join(lines),
            "  itemsVariable: Local.T",
            "- say {JSON(Local.T, JSONFormat.FlattenValueTables)} {JSON(Local.R)} {CountRows(Local.Before)}",
        ]
    )


@pytest.mark.parametrize(
    ("start", "change", "operation", "value", "table", "result"),
    [
        ("=[{a: 1, b: 2}]", "Add", "AddItem", "={a: 3, c: 4}", '[{"a":1,"b":2},{"a":3,"b":null}]', '{"a":3,"b":null}'),
        ("=[]", "Add", "AddItem", "=5", "[5]", '{"Value":5}'),
        ("=[1, 2, 1, 3]", "Remove", "RemoveItem", "=[1, 3]", "[2]", "{}"),
        ("=[1, 2]", "Remove", "RemoveItem", "=1", "[1,2]", '"unset"'),
        ("=[1, 2]", "Clear", "ClearItems", "", "[]", "null"),
        ("=[1, 1, 2]", "TakeFirst", "TakeFirstItem", "", "[1,2]", '{"Value":1}'),
        ("=[1, 2, 2]", "TakeLast", "TakeLastItem", "", "[1,2]", '{"Value":2}'),
        ("=[]", "TakeLast", "TakeLastItem", "", "[]", "null"),
    ],
)
async def test_an_edit_changes_the_table_and_no_copy_of_it(start, change, operation, value, table, result):
    rows, operands = len(evaluate_formula(start[1:])), [f"value: {value}", "resultVariable: Local.R"]
    first = editing(start, "- EditTable", f"changeType: {change}", *operands)
    inner = [f"  {each}" for each in (f"kind: {operation}Operation", *operands)]
    second = editing(start, "- EditTableV2", "changeType:", *inner)
    assert (await play(first)).said == [f"{table} {result} {rows}"]
    result = result if change.startswith("Take") else '"unset"'
    assert (await play(second)).said == [f"{table} {result} {rows}"]


@pytest.mark.parametrize(
    ("then", "said"),
    [
        ("- say '{CountRows(Local.T)}'", "99 100 101 102 103 104"),
        ("- {kind: SetVariable, id: set, variable: Local.T, value: =Sequence(100)}", "96 97 98 99 100 104"),
        ("- {kind: EditTable, id: take, itemsVariable: Local.T, changeType: TakeLast}", "98 99 100 101 102 104"),
        ("- ClearAllVariables\n        - {kind: SetVariable, id: set, variable: Local.T, value: '=[]'}", "104"),
    ],
)
async def test_rows_added_to_a_long_table_are_part_of_it(then, said):
    played = await play(f"""
        - {{kind: SetVariable, id: start, variable: Local.T, value: =Sequence(99)}}
        - Foreach
          items: =Sequence(4, 100)
          value: Local.N
          actions:
            - {{kind: EditTable, id: add, itemsVariable: Local.T, changeType: Add, value: =Local.N}}
        {then}
        - {{kind: EditTable, id: last, itemsVariable: Local.T, changeType: Add, value: 104}}
        - say {{Concat(LastN(Local.T, 6), Value, " ")}}
    """)
    assert played.said[-1] == said


@pytest.mark.parametrize("change", ["Clear", "Add"])
async def test_editing_what_is_no_table_fails(change):
    played = await play(editing("=1", "- EditTable", f"changeType: {change}", "value: 2"))
    assert "Local.T must be a table, not a number" in str(played.error)


LONG = '=[Concat(Sequence(1000), "0123456789")]'


@pytest.mark.parametrize(
    ("start", "doubling"),
    [
        ("x", "SetVariable again\n  variable: Local.X\n  value: =Local.X & Local.X"),
        ("x", "SetTextVariable again\n  variable: Local.X\n  value: '{Local.X}{Local.X}'"),
        ("=[1]", "SetVariable again\n  variable: Local.X\n  value: =Table(Local.X, Local.X)"),
        (LONG, "SetVariable again\n  variable: Local.X\n  value: {a: =Local.X, b: =Local.X}"),
        (LONG, "EditTable again\n  itemsVariable: Local.X\n  changeType: Add\n  value: =Local.X"),
        ("x", "SetVariable again\n  variable: Local.X\n  value: =Sequence(1e9)"),
    ],
    ids=["text", "template", "rows", "mapping", "edit", "sequence"],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_doubling_loop_meets_a_limit(start, doubling, anyio_backend):
    loop = f"- SetVariable\n  variable: Local.X\n  value: {start}\n- {doubling}\n- GotoAction\n  actionId: again"
    played = await play(loop, environment=InProcessExecution.lockstep)
    assert re.search("limit|at most", str(played.error))
    assert played.invoked.count("again") <= 25


@pytest.mark.parametrize("doubled", ["{a: Local.X, b: Local.X}", "[Local.X, Local.X]"])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_loop_that_nests_a_value_in_itself_is_refused_while_it_is_cheap_to_save(doubled, anyio_backend):
    loop = f"- SetVariable again\n  variable: Local.X\n  value: ={doubled}\n- GotoAction\n  actionId: again"
    played = await play(loop, environment=InProcessExecution.lockstep)
    assert "too large a value" in str(played.error)
    assert played.invoked.count("again") <= 16


def test_evaluate_formula_takes_and_gives_plain_data():
    variables = {"Topic": {"Prices": [1, 2.5], "Day": datetime.date(2024, 5, 17), "Unread": object()}}
    assert evaluate_formula("{n: CountRows(Local.Prices), day: Topic.Day + 1}", variables) == {
        "n": Decimal(2),
        "day": datetime.date(2024, 5, 18),
    }
    with pytest.raises(DeclarativeModelError):
        evaluate_formula("Local.Missing", variables)
    with pytest.raises(DeclarativeActionError):
        evaluate_formula("1/0")
