"""What the clients of both APIs share: settings, one call, and errors that never hold the key."""

import os
import re
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import openai

from agent_workflows._errors import ConfigurationError
from agent_workflows._json_values import JsonValueError, parse_json
from agent_workflows._secret import MASK, SecretString
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.metadata import ChatClientMetadata
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._chat.prompt import with_attachments_shown
from agent_workflows.agents._errors import ChatClientError, IncompleteResponseError
from agent_workflows.agents._messages.messages import (
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    Messages,
    as_messages,
)
from agent_workflows.agents._messages.streams import Stream
from agent_workflows.agents._openai.answer import AnswerReader
from agent_workflows.agents._openai.http import server_sent_events, shared_http_client
from agent_workflows.agents._openai.schemas import is_wrapped

T = TypeVar("T")

_NO_KEY = "no-key-given"
_OPENAI = "https://api.openai.com/v1"


class OpenAIClientBase(ChatClient):
    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key: str | SecretString | None,
        timeout: float | None,
        max_retries: int | None,
        client: openai.AsyncOpenAI | None,
        reuse_connections: bool,
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ConfigurationError("The first argument is the model's name. Pass an SDK client as client=.")
        self.model = model
        self._given = client
        self._own: tuple[object, openai.AsyncOpenAI] | None = None
        self._headers = {} if reuse_connections else {"Connection": "close"}
        settings = {"base_url": base_url, "timeout": timeout, "max_retries": max_retries}
        self._settings: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        if client is None:
            if base_url is None:
                base_url = os.environ.get("OPENAI_BASE_URL") or None
            if base_url is not None and not base_url.startswith(("http://", "https://")):
                raise ConfigurationError("base_url must start with http:// or https://.")
            self._key = _checked_key(api_key, required=base_url is None)
            self._settings["base_url"] = base_url or _OPENAI
        elif not isinstance(client, openai.AsyncOpenAI):
            raise ConfigurationError("client must be an openai.AsyncOpenAI or openai.AsyncAzureOpenAI.")
        elif self._settings or api_key is not None:
            raise ConfigurationError("Set base_url, api_key, timeout and max_retries on the client that you pass.")
        address = urlsplit(str(client.base_url) if client else self._settings["base_url"])
        self._host = address.netloc.rpartition("@")[2].lower()
        provider = "azure.ai.openai" if isinstance(client, openai.AsyncAzureOpenAI) else "openai"
        self._metadata = ChatClientMetadata(provider, f"{address.scheme}://{self._host}", model)

    @abstractmethod
    def _write(
        self, model: str, messages: Iterable[ChatMessage], options: ChatOptions, stream: bool
    ) -> dict[str, Any]: ...

    @abstractmethod
    def _endpoint(self, sdk: openai.AsyncOpenAI) -> Any: ...

    @abstractmethod
    def _reader(self, wrapped: bool) -> AnswerReader: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    def get_service(self, service_type: type[T]) -> T | None:
        """This client, or its `ChatClientMetadata`."""
        return next((each for each in (self, self._metadata) if isinstance(each, service_type)), None)

    async def get_response(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        async with Stream(self._call(messages, options or ChatOptions(), stream=False)) as updates:
            return ChatResponse.from_updates([update async for update in updates])

    def get_streaming_response(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        return Stream(self._call(messages, options or ChatOptions(), stream=True))

    async def _sdk(self) -> openai.AsyncOpenAI:
        if self._given is not None:
            return self._given
        pool, own = await shared_http_client(), self._own
        if own is None or own[0] is not pool:
            sdk = openai.AsyncOpenAI(api_key=self._key.get_secret_value(), http_client=pool, **self._settings)
            own = self._own = (pool, sdk)
        return own[1]

    async def _call(
        self, messages: Messages, options: ChatOptions, *, stream: bool
    ) -> AsyncIterator[ChatResponseUpdate]:
        model = options.model_id or self.model
        body = self._write(model, with_attachments_shown(as_messages(messages)), options, stream)
        sdk, reader, response = await self._sdk(), self._reader(is_wrapped(options.response_format)), None
        try:
            # The SDK's own stream leaves generators unclosed on trio, and takes a cut stream for a whole one.
            request = self._endpoint(sdk).with_streaming_response.create(**body, extra_headers=self._headers)
            response = await request.__aenter__()
            http = response.http_response
            if "text/event-stream" in http.headers.get("content-type", ""):
                async with Stream(server_sent_events(http.aiter_bytes())) as events:
                    async for event in events:
                        if update := reader.read(parse_json(event), whole=False):
                            yield update
                yield reader.finish()
            else:
                update = reader.read(parse_json(await http.aread()), whole=True)
                last = reader.finish()  # Raises before the text of a partial answer goes out.
                if update:
                    yield update
                yield last
        except Exception as error:
            failure = _explain(error, sdk, model, reader.text, began=response is not None)
        else:
            return
        finally:
            if response is not None:
                with anyio.CancelScope(shield=True):
                    await response.close()
        # Raised out here to have no __context__: the SDK's exceptions hold the request, and with it the key.
        raise failure


def _checked_key(api_key: str | SecretString | None, *, required: bool) -> SecretString:
    if api_key is None:
        api_key = os.environ.get("OPENAI_API_KEY", "")
    key = (api_key.get_secret_value() if isinstance(api_key, SecretString) else api_key).strip()
    if required and not key:
        raise ConfigurationError("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own.")
    if not re.fullmatch(r"[ -~]*", key):  # The HTTP library would quote such a header in its error.
        raise ConfigurationError("The API key holds a line break or a character that is not ASCII.")
    return SecretString(key or _NO_KEY)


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
