"""Three steps cancel an order. A step that has finished is not run again, whichever process goes on."""

import argparse
import sys

import anyio
import attrs

from agent_workflows import (
    Executor,
    ExecutorCompletedEvent,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    open_environment,
)


@attrs.frozen
class OrderCancelRequest:
    order_id: str
    reason: str


@attrs.frozen
class Order:
    id: str
    email: str
    cancel_reason: str
    is_cancelled: bool = False


class OrderLookup(Executor[OrderCancelRequest, Order]):
    async def handle(self, message: OrderCancelRequest, context: WorkflowContext) -> Order:
        return Order(message.order_id, "customer@example.com", message.reason)


class OrderCancel(Executor[Order, Order]):
    async def handle(self, message: Order, context: WorkflowContext) -> Order:
        return attrs.evolve(message, is_cancelled=True)


class SendEmail(Executor[Order, str]):
    async def handle(self, message: Order, context: WorkflowContext) -> str:
        return f"Told {message.email} that order {message.id} is cancelled: {message.cancel_reason}."


def build_workflow() -> Workflow:
    lookup, cancel, email = OrderLookup("OrderLookup"), OrderCancel("OrderCancel"), SendEmail("SendEmail")
    return (
        WorkflowBuilder(lookup)
        .with_name("CancelOrder")
        .add_edge(lookup, cancel)
        .add_edge(cancel, email)
        .with_output_from(email)
        .build()
    )


async def main(url: str, order_id: str) -> None:
    async with (
        open_environment(url, [build_workflow]) as environment,
        await environment.run_streaming(build_workflow(), OrderCancelRequest(order_id, "no longer wanted")) as run,
    ):
        async for event in run.watch_stream():
            match event:
                case ExecutorCompletedEvent():
                    print(f"{event.executor_id} is done.")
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
