"""LangGraph, with each checkpoint written before the next step starts."""

import operator
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.case import ON_DISK, SAVING, Case, Message


async def count(items: AsyncIterator[Any]) -> int:
    return sum([1 async for _ in items])


async def main(case: Case) -> None:
    blocking = "blocking" in case.options
    delta = DeltaChannel(
        lambda history, writes: history + [message for write in writes for message in write],
        snapshot_frequency=10_000 if "sparse" in case.options else 100,
    )

    class Count(TypedDict):
        value: int

    class Total(TypedDict):
        value: Annotated[int, operator.add]

    class Chat(Count):
        history: Annotated[list[Message], delta if "delta" in case.options else operator.add]

    def native(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Match the API in use, so that LangGraph does not hop to a thread."""

        async def awaitable(state):  # Unannotated, or LangGraph takes it for a schema.
            return function(state)

        return function if blocking else awaitable

    def advance(state: Any) -> dict[str, Any]:
        if case.workload == "chat":
            length = len(state["history"])
            return {"history": [case.message(length)], "value": length + 1}
        return {"value": case.increment(state["value"])}

    def build_loop() -> Any:
        graph = StateGraph(Chat if case.workload == "chat" else Count)
        for name, other in ("ping", "pong"), ("pong", "ping"):
            route = native(lambda state, other=other: other if state["value"] < case.limit else END)
            graph.add_node(name, native(advance)).add_conditional_edges(name, route, [other, END])
        return graph.add_edge(START, "ping").compile(checkpointer=saver)

    def build_fan() -> Any:
        graph = StateGraph(Total).add_node("split", native(lambda state: {}))
        graph.add_node("join", native(lambda state: {"value": 0})).add_edge(START, "split")
        if "send" in case.options:
            scatter = native(lambda state: [Send("work", {"value": i}) for i in range(case.size)])
            graph.add_node("work", native(advance)).add_conditional_edges("split", scatter, ["work"])
            return graph.add_edge("work", "join").compile()
        for index in range(case.size):
            graph.add_node(str(index), native(lambda state, i=index: advance({"value": i})))
            graph.add_edge("split", str(index))
        return graph.add_edge([str(index) for index in range(case.size)], "join").compile()

    async def run(graph: Any, resume: bool = False) -> int:
        config = {"recursion_limit": case.limit + 10, "configurable": {"thread_id": "1"}}
        arguments = (None if resume else {"value": 0}, config)
        modes = {"stream_mode": ["tasks", "values"], "durability": "sync" if saver else None}
        if blocking:
            states = [data["value"] for mode, data in graph.stream(*arguments, **modes) if mode == "values"]
        else:
            states = [data["value"] async for mode, data in graph.astream(*arguments, **modes) if mode == "values"]
        return int(states[-1])

    @asynccontextmanager
    async def open_saver() -> AsyncIterator[Any]:
        path = str(case.directory / "checkpoints.db")
        serde = JsonPlusSerializer(allowed_msgpack_modules=[(Message.__module__, "Message")])
        if case.workload not in ON_DISK:
            yield InMemorySaver() if case.workload == "loop_memory" else None
        elif blocking:
            with SqliteSaver.from_conn_string(path) as store:
                store.serde = serde
                store.setup()
                yield store
        else:
            async with AsyncSqliteSaver.from_conn_string(path) as store:
                store.serde = serde
                await store.setup()
                yield store

    async with open_saver() as saver:
        await case.measure(build_fan if case.workload == "fan" else build_loop, run)
        if case.workload in SAVING:
            thread = {"configurable": {"thread_id": "1"}}
            case.check_checkpoints(sum(1 for _ in saver.list(thread)) if blocking else await count(saver.alist(thread)))
