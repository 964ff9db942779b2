import contextlib
import os
import shutil
import subprocess

import httpx
import pytest

from agent_workflows.ag_ui import create_app
from tests.ag_ui import flows
from tests.ag_ui.browser import HERE, Browser
from tests.ag_ui.runs import Stream, unique, user


@pytest.fixture(scope="module", autouse=True)
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("ag_ui")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(flows.DIRECTORY, str(path))
        yield path


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("node") or not (HERE / "node_modules/@ag-ui/client").is_dir():
        reason = "No AG-UI client: install Node.js, and run `npm install --no-package-lock --prefix tests/ag_ui`."
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", HERE / "client.mjs"], **pipes) as process:
        yield Browser(process)
        process.kill()


class Site:
    """An app in this process, and plain HTTP to it."""

    def __init__(self, app, http):
        self.app, self.http, self.environment = app, http, app.environment

    async def run(self, text=None, **fields):
        body = {"threadId": "t", "runId": unique("run"), "messages": [user(text)] if text else [], **fields}
        response = await self.http.post("/", json=body)
        assert response.status_code == 200, response.text
        return Stream.parse(response.text)


@pytest.fixture
def serve(tmp_path):
    @contextlib.asynccontextmanager
    async def serve(build, **options):
        app = create_app(build, **{"environment": f"sqlite:///{tmp_path}/runs.db", "owner": None, **options})
        async with app.lifespan(), httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as http:
            yield Site(app, http)

    return serve
