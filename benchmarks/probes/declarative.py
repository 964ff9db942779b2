"""What the turns of a YAML loop cost, in time and stored bytes."""

import io

from agent_workflows import CheckpointManager, InProcessExecution
from agent_workflows.declarative import DeclarativeWorkflowBuilder, MessageActivityEvent
from agent_workflows.stores import SqliteCheckpointStore
from benchmarks.case import Case, check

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
    "goto": """
    - {kind: SetVariable, id: count, variable: Local.Count, value: =Local.Count + 1}
    - kind: ConditionGroup
      id: decide
      conditions:
        - condition: =Local.Count < Value(System.LastMessageText)
          actions: [{kind: GotoAction, id: again, actionId: count}]
""",
    "rows": f"""{FOREACH}
        - {{kind: EditTable, id: add, itemsVariable: Local.Rows, changeType: Add, value: =Local.Turn}}
""",
    "messages": f"""{FOREACH}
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


async def yaml_loop(case: Case) -> None:
    """`size` turns, with a checkpoint in SQLite after every action."""
    actions = next((LOOPS[option] for option in case.options), FOREACH)
    workflow = DeclarativeWorkflowBuilder.build(str, io.StringIO(FILE % actions))
    async with SqliteCheckpointStore(case.directory / "checkpoints.db") as store:
        environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store))
        with case.timed():
            async with await environment.run_streaming(workflow, str(case.size)) as run:
                said = [each.message async for each in run.watch_stream() if isinstance(each, MessageActivityEvent)]
    check("Turns", said, [str(case.size)])
