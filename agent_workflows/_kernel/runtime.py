"""The executor instances that serve one session in this process."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from agent_workflows._errors import InputTypeError, ProtocolError
from agent_workflows._graph.executor import AnyExecutor, overrides, saves_itself
from agent_workflows._graph.message_types import TypeSet, value_type_name
from agent_workflows._graph.port_executor import PortExecutor
from agent_workflows._kernel.topology import Node, Topology

if TYPE_CHECKING:
    from agent_workflows._tracing.session import SessionTracing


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
        topology: Topology,
        session_id: str,
        owner: str | None,
        *,
        checkpointing: bool,
        concurrent: bool,
        on_create: Callable[[AnyExecutor], None] | None = None,
    ) -> None:
        self.topology = topology
        self.session_id = session_id
        self.owner = owner
        self.checkpointing = checkpointing
        self.concurrent = concurrent
        self.instances: dict[Node, Instance] = {}
        self._on_create = on_create
        self._rewound = False
        self._creating: dict[Node, anyio.Event] = {}
        self.tracing: SessionTracing | None = None
        if (telemetry := topology.workflow._telemetry) is not None:
            from agent_workflows._tracing import session

            self.tracing = session.SessionTracing(telemetry, self)

    async def instance(self, node: Node) -> Instance:
        """The node's executor, made now if need be. Siblings that ask at once get the same one."""
        while node in self._creating:
            await self._creating[node].wait()
        if node not in self.instances:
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
            if self._on_create is not None and not binding.is_shared_instance:
                self._on_create(executor)
        return self.instances[node]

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
        start = (await self.instance(self.topology.first)).executor
        return InputTypeError(
            f"The workflow starts at {start.id!r}, which accepts {TypeSet(start._describe_input().accepts)}, "
            f"but the input is a {value_type_name(input)}."
        )

    def fall_behind(self) -> None:
        """Note that the session has another snapshot now, which each executor must catch up with before it runs."""
        self._rewound = True
        for instance in self.instances.values():
            instance.behind = True

    async def aclose(self) -> None:
        """Call `aclose` on the executors that have one, all of them even if one raises."""
        errors = []
        for node, instance in list(self.instances.items()):
            close = None if instance.closed else getattr(instance.executor, "aclose", None)
            instance.closed = True
            if close is not None and not (self.concurrent and node.binding.is_shared_instance):
                try:
                    await close()
                except Exception as error:
                    errors.append(error)
        if errors:
            raise errors[0] if len(errors) == 1 else ExceptionGroup("Several executors failed to close.", errors)


def read_fields(executor: AnyExecutor) -> dict[str, object]:
    try:
        return {name: getattr(executor, name) for name in executor._all_saved_fields}
    except AttributeError as error:
        raise ProtocolError(
            f"Executor {executor.id!r} names {error.name!r} in saved_fields, but has no such attribute. "
            "Set it in __init__."
        ) from None
