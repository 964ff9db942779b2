"""Chat clients for OpenAI and the servers that speak its APIs. Needs the `openai` extra."""

from collections.abc import Iterable
from typing import Any

from agent_workflows._extras import needs_extra
from agent_workflows._secret import SecretString

with needs_extra("openai"):
    import openai

from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import ChatMessage
from agent_workflows.agents._openai.chat_answer import ChatAnswerReader
from agent_workflows.agents._openai.chat_request import ChatRequestWriter
from agent_workflows.agents._openai.client import OpenAIClientBase
from agent_workflows.agents._openai.responses_answer import ResponsesAnswerReader
from agent_workflows.agents._openai.responses_request import ResponsesRequestWriter

__all__ = ["OpenAIChatClient", "OpenAIResponsesChatClient"]


class OpenAIChatClient(OpenAIClientBase):
    """Calls the Chat Completions API through the official SDK.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server of your own needs no key.
    A 429, a 5xx and a failed connection are retried `max_retries` times (2 unless given). An answer that has begun
    is not: if it is cut short, filtered or reaches the length limit, the call raises `IncompleteResponseError`.

    Clients share their event loop's connections, which close with it, so there is nothing to close. For Azure, pass
    your own `openai.AsyncOpenAI` or `openai.AsyncAzureOpenAI` as `client`, and close it yourself.

    Where a server differs from OpenAI: `send_author_names=False` leaves out messages' `name`,
    `send_stream_options=False` does not ask a stream for its usage, `use_max_tokens=True` sends the length limit as
    `max_tokens`, `use_short_call_ids=True` sends call ids as nine letters and digits, and `reuse_connections=False`
    opens a connection for each call.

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
        reuse_connections: bool = True,
        send_author_names: bool = True,
        send_stream_options: bool = True,
        use_max_tokens: bool = False,
        use_short_call_ids: bool = False,
    ) -> None:
        super().__init__(model, base_url, api_key, timeout, max_retries, client, reuse_connections)
        self._writer = ChatRequestWriter(
            service=f"chat@{self._host}",
            send_author_names=send_author_names,
            send_stream_options=send_stream_options,
            use_max_tokens=use_max_tokens,
            use_short_call_ids=use_short_call_ids,
        )

    def _write(self, model: str, messages: Iterable[ChatMessage], options: ChatOptions, stream: bool) -> dict[str, Any]:
        return self._writer.write(model, messages, options, stream)

    def _endpoint(self, sdk: openai.AsyncOpenAI) -> Any:
        return sdk.chat.completions

    def _reader(self, wrapped: bool) -> ChatAnswerReader:
        return ChatAnswerReader(self._writer.service, wrapped=wrapped)


class OpenAIResponsesChatClient(OpenAIClientBase):
    """Calls the Responses API. It connects, retries and raises as `OpenAIChatClient` does.

    It always sends `store=false` and the whole history, with the model's encrypted reasoning, so a session or a
    checkpoint holds all of the conversation. `include_encrypted_reasoning=False` is for a model that refuses to be
    asked for that.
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
        reuse_connections: bool = True,
        include_encrypted_reasoning: bool = True,
    ) -> None:
        super().__init__(model, base_url, api_key, timeout, max_retries, client, reuse_connections)
        self._writer = ResponsesRequestWriter(
            service=f"responses@{self._host}", include_encrypted_reasoning=include_encrypted_reasoning
        )

    def _write(self, model: str, messages: Iterable[ChatMessage], options: ChatOptions, stream: bool) -> dict[str, Any]:
        return self._writer.write(model, messages, options, stream)

    def _endpoint(self, sdk: openai.AsyncOpenAI) -> Any:
        return sdk.responses

    def _reader(self, wrapped: bool) -> ResponsesAnswerReader:
        return ResponsesAnswerReader(self._writer.service, wrapped=wrapped)
