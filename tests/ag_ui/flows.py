"""The workflows under test. They keep their ledger and gates in a directory, so that processes share them."""

import contextlib
import os
import threading
from pathlib import Path

import anyio
import attrs

from agent_workflows import (
    Executor,
    ExecutorOptions,
    RequestPort,
    RequestTimedOut,
    RetryPolicy,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    message_handler,
    sends_message,
    yields_output,
)
from agent_workflows.agents import (
    AgentResponseUpdate,
    AgentWorkflowBuilder,
    ApprovalRequiredAIFunction,
    ChatRole,
    RoundRobinGroupChatManager,
)
from agent_workflows.testing import ScriptedChatClient

DIRECTORY = "AG_UI_TEST_DIRECTORY"


def shared_file(name):
    return Path(os.environ[DIRECTORY], name)


def pay(what):
    with shared_file("ledger").open("a") as ledger:
        ledger.write(f"{what}\n")


async def opened(gate):
    while not shared_file(gate).exists():
        await anyio.sleep(0.01)


@attrs.frozen
class Decision:
    approved: bool
    account: str = "main"


@attrs.frozen
class Receipt:
    item: str
    account: str


@sends_message(str)
@yields_output(str | Receipt)
class Desk(Executor):
    """The first word of an item says how its handling goes."""

    saved_fields = ("item",)

    def __init__(self):
        super().__init__("desk")
        self.item = ""

    @message_handler
    async def file(self, item: str, context: WorkflowContext) -> None:
        self.item = item
        if item.startswith("unsavable"):
            await context.queue_state_update("lock", threading.Lock())
        await context.send_message(f"Pay {item}?")

    @message_handler
    async def settle(self, decision: Decision, context: WorkflowContext) -> None:
        if not decision.approved:
            await context.yield_output(f"rejected {self.item}")
            return
        if self.item.startswith("slow"):
            await opened(self.item)
        if self.item.startswith("broken") and not shared_file(self.item).exists():
            raise RuntimeError("the vault's code is 1234")
        pay(self.item)
        await context.yield_output(f"paid {self.item}")
        await context.yield_output(Receipt(self.item, decision.account))


def expense():
    desk, port = Desk(), RequestPort.create(str, Decision, "approval")
    return (
        WorkflowBuilder(desk)
        .with_name("expense")
        .add_edge(desk, port)
        .add_edge(port, desk)
        .with_output_from(desk)
        .build()
    )


@yields_output(str)
class Asker(Executor):
    """Asks under ids of its own choosing, and again under the same id until it hears "done"."""

    def __init__(self, ids):
        super().__init__("asker")
        self.ids = ids

    def configure_protocol(self, protocol_builder):
        routes = super().configure_protocol(protocol_builder).route_builder
        self.port = routes.add_port_handler(str, str, "question", self.hear)
        return protocol_builder

    @message_handler
    async def start(self, text: str, context: WorkflowContext) -> None:
        for id in self.ids:
            await self.port.post_request(text, context, id)

    async def hear(self, answer, context):
        await context.yield_output(f"heard {answer}")
        if answer == "unsavable":
            await context.queue_state_update("lock", threading.Lock())
        if len(self.ids) == 1 and answer != "done":
            await self.port.post_request("again?", context, self.ids[0])


def asking(name, *ids):
    asker = Asker(ids)
    return WorkflowBuilder(asker).with_name(name).with_output_from(asker).build()


def again():
    return asking("again", "q")


def pair():
    return asking("pair", "first", "second")


@sends_message(str)
class Relay(Executor[str]):
    async def handle(self, text: str, context: WorkflowContext) -> None:
        await context.send_message(text)


class Speaker(Executor[str]):
    """Says half of its sentence, waits for the other speaker to do the same, and says the rest."""

    def __init__(self, id, word, other):
        super().__init__(id)
        self.word, self.other = word, other

    async def handle(self, text: str, context: WorkflowContext) -> None:
        await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, self.word, message_id=self.word))
        shared_file(f"{text}-{self.word}").touch()
        await opened(f"{text}-{self.other}")
        await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, " done", message_id=self.word))


def parallel():
    start, speakers = Relay("start"), [Speaker("left", "left", "right"), Speaker("right", "right", "left")]
    return WorkflowBuilder(start).with_name("parallel").add_fan_out_edge(start, speakers).build()


def twins():
    start = Relay("start")
    children = [
        WorkflowBuilder(Speaker("speaker", word, other)).build().bind_as_executor(word)
        for word, other in (("left", "right"), ("right", "left"))
    ]
    return WorkflowBuilder(start).with_name("twins").add_fan_out_edge(start, children).build()


def waiting():
    return WorkflowBuilder(Speaker("speaker", "half", "go")).with_name("waiting").build()


def nested():
    start, child = (
        Relay("start"),
        expense().bind_as_executor("child", ExecutorOptions(auto_send_message_handler_result_object=False)),
    )
    return WorkflowBuilder(start).with_name("nested").add_edge(start, child).with_output_from(child).build()


