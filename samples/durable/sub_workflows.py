"""An order passes through a payment workflow, which holds a fraud check, and then a shipping workflow."""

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
    WorkflowEvent,
    WorkflowOutputEvent,
    open_environment,
)


@attrs.frozen
class Order:
    id: str
    amount: Decimal
    is_paid: bool = False
    carrier: str | None = None
    tracking_number: str | None = None


class FraudRiskAssessedEvent(WorkflowEvent):
    def __init__(self, risk_score: int) -> None:
        self.risk_score = risk_score


class OrderReceived(Executor[str, Order]):
    async def handle(self, message: str, context: WorkflowContext) -> Order:
        return Order(message, Decimal("99.99"))


class ValidatePayment(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        if message.amount <= 0:
            raise ValueError(f"Order {message.id} has nothing to pay.")
        return message


class AnalyzePatterns(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        await context.queue_state_update("patterns", int(message.amount // 50), scope_name="fraud")
        return message


class CalculateRiskScore(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        patterns = await context.read_state("patterns", "fraud", as_type=int, default=0)
        await context.add_event(FraudRiskAssessedEvent(min(20 * patterns, 100)))
        return message


class ChargePayment(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        return attrs.evolve(message, is_paid=True)


class SelectCarrier(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        return attrs.evolve(message, carrier="express" if message.amount > 50 else "standard")


class CreateShipment(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        return attrs.evolve(message, tracking_number=f"T-{message.id}")


class OrderCompleted(Executor[Order, str]):
    async def handle(self, message: Order, context: WorkflowContext) -> str:
        paid = "paid" if message.is_paid else "unpaid"
        return f"Order {message.id} is {paid}, and goes by {message.carrier} as {message.tracking_number}."


def build_workflow() -> Workflow:
    analyze, score = AnalyzePatterns("AnalyzePatterns"), CalculateRiskScore("CalculateRiskScore")
    fraud_check = WorkflowBuilder(analyze).add_edge(analyze, score).with_output_from(score).build()

    validate, charge = ValidatePayment("ValidatePayment"), ChargePayment("ChargePayment")
    payment = (
        WorkflowBuilder(validate)
        .add_chain(validate, [fraud_check.bind_as_executor("FraudCheck"), charge])
        .with_output_from(charge)
        .build()
    )

    select, ship = SelectCarrier("SelectCarrier"), CreateShipment("CreateShipment")
    shipping = WorkflowBuilder(select).add_edge(select, ship).with_output_from(ship).build()

    received, completed = OrderReceived("OrderReceived"), OrderCompleted("OrderCompleted")
    return (
        WorkflowBuilder(received)
        .with_name("OrderProcessing")
        .add_chain(received, [payment.bind_as_executor("Payment"), shipping.bind_as_executor("Shipping"), completed])
        .with_output_from(completed)
        .build()
    )


async def main(url: str, order_id: str) -> None:
    async with (
        open_environment(url, [build_workflow]) as environment,
        await environment.run_streaming(build_workflow(), order_id) as run,
    ):
        async for event in run.watch_stream():
            match event:
                case FraudRiskAssessedEvent():
                    print(f"The risk of fraud is {event.risk_score} in 100.")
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
