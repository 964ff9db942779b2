"""Runs one handler under its timeout and retry policy."""

import math
import os
from typing import Any

import anyio

from agent_workflows._errors import ExecutorTimeoutError
from agent_workflows._graph.events import DeliveryRetriedEvent, ExecutorInvokedEvent
from agent_workflows._graph.options import RetryPolicy
from agent_workflows._graph.protocol import Handler
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows._kernel.fields import Captured, capture, copied, copied_writes, rewind


def is_failure(error: BaseException) -> bool:
    """Whether the handler is to blame. A cancellation that nobody asked for, from an inner task say, is its fault."""
    if isinstance(error, Exception):
        return True
    if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
        return False
    return anyio.current_effective_deadline() != -math.inf


async def run_guarded(handler: Handler, message: object, context: DeliveryContext) -> Any:
    policy = context.instance.options.retry
    if policy is None:
        return await _timed(handler, message, context)
    delay = policy.initial_delay
    while True:
        savepoint = await Savepoint.take(context)
        try:
            return await _timed(handler, message, context)
        except BaseException as error:
            if not _may_retry(policy, context.attempt_number, error):
                savepoint.withdraw_results()
                raise
            await savepoint.roll_back()
            context.attempt_number += 1
            context.emit(DeliveryRetriedEvent(context.node.id, context.attempt_number, error))
        await anyio.sleep(min(delay, policy.max_delay) * (1 - policy.jitter * os.urandom(1)[0] / 255))
        delay = min(delay * policy.backoff, policy.max_delay)
        context.emit(ExecutorInvokedEvent(context.node.id, message))


def _may_retry(policy: RetryPolicy, attempt: int, error: BaseException) -> bool:
    return attempt < policy.max_attempts and isinstance(error, policy.retry_on) and is_failure(error)


async def _timed(handler: Handler, message: object, context: DeliveryContext) -> Any:
    timeout = context.instance.options.timeout
    if timeout is None:
        return await handler(message, context)
    with anyio.move_on_after(timeout):
        # A handler that finishes late, because it could not be interrupted, has still done its work.
        return await handler(message, context)
    raise ExecutorTimeoutError(f"Executor {context.node.id!r} took more than its timeout of {timeout} s.")


class Savepoint:
    """A delivery as it was before one attempt at one message."""

    def __init__(self, context: DeliveryContext, captured: Captured | None) -> None:
        self._context, self._captured = context, captured
        outcome = context.outcome
        self._sent, self._requests = len(outcome.sent), len(outcome.requests)
        self._undelivered, self._held = len(outcome.undelivered), len(outcome.held)
        self._writes = copied_writes(outcome.writes) if outcome.writes else {}
        self._copies = copied(context.copies) if context.copies else {}
        self._rest = (outcome.halted, outcome.error, outcome.error_event, outcome.withdrawals, outcome.ended_frames)

    @staticmethod
    async def take(context: DeliveryContext) -> "Savepoint":
        return Savepoint(context, await capture(context) if context.instance.saves else None)

    def withdraw_results(self) -> None:
        """The last attempt's events are shown, but not its outputs and requests."""
        held, start = self._context.outcome.held, self._held
        held[start:] = [event for event in held[start:] if not event._once]

    async def roll_back(self, is_last_attempt: bool = False) -> None:
        context, outcome = self._context, self._context.outcome
        del outcome.sent[self._sent :], outcome.requests[self._requests :], outcome.undelivered[self._undelivered :]
        if is_last_attempt:
            self.withdraw_results()
        else:
            del outcome.held[self._held :]
        outcome.writes, context.copies = self._writes, self._copies
        outcome.halted, outcome.error, outcome.error_event, outcome.withdrawals, outcome.ended_frames = self._rest
        if self._captured is not None:
            await rewind(context, self._captured)
