"""A chat client for OpenAI and the servers that speak its API. Needs the `openai` extra."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio

from agent_workflows._errors import ConfigurationError
from agent_workflows._extras import needs_extra
from agent_workflows._secret import MASK, SecretString

with needs_extra("openai"):
    import openai

from agent_workflows._json_values import JsonValueError, parse_json
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._errors import ChatClientError, IncompleteResponseError
from agent_workflows.agents._messages.messages import ChatResponse, ChatResponseUpdate, Messages, as_messages
from agent_workflows.agents._messages.streams import Stream, running_trio
from agent_workflows.agents._openai.chat_format import AnswerReader, request_body

__all__ = ["OpenAIChatClient"]

_NO_KEY = "no-key-given"
_MAX_EVENT_BYTES = 16 * 2**20


class OpenAIChatClient(ChatClient):
    """Calls the Chat Completions API through the official SDK.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of your own needs no key.
    A 429, a 5xx and a failed connection are retried `max_retries` times (2 unless given). An answer that has begun
    is not: if it is cut short, filtered or reaches the length limit, the call raises `IncompleteResponseError`.

    Each call has its own connection, so there is nothing to close. For Azure, or to pool connections, pass your own
    `openai.AsyncOpenAI` or `openai.AsyncAzureOpenAI` as `client`, and close it yourself.

    Raises:
        ConfigurationError: there is neither a key nor a base URL, the key is malformed, or `client` comes with
            settings of its own.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | SecretString | None = None,
        timeout: float | None = None,
        max_retries: int | None = None,
        client: openai.AsyncOpenAI | None = None,
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ConfigurationError("The first argument is the model's name. Pass an SDK client as client=.")
        self.model = model
        self._given = client
        self._own: dict[object, openai.AsyncOpenAI] = {}
        settings = {"base_url": base_url, "timeout": timeout, "max_retries": max_retries}
        self._settings: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        if client is not None:
            if not isinstance(client, openai.AsyncOpenAI):
                raise ConfigurationError("client must be an openai.AsyncOpenAI or openai.AsyncAzureOpenAI.")
            if self._settings or api_key is not None:
                raise ConfigurationError("Set base_url, api_key, timeout and max_retries on the client that you pass.")
            return
        if base_url is None:
            base_url = self._settings["base_url"] = os.environ.get("OPENAI_BASE_URL") or None
        if base_url is not None and not base_url.startswith(("http://", "https://")):
            raise ConfigurationError("base_url must start with http:// or https://.")
        if api_key is None:
            api_key = os.environ.get("OPENAI_API_KEY", "")
        key = (api_key.get_secret_value() if isinstance(api_key, SecretString) else api_key).strip()
        if not key and base_url is None:
            raise ConfigurationError("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own.")
        if not re.fullmatch(r"[ -~]*", key):  # The HTTP library would quote such a header in its error.
            raise ConfigurationError("The API key holds a line break or a character that is not ASCII.")
        self._key = SecretString(key or _NO_KEY)

    def __repr__(self) -> str:
        return f"OpenAIChatClient({self.model!r})"

    async def get_response(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        async with Stream(self._call(messages, options, stream=False)) as updates:
            return ChatResponse.from_updates([update async for update in updates])

    def get_streaming_response(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        return Stream(self._call(messages, options, stream=True))

    def _sdk(self) -> openai.AsyncOpenAI:
        if self._given is not None:
            return self._given
        # An HTTP client keeps to the kind of event loop that first used it.
        backend = anyio.get_cancelled_exc_class()
        if backend not in self._own:
            self._own[backend] = openai.AsyncOpenAI(
                api_key=self._key.get_secret_value(), default_headers={"Connection": "close"}, **self._settings
            )
        return self._own[backend]

    async def _call(
        self, messages: Messages, options: ChatOptions | None, *, stream: bool
    ) -> AsyncIterator[ChatResponseUpdate]:
        body = request_body(self.model, as_messages(messages), options or ChatOptions())
        if stream:
            body.update(stream=True, stream_options={"include_usage": True})
        sdk, reader, response = self._sdk(), AnswerReader(), None
        try:
            # The SDK's own stream leaves generators unclosed on trio, and takes a cut stream for a whole one.
            response = await sdk.chat.completions.with_streaming_response.create(**body).__aenter__()
            http = response.http_response
            if "text/event-stream" in http.headers.get("content-type", ""):
                async with Stream(_events(http.aiter_bytes())) as events:
                    async for event in events:
                        if update := reader.read(parse_json(event)):
                            yield update
            elif update := reader.read(parse_json(await http.aread())):
                reader.finish()  # Raises before the text of a partial answer goes out.
                yield update
            yield reader.finish()
        except Exception as error:
            failure = _explain(error, sdk, body["model"], reader.text, began=response is not None)
        else:
            return
        finally:
            if response is not None:
                with anyio.CancelScope(shield=True):
                    await response.close()
        # Raised out here to have no __context__: the SDK's exceptions hold the request, and with it the key.
        raise failure


async def _events(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of each server-sent event."""
    rest, data, size = b"", [], 0
    try:
        async for block in blocks:
            *lines, rest = (rest + block).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:].strip())
                    size += len(line)
                elif not line.strip():
                    event, data, size = b"\n".join(data), [], 0
                    if event == b"[DONE]":
                        return
                    if event:
                        yield event
            if size + len(rest) > _MAX_EVENT_BYTES:
                raise ChatClientError(f"The service sent an event of more than {_MAX_EVENT_BYTES} bytes.")
    finally:
        await _unwind(blocks)


async def _unwind(blocks: AsyncIterator[bytes]) -> None:
    # Closing the HTTP library's iterator drops the generators inside it, which trio warns about.
    # A cancelled read unwinds them all, from the socket outwards.
    if running_trio():
        with anyio.CancelScope(shield=True) as scope, suppress(Exception):
            scope.cancel()
            async for _ in blocks:
                pass
    await Stream(blocks).aclose()


def _explain(error: Exception, sdk: openai.AsyncOpenAI, model: str, text: str, *, began: bool) -> ChatClientError:
    def tell(problem: str) -> str:
        # Services quote a key that they refuse.
        for secret in (sdk.api_key, sdk.api_key.strip(), sdk.base_url.password):
            problem = problem.replace(secret, MASK) if secret else problem
        return f"Model {model!r} at {sdk.base_url.netloc.decode()}: {problem[:1000]}"

    if isinstance(error, IncompleteResponseError):
        return IncompleteResponseError(tell(str(error)), text)
    if isinstance(error, ChatClientError):
        return ChatClientError(tell(str(error)))
    if isinstance(error, openai.APIStatusError):
        detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        return ChatClientError(tell(f"The service answered {error.status_code}: {detail}"), error.status_code)
    if isinstance(error, JsonValueError):
        return IncompleteResponseError(tell(f"The answer cannot be read: {error.problem}. Check base_url."), text)
    if began:
        return IncompleteResponseError(tell(f"The answer broke off ({type(error).__name__}). Try again."), text)
    if isinstance(error, openai.APIConnectionError):
        return ChatClientError(tell(f"{error} Check base_url, and that the server is running."))
    return ChatClientError(tell(f"The request could not be made: {type(error).__name__}: {error}"))
