"""One worker process, with every test workflow mounted under its name: worker.py SERVER ENVIRONMENT SOCKET."""

import socket
import sys

from starlette.applications import Starlette
from starlette.routing import Mount

from agent_workflows import open_environment
from agent_workflows.ag_ui import create_app
from tests.ag_ui import flows

server, url, descriptor = sys.argv[1:]
environment = open_environment(url, flows.ALL)
apps = {
    build.__name__: create_app(
        build,
        environment=environment,
        owner=lambda request: request.headers.get("x-user"),
        **flows.OPTIONS.get(build, {}),
    )
    for build in flows.ALL
}
app = Starlette(routes=[Mount(f"/{name}", each) for name, each in apps.items()], lifespan=apps["expense"].lifespan)

if server == "uvicorn":
    import uvicorn

    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=300)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])
else:
    import anyio
    import hypercorn.asyncio
    import hypercorn.trio

    settings = hypercorn.Config.from_mapping(
        bind=f"fd://{descriptor}", loglevel="warning", backlog=1024, keep_alive_timeout=300
    )
    loop = server.removeprefix("hypercorn-")
    anyio.run(getattr(hypercorn, loop).serve, app, settings, backend=loop)
