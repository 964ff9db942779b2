"""A history provider that keeps the conversation in a database. The session holds only its key."""

import json
import os
import sqlite3
import sys
import uuid
from contextlib import closing

import anyio

from agent_workflows.agents import (
    AgentSession,
    ChatClient,
    ChatClientAgentOptions,
    ChatHistoryProvider,
    ChatMessage,
    ChatOptions,
    ProviderSessionState,
)
from agent_workflows.agents.openai import OpenAIChatClient


class DatabaseHistory(ChatHistoryProvider):
    def __init__(self, database: sqlite3.Connection) -> None:
        super().__init__()
        self._database = database
        self._key = ProviderSessionState(str, lambda session: uuid.uuid4().hex, type(self).__name__)
        database.execute("CREATE TABLE IF NOT EXISTS runs (conversation TEXT, messages TEXT)")

    def get_key(self, session: AgentSession | None) -> str:
        return self._key.get_or_initialize_state(session)

    async def provide_chat_history(self, context: ChatHistoryProvider.InvokingContext) -> list[ChatMessage]:
        newest_first = "SELECT messages FROM runs WHERE conversation = ? ORDER BY rowid DESC LIMIT 5"
        rows = self._database.execute(newest_first, [self.get_key(context.session)]).fetchall()
        runs = [await context.agent.deserialize_session(json.loads(text)) for (text,) in reversed(rows)]
        return [message for run in runs for message in run.history]

    async def store_chat_history(self, context: ChatHistoryProvider.InvokedContext) -> None:
        # A session's JSON form is versioned, and keeps each content's class.
        data = await context.agent.serialize_session(AgentSession(context.request_messages + context.response_messages))
        with self._database:
            self._database.execute("INSERT INTO runs VALUES (?, ?)", [self.get_key(context.session), json.dumps(data)])


async def main(client: ChatClient) -> None:
    with closing(sqlite3.connect(":memory:")) as database:
        options = ChatOptions(instructions="You make up riddles.")
        agent = client.as_ai_agent(
            ChatClientAgentOptions(
                name="Riddler", chat_options=options, chat_history_provider=DatabaseHistory(database)
            )
        )
        session = await agent.create_session()
        print(await agent.run("Give me a riddle about a lighthouse.", session))

        stored = await agent.serialize_session(session)
        print(json.dumps(stored))

        resumed = await agent.deserialize_session(stored)
        print(await agent.run("Now the same riddle in rhyme.", resumed))

        history = agent.get_service(DatabaseHistory)
        assert history is not None
        print(f"The conversation's key is {history.get_key(resumed)}")


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
