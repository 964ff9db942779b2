"""What the three samples about routing mail have in common."""

import enum
import uuid

import attrs

from agent_workflows import Executor, WorkflowContext, yields_output
from agent_workflows.agents import ChatClient, ChatClientAgent, ChatClientAgentOptions, ChatOptions, ChatResponseFormat

SCOPE = "Emails"


@attrs.define
class Screening:
    """What a model makes of an email."""

    reason: str
    # A field with init=False is not in the schema, so the model neither sees nor sets it.
    email_id: str = attrs.field(default="", init=False)


class Verdict(enum.Enum):
    NOT_SPAM = "not_spam"
    SPAM = "spam"
    UNCERTAIN = "uncertain"


@attrs.frozen
class Reply:
    """The answer to an email."""

    text: str


def json_agent(client: ChatClient, instructions: str, result: type) -> ChatClientAgent:
    options = ChatOptions(instructions=instructions, response_format=ChatResponseFormat.for_json_schema(result))
    return client.as_ai_agent(ChatClientAgentOptions(chat_options=options))


async def store_email(text: str, context: WorkflowContext) -> str:
    """Keep the text in shared state, so that messages need carry only its id."""
    email_id = uuid.uuid4().hex
    await context.queue_state_update(email_id, text, SCOPE)
    return email_id


async def read_email(screening: Screening, context: WorkflowContext) -> str:
    text = await context.read_state(screening.email_id, SCOPE, as_type=str)
    if text is None:
        raise LookupError(f"There is no email {screening.email_id!r}.")
    return text


class DraftReply(Executor[Screening, Reply]):
    def __init__(self, client: ChatClient) -> None:
        super().__init__("DraftReply")
        self._agent = json_agent(client, "Write a short, courteous reply to the email.", Reply)

    async def handle(self, message: Screening, context: WorkflowContext) -> Reply:
        response = await self._agent.run(await read_email(message, context))
        return response.parse(Reply)


@yields_output(str)
class SendReply(Executor[Reply]):
    async def handle(self, message: Reply, context: WorkflowContext) -> None:
        await context.yield_output(f"Replied: {message.text}")


@yields_output(str)
class DiscardSpam(Executor[Screening]):
    async def handle(self, message: Screening, context: WorkflowContext) -> None:
        await context.yield_output(f"Discarded: {message.reason}")


@yields_output(str)
class HoldForReview(Executor[Screening]):
    async def handle(self, message: Screening, context: WorkflowContext) -> None:
        await context.yield_output(f"Held for review: {message.reason} It says: {await read_email(message, context)}")
