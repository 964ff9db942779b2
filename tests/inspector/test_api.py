"""What the server allows, refuses and leaves alone."""

import contextlib
import json
import sqlite3

import httpx
import pytest

from agent_workflows import ConfigurationError, WorkflowBuilder, open_environment
from agent_workflows._inspector.app import create_app
from agent_workflows.durable import SessionStatus, SqliteExecutionEnvironment
from tests.inspector import flows

READS = ["sessions", "requests", "counts", "session", "graph", "history", "captions", "checkpoint"]
ACTIONS = ["respond", "edit", "restore", "retry", "cancel"]


@pytest.fixture
def database(tmp_path):
    return tmp_path / "runs.db"


@contextlib.asynccontextmanager
async def inspecting(environment, all_owners=False):
    app = create_app(environment, token="secret", all_owners=all_owners)
    options = {"base_url": "http://127.0.0.1:8000/api/", "headers": {"authorization": "Bearer secret"}}
    async with app.router.lifespan_context(app), httpx.AsyncClient(transport=httpx.ASGITransport(app), **options) as it:
        yield it


async def run(environment, build, input, session_id="s"):
    await (await environment.run(build(), input, session_id)).aclose()


async def rest(environment, build):
    async with await environment.attach(build(), "s") as attached:
        async for _ in attached.watch_stream(block_on_pending_request=False):
            pass


async def read(client, path, **parameters):
    response = await client.get(path, params={"session": "s", **parameters})
    assert response.status_code == 200, response.text
    return response.json()


async def respond(client, state, text, **changed):
    body = {
        "request_id": state["requests"][0]["request_id"],
        "answer": text,
        "at": state["at"],
        "sequence_number": state["sequence_numbers"][1],
    }
    return await client.post("respond", params={"session": "s"}, json=body | changed)


