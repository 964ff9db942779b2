"""Each sample under samples/agents, on a scripted model."""

import importlib
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent_workflows.agents import ChatClientError, FunctionResultContent
from agent_workflows.testing import ScriptedChatClient

SAMPLES = Path(__file__).parents[2] / "samples" / "agents"
SCRIPTS = sorted(path.stem for path in SAMPLES.glob("*.py") if "__main__" in path.read_text(encoding="utf-8"))
call = ScriptedChatClient.call


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(SAMPLES)
    yield importlib.import_module
    for path in SAMPLES.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def run(load, monkeypatch, capsys):
    """Gives the lines that a sample prints, without empty ones and the prompts for input."""

    async def run(name, *arguments, typed=""):
        keys = io.StringIO(typed)

        def read_line(prompt):
            if line := keys.readline():
                return line
            raise EOFError

        monkeypatch.setattr("builtins.input", read_line)
        await load(name).main(*arguments)
        return [line for line in capsys.readouterr().out.splitlines() if line]

    return run


def texts(prompt):
    return [message.text for message in prompt]


def results(prompt):
    return [c.result for message in prompt for c in message.contents if isinstance(c, FunctionResultContent)]


def by_instructions(**replies):
    """A model for agents that run at once: it answers by a word of their instructions."""
    return ScriptedChatClient(lambda _, options: next(v for k, v in replies.items() if k in options.instructions))


def as_json(**fields):
    return json.dumps(fields)


async def test_a_chain_of_agents_streams_each_translation(run):
    model = ScriptedChatClient([["Bon", "jour"], "Buenos días", "Good day"])
    lines = await run("agents_in_workflows", model)
    assert lines == ["French: Bon", "French: jour", "Spanish: Buenos días", "English: Good day"]
    assert texts(model.prompts[2]) == ["Good morning!", "Bonjour", "Buenos días"]


@pytest.mark.parametrize(
    ("pattern", "last_prompt"),
    [("sequential", ["Good morning!", "fr", "es"]), ("sequential-chain-only", ["es"])],
)
async def test_a_sequence_shows_all_or_only_the_last_reply(run, pattern, last_prompt):
    model = ScriptedChatClient(["fr", "es", "en"])
    assert await run("patterns", model, typed=pattern) == ["French: fr", "Spanish: es", "English: en"]
    assert texts(model.prompts[-1]) == last_prompt


async def test_concurrent_agents_see_only_the_input(run):
    model = by_instructions(French="fr", Spanish="es", English="en")
    assert sorted(await run("patterns", model, typed="concurrent")) == ["English: en", "French: fr", "Spanish: es"]
    assert [texts(prompt) for prompt in model.prompts] == [["Good morning!"]] * 3


async def test_triage_hands_each_question_to_its_tutor(run):
    model = ScriptedChatClient([call("handoff_to_1"), "Four.", call("handoff_to_2"), "In 1066."])
    assert await run("patterns", model, typed="handoffs\n2+2?\nHastings?\n") == [
        "triage: [calls handoff_to_1]",
        "math_tutor: Four.",
        "triage: [calls handoff_to_2]",
        "history_tutor: In 1066.",
    ]
    assert texts(model.prompts[-1]) == ["2+2?", "Four.", "Hastings?"]


async def test_the_round_table_ends_after_five_speakers(run):
    lines = await run("patterns", ScriptedChatClient(list("abcde")), typed="groupchat")
    assert lines == ["French: a", "Spanish: b", "English: c", "French: d", "Spanish: e"]


async def test_an_unknown_pattern_is_named(run):
    with pytest.raises(SystemExit, match="no pattern 'circular'"):
        await run("patterns", ScriptedChatClient([]), typed="circular")


async def test_each_of_three_models_plays_its_part(run):
    models = [ScriptedChatClient([reply]) for reply in (["A ", "draft."], "One is false.", "The rest.")]
    assert await run("multi_model", *models) == ["writer: A draft.", "checker: One is false.", "editor: The rest."]
    assert texts(models[2].prompts[0])[1:] == ["A draft.", "One is false."]


