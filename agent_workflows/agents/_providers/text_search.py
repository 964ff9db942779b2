"""Retrieval-augmented generation over any search function."""

import enum
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Annotated, ClassVar, TypeAlias

import anyio.to_thread
import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole, Messages
from agent_workflows.agents._providers.base import InvokedContext, MessageFilter, MessagesInvokingContext
from agent_workflows.agents._providers.context import AIContext, InvokingContext, MessageAIContextProvider
from agent_workflows.agents._providers.state import ProviderSessionState
from agent_workflows.agents._tools.functions import AIFunctionFactory

_logger = logging.getLogger("agent_workflows.agents")


@attrs.define(kw_only=True)
class TextSearchResult:
    """A passage that a search found. The model does not see `raw_representation`."""

    source_name: str | None = None
    source_link: str | None = None
    text: str | None = None
    raw_representation: object = None


class TextSearchBehavior(enum.Enum):
    """Whether each run begins with a search, or the model gets a tool to search with."""

    BEFORE_AI_INVOKE = "before_ai_invoke"
    ON_DEMAND_FUNCTION_CALLING = "on_demand_function_calling"


_Behavior: TypeAlias = TextSearchBehavior
_Search: TypeAlias = Callable[[str], Iterable[TextSearchResult] | Awaitable[Iterable[TextSearchResult]]]


@attrs.define(kw_only=True)
class TextSearchProviderOptions:
    """The last `recent_message_memory_limit` messages of `recent_message_roles_included` join the query.

    `context_formatter(results)` replaces the whole text that the model gets, the two prompts included.
    """

    TextSearchBehavior: ClassVar[type[_Behavior]] = _Behavior

    search_time: _Behavior = _Behavior.BEFORE_AI_INVOKE
    function_tool_name: str = "Search"
    function_tool_description: str = "Find passages that help to answer the user."
    context_prompt: str = "These passages were found for the user's message. Use them where they help."
    citations_prompt: str = "Name the source of each passage that you use, with its link if it has one."
    context_formatter: Callable[[list[TextSearchResult]], str] | None = None
    recent_message_memory_limit: int = 0
    recent_message_roles_included: Sequence[ChatRole] = (ChatRole.USER,)
    state_key: str | None = None
    search_input_message_filter: MessageFilter | None = None
    storage_input_request_message_filter: MessageFilter | None = None
    storage_input_response_message_filter: MessageFilter | None = None


class TextSearchProvider(MessageAIContextProvider):
    """Shows the model what `search(query)` finds. A plain function runs in a thread.

    A search that fails before a run is logged, and the run goes on without it.
    Raises `ConfigurationError` for a bad option.
    """

    TextSearchResult: TypeAlias = TextSearchResult

    def __init__(self, search: _Search, options: TextSearchProviderOptions | None = None) -> None:
        options = attrs.evolve(options or TextSearchProviderOptions())
        if not callable(search) or options.recent_message_memory_limit < 0:
            raise ConfigurationError("Give a search function, and a recent_message_memory_limit of 0 or more.")
        super().__init__(
            options.search_input_message_filter,
            options.storage_input_request_message_filter,
            options.storage_input_response_message_filter,
        )
        self._search, self._options = search, options
        self._recent = ProviderSessionState(list[str], lambda _: [], options.state_key or type(self).__name__)
        self._tool = AIFunctionFactory.create(self._find, options.function_tool_name, options.function_tool_description)
        self.state_keys = [self._recent.state_key]

    async def provide_ai_context(self, context: InvokingContext) -> AIContext:
        """The passages, or the tool that finds them."""
        if self._options.search_time is TextSearchBehavior.ON_DEMAND_FUNCTION_CALLING:
            return AIContext(tools=[self._tool])
        return await super().provide_ai_context(context)

    async def provide_messages(self, context: MessagesInvokingContext) -> Messages:
        """One message with the passages. A run that brings no text, such as an approval, makes no search."""
        if not (texts := _texts(context.request_messages)):
            return []
        query = "\n".join([*self._recent.get_or_initialize_state(context.session), *texts])
        try:
            results = await self._results(query)
        except Exception:
            _logger.warning("The search for %r failed, so it runs without passages.", context.agent, exc_info=True)
            return []
        return [ChatMessage(ChatRole.USER, self._format(results))] if results else []

    async def store_ai_context(self, context: InvokedContext) -> None:
        """Remember the recent messages."""
        if limit := self._options.recent_message_memory_limit:
            roles = self._options.recent_message_roles_included
            said = _texts(each for each in context.request_messages + context.response_messages if each.role in roles)
            recent = self._recent.get_or_initialize_state(context.session)
            self._recent.save_state(context.session, (recent + said)[-limit:])

    async def _find(self, user_question: Annotated[str, "What to search for"]) -> str:
        results = await self._results(user_question)
        return self._format(results) if results else "Nothing was found."

    async def _results(self, query: str) -> list[TextSearchResult]:
        search = self._search
        found = search(query) if inspect.iscoroutinefunction(search) else await anyio.to_thread.run_sync(search, query)
        return list(await found if inspect.isawaitable(found) else found)

    def _format(self, results: list[TextSearchResult]) -> str:
        if self._options.context_formatter is not None:
            return self._options.context_formatter(results)
        passages = []
        for result in results:
            parts = {"Source": result.source_name, "Link": result.source_link, "Passage": result.text}
            passages.append("\n".join(f"{label}: {text}" for label, text in parts.items() if text))
        return "\n\n".join([self._options.context_prompt, *passages, self._options.citations_prompt])


def _texts(messages: Iterable[ChatMessage]) -> list[str]:
    return [text for message in messages if (text := message.text).strip()]
