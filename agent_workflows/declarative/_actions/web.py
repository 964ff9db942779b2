"""HttpRequestAction, and the headers that it has in common with InvokeMcpTool."""

import datetime
import re
from collections.abc import Mapping

from agent_workflows._formulas import to_json
from agent_workflows.agents import ChatMessage, ChatRole
from agent_workflows.declarative._actions.base import Action
from agent_workflows.declarative._errors import DeclarativeActionError
from agent_workflows.declarative._fields import Field, Fields
from agent_workflows.declarative._hosts import shown_url
from agent_workflows.declarative._http import HttpRequestInfo
from agent_workflows.declarative._messages import json_or_text
from agent_workflows.declarative._visit import Visit

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_BODY_SHOWN = 256


def read_headers(fields: Fields) -> dict[str, Field[str]]:
    section = fields.section("headers")
    for name in section.names():
        if not _TOKEN.fullmatch(name):
            section.report(name, f"{name!r:.80} cannot be the name of a header.")
    return {name: section.text(name) for name in section.names()}


async def header_values(visit: Visit, headers: Mapping[str, Field[str]]) -> dict[str, str] | None:
    values = {name: value.strip() for name, value in (await visit.get_all(headers)).items() if value.strip()}
    for name, value in values.items():
        if not (value.isascii() and value.isprintable()):
            raise DeclarativeActionError(f"The header {name!r} holds a line break, or a character outside ASCII.")
    return values or None


class HttpRequestAction(Action):
    def read(self, fields: Fields) -> None:
        self.url = fields.text("url", ...)
        self.method = fields.text("method", "GET")
        self.headers = read_headers(fields)
        parameters = fields.section("queryParameters")
        self.parameters = {name: parameters.text(name) for name in parameters.names()}
        self.body_kind, body = fields.variant("body", ("JsonRequestContent", "RawRequestContent", "NoRequestContent"))
        if self.body_kind == "JsonRequestContent":
            self.json = body.value("content", required=True)
        elif self.body_kind == "RawRequestContent":
            self.raw, self.raw_type = body.text("content"), body.text("contentType")
        self.timeout = fields.count("requestTimeoutInMilliseconds", 0)
        self.connection_name = fields.section("connection").text("name")
        self.response = fields.optional_variable("response")
        self.response_headers = fields.optional_variable("responseHeaders")
        self.conversation_id = fields.text("conversationId")
        if self.settings.http_request_handler is None:
            fields.lacks("http_request_handler")

    async def run(self, visit: Visit) -> None:
        if self.settings.http_request_handler is None:
            raise DeclarativeActionError("The workflow was built without an http_request_handler.")
        request, conversation_id = await self._request(visit), await visit.get(self.conversation_id)
        result = await self.settings.http_request_handler.send(request)
        if not result.is_success_status_code:
            # Masked before it is cut, or the start of a secret would be left.
            body = " ".join(self.settings.masked_error(result.body or "")[:_BODY_SHOWN].split())
            raise DeclarativeActionError(
                f"{request.method} {shown_url(request.url)} failed with status {result.status_code}. {body}".strip()
            )
        masked = self.settings.masked_reply
        body = masked(result.body or "")
        if self.response:
            await visit.assign(self.response, json_or_text(body))
        headers = {name: [each] if isinstance(each, str) else each for name, each in (result.headers or {}).items()}
        await visit.assign(self.response_headers, {name: masked(",".join(headers[name])) for name in headers} or None)
        if conversation_id and body:
            await visit.provider.create_message(conversation_id, ChatMessage(ChatRole.ASSISTANT, body))

    async def _request(self, visit: Visit) -> HttpRequestInfo:
        body = content_type = None
        if self.body_kind == "JsonRequestContent":
            body, content_type = to_json(await visit.get(self.json), flatten=True), "application/json"
        elif self.body_kind == "RawRequestContent":
            body, content_type = await visit.get(self.raw), await visit.get(self.raw_type) or None
        if not _TOKEN.fullmatch(method := await visit.require(self.method)):
            raise DeclarativeActionError(f"{method!r:.80} is no HTTP method.")
        parameters = await visit.get_all(self.parameters)
        return HttpRequestInfo(
            method.upper(),
            await visit.require(self.url),
            await header_values(visit, self.headers),
            content_type,
            body,
            datetime.timedelta(milliseconds=await visit.get(self.timeout)) or None,
            {name: value for name, value in parameters.items() if value} or None,
            await visit.get(self.connection_name) or None,
            idempotency_key=visit.context.idempotency_key,
        )