@pytest.mark.parametrize(
    ("verdict", "outcome", "reaches_responder"),
    [("PASS", "passed", True), ("BLOCK", "blocked", False), ("Hmm.", "blocked", False)],
)
async def test_only_a_question_that_passes_reaches_the_responder(run, verdict, outcome, reaches_responder):
    model = ScriptedChatClient([verdict, "So."])
    assert await run("agents_and_executors", model, typed="Why?") == [
        "Question: Why?",
        "Inverter1: ?yhW",
        "Inverter2: Why?",
        f"Screening: {outcome}",
        "Answer: So.",
    ]
    assert ("Why?" in model.prompts[1][0].text) is reaches_responder


async def test_the_three_examples_run_on_one_builder_and_share_no_conversation(run):
    model = ScriptedChatClient(["PASS", "Deep.", "BLOCK", "No.", "PASS", "Cold."])
    lines = await run("agents_and_executors", model)
    assert [line for line in lines if line.startswith("Answer")] == ["Answer: Deep.", "Answer: No.", "Answer: Cold."]
    assert [len(prompt) for prompt in model.prompts] == [1] * 6


REJECT, APPROVE = as_json(approved=False, feedback="Shorter."), as_json(approved=True, feedback="")


async def test_the_writer_rewrites_until_the_critic_approves(run):
    model = ScriptedChatClient(["Long", REJECT, "Short", APPROVE, "Trees: Short"])
    assert await run("writer_critic", model) == [
        "Draft 1: Long",
        f"Critic: {REJECT}",
        "Draft 2: Short",
        f"Critic: {APPROVE}",
        "Published: Trees: Short",
    ]
    assert texts(model.prompts[2]) == ["Your draft:\nLong\n\nRewrite it: Shorter."]
    assert list(model.options[1].response_format.schema["properties"]) == ["approved", "feedback"]


async def test_the_third_draft_stands(run):
    model = ScriptedChatClient(["a", REJECT, "b", REJECT, "c", REJECT, "Trees: c"])
    assert (await run("writer_critic", model))[-2:] == ["That was draft 3, so it stands.", "Published: Trees: c"]
    assert texts(model.prompts[-1]) == ["c"]


@pytest.mark.parametrize(
    ("name", "finding", "line"),
    [
        ("edge_condition", {"is_spam": True}, "Discarded: Odd."),
        ("edge_condition", {"is_spam": False}, "Replied: Re: Lunch?"),
        ("switch_case", {"verdict": "spam"}, "Discarded: Odd."),
        ("switch_case", {"verdict": "not_spam"}, "Replied: Re: Lunch?"),
        ("switch_case", {"verdict": "uncertain"}, "Held for review: Odd. It says: Lunch?"),
    ],
)
async def test_an_email_takes_the_branch_of_its_verdict(run, name, finding, line):
    model = by_instructions(spam=as_json(reason="Odd.", **finding), reply=as_json(text="Re: Lunch?"))
    assert await run(name, model, "Lunch?") == [line]
    assert {text for prompt in model.prompts for text in texts(prompt)} == {"Lunch?"}
    assert list(model.options[0].response_format.schema["properties"]) == ["reason", *finding]


@pytest.mark.parametrize(
    ("verdict", "email", "lines"),
    [
        ("not_spam", "x" * 100, ["Archived: " + "x" * 100, "Replied: Yes."]),
        ("not_spam", "x" * 101, ["Archived: Many x.", "Replied: Yes."]),
        ("spam", "Win!", ["Archived: Win!", "Discarded: Odd."]),
        ("spam", "x" * 101, ["Discarded: Odd."]),
        ("uncertain", "Hi", ["Archived: Hi", "Held for review: Odd. It says: Hi"]),
    ],
    ids=["short", "long", "short spam", "long spam", "uncertain"],
)
async def test_the_selector_goes_by_verdict_and_length(run, verdict, email, lines):
    model = by_instructions(
        spam=as_json(reason="Odd.", verdict=verdict), reply=as_json(text="Yes."), sentence=as_json(text="Many x.")
    )
    first, *rest = await run("multi_selection", model, email)
    assert (first, sorted(rest)) == (f"Classified: {verdict}", lines)


