"""The samples of one agent, on a scripted model."""

import json
import runpy
from pathlib import Path

import pytest

from agent_workflows.testing import ScriptedChatClient
from tests.agents.test_samples import as_json, call, results, texts


def load(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "samples" / "single_agent" / f"{name}.py"))


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives the lines that a sample prints."""

    async def run(name, *arguments, typed=""):
        monkeypatch.setattr("builtins.input", lambda prompt: typed)
        await load(name)["main"](*arguments)
        return capsys.readouterr().out.splitlines()

    return run


async def test_memory_outlasts_serialising_and_moves_to_a_new_session(run):
    heard = iter([as_json(), as_json(name="Kit"), as_json(city="Bergen")])
    model = ScriptedChatClient(lambda _, options: next(heard) if options.response_format else "Welcome.")

    assert "Remembered: Kit, Bergen" in await run("memory", model)
    assert "Find out the guest's name" in model.options[0].instructions
    assert model.options[-1].instructions.endswith("The guest's name is Kit.\nThe guest's city is Bergen.")
    assert len(model.prompts[-1]) == 1


@pytest.mark.parametrize(("typed", "result"), [("y", "Berth 12 in Bergen"), ("n", "The call was not approved")])
async def test_the_tool_runs_only_if_approved(run, typed, result):
    model = ScriptedChatClient([call("book_berth", {"harbour": "Bergen"}), "Done."])

    assert (await run("tool_approval", model, typed=typed))[-1] == "Done."
    assert results(model.prompts[-1])[0].startswith(result)


async def test_each_way_gives_an_object(run):
    model = ScriptedChatClient(lambda _, options: as_json(name="Volga") if options.response_format else "The Volga.")

    assert [line.split()[-1] for line in await run("structured_output", model)] == ["Volga"] * 4
    assert texts(model.prompts[-1]) == ["The Volga."]


async def test_the_history_is_in_the_database_and_not_in_the_session(run):
    model = ScriptedChatClient(["A riddle.", "A rhyme."])

    _, stored, _, last = await run("history_storage", model)

    assert (json.loads(stored)["history"], json.loads(stored)["state_bag"]) == (
        [],
        {"DatabaseHistory": last.split()[-1]},
    )
    assert texts(model.prompts[1])[1:] == ["A riddle.", "Now the same riddle in rhyme."]


async def test_an_agent_asks_another(run):
    model = ScriptedChatClient(
        [
            call("Tide_desk", {"query": "Bergen?"}),
            call("high_tide", {"harbour": "Bergen"}),
            "At 14:20.",
            "Klokka 14:20.",
        ]
    )

    assert await run("agent_as_tool", model) == ["Klokka 14:20."]
    assert results(model.prompts[-1]) == ["At 14:20."]


async def test_each_kind_of_middleware_has_its_effect(run):
    tide = call("high_tide", {"harbour": "Bergen"})
    model = ScriptedChatClient(["No smuggling.", "Noted.", tide, "At 13:50.", tide, "At 14:20.", "No.", "No."])

    lines = await run("middleware", model, typed="y")

    assert "Forbidden words: No [hidden]." in lines
    assert texts(model.prompts[0] + model.prompts[1]) == [
        "Where is [hidden] easiest?",
        "Reach me at [hidden] or [hidden].",
    ]
    assert results(model.prompts[5]) == ["A storm moves high tide to 13:50.", "High tide in Bergen is at 14:20."]
    assert lines.count("  high_tide gave: High tide in Bergen is at 14:20.") == 2
    assert sum("model call with" in line for line in lines) == 9
    assert [prompt[-1].text[:11] for prompt in model.prompts[6:]] == ["The time is"] * 2


async def test_the_reducer_forgets_the_first_riddle(run):
    model = ScriptedChatClient(["1", "2", "3", "4"])

    assert [line.split()[3] for line in (await run("chat_reduction", model))[1::2]] == ["2", "4", "4", "4"]
    assert texts(model.prompts[-1]) == ["One about an anchor.", "3", "What was the first about?"]


async def test_provided_tools_change_the_list_and_old_lists_stay_out_of_the_history(run):
    calls = [
        *(call("add_item", {"item": item}) for item in ("boots", "map", "stove")),
        call("remove_item", {"number": 1}),
    ]
    model = ScriptedChatClient([*(reply for each in calls for reply in (each, "Done.")), "A raincoat."])

    assert '{"PackingList": ["boots", "stove"]}' in await run("additional_context", model)
    assert [text for text in texts(model.prompts[-1]) if "Still to pack" in text] == [
        "Still to pack: 0. boots; 1. stove"
    ]
    assert model.prompts[-1][-1].text.startswith("The forecast")


async def test_the_pipeline_shortens_the_prompt_and_not_the_history(run):
    model = ScriptedChatClient(lambda prompt: call("fare", {"port": "Molde"}) if prompt[-1].text else "Well, " * 300)

    lines = await run("compaction_pipeline", model, ScriptedChatClient(lambda _: "Fares were compared."))

    assert lines[-1] == "[28 messages in the history]"
    assert model.prompts[-1][0].text == "[Summary]\nFares were compared."
    assert max(map(len, model.prompts)) <= 16


async def test_tools_are_loaded_when_the_model_asks(run):
    def reply(prompt, options):
        if len(options.tools) == 1:
            return call("request_tools", {"need": "the wind"})
        return call("wind", {"harbour": "Bergen"}) if results(prompt)[-1] == "Loaded." else "Windy."

    lines = await run("dynamic_tools", ScriptedChatClient(reply))

    for line, count in [
        ("[offered: request_tools]", 6),
        ("[offered: request_tools, wind]", 12),
        ("[result: The wind in Bergen is 20 knots.]", 6),
    ]:
        assert lines.count(f"  {line}") == count


async def test_a_custom_agent_answers_and_keeps_its_history(run):
    assert await run("custom_agent") == ["ships love sailors", "wind follow waves"]

    agent = load("custom_agent")["EchoAgent"]()
    session = await agent.create_session()
    await agent.run("a b", session)
    session = await agent.deserialize_session(await agent.serialize_session(session))
    await agent.run("c d", session)
    assert texts(session.history) == ["a b", "b a", "c d", "d c"]


async def test_the_search_finds_passages_for_the_recent_questions(run):
    model = ScriptedChatClient(["Yes.", "Yes.", "On deck."])

    assert await run("text_search", model) == ["Yes.", "Yes.", "On deck."]
    assert [prompt[-1].text.count("Source:") for prompt in model.prompts] == [1, 2, 3]
