"""What an author is told of a file, however it was saved, and whatever is wrong with it."""

import contextlib
import io
import random
import re

import pytest

from agent_workflows import ConfigurationError
from agent_workflows.declarative import (
    DeclarativeModelError,
    DeclarativeWorkflowBuilder,
    DeclarativeWorkflowOptions,
    LocalAgentProvider,
)
from agent_workflows.testing import ScriptedChatClient
from tests.declarative.playing import HEAD, SAMPLES, build, document, play

SHOP = (SAMPLES / "shop.yaml").read_text(encoding="utf-8")
SET = "- SetVariable one\n  variable: Local.Count\n  value: 1\n"


def mistake_in(text):
    with pytest.raises(DeclarativeModelError) as caught:
        DeclarativeWorkflowBuilder.build(str, io.BytesIO(text) if isinstance(text, bytes) else io.StringIO(text))
    return caught.value


@pytest.mark.parametrize(
    ("actions", "line", "said"),
    [
        ("- SetVaraible two\n  variable: Local.X", 10, "no kind of an action. Did you mean 'SetVariable'?"),
        ("- SetVariable two\n  variable: Local.X\n  vaule: 1", 13, "no field of SetVariable. Did you mean 'value'?"),
        ("- SetVariable two\n  value: 1", 10, "The field 'variable' of SetVariable is missing"),
        ("- SetVariable two\n  value: 1\n  variable: System.X", 13, "must be a variable to write"),
        ("- SetVariable two\n  value: 1\n  variable: =Local.X", 13, "must be a variable to write"),
        ("- SetVariable two\n  variable: Local.X\n  value: Local.Count + 1", 13, "Put '=' before a formula"),
        ("- Foreach two\n  value: Local.X\n  items: Topic.Count", 13, "Put '=' before a formula"),
        ("- InvokeFunctionTool two\n  functionName: a\n  arguments: {key: Env.KEY}", 13, "Put '=' before a formula"),
        ("- InvokeFunctionTool two\n  functionName: System.LastMessageText", 12, "Put '=' before a formula"),
        ("- GotoAction two\n  actionId: onne", 12, "no action 'onne' to go to. Did you mean 'one'?"),
        ("- SendActivity two\n  activity: {Local.Cuont}", 12, "Count"),
        ("- SendActivity two\n  activity: |\n    a\n    {Uper(1)}", 14, "Upper"),
        ("- SendActivity two\n  activity: a {Local.Count", 12, "never closed"),
        ("- SendActivity two\n  activity: [a]", 12, "must be text"),
        ("- Question two\n  variable: Local.X\n  prompt: a\n  entity: NumberEntity", 14, "'NumberPrebuiltEntity'?"),
        ("- Question two\n  variable: Local.X\n  prompt: a\n  autoSend: yes", 14, "must be true or false"),
        ("- Question two\n  variable: Local.X\n  prompt: a\n  repeatCount: 1.5", 14, "must be a whole number"),
        ("- ClearAllVariables two\n  variables: AllGlobals", 12, "Did you mean 'AllGlobalVariables'?"),
        ("- InvokeAzureAgent two\n  agent: {name: A}", 10, "needs DeclarativeWorkflowOptions(agent_provider=...)"),
        ("- HttpRequestAction two\n  url: a", 10, "http_request_handler"),
        ("- InvokeMcpTool two\n  serverUrl: a\n  toolName: b", 10, "mcp_tool_handler"),
        ("- InvokeFunctionTool two\n  functionName: a\n  output:\n    reslt: Local.X", 14, "Did you mean 'result'?"),
    ],
)
def test_a_mistake_is_reported_once_with_its_place(actions, line, said, tmp_path):
    file = tmp_path / "flow.yaml"
    file.write_text(document(SET + actions))
    with pytest.raises(DeclarativeModelError, match=re.escape(said)) as caught:
        DeclarativeWorkflowBuilder.build(str, file)
    assert (caught.value.file, caught.value.line, caught.value.action_id) == (str(file), line, "two")
    (text,) = str(caught.value).splitlines()
    assert text.startswith(f"{file}, line {line}, action 'two': ")


@pytest.mark.parametrize(
    ("written", "text"),
    [('"Local.X"', "Local.X"), ("System.Text.Json", "System.Text.Json"), (r'"\ud83c\udf75"', "\U0001f375")],
)
async def test_text_that_is_no_mistake_stays_text(written, text):
    assert (await play(f"- SetVariable\n  variable: Local.X\n  value: {written}\n- say {{Local.X}}")).said == [text]


def test_every_mistake_is_listed_in_the_order_of_the_file():
    error = mistake_in(document("- say {Local.X}\n- GotoAction\n  actionId: b\n- EndWorkflow\n  why: done"))
    assert re.findall(r"line (\d+)", str(error)) == ["8", "11", "14"]


def test_an_agent_that_the_provider_lacks_is_found_at_build():
    provider = LocalAgentProvider({"Writer": ScriptedChatClient([]).as_ai_agent()})
    with pytest.raises(DeclarativeModelError, match=r"no agent 'Writter'\. Did you mean 'Writer'\?"):
        build("- InvokeAzureAgent\n  agent: {name: Writter}", provider)


