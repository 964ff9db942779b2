"""Where an MCP server is. A transport only describes: it can be connected to any number of times."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, TextIO, cast
from urllib.parse import urlsplit

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agent_workflows._errors import ConfigurationError
from agent_workflows._secret import SecretString


class StdioClientTransport:
    """A server that runs as a child process. `name` is for messages, and defaults to the command's.

    The child inherits only a few variables, such as `PATH` and `HOME`, and gets `environment_variables` too.

    Raises:
        ConfigurationError: `arguments` is one string.
    """

    def __init__(
        self,
        *,
        command: str | os.PathLike[str],
        arguments: Iterable[str | os.PathLike[str]] = (),
        name: str | None = None,
        environment_variables: Mapping[str, str | SecretString] | None = None,
    ) -> None:
        if isinstance(arguments, str):
            raise ConfigurationError("arguments is a list with one string for each argument. No shell splits them.")
        self.name = name or os.path.basename(command)
        self._command = os.fspath(command)
        self._arguments = [os.fspath(argument) for argument in arguments]
        self._variables = {
            variable: value if isinstance(value, SecretString) else SecretString(value)
            for variable, value in (environment_variables or {}).items()
        }

    def __repr__(self) -> str:
        return f"<StdioClientTransport {self.name}>"

    def _open(self) -> AbstractAsyncContextManager[Any]:
        variables = {variable: value.get_secret_value() for variable, value in self._variables.items()}
        parameters = StdioServerParameters(command=self._command, args=self._arguments, env=variables)
        # A child needs a real file, and a notebook or a test runner may have replaced sys.stderr.
        return stdio_client(parameters, cast(TextIO, sys.__stderr__))


class HttpClientTransport:
    """A server that speaks Streamable HTTP. `name` is for messages, and defaults to the host.

    For headers, authentication or timeouts, pass your own `httpx2.AsyncClient`, and close it yourself.

    Raises:
        ConfigurationError: `endpoint` is not an HTTP URL, or `http_client` is of another library.
    """

    def __init__(
        self, *, endpoint: str, name: str | None = None, http_client: httpx2.AsyncClient | None = None
    ) -> None:
        if not endpoint.lower().startswith(("http://", "https://")):
            raise ConfigurationError("An MCP server's endpoint must start with http:// or https://.")
        if not isinstance(http_client, httpx2.AsyncClient | None):
            raise ConfigurationError("http_client must be an httpx2.AsyncClient, as the MCP SDK uses httpx2.")
        self.name = name or urlsplit(endpoint).netloc.rpartition("@")[2]
        self._endpoint = endpoint
        self._http_client = http_client

    def __repr__(self) -> str:
        return f"<HttpClientTransport {self.name}>"

    def _open(self) -> AbstractAsyncContextManager[Any]:
        # Sessions share a connection, so one request's network error must not end the others.
        return streamable_http_client(self._endpoint, http_client=self._http_client, keep_open_on_network_error=True)


ClientTransport = StdioClientTransport | HttpClientTransport
