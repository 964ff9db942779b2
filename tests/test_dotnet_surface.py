"""Each type and member of .NET's public surface exists under the naming rules, or docs/porting.md says why not.

The list of that surface is not part of this repository. Without it these tests are skipped.
"""

import ast
import functools
import inspect
import json
import keyword
import os
import re
import textwrap
from pathlib import Path

import pytest

import agent_workflows
import agent_workflows.agents
import agent_workflows.stores

ROOT = Path(__file__).parent.parent
API = Path(os.environ.get("AGENT_WORKFLOWS_DOTNET_API") or ROOT.parent / "shared" / "dotnet" / "api.json")
PAGE = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
MODULES = (agent_workflows, agent_workflows.agents, agent_workflows.stores)
EXPORTS = {name: getattr(module, name) for module in MODULES for name in module.__all__}

# The rules under "Names" in docs/porting.md that are not a change of case.
RENAMED = {
    "IWorkflowContext": "WorkflowContext",
    "IWorkflowExecutionEnvironment": "ExecutionEnvironment",
    "ICheckpointStore": "CheckpointStore",
    "Dispose": "aclose",
    "DisposeAsync": "aclose",
}
PART_OF_THE_LANGUAGE = {"Equals", "GetHashCode", "ToString", "Deconstruct"}


@pytest.fixture(scope="module")
def surface():
    """The members of each type, with overloads and the generic forms of a type taken together."""
    if not API.exists():
        pytest.skip(f"There is no list of .NET's surface at {API}. Set AGENT_WORKFLOWS_DOTNET_API to its path.")
    types = {}
    for full_name, description in json.loads(API.read_text(encoding="utf-8")).items():
        name = re.split(r"[`<]", full_name)[0].rpartition(".")[2]
        types.setdefault(name, []).extend(
            member
            for member in description["members"]
            if member["kind"] not in ("constructor", "operator")
            and not member.get("compiler_generated")
            and member["name"] not in PART_OF_THE_LANGUAGE
            and not member["name"].startswith("op_")
        )
    assert types
    return {name: {member["name"] for member in members} for name, members in types.items()}


def rows(heading):
    """The second cell of each row under a heading, by the .NET names in its first."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|(.*)\|$", section, re.MULTILINE)
    return {name: text.strip() for names, text in cells for name in re.findall(r"`([\w.]+\(?)[^`]*`", names)}


# A name that ends in "(" is one overload, and excuses no other.
LISTED = rows("In another form") | rows("Left out")


def python_name(member):
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", member.removesuffix("Async")).lower()
    return RENAMED.get(member, name + "_" * keyword.iskeyword(name))


@functools.cache
def attributes(kind):
    """Those of the class, and those that its own code gives to instances."""
    names = set(dir(kind))
    for base in getattr(kind, "__mro__", ()):
        if base.__module__.startswith("agent_workflows"):
            names.update(inspect.get_annotations(base))
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    names.update([node.attr] if getattr(node.value, "id", None) == "self" else [])
    return names


def exists(type_name, member=None):
    kind = EXPORTS.get(RENAMED.get(type_name, type_name))
    if kind is None or member is None:
        return kind is not None
    return bool({python_name(member), python_name(member).upper()} & attributes(kind))


def has_moved(type_name, member):
    """Whether the member is a function, or belongs to a class or a method that its type's row names."""
    if python_name(member) in EXPORTS:
        return True
    for home, method in re.findall(r"`([A-Z]\w+)\.?(\w*)", LISTED[type_name]):
        function = getattr(EXPORTS[home], method, None)
        if exists(home, member) or (
            callable(function) and python_name(member) in inspect.signature(function).parameters
        ):
            return True
    return False


def test_every_type_exists_or_is_listed(surface):
    assert [name for name in surface if not exists(name) and name not in LISTED] == []


def test_every_member_exists_or_is_listed(surface):
    # An attribute's row names a decorator, and an interface's row a method that the user defines.
    moved = [name for name in rows("In another form") if not name.endswith(("Attribute", "IResettableExecutor"))]
    assert [
        f"{name}.{member}"
        for name, members in surface.items()
        for member in sorted(members)
        if f"{name}.{member}" not in LISTED
        and (not has_moved(name, member) if name in moved else exists(name) and not exists(name, member))
    ] == []


def test_no_row_names_what_dotnet_lacks(surface):
    known = {*surface, *(f"{name}.{member}" for name, members in surface.items() for member in members)}
    assert sorted({name.rstrip("(") for name in LISTED} - known) == []


def test_no_row_names_what_has_been_ported_as_it_is():
    assert [name for name in LISTED if not name.endswith("(") and exists(*name.split("."))] == []


def test_every_row_says_something_and_points_at_names_that_exist():
    assert LISTED
    assert [name for name, text in LISTED.items() if not text] == []
    mentioned = re.findall(r"`([A-Z]\w+)(?:\.([a-z]\w*))?[`(]", " ".join(LISTED.values()))
    assert [
        (kind, member)
        for kind, member in mentioned
        if kind not in EXPORTS or (member and member not in attributes(EXPORTS[kind]))
    ] == []
