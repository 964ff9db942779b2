"""What ten times the turns cost a YAML loop, in time and stored bytes: `python -m benchmarks.probes.declarative`."""

import argparse
import gc
import io
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import anyio

from agent_workflows import CheckpointManager, InProcessExecution
from agent_workflows.declarative import DeclarativeWorkflowBuilder, MessageActivityEvent
from agent_workflows.stores import SqliteCheckpointStore
from benchmarks.case import check

MOST_GROWTH = 13

FOREACH = """
    - {kind: SetVariable, id: start, variable: Local.Rows, value: "=[]"}
    - kind: Foreach
      id: loop
      items: =Sequence(Value(System.LastMessageText))
      value: Local.Turn
      actions:
        - {kind: SetVariable, id: count, variable: Local.Count, value: =Local.Count + 1}
"""
LOOPS = {
    "Foreach that counts": FOREACH,
    "GotoAction that counts": """
    - {kind: SetVariable, id: count, variable: Local.Count, value: =Local.Count + 1}
    - kind: ConditionGroup
      id: decide
      conditions:
        - condition: =Local.Count < Value(System.LastMessageText)
          actions: [{kind: GotoAction, id: again, actionId: count}]
""",
    "Foreach that adds a row": f"""{FOREACH}
        - {{kind: EditTable, id: add, itemsVariable: Local.Rows, changeType: Add, value: =Local.Turn}}
""",
    "Foreach that adds a message": f"""{FOREACH}
        - {{kind: CopyConversationMessages, id: add, conversationId: =System.ConversationId, messages: Noted.}}
""",
}
FILE = """
kind: Workflow
trigger:
  kind: OnConversationStart
  id: loop_cost
  actions:%s
    - {kind: SendActivity, id: report, activity: =Local.Count}
"""


class Cost(NamedTuple):
    cpu_seconds: float
    stored_bytes: int


async def cost_of(actions: str, turns: int) -> Cost:
    """With a checkpoint in SQLite after every action."""
    workflow = DeclarativeWorkflowBuilder.build(str, io.StringIO(FILE % actions))
    with tempfile.TemporaryDirectory() as directory:
        async with SqliteCheckpointStore(Path(directory, "checkpoints.db")) as store:
            environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store))
            gc.collect()
            start = time.process_time()
            async with await environment.run_streaming(workflow, str(turns)) as run:
                said = [each.message async for each in run.watch_stream() if isinstance(each, MessageActivityEvent)]
            seconds = time.process_time() - start
        check("Turns", said, [str(turns)])
        return Cost(seconds, sum(each.stat().st_size for each in Path(directory).iterdir()))


async def main(turns: int, runs: int) -> None:
    print(f"| Loop | {turns:,} turns | {turns * 10:,} turns | Time | Space | At most {MOST_GROWTH}x |")
    print("|---|---|---|---|---|---|")
    for title, actions in LOOPS.items():
        few, many = [min([await cost_of(actions, size) for _ in range(runs)]) for size in (turns, turns * 10)]
        slower, larger = many.cpu_seconds / few.cpu_seconds, many.stored_bytes / few.stored_bytes
        sizes = " | ".join(f"{each.cpu_seconds:.2f} s, {each.stored_bytes / 1e6:.1f} MB" for each in (few, many))
        verdict = "met" if max(slower, larger) <= MOST_GROWTH else "MISSED"
        print(f"| {title} | {sizes} | {slower:.1f}x | {larger:.1f}x | {verdict} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500, help="of the shorter loop")
    parser.add_argument("--runs", type=int, default=3, help="of which the fastest counts")
    arguments = parser.parse_args()
    anyio.run(main, arguments.turns, arguments.runs)
