"""Four steps share values through named scopes. An id that starts with INVALID halts the run at the first."""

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
    sends_message,
    yields_output,
)


@attrs.frozen
class OrderDetails:
    order_id: str
    amount: Decimal


async def audit(step: str, context: WorkflowContext) -> None:
    trail = await context.read_or_init_state("trail", list[str], scope_name="order")
    await context.queue_state_update("trail", [*trail, step], scope_name="order")


@sends_message(OrderDetails)
@yields_output(str)
class ValidateOrder(Executor[str]):
    async def handle(self, message: str, context: WorkflowContext) -> None:
        if message.upper().startswith("INVALID"):
            await context.yield_output(f"Order {message} is not valid.")
            await context.request_halt()
            return
        await context.queue_state_update("tax_rate", Decimal("0.085"), scope_name="order")
        await audit(self.id, context)
        await context.yield_output(f"Order {message} is valid.")
        await context.send_message(OrderDetails(message, Decimal("249.99")))


class EnrichOrder(Executor[OrderDetails, OrderDetails]):
    async def handle(self, message: OrderDetails, context: WorkflowContext) -> OrderDetails:
        await context.read_or_init_state("tier", lambda: "express", scope_name="shipping")
        await audit(self.id, context)
        return message


class ProcessPayment(Executor[OrderDetails, Decimal]):
    async def handle(self, message: OrderDetails, context: WorkflowContext) -> Decimal:
        tax_rate = await context.read_or_init_state("tax_rate", Decimal, scope_name="order")
        await audit(self.id, context)
        return round(message.amount * (1 + tax_rate), 2)


class GenerateInvoice(Executor[Decimal, str]):
    async def handle(self, message: Decimal, context: WorkflowContext) -> str:
        tier, trail = await context.read_state("tier", "shipping"), await context.read_state("trail", "order")
        await context.queue_clear_scope("shipping")
        return f"Invoice for {message} with {tier} shipping, after {', '.join(trail)}."


def build_workflow() -> Workflow:
    validate, enrich = ValidateOrder("ValidateOrder"), EnrichOrder("EnrichOrder")
    pay, invoice = ProcessPayment("ProcessPayment"), GenerateInvoice("GenerateInvoice")
    return (
        WorkflowBuilder(validate)
        .with_name("OrderPipeline")
        .add_chain(validate, [enrich, pay, invoice])
        .with_output_from(validate, invoice)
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
