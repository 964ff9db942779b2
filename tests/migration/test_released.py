"""Sessions that the first release wrote migrate, and keep their keys."""

import hashlib
import shutil

import pytest

from agent_workflows import (
    CheckpointManager,
    InProcessExecution,
    RequestPort,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowOutputEvent,
    bind_as_executor,
    open_environment,
)
from agent_workflows.stores import FileSystemCheckpointStore
from tests.checkpoints import orders, values
from tests.checkpoints.flows import outputs
from tests.checkpoints.test_format import FIXTURES
from tests.durable.fixture_flow import Claim
from tests.sessions.parts import at_rest

RENAMED = {
    "intake": "desk",
    "review": "audit",
    "review/approve": "audit/sign",
    "outer": "approve",
    "rate": "score",
    "quick": "stamp",
    "stamp": "quick",
    "total": "sum",
}


def renamed_orders():
    inner, judge = RequestPort.create(str, bool, "sign"), bind_as_executor(orders.verdict, "judge")
    audit = WorkflowBuilder(inner).add_edge(inner, judge).with_output_from(judge).build().bind_as_executor("audit")
    outer, score = RequestPort.create(str, bool, "approve"), RequestPort.create(str, int, "score")
    desk, clerk, total = orders.Intake("desk"), orders.Clerk(), orders.Total("sum")
    fast, mean = bind_as_executor(orders.quick, "stamp"), bind_as_executor(orders.average, "mean")
    builder = WorkflowBuilder(desk).add_fan_out_edge(desk, [fast, score, audit])
    builder.add_edge(audit, outer).add_edge(outer, audit).add_edge(score, clerk).add_edge(clerk, score)
    builder.add_edge(clerk, mean).add_edge(audit, decode := bind_as_executor(orders.decode, "quick"))
    builder.add_fan_in_barrier_edge([fast, mean, decode], total, collect=True).with_output_from(total)
    return values.allow(builder).with_version(2).with_migration(1, renamed=RENAMED).build()


@pytest.mark.parametrize("form", ["msgpack", "json"])
async def test_every_checkpoint_of_the_first_release_migrates(tmp_path, form):
    async with FileSystemCheckpointStore(shutil.copytree(FIXTURES / form, tmp_path / form)) as store:
        environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store)).for_owner(
            "owner-a"
        )
        checkpoints = await environment.checkpoint_manager.retrieve_index("order-1")
        assert len(checkpoints) == 6
        for checkpoint in checkpoints:
            rated = (await environment.checkpoint_manager.view(checkpoint)).answers
            async with await environment.resume(renamed_orders(), checkpoint) as run:
                while pending := run.pending_requests:
                    await run.resume(
                        [r.create_response({"score": 5, "approve": True}[r.port_info.port_id]) for r in pending]
                    )
            assert outputs(run) == [(["approved", "mean 4.0" if rated else "mean 5.0", "quick"], orders.ORDER)]


def renamed_claims(keys):
    async def receive(claim: Claim) -> Claim:
        return claim

    async def value(claim: Claim) -> str:
        return f"priced {claim.amount} now"

    async def verify(claim: Claim, context: WorkflowContext) -> str:
        keys[context.session_id] = context.idempotency_key
        return "checked now"

    async def gather(parts: list[str]) -> str:
        return ", ".join(sorted(parts))

    async def pay(approved: bool) -> str:
        return "paid"

    start, left, right, both, last = (bind_as_executor(f, f.__name__) for f in (receive, value, verify, gather, pay))
    names = {"price": "value", "check": "verify", "join": "gather", "approver": "manager", "settle": "pay"}
    builder = WorkflowBuilder(start).with_name("claims").with_version(2).with_migration(1, renamed=names)
    builder.add_fan_out_edge(start, [left, right]).add_fan_in_barrier_edge([left, right], both, collect=True)
    return (
        builder.add_chain(both, [RequestPort.create(str, bool, "manager"), last]).with_output_from(left, last).build()
    )


@pytest.mark.parametrize("now", [True, False], ids=["by migrate", "by the worker"])
@pytest.mark.parametrize("version", [1])
async def test_the_durable_sessions_of_the_first_release_migrate_with_their_results_and_keys(old_url, now):
    keys = {}

    def build():
        return renamed_claims(keys)

    async with open_environment(old_url, [build], worker=False) as root:
        environment = root.for_owner("owner-a")
        head = (await environment.get_session("failed")).head
        branch = (await environment.checkpoint_manager._read(head)).record["branch"]
        assert [each.error for each in await environment.migrate(build(), dry_run=not now)] == [None] * 4
        await environment.retry("failed")
    async with open_environment(old_url, [build]) as root:
        for session_id, checked, priced in [
            ("paused", "then", "then"),
            ("failed", "now", "then"),
            ("mid-fan-out", "now", "then"),
            ("unstarted", "now", "now"),
        ]:
            await at_rest(root.for_owner("owner-a"), session_id)
            async with await root.for_owner("owner-a").attach(build(), session_id) as run:
                (request,) = run.pending_requests
                assert (request.port_info.port_id, request.data) == (
                    "manager",
                    f"checked {checked}, priced 12.50 {priced}",
                )
                await run.send_response(request.create_response(True))
                assert [each.data async for each in run.watch_stream() if type(each) is WorkflowOutputEvent] == ["paid"]
    # As the first release made it, for the first message of `check` in superstep 1.
    assert keys["failed"] == hashlib.sha256(f"{branch}/1/0/check//".encode()).hexdigest()[:32]
