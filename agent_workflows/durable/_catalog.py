"""The workflows that an environment may run, by name and version."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.signature import Signature, graph_signature, without_class_names
from agent_workflows._errors import CheckpointMismatchError, ConfigurationError
from agent_workflows._graph.bindings import ExecutorInstanceBinding, RequestPortBinding
from agent_workflows._graph.builder import WorkflowBuilder
from agent_workflows._graph.executor import AnyExecutor, overrides
from agent_workflows._graph.requests import RequestPort
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.runtime import Facilities, Runtime
from agent_workflows._kernel.topology import Topology
from agent_workflows._sql.connection import decode_text, encode_text
from agent_workflows._times import SYSTEM_CLOCK
from agent_workflows.durable._storage.sessions import Session

Factory = Callable[[], Workflow]

_LEASES_AFTER_REFUSAL = 6
_DIGEST_SIZE = 16


def name_of(workflow: Workflow) -> str:
    return workflow.name or workflow.start_executor_id


class GraphDigests:
    """Use through `workflow._derive`."""

    def __init__(self, workflow: Workflow) -> None:
        self.signature: Signature = workflow._derive(graph_signature)
        self.whole = hashlib.sha256(wire.pack(self.signature)).digest()[:_DIGEST_SIZE]
        # For a session without a checkpoint, to which a class that was renamed makes no difference. After the digest
        # comes the key of the executor that gets the first message.
        digest = hashlib.sha256(wire.pack(without_class_names(self.signature))).digest()
        self.shape = digest[:_DIGEST_SIZE] + encode_text(workflow._derive(Topology).first.key)


def first_executor_of(session: Session) -> str | None:
    """None once it has a checkpoint, and if the first release started it."""
    return None if session.head else decode_text(session.graph[_DIGEST_SIZE:]) or None


def check_unbegun(session: Session, workflow: Workflow) -> None:
    """Raises `CheckpointMismatchError` if a session without a checkpoint was started with another graph."""
    digests = workflow._derive(GraphDigests)
    if session.graph not in (digests.shape, digests.whole):
        version = workflow.version
        raise CheckpointMismatchError(
            f"Session {session.id!r} was started with a different graph of {session.workflow!r}. "
            f"Retry it on that code, or add with_version({version + 1}).with_migration({version})."
        )


class _Introduced:
    """Marks a workflow whose factories have all been called once, so that its registry knows their classes."""

    def __init__(self, workflow: Workflow) -> None:
        self.done = False


async def runtime_for(
    workflow: Workflow,
    session_id: str,
    owner: str | None,
    facilities: Facilities,
    make: Callable[..., Runtime] = Runtime,
) -> Runtime:
    """Events and outcomes from elsewhere may hold any executor's classes, so none can be left until it is needed."""
    introduced, on_create = workflow._derive(_Introduced), workflow._derive(Registry).add_executor
    runtime = make(workflow, session_id, owner, facilities, checkpointing=True, concurrent=False, on_create=on_create)
    if not introduced.done:
        for node in workflow._derive(Topology).nodes.values():
            if not (node.entry or node.binding.is_shared_instance or type(node.binding) is RequestPortBinding):
                await runtime.instance(node)
        introduced.done = True
    return runtime


@functools.cache
def without_classes() -> Workflow:
    """Its registry reads the library's own classes, and no others."""
    return WorkflowBuilder(RequestPort.create(str, str, "none")).build()


class Registered(NamedTuple):
    factory: Factory
    sample: Workflow

    def build(self) -> Workflow:
        return self.adopt(_built(self.factory))

    def adopt(self, workflow: Workflow) -> Workflow:
        """Spares another build of the sample's graph from working out its digests."""
        digests = self.sample._derive(GraphDigests)
        if workflow._derive(graph_signature) == digests.signature:
            workflow._derived[GraphDigests] = digests
        return workflow


