"""Small graphs, and ways to read a run, that the engine's tests share."""

from agent_workflows import (
    Executor,
    FunctionExecutor,
    RemoteError,
    RequestInfoEvent,
    RequestPort,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    sends_message,
    yields_output,
)


def node(id, handler, options=None, accepts=object):
    """An executor of `async handler(message, context)` that may send and yield anything."""
    return FunctionExecutor(id, handler, options, [object], [object], message_type=accepts)


def mapping(id, function=lambda message: message, accepts=object):
    """An executor whose result is `function(message)`."""

    async def handler(message, context):
        return function(message)

    return node(id, handler, accepts=accepts)


def line(*executors):
    """A builder of a chain whose last executor is the output."""
    return WorkflowBuilder(executors[0]).add_chain(executors[0], executors[1:]).with_output_from(executors[-1])


def fork(*branches):
    """A builder whose input goes to every branch in one superstep. Each branch is an output."""
    start = mapping("start")
    return WorkflowBuilder(start).add_fan_out_edge(start, branches).with_output_from(branches)


def asking():
    """Asks its input as a question, and yields the answer."""
    return line(RequestPort.create(str, int, "ask"), mapping("done", accepts=int)).build()


def asking_twice():
    """Asks two questions at once, and yields each answer."""
    start, done = mapping("start"), mapping("done", accepts=int)
    ports = [RequestPort.create(str, int, id) for id in ("left", "right")]
    builder = WorkflowBuilder(start).add_fan_out_edge(start, ports).with_output_from(done)
    return builder.add_edge(ports[0], done).add_edge(ports[1], done).build()


class OwnPort(Executor):
    """Asks each input under one request id."""

    def configure_protocol(self, protocol_builder):
        routes = protocol_builder.route_builder
        port = routes.add_port_handler(str, int, "own", self.on_answer)
        routes.add_handler(str, lambda message, context: port.post_request(message, context, "fixed"))
        return protocol_builder

    async def on_answer(self, answer: int, context) -> int:
        return answer


def own_port():
    return line(OwnPort("asker")).build()


@sends_message(int)
@yields_output(list[int])
class Countdown(Executor[int]):
    saved_fields = ("seen",)

    def __init__(self):
        super().__init__("countdown")
        self.seen = []

    async def handle(self, message, context):
        self.seen.append(message)
        if message:
            await context.send_message(message - 1)
        else:
            await context.yield_output(list(self.seen))


def countdown_builder():
    executor = Countdown()
    return WorkflowBuilder(executor).add_edge(executor, executor).with_output_from(executor)


def countdown():
    """Takes one superstep for each number from its input down to 0, and yields all that it has seen."""
    return countdown_builder().build()


async def watch(run):
    return [event async for event in run.watch_stream(block_on_pending_request=False)]


async def events_of(deploy, build, input):
    async with deploy(build) as environment, await environment.run(build(), input) as run:
        return run.outgoing_events


async def outputs_of(deploy, build, input):
    events = await events_of(deploy, build, input)
    assert of_type(events, WorkflowErrorEvent) == []
    return outputs(events)


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def outputs(events):
    return [event.data for event in of_type(events, WorkflowOutputEvent)]


def requests(events):
    return [event.request for event in of_type(events, RequestInfoEvent)]


def failure(events):
    """The run's one error as "Class: message", which reads the same if it came from another process."""
    (event,) = of_type(events, WorkflowErrorEvent)
    error = event.exception
    return str(error) if isinstance(error, RemoteError) else f"{type(error).__name__}: {error}"
