"""What the size of a graph, or of its state, adds to a step and to building."""

from time import perf_counter

from agent_workflows import (
    CheckpointManager,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    sends_message,
    yields_output,
)
from benchmarks.case import Case, check
from benchmarks.engines.ours import Counter, Node, run_to_output


async def step(case: Case) -> None:
    """The cost of one more step, from the loop's second to its last, beside `size` executors or keys, or neither.

    Each idle executor has run once, and the untouched keys are in the scope that the loop writes to.
    """
    idle_count, key_count = (case.size if name in case.options else 0 for name in ("idle", "keys"))
    times: list[float] = []
    woken: list[str] = []

    @sends_message(int)
    class Seed(Node):
        async def handle(self, message: int, context: WorkflowContext) -> None:
            for index in range(key_count):
                await context.queue_state_update(f"key-{index}", index, "shared")
            await context.send_message(message)

    class Idle(Node):
        async def handle(self, message: int, context: WorkflowContext) -> None:
            woken.append(self.id)

    @sends_message(int)
    @yields_output(int)
    class Stepper(Node):
        async def handle(self, message: int, context: WorkflowContext) -> None:
            times.append(perf_counter())
            value = case.increment(await context.read_state("count", "shared", as_type=int, default=0))
            await context.queue_state_update("count", value, "shared")
            if value < case.limit:
                await context.send_message(value)
            else:
                await context.yield_output(len(await context.read_state_keys("shared")))

    seed, ping, pong = Seed("seed", case), Stepper("ping", case), Stepper("pong", case)
    builder = WorkflowBuilder(seed).add_fan_out_edge(seed, [ping, *(Idle(str(i), case) for i in range(idle_count))])
    workflow = builder.add_edge(ping, pong).add_edge(pong, ping).with_output_from(ping, pong).build()
    manager = CheckpointManager.create_in_memory() if "checkpoints" in case.options else None
    with case.timed():
        keys = await run_to_output(InProcessExecution.default.with_checkpointing(manager), workflow)
    check("Steps, keys and idle executors", (case.calls, keys, len(woken)), (case.size, key_count + 1, idle_count))
    case.figures["step_s"] = (times[-1] - times[1]) / (len(times) - 2)


async def build(case: Case) -> None:
    """Making a chain of `size` executors and opening its first run, which does what building has put off."""
    with case.timed():
        nodes = [Counter(str(index), case) for index in range(case.size)]
        workflow = WorkflowBuilder(nodes[0]).add_chain(nodes[0], nodes[1:]).with_output_from(nodes[-1]).build()
        async with await InProcessExecution.open_streaming(workflow):
            pass
    check("Output", await run_to_output(InProcessExecution.default, workflow), case.size)
