"""What the tests say to a server, and read in its answer."""

import json
import uuid

from tests.ag_ui import flows

YES, NO = {"approved": True}, {"approved": False}
CANCEL = object()
POST = {
    "type": "http",
    "method": "POST",
    "path": "/",
    "query_string": b"",
    "headers": [(b"content-type", b"application/json")],
}


def unique(word="item"):
    return f"{word}-{uuid.uuid4().hex[:12]}"


def payments(what):
    ledger = flows.shared_file("ledger")
    return ledger.read_text().splitlines().count(what) if ledger.exists() else 0


def user(text, id=None):
    return {"id": id or unique("message"), "role": "user", "content": text}


def entries(interrupts, payloads):
    return [
        {
            "interruptId": each["id"],
            **({"status": "cancelled"} if it is CANCEL else {"status": "resolved", "payload": it}),
        }
        for each, it in zip(interrupts, payloads, strict=False)
    ]


def said(messages):
    return [(each["role"], each.get("content")) for each in messages]


class Stream:
    """The events of one whole run."""

    def __init__(self, events):
        self.events, self.last = events, events[-1]
        kinds = [event["type"] for event in events]
        assert (kinds[0], events[0]["protocolVersion"]) == ("RUN_STARTED", "1.0")
        assert [kind for kind in kinds[1:] if kind.startswith("RUN_")] == [kinds[-1]]

    @classmethod
    def parse(cls, text):
        return cls([json.loads(frame[6:]) for frame in text.split("\n\n") if frame.startswith("data: ")])

    def all(self, kind, field=None):
        return [event[field] if field else event for event in self.events if event["type"] == kind]

    @property
    def ending(self):
        return self.last["code"] if self.last["type"] == "RUN_ERROR" else self.last["outcome"]["type"]

    @property
    def text(self):
        return "".join(self.all("TEXT_MESSAGE_CONTENT", "delta"))

    @property
    def messages(self):
        return self.all("MESSAGES_SNAPSHOT", "messages")[-1]

    @property
    def interrupts(self):
        return self.last["outcome"]["interrupts"]

    @property
    def checkpoint_id(self):
        (id,) = {each["metadata"]["agent_framework"]["checkpoint_id"] for each in self.interrupts}
        return id

    def answer(self, *payloads, pinned=True):
        """The fields of a request that resumes from this run's pause."""
        props = {"checkpoint_id": self.checkpoint_id} if pinned else {}
        return {"resume": entries(self.interrupts, payloads), "forwardedProps": props}
