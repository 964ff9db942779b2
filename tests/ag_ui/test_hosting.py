"""Mounting, quiet streams, stalled readers and the sample."""

import gc
import json
import runpy
import subprocess
import sys
import tracemalloc

import anyio
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.testclient import TestClient

from agent_workflows import open_environment
from agent_workflows.ag_ui import create_app
from agent_workflows.durable import SessionStatus
from tests.ag_ui import flows
from tests.ag_ui.browser import HERE
from tests.ag_ui.runs import POST, YES, Stream, unique, user


def post(client, path="/", **fields):
    return client.post(path, json={"threadId": "t", "runId": unique(), "messages": [], **fields})


@pytest.mark.parametrize("framework", [Starlette, FastAPI])
@pytest.mark.parametrize("entered_by", ["its lifespan", "the application", "nobody"])
def test_a_mounted_app_works_however_its_environment_is_entered(tmp_path, anyio_backend, framework, entered_by):
    environment = open_environment(f"sqlite:///{tmp_path}/runs.db", [flows.expense])
    app, item = create_app(flows.expense, environment=environment, owner=None), unique()

    class Own:
        def __init__(self, parent):
            pass

        async def __aenter__(self):
            await environment.__aenter__()

        async def __aexit__(self, *error):
            await environment.__aexit__(*error)

    parent = framework(lifespan={"its lifespan": app.lifespan, "the application": Own}.get(entered_by))
    parent.mount("/expenses", app)
    with TestClient(parent, backend=anyio_backend) as client:
        pause = Stream.parse(post(client, "/expenses", messages=[user(item)]).text)
    with TestClient(parent, backend=anyio_backend) as client:
        assert Stream.parse(post(client, "/expenses/", **pause.answer(YES)).text).text == f"paid {item}"
    assert not list(tmp_path.glob("*-wal")), "The database was left open."


def test_an_environment_that_cannot_be_entered_gives_a_503_until_it_can(tmp_path, anyio_backend):
    (path := tmp_path / "runs.db").write_text("This is not a database." * 100)
    parent = Starlette()
    parent.mount("/", create_app(flows.expense, environment=f"sqlite:///{path}", owner=None))
    with TestClient(parent, backend=anyio_backend) as client:
        refused = post(client)
        assert (refused.status_code, str(path) in refused.text) == (503, False)
        path.unlink()
        assert Stream.parse(post(client).text).ending == "success"


def test_a_second_event_loop_gets_an_error_and_no_hang(anyio_backend):
    app = create_app(flows.expense, environment="sqlite:///:memory:", owner=None)
    with TestClient(app, backend=anyio_backend):
        refused = post(TestClient(app, backend=anyio_backend))
    assert (refused.status_code, "another event loop" in refused.text) == (503, True)


async def call(app, text, send):
    body = [json.dumps({"threadId": "t", "runId": "r", "messages": [user(text)]}).encode()]

    async def receive():
        return {"type": "http.request", "body": body.pop()} if body else await anyio.sleep_forever()

    await app(POST.copy(), receive, send)


async def test_a_quiet_stream_gets_keep_alives(serve):
    gate, chunks = unique(), []

    async def send(message):
        chunks.append(message.get("body", b""))
        if chunks.count(b": keep-alive\n\n") == 3:
            flows.shared_file(f"{gate}-go").touch()

    async with serve(flows.waiting, keep_alive=0.01) as site:
        await call(site.app, gate, send)
    assert Stream.parse(b"".join(chunks).decode()).text == "half done"


async def test_a_stalled_reader_holds_none_of_what_follows_and_then_gets_all_of_it(serve):
    gate, pieces, stalled, room = unique(), 0, anyio.Event(), anyio.Event()

    async def send(message):
        nonlocal pieces
        pieces += b"TEXT_MESSAGE_CONTENT" in message.get("body", b"")
        if pieces == 1:
            stalled.set()
            await room.wait()

    async with serve(flows.flood) as site, anyio.create_task_group() as group:
        group.start_soon(call, site.app, gate, send)
        await stalled.wait()
        while (await site.environment.get_session("t")).last_sequence_number < 1200:
            await anyio.sleep(0.05)
        tracemalloc.start()
        try:
            flows.shared_file(gate).touch()
            while await site.environment.list_sessions(SessionStatus.RUNNING):
                await anyio.sleep(0.05)
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        room.set()
    assert held < 10_000_000
    assert pieces == 2700


async def test_the_sample_pays_an_approved_expense_once(serve, capsys):
    sample = runpy.run_path(str(HERE.parents[1] / "samples/ag_ui/expense_approval.py"))
    async with serve(sample["build_workflow"], owner=sample["signed_in_user"]) as site:
        site.http.headers["x-user"] = "owner-a"
        pause = await site.run(forwardedProps={"input": {"purpose": "train fare", "amount": "41.50"}})
        assert [(await site.run(**pause.answer(YES))).text for _ in range(2)] == ["Paid 41.50 for train fare."] * 2
    assert capsys.readouterr().out.count("Paying 41.50") == 1


def test_without_the_extra_the_import_names_it():
    code = "import sys; sys.modules['starlette'] = None; import agent_workflows.ag_ui"
    done = subprocess.run([sys.executable, "-c", code], cwd=HERE.parents[1], capture_output=True, text=True)
    assert "its 'ag-ui' extra" in done.stderr
