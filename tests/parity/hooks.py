"""Finds the agent vocabulary, whose contract is in README.md."""

import importlib
import json
import re
from functools import cache
from pathlib import Path

HAS_AGENTS = Path(__file__).with_name("agent_vocabulary.py").exists()

_AGENT_WORDS = re.compile(
    r'"kind": "agent"|"orchestration":|"do": "(as_agent|agent_\w+)"|\["(user|turn|messages)"[,\]]'
    r'|"(ChatMessage|TurnToken)"|: "messages"'
)


def uses_agents(trace):
    return bool(_AGENT_WORDS.search(json.dumps([trace["graph"], trace.get("other_graphs"), trace["actions"]])))


@cache
def hook(name, default=None):
    """A name of agent_vocabulary.py. Imported late, so that it may import the rest of the replayer."""
    if not HAS_AGENTS:
        return default
    return getattr(importlib.import_module("tests.parity.agent_vocabulary"), name, default)
