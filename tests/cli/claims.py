"""Workflows that wait for days, in three versions, and their services."""

import contextlib
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import anyio
import attrs

from agent_workflows import (
    ExecutorFailure,
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    bind_map,
)


@attrs.frozen
class Claim:
    customer: str
    amount: Decimal
    account: str = "main"


@attrs.frozen
class Extra:
    anything: Any
    count: int = 1


class Bank:
    def pay(self, amount):
        if amount > 1000:
            raise ValueError("too much")
        return f"Paid {amount!r}"


@contextlib.asynccontextmanager
async def services():
    yield {Bank: Bank()}
    await anyio.sleep(0)
    Path("closed").touch()


async def take(claim: Claim, context: WorkflowContext) -> Claim:
    await context.set_attribute("customer", claim.customer)
    await context.queue_state_update("claim", claim, "case")
    await context.queue_state_update("fees", {"rate": Decimal("1.5"), "code": "7", "extra": Extra(Decimal(2))})
    return claim


async def decide(approved: bool, context: WorkflowContext) -> Claim:
    return await context.read_state("claim", "case")


async def pay(claim: Claim, context: WorkflowContext) -> str:
    return context.get_service(Bank).pay(claim.amount) + f" from {claim.account}"


async def give_up(timed_out: RequestTimedOut) -> None:
    pass


def _claims(taker, version):
    first, manager = bind_as_executor(take, taker), RequestPort.create(Claim, bool, "manager", timeout=timedelta(3))
    last = bind_as_executor(pay, "pay")
    builder = WorkflowBuilder(first).with_name("claims").with_version(version)
    builder.add_chain(first, [manager, bind_as_executor(decide, "decide"), last])
    return builder.add_edge(manager, bind_as_executor(give_up, "give_up")).with_output_from(last)


def claims():
    return _claims("take", 1).build()


def renamed():
    return _claims("intake", 2).with_migration(1, renamed={"take": "intake"}).build()


def loses_state():
    return _claims("intake", 2).with_migration(1).build()


async def nap(seconds: int | str, context: WorkflowContext) -> str | None:
    if isinstance(seconds, str):
        return seconds
    await context.set_timer("alarm", "Awake", seconds)
    return None


def sleeper():
    only = bind_as_executor(nap, "nap")
    return WorkflowBuilder(only).with_output_from(only).build()


async def check(line: int) -> int:
    return 100 // line


async def refuse(failure: ExecutorFailure) -> None:
    pass


def lines():
    first = bind_as_executor(check, "check")
    each = bind_map(WorkflowBuilder(first).add_edge(first, RequestPort.create(int, bool, "sign")).build(), "lines")
    return WorkflowBuilder(each).add_failure_edge(each, bind_as_executor(refuse, "refuse")).build()
