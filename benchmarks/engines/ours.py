"""This library, by its public names and with its defaults: off thread, streaming, and every event read."""

from contextlib import AsyncExitStack

from anyio.lowlevel import checkpoint

from agent_workflows import (
    CheckpointManager,
    ExecutionEnvironment,
    Executor,
    InProcessExecution,
    StreamingRun,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    sends_message,
    yields_output,
)
from agent_workflows.stores import SqliteCheckpointStore
from benchmarks.case import ON_DISK, Case, WrongResult, check

SESSION = "benchmark"


class Node(Executor[int]):
    """Keeps nothing of a run, like the peers' node functions, so concurrent runs may share it."""

    def __init__(self, id: str, case: Case) -> None:
        super().__init__(id, declare_cross_run_shareable=True)
        self.case = case


@sends_message(int)
@yields_output(int)
class Counter(Node):
    async def handle(self, message: int, context: WorkflowContext) -> None:
        value = self.case.increment(message)
        await (context.send_message if value < self.case.limit else context.yield_output)(value)


@sends_message(int)
@yields_output(int)
class Speaker(Node):
    async def handle(self, message: int, context: WorkflowContext) -> None:
        history: list[object] = await context.read_state("history", "chat", default=[])
        history.append(self.case.message(len(history)))
        await context.queue_state_update("history", history, "chat")
        await (context.send_message if len(history) < self.case.limit else context.yield_output)(len(history))


@sends_message(int)
class Split(Node):
    async def handle(self, message: int, context: WorkflowContext) -> None:
        await context.send_message(message)


@sends_message(int)
class Worker(Node):
    async def handle(self, message: int, context: WorkflowContext) -> None:
        await context.send_message(self.case.increment(message + int(self.id)))


class WaitingWorker(Worker):
    async def handle(self, message: int, context: WorkflowContext) -> None:
        await checkpoint()
        await super().handle(message, context)


@yields_output(int)
class Join(Executor[list[int]]):
    async def handle(self, message: list[int], context: WorkflowContext) -> None:
        await context.yield_output(sum(message))


def build_loop(case: Case) -> Workflow:
    kind = Speaker if case.workload == "chat" else Counter
    ping, pong = kind("ping", case), kind("pong", case)
    builder = WorkflowBuilder(ping).add_edge(ping, pong).add_edge(pong, ping).with_output_from(ping, pong)
    return builder.with_types(case.message_class).build()


def build_fan(case: Case) -> Workflow:
    split, join = Split("split", case), Join("join")
    kind = WaitingWorker if "waiting" in case.options else Worker
    workers = [kind(str(index), case) for index in range(case.size)]
    builder = WorkflowBuilder(split).add_fan_out_edge(split, workers)
    return builder.add_fan_in_barrier_edge(workers, join, collect=True).with_output_from(join).build()


async def read_output(run: StreamingRun) -> int:
    """Read every event, and return the one output. Raises what the run failed with."""
    outputs: list[int] = []
    async for event in run.watch_stream():
        if isinstance(event, WorkflowOutputEvent):
            outputs.append(event.data)
        elif isinstance(event, WorkflowErrorEvent):
            raise event.exception or WrongResult("The run failed.")
    (output,) = outputs
    return output


async def run_to_output(environment: ExecutionEnvironment, workflow: Workflow, session_id: str | None = None) -> int:
    async with await environment.run_streaming(workflow, 0, session_id) as run:
        return await read_output(run)


async def main(case: Case) -> None:
    async with AsyncExitStack() as stack:
        manager = CheckpointManager.create_in_memory() if case.workload == "loop_memory" else None
        if case.workload in ON_DISK:
            store = await stack.enter_async_context(SqliteCheckpointStore(case.directory / "checkpoints.db"))
            manager = CheckpointManager.create(store)
        mode = InProcessExecution.concurrent if case.workload == "many" else InProcessExecution.default
        environment = mode.with_checkpointing(manager)

        async def run(workflow: Workflow, resume: bool = False) -> int:
            if not resume:
                return await run_to_output(environment, workflow, SESSION if manager else None)
            async with await environment.attach(workflow, SESSION) as attached:
                return await read_output(attached)

        await case.measure(lambda: (build_fan if case.workload == "fan" else build_loop)(case), run)
        if manager is not None:
            check("Checkpoints", len(await manager.retrieve_index(SESSION)), case.limit)
