"""Small graphs from a description, whose handlers note each call. Every part takes text and sends text on."""

from typing import NamedTuple

from hypothesis import strategies as st

from agent_workflows import (
    Executor,
    ExecutorFailure,
    FunctionExecutor,
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    WorkflowEvent,
    bind_as_executor,
    bind_map,
)

HOUR = 3600
PARTS = [
    "work",
    "flaky",
    "halt",
    "port",
    "own_port",
    "ask_and_halt",
    "timer",
    "cancel_timer",
    "deadline",
    "withdraw",
    "flaky_map",
    "asking_map",
    "failure_edge",
]

_part = st.sampled_from(PARTS)
_child = st.lists(_part, min_size=1, max_size=2)
# One or two branches from the start executor. Each is a chain of parts, in which a list is a sub-workflow.
graphs = st.lists(st.lists(st.one_of(_part, _part, _part, _child), min_size=1, max_size=3), min_size=1, max_size=2)


def node(id, handler, accepts):
    return FunctionExecutor(id, handler, None, [object], [object], True, message_type=accepts)


def mapping(id, function=lambda message: message, accepts=object):
    async def handler(message, context):
        return function(message)

    return node(id, handler, accepts)


class Call(NamedTuple):
    executor: str
    message: str
    key: str


class World:
    """What lies outside a session: the calls that it has made, and the kind of executor whose service is down."""

    def __init__(self):
        self.calls = []
        self.outage = None

    def call(self, executor, message, context):
        self.calls.append(Call(executor, message, context.idempotency_key))
        if executor.split()[0] == self.outage:
            raise ConnectionError(executor)


class HaltAsked(WorkflowEvent):
    pass


async def request_halt(context):
    await context.add_event(HaltAsked())
    await context.request_halt()


class Asker(Executor):
    def __init__(self, id, world, halts):
        super().__init__(id, declare_cross_run_shareable=True)
        self._world, self._halts = world, halts

    def configure_protocol(self, protocol_builder):
        self._port = protocol_builder.route_builder.add_port_handler(str, str, f"{self.id} port", self.on_answer)
        protocol_builder.route_builder.add_handler(str, self.ask)
        return protocol_builder

    async def ask(self, message, context):
        await self._port.post_request(message, context)
        if self._halts:
            await request_halt(context)

    async def on_answer(self, answer: str, context) -> str:
        self._world.call(self.id, answer, context)
        return answer


class Graph:
    """Each part is a method that adds its nodes after `source`, and returns the last."""

    def __init__(self, world, name, start):
        self.world, self.name, self.count = world, name, 0
        self.start = self.noting(start)
        self.builder = WorkflowBuilder(self.start)

    def id(self, kind):
        self.count += 1
        return f"{kind} {self.name}{self.count}"

    def noting(self, kind, then=None):
        id = self.id(kind)

        async def handle(message, context):
            self.world.call(id, message, context)
            return await then(message, context) if then else message

        return node(id, handle, accepts=str)

    def after(self, source, *nodes):
        self.builder.add_chain(source, nodes)
        return nodes[-1]

    def chain(self, parts):
        last = self.start
        for part in parts:
            last = self.child(last, part) if isinstance(part, list) else getattr(self, part)(last)
        end = self.after(last, mapping(self.id("end"), accepts=str))
        self.builder.with_output_from(end)

    def child(self, source, parts):
        id = self.id("child")
        inner = Graph(self.world, f"{self.count}-", "enter")
        inner.chain(parts)
        return self.after(source, inner.builder.build().bind_as_executor(id), mapping(self.id("leave"), accepts=str))

    def work(self, source):
        async def count(message, context):
            seen = await context.read_state("seen", default=0) + 1
            await context.queue_state_update("seen", seen)
            return f"{message}+{seen}"

        return self.after(source, self.noting("work", count))

    def flaky(self, source):
        return self.after(source, self.noting("flaky"))

    def halt(self, source):
        async def halt(message, context):
            await request_halt(context)
            return message

        return self.after(source, self.noting("halt", halt))

    def port(self, source):
        return self.after(source, RequestPort.create(str, str, self.id("port")), self.noting("answered"))

    def own_port(self, source):
        return self.after(source, Asker(self.id("ask"), self.world, halts=False))

    def ask_and_halt(self, source):
        return self.after(source, Asker(self.id("halt"), self.world, halts=True))

    def timer(self, source):
        """Holds a message back for two hours. A second one replaces the first."""
        key = self.id("key")

        async def hold(message, context):
            if message.endswith(" is due"):
                return message.removesuffix(" is due")
            await context.set_timer(key, f"{message} is due", 2 * HOUR)
            return None

        return self.after(source, self.noting("timer", hold))

    def cancel_timer(self, source):
        """Asks, and reminds every two hours until the answer cancels the timer."""
        key = self.id("key")

        async def remind(message, context):
            await context.set_timer(key, "reminder", 2 * HOUR)
            return None if message == "reminder" else message

        async def stop(message, context):
            await context.cancel_timer(key)
            return message

        port = RequestPort.create(str, str, self.id("port"))
        return self.after(source, self.noting("remind", remind), port, self.noting("stop", stop))

    def deadline(self, source):
        port = RequestPort.create(str, str, self.id("deadline"), timeout=3 * HOUR)
        late = mapping(self.id("late"), lambda timed_out: f"{timed_out.request.data} timed out", RequestTimedOut)
        decided = self.after(source, port, self.noting("decided"))
        return self.after(port, late, decided)

    def withdraw(self, source):
        """Asks twice, and the first port's answer withdraws what the second has open."""
        first, second = (RequestPort.create(str, str, self.id("port")) for _ in range(2))

        async def withdraw(message, context):
            await context.withdraw_requests(second.id)
            return message

        return self.after(
            self.after(source, first, self.noting("withdraw", withdraw)),
            self.after(source, second, self.noting("decided")),
        )

    def mapped(self, source, target):
        split = mapping(self.id("split"), lambda message: [f"{message}a", f"{message}b"], str)
        join = mapping(self.id("join"), repr, list)
        return self.after(source, split, bind_map(target, self.id("map")), join)

    def flaky_map(self, source):
        id = self.id("flaky")

        async def item(message: str, context) -> str:
            self.world.call(id if message.endswith("b") else f"steady {id}", message, context)
            return message

        return self.mapped(source, bind_as_executor(item, id, threadsafe=True))

    def asking_map(self, source):
        return self.mapped(source, RequestPort.create(str, str, self.id("item")))

    def failure_edge(self, source):
        flaky = self.flaky(source)
        release = mapping(self.id("release"), lambda failure: f"{failure.input} released", ExecutorFailure)
        self.builder.add_failure_edge(flaky, release)
        return self.after(release, self.after(flaky, self.noting("decided")))


def build(branches, world):
    graph = Graph(world, "", "start")
    for parts in branches:
        graph.chain(parts)
    return graph.builder.build()
