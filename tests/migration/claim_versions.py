"""Two versions of the claims sample, and a worker for one: `python -m tests.migration.claim_versions URL VERSION`.

Beside the sample's steps, each claim is screened, and the two meet at a barrier. The first part of a claim's id says
where it gets stuck until the gate "deployed" opens. Version 2 renames `pay`, puts an audit before
`reserve`, and gives `Payment` a currency.
"""

import functools
import inspect
import os
import sys
import types
from datetime import timedelta
from pathlib import Path

import anyio

from agent_workflows import (
    FunctionExecutor,
    RequestPort,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    bind_map,
    open_environment,
)

CHANGES = {
    "    employee: str\n    amount: int\n": "    employee: str\n    amount: int\n    currency: str\n",
    "sum(allowed))": 'sum(allowed), "EUR")',
    'self._payment, "reserve")': 'self._payment, "audit")',
}


def scratch():
    return Path(os.environ["DURABLE_TEST_SCRATCH"])


def note(*words):
    with (scratch() / "ledger").open("a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\n")


def is_stuck(session_id, place):
    return session_id.startswith(f"{place}-") and not (scratch() / "deployed").exists()


async def hang_if_stuck(session_id, place):
    if is_stuck(session_id, place):
        note("stuck", session_id)
        await anyio.sleep_forever()


@functools.cache
def code_of(version):
    from samples.durable import claims  # not above, where version 2 would find the old classes

    if version == 1:
        return claims
    source = inspect.getsource(claims)
    for old, new in CHANGES.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    module = sys.modules["claims_2"] = types.ModuleType("claims_2")
    exec(compile(source, "claims_2", "exec"), vars(module))
    return module


class Bank:
    def __init__(self, version):
        self._version = version

    async def reserve(self, claim_id, payment):
        note("reserved", claim_id, self._version)
        await hang_if_stuck(claim_id, "reserving")

    async def pay(self, claim_id, key):
        note("paid", claim_id, key)
        await hang_if_stuck(claim_id, "paying")
        await anyio.sleep(0.05)


def redirect_to_the_audit(draft):
    for message in draft.messages:
        if message.target_id == "reserve":
            message.target_id = "audit"


def build(version):
    code = code_of(version)

    async def check(line, context):
        if line.kind == "hotel":
            await hang_if_stuck(context.session_id, "map")
        return await code.check_line(line)

    async def screen(message, context):
        if is_stuck(context.session_id, "sleeping"):
            await context.set_timer("again", "again", 180)
        elif context.session_id.startswith("barrier-") and message is not True:
            await context.send_message("Is this employee known?", "screener")
        else:
            await context.send_message("cleared", "total")

    async def total(allowed, context):
        if is_stuck(context.session_id, "failed"):
            raise LookupError("no rate")
        return await code.total(allowed, context)

    async def audit(message, context: WorkflowContext):
        if message is True:
            note("audited", context.session_id)
            await context.send_message(await context.read_state("payment"), "reserve")
        else:
            await context.queue_state_update("payment", message)
            await context.send_message(message, "auditor")

    def step(function, accepts, sends=object):
        return FunctionExecutor(function.__name__, function, None, [sends], [object], message_type=accepts)

    first, desk = bind_as_executor(code.intake, "intake"), code.Desk("desk")
    checks, screening, adding = (
        bind_map(step(check, code.Line), "checks"),
        step(screen, list | str | bool),
        step(total, list),
    )
    manager = RequestPort.create(code.Payment, bool, "manager", timeout=timedelta(days=3))
    reserve, pay = (
        bind_as_executor(code.reserve, "reserve"),
        bind_as_executor(code.pay, "pay" if version == 1 else "settle"),
    )
    builder = WorkflowBuilder(first).with_name("claim").with_types(code.Claim).with_output_from(desk, pay)
    builder.add_fan_out_edge(first, [checks, screening]).add_external_call(str, bool, screening, "screener")
    builder.add_fan_in_barrier_edge([checks, screening], adding).add_edge(adding, desk)
    builder.add_edge(desk, manager).add_edge(manager, desk).add_edge(reserve, pay)
    builder.add_failure_edge(pay, bind_as_executor(code.release, "release"))
    if version == 1:
        return builder.add_edge(desk, reserve).build()
    auditing = step(audit, code.Payment | bool)
    builder.add_chain(desk, [auditing, reserve]).add_external_call(code.Payment, bool, auditing, "auditor")
    builder.with_types(code.Payment, upgrade=lambda fields: fields | {"currency": "EUR"})
    return builder.with_version(2).with_migration(1, renamed={"pay": "settle"}, edit=redirect_to_the_audit).build()


def opened(url, version, worker):
    services = {code_of(version).Bank: Bank(version)}
    return open_environment(url, [functools.partial(build, version)], worker=worker, services=services)


async def work(url, version):
    async with opened(url, int(version), worker=True):
        await anyio.to_thread.run_sync(sys.stdin.read, abandon_on_cancel=True)


if __name__ == "__main__":
    anyio.run(work, *sys.argv[1:])
