"""Runs any file: `python run.py FILE INPUT`.

At each question the run is closed. The workflow is then built anew and resumed from its checkpoint on disk, as it
would be days later in another process.
"""

import sys
import tempfile

import anyio
from cast import build

from agent_workflows import CheckpointManager, InProcessExecution, StreamingRun, WorkflowErrorEvent
from agent_workflows.agents import AgentResponseEvent, ChatMessage, ChatRole, ToolApprovalRequestContent
from agent_workflows.declarative import ExternalInputRequest, ExternalInputResponse
from agent_workflows.stores import FileSystemJsonCheckpointStore


async def show(run: StreamingRun) -> None:
    async for event in run.watch_stream(block_on_pending_request=False):
        if isinstance(event, AgentResponseEvent) and event.response.text:
            print(event.response.text)
        elif isinstance(event, WorkflowErrorEvent):
            sys.exit(str(event.exception))


def ask(request: ExternalInputRequest) -> ExternalInputResponse:
    typed = input(f"{request.prompt}\n> ")
    for message in request.agent_response.messages:
        for content in message.contents:
            if isinstance(content, ToolApprovalRequestContent):
                return ExternalInputResponse(ChatMessage(ChatRole.USER, content.create_response(typed == "yes")))
    return ExternalInputResponse(ChatMessage(ChatRole.USER, typed))


async def main(file: str, text: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        manager = CheckpointManager.create_json(FileSystemJsonCheckpointStore(directory))
        environment = InProcessExecution.default.with_checkpointing(manager)
        async with await environment.run_streaming(build(file), text) as run:
            await show(run)
            pause = run.pause_checkpoint
        while pause is not None:
            async with await environment.resume_streaming(build(file), pause) as run:
                (request,) = run.pending_requests
                await run.send_response(request.create_response(ask(request.data)))
                await show(run)
                pause = run.pause_checkpoint


if __name__ == "__main__":
    arguments = [each for each in sys.argv[1:] if each != "--trio"]
    if len(arguments) != 2:
        sys.exit("Usage: python run.py FILE INPUT [--trio]")
    file, text = arguments
    anyio.run(main, file, text, backend="trio" if "--trio" in sys.argv else "asyncio")
