"""Builds the workflows that a recording describes."""

import concurrent.futures
import contextlib
import functools
import warnings

import anyio

from agent_workflows import (
    Executor,
    ExecutorEvent,
    ExecutorOptions,
    RequestPort,
    WorkflowBuilder,
    WorkflowError,
    WorkflowWarning,
    WorkflowWarningEvent,
    bind_executor,
)
from tests.parity.agent_vocabulary import build_orchestration, make_agent_executor
from tests.parity.clock import Clock
from tests.parity.values import Animal, Cat, Dog, ScenarioError, evaluate, type_named


class NoteEvent(ExecutorEvent):
    pass


class Stage:
    """What one scenario's workflows share, whoever builds them."""

    def __init__(self, trace):
        self.graphs = {None: trace["graph"], **trace.get("other_graphs", {})}
        self.clock = Clock()
        # For the agent vocabulary, which keeps its scripts' places and its call logs here.
        self.notes = {}
        self.builds = 0
        self._latest = {}

    def build(self, name=None):
        workflow = self._build_quietly(self.graphs[name])
        self._latest[workflow.name or workflow.start_executor_id] = self.graphs[name]
        return workflow

    def factories(self):
        """One factory for each workflow name. It builds the graph that the scenario last built under that name."""
        for name in reversed(self.graphs):
            with contextlib.suppress(WorkflowError):
                self.build(name)
        return [functools.partial(self._build_latest, key) for key in self._latest]

    def _build_latest(self, key):
        return self._build_quietly(self._latest[key])

    def _build_quietly(self, graph):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", WorkflowWarning)  # of edges that cannot deliver, which .NET allows
            return build(graph, self)


class Scripted(Executor):
    def __init__(self, spec, clock):
        super().__init__(spec["id"], _options(spec), spec.get("shareable", False))
        self.spec, self.clock, self.count = spec, clock, 0

    def configure_protocol(self, protocol_builder):
        routes = protocol_builder.route_builder
        for each in self.spec.get("handlers", ()):
            returns = type_named(each["returns"]) if each.get("returns") else type(None)
            if each["on"] == "any":
                routes.add_catch_all(self._handler(each["do"]), output_type=returns)
            else:
                routes.add_handler(type_named(each["on"]), self._handler(each["do"]), output_type=returns)
        protocol_builder.sends_message_types(map(type_named, self.spec.get("sends", ())))
        return protocol_builder.yields_output_types(map(type_named, self.spec.get("yields", ())))

    def _handler(self, ops):
        async def handle(message, context):
            returned = await self._do(ops, context, {"msg": message})
            return returned[0] if returned else None

        return handle

    async def on_message_delivery_starting(self, context):
        await self._do(self.spec.get("hooks", {}).get("delivery_starting", ()), context, {"msg": None})

    async def on_message_delivery_finished(self, context):
        await self._do(self.spec.get("hooks", {}).get("delivery_finished", ()), context, {"msg": None})

    async def _do(self, ops, context, variables):
        """Gives a list of the one result if the ops return."""
        for op in ops:
            variables["count"] = self.count
            value, scope = evaluate(op.get("value"), variables), op.get("scope")
            match op["op"]:
                case "return":
                    return [value]
                case "if":
                    branch = op.get("then" if evaluate(op["cond"], variables) else "else", ())
                    if returned := await self._do(branch, context, variables):
                        return returned
                case "send":
                    await context.send_message(value, op.get("to"))
                case "yield":
                    await context.yield_output(value)
                case "note":
                    await context.add_event(NoteEvent(self.id, value))
                case "warn":
                    await context.add_event(WorkflowWarningEvent(value))
                case "raise":
                    raise ScenarioError(value)
                case "raise_cancelled":
                    raise _cancellation()
                case "halt":
                    await context.request_halt()
                case "sleep":
                    await self.clock.sleep(op["ms"])
                case "count":
                    self.count += value
                case "write":
                    await context.queue_state_update(op["key"], value, scope)
                case "read":
                    variables[op["into"]] = await context.read_state(op["key"], scope, as_type=type_named(op["type"]))
                case "read_or_init":
                    variables[op["into"]] = await context.read_or_init_state(op["key"], lambda v=value: v, scope)
                case "keys":
                    variables[op["into"]] = ",".join(sorted(await context.read_state_keys(scope)))
                case "clear":
                    await context.queue_clear_scope(scope)
                case unknown:
                    raise NotImplementedError(f"The op {unknown!r} is not in the vocabulary.")
        return None


class Saving(Scripted):
    async def on_checkpointing(self, context):
        await context.queue_state_update("count", self.count)

    async def on_checkpoint_restored(self, context):
        self.count = await context.read_state("count", default=0)


class Resettable(Scripted):
    def reset(self):
        self.count = 0


class SavingResettable(Saving, Resettable):
    pass


def _cancellation():
    try:
        return anyio.get_cancelled_exc_class()()
    except TypeError:  # only trio itself may make its Cancelled
        return concurrent.futures.CancelledError()


def _options(spec):
    return ExecutorOptions(
        auto_send_message_handler_result_object=spec.get("auto_send", True),
        auto_yield_output_handler_result_object=spec.get("auto_yield", True),
    )


def _executor(spec, stage):
    match spec.get("kind"):
        case "port":
            return RequestPort.create(type_named(spec["request"]), type_named(spec["response"]), spec["id"])
        case "workflow":
            return build(spec["graph"], stage).bind_as_executor(spec["id"], _options(spec))
        case "placeholder":
            return spec["id"]
        case "agent":
            return make_agent_executor(spec, stage)
    if spec.get("saves_count"):
        kind = SavingResettable if spec.get("resettable") else Saving
    else:
        kind = Resettable if spec.get("resettable") else Scripted
    if spec.get("factory"):
        return bind_executor(lambda: kind(spec, stage.clock), spec["id"])
    return kind(spec, stage.clock)


def _function(expression):
    return None if expression is None else lambda message, *_: evaluate(expression, {"msg": message})


def _add_edge(builder, edge, find):
    source = find(edge["from"])
    message_type = type_named(edge["when_type"]) if edge.get("when_type") else None
    match edge["kind"]:
        case "edge":
            builder.add_edge(
                source,
                find(edge["to"]),
                _function(edge.get("when")),
                idempotent=edge.get("idempotent", False),
                message_type=message_type,
            )
        case "chain":
            builder.add_chain(source, find(edge["to"]))
        case "fan_out":
            builder.add_fan_out_edge(source, find(edge["to"]), _function(edge.get("select")))
        case "fan_in":
            builder.add_fan_in_barrier_edge(source, find(edge["to"]))
        case "switch":

            def configure(switch):
                for case in edge["cases"]:
                    switch.add_case(_function(case["when"]), find(case["to"]))
                switch.with_default(find(edge.get("default") or []))

            builder.add_switch(source, configure)
        case unknown:
            raise NotImplementedError(f"The edge {unknown!r} is not in the vocabulary.")


def build(graph, stage):
    if "orchestration" in graph:
        return build_orchestration(graph, stage)
    made = {spec.get("ref", spec["id"]): _executor(spec, stage) for spec in graph["executors"]}

    def find(names):
        return made[names] if isinstance(names, str) else [made[name] for name in names]

    builder = WorkflowBuilder(find(graph["start"])).with_types(Animal, Dog, Cat)
    for edge in graph.get("edges", ()):
        _add_edge(builder, edge, find)
    builder.with_output_from(find(graph.get("outputs", [])))
    builder.with_intermediate_output_from(find(graph.get("intermediate_outputs", [])))
    return builder.build(graph.get("validate_orphans", True))
