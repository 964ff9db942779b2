"""Holds the public API to `public_api.json`, so that a change which would break a program fails.

After adding to the API, record it with `python -m tests.test_public_api`, which refuses to record a break.
"""

import enum
import importlib
import inspect
import json
import re
from pathlib import Path

import attrs
import pytest

from agent_workflows._cli.app import cli

ROOT = Path(__file__).parent.parent
RECORD = Path(__file__).with_name("public_api.json")
MODULES = [
    "agent_workflows",
    "agent_workflows.stores",
    "agent_workflows.durable",
    "agent_workflows.durable.temporal",
    "agent_workflows.agents",
    "agent_workflows.agents.openai",
    "agent_workflows.agents.mcp",
    "agent_workflows.evaluation",
    "agent_workflows.declarative",
    "agent_workflows.ag_ui",
    "agent_workflows.testing",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "agent_workflows"


def parameters(function):
    """`name`, with `*`, `**` or `:` (keyword only) before it, and `/` (positional only) or `?` (optional) after it."""
    found = []
    for each in inspect.signature(function).parameters.values():
        before = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**", each.KEYWORD_ONLY: ":"}.get(each.kind, "")
        after = "/" * (each.kind is each.POSITIONAL_ONLY) + "?" * (each.default is not each.empty)
        found.append(before + each.name + after)
    return found


def describe(member):
    function = getattr(member, "__func__", member)
    if not inspect.isfunction(function):
        return "value"
    return " ".join(["async" if inspect.iscoroutinefunction(function) else "def", *parameters(function)])


def members_of(cls):
    public = {name: getattr(cls, name, None) for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    if issubclass(cls, enum.Enum):
        return dict.fromkeys(cls.__members__, "value")
    found = {name: describe(each) for name, each in public.items() if name[0] != "_"}
    if attrs.has(cls):
        found |= {field.name: "value" for field in attrs.fields(cls) if field.name[0] != "_"}
    # A constructor that takes a private class is not for users.
    hints = str(getattr(cls.__init__, "__annotations__", ""))
    if "__init__" in public and not re.search(r"\b(RunHandle|Deployment|Edge)\b", hints):
        found["__init__"] = describe(cls.__init__)
    return found


def surface():
    api = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(thing):
                api[path] = describe(thing)
                continue
            bases = [base for base in thing.__mro__[1:] if issubclass(base, BaseException) or is_ours(base)]
            api[path] = " ".join(["class", *sorted(base.__name__ for base in bases if base.__name__[0] != "_")])
            api |= {f"{path}.{member}": kind for member, kind in members_of(thing).items()}
            if inspect.isabstract(thing):
                api[f"{path}.<abstract>"] = " ".join(
                    ["abstract", *sorted(n for n in thing.__abstractmethods__ if n[0] != "_")]
                )
    return api | command_line()


def command_line():
    return {
        f"agent-workflows {name}": " ".join(["command", *sorted(flag for each in command.params for flag in each.opts)])
        for name, command in cli.commands.items()
    }


def still_works(old, new):
    (kind, *had), (new_kind, *has) = old.split(), new.split()
    if kind != new_kind:
        return False
    if kind == "abstract":
        return set(has) <= set(had)
    if kind not in ("def", "async"):
        return set(had) <= set(has)
    now = {each.strip(":?"): each for each in has}
    in_order = [each.rstrip("?") for each in had if each[0] != ":" and not each.startswith("**")]
    return (
        [each.rstrip("?") for each in has[: len(in_order)]] == in_order
        and all(now.get(each.strip(":?"), "").endswith("?") or each in has for each in had)
        and all(each in had or each[0] == "*" or each[-1] == "?" for each in has)
    )


def breaks(recorded, present):
    return [
        f"{name}: was {old!r}, is {present.get(name, 'gone')!r}"
        for name, old in recorded.items()
        if not still_works(old, present.get(name, "gone"))
    ]


def test_no_recorded_name_is_gone_or_takes_other_arguments():
    assert breaks(json.loads(RECORD.read_text()), surface()) == []


def test_every_public_name_is_recorded():
    assert surface() == json.loads(RECORD.read_text())


@pytest.mark.parametrize(
    ("old", "new", "works"),
    [
        ("def a b?", "def a b? c? :d?", True),
        ("def a", "def a?", True),
        ("def a :b?", "def a b?", True),
        ("class A", "class A B", True),
        ("def a b?", "def a b", False),
        ("def a b?", "def a c? b?", False),
        ("def a b?", "def a :b?", False),
        ("def a", "def a :b", False),
        ("def a :b?", "def a", False),
        ("def a", "def renamed", False),
        ("def a", "async a", False),
        ("class A B", "class A", False),
        ("abstract a", "abstract a b", False),
        ("command --json --owner", "command --json", False),
        ("value", "gone", False),
    ],
)
def test_what_counts_as_a_break(old, new, works):
    assert still_works(old, new) is works


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_exactly_the_public_names(module):
    sections = (ROOT / "docs/reference.md").read_text(encoding="utf-8").split("\n## ")
    (section,) = [each for each in sections if each.startswith(f"`{module}`\n")]
    listed = [
        name for row in re.findall(r"^\| (`[^|]*)\|", section, re.MULTILINE) for name in re.findall(r"`(\w+)`", row)
    ]
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)


if __name__ == "__main__":
    if RECORD.exists() and (broken := breaks(json.loads(RECORD.read_text()), surface())):
        raise SystemExit("\n".join(["These changes would break programs:", *broken]))
    RECORD.write_text(json.dumps(surface(), indent=0, sort_keys=True) + "\n")
