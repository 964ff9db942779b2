"""A damaged cell of a durable table costs at most its own session, never in silence, and pays nothing twice."""

import contextlib
import sqlite3
from collections import Counter

import anyio
import pytest

import agent_workflows
from agent_workflows import RequestPort, WorkflowError, durable, open_environment
from agent_workflows.durable import SessionStatus
from tests.engine.parts import fork, line, mapping, node
from tests.sessions.parts import at_rest

OUR_ERRORS = [
    name
    for name, each in (vars(agent_workflows) | vars(durable)).items()
    if isinstance(each, type) and issubclass(each, WorkflowError)
]
JUNK = {"text": "'junk'", "bytes": "x'ff'", "broken text": "CAST(x'ff' AS TEXT)", "a number": "999"}
# These say whose row it is, and which worker may look at it. A session that has lost one is not found at all.
ADDRESSES = {"key", "session", "workflow", "status"}
# These cannot be told from a session that waits for a deploy, or for its move to be repeated.
VALID = {"workflow_version as a number", "moving as a number"}


class Database:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}?lease=0.3"

    def execute(self, statement):
        with contextlib.closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(statement).fetchall()

    def columns(self, table):
        return [name for _, name, *_ in self.execute(f"PRAGMA table_info(agent_workflows_{table})")]

    def damage(self, session_id, table, change):
        """Changes the newest row that a session has in a table."""
        key = f"(SELECT key FROM agent_workflows_sessions WHERE id = CAST('{session_id}' AS BLOB))"
        column = "key" if table == "sessions" else "session"
        row = f"SELECT max(rowid) FROM agent_workflows_{table} WHERE {column} = {key}"
        assert self.execute(f"UPDATE agent_workflows_{table} SET {change} WHERE rowid = ({row}) RETURNING 1")


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "runs.db")


def is_ours(error):
    return any(name in error for name in OUR_ERRORS)


def approve_and_pay(paid, nested=False):
    async def pay(approved, context):
        paid[context.session_id] += 1

    def build():
        workflow = line(RequestPort.create(str, bool, "approval"), node("pay", pay, accepts=bool)).build()
        return line(workflow.bind_as_executor("child")).build() if nested else workflow

    return build


async def outcome(environment, session_id):
    """What has become of a session: "done", "reported", or what is wrong."""
    try:
        with anyio.fail_after(10):
            session = await at_rest(environment, session_id)
    except WorkflowError:  # Its row is past reading.
        return "reported"
    except TimeoutError:
        return "stuck"
    if session.status is SessionStatus.FAILED:
        return "reported" if is_ours(session.error) else session.error
    return "done" if session.status is SessionStatus.IDLE else session.status


@pytest.mark.parametrize(("anyio_backend", "nested"), [("asyncio", False), ("trio", True)])
@pytest.mark.parametrize("table", ["sessions", "inputs", "requests", "events"])
@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.slow)])
async def test_any_damaged_cell_of_an_approved_payment_is_harmless_or_reported(
    database, table, anyio_backend, nested, stride
):
    paid = Counter()
    build = approve_and_pay(paid, nested)
    async with open_environment(database.url, [build]) as environment:
        cases = {f"{column} as {name}": (column, JUNK[name]) for column in database.columns(table) for name in JUNK}
        cases = {name: cases[name] for name in list(cases)[nested % stride :: stride] if name not in VALID}
        answers = {}
        for session_id in [*cases, "healthy"]:
            async with await environment.run(build(), "Pay?", session_id) as run:
                answers[session_id] = run.pending_requests[0].create_response(True)
    async with open_environment(database.url, [build], worker=False) as environment:
        for session_id, answer in answers.items():
            await environment.submit(build(), session_id, responses=[answer])
    for session_id, (column, junk) in cases.items():
        database.damage(session_id, table, f"{column} = {junk}")

    async with open_environment(database.url, [build]) as environment:
        assert await outcome(environment, "healthy") == "done"
        found = [session_id for session_id, (column, _) in cases.items() if column not in ADDRESSES]
        outcomes = {session_id: await outcome(environment, session_id) for session_id in found}
    assert {id: each for id, each in outcomes.items() if each != "reported" and (each, paid[id]) != ("done", 1)} == {}
    assert max(paid.values()) == 1


@pytest.mark.parametrize("change", ["position = 999", "position = -1", "position = 'junk'", "value = x'ff'"])
async def test_a_damaged_input_among_others_is_not_dropped_in_silence(database, change):
    handled = []

    def build():
        return line(mapping("note", handled.append)).build()

    async with open_environment(database.url, [build], worker=False) as environment:
        await environment.submit(build(), "s", messages=["first", "second"])
        database.damage("s", "inputs", change)
        await environment.submit(build(), "s", messages=["third"])
    async with open_environment(database.url, [build]) as environment:
        result = await outcome(environment, "s")
    assert result == "reported" or (result, sorted(handled)) == ("done", ["first", "second", "third"])


@pytest.mark.parametrize("change", ["last = last - 1", "last = last + 1", "last = 'junk'", "value = x'ff'"])
async def test_a_damaged_row_of_events_neither_hangs_a_replay_nor_shortens_it(database, change):
    def build():
        return line(mapping("first"), mapping("second")).build()

    async with open_environment(database.url, [build]) as environment:
        async with await environment.run(build(), "go", "s") as run:
            count = len(run.outgoing_events)
        database.damage("s", "events", change)
        with anyio.fail_after(10), contextlib.suppress(WorkflowError):
            async with await environment.attach(build(), "s", after=0) as run:
                assert len([event async for event in run.watch_stream()]) == count


@pytest.mark.parametrize("change", ["answer = x'ff'", "question = x'ff'", "question = NULL", "session = x'ff'"])
async def test_a_damaged_request_does_not_vanish_in_silence(database, change):
    build = approve_and_pay(Counter())
    async with open_environment(database.url, [build]) as environment:
        await (await environment.run(build(), "Pay?", "s")).aclose()
    database.damage("s", "requests", change)
    async with open_environment(database.url, [build]) as environment:
        with contextlib.suppress(WorkflowError):
            async with await environment.attach(build(), "s") as run:
                assert run.pending_requests or await outcome(environment, "s") == "reported"


async def test_any_damaged_cell_of_a_stored_delivery_is_harmless_or_reported(database):
    keys, mended = [], False

    async def pay(message, context):
        keys.append((context.session_id, context.idempotency_key))
        return message

    async def shaky(message, context):
        if not mended:
            raise ConnectionError

    def build():
        paying = node("pay", pay)
        return fork(node("shaky", shaky), paying).add_edge(paying, node("receipt", pay)).build()

    async with open_environment(database.url, [build]) as environment:
        columns = [column for column in database.columns("deliveries") if column not in ADDRESSES]
        cases = {f"{column} as {name}": f"{column} = {JUNK[name]}" for column in columns for name in JUNK}
        for session_id, change in cases.items():
            await (await environment.run(build(), "go", session_id)).aclose()
            database.damage(session_id, "deliveries", change)
        mended, wrong = True, {}
        for session_id in cases:
            with contextlib.suppress(WorkflowError):
                await environment.retry(session_id)
                result = await outcome(environment, session_id)
                # A delivery may run again, but under its old key, and its message must not be lost.
                count = len({key for id, key in keys if id == session_id})
                if result != "reported" and (result, count) != ("done", 2):
                    wrong[session_id] = (result, count)
    assert wrong == {}
