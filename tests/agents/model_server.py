"""An OpenAI-compatible server on loopback, which answers from a script and records what it is sent."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent_workflows.agents.openai import OpenAIChatClient


@dataclass
class Reply:
    """An assistant message. A stream sends its `deltas`, or else all of it in one."""

    message: dict | None = None
    deltas: list[dict] | None = None
    finish_reason: str | None = "stop"
    created: int = 1_750_000_000


@dataclass
class Verbatim:
    """An answer of either API exactly as given: `whole`, or `events` for a stream."""

    whole: dict | None = None
    events: list[dict] | None = None


@dataclass
class Refusal:
    """An HTTP error in OpenAI's form."""

    message: str
    param: str | None = None
    code: str | None = None
    status: int = 400


def says(content, **settings):
    return Reply({"content": content}, **settings)


def calls(name, arguments, id="call_1", **fields):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}, **fields}
    message = {"content": None, "tool_calls": [call]}
    return Reply(message, [{"tool_calls": [{"index": 0, **call}]}], "tool_calls")


def responds(*items, status="completed", **fields):
    """An answer of the Responses API, which streams each item's text word by word."""
    response = {"id": "resp_1", "model": "test-model", "status": status, "output": list(items), **fields}
    events = [{"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}}]
    for item in items:
        kind = "reasoning_summary_text" if item["type"] == "reasoning" else "output_text"
        for part in item.get("summary") or item.get("content") or ():
            events += [{"type": "response.reasoning_summary_part.added"}] * (item["type"] == "reasoning")
            words = re.findall(r"\S+\s*", part.get("text", ""))
            events += [{"type": f"response.{kind}.delta", "delta": word} for word in words]
        events.append({"type": "response.output_item.done", "item": item})
    return Verbatim(response, [*events, {"type": f"response.{status}", "response": response}])


def message_item(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def reasoning_item(*summaries, encrypted=None):
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    return {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": encrypted}


def call_item(name, arguments, id="call_1"):
    return {"type": "function_call", "id": "fc_1", "call_id": id, "name": name, "arguments": json.dumps(arguments)}


async def ask(agent, messages, session=None, *, streamed):
    if streamed:
        return await agent.run_streaming(messages, session).to_agent_response()
    return await agent.run(messages, session)


def text_of(message):
    """The text of a message on the wire, whether its content is a string or parts."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def parts_of(request, type):
    """The content parts of one type, from all of a request's messages."""
    contents = [message["content"] for message in request["messages"] if isinstance(message.get("content"), list)]
    return [part for content in contents for part in content if part["type"] == type]


class ModelServer:
    """Gives the replies in order, and repeats the last. A reply may be a function of the request.

    `refuse` is a function of the request. If it returns a `Refusal`, that is the answer and no reply is used up.
    """

    def __init__(self, *replies, refuse=None):
        self.refuse = refuse
        self.requests = []
        self.connections = set()
        self.cookies = []
        self._replies = list(replies)

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.base_url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()

    def client(self, model="test-model", kind=OpenAIChatClient, **options):
        return kind(model, base_url=self.base_url, api_key="test-key", timeout=10, **options)

    def answer(self, request):
        self.requests.append(request)
        if self.refuse and (refusal := self.refuse(request)):
            return refusal
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        return reply(request) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # A connection stays open unless the client says otherwise.
    disable_nagle_algorithm = True

    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.connections.add(self.connection)
        model.cookies += self.headers.get_all("Cookie", [])
        answer = model.answer(request)
        if isinstance(answer, Refusal):
            error = {"message": answer.message, "param": answer.param, "code": answer.code}
            return self._send(answer.status, json.dumps({"error": {"type": "invalid_request_error", **error}}))
        if isinstance(answer, Verbatim):
            if not request.get("stream"):
                return self._send(200, json.dumps(answer.whole))
            return self._send(200, "\n\n".join(f"data: {json.dumps(e)}" for e in answer.events), "text/event-stream")

        def completion(kind, finish_reason, **content):
            choice = {"index": 0, "finish_reason": finish_reason, **content}
            head = {"id": f"reply-{len(model.requests)}", "model": request["model"], "created": answer.created}
            return json.dumps({**head, "object": kind, "choices": [choice]})

        if not request.get("stream"):
            message = {"role": "assistant", **answer.message}
            return self._send(200, completion("chat.completion", answer.finish_reason, message=message))
        first, *rest = answer.deltas or [answer.message]
        events = [completion("chat.completion.chunk", None, delta=d) for d in [{"role": "assistant", **first}, *rest]]
        events += [completion("chat.completion.chunk", answer.finish_reason, delta={}), "[DONE]"]
        return self._send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")

    def _send(self, status, text, content_type="application/json"):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", "visitor=1; Path=/")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
