"""One process of the kill test: `python -m tests.agents.approval_child URL KIND LEDGER ask|approve|deny`."""

import contextlib
import json
import sys

import anyio

from agent_workflows import CheckpointManager, InProcessExecution, open_environment
from agent_workflows.stores import FileSystemCheckpointStore
from tests.agents.teams import Team, answer, finish, outputs, say, texts, until_approval


@contextlib.asynccontextmanager
async def environment_at(url, build):
    """`files:DIRECTORY` is in process with a store on disk. Any other URL is one that `open_environment` takes."""
    if url.startswith("files:"):
        async with FileSystemCheckpointStore(url.removeprefix("files:")) as store:
            yield InProcessExecution.default.with_checkpointing(CheckpointManager.create(store))
    else:
        async with open_environment(url, workflows=[build]) as environment:
            yield environment


async def main(url, kind, ledger, step):
    def record(payment):
        with open(ledger, "a", encoding="utf-8") as file:
            print(json.dumps(payment), file=file)

    team = Team(kind, record)
    session_id = f"{kind}-{ledger}"
    async with environment_at(url, team.build) as environment:
        if step == "ask":
            async with await environment.open_streaming(team.build(), session_id) as run:
                await say(run, "pay the bill")
                print((await until_approval(run)).request_id, flush=True)
                await anyio.sleep_forever()
        async with await environment.attach(team.build(), session_id) as run:
            request = await until_approval(run)
            await run.send_response(answer(request, step == "approve"))
            (output,) = outputs(await finish(run))
    print(json.dumps({"id": request.request_id, "output": texts(output), "calls": [name for name, _ in team.prompts]}))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
