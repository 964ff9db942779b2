"""Counts words with three mappers and four reducers, using fan-out edges and barriers."""

import sys

import anyio
import attrs

from agent_workflows import (
    Executor,
    InProcessExecution,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    sends_message,
    yields_output,
)

TEXT = "one step then one more step and then the run is done and the count is in"
SCOPE = "map-reduce"


@attrs.frozen
class SplitComplete:
    pass


@attrs.frozen
class MapComplete:
    pairs: list[tuple[str, int]]


@attrs.frozen
class ShuffleComplete:
    reducer_id: str
    groups: dict[str, list[int]]


@attrs.frozen
class ReduceComplete:
    totals: dict[str, int]


@sends_message(SplitComplete)
class Splitter(Executor[str]):
    def __init__(self, id: str, mapper_ids: list[str]) -> None:
        super().__init__(id)
        self._mapper_ids = mapper_ids

    async def handle(self, message: str, context: WorkflowContext) -> None:
        words, shares = message.split(), len(self._mapper_ids)
        await context.queue_state_update("words", words, scope_name=SCOPE)
        for place, mapper_id in enumerate(self._mapper_ids):
            span = (len(words) * place // shares, len(words) * (place + 1) // shares)
            await context.queue_state_update(mapper_id, span, scope_name=SCOPE)
            await context.send_message(SplitComplete(), target_id=mapper_id)


@sends_message(MapComplete)
class Mapper(Executor[SplitComplete]):
    async def handle(self, message: SplitComplete, context: WorkflowContext) -> None:
        words: list[str] = await context.read_state("words", scope_name=SCOPE)
        start, end = await context.read_state(self.id, scope_name=SCOPE)
        await context.send_message(MapComplete([(word, 1) for word in words[start:end]]))


@sends_message(ShuffleComplete)
class Shuffler(Executor[MapComplete]):
    def __init__(self, id: str, mapper_count: int, reducer_ids: list[str]) -> None:
        super().__init__(id)
        self._mapper_count, self._reducer_ids = mapper_count, reducer_ids
        self._mapped: list[MapComplete] = []

    async def handle(self, message: MapComplete, context: WorkflowContext) -> None:
        self._mapped.append(message)
        if len(self._mapped) < self._mapper_count:
            return
        groups: dict[str, list[int]] = {}
        for result in self._mapped:
            for word, count in result.pairs:
                groups.setdefault(word, []).append(count)
        for place, reducer_id in enumerate(self._reducer_ids):
            share = list(groups.items())[place :: len(self._reducer_ids)]
            await context.send_message(ShuffleComplete(reducer_id, dict(share)))


@sends_message(ReduceComplete)
class Reducer(Executor[ShuffleComplete]):
    async def handle(self, message: ShuffleComplete, context: WorkflowContext) -> None:
        if message.reducer_id == self.id:  # without a target, every reducer gets every share
            await context.send_message(ReduceComplete({word: sum(ones) for word, ones in message.groups.items()}))


@yields_output(dict)
class Completion(Executor[list[ReduceComplete]]):
    async def handle(self, message: list[ReduceComplete], context: WorkflowContext) -> None:
        await context.yield_output({word: total for part in message for word, total in part.totals.items()})


def build_workflow() -> Workflow:
    mappers = [Mapper(f"map_executor_{number}") for number in range(3)]
    reducers = [Reducer(f"reduce_executor_{number}") for number in range(4)]
    splitter = Splitter("split_data_executor", [mapper.id for mapper in mappers])
    shuffler = Shuffler("shuffle_executor", len(mappers), [reducer.id for reducer in reducers])
    completion = Completion("completion_executor")
    return (
        WorkflowBuilder(splitter)
        .add_fan_out_edge(splitter, mappers)
        .add_fan_in_barrier_edge(mappers, shuffler)
        .add_fan_out_edge(shuffler, reducers)
        .add_fan_in_barrier_edge(reducers, completion, collect=True)  # as one list, which .NET cannot do
        .with_output_from(completion)
        .build()
    )


async def main() -> None:
    async with await InProcessExecution.run_streaming(build_workflow(), input=TEXT) as run:
        async for event in run.watch_stream():
            print(f"{type(event).__name__} {getattr(event, 'executor_id', '')}".rstrip())
            match event:
                case WorkflowOutputEvent():
                    for word, total in sorted(event.data.items()):
                        print(f"  {word}: {total}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