async def test_an_answer_that_does_not_fit_ends_the_sample_and_names_the_field(run):
    with pytest.raises(SystemExit, match="verdict"):
        await run("switch_case", ScriptedChatClient(as_json(reason="Odd.", verdict="perhaps")))


async def test_both_experts_come_in_one_output(run):
    lines = await run("fan_out", by_instructions(physicist="Density.", chemist="Bonds."))
    assert sorted(lines) == ["Chemist: Bonds.", "Physicist: Density."]


def slogan_rounds(*ratings):
    for number, rating in enumerate(ratings):
        yield as_json(task="Sell", slogan=f"Fold {number}")
        yield as_json(comments="Hm.", rating=rating, actions="Rhyme.")


async def test_the_slogan_writer_remembers_its_first_try(run):
    model = ScriptedChatClient(slogan_rounds(7, 8))
    lines = await run("custom_agent_executors", model)
    assert lines == ["Slogan: Fold 0", "Rated 7: Hm.", "Slogan: Fold 1", "Rated 8: Hm.", "Accepted: Fold 1"]
    assert texts(model.prompts[2])[1:] == [as_json(task="Sell", slogan="Fold 0"), "That got 7 of 10. Hm. Rhyme."]


async def test_the_reviewer_gives_up_after_three_rewrites(run):
    lines = await run("custom_agent_executors", ScriptedChatClient(slogan_rounds(1, 2, 3, 4)))
    assert lines[-1] == "Given up after 3 rewrites: Fold 3"


async def test_a_workflow_as_an_agent_keeps_two_streams_apart_and_remembers(run):
    model = ScriptedChatClient(
        lambda prompt, options: ["fr " if "French" in options.instructions else "en ", prompt[-1].text]
    )
    lines = await run("workflow_as_agent", model, typed="One\nTwo\nexit\nThree\n")
    assert len(lines) == 6
    for word, turn in (("One", lines[:3]), ("Two", lines[3:])):
        assert sorted(turn[:2]) == [f"English: en {word}", f"French: fr {word}"]
        assert turn[2] == f"Together: fr {word} / en {word}"
    assert sorted(map(texts, model.prompts[2:])) == [["One", "en One", "Two"], ["One", "fr One", "Two"]]


async def test_all_three_agents_have_spans_in_one_trace(run):
    lines = await run("traced_workflow_as_agent", by_instructions(French="Salut", English="Hello"), typed="One")
    names, traces = zip(*re.findall(r"span (.*) in trace (\w+)", "\n".join(lines)), strict=True)
    agents = [f"invoke_agent {name}" for name in ("Bilingual(bilingual)", "English", "French")]
    assert sorted(names) == ["chat", "chat", *agents, "main"]
    assert len(set(traces)) == 1
    assert "French: Salut" in lines


@pytest.mark.parametrize(
    ("typed", "result"),
    [("y", "Version 3.1 is live."), *((no, "The call was not approved, and did not run.") for no in ("n", ""))],
)
async def test_the_release_happens_only_if_it_is_approved(run, typed, result):
    version = {"version": "3.1"}
    tester = [call("run_tests", {"suite": "unit"}), "Green."]
    operator = [call("check_staging"), call("plan_rollback", version), call("release", version), "Over."]
    model = ScriptedChatClient(tester + operator)
    assert await run("group_chat_tool_approval", model, typed=typed) == [
        "Tester: Green.",
        "Operator_UserInput asks to call release with {'version': '3.1'}",
        "Operator: Over.",
    ]
    assert results(model.prompts[-1])[-3:] == ["Staging is well.", "Version 3.1 can be rolled back.", result]


