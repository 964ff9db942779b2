"""The ASGI app: its options, and who is asking."""

import contextlib
import inspect
import math
from collections.abc import Awaitable, Callable, Iterable

import anyio.to_thread
import attrs
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agent_workflows import ConfigurationError, RunStateError, Workflow, WorkflowError, WorkflowEvent, open_environment
from agent_workflows._json_values import JsonTypeError, json_schema
from agent_workflows.ag_ui._errors import logger
from agent_workflows.ag_ui._hosting import Host, host_of
from agent_workflows.ag_ui._interrupts import payload_type
from agent_workflows.ag_ui._request import MAX_ID_LENGTH, read_request
from agent_workflows.ag_ui._rights import ClientRights
from agent_workflows.ag_ui._run import RunServer, Service
from agent_workflows.ag_ui._sse import event_stream
from agent_workflows.durable import DurableExecutionEnvironment

Owner = Callable[[Request], Awaitable[str | None] | str | None]


@attrs.frozen(eq=False)
class _Endpoint:
    service: Service
    environment: DurableExecutionEnvironment
    host: Host
    owner: Owner | None
    max_body_size: int
    keep_alive: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            owner = None if self.owner is None else await _identify(self.owner, request)
            run_request = await read_request(request, self.max_body_size)
        except ClientDisconnect:
            return
        try:
            await self.host.make_ready()
        except WorkflowError as error:
            logger.error("The app cannot use its environment.", exc_info=error)
            why = str(error) if isinstance(error, RunStateError) else "The server's log says why."
            raise HTTPException(503, f"The workflow's environment cannot be used. {why}") from None
        environment = self.environment if owner is None else self.environment.for_owner(owner)
        async with event_stream(receive, send, self.keep_alive) as stream:
            await RunServer(self.service, environment, run_request, stream).serve()


class WorkflowApp(Starlette):
    """A Starlette app that serves one workflow. Make one with `create_app`."""

    def __init__(self, endpoint: _Endpoint) -> None:
        self._endpoint = endpoint
        super().__init__(
            routes=[Route("/", endpoint, methods=["POST"])],
            exception_handlers={HTTPException: _refusal},
            lifespan=self.lifespan,
        )

    @property
    def environment(self) -> DurableExecutionEnvironment:
        """The environment that holds the threads."""
        return self._endpoint.environment

    def lifespan(self, app: object = None) -> contextlib.AbstractAsyncContextManager[None]:
        """Enters the environment, and raises what that raises. Give it to the application that this one is mounted in.

        Without it, a mounted app enters its environment on the first request, and leaves it when the event loop ends.
        """
        return self._endpoint.host.entered()


def create_app(
    build_workflow: Callable[[], Workflow],
    *,
    environment: DurableExecutionEnvironment | str,
    owner: Owner | None,
    include_events: Iterable[type[WorkflowEvent]] = (),
    include_exception_details: bool = False,
    max_body_size: int = 10_000_000,
    keep_alive: float = 15,
    use_client_tools: bool = False,
    use_client_context: bool = False,
    allow_rewind: bool = False,
    state_scope: str | None = None,
) -> WorkflowApp:
    """An ASGI app that takes AG-UI requests at `/`. A thread is a session of `environment`, given as such or by URL.

    `owner` gives the user id for a request. It refuses by returning None (401), or by raising `PermissionError` (403)
    or an `HTTPException`. A plain function runs in a thread. With `owner=None` all callers share all threads.
    Events of the classes in `include_events` are also sent, as `CUSTOM` events. A stream that has been quiet for
    `keep_alive` seconds gets a comment.

    Each of the other options trusts the client with more. `use_client_tools` offers its tools to the agents' models,
    and `use_client_context` adds its context to their instructions. With `allow_rewind` it can have an earlier message
    answered anew. It reads and writes the workflow's state in the scope named `state_scope`.

    Raises `ConfigurationError`.
    """
    workflow = build_workflow() if callable(build_workflow) else None
    if not isinstance(workflow, Workflow):
        raise ConfigurationError(f"create_app takes a function that builds a Workflow, not {build_workflow!r}.")
    if owner is not None and not callable(owner):
        raise ConfigurationError("owner is a function from the request to a user id, or None for a single user.")
    if type(max_body_size) is not int or max_body_size < 1:
        raise ConfigurationError(f"max_body_size must be a number of bytes above 0, not {max_body_size!r}.")
    if not isinstance(keep_alive, int | float) or not 0 < keep_alive < math.inf:
        raise ConfigurationError(f"keep_alive must be a number of seconds above 0, not {keep_alive!r}.")
    kinds = tuple(include_events) if isinstance(include_events, Iterable) else (None,)
    included = tuple(each for each in kinds if isinstance(each, type) and issubclass(each, WorkflowEvent))
    if included != kinds:
        raise ConfigurationError("include_events is a list of subclasses of WorkflowEvent.")
    if state_scope is not None and not (isinstance(state_scope, str) and state_scope):
        raise ConfigurationError(f"state_scope is the name of a scope of shared state, not {state_scope!r}.")
    _check_ports(workflow)
    rights = ClientRights(
        use_client_tools=use_client_tools,
        use_client_context=use_client_context,
        allow_rewind=allow_rewind,
        state_scope=state_scope,
    )
    service = Service(workflow, included, include_exception_details, rights)
    opened = open_environment(environment, [build_workflow]) if isinstance(environment, str) else environment
    if not isinstance(opened, DurableExecutionEnvironment):
        raise ConfigurationError(
            "AG-UI needs a durable environment, such as sqlite:///runs.db. To keep nothing, use sqlite:///:memory:."
        )
    # These raise now what every request would raise.
    opened.get_workflow(service.name)
    if owner is not None:
        opened.for_owner("anyone")
    return WorkflowApp(_Endpoint(service, opened, host_of(opened), owner, max_body_size, keep_alive))


def _check_ports(workflow: Workflow) -> None:
    for id, port in workflow.reflect_ports().items():
        try:
            json_schema(payload_type(port.response_type))
        except JsonTypeError as error:
            raise ConfigurationError(f"No client could answer port {id!r}. {error}") from None


async def _identify(owner: Owner, request: Request) -> str:
    try:
        found = owner(request) if inspect.iscoroutinefunction(owner) else await anyio.to_thread.run_sync(owner, request)
        id = await found if inspect.isawaitable(found) else found
    except PermissionError:
        raise HTTPException(403, "You may not use this workflow.") from None
    if id is None or id == "":
        raise HTTPException(401, "Sign in to use this workflow.")
    if not isinstance(id, str):
        raise ConfigurationError(f"The owner function must return a string or None, not a {type(id).__name__}.")
    if len(id) > MAX_ID_LENGTH:
        raise HTTPException(403, f"A user id may have {MAX_ID_LENGTH} characters at most.")
    return id


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
