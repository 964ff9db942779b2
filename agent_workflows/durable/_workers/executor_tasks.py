"""Gives an executor that holds a connection a task of its own.

A worker runs a session's supersteps in different tasks, but a task group must be left in the task that entered it. So
`initialize` and `aclose` are called in one task that lasts from the first to the second.
"""

from typing import Any

import anyio
from anyio.abc import TaskGroup

from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import overrides
from agent_workflows._kernel.runtime import Instance, Runtime
from agent_workflows.durable._logger import logger


class _ExecutorTask:
    def __init__(self) -> None:
        self.scope = anyio.CancelScope(shield=True)
        self.error: BaseException | None = None
        self.initialized, self.may_close, self.closed = anyio.Event(), anyio.Event(), anyio.Event()


class WorkerRuntime(Runtime):
    def __init__(self, group: TaskGroup, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._group = group
        self._tasks: dict[Instance, _ExecutorTask] = {}

    @property
    def has_lost_an_executor(self) -> bool:
        """Whether one had to close early, because a task that it started has failed."""
        return any(task.closed.is_set() for task in self._tasks.values())

    async def initialize(self, instance: Instance, context: WorkflowContext) -> None:
        executor = instance.executor
        if instance in self._tasks or not (hasattr(executor, "aclose") and overrides(executor, "initialize")):
            await super().initialize(instance, context)
            return
        task = self._tasks[instance] = _ExecutorTask()
        self._group.start_soon(self._live, task, instance, context)
        try:
            await task.initialized.wait()
        finally:
            if not task.initialized.is_set():
                task.scope.cancel()
        if task.error is not None:
            raise task.error

    async def _live(self, task: _ExecutorTask, instance: Instance, context: WorkflowContext) -> None:
        try:
            with task.scope:
                try:
                    try:
                        await instance.executor.initialize(context)
                    except Exception as error:
                        task.error = error
                    task.initialized.set()
                    await task.may_close.wait()
                finally:
                    instance.closed = True
                    await super()._close_one(instance)
        except Exception as error:
            task.error = task.error or error
            logger.exception("Executor %r of session %r failed to close.", instance.executor.id, self.session_id)
        finally:
            task.initialized.set()
            task.closed.set()

    async def _close_one(self, instance: Instance) -> None:
        """Its supersteps are stored, so a failure is only logged."""
        if (task := self._tasks.pop(instance, None)) is not None:
            task.may_close.set()
            return await task.closed.wait()
        try:
            await super()._close_one(instance)
        except Exception:
            logger.exception("Executor %r of session %r failed to close.", instance.executor.id, self.session_id)
