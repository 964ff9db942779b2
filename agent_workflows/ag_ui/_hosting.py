"""Keeps the environment entered while the app serves."""

import contextlib
import threading
import weakref
from collections.abc import AsyncIterator

import anyio
import anyio.from_thread
import anyio.lowlevel

from agent_workflows import RunStateError
from agent_workflows.durable import DurableExecutionEnvironment


class Host:
    """One for each environment, however many apps share it."""

    def __init__(self, environment: DurableExecutionEnvironment) -> None:
        self._environment = environment
        self._loop: anyio.lowlevel.EventLoopToken | None = None
        self._starting: anyio.Event | None = None
        self._failure: Exception | None = None

    @contextlib.asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        async with self._environment:
            outer, self._loop = self._loop, anyio.lowlevel.current_token()
            try:
                yield
            finally:
                self._loop = outer

    async def make_ready(self) -> None:
        """A mounted app gets no lifespan, so its first request enters the environment, until the event loop ends."""
        loop = anyio.lowlevel.current_token()
        if self._loop is None and self._starting is None and await self._entered_by_application():
            return
        if self._loop is None and self._starting is None:
            self._starting, self._failure = anyio.Event(), None
            threading.Thread(target=self._lend_task, args=(loop,), name="agent_workflows.ag_ui", daemon=True).start()
        if self._starting is not None:
            await self._starting.wait()
        if self._loop is None:
            raise self._failure or RunStateError("The environment was left while the request waited for it.")
        if self._loop != loop:
            raise RunStateError("The app is already serving on another event loop. Create one app for each loop.")

    async def _entered_by_application(self) -> bool:
        try:
            await self._environment.get_session("-")
        except RunStateError:
            return False
        return True

    def _lend_task(self, loop: anyio.lowlevel.EventLoopToken) -> None:
        # A call from a thread is the one way that both loops offer to start a task which outlives the request.
        # The loop cancels that task as it ends, and each loop has its own exception for that.
        with contextlib.suppress(BaseException):
            anyio.from_thread.run(self._hold, token=loop)

    async def _hold(self) -> None:
        try:
            async with self.entered():
                self._announce()
                await anyio.sleep_forever()
        except Exception as error:
            self._failure = error
        finally:
            self._announce()

    def _announce(self) -> None:
        starting, self._starting = self._starting, None
        if starting is not None:
            starting.set()


_hosts: weakref.WeakValueDictionary[int, Host] = weakref.WeakValueDictionary()


def host_of(environment: DurableExecutionEnvironment) -> Host:
    return _hosts.setdefault(id(environment), Host(environment))
