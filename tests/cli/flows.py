"""Workflows for the command to run. Files in the working directory stand for the world outside."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated

import anyio
import attrs
from annotated_types import Gt, Le

from agent_workflows import Executor, RequestPort, WorkflowBuilder, WorkflowContext, bind_as_executor, open_environment
from agent_workflows.agents import (
    AgentWorkflowBuilder,
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatClientAgent,
    ChatRole,
)
from agent_workflows.testing import ScriptedChatClient


@attrs.frozen
class Order:
    item: str
    count: int = 1


@attrs.frozen
class Verdict:
    approved: bool
    note: str = ""


class Take(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        await context.queue_state_update("order", message, scope_name="shop")
        return message


class Ship(Executor[Verdict, str]):
    async def handle(self, message: Verdict, context: WorkflowContext) -> str:
        order = await context.read_state("order", "shop")
        with Path("shipped.log").open("a") as log:
            log.write(f"{context.session_id}\n")
        if Path("broken").exists():
            raise ConnectionError("postgresql://shop:hunter2@db/shop refused \x1b[2J")
        if os.environ.get("SHIP_HANGS"):
            print("shipping", flush=True)
            await anyio.sleep_forever()
        return f"{'Shipped' if message.approved else 'Kept'} {order.count} {order.item}{message.note}"


def orders():
    take, ask, ship = Take("Take"), RequestPort.create(Order, Verdict, "Ask"), Ship("Ship")
    return (
        WorkflowBuilder(take).with_name("Orders").add_edge(take, ask).add_edge(ask, ship).with_output_from(ship).build()
    )


class Echo(Executor[str, str]):
    async def handle(self, message: str, context: WorkflowContext) -> str:
        print("a handler's own print")
        return message


def echo():
    executor = Echo("Echo")
    return WorkflowBuilder(executor).with_output_from(executor).build()


class Tell(Executor[bool, str]):
    async def handle(self, message: bool, context: WorkflowContext) -> str:
        return f"vote: {message}"


def two_votes():
    start, tell = Echo("Start"), Tell("Tell")
    first, second = (RequestPort.create(str, bool, name) for name in ("First", "Second"))
    builder = WorkflowBuilder(start).add_fan_out_edge(start, [first, second])
    return builder.add_edge(first, tell).add_edge(second, tell).with_output_from(tell).build()


def two_signatures():
    first, second = RequestPort.create(str, bool, "First"), RequestPort.create(bool, bool, "Second")
    return WorkflowBuilder(first).add_edge(first, second).build()


class Spawn(Executor[str, str]):
    async def handle(self, message: str, context: WorkflowContext) -> str:
        subprocess.run([sys.executable, "-c", "print('a program of its own')"], check=True)
        return message


def spawns():
    return WorkflowBuilder(Spawn("Spawn")).build()


Amount = Annotated[int, Le(500), Gt(0)]


@attrs.frozen
class Refund:
    amount: Amount


def refunds():
    return WorkflowBuilder(RequestPort.create(Refund, Amount, "Refund")).build()


def stuck_in_a_thread():
    def wait(text: str) -> None:
        print("stuck", flush=True)
        threading.Event().wait()

    return WorkflowBuilder(bind_as_executor(wait, "Wait")).build()


def fails_in_the_standard_library():
    return Path("absent.toml").read_text()


def raises():
    raise KeyError("API_KEY")


def builder_only():
    return WorkflowBuilder(Echo("Echo"))


def refund(amount: int) -> str:
    """Give money back."""
    Path("refunded").write_text(str(amount))
    return "done"


def clerk():
    def reply(prompt):
        return "All settled." if prompt[-1].role is ChatRole.TOOL else ScriptedChatClient.call("refund", {"amount": 5})

    agent = ChatClientAgent(ScriptedChatClient(reply), name="Clerk", tools=[ApprovalRequiredAIFunction(refund)])
    return AgentWorkflowBuilder.build_sequential([agent])


def forecaster():
    def reply(prompt):
        if prompt[-1].role is ChatRole.TOOL:
            return f"It is {prompt[-1].contents[0].result}."
        return ScriptedChatClient.call("weather", {})

    weather = AIFunctionFactory.create_declaration("weather", "Look outside.", {"type": "object"})
    return AgentWorkflowBuilder.build_sequential([ChatClientAgent(ScriptedChatClient(reply), tools=[weather])])


async def main():
    async with open_environment("sqlite:///agent-workflows.db", [orders]) as environment:
        await (await environment.run(orders(), Order("jam"), "script")).aclose()


if __name__ == "__main__":
    anyio.run(main)