class Catalog:
    def __init__(self, factories: Iterable[Factory], lease: float) -> None:
        if isinstance(factories, Workflow) or callable(factories):
            raise ConfigurationError("`workflows` is a list of functions that each build a workflow.")
        self.versions: dict[str, dict[int, Registered]] = {}
        for factory in dict.fromkeys(factories):
            sample = _built(factory)
            versions = self.versions.setdefault(name_of(sample), {})
            if sample.version in versions:
                raise ConfigurationError(
                    f"Two workflows are named {name_of(sample)!r}. Tell them apart with with_name or with_version."
                )
            _refuse_shared_savers(sample, _built(factory))
            versions[sample.version] = Registered(factory, sample)
        self._own = {(name, version) for name, versions in self.versions.items() for version in versions}
        # The newest workflow that the sessions of a name and version reach by migrations.
        self._successors = {
            (name, older): workflow
            for name, versions in self.versions.items()
            for _, (_, workflow) in sorted(versions.items())
            for older in workflow._migrations
            if older < workflow.version and workflow._takes_over(older)
        }
        # The names and versions of the sessions that a worker here can go on with.
        self.runnable = self._own | self._successors.keys()
        self._made_at, self._wait_after_refusal = SYSTEM_CLOCK._microseconds(), int(_LEASES_AFTER_REFUSAL * lease * 1e6)

    def has_version_of(self, session: Session) -> bool:
        return (session.workflow, session.workflow_version) in self._own

    def successor(self, session: Session) -> Workflow | None:
        return self._successors.get((session.workflow, session.workflow_version))

    def can_run(self, session: Session) -> bool:
        may_migrate = self.successor(session) is not None and session.refused_at < self._retries_refusals_before()
        return not session.moving and (self.has_version_of(session) or may_migrate)

    def runnable_condition(self) -> tuple[str, list[object]]:
        """`can_run` as SQL, with its parameters."""
        conditions: list[str] = []
        params: list[object] = []
        for name, version in self.runnable:
            is_own = (name, version) in self._own
            conditions.append(f"(workflow = ? AND workflow_version = ?{'' if is_own else ' AND refused_at < ?'})")
            params += [encode_text(name), version, *([] if is_own else [self._retries_refusals_before()])]
        return f"moving = 0 AND ({' OR '.join(conditions)})", params

    def _retries_refusals_before(self) -> int:
        """A new worker may have the mended code, so it tries at once."""
        return max(self._made_at, SYSTEM_CLOCK._microseconds() - self._wait_after_refusal)

    def find(self, name: str, version: int | None = None) -> Registered:
        """Without `version`, the newest."""
        if name not in self.versions:
            known = ", ".join(map(repr, self.versions)) or "none"
            raise ConfigurationError(
                f"Workflow {name!r} is not registered with this environment, which has {known}. "
                "Add the function that builds it to `workflows`."
            )
        versions = self.versions[name]
        if version is not None and version not in versions:
            raise ConfigurationError(
                f"Version {version!r} of workflow {name!r} is not registered with this environment, which has "
                f"{', '.join(map(str, versions))}. Add the function that builds it to `workflows`."
            )
        return versions[max(versions) if version is None else version]

    def nearest(self, session: Session) -> Workflow | None:
        """The workflow whose classes are the most likely to read what the session has stored."""
        versions = self.versions.get(session.workflow)
        return (versions.get(session.workflow_version) or versions[max(versions)]).sample if versions else None

    def check(self, workflow: Workflow) -> None:
        """Workers run what the registered factory builds, so the caller's workflow must be that graph."""
        if not isinstance(workflow, Workflow):
            raise ConfigurationError(f"{workflow!r} is not a Workflow. Call the factory, or the builder's build().")
        registered = self.find(name_of(workflow), workflow.version)
        graph = registered.adopt(workflow)._derive(GraphDigests).whole
        is_the_sample = graph == registered.sample._derive(GraphDigests).whole
        if not is_the_sample and graph != registered.build()._derive(GraphDigests).whole:
            raise ConfigurationError(
                f"This workflow is not the one that is registered as {name_of(workflow)!r}: their graphs differ. "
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
