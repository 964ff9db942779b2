"""Reads the Responses API's answers. Deltas show text early; the finished items are what counts."""

from collections import Counter
from typing import Any

from agent_workflows.agents._messages.contents import AIContent, FunctionCallContent, TextReasoningContent
from agent_workflows.agents._messages.messages import ChatFinishReason
from agent_workflows.agents._openai.answer import AnswerReader

_INCOMPLETE = {"max_output_tokens": ChatFinishReason.LENGTH, "content_filter": ChatFinishReason.CONTENT_FILTER}
_CALL_FIELDS = {"type", "id", "status", "call_id", "name", "arguments"}
_PARAGRAPH = "\n\n"


class ResponsesAnswerReader(AnswerReader):
    def __init__(self, service: str, *, wrapped: bool) -> None:
        super().__init__(service, wrapped=wrapped)
        self._finished_calls: list[FunctionCallContent] = []
        self._finished_items: Counter[str] = Counter()
        # Whether deltas have already shown the text of the item that is open.
        self._showed_text = self._showed_reasoning = False

    def _calls(self) -> list[FunctionCallContent]:
        return self._finished_calls

    def _read_event(self, event: Any) -> list[AIContent]:
        match event.get("type"):
            case "response.created":
                self._note_response(event["response"])
            case "response.output_text.delta":
                self._showed_text = True
                return self._say(event["delta"])
            case "response.reasoning_summary_part.added" if self._showed_reasoning:
                return [TextReasoningContent(_PARAGRAPH)]
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._showed_reasoning = True
                return [TextReasoningContent(event["delta"])]
            case "response.output_item.done":
                return self._read_item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                return self._read_whole({"status": kind.removeprefix("response."), **event["response"]})
            case "error":
                raise self._broken(f"The service reported an error: {event.get('message')}")
        return []

    def _note_response(self, response: Any) -> None:
        self._note_identity(response.get("id"), response.get("model"), response.get("created_at"))
        self._note_usage(response.get("usage"), "input", "output")

    def _read_whole(self, answer: Any) -> list[AIContent]:
        self._note_response(answer)
        status = answer.get("status") or ("completed" if answer["output"] is not None else None)
        contents: list[AIContent] = []
        # A stream's last event has every item again, not always under the same id. Some items come only there.
        listed: Counter[str] = Counter()
        for item in answer.get("output") or ():
            listed[item.get("type")] += 1
            if listed[item.get("type")] > self._finished_items[item.get("type")]:
                contents += self._read_item(item)
        reason = (answer.get("incomplete_details") or {}).get("reason")
        if status != "completed" and reason not in _INCOMPLETE:
            raise self._broken(f"The service stopped the answer: {answer.get('error') or reason or status}")
        self._finish_reason = _INCOMPLETE.get(reason or "", ChatFinishReason.STOP)
        return contents

    def _read_item(self, item: Any) -> list[AIContent]:
        self._finished_items[item.get("type")] += 1
        match item.get("type"):
            case "message":
                return self._read_message(item)
            case "reasoning":
                return [self._read_reasoning(item)]
            case "function_call":
                extras = {name: value for name, value in item.items() if name not in _CALL_FIELDS and value}
                call = FunctionCallContent(
                    item.get("call_id") or item.get("id") or "",
                    item["name"],
                    item.get("arguments"),
                    additional_properties=self._for_service(extras),
                )
                self._finished_calls.append(call)
        return []

    def _read_message(self, item: Any) -> list[AIContent]:
        shown, self._showed_text = self._showed_text, False
        if item.get("phase"):
            self._message_extras["phase"] = item["phase"]
        content = item.get("content") or []
        parts = [{"text": content}] if isinstance(content, str) else content
        self._refusal += "".join(part.get("refusal") or "" for part in parts)
        return [] if shown else self._say("".join(part.get("text") or "" for part in parts))

    def _read_reasoning(self, item: Any) -> TextReasoningContent:
        shown, self._showed_reasoning = self._showed_reasoning, False
        summary, content = item.get("summary") or [], item.get("content") or []
        text = "" if shown else _PARAGRAPH.join(part.get("text") or "" for part in summary or content)
        encrypted = item.get("encrypted_content") or None
        # A summary alone is of no use to the model. Servers of open models give, and take back, the reasoning itself.
        kept = {"summary": summary, **({"content": content} if content else {})} if encrypted or content else {}
        return TextReasoningContent(text, encrypted, additional_properties=self._for_service(kept))
