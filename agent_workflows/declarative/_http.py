"""How an HttpRequestAction reaches the network."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import quote, urlencode

import attrs
import httpx2

from agent_workflows.declarative._hosts import MAX_RESPONSE_BYTES, TIMEOUT, HostGuard


@attrs.frozen
class HttpRequestInfo:
    """A request, with its formulas evaluated. `idempotency_key` is the same when the action is tried again."""

    method: str = "GET"
    url: str = ""
    headers: Mapping[str, str] | None = attrs.field(default=None, repr=False)
    body_content_type: str | None = None
    body: str | None = None
    timeout: datetime.timedelta | None = None
    query_parameters: Mapping[str, str] | None = None
    connection_name: str | None = None
    idempotency_key: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class HttpRequestResult:
    """A reply. Unless it is given, `is_success_status_code` says whether the status is 2xx."""

    status_code: int
    is_success_status_code: bool = attrs.field(
        default=attrs.Factory(lambda self: 200 <= self.status_code < 300, takes_self=True)
    )
    body: str | None = None
    headers: Mapping[str, Sequence[str]] | None = None


class HttpRequestHandler(ABC):
    """Sends the requests of `HttpRequestAction`."""

    @abstractmethod
    async def send(self, request: HttpRequestInfo) -> HttpRequestResult:
        """Return the reply, whatever its status. An exception fails the action."""


class DefaultHttpRequestHandler(HttpRequestHandler):
    """Sends requests to `allowed_hosts` only, and follows redirects only to them.

    A host is `example.com` on any port, `example.com:8443`, or `*.example.com`. `timeout` is in seconds, for the whole
    of an action that sets none. `client_factory` makes a client for each action, say with a proxy or a certificate.

    Raises:
        ConfigurationError: a host or a limit is not valid.
    """

    def __init__(
        self,
        allowed_hosts: Iterable[str],
        *,
        max_response_bytes: int = MAX_RESPONSE_BYTES,
        timeout: float = TIMEOUT,
        client_factory: Callable[[], httpx2.AsyncClient] | None = None,
    ) -> None:
        self._guard = HostGuard(allowed_hosts, max_response_bytes, timeout, client_factory)

    async def send(self, request: HttpRequestInfo) -> HttpRequestResult:
        """Raises `DeclarativeActionError` if the host is not allowed, or the reply is too large, late or missing."""
        headers = httpx2.Headers(request.headers)
        if request.idempotency_key:
            headers.setdefault("Idempotency-Key", request.idempotency_key)
        if request.body is not None:
            headers.setdefault("Content-Type", request.body_content_type or "text/plain; charset=utf-8")
        timeout = request.timeout.total_seconds() if request.timeout else None
        async with self._guard.client(request.url, headers, timeout) as client:
            url = httpx2.URL(request.url)
            if request.query_parameters:
                added = urlencode(request.query_parameters, quote_via=quote).encode()
                url = url.copy_with(query=b"&".join(filter(None, [url.query, added])))
            response = await client.request(request.method, url, content=request.body, follow_redirects=True)
        # Under the names as the server wrote them, which is how a formula must spell them.
        names = {name.decode("latin-1").lower(): name.decode("latin-1") for name, _ in response.headers.raw}
        received = {name: response.headers.get_list(name) for name in names.values()}
        return HttpRequestResult(response.status_code, response.is_success, response.text, received)
