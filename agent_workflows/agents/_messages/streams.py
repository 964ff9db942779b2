"""Streams that their reader may leave at any point."""

import logging
import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

import anyio

from agent_workflows.agents._errors import IncompleteResponseError
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate
from agent_workflows.agents._messages.retried_updates import without_retried

T = TypeVar("T")
V = TypeVar("V")

# Keeps abandoned generators alive until they are closed: trio warns about one that is collected first.
_abandoned: set[object] = set()


class Stream(Generic[T]):
    """An async iterator that closes its source when it is closed, and also when it is dropped after a `break`."""

    def __init__(self, source: AsyncIterable[T]) -> None:
        self._source = aiter(source)
        self._started = False
        self._finalizer: Any = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._started:
            self._started = True
            self._close_when_dropped()
        return await anext(self._source)

    async def aclose(self) -> None:
        """Stop the work and release its connection now."""
        await _close(self._source)
        if self._finalizer is not None:
            self._finalizer.detach()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _close_when_dropped(self) -> None:
        # asyncio does this by itself, without a warning.
        if (trio := running_trio()) and isinstance(self._source, AsyncGenerator):
            self._finalizer = weakref.finalize(
                self, _close_soon, trio, trio.lowlevel.current_trio_token(), self._source
            )


class AgentResponseStream(Stream[AgentResponseUpdate]):
    """The updates of one run, for `async for`. Leaving early abandons the run; `async with` ends it at once."""

    def __init__(self, source: AsyncIterable[AgentResponseUpdate]) -> None:
        super().__init__(source)
        self._seen: list[AgentResponseUpdate] = []
        self._finished = False
        self._failed = False

    async def __anext__(self) -> AgentResponseUpdate:
        try:
            update = await super().__anext__()
        except StopAsyncIteration:
            self._finished = True
            raise
        except BaseException:
            self._failed = True
            raise
        self._seen.append(update)
        return update

    async def aclose(self) -> None:
        """Stop the run and release its connection now."""
        self._failed = self._failed or not self._finished
        await super().aclose()

    async def to_agent_response(self) -> AgentResponse:
        """Read to the end and merge all updates, those already read included.

        Raises:
            IncompleteResponseError: the run had failed, or was cancelled or closed.
        """
        async for _ in self:
            pass
        response = AgentResponse.from_updates(without_retried(self._seen))
        if self._failed:
            raise IncompleteResponseError("The run did not finish, so it has no response. Run it again.", response.text)
        return response


@contextmanager
def setting(variable: ContextVar[V], value: V) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def stream_with(variable: ContextVar[V], value: V, start: Callable[[], AsyncIterable[T]]) -> Stream[T]:
    """The variable has the value while the source works, and not while its reader does."""
    with setting(variable, value):
        return _StreamWithVariable(start(), variable, value)


class _StreamWithVariable(Stream[T]):
    def __init__(self, source: AsyncIterable[T], variable: ContextVar[V], value: V) -> None:
        super().__init__(source)
        self._variable, self._value = variable, value

    async def __anext__(self) -> T:
        with setting(self._variable, self._value):
            return await super().__anext__()


def running_trio() -> Any:
    """The trio module if it runs this task, else `None`."""
    trio = sys.modules.get("trio")
    return trio if trio and anyio.get_cancelled_exc_class() is trio.Cancelled else None


async def _close(source: AsyncIterator[object]) -> None:
    if aclose := getattr(source, "aclose", None):
        await aclose()


def _close_soon(trio: Any, token: Any, source: Any) -> None:
    if getattr(source, "ag_frame", None) is None:
        return

    async def close() -> None:
        try:
            # An exception in a system task would end the whole program.
            await _close(source)
        except Exception:
            logging.getLogger("agent_workflows.agents").exception("An abandoned stream failed while it was closed.")
        finally:
            _abandoned.discard(source)

    def spawn() -> None:
        with suppress(RuntimeError):  # The loop is ending, and closes what is left by itself.
            trio.lowlevel.spawn_system_task(close)

    _abandoned.add(source)
    try:
        token.run_sync_soon(spawn)
    except trio.RunFinishedError:
        _abandoned.discard(source)
