"""The executor instances that serve one session in this process."""

import inspect
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from agent_workflows._errors import ConfigurationError, InputTypeError, ProtocolError
from agent_workflows._graph.bindings import ExecutorBinding
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import AnyExecutor, overrides, saves_itself
from agent_workflows._graph.message_types import TypeSet, misfit_name
from agent_workflows._graph.port_executor import PortExecutor
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.topology import Node, Topology, key_in
from agent_workflows._times import SYSTEM_CLOCK, Clock

if TYPE_CHECKING:
    from agent_workflows._kernel.instrument import Instrument


class Facilities(NamedTuple):
    """What an environment lends its handlers."""

    clock: Clock = SYSTEM_CLOCK
    services: Mapping[Any, object] = MappingProxyType({})

    def with_clock(self, clock: Clock | None) -> "Facilities":
        if not isinstance(clock, Clock | None):
            raise ConfigurationError(f"clock must be a testing.ManualClock, not {clock!r}.")
        return self._replace(clock=clock or SYSTEM_CLOCK)

    def with_services(self, services: Mapping[Any, object] | None) -> "Facilities":
        if not isinstance(services, Mapping | None) or not all(map(callable, services or ())):
            raise ConfigurationError("services maps each class to its instance, as in {Bank: bank}.")
        return self._replace(services={**self.services, **(services or {})})


class Instance:
    """An executor, and what is worked out about it once."""

    def __init__(self, executor: AnyExecutor, behind: bool) -> None:
        self.executor = executor
        self.protocol = executor._get_protocol()
        self.port = executor if isinstance(executor, PortExecutor) else None
        self.options = executor.options
        self.guarded = self.options.retry is not None or self.options.timeout is not None
        self.saves = saves_itself(executor)
        self.has_delivery_hooks = overrides(executor, "on_message_delivery_starting") or overrides(
            executor, "on_message_delivery_finished"
        )
        self.initialized = self.closed = False
        # Whether its fields may be those of another snapshot than the session's.
        self.behind = behind


class Runtime:
    def __init__(
        self,
        workflow: Workflow,
        session_id: str,
        owner: str | None,
        facilities: Facilities,
        *,
        checkpointing: bool,
        concurrent: bool,
        on_create: Callable[[AnyExecutor], None] | None = None,
    ) -> None:
        self.workflow = workflow
        self.topology = workflow._derive(Topology).for_session()
        self.facilities = facilities
        self.session_id = session_id
        self.owner = owner
        self.checkpointing = checkpointing
        self.concurrent = concurrent
        self.instances: dict[Node, Instance] = {}
        # One instance serves all of a function's items.
        self._functions: dict[ExecutorBinding, Instance] = {}
        self._on_create = on_create
        self._rewound = False
        self._creating: dict[Node, anyio.Event] = {}
        # What items failed with in this process, by key seed. The snapshot has only their text.
        self.item_errors: dict[str, BaseException] = {}
        telemetry = workflow._telemetry
        self.instrument: Instrument | None = None if telemetry is None else telemetry.instrument(self)

    async def instance(self, node: Node) -> Instance:
        """The node's executor, made now if need be. Siblings that ask at once get the same one."""
        while node in self._creating:
            await self._creating[node].wait()
        if node.is_function_of_item and node.binding in self._functions:
            self.instances[node] = self._functions[node.binding]
        elif node not in self.instances:
            binding = node.binding
            made = binding.factory(self.session_id) if binding.factory else None
            if not binding.is_shared_instance and inspect.isawaitable(made):
                done = self._creating[node] = anyio.Event()
                try:
                    made = await made
                finally:
                    del self._creating[node]
                    done.set()
            executor = binding._checked(made)
            self.instances[node] = Instance(executor, self._rewound)
            if node.is_function_of_item:
                self._functions[binding] = self.instances[node]
            elif self._on_create is not None and not binding.is_shared_instance:
                self._on_create(executor)
        return self.instances[node]

    async def has_port(self, beside: Node, port_id: str) -> bool:
        """Whether that node's workflow has such a port. One inside a sub-workflow or a map is taken on trust."""
        workflow = self.workflow if beside.host is None else beside.host.binding._inner
        assert workflow is not None
        if port_id in workflow.reflect_ports() or port_id in self.instances[beside].protocol.ports:
            return True
        for id, binding in workflow._bindings.items():
            if binding._inner is not None:
                if port_id.startswith(f"{id}."):
                    return True
            elif port_id in (await self.instance(self.topology.nodes[key_in(beside.frame, id)])).protocol.ports:
                return True
        return False

    async def accepts_input(self, message: object) -> bool:
        return (await self.instance(self.topology.first)).executor._accepts_input(message)

    async def first_messages(self, input: object, complete: bool) -> list[object]:
        """The input, and if `complete`, whatever the start executor needs after it to act: an agent's turn token."""
        if not await self.accepts_input(input):
            raise await self.wrong_input(input)
        if not complete:
            return [input]
        return [input, *(await self.instance(self.topology.first)).executor._describe_input()._after_input(input)]

    async def wrong_input(self, input: object) -> InputTypeError:
        return wrong_input((await self.instance(self.topology.first)).executor, input, "The workflow", "the input")

    async def initialize(self, instance: Instance, context: WorkflowContext) -> None:
        await instance.executor.initialize(context)

    def fall_behind(self) -> None:
        """Note that the session has another snapshot now, which each executor must catch up with before it runs."""
        self._rewound = True
        for instance in self.instances.values():
            instance.behind = True

    async def release_items(self, list_keys: Collection[str]) -> None:
        """Forget the nodes of lists that are over, and close the executors that were made for them."""
        nodes = [node for node in self.topology.forget_items(list_keys) if node in self.instances]
        instances = [(node, self.instances.pop(node)) for node in nodes]
        await self._close([instance for node, instance in instances if not node.binding.is_shared_instance])

    async def aclose(self, *, shared_too: bool = True) -> None:
        """Without `shared_too`, for a runtime that ran nothing, the instances in the workflow are not its to close."""
        shared_too = shared_too and not self.concurrent
        own = [each for node, each in self.instances.items() if shared_too or not node.binding.is_shared_instance]
        await self._close(list({id(each.executor): each for each in own}.values()))

    async def _close(self, instances: list[Instance]) -> None:
        """Call `aclose` on the executors that have one, all of them even if one raises."""
        errors = []
        for instance in instances:
            if not instance.closed and getattr(instance.executor, "aclose", None) is not None:
                instance.closed = True
                try:
                    await self._close_one(instance)
                except Exception as error:
                    errors.append(error)
        if errors:
            raise errors[0] if len(errors) == 1 else ExceptionGroup("Several executors failed to close.", errors)

    async def _close_one(self, instance: Instance) -> None:
        await instance.executor.aclose()  # type: ignore[attr-defined]


def wrong_input(start: AnyExecutor, input: object, graph: str, what: str) -> InputTypeError:
    accepted = TypeSet(start._describe_input().accepts)
    return InputTypeError(
        f"{graph} starts at {start.id!r}, which accepts {accepted}, "
        f"but {what} is a {misfit_name(input, accepted.annotations)}."
    )


def read_fields(executor: AnyExecutor) -> dict[str, object]:
    try:
        return {name: getattr(executor, name) for name in executor._all_saved_fields}
    except AttributeError as error:
        raise ProtocolError(
            f"Executor {executor.id!r} names {error.name!r} in saved_fields, but has no such attribute. "
            "Set it in __init__."
        ) from None
