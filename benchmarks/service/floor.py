"""Hand-written programs that store or read the same amount, with no graph, events or checks."""

import asyncio
import json
import sqlite3
from contextlib import closing
from typing import NamedTuple

import msgpack

from benchmarks.case import Case
from benchmarks.service.load import STEPS, TOKEN, TOKENS, TURNS, Approvals, model_server, time_sessions

TABLES = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE heads (id TEXT PRIMARY KEY, step);
    CREATE TABLE checkpoints (id, step, value, PRIMARY KEY (id, step));
    CREATE TABLE events (id, step, value, PRIMARY KEY (id, step))"""
# The input, the question, the answer and its delivery are stored too.
WORKS = [False, *[True] * STEPS, False, False, False, *[True] * STEPS]
ANSWER = STEPS + 2


class Step(NamedTuple):
    session_id: str
    number: int
    value: bytes
    stored: asyncio.Event


async def approvals(case: Case) -> None:
    """Each step stores a checkpoint, its events and the head. Steps that wait together share a commit."""
    work, waiting = Approvals(case), asyncio.Queue[Step]()

    def commit(steps: list[Step]) -> None:
        database.execute("BEGIN IMMEDIATE")
        for step in steps:
            database.execute("INSERT OR REPLACE INTO heads VALUES (?, ?)", step[:2])
            database.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", step[:3])
            database.execute("INSERT INTO events VALUES (?, ?, ?)", step[:3])
        database.execute("COMMIT")

    async def write() -> None:
        while True:
            steps = [await waiting.get()]
            steps += [waiting.get_nowait() for _ in range(waiting.qsize())]
            await asyncio.to_thread(commit, steps)
            for step in steps:
                step.stored.set()

    async def one(number: int, session_id: str) -> int:
        for index, works in enumerate(WORKS):
            number = work.step(number) if works else work.answer(number) if index == ANSWER else number
            waiting.put_nowait(step := Step(session_id, index, msgpack.packb([number, bytes(200)]), asyncio.Event()))
            await step.stored.wait()
        return number

    with closing(
        sqlite3.connect(case.directory / "runs.db", isolation_level=None, check_same_thread=False)
    ) as database:
        database.executescript(TABLES)
        writer = asyncio.create_task(write())
        try:
            await work.measure(one)
        finally:
            writer.cancel()


async def tokens(case: Case) -> None:
    """The SDK's connection and `json`, with nothing on top."""
    from openai import AsyncOpenAI

    async def one(number: int, session_id: str) -> int:
        create = client.chat.completions.with_streaming_response.create
        for _ in range(TURNS):
            async with create(model="m", messages=[{"role": "user", "content": "go"}], stream=True) as response:
                async for line in response.iter_lines():
                    if line.startswith("data: {"):
                        number += json.loads(line[6:])["choices"][0]["delta"].get("content") == TOKEN
        return number

    with model_server() as base_url:
        async with AsyncOpenAI(base_url=base_url, api_key="none") as client:
            await time_sessions(case, one, TURNS * TOKENS)
