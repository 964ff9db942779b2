"""A chat front end in this process, and an agent for it to talk to."""

from agent_workflows.agents import AgentWorkflowBuilder
from tests.ag_ui.runs import Stream, unique


def assistant(client, tools=()):
    return lambda: AgentWorkflowBuilder.build_sequential(client.as_ai_agent(name="assistant", tools=tools))


def last_prompt(client):
    return [message.text for message in client.prompts[-1] if message.text]


class FrontEnd:
    """Builds a thread's messages from its events and sends them all with each run, as the official client does."""

    def __init__(self, site):
        self.http, self.environment = site.http, site.environment
        self.messages = []

    async def say(self, text, **fields):
        self.messages.append({"id": unique(), "role": "user", "content": text})
        return await self.run(**fields)

    async def run(self, **fields):
        body = {"threadId": "chat", "runId": unique(), "messages": self.messages, **fields}
        response = (await self.http.post("/", json=body)).raise_for_status()
        stream = Stream.parse(response.text)
        for event in stream.events:
            self._apply(event)
        return stream

    def _apply(self, event):
        match event["type"]:
            case "MESSAGES_SNAPSHOT":
                self.messages = event["messages"]
            case "TEXT_MESSAGE_CONTENT":
                message = self._assistant_message(event["messageId"])
                message["content"] = (message.get("content") or "") + event["delta"]
            case "TOOL_CALL_START":
                function = {"name": event["toolCallName"], "arguments": ""}
                message = self._assistant_message(event.get("parentMessageId") or event["toolCallId"])
                call = {"id": event["toolCallId"], "type": "function", "function": function}
                message.setdefault("toolCalls", []).append(call)
            case "TOOL_CALL_ARGS":
                [call] = [call for call in self.tool_calls() if call["id"] == event["toolCallId"]]
                call["function"]["arguments"] += event["delta"]
            case "TOOL_CALL_RESULT":
                self.add_result(event["toolCallId"], event["content"], event["messageId"])

    def _assistant_message(self, id):
        if all(message["id"] != id for message in self.messages):
            self.messages.append({"id": id, "role": "assistant"})
        return next(message for message in self.messages if message["id"] == id)

    def tool_calls(self):
        return [call for message in self.messages for call in message.get("toolCalls", ())]

    def add_result(self, call_id, content, id=None, **fields):
        self.messages.append(
            {"id": id or unique(), "role": "tool", "toolCallId": call_id, "content": content, **fields}
        )

    def shown(self):
        return [message["content"] for message in self.messages if message.get("content")]