NESTED = "- ConditionGroup\n  conditions:\n  - condition: =true\n    actions:\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ("- a", "must be a mapping"),
        ("kind: Dialog", "no kind of the workflow"),
        (HEAD.replace("  id: flow\n", "") + "    []", "'id' of 'trigger' is missing"),
        (document(SET + SET), "The id 'one' is already taken, on line 7"),
        (document("- EndWorkflow flow_Root"), "already taken"),
        (HEAD + "  - kind: EndWorkflow", "The field 'id' of EndDialog is missing"),
        (document(SET + "  value: 2"), "line 10: The key 'value' is already on line 9"),
        (document("- say &a b"), "anchors are not allowed"),
        (document("- say *a"), "aliases are not allowed"),
        (document("- say !!python/name:os.getcwd"), "tags and anchors are not allowed"),
        (document("- say Note: this"), "line 8: This is not valid YAML.*put text that holds ': ' in quotes"),
        (document(SET).replace("      value", "\tvalue"), "line 9.*Use spaces in place of tabs"),
        (document(SET).replace("kind: Workflow", "kind:\xa0Workflow"), "Line 1 has a no-break space"),
        (document(SET) + "---\nkind: Workflow", "a second begins"),
        (document("- say \x00"), r"line 8: The character U\+0000"),
        (document("- say caf\xe9").encode("cp1252"), "line 8: The file is not UTF-8 text"),
        ("a: " + "[" * 100_000, "nested more than 100 levels"),
        (document("- say " + "{1}" * 10_001), "more than 10,000 formulas"),
        pytest.param("[" + "a," * 50_000 + "]", "more than 50,000 keys, values", marks=pytest.mark.slow),
        ("#" * (2**20 + 1), "larger than 1 MiB"),
        (HEAD + "".join(f"  - {{id: a{n}}}\n" for n in range(2001)), "more than 2,000 actions"),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "bytes",
)
def test_a_file_that_cannot_be_read_says_why(text, said):
    assert re.search(said, str(mistake_in(text)))


@pytest.mark.parametrize(
    "text",
    [
        "name: greet\nactions:\n  - kind: SendActivity\n    activity: {text: hi}",
        document("- If\n  condition: =true"),
        document("- SetValue\n  path: Local.X"),
        document("- SetVariable\n  variable: Workflow.Outputs.result\n  value: 1"),
        document("- Foreach\n  source: =[1]\n  itemName: item"),
        document("- Question\n  question: {text: Why}\n  variable: Local.X"),
        document("- SendActivity\n  activity:\n    text: hi"),
        document("- say =inputs.name"),
    ],
)
def test_the_other_dialect_is_named(text):
    (said,) = str(mistake_in(text)).splitlines()
    assert "the dialect of Agent Framework's Python package" in said


def test_the_options_bound_formulas():
    actions = "- say {Abs(Abs(Abs(1)))}"
    build(actions, maximum_call_depth=3, maximum_expression_length=16)
    for limit in ({"maximum_call_depth": 2}, {"maximum_expression_length": 15}):
        with pytest.raises(DeclarativeModelError):
            build(actions, **limit)


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(DeclarativeModelError, match=r"missing\.yaml: The file cannot be read"):
        DeclarativeWorkflowBuilder.build(str, tmp_path / "missing.yaml")
    with pytest.raises(DeclarativeModelError, match="StringIO"):
        DeclarativeWorkflowBuilder.build(str, SHOP)
    with pytest.raises(ConfigurationError, match="input_type"):
        DeclarativeWorkflowBuilder.build("flow.yaml", DeclarativeWorkflowOptions())
    with pytest.raises(ConfigurationError, match="LocalAgentProvider"):
        DeclarativeWorkflowOptions({})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_reads_the_same(encoding, tmp_path):
    text = document('- say {"é"} ☕ \n- SendActivity\n  activity: |\n    a\n    {Len("b\n    c")}')
    file = tmp_path / "flow.yaml"
    file.write_text(text, encoding=encoding, newline="\r\n")
    with file.open(encoding=encoding.removesuffix("-sig"), newline="") as opened:
        for source in (file, opened):
            assert (await play(DeclarativeWorkflowBuilder.build(str, source))).said == ["é ☕", "a\n3"]


def test_the_deepest_file_builds():
    actions = "".join("    " * depth + line for depth in range(24) for line in NESTED.splitlines(keepends=True))
    assert len(build(actions).reflect_executors()) == 2 + 2 * 24


PIECES = [
    *"{}[]:,-#&*!|>'\"%@`?=\\ \t\n\r\0\x85\ufeff\u2028",
    ": ",
    "- ",
    "\n  ",
    "---\n",
    '"\\U9',
    '"\\ud800"',
    "null",
]


def mutated(chance, text, words):
    lines = text.splitlines(keepends=True)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(lines))
        line, cut = lines[at], chance.randrange(len(lines[at]) + 1)
        key, _, value = line.partition(":")
        lines[at] = chance.choice(
            [
                "",
                chance.choice(lines),
                f"  {line}",
                line[2:],
                line[:cut] + chance.choice(PIECES) + line[cut:],
                f"{key}: {chance.choice([*PIECES, '[]', '{}', '[a]', '{a: b}', '[[]]', '[~]', '=', chr(34) * 2])}\n",
                f"{key}: {chance.choice(words)}\n",
                re.sub(r"\w+$", chance.choice(words), key) + f":{value}",
            ]
        )
    return "".join(lines)


@pytest.mark.parametrize("rounds", [150, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_mangled_file_builds_or_raises_a_model_error(rounds):
    chance, built = random.Random(16), 0
    texts = [each.read_text(encoding="utf-8") for each in sorted(SAMPLES.glob("*.yaml"))]
    words = sorted(set(re.findall(r"\w[\w.]*", "".join(re.sub("#.*", "", each) for each in texts))))
    for _ in range(rounds):
        text = mutated(chance, chance.choice(texts), words)
        with contextlib.suppress(DeclarativeModelError):
            DeclarativeWorkflowBuilder.check(io.StringIO(text))
            built += 1
    assert 0 < built < rounds
