"""Services, and the context for unit tests."""

import threading

import pytest

from agent_workflows import (
    ConfigurationError,
    WorkflowContext,
    WorkflowEvent,
    bind_as_executor,
    bind_map,
    open_environment,
)
from agent_workflows.testing import RecordingContext
from tests.engine.parts import failure, line, outputs
from tests.sessions.parts import DAY


class Bank:
    def __init__(self):
        self.paid, self.closed = [], False
        self.lock = threading.Lock()  # No checkpoint could hold it.

    async def aclose(self):
        self.closed = True


async def pay(amount: int, context: WorkflowContext) -> int:
    context.get_service(Bank).paid.append(amount)
    return amount


def paying():
    return line(bind_as_executor(pay, "pay"))


async def test_a_handler_gets_the_service_of_the_environment_that_runs_it(stage):
    first, second = Bank(), Bank()
    assert await stage.outputs(paying, 1, {Bank: first}) == [1]
    async with stage.open(paying, "attach", "s", services={Bank: second}) as session:
        await session.send(2)
    assert (first.paid, second.paid) == ([1], [2])
    assert not first.closed


async def test_the_items_of_a_map_get_services(stage):
    bank = Bank()
    await stage.outputs(lambda: line(bind_map(bind_as_executor(pay, "pay"), "map")), [1, 2], {Bank: bank})
    assert sorted(bank.paid) == [1, 2]


async def test_a_missing_service_is_named(stage):
    error = failure(await stage.events(paying, 1, {str: "something else"}))
    assert error.startswith("ConfigurationError")
    assert "Bank" in error


@pytest.mark.parametrize("url", ["memory:", "sqlite:///:memory:"])
async def test_an_owners_view_has_the_services(url):
    def build():
        return paying().build()

    bank = Bank()
    async with (
        open_environment(url, [build], services={Bank: bank}) as environment,
        await environment.for_owner("alice").run(build(), 1) as run,
    ):
        assert outputs(run.outgoing_events) == bank.paid == [1]


@pytest.mark.parametrize("url", ["memory:", "sqlite:///:memory:"])
@pytest.mark.parametrize("services", [[Bank()], {"Bank": Bank()}], ids=["a list", "a name"])
def test_services_that_are_not_a_mapping_from_classes_are_refused(url, services):
    with pytest.raises(ConfigurationError, match="service"):
        open_environment(url, services=services)


async def test_a_recording_context_keeps_what_one_handler_does():
    event = WorkflowEvent("noted")

    async def handle(message, context):
        await context.queue_state_update("key", message)
        await context.send_message(await context.read_state("key"))
        await context.yield_output(context.attempt)
        await context.add_event(event)
        for key in ("kept", "cancelled"):
            await context.set_timer(key, "ring", DAY)
        await context.cancel_timer("cancelled")

    context = RecordingContext()
    await handle("hello", context)
    assert isinstance(context, WorkflowContext)
    assert (context.sent, context.outputs, context.events) == (["hello"], [1], [event])
    assert list(context.timers) == ["kept"]


async def test_a_recording_context_has_services():
    bank = Bank()
    await pay(1, RecordingContext(services={Bank: bank}))
    assert bank.paid == [1]
    with pytest.raises(ConfigurationError, match="Bank"):
        await pay(1, RecordingContext())
