"""Streams the items of work that needs a task group, which a generator must not hold across a `yield`."""

import contextvars
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from agent_workflows.agents._messages.streams import running_trio

T = TypeVar("T")

# The event loop holds its tasks only weakly.
_tasks: set[object] = set()


async def stream_from(work: Callable[[Callable[[T], Awaitable[None]]], Awaitable[None]]) -> AsyncGenerator[T]:
    """Run `work(emit)` in a task of its own, which is cancelled and awaited when the generator is closed.

    `emit` returns when the reader asks for the next item.
    """
    send, receive = anyio.create_memory_object_stream[T | None]()
    scopes: list[anyio.CancelScope] = []
    failures: list[BaseException] = []
    done, stopped = anyio.Event(), False

    async def emit(item: T) -> None:
        await send.send(item)
        await send.send(None)

    async def run() -> None:
        try:
            with anyio.CancelScope(deadline=-math.inf if stopped else math.inf) as scope:
                scopes.append(scope)
                await work(emit)
        except Exception as error:
            failures.append(error)
        finally:
            send.close()
            done.set()

    if trio := running_trio():
        trio.lowlevel.spawn_system_task(run, context=contextvars.copy_context())
    else:
        loop: Any = anyio.lowlevel.current_token().native_token
        task = loop.create_task(run())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
    with receive:
        try:
            async for item in receive:
                if item is not None:
                    yield item
        finally:
            stopped = True
            for scope in scopes:
                scope.cancel()
            with anyio.CancelScope(shield=True):
                await done.wait()
    if failures:
        raise failures[0]
