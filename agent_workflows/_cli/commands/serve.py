"""The commands that stay up until they are stopped: worker, serve and inspect."""

import ipaddress
import secrets
import signal
import socket
from typing import Any

import anyio
import attrs
import click

from agent_workflows._cli import options, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice
from agent_workflows._cli.exits import Exit, UserError
from agent_workflows._cli.loading import WORKFLOW_VARIABLE, Loaded, load
from agent_workflows._cli.signals import until_signal
from agent_workflows._extras import needs_extra

# Event streams never end by themselves, so a server that stops gives them only this many seconds.
_GRACE = 2
_PORT = click.IntRange(0, 65_535)


@click.command()
@click.argument("references", metavar="WORKFLOW...", nargs=-1)
@options.services
@options.loop
@options.environment(owner_help=None)
def worker(references: tuple[str, ...], services: str | None, choice: EnvironmentChoice, loop: str) -> None:
    """Work on every owner's sessions of the workflows.

    On SIGTERM or Ctrl-C it hands its sessions back, so that another worker goes on with them at once.
    """
    if choice.is_in_memory:
        raise UserError("No other process can give work to a worker in memory. Use sqlite:///runs.db.")
    workflows = [load(each) for each in options.or_from_variable(references) or [""]]
    options.in_loop(_work)(loop=loop, choice=choice, workflows=workflows, services=services)


async def _work(choice: EnvironmentChoice, workflows: list[Loaded], services: str | None) -> None:
    preparing = choice.prepared(*workflows, worker=True, create=True, services=services)
    # The services are closed outside the block that a signal cancels, so that they can still wait.
    async with preparing as environment, until_signal(), environment:
        terminal.say(f"Working on {', '.join(environment.workflow_names)}. Stop with Ctrl-C or SIGTERM.")
        await anyio.sleep_forever()
    terminal.say("Stopped. Unfinished sessions were handed back.")


@click.command()
@click.argument("reference", metavar="WORKFLOW", envvar=WORKFLOW_VARIABLE, required=False)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="The address to listen on.")
@click.option("--port", type=_PORT, default=8000, show_default=True, metavar="PORT", help="0 takes any free port.")
@click.option("--allow-unauthenticated", is_flag=True, help="Permit addresses and Host headers beyond loopback.")
@options.services
@options.environment(owner_help="The owner of every thread. All callers act as this one owner.")
def serve(
    reference: str | None,
    host: str,
    port: int,
    allow_unauthenticated: bool,
    services: str | None,
    choice: EnvironmentChoice,
) -> Exit:
    """Host a workflow over AG-UI, and work on its sessions.

    It authenticates nobody. To tell callers apart, mount agent_workflows.ag_ui.create_app in your own application.
    """
    if not _is_loopback(host) and not allow_unauthenticated:
        raise UserError(
            f"Anyone who can reach {host or 'this machine'} could run the workflow, read its threads and answer its "
            "requests. If a proxy or firewall guards the port, add --allow-unauthenticated."
        )
    with needs_extra("cli"):
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from agent_workflows.ag_ui import create_app

    loaded = load(reference)
    name = choice.owner
    owner = None if name is None else lambda request: name

    async def host_it() -> Exit:
        everyone = attrs.evolve(choice, owner=None)
        async with everyone.prepared(loaded, worker=True, create=True, services=services) as environment:
            app: Any = create_app(loaded.factory, environment=environment, owner=owner)
            if not allow_unauthenticated:
                # A web page can reach loopback by pointing its own name there.
                app = TrustedHostMiddleware(app, ["localhost", "127.0.0.1", "[::1]", host])
            with _listen(host, port) as listener:
                await _try_to_open(choice, create=True)
                terminal.say(f"Serving {loaded.name} over AG-UI. Stop with Ctrl-C.")
                return await _host(app, listener, "")

    return anyio.run(host_it)


@click.command()
@click.argument("references", metavar="[WORKFLOW]...", nargs=-1)
@click.option("--port", type=_PORT, default=0, metavar="PORT", help="[default: any free port]")
@click.option("--worker", "works", is_flag=True, help="Also work on every owner's sessions of the workflows.")
@options.services
@options.all_owners
@options.environment()
def inspect(
    references: tuple[str, ...],
    port: int,
    works: bool,
    services: str | None,
    all_owners: bool,
    choice: EnvironmentChoice,
) -> Exit:
    """Serve the inspector's page, on loopback only.

    Answering, editing and restoring need the session's WORKFLOW. The address that is printed holds the page's token.
    """
    with needs_extra("cli"):
        from agent_workflows._inspector.app import create_app

    workflows = [load(each) for each in options.or_from_variable(references)]
    if works and not workflows:
        raise UserError("--worker needs the workflows to work on, as module:factory or file.py:factory.")
    token = secrets.token_urlsafe(24)

    async def host_it() -> Exit:
        async with choice.prepared(*workflows, worker=works, services=services if works else None) as environment:
            app = create_app(environment, token=token, all_owners=all_owners)
            with _listen("127.0.0.1", port) as listener:
                await _try_to_open(choice, create=False)
                if workflows and not works:
                    advice = "What you answer, restore or retry here waits for a worker. Add --worker to be one."
                    terminal.say(advice, "dim")
                terminal.say("Open this address. Stop with Ctrl-C.")
                return await _host(app, listener, f"#token={token}")

    return anyio.run(host_it)


async def _try_to_open(choice: EnvironmentChoice, create: bool) -> None:
    """Uvicorn would report a database that cannot be used as a traceback."""
    async with choice.open(create=create):
        pass


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host}, port {port}: {reason}. Choose another, or --port 0.") from None


async def _host(app: Any, listener: socket.socket, fragment: str) -> Exit:
    with needs_extra("cli"):
        import uvicorn

    config = uvicorn.Config(app, lifespan="on", log_config=None, access_log=False, timeout_graceful_shutdown=_GRACE)
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again after it has stopped, for the handler that was there before.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    host, port = listener.getsockname()[:2]
    print(f"http://{f'[{host}]' if ':' in host else host}:{port}/{fragment}", flush=True)
    try:
        await server.serve([listener])
    except SystemExit:  # Its code for a failed start is ours for a paused session.
        return Exit.TROUBLE
    return Exit.OK if server.started else Exit.TROUBLE