def dump(database):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer secre"}, 401),
        ({"authorization": "Bearer sécret".encode()}, 401),
        ({"host": "example.test"}, 403),
        ({"host": "127.0.0.1.example.test:8000"}, 403),
        ({"origin": "http://example.test"}, 403),
        ({"origin": "http://127.0.0.1:8001"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_every_call_needs_the_token_a_loopback_host_and_its_own_origin(database, headers, status):
    environment = SqliteExecutionEnvironment(database, [flows.interview])
    async with inspecting(environment) as client:
        await run(environment, flows.interview, "Name?")
        for method, path in [
            *(("GET", each) for each in [*READS, "results"]),
            *(("POST", each) for each in ACTIONS),
            ("PUT", "layout"),
            ("PUT", "preview"),
        ]:
            response = await client.request(method, path, params={"session": "s"}, headers=headers)
            assert (response.status_code, list(response.json())) == (status, ["error"])
        assert (await environment.get_session("s")).status is SessionStatus.PAUSED


async def test_the_page_needs_no_token_and_works_through_a_tunnel(database):
    async with inspecting(SqliteExecutionEnvironment(database)) as client:
        page = await client.get("http://127.0.0.1:8000/", headers={"authorization": ""})
        assert page.status_code == 200
        assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
        assert "require-trusted-types-for 'script'" in page.headers["content-security-policy"]
        assert (await client.get("http://127.0.0.1:8000/", headers={"host": "example.test"})).status_code == 403
        tunnelled = {"host": "localhost:9", "origin": "http://localhost:9"}
        assert (await client.get("sessions", headers=tunnelled)).status_code == 200


def test_an_empty_token_is_refused(database):
    with pytest.raises(ConfigurationError, match="needs a token"):
        create_app(SqliteExecutionEnvironment(database), token="", all_owners=False)


@pytest.mark.parametrize(("build", "status"), [(flows.halting, "halted"), (flows.interview, "paused")])
async def test_looking_changes_nothing(database, build, status):
    environment = SqliteExecutionEnvironment(database, [build])
    async with inspecting(environment) as client:
        await run(environment, build, "text")
        before, state = dump(database), await read(client, "session")
        assert state["status"] == status
        for path in READS:
            assert await read(client, path, id=state["head"])
        for path in ACTIONS:
            assert (await client.get(path, params={"session": "s", "id": state["head"]})).status_code == 405
        assert await read(client, "session", known=state["version"]) is None
        assert dump(database) == before


@pytest.mark.parametrize(
    ("scope", "all_owners", "listed", "reached"),
    [(None, False, [None], None), ("a", False, ["a"], "a"), (None, True, ["a", "b", None], "b")],
)
async def test_other_owners_are_seen_only_with_all_owners(database, scope, all_owners, listed, reached):
    async with SqliteExecutionEnvironment(database, [flows.interview]) as environment:
        for each in (environment, environment.for_owner("a"), environment.for_owner("b")):
            await run(each, flows.interview, "Name?")
    environment = SqliteExecutionEnvironment(database)
    async with inspecting(environment.for_owner(scope) if scope else environment, all_owners) as client:
        assert {each["owner"] for each in (await read(client, "sessions"))["rows"]} == set(listed)
        assert (await read(client, "session", owner="b"))["owner"] == reached


async def test_a_bad_answer_is_explained_and_records_nothing(database):
    environment = SqliteExecutionEnvironment(database, [flows.interview])
    async with inspecting(environment) as client:
        await run(environment, flows.interview, "Name?")
        before, state = dump(database), await read(client, "session")
        for text, changed, status, problem in [
            ("5", {}, 400, "Expected `str`"),
            ("{", {}, 400, "not valid JSON"),
            ("[" * 5000, {}, 400, "not valid JSON"),
            (json.dumps("x" * 2**20), {}, 400, "1 MiB at most"),
            ('"x"', {"request_id": 5}, 400, "$.request_id"),
            ('"x"', {"request_id": "other"}, 409, "has moved on"),
            ('"x"', {"at": "earlier"}, 409, "has moved on"),
            ('"x"', {"at": None, "sequence_number": 1}, 409, "has moved on"),
        ]:
            response = await respond(client, state, text, **changed)
            assert response.status_code == status
            assert problem in response.json()["error"]
        assert (await client.get("session")).status_code == 400
        assert (await client.get("session", params={"session": "other"})).status_code == 404
        assert (await client.post("restore", params={"session": "s", "id": "other"})).status_code == 404
        assert (await client.post("retry", params={"session": "s"})).status_code == 409
        assert dump(database) == before


async def test_a_question_that_a_restore_asked_anew_takes_no_answer_from_before(database):
    environment = SqliteExecutionEnvironment(database, [flows.approval])
    async with inspecting(environment) as client:
        await run(environment, flows.approval, "Pay?")
        before = await read(client, "session")
        await respond(client, before, "true")
        await rest(environment, flows.approval)
        await client.post("restore", params={"session": "s", "id": before["head"]})
        assert "asked anew" in (await respond(client, before, "true")).json()["error"]
        await respond(client, await read(client, "session"), "false")
        await rest(environment, flows.approval)
        outputs = (await read(client, "results"))["outputs"]
        assert [(each["data"], each["is_current"]) for each in outputs] == [("Paid", False), ("Rejected", True)]


async def test_a_graph_past_the_limit_is_refused(database):
    async with inspecting(SqliteExecutionEnvironment(database)) as client:
        sizes = {"direction": "LR", "boxes": [{"width": 9, "height": 9}] * 2001, "arrows": []}
        assert "up to 2,000" in (await client.put("layout", json=sizes)).json()["error"]


async def test_a_tool_call_is_approved_without_copying_its_ids(database):
    paid = []
    build = flows.paying_agent(paid)
    environment = SqliteExecutionEnvironment(database, [build])
    async with inspecting(environment) as client:
        await run(environment, build, "Pay the bill.")
        state = await read(client, "session")
        assert state["requests"][0]["schema"]["required"] == ["approved"]
        assert (await respond(client, state, '{"approved": true, "arguments": {"amount": 90}}')).status_code == 200
        await rest(environment, build)
    assert paid == [90]


async def test_a_failure_is_shown_and_retried_without_the_code(database):
    bank = flows.Bank(down=True)
    async with SqliteExecutionEnvironment(database, [bank.build]) as environment:
        await run(environment, bank.build, "order")
    async with inspecting(SqliteExecutionEnvironment(database)) as client:
        assert (await read(client, "session"))["error"] == "ConnectionError: The bank is down for order"
        assert (await client.post("retry", params={"session": "s"})).status_code == 200
        assert (await read(client, "session"))["status"] == "running"


async def test_an_error_shows_no_password(database):
    bank = flows.Bank(down=True)
    environment = SqliteExecutionEnvironment(database, [bank.build])
    async with inspecting(environment) as client:
        await run(environment, bank.build, "postgresql://shop:hunter2@db/shop")
        state = await read(client, "session")
    failures = [each["data"] for each in state["events"] if each["kind"] in ("ExecutorFailed", "WorkflowError")]
    assert len(failures) == 2
    for text in (state["error"], state["traceback"], *failures):
        assert "postgresql://shop:***@db/shop" in text
        assert "hunter2" not in text


async def test_a_session_that_finished_while_the_page_asked_is_not_cancelled(database):
    environment = SqliteExecutionEnvironment(database, [flows.countdown])
    async with inspecting(environment) as client:
        await run(environment, flows.countdown, 1)
        response = await client.post("cancel", params={"session": "s"})
        assert (response.status_code, (await read(client, "session"))["status"]) == (409, "idle")
        assert "has finished" in response.json()["error"]


async def test_a_session_of_changed_code_shows_its_own_graph_and_the_difference(database):
    def changed():
        return WorkflowBuilder(flows.Echo("Other")).with_name("Interview").build()

    async with SqliteExecutionEnvironment(database, [flows.interview]) as environment:
        await run(environment, flows.interview, "Name?")
    async with inspecting(SqliteExecutionEnvironment(database, [changed])) as client:
        assert "'Other'" in (await read(client, "session"))["limited"]
        assert [node["id"] for node in (await read(client, "graph"))["nodes"]] == ["Ask", "Person"]


async def test_the_graph_before_the_first_checkpoint_is_the_one_that_gets_stored(database):
    def shape(graph):
        nodes = {(node["id"], node["kind"], node["is_start"]) for node in graph["nodes"]}
        return nodes, {tuple(edge.values()) for edge in graph["edges"]}

    environment = SqliteExecutionEnvironment(database, [flows.nested])
    async with inspecting(environment) as client:
        await (await environment.open_streaming(flows.nested(), "s")).aclose()
        await run(environment, flows.nested, "Name?", "saved")
        assert shape(await read(client, "graph")) == shape(await read(client, "graph", session="saved"))


async def test_a_pruned_session_is_still_shown(database):
    environment = SqliteExecutionEnvironment(database, [flows.countdown])
    async with inspecting(environment) as client:
        await run(environment, flows.countdown, 10)
        await environment.checkpoint_manager.prune("s", keep_last=2)
        oldest, _ = await read(client, "history")
        shown = await read(client, "checkpoint", id=oldest["checkpoint_id"])
        assert (shown["view"]["state"], shown["changes"]) == ({"Count": {"left": 1}}, None)
        state = await read(client, "session")
        assert (state["notes"], state["events"][0]["subject"]) == ([], "step 8")


async def test_after_a_restore_the_output_of_another_branch_is_not_shown(database):
    bank = flows.Bank()
    environment = SqliteExecutionEnvironment(database, [bank.build])
    async with inspecting(environment) as client:
        await run(environment, bank.build, "order")
        first, last = (each["checkpoint_id"] for each in await read(client, "history"))
        await client.post("restore", params={"session": "s", "id": first})
        await rest(environment, bank.build)
        assert (await read(client, "session"))["output"] == "Charge done"
        await client.post("restore", params={"session": "s", "id": last})
        state = await read(client, "session")
        assert (state["status"], state["head"], state["output"]) == ("idle", last, None)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_session_on_temporal_is_answered_and_restored(temporal_url, anyio_backend):
    environment = open_environment(temporal_url, [flows.interview])
    async with inspecting(environment) as client:
        await run(environment, flows.interview, "Name?")
        first = await read(client, "session")
        assert (await respond(client, first, '"Age?"')).status_code == 200
        await rest(environment, flows.interview)
        state = await read(client, "session")
        assert (state["requests"][0]["data"], state["lit"]) == ("Age?", {"Person": "waiting"})
        await client.post("restore", params={"session": "s", "id": first["head"]})
        assert (await read(client, "session"))["requests"] == first["requests"]
