"""The least that a hand-written program can do: no graph, routing or validation."""

import sqlite3
from contextlib import closing

import anyio
import attrs
import msgpack
from anyio.lowlevel import checkpoint

from benchmarks.case import ON_DISK, Case


@attrs.define
class Event:
    kind: str
    data: int


async def main(case: Case) -> None:
    on_disk = case.workload in ON_DISK
    seen: list[str] = []
    memory: list[bytes] = []
    path = case.directory / "checkpoints.db" if on_disk else ":memory:"
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
        "CREATE TABLE checkpoints (step INTEGER PRIMARY KEY, data BLOB)"
    )

    def emit(event: Event) -> None:
        seen.append(event.kind)

    async def node(value: int) -> int:
        emit(Event("invoked", value))
        value = case.increment(value)
        emit(Event("completed", value))
        return value

    async def save(value: int, appended: object) -> None:
        data = msgpack.packb({"to": "ping", "value": value, "appended": appended}, default=vars)
        insert = ("INSERT INTO checkpoints VALUES (?, ?)", (value, data))
        if not on_disk:
            memory.append(data)
        elif "thread" in case.options:
            await anyio.to_thread.run_sync(database.execute, *insert)
        else:
            database.execute(*insert)

    async def run_loop(_: None, resume: bool = False) -> int:
        value, history = 0, []
        chat, saves = case.workload == "chat", on_disk or case.workload == "loop_memory"
        if resume:
            latest = database.execute("SELECT data FROM checkpoints ORDER BY step DESC LIMIT 1")
            value = msgpack.unpackb(latest.fetchall()[0][0])["value"]
        while value < case.limit:
            emit(Event("step_started", value))
            if chat:
                emit(Event("invoked", value))
                history.append(case.message(value))
                emit(Event("completed", value := len(history)))
            else:
                value = await node(value)
            if saves:
                await save(value, history[-1] if chat else None)
            emit(Event("step_completed", value))
            await checkpoint()
        return value

    async def run_fan(_: None, resume: bool = False) -> int:
        results: list[int] = []

        async def work(index: int) -> None:
            await checkpoint()
            results.append(await node(index))

        await checkpoint()
        async with anyio.create_task_group() as group:
            for index in range(case.size):
                if "waiting" in case.options:
                    group.start_soon(work, index)
                else:
                    results.append(await node(index))
        await checkpoint()
        return sum(results)

    with closing(database):
        await case.measure(lambda: None, run_fan if case.workload == "fan" else run_loop)