class Flaky(Executor[str]):
    def __init__(self):
        super().__init__("flaky", ExecutorOptions(retry=RetryPolicy(2, initial_delay=0)))

    async def handle(self, text: str, context: WorkflowContext) -> None:
        first = not shared_file(text).exists()
        shared_file(text).touch()
        await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, "void" if first else "good", message_id="m"))
        if first:
            raise OSError


def flaky():
    return WorkflowBuilder(Flaky()).build()


def agent(name, reply, tools=()):
    return ScriptedChatClient(reply).as_ai_agent(name=name, description=f"the {name}", tools=tools)


def cashier():
    async def transfer(to: str) -> str:
        pay(to)
        return f"sent to {to}"

    def reply(prompt):
        if prompt[-1].role is ChatRole.TOOL:
            return "refused" if prompt[-1].contents[0].is_error else "settled"
        return [
            "one ",
            "moment",
            ScriptedChatClient.call("transfer", {"to": prompt[-1].text}, call_id=f"c{len(prompt)}"),
        ]

    return agent("cashier", reply, [ApprovalRequiredAIFunction(transfer)])


def tool():
    return WorkflowBuilder(cashier()).with_name("tool").build()


def handoff():
    triage = agent("triage", lambda _: [ScriptedChatClient.call("handoff_to_1")])
    builder = AgentWorkflowBuilder.create_handoff_builder_with(triage)
    return builder.with_handoff(triage, cashier()).with_name("handoff").build()


def group():
    writer = agent("writer", lambda prompt: ["draft ", str(len(prompt))])
    critic = agent("critic", lambda prompt: ["too ", "long"])
    builder = AgentWorkflowBuilder.create_group_chat_builder_with(
        lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=3)
    )
    return builder.add_participants(writer, critic).with_name("group").build()


class Flood(Executor[str]):
    """Says more small pieces than a reader reads ahead and then, once its gate is open, 30 MB."""

    async def handle(self, gate: str, context: WorkflowContext) -> None:
        for _ in range(1200):
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, ".", message_id="m"))
        await opened(gate)
        for number in range(300):
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, f"{number:100000}", message_id="m"))
            await anyio.lowlevel.checkpoint()
        # The store may hold on to the last batch that it wrote, so that must be a small one.
        for _ in range(1200):
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, ".", message_id="m"))
        pay(gate)


def flood():
    return WorkflowBuilder(Flood("flood")).build()


SET_THEME = {
    "name": "set_theme",
    "description": "Change the colours of the page.",
    "parameters": {"type": "object", "properties": {"theme": {"type": "string"}}, "required": ["theme"]},
}


class Stalling(ScriptedChatClient):
    async def get_streaming_response(self, messages, options=None):
        async with contextlib.aclosing(super().get_streaming_response(messages, options)) as updates:
            async for update in updates:
                yield update
                if update.text == "on and on":
                    await anyio.sleep_forever()


def chat():
    """It lists what the user has said."""

    def reply(prompt, options):
        if prompt[-1].role is ChatRole.TOOL:
            return f"the page says {prompt[-1].contents[0].result}"
        if prompt[-1].text == "dark":
            return ScriptedChatClient.call(options.tools[0].name, {"theme": "dark"})
        if prompt[-1].text == "ramble":
            return "on and on"
        return "+".join(each.text for each in prompt if each.role is ChatRole.USER)

    return WorkflowBuilder(Stalling(reply).as_ai_agent(name="assistant")).with_name("chat").build()


def hurried():
    """The manager has three seconds, and then the director is asked."""

    async def escalate(timed_out: RequestTimedOut) -> str:
        return "Pay after all?"

    manager, director = RequestPort.create(str, bool, "manager", timeout=3), RequestPort.create(str, bool, "director")
    return (
        WorkflowBuilder(manager)
        .with_name("hurried")
        .add_chain(manager, [bind_as_executor(escalate, "escalate"), director])
        .build()
    )


class AddItem(Executor[str, str]):
    async def handle(self, item: str, context: WorkflowContext) -> str:
        await context.queue_state_update("a/b~", [*await context.read_state("a/b~", "cart", default=[]), item], "cart")
        await context.queue_state_update("adding", True, "cart")
        await context.queue_state_update("margin", 40, "books")
        return item


class Total(Executor[str, str]):
    async def handle(self, item: str, context: WorkflowContext) -> str:
        await context.queue_state_update("adding", None, "cart")
        return f"{len(await context.read_state('a/b~', 'cart'))} in {await context.read_state('currency', 'cart')}"


def cart():
    add, total = AddItem("add"), Total("total")
    return WorkflowBuilder(add).with_name("cart").add_edge(add, total).with_output_from(total).build()


OPTIONS = {
    chat: {"use_client_tools": True, "allow_rewind": True},
    cart: {"state_scope": "cart", "allow_rewind": True},
}
ALL = [hurried, chat, cart, expense, again, pair, parallel, twins, waiting, nested, flaky, tool, handoff, group, flood]
