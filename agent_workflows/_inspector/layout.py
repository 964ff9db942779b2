"""Has Graphviz place a graph. It is given numbers only, never a workflow's text.

It runs in a process of its own, because it holds the interpreter while it works and cannot be interrupted.
"""

import json
import sys
from pathlib import Path
from typing import Any, Literal

import anyio
import attrs

from agent_workflows import ConfigurationError

MAX_PARTS = 2000
MAX_SECONDS = 30

_SCRIPT = Path(__file__).with_name("graphviz_process.py")


@attrs.frozen
class Box:
    width: int
    height: int


@attrs.frozen
class Arrow:
    """Its ends are indexes of boxes."""

    source: int
    target: int
    label_width: int


@attrs.frozen
class Sizes:
    """In pixels, as the page measured them."""

    direction: Literal["LR", "TB"]
    boxes: list[Box]
    arrows: list[Arrow]


async def lay_out(sizes: Sizes) -> Any:
    """Raises `ConfigurationError` for a graph that cannot be drawn."""
    problem = f"The page draws up to {MAX_PARTS:,} executors and edges together."
    if len(sizes.boxes) + len(sizes.arrows) <= MAX_PARTS:
        problem = f"The graph could not be laid out in {MAX_SECONDS} seconds."
        with anyio.move_on_after(MAX_SECONDS):
            given = json.dumps(attrs.asdict(sizes)).encode()
            done = await anyio.run_process([sys.executable, "-P", _SCRIPT], input=given, check=False)
            if done.returncode == 0:
                return json.loads(done.stdout)
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            problem = f"Graphviz could not lay the graph out ({cause or done.returncode})."
    raise ConfigurationError(f"{problem} Use agent-workflows graph.")
