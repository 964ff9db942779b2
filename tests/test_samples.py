"""Each sample runs as a user would run it. The figures and the order of events are those of its .NET twin."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "samples"


def output_of(name, directory, *arguments, typed=""):
    command = [sys.executable, "-W", "error", str(SAMPLES / name), *arguments]
    done = subprocess.run(command, input=typed, cwd=directory, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.fixture(params=[(), ("--trio",)], ids=["asyncio", "trio"])
def run(request, tmp_path):
    return lambda name, *arguments, typed="": output_of(name, tmp_path, *arguments, *request.param, typed=typed)


@pytest.mark.parametrize("name", ["first_workflow.py", "streaming.py"])
def test_the_greeting_is_shouted_and_then_reversed(run, name):
    assert run(name) == ["UppercaseExecutor: HELLO, WORLD!", "ReverseTextExecutor: !DLROW ,OLLEH"]


def test_the_sub_workflow_works_between_its_neighbours(run):
    assert run("sub_workflows.py")[:8] == [
        "PrefixExecutor: INPUT: hello",
        "UppercaseExecutor: INPUT: HELLO",
        "ReverseExecutor: OLLEH :TUPNI",
        "AppendSuffixExecutor: OLLEH :TUPNI [PROCESSED]",
        "PostProcessExecutor: [FINAL] OLLEH :TUPNI [PROCESSED] [END]",
        "Result: [FINAL] OLLEH :TUPNI [PROCESSED] [END]",
        "",
        "flowchart TD",
    ]


def test_the_loop_finds_42_in_7_tries(run):
    assert run("loop.py") == ["Result: 42 found in 7 tries"]


def test_both_counters_read_the_shared_text(run, tmp_path):
    assert run("shared_states.py") == ["3 paragraphs, 50 words"]
    (tmp_path / "text").write_text("\n\n".join("word " * count for count in (90, 80, 70, 60, 93)))
    assert run("shared_states.py", "text") == ["5 paragraphs, 393 words"]


def test_map_reduce_takes_dotnets_four_steps_and_then_prints_its_result(run):
    lines = run("map_reduce.py")
    steps = "\n".join(lines).split("SuperStepStartedEvent")[1:]
    for kind in ("ExecutorInvokedEvent", "ExecutorCompletedEvent"):
        assert [Counter(re.findall(rf"{kind} (\w+)", step)) for step in steps] == [
            {"split_data_executor": 1},
            {f"map_executor_{number}": 1 for number in range(3)},
            {"shuffle_executor": 3},
            {f"reduce_executor_{number}": 4 for number in range(4)},
            {"completion_executor": 1},
        ]
    totals = "and: 2 count: 1 done: 1 in: 1 is: 2 more: 1 one: 2 run: 1 step: 2 the: 2 then: 2"
    assert " ".join(line.strip() for line in lines if line.startswith("  ")) == totals


def test_the_drawings_have_dotnets_nodes_and_edges(tmp_path):
    text = "\n".join(output_of("visualization.py", tmp_path))
    first, second = "fan_in_shuffle_executor_AAF0D85A", "fan_in_completion_executor_1E85EEB6"
    mappers = [f"map_executor_{number}" for number in range(3)]
    reducers = [f"reduce_executor_{number}" for number in range(4)]
    edges = [
        *((mapper, first) for mapper in mappers),
        (first, "shuffle_executor"),
        *((reducer, second) for reducer in reducers),
        (second, "completion_executor"),
        *(("split_data_executor", mapper) for mapper in mappers),
        *(("shuffle_executor", reducer) for reducer in reducers),
    ]
    assert re.findall(r"(\w+) --> (\w+);", text) == edges
    assert re.findall(r'"(\w+)" -> "(\w+)";', text) == edges


def test_a_person_finds_42_in_3_tries_despite_a_slip(run):
    assert run("human_in_the_loop.py", typed="50\nabc\n25\n42\n") == [
        "Guess my number: Too high. Try again: That is not a whole number.",
        "Too high. Try again: Too low. Try again: Result: 42 found in 3 tries",
    ]


def steps(first, lines, result):
    """One line of work and one checkpoint for each step. The result comes while the last executor is running."""
    shown = [each for step, line in enumerate(lines, first) for each in (line, f"  saved after step {step}")]
    return [*shown[:-2], f"Result: {result}", *shown[-2:]]


@pytest.mark.parametrize(
    ("name", "notice"),
    [("resume", "Back to checkpoint 6"), ("rehydrate", "A new workflow takes up checkpoint 6")],
)
def test_8_of_14_steps_run_again_from_the_sixth_checkpoint(run, name, notice):
    assert run(f"checkpoint/checkpoint_and_{name}.py") == [
        *steps(1, ["Guess ran", "Judge ran"] * 7, "42 found in 7 tries"),
        "14 checkpoints in all",
        "",
        notice,
        *steps(7, ["Guess ran", "Judge ran"] * 4, "42 found in 7 tries"),
    ]


def test_a_restored_game_remembers_only_the_first_guess(run):
    def rounds(*prompts):
        return [line for prompt in prompts for line in (f"{prompt}: GuessNumber ran", "GuessNumber ran", "Judge ran")]

    before = rounds("Guess my number", "50 is too high. Try again", "25 is too low. Try again")
    after = rounds("50 is too high. Try again", "40 is too low. Try again", "45 is too high. Try again")
    assert run("checkpoint/checkpoint_with_human_in_the_loop.py", typed="50\n25\n42\n40\n45\n42\n") == [
        *steps(1, before, "42 found in 3 tries"),
        "9 checkpoints in all",
        "",
        "Back to checkpoint 2",
        *steps(3, ["Judge ran", *after], "42 found in 4 tries"),
    ]


@pytest.mark.parametrize("name", ["human_in_the_loop.py", "checkpoint/checkpoint_with_human_in_the_loop.py"])
def test_a_game_ends_politely_when_input_runs_out(run, name):
    assert run(name, typed="50\n")[-1] == "No more input, so the game ends here."
