"""What the readers of both APIs share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from agent_workflows.agents._errors import ChatClientError, IncompleteResponseError
from agent_workflows.agents._messages.contents import (
    AIContent,
    FunctionCallContent,
    TextContent,
    UsageContent,
    UsageDetails,
)
from agent_workflows.agents._messages.messages import ChatFinishReason, ChatResponseUpdate, ChatRole, require_whole
from agent_workflows.agents._openai.schemas import unwrap


class AnswerReader(ABC):
    """Reads one answer, whole or as events. Tool calls are held back until the answer is known to be complete.

    What the service wants back is kept in `additional_properties` under `service`, so no other service is sent it.
    """

    def __init__(self, service: str, *, wrapped: bool) -> None:
        self._service, self._wrapped = service, wrapped
        self._text: list[str] = []
        self._refusal = ""
        self._finish_reason: ChatFinishReason | None = None
        self._usage: UsageDetails | None = None
        self._message_extras: dict[str, Any] = {}
        self._id: str | None = None
        self._model: str | None = None
        self._created_at: datetime | None = None

    @abstractmethod
    def _read_event(self, event: Any) -> list[AIContent]: ...

    @abstractmethod
    def _read_whole(self, answer: Any) -> list[AIContent]: ...

    @abstractmethod
    def _calls(self) -> list[FunctionCallContent]: ...

    @property
    def text(self) -> str:
        return "".join(self._text)

    def read(self, data: Any, *, whole: bool) -> ChatResponseUpdate | None:
        try:
            if error := data.get("error"):
                raise self._broken(f"The service reported an error: {error}")
            contents = self._read_whole(data) if whole else self._read_event(data)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ChatClientError("The service's answer is not in this API's form. Check base_url.") from None
        return self._update(contents) if contents else None

    def finish(self) -> ChatResponseUpdate:
        if self._finish_reason is None:
            raise self._broken("The answer ended before the model had finished. Try again.")
        if self._refusal:
            raise ChatClientError(f"The model refused: {self._refusal}")
        require_whole(self._finish_reason, self.text)
        text = [TextContent(unwrap(self.text))] if self._wrapped and self.text else []
        calls = self._calls()
        return self._update(
            [*text, *calls, *([UsageContent(self._usage)] if self._usage else [])],
            finish_reason=ChatFinishReason.TOOL_CALLS if calls else self._finish_reason,
            additional_properties=self._for_service(self._message_extras),
        )

    def _say(self, text: str) -> list[AIContent]:
        content = TextContent(text)
        self._text.append(text)
        return [content] if text and not self._wrapped else []

    def _broken(self, problem: str) -> IncompleteResponseError:
        return IncompleteResponseError(problem, self.text)

    def _for_service(self, extras: Mapping[str, Any]) -> dict[str, Any] | None:
        return {self._service: extras} if extras else None

    def _note_identity(self, id: object, model: object, created: Any) -> None:
        self._id = self._id or (str(id) if id else None)
        self._model = self._model or (str(model) if model else None)
        if self._created_at is None and created:
            with suppress(TypeError, ValueError, OverflowError, OSError):
                seconds = float(created)
                # Some servers count in milliseconds. As seconds, this would be after the year 5000.
                self._created_at = datetime.fromtimestamp(seconds / 1000 if seconds > 1e11 else seconds, UTC)

    def _note_usage(self, usage: Any, input_name: str, output_name: str) -> None:
        if not usage or not isinstance(usage, dict):
            return
        details = {
            f"{side}.{name}": count
            for side, prefix in (("input", input_name), ("output", output_name))
            if isinstance(counts := usage.get(f"{prefix}_tokens_details"), dict)
            for name, value in counts.items()
            if (count := _count(value))
        }
        totals = (_count(usage.get(f"{name}_tokens")) for name in (input_name, output_name, "total"))
        self._usage = UsageDetails(*totals, additional_counts=details)  # Some servers repeat a running total.

    def _update(self, contents: list[AIContent], **last: Any) -> ChatResponseUpdate:
        return ChatResponseUpdate(
            ChatRole.ASSISTANT,
            contents,
            response_id=self._id,
            message_id=self._id,
            created_at=self._created_at,
            model_id=self._model,
            **last,
        )


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) else None
