"""How a traced agent learns of the model calls beneath it, without the tool loop importing OpenTelemetry."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import ChatMessage, ChatResponseUpdate

if TYPE_CHECKING:
    from agent_workflows.agents._chat.client import ChatClient

Updates: TypeAlias = AsyncIterator[ChatResponseUpdate]
ModelCallObserver: TypeAlias = Callable[["ChatClient", Sequence[ChatMessage], ChatOptions, Updates], Updates]

model_call_observer: ContextVar[ModelCallObserver | None] = ContextVar("model_call_observer", default=None)


def observe_model_call(
    client: "ChatClient", prompt: Sequence[ChatMessage], options: ChatOptions, updates: Updates
) -> Updates:
    observer = model_call_observer.get()
    return updates if observer is None else observer(client, prompt, options, updates)
