"""The workflows that an environment may run, by name."""

import hashlib
from collections.abc import Callable, Iterable

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.signature import signature_of
from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.bindings import ExecutorInstanceBinding
from agent_workflows._graph.executor import AnyExecutor, overrides
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.topology import Topology

Factory = Callable[[], Workflow]


def name_of(workflow: Workflow) -> str:
    return workflow.name or workflow.start_executor_id


def graph_digest(workflow: Workflow) -> bytes:
    """Use through `workflow._derive`."""
    return hashlib.sha256(wire.pack(signature_of(workflow._derive(Topology)))).digest()[:16]


class _Introduced:
    """Marks a workflow whose factories have all been called once, so that its registry knows their classes."""

    def __init__(self, workflow: Workflow) -> None:
        self.done = False


async def runtime_for(workflow: Workflow, session_id: str, owner: str | None) -> Runtime:
    """Events and outcomes from elsewhere may hold any executor's classes, so none can be left until it is needed."""
    topology, introduced = workflow._derive(Topology), workflow._derive(_Introduced)
    runtime = Runtime(
        topology,
        session_id,
        owner,
        checkpointing=True,
        concurrent=False,
        on_create=workflow._derive(Registry).add_executor,
    )
    if not introduced.done:
        for node in topology.nodes.values():
            if node.entry is None and not node.binding.is_shared_instance:
                await runtime.instance(node)
        introduced.done = True
    return runtime


async def close_own_executors(runtime: Runtime) -> None:
    """For a runtime that ran nothing: the instances in the caller's workflow are not its to close."""
    runtime.instances = {node: each for node, each in runtime.instances.items() if not node.binding.is_shared_instance}
    await runtime.aclose()


class Catalog:
    def __init__(self, factories: Iterable[Factory]) -> None:
        if isinstance(factories, Workflow) or callable(factories):
            raise ConfigurationError("`workflows` is a list of functions that each build a workflow.")
        self._factories: dict[str, Factory] = {}
        self.samples: dict[str, Workflow] = {}
        for factory in dict.fromkeys(factories):
            sample = _built(factory)
            name = name_of(sample)
            if name in self._factories:
                raise ConfigurationError(f"Two workflows are named {name!r}. Tell them apart with with_name.")
            _refuse_shared_savers(sample, _built(factory))
            self._factories[name], self.samples[name] = factory, sample

    def build(self, name: str) -> Workflow:
        return _built(self._factories[name])

    def sample(self, name: str) -> Workflow:
        if name not in self.samples:
            known = ", ".join(map(repr, self.samples)) or "none"
            raise ConfigurationError(
                f"Workflow {name!r} is not registered with this environment, which has {known}. "
                "Add the function that builds it to `workflows`."
            )
        return self.samples[name]

    def check(self, workflow: Workflow) -> None:
        """Workers run what the registered factory builds, so the caller's workflow must be that graph."""
        if not isinstance(workflow, Workflow):
            raise ConfigurationError(f"{workflow!r} is not a Workflow. Call the factory, or the builder's build().")
        name, graph = name_of(workflow), workflow._derive(graph_digest)
        if self.sample(name)._derive(graph_digest) != graph and self.build(name)._derive(graph_digest) != graph:
            raise ConfigurationError(
                f"This workflow is not the one that is registered as {name!r}: their graphs differ. "
                "Give it its own name with with_name, and add its factory to `workflows`."
            )


def _built(factory: Factory) -> Workflow:
    workflow = factory() if callable(factory) else None
    if not isinstance(workflow, Workflow):
        raise ConfigurationError(f"`workflows` takes functions that build a Workflow, and {factory!r} is not one.")
    return workflow


def _savers(workflow: Workflow) -> dict[int, AnyExecutor]:
    bindings = [binding for each in workflow._family() for binding in each._bindings.values()]
    instances = [each.executor_instance for each in bindings if isinstance(each, ExecutorInstanceBinding)]
    return {
        id(each): each
        for each in instances
        if each._all_saved_fields or overrides(each, "on_checkpointing") or hasattr(each, "aclose")
    }


def _refuse_shared_savers(first: Workflow, second: Workflow) -> None:
    savers = _savers(first)
    for identity in savers.keys() & _savers(second).keys():
        raise ConfigurationError(
            f"The factory of {name_of(first)!r} returns the same executor {savers[identity].id!r} each time, so "
            "sessions would see each other's fields, or close it for each other. "
            "Create the executors inside the factory."
        )
