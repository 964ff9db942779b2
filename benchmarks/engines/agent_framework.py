"""Microsoft Agent Framework's own Python workflows. Its file store never syncs."""

from typing import Any

import agent_framework as af
from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler

from benchmarks.case import ON_DISK, SAVING, Case, Message


async def main(case: Case) -> None:
    class Counter(Executor):
        @handler
        async def handle(self, value: int, ctx: WorkflowContext[int, int]) -> None:
            if case.workload == "chat":
                history = ctx.get_state("history", [])
                history.append(case.message(len(history)))
                ctx.set_state("history", history)
                value = len(history)
            else:
                value = case.increment(value)
            await (ctx.send_message if value < case.limit else ctx.yield_output)(value)

    class Split(Executor):
        @handler
        async def handle(self, value: int, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(value)

    class Worker(Executor):
        @handler
        async def handle(self, value: int, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(case.increment(value + int(self.id)))

    class Join(Executor):
        @handler
        async def handle(self, values: list[int], ctx: WorkflowContext[int, int]) -> None:
            await ctx.yield_output(sum(values))

    storage: Any = af.InMemoryCheckpointStorage() if case.workload == "loop_memory" else None
    if case.workload in ON_DISK:
        allowed = [f"{Message.__module__}:Message"]
        storage = af.FileCheckpointStorage(case.directory, allowed_checkpoint_types=allowed)

    def build_loop() -> af.Workflow:
        ping, pong = Counter(id="ping"), Counter(id="pong")
        builder = WorkflowBuilder(
            case.limit + 1, "loop", start_executor=ping, checkpoint_storage=storage, output_from="all"
        )
        return builder.add_edge(ping, pong).add_edge(pong, ping).build()

    def build_fan() -> af.Workflow:
        split, join = Split(id="split"), Join(id="join")
        workers = [Worker(id=str(index)) for index in range(case.size)]
        builder = WorkflowBuilder(start_executor=split, output_from=[join])
        return builder.add_fan_out_edges(split, workers).add_fan_in_edges(workers, join).build()

    async def run(workflow: Any, resume: bool = False) -> int:
        if case.workload == "many":  # An instance serves one run at a time.
            workflow = workflow.pop()
        if resume:
            latest = await storage.get_latest(workflow_name="loop")
            events = workflow.run(checkpoint_id=latest.checkpoint_id, stream=True)
        else:
            events = workflow.run(0, stream=True)
        outputs: list[int] = [event.data async for event in events if event.type == "output"]
        return outputs[0]

    builds = {"fan": build_fan, "many": lambda: [build_loop() for _ in range(case.size)]}
    await case.measure(builds.get(case.workload, build_loop), run)
    if case.workload in SAVING:
        case.check_checkpoints(len(await storage.list_checkpoint_ids(workflow_name="loop")))
