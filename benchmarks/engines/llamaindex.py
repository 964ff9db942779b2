"""LlamaIndex workflows, which have no checkpoint for each step."""

from workflows import Workflow, step
from workflows.events import Event, StartEvent, StopEvent

from benchmarks.case import Case


async def main(case: Case) -> None:
    class Ping(Event):
        value: int

    class Pong(Event):
        value: int

    class Loop(Workflow):
        @step
        async def ping(self, event: StartEvent | Ping) -> Pong | StopEvent:
            value = case.increment(event.value)
            return Pong(value=value) if value < case.limit else StopEvent(result=value)

        @step
        async def pong(self, event: Pong) -> Ping | StopEvent:
            value = case.increment(event.value)
            return Ping(value=value) if value < case.limit else StopEvent(result=value)

    class Fan(Workflow):
        @step
        async def split(self, event: StartEvent) -> list[Ping]:
            return [Ping(value=index) for index in range(case.size)]

        @step
        async def work(self, event: Ping) -> Pong:
            return Pong(value=case.increment(event.value))

        @step
        async def join(self, events: list[Pong]) -> StopEvent:
            return StopEvent(result=sum(event.value for event in events))

    async def run(workflow: Workflow, resume: bool = False) -> int:
        handle = workflow.run(value=0)
        async for _ in handle.stream_events(expose_internal=True):
            pass
        return int(await handle)

    await case.measure(lambda: (Fan if case.workload == "fan" else Loop)(timeout=None), run)
