"""A file that is edited while a session waits."""

import io

import pytest

from agent_workflows import CheckpointMismatchError, WorkflowValidationError
from agent_workflows.declarative import DeclarativeWorkflowBuilder
from tests.declarative.playing import document, follow

FILE = document("""
    - Foreach each
      items: =[1, 2]
      value: Local.Turn
      actions:
        - Question ask
          variable: Local.Count
          entity: NumberPrebuiltEntity
          prompt: How many?
          alwaysPrompt: true
        - say Order {Local.Turn} costs {Local.Count * 2}
""")
DEARER = FILE.replace("* 2", "* 3")


def build(text, **keywords):
    return DeclarativeWorkflowBuilder.build(str, io.StringIO(text), **keywords)


async def said_after_a_change(deploy, changed):
    old = build(FILE)
    async with deploy(lambda: old) as environment, await environment.run_streaming(old, "tea", session_id="s") as run:
        assert (await follow(run)).prompts == ["How many?"]
    async with deploy(lambda: changed) as environment, await environment.attach(changed, "s") as run:
        return (await follow(run, ["1", "5"])).said


async def test_a_session_does_not_go_on_under_an_edited_formula(deploy):
    with pytest.raises(CheckpointMismatchError, match="YAML file"):
        await said_after_a_change(deploy, build(DEARER))


async def test_comments_and_line_ends_are_no_change(deploy):
    saved_again = f"# Takes two orders.\n{FILE}\n".replace("\n", "\r\n")
    assert await said_after_a_change(deploy, build(saved_again)) == ["Order 1 costs 2", "Order 2 costs 10"]


async def test_a_migration_takes_a_session_to_the_edited_file(deploy):
    changed = build(DEARER, version=2, migrations={1: {}})
    assert await said_after_a_change(deploy, changed) == ["Order 1 costs 3", "Order 2 costs 15"]


async def test_migrations_rename_a_loop_and_its_open_question_and_edit_variables(deploy):
    def renumber(draft):
        draft.shared_state("Local")["Turn"] += 100

    migrations = {1: {"renamed": {"ask": "ask_count", "each": "orders"}}, 2: {"edit": renumber}}
    text = FILE.replace("id: ask", "id: ask_count").replace("id: each", "id: orders")
    changed = build(text, version=3, migrations=migrations)
    assert await said_after_a_change(deploy, changed) == ["Order 101 costs 2", "Order 2 costs 10"]


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"version": 0}, "whole number"),
        ({"version": 2, "migrations": [1]}, "maps versions to keywords"),
        ({"version": 2, "migrations": {1: {"ask": "ask_again"}}}, "may have 'renamed'"),
    ],
)
def test_a_bad_version_or_migration_is_named(keywords, named):
    with pytest.raises(WorkflowValidationError, match=named):
        build(FILE, **keywords)
