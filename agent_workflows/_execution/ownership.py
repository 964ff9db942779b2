"""A workflow's executor instances serve one run at a time, unless they say that they can be shared."""

import functools
import inspect

from agent_workflows._errors import WorkflowOwnershipError
from agent_workflows._graph.bindings import ExecutorInstanceBinding
from agent_workflows._graph.executor import saves_itself
from agent_workflows._graph.workflow import Workflow


class Ownership:
    def __init__(self, workflow: Workflow) -> None:
        self._name = workflow.name or workflow.start_executor_id
        self._workflow = workflow
        self._instances = [each for each in workflow._bindings.values() if isinstance(each, ExecutorInstanceBinding)]
        self._unshareable = [each.id for each in self._instances if not each.supports_concurrent_shared_execution]
        self._resettable = [each for each in self._instances if each.supports_resetting]
        self._savers = [
            each.executor_instance
            for each in self._instances
            if not each.supports_concurrent_shared_execution and saves_itself(each.executor_instance)
        ]
        self._owned = False
        self._used = False

    @functools.cached_property
    def _family(self) -> "list[Ownership]":
        return [each._derive(Ownership) for each in self._workflow._family()]

    @property
    def is_shareable(self) -> bool:
        return not any(each._unshareable for each in self._family)

    def check_shareable(self) -> None:
        if unshareable := [id for each in self._family for id in each._unshareable]:
            raise WorkflowOwnershipError(
                f"These executors are not safe for concurrent runs: {', '.join(map(repr, unshareable))}. "
                "Bind factories with bind_executor, or pass declare_cross_run_shareable=True."
            )
        self._check_free()

    def take(self) -> None:
        self._check_free()
        # As in .NET, a workflow in which nothing resets may be run again as it is; one that resets in part may not.
        if self._used and self._resettable and len(self._resettable) < len(self._instances):
            others = ", ".join(repr(each.id) for each in self._instances if not each.supports_resetting)
            raise WorkflowOwnershipError(
                f"Workflow {self._name!r} cannot run again: these shared executors could not be reset: {others}. "
                "Give them a reset method, or build the workflow anew."
            )
        self._mark(owned=True)

    def give_back_unused(self) -> None:
        self._mark(owned=False)

    def _mark(self, owned: bool) -> None:
        for each in self._family:
            each._owned = owned
            for saver in each._savers:
                saver._taken = owned

    async def give_back(self) -> None:
        self._used = True
        try:
            for binding in (binding for each in self._family for binding in each._resettable):
                if inspect.isawaitable(result := binding.executor_instance.reset()):  # type: ignore[attr-defined]
                    await result
        finally:
            self.give_back_unused()

    def _check_free(self) -> None:
        for each in self._family:
            if each._owned:
                raise WorkflowOwnershipError(
                    f"Workflow {each._name!r} is owned by another run. Close that run first, build the workflow anew, "
                    "or use InProcessExecution.concurrent."
                )
            for saver in each._savers:
                if saver._taken:
                    raise WorkflowOwnershipError(
                        f"Executor {saver.id!r} holds the fields of another open run. Close that run first, "
                        "or create the executor anew for each workflow."
                    )
