"""Keeps an HTTP client to the hosts that are allowed, and its replies to a size."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import anyio
import httpx2

from agent_workflows import ConfigurationError
from agent_workflows.declarative._errors import DeclarativeActionError

MAX_RESPONSE_BYTES = 4 * 2**20
TIMEOUT = 100.0

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HARMLESS = {"accept", "accept-encoding", "connection", "content-type", "idempotency-key", "user-agent"}
_ENTRY = re.compile(r"(\*\.)?([^\s/:*@?#\[\]]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


class _Host(NamedTuple):
    name: str
    port: int | None
    is_parent_domain: bool

    def allows(self, url: httpx2.URL) -> bool:
        name = _host_name(url)
        is_named = name.endswith(f".{self.name}") if self.is_parent_domain else name == self.name
        return is_named and self.port in (None, url.port or _DEFAULT_PORTS[url.scheme])


def _host(entry: str) -> _Host:
    try:
        if found := _ENTRY.fullmatch(entry):
            name = _host_name(httpx2.URL(f"http://{found[2]}"))
            return _Host(name, int(found[3]) if found[3] else None, bool(found[1]))
    except httpx2.InvalidURL:
        pass
    raise ConfigurationError(f"{entry!r} is not a host. Write 'example.com', 'example.com:8443' or '*.example.com'.")


def _host_name(url: httpx2.URL) -> str:
    return url.raw_host.decode("ascii").lower().removesuffix(".")


def shown_url(url: object) -> str:
    """Without the password and the query, which may hold a key."""
    return re.sub(r"//[^/]*@", "//", re.split("[?#]", str(url), maxsplit=1)[0])[:200]


class HostGuard:
    """Judges the very URL that the client is about to connect to, at every redirect, so no two parsers can disagree."""

    def __init__(
        self,
        allowed_hosts: Iterable[str],
        max_response_bytes: int,
        timeout: float,
        client_factory: Callable[[], httpx2.AsyncClient] | None,
    ) -> None:
        if isinstance(allowed_hosts, str):
            raise ConfigurationError("allowed_hosts is one string. Put even one host in a list.")
        if max_response_bytes < 1 or timeout <= 0:
            raise ConfigurationError("max_response_bytes and timeout must be above 0.")
        self._hosts = [_host(each) for each in allowed_hosts]
        self._max_bytes, self._timeout = max_response_bytes, timeout
        self._client_factory = client_factory or httpx2.AsyncClient

    @asynccontextmanager
    async def client(
        self, address: str, headers: Mapping[str, str], timeout: float | None = None
    ) -> AsyncIterator[httpx2.AsyncClient]:
        """A client for one action, so that sessions share no cookie. `headers` go to `address`'s origin only."""
        try:
            first = httpx2.URL(address)
        except httpx2.InvalidURL:
            raise DeclarativeActionError(f"{shown_url(address)!r} is not a URL.") from None
        self._check(first)
        refusals: list[DeclarativeActionError] = []

        async def before(request: httpx2.Request) -> None:
            self._check(request.url, redirected_from=first)
            if (request.url.scheme, request.url.netloc) != (first.scheme, first.netloc):
                for name in private:
                    request.headers.pop(name, None)

        async def after(response: httpx2.Response) -> None:
            self._bound(response, refusals)

        seconds = timeout or self._timeout
        try:
            async with self._client_factory() as client:
                client.headers.update(headers)
                private = {name for name in client.headers if name not in _HARMLESS}
                client.timeout = httpx2.Timeout(None)
                client.event_hooks["request"].append(before)
                client.event_hooks["response"].insert(0, after)
                with anyio.move_on_after(seconds) as deadline:
                    yield client
        except Exception as error:
            if refusals:  # The MCP client reports a reply that was cut off as a lost connection.
                raise refusals[0] from None
            if isinstance(error, httpx2.HTTPError):
                raise DeclarativeActionError(f"The request to {shown_url(first)} failed: {error!r}") from None
            raise
        if deadline.cancelled_caught:
            raise DeclarativeActionError(f"The request to {shown_url(first)} timed out after {seconds:g} seconds.")

    def _check(self, url: httpx2.URL, redirected_from: httpx2.URL | None = None) -> None:
        how = "" if redirected_from is None else f" The request to {shown_url(redirected_from)} was redirected there."
        if url.scheme not in _DEFAULT_PORTS or not url.raw_host:
            raise DeclarativeActionError(f"{shown_url(url)!r} is not an http or https URL.{how}")
        if not any(host.allows(url) for host in self._hosts):
            raise DeclarativeActionError(f"The host {url.netloc.decode()!r} is not among the allowed_hosts.{how}")

    def _bound(self, response: httpx2.Response, refusals: list[DeclarativeActionError]) -> None:
        """Every way to read a response goes through `aiter_bytes`, which gives it decompressed, in bounded pieces."""
        read: Any = response.aiter_bytes

        async def counted(chunk_size: int | None = None) -> AsyncGenerator[bytes]:
            size = 0
            async with aclosing(read(chunk_size)) as pieces:
                async for piece in pieces:
                    size += len(piece)
                    if size > self._max_bytes:
                        problem = f"is larger than max_response_bytes, {self._max_bytes:,}."
                        refusals.append(DeclarativeActionError(f"The reply of {shown_url(response.url)} {problem}"))
                        raise refusals[-1]
                    yield piece

        response.aiter_bytes = counted  # type: ignore[method-assign]
