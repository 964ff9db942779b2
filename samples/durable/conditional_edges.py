"""Conditions on two edges pay for an order or report it. An id with a B in it belongs to a blocked customer."""

import argparse
import sys
from decimal import Decimal

import anyio
import attrs

from agent_workflows import (
    Executor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    open_environment,
)


@attrs.frozen
class Order:
    id: str
    amount: Decimal
    customer_is_blocked: bool = False


class OrderIdParser(Executor[str, Order]):
    async def handle(self, message: str, context: WorkflowContext) -> Order:
        return Order(message, Decimal("100.00"))


class OrderEnrich(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        return attrs.evolve(message, customer_is_blocked="B" in message.id)


class PaymentProcessor(Executor[Order, str]):
    async def handle(self, message: Order, context: WorkflowContext) -> str:
        return f"Charged {message.amount} for order {message.id}."


class NotifyFraud(Executor[Order, str]):
    async def handle(self, message: Order, context: WorkflowContext) -> str:
        return f"Reported order {message.id}: its customer is blocked."


def build_workflow() -> Workflow:
    parse, enrich = OrderIdParser("OrderIdParser"), OrderEnrich("EnrichOrder")
    pay, report = PaymentProcessor("PaymentProcessor"), NotifyFraud("NotifyFraud")
    return (
        WorkflowBuilder(parse)
        .with_name("AuditOrder")
        .add_edge(parse, enrich)
        .add_edge(enrich, report, condition=lambda order: order.customer_is_blocked)
        .add_edge(enrich, pay, condition=lambda order: not order.customer_is_blocked)
        .with_output_from(pay, report)
        .build()
    )


async def main(url: str, order_id: str) -> None:
    async with (
        open_environment(url, [build_workflow]) as environment,
        await environment.run_streaming(build_workflow(), order_id) as run,
    ):
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent():
                    sys.exit(f"The run failed: {event.data!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the environment, such as memory: or sqlite:///runs.db")
    parser.add_argument("order_id", nargs="?", default="A-1")
    parser.add_argument("--trio", action="store_true")
    parsed = parser.parse_args()
    anyio.run(main, parsed.url, parsed.order_id, backend="trio" if parsed.trio else "asyncio")
