"""Handlers report their progress with events of your own classes, which reach the reader as those classes."""

import argparse
import sys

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
    email: str
    is_cancelled: bool = False


class OrderFoundEvent(WorkflowEvent):
    def __init__(self, order: Order) -> None:
        self.order = order


class CancellationProgressEvent(WorkflowEvent):
    def __init__(self, percent_complete: int, status: str) -> None:
        self.percent_complete, self.status = percent_complete, status


class EmailSentEvent(WorkflowEvent):
    def __init__(self, email: str) -> None:
        self.email = email


class OrderLookup(Executor[str, Order]):
    async def handle(self, message: str, context: WorkflowContext) -> Order:
        order = Order(message, "customer@example.com")
        await context.add_event(OrderFoundEvent(order))
        return order


class OrderCancel(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        for percent, status in [(0, "begun"), (33, "asking the bank"), (66, "refunding"), (100, "cancelled")]:
            await context.add_event(CancellationProgressEvent(percent, status))
            await anyio.sleep(0.1)
        return attrs.evolve(message, is_cancelled=True)


class SendEmail(Executor[Order, str]):
    async def handle(self, message: Order, context: WorkflowContext) -> str:
        await context.add_event(EmailSentEvent(message.email))
        return f"Order {message.id} is cancelled."


def build_workflow() -> Workflow:
    lookup, cancel, email = OrderLookup("OrderLookup"), OrderCancel("OrderCancel"), SendEmail("SendEmail")
    return (
        WorkflowBuilder(lookup)
        .with_name("CancelOrderWithEvents")
        .add_edge(lookup, cancel)
        .add_edge(cancel, email)
        .with_output_from(email)
        .build()
    )


async def main(url: str, order_id: str) -> None:
    async with (
        open_environment(url, [build_workflow]) as environment,
        await environment.run_streaming(build_workflow(), order_id) as run,
    ):
        async for event in run.watch_stream():
            match event:
                case OrderFoundEvent():
                    print(f"Found order {event.order.id}.")
                case CancellationProgressEvent():
                    print(f"{event.percent_complete}% {event.status}")
                case EmailSentEvent():
                    print(f"Wrote to {event.email}.")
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
