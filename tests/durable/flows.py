"""Workflows whose handlers log each call to a file, and wait at gates, so that any process can watch and steer them."""

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

import anyio

from agent_workflows import (
    Executor,
    ExecutorOptions,
    FunctionExecutor,
    RequestPort,
    WorkflowBuilder,
    WorkflowEvent,
    WorkflowOutputEvent,
    bind_as_executor,
    open_environment,
)

WIDTH = 1000


class Call(NamedTuple):
    name: str
    pid: int
    key: str


class Progress(WorkflowEvent):
    pass


def _file(name):
    return Path(os.environ["DURABLE_TEST_SCRATCH"], name)


def log(name, context):
    with _file("calls").open("a") as file:
        file.write(f"{name} {os.getpid()} {context.idempotency_key}\n")


def calls(name=None):
    lines = _file("calls").read_text().split("\n")[:-1] if _file("calls").exists() else []
    return [Call(each, int(pid), key) for each, pid, key in map(str.split, lines) if name in (None, each)]


def open_gate(name):
    _file(f"gate-{name}").touch()


def is_open(name):
    return _file(f"gate-{name}").exists()


async def until(condition):
    """Files and other processes have no event to wait on."""
    while not condition():
        await anyio.sleep(0.01)


async def until_status(environment, session_id, status):
    while (session := await environment.get_session(session_id)).status.value != status:
        assert session.status.value != "failed", session.error
        await anyio.sleep(0.02)
    return session


async def history(environment, session_id, after=0):
    events = []
    while page := await environment.read_events(session_id, events[-1].sequence_number if events else after):
        events += page
    return events


def outputs(events):
    return [event.data for event in events if isinstance(event, WorkflowOutputEvent)]


async def outputs_when_idle(environment, session_id):
    await until_status(environment, session_id, "idle")
    return outputs(await history(environment, session_id))


def only(handler):
    def build():
        node = bind_as_executor(handler, "only")
        return WorkflowBuilder(node).with_output_from(node).build()

    return build


def step(id, function, takes=object, **options):
    """`function` is async and takes the message and the context. Its result is sent on, and is also its output."""

    async def handle(message, context):
        return await function(message, context)

    return FunctionExecutor(id, handle, ExecutorOptions(**options), [object], [object], message_type=takes)


async def forward(message, context):
    return message


def approval():
    async def act(answer, context):
        log(f"act-{context.session_id}", context)
        return "paid" if answer else "refused"

    ask, port, last = step("ask", forward, str), RequestPort.create(str, bool, "approver"), step("act", act, bool)
    return WorkflowBuilder(ask).with_name("approval").add_chain(ask, [port, last]).with_output_from(last).build()


def gated():
    """Its middle step reports progress, then waits for the gate that the message names. "blocking" blocks its loop."""

    async def first(gate, context):
        log("first", context)
        return gate

    async def wait(gate, context):
        log("wait", context)
        await context.add_event(Progress(os.getpid()))
        while gate == "blocking" and not is_open(os.getpid()):
            time.sleep(0.01)
        try:
            await until(lambda: is_open(gate) or is_open(os.getpid()))
        except anyio.get_cancelled_exc_class():
            log("stopped", context)
            raise
        log("passed", context)
        return os.getpid()

    start, middle, last = step("first", first), step("wait", wait), step("last", forward)
    return WorkflowBuilder(start).with_name("gated").add_chain(start, [middle, last]).with_output_from(last).build()


def siblings():
    """Until the gate "mended" opens, one of two siblings does what the message says: "raise", "hang" or "die"."""

    async def steady(fault, context):
        log("steady", context)
        return "steady"

    async def shaky(fault, context):
        log("shaky", context)
        if fault == "raise" and not is_open("mended"):
            raise LookupError("no such account")
        if fault == "die" and not is_open("mended"):
            os.kill(os.getpid(), signal.SIGKILL)
        await until(lambda: is_open("mended"))
        return "shaky"

    async def join(parts, context):
        return sorted(parts)

    start, pair, last = step("start", forward), [step("steady", steady), step("shaky", shaky)], step("join", join)
    builder = WorkflowBuilder(start).with_name("siblings").add_fan_out_edge(start, pair)
    return builder.add_fan_in_barrier_edge(pair, last, collect=True).with_output_from(pair[0], last).build()


class Tally(Executor[list]):
    saved_fields = ("total",)

    def __init__(self):
        super().__init__("tally")
        self.total = 0

    def configure_protocol(self, protocol_builder):
        return super().configure_protocol(protocol_builder).sends_message(int).yields_output(str)

    async def handle(self, message, context):
        log(f"tally-{message[0]}", context)
        self.total += sum(message)
        await context.yield_output(f"tally-{message[0]}={self.total}")
        await context.send_message(message[0])


def rounds():
    """A loop around a fan-out, a child, a barrier and a pause. It goes on for as long as the answer is True."""

    def logged(name, shown=True):
        async def handle(number, context):
            log(f"{name}-{number}", context)
            await anyio.sleep(0.02 if name == "right" else 0.002)
            if shown:
                await context.yield_output(f"{name}-{number}")
            return number

        return step(name, handle, auto_yield_output_handler_result_object=not shown)

    async def again(go_on, context):
        number = await context.read_state("round", default=0) + 1
        await context.queue_state_update("round", number)
        return number if go_on else None

    enter, leave = logged("enter", shown=False), logged("leave", shown=False)
    child = WorkflowBuilder(enter).add_edge(enter, leave).with_output_from(leave).build().bind_as_executor("child")
    top, left, right, tally = logged("top"), logged("left"), logged("right"), Tally()
    return (
        WorkflowBuilder(top)
        .with_name("rounds")
        .add_fan_out_edge(top, [left, right, child])
        .add_fan_in_barrier_edge([left, right, child], tally, collect=True)
        .add_chain(tally, [RequestPort.create(int, bool, "more"), step("again", again, bool), top])
        .with_output_from(top, left, right, tally)
        .build()
    )


def _fan(name, width, work):
    async def gather(parts, context):
        return parts

    start, last = step("start", forward), step("gather", gather)
    leaves = [step(f"leaf-{number}", work(number)) for number in range(width)]
    builder = WorkflowBuilder(start).with_name(name).add_fan_out_edge(start, leaves)
    return builder.add_fan_in_barrier_edge(leaves, last, collect=True).with_output_from(last).build()


def spread():
    async def leaf(message, context):
        return os.getpid()

    return _fan("spread", 40, lambda number: leaf)


def wide():
    def work(number):
        async def leaf(factor, context):
            return number * factor

        return leaf

    return _fan("wide", WIDTH, work)


def counting():
    """Takes `(steps, size)`. Keeps `size` characters of state, and counts to `steps`, one a superstep."""

    async def count(message, context):
        steps, size = message
        number = await context.read_state("number", default=0) + 1
        await context.queue_state_update("number", number)
        if size:
            load = await context.read_or_init_state("load", lambda: os.urandom(size // 2).hex())
            await context.queue_state_update("load", load[1:] + load[0])
        if number < steps:
            return message
        await context.yield_output((number, len(await context.read_state("load", default=""))))
        return None

    only = step("count", count, auto_yield_output_handler_result_object=False)
    return WorkflowBuilder(only).with_name("counting").add_edge(only, only).with_output_from(only).build()


async def submit_from_afar(url, build, message):
    """As a caller that is no worker. One that is would take session "s" itself, without Temporal."""
    async with open_environment(url, [build], worker=False) as environment:
        await environment.submit(build(), "s", messages=[message])
