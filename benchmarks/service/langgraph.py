"""LangGraph, with each checkpoint written before the next step starts. A graph is compiled once."""

import operator
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypedDict

from anyio.lowlevel import checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from benchmarks.case import Case
from benchmarks.databases import database_url
from benchmarks.service.load import STEPS, TOKEN, TOKENS, TURNS, Approvals, model_server, time_map, time_sessions


class Count(TypedDict):
    number: int


class Items(TypedDict):
    numbers: list[int]
    results: Annotated[list[int], operator.add]


@asynccontextmanager
async def open_saver(case: Case) -> AsyncIterator[Any]:
    if "postgres" in case.options:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg_pool import AsyncConnectionPool

        with database_url(case) as url:
            pool: Any = AsyncConnectionPool(url, min_size=10, kwargs={"autocommit": True}, open=False)
            async with pool:
                await (saver := AsyncPostgresSaver(pool)).setup()
                yield saver
    elif "sqlite" in case.options:
        async with AsyncSqliteSaver.from_conn_string(str(case.directory / "runs.db")) as saver:
            await saver.setup()
            yield saver
    else:
        yield InMemorySaver()


def thread(session_id: str) -> Any:
    return {"configurable": {"thread_id": session_id}}


async def approvals(case: Case) -> None:
    work = Approvals(case)

    async def add(state: Count) -> Count:
        return {"number": work.step(state["number"])}

    async def ask(state: Count) -> Count:
        return {"number": interrupt(state["number"])}

    async def one(number: int, session_id: str) -> int:
        paused = await graph.ainvoke({"number": number}, thread(session_id), durability="sync")
        answer = Command(resume=work.answer(paused["__interrupt__"][0].value))
        return int((await graph.ainvoke(answer, thread(session_id), durability="sync"))["number"])

    before, after = ([(f"{side}{index}", add) for index in range(STEPS)] for side in "ab")
    async with open_saver(case) as saver:
        graph = StateGraph(Count).add_sequence([*before, ("ask", ask), *after]).add_edge(START, "a0").compile(saver)
        await work.measure(one)


async def tokens(case: Case) -> None:
    from langchain_openai import ChatOpenAI

    async def speak(state: MessagesState) -> Any:
        reply = await chat.ainvoke(state["messages"])
        reply.id = uuid.uuid4().hex
        return {"messages": [reply]}

    async def one(number: int, session_id: str) -> int:
        async for chunk, _ in graph.astream({"messages": ["go"]}, thread(session_id), stream_mode="messages"):
            number += chunk.content == TOKEN
        return number

    builder = StateGraph(MessagesState).add_sequence([(f"a{n}", speak) for n in range(TURNS)])
    graph = builder.add_edge(START, "a0").compile(InMemorySaver())
    with model_server() as base_url:
        chat = ChatOpenAI(model="m", base_url=base_url, api_key="none")
        await time_sessions(case, one, TURNS * TOKENS)


async def map_items(case: Case) -> None:
    async def scatter(state: Items) -> list[Send]:
        return [Send("item", {"number": number}) for number in state["numbers"]]

    async def item(state: Count) -> Any:
        await checkpoint()
        return {"results": [case.increment(state["number"])]}

    async def run(numbers: list[int]) -> list[int]:
        return list((await graph.ainvoke({"numbers": numbers}, thread("1"), durability="sync"))["results"])

    async with open_saver(case) as saver:
        graph = StateGraph(Items).add_node("item", item).add_conditional_edges(START, scatter, ["item"]).compile(saver)
        await time_map(case, run)
