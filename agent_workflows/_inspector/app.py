"""The routes: the page's files, and an API in which only POST changes anything."""

import contextlib
import importlib.resources
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agent_workflows import (
    CheckpointNotFoundError,
    CheckpointStoreError,
    ConfigurationError,
    InvalidResponseError,
    WorkflowError,
)
from agent_workflows._front_ends.actions import import_event_classes
from agent_workflows._front_ends.failures import without_passwords
from agent_workflows._inspector.answering import PageAnswer
from agent_workflows._inspector.guard import Guard
from agent_workflows._inspector.item_endings import ItemEndings
from agent_workflows._inspector.layout import Sizes, lay_out
from agent_workflows._inspector.listing import Listing
from agent_workflows._inspector.session import PageEdit, Session
from agent_workflows._json_values import JsonValueError, from_json, parse_json
from agent_workflows.durable import DurableExecutionEnvironment

MAX_BODY_BYTES = 2**20

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STATUSES: list[tuple[type[Exception], int]] = [
    (CheckpointNotFoundError, 404),
    (CheckpointStoreError, 503),
    (ConfigurationError, 400),
    (InvalidResponseError, 400),
    (JsonValueError, 400),
]


def create_app(environment: DurableExecutionEnvironment, *, token: str, all_owners: bool) -> Starlette:
    """The inspector, which enters `environment` in its lifespan. Raises `ConfigurationError` for an empty token."""
    if not token:
        raise ConfigurationError("The inspector needs a token.")
    import_event_classes()

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with environment:
            yield

    def on_listing(path: str, work: Callable[[Listing, QueryParams], Awaitable[object]]) -> Route:
        async def endpoint(request: Request) -> Response:
            query = request.query_params
            return _json(
                await work(Listing(environment, all_owners, query.get("search", ""), query.get("after")), query)
            )

        return Route(f"/api/{path}", endpoint)

    def on_session(path: str, method: str, work: Callable[[Session, Request], Awaitable[object]]) -> Route:
        async def endpoint(request: Request) -> Response:
            owner = request.query_params.get("owner") if all_owners else None
            scoped = environment.for_owner(owner) if owner else environment
            return _json(await work(await Session.read(scoped, _parameter(request, "session")), request))

        return Route(f"/api/{path}", endpoint, methods=[method])

    files, endings = _files(), ItemEndings()
    routes = [
        *(Route(path, _serving(*file)) for path, file in files.items()),
        on_listing("sessions", lambda listing, query: listing.sessions(query.get("status", ""))),
        on_listing("requests", lambda listing, query: listing.requests()),
        on_listing("counts", lambda listing, query: listing.counts()),
        # These two need a body, and change nothing.
        on_session("preview", "PUT", _preview),
        Route("/api/layout", _layout, methods=["PUT"]),
        on_session(
            "session", "GET", lambda session, request: session.describe(request.query_params.get("known"), endings)
        ),
        on_session("graph", "GET", lambda session, request: session.graph()),
        on_session("history", "GET", lambda session, request: session.history()),
        on_session("captions", "GET", lambda session, request: session.captions(request.query_params.getlist("id"))),
        on_session("results", "GET", lambda session, request: session.results()),
        on_session("checkpoint", "GET", _checkpoint),
        on_session("respond", "POST", _respond),
        on_session("edit", "POST", _edit),
        on_session("restore", "POST", lambda session, request: session.restore(_parameter(request, "id"))),
        on_session("retry", "POST", lambda session, request: session.retry()),
        on_session("cancel", "POST", lambda session, request: session.cancel()),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, token, frozenset(files))],
        exception_handlers={WorkflowError: _refuse},
        lifespan=lifespan,
    )


async def _checkpoint(session: Session, request: Request) -> object:
    return await session.checkpoint(_parameter(request, "id"), request.query_params.get("against"))


async def _respond(session: Session, request: Request) -> None:
    await session.respond(from_json(PageAnswer, await _body(request)))


async def _preview(session: Session, request: Request) -> object:
    return await session.preview(from_json(PageEdit, await _body(request)))


async def _edit(session: Session, request: Request) -> None:
    await session.edit(from_json(PageEdit, await _body(request)))


async def _layout(request: Request) -> Response:
    return _json(await lay_out(from_json(Sizes, await _body(request))))


async def _body(request: Request) -> object:
    body = bytearray()
    # Read to the end, or a browser that is still sending shows a lost connection in place of the refusal.
    async for chunk in request.stream():
        body += chunk[: MAX_BODY_BYTES + 1 - len(body)]
    if len(body) > MAX_BODY_BYTES:
        raise ConfigurationError("A value may have 1 MiB at most here. Use `agent-workflows respond` or `edit`.")
    return parse_json(bytes(body))


def _parameter(request: Request, name: str) -> str:
    if name not in request.query_params:
        raise ConfigurationError(f"The query parameter {name!r} is missing.")
    return request.query_params[name]


def _json(data: Any, status: int = 200) -> Response:
    # ASCII, because workflow text may hold lone surrogates.
    return Response(json.dumps(data, separators=(",", ":")), status, media_type="application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
    where = {"path": error.path, "problem": error.problem} if isinstance(error, JsonValueError) else {}
    return _json({"error": without_passwords(str(error)), **where}, status)


def _files() -> dict[str, tuple[bytes, str]]:
    """Media types are ours, because the system's table calls JavaScript plain text on some Windows machines."""
    files = {
        f"/{file.name}": (file.read_bytes(), _MEDIA_TYPES[suffix])
        for file in (importlib.resources.files(__package__) / "static").iterdir()
        if (suffix := Path(file.name).suffix) in _MEDIA_TYPES
    }
    files["/"] = files.pop("/index.html")
    return files


def _serving(content: bytes, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return endpoint
