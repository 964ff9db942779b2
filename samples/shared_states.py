"""One executor puts a file's text in shared state, and two others read it at once.

Name a UTF-8 file to count that instead of the sample text.
"""

import sys
import uuid
from pathlib import Path

import anyio
import attrs

from agent_workflows import (
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    yields_output,
)

SCOPE = "documents"


@attrs.frozen
class Counts:
    paragraphs: int = 0
    words: int = 0


class Reader(Executor[str, str]):
    async def handle(self, message: str, context: WorkflowContext) -> str:
        text = await anyio.Path(message).read_text(encoding="utf-8")
        key = uuid.uuid4().hex
        await context.queue_state_update(key, text, scope_name=SCOPE)
        return key  # only the key travels along the edges


class WordCounter(Executor[str, Counts]):
    async def handle(self, message: str, context: WorkflowContext) -> Counts:
        text = await context.read_state(message, scope_name=SCOPE, as_type=str, default="")
        return Counts(words=len(text.split()))


class ParagraphCounter(Executor[str, Counts]):
    async def handle(self, message: str, context: WorkflowContext) -> Counts:
        text = await context.read_state(message, scope_name=SCOPE, as_type=str, default="")
        return Counts(paragraphs=sum(1 for line in text.splitlines() if line.strip()))


@yields_output(str)
class Summary(Executor[Counts]):
    def __init__(self, id: str) -> None:
        super().__init__(id)
        self._parts: list[Counts] = []

    async def handle(self, message: Counts, context: WorkflowContext) -> None:
        self._parts.append(message)
        if len(self._parts) == 2:  # a barrier releases its messages together, but delivers them one by one
            paragraphs = sum(part.paragraphs for part in self._parts)
            words = sum(part.words for part in self._parts)
            await context.yield_output(f"{paragraphs} paragraphs, {words} words")


async def main() -> None:
    reader, summary = Reader("reader"), Summary("summary")
    counters = [WordCounter("words"), ParagraphCounter("paragraphs")]
    workflow = (
        WorkflowBuilder(reader)
        .add_fan_out_edge(reader, counters)
        .add_fan_in_barrier_edge(counters, summary)
        .with_output_from(summary)
        .build()
    )

    named = [argument for argument in sys.argv[1:] if argument != "--trio"]
    path = named[0] if named else str(Path(__file__).with_suffix(".txt"))
    async with await InProcessExecution.run(workflow, path) as run:
        for event in run.new_events:
            match event:
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
