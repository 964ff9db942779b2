import contextlib
import itertools
import os
import shutil
import socket
import threading
from pathlib import Path

import anyio.from_thread
import pytest
import uvicorn

from agent_workflows._inspector.app import create_app
from agent_workflows.durable import SqliteExecutionEnvironment

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE = 60_000
AXE = Path(__file__).parent / "node_modules/axe-core/axe.min.js"
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 800}


# Playwright keeps an event loop running in this thread, so it must be gone before another module's async tests.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        reason = "No Chromium: install it, so that `chromium` is on PATH."
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)

    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS) as it:
        yield it


@pytest.fixture
def page(browser):
    """A tab that fails its test if it throws, breaks its policy, or asks another server for anything."""
    faults, hosts = [], set()
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda line: line.type == "error" and faults.append(line.text))
        context.on("request", lambda request: hosts.add(request.url.split("/")[2].partition(":")[0]))
        yield context.new_page()
    assert [each for each in faults if not each.startswith("Failed to load resource")] == []
    assert hosts <= {"127.0.0.1"}  # empty if the test was skipped


@pytest.fixture
def check(request):
    """Fails on markup from a workflow, on sideways scrolling, and on what axe-core finds serious.

    Set INSPECTOR_SCREENSHOTS to a directory to get the page in both colour schemes and both widths.
    """
    if not AXE.exists():
        reason = "No axe-core: run `npm install --no-package-lock --prefix tests/inspector`."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    directory = os.environ.get("INSPECTOR_SCREENSHOTS")
    looks = [("light", WIDE), ("dark", NARROW)]

    from playwright.sync_api import expect

    def check(page, name=""):
        expect(page.locator(".node" if "session=" in page.url else "#sessions a").first).to_be_visible()
        expect(page.locator("b, img[src=x]")).to_have_count(0)
        page.evaluate(AXE.read_text())
        before = page.viewport_size
        for scheme, size in itertools.product(["light", "dark"], [WIDE, NARROW]) if directory else looks:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(size)
            if directory:
                page.screenshot(path=f"{directory}/{request.node.name[5:30]}{name}-{scheme}-{size['width']}.png")
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
            found = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
            serious = [each for each in found if each["impact"] in ("serious", "critical")]
            assert [
                (each["id"], node["html"], node["failureSummary"]) for each in serious for node in each["nodes"]
            ] == []
        page.set_viewport_size(before)

    return check


class Inspector(uvicorn.Server):
    """The inspector and a worker, on a loop in another thread."""

    def __init__(self, environment, portal, port, all_owners):
        app = create_app(environment, token="secret", all_owners=all_owners)
        super().__init__(uvicorn.Config(app, log_config=None, ws="none", lifespan="on"))
        self.environment, self.call, self.ready = environment, portal.call, threading.Event()
        self.address = f"http://127.0.0.1:{port}/"

    async def startup(self, sockets=None):
        try:
            await super().startup(sockets)
        finally:
            self.ready.set()

    def stop(self):
        self.should_exit = True
        self.serving.result()

    def url(self, session=None):
        return f"{self.address}#token=secret" + (f"&session={session}" if session else "")

    def run_until_rest(self, build, input, session_id, owner=None):
        async def run():
            environment = self.environment.for_owner(owner) if owner else self.environment
            await (await environment.run(build(), input, session_id)).aclose()

        self.call(run)

    def status(self, session_id):
        return self.call(self.environment.get_session, session_id).status.value


@pytest.fixture
def serve(tmp_path):
    """`serve(*factories)` starts an inspector. All of a test's inspectors share one database."""
    with contextlib.ExitStack() as stack:

        def start(*workflows, all_owners=False, **options):
            portal = stack.enter_context(anyio.from_thread.start_blocking_portal())
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            environment = SqliteExecutionEnvironment(tmp_path / "runs.db", workflows, **options)
            server = Inspector(environment, portal, listener.getsockname()[1], all_owners)
            server.serving = portal.start_task_soon(server.serve, [listener])
            stack.callback(server.stop)
            server.ready.wait()
            return server

        yield start