async def test_the_help_desk_returns_to_whoever_spoke_last(run):
    model = ScriptedChatClient([call("handoff_to_2"), "Monday.", "By van.", call("handoff_to_1"), "Ten euros."])
    lines = await run("handoff", model, typed="When?\nHow?\nHow much?\nexit\n")
    assert lines == ["Delivery: Monday.", "Delivery: By van.", "Billing: Ten euros."]


def ledger(speaker="", *, done=False, stuck=False):
    return as_json(
        is_request_satisfied=done,
        is_in_loop=stuck,
        is_progress_being_made=not stuck,
        next_speaker=speaker,
        instruction_or_question="Go.",
    )


async def test_the_manager_plans_delegates_and_answers(run):
    work = [ledger("Researcher"), "2 kW.", ledger("Analyst"), call("yearly_kwh", {"watts": 2000, "hours_a_day": 1})]
    model = ScriptedChatClient(["Some facts.", "Ask, then add.", *work, "730.", ledger(done=True), "The kettle."])
    lines = await run("magentic", model)
    assert lines[0] == "[Plan]"
    assert "Ask, then add." in lines
    assert lines[-6:] == [
        "[Next] Researcher is told: Go.",
        "Researcher: 2 kW.",
        "[Next] Analyst is told: Go.",
        "Analyst: 730.",
        "[Done]",
        "Manager: The kettle.",
    ]
    assert results(model.prompts[6]) == ["730.0"]


async def test_the_manager_plans_again_after_four_stalls(run):
    stall = ledger("Researcher", stuck=True)
    script = ["Facts.", "Plan A.", *[stall, "Er."] * 3, stall, "More facts.", "Plan B.", ledger(done=True), "Unknown."]
    lines = await run("magentic", ScriptedChatClient(script))
    assert lines.count("[Stuck] Researcher is told: Go.") == 4
    assert lines.index("Plan A.") < lines.index("[New plan]") < lines.index("Plan B.")


@pytest.mark.parametrize("name", SCRIPTS)
async def test_a_model_that_fails_ends_the_sample_with_its_error(run, name):
    models = [ScriptedChatClient(lambda _: ChatClientError("Out of credit."))] * (3 if name == "multi_model" else 1)
    with pytest.raises(SystemExit, match=r"The run failed: .*Out of credit"):
        await run(name, *models, typed="sequential")


@pytest.fixture
def set_variables(monkeypatch):
    for name in [name for name in os.environ if "OPENAI_" in name]:
        monkeypatch.delenv(name)
    return lambda **variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.mark.parametrize("variables", [{}, {"OPENAI_MODEL": "m"}, {"OPENAI_API_KEY": "k"}])
def test_missing_variables_are_named(load, set_variables, variables):
    set_variables(**variables)
    with pytest.raises(SystemExit, match=r"OPENAI_MODEL.*OPENAI_API_KEY.*OPENAI_BASE_URL"):
        load("endpoint").chat_client()


def test_an_agent_with_a_service_of_its_own_is_not_given_the_common_key(load, set_variables, monkeypatch):
    monkeypatch.setattr("agent_workflows.agents.openai.OpenAIChatClient", lambda model, **rest: (model, *rest.values()))
    set_variables(OPENAI_MODEL="m", OPENAI_BASE_URL="http://127.0.0.1:1", OPENAI_API_KEY="common")
    set_variables(A_OPENAI_MODEL="a", B_OPENAI_BASE_URL="http://127.0.0.1:2")
    assert load("endpoint").chat_client("A_") == ("a", "http://127.0.0.1:1", "common")
    assert load("endpoint").chat_client("B_") == ("m", "http://127.0.0.1:2", "")


def test_a_script_without_a_model_says_so_in_one_line(set_variables, tmp_path):
    done = subprocess.run([sys.executable, SAMPLES / "handoff.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"This sample needs a model\..*\n", done.stderr)


def test_the_table_lists_every_sample():
    assert sorted(re.findall(r"^\| \[(\w+)\.py\]", (SAMPLES / "README.md").read_text("utf-8"), re.MULTILINE)) == SCRIPTS
