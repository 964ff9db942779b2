"""The workflow of the databases in fixtures/. Its graph and classes are part of them, and must stay as they are.

`python -m tests.durable.fixture_flow URL` fills an empty database, to be kept as the fixture of a new format.
"""

import sys
from decimal import Decimal

import anyio
import attrs

from agent_workflows import FunctionExecutor, RequestPort, WorkflowBuilder, WorkflowOutputEvent, open_environment


@attrs.frozen
class Claim:
    fault: str
    amount: Decimal


def claims(broken=False):
    async def receive(claim: Claim) -> Claim:
        return claim

    async def price(claim: Claim) -> str:
        return f"priced {claim.amount} {'then' if broken else 'now'}"

    async def check(claim: Claim) -> str:
        if broken and claim.fault == "raise":
            raise LookupError("no such account")
        if broken and claim.fault == "hang":
            await anyio.sleep_forever()
        return f"checked {'then' if broken else 'now'}"

    async def join(parts: list[str]) -> str:
        return ", ".join(sorted(parts))

    async def settle(approved: bool) -> str:
        return "paid" if approved else "refused"

    start, left, right, both, last = (FunctionExecutor(f.__name__, f) for f in (receive, price, check, join, settle))
    return (
        WorkflowBuilder(start)
        .with_name("claims")
        .add_fan_out_edge(start, [left, right])
        .add_fan_in_barrier_edge([left, right], both, collect=True)
        .add_chain(both, [RequestPort.create(str, bool, "approver"), last])
        .with_output_from(left, last)
        .build()
    )


async def fill(url):
    amount = Decimal("12.50")
    async with open_environment(url, [lambda: claims(broken=True)]) as root:
        environment = root.for_owner("owner-a")
        await (await environment.run(claims(), Claim("none", amount), "paused")).aclose()
        await (await environment.run(claims(), Claim("raise", amount), "failed")).aclose()
        async with await environment.run_streaming(claims(), Claim("hang", amount), "mid-fan-out") as run:
            async for event in run.watch_stream():
                if isinstance(event, WorkflowOutputEvent):
                    break
    async with open_environment(url, [claims], worker=False) as root:
        await root.for_owner("owner-a").submit(claims(), "unstarted", messages=[Claim("none", amount)])


if __name__ == "__main__":
    # By its real name, or its classes would be stored as those of __main__.
    from tests.durable import fixture_flow

    anyio.run(fixture_flow.fill, sys.argv[1])
